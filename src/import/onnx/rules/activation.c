/* Activations that take parameters or are no single core function. */
#include "import/formulas.h"
#include "import/onnx/rule.h"

static kiln_value *import_clip(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *bounds[2];
    for (int i = 0; i < 2; i++) {
        const kiln_onnx_attribute *old = kiln_onnx_attr(c, i ? "max" : "min", KILN_ONNX_FLOAT);
        kiln_value *given = input(c, 1 + i);
        bounds[i] = given ? as_scalar(b, given) : old ? scalar_like(b, x, old->real) : NULL;
    }
    if (bounds[0] && bounds[1]) {
        kiln_elementwise_attrs clamp = {KILN_FN_CLAMP};
        return KILN_EMIT(b, &kiln_op_elementwise, &clamp, x, bounds[0], bounds[1]);
    }
    return bounds[0] ? maximum(b, x, bounds[0]) : bounds[1] ? minimum(b, x, bounds[1]) : x;
}

static kiln_value *import_leaky_relu(kiln_onnx_call *c) {
    float slope = kiln_onnx_float(c, "alpha", 0.01F);
    return kiln_emit_with_scalar(c->b, KILN_FN_PRELU, input(c, 0), slope);
}

static kiln_value *import_prelu(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *slope = input(c, 1);
    if (c->opset < 7 && rank_of(slope) == 1) slope = along_axis(c->b, slope, 1, rank_of(x));
    if (kiln_is_float(x->type.dtype)) return kiln_emit_binary(c->b, KILN_FN_PRELU, x, slope);
    return kiln_emit_select(c->b, less_scalar(c->b, x, 0), mul(c->b, x, slope), x);
}

static kiln_value *import_elu(kiln_onnx_call *c) {
    return kiln_emit_elu(c->b, input(c, 0), kiln_onnx_float(c, "alpha", 1), 1);
}

static kiln_value *import_celu(kiln_onnx_call *c) {
    double alpha = kiln_onnx_float(c, "alpha", 1);
    return kiln_emit_elu(c->b, input(c, 0), alpha, 1 / alpha);
}

static kiln_value *import_selu(kiln_onnx_call *c) {
    kiln_value *unscaled =
        kiln_emit_elu(c->b, input(c, 0), kiln_onnx_float(c, "alpha", 1.67326319F), 1);
    return scaled(c->b, unscaled, kiln_onnx_float(c, "gamma", 1.05070102F));
}

static kiln_value *import_hard_sigmoid(kiln_onnx_call *c) {
    kiln_value *line = mul_scalar(c->b, input(c, 0), kiln_onnx_float(c, "alpha", 0.2F));
    return kiln_emit_clamp(c->b, add_scalar(c->b, line, kiln_onnx_float(c, "beta", 0.5F)), 0, 1);
}

static kiln_value *import_thresholded_relu(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0);
    kiln_value *threshold = scalar_like(c->b, x, kiln_onnx_float(c, "alpha", 1));
    return where(c->b, less(c->b, threshold, x), x, 0);
}

static kiln_value *import_shrink(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = widened(b, input(c, 0));
    float bias = kiln_onnx_float(c, "bias", 0), edge = kiln_onnx_float(c, "lambd", 0.5F);
    kiln_value *above = where(b, less(b, scalar_like(b, x, edge), x), sub_scalar(b, x, bias), 0);
    kiln_value *y = kiln_emit_select(b, less_scalar(b, x, -edge), add_scalar(b, x, bias), above);
    return cast_like(b, y, input(c, 0));
}

static kiln_value *import_softsign(kiln_onnx_call *c) {
    return kiln_emit_softsign(c->b, input(c, 0));
}

static kiln_value *import_mish(kiln_onnx_call *c) {
    kiln_value *softplus = kiln_emit_unary(c->b, KILN_FN_SOFTPLUS, input(c, 0));
    return mul(c->b, input(c, 0), kiln_emit_unary(c->b, KILN_FN_TANH, softplus));
}

/* The gated forms have a second input. */
static kiln_value *gated(const kiln_onnx_call *c, kiln_value *gate) {
    return input(c, 1) ? mul(c->b, gate, input(c, 1)) : gate;
}

static kiln_value *import_gelu(kiln_onnx_call *c) {
    bool is_tanh = KILN_ONNX_CHOICE(c, "approximate", "none", "tanh");
    return gated(c, kiln_emit_unary(c->b, is_tanh ? KILN_FN_GELU_TANH : KILN_FN_GELU, input(c, 0)));
}

static kiln_value *import_bias_gelu(kiln_onnx_call *c) {
    return kiln_emit_unary(c->b, (kiln_fn)c->variant, add_optional(c->b, input(c, 0), input(c, 1)));
}

enum { PLAIN_SWISH, QUICK_GELU };

static kiln_value *import_swish(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    float alpha = kiln_onnx_float(c, "alpha", c->variant == QUICK_GELU ? 1.702F : 1);
    if (alpha == 1) return gated(c, kiln_emit_unary(b, KILN_FN_SILU, x));
    return gated(c, mul(b, x, kiln_emit_unary(b, KILN_FN_SIGMOID, mul_scalar(b, x, alpha))));
}

static kiln_value *import_dropout(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    kiln_dtype mask_type = c->opset < 10 ? x->type.dtype : KILN_BOOL;
    double is_training;
    if (!input(c, 2) || (kiln_constant_scalar(input(c, 2), &is_training) && is_training == 0)) {
        if (is_wanted(c, 1)) set_output(c, 1, expand_like(b, kiln_emit_scalar(b, mask_type, 1), x));
        return x;
    }
    kiln_value *ratio = input(c, 1) ? input(c, 1) : kiln_emit_scalar(b, KILN_F32, 0.5);
    ratio = as_scalar(b, where(b, input(c, 2), as_float32(b, ratio), 0));
    kiln_onnx_note_seed(c, KILN_ONNX_INT);
    kiln_value *noise = KILN_EMIT(b, &kiln_op_random, NULL, kiln_emit_shape(b, x));
    kiln_value *kept = at_most(b, ratio, noise);
    set_output(c, 1, kept);
    kiln_value *share = cast_like(b, sub(b, scalar_like(b, ratio, 1), ratio), x);
    return where(b, kept, divide(b, x, share), 0);
}

const kiln_onnx_rule kiln_onnx_activation_rules[] = {
    {"Celu", import_celu, 1},
    {"Clip", import_clip, 1},
    {"Dropout", import_dropout, 1},
    {"Elu", import_elu, 1},
    {"GeGLU", import_gelu, 2},
    {"Gelu", import_gelu, 1},
    {"HardSigmoid", import_hard_sigmoid, 1},
    {"LeakyRelu", import_leaky_relu, 1},
    {"Mish", import_mish, 1},
    {"PRelu", import_prelu, 2},
    {"Selu", import_selu, 1},
    {"Shrink", import_shrink, 1},
    {"Softsign", import_softsign, 1},
    {"SwiGLU", import_swish, 2, PLAIN_SWISH},
    {"Swish", import_swish, 1, PLAIN_SWISH},
    {"ThresholdedRelu", import_thresholded_relu, 1},
    {"com.microsoft.BiasGelu", import_bias_gelu, 2, KILN_FN_GELU},
    {"com.microsoft.FastGelu", import_bias_gelu, 1, KILN_FN_GELU_TANH},
    {"com.microsoft.Gelu", import_bias_gelu, 1, KILN_FN_GELU},
    {"com.microsoft.QuickGelu", import_swish, 1, QUICK_GELU},
    {0},
};
