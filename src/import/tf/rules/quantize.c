/* Simulated quantization, and quantized weights. */
#include <math.h>

#include "import/tf/rules/rules.h"

static kiln_value *round_half_up(kiln_tf_call *c, kiln_value *x) {
    return UNARY(FLOOR, WITH_SCALAR(ADD, x, 0.5));
}

static int bit_count(kiln_tf_call *c, int64_t bits) {
    if (bits >= 1 && bits <= 32) return (int)bits;
    kiln_tf_fail(c, KILN_INVALID_MODEL, "its num_bits is out of range");
    return 8;
}

/* Whole numbers that fit a byte pass through one, so that the layers after them can multiply bytes.
 */
static kiln_value *through_byte(kiln_tf_call *c, kiln_value *levels, int bits, bool is_signed) {
    if (bits > 8 || levels->type.dtype != KILN_F32) return levels;
    double least = is_signed ? INT8_MIN : 0;
    levels = kiln_emit_clamp(c->b, levels, least, least + UINT8_MAX);
    return kiln_emit_cast(c->b, kiln_emit_cast(c->b, levels, is_signed ? KILN_I8 : KILN_U8),
                          KILN_F32);
}

/* The range is first nudged so that 0 is one of the steps. */
static kiln_value *fake_quant(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    kiln_value *low = c->count > 2 ? c->in[1] : scalar_like(c, x, float_attr(c, "min", -6));
    kiln_value *high = c->count > 2 ? c->in[2] : scalar_like(c, x, float_attr(c, "max", 6));
    int bits = bit_count(c, int_attr(c, "num_bits", 8));
    double first = int_attr(c, "narrow_range", 0) != 0, last = ldexp(1, bits) - 1;
    kiln_value *width = BINARY(SUB, high, low), *steps = scalar_like(c, x, last - first);
    kiln_value *step = BINARY(DIV, width, steps), *per_unit = BINARY(DIV, steps, width);
    kiln_value *zero = BINARY(SUB, scalar_like(c, x, first), BINARY(DIV, low, step));
    zero = round_half_up(c, kiln_emit_clamp(c->b, zero, first, last));
    kiln_value *nudged_low = BINARY(MUL, BINARY(SUB, scalar_like(c, x, first), zero), step);
    kiln_value *nudged_high = BINARY(MUL, BINARY(SUB, scalar_like(c, x, last), zero), step);
    kiln_value *shifted =
        BINARY(SUB, BINARY(MAX, BINARY(MIN, x, nudged_high), nudged_low), nudged_low);
    kiln_value *levels =
        through_byte(c, round_half_up(c, BINARY(MUL, shifted, per_unit)), bits, false);
    levels = BINARY(SUB, levels, WITH_SCALAR(SUB, zero, first));
    kiln_value *y = BINARY(MUL, levels, step), *is_empty = WITH_SCALAR(EQUAL, width, 0);
    double truth;
    if (kiln_constant_scalar(is_empty, &truth) && truth == 0) return y;
    return kiln_emit_select(c->b, is_empty, scalar_like(c, x, 0), y);
}

/* A bound of the range, given for the whole tensor or along the node's `axis`. */
static kiln_value *bound(kiln_tf_call *c, int input) {
    int64_t axis = int_attr(c, "axis", -1);
    int rank = c->in[0]->type.rank;
    if (axis == -1) return kiln_emit_reshape(c->b, c->in[input], NULL, 0);
    return kiln_tf_place(c, c->in[input], kiln_emit_axis(c->b, axis, rank), rank);
}

static kiln_value *measured_bound(kiln_tf_call *c, kiln_reduction reduction) {
    kiln_ints axes = {0};
    for (int i = 0; i < c->in[0]->type.rank; i++) {
        if (i != int_attr(c, "axis", -1)) axes.at[axes.count++] = i;
    }
    return kiln_emit_reduce(c->b, reduction, c->in[0], &axes, true);
}

