/* Convolutions. TensorFlow's filters are [kernel..., in, out], and Kiln's [out, kernel..., in]. */
#include "import/tf/rules/rules.h"
#include "import/tf/scopes.h"

static kiln_window window_of(kiln_tf_call *c, int spatial_rank) {
    return kiln_tf_window(c, kiln_tf_ints(c, "strides"), kiln_tf_ints(c, "dilations"),
                          spatial_rank);
}

static kiln_value *convolve(kiln_tf_call *c, kiln_value *x, kiln_value *filter, int spatial_rank,
                            int64_t groups) {
    int rank = spatial_rank + 2;
    if (!kiln_tf_has_rank(c, x, rank, rank) || !kiln_tf_has_rank(c, filter, rank, rank)) return x;
    x = kiln_tf_to_channels_last(c, x);
    kiln_dim ratio = kiln_dim_floor_div(x->type.dims[rank - 1], filter->type.dims[rank - 2]);
    if (kiln_dim_is_constant(ratio) && ratio.value > 1) groups = ratio.value;
    kiln_conv_attrs attrs = {window_of(c, spatial_rank), groups > INT32_MAX ? 0 : (int32_t)groups};
    kiln_value *y =
        KILN_EMIT(c->b, &kiln_op_conv, &attrs, x, kiln_emit_move_axis(c->b, filter, -1, 0));
    return kiln_tf_from_channels_last(c, y);
}

static kiln_value *conv(kiln_tf_call *c) {
    return convolve(c, c->in[0], c->in[1], c->variant, 1);
}

static kiln_value *depthwise(kiln_tf_call *c) {
    const kiln_dim *dims = c->in[1]->type.dims;
    int64_t channels;
    if (!kiln_tf_has_rank(c, c->in[1], 4, 4) || !kiln_tf_fixed_size(c, c->in[1], 2, &channels))
        return NULL;
    kiln_value *filter = kiln_emit_reshape(
        c->b, c->in[1], DIMS(dims[0], dims[1], kiln_dim_of(1), kiln_dim_mul(dims[2], dims[3])));
    return convolve(c, c->in[0], filter, 2, channels);
}

/* What optimize_for_inference leaves. The variant tells whether it resizes first. */
static kiln_value *fused_pad_conv(kiln_tf_call *c) {
    kiln_value *x = c->in[0], *const *rest = c->in + 1 + c->variant;
    if (c->variant)
        x = kiln_tf_resize_linear(c, x, c->in[1], int_attr(c, "resize_align_corners", 0));
    x = kiln_tf_pad(c, x, rest[0],
                    attr_is(c, "mode", "REFLECT") ? KILN_PAD_REFLECT : KILN_PAD_SYMMETRIC, NULL);
    return convolve(c, x, rest[1], 2, 1);
}

/* True if the int64 vectors are constant, none below `least`; they then become the window's. */
static bool take_pads(kiln_window *window, kiln_value *fronts, kiln_value *backs, int64_t least) {
    kiln_ints front, back;
    int count = window->strides.count;
    if (!kiln_constant_ints(fronts, &front) || !kiln_constant_ints(backs, &back)) return false;
    for (int i = 0; i < count; i++) {
        if (front.at[i] < least || back.at[i] < least) return false;
    }
    for (int i = 0; i < count; i++) {
        window->pads.at[i] = front.at[i];
        window->pads.at[count + i] = back.at[i];
    }
    return true;
}

/* (output shape, filter, x). The padding is that of the convolution which this one undoes. */
static kiln_value *conv_transpose(kiln_tf_call *c) {
    int count = c->variant, rank = count + 2;
    kiln_value *filter = c->in[1], *x = c->in[2], *fronts[KILN_MAX_SPATIAL_RANK],
               *backs[KILN_MAX_SPATIAL_RANK];
    if (!kiln_tf_has_rank(c, x, rank, rank) || !kiln_tf_has_rank(c, filter, rank, rank))
        return NULL;
    x = kiln_tf_to_channels_last(c, x);
    kiln_window stated = window_of(c, count);
    int first = kiln_type_count(&c->in[0]->type) == count ? 0 : 1 + kiln_tf_is_channels_first(c);
    for (int i = 0; i < count; i++) {
        kiln_dim one = kiln_dim_of(1);
        kiln_dim reach = kiln_dim_mul(kiln_dim_sub(filter->type.dims[i], one),
                                      kiln_dim_of(stated.dilations.at[i]));
        kiln_dim span =
            kiln_dim_mul(kiln_dim_sub(x->type.dims[1 + i], one), kiln_dim_of(stated.strides.at[i]));
        kiln_value *full = kiln_emit_dim(c->b, kiln_dim_add(kiln_dim_add(span, reach), one));
        kiln_value *excess = BINARY(SUB, full, kiln_tf_element(c, c->in[0], first + i));
        fronts[i] = stated.padding == KILN_PADDING_EXPLICIT
                        ? kiln_emit_ints(c->b, &stated.pads.at[i], 1)
                        : WITH_SCALAR(FLOOR_DIV, WITH_SCALAR(MAX, excess, 0), 2);
        backs[i] = BINARY(SUB, excess, fronts[i]);
    }
    kiln_value *front = kiln_emit_concat(c->b, fronts, count, 0),
               *back = kiln_emit_concat(c->b, backs, count, 0);
    kiln_conv_attrs attrs = {{stated.strides, stated.dilations, {2 * count}}, 1};
    bool has_fixed_pads = take_pads(&attrs.window, front, back, INT64_MIN);
    kiln_value *y = KILN_EMIT(c->b, &kiln_op_conv_transpose, &attrs, x,
                              kiln_emit_move_axis(c->b, filter, -2, 0));
    if (!has_fixed_pads) y = kiln_tf_pad_axes(c, y, 1, count, UNARY(NEG, front), UNARY(NEG, back));
    kiln_value *channels = first ? kiln_tf_element(c, c->in[0], first == 2 ? 1 : rank - 1) : NULL;
    double asked;
    if (kiln_constant_scalar(channels, &asked) &&
        kiln_dim_differ(filter->type.dims[count], kiln_dim_of((int64_t)asked))) {
        return kiln_tf_fail(c, KILN_UNSUPPORTED,
                            "grouped transposed convolutions are not supported");
    }
    return kiln_tf_from_channels_last(c, y);
}

