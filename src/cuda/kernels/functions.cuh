/* The scalar functions of ir/program.h. The templates serve integers and bool. */
#pragma once

template <class T> struct arithmetic { typedef u32 wrapping; };
template <> struct arithmetic<i64> { typedef u64 wrapping; };
template <> struct arithmetic<u64> : arithmetic<i64> {};

#define INTEGER template <class T, class U = typename arithmetic<T>::wrapping> DEVICE

INTEGER bool is_negative(T a) {
    return (T)-1 < (T)1 && (i64)a < 0;
}

/* clang-format off */
INTEGER T fn_add(T a, T b) { return (T)((U)a + (U)b); }
INTEGER T fn_sub(T a, T b) { return (T)((U)a - (U)b); }
INTEGER T fn_mul(T a, T b) { return (T)((U)a * (U)b); }
INTEGER T fn_neg(T a) { return (T)(0 - (U)a); }
INTEGER T fn_abs(T a) { return is_negative(a) ? fn_neg(a) : a; }
INTEGER T fn_sign(T a) { return is_negative(a) ? (T)-1 : (T)(a != 0); }
INTEGER T fn_floor(T a) { return a; }
INTEGER T fn_ceil(T a) { return a; }
INTEGER T fn_round(T a) { return a; }
INTEGER T fn_relu(T a) { return is_negative(a) ? (T)0 : a; }
INTEGER T fn_prelu(T a, T b) { return is_negative(a) ? fn_mul(a, b) : a; }
INTEGER T fn_min(T a, T b) { return b < a ? b : a; }
INTEGER T fn_max(T a, T b) { return b > a ? b : a; }
INTEGER T fn_not(T a) { return (T)~(U)a; }
DEVICE bool fn_not(bool a) { return !a; }
INTEGER T fn_and(T a, T b) { return (T)(a & b); }
INTEGER T fn_or(T a, T b) { return (T)(a | b); }
INTEGER T fn_xor(T a, T b) { return (T)(a ^ b); }
INTEGER bool fn_is_inf(T) { return false; }

template <class T> DEVICE bool fn_is_nan(T a) { return a != a; }
template <class T> DEVICE bool fn_equal(T a, T b) { return a == b; }
template <class T> DEVICE bool fn_not_equal(T a, T b) { return a != b; }
template <class T> DEVICE bool fn_less(T a, T b) { return a < b; }
template <class T> DEVICE bool fn_less_equal(T a, T b) { return a <= b; }
template <class T> DEVICE T fn_select(bool a, T b, T c) { return a ? b : c; }
/* clang-format on */

INTEGER T fn_div(T a, T b) {
    if (is_negative(b) && b == (T)-1) return fn_neg(a);
    return b ? (T)(a / b) : (T)0;
}

INTEGER T fn_rem(T a, T b) {
    return !b || (is_negative(b) && b == (T)-1) ? (T)0 : (T)(a % b);
}

INTEGER T fn_floor_div(T a, T b) {
    return fn_sub(fn_div(a, b), (T)(fn_rem(a, b) && is_negative(a) != is_negative(b)));
}

INTEGER T fn_mod(T a, T b) {
    T rest = fn_rem(a, b);
    return rest && is_negative(rest) != is_negative(b) ? fn_add(rest, b) : rest;
}

INTEGER T fn_pow(T a, T b) {
    if (is_negative(b)) return a == (T)1 || a == (T)-1 ? (b & 1 ? a : (T)1) : (T)0;
    U power = 1, square = (U)a;
    for (U rest = (U)b; rest; rest >>= 1, square *= square) {
        if (rest & 1) power *= square;
    }
    return (T)power;
}

INTEGER T fn_shift_left(T a, T b) {
    return (u64)b < 8 * sizeof(T) ? (T)((U)a << b) : (T)0;
}

INTEGER T fn_shift_right(T a, T b) {
    return (u64)b < 8 * sizeof(T) ? (T)(a >> b) : is_negative(a) ? (T)-1 : (T)0;
}

#undef INTEGER

DEVICE f64 fn_min(f64 a, f64 b) {
    return a < b || a != a ? a : b;
}

DEVICE f64 fn_max(f64 a, f64 b) {
    return a > b || a != a ? a : b;
}

DEVICE f32 fn_min(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

DEVICE f32 fn_max(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

template <class T> DEVICE T fn_clamp(T a, T b, T c) {
    return fn_min(fn_max(a, b), c);
}

/* KILN_FN_SATURATE, for T = i8 or u8. */
template <class T, class F> DEVICE T saturate(F a) {
    const F low = (T)-1 < (T)1 ? -128 : 0;
    return a != a ? (T)0 : (T)(i32)rint(a < low ? low : a > low + 255 ? low + 255 : a);
}

#define FLOAT f32
#define MATH(name) name##f
#include "kernels/float_functions.cuh"
#undef FLOAT
#undef MATH
#define FLOAT f64
#define MATH(name) name
#include "kernels/float_functions.cuh"
#undef FLOAT
#undef MATH

/* 1 / (1 + 2^a), to a few units in the last place. */
DEVICE f32 fast_logistic(f32 a) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
#else
    return 1 / (1 + powf(2, a));
#endif
}

DEVICE f32 fast_sigmoid(f32 a) {
    return fast_logistic(a * -1.442695041f);
}

DEVICE f32 fast_silu(f32 a) {
    return a * fast_sigmoid(a);
}

DEVICE f32 fast_gelu_tanh(f32 a) {
    return a * fast_logistic(a * (-2.302208198f - 0.102943240f * (a * a)));
}

/* A fit of the normal distribution's log-odds. The result is within 3e-05 of the true one. */
DEVICE f32 fast_gelu(f32 a) {
    f32 square = fminf(a * a, 36);
    return a *
           fast_logistic(a * (-2.30112041f + square * (-0.106776812f + square * 0.00101449891f)));
}
