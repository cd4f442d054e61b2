/* Rules for convolutions and pools. */
#include <math.h>

#include "passes/match.h"
#include "passes/rules.h"

enum { MAX_FOLDED_PAD = 1 << 16 };

/* If `x` is a Pad of the spatial axes with a scalar, adds its amounts to `window`. */
static bool absorb_pad(const kiln_value *x, kiln_window *window, double *out_fill) {
    const kiln_node *pad = kiln_producer_if(x, KILN_OP_PAD);
    if (!pad || window->padding != KILN_PADDING_EXPLICIT) return false;
    if (((const kiln_pad_attrs *)pad->attrs)->mode != KILN_PAD_CONSTANT) return false;
    *out_fill = 0;
    if (pad->inputs[2] && !kiln_constant_scalar(pad->inputs[2], out_fill)) return false;
    int rank = x->type.rank;
    for (int i = 0; i < 2 * rank; i++) {
        kiln_dim amount = kiln_type_element(&pad->inputs[1]->type, i);
        int axis = i % rank;
        bool is_spatial = axis > 0 && axis < rank - 1;
        if (!kiln_dim_is_constant(amount) || amount.value < 0) return false;
        if (amount.value > (is_spatial ? MAX_FOLDED_PAD : 0)) return false;
        if (is_spatial) window->pads.at[i / rank * (rank - 2) + axis - 1] += amount.value;
    }
    return true;
}

/* conv(pad(x, 0)) = conv(x) with more padding. */
static kiln_error *fold_conv_pad(kiln_patch *patch, kiln_node *conv) {
    kiln_conv_attrs attrs = *(const kiln_conv_attrs *)conv->attrs;
    double fill;
    if (!absorb_pad(conv->inputs[0], &attrs.window, &fill) || fill != 0) return NULL;
    kiln_value *x = conv->inputs[0]->producer->inputs[0];
    return kiln_replace_root(patch, conv, kiln_emit_like(patch->builder, conv, &attrs, x));
}

const kiln_rule kiln_rule_fold_conv_pad = {"fold-conv-pad", KILN_OP_CONV, fold_conv_pad};

static bool is_unpadded(const kiln_window *window) {
    for (int i = 0; i < window->pads.count; i++) {
        if (window->pads.at[i]) return false;
    }
    return window->padding == KILN_PADDING_EXPLICIT;
}

static bool is_never_negative(const kiln_value *x) {
    double low, high;
    if (kiln_producer_if(x, KILN_OP_TRANSPOSE)) x = x->producer->inputs[0];
    const kiln_node *clamp = kiln_producer_if_fn(x, KILN_FN_CLAMP);
    return kiln_producer_if_fn(x, KILN_FN_RELU) ||
           (clamp && kiln_is_scalar(clamp->inputs[1], &low) &&
            kiln_is_scalar(clamp->inputs[2], &high) && low >= 0 && high >= 0);
}

static bool every_window_meets_input(const kiln_pool_attrs *attrs) {
    for (int i = 0; i < attrs->window.pads.count; i++) {
        int axis = i % attrs->kernel.count;
        if (attrs->window.dilations.at[axis] != 1) return false;
        if (attrs->window.pads.at[i] >= attrs->kernel.at[axis]) return false;
    }
    return true;
}

/* A pool's own padding replaces zeroes that an average counts, or cells that no maximum takes. */
static kiln_error *fold_pool_pad(kiln_patch *patch, kiln_node *pool) {
    const kiln_pool_attrs *old = pool->attrs;
    kiln_pool_attrs attrs = *old;
    double fill;
    if (attrs.ceil_mode || !absorb_pad(pool->inputs[0], &attrs.window, &fill)) return NULL;
    if (!every_window_meets_input(&attrs)) return NULL;
    kiln_value *x = pool->inputs[0]->producer->inputs[0];
    if (attrs.kind == KILN_POOL_MAX) {
        if (fill != -INFINITY && !(fill <= 0 && is_never_negative(x))) return NULL;
    } else {
        if (fill != 0 || (old->kind == KILN_POOL_AVERAGE && !is_unpadded(&old->window)))
            return NULL;
        attrs.kind = KILN_POOL_AVERAGE_PADDED;
    }
    return kiln_replace_root(patch, pool, kiln_emit_like(patch->builder, pool, &attrs, x));
}

const kiln_rule kiln_rule_fold_pool_pad = {"fold-pool-pad", KILN_OP_POOL, fold_pool_pad};

/* A pool whose window is one cell does nothing, and one whose window is the input is a Reduce. */
static kiln_error *global_pool(kiln_patch *patch, kiln_node *pool) {
    const kiln_pool_attrs *attrs = pool->attrs;
    kiln_value *x = pool->inputs[0];
    if (!is_unpadded(&attrs->window) || !kiln_is_float(x->type.dtype)) return NULL;
    bool is_idle = true, is_global = true;
    kiln_ints axes = {.count = attrs->kernel.count};
    for (int i = 0; i < axes.count; i++) {
        axes.at[i] = i + 1;
        is_idle &= attrs->kernel.at[i] == 1 && attrs->window.strides.at[i] == 1;
        is_global &= kiln_dim_is(x->type.dims[i + 1], attrs->kernel.at[i]) &&
                     attrs->window.dilations.at[i] == 1;
    }
    if (is_idle) return kiln_replace_root(patch, pool, x);
    if (!is_global) return NULL;
    kiln_reduction reduction = attrs->kind == KILN_POOL_MAX ? KILN_REDUCE_MAX : KILN_REDUCE_MEAN;
    return kiln_replace_root(patch, pool,
                             kiln_emit_reduce(patch->builder, reduction, x, &axes, true));
}

const kiln_rule kiln_rule_global_pool = {"global-pool", KILN_OP_POOL, global_pool};

static bool shrinks(const kiln_node *pool) {
    const kiln_ints *strides = &((const kiln_pool_attrs *)pool->attrs)->window.strides;
    for (int i = 0; i < strides->count; i++) {
        if (strides->at[i] > 1) return true;
    }
    return false;
}

/* average(conv(x)) = conv(average(x)) for a pointwise convolution, which then has fewer cells. */
static kiln_error *pool_before_conv(kiln_patch *patch, kiln_node *pool) {
    const kiln_pool_attrs *attrs = pool->attrs;
    const kiln_node *conv = pool->inputs[0]->producer;
    if (attrs->kind == KILN_POOL_MAX || !is_unpadded(&attrs->window) || !shrinks(pool)) return NULL;
    if (!kiln_is_pointwise_conv(conv) || kiln_next_in_chain(pool->inputs[0]) != pool) return NULL;
    kiln_value *pooled = kiln_emit_like(patch->builder, pool, attrs, conv->inputs[0]);
    return kiln_replace_root(patch, pool,
                             kiln_emit_like(patch->builder, conv, conv->attrs, pooled));
}

const kiln_rule kiln_rule_pool_before_conv = {"pool-before-conv", KILN_OP_POOL, pool_before_conv};
