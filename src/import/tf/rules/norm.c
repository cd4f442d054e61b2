/* Normalisation. */
#include "import/tf/rules/rules.h"

/* One product and one sum on `x`, which the passes fold into a convolution. */
static kiln_value *normalise(kiln_tf_call *c, kiln_value *x, kiln_value *mean, kiln_value *variance,
                             kiln_value *gamma, kiln_value *beta, float epsilon) {
    kiln_value *scale = UNARY(RSQRT, WITH_SCALAR(ADD, variance, epsilon));
    if (gamma) scale = BINARY(MUL, scale, gamma);
    return BINARY(ADD, BINARY(MUL, x, scale), BINARY(SUB, beta, BINARY(MUL, mean, scale)));
}

static kiln_value *moving_average(kiln_tf_call *c, kiln_value *old, kiln_value *present) {
    double factor = float_attr(c, "exponential_avg_factor", 1);
    if (factor == 1) return present;
    return BINARY(ADD, WITH_SCALAR(MUL, old, 1 - factor), WITH_SCALAR(MUL, present, factor));
}

static kiln_value *normalise_by_batch(kiln_tf_call *c, kiln_value *x, float epsilon) {
    kiln_ints axes = {x->type.rank - 1};
    for (int i = 0; i < axes.count; i++) axes.at[i] = i;
    kiln_value *mean = kiln_emit_reduce(c->b, KILN_REDUCE_MEAN, x, &axes, false),
               *centred = BINARY(SUB, x, mean);
    kiln_value *variance =
        kiln_emit_reduce(c->b, KILN_REDUCE_MEAN, BINARY(MUL, centred, centred), &axes, false);
    kiln_value *count = kiln_emit_cast(
        c->b, kiln_emit_dim(c->b, kiln_dim_product(x->type.dims, axes.count)), x->type.dtype);
    kiln_value *correction = BINARY(DIV, count, WITH_SCALAR(MAX, WITH_SCALAR(SUB, count, 1), 1));
    c->out[1] = moving_average(c, c->in[3], mean);
    c->out[2] = moving_average(c, c->in[4], BINARY(MUL, variance, correction));
    /* Keras spells layer normalisation this way too. */
    return KILN_EMIT(c->b, &kiln_op_norm, &((kiln_norm_attrs){axes, epsilon}), x, c->in[1],
                     c->in[2]);
}

static kiln_value *fused_batch_norm(kiln_tf_call *c) {
    if (!kiln_tf_has_rank(c, c->in[0], 2, KILN_MAX_RANK) || !kiln_tf_reserve_outputs(c, 3))
        return NULL;
    kiln_value *x =
        kiln_emit_cast(c->b, kiln_tf_to_channels_last(c, c->in[0]), c->in[1]->type.dtype);
    float epsilon = float_attr(c, "epsilon", 1e-4F);
    c->out[1] = c->in[3];
    c->out[2] = c->in[4];
    if (int_attr(c, "is_training", 1) && kiln_tf_has_rank(c, x, 2, KILN_MAX_RANK)) {
        x = normalise_by_batch(c, x, epsilon);
    } else {
        x = normalise(c, x, c->in[3], c->in[4], c->in[1], c->in[2], epsilon);
    }
    return kiln_tf_from_channels_last(c, kiln_emit_cast(c->b, x, c->in[0]->type.dtype));
}

static kiln_value *global_batch_norm(kiln_tf_call *c) {
    kiln_value *gamma = int_attr(c, "scale_after_normalization", 0) ? c->in[4] : NULL;
    return normalise(c, c->in[0], c->in[1], c->in[2], gamma, c->in[3],
                     float_attr(c, "variance_epsilon", 0));
}

static kiln_value *local_response_norm(kiln_tf_call *c) {
    enum { MAX_RADIUS = 1024 };
    kiln_value *x = c->in[0];
    int64_t radius = int_attr(c, "depth_radius", 5);
    if (radius < 0 || radius > MAX_RADIUS)
        return kiln_tf_fail(c, KILN_UNSUPPORTED, "its depth_radius is out of range");
    if (!kiln_tf_has_rank(c, x, 4, 4)) return NULL;
    kiln_value *pads = kiln_emit_ints(c->b, &radius, 1), *sum = NULL;
    kiln_value *squares = kiln_tf_pad_axes(c, BINARY(MUL, x, x), 3, 1, pads, pads);
    for (kiln_dim start = kiln_dim_of(0); start.value <= 2 * radius; start.value++) {
        kiln_value *shifted =
            kiln_emit_slice(c->b, squares, 3, start, kiln_dim_add(start, x->type.dims[3]));
        sum = sum ? BINARY(ADD, sum, shifted) : shifted;
    }
    kiln_value *base = WITH_SCALAR(ADD, WITH_SCALAR(MUL, sum, float_attr(c, "alpha", 1)),
                                   float_attr(c, "bias", 1));
    return BINARY(MUL, x, WITH_SCALAR(POW, base, -float_attr(c, "beta", 0.5F)));
}

#define BATCH_NORM_OUTPUTS                                                                         \
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"

const kiln_tf_rule kiln_tf_norm_rules[] = {
    {"FusedBatchNorm", 5, fused_batch_norm, .outputs = BATCH_NORM_OUTPUTS},
    {"FusedBatchNormV2", 5, fused_batch_norm, .outputs = BATCH_NORM_OUTPUTS},
    {"FusedBatchNormV3", 5, fused_batch_norm, .outputs = BATCH_NORM_OUTPUTS},
    {"BatchNormWithGlobalNormalization", 5, global_batch_norm},
    {"LRN", 1, local_response_norm},
    {NULL},
};
