/* The end of a tile whose sums are floats. */
#ifndef KILN_CPU_KERNELS_FLOAT_TILES_H
#define KILN_CPU_KERNELS_FLOAT_TILES_H

#include "cpu/kernels/tiles.h"

INLINE void add_tile(tile_sums sums, tile_size size, const float *from, int64_t pitch,
                     int64_t columns) {
    EACH_ROW(r, size) {
        EACH_VECTOR(v, size) sums[r][v] += load_some(from + v * LANES, lanes_in(size, v, columns));
        from += pitch;
    }
}

INLINE void prefetch_tile(tile_size size, const float *from, int64_t pitch) {
    EACH_ROW(r, size) {
        EACH_PANEL(p, size) __builtin_prefetch(from + p * KILN_PANEL);
        from += pitch;
    }
}

INLINE void store_tile(tile_sums sums, tile_size size, const kiln_gemm_block *block, float *c,
                       const float *residual, int64_t columns) {
    const int64_t pitch = block->c_pitch;
    if (block->accumulates) add_tile(sums, size, c, pitch, columns);
    if (residual) add_tile(sums, size, residual, block->finish.residual_pitch, columns);
    if (block->finish.low > -INFINITY) {
        EACH_ROW(r, size) {
            EACH_VECTOR(v, size) sums[r][v] = at_least(sums[r][v], splat(block->finish.low));
        }
    }
    if (block->finish.high < INFINITY) {
        EACH_ROW(r, size) {
            EACH_VECTOR(v, size) sums[r][v] = at_most(sums[r][v], splat(block->finish.high));
        }
    }
    if (block->finish.has_hard_swish) {
        EACH_ROW(r, size) EACH_VECTOR(v, size) sums[r][v] = vec_hard_swish(sums[r][v]);
    }
    EACH_ROW(r, size) {
        EACH_VECTOR(v, size) store_some(c + v * LANES, sums[r][v], lanes_in(size, v, columns));
        c += pitch;
    }
}

INLINE const float *residual_at(const kiln_gemm_block *block, int64_t row, int64_t column) {
    const kiln_finish *finish = &block->finish;
    return finish->residual ? finish->residual + row * finish->residual_pitch + column : NULL;
}

INLINE void prefetch_results(const kiln_gemm_block *block, tile_size size, int64_t row,
                             int64_t column) {
    const float *residual = residual_at(block, row, column);
    const float *c = block->c + row * block->c_pitch + column;
    prefetch_tile(size, c, block->c_pitch);
    if (residual && residual != c) prefetch_tile(size, residual, block->finish.residual_pitch);
}

INLINE void store_results(const kiln_gemm_block *block, tile_size size, int64_t row, int64_t column,
                          tile_sums sums) {
    const int64_t columns = block->columns - column, width = (int64_t)size.vectors * LANES;
    float *c = block->c + row * block->c_pitch + column;
    if (columns >= width) {
        store_tile(sums, size, block, c, residual_at(block, row, column), width);
    } else {
        store_tile(sums, size, block, c, residual_at(block, row, column), columns);
    }
}

#endif
