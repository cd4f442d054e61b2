#include "cuda/memory.h"

/* Idle memory beyond this goes back to the driver before more is asked for. */
enum { IDLE_LIMIT = 64 << 20 };

kiln_error *kiln_cuda_take(const kiln_allocator *allocator, size_t size,
                           kiln_cuda_address *out_address) {
    if (!allocator->allocate) {
        return kiln_error_note(KILN_CU(cuMemAlloc, out_address, size ? size : 1), "allocating %s",
                               kiln_size_label(size).text);
    }
    void *memory = NULL;
    KILN_TRY(kiln_allocator_take(allocator, KILN_MEMORY_CUDA, size, &memory));
    *out_address = kiln_cuda_address_of(memory);
    return NULL;
}

void kiln_cuda_give_back(const kiln_allocator *allocator, kiln_cuda_address address) {
    if (allocator->release) {
        kiln_allocator_give_back(allocator, KILN_MEMORY_CUDA, kiln_cuda_pointer_to(address));
    } else {
        kiln_cu.cuMemFree(address);
    }
}

static int size_class(size_t size) {
    return 63 - __builtin_clzll(size);
}

static kiln_cuda_block *take_idle(kiln_cuda_memory *memory, size_t size) {
    kiln_cuda_block **link = &memory->idle[size_class(size)];
    while (*link && (*link)->size < size) link = &(*link)->next_idle;
    kiln_cuda_block *block = *link;
    if (!block) return NULL;
    *link = block->next_idle;
    memory->idle_size -= block->size;
    return block;
}

kiln_error *kiln_cuda_free_idle(kiln_cuda_memory *memory, void *stream) {
    KILN_TRY(KILN_CU(cuStreamSynchronize, stream));
    for (size_t i = 0; i < KILN_COUNT_OF(memory->idle); i++) {
        for (kiln_cuda_block *block = memory->idle[i]; block; block = block->next_idle) {
            kiln_cuda_give_back(&memory->allocator, block->address);
            block->size = 0;
        }
        memory->idle[i] = NULL;
    }
    memory->idle_size = 0;
    return NULL;
}

static bool remember(kiln_cuda_memory *memory, kiln_cuda_address address, size_t size) {
    void **place = kiln_map_entry(&memory->arena, &memory->by_address, &address, sizeof address);
    if (!place) return false;
    kiln_cuda_block *block = *place;
    if (!block) {
        block = KILN_NEW(&memory->arena, kiln_cuda_block, 1);
        if (!block || !KILN_PUSH(&memory->arena, &memory->blocks, block)) return false;
        *place = block;
    }
    *block = (kiln_cuda_block){.address = address, .size = size};
    return true;
}

kiln_error *kiln_cuda_allocate(kiln_cuda_memory *memory, void *stream, size_t size,
                               kiln_cuda_address *out_address) {
    if (!size) size = 1;
    const kiln_cuda_block *block = take_idle(memory, size);
    if (block) {
        *out_address = block->address;
        return NULL;
    }
    if (memory->idle_size > IDLE_LIMIT) KILN_TRY(kiln_cuda_free_idle(memory, stream));
    kiln_cuda_address address = 0;
    kiln_error *error = kiln_cuda_take(&memory->allocator, size, &address);
    if (kiln_error_status(error) == KILN_OUT_OF_MEMORY && memory->idle_size) {
        kiln_error_free(error);
        KILN_TRY(kiln_cuda_free_idle(memory, stream));
        error = kiln_cuda_take(&memory->allocator, size, &address);
    }
    KILN_TRY(error);
    if (!remember(memory, address, size)) {
        kiln_cuda_give_back(&memory->allocator, address);
        return kiln_out_of_memory();
    }
    *out_address = address;
    return NULL;
}

void kiln_cuda_release(kiln_cuda_memory *memory, kiln_cuda_address address) {
    kiln_cuda_block *block = kiln_map_get(&memory->by_address, &address, sizeof address);
    if (!block) return;
    kiln_cuda_block **list = &memory->idle[size_class(block->size)];
    block->next_idle = *list;
    *list = block;
    memory->idle_size += block->size;
}

void kiln_cuda_memory_free(kiln_cuda_memory *memory) {
    for (size_t i = 0; i < memory->blocks.count; i++) {
        kiln_cuda_block *block = memory->blocks.at[i];
        if (block->size) kiln_cuda_give_back(&memory->allocator, block->address);
        block->size = 0;
    }
}
