/* What the runtime asks of a device. */
#ifndef KILN_RUNTIME_BACKEND_H
#define KILN_RUNTIME_BACKEND_H

#include "runtime/allocator.h"
#include "runtime/plan.h"

/* A back end's state for one engine, shared by the threads that run it. */
typedef struct kiln_device kiln_device;
/* A back end's state for one context. One thread at a time. */
typedef struct kiln_session kiln_session;

typedef struct kiln_device_setup {
    const kiln_graph *graph; /* Lowered, and constant from now on. It outlives the device. */
    kiln_log log;
    kiln_allocator allocator;
    int ordinal;
    int threads;         /* 0: as many as the process may use. */
    const char *kernels; /* NULL, or a family's name; one that is none is an error. */
    uint64_t workspace;  /* A cap on any step's scratch plus all derived weights. 0: none. */
    kiln_bytes cache;    /* What `save_cache` wrote, or nothing. It outlives the device. */
    int effort;          /* 0 to 3: how hard a build searches for the fastest kernels. */
    bool is_building;
    bool allows_bf16; /* A CPU may round what it multiplies by bfloat16 weights to bfloat16 too. */
} kiln_device_setup;

typedef enum kiln_stream_use {
    KILN_CALLERS_STREAM,
    KILN_OWN_STREAM, /* The caller has no work to order, so sessions need not take turns. */
    KILN_NO_STREAM   /* Only plans that are not for tuning are made, and nothing is enqueued. */
} kiln_stream_use;

typedef enum kiln_copy_kind {
    KILN_COPY_ON_DEVICE,
    KILN_COPY_TO_DEVICE, /* Only pinned memory is still read after the return, until `wait`. */
    KILN_COPY_TO_HOST    /* Complete on return. */
} kiln_copy_kind;

/* Entries marked optional may be NULL. */
typedef struct kiln_backend {
    const char *name; /* "cpu" or "cuda". */
    bool has_device_memory;

    /* Optional. Fails, with the fix, unless the device can run engines and, if `is_building`, have
     * them built for it. */
    kiln_error *(*probe)(int ordinal, bool is_building);
    /* Optional. The packing in which kernels would read constant input `index` of `node` in place.
     * A weight is stored so only if all its users agree, so kernels must take plain ones too. */
    kiln_packing (*packing)(const kiln_node *node, int index);

    /* Takes milliseconds unless building. The weights' checksum is verified only later, before the
     * first `select`. */
    kiln_error *(*open)(const kiln_device_setup *setup, kiln_device **out_device);
    void (*close)(kiln_device *device);
    /* Optional. Appends tactics and code, to come back as `cache`. A back end that has this entry
     * gets a plan with `is_tuning` for each tuned shape during a build. */
    kiln_error *(*save_cache)(kiln_device *device, kiln_text *out);
    /* What runs the kernels, such as "avx512" or "NVIDIA H100 (sm_90)". */
    const char *(*target_name)(const kiln_device *device);
    /* Optional. True if the node's kernel runs on the host although the device is another. */
    bool (*runs_on_host)(const kiln_node *node);

    kiln_error *(*create_session)(kiln_device *device, kiln_session **out_session);
    void (*destroy_session)(kiln_session *session);

    /* Optional. Every call below comes between these two. All work is ordered on `stream`, and
     * after the session's work on any earlier stream. A failed `enter` gets no `leave`. */
    kiln_error *(*enter)(kiln_session *session, kiln_stream_use use, void *stream);
    void (*leave)(kiln_session *session);
    /* Optional. Waits for the session's work and reports the faults that kernels recorded. */
    kiln_error *(*wait)(kiln_session *session);

    /* Optional. Fails if the caller's memory is not on the side that the caller says. */
    kiln_error *(*check_memory)(const void *memory, bool is_on_device);
    /* With device memory only. Aligned to 256 bytes. `release` may be called while enqueued work
     * still uses the memory. */
    kiln_error *(*allocate)(kiln_session *session, size_t size, void **out_memory);
    void (*release)(kiln_session *session, void *memory);
    /* Optional. Returns released memory to the system, rather than keeping it for the session. */
    kiln_error *(*trim)(kiln_session *session);
    kiln_error *(*copy)(kiln_session *session, kiln_copy_kind kind, void *to, const void *from,
                        size_t size);
    /* With device memory only. Where a plain constant's copy on the device is. */
    kiln_error *(*constant_address)(kiln_session *session, const kiln_value *constant,
                                    void **out_address);

    /* Chooses a kernel for every step, before memory is placed. */
    kiln_error *(*select)(kiln_session *session, kiln_plan *plan);
    /* Runs or enqueues the steps. Allocates nothing after a plan's first runs. */
    kiln_error *(*execute)(kiln_session *session, kiln_plan *plan, const kiln_bindings *bindings);
    /* Optional. Frees what `select` and `execute` made outside the plan's memory, also after a
     * failure. Enqueued work may still use it. */
    void (*release_plan)(kiln_session *session, kiln_plan *plan);
} kiln_backend;

#endif
