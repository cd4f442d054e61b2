/* Identities of the operators that only move data, other than Transpose and Concat. */
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rules.h"

static bool has_unit_steps(const kiln_node *slice) {
    double step;
    return kiln_is_uniform(slice->inputs[3], &step) && step == 1;
}

/* True if the node gives its first input unchanged whenever it keeps its shape. */
static bool is_idle_at_same_shape(const kiln_node *node) {
    double amount;
    switch (node->op->id) {
    case KILN_OP_RESHAPE:
    case KILN_OP_EXPAND:
    case KILN_OP_REDUCE: return true;
    case KILN_OP_SLICE: return has_unit_steps(node);
    case KILN_OP_PAD: return kiln_is_uniform(node->inputs[1], &amount) && amount == 0;
    default: return false;
    }
}

static kiln_error *drop_idle_move(kiln_patch *patch, kiln_node *node) {
    if (!is_idle_at_same_shape(node)) return NULL;
    if (!kiln_type_same_shape(&node->inputs[0]->type, &node->outputs[0]->type)) return NULL;
    return kiln_replace_root(patch, node, node->inputs[0]);
}

const kiln_rule kiln_rule_drop_idle_move = {"drop-idle-move", KILN_ANY_OP, drop_idle_move};

/* reshape(reshape(x)) = reshape(x). */
static kiln_error *merge_reshapes(kiln_patch *patch, kiln_node *outer) {
    const kiln_node *inner = kiln_producer_if(outer->inputs[0], KILN_OP_RESHAPE);
    if (!inner) return NULL;
    kiln_value *x = inner->inputs[0];
    /* What a size of -1 means for an empty tensor depends on the input's shape. */
    return kiln_replace_root(patch, outer,
                             kiln_shape_is_foreseen(outer->outputs[0])
                                 ? kiln_emit_reshape_like(patch->builder, x, outer->outputs[0])
                                 : kiln_emit_like(patch->builder, outer, NULL, x));
}

const kiln_rule kiln_rule_merge_reshapes = {"merge-reshapes", KILN_OP_RESHAPE, merge_reshapes};

static kiln_value *emit_range_of(kiln_builder *b, kiln_value *x, kiln_range range, int64_t shift) {
    return kiln_emit_slice(b, x, range.axis, kiln_dim_of(range.begin + shift),
                           kiln_dim_of(range.end + shift));
}

/* The range as a slice of the one part of `concat` that holds it, or NULL. */
static kiln_value *slice_of_part(kiln_builder *b, const kiln_node *concat, kiln_range range) {
    int64_t offset = 0;
    for (int i = 0; i < concat->input_count && offset <= range.begin; i++) {
        kiln_dim size = concat->inputs[i]->type.dims[range.axis];
        if (!kiln_dim_is_constant(size)) return NULL;
        if (range.end <= offset + size.value) {
            return emit_range_of(b, concat->inputs[i], range, -offset);
        }
        offset += size.value;
    }
    return NULL;
}

/* The Slice without the axes that it takes whole, or NULL if there are none or nothing else. */
static kiln_value *without_whole_axes(kiln_builder *b, const kiln_node *slice) {
    const kiln_ints *axes = &((const kiln_slice_attrs *)slice->attrs)->axes;
    kiln_value *x = slice->inputs[0];
    kiln_slice_attrs attrs = {0};
    int64_t kept[KILN_MAX_RANK];
    for (int i = 0; i < axes->count; i++) {
        int64_t axis = axes->at[i];
        if (kiln_dim_is(kiln_type_element(&slice->inputs[3]->type, i), 1) &&
            kiln_dim_equal(x->type.dims[axis], slice->outputs[0]->type.dims[axis])) {
            continue;
        }
        kept[attrs.axes.count] = i;
        attrs.axes.at[attrs.axes.count++] = axis;
    }
    if (attrs.axes.count == 0 || attrs.axes.count == axes->count) return NULL;
    kiln_value *places = kiln_emit_ints(b, kept, attrs.axes.count), *inputs[4] = {x};
    for (int i = 1; i < 4; i++) inputs[i] = kiln_emit_gather(b, slice->inputs[i], places, 0);
    return kiln_emit(b, &kiln_op_slice, &attrs, inputs, 4);
}

/* A slice of a slice is one slice, and a slice of a Concat may need only one part. */
static kiln_error *simplify_slice(kiln_patch *patch, kiln_node *slice) {
    kiln_builder *b = patch->builder;
    kiln_range range, inner;
    if (!kiln_slice_range(slice, &range)) {
        return kiln_replace_root(patch, slice, without_whole_axes(b, slice));
    }
    const kiln_node *source = slice->inputs[0]->producer;
    if (kiln_slice_range(source, &inner) && inner.axis == range.axis) {
        return kiln_replace_root(patch, slice,
                                 emit_range_of(b, source->inputs[0], range, inner.begin));
    }
    if (!source || source->op->id != KILN_OP_CONCAT) return NULL;
    if (((const kiln_axis_attrs *)source->attrs)->axis != range.axis) return NULL;
    return kiln_replace_root(patch, slice, slice_of_part(b, source, range));
}

const kiln_rule kiln_rule_simplify_slice = {"simplify-slice", KILN_OP_SLICE, simplify_slice};

