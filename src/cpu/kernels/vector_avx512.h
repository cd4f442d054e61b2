/* See vector.h. */
#ifndef KILN_CPU_KERNELS_VECTOR_AVX512_H
#define KILN_CPU_KERNELS_VECTOR_AVX512_H

#include <immintrin.h>

#define KILN_KERNEL(job) kiln_f32_##job##_avx512
enum { LANES = 16, TILE_ROWS = 6, TILE_PANELS = 4, SPARSE_PANELS = 4 };
typedef float vec __attribute__((vector_size(64)));
typedef int32_t ivec __attribute__((vector_size(64)));

INLINE vec splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE vec multiply_add(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec low) {
    return _mm512_max_ps(low, x);
}

INLINE vec at_most(vec x, vec high) {
    return _mm512_min_ps(high, x);
}

INLINE vec square_root(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE vec round_down(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE vec round_even(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE __mmask16 first_lanes(int64_t count) {
    return (__mmask16)((1U << kiln_min(kiln_max(count, 0), LANES)) - 1);
}

INLINE vec load_some(const float *from, int64_t count) {
    if (__builtin_constant_p(count) && count >= LANES) return _mm512_loadu_ps(from);
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

INLINE void store_some(float *to, vec x, int64_t count) {
    if (__builtin_constant_p(count) && count >= LANES) {
        _mm512_storeu_ps(to, x);
    } else {
        _mm512_mask_storeu_ps(to, first_lanes(count), x);
    }
}

INLINE vec load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

INLINE vec load_bf16(const uint16_t *from) {
    __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
    return (vec)_mm512_slli_epi32(wide, 16);
}

INLINE ivec load_bytes(kiln_dtype dtype, const uint8_t *from, int64_t count) {
    __m128i bytes = __builtin_constant_p(count) && count >= LANES
                        ? _mm_loadu_si128((const __m128i *)from)
                        : _mm_maskz_loadu_epi8(first_lanes(count), from);
    return (ivec)(dtype == KILN_I8 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
}

INLINE void store_bytes(uint8_t *to, ivec x, int64_t count) {
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)x);
    if (__builtin_constant_p(count) && count >= LANES) {
        _mm_storeu_si128((__m128i *)to, bytes);
    } else {
        _mm_mask_storeu_epi8(to, first_lanes(count), bytes);
    }
}

INLINE ivec to_integers(vec x) {
    return (ivec)_mm512_cvtps_epi32(x);
}

INLINE vec zip_low(vec a, vec b) {
    const ivec lanes = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

INLINE vec zip_high(vec a, vec b) {
    const ivec lanes = {8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

INLINE vec permute(vec x, ivec lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, x);
}

#endif
