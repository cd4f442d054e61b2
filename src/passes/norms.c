/* Recognises layer, RMS, instance and group norms, and softmax, from their parts. */
#include <math.h>

#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rules.h"

enum { MOST_PARAMETERS = 4096 };

/* x, if `value` is that reduction of x. Accepts NULL. */
static kiln_value *reduced(const kiln_value *value, kiln_reduction reduction, kiln_ints *out_axes) {
    const kiln_node *node = kiln_producer_if(value, KILN_OP_REDUCE);
    const kiln_reduce_attrs *attrs = node ? node->attrs : NULL;
    if (!attrs || attrs->reduction != reduction) return NULL;
    *out_axes = attrs->axes;
    return node->inputs[0];
}

static bool is_reduction_of(const kiln_value *value, kiln_reduction reduction, const kiln_value *x,
                            const kiln_ints *axes) {
    kiln_ints actual;
    return x && reduced(value, reduction, &actual) == x && kiln_perm_equal(&actual, axes);
}

/* x, if `value` is x * x. Accepts NULL. */
static kiln_value *squared(const kiln_value *value) {
    const kiln_node *mul = kiln_producer_if_fn(value, KILN_FN_MUL);
    return mul && mul->inputs[0] == mul->inputs[1] ? mul->inputs[0] : NULL;
}

/* x, if `value` is x minus that reduction of x. Accepts NULL. */
static kiln_value *lessened_by(const kiln_value *value, kiln_reduction reduction,
                               const kiln_ints *axes) {
    const kiln_node *sub = kiln_producer_if_fn(value, KILN_FN_SUB);
    return sub && is_reduction_of(sub->inputs[1], reduction, sub->inputs[0], axes) ? sub->inputs[0]
                                                                                   : NULL;
}

typedef struct moments {
    kiln_value *x;
    kiln_norm_attrs attrs;
} moments;

/* mean(y^2) or mean(y^2) - mean(y)^2, where y is x or x - mean(x). */
static bool read_variance(const kiln_value *variance, moments *out) {
    kiln_ints *axes = &out->attrs.axes;
    const kiln_node *relu = kiln_producer_if_fn(variance, KILN_FN_RELU);
    if (relu) variance = relu->inputs[0];
    const kiln_node *sub = kiln_producer_if_fn(variance, KILN_FN_SUB);
    out->x = squared(reduced(sub ? sub->inputs[0] : variance, KILN_REDUCE_MEAN, axes));
    if (sub && !is_reduction_of(squared(sub->inputs[1]), KILN_REDUCE_MEAN, out->x, axes)) {
        return false;
    }
    kiln_value *source = lessened_by(out->x, KILN_REDUCE_MEAN, axes);
    out->attrs.rms = !sub && !source;
    if (source) out->x = source;
    return out->x != NULL;
}

/* True if `value` is `root_fn` of a variance plus epsilon. */
static bool read_deviation(const kiln_value *value, kiln_fn root_fn, moments *out) {
    const kiln_node *root = kiln_producer_if_fn(value, root_fn);
    if (!root || value->type.dtype == KILN_F64) return false;
    double epsilon = 0;
    const kiln_value *variance = kiln_unshifted(root->inputs[0], &epsilon);
    *out = (moments){.attrs.epsilon = (float)epsilon};
    return epsilon >= 0 && epsilon < INFINITY &&
           read_variance(variance ? variance : root->inputs[0], out);
}

static bool is_numerator(const kiln_value *value, const moments *m) {
    return (m->attrs.rms ? value : lessened_by(value, KILN_REDUCE_MEAN, &m->attrs.axes)) == m->x;
}

/* The other factor of `value`, if it is a product with a constant, which *scale then gets. */
static const kiln_value *without_scale(const kiln_value *value, kiln_value **scale) {
    const kiln_node *mul = kiln_producer_if_fn(value, KILN_FN_MUL);
    if (*scale || !mul || !kiln_is_constant(mul->inputs[1])) return value;
    *scale = mul->inputs[1];
    return mul->inputs[0];
}

static bool fits(const kiln_value *operand, const kiln_value *x) {
    return !operand || kiln_broadcasts_into(&operand->type, &x->type);
}

/* centred / deviation or centred * (1 / deviation), with a scale on either. */
static kiln_value *norm_from_quotient(kiln_builder *b, const kiln_value *top,
                                      const kiln_value *factor, kiln_fn root_fn) {
    kiln_value *scale = NULL;
    moments m;
    if (root_fn == KILN_FN_RSQRT) factor = without_scale(factor, &scale);
    if (!read_deviation(factor, root_fn, &m)) return NULL;
    if (!is_numerator(top, &m) && !is_numerator(without_scale(top, &scale), &m)) return NULL;
    return fits(scale, m.x) ? KILN_EMIT(b, &kiln_op_norm, &m.attrs, m.x, scale) : NULL;
}