/* Slices of different axes are one Slice. */
static kiln_error *merge_slices(kiln_patch *patch, kiln_node *outer) {
    const kiln_node *inner = kiln_producer_if(outer->inputs[0], KILN_OP_SLICE);
    if (!inner || kiln_next_in_chain(outer->inputs[0]) != outer) return NULL;
    kiln_slice_attrs attrs = *(const kiln_slice_attrs *)inner->attrs;
    const kiln_ints *added = &((const kiln_slice_attrs *)outer->attrs)->axes;
    for (int i = 0; i < added->count; i++) {
        for (int j = 0; j < attrs.axes.count; j++) {
            if (attrs.axes.at[j] == added->at[i]) return NULL;
        }
        attrs.axes.at[attrs.axes.count++] = added->at[i];
    }
    kiln_value *inputs[4] = {inner->inputs[0]};
    for (int i = 1; i < 4; i++) {
        kiln_value *bounds[] = {inner->inputs[i], outer->inputs[i]};
        if (!kiln_is_constant(bounds[0]) || !kiln_is_constant(bounds[1])) return NULL;
        if (bounds[0]->type.dtype != bounds[1]->type.dtype) return NULL;
        inputs[i] = kiln_emit_concat(patch->builder, bounds, 2, 0);
    }
    return kiln_replace_root(patch, outer, kiln_emit(patch->builder, outer->op, &attrs, inputs, 4));
}

const kiln_rule kiln_rule_merge_slices = {"merge-slices", KILN_OP_SLICE, merge_slices};

/* x[i] = reshape(x[i:i+1]) for a constant i that is in range. */
static kiln_error *gather_to_slice(kiln_patch *patch, kiln_node *gather) {
    const kiln_gather_attrs *attrs = gather->attrs;
    kiln_value *x = gather->inputs[0];
    kiln_dim size = x->type.dims[attrs->axis];
    double index;
    if (attrs->batch_dims || kiln_type_tracks_contents(&x->type)) return NULL;
    if (!kiln_constant_scalar(gather->inputs[1], &index) || !kiln_dim_is_constant(size))
        return NULL;
    if (index < 0) index += (double)size.value;
    if (index < 0 || index >= (double)size.value) return NULL;
    kiln_value *slice =
        emit_range_of(patch->builder, x, (kiln_range){attrs->axis, 0, 1}, (int64_t)index);
    return kiln_replace_root(patch, gather,
                             kiln_emit_reshape_like(patch->builder, slice, gather->outputs[0]));
}

const kiln_rule kiln_rule_gather_to_slice = {"gather-to-slice", KILN_OP_GATHER, gather_to_slice};

/* The shape in which a constant acts on `before` as it did on `after`, its reshaped form. */
static bool shape_before_reshape(const kiln_value *operand, const kiln_type *after,
                                 const kiln_type *before, kiln_type *out) {
    if (!kiln_is_constant(operand) || !kiln_broadcasts_into(&operand->type, after)) return false;
    int axis = kiln_varying_axis(&operand->type, after->rank), begin, end;
    *out = (kiln_type){0};
    if (axis == KILN_NO_AXIS) return true;
    if (axis < 0 || !kiln_axis_through_reshape(after, axis, before, &begin, &end)) return false;
    for (int i = begin; i < before->rank; i++) {
        out->dims[out->rank++] = i < end ? before->dims[i] : kiln_dim_of(1);
    }
    return kiln_type_count(out) == kiln_type_count(&operand->type);
}

static bool can_absorb_arithmetic(const kiln_node *node) {
    int id = node ? node->op->id : 0;
    return id == KILN_OP_CONV || id == KILN_OP_CONV_TRANSPOSE || id == KILN_OP_MATMUL ||
           id == KILN_OP_NORM || id == KILN_OP_ELEMENTWISE || id == KILN_OP_TRANSPOSE;
}

/* f(reshape(x), constants) = reshape(f(x, constants)), which brings f to x's producer. */
static kiln_error *compute_before_reshape(kiln_patch *patch, kiln_node *node) {
    const kiln_value *after = node->inputs[0];
    const kiln_node *reshape = kiln_producer_if(after, KILN_OP_RESHAPE);
    if (!reshape || kiln_next_in_chain(after) != node) return NULL;
    kiln_value *inputs[3] = {reshape->inputs[0]};
    if (kiln_next_in_chain(inputs[0]) != reshape || !can_absorb_arithmetic(inputs[0]->producer)) {
        return NULL;
    }
    for (int i = 1; i < node->input_count && node->inputs[i]; i++) {
        kiln_type shape;
        if (!shape_before_reshape(node->inputs[i], &after->type, &inputs[0]->type, &shape)) {
            return NULL;
        }
        inputs[i] = kiln_emit_reshape(patch->builder, node->inputs[i], shape.dims, shape.rank);
    }
    kiln_value *result = kiln_emit(patch->builder, node->op, node->attrs, inputs, 3);
    return kiln_replace_root(patch, node, kiln_emit_like(patch->builder, reshape, NULL, result));
}

const kiln_rule kiln_rule_compute_before_reshape = {"compute-before-reshape", KILN_OP_ELEMENTWISE,
                                                    compute_before_reshape};
