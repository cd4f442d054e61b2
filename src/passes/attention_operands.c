/* Spares an Attention node the copies that models make of its queries, keys and values. */
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rules.h"

enum { QUERIES, KEYS, VALUES, MASK };

/* The [B, T, G, D] whose heads `x` repeats, as transpose(reshape(expand([B, G, 1, T, D]))), or
 * as reshape(expand([B, T, G, 1, D])). NULL if it does not. */
static kiln_value *unrepeated(kiln_builder *b, const kiln_value *x) {
    const kiln_node *transpose = kiln_producer_if(x, KILN_OP_TRANSPOSE);
    int heads = transpose ? (int)kiln_perm_of(transpose)->at[2] : 2;
    const kiln_value *merged = transpose ? transpose->inputs[0] : x;
    const kiln_node *reshape = kiln_producer_if(merged, KILN_OP_RESHAPE);
    const kiln_node *expand = reshape ? kiln_producer_if(reshape->inputs[0], KILN_OP_EXPAND) : NULL;
    if (!expand || expand->inputs[0]->type.rank != 5 || expand->outputs[0]->type.rank != 5)
        return NULL;
    const kiln_type *source = &expand->inputs[0]->type;
    if (!kiln_dim_is(source->dims[heads + 1], 1)) return NULL;
    for (int axis = 0; axis < 5; axis++) {
        if (axis == heads + 1) continue;
        if (!kiln_dim_equal(source->dims[axis], expand->outputs[0]->type.dims[axis])) return NULL;
        if (axis != heads &&
            !kiln_dim_equal(source->dims[axis], merged->type.dims[axis - (axis > heads)])) {
            return NULL;
        }
    }
    kiln_value *groups = kiln_emit_squeeze(b, expand->inputs[0], heads + 1);
    return transpose ? kiln_emit_transpose(b, groups, kiln_perm_of(transpose)) : groups;
}

/* Grouped-query attention: the operator shares keys and values among heads by itself. */
static kiln_error *share_key_groups(kiln_patch *patch, kiln_node *node) {
    kiln_builder *b = patch->builder;
    kiln_value *k = unrepeated(b, node->inputs[KEYS]);
    kiln_value *v = k ? unrepeated(b, node->inputs[VALUES]) : NULL;
    if (!v || b->error || !kiln_dim_equal(k->type.dims[2], v->type.dims[2])) return NULL;
    return kiln_replace_root(
        patch, node,
        KILN_EMIT(b, node->op, node->attrs, node->inputs[QUERIES], k, v, node->inputs[MASK]));
}

const kiln_rule kiln_rule_share_key_groups = {"share-key-groups", KILN_OP_ATTENTION,
                                              share_key_groups};

/* If `x`[B, S, H, D] is a reshaped part of each token's features, gives it as a Slice of heads. */
static kiln_value *as_slice_of_heads(kiln_builder *b, const kiln_value *x) {
    const kiln_node *reshape = kiln_producer_if(x, KILN_OP_RESHAPE);
    kiln_range range;
    if (!reshape || !kiln_slice_range(reshape->inputs[0]->producer, &range)) return NULL;
    kiln_value *whole = reshape->inputs[0]->producer->inputs[0];
    kiln_type shape = x->type;
    kiln_dim unit =
        kiln_dim_product(whole->type.dims + range.axis + 1, whole->type.rank - range.axis - 1);
    if (!kiln_dim_is_constant(unit) || !kiln_dim_is_constant(shape.dims[2]) ||
        !kiln_dim_is_constant(shape.dims[3]) || !kiln_shape_is_foreseen(x)) {
        return NULL;
    }
    int64_t depth = shape.dims[3].value, heads = shape.dims[2].value;
    int64_t begin = range.begin * unit.value,
            width = whole->type.dims[range.axis].value * unit.value;
    if (!depth || (range.end - range.begin) * unit.value != heads * depth) return NULL;
    if (begin % depth || width % depth) return NULL;
    shape.dims[2] = kiln_dim_of(width / depth);
    return kiln_emit_slice(b, kiln_emit_reshape(b, whole, shape.dims, 4), 2,
                           kiln_dim_of(begin / depth), kiln_dim_of(begin / depth + heads));
}

/* Back ends read slices of heads in place, so one projection can serve all three operands. */
static kiln_error *slice_heads(kiln_patch *patch, kiln_node *node) {
    kiln_value *inputs[4] = {[MASK] = node->inputs[MASK]};
    bool any = false;
    for (int i = 0; i < MASK; i++) {
        inputs[i] = as_slice_of_heads(patch->builder, node->inputs[i]);
        any |= inputs[i] != NULL;
        if (!inputs[i]) inputs[i] = node->inputs[i];
    }
    if (!any) return NULL;
    return kiln_replace_root(patch, node,
                             kiln_emit(patch->builder, node->op, node->attrs, inputs, 4));
}

const kiln_rule kiln_rule_slice_heads = {"slice-heads", KILN_OP_ATTENTION, slice_heads};
