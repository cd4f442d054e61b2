#include "base/arena.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/integer.h"
#include "base/poison.h"
#include "base/text.h"

enum { GRAIN = 16, SMALLEST_BLOCK = 4 << 10, HUGE_PAGE = 2 << 20, LARGE_ARENA = 4 * HUGE_PAGE };

struct kiln_arena_block {
    _Alignas(GRAIN) struct kiln_arena_block *next;
};

static void *refuse(kiln_arena *arena) {
    arena->failed = true;
    return NULL;
}

static char *add_block(kiln_arena *arena, size_t size) {
    /* On small pages, a walk over a graph of 200,000 nodes mostly waits for the page tables. */
    const bool is_large = arena->total >= LARGE_ARENA && size >= HUGE_PAGE / 2;
    const size_t whole = sizeof(struct kiln_arena_block) + size;
    struct kiln_arena_block *block = is_large ? kiln_working_alloc(whole, GRAIN) : calloc(1, whole);
    if (!block) return refuse(arena);
    if (is_large) memset(block, 0, whole);
    block->next = arena->blocks;
    arena->blocks = block;
    arena->total += size;
    return (char *)(block + 1);
}

void *kiln_arena_array(kiln_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) return refuse(arena);
    const size_t asked = bytes;
    bytes = kiln_round_up((bytes ? bytes : 1) + KILN_POISON_GAP, GRAIN);
    if (bytes > arena->left) {
        size_t block_size = (size_t)kiln_min(kiln_max((int64_t)arena->total, SMALLEST_BLOCK),
                                             HUGE_PAGE - sizeof(struct kiln_arena_block));
        if (bytes > block_size / 4) return add_block(arena, asked);
        char *block = add_block(arena, block_size);
        if (!block) return NULL;
        kiln_poison(block, block_size);
        arena->next = block;
        arena->left = block_size;
    }
    void *memory = arena->next;
    kiln_unpoison(memory, asked);
    arena->next += bytes;
    arena->left -= bytes;
    return memory;
}

void *kiln_arena_copy(kiln_arena *arena, const void *data, size_t size) {
    void *copy = kiln_arena_array(arena, size, 1);
    if (copy && size) memcpy(copy, data, size);
    return copy;
}

char *kiln_arena_string(kiln_arena *arena, const char *text, size_t length) {
    char *copy = kiln_arena_array(arena, length + 1, 1);
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

char *kiln_arena_printf(kiln_arena *arena, const char *format, ...) {
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    char *copy = text.failed ? refuse(arena) : kiln_arena_string(arena, text.data, text.size);
    kiln_text_free(&text);
    return copy;
}

void kiln_arena_free(kiln_arena *arena) {
    /* The arena itself may live in one of its blocks. */
    struct kiln_arena_block *block = arena->blocks;
    *arena = (kiln_arena){0};
    while (block) {
        struct kiln_arena_block *next = block->next;
        free(block);
        block = next;
    }
}

kiln_error *kiln_unless_starved(const kiln_arena *arena, kiln_error *result) {
    if (!arena->failed || kiln_error_status(result) == KILN_OUT_OF_MEMORY) return result;
    kiln_error_free(result);
    return kiln_out_of_memory();
}

bool kiln_vec_reserve(kiln_arena *arena, void *elements, size_t count, size_t *capacity,
                      size_t element_size) {
    if (count < *capacity) return true;
    size_t larger = count < 4 ? 4 : 2 * count;
    void *moved = kiln_arena_array(arena, larger, element_size);
    if (!moved) return false;
    void *old;
    memcpy(&old, elements, sizeof old);
    if (count) memcpy(moved, old, count * element_size);
    memcpy(elements, &moved, sizeof moved);
    *capacity = larger;
    return true;
}

void *kiln_aligned_alloc(size_t size) {
    void *memory;
    return posix_memalign(&memory, KILN_ALIGNMENT, size ? size : 1) ? NULL : memory;
}

void *kiln_working_alloc(size_t size, size_t alignment) {
    const bool is_huge = size >= HUGE_PAGE / 2 && size < SIZE_MAX / 2;
    void *memory;
    if (is_huge) size = kiln_round_up(size, HUGE_PAGE);
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE : alignment, size ? size : 1)) return NULL;
    if (is_huge) madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}
