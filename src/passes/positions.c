#include "passes/positions.h"

#include "passes/match.h"
#include "passes/rules.h"

enum { MOST_LEVELS = 10, MOST_ELEMENTS_READ = 1 << 16 };

static bool read_ramp(const kiln_value *value, int levels, kiln_ramp *out);

static bool is_flat(const kiln_ramp *ramp) {
    for (int i = 0; i < KILN_MAX_RANK; i++) {
        if (!kiln_dim_is(ramp->steps[i], 0)) return false;
    }
    return true;
}

static kiln_ramp plus_multiple(kiln_ramp a, const kiln_ramp *b, kiln_dim factor) {
    a.offset = kiln_dim_add(a.offset, kiln_dim_mul(b->offset, factor));
    for (int i = 0; i < KILN_MAX_RANK; i++) {
        a.steps[i] = kiln_dim_add(a.steps[i], kiln_dim_mul(b->steps[i], factor));
    }
    return a;
}

/* `operand` as it is broadcast to `result`. A size that may or may not be 1 spoils a step. */
static bool read_operand(const kiln_value *operand, const kiln_type *result, int levels,
                         kiln_ramp *out) {
    kiln_ramp own;
    if (!read_ramp(operand, levels, &own)) return false;
    *out = (kiln_ramp){own.offset};
    for (int i = 0, at = result->rank - operand->type.rank; i < operand->type.rank; i++, at++) {
        if (kiln_dim_is(own.steps[i], 0)) continue;
        if (!kiln_dim_equal(operand->type.dims[i], result->dims[at])) return false;
        out->steps[at] = own.steps[i];
    }
    return true;
}

static bool read_constant(const kiln_value *constant, kiln_ramp *out) {
    kiln_view view = kiln_constant_view(constant);
    int64_t count = kiln_shape_count(&view.shape);
    int axis = kiln_varying_axis(&constant->type, constant->type.rank);
    if (axis < 0 || count < 2 || count > MOST_ELEMENTS_READ) return false;
    int64_t first = kiln_load_int(view.dtype, view.data, 0), step, element = first;
    if (__builtin_sub_overflow(kiln_load_int(view.dtype, view.data, 1), first, &step)) return false;
    for (int64_t i = 1; i < count; i++) {
        if (__builtin_add_overflow(element, step, &element)) return false;
        if (kiln_load_int(view.dtype, view.data, i) != element) return false;
    }
    out->offset = kiln_dim_of(first);
    out->steps[axis] = kiln_dim_of(step);
    return true;
}

/* Only axes of size 1 may come or go. */
static bool read_reshape(const kiln_node *node, int levels, kiln_ramp *out) {
    const kiln_type *from = &node->inputs[0]->type, *to = &node->outputs[0]->type;
    kiln_ramp own;
    if (!read_ramp(node->inputs[0], levels, &own)) return false;
    out->offset = own.offset;
    for (int i = 0, j = 0;; i++, j++) {
        while (i < from->rank && kiln_dim_is(from->dims[i], 1)) i++;
        while (j < to->rank && kiln_dim_is(to->dims[j], 1)) j++;
        if (i == from->rank || j == to->rank) return i == from->rank && j == to->rank;
        if (!kiln_dim_equal(from->dims[i], to->dims[j])) return false;
        out->steps[j] = own.steps[i];
    }
}

static bool read_arithmetic(const kiln_node *node, int levels, kiln_ramp *out) {
    kiln_fn fn = kiln_fn_of(node);
    const kiln_type *type = &node->outputs[0]->type;
    kiln_ramp a, b;
    if (fn == KILN_FN_CAST) return read_ramp(node->inputs[0], levels, out);
    if (fn != KILN_FN_ADD && fn != KILN_FN_SUB && fn != KILN_FN_MUL) return false;
    if (!read_operand(node->inputs[0], type, levels, &a)) return false;
    if (!read_operand(node->inputs[1], type, levels, &b)) return false;
    if (fn != KILN_FN_MUL) {
        *out = plus_multiple(a, &b, kiln_dim_of(fn == KILN_FN_ADD ? 1 : -1));
        return true;
    }
    *out = is_flat(&b) ? plus_multiple(*out, &a, b.offset) : plus_multiple(*out, &b, a.offset);
    return is_flat(&a) || is_flat(&b);
}

