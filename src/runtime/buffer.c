#include "runtime/buffer.h"

#include <string.h>

#include "base/allowance.h"
#include "runtime/placement.h"

/* Free blocks that so many runs have not needed are given up when a new one is. */
enum { IDLE_RUNS = 8 };

typedef struct kiln_pool_block {
    char *memory;
    size_t capacity;
    int size_class;
    uint64_t last_run;
    struct kiln_pool_block *next;
} kiln_pool_block;

static kiln_side real_side(const kiln_pool *pool, kiln_side side) {
    return pool->backend->has_device_memory ? side : KILN_ON_HOST;
}

void kiln_pool_release(kiln_pool *pool, kiln_side side, char *memory, size_t size) {
    pool->bytes[real_side(pool, side)] -= size;
    if (real_side(pool, side) == KILN_ON_HOST) {
        kiln_allocator_give_back(&pool->allocator, KILN_MEMORY_HOST, memory);
    } else if (memory) {
        pool->backend->release(pool->session, memory);
    }
}

kiln_error *kiln_pool_copy(kiln_pool *pool, kiln_side to_side, void *to, kiln_side from_side,
                           const void *from, size_t size) {
    if (!size) return NULL;
    bool to_device = real_side(pool, to_side), from_device = real_side(pool, from_side);
    if (!to_device && !from_device) {
        memcpy(to, from, size);
        return NULL;
    }
    kiln_copy_kind kind = !to_device    ? KILN_COPY_TO_HOST
                          : from_device ? KILN_COPY_ON_DEVICE
                                        : KILN_COPY_TO_DEVICE;
    return pool->backend->copy(pool->session, kind, to, from, size);
}

static void release_blocks_idle_since(kiln_pool *pool, uint64_t run) {
    for (int side = 0; side < 2; side++) {
        for (int size_class = 0; size_class < KILN_SIZE_CLASS_COUNT; size_class++) {
            kiln_pool_block **link = &pool->free_blocks[side][size_class];
            while (*link) {
                kiln_pool_block *block = *link;
                if (block->last_run > run) {
                    link = &block->next;
                    continue;
                }
                *link = block->next;
                kiln_pool_release(pool, (kiln_side)side, block->memory, block->capacity);
                block->next = pool->spare_blocks;
                pool->spare_blocks = block;
            }
        }
    }
}

void kiln_pool_trim(kiln_pool *pool) {
    release_blocks_idle_since(pool, UINT64_MAX);
}

/* The system may promise more host memory than it has, and then kill the process. A GPU refuses. */
static uint64_t limit_of(kiln_pool *pool, kiln_side side) {
    if (pool->most_bytes) return pool->most_bytes;
    if (side == KILN_ON_DEVICE) return UINT64_MAX;
    if (!pool->host_memory) pool->host_memory = kiln_available_memory();
    return pool->host_memory;
}

kiln_error *kiln_pool_check_room(kiln_pool *pool, kiln_side side, size_t size) {
    side = real_side(pool, side);
    uint64_t limit = limit_of(pool, side);
    if (pool->bytes[side] + size > limit) kiln_pool_trim(pool);
    if (pool->bytes[side] + size <= limit) return NULL;
    return kiln_errorf(KILN_LIMIT_EXCEEDED,
                       "the run needs at least %s of memory, and its limit is %s; try a smaller "
                       "batch, or raise --max-memory",
                       kiln_size_label(pool->bytes[side] + size).text, kiln_size_label(limit).text);
}

static kiln_error *allocate(kiln_pool *pool, kiln_side side, size_t size, char **out_memory) {
    void *memory = NULL;
    if (real_side(pool, side) == KILN_ON_DEVICE) {
        KILN_TRY(pool->backend->allocate(pool->session, size, &memory));
    } else {
        KILN_TRY(kiln_allocator_take(&pool->allocator, KILN_MEMORY_HOST, size, &memory));
    }
    pool->bytes[real_side(pool, side)] += size;
    *out_memory = memory;
    return NULL;
}

kiln_error *kiln_pool_allocate(kiln_pool *pool, kiln_side side, size_t size, char **out_memory) {
    KILN_TRY(kiln_pool_check_room(pool, side, size));
    kiln_error *error = allocate(pool, side, size, out_memory);
    if (kiln_error_status(error) != KILN_OUT_OF_MEMORY) return error;
    kiln_error_free(error);
    kiln_pool_trim(pool);
    return allocate(pool, side, size, out_memory);
}

void kiln_pool_free(kiln_pool *pool) {
    kiln_pool_trim(pool);
    kiln_arena_free(&pool->arena);
}

