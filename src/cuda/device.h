/* The back end's state for one engine: its GPU, and the code, tactics and weights that are on it.
 */
#ifndef KILN_CUDA_DEVICE_H
#define KILN_CUDA_DEVICE_H

#include <pthread.h>

#include "cuda/driver.h"
#include "cuda/library.h"
#include "cuda/provider.h"
#include "cuda/tactics.h"
#include "cuda/weights.h"
#include "runtime/backend.h"

struct kiln_device {
    kiln_device_setup setup;
    kiln_cuda_target target;
    const kiln_cuda_provider *provider;
    kiln_label name;
    int handle;
    /* Guards everything below. */
    pthread_mutex_t lock;
    kiln_arena arena;
    void *context; /* NULL until the first session, unless the caller had one. */
    void *upload_stream;
    /* The best kernels are compiled as plans need them: during a build, and when the engine's own
     * are of no use. */
    bool may_compile;
    kiln_cuda_library library;
    kiln_cuda_tactics tactics;
    kiln_cuda_weights weights;
};

/* The back end's entries of the same names. */
KILN_MUST_USE kiln_error *kiln_cuda_probe(int ordinal, bool is_building);
KILN_MUST_USE kiln_error *kiln_cuda_open(const kiln_device_setup *setup, kiln_device **out_device);
void kiln_cuda_close(kiln_device *device);
const char *kiln_cuda_target_name(const kiln_device *device);

/* As kiln_cuda_open(), for kiln_cuda_absent_backend. */
KILN_MUST_USE kiln_error *kiln_cuda_open_absent(const kiln_device_setup *setup,
                                                kiln_device **out_device);
/* The sizes of a common card of that architecture. */
KILN_MUST_USE kiln_error *kiln_cuda_typical_target(int architecture, kiln_cuda_target *out);

/* Makes the engine's context current on this thread until kiln_cuda_pop_context(). The first call
 * takes the primary context if need be, and must hold the lock. */
KILN_MUST_USE kiln_error *kiln_cuda_push_context(kiln_device *device);
void kiln_cuda_pop_context(void);

#endif
