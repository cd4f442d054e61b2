/* One session's GPU memory. Released blocks are handed out again, which is safe because a session's
 * work is ordered, and saves the wait that freeing takes. */
#ifndef KILN_CUDA_MEMORY_H
#define KILN_CUDA_MEMORY_H

#include "base/map.h"
#include "cuda/driver.h"
#include "runtime/allocator.h"

static inline kiln_cuda_address kiln_cuda_address_of(const void *pointer) {
    return (uintptr_t)pointer;
}

static inline void *kiln_cuda_pointer_to(kiln_cuda_address address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): it is the GPU's. */
}

/* A block from the caller's allocator if there is one, else from the driver. `size` may be 0. */
KILN_MUST_USE kiln_error *kiln_cuda_take(const kiln_allocator *allocator, size_t size,
                                         kiln_cuda_address *out_address);
/* No enqueued work may need the block. */
void kiln_cuda_give_back(const kiln_allocator *allocator, kiln_cuda_address address);

typedef struct kiln_cuda_block {
    kiln_cuda_address address;
    size_t size;
    struct kiln_cuda_block *next_idle;
} kiln_cuda_block;

/* Zero is empty. */
typedef struct kiln_cuda_memory {
    kiln_allocator allocator;
    kiln_arena arena;
    kiln_map by_address;
    KILN_VEC(kiln_cuda_block *) blocks; /* One whose size is 0 has been freed. */
    kiln_cuda_block *idle[64];          /* By the logarithm of their size. */
    size_t idle_size;
} kiln_cuda_memory;

/* `stream` comes after all of the session's work. */
KILN_MUST_USE kiln_error *kiln_cuda_allocate(kiln_cuda_memory *memory, void *stream, size_t size,
                                             kiln_cuda_address *out_address);
/* Accepts 0. */
void kiln_cuda_release(kiln_cuda_memory *memory, kiln_cuda_address address);
/* Waits for the stream, and gives what was released back to the driver. */
KILN_MUST_USE kiln_error *kiln_cuda_free_idle(kiln_cuda_memory *memory, void *stream);
/* Frees every block. No enqueued work may need them. */
void kiln_cuda_memory_free(kiln_cuda_memory *memory);

#endif
