#include "ops/scalar.h"

#include <math.h>

#include "base/integer.h"

static bool is_comparison(kiln_fn fn) {
    return fn >= KILN_FN_EQUAL && fn <= KILN_FN_LESS_EQUAL;
}

bool kiln_fn_gives_bool(kiln_fn fn) {
    return is_comparison(fn) || fn == KILN_FN_IS_NAN || fn == KILN_FN_IS_INF;
}

bool kiln_fn_accepts(kiln_fn fn, kiln_dtype dtype) {
    if (is_comparison(fn)) return true;
    switch (fn) {
    case KILN_FN_CONSTANT:
    case KILN_FN_CAST:
    case KILN_FN_MIN:
    case KILN_FN_MAX:
    case KILN_FN_SELECT: return true;
    case KILN_FN_NOT:
    case KILN_FN_AND:
    case KILN_FN_OR:
    case KILN_FN_XOR: return !kiln_is_float(dtype);
    case KILN_FN_SHIFT_LEFT:
    case KILN_FN_SHIFT_RIGHT: return kiln_is_integer(dtype);
    case KILN_FN_RELU:
    case KILN_FN_IS_NAN:
    case KILN_FN_IS_INF:
    case KILN_FN_PRELU:
    case KILN_FN_CLAMP: return dtype != KILN_BOOL;
    default: break;
    }
    bool is_exact = fn <= KILN_FN_ROUND || (fn >= KILN_FN_ADD && fn <= KILN_FN_POW);
    return is_exact ? dtype != KILN_BOOL : kiln_is_float(dtype);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double gelu_tanh(double x) {
    return x * sigmoid(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

/* lgamma() writes a global variable. */
static double log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

static double minimum(double a, double b) {
    return a < b || isnan(a) ? a : b;
}

static double maximum(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

static double float_mod(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* The quotient is rounded first, as in a model that divides and then takes the floor. */
static double float_floor_div(double a, double b, kiln_dtype dtype) {
    return floor(dtype == KILN_F64 ? a / b : (float)(a / b));
}

typedef double unary_fn(double);

static unary_fn *const library_fns[KILN_FN_COUNT] = {
    [KILN_FN_ABS] = fabs,        [KILN_FN_FLOOR] = floor,       [KILN_FN_CEIL] = ceil,
    [KILN_FN_ROUND] = nearbyint, [KILN_FN_SQRT] = sqrt,         [KILN_FN_EXP] = exp,
    [KILN_FN_EXPM1] = expm1,     [KILN_FN_LOG] = log,           [KILN_FN_LOG1P] = log1p,
    [KILN_FN_SIN] = sin,         [KILN_FN_COS] = cos,           [KILN_FN_TAN] = tan,
    [KILN_FN_ASIN] = asin,       [KILN_FN_ACOS] = acos,         [KILN_FN_ATAN] = atan,
    [KILN_FN_SINH] = sinh,       [KILN_FN_COSH] = cosh,         [KILN_FN_TANH] = tanh,
    [KILN_FN_ASINH] = asinh,     [KILN_FN_ACOSH] = acosh,       [KILN_FN_ATANH] = atanh,
    [KILN_FN_ERF] = erf,         [KILN_FN_ERFC] = erfc,         [KILN_FN_LGAMMA] = log_gamma,
    [KILN_FN_SIGMOID] = sigmoid, [KILN_FN_SOFTPLUS] = softplus, [KILN_FN_GELU_TANH] = gelu_tanh};

/* Unused operands repeat the first. */
typedef struct operands {
    const kiln_lane *a, *b, *c;
    int64_t count;
    kiln_dtype dtype;
} operands;

#define EACH(type, from, to, result)                                                               \
    for (int64_t i = 0; i < in.count; i++) {                                                       \
        __attribute__((unused)) type a = in.a[i].from, b = in.b[i].from, c = in.c[i].from;         \
        out[i].to = (result);                                                                      \
    }                                                                                              \
    break
#define FLOATS(result) EACH(double, f, f, result)
#define FLOAT_TEST(result) EACH(double, f, i, result)
#define INTEGERS(result) EACH(int64_t, i, i, (int64_t)(result))

static void run_float_unary(kiln_fn fn, operands in, kiln_lane *out) {
    switch (fn) {
    case KILN_FN_NEG: FLOATS(-a);
    case KILN_FN_SIGN: FLOATS(a > 0 ? 1 : a < 0 ? -1 : a);
    case KILN_FN_RSQRT: FLOATS(1 / sqrt(a));
    case KILN_FN_RELU: FLOATS(a < 0 ? 0 : a);
    case KILN_FN_SILU: FLOATS((a * sigmoid(a)));
    case KILN_FN_HARD_SWISH: FLOATS((a * minimum(maximum(a / 6 + 0.5, 0), 1)));
    case KILN_FN_GELU: FLOATS(0.5 * a * erfc(-a * M_SQRT1_2));
    case KILN_FN_IS_NAN: FLOAT_TEST(isnan(a) != 0);
    case KILN_FN_IS_INF: FLOAT_TEST(isinf(a) != 0);
    default: FLOATS(library_fns[fn](a));
    }
}

static void run_float_arithmetic(kiln_fn fn, operands in, kiln_lane *out) {
    switch (fn) {
    case KILN_FN_ADD: FLOATS(a + b);
    case KILN_FN_SUB: FLOATS(a - b);
    case KILN_FN_MUL: FLOATS((a * b));
    case KILN_FN_DIV: FLOATS(a / b);
    case KILN_FN_FLOOR_DIV: FLOATS(float_floor_div(a, b, in.dtype));
    case KILN_FN_REM: FLOATS(fmod(a, b));
    case KILN_FN_MOD: FLOATS(float_mod(a, b));
    case KILN_FN_POW: FLOATS(pow(a, b));
    case KILN_FN_MIN: FLOATS(minimum(a, b));
    case KILN_FN_MAX: FLOATS(maximum(a, b));
    case KILN_FN_ATAN2: FLOATS(atan2(a, b));
    case KILN_FN_PRELU: FLOATS(a < 0 ? a * b : a);
    case KILN_FN_EQUAL: FLOAT_TEST(a == b);
    case KILN_FN_NOT_EQUAL: FLOAT_TEST(a != b);
    case KILN_FN_LESS: FLOAT_TEST(a < b);
    case KILN_FN_LESS_EQUAL: FLOAT_TEST(a <= b);
    default: FLOATS(minimum(maximum(a, b), c));
    }
}

static int64_t negate(int64_t a) {
    return (int64_t)(0 - (uint64_t)a);
}

static int64_t divide(kiln_fn fn, kiln_dtype dtype, int64_t a, int64_t b) {
    bool wants_quotient = fn == KILN_FN_DIV || fn == KILN_FN_FLOOR_DIV;
    if (!b) return 0;
    if (dtype == KILN_U64) {
        return (int64_t)(wants_quotient ? (uint64_t)a / (uint64_t)b : (uint64_t)a % (uint64_t)b);
    }
    if (b == -1) return wants_quotient ? negate(a) : 0;
    if (wants_quotient) return fn == KILN_FN_DIV ? a / b : kiln_floor_div(a, b);
    int64_t rest = a % b;
    return fn == KILN_FN_MOD && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static uint64_t power(kiln_dtype dtype, int64_t base, int64_t exponent) {
    if (exponent < 0 && dtype != KILN_U64 && base != 1 && base != -1) return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square) {
        if (bits & 1) result *= square;
    }
    return result;
}

static int64_t shift_right(kiln_dtype dtype, int64_t a, uint64_t distance) {
    if (dtype == KILN_U64) return distance < 64 ? (int64_t)((uint64_t)a >> distance) : 0;
    return a >> (distance < 64 ? distance : 63);
}

static void run_integer_arithmetic(kiln_fn fn, operands in, kiln_lane *out) {
    switch (fn) {
    case KILN_FN_NEG: INTEGERS(negate(a));
    case KILN_FN_NOT: INTEGERS(in.dtype == KILN_BOOL ? !a : ~a);
    case KILN_FN_IS_NAN:
    case KILN_FN_IS_INF: INTEGERS(0);
    case KILN_FN_ADD: INTEGERS((uint64_t)a + (uint64_t)b);
    case KILN_FN_SUB: INTEGERS((uint64_t)a - (uint64_t)b);
    case KILN_FN_MUL: INTEGERS((uint64_t)a * (uint64_t)b);
    case KILN_FN_DIV:
    case KILN_FN_FLOOR_DIV:
    case KILN_FN_REM:
    case KILN_FN_MOD: INTEGERS(divide(fn, in.dtype, a, b));
    case KILN_FN_POW: INTEGERS(power(in.dtype, a, b));
    case KILN_FN_AND: INTEGERS((a & b));
    case KILN_FN_OR: INTEGERS(a | b);
    case KILN_FN_XOR: INTEGERS(a ^ b);
    case KILN_FN_SHIFT_LEFT: INTEGERS((uint64_t)b < 64 ? (uint64_t)a << b : 0);
    case KILN_FN_SHIFT_RIGHT: INTEGERS(shift_right(in.dtype, a, (uint64_t)b));
    case KILN_FN_EQUAL: INTEGERS(a == b);
    case KILN_FN_NOT_EQUAL: INTEGERS(a != b);
    default: INTEGERS(a); /* FLOOR, CEIL and ROUND. */
    }
}

static void run_integers(kiln_fn fn, operands in, kiln_lane *out) {
    /* Flipping the top bit makes unsigned order signed order. */
    int64_t flip = in.dtype == KILN_U64 ? INT64_MIN : 0;
    bool is_signed = !flip;
    switch (fn) {
    case KILN_FN_ABS: INTEGERS(is_signed && a < 0 ? negate(a) : a);
    case KILN_FN_SIGN: INTEGERS(is_signed && a < 0 ? -1 : a != 0);
    case KILN_FN_RELU: INTEGERS(is_signed && a < 0 ? 0 : a);
    case KILN_FN_PRELU: INTEGERS((uint64_t)a * (uint64_t)(is_signed && a < 0 ? b : 1));
    case KILN_FN_MIN: INTEGERS(kiln_min(a ^ flip, b ^ flip) ^ flip);
    case KILN_FN_MAX: INTEGERS(kiln_max(a ^ flip, b ^ flip) ^ flip);
    case KILN_FN_CLAMP: INTEGERS(kiln_min(kiln_max(a ^ flip, b ^ flip), c ^ flip) ^ flip);
    case KILN_FN_LESS: INTEGERS((a ^ flip) < (b ^ flip));
    case KILN_FN_LESS_EQUAL: INTEGERS((a ^ flip) <= (b ^ flip));
    default: run_integer_arithmetic(fn, in, out);
    }
}

/* Leaves each lane with what storing it as `dtype` and loading it again would give. */
static void narrow(kiln_dtype dtype, kiln_lane *lanes, int64_t count) {
    if (kiln_dtype_size(dtype) == sizeof(kiln_lane)) return;
    if (dtype == KILN_F32) {
        for (int64_t i = 0; i < count; i++) lanes[i].f = (float)lanes[i].f;
        return;
    }
    union {
        uint8_t bytes[KILN_LANES];
        uint16_t halves[KILN_LANES];
        uint32_t words[KILN_LANES];
    } stored;
    const kiln_view view = {.dtype = dtype, .data = &stored};
    for (int64_t done = 0; done < count; done += KILN_LANES) {
        kiln_lanes_store(&view, 0, 1, kiln_min(count - done, KILN_LANES), lanes + done);
        kiln_lanes_load(&view, 0, 1, kiln_min(count - done, KILN_LANES), lanes + done);
    }
}

static int64_t float_to_integer(double value, kiln_dtype to) {
    int64_t result = value != 0;
    if (to != KILN_BOOL) kiln_store_float(to == KILN_U64 ? to : KILN_I64, &result, 0, value);
    return result;
}

static void run_cast(kiln_dtype to, operands in, kiln_lane *out) {
    switch (2 * kiln_is_float(in.dtype) + kiln_is_float(to)) {
    case 1: EACH(int64_t, i, f, in.dtype == KILN_U64 ? (double)(uint64_t)a : (double)a);
    case 2: FLOAT_TEST(float_to_integer(a, to));
    default: INTEGERS(a);
    }
    narrow(to, out, in.count);
}

static void run_saturate(kiln_dtype to, operands in, kiln_lane *out) {
    const double low = to == KILN_I8 ? INT8_MIN : 0;
    for (int64_t i = 0; i < in.count; i++) {
        double x = in.a[i].f;
        out[i].i = isnan(x) ? 0 : (int64_t)nearbyint(minimum(maximum(x, low), low + UINT8_MAX));
    }
}

void kiln_instruction_run(const kiln_instruction *instruction, kiln_dtype from,
                          const kiln_lane *const *args, int64_t count, kiln_lane *out) {
    kiln_fn fn = instruction->fn;
    kiln_dtype to = instruction->dtype;
    if (fn == KILN_FN_CONSTANT) {
        kiln_lane value = {.f = instruction->constant};
        run_cast(kiln_is_float(to) && to != KILN_F64 ? KILN_F32 : to,
                 (operands){&value, &value, &value, 1, KILN_F64}, &value);
        for (int64_t i = 0; i < count; i++) out[i] = value;
        return;
    }
    int arity = kiln_fn_arity(fn);
    operands in = {args[0], args[arity > 1], args[arity > 2 ? 2 : 0], count, from};
    if (fn == KILN_FN_CAST) {
        run_cast(to, in, out);
    } else if (fn == KILN_FN_SATURATE) {
        run_saturate(to, in, out);
    } else if (fn == KILN_FN_SELECT) {
        for (int64_t i = 0; i < count; i++) out[i] = in.a[i].i ? in.b[i] : in.c[i];
    } else if (kiln_is_float(from)) {
        (arity == 1 ? run_float_unary : run_float_arithmetic)(fn, in, out);
        if (to != KILN_F64 && to != KILN_BOOL) narrow(KILN_F32, out, count);
    } else {
        run_integers(fn, in, out);
        if (to != KILN_BOOL) narrow(to, out, count);
    }
}
