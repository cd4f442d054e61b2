/* The product of bfloat16 matrices, with float32 sums. Only AVX-512 BF16 has it. */
#include "cpu/kernels/kernels.h"

#if defined(KILN_FAMILY_AVX512_BF16)
#include "cpu/kernels/float_tiles.h"

INLINE vec add_words(vec x, vec weights, vec sums) {
    return _mm512_dpbf16_ps(sums, (__m512bh)x, (__m512bh)weights);
}

static void encode_rows(const kiln_row_runs *from, uint32_t *to, int64_t to_pitch) {
    enum { STEP = 2 * LANES };
    const int64_t rows = from->rows, segments = from->segments, depth = from->depth;
    const int64_t rest = depth % STEP, whole = depth - rest;
    for (int64_t r = 0; r < rows; r++, to += to_pitch) {
        uint16_t *out = (uint16_t *)to;
        for (int64_t s = 0; s < segments; s++, out += depth) {
            const float *x = from->runs[s * rows + r];
            for (int64_t k = 0; k < whole; k += STEP) {
                store((float *)(out + k),
                      (vec)_mm512_cvtne2ps_pbh(load(x + k + LANES), load(x + k)));
            }
            if (!rest) continue;
            __m512bh last = _mm512_cvtne2ps_pbh(load_some(x + whole + LANES, rest - LANES),
                                                load_some(x + whole, rest));
            _mm512_mask_storeu_epi16(out + whole, (1U << rest) - 1, (__m512i)last);
        }
        if (segments * depth % 2) *out = 0;
    }
}

/* Zips each two rows of a panel. */
static void encode_weights(const void *from, uint32_t *to, int64_t depth) {
    const __m512i order = (__m512i)(lane_numbers() * 0x10001 + (LANES << 16));
    const uint16_t *rows = from;
    for (; depth >= 2; depth -= 2, rows += 2 * KILN_PANEL, to += KILN_PANEL) {
        _mm512_storeu_si512(to, _mm512_permutexvar_epi16(order, _mm512_loadu_si512(rows)));
    }
    if (depth)
        _mm512_storeu_si512(to, _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)rows)));
}

const kiln_multiplier kiln_bf16_multiplier_avx512 = {
    2, KILN_DTYPE_NONE, multiply_block, encode_rows, KILN_PACKING_WORDS16, encode_weights};
#endif