/* Positions are taken to fit their integer type, as sizes are. */
static bool read_ramp(const kiln_value *value, int levels, kiln_ramp *out) {
    const kiln_node *node = value->producer;
    *out = (kiln_ramp){0};
    if (!levels-- || (value->type.dtype != KILN_I64 && value->type.dtype != KILN_I32)) return false;
    if (kiln_type_count(&value->type) == 1) {
        out->offset = kiln_type_element(&value->type, 0);
        return !kiln_dim_is_unknown(out->offset);
    }
    if (!node) return kiln_is_constant(value) && read_constant(value, out);
    switch (node->op->id) {
    case KILN_OP_IOTA: out->steps[0] = kiln_dim_of(1); return true;
    case KILN_OP_RESHAPE: return read_reshape(node, levels, out);
    case KILN_OP_EXPAND: return read_operand(node->inputs[0], &value->type, levels, out);
    default: return read_arithmetic(node, levels, out);
    }
}

bool kiln_read_comparison(const kiln_value *condition, kiln_ramp *out) {
    const kiln_node *node = condition->producer;
    kiln_fn fn = kiln_fn_of(node);
    kiln_ramp lesser, greater;
    if (fn != KILN_FN_LESS && fn != KILN_FN_LESS_EQUAL) return false;
    if (!read_operand(node->inputs[0], &condition->type, MOST_LEVELS, &lesser)) return false;
    if (!read_operand(node->inputs[1], &condition->type, MOST_LEVELS, &greater)) return false;
    *out = plus_multiple(greater, &lesser, kiln_dim_of(-1));
    if (fn == KILN_FN_LESS) out->offset = kiln_dim_sub(out->offset, kiln_dim_of(1));
    return true;
}

/* A comparison of positions may have one answer, such as that an index is not negative. */
static kiln_error *decide_comparison(kiln_patch *patch, kiln_node *node) {
    const kiln_value *result = node->outputs[0];
    const kiln_dim zero = kiln_dim_of(0);
    kiln_ramp margin;
    if (!kiln_read_comparison(result, &margin) || !kiln_shape_is_foreseen(result)) return NULL;
    bool always = kiln_dim_less_equal(zero, margin.offset),
         never = kiln_dim_less(margin.offset, zero);
    for (int i = 0; i < result->type.rank; i++) {
        always &= kiln_dim_less_equal(zero, margin.steps[i]);
        never &= kiln_dim_less_equal(margin.steps[i], zero);
    }
    if (!always && !never) return NULL;
    kiln_builder *b = patch->builder;
    kiln_value *answer = kiln_emit_scalar(b, KILN_BOOL, always);
    return kiln_replace_root(
        patch, node, KILN_EMIT(b, &kiln_op_expand, NULL, answer, kiln_emit_shape(b, result)));
}

const kiln_rule kiln_rule_decide_comparison = {"decide-comparison", KILN_OP_ELEMENTWISE,
                                               decide_comparison};

/* A Gather of every row in order is a reshape. */
static kiln_error *gather_to_reshape(kiln_patch *patch, kiln_node *gather) {
    const kiln_gather_attrs *attrs = gather->attrs;
    const kiln_type *indices = &gather->inputs[1]->type;
    kiln_value *x = gather->inputs[0];
    kiln_dim count = kiln_dim_of(1);
    kiln_ramp ramp;
    if (attrs->batch_dims || !read_ramp(gather->inputs[1], MOST_LEVELS, &ramp)) return NULL;
    for (int i = indices->rank; i-- > 0; count = kiln_dim_mul(count, indices->dims[i])) {
        if (!kiln_dim_is(indices->dims[i], 1) && !kiln_dim_equal(ramp.steps[i], count)) return NULL;
    }
    if (!kiln_dim_is(ramp.offset, 0) || !kiln_dim_equal(count, x->type.dims[attrs->axis]))
        return NULL;
    return kiln_replace_root(patch, gather,
                             kiln_emit_reshape_like(patch->builder, x, gather->outputs[0]));
}

const kiln_rule kiln_rule_gather_to_reshape = {"gather-to-reshape", KILN_OP_GATHER,
                                               gather_to_reshape};
