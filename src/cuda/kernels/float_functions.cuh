/* The functions of kernels/functions.cuh for the type FLOAT, whose library calls are MATH(name). */

#define LIBRARY_FUNCTION(name, library_name)                                                       \
    DEVICE FLOAT fn_##name(FLOAT a) {                                                              \
        return MATH(library_name)(a);                                                              \
    }
LIBRARY_FUNCTION(abs, fabs)
LIBRARY_FUNCTION(floor, floor)
LIBRARY_FUNCTION(ceil, ceil)
LIBRARY_FUNCTION(round, rint)
LIBRARY_FUNCTION(sqrt, sqrt)
LIBRARY_FUNCTION(rsqrt, rsqrt)
LIBRARY_FUNCTION(exp, exp)
LIBRARY_FUNCTION(expm1, expm1)
LIBRARY_FUNCTION(log, log)
LIBRARY_FUNCTION(log1p, log1p)
LIBRARY_FUNCTION(sin, sin)
LIBRARY_FUNCTION(cos, cos)
LIBRARY_FUNCTION(tan, tan)
LIBRARY_FUNCTION(asin, asin)
LIBRARY_FUNCTION(acos, acos)
LIBRARY_FUNCTION(atan, atan)
LIBRARY_FUNCTION(sinh, sinh)
LIBRARY_FUNCTION(cosh, cosh)
LIBRARY_FUNCTION(tanh, tanh)
LIBRARY_FUNCTION(asinh, asinh)
LIBRARY_FUNCTION(acosh, acosh)
LIBRARY_FUNCTION(atanh, atanh)
LIBRARY_FUNCTION(erf, erf)
LIBRARY_FUNCTION(erfc, erfc)
LIBRARY_FUNCTION(lgamma, lgamma)
#undef LIBRARY_FUNCTION

/* clang-format off */
DEVICE FLOAT fn_add(FLOAT a, FLOAT b) { return a + b; }
DEVICE FLOAT fn_sub(FLOAT a, FLOAT b) { return a - b; }
DEVICE FLOAT fn_mul(FLOAT a, FLOAT b) { return a * b; }
DEVICE FLOAT fn_div(FLOAT a, FLOAT b) { return a / b; }
DEVICE FLOAT fn_floor_div(FLOAT a, FLOAT b) { return fn_floor(a / b); }
DEVICE FLOAT fn_rem(FLOAT a, FLOAT b) { return MATH(fmod)(a, b); }
DEVICE FLOAT fn_pow(FLOAT a, FLOAT b) { return b == 2 ? a * a : MATH(pow)(a, b); }
DEVICE FLOAT fn_atan2(FLOAT a, FLOAT b) { return MATH(atan2)(a, b); }
DEVICE FLOAT fn_neg(FLOAT a) { return -a; }
DEVICE FLOAT fn_sign(FLOAT a) { return a > 0 ? 1 : a < 0 ? -1 : a; }
DEVICE FLOAT fn_relu(FLOAT a) { return fn_max(a, (FLOAT)0); }
DEVICE FLOAT fn_prelu(FLOAT a, FLOAT b) { return a < 0 ? a * b : a; }
DEVICE FLOAT fn_sigmoid(FLOAT a) { return 1 / (1 + fn_exp(-a)); }
DEVICE FLOAT fn_silu(FLOAT a) { return a / (1 + fn_exp(-a)); }
DEVICE FLOAT fn_softplus(FLOAT a) { return fn_relu(a) + fn_log1p(fn_exp(-fn_abs(a))); }
DEVICE FLOAT fn_gelu(FLOAT a) { return a * (FLOAT)0.5 * fn_erfc(a * (FLOAT)-0.70710678118654752); }
DEVICE bool fn_is_inf(FLOAT a) { return fn_abs(a) == bit_cast<f32>(0x7f800000u); }
/* clang-format on */

DEVICE FLOAT fn_mod(FLOAT a, FLOAT b) {
    FLOAT rest = fn_rem(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

DEVICE FLOAT fn_hard_swish(FLOAT a) {
    return a * MATH(fmin)(MATH(fmax)(a * (FLOAT)(1.0 / 6) + (FLOAT)0.5, 0), 1);
}

DEVICE FLOAT fn_gelu_tanh(FLOAT a) {
    return a * fn_sigmoid((FLOAT)1.5957691216057308 * (a + (FLOAT)0.044715 * a * a * a));
}
