/* See vector.h. No intrinsics: the compiler uses what every processor of its target has. */
#ifndef KILN_CPU_KERNELS_VECTOR_SCALAR_H
#define KILN_CPU_KERNELS_VECTOR_SCALAR_H

#define KILN_KERNEL(job) kiln_f32_##job##_scalar
enum { LANES = 4, TILE_ROWS = 2, TILE_PANELS = 1, SPARSE_PANELS = 4 };
typedef float vec __attribute__((vector_size(16)));
typedef int32_t ivec __attribute__((vector_size(16)));

#define EACH_LANE(function, x)                                                                     \
    ((vec){function((x)[0]), function((x)[1]), function((x)[2]), function((x)[3])})

INLINE vec splat(float x) {
    return (vec){x, x, x, x};
}

INLINE vec multiply_add(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec at_least(vec x, vec low) {
    ivec is_below = x < low;
    return (vec)((is_below & (ivec)low) | (~is_below & (ivec)x));
}

INLINE vec at_most(vec x, vec high) {
    return -at_least(-x, -high);
}

INLINE vec square_root(vec x) {
    return EACH_LANE(sqrtf, x);
}

INLINE vec round_down(vec x) {
    return EACH_LANE(floorf, x);
}

INLINE vec round_even(vec x) {
    return EACH_LANE(rintf, x);
}

static inline vec load_some(const float *from, int64_t count) {
    if (count >= LANES) return (vec){from[0], from[1], from[2], from[3]};
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

static inline void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) {
        memcpy(to, &x, sizeof x);
        return;
    }
    for (int64_t i = 0; i < count; i++) to[i] = x[i];
}

INLINE vec load_f16(const uint16_t *from) {
    return EACH_LANE(kiln_f16_to_f32, from);
}

INLINE vec load_bf16(const uint16_t *from) {
    return EACH_LANE(kiln_bf16_to_f32, from);
}

static inline ivec load_bytes(kiln_dtype dtype, const uint8_t *from, int64_t count) {
    ivec x = {0};
    for (int64_t i = 0; i < kiln_min(count, LANES); i++) x[i] = from[i];
    return dtype == KILN_I8 ? (x ^ 0x80) - 0x80 : x;
}

static inline void store_bytes(uint8_t *to, ivec x, int64_t count) {
    for (int64_t i = 0; i < kiln_min(count, LANES); i++) to[i] = (uint8_t)x[i];
}

INLINE ivec to_integers(vec x) {
    ivec is_number = ((ivec)x & INT32_MAX) <= 0x7f800000;
    return __builtin_convertvector(round_even((vec)((ivec)x & is_number)), ivec);
}

INLINE vec zip_low(vec a, vec b) {
    return (vec){a[0], b[0], a[1], b[1]};
}

INLINE vec zip_high(vec a, vec b) {
    return (vec){a[2], b[2], a[3], b[3]};
}

INLINE vec permute(vec x, ivec lanes) {
    return (vec){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
}

#endif
