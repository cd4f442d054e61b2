/* Moves of a Transpose that never cost anything. layout.c weighs those that may. */
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/permute.h"
#include "passes/rules.h"

/* transpose(transpose(x, p), q) = transpose(x, p then q). */
static kiln_error *merge_transposes(kiln_patch *patch, kiln_node *outer) {
    const kiln_node *inner = kiln_producer_if(outer->inputs[0], KILN_OP_TRANSPOSE);
    if (!inner) return NULL;
    kiln_ints both = kiln_perm_then(kiln_perm_of(inner), kiln_perm_of(outer));
    return kiln_replace_root(patch, outer,
                             kiln_emit_transpose(patch->builder, inner->inputs[0], &both));
}

const kiln_rule kiln_rule_merge_transposes = {"merge-transposes", KILN_OP_TRANSPOSE,
                                              merge_transposes};

/* A Transpose that moves only axes of size 1 is a view. */
static kiln_error *transpose_to_reshape(kiln_patch *patch, kiln_node *node) {
    kiln_value *x = node->inputs[0];
    if (kiln_perm_moves_data(kiln_perm_of(node), &x->type)) return NULL;
    return kiln_replace_root(patch, node,
                             kiln_emit_reshape_like(patch->builder, x, node->outputs[0]));
}

const kiln_rule kiln_rule_transpose_to_reshape = {"transpose-to-reshape", KILN_OP_TRANSPOSE,
                                                  transpose_to_reshape};

/* True if the node's other operands are constants that neither enlarge its first one nor cost
 * anything to transpose. */
static bool has_only_free_operands(const kiln_node *node) {
    const kiln_type *type = &node->inputs[0]->type;
    for (int i = 1; i < node->input_count && node->inputs[i]; i++) {
        const kiln_value *operand = node->inputs[i];
        if (!kiln_is_constant(operand) || !kiln_broadcasts_into(&operand->type, type)) return false;
        if (kiln_varying_axis(&operand->type, type->rank) == KILN_SEVERAL_AXES &&
            !kiln_is_private_constant(operand)) {
            return false;
        }
    }
    return true;
}

/* f(transpose(x), constants) = transpose(f(x, constants)), which brings f to x's producer. */
static kiln_error *sink_transpose(kiln_patch *patch, kiln_node *node) {
    if (node->op->id != KILN_OP_ELEMENTWISE && node->op->id != KILN_OP_MATMUL) return NULL;
    const kiln_node *transpose = kiln_producer_if(node->inputs[0], KILN_OP_TRANSPOSE);
    if (!transpose || kiln_next_in_chain(node->inputs[0]) != node) return NULL;
    if (!kiln_can_permute(node)) return NULL;
    kiln_ints back = kiln_perm_inverse(kiln_perm_of(transpose));
    bool keeps_last = back.at[back.count - 1] == back.count - 1;
    if (node->op->id == KILN_OP_MATMUL ? !keeps_last : !has_only_free_operands(node)) return NULL;
    if (!kiln_perm_moves_data(&back, &node->inputs[0]->type)) return NULL;
    return kiln_replace_root(patch, node, kiln_emit_permuted(patch->builder, node, &back));
}

const kiln_rule kiln_rule_sink_transpose = {"sink-transpose", KILN_ANY_OP, sink_transpose};

/* f(transpose(a, p), transpose(b, p)) = transpose(f(a, b), p), for Concat and for arithmetic that
 * gives nothing larger. */
static kiln_error *sink_equal_transposes(kiln_patch *patch, kiln_node *node) {
    bool is_concat = node->op->id == KILN_OP_CONCAT;
    if (!is_concat && node->op->id != KILN_OP_ELEMENTWISE) return NULL;
    const kiln_node *first = kiln_producer_if(node->inputs[0], KILN_OP_TRANSPOSE);
    if (!first || !kiln_can_permute(node)) return NULL;
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        const kiln_value *input = node->inputs[i];
        const kiln_node *transpose = kiln_producer_if(input, KILN_OP_TRANSPOSE);
        if (!transpose || kiln_next_in_chain(input) != node) return NULL;
        if (!kiln_perm_equal(kiln_perm_of(transpose), kiln_perm_of(first))) return NULL;
        if (!is_concat && !kiln_broadcasts_into(&input->type, &node->inputs[0]->type)) return NULL;
    }
    kiln_ints back = kiln_perm_inverse(kiln_perm_of(first));
    return kiln_replace_root(patch, node, kiln_emit_permuted(patch->builder, node, &back));
}

