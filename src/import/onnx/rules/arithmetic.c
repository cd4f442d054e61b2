/* Arithmetic, comparisons, logic and casts. */
#include <math.h>

#include "import/onnx/rule.h"

enum { SWAPPED = 1 << 8 };

static kiln_value *import_unary(kiln_onnx_call *c) {
    return kiln_emit_unary(c->b, (kiln_fn)c->variant, input(c, 0));
}

/* Before opset 7, an attribute could align the second operand with any axis of the first. */
static kiln_value *second_operand(const kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *y = input(c, 1);
    if (c->opset >= 7 || !kiln_onnx_attr(c, "axis", KILN_ONNX_INT)) return y;
    int missing = rank_of(x) - rank_of(y) - kiln_onnx_axis(c, "axis", 0, rank_of(x));
    while (missing-- > 0) y = kiln_emit_unsqueeze(c->b, y, rank_of(y));
    return y;
}

static kiln_value *import_binary(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *y = second_operand(c);
    kiln_fn fn = (kiln_fn)(c->variant & ~SWAPPED);
    return c->variant & SWAPPED ? kiln_emit_binary(c->b, fn, y, x)
                                : kiln_emit_binary(c->b, fn, x, y);
}

static kiln_value *import_variadic(kiln_onnx_call *c) {
    kiln_value *result = input(c, 0);
    for (int i = 1; i < c->input_count; i++) {
        if (input(c, i)) result = kiln_emit_binary(c->b, (kiln_fn)c->variant, result, input(c, i));
    }
    return result;
}

static kiln_value *import_mean(kiln_onnx_call *c) {
    return divide_scalar(c->b, import_variadic(c), c->input_count);
}

static kiln_value *import_reciprocal(kiln_onnx_call *c) {
    return divide(c->b, scalar_like(c->b, input(c, 0), 1), input(c, 0));
}

static kiln_value *import_pow(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *y = second_operand(c);
    bool has_fractions = kiln_is_integer(x->type.dtype) && kiln_is_float(y->type.dtype);
    kiln_value *base = has_fractions ? kiln_emit_cast(b, x, KILN_F64) : x;
    /* Sixteen bits would round a great odd exponent to an even one. */
    double exponent;
    bool is_held = y->type.dtype == x->type.dtype ||
                   (kiln_constant_scalar(y, &exponent) && fabs(exponent) <= 256);
    if (!is_held && (x->type.dtype == KILN_F16 || x->type.dtype == KILN_BF16))
        base = as_float32(b, x);
    return cast_like(b, kiln_emit_binary(b, KILN_FN_POW, base, cast_like(b, y, base)), x);
}

static kiln_value *import_mod(kiln_onnx_call *c) {
    c->variant = kiln_onnx_int(c, "fmod", 0) ? KILN_FN_REM : KILN_FN_MOD;
    return import_binary(c);
}

static kiln_value *import_bit_shift(kiln_onnx_call *c) {
    bool is_right = KILN_ONNX_CHOICE(c, "direction", "LEFT", "RIGHT");
    c->variant = is_right ? KILN_FN_SHIFT_RIGHT : KILN_FN_SHIFT_LEFT;
    return import_binary(c);
}

static kiln_value *import_is_inf(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0);
    bool positive = kiln_onnx_int(c, "detect_positive", 1);
    bool negative = kiln_onnx_int(c, "detect_negative", 1);
    if (positive && negative) return kiln_emit_unary(c->b, KILN_FN_IS_INF, x);
    if (positive || negative) return equal_scalar(c->b, x, positive ? INFINITY : -INFINITY);
    return expand_like(c->b, kiln_emit_scalar(c->b, KILN_BOOL, 0), x);
}

static kiln_value *import_where(kiln_onnx_call *c) {
    return kiln_emit_select(c->b, input(c, 0), input(c, 1), input(c, 2));
}

static kiln_value *import_cast(kiln_onnx_call *c) {
    return kiln_emit_cast(c->b, input(c, 0), kiln_onnx_dtype_attr(c, "to", KILN_DTYPE_NONE));
}

static kiln_value *import_cast_like(kiln_onnx_call *c) {
    return cast_like(c->b, input(c, 0), input(c, 1));
}