/* TensorFlow's x * f + (bias - mean * f), where f = scale / deviation. */
static kiln_value *norm_from_sum(kiln_builder *b, const kiln_value *first,
                                 const kiln_value *second) {
    const kiln_node *product = kiln_producer_if_fn(first, KILN_FN_MUL);
    const kiln_node *offset = kiln_producer_if_fn(second, KILN_FN_SUB);
    const kiln_node *shift = offset ? kiln_producer_if_fn(offset->inputs[1], KILN_FN_MUL) : NULL;
    for (int i = 0; i < 2 && product && shift; i++) {
        kiln_value *factor = product->inputs[i], *scale = NULL, *bias = offset->inputs[0];
        moments m;
        if (!read_deviation(without_scale(factor, &scale), KILN_FN_RSQRT, &m)) continue;
        if (m.attrs.rms || product->inputs[1 - i] != m.x) continue;
        if (shift->inputs[0] != factor && shift->inputs[1] != factor) continue;
        const kiln_value *mean = kiln_other_operand(shift, factor);
        if (!is_reduction_of(mean, KILN_REDUCE_MEAN, m.x, &m.attrs.axes)) continue;
        if (!fits(scale, m.x) || !fits(bias, m.x)) continue;
        return KILN_EMIT(b, &kiln_op_norm, &m.attrs, m.x, scale, bias);
    }
    return NULL;
}

static kiln_value *recognised_norm(kiln_builder *b, kiln_fn fn, const kiln_value *x,
                                   const kiln_value *y) {
    if (fn == KILN_FN_ADD) return norm_from_sum(b, x, y);
    return norm_from_quotient(b, x, y, fn == KILN_FN_DIV ? KILN_FN_SQRT : KILN_FN_RSQRT);
}

static kiln_error *recognise_norm(kiln_patch *patch, kiln_node *root) {
    kiln_fn fn = kiln_fn_of(root);
    if (fn != KILN_FN_DIV && fn != KILN_FN_MUL && fn != KILN_FN_ADD) return NULL;
    kiln_value *norm = recognised_norm(patch->builder, fn, root->inputs[0], root->inputs[1]);
    if (!norm && fn != KILN_FN_DIV) {
        norm = recognised_norm(patch->builder, fn, root->inputs[1], root->inputs[0]);
    }
    return kiln_replace_root(patch, root, norm);
}

const kiln_rule kiln_rule_recognise_norm = {"recognise-norm", KILN_OP_ELEMENTWISE, recognise_norm};

/* Combining is free where the result is no larger than the larger of the two. */
static bool combines_freely(const kiln_value *a, const kiln_value *b) {
    return !a ||
           (kiln_is_constant(a) && a->type.dtype == b->type.dtype &&
            (kiln_broadcasts_into(&a->type, &b->type) || kiln_broadcasts_into(&b->type, &a->type)));
}

/* A product or sum with a constant becomes part of the Norm before it. */
static kiln_error *absorb_norm_affine(kiln_patch *patch, kiln_node *node) {
    kiln_fn fn = kiln_fn_of(node);
    const kiln_node *norm = kiln_producer_if(node->inputs[0], KILN_OP_NORM);
    if (!norm || (fn != KILN_FN_MUL && fn != KILN_FN_ADD)) return NULL;
    kiln_value *operand = node->inputs[1], *scale = norm->inputs[1], *bias = norm->inputs[2];
    if (kiln_next_in_chain(node->inputs[0]) != node || !kiln_is_constant(operand)) return NULL;
    if (!fits(operand, node->inputs[0]) || !combines_freely(bias, operand)) return NULL;
    if (fn == KILN_FN_MUL && !combines_freely(scale, operand)) return NULL;
    /* A table such as a position embedding would cost the kernels their one row of parameters. */
    bool is_vector = kiln_varying_axis(&operand->type, operand->type.rank) != KILN_SEVERAL_AXES;
    if (!is_vector && kiln_type_count(&operand->type) > MOST_PARAMETERS) return NULL;

    kiln_builder *b = patch->builder;
    if (fn == KILN_FN_MUL) scale = scale ? kiln_emit_binary(b, fn, scale, operand) : operand;
    if (bias || fn == KILN_FN_ADD) bias = bias ? kiln_emit_binary(b, fn, bias, operand) : operand;
    return kiln_replace_root(
        patch, node, KILN_EMIT(b, &kiln_op_norm, norm->attrs, norm->inputs[0], scale, bias));
}

const kiln_rule kiln_rule_absorb_norm_affine = {"absorb-norm-affine", KILN_OP_ELEMENTWISE,
                                                absorb_norm_affine};

/* A scale of ones and a bias of zeroes do nothing. */
static kiln_error *drop_idle_norm_operands(kiln_patch *patch, kiln_node *norm) {
    kiln_value *scale = norm->inputs[1], *bias = norm->inputs[2];
    double element;
    if (kiln_is_uniform(scale, &element) && element == 1) scale = NULL;
    if (kiln_is_uniform(bias, &element) && element == 0) bias = NULL;
    if (scale == norm->inputs[1] && bias == norm->inputs[2]) return NULL;
    return kiln_replace_root(
        patch, norm,
        KILN_EMIT(patch->builder, &kiln_op_norm, norm->attrs, norm->inputs[0], scale, bias));
}

