/* Products with so few columns that a tile would leave most lanes idle, as in the last layer of a
 * network that makes a picture. Here the vectors run along the depth. */
#ifndef KILN_CPU_KERNELS_DOT_PRODUCTS_H
#define KILN_CPU_KERNELS_DOT_PRODUCTS_H

#include "cpu/kernels/vector.h"

enum {
    DOT_ROWS = 4,
    DOT_COLUMNS = 4,
    DOTS = DOT_ROWS * DOT_COLUMNS,
    /* AVX2 has no registers for more, and narrower vectors have too little to gain. */
    MOST_DOT_COLUMNS = LANES == 16  ? 4
                       : LANES == 8 ? 3
                                    : 0
};

/* The rows play no part in the choice, so that a result does not depend on how they are shared. */
INLINE bool suits_dot_products(const kiln_gemm_block *block) {
    return block->columns <= MOST_DOT_COLUMNS && block->depth >= 2 * LANES &&
           block->segments * block->depth <= KILN_CPU_BLOCK_DEPTH;
}

INLINE void add_dots(vec *sums, int columns, const float *const *a, const float *weights, int64_t k,
                     int64_t count) {
    vec w[DOT_COLUMNS];
    UNROLL for (int c = 0; c < columns; c++) w[c] =
        load_some(weights + c * KILN_CPU_BLOCK_DEPTH + k, count);
    UNROLL for (int r = 0; r < DOT_ROWS; r++) {
        const vec x = load_some(a[r] + k, count);
        UNROLL for (int c = 0; c < columns; c++) sums[r * DOT_COLUMNS + c] =
            multiply_add(x, w[c], sums[r * DOT_COLUMNS + c]);
    }
}

/* Lane i of the result is the sum of the lanes of sums[i]. */
INLINE vec lane_sums(vec *sums) {
    UNROLL for (int round = 1; round <= __builtin_ctz(LANES); round++) {
        UNROLL for (int i = 0; i < LANES >> round; i++) {
            const vec a = sums[i], b = sums[i + (LANES >> round)];
            sums[i] = zip_low(a, b) + zip_high(a, b);
        }
    }
    return sums[0];
}

INLINE void dot_rows(const kiln_gemm_block *block, int columns, const float *weights, int64_t row) {
    const int64_t rows = kiln_min(block->rows - row, DOT_ROWS);
    vec sums[DOTS];
    UNROLL for (int i = 0; i < DOTS; i++) sums[i] = splat(0);
    for (int64_t s = 0; s < block->segments; s++, weights += block->depth) {
        const void *const *runs = block->a + s * block->a_stride + row;
        if (is_all_padding(block, runs, rows)) continue;
        const float *a[DOT_ROWS];
        UNROLL for (int r = 0; r < DOT_ROWS; r++) a[r] =
            (const float *)runs[r < rows ? r : 0] + block->a_offset;
        int64_t k = 0;
        for (; k + LANES <= block->depth; k += LANES) add_dots(sums, columns, a, weights, k, LANES);
        if (k < block->depth) add_dots(sums, columns, a, weights, k, block->depth - k);
    }
    vec totals[DOTS / LANES];
    UNROLL for (int i = 0; i < DOTS / LANES; i++) totals[i] = lane_sums(sums + i * LANES);
    UNROLL for (int r = 0; r < DOT_ROWS; r++) {
        if (r == rows) break;
        float *c = block->c + (row + r) * block->c_pitch;
        const vec total = permute(totals[r * DOT_COLUMNS / LANES],
                                  lane_numbers() % DOT_COLUMNS + r * DOT_COLUMNS % LANES),
                  start = block->accumulates ? load_some(c, columns)
                                             : bias_of(&block->finish, 0, columns);
        store_some(c, finished(&block->finish, start + total, row + r, 0, columns), columns);
    }
}

static __attribute__((noinline)) void multiply_by_dots(const kiln_gemm_block *given) {
    const kiln_gemm_block block = *given; /* No store can change a copy. */
    _Alignas(vec) float weights[DOT_COLUMNS * KILN_CPU_BLOCK_DEPTH];
    KILN_KERNEL(transpose)
    (block.b, KILN_PANEL, weights, KILN_CPU_BLOCK_DEPTH, block.segments * block.depth,
     block.columns);
    for (int64_t row = 0; row < block.rows; row += DOT_ROWS) {
        UNROLL for (int columns = 1; columns <= MOST_DOT_COLUMNS; columns++) {
            if (block.columns == columns) dot_rows(&block, columns, weights, row);
        }
    }
}

#endif
