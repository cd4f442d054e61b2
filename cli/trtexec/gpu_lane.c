/* Queries on a GPU, timed with its events. */
#include <stdlib.h>
#include <string.h>

#include "api/engine.h"
#include "base/clock.h"
#include "cuda/session.h"
#include "trtexec/timing.h"

enum { SLOTS = 2 };

struct trt_gpu_lane {
    const trt_bindings *bindings;
    bool transfers, has_context;
    int device;
    void *streams[TRT_STAGES], *events[SLOTS][TRT_STAGES][2];
    void *zero;             /* An event whose time is known. */
    double zero_ms;         /* That time. */
    kiln_tensor *on_device; /* The inputs. The context owns the outputs. */
    void **pinned;          /* For the inputs, then the outputs. */
};

static size_t size_of(const kiln_tensor *tensor) {
    kiln_view view = trt_view(tensor);
    return kiln_view_size(&view);
}

static kiln_error *upload(const trt_gpu_lane *lane) {
    for (size_t i = 0; i < lane->bindings->input_count; i++) {
        const kiln_tensor *x = &lane->on_device[i];
        if (!size_of(x)) continue;
        KILN_TRY(KILN_CU(cuMemcpyHtoDAsync, kiln_cuda_address_of(x->data), lane->pinned[i],
                         size_of(x), lane->streams[TRT_H2D]));
    }
    return NULL;
}

static kiln_error *download(const trt_gpu_lane *lane, const kiln_context *context) {
    const trt_bindings *b = lane->bindings;
    for (size_t i = 0; i < b->output_count; i++) {
        const kiln_tensor *y = kiln_context_output(context, i);
        size_t room = size_of(&b->outputs[i]), size = size_of(y) < room ? size_of(y) : room;
        if (!size) continue;
        KILN_TRY(KILN_CU(cuMemcpyDtoHAsync, lane->pinned[b->input_count + i],
                         kiln_cuda_address_of(y->data), size, lane->streams[TRT_D2H]));
    }
    return NULL;
}

static kiln_error *allocate(trt_gpu_lane *lane) {
    const trt_bindings *b = lane->bindings;
    lane->on_device = calloc(b->input_count + 1, sizeof *lane->on_device);
    lane->pinned = calloc(b->input_count + b->output_count, sizeof *lane->pinned);
    if (!lane->on_device || !lane->pinned) return kiln_out_of_memory();
    for (size_t i = 0; i < b->input_count + b->output_count; i++) {
        const kiln_tensor *x = i < b->input_count ? &b->inputs[i] : &b->outputs[i - b->input_count];
        KILN_TRY(KILN_CU(cuMemHostAlloc, &lane->pinned[i], size_of(x) + 1, 0));
        if (i >= b->input_count) continue;
        memcpy(lane->pinned[i], x->data, size_of(x));
        kiln_cuda_address address = 0;
        KILN_TRY(KILN_CU(cuMemAlloc, &address, size_of(x) + 1));
        lane->on_device[i] = *x;
        lane->on_device[i].data = kiln_cuda_pointer_to(address);
        lane->on_device[i].memory = KILN_MEMORY_CUDA;
    }
    return upload(lane);
}

kiln_error *trt_gpu_open(const kiln_engine *engine, const trt_bindings *bindings, bool transfers,
                         double origin, trt_gpu_lane **out_lane) {
    trt_gpu_lane *lane = *out_lane = calloc(1, sizeof *lane);
    if (!lane) return kiln_out_of_memory();
    *lane = (trt_gpu_lane){bindings, transfers};
    void *context = NULL;
    KILN_TRY(KILN_CU(cuDeviceGet, &lane->device, engine->ordinal));
    KILN_TRY(KILN_CU(cuDevicePrimaryCtxRetain, &context, lane->device));
    KILN_TRY(KILN_CU(cuCtxPushCurrent, context));
    lane->has_context = true;
    for (int stage = TRT_H2D; stage < TRT_STAGES; stage++) {
        KILN_TRY(KILN_CU(cuStreamCreate, &lane->streams[stage], KILN_CU_STREAM_NON_BLOCKING));
        for (int i = 0; i < 2 * SLOTS; i++) {
            KILN_TRY(KILN_CU(cuEventCreate, &lane->events[i / 2][stage][i % 2], 0));
        }
    }
    KILN_TRY(allocate(lane));
    KILN_TRY(KILN_CU(cuEventCreate, &lane->zero, 0));
    KILN_TRY(KILN_CU(cuEventRecord, lane->zero, lane->streams[TRT_H2D]));
    KILN_TRY(KILN_CU(cuEventSynchronize, lane->zero));
    lane->zero_ms = 1e3 * (kiln_seconds() - origin);
    return NULL;
}

