/* Memory that is freed all at once, and arrays that grow inside it. */
#ifndef KILN_BASE_ARENA_H
#define KILN_BASE_ARENA_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Zero is an empty arena. One thread at a time. */
typedef struct kiln_arena {
    struct kiln_arena_block *blocks;
    char *next;
    size_t left;
    size_t total;
    bool failed; /* It has refused a request. */
} kiln_arena;

/* Zeroed and 16-byte aligned. NULL only if memory ran out or count * size overflows. */
void *kiln_arena_array(kiln_arena *arena, size_t count, size_t size);
void *kiln_arena_copy(kiln_arena *arena, const void *data, size_t size);
/* A terminated copy of `length` bytes. */
char *kiln_arena_string(kiln_arena *arena, const char *text, size_t length);
KILN_PRINTF(2, 3) char *kiln_arena_printf(kiln_arena *arena, const char *format, ...);
/* Leaves the arena empty and usable. */
void kiln_arena_free(kiln_arena *arena);
/* Takes the result of work that may have mistaken a refusal of this arena for something else, such
 * as a name that is not there. Gives that result, unless memory ran out. */
KILN_MUST_USE kiln_error *kiln_unless_starved(const kiln_arena *arena, kiln_error *result);

#define KILN_NEW(arena, type, count) ((type *)kiln_arena_array((arena), (count), sizeof(type)))

/* A growing array. Zero is empty. Pushing may move the elements. */
#define KILN_VEC(type)                                                                             \
    struct {                                                                                       \
        type *at; /* NOLINT(bugprone-macro-parentheses): a type cannot be parenthesised. */        \
        size_t count, capacity;                                                                    \
    }

/* Evaluates to false if memory ran out. Evaluates `vec` more than once. */
#define KILN_PUSH(arena, vec, ...)                                                                 \
    (kiln_vec_reserve((arena), &(vec)->at, (vec)->count, &(vec)->capacity,                         \
                      sizeof(__typeof__(*(vec)->at)))                                              \
         ? ((vec)->at[(vec)->count] = (__VA_ARGS__), (vec)->count++, true)                         \
         : false)

#define KILN_TRY_PUSH(arena, vec, ...)                                                             \
    do {                                                                                           \
        if (!KILN_PUSH(arena, vec, __VA_ARGS__)) return kiln_out_of_memory();                      \
    } while (0)

bool kiln_vec_reserve(kiln_arena *arena, void *elements, size_t count, size_t *capacity,
                      size_t element_size);

/* Uninitialised memory aligned to KILN_ALIGNMENT, released with free(). `size` may be 0. */
enum { KILN_ALIGNMENT = 64 };
void *kiln_aligned_alloc(size_t size);
/* The same for memory that kernels sweep over and over, in huge pages if it is large. */
void *kiln_working_alloc(size_t size, size_t alignment);

#endif
