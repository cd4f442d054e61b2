/* A model's files and the build's options, through import, description, build, save and run. */
#include <stdlib.h>

#include "../c/check.h"
#include "case.h"

enum {
    MODEL = 1,
    SEED,
    MODE,
    OUTPUT,
    SHAPE,
    CONSTANT,
    CUT,
    PREPROCESS,
    INDEX,
    DATA,
    STATE,
    RANGES
};
/* The lowest two bits of MODE are the precision. */
enum { UNOPTIMIZED = 4, DESCRIBES = 8, THROUGH_NETWORK = 16, OTHER_KERNELS = 32, REFITS = 64 };

/* One folder serves as a SavedModel, a checkpoint and an ONNX model with external data. */
static const char *write_files(fuzz_case *c) {
    kiln_bytes index = case_field(c, INDEX).bytes, data = case_field(c, DATA).bytes;
    kiln_bytes model = case_field(c, MODEL).bytes, state = case_field(c, STATE).bytes;
    static bool had_more;
    if (had_more || data.data || index.data || state.data) {
        case_file(c, "model.index", index);
        case_file(c, "variables/variables.index", index);
        case_file(c, "model.data-00000-of-00001", data);
        case_file(c, "variables/variables.data-00000-of-00001", data);
        case_file(c, "checkpoint", state);
    }
    had_more = data.data || index.data || state.data;
    const char *path = case_file(c, "model.meta", model);
    return state.data ? case_folder() : path;
}

static kiln_error *build_through_network(const char *path, const kiln_build_options *options,
                                         kiln_engine **out_engine) {
    kiln_network *network;
    must_succeed(kiln_network_create(&network));
    kiln_error *error = kiln_network_parse(network, path, NULL, 0);
    if (!error) error = kiln_network_build(network, options, out_engine);
    kiln_network_destroy(network);
    return error;
}

/* What Kiln has built, it must be able to open. */
static kiln_engine *reopen(kiln_engine *built, const char *kernels) {
    size_t size = 0;
    must_succeed(kiln_engine_serialize(built, NULL, 0, &size));
    void *file = malloc(size);
    CHECK(file);
    must_succeed(kiln_engine_serialize(built, file, size, &size));
    kiln_engine_release(built);
    kiln_engine_options options = {sizeof options, "cpu", kernels, .threads = 1};
    kiln_engine *opened;
    must_succeed(kiln_engine_open_memory(file, size, &options, &opened));
    free(file);
    return opened;
}

/* It must be able to read the recipe that it wrote. */
static kiln_engine *refit(kiln_engine *engine) {
    kiln_engine *refitted;
    kiln_error *error = kiln_engine_refit(engine, NULL, 0, &refitted);
    if (kiln_error_status(error) == KILN_INVALID_ENGINE) must_succeed(error);
    if (!succeeds(error)) return engine;
    kiln_engine_release(engine);
    return refitted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_case c = {{data, size}};
    const char *path = write_files(&c);
    uint64_t mode = case_field(&c, MODE).bits;
    kiln_build_options options = small_build_options();
    options.outputs = case_strings(&c, OUTPUT);
    options.shapes = case_strings(&c, SHAPE);
    options.constants = case_strings(&c, CONSTANT);
    options.cuts = case_strings(&c, CUT);
    options.preprocess = case_strings(&c, PREPROCESS);
    options.precision = (kiln_precision)(mode & 3);
    options.unoptimized = mode & UNOPTIMIZED;
    options.refittable = mode & REFITS;
    if (options.precision == KILN_PRECISION_INT8) {
        options.calibration_cache = case_string(&c, RANGES);
        options.default_range = 4;
    }
    kiln_engine *engine = NULL;
    if (mode & DESCRIBES) {
        char *text = NULL;
        kiln_description form = mode & UNOPTIMIZED ? KILN_DESCRIBE_DETAILS : KILN_DESCRIBE_JSON;
        succeeds(kiln_describe_model(path, &options, form, &text));
        kiln_description_free(text);
    } else if (succeeds((mode & THROUGH_NETWORK ? build_through_network
                                                : kiln_build)(path, &options, &engine))) {
        engine = reopen(engine, mode & OTHER_KERNELS ? "scalar" : NULL);
        if (mode & REFITS) engine = refit(engine);
        run_engine(engine, case_field(&c, SEED).bits);
    }
    kiln_engine_release(engine);
    kiln_arena_free(&c.arena);
    return 0;
}