/* Queries share their memory. That is harmless, since they all compute the same. */
kiln_error *trt_gpu_enqueue(trt_gpu_lane *lane, kiln_context *context, int slot) {
    void *(*events)[2] = lane->events[slot];
    for (int stage = TRT_H2D; stage < TRT_STAGES; stage++) {
        void *stream = lane->streams[lane->transfers ? stage : TRT_COMPUTE];
        if (stage > TRT_H2D) KILN_TRY(KILN_CU(cuStreamWaitEvent, stream, events[stage - 1][1], 0));
        KILN_TRY(KILN_CU(cuEventRecord, events[stage][0], stream));
        if (stage == TRT_COMPUTE) {
            kiln_run_options options = {sizeof options, .stream = stream,
                                        .output_memory = KILN_MEMORY_CUDA};
            KILN_TRY(
                kiln_context_run(context, &options, lane->on_device, lane->bindings->input_count));
        } else if (lane->transfers) {
            KILN_TRY(stage == TRT_H2D ? upload(lane) : download(lane, context));
        }
        KILN_TRY(KILN_CU(cuEventRecord, events[stage][1], stream));
    }
    return NULL;
}

kiln_error *trt_gpu_finish(trt_gpu_lane *lane, int slot, trt_query *query) {
    void *(*events)[2] = lane->events[slot];
    KILN_TRY(KILN_CU(cuEventSynchronize, events[TRT_D2H][1]));
    for (int stage = TRT_H2D; stage < TRT_STAGES; stage++) {
        float start = 0, length = 0;
        KILN_TRY(KILN_CU(cuEventElapsedTime, &start, lane->zero, events[stage][0]));
        if (lane->transfers || stage == TRT_COMPUTE) {
            KILN_TRY(KILN_CU(cuEventElapsedTime, &length, events[stage][0], events[stage][1]));
        }
        query->start[stage] = lane->zero_ms + start;
        query->end[stage] = query->start[stage] + length;
    }
    return NULL;
}

static void release(const trt_gpu_lane *lane) {
    for (int stage = TRT_H2D; stage < TRT_STAGES && lane->streams[stage]; stage++) {
        kiln_cu.cuStreamSynchronize(lane->streams[stage]);
        kiln_cu.cuStreamDestroy(lane->streams[stage]);
        for (int i = 0; i < 2 * SLOTS && lane->events[i / 2][stage][i % 2]; i++) {
            kiln_cu.cuEventDestroy(lane->events[i / 2][stage][i % 2]);
        }
    }
    if (lane->zero) kiln_cu.cuEventDestroy(lane->zero);
    const trt_bindings *b = lane->bindings;
    for (size_t i = 0; lane->pinned && i < b->input_count + b->output_count && lane->pinned[i];
         i++) {
        kiln_cu.cuMemFreeHost(lane->pinned[i]);
        if (i >= b->input_count || !lane->on_device[i].data) continue;
        kiln_cu.cuMemFree(kiln_cuda_address_of(lane->on_device[i].data));
    }
    kiln_cu.cuCtxPopCurrent(&(void *){NULL});
    kiln_cu.cuDevicePrimaryCtxRelease(lane->device);
}

void trt_gpu_close(trt_gpu_lane *lane) {
    if (!lane) return;
    if (lane->has_context) release(lane);
    free(lane->on_device);
    free(lane->pinned);
    free(lane);
}
