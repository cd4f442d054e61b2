/* What the plain kernels share. */
#pragma once

enum { BLOCK = 256, WARP = 32 };
#define WHOLE_WARP 0xffffffffu

DEVICE void start_kernel() {
    release_dependents();
    await_inputs();
}

/* Starts a kernel that has one thread for each item, and gives this thread's. */
DEVICE i64 start_item() {
    start_kernel();
    return (i64)blockIdx.x * BLOCK + threadIdx.x;
}

/* Returns position % size, and leaves position / size. */
DEVICE i64 split_off(i64 &position, i64 size) {
    i64 whole = position;
    position = (u64)whole / (u64)size;
    return whole - position * size;
}

template <class T> DEVICE T smaller(T a, T b) {
    return b < a ? b : a;
}

template <class T> DEVICE T larger(T a, T b) {
    return b > a ? b : a;
}

template <class T> DEVICE T clamped(T value, T low, T high) {
    return smaller(larger(value, low), high);
}

DEVICE f32 infinity() {
    return bit_cast<f32>(0x7f800000u);
}

/* Moving whole words keeps the compiler from splitting an access into its elements. */
template <int BYTES> struct words { typedef pack<u32, BYTES / 4> type; };
template <> struct words<2> { typedef u16 type; };
template <> struct words<1> { typedef u8 type; };

template <int N, class T> DEVICE pack<T, N> load(const T *first) {
    return bit_cast<pack<T, N>>(*(const typename words<N * sizeof(T)>::type *)first);
}

template <int N, class T> DEVICE void store(T *first, const pack<T, N> &values) {
    typedef typename words<N * sizeof(T)>::type stored;
    *(stored *)first = bit_cast<stored>(values);
}

/* Every lane of the warp must call it, and gets the same sum. */
template <class T> DEVICE T warp_sum(T value) {
    UNROLL for (int step = WARP / 2; step; step /= 2) {
        value += __shfl_xor_sync(WHOLE_WARP, value, step);
    }
    return value;
}
