#include "support.h"

#include <dlfcn.h>
#include <math.h>
#include <unistd.h>

#include "cuda/cuda.h"

static void preload(const char *path) {
    check_at(dlopen(path, RTLD_NOW) != NULL, __FILE__, __LINE__, path);
}

test_mode start_mode(const char *name) {
    test_mode mode = !strcmp(name, "gpu")        ? MODE_GPU
                     : !strcmp(name, "compiled") ? MODE_COMPILED
                                                 : MODE_EMULATED;
    if (mode == MODE_EMULATED && strcmp(name, "emulated") != 0) {
        fprintf(stderr, "the mode must be emulated, compiled or gpu\n");
        exit(2);
    }
    setenv("KILN_CACHE_DIR", "", 0);
    if (mode != MODE_GPU) preload(STAND_IN_BUILD "/driver/libcuda.so.1");
    if (mode == MODE_EMULATED) setenv("KILN_NVRTC", STAND_IN_NVRTC, 1);
    kiln_error *error = kiln_cuda_backend.probe(0, true);
    if (!error) return mode;
    fprintf(stderr, "%s\n", kiln_error_message(error));
    kiln_error_free(error);
    exit(mode == MODE_EMULATED || getenv("KILN_REQUIRE_GPU") ? 1 : 77);
}

void *driver_function(const char *name) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    check_at(function != NULL, __FILE__, __LINE__, name);
    return function;
}

void record_log(void *user, kiln_log_level level, const char *message) {
    log_record *record = user;
    record->compilations += strstr(message, "compiling GPU kernels") != NULL;
    if (strstr(message, "spills registers")) {
        record->spills++;
        fprintf(stderr, "%s\n", message);
    }
    if (level != KILN_LOG_NOTICE) return;
    record->notices++;
    snprintf(record->last_notice, sizeof record->last_notice, "%s", message);
}

kiln_error *engine_of(kiln_graph *graph, kiln_build_options options, kiln_engine **out_engine) {
    kiln_engine *engine = kiln_engine_create((kiln_log){options.log, options.log_user});
    CHECK(engine);
    engine->contents.graph = graph;
    options.unoptimized = true;
    kiln_device_choice device;
    kiln_error *error = kiln_choose_device(options.device, NULL, false, &engine->log, &device);
    if (!error) error = kiln_engine_finish(engine, device, &options);
    if (error) kiln_engine_release(engine);
    *out_engine = error ? NULL : engine;
    return error;
}

kiln_error *reopen(const kiln_engine *engine, kiln_engine_options options,
                   kiln_engine **out_engine) {
    char path[] = "/tmp/kiln-test-XXXXXX";
    CHECK(!close(mkstemp(path)));
    CHECK_OK(kiln_engine_save(engine, path));
    options.struct_size = sizeof options;
    kiln_error *error = kiln_engine_open(path, &options, out_engine);
    unlink(path);
    return error;
}

/* The square of the mean square root, which outliers hardly move. */
static double typical_size(const kiln_view *view) {
    double sum = 0, count = 1;
    for (int64_t i = kiln_shape_count(&view->shape); i-- > 0;) {
        double value = kiln_load_float(view->dtype, view->data, i);
        if (!isfinite(value)) continue;
        sum += sqrt(fmin(fabs(value), 1e4));
        count++;
    }
    return fmax(pow(sum / count, 2), 1e-30);
}

static double element_error(const kiln_view *got, const kiln_view *wanted, int64_t i,
                            double typical) {
    kiln_dtype dtype = wanted->dtype;
    if (!kiln_is_float(dtype)) {
        size_t size = kiln_dtype_size(dtype), at = (size_t)i * size;
        return memcmp((char *)got->data + at, (char *)wanted->data + at, size) ? INFINITY : 0;
    }
    double a = kiln_load_float(dtype, got->data, i), b = kiln_load_float(dtype, wanted->data, i);
    if (a == b || (isnan(a) && isnan(b))) return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) / (fabs(b) + typical) : INFINITY;
}

double worst_error(const kiln_view *got, const kiln_view *wanted, int64_t *out_position) {
    CHECK(got->dtype == wanted->dtype && kiln_shape_equal(&got->shape, &wanted->shape));
    double worst = 0, typical = typical_size(wanted);
    *out_position = 0;
    for (int64_t i = 0, count = kiln_shape_count(&got->shape); i < count; i++) {
        double error = element_error(got, wanted, i, typical);
        if (error <= worst) continue;
        worst = error;
        *out_position = i;
    }
    return worst;
}

double tolerance_of(kiln_dtype dtype) {
    return dtype == KILN_F64 ? 1e-11 : dtype == KILN_F16 ? 5e-3 : dtype == KILN_BF16 ? 4e-2 : 5e-5;
}
