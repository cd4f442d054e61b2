/* How each family multiplies bytes, exactly.
 *
 * With a dot-product instruction a word is four bytes, and inputs that are not of the type IN_PLACE
 * get their top bit flipped. Without one a word is two bytes widened to 16 bits, because the
 * instructions that take bytes as they are saturate. On x86 the sums are in assembly, because GCC
 * otherwise moves them from register to register and spills some. */
#ifndef KILN_CPU_KERNELS_DOT_H
#define KILN_CPU_KERNELS_DOT_H

#include "cpu/kernels/vector.h"

#if defined(KILN_FAMILY_AVX512_VNNI)
#define BYTE_MULTIPLIER kiln_i8_multiplier_avx512_vnni
#define IN_PLACE KILN_U8
INLINE ivec add_dot(ivec x, ivec weights, ivec sums) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights));
    return sums;
}

#elif defined(KILN_FAMILY_NEON_DOT)
#define BYTE_MULTIPLIER kiln_i8_multiplier_neon_dot
#define IN_PLACE KILN_I8
INLINE ivec add_dot(ivec x, ivec weights, ivec sums) {
    return vdotq_s32(sums, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(x));
}

#elif defined(KILN_FAMILY_AVX512)
#define BYTE_MULTIPLIER kiln_i8_multiplier_avx512
INLINE ivec add_dot(ivec x, ivec weights, ivec sums) {
    __asm__ volatile("vpaddd %1, %0, %0"
                     : "+v"(sums)
                     : "v"(_mm512_madd_epi16((__m512i)x, (__m512i)weights)));
    return sums;
}

#elif defined(KILN_FAMILY_AVX2)
#define BYTE_MULTIPLIER kiln_i8_multiplier_avx2
#define SPARSE_BYTES (&kiln_u8_sparse_avx2)
INLINE ivec add_dot(ivec x, ivec weights, ivec sums) {
    __asm__ volatile("vpaddd %1, %0, %0"
                     : "+x"(sums)
                     : "x"(_mm256_madd_epi16((__m256i)x, (__m256i)weights)));
    return sums;
}

#elif defined(KILN_FAMILY_NEON)
#define BYTE_MULTIPLIER kiln_i8_multiplier_neon
INLINE ivec add_dot(ivec x, ivec weights, ivec sums) {
    const int16x8_t pair = vreinterpretq_s16_s32(x), halves = vreinterpretq_s16_s32(weights);
    return vmlal_high_laneq_s16(vmlal_laneq_s16(sums, vget_low_s16(halves), pair, 0), halves, pair,
                                1);
}

#else
#define BYTE_MULTIPLIER kiln_i8_multiplier_scalar
INLINE ivec add_dot(ivec x, ivec weights, ivec sums) {
    const ivec first = ((ivec)((uvec)x << 16) >> 16) * ((ivec)((uvec)weights << 16) >> 16);
    return (ivec)((uvec)sums + (uvec)(first + (x >> 16) * (weights >> 16)));
}
#endif

/* The widened weights of two steps along the depth, as add_dot() takes them. */
INLINE ivec pair_up(ivec first, ivec second) {
#if defined(KILN_FAMILY_NEON)
    return vreinterpretq_s32_s16(
        vuzp1q_s16(vreinterpretq_s16_s32(first), vreinterpretq_s16_s32(second)));
#else
    return (first & UINT16_MAX) | (ivec)((uvec)second << 16);
#endif
}

#endif
