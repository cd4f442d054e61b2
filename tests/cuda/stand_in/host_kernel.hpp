/* As much of CUDA C++ as lets g++ compile the kernels. It includes no
 * library header, since that would double the time for each kernel. */
#pragma once

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define memcpy __builtin_memcpy
#define AWAIT_INPUTS_ON_HOST stand_in_await_inputs

typedef unsigned long long stand_in_word;

extern "C" {
extern struct stand_in_index { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
int stand_in_block_barrier(int vote);
const stand_in_word *stand_in_warp_exchange(stand_in_word value);
void stand_in_await_inputs();
extern char stand_in_shared_start[] __asm__("stand_in_shared");

#define UNARY(name)                                                                                \
    float name##f(float);                                                                          \
    double name(double);
#define BINARY(name)                                                                               \
    float name##f(float, float);                                                                   \
    double name(double, double);
/* clang-format off */
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(round) UNARY(sqrt) UNARY(exp) UNARY(exp2)
UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
UNARY(erfc) UNARY(lgamma) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(fmin) BINARY(fmax)
float fmaf(float, float, float);
#undef UNARY
#undef BINARY
}

inline float rsqrtf(float a) { return 1 / sqrtf(a); }
inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}
inline int __popc(unsigned bits) { return bits ? 1 + __popc(bits & (bits - 1)) : 0; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (stand_in_word)a * b >> 32; }
template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a ? b : a; }

inline float __fdividef(float a, float b) { return a / b; }
inline unsigned __cvta_generic_to_shared(const void *at) { return (const char *)at - stand_in_shared_start; }
inline void *__cvta_shared_to_generic(unsigned address) { return stand_in_shared_start + address; }

inline void __threadfence() {}
inline void __syncthreads() { stand_in_block_barrier(0); }
inline int __syncthreads_count(int vote) { return stand_in_block_barrier(vote); }
inline void __syncwarp() { stand_in_warp_exchange(0); }

template <class T> T stand_in_swap(T *at, T value) { T old = *at; *at = value; return old; }
template <class T, class V> T atomicAdd(T *at, V value) { return stand_in_swap<T>(at, *at + value); }
template <class T> T atomicMin(T *at, T value) { return stand_in_swap<T>(at, min(*at, value)); }
template <class T> T atomicMax(T *at, T value) { return stand_in_swap<T>(at, max(*at, value)); }
template <class T> T atomicOr(T *at, T value) { return stand_in_swap<T>(at, *at | value); }
template <class T> T atomicInc(T *at, T last) { return stand_in_swap<T>(at, *at < last ? *at + 1 : 0); }
template <class T> T __ldg(const T *at) { return *at; }
template <class T> T __ldcg(const T *at) { return *at; }
/* clang-format on */

template <class T> T __shfl_sync(unsigned, T value, unsigned lane) {
    stand_in_word word = 0;
    memcpy(&word, &value, sizeof value);
    memcpy(&value, stand_in_warp_exchange(word) + lane % 32, sizeof value);
    return value;
}

template <class T> T __shfl_xor_sync(unsigned lanes, T value, unsigned flip) {
    return __shfl_sync(lanes, value, threadIdx.x ^ flip);
}

template <class T> T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
    return __shfl_sync(lanes, value, threadIdx.x - (threadIdx.x % 32 < distance ? 0 : distance));
}

inline unsigned __ballot_sync(unsigned, int vote) {
    const stand_in_word *votes = stand_in_warp_exchange(vote != 0);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; lane++) bits |= (unsigned)votes[lane] << lane;
    return bits;
}

/* Scaling by 2^112 moves between the two formats' exponent ranges, subnormal numbers included. */
inline float f16_to_f32(unsigned short half) {
    unsigned bits = (half & 0x7fffu) << 13 | ((half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0);
    float value = __builtin_bit_cast(float, bits) * 0x1p112f;
    return half >> 15 ? -value : value;
}

inline unsigned short f32_to_f16(float value) {
    unsigned sign = __builtin_bit_cast(unsigned, value) >> 16 & 0x8000;
    float size = fabsf(value);
    if (!(size < 65520)) return sign | (value != value ? 0x7e00 : 0x7c00);
    if (size < 0x1p-14f) return sign | (unsigned)rintf(size * 0x1p24f);
    unsigned bits = __builtin_bit_cast(unsigned, size * 0x1p-112f);
    return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

template <class T> T stand_in_parameter(const void *bytes) {
    T value;
    memcpy((void *)&value, bytes, sizeof value);
    return value;
}

template <int... I> struct stand_in_indices {};

template <class... P, int... I>
void stand_in_call(void (*kernel)(P...), void **parameters, stand_in_indices<I...>) {
    kernel(stand_in_parameter<P>(parameters[I])...);
}

template <class... P> void stand_in_call(void (*kernel)(P...), void **parameters) {
    stand_in_call(kernel, parameters, stand_in_indices<__integer_pack((int)sizeof...(P))...>());
}

template <class... P> static const __SIZE_TYPE__ *stand_in_sizes(void (*)(P...)) {
    static const __SIZE_TYPE__ sizes[] = {sizeof(P)..., 0};
    return sizes;
}

#define EXPORT_KERNEL(name)                                                                        \
    extern "C" __attribute__((visibility("default"))) void stand_in_run(void **parameters) {       \
        stand_in_call(name, parameters);                                                           \
    }                                                                                              \
    extern "C" __attribute__((visibility("default"))) auto stand_in_parameter_sizes() {            \
        return stand_in_sizes(name);                                                               \
    }
