/* Normalisations. */
#include "import/onnx/rule.h"

typedef struct moments {
    kiln_value *mean, *variance;
} moments;

static moments moments_of(kiln_builder *b, kiln_value *x, const kiln_ints *axes, bool about_zero) {
    kiln_value *mean = kiln_emit_reduce(b, KILN_REDUCE_MEAN, x, axes, true);
    kiln_value *centred = about_zero ? x : sub(b, x, mean);
    return (moments){mean,
                     kiln_emit_reduce(b, KILN_REDUCE_MEAN, mul(b, centred, centred), axes, true)};
}

static float epsilon_of(const kiln_onnx_call *c) {
    return kiln_onnx_float(c, "epsilon", 1e-5F);
}

static kiln_value *blend(kiln_builder *b, kiln_value *old, kiln_value *current, double momentum) {
    kiln_value *kept = mul_scalar(b, old, momentum);
    return add(b, kept, mul_scalar(b, cast_like(b, current, old), 1 - momentum));
}

/* In training mode the batch's own moments are used, and the running ones are outputs. */
static moments batch_moments(const kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = widened(b, input(c, 0));
    kiln_ints axes = axes_between(1, rank_of(x));
    axes.at[0] = 0;
    moments m = moments_of(b, x, &axes, false);
    m = (moments){flatten(b, m.mean), flatten(b, m.variance)};
    double momentum = kiln_onnx_float(c, "momentum", 0.9F);
    set_output(c, 1, blend(b, input(c, 3), m.mean, momentum));
    set_output(c, 2, blend(b, input(c, 4), m.variance, momentum));
    return m;
}

/* Opset 7's spatial=0 has a parameter for every element of a sample. */
static kiln_value *per_channel(kiln_builder *b, kiln_value *parameter, const kiln_value *x) {
    return rank_of(parameter) == 1 ? along_axis(b, parameter, 1, rank_of(x)) : parameter;
}

static kiln_value *import_batch_norm(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    bool is_training = c->opset >= 14 ? kiln_onnx_int(c, "training_mode", 0)
                                      : c->opset >= 7 && c->output_count > 1;
    moments m = is_training ? batch_moments(c) : (moments){input(c, 3), input(c, 4)};
    kiln_dtype wide = x->type.dtype == KILN_F64 ? KILN_F64 : KILN_F32;
    kiln_value *variance = add_scalar(b, kiln_emit_cast(b, m.variance, wide), epsilon_of(c));
    kiln_value *deviation = kiln_emit_unary(b, KILN_FN_SQRT, variance);
    kiln_value *scale = divide(b, kiln_emit_cast(b, input(c, 1), wide), deviation);
    kiln_value *offset = mul(b, kiln_emit_cast(b, m.mean, wide), scale);
    kiln_value *shift = sub(b, kiln_emit_cast(b, input(c, 2), wide), offset);
    /* The two terms cancel where the mean is large, so neither may be rounded to 16 bits. */
    kiln_value *y = mul(b, kiln_emit_cast(b, x, wide), per_channel(b, scale, x));
    return cast_like(b, add(b, y, per_channel(b, shift, x)), x);
}

static kiln_value *import_instance_norm(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 3, KILN_MAX_RANK)) return failed(c);
    kiln_value *x = input(c, 0), *scale = per_channel(c->b, input(c, 1), x);
    kiln_norm_attrs attrs = {axes_between(2, rank_of(x)), epsilon_of(c)};
    return KILN_EMIT(c->b, &kiln_op_norm, &attrs, x, scale, per_channel(c->b, input(c, 2), x));
}

/* Scale and bias have an element for each group in opset 18, and for each channel since. */
static kiln_value *import_group_norm(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, KILN_MAX_RANK)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = channels_last(b, input(c, 0)), *parameters[2];
    kiln_dim groups = kiln_dim_of(kiln_onnx_positive(c, "num_groups", 0));
    for (int i = 0; i < 2; i++) {
        kiln_value *given = input(c, 1 + i);
        parameters[i] = RESHAPE(b, given, groups, kiln_dim_floor_div(dim_at(given, 0), groups));
    }
    kiln_value *grouped = RESHAPE(b, x, dim_at(x, 0), dims_between(x, 1, rank_of(x) - 1), groups,
                                  kiln_dim_floor_div(dim_at(x, -1), groups));
    kiln_norm_attrs attrs = {{2, {1, 3}}, epsilon_of(c)};
    kiln_value *y = KILN_EMIT(b, &kiln_op_norm, &attrs, grouped, parameters[0], parameters[1]);
    return channels_first(b, reshape_like(b, y, x));
}