static kiln_value *import_bit_cast(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0);
    kiln_bitcast_attrs attrs = {kiln_onnx_dtype_attr(c, "to", KILN_DTYPE_NONE)};
    if (attrs.to == KILN_BOOL && kiln_dtype_size(x->type.dtype) == 1) {
        return kiln_emit_cast(c->b, x, KILN_BOOL);
    }
    if (x->type.dtype == KILN_BOOL) x = kiln_emit_cast(c->b, x, KILN_U8);
    return KILN_EMIT(c->b, &kiln_op_bitcast, &attrs, x);
}

const kiln_onnx_rule kiln_onnx_arithmetic_rules[] = {
    {"Abs", import_unary, 1, KILN_FN_ABS},
    {"Acos", import_unary, 1, KILN_FN_ACOS},
    {"Acosh", import_unary, 1, KILN_FN_ACOSH},
    {"Asin", import_unary, 1, KILN_FN_ASIN},
    {"Asinh", import_unary, 1, KILN_FN_ASINH},
    {"Atan", import_unary, 1, KILN_FN_ATAN},
    {"Atanh", import_unary, 1, KILN_FN_ATANH},
    {"BitwiseNot", import_unary, 1, KILN_FN_NOT},
    {"Ceil", import_unary, 1, KILN_FN_CEIL},
    {"Cos", import_unary, 1, KILN_FN_COS},
    {"Cosh", import_unary, 1, KILN_FN_COSH},
    {"Erf", import_unary, 1, KILN_FN_ERF},
    {"Exp", import_unary, 1, KILN_FN_EXP},
    {"Expm1", import_unary, 1, KILN_FN_EXPM1},
    {"Floor", import_unary, 1, KILN_FN_FLOOR},
    {"HardSwish", import_unary, 1, KILN_FN_HARD_SWISH},
    {"IsNaN", import_unary, 1, KILN_FN_IS_NAN},
    {"Log", import_unary, 1, KILN_FN_LOG},
    {"Log1p", import_unary, 1, KILN_FN_LOG1P},
    {"Neg", import_unary, 1, KILN_FN_NEG},
    {"Not", import_unary, 1, KILN_FN_NOT},
    {"Relu", import_unary, 1, KILN_FN_RELU},
    {"Round", import_unary, 1, KILN_FN_ROUND},
    {"Sigmoid", import_unary, 1, KILN_FN_SIGMOID},
    {"Sign", import_unary, 1, KILN_FN_SIGN},
    {"Sin", import_unary, 1, KILN_FN_SIN},
    {"Sinh", import_unary, 1, KILN_FN_SINH},
    {"Softplus", import_unary, 1, KILN_FN_SOFTPLUS},
    {"Sqrt", import_unary, 1, KILN_FN_SQRT},
    {"Tan", import_unary, 1, KILN_FN_TAN},
    {"Tanh", import_unary, 1, KILN_FN_TANH},
    {"Add", import_binary, 2, KILN_FN_ADD},
    {"And", import_binary, 2, KILN_FN_AND},
    {"BitwiseAnd", import_binary, 2, KILN_FN_AND},
    {"BitwiseOr", import_binary, 2, KILN_FN_OR},
    {"BitwiseXor", import_binary, 2, KILN_FN_XOR},
    {"Div", import_binary, 2, KILN_FN_DIV},
    {"Equal", import_binary, 2, KILN_FN_EQUAL},
    {"Greater", import_binary, 2, KILN_FN_LESS | SWAPPED},
    {"GreaterOrEqual", import_binary, 2, KILN_FN_LESS_EQUAL | SWAPPED},
    {"Less", import_binary, 2, KILN_FN_LESS},
    {"LessOrEqual", import_binary, 2, KILN_FN_LESS_EQUAL},
    {"Mul", import_binary, 2, KILN_FN_MUL},
    {"Or", import_binary, 2, KILN_FN_OR},
    {"Sub", import_binary, 2, KILN_FN_SUB},
    {"Xor", import_binary, 2, KILN_FN_XOR},
    {"Max", import_variadic, 1, KILN_FN_MAX},
    {"Min", import_variadic, 1, KILN_FN_MIN},
    {"Sum", import_variadic, 1, KILN_FN_ADD},
    {"Mean", import_mean, 1, KILN_FN_ADD},
    {"BitCast", import_bit_cast, 1},
    {"BitShift", import_bit_shift, 2},
    {"Cast", import_cast, 1},
    {"CastLike", import_cast_like, 2},
    {"IsInf", import_is_inf, 1},
    {"Mod", import_mod, 2},
    {"Pow", import_pow, 2},
    {"Reciprocal", import_reciprocal, 1},
    {"Where", import_where, 3},
    {0},
};
