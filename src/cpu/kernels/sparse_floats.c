/* Products of float32 that leave out zeroes. */
#include "cpu/kernels/vector.h"

typedef float element;
typedef vec sum;
enum { GROUP = 1 };
#include "cpu/kernels/listing.h"
#include "cpu/kernels/pairs.h"

INLINE int list_element(place from, kiln_nonzeros to, int64_t at) {
    ((float *)to.upper)[at] = *from.upper;
    ((float *)to.lower)[at] = *from.lower;
    to.steps[at] = (uint8_t)from.step;
    return (*from.upper != 0) | (*from.lower != 0);
}

#if defined(KILN_FAMILY_AVX512)
/* Compressing straight into memory is microcoded on Zen 4. */
INLINE int list_piece(place from, kiln_nonzeros to, int64_t at) {
    const vec upper = load(from.upper), lower = load(from.lower);
    const __mmask16 mask = _mm512_cmp_ps_mask(_mm512_or_ps(upper, lower), splat(0), _CMP_NEQ_UQ);
    store((float *)to.upper + at, _mm512_maskz_compress_ps(mask, upper));
    store((float *)to.lower + at, _mm512_maskz_compress_ps(mask, lower));
    const __m512i steps = (__m512i)(lane_numbers() + (int32_t)from.step);
    store_bytes(to.steps + at, (ivec)_mm512_maskz_compress_epi32(mask, steps), LANES);
    return __builtin_popcount(mask);
}
#elif defined(KILN_FAMILY_AVX2)
INLINE int list_piece(place from, kiln_nonzeros to, int64_t at) {
    const __m256 upper = _mm256_loadu_ps(from.upper), lower = _mm256_loadu_ps(from.lower);
    const unsigned mask = (unsigned)_mm256_movemask_ps(
        _mm256_cmp_ps(_mm256_or_ps(upper, lower), _mm256_setzero_ps(), _CMP_NEQ_UQ));
    const __m256i lanes = _mm256_cvtepu8_epi32(lanes_of(mask));
    _mm256_storeu_ps((float *)to.upper + at, _mm256_permutevar8x32_ps(upper, lanes));
    _mm256_storeu_ps((float *)to.lower + at, _mm256_permutevar8x32_ps(lower, lanes));
    return list_steps(mask, from.step, to.steps + at);
}
#endif

/* In the order of the dense product, whose bits it gives. */
INLINE void add_entries(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t first,
                        int64_t end) {
    for (int64_t i = first; i < end; i++) {
        const vec upper = splat(((const float *)block->a.upper)[i]),
                  lower = splat(((const float *)block->a.lower)[i]);
        const int64_t offset = (int64_t)block->a.steps[i] * KILN_PANEL;
        EACH_VECTOR(v, panels) {
            const float *panel = (const float *)block->b + v / PANEL_VECTORS * block->panel_stride;
            vec weights = load(panel + offset + v % PANEL_VECTORS * LANES);
#if defined(__AVX2__)
            __asm__("" : "+v"(weights)); /* GCC would load them again for the second row. */
#endif
            sums[0][v] = multiply_add(upper, weights, sums[0][v]);
            sums[1][v] = multiply_add(lower, weights, sums[1][v]);
        }
    }
}

INLINE void prefetch_pair(const float *rows, int64_t pitch, int panels, int64_t row) {
    UNROLL for (int i = 0; i < 2 * panels; i++)
        __builtin_prefetch(rows + (row + i / panels) * pitch + i % panels * KILN_PANEL, 0, 2);
}

INLINE void prefetch_results(const kiln_sparse_block *block, int panels, int64_t row) {
    const kiln_finish *finish = &block->finish;
    prefetch_pair(block->c, block->c_pitch, panels, row);
    if (finish->residual && finish->residual != block->c)
        prefetch_pair(finish->residual, finish->residual_pitch, panels, row);
}

INLINE void store_columns(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t row,
                          int64_t columns) {
    EACH_SUM(r, v, panels) {
        const int64_t column = (int64_t)v * LANES, count = columns - column;
        if (r == 0 || row + r < block->rows) {
            store_some(block->c + (row + r) * block->c_pitch + column,
                       finished(&block->finish, sums[r][v], row + r, column, count), count);
        }
    }
}

INLINE void store_results(const kiln_sparse_block *block, pair_sums sums, int panels, int64_t row) {
    const int64_t width = (int64_t)panels * KILN_PANEL;
    if (block->columns == width) {
        store_columns(block, sums, panels, row, width);
    } else {
        store_columns(block, sums, panels, row, block->columns);
    }
}

/* Only x86-64 has been timed, so the others need a clear gain. */
#define MARGIN (LANES >= 8 ? 1.1 : 1.4)

/* A block of weights takes 16 KiB. */
const kiln_sparse_multiplier KILN_KERNEL(sparse) = {.panels = SPARSE_PANELS,
                                                    .depth = 256 / SPARSE_PANELS,
                                                    .value_size = sizeof(float),
                                                    .entries_per_step = 1,
                                                    .cost = {MARGIN, 10 * MARGIN, 3 * MARGIN},
                                                    .list = list_pairs,
                                                    .gemm = multiply_block};