/* Four classes for each power of two, so that at most a fifth of a block is wasted. */
static int classify(size_t size, size_t *out_capacity) {
    size_t last = (size < KILN_SLOT_ALIGNMENT ? KILN_SLOT_ALIGNMENT : size) - 1;
    int shift = 61 - __builtin_clzll(last);
    *out_capacity = ((last >> shift) + 1) << shift;
    return 4 * shift + (int)(last >> shift) - 4;
}

static kiln_error *give_block(kiln_pool *pool, kiln_buffer *buffer, kiln_side side) {
    size_t capacity;
    int size_class = classify(buffer->size, &capacity);
    kiln_pool_block **list = &pool->free_blocks[side][size_class];
    if (!*list) {
        if (pool->run > IDLE_RUNS && pool->trimmed_in_run != pool->run) {
            release_blocks_idle_since(pool, pool->run - IDLE_RUNS);
            pool->trimmed_in_run = pool->run;
        }
        list = &pool->spare_blocks;
        if (!*list) *list = KILN_NEW(&pool->arena, kiln_pool_block, 1);
        if (!*list) return kiln_out_of_memory();
        char *memory = NULL;
        KILN_TRY(kiln_pool_allocate(pool, side, capacity, &memory));
        (*list)->memory = memory;
        (*list)->capacity = capacity;
        (*list)->size_class = size_class;
    }
    buffer->blocks[side] = *list;
    *list = (*list)->next;
    return NULL;
}

kiln_error *kiln_buffer_borrow(kiln_pool *pool, kiln_side side, void *data, size_t size,
                               kiln_buffer **out_buffer) {
    *out_buffer = NULL;
    if (!size) return NULL;
    kiln_buffer *buffer = pool->free_buffers;
    if (!buffer) buffer = KILN_NEW(&pool->arena, kiln_buffer, 1);
    if (!buffer) return kiln_out_of_memory();
    pool->free_buffers = buffer->next_free;
    *buffer = (kiln_buffer){.references = 1, .size = size};
    buffer->addresses[real_side(pool, side)] = data;
    *out_buffer = buffer;
    return NULL;
}

kiln_error *kiln_buffer_create(kiln_pool *pool, kiln_side side, size_t size,
                               kiln_buffer **out_buffer) {
    side = real_side(pool, side);
    kiln_buffer *buffer = NULL;
    kiln_error *error = kiln_buffer_borrow(pool, side, NULL, size, &buffer);
    if (buffer) error = give_block(pool, buffer, side);
    if (error) kiln_buffer_release(pool, buffer);
    if (!error && buffer) buffer->addresses[side] = buffer->blocks[side]->memory;
    *out_buffer = error ? NULL : buffer;
    return error;
}

void kiln_buffer_release(kiln_pool *pool, kiln_buffer *buffer) {
    if (!buffer || --buffer->references) return;
    for (int side = 0; side < 2; side++) {
        kiln_pool_block *block = buffer->blocks[side];
        if (!block) continue;
        block->last_run = pool->run;
        block->next = pool->free_blocks[side][block->size_class];
        pool->free_blocks[side][block->size_class] = block;
    }
    buffer->next_free = pool->free_buffers;
    pool->free_buffers = buffer;
}

kiln_side kiln_buffer_side(const kiln_pool *pool, const kiln_buffer *buffer, kiln_side preferred) {
    kiln_side side = real_side(pool, preferred);
    return !buffer || buffer->addresses[side] || buffer->constant ? side : (kiln_side)!side;
}

bool kiln_buffer_is_pooled(const kiln_pool *pool, const kiln_buffer *buffer, kiln_side side) {
    side = real_side(pool, side);
    return !buffer->constant && (buffer->blocks[side] || !buffer->addresses[side]);
}

kiln_error *kiln_buffer_address(kiln_pool *pool, kiln_buffer *buffer, kiln_side side,
                                char **out_address) {
    side = real_side(pool, side);
    if (!buffer->addresses[side] && buffer->constant) {
        void *address = NULL;
        KILN_TRY(pool->backend->constant_address(pool->session, buffer->constant, &address));
        buffer->addresses[side] = address;
    } else if (!buffer->addresses[side]) {
        if (!buffer->blocks[side]) KILN_TRY(give_block(pool, buffer, side));
        char *memory = buffer->blocks[side]->memory;
        KILN_TRY(kiln_pool_copy(pool, side, memory, (kiln_side)!side, buffer->addresses[!side],
                                buffer->size));
        buffer->addresses[side] = memory;
    }
    *out_address = buffer->addresses[side];
    return NULL;
}
