/* What the CUDA back end's test programs share. */
#ifndef KILN_TESTS_CUDA_SUPPORT_H
#define KILN_TESTS_CUDA_SUPPORT_H

#include "../c/check.h"
#include "api/build.h"
#include "api/engine.h"
#include "runtime/executor.h"

#define STAND_IN_NVRTC STAND_IN_BUILD "/nvrtc/libnvrtc.so.13"

typedef enum test_mode {
    MODE_EMULATED, /* Both stand-ins: kernels run on the host. */
    MODE_COMPILED, /* NVRTC and the stand-in driver: kernels are compiled, and do not run. */
    MODE_GPU
} test_mode;

/* Loads the stand-ins for the mode that `name` gives, or exits: with 77, a skip, if what the mode
 * needs is missing and KILN_REQUIRE_GPU is not set. */
test_mode start_mode(const char *name);
/* A function of the driver that is loaded. */
void *driver_function(const char *name);
#define STAND_IN(name) ((__typeof__(&(name)))driver_function(#name))

/* What the engines have logged. */
typedef struct log_record {
    int compilations, spills, notices;
    char last_notice[1024];
} log_record;
void record_log(void *user, kiln_log_level level, const char *message);

/* Takes the graph, and makes an engine of it as it is. */
kiln_error *engine_of(kiln_graph *graph, kiln_build_options options, kiln_engine **out_engine);
/* Saves the engine and opens the file. */
kiln_error *reopen(const kiln_engine *engine, kiln_engine_options options,
                   kiln_engine **out_engine);

/* The greatest error of any element, relative to its own size plus the tensor's typical one.
 * Infinite unless integers, infinities and NaN are equal. */
double worst_error(const kiln_view *got, const kiln_view *wanted, int64_t *out_position);
/* What rounding allows, for results that are stored as `dtype`. */
double tolerance_of(kiln_dtype dtype);

#endif
