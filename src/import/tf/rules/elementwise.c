/* Operators that work on each element by itself. */
#include "import/formulas.h"
#include "import/tf/rules/rules.h"

static kiln_value *unary(kiln_tf_call *c) {
    return kiln_emit_unary(c->b, (kiln_fn)c->variant, c->in[0]);
}

static kiln_value *binary(kiln_tf_call *c) {
    return kiln_emit_binary(c->b, (kiln_fn)c->variant, c->in[0], c->in[1]);
}

static kiln_value *swapped(kiln_tf_call *c) {
    return kiln_emit_binary(c->b, (kiln_fn)c->variant, c->in[1], c->in[0]);
}

static kiln_value *rounding(kiln_tf_call *c) {
    return kiln_is_float(c->in[0]->type.dtype) ? unary(c) : c->in[0];
}

static kiln_value *truncate_div(kiln_tf_call *c) {
    kiln_value *ratio = BINARY(DIV, c->in[0], c->in[1]);
    if (!kiln_is_float(ratio->type.dtype)) return ratio;
    return kiln_emit_select(c->b, WITH_SCALAR(LESS, ratio, 0), UNARY(CEIL, ratio),
                            UNARY(FLOOR, ratio));
}

/* TensorFlow clamps the count to the type's width. */
static kiln_value *shift(kiln_tf_call *c) {
    double most = (double)kiln_dtype_size(c->in[0]->type.dtype) * 8 - 1;
    return kiln_emit_binary(c->b, (kiln_fn)c->variant, c->in[0],
                            kiln_emit_clamp(c->b, c->in[1], 0, most));
}

static kiln_value *add_n(kiln_tf_call *c) {
    kiln_value *sum = c->in[0];
    for (int i = 1; i < c->count; i++) sum = BINARY(ADD, sum, c->in[i]);
    return sum;
}

static kiln_value *square(kiln_tf_call *c) {
    return BINARY(MUL, c->in[0], c->in[0]);
}

static kiln_value *squared_difference(kiln_tf_call *c) {
    kiln_value *difference = BINARY(SUB, c->in[0], c->in[1]);
    return BINARY(MUL, difference, difference);
}

static kiln_value *reciprocal(kiln_tf_call *c) {
    return BINARY(DIV, scalar_like(c, c->in[0], 1), c->in[0]);
}

static kiln_value *zero_where_zero(kiln_tf_call *c, kiln_value *test, kiln_value *x) {
    return kiln_emit_select(c->b, WITH_SCALAR(EQUAL, test, 0), scalar_like(c, x, 0), x);
}

static kiln_value *zero_for_zero_y(kiln_tf_call *c) {
    return zero_where_zero(c, c->in[1], binary(c));
}

static kiln_value *x_div_y(kiln_tf_call *c) {
    return zero_where_zero(c, c->in[0], BINARY(DIV, c->in[0], c->in[1]));
}

static kiln_value *x_log_y(kiln_tf_call *c) {
    kiln_value *logarithm = kiln_emit_unary(c->b, (kiln_fn)c->variant, c->in[1]);
    return zero_where_zero(c, c->in[0], BINARY(MUL, c->in[0], logarithm));
}

static kiln_value *is_finite(kiln_tf_call *c) {
    return UNARY(NOT, BINARY(OR, UNARY(IS_NAN, c->in[0]), UNARY(IS_INF, c->in[0])));
}

static kiln_value *approximate_equal(kiln_tf_call *c) {
    kiln_value *distance = UNARY(ABS, BINARY(SUB, c->in[0], c->in[1]));
    return WITH_SCALAR(LESS, distance, float_attr(c, "tolerance", 1e-5F));
}

static kiln_value *relu6(kiln_tf_call *c) {
    return kiln_emit_clamp(c->b, c->in[0], 0, 6);
}

static kiln_value *leaky_relu(kiln_tf_call *c) {
    return WITH_SCALAR(PRELU, c->in[0], float_attr(c, "alpha", 0.2F));
}

static kiln_value *elu(kiln_tf_call *c) {
    return kiln_emit_elu(c->b, c->in[0], 1, 1);
}

