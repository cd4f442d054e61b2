/* Bytes in and out of a product's registers. */
#pragma once

/* Rounds and saturates two values to T, which is i8 or u8, and puts them below `above` << 16. */
template <class T> DEVICE u32 saturate_pair(f32 low, f32 high, u32 above = 0) {
#if __CUDA_ARCH__ >= 750
    /* From sm_86 on, these three conversions are one instruction. */
    const i32 a = __float2int_rn(high), b = __float2int_rn(low);
    if ((T)-1 < (T)1) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(a), "r"(b));
    } else {
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(above) : "r"(a), "r"(b));
    }
    return above;
#else
    return above << 16 | (u32)(u8)saturate<T>(high) << 8 | (u8)saturate<T>(low);
#endif
}

template <class T> DEVICE u32 saturate_four(const f32 *values) {
    return saturate_pair<T>(values[0], values[1], saturate_pair<T>(values[2], values[3]));
}

template <class T, int WIDTH> DEVICE void store_saturated(T *to, const f32 (&values)[WIDTH]) {
    if (WIDTH == 1) *(u8 *)to = (u8)saturate_pair<T>(values[0], 0);
    if (WIDTH == 2) *(u16 *)to = (u16)saturate_pair<T>(values[0], values[WIDTH - 1]);
    if (WIDTH < 4) return;
    pack<u32, (WIDTH + 3) / 4> words;
    UNROLL for (int i = 0; i < WIDTH / 4; i++) words.at[i] = saturate_four<T>(values + 4 * i);
    *(decltype(words) *)to = words;
}

/* Four bytes of type T as floats. Each goes into the low bits of 2^23, since the conversion from
 * bytes runs at an eighth of the rate of an addition. */
template <class T> DEVICE void widen_four(u32 bytes, f32 (&values)[4]) {
    constexpr bool IS_SIGNED = (T)-1 < (T)1;
    if (IS_SIGNED) bytes ^= 0x80808080;
    UNROLL for (int i = 0; i < 4; i++) {
        values[i] = bit_cast<f32>(__byte_perm(bytes, 0x4b000000, 0x7440 + i)) -
                    (IS_SIGNED ? 8388736.0f : 8388608.0f);
    }
}
