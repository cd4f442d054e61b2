/* ONNX Runtime's fused operators, other than attention. */
#include <string.h>

#include "import/onnx/expansions.h"

/* Applies the rule of the standard operator `op` to other inputs, with this node's attributes. */
static kiln_value *delegate(const kiln_onnx_call *c, const char *op, int64_t opset,
                            kiln_value **inputs, int input_count) {
    const kiln_onnx_rule *rule = kiln_onnx_find_rule(op);
    kiln_onnx_call inner = *c;
    inner.opset = opset;
    inner.variant = rule->variant;
    inner.inputs = inputs;
    inner.input_count = input_count;
    return c->b->error ? failed(c) : rule->import(&inner);
}

static kiln_value *fused_activation(const kiln_onnx_call *c, kiln_value *x) {
    enum { NONE, RELU, SIGMOID, TANH, LEAKY_RELU, CLIP, HARD_SIGMOID };
    kiln_builder *b = c->b;
    const kiln_onnx_attribute *list = kiln_onnx_attr(c, "activation_params", KILN_ONNX_FLOATS);
    float p[] = {kiln_onnx_float(c, "activation_alpha", 0),
                 kiln_onnx_float(c, "activation_beta", 0)};
    for (size_t i = 0; list && i < list->floats.count && i < 2; i++) p[i] = list->floats.at[i];
    switch (KILN_ONNX_CHOICE(c, "activation", "Identity", "Relu", "Sigmoid", "Tanh", "LeakyRelu",
                             "Clip", "HardSigmoid")) {
    case RELU: return kiln_emit_unary(b, KILN_FN_RELU, x);
    case SIGMOID: return kiln_emit_unary(b, KILN_FN_SIGMOID, x);
    case TANH: return kiln_emit_unary(b, KILN_FN_TANH, x);
    case LEAKY_RELU: return kiln_emit_with_scalar(b, KILN_FN_PRELU, x, p[0]);
    case CLIP: return kiln_emit_clamp(b, x, p[0], p[1]);
    case HARD_SIGMOID: return kiln_emit_clamp(b, add_scalar(b, scaled(b, x, p[0]), p[1]), 0, 1);
    default: return x;
    }
}

static kiln_value *import_fused_conv(kiln_onnx_call *c) {
    kiln_value *y = kiln_onnx_conv(c, input(c, 0), input(c, 1), input(c, 2));
    return fused_activation(c, add_optional(c->b, y, input(c, 3)));
}

static kiln_value *import_fused_gemm(kiln_onnx_call *c) {
    return fused_activation(c, kiln_onnx_gemm(c, input(c, 0), input(c, 1), input(c, 2)));
}

static kiln_value *normalise_last_axis(const kiln_onnx_call *c, kiln_value *x, kiln_value *scale,
                                       kiln_value *bias, bool rms) {
    kiln_norm_attrs attrs = {{1, {rank_of(x) - 1}}, kiln_onnx_float(c, "epsilon", 1e-12F), rms};
    return KILN_EMIT(c->b, &kiln_op_norm, &attrs, x, scale, bias);
}

enum { CENTRED, ROOT_MEAN_SQUARE };

static kiln_value *import_skip_norm(kiln_onnx_call *c) {
    enum { SUM = 3 };
    bool rms = c->variant == ROOT_MEAN_SQUARE;
    kiln_value *sum =
        add(c->b, add_optional(c->b, input(c, 0), input(c, rms ? 3 : 4)), input(c, 1));
    set_output(c, SUM, sum);
    return normalise_last_axis(c, sum, input(c, 2), rms ? NULL : input(c, 3), rms);
}