static kiln_value *selu(kiln_tf_call *c) {
    return WITH_SCALAR(MUL, kiln_emit_elu(c->b, c->in[0], 1.6732632423543772, 1),
                       1.0507009873554805);
}

static kiln_value *softsign(kiln_tf_call *c) {
    return kiln_emit_softsign(c->b, c->in[0]);
}

static kiln_value *clip_by_value(kiln_tf_call *c) {
    return BINARY(MAX, BINARY(MIN, c->in[0], c->in[2]), c->in[1]);
}

/* The first Select lets a vector choose rows. */
static kiln_value *select_rows(kiln_tf_call *c) {
    kiln_value *condition = c->in[0];
    if (condition->type.rank == 1) condition = kiln_tf_place(c, condition, 0, c->in[1]->type.rank);
    return kiln_emit_select(c->b, condition, c->in[1], c->in[2]);
}

static kiln_value *select_elements(kiln_tf_call *c) {
    return kiln_emit_select(c->b, c->in[0], c->in[1], c->in[2]);
}

static kiln_value *cast(kiln_tf_call *c) {
    kiln_dtype from = c->in[0]->type.dtype, to = kiln_tf_type(c, "DstT", KILN_DTYPE_NONE);
    if (int_attr(c, "Truncate", 0) && kiln_is_float(from) && kiln_is_float(to) &&
        kiln_dtype_size(to) < kiln_dtype_size(from)) {
        return kiln_tf_fail(c, KILN_UNSUPPORTED,
                            "casts that truncate a float's bits are not supported");
    }
    return kiln_emit_cast(c->b, c->in[0], to);
}

static kiln_value *bitcast(kiln_tf_call *c) {
    kiln_bitcast_attrs attrs = {kiln_tf_type(c, "type", KILN_DTYPE_NONE)};
    return KILN_EMIT(c->b, &kiln_op_bitcast, &attrs, c->in[0]);
}

static kiln_value *bias_add(kiln_tf_call *c) {
    kiln_value *x = c->in[0], *bias = c->in[1];
    if (!kiln_tf_is_channels_first(c) || x->type.rank < 3) return BINARY(ADD, x, bias);
    return kiln_tf_from_channels_last(c, BINARY(ADD, kiln_tf_to_channels_last(c, x), bias));
}

