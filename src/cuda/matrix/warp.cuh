/* What the tensor-core kernels share. The including source
 * defines `element` as f16 or bf16, and ELEMENT as that name in quotes. For products of bytes it
 * defines BYTE_FACTORS.
 *
 * Of each 16x8 block of sums, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. */
#pragma once

#include "matrix/mma.cuh"

DEVICE u32 shared_address(const void *pointer) {
    return (u32)__cvta_generic_to_shared(pointer);
}

#ifdef BYTE_FACTORS
typedef i32 accumulator;
#else
typedef f32 accumulator;
#endif

#ifdef ELEMENT
DEVICE u32 round_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn." ELEMENT "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return narrow<element>(low).bits | (u32)narrow<element>(high).bits << 16;
#endif
}

DEVICE void widen_pair(u32 pair, f32 (&values)[2]) {
    values[0] = widen(element{(u16)pair});
    values[1] = widen(element{(u16)(pair >> 16)});
}

/* Passes NaN on. */
DEVICE u32 greater_pair(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN." ELEMENT "x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    f32 x[2], y[2];
    widen_pair(a, x);
    widen_pair(b, y);
    UNROLL for (int i = 0; i < 2; i++) x[i] = x[i] > y[i] || x[i] != x[i] ? x[i] : y[i];
    return round_pair(x[0], x[1]);
#endif
}
#endif