const kiln_rule kiln_rule_drop_idle_norm_operands = {"drop-idle-norm-operands", KILN_OP_NORM,
                                                     drop_idle_norm_operands};

/* Exporters spell a group norm as a norm over the last axis of x[N, C, ...] seen as [N, G, -1].
 * Over [N, G, C / G, ...] instead, it works in any layout and can take a scale for each channel. */
static kiln_error *unflatten_group_norm(kiln_patch *patch, kiln_node *norm) {
    const kiln_node *reshape = kiln_producer_if(norm->inputs[0], KILN_OP_RESHAPE);
    kiln_norm_attrs attrs = *(const kiln_norm_attrs *)norm->attrs;
    const kiln_type *flat = &norm->inputs[0]->type;
    if (!reshape || norm->inputs[1] || norm->inputs[2] || flat->rank != 3) return NULL;
    if (attrs.axes.count != 1 || attrs.axes.at[0] != 2) return NULL;
    kiln_value *x = reshape->inputs[0];
    if (x->type.rank < 3 || x->type.rank == KILN_MAX_RANK) return NULL;
    kiln_dim groups = flat->dims[1], channels = x->type.dims[1];
    if (!kiln_dim_equal(flat->dims[0], x->type.dims[0]) || !kiln_dim_is_constant(groups) ||
        !kiln_dim_is_constant(channels) || groups.value < 1 || channels.value % groups.value) {
        return NULL;
    }
    const kiln_node *back = kiln_next_in_chain(norm->outputs[0]);
    if (!back || back->op->id != KILN_OP_RESHAPE ||
        !kiln_type_same_shape(&back->outputs[0]->type, &x->type)) {
        return NULL;
    }
    kiln_builder *b = patch->builder;
    kiln_dim split[] = {groups, kiln_dim_of(channels.value / groups.value)};
    attrs.axes.count = x->type.rank - 1;
    for (int i = 0; i < attrs.axes.count; i++) attrs.axes.at[i] = i + 2;
    kiln_value *result =
        KILN_EMIT(b, &kiln_op_norm, &attrs, kiln_emit_splice_dims(b, x, 1, 1, split, 2));
    return kiln_patch_replace(patch, back->outputs[0], kiln_emit_reshape_like(b, result, x));
}

const kiln_rule kiln_rule_unflatten_group_norm = {"unflatten-group-norm", KILN_OP_NORM,
                                                  unflatten_group_norm};

static bool is_tested_for_nan(const kiln_value *value) {
    KILN_EACH_USE (use, value) {
        if (kiln_fn_of(use->node) == KILN_FN_IS_NAN) return true;
    }
    return false;
}

/* exp(x) / sum(exp(x)). Unless x has lost its maximum, a masked row is 0 / 0 as written, and
 * numbers in a Softmax. That matters to a model which looks for the NaN. */
static kiln_error *recognise_softmax(kiln_patch *patch, kiln_node *root) {
    if (kiln_fn_of(root) != KILN_FN_DIV) return NULL;
    const kiln_node *power = kiln_producer_if_fn(root->inputs[0], KILN_FN_EXP);
    kiln_ints axes = {0};
    if (!power || reduced(root->inputs[1], KILN_REDUCE_SUM, &axes) != root->inputs[0]) return NULL;
    if (axes.count != 1) return NULL;
    bool is_shifted = lessened_by(power->inputs[0], KILN_REDUCE_MAX, &axes);
    if (!is_shifted && is_tested_for_nan(root->outputs[0])) return NULL;
    kiln_softmax_attrs attrs = {(int32_t)axes.at[0]};
    return kiln_replace_root(patch, root,
                             KILN_EMIT(patch->builder, &kiln_op_softmax, &attrs, power->inputs[0]));
}

const kiln_rule kiln_rule_recognise_softmax = {"recognise-softmax", KILN_OP_ELEMENTWISE,
                                               recognise_softmax};

/* softmax(x - max(x)) = softmax(x). */
static kiln_error *drop_softmax_shift(kiln_patch *patch, kiln_node *softmax) {
    kiln_ints axes = {1, {((const kiln_softmax_attrs *)softmax->attrs)->axis}};
    kiln_value *x = lessened_by(softmax->inputs[0], KILN_REDUCE_MAX, &axes);
    if (!x) return NULL;
    return kiln_replace_root(patch, softmax,
                             kiln_emit_like(patch->builder, softmax, softmax->attrs, x));
}

const kiln_rule kiln_rule_drop_softmax_shift = {"drop-softmax-shift", KILN_OP_SOFTMAX,
                                                drop_softmax_shift};
