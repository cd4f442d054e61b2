#include "cuda/transfer.h"

#include <string.h>

#include "base/allowance.h"
#include "base/integer.h"

enum { DEFAULT_THREADS = 4, TASK_BYTES = 64 << 10 };

kiln_error *kiln_cuda_memory_type(const void *memory, unsigned *out_type, bool *out_is_managed) {
    int attributes[] = {KILN_CU_POINTER_MEMORY_TYPE, KILN_CU_POINTER_IS_MANAGED};
    unsigned is_managed = 0;
    *out_type = 0;
    void *results[] = {out_type, &is_managed};
    kiln_error *error = KILN_CU(cuPointerGetAttributes, KILN_COUNT_OF(attributes), attributes,
                                results, (uintptr_t)memory);
    *out_is_managed = is_managed;
    return error;
}

static kiln_error *make_ring(kiln_cuda_ring *ring) {
    for (int i = 0; i < KILN_CUDA_RING_CHUNKS; i++) {
        if (ring->moved[i]) continue;
        KILN_TRY(KILN_CU(cuEventCreate, &ring->moved[i], KILN_CU_EVENT_WITHOUT_TIMING));
    }
    if (!ring->team) {
        int64_t threads = ring->threads ? kiln_min(ring->threads, KILN_MAX_THREADS)
                                        : kiln_min(kiln_available_threads(), DEFAULT_THREADS);
        KILN_TRY(kiln_team_create((int)threads, &ring->team));
    }
    kiln_team_start(ring->team);
    void *chunks = NULL;
    KILN_TRY(
        KILN_CU(cuMemHostAlloc, &chunks, (size_t)KILN_CUDA_RING_CHUNKS * KILN_CUDA_CHUNK_BYTES, 0));
    ring->chunks = chunks;
    return NULL;
}

void kiln_cuda_ring_free(kiln_cuda_ring *ring) {
    for (int i = 0; i < KILN_CUDA_RING_CHUNKS; i++) {
        if (ring->moved[i]) kiln_cu.cuEventDestroy(ring->moved[i]);
    }
    if (ring->chunks) kiln_cu.cuMemFreeHost(ring->chunks);
    kiln_team_destroy(ring->team);
}

/* A copy of one chunk has nothing to overlap, and pinned memory needs no help. */
static kiln_error *prepare(kiln_cuda_ring *ring, const void *memory, size_t size,
                           bool *out_uses_ring) {
    *out_uses_ring = false;
    if (size <= KILN_CUDA_CHUNK_BYTES) return NULL;
    unsigned type;
    bool is_managed;
    KILN_TRY(kiln_cuda_memory_type(memory, &type, &is_managed));
    *out_uses_ring = !type;
    return type || ring->chunks ? NULL : make_ring(ring);
}

typedef struct host_copy {
    char *to;
    const char *from;
    int64_t size;
} host_copy;

static void copy_part(const void *argument, int64_t task, int thread) {
    (void)thread;
    const host_copy *copy = argument;
    int64_t start = task * TASK_BYTES;
    memcpy(copy->to + start, copy->from + start, (size_t)kiln_min(TASK_BYTES, copy->size - start));
}

static void copy_on_host(const kiln_cuda_ring *ring, void *to, const void *from, size_t size) {
    host_copy copy = {to, from, (int64_t)size};
    kiln_team_run(ring->team, copy_part, &copy, kiln_ceil_div(copy.size, TASK_BYTES));
}

/* The part of a copy that starts at a multiple of the chunks' size. */
typedef struct chunk {
    char *memory;
    void *moved;
    size_t size;
} chunk;

static chunk chunk_at(const kiln_cuda_ring *ring, size_t offset, size_t total) {
    size_t index = offset / KILN_CUDA_CHUNK_BYTES % KILN_CUDA_RING_CHUNKS;
    return (chunk){ring->chunks + index * KILN_CUDA_CHUNK_BYTES, ring->moved[index],
                   (size_t)kiln_min(KILN_CUDA_CHUNK_BYTES, (int64_t)(total - offset))};
}

kiln_error *kiln_cuda_upload(kiln_cuda_ring *ring, void *stream, kiln_cuda_address to,
                             const void *from, size_t size) {
    bool uses_ring;
    KILN_TRY(prepare(ring, from, size, &uses_ring));
    if (!uses_ring) return KILN_CU(cuMemcpyHtoDAsync, to, from, size, stream);
    for (size_t offset = 0; offset < size; offset += KILN_CUDA_CHUNK_BYTES) {
        chunk c = chunk_at(ring, offset, size);
        KILN_TRY(KILN_CU(cuEventSynchronize, c.moved));
        copy_on_host(ring, c.memory, (const char *)from + offset, c.size);
        KILN_TRY(KILN_CU(cuMemcpyHtoDAsync, to + offset, c.memory, c.size, stream));
        KILN_TRY(KILN_CU(cuEventRecord, c.moved, stream));
    }
    return NULL;
}

kiln_error *kiln_cuda_download(kiln_cuda_ring *ring, void *stream, void *to, kiln_cuda_address from,
                               size_t size) {
    bool uses_ring;
    KILN_TRY(prepare(ring, to, size, &uses_ring));
    if (!uses_ring) {
        KILN_TRY(KILN_CU(cuMemcpyDtoHAsync, to, from, size, stream));
        return KILN_CU(cuStreamSynchronize, stream);
    }
    const size_t ring_bytes = (size_t)KILN_CUDA_RING_CHUNKS * KILN_CUDA_CHUNK_BYTES;
    for (size_t offset = 0, asked = 0; offset < size; offset += KILN_CUDA_CHUNK_BYTES) {
        for (; asked < size && asked < offset + ring_bytes; asked += KILN_CUDA_CHUNK_BYTES) {
            chunk c = chunk_at(ring, asked, size);
            KILN_TRY(KILN_CU(cuMemcpyDtoHAsync, c.memory, from + asked, c.size, stream));
            KILN_TRY(KILN_CU(cuEventRecord, c.moved, stream));
        }
        chunk c = chunk_at(ring, offset, size);
        KILN_TRY(KILN_CU(cuEventSynchronize, c.moved));
        copy_on_host(ring, (char *)to + offset, c.memory, c.size);
    }
    return NULL;
}
