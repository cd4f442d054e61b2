/* The back end's state for one context: its stream, its memory and its kernels' reports. */
#ifndef KILN_CUDA_SESSION_H
#define KILN_CUDA_SESSION_H

#include "cuda/device.h"
#include "cuda/memory.h"
#include "cuda/transfer.h"

/* The kernels' `run_status`. */
typedef struct kiln_cuda_status {
    uint32_t faulty_node; /* Its position in the graph's walk plus one, or 0. */
    int64_t index, limit;
    uint64_t random_state;
} kiln_cuda_status;

struct kiln_session {
    kiln_device *device;
    void *stream; /* The caller's or `own_stream`, as of the last `enter`. */
    void *own_stream;
    bool is_ordered;    /* That stream follows `last_work`, and will be followed in turn. */
    bool is_in_capture; /* The caller is recording a CUDA graph of its own on that stream. */
    void *last_work;    /* An event after all that was enqueued before the last `leave`. */
    void *graph_stream; /* Plans are captured on it; it never runs anything. */
    kiln_cuda_status *status;
    kiln_cuda_address status_address;
    kiln_cuda_memory memory;
    kiln_cuda_ring ring;
};

/* The back end's entries of the same names. */
KILN_MUST_USE kiln_error *kiln_cuda_create_session(kiln_device *device, kiln_session **out_session);
void kiln_cuda_destroy_session(kiln_session *session);
KILN_MUST_USE kiln_error *kiln_cuda_enter(kiln_session *session, kiln_stream_use use, void *stream);
void kiln_cuda_leave(kiln_session *session);
KILN_MUST_USE kiln_error *kiln_cuda_wait(kiln_session *session);
KILN_MUST_USE kiln_error *kiln_cuda_check_memory(const void *memory, bool is_on_device);
KILN_MUST_USE kiln_error *kiln_cuda_copy(kiln_session *session, kiln_copy_kind kind, void *to,
                                         const void *from, size_t size);

#endif
