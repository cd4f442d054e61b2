/* What a user gives beside a model: flags and their shape syntax, .npy files and the caches. */
#include <stdlib.h>

#include "../c/check.h"
#include "case.h"
#include "cuda/disk.h"
#include "inputs.h"
#include "npy.h"
#include "source.h"
#include "sweep.h"
#include "trtexec/source.h"
#include "trtexec/timing.h"

enum { MODEL = 1, WORD, TRTEXEC_WORD, ARRAY, RANGES, DISK_ENTRY };

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    return setenv("KILN_CACHE_DIR", case_folder(), 1);
}

static kiln_engine *build(fuzz_case *c, kiln_build_options options) {
    kiln_build_options small = small_build_options();
    options.device = small.device;
    options.threads = small.threads;
    options.max_folded = small.max_folded;
    options.max_nodes = small.max_nodes;
    options.log = NULL;
    options.calibration_cache = case_string(c, RANGES);
    kiln_bytes model = case_field(c, MODEL).bytes;
    kiln_engine *engine = NULL;
    succeeds(kiln_build_memory(model.data, model.size, &options, &engine));
    return engine;
}

static void run_on_array(fuzz_case *c, kiln_engine *engine) {
    kiln_view array;
    const char *path = case_file(c, "input.npy", case_field(c, ARRAY).bytes);
    if (!succeeds(cli_npy_read(&c->arena, path, &array)) || !engine) return;
    const kiln_port *port = kiln_engine_input(engine, 0);
    kiln_context *context = NULL;
    if (port && succeeds(cli_convert_input(&c->arena, port, &(kiln_log){0}, &array)) &&
        succeeds(kiln_context_create(engine, &context))) {
        kiln_tensor input = {port->name, array.data, array.shape.dims, array.shape.rank,
                             array.dtype};
        kiln_run_options options = {sizeof options, .time_limit = 0.02, .max_memory = 1 << 20};
        succeeds(kiln_context_run(context, &options, &input, 1));
    }
    kiln_context_destroy(context);
}

/* Neither command line is carried out, so no path in it is opened. */
static void try_kiln_flags(fuzz_case *c) {
    kiln_strings words = case_strings(c, WORD);
    static const char *const no_words[] = {NULL};
    if (!words.count) words.at = no_words;
    cli_options options = {0};
    kiln_engine *engine = NULL;
    if (succeeds(cli_parse((char *const *)words.at, (int)words.count, ~0U, &options))) {
        succeeds(cli_check_sweep(&options));
        engine = build(c, cli_build_options(&options));
    }
    if (case_field(c, ARRAY).bytes.data) {
        run_on_array(c, engine);
    } else if (engine) {
        run_engine(engine, 0);
    }
    kiln_engine_release(engine);
    kiln_arena_free(&options.arena);
}

static void try_trtexec_shapes(fuzz_case *c, trt_arguments *arguments) {
    kiln_engine *engine = build(c, small_build_options());
    if (!engine) return;
    size_t count = kiln_engine_input_count(engine);
    trt_inputs inputs = {kiln_engine_input(engine, 0), count};
    trt_profiles profiles = {0};
    trt_dims *dims = KILN_NEW(&c->arena, trt_dims, count);
    CHECK(dims);
    if (succeeds(trt_read_profiles(arguments, inputs, &profiles))) {
        kiln_strings specs;
        succeeds(trt_profile_specs(&c->arena, profiles.at[profiles.count - 1], inputs, &specs));
        succeeds(trt_choose_shapes(arguments, engine, &profiles, dims));
    }
    kiln_engine_release(engine);
}

static void try_trtexec_flags(fuzz_case *c, kiln_strings words) {
    trt_arguments arguments = {0};
    if (succeeds(trt_parse_arguments((char *const *)words.at, (int)words.count, &arguments))) {
        double percentiles[TRT_MOST_PERCENTILES];
        succeeds(trt_read_percentiles(&arguments, percentiles, &(int){0}));
        const char *size = trt_value(&arguments, "workspace");
        if (size) succeeds(trt_parse_size(size, &(uint64_t){0}));
        try_trtexec_shapes(c, &arguments);
    }
    kiln_arena_free(&arguments.arena);
}

static void try_disk_entry(fuzz_case *c, kiln_bytes entry) {
    case_file(c, "0000000000000001.kernel", entry);
    kiln_text contents = {0};
    if (kiln_cuda_disk_read("kernel", 1, &contents)) CHECK(contents.size + 4 == entry.size);
    kiln_text_free(&contents);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_case c = {{data, size}};
    kiln_strings trtexec_words = case_strings(&c, TRTEXEC_WORD);
    kiln_bytes entry = case_field(&c, DISK_ENTRY).bytes;
    if (entry.data) {
        try_disk_entry(&c, entry);
    } else if (trtexec_words.count) {
        try_trtexec_flags(&c, trtexec_words);
    } else {
        try_kiln_flags(&c);
    }
    kiln_arena_free(&c.arena);
    return 0;
}
