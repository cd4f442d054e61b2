/* The vector type that the kernels are written in, for the family being compiled.
 *
 * Each family's header gives KILN_KERNEL(), the sizes LANES, TILE_ROWS, TILE_PANELS and
 * SPARSE_PANELS, the types `vec` and `ivec`, on which C's operators work, and these:
 *
 *   splat(x)                  every lane is x
 *   multiply_add(a, b, c)     a * b + c, fused where the processor can
 *   at_least(x, low)          x if it is NaN; so is at_most(x, high)
 *   square_root(x), round_down(x), round_even(x)
 *   load_some(p, count)       the first min(count, LANES) floats, then zeroes; touches no others
 *   store_some(p, x, count)   likewise; for both, `count` may be 0 or less
 *   load_f16(p), load_bf16(p) LANES narrow floats
 *   load_bytes(dtype, p, count), store_bytes(p, x, count)   as load_some() and store_some(), for
 *                             int8 or uint8 in the lanes of an `ivec`
 *   to_integers(x)            rounds halves to even; for NaN the low byte is 0
 *   zip_low(a, b), zip_high(a, b)   the lanes of one half of each, in turn
 *   permute(x, lanes)         lane i is x[lanes[i]] */
#ifndef KILN_CPU_KERNELS_VECTOR_H
#define KILN_CPU_KERNELS_VECTOR_H

#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "cpu/kernels/kernels.h"

/* Arguments that are constant at the call specialise the body, and arrays stay in registers. With
 * the sanitizers' checks in every copy, that would take minutes to compile. */
#if defined(KILN_SANITIZE)
#define INLINE static inline __attribute__((unused))
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

/* The first min(count, most) bytes, as the low ones of a number. */
INLINE uint64_t read_bytes(const uint8_t *from, int64_t count, int most) {
    uint64_t bytes = 0;
    if (count >= most) memcpy(&bytes, from, (size_t)most);
    for (int64_t i = 0; i < count && count < most; i++) bytes |= (uint64_t)from[i] << 8 * i;
    return bytes;
}

INLINE void write_bytes(uint8_t *to, uint64_t bytes, int64_t count, int most) {
    if (count >= most) memcpy(to, &bytes, (size_t)most);
    for (int64_t i = 0; i < count && count < most; i++) to[i] = (uint8_t)(bytes >> 8 * i);
}

#if defined(KILN_FAMILY_AVX512) || defined(KILN_FAMILY_AVX512_VNNI) ||                             \
    defined(KILN_FAMILY_AVX512_BF16)
#include "cpu/kernels/vector_avx512.h"
#elif defined(KILN_FAMILY_AVX2)
#include "cpu/kernels/vector_avx2.h"
#elif defined(KILN_FAMILY_NEON) || defined(KILN_FAMILY_NEON_DOT)
#include "cpu/kernels/vector_neon.h"
#else
#include "cpu/kernels/vector_scalar.h"
#endif

#define DECLARE_KERNEL(job) kiln_##job##_fn KILN_KERNEL(job);
KILN_CPU_KERNELS(DECLARE_KERNEL)
extern const kiln_sparse_multiplier KILN_KERNEL(sparse);

typedef uint32_t uvec __attribute__((vector_size(sizeof(vec))));

enum { PANEL_VECTORS = KILN_PANEL / LANES };

INLINE vec load(const float *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(float *to, vec x) {
    memcpy(to, &x, sizeof x);
}

/* LANES elements from `index` on, of float32, float16 or bfloat16. */
INLINE vec load_as(kiln_dtype dtype, const void *data, int64_t index) {
    if (dtype == KILN_F32) return load((const float *)data + index);
    const uint16_t *narrow = (const uint16_t *)data + index;
    return dtype == KILN_F16 ? load_f16(narrow) : load_bf16(narrow);
}

INLINE vec to_floats(ivec x) {
    return __builtin_convertvector(x, vec);
}

/* `mask` is the result of a comparison. */
INLINE vec choose(ivec mask, vec if_true, vec if_false) {
    return (vec)((mask & (ivec)if_true) | (~mask & (ivec)if_false));
}

INLINE ivec lane_numbers(void) {
    ivec numbers;
    UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

/* As load_some(), with `fill` in place of the zeroes. */
INLINE vec load_or(const float *from, int64_t count, vec fill) {
    if (count >= LANES) return load(from);
    return choose(lane_numbers() < (int32_t)count, load_some(from, count), fill);
}

INLINE ivec is_nan(vec x) {
    return ((ivec)x & INT32_MAX) > 0x7f800000;
}

/* NaN if either is. */
INLINE vec maximum(vec a, vec b) {
    return choose(is_nan(b), b, at_least(a, b));
}

INLINE vec minimum(vec a, vec b) {
    return choose(is_nan(b), b, at_most(a, b));
}

INLINE vec magnitude(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

/* For `positive` with a clear sign bit. */
INLINE vec with_sign_of(vec positive, vec x) {
    return (vec)((ivec)positive | ((ivec)x & INT32_MIN));
}

INLINE float lane_sum(vec x) {
    UNROLL for (int i = 1; i < LANES; i *= 2) x = zip_low(x, x) + zip_high(x, x);
    return x[0];
}

INLINE float lane_maximum(vec x) {
    UNROLL for (int i = 1; i < LANES; i *= 2) x = maximum(zip_low(x, x), zip_high(x, x));
    return x[0];
}

INLINE vec vec_hard_swish(vec x) {
    vec gate = multiply_add(x, splat(1.0F / 6), splat(0.5F));
    return x * at_most(at_least(gate, splat(0)), splat(1));
}

/* Applies all but the bias to `count` sums of output row `row`, from `column` on. */
INLINE vec finished(const kiln_finish *finish, vec sum, int64_t row, int64_t column,
                    int64_t count) {
    if (finish->residual) {
        sum += load_some(finish->residual + row * finish->residual_pitch + column, count);
    }
    return finish->has_hard_swish ? vec_hard_swish(sum)
                                  : at_most(at_least(sum, splat(finish->low)), splat(finish->high));
}

/* For one segment of some rows of a product. */
INLINE bool is_all_padding(const kiln_gemm_block *block, const void *const *runs, int64_t rows) {
    if (__builtin_expect(runs[0] != block->padding, true)) return false;
    for (int64_t r = 1; r < rows; r++) {
        if (runs[r] != block->padding) return false;
    }
    return true;
}

INLINE vec numbers_at(kiln_per_column numbers, int64_t column, int64_t count) {
    return numbers.is_broadcast ? splat(*numbers.data) : load_some(numbers.data + column, count);
}

INLINE vec bias_of(const kiln_finish *finish, int64_t column, int64_t count) {
    return finish->bias ? load_some(finish->bias + column, count) : splat(0);
}

#endif
