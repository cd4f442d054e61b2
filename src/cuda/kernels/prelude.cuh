/* What every kernel source starts with. Kernels include no toolkit header, and those outside
 * matrix/ keep to C++14 for the NVRTC of older Jetsons. */
#pragma once

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define UNROLL _Pragma("unroll")

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

/* Storage only: widen() to compute. */
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

struct alignas(64) tensor_map {
    u64 opaque[16];
};

/* N elements that move as one access, of at most 16 bytes at a time. */
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) pack { T at[N]; };

template <class To, class From> DEVICE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From), "the sizes differ");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* The tests' stand-in driver runs kernels on the host, and has its own forms of these. */
#ifdef __CUDA_ARCH__
DEVICE f32 f16_to_f32(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE u16 f32_to_f16(f32 value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

/* Lets the next kernel be scheduled, once every block has called this or ended. */
DEVICE void release_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Waits until the kernels before this one have ended and their writes are visible. */
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#elif defined(AWAIT_INPUTS_ON_HOST)
    AWAIT_INPUTS_ON_HOST();
#endif
}

template <class T> DEVICE T widen(T value) {
    return value;
}

DEVICE f32 widen(f16 value) {
    return f16_to_f32(value.bits);
}

DEVICE f32 widen(bf16 value) {
    return bit_cast<f32>((u32)value.bits << 16);
}

template <class T> using wide = decltype(widen(T()));

/* The type in which products of T are summed. */
template <class T> struct summed { typedef wide<T> type; };
template <> struct summed<i8> { typedef i32 type; };
template <> struct summed<u8> { typedef i32 type; };
template <class T> using sum_of = typename summed<T>::type;

/* Floats become integers as base/element.h says: through 64 bits, and then by wrapping. */
template <class To> struct converter {
    template <class From> DEVICE To from(From value) {
        return (To)value;
    }
    DEVICE To from(f32 value) {
        return from_float(value);
    }
    DEVICE To from(f64 value) {
        return from_float(value);
    }
    template <class F> DEVICE To from_float(F value) {
        const F limit = (F)9223372036854775808.0;
        if (value != value) return 0;
        if (value < limit) return (To)(value > -limit ? (i64)value : (i64)(1ull << 63));
        if (sizeof(To) < 8 || (To)-1 < (To)1) return (To)(~0ull >> 1);
        return (To)(value < 2 * limit ? (u64)value : ~0ull);
    }
};

template <class To> struct plain_converter {
    template <class From> DEVICE To from(From value) {
        return (To)value;
    }
};
template <> struct converter<f32> : plain_converter<f32> {};
template <> struct converter<f64> : plain_converter<f64> {};
template <> struct converter<bool> : plain_converter<bool> {};

template <> struct converter<f16> {
    template <class From> DEVICE f16 from(From value) {
        return f16{f32_to_f16((f32)value)};
    }
};

template <> struct converter<bf16> {
    template <class From> DEVICE bf16 from(From value) {
        u32 bits = bit_cast<u32>((f32)value);
        if ((bits & 0x7fffffff) > 0x7f800000) return bf16{(u16)(bits >> 16 | 0x40)};
        return bf16{(u16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    }
};

/* Converts a value in a register type to any type. */
template <class To, class From> DEVICE To narrow(From value) {
    return converter<To>::from(value);
}

/* The host's kiln_cuda_divider. For dividends below 2^31. */
struct divider {
    u32 divisor, multiplier, shift;
};

DEVICE u32 operator/(u32 dividend, divider by) {
    return (__umulhi(dividend, by.multiplier) + dividend) >> by.shift;
}

DEVICE u32 operator%(u32 dividend, divider by) {
    return dividend - dividend / by * by.divisor;
}

/* Host memory in which kernels report bad data: the host's kiln_cuda_status. */
struct run_status {
    u32 faulty_node; /* The node's number plus one, or 0. */
    i64 index, limit;
    u64 random_state;
};
