/* Elementary functions on vectors. Each is within a few units in the last place, or 1e-7 absolute
 * where it decays to 0, and passes NaN on. Polynomials in decimals are minimax fits. */
#ifndef KILN_CPU_KERNELS_FUNCTIONS_H
#define KILN_CPU_KERNELS_FUNCTIONS_H

#include <float.h>

#include "cpu/kernels/vector.h"

#define LOG2_E 1.44269504F
/* Adding this rounds to an integer and leaves it, biased as an exponent, in the low bits. */
#define ROUNDER (0x1.8p23F + 127)

/* Highest power first. */
INLINE vec polynomial(vec x, const float *coefficients, int count) {
    vec sum = splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

/* exp(x) = scale * (1 + excess), for x up to 88.3. `scale` is 0 from -87.7 down, so that no
 * subnormal number, which some processors are slow on, comes of a very negative x. */
typedef struct split_exp {
    vec scale, excess;
} split_exp;

INLINE split_exp exp_parts(vec x) {
    static const float series[] = {0.00139464517F, 0.00836658723F, 0.041666282F, 0.16666543F, 0.5F};
    x = at_least(x, splat(-88));
    vec rounded = multiply_add(x, splat(LOG2_E), splat(ROUNDER)), n = rounded - ROUNDER;
    vec r = multiply_add(n, splat(2.12194440e-4F), multiply_add(n, splat(-0.693359375F), x));
    return (split_exp){(vec)((uvec)rounded << 23),
                       multiply_add(r * r, polynomial(r, series, 5), r)};
}

INLINE vec exp_of_small(vec x) {
    split_exp parts = exp_parts(x);
    return multiply_add(parts.scale, parts.excess, parts.scale);
}

INLINE vec expm1_of_small(vec x) {
    split_exp parts = exp_parts(x);
    return multiply_add(parts.scale, parts.excess, parts.scale - 1);
}

/* Squaring overflows and underflows just where exp() does. */
INLINE vec vec_exp(vec x) {
    vec root = exp_of_small(at_most(x * 0.5F, splat(88)));
    return root * root;
}

/* 2 to the power of x, but 0 in place of a subnormal number. */
INLINE vec power_of_two(vec x) {
    static const float series[] = {0.00186714449F, 0.00901699997F, 0.055799935F,
                                   0.240164444F,   0.693151295F,   1};
#if defined(KILN_FAMILY_AVX512)
    const vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-126), _CMP_NLT_UQ),
                                  polynomial(fraction, series, 6), x);
#else
    x = at_most(at_least(x, splat(-127)), splat(128));
    const vec whole = round_down(x);
    return polynomial(x - whole, series, 6) * (vec)((uvec)(whole + ROUNDER) << 23);
#endif
}

INLINE vec times_sigmoid(vec factor, vec x) {
    return factor / (power_of_two(x * -LOG2_E) + 1);
}

INLINE vec vec_tanh(vec x) {
    vec grown = expm1_of_small(at_most(magnitude(x), splat(10)) * 2);
    return with_sign_of(grown / (grown + 2), x);
}

/* For x >= 0. Accurate up to 4, where erfc is 1.5e-8, and linear from there on. */
INLINE vec log_erfc(vec x) {
    static const float series[] = {-2.53613647e-05F, 0.000276936915F, -0.000986280661F,
                                   -0.000526613973F, 0.0195114779F,   -0.10286518F,
                                   -0.63661166F,     -1.12837928F};
    return x * polynomial(at_most(x, splat(4)), series, 8);
}

INLINE vec vec_erf(vec x) {
    return with_sign_of(magnitude(expm1_of_small(log_erfc(magnitude(x)))), x);
}

INLINE vec vec_gelu(vec x) {
    vec size = at_most(magnitude(x) * 0.707106781F, splat(30));
    return multiply_add(size * -0.707106781F, power_of_two(log_erfc(size) * LOG2_E),
                        at_least(x, splat(0)));
}

/* 0.5 (1 + tanh(u)) = sigmoid(2 u) */
INLINE vec vec_gelu_tanh(vec x) {
    return times_sigmoid(x, x * multiply_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

/* term + log(1 + e), for e from -0.5 to 1, as 2 atanh(e / (2 + e)). */
INLINE vec plus_log1p(vec term, vec e) {
    static const float series[] = {2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2};
    const vec s = e / (e + 2);
    return multiply_add(s, polynomial(s * s, series, 7), term);
}

INLINE vec vec_softplus(vec x) {
    return plus_log1p(at_least(x, splat(0)), exp_of_small(-magnitude(x)));
}

/* Leaves the lanes of a mask, which are rare, to the C library. */
INLINE vec but_for_lanes(vec result, ivec mask, float (*function)(float), vec x) {
    uint64_t pairs[LANES / 2], any = 0;
    memcpy(pairs, &mask, sizeof mask);
    UNROLL for (int i = 0; i < LANES / 2; i++) any |= pairs[i];
    if (__builtin_expect(!any, true)) return result;
    vec mended = result;
    for (int i = 0; i < LANES; i++) {
        if (mask[i]) mended[i] = function(x[i]);
    }
    return mended;
}

INLINE vec vec_expm1(vec x) {
    return but_for_lanes(with_sign_of(magnitude(expm1_of_small(x)), x), x > 88, expm1f, x);
}

INLINE vec vec_log(vec x) {
    enum { ROOT_OF_HALF = 0x3f3504f3, FRACTION_BITS = 23 };
    const ivec exponent = ((ivec)magnitude(x) - ROOT_OF_HALF) >> FRACTION_BITS;
    const vec fraction = (vec)((uvec)magnitude(x) - ((uvec)exponent << FRACTION_BITS));
    const vec result = plus_log1p(to_floats(exponent) * 0.693147181F, fraction - 1);
    const ivec is_usual = ((x >= FLT_MIN) & (x <= FLT_MAX)) | (x == 0);
    return but_for_lanes(choose(x == 0, splat(-INFINITY), result), ~is_usual, logf, x);
}

/* sin(x + quarters * pi / 2), for x from 0 to WIDEST_ANGLE. Up to there, the products with the
 * first two parts of pi / 2 are exact. */
enum { WIDEST_ANGLE = 8192 };
INLINE vec turned_sine(vec x, unsigned quarters) {
    static const float parts[] = {1.5703125F, 4.83751297e-4F, 7.54978995e-8F};
    static const float odd[] = {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6};
    static const float even[] = {1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1};
    const vec rounded = multiply_add(x, splat(0.636619772F), splat(0x1.8p23F)),
              n = rounded - 0x1.8p23F;
    UNROLL for (int i = 0; i < 3; i++) x = multiply_add(n, splat(-parts[i]), x);
    const uvec quadrant = (uvec)rounded + quarters;
    const vec square = x * x, sine = multiply_add(x * square, polynomial(square, odd, 4), x);
    const vec value = choose((quadrant & 1) == 0, sine, polynomial(square, even, 5));
    return (vec)((uvec)value ^ (quadrant >> 1 << 31));
}

INLINE vec vec_sin(vec x) {
    const vec size = magnitude(x);
    const vec result = (vec)((ivec)turned_sine(size, 0) ^ ((ivec)x & INT32_MIN));
    return but_for_lanes(result, size > (float)WIDEST_ANGLE, sinf, x);
}

INLINE vec vec_cos(vec x) {
    const vec size = magnitude(x);
    return but_for_lanes(turned_sine(size, 1), size > (float)WIDEST_ANGLE, cosf, x);
}

#endif
