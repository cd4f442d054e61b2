/* Rules for Concat. */
#include <stdlib.h>

#include "lower/program.h"
#include "passes/match.h"
#include "passes/rules.h"

static int axis_of(const kiln_node *concat) {
    return ((const kiln_axis_attrs *)concat->attrs)->axis;
}

/* x, if the parts from `first` on begin with all of x's slices in order; else NULL. */
static kiln_value *rejoined(const kiln_node *concat, int first, int *out_count) {
    kiln_value *whole = NULL;
    int64_t end = 0;
    for (int i = first; i < concat->input_count; i++) {
        const kiln_node *slice = concat->inputs[i]->producer;
        kiln_range range;
        if (!kiln_slice_range(slice, &range) || range.axis != axis_of(concat)) return NULL;
        if (range.begin != end || (whole && whole != slice->inputs[0])) return NULL;
        whole = slice->inputs[0];
        end = range.end;
        if (!kiln_dim_is(whole->type.dims[range.axis], end)) continue;
        *out_count = i + 1 - first;
        return whole;
    }
    return NULL;
}

/* Leaves out parts with no elements, and takes a tensor whole in place of all its slices. */
static kiln_error *simplify_concat(kiln_patch *patch, kiln_node *concat) {
    kiln_value **parts = calloc((size_t)concat->input_count, sizeof(kiln_value *));
    if (!parts) return kiln_out_of_memory();
    int count = 0;
    for (int i = 0, taken; i < concat->input_count; i += taken) {
        taken = 1;
        kiln_value *whole = rejoined(concat, i, &taken), *part = whole ? whole : concat->inputs[i];
        if (!kiln_dim_is(part->type.dims[axis_of(concat)], 0)) parts[count++] = part;
    }
    bool is_simpler = count == 1 || (count > 0 && count < concat->input_count);
    kiln_value *result =
        is_simpler ? kiln_emit_concat(patch->builder, parts, count, axis_of(concat)) : NULL;
    free(parts);
    return kiln_replace_root(patch, concat, result);
}

const kiln_rule kiln_rule_simplify_concat = {"simplify-concat", KILN_OP_CONCAT, simplify_concat};

/* True if a function of `part` would join the epilogue of a layer. */
static bool comes_from_layer(const kiln_value *part) {
    if (kiln_producer_if(part, KILN_OP_RESHAPE) && kiln_next_in_chain(part)) {
        part = part->producer->inputs[0];
    }
    return kiln_next_in_chain(part) && kiln_epilogue_of(part->producer);
}

/* f(concat(a, b)) = concat(f(a), f(b)), where each f then costs no pass over memory. */
static kiln_error *activate_before_concat(kiln_patch *patch, kiln_node *node) {
    const kiln_node *concat = kiln_producer_if(node->inputs[0], KILN_OP_CONCAT);
    if (!concat || kiln_next_in_chain(node->inputs[0]) != node) return NULL;
    if (!kiln_has_only_scalar_operands(node)) return NULL;
    for (int i = 0; i < concat->input_count; i++) {
        if (!comes_from_layer(concat->inputs[i])) return NULL;
    }
    kiln_builder *b = patch->builder;
    kiln_value **parts = KILN_NEW(&b->graph->arena, kiln_value *, (size_t)concat->input_count);
    if (!parts) return kiln_out_of_memory();
    for (int i = 0; i < concat->input_count; i++) {
        parts[i] = kiln_emit_like(b, node, node->attrs, concat->inputs[i]);
    }
    return kiln_replace_root(patch, node,
                             kiln_emit_concat(b, parts, concat->input_count, axis_of(concat)));
}

const kiln_rule kiln_rule_activate_before_concat = {"activate-before-concat", KILN_OP_ELEMENTWISE,
                                                    activate_before_concat};

enum { MOST_CHANNELS = 8, MOST_STEPS_PER_CHANNEL = 4 };

/* True if `part` is one channel of a tensor, after a few steps with scalars. */
static bool is_scaled_channel(const kiln_value *part, int axis) {
    kiln_range range;
    for (int i = 0; i < MOST_STEPS_PER_CHANNEL && kiln_next_in_chain(part); i++) {
        const kiln_node *node = part->producer;
        if (kiln_fn_of(node) == KILN_FN_COUNT || !kiln_has_only_scalar_operands(node)) return false;
        part = node->inputs[0];
        if (kiln_slice_range(part->producer, &range)) {
            return range.axis == axis && range.end == range.begin + 1;
        }
    }
    return false;
}

