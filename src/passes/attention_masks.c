/* Simplifies the mask of an Attention node. */
#include <math.h>

#include "passes/match.h"
#include "passes/positions.h"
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

static bool only_adds_leading_axes(const kiln_node *reshape) {
    const kiln_type *from = &reshape->inputs[0]->type, *to = &reshape->outputs[0]->type;
    int added = to->rank - from->rank;
    for (int i = 0; added >= 0 && i < to->rank; i++) {
        if (!kiln_dim_equal(to->dims[i], i < added ? kiln_dim_of(1) : from->dims[i - added]))
            return false;
    }
    return added >= 0;
}

/* The smallest value on the way to `value` that broadcasts to it. */
static kiln_value *narrowest_form(kiln_value *value) {
    while (kiln_producer_if(value, KILN_OP_EXPAND) ||
           (kiln_producer_if(value, KILN_OP_RESHAPE) && only_adds_leading_axes(value->producer))) {
        value = value->producer->inputs[0];
    }
    return value;
}

/* The sizes of the scores. */
typedef struct extent {
    kiln_dim queries, keys;
} extent;

static bool is_cut_from_triangle(const kiln_value *mask, effect seen, extent e) {
    kiln_dim corner[2] = {{0}};
    const kiln_value *table = uncut(mask, corner);
    if (!kiln_is_constant(table)) return false;
    const kiln_dim *size = table->type.dims + table->type.rank - 2;
    kiln_dim reach =
        kiln_dim_add(kiln_dim_sub(corner[0], corner[1]), kiln_dim_sub(size[1], size[0]));
    return kiln_dim_equal(reach, kiln_dim_sub(e.keys, e.queries)) && is_triangle(table, seen);
}

/* key <= query + keys - queries, or if `seen` is SHUT its opposite. */
static bool compares_positions(const kiln_value *condition, effect seen, extent e) {
    kiln_ramp margin;
    if (!kiln_read_comparison(condition, &margin)) return false;
    int rank = condition->type.rank, sign = seen == OPEN ? 1 : -1;
    for (int i = 0; i < rank; i++) {
        if (!kiln_dim_is(margin.steps[i], i == rank - 2 ? sign : i == rank - 1 ? -sign : 0))
            return false;
    }
    kiln_dim reach = seen == OPEN ? margin.offset : kiln_dim_sub(kiln_dim_of(-1), margin.offset);
    const kiln_dim *own = condition->type.dims + rank - 2;
    return kiln_dim_equal(reach, kiln_dim_sub(e.keys, e.queries)) &&
           kiln_dim_equal(own[0], e.queries) && kiln_dim_equal(own[1], e.keys);
}

/* True if `mask` has the effect `seen` on just the keys that a causal query sees. */
static bool is_causal(kiln_value *mask, effect seen, extent e) {
    mask = narrowest_form(mask);
    if (mask->type.rank < 2 || !kiln_dim_less_equal(e.queries, e.keys)) return false;
    /* A single row or column would be broadcast. */
    const kiln_dim *own = mask->type.dims + mask->type.rank - 2;
    if (kiln_dim_is(own[0], 1) != kiln_dim_is(e.queries, 1) || kiln_dim_is(own[1], 1)) return false;
    return is_cut_from_triangle(mask, seen, e) || compares_positions(mask, seen, e);
}

/* For select(condition, a, b) with scalars of which one opens and one shuts: what a does. */
static effect effect_when_true(const kiln_node *select, double *out_fill) {
    double arms[2];
    if (!kiln_is_scalar(select->inputs[1], &arms[0]) ||
        !kiln_is_scalar(select->inputs[2], &arms[1])) {
        return OTHER;
    }
    kiln_dtype dtype = select->outputs[0]->type.dtype;
    effect first = effect_of(dtype, arms[0]), second = effect_of(dtype, arms[1]);
    *out_fill = arms[first == OPEN];
    return second == OTHER || first == second ? OTHER : first;
}

/* Gives the causal part of a mask to the flag. Beside another mask that is exact only for a fill of
 * minus infinity: with a finite one, a query that the other leaves no key sees the later ones. */
static kiln_error *extract_causal(kiln_patch *patch, kiln_node *node, kiln_value *mask) {
    kiln_builder *b = patch->builder;
    extent e = {node->inputs[QUERIES]->type.dims[1], node->inputs[KEYS]->type.dims[1]};
    const kiln_node *select = kiln_producer_if_fn(mask, KILN_FN_SELECT);
    double fill = mask->type.dtype == KILN_BOOL ? -INFINITY : 0;
    effect seen = select ? effect_when_true(select, &fill) : OPEN;
    kiln_value *condition = select ? narrowest_form(select->inputs[0]) : mask;
    if (seen == OTHER) return NULL;
    if (is_causal(condition, seen, e)) return replace_mask(patch, node, NULL, true);

    const kiln_node *both = kiln_producer_if_fn(condition, seen == OPEN ? KILN_FN_AND : KILN_FN_OR);
    for (int i = 0; i < 2 && both && fill == -INFINITY; i++) {
        if (!is_causal(both->inputs[i], seen, e)) continue;
        kiln_value *rest = both->inputs[1 - i];
        if (select) rest = kiln_emit_like(b, select, select->attrs, rest);
        return replace_mask(patch, node, kiln_emit_with_rank(b, rest, 4), true);
    }
    return NULL;
}

/* A mask needs no Expand, and is needless where it is all open or causal. */
static kiln_error *simplify_mask(kiln_patch *patch, kiln_node *node) {
    if (!node->inputs[MASK]) return NULL;
    kiln_value *mask = narrowest_form(node->inputs[MASK]);
    double element;
    if (kiln_is_uniform(mask, &element) && effect_of(mask->type.dtype, element) == OPEN) {
        return replace_mask(patch, node, NULL, false);
    }
    const kiln_node *reshape = kiln_producer_if(node->inputs[MASK], KILN_OP_RESHAPE);
    if (mask != node->inputs[MASK] && !(reshape && reshape->inputs[0] == mask)) {
        return replace_mask(patch, node, kiln_emit_with_rank(patch->builder, mask, 4), false);
    }
    return extract_causal(patch, node, mask);
}

const kiln_rule kiln_rule_simplify_mask = {"simplify-mask", KILN_OP_ATTENTION, simplify_mask};
