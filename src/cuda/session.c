#include "cuda/session.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "ir/infer.h"

static kiln_error *make_resources(kiln_session *session) {
    KILN_TRY(KILN_CU(cuEventCreate, &session->last_work, KILN_CU_EVENT_WITHOUT_TIMING));
    KILN_TRY(KILN_CU(cuStreamCreate, &session->graph_stream, KILN_CU_STREAM_NON_BLOCKING));
    KILN_TRY(KILN_CU(cuStreamCreate, &session->own_stream, KILN_CU_STREAM_NON_BLOCKING));
    void *status = NULL;
    KILN_TRY(KILN_CU(cuMemHostAlloc, &status, sizeof(kiln_cuda_status), KILN_CU_HOST_MAPPED));
    session->status = status;
    double now = kiln_seconds();
    *session->status =
        (kiln_cuda_status){.random_state = kiln_hash(&now, sizeof now, (uintptr_t)session)};
    return KILN_CU(cuMemHostGetDevicePointer, &session->status_address, status, 0);
}

static void free_resources(kiln_session *session) {
    if (session->last_work) {
        kiln_cu.cuEventSynchronize(session->last_work);
        kiln_cu.cuEventDestroy(session->last_work);
    }
    if (session->graph_stream) kiln_cu.cuStreamDestroy(session->graph_stream);
    if (session->own_stream) kiln_cu.cuStreamDestroy(session->own_stream);
    if (session->status) kiln_cu.cuMemFreeHost(session->status);
    kiln_cuda_memory_free(&session->memory);
    kiln_cuda_ring_free(&session->ring);
}

kiln_error *kiln_cuda_create_session(kiln_device *device, kiln_session **out_session) {
    *out_session = NULL;
    kiln_session *session = calloc(1, sizeof *session);
    if (!session) return kiln_out_of_memory();
    session->device = device;
    session->memory.allocator = device->setup.allocator;
    session->ring.threads = device->setup.threads;
    pthread_mutex_lock(&device->lock);
    kiln_error *error = kiln_cuda_push_context(device);
    pthread_mutex_unlock(&device->lock);
    if (!error) {
        error = make_resources(session);
        if (error) free_resources(session);
        kiln_cuda_pop_context();
    }
    if (error) {
        free(session);
        return error;
    }
    *out_session = session;
    return NULL;
}

void kiln_cuda_destroy_session(kiln_session *session) {
    if (!kiln_cu.cuCtxPushCurrent(session->device->context)) {
        free_resources(session);
        kiln_cuda_pop_context();
    }
    kiln_arena_free(&session->memory.arena);
    free(session);
}

static kiln_error *follow_stream(kiln_session *session, kiln_stream_use use, void *stream) {
    int capture_status = 0;
    if (use == KILN_CALLERS_STREAM) {
        KILN_TRY_NOTE(KILN_CU(cuStreamIsCapturing, stream, &capture_status),
                      "the stream is unusable");
    }
    session->stream = use == KILN_CALLERS_STREAM ? stream : session->own_stream;
    session->is_in_capture = capture_status != 0;
    session->is_ordered = use != KILN_NO_STREAM && !session->is_in_capture;
    /* A handle that looks the same may be a new stream, or another thread's default one. */
    return session->is_ordered ? KILN_CU(cuStreamWaitEvent, session->stream, session->last_work, 0)
                               : NULL;
}

kiln_error *kiln_cuda_enter(kiln_session *session, kiln_stream_use use, void *stream) {
    KILN_TRY(kiln_cuda_push_context(session->device));
    kiln_error *error = follow_stream(session, use, stream);
    if (error) kiln_cuda_pop_context();
    return error;
}

void kiln_cuda_leave(kiln_session *session) {
    if (session->is_ordered) kiln_cu.cuEventRecord(session->last_work, session->stream);
    kiln_cuda_pop_context();
}

kiln_error *kiln_cuda_wait(kiln_session *session) {
    if (session->is_in_capture) return NULL; /* Waiting would spoil the caller's capture. */
    KILN_TRY(KILN_CU(cuStreamSynchronize, session->stream));
    kiln_cuda_status status = *session->status;
    if (!status.faulty_node) return NULL;
    session->status->faulty_node = 0;
    kiln_error *error = kiln_errorf(
        KILN_INVALID_ARGUMENT, "index %" PRId64 " is out of range for an axis of size %" PRId64,
        status.index, status.limit);
    return kiln_error_at_node(error,
                              session->device->tactics.nodes.at[status.faulty_node - 1].node);
}

/* Pinned and managed memory can be read from both sides. */
kiln_error *kiln_cuda_check_memory(const void *memory, bool is_on_device) {
    unsigned type;
    bool is_managed;
    KILN_TRY(kiln_cuda_memory_type(memory, &type, &is_managed));
    if (is_on_device ? type != 0 : type != KILN_CU_DEVICE_MEMORY || is_managed) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "its memory is %s the GPU; set `memory` to %s",
                       is_on_device ? "not on" : "on",
                       is_on_device ? "KILN_MEMORY_HOST" : "KILN_MEMORY_CUDA");
}

kiln_error *kiln_cuda_copy(kiln_session *session, kiln_copy_kind kind, void *to, const void *from,
                           size_t size) {
    if (!size) return NULL;
    if (kind == KILN_COPY_ON_DEVICE) {
        return KILN_CU(cuMemcpyDtoDAsync, kiln_cuda_address_of(to), kiln_cuda_address_of(from),
                       size, session->stream);
    }
    if (session->is_in_capture) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "the stream is being captured, but this run needs the host; run once "
                           "with the same shapes first, and pass only tensors on the GPU");
    }
    if (kind == KILN_COPY_TO_DEVICE) {
        return kiln_cuda_upload(&session->ring, session->stream, kiln_cuda_address_of(to), from,
                                size);
    }
    return kiln_cuda_download(&session->ring, session->stream, to, kiln_cuda_address_of(from),
                              size);
}