/* The scale at which `limit` maps to `level`, or infinity if their signs differ. */
static kiln_value *scale_for(kiln_tf_call *c, double level, kiln_value *limit) {
    kiln_value *agrees = BINARY(LESS, scalar_like(c, limit, 0), WITH_SCALAR(MUL, limit, level));
    double huge = limit->type.dtype == KILN_F16 ? 65504 : 0x1.fep127;
    return kiln_emit_select(c->b, agrees, BINARY(DIV, scalar_like(c, limit, level), limit),
                            scalar_like(c, limit, huge));
}

/* The variant tells whether the number of bits is an operand. */
static kiln_value *quantize_and_dequantize(kiln_tf_call *c) {
    int bits = bit_count(c, c->variant ? kiln_tf_input_int(c, 3) : int_attr(c, "num_bits", 8));
    bool is_signed = int_attr(c, "signed_input", 1),
         is_given = int_attr(c, "range_given", c->variant);
    double least = is_signed ? (int_attr(c, "narrow_range", 0) != 0) - ldexp(1, bits - 1) : 0;
    double most = ldexp(1, bits - is_signed) - 1;
    kiln_value *low = is_given ? bound(c, 1) : measured_bound(c, KILN_REDUCE_MIN);
    kiln_value *high = is_given ? bound(c, 2) : measured_bound(c, KILN_REDUCE_MAX);
    kiln_value *scale = BINARY(MIN, scale_for(c, least, low), scale_for(c, most, high));
    kiln_value *levels = BINARY(MUL, c->in[0], scale);
    /* A measured range cuts nothing off, not even the negative numbers of an unsigned input. */
    if (is_given) levels = kiln_emit_clamp(c->b, levels, least, most);
    levels = attr_is(c, "round_mode", "HALF_UP") ? round_half_up(c, levels) : UNARY(ROUND, levels);
    return BINARY(DIV, is_given ? through_byte(c, levels, bits, is_signed) : levels, scale);
}

static kiln_value *dequantize(kiln_tf_call *c) {
    kiln_dtype dtype = c->in[0]->type.dtype;
    double span = ldexp(1, 8 * (int)kiln_dtype_size(dtype)) - 1,
           least = kiln_is_signed_integer(dtype) ? -(span + 1) / 2 : 0;
    kiln_value *x = kiln_emit_cast(c->b, c->in[0], KILN_F32), *low = bound(c, 1),
               *high = bound(c, 2), *y;
    if (attr_is(c, "mode", "SCALED")) {
        kiln_value *scale = WITH_SCALAR(DIV, high, least + span);
        if (least < 0)
            scale = BINARY(MAX, scale,
                           WITH_SCALAR(DIV, low, least + (int_attr(c, "narrow_range", 0) != 0)));
        y = BINARY(MUL, x, scale);
    } else {
        kiln_value *step = WITH_SCALAR(DIV, BINARY(SUB, high, low), span);
        if (attr_is(c, "mode", "MIN_FIRST")) {
            kiln_value *ratio = BINARY(DIV, low, step);
            kiln_value *rounded = BINARY(
                MUL, BINARY(MUL, UNARY(SIGN, ratio), round_half_up(c, UNARY(ABS, ratio))), step);
            low = kiln_emit_select(c->b, WITH_SCALAR(EQUAL, step, 0), low, rounded);
        }
        y = BINARY(ADD, BINARY(MUL, WITH_SCALAR(SUB, x, least), step), low);
    }
    return kiln_emit_cast(c->b, y, kiln_tf_type(c, "dtype", KILN_F32));
}

const kiln_tf_rule kiln_tf_quantize_rules[] = {
    {"FakeQuantWithMinMaxArgs", 1, fake_quant},
    {"FakeQuantWithMinMaxVars", 3, fake_quant},
    {"FakeQuantWithMinMaxVarsPerChannel", 3, fake_quant},
    {"QuantizeAndDequantizeV2", 3, quantize_and_dequantize, false},
    {"QuantizeAndDequantizeV3", 4, quantize_and_dequantize, true},
    {"QuantizeAndDequantizeV4", 3, quantize_and_dequantize, false},
    {"Dequantize", 3, dequantize},
    {NULL},
};
