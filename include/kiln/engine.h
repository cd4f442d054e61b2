/* Engines: compiled models, opened from a file or from memory. */
#ifndef KILN_ENGINE_H
#define KILN_ENGINE_H

#include <stdbool.h>

#include "kiln/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A compiled model. Immutable once open, so any number of threads may share it. */
typedef struct kiln_engine kiln_engine;

/* Returns `size` bytes of that kind, aligned to `alignment` (a power of two), or NULL. `size` is
 * never 0. CUDA memory comes from the current CUDA context, and no enqueued work may still use it.
 */
typedef void *kiln_allocate_fn(void *user, kiln_memory kind, size_t size, size_t alignment);
/* Takes back a block, which is not NULL, once Kiln's work on it has finished. */
typedef void kiln_release_fn(void *user, kiln_memory kind, void *memory);

/* Start from {sizeof(kiln_engine_options)}: zero is every field's default. */
typedef struct kiln_engine_options {
    size_t struct_size;
    /* "cpu", "cuda", "cuda:N", or "auto" (the default): the kind of device that the engine was
     * built for if there is one, else the CPU. An explicit "cuda" never falls back. */
    const char *device;
    /* Forces a kernel family, such as "avx2" or "scalar". NULL takes the best one. */
    const char *kernels;
    int32_t threads;        /* Per context. 0: as many as affinity and cgroup limits allow. */
    bool skip_weight_check; /* Leaves out the weights' checksum before the first result. */
    bool drop_gpu_code;     /* Ignores the file's GPU code and compiles it again (needs NVRTC). */
    bool private_copy; /* Reads the file instead of mapping it, so that it may be overwritten. */
    kiln_log_fn *log;  /* Must stay callable for as long as the engine lives. */
    void *log_user;
    /* Both or neither. They supply, on a CPU, each context's tensors and scratch memory; on a GPU,
     * those, their copies in host memory, and the weights on the GPU, derived ones included.
     * Kiln itself allocates the file's bytes, weights that it converts on the host, plans and
     * other bookkeeping, pinned transfer buffers, and the buffers on which kernels are timed.
     *
     * A refusal fails the call with KILN_OUT_OF_MEMORY, and the context still works. The functions
     * run on the threads that call Kiln, so several at once, and must not call Kiln. They must stay
     * callable while the engine, its contexts or an engine refitted from it live. */
    kiln_allocate_fn *allocate;
    kiln_release_fn *release;
    void *allocator_user;
} kiln_engine_options;

/* Maps the engine file at `path`, which must not be rewritten in place while it is open, unless
 * `private_copy` is set. NULL `options` means the defaults. The caller releases *out_engine, which
 * is NULL on failure. */
KILN_API KILN_MUST_USE kiln_error *
kiln_engine_open(const char *path, const kiln_engine_options *options, kiln_engine **out_engine);

/* As kiln_engine_open(), from a copy of the `size` bytes at `data`. */
KILN_API KILN_MUST_USE kiln_error *kiln_engine_open_memory(const void *data, size_t size,
                                                           const kiln_engine_options *options,
                                                           kiln_engine **out_engine);

/* Writes under a temporary name, syncs and renames: `path` is either whole or untouched. */
KILN_API KILN_MUST_USE kiln_error *kiln_engine_save(const kiln_engine *engine, const char *path);

/* Gives the size of the engine's file, and unless `buffer` is NULL, writes the file's bytes there.
 * Fails if they are more than `capacity`. */
KILN_API KILN_MUST_USE kiln_error *kiln_engine_serialize(const kiln_engine *engine, void *buffer,
                                                         size_t capacity, size_t *out_size);

/* Drops the caller's reference. Each context holds its own. Accepts NULL. */
KILN_API void kiln_engine_release(kiln_engine *engine);

/* True if the file at `path` starts as a Kiln engine does. */
KILN_API bool kiln_is_engine_file(const char *path);

/* Where the engine runs: "cpu" or "cuda:N". */
KILN_API const char *kiln_engine_device(const kiln_engine *engine);

/* An input or output, as the engine declares it. Owned by the engine; may grow at its end. */
typedef struct kiln_port {
    const char *name;
    const int64_t *shape;       /* -1 where the size is open. */
    const int64_t *tuned_shape; /* Inputs: the sizes tuned for, -1 if none. Outputs: `shape`. */
    int32_t rank;
    kiln_dtype dtype;
} kiln_port;

KILN_API size_t kiln_engine_input_count(const kiln_engine *engine);
KILN_API size_t kiln_engine_output_count(const kiln_engine *engine);
/* NULL if `index` is out of range. */
KILN_API const kiln_port *kiln_engine_input(const kiln_engine *engine, size_t index);
KILN_API const kiln_port *kiln_engine_output(const kiln_engine *engine, size_t index);

/* A profile is one set of input sizes that the engine is tuned for. There is at least one. Runs
 * need not choose: each takes the kernels of the nearest size, also outside every profile. */
KILN_API size_t kiln_engine_profile_count(const kiln_engine *engine);
/* Fills three shapes of the input's rank, with -1 where the profile leaves a size open. False if an
 * index is out of range. */
KILN_API bool kiln_engine_profile(const kiln_engine *engine, size_t profile, size_t input,
                                  int64_t *out_min, int64_t *out_best, int64_t *out_max);

/* Finds a port by any name that it answers to. The error lists the real names. */
KILN_API KILN_MUST_USE kiln_error *kiln_engine_find_input(const kiln_engine *engine,
                                                          const char *name, size_t *out_index);
KILN_API KILN_MUST_USE kiln_error *kiln_engine_find_output(const kiln_engine *engine,
                                                           const char *name, size_t *out_index);

#ifdef __cplusplus
}
#endif
#endif
