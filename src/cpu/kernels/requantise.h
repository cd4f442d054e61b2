/* From int32 sums in registers to uint8. A file that includes this defines TILE_VECTORS first. */
#ifndef KILN_CPU_KERNELS_REQUANTISE_H
#define KILN_CPU_KERNELS_REQUANTISE_H

#include "cpu/kernels/vector.h"

/* Rounds `count` vectors and stores them as uint8. On x86 what is too
 * great for an int32 would turn negative, so that bound comes first; a NaN gives 0 like those. */
INLINE void store_saturated(uint8_t *to, const vec *x, int count) {
    const vec high = splat(UINT8_MAX);
#if defined(KILN_FAMILY_AVX512) || defined(KILN_FAMILY_AVX512_VNNI)
    __m512i whole[4];
    UNROLL for (int v = 0; v < 4; v++) whole[v] =
        (__m512i)to_integers(at_most(x[v < count ? v : 0], high));
    const __m512i mixed = _mm512_packus_epi16(_mm512_packs_epi32(whole[0], whole[1]),
                                              _mm512_packs_epi32(whole[2], whole[3]));
    const __m512i bytes =
        _mm512_permutexvar_epi32((__m512i)(lane_numbers() % 4 * 4 + lane_numbers() / 4), mixed);
    _mm512_mask_storeu_epi32(to, (__mmask16)((1U << 4 * count) - 1), bytes);
#elif defined(KILN_FAMILY_AVX2)
    __m256i whole[4];
    UNROLL for (int v = 0; v < 4; v++) whole[v] =
        (__m256i)to_integers(at_most(x[v < count ? v : 0], high));
    const __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]),
                                              _mm256_packs_epi32(whole[2], whole[3]));
    const vec bytes = permute((vec)mixed, lane_numbers() % 2 * 4 + lane_numbers() / 2);
    memcpy(to, &bytes, (size_t)count * LANES);
#else
    UNROLL for (int v = 0; v < count; v++)
        store_bytes(to + v * LANES, to_integers(at_most(at_least(x[v], splat(0)), high)), LANES);
#endif
}

/* What rescale() does in the usual case, for whole vectors. `sums` has the bits of int32s. */
INLINE void rescale_in_registers(const kiln_rescaling *to, int64_t row, int64_t column, int rows,
                                 int vectors, vec sums[][TILE_VECTORS]) {
    UNROLL for (int v = 0; v < vectors; v++) {
        const vec scale = numbers_at(to->scale, column + v * LANES, LANES),
                  shift = numbers_at(to->shift, column + v * LANES, LANES);
        UNROLL for (int r = 0; r < rows; r++) sums[r][v] =
            multiply_add(to_floats((ivec)sums[r][v]), scale, shift);
    }
    if (to->residual) {
        const int64_t pitch = to->residual_pitch;
        const uint8_t *residual = (const uint8_t *)to->residual + row * pitch + column;
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec scale = numbers_at(to->residual_scale, column + v * LANES, LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                sums[r][v] = multiply_add(
                    to_floats(load_bytes(KILN_U8, residual + r * pitch + v * LANES, LANES)), scale,
                    sums[r][v]);
            }
        }
    }
    const int64_t pitch = to->y_pitch;
    uint8_t *y = (uint8_t *)to->y + row * pitch + column;
    UNROLL for (int r = 0; r < rows; r++) store_saturated(y + r * pitch, sums[r], vectors);
}

#endif