const kiln_rule kiln_rule_sink_equal_transposes = {"sink-equal-transposes", KILN_ANY_OP,
                                                   sink_equal_transposes};

/* reshape(transpose(x)) = transpose(reshape(x)), if the axes that merge are neighbours in x. */
static kiln_error *sink_transpose_past_reshape(kiln_patch *patch, kiln_node *reshape) {
    const kiln_value *before = reshape->inputs[0], *after = reshape->outputs[0];
    const kiln_node *transpose = kiln_producer_if(before, KILN_OP_TRANSPOSE);
    if (!transpose || !kiln_shape_is_foreseen(after)) return NULL;
    const kiln_node *next = kiln_only_user(after);
    bool meets_another = next && next->op->id == KILN_OP_TRANSPOSE;
    if (kiln_next_in_chain(before) != reshape && !meets_another) return NULL;
    kiln_ints back = kiln_perm_inverse(kiln_perm_of(transpose)), carried;
    if (!kiln_perm_through_reshape(&before->type, &back, &after->type, &carried)) return NULL;

    kiln_builder *b = patch->builder;
    kiln_type shape = kiln_type_permuted(&after->type, &carried);
    kiln_value *reshaped = kiln_emit_reshape(b, transpose->inputs[0], shape.dims, shape.rank);
    kiln_ints forth = kiln_perm_inverse(&carried);
    return kiln_replace_root(patch, reshape, kiln_emit_transpose(b, reshaped, &forth));
}

const kiln_rule kiln_rule_sink_transpose_past_reshape = {
    "sink-transpose-past-reshape", KILN_OP_RESHAPE, sink_transpose_past_reshape};

/* transpose(reshape(transpose(x))) = reshape(transpose(x)), if the outer one keeps together the
 * axes that the reshape split. This is what a channel or pixel shuffle leaves. */
static kiln_error *merge_transposes_across_reshape(kiln_patch *patch, kiln_node *outer) {
    const kiln_node *reshape = kiln_producer_if(outer->inputs[0], KILN_OP_RESHAPE);
    if (!reshape || !kiln_producer_if(reshape->inputs[0], KILN_OP_TRANSPOSE)) return NULL;
    kiln_value *inner = reshape->inputs[0];
    kiln_ints carried;
    if (!kiln_shape_is_foreseen(outer->inputs[0]) ||
        !kiln_perm_through_reshape(&outer->inputs[0]->type, kiln_perm_of(outer), &inner->type,
                                   &carried)) {
        return NULL;
    }
    kiln_builder *b = patch->builder;
    kiln_ints both = kiln_perm_then(kiln_perm_of(inner->producer), &carried);
    kiln_value *merged = kiln_emit_transpose(b, inner->producer->inputs[0], &both);
    return kiln_replace_root(patch, outer, kiln_emit_reshape_like(b, merged, outer->outputs[0]));
}

const kiln_rule kiln_rule_merge_transposes_across_reshape = {
    "merge-transposes-across-reshape", KILN_OP_TRANSPOSE, merge_transposes_across_reshape};

enum { MAX_PREPROCESSING_STEPS = 16 };

static bool is_preprocessed_input(const kiln_value *value) {
    for (int i = 0; i < MAX_PREPROCESSING_STEPS && value->producer; i++) {
        const kiln_node *node = value->producer;
        if (node->op->id != KILN_OP_ELEMENTWISE || !kiln_next_in_chain(value)) return false;
        if (!has_only_free_operands(node)) return false;
        value = node->inputs[0];
    }
    return !value->producer && !kiln_is_constant(value);
}

/* transpose(f(input, constants)) = f(transpose(input), constants). With the cast that precision
 * may add, back ends then see one form before a first layer: Transpose, Pointwise. */
static kiln_error *transpose_input_first(kiln_patch *patch, kiln_node *transpose) {
    const kiln_node *node = transpose->inputs[0]->producer;
    if (!node || !is_preprocessed_input(transpose->inputs[0]) || !kiln_can_permute(node))
        return NULL;
    const kiln_ints *perm = kiln_perm_of(transpose);
    kiln_value *same = kiln_emit_permuted(patch->builder, node, perm);
    const kiln_node *back = kiln_producer_if(same, KILN_OP_TRANSPOSE);
    return kiln_replace_root(patch, transpose, back ? back->inputs[0] : NULL);
}

const kiln_rule kiln_rule_transpose_input_first = {"transpose-input-first", KILN_OP_TRANSPOSE,
                                                   transpose_input_first};