enum { CENTRED, ROOT_MEAN_SQUARE };

static kiln_value *import_layer_norm(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    int axis = kiln_onnx_axis(c, "axis", -1, rank_of(x));
    kiln_norm_attrs attrs = {axes_between(axis, rank_of(x)), epsilon_of(c), c->variant != CENTRED};
    if (is_wanted(c, 1) || is_wanted(c, 2)) {
        kiln_value *stashed = kiln_emit_cast(b, x, kiln_onnx_dtype_attr(c, "stash_type", KILN_F32));
        moments m = moments_of(b, stashed, &attrs.axes, attrs.rms);
        set_output(c, 1, m.mean);
        set_output(c, attrs.rms ? 1 : 2,
                   kiln_emit_unary(b, KILN_FN_RSQRT, add_scalar(b, m.variance, attrs.epsilon)));
    }
    kiln_value *y = KILN_EMIT(b, &kiln_op_norm, &attrs, x, input(c, 1), input(c, 2));
    return attrs.rms ? cast_like(b, y, input(c, 1)) : y;
}

static kiln_value *import_mean_variance_norm(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = widened(b, input(c, 0));
    kiln_ints axes = kiln_onnx_ints(c, "axes");
    if (!kiln_onnx_attr(c, "axes", KILN_ONNX_INTS)) axes = (kiln_ints){3, {0, 2, 3}};
    if (!axes.count) axes = axes_between(0, rank_of(x));
    moments m = moments_of(b, x, &axes, false);
    kiln_value *deviation = kiln_emit_unary(b, KILN_FN_SQRT, m.variance);
    deviation = add_scalar(b, deviation, kiln_onnx_float(c, "epsilon", 1e-9F));
    return cast_like(b, divide(b, sub(b, x, m.mean), deviation), input(c, 0));
}

static kiln_value *import_lp_norm(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = widened(b, input(c, 0));
    int p = kiln_onnx_positive(c, "p", 2), axis = kiln_onnx_axis(c, "axis", -1, rank_of(x));
    if (p > 2) return KILN_ONNX_INVALID(c, "attribute 'p' is %d, not 1 or 2", p);
    kiln_value *terms = p == 1 ? kiln_emit_unary(b, KILN_FN_ABS, x) : mul(b, x, x);
    kiln_value *norm = reduce_axis(b, KILN_REDUCE_SUM, terms, axis, true);
    if (p == 2) norm = kiln_emit_unary(b, KILN_FN_SQRT, norm);
    norm = kiln_emit_select(b, equal_scalar(b, norm, 0), scalar_like(b, x, 1), norm);
    return cast_like(b, divide(b, x, norm), input(c, 0));
}

/* The mean square over neighbouring channels is a pool along them. */
static kiln_value *import_lrn(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, KILN_MAX_RANK)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = channels_last(b, widened(b, input(c, 0)));
    int size = kiln_onnx_positive(c, "size", 0);
    kiln_pool_attrs pool = {KILN_POOL_AVERAGE_PADDED, .kernel = {1, {size}},
                            .window = {{1, {1}}, {1, {1}}, {2, {(size - 1) / 2, size / 2}}}};
    kiln_value *squares =
        RESHAPE(b, mul(b, x, x), dims_between(x, 0, rank_of(x) - 1), dim_at(x, -1), kiln_dim_of(1));
    kiln_value *energy = reshape_like(b, KILN_EMIT(b, &kiln_op_pool, &pool, squares), x);
    energy = mul_scalar(b, energy, kiln_onnx_float(c, "alpha", 1e-4F));
    energy = add_scalar(b, energy, kiln_onnx_float(c, "bias", 1));
    energy = kiln_emit_with_scalar(b, KILN_FN_POW, energy, -kiln_onnx_float(c, "beta", 0.75F));
    return cast_like(b, channels_first(b, mul(b, x, energy)), input(c, 0));
}

const kiln_onnx_rule kiln_onnx_norm_rules[] = {
    {"BatchNormalization", import_batch_norm, 5},
    {"GroupNormalization", import_group_norm, 3},
    {"InstanceNormalization", import_instance_norm, 3},
    {"LRN", import_lrn, 1},
    {"LayerNormalization", import_layer_norm, 2, CENTRED},
    {"LpNormalization", import_lp_norm, 1},
    {"MeanVarianceNormalization", import_mean_variance_norm, 1},
    {"RMSNormalization", import_layer_norm, 2, ROOT_MEAN_SQUARE},
    {"SimplifiedLayerNormalization", import_layer_norm, 2, ROOT_MEAN_SQUARE},
    {0},
};
