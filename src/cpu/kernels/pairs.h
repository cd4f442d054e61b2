/* The skeleton of products of listed rows. Each vector of weights that is loaded serves only a pair
 * of rows, so a block of them has to fit the first-level cache. A row by itself has more zeroes,
 * but its loads limit Zen 3 to two thirds of the speed. A file that includes this defines the
 * vector type `sum` and the entries in a GROUP first, and the three functions that are only
 * declared here. */
#ifndef KILN_CPU_KERNELS_PAIRS_H
#define KILN_CPU_KERNELS_PAIRS_H

#include "cpu/kernels/vector.h"

typedef sum pair_sums[2][SPARSE_PANELS * PANEL_VECTORS];

#define EACH_VECTOR(v, panels) UNROLL for (int v = 0; v < (panels)*PANEL_VECTORS; v++)
#define EACH_SUM(r, v, panels) UNROLL for (int r = 0; r < 2; r++) EACH_VECTOR(v, panels)

INLINE void add_entries(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t first,
                        int64_t end);
/* Both come only in the last part, for the pair that starts with `row`. */
INLINE void prefetch_results(const kiln_sparse_block *block, int panels, int64_t row);
INLINE void store_results(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t row);

INLINE void store_partial(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t row) {
    EACH_SUM(r, v, panels)
    store(block->partial + (row + r) * panels * KILN_PANEL + v * LANES, (vec)sums[r][v]);
}

INLINE void multiply_pairs(const kiln_sparse_block *given, int panels) {
    enum { CACHE_LINE = 64, ROWS_AHEAD = 4 };
    const kiln_sparse_block block = *given; /* No store can change a copy. */
    const kiln_lookahead *next = &block.lookahead;
    const int64_t width = (int64_t)panels * KILN_PANEL, next_size = next->step * block.depth,
                  share = kiln_ceil_div(2 * next_size, CACHE_LINE * block.rows) * CACHE_LINE;
    for (int64_t row = 0, entry = 0, at = 0; row < block.rows; row += 2) {
        for (const int64_t end = kiln_min(at + share, next_size); at < end; at += CACHE_LINE) {
            UNROLL for (int p = 0; p < panels; p++)
                __builtin_prefetch(next->start + p * next->stride + at, 0, 2);
        }
        if (block.is_last) prefetch_results(&block, panels, row + ROWS_AHEAD);
        pair_sums sums;
        const float *starts = block.is_first ? block.starts : block.partial + row * width;
        const int64_t pitch = block.is_first ? 0 : width,
                      end = entry + (int64_t)GROUP * block.a.counts[row / 2];
        EACH_SUM(r, v, panels) sums[r][v] = (sum)load(starts + r * pitch + v * LANES);
        add_entries(&block, sums, panels, entry, end);
        entry = end;
        if (block.is_last) {
            store_results(&block, sums, panels, row);
        } else {
            store_partial(&block, sums, panels, row);
        }
    }
}

/* A function for each width, so that each has the registers to itself. */
#define DEFINE_WIDTH(panels)                                                                       \
    static void multiply_##panels(const kiln_sparse_block *block) {                                \
        if ((panels) <= SPARSE_PANELS) multiply_pairs(block, panels);                              \
    }
DEFINE_WIDTH(1)
DEFINE_WIDTH(2)
DEFINE_WIDTH(3)
DEFINE_WIDTH(4)

static void multiply_block(const kiln_sparse_block *block) {
    static void (*const widths[])(const kiln_sparse_block *) = {multiply_1, multiply_2, multiply_3,
                                                                multiply_4};
    widths[(block->columns - 1) / KILN_PANEL](block);
}

#endif