/* concat(x[0] * a, x[1] * b) = concat(x[0], x[1]) * [a, b]: models normalise colours this way. */
static kiln_error *join_channel_steps(kiln_patch *patch, kiln_node *concat) {
    kiln_builder *b = patch->builder;
    kiln_value *parts[MOST_CHANNELS] = {0}, *scalars[MOST_CHANNELS] = {0};
    int count = concat->input_count, axis = axis_of(concat);
    kiln_fn fn = kiln_fn_of(concat->inputs[0]->producer);
    if (count > MOST_CHANNELS || fn == KILN_FN_COUNT || kiln_fn_arity(fn) != 2) return NULL;
    for (int i = 0; i < count; i++) {
        const kiln_node *step = concat->inputs[i]->producer;
        if (kiln_fn_of(step) != fn || !is_scaled_channel(concat->inputs[i], axis)) return NULL;
        parts[i] = step->inputs[0];
        if (parts[i]->type.dtype != parts[0]->type.dtype) return NULL;
        scalars[i] = kiln_emit_with_rank(b, step->inputs[1], parts[i]->type.rank);
    }
    kiln_value *joined = kiln_emit_concat(b, parts, count, axis);
    return kiln_replace_root(
        patch, concat, kiln_emit_binary(b, fn, joined, kiln_emit_concat(b, scalars, count, axis)));
}

const kiln_rule kiln_rule_join_channel_steps = {"join-channel-steps", KILN_OP_CONCAT,
                                                join_channel_steps};

/* x, if the parts are -x[..., half:] and x[..., :half]; else NULL. */
static kiln_value *half_turned(const kiln_node *concat) {
    const kiln_node *negation = kiln_producer_if_fn(concat->inputs[0], KILN_FN_NEG);
    if (concat->input_count != 2 || !negation) return NULL;
    const kiln_node *upper = negation->inputs[0]->producer, *lower = concat->inputs[1]->producer;
    kiln_range high, low;
    if (!kiln_slice_range(upper, &high) || !kiln_slice_range(lower, &low)) return NULL;
    kiln_value *x = upper->inputs[0];
    int last = x->type.rank - 1;
    bool is_split = x == lower->inputs[0] && high.axis == last && low.axis == last &&
                    low.begin == 0 && high.begin == low.end && high.end == 2 * low.end &&
                    kiln_dim_is(x->type.dims[last], high.end) && low.end > 0;
    return is_split && axis_of(concat) == last && last + 1 < KILN_MAX_RANK ? x : NULL;
}

/* A rotary embedding's four steps become one reversing Slice, and signs for the next program. */
static kiln_error *recognise_rotation(kiln_patch *patch, kiln_node *concat) {
    kiln_builder *b = patch->builder;
    kiln_value *x = half_turned(concat);
    if (!x || !kiln_is_float(x->type.dtype)) return NULL;
    int last = x->type.rank - 1;
    kiln_dim halves[] = {kiln_dim_of(2), concat->inputs[1]->type.dims[last]};
    const int64_t bounds[] = {1, INT64_MIN, -1};
    kiln_value *inputs[4] = {kiln_emit_splice_dims(b, x, last, 1, halves, 2)}, *signs[2];
    for (int i = 0; i < 3; i++) inputs[i + 1] = kiln_emit_ints(b, &bounds[i], 1);
    kiln_value *swapped = kiln_emit(b, &kiln_op_slice, &(kiln_slice_attrs){{1, {last}}}, inputs, 4);
    for (int i = 0; i < 2; i++) {
        kiln_value *sign = kiln_emit_scalar(b, x->type.dtype, i ? 1 : -1);
        signs[i] = kiln_emit_folded(b, kiln_emit_expand(b, sign, &halves[1], 1));
    }
    kiln_value *factors = kiln_emit_folded(b, kiln_emit_concat(b, signs, 2, 0));
    return kiln_replace_root(
        patch, concat,
        kiln_emit_binary(b, KILN_FN_MUL, kiln_emit_reshape_like(b, swapped, x), factors));
}

const kiln_rule kiln_rule_recognise_rotation = {"recognise-rotation", KILN_OP_CONCAT,
                                                recognise_rotation};