/* ---- Dilation spelled as SpaceToBatchND, a convolution, BatchToSpaceND. ---- */

static kiln_value *value_behind(const kiln_tf_node *node, size_t input) {
    return kiln_tf_known_value(node->inputs.at[input]);
}

static const kiln_tf_node *first_source(const kiln_tf_node *node) {
    return kiln_tf_origin(node->inputs.at[0]).node;
}

/* True for a convolution with no padding, stride or dilation. */
static bool is_plain(const kiln_node *conv_node) {
    const kiln_window *window = &((const kiln_conv_attrs *)conv_node->attrs)->window;
    int count = window->strides.count;
    for (int i = 0; i < count; i++) {
        if (window->strides.at[i] != 1 || window->dilations.at[i] != 1) return false;
        if (window->pads.at[i] || window->pads.at[count + i]) return false;
    }
    return window->padding == KILN_PADDING_EXPLICIT;
}

typedef struct dilation {
    const kiln_tf_node *to_batch;
    const kiln_node *conv;
    int unit_axis; /* The axis that a 1-D convolution adds to run as a 2-D one, or 0. */
} dilation;

static bool match_dilation(kiln_tf_call *c, dilation *out) {
    const kiln_tf_node *squeeze = first_source(c->node), *source = squeeze;
    bool is_1d = kiln_tf_is(squeeze, "Squeeze");
    if (is_1d) source = first_source(squeeze);
    if (!source->rule || (source->rule->emit != conv && source->rule->emit != depthwise) ||
        !source->is.values)
        return false;
    *out = (dilation){first_source(source), kiln_producer_if(source->is.values[0], KILN_OP_CONV)};
    if (!out->conv || !is_plain(out->conv)) return false;
    if (is_1d) {
        kiln_ints added, removed;
        if (!kiln_tf_is(out->to_batch, "ExpandDims") ||
            !kiln_constant_ints(value_behind(out->to_batch, 1), &added) ||
            !kiln_tf_attr_ints(squeeze->proto, "squeeze_dims", &removed) || removed.count != 1 ||
            ((added.at[0] ^ removed.at[0]) & 3) != 0 || out->conv->inputs[0]->type.rank != 4) {
            return false;
        }
        out->unit_axis = (int)(added.at[0] & 3);
        if (out->unit_axis != 1 && out->unit_axis != 2) return false;
        out->to_batch = first_source(out->to_batch);
    }
    return kiln_tf_is(out->to_batch, "SpaceToBatchND") && out->to_batch->is.values &&
           value_behind(out->to_batch, 1) == c->in[1];
}

kiln_value *kiln_tf_dilated_conv(kiln_tf_call *c) {
    dilation found;
    kiln_ints block;
    if (!match_dilation(c, &found) || !kiln_constant_ints(c->in[1], &block)) return NULL;
    kiln_conv_attrs attrs = *(const kiln_conv_attrs *)found.conv->attrs;
    if (block.count != attrs.window.strides.count - (found.unit_axis != 0)) return NULL;

    /* With no stride, cropping the result is the same as padding the input by that much less. */
    kiln_value *x = value_behind(found.to_batch, 0), *filter = found.conv->inputs[1];
    kiln_value *pads = BINARY(SUB, kiln_emit_cast(c->b, value_behind(found.to_batch, 2), KILN_I64),
                              kiln_emit_cast(c->b, c->in[2], KILN_I64));
    kiln_value *fronts = kiln_tf_pad_column(c, pads, 0), *backs = kiln_tf_pad_column(c, pads, 1);
    if (found.unit_axis) filter = kiln_emit_squeeze(c->b, filter, found.unit_axis);
    attrs.window = (kiln_window){{block.count, {1, 1, 1}}, block, {2 * block.count}};
    if (!take_pads(&attrs.window, fronts, backs, 0))
        x = kiln_tf_pad_axes(c, x, 1, block.count, fronts, backs);
    return KILN_EMIT(c->b, &kiln_op_conv, &attrs, x, filter);
}

const kiln_tf_rule kiln_tf_conv_rules[] = {
    {"Conv2D", 2, conv, 2},
    {"Conv3D", 2, conv, 3},
    {"DepthwiseConv2dNative", 2, depthwise},
    {"Conv2DBackpropInput", 3, conv_transpose, 2},
    {"Conv3DBackpropInputV2", 3, conv_transpose, 3},
    {"FusedPadConv2D", 3, fused_pad_conv, false},
    {"FusedResizeAndPadConv2D", 4, fused_pad_conv, true},
    {NULL},
};
