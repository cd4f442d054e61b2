/* See vector.h. */
#ifndef KILN_CPU_KERNELS_VECTOR_NEON_H
#define KILN_CPU_KERNELS_VECTOR_NEON_H

#include <arm_neon.h>

#define KILN_KERNEL(job) kiln_f32_##job##_neon
enum { LANES = 4, TILE_ROWS = 5, TILE_PANELS = 1, SPARSE_PANELS = 2 };
typedef float32x4_t vec;
typedef int32x4_t ivec;

INLINE vec splat(float x) {
    return vdupq_n_f32(x);
}

INLINE vec multiply_add(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec at_least(vec x, vec low) {
    return vmaxq_f32(x, low);
}

INLINE vec at_most(vec x, vec high) {
    return vminq_f32(x, high);
}

INLINE vec square_root(vec x) {
    return vsqrtq_f32(x);
}

INLINE vec round_down(vec x) {
    return vrndmq_f32(x);
}

INLINE vec round_even(vec x) {
    return vrndnq_f32(x);
}

INLINE vec load_some(const float *from, int64_t count) {
    if (count >= LANES) return vld1q_f32(from);
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) {
        vst1q_f32(to, x);
        return;
    }
    if (count > 0) to[0] = x[0];
    if (count > 1) to[1] = x[1];
    if (count > 2) to[2] = x[2];
}

INLINE vec load_f16(const uint16_t *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE vec load_bf16(const uint16_t *from) {
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
}

INLINE ivec load_bytes(kiln_dtype dtype, const uint8_t *from, int64_t count) {
    uint8x8_t bytes = vcreate_u8(read_bytes(from, count, LANES));
    int16x8_t halves = dtype == KILN_I8 ? vmovl_s8(vreinterpret_s8_u8(bytes))
                                        : vreinterpretq_s16_u16(vmovl_u8(bytes));
    return vmovl_s16(vget_low_s16(halves));
}

INLINE void store_bytes(uint8_t *to, ivec x, int64_t count) {
    int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(x), vdup_n_s16(0)));
    write_bytes(to, vget_lane_u64(vreinterpret_u64_s8(bytes), 0), count, LANES);
}

INLINE ivec to_integers(vec x) {
    return vcvtnq_s32_f32(x);
}

INLINE vec zip_low(vec a, vec b) {
    return vzip1q_f32(a, b);
}

INLINE vec zip_high(vec a, vec b) {
    return vzip2q_f32(a, b);
}

INLINE vec permute(vec x, ivec lanes) {
    ivec bytes = lanes * 0x04040404 + 0x03020100;
    return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(x), vreinterpretq_u8_s32(bytes)));
}

#endif
