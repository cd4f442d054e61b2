/* Running an engine. */
#ifndef KILN_CONTEXT_H
#define KILN_CONTEXT_H

#include "kiln/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Threads, memory and cached plans for running an engine. One thread at a time. */
typedef struct kiln_context kiln_context;

KILN_API KILN_MUST_USE kiln_error *kiln_context_create(kiln_engine *engine,
                                                       kiln_context **out_context);
/* Waits for the context's GPU work. Accepts NULL. */
KILN_API void kiln_context_destroy(kiln_context *context);

/* The caller's memory for one output. It must not overlap an input or another output. */
typedef struct kiln_output_buffer {
    void *data; /* NULL leaves this output to the context. */
    size_t capacity;
    kiln_memory memory;
} kiln_output_buffer;

/* Asked about every 10 ms while a model's loops run, on the thread that runs them. */
typedef bool kiln_cancel_fn(void *user);

/* Start from {sizeof(kiln_run_options)}: zero is every field's default. */
typedef struct kiln_run_options {
    size_t struct_size;
    const kiln_output_buffer *outputs; /* NULL, or one for each of the engine's outputs. */
    void *stream;                      /* The CUstream or cudaStream_t to run on. */
    double time_limit;                 /* Seconds, checked between loop iterations. 0: none. */
    kiln_memory output_memory;         /* Where the outputs that the context owns are left. */
    /* NULL, or one for each of the engine's outputs: whether to compute it. Inputs that only the
     * others need may then be left out, so name the rest. */
    const bool *wanted;
    kiln_cancel_fn *is_cancelled; /* True ends the run with KILN_CANCELLED. */
    void *cancel_user;
    /* Caps the bytes that the context takes for tensors, on the host and on the GPU each.
     * 0: the machine's memory, within the cgroup's limit. */
    uint64_t max_memory;
} kiln_run_options;

/* Runs once. Outputs for which `options` gives no buffer belong to the context until its next run.
 *
 * When every input and output is in CUDA memory, the work is enqueued on the stream and the call
 * returns without waiting (unless a size or a branch depends on data); the tensors must then stay
 * valid until the stream has passed it. Otherwise the results are ready on return.
 * After a failure the context can be used again. */
KILN_API KILN_MUST_USE kiln_error *kiln_context_run(kiln_context *context,
                                                    const kiln_run_options *options,
                                                    const kiln_tensor *inputs, size_t input_count);

/* Works out the outputs' shapes for these inputs without running, so that buffers can be sized.
 * `data` may be NULL in `inputs`. kiln_context_output() then has NULL data, and -1 for each size
 * that only a run can tell. */
KILN_API KILN_MUST_USE kiln_error *
kiln_context_infer_shapes(kiln_context *context, const kiln_tensor *inputs, size_t input_count);

/* After that call or a run: the most bytes that an output can have for inputs of those shapes.
 * SIZE_MAX if Kiln knows no limit, as for what a loop collects. */
KILN_API size_t kiln_context_output_limit(const kiln_context *context, size_t index);

/* Waits for the last run's GPU work and reports its faults, such as an index out of range. */
KILN_API KILN_MUST_USE kiln_error *kiln_context_wait(kiln_context *context);

/* `name` is valid during the call only. It lists the source nodes that the layer stands for. */
typedef void kiln_profiler_fn(void *user, const char *name, double seconds);

/* Has each run time its layers one by one, which is slower, and report them before it returns. Call
 * it before the context's first run. */
KILN_API void kiln_context_set_profiler(kiln_context *context, kiln_profiler_fn *report,
                                        void *user);

/* An output of the last successful call. NULL if there is none, as for one not wanted. */
KILN_API const kiln_tensor *kiln_context_output(const kiln_context *context, size_t index);

#ifdef __cplusplus
}
#endif
#endif
