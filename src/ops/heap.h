/* A binary heap of ranked indices, for TopK and NMS. */
#ifndef KILN_OPS_HEAP_H
#define KILN_OPS_HEAP_H

#include <stdbool.h>
#include <stdint.h>

typedef struct kiln_ranked {
    int64_t rank, index;
} kiln_ranked;

/* The higher rank comes first, then the lower index. */
static inline bool kiln_comes_first(kiln_ranked a, kiln_ranked b) {
    return a.rank != b.rank ? a.rank > b.rank : a.index < b.index;
}

/* Moves entry `at` down to its place. The root comes first of all, or with `worst_on_top`, last. */
static inline void kiln_heap_sink(kiln_ranked *heap, int64_t count, int64_t at, bool worst_on_top) {
    kiln_ranked entry = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child +=
            child + 1 < count && kiln_comes_first(heap[child + 1], heap[child]) != worst_on_top;
        if (kiln_comes_first(heap[child], entry) == worst_on_top) break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static inline void kiln_heap_build(kiln_ranked *heap, int64_t count, bool worst_on_top) {
    for (int64_t at = count / 2; at-- > 0;) kiln_heap_sink(heap, count, at, worst_on_top);
}

/* Removes the root of a heap of `count` entries. */
static inline void kiln_heap_pop(kiln_ranked *heap, int64_t count, bool worst_on_top) {
    heap[0] = heap[count - 1];
    kiln_heap_sink(heap, count - 1, 0, worst_on_top);
}

#endif
