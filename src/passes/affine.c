/* Chains of multiplications and additions by per-channel constants, such as batch norms. They fold
 * into the weights and bias of the layer before them, or else become one of each. */
#include <math.h>
#include <stdlib.h>

#include "lower/program.h"
#include "passes/match.h"
#include "passes/rules.h"

/* The effect of the nodes between `first` and `last`: x * scale + shift along `axis`. */
typedef struct chain {
    kiln_value *first, *last;
    int axis, length;
    int64_t channels;
    double *scale, *shift;
    bool scales;
} chain;

/* The constant with which `node` scales or shifts `x` along `axis`, or NULL. */
static const kiln_value *affine_operand(const kiln_node *node, const kiln_value *x, int axis) {
    kiln_fn fn = kiln_fn_of(node);
    if (fn != KILN_FN_ADD && fn != KILN_FN_SUB && fn != KILN_FN_MUL && fn != KILN_FN_DIV) {
        return NULL;
    }
    const kiln_value *operand = kiln_other_operand(node, x);
    if (!kiln_is_constant(operand) || !kiln_broadcasts_into(&operand->type, &x->type)) return NULL;
    if (node->inputs[0] != x && (fn == KILN_FN_SUB || fn == KILN_FN_DIV)) return NULL;
    int varying = kiln_varying_axis(&operand->type, x->type.rank);
    if (varying != KILN_NO_AXIS && varying != axis) return NULL;
    /* Infinities would turn into NaN, and huge terms, as masks have, would swallow the bias. */
    kiln_view view = kiln_constant_view(operand);
    double largest = 0;
    for (int64_t i = 0; i < kiln_shape_count(&view.shape); i++) {
        double element = kiln_load_float(view.dtype, view.data, i);
        double size = fabs(fn == KILN_FN_DIV ? 1 / element : element);
        if (!(size < 1e6)) return NULL;
        largest = fmax(largest, size);
    }
    /* A tiny layer scale, as ConvNeXt starts with, would take weights out of float16's range. */
    bool shrinks = (fn == KILN_FN_MUL || fn == KILN_FN_DIV) && largest > 0 && largest < 1e-3;
    return shrinks ? NULL : operand;
}

static void append(chain *c, const kiln_node *node, const kiln_value *operand) {
    kiln_fn fn = kiln_fn_of(node);
    kiln_view view = kiln_constant_view(operand);
    int64_t step = kiln_shape_count(&view.shape) > 1;
    for (int64_t i = 0; i < c->channels; i++) {
        double element = kiln_load_float(view.dtype, view.data, i * step);
        if (fn == KILN_FN_ADD || fn == KILN_FN_SUB) {
            c->shift[i] += fn == KILN_FN_ADD ? element : -element;
        } else {
            c->scale[i] *= fn == KILN_FN_MUL ? element : 1 / element;
            c->shift[i] *= fn == KILN_FN_MUL ? element : 1 / element;
        }
    }
    c->scales |= fn == KILN_FN_MUL || fn == KILN_FN_DIV;
    c->last = node->outputs[0];
    c->length++;
}

/* The caller frees `out->scale`. */
static kiln_error *begin_chain(kiln_value *x, int axis, chain *out) {
    int64_t channels = x->type.dims[axis].value;
    double *numbers = calloc(2 * (size_t)channels, sizeof(double));
    if (!numbers) return kiln_out_of_memory();
    *out = (chain){x, x, axis, 0, channels, numbers, numbers + channels, false};
    for (int64_t i = 0; i < channels; i++) out->scale[i] = 1;
    return NULL;
}

static bool can_append(const kiln_node *node, const kiln_value *x, int axis, bool may_scale) {
    kiln_fn fn = kiln_fn_of(node);
    return (may_scale || fn == KILN_FN_ADD || fn == KILN_FN_SUB) && affine_operand(node, x, axis);
}

static void follow_chain(chain *c, const kiln_node *node, bool may_scale) {
    while (can_append(node, c->last, c->axis, may_scale)) {
        append(c, node, kiln_other_operand(node, c->last));
        node = kiln_next_in_chain(c->last);
    }
}

/* One number for each channel, followed by `trailing` axes of size 1. */
static kiln_value *emit_channels(kiln_builder *b, const chain *c, const double *numbers,
                                 kiln_dtype dtype, int trailing) {
    kiln_view view = {dtype, {.rank = 1 + trailing, .dims = {c->channels}}};
    for (int i = 1; i <= trailing; i++) view.shape.dims[i] = 1;
    view.data = kiln_aligned_alloc(kiln_view_size(&view));
    if (!view.data) return kiln_builder_fail(b, kiln_out_of_memory());
    for (int64_t i = 0; i < c->channels; i++) kiln_store_float(dtype, view.data, i, numbers[i]);
    return kiln_emit_constant(b, &view, KILN_TAKE);
}

static void scale_run(const kiln_view *from, void *to, int64_t begin, int64_t end, double factor) {
    if (from->dtype == KILN_F32) {
        const float *source = from->data;
        for (int64_t i = begin; i < end; i++) ((float *)to)[i] = (float)(source[i] * factor);
        return;
    }
    for (int64_t i = begin; i < end; i++) {
        kiln_store_float(from->dtype, to, i, kiln_load_float(from->dtype, from->data, i) * factor);
    }
}