static kiln_value *import_embed_norm(kiln_onnx_call *c) {
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, SCALE, BIAS, MASK, POSITION_IDS };
    if (!input(c, WORDS) || !input(c, POSITIONS) || !input(c, SEGMENT_IDS) != !input(c, SEGMENTS)) {
        return KILN_ONNX_INVALID(c, "an embedding table or its indices are missing");
    }
    kiln_builder *b = c->b;
    kiln_value *ids = input(c, IDS), *places = input(c, POSITION_IDS);
    if (!places) places = iota(b, dim_at(ids, 1));
    kiln_value *sum = kiln_emit_gather(b, input(c, WORDS), ids, 0);
    sum = add(b, sum, kiln_emit_gather(b, input(c, POSITIONS), places, 0));
    if (input(c, SEGMENTS)) {
        sum = add(b, sum, kiln_emit_gather(b, input(c, SEGMENTS), input(c, SEGMENT_IDS), 0));
    }
    kiln_value *mask =
        input(c, MASK) ? input(c, MASK) : expand_like(b, scalar_like(b, ids, 0), ids);
    kiln_value *is_token = kiln_emit_cast(b, equal_scalar(b, mask, 1), KILN_I32);
    set_output(c, 1, reduce_axis(b, KILN_REDUCE_SUM, is_token, 1, false));
    set_output(c, 2, sum);
    return normalise_last_axis(c, sum, input(c, SCALE), input(c, BIAS), false);
}

/* "com.microsoft.QLinearAdd" is Add between dequantising and quantising, and so on. The variant is
 * the number of operands, each of which has a scale and a zero point after it. */
static kiln_value *import_qlinear(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *operands[2] = {0};
    int at = 0;
    for (int i = 0; i <= c->variant; i++, at += 3) {
        if (!input(c, at) || (i < c->variant && !input(c, at + 1))) {
            return KILN_ONNX_INVALID(c, "an operand or a scale is missing");
        }
        if (i == c->variant) break;
        operands[i] = kiln_onnx_dequantize(b, input(c, at), input(c, at + 1), input(c, at + 2), 0);
    }
    bool is_channels_last = kiln_onnx_int(c, "channels_last", 0);
    if (is_channels_last) operands[0] = channels_first(b, operands[0]);
    const char *op = c->node->op + strlen("com.microsoft.QLinear");
    kiln_value *y = delegate(c, op, kiln_onnx_int(c, "opset", 13), operands, c->variant);
    if (is_channels_last) y = channels_last(b, y);
    return kiln_onnx_quantize(b, y, input(c, at), input(c, at + 1), input(c, 0)->type.dtype);
}

static kiln_value *import_qlinear_concat(kiln_onnx_call *c) {
    int count = (c->input_count - 2) / 3;
    kiln_value **parts = kiln_onnx_scratch(c, (size_t)count, sizeof(kiln_value *));
    for (int i = 0, at = 2; parts && i < count; i++, at += 3) {
        if (!input(c, at) || !input(c, at + 1)) return KILN_ONNX_INVALID(c, "a part is missing");
        parts[i] = kiln_onnx_dequantize(c->b, input(c, at), input(c, at + 1), input(c, at + 2), 0);
    }
    kiln_value *y = delegate(c, "Concat", c->opset, parts, count);
    return kiln_onnx_quantize(c->b, y, input(c, 0), input(c, 1), KILN_U8);
}

const kiln_onnx_rule kiln_onnx_fused_rules[] = {
    {"com.microsoft.EmbedLayerNormalization", import_embed_norm, 1},
    {"com.microsoft.FusedConv", import_fused_conv, 2},
    {"com.microsoft.FusedGemm", import_fused_gemm, 2},
    {"com.microsoft.QLinearAdd", import_qlinear, 2, 2},
    {"com.microsoft.QLinearAveragePool", import_qlinear, 2, 1},
    {"com.microsoft.QLinearConcat", import_qlinear_concat, 5},
    {"com.microsoft.QLinearGlobalAveragePool", import_qlinear, 2, 1},
    {"com.microsoft.QLinearLeakyRelu", import_qlinear, 2, 1},
    {"com.microsoft.QLinearMul", import_qlinear, 2, 2},
    {"com.microsoft.QLinearSigmoid", import_qlinear, 2, 1},
    {"com.microsoft.QLinearSoftmax", import_qlinear, 2, 1},
    {"com.microsoft.SkipLayerNormalization", import_skip_norm, 3, CENTRED},
    {"com.microsoft.SkipSimplifiedLayerNormalization", import_skip_norm, 3, ROOT_MEAN_SQUARE},
    {0},
};
