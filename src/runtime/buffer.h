/* The memory of tensors that outlive a segment: counted, pooled, and copied between the host and
 * the device when the other side first asks. A buffer is written once, before it is shared. */
#ifndef KILN_RUNTIME_BUFFER_H
#define KILN_RUNTIME_BUFFER_H

#include "runtime/backend.h"

/* Where a buffer's bytes are wanted. Without device memory, the two are the same. */
typedef enum kiln_side { KILN_ON_HOST = 0, KILN_ON_DEVICE = 1 } kiln_side;

typedef struct kiln_buffer {
    size_t references;
    size_t size;
    char *addresses[2];                /* By side; NULL until that side has the bytes. */
    struct kiln_pool_block *blocks[2]; /* NULL where the memory is borrowed. */
    const kiln_value *constant;
    struct kiln_buffer *next_free;
} kiln_buffer;

enum { KILN_SIZE_CLASS_COUNT = 4 * 64 };

/* Zero, but for the back end and its session, is an empty pool. */
typedef struct kiln_pool {
    const kiln_backend *backend;
    kiln_session *session;
    kiln_allocator allocator; /* For the host's side. */
    kiln_arena arena;
    kiln_buffer *free_buffers;
    struct kiln_pool_block *free_blocks[2][KILN_SIZE_CLASS_COUNT];
    struct kiln_pool_block *spare_blocks;
    uint64_t run, trimmed_in_run; /* The owner counts its runs here. */
    uint64_t bytes[2];            /* What it holds, by side. */
    uint64_t most_bytes;          /* On each side. 0: all that the process may use. */
    uint64_t host_memory;         /* That, once it has been needed. */
} kiln_pool;

/* Every buffer must have been released. */
void kiln_pool_free(kiln_pool *pool);
/* Gives up the blocks that no buffer uses. */
void kiln_pool_trim(kiln_pool *pool);
/* Memory outside the size classes, aligned to 256 bytes. */
KILN_MUST_USE kiln_error *kiln_pool_allocate(kiln_pool *pool, kiln_side side, size_t size,
                                             char **out_memory);
void kiln_pool_release(kiln_pool *pool, kiln_side side, char *memory, size_t size);
/* Fails unless `size` more bytes are within the limit, giving up free blocks if that helps. */
KILN_MUST_USE kiln_error *kiln_pool_check_room(kiln_pool *pool, kiln_side side, size_t size);
KILN_MUST_USE kiln_error *kiln_pool_copy(kiln_pool *pool, kiln_side to_side, void *to,
                                         kiln_side from_side, const void *from, size_t size);

/* These give a buffer with one reference, or NULL for a size of 0. */
KILN_MUST_USE kiln_error *kiln_buffer_create(kiln_pool *pool, kiln_side side, size_t size,
                                             kiln_buffer **out_buffer);
KILN_MUST_USE kiln_error *kiln_buffer_borrow(kiln_pool *pool, kiln_side side, void *data,
                                             size_t size, kiln_buffer **out_buffer);
/* Accepts NULL. */
void kiln_buffer_release(kiln_pool *pool, kiln_buffer *buffer);

/* A side that has the bytes already: `preferred` if it does. */
kiln_side kiln_buffer_side(const kiln_pool *pool, const kiln_buffer *buffer, kiln_side preferred);
/* True if the pool owns the memory that `side` has or would get. */
bool kiln_buffer_is_pooled(const kiln_pool *pool, const kiln_buffer *buffer, kiln_side side);
KILN_MUST_USE kiln_error *kiln_buffer_address(kiln_pool *pool, kiln_buffer *buffer, kiln_side side,
                                              char **out_address);

#endif