static kiln_value *emit_scaled(kiln_builder *b, const kiln_value *weights, int axis,
                               const chain *c) {
    kiln_view from = kiln_constant_view(weights), to = from;
    to.data = kiln_aligned_alloc(kiln_view_size(&from));
    if (!to.data) return kiln_builder_fail(b, kiln_out_of_memory());
    int64_t outer = kiln_shape_product(&from.shape, 0, axis), at = 0;
    int64_t run = kiln_shape_product(&from.shape, axis + 1, from.shape.rank);
    for (int64_t o = 0; o < outer; o++) {
        for (int64_t i = 0; i < c->channels; i++, at += run) {
            scale_run(&from, to.data, at, at + run, c->scale[i]);
        }
    }
    return kiln_emit_constant(b, &to, KILN_TAKE);
}

static int output_channel_axis(const kiln_node *layer) {
    if (layer->op->id != KILN_OP_MATMUL) return 0;
    bool is_transposed = ((const kiln_matmul_attrs *)layer->attrs)->transpose_b;
    return layer->inputs[1]->type.rank - (is_transposed ? 2 : 1);
}

static kiln_value *emit_folded(kiln_builder *b, const kiln_node *layer, chain *c) {
    kiln_value *weights = layer->inputs[1];
    bool has_bias = false;
    for (int64_t i = 0; i < c->channels; i++) {
        if (layer->inputs[2]) {
            kiln_view old = kiln_constant_view(layer->inputs[2]);
            c->shift[i] += kiln_load_float(old.dtype, old.data, i) * c->scale[i];
        }
        has_bias |= c->shift[i] != 0;
    }
    if (c->scales) weights = emit_scaled(b, weights, output_channel_axis(layer), c);
    kiln_dtype dtype = c->first->type.dtype == KILN_F64 ? KILN_F64 : KILN_F32;
    kiln_value *bias = has_bias ? emit_channels(b, c, c->shift, dtype, 0) : NULL;
    return KILN_EMIT(b, layer->op, layer->attrs, layer->inputs[0], weights, bias);
}

static bool has_channels(const kiln_value *x, int axis) {
    kiln_dim size = x->type.dims[axis];
    return kiln_is_float(x->type.dtype) && kiln_dim_is_constant(size) && size.value > 0;
}

/* (x w + bias) * scale + shift = x (w * scale) + (bias * scale + shift). A weight that has other
 * users takes no scale, which is left for the epilogue. */
static kiln_error *fold_affine(kiln_patch *patch, kiln_node *layer) {
    if (!kiln_epilogue_of(layer)) return NULL;
    kiln_value *result = layer->outputs[0];
    int axis = result->type.rank - 1;
    const kiln_node *next = kiln_next_in_chain(result);
    const kiln_value *weights = layer->inputs[1];
    if (!has_channels(result, axis) || kiln_fn_of(next) == KILN_FN_COUNT) return NULL;
    if (layer->inputs[2] && !kiln_is_constant(layer->inputs[2])) return NULL;
    /* A product of two activations may be attention's, whose mask must stay recognisable. */
    if (layer->op->id == KILN_OP_MATMUL && weights->type.rank > 2) return NULL;
    bool may_scale = kiln_is_private_constant(weights) && kiln_dtype_size(weights->type.dtype) >= 4;
    if (!can_append(next, result, axis, may_scale)) return NULL;

    chain c;
    KILN_TRY(begin_chain(result, axis, &c));
    follow_chain(&c, next, may_scale);
    kiln_value *folded = emit_folded(patch->builder, layer, &c);
    free(c.scale);
    return kiln_patch_replace(patch, c.last, folded);
}

const kiln_rule kiln_rule_fold_affine = {"fold-affine", KILN_ANY_OP, fold_affine};

static kiln_value *emit_merged(kiln_builder *b, const chain *c) {
    kiln_value *x = c->first;
    int trailing = x->type.rank - 1 - c->axis;
    if (c->scales) {
        kiln_value *scale = emit_channels(b, c, c->scale, x->type.dtype, trailing);
        x = kiln_emit_binary(b, KILN_FN_MUL, x, scale);
    }
    kiln_value *shift = emit_channels(b, c, c->shift, x->type.dtype, trailing);
    return kiln_emit_binary(b, KILN_FN_ADD, x, shift);
}

/* Three or more steps become x * scale + shift. Steps with scalars only are left as they are, since
 * a model may count on how they round. */
static kiln_error *merge_affine(kiln_patch *patch, kiln_node *node) {
    kiln_value *x = node->inputs[0];
    if (!kiln_is_constant(node->inputs[1]) || kiln_is_constant(x)) return NULL;
    int axis = kiln_varying_axis(&node->inputs[1]->type, x->type.rank);
    if (axis < 0 || x->type.dtype != KILN_F32 || !has_channels(x, axis)) return NULL;
    if (!can_append(node, x, axis, true)) return NULL;

    chain c;
    KILN_TRY(begin_chain(x, axis, &c));
    follow_chain(&c, node, true);
    kiln_value *merged = c.length > 2 ? emit_merged(patch->builder, &c) : NULL;
    free(c.scale);
    return merged ? kiln_patch_replace(patch, c.last, merged) : NULL;
}

const kiln_rule kiln_rule_merge_affine = {"merge-affine", KILN_OP_ELEMENTWISE, merge_affine};
