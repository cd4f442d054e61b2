/* See vector.h. */
#ifndef KILN_CPU_KERNELS_VECTOR_AVX2_H
#define KILN_CPU_KERNELS_VECTOR_AVX2_H

#include <immintrin.h>

#define KILN_KERNEL(job) kiln_f32_##job##_avx2
enum { LANES = 8, TILE_ROWS = 6, TILE_PANELS = 1, SPARSE_PANELS = 2 };
typedef float vec __attribute__((vector_size(32)));
typedef int32_t ivec __attribute__((vector_size(32)));

INLINE vec splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE vec multiply_add(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec low) {
    return _mm256_max_ps(low, x);
}

INLINE vec at_most(vec x, vec high) {
    return _mm256_min_ps(high, x);
}

INLINE vec square_root(vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE vec round_down(vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE vec round_even(vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE vec load_some(const float *from, int64_t count) {
    return count >= LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) {
        _mm256_storeu_ps(to, x);
    } else if (count == LANES / 2) { /* Zen's masked stores are microcoded. */
        _mm_storeu_ps(to, _mm256_castps256_ps128(x));
    } else {
        _mm256_maskstore_ps(to, first_lanes(count), x);
    }
}

INLINE vec load_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

INLINE vec load_bf16(const uint16_t *from) {
    __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
    return (vec)_mm256_slli_epi32(wide, 16);
}

INLINE ivec load_bytes(kiln_dtype dtype, const uint8_t *from, int64_t count) {
    __m128i bytes = _mm_cvtsi64_si128((int64_t)read_bytes(from, count, LANES));
    return (ivec)(dtype == KILN_I8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
}

INLINE void store_bytes(uint8_t *to, ivec x, int64_t count) {
    __m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    __m128i bytes =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    write_bytes(to, (uint64_t)_mm_cvtsi128_si64(bytes), count, LANES);
}

INLINE ivec to_integers(vec x) {
    return (ivec)_mm256_cvtps_epi32(x);
}

INLINE vec zip_low(vec a, vec b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

INLINE vec zip_high(vec a, vec b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

INLINE vec permute(vec x, ivec lanes) {
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

#endif
