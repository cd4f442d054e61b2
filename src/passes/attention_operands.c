/* Simplifies the operands of an Attention node: masks, repeated keys, and where they come from. */
#include <math.h>

#include "passes/axes.h"
#include "passes/match.h"
#include "passes/rules.h"

enum { QUERIES, KEYS, VALUES, MASK };

static kiln_error *replace_mask(kiln_patch *patch, kiln_node *node, kiln_value *mask, bool causal) {
    kiln_attention_attrs attrs = *(const kiln_attention_attrs *)node->attrs;
    attrs.causal |= causal;
    return kiln_replace_root(patch, node,
                             KILN_EMIT(patch->builder, node->op, &attrs, node->inputs[QUERIES],
                                       node->inputs[KEYS], node->inputs[VALUES], mask));
}

/* What a condition or a term of a mask does to a key. */
typedef enum effect { OPEN, SHUT, OTHER } effect;

static effect effect_of(kiln_dtype dtype, double element) {
    if (dtype == KILN_BOOL) return element != 0 ? OPEN : SHUT;
    return element == 0 ? OPEN : element <= -1e4 ? SHUT : OTHER;
}

/* True for one matrix in which row s has `seen` up to column s + columns - rows, and after that the
 * opposite. */
static bool is_triangle(const kiln_value *constant, effect seen) {
    kiln_view view = kiln_constant_view(constant);
    if (view.shape.rank < 2 || kiln_shape_product(&view.shape, 0, view.shape.rank - 2) != 1) {
        return false;
    }
    int64_t rows = view.shape.dims[view.shape.rank - 2];
    int64_t columns = view.shape.dims[view.shape.rank - 1];
    for (int64_t s = 0; s < rows; s++) {
        for (int64_t t = 0; t < columns; t++) {
            effect actual =
                effect_of(view.dtype, kiln_load_float(view.dtype, view.data, s * columns + t));
            if (actual == OTHER || (actual == seen) != (t <= s + columns - rows)) return false;
        }
    }
    return rows <= columns;
}

/* If `value` is cut from a larger tensor, that tensor; `corner` gets the first row and column. */
static const kiln_value *uncut(const kiln_value *value, kiln_dim *corner) {
    for (const kiln_node *slice; (slice = kiln_producer_if(value, KILN_OP_SLICE));) {
        const kiln_ints *axes = &((const kiln_slice_attrs *)slice->attrs)->axes;
        for (int i = 0; i < axes->count; i++) {
            int64_t place = axes->at[i] - (value->type.rank - 2);
            kiln_dim start = kiln_type_element(&slice->inputs[1]->type, i);
            if (place < 0 || !kiln_dim_less_equal(kiln_dim_of(0), start)) return NULL;
            if (!kiln_dim_is(kiln_type_element(&slice->inputs[3]->type, i), 1)) return NULL;
            corner[place] = kiln_dim_add(corner[place], start);
        }
        value = slice->inputs[0];
    }
    return value;
}

static bool is_causal(const kiln_value *mask, const kiln_node *node) {
    kiln_dim queries = node->inputs[QUERIES]->type.dims[1], keys = node->inputs[KEYS]->type.dims[1];
    const kiln_node *select = kiln_producer_if_fn(mask, KILN_FN_SELECT);
    effect seen = OPEN;
    if (select) {
        double first, second;
        if (!kiln_is_scalar(select->inputs[1], &first) ||
            !kiln_is_scalar(select->inputs[2], &second)) {
            return false;
        }
        seen = effect_of(mask->type.dtype, first);
        effect other = effect_of(mask->type.dtype, second);
        if (seen == OTHER || other == OTHER || seen == other) return false;
        mask = select->inputs[0];
    }
    kiln_dim corner[2] = {{0}};
    const kiln_value *table = uncut(mask, corner);
    if (!kiln_is_constant(table) || table->type.rank < 2) return false;
    /* A single row or column would be broadcast. */
    const kiln_dim *own = mask->type.dims + mask->type.rank - 2;
    if (kiln_dim_is(own[0], 1) != kiln_dim_is(queries, 1) || kiln_dim_is(own[1], 1)) return false;
    const kiln_dim *size = table->type.dims + table->type.rank - 2;
    kiln_dim reach =
        kiln_dim_add(kiln_dim_sub(corner[0], corner[1]), kiln_dim_sub(size[1], size[0]));
    return kiln_dim_equal(reach, kiln_dim_sub(keys, queries)) &&
           kiln_dim_less_equal(queries, keys) && is_triangle(table, seen);
}

/* A mask needs no Expand, and is needless if it is all open or only causal. */
static kiln_error *simplify_mask(kiln_patch *patch, kiln_node *node) {
    kiln_value *mask = node->inputs[MASK];
    double element;
    if (!mask) return NULL;
    if (kiln_is_uniform(mask, &element) && effect_of(mask->type.dtype, element) == OPEN) {
        return replace_mask(patch, node, NULL, false);
    }
    const kiln_node *expand = kiln_producer_if(mask, KILN_OP_EXPAND);
    if (expand) {
        return replace_mask(patch, node, kiln_emit_with_rank(patch->builder, expand->inputs[0], 4),
                            false);
    }
    const kiln_node *reshape = kiln_producer_if(mask, KILN_OP_RESHAPE);
    const kiln_type *inner = reshape ? &reshape->inputs[0]->type : NULL;
    if (inner && kiln_broadcasts_into(inner, &mask->type) && inner->rank >= 2 &&
        kiln_dim_equal(kiln_dim_product(inner->dims, inner->rank),
                       kiln_dim_product(mask->type.dims + 4 - inner->rank, inner->rank))) {
        mask = reshape->inputs[0];
    }
    return is_causal(mask, node) ? replace_mask(patch, node, NULL, true) : NULL;
}

const kiln_rule kiln_rule_simplify_mask = {"simplify-mask", KILN_OP_ATTENTION, simplify_mask};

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