const kiln_tf_rule kiln_tf_elementwise_rules[] = {
    {"Abs", 1, unary, KILN_FN_ABS},
    {"Acos", 1, unary, KILN_FN_ACOS},
    {"Acosh", 1, unary, KILN_FN_ACOSH},
    {"Asin", 1, unary, KILN_FN_ASIN},
    {"Asinh", 1, unary, KILN_FN_ASINH},
    {"Atan", 1, unary, KILN_FN_ATAN},
    {"Atanh", 1, unary, KILN_FN_ATANH},
    {"Cos", 1, unary, KILN_FN_COS},
    {"Cosh", 1, unary, KILN_FN_COSH},
    {"Erf", 1, unary, KILN_FN_ERF},
    {"Erfc", 1, unary, KILN_FN_ERFC},
    {"Exp", 1, unary, KILN_FN_EXP},
    {"Expm1", 1, unary, KILN_FN_EXPM1},
    {"Invert", 1, unary, KILN_FN_NOT},
    {"IsInf", 1, unary, KILN_FN_IS_INF},
    {"IsNan", 1, unary, KILN_FN_IS_NAN},
    {"Lgamma", 1, unary, KILN_FN_LGAMMA},
    {"Log", 1, unary, KILN_FN_LOG},
    {"Log1p", 1, unary, KILN_FN_LOG1P},
    {"LogicalNot", 1, unary, KILN_FN_NOT},
    {"Neg", 1, unary, KILN_FN_NEG},
    {"Relu", 1, unary, KILN_FN_RELU},
    {"Rsqrt", 1, unary, KILN_FN_RSQRT},
    {"Sigmoid", 1, unary, KILN_FN_SIGMOID},
    {"Sign", 1, unary, KILN_FN_SIGN},
    {"Sin", 1, unary, KILN_FN_SIN},
    {"Sinh", 1, unary, KILN_FN_SINH},
    {"Softplus", 1, unary, KILN_FN_SOFTPLUS},
    {"Sqrt", 1, unary, KILN_FN_SQRT},
    {"Tan", 1, unary, KILN_FN_TAN},
    {"Tanh", 1, unary, KILN_FN_TANH},
    {"Ceil", 1, rounding, KILN_FN_CEIL},
    {"Floor", 1, rounding, KILN_FN_FLOOR},
    {"Rint", 1, rounding, KILN_FN_ROUND},
    {"Round", 1, rounding, KILN_FN_ROUND},
    {"Add", 2, binary, KILN_FN_ADD},
    {"AddV2", 2, binary, KILN_FN_ADD},
    {"Atan2", 2, binary, KILN_FN_ATAN2},
    {"BitwiseAnd", 2, binary, KILN_FN_AND},
    {"BitwiseOr", 2, binary, KILN_FN_OR},
    {"BitwiseXor", 2, binary, KILN_FN_XOR},
    {"Div", 2, binary, KILN_FN_DIV},
    {"Equal", 2, binary, KILN_FN_EQUAL},
    {"FloorDiv", 2, binary, KILN_FN_FLOOR_DIV},
    {"FloorMod", 2, binary, KILN_FN_MOD},
    {"Less", 2, binary, KILN_FN_LESS},
    {"LessEqual", 2, binary, KILN_FN_LESS_EQUAL},
    {"LogicalAnd", 2, binary, KILN_FN_AND},
    {"LogicalOr", 2, binary, KILN_FN_OR},
    {"Maximum", 2, binary, KILN_FN_MAX},
    {"Minimum", 2, binary, KILN_FN_MIN},
    {"Mod", 2, binary, KILN_FN_REM},
    {"Mul", 2, binary, KILN_FN_MUL},
    {"NotEqual", 2, binary, KILN_FN_NOT_EQUAL},
    {"Pow", 2, binary, KILN_FN_POW},
    {"RealDiv", 2, binary, KILN_FN_DIV},
    {"Sub", 2, binary, KILN_FN_SUB},
    {"TruncateMod", 2, binary, KILN_FN_REM},
    {"Greater", 2, swapped, KILN_FN_LESS},
    {"GreaterEqual", 2, swapped, KILN_FN_LESS_EQUAL},
    {"LeftShift", 2, shift, KILN_FN_SHIFT_LEFT},
    {"RightShift", 2, shift, KILN_FN_SHIFT_RIGHT},
    {"DivNoNan", 2, zero_for_zero_y, KILN_FN_DIV},
    {"MulNoNan", 2, zero_for_zero_y, KILN_FN_MUL},
    {"Xlogy", 2, x_log_y, KILN_FN_LOG},
    {"Xlog1py", 2, x_log_y, KILN_FN_LOG1P},
    {"AccumulateNV2", 1, add_n},
    {"AddN", 1, add_n},
    {"ApproximateEqual", 2, approximate_equal},
    {"BiasAdd", 2, bias_add},
    {"BiasAddV1", 2, bias_add},
    {"Bitcast", 1, bitcast},
    {"Cast", 1, cast},
    {"ClipByValue", 3, clip_by_value},
    {"Elu", 1, elu},
    {"Inv", 1, reciprocal},
    {"IsFinite", 1, is_finite},
    {"LeakyRelu", 1, leaky_relu},
    {"Reciprocal", 1, reciprocal},
    {"Relu6", 1, relu6},
    {"Select", 3, select_rows},
    {"SelectV2", 3, select_elements},
    {"Selu", 1, selu},
    {"Softsign", 1, softsign},
    {"Square", 1, square},
    {"SquaredDifference", 2, squared_difference},
    {"TruncateDiv", 2, truncate_div},
    {"Xdivy", 2, x_div_y},
    {NULL},
};

bool kiln_tf_is_elementwise(const kiln_tf_rule *rule) {
    uintptr_t offset = (uintptr_t)rule - (uintptr_t)kiln_tf_elementwise_rules;
    return offset < sizeof kiln_tf_elementwise_rules;
}
