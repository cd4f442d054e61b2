/* Arithmetic that a model spells out for each column of a narrow table, as in decoding and clipping
 * boxes: concat(f(x[:, 0]), f(x[:, 1])) = f(x[:, [0, 1]]). Exact. Dozens of steps become one
 * program, and what depends on anchors alone becomes a constant. */
#include <string.h>

#include "passes/match.h"
#include "passes/rules.h"

enum { MOST_COLUMNS = 8, MOST_STEPS = 48 };

/* One value for each column of the result. */
typedef struct bundle {
    kiln_value *at[MOST_COLUMNS];
} bundle;

typedef struct joiner {
    kiln_builder *b;
    int count;
    kiln_dim rows;
    /* The rows are this many repeats of `period` rows, if some table is repeated so. */
    kiln_dim repeats, period;
    bool has_period;
    int steps, done;
    bundle bundles[MOST_STEPS];
    kiln_value *results[MOST_STEPS];
} joiner;

/* The table of which `value` is a column, or NULL. */
static kiln_value *table_of(const kiln_value *value, int64_t *out_column, int64_t *out_width) {
    kiln_range range;
    if (!kiln_slice_range(value->producer, &range) || range.end != range.begin + 1) return NULL;
    kiln_value *table = value->producer->inputs[0];
    const kiln_type *type = &table->type;
    const kiln_node *transpose = kiln_producer_if(table, KILN_OP_TRANSPOSE);
    *out_column = range.begin;
    *out_width = type->dims[range.axis].value;
    if (transpose && type->rank == 2 && range.axis == 0 &&
        ((const kiln_transpose_attrs *)transpose->attrs)->perm.at[0] == 1) {
        return kiln_before_reshapes(transpose->inputs[0]);
    }
    kiln_dim inner = kiln_dim_product(type->dims + range.axis + 1, type->rank - range.axis - 1);
    return kiln_dim_is(inner, 1) ? kiln_before_reshapes(table) : NULL;
}

/* [repeats or 1, period, width] */
static kiln_value *as_table(joiner *j, kiln_value *table, int64_t width) {
    const kiln_node *expand = kiln_producer_if(table, KILN_OP_EXPAND);
    kiln_dim dims[] = {j->repeats, j->period, kiln_dim_of(width)};
    const kiln_type *once = expand ? &expand->inputs[0]->type : NULL;
    if (once && once->rank == 3 && table->type.rank == 3 && kiln_dim_is(once->dims[0], 1) &&
        kiln_dim_equal(once->dims[1], table->type.dims[1]) && kiln_dim_is(once->dims[2], width)) {
        if (!j->has_period) {
            j->has_period = true;
            j->repeats = table->type.dims[0];
            j->period = once->dims[1];
            return NULL;
        }
        if (kiln_dim_equal(j->period, once->dims[1])) return expand->inputs[0];
    }
    return kiln_emit_reshape(j->b, table, dims, 3);
}

static kiln_value *join_columns(joiner *j, const bundle *parts) {
    int64_t columns[MOST_COLUMNS], width = 0, other_width = 0;
    kiln_value *table = table_of(parts->at[0], columns, &width);
    bool is_whole = width == j->count;
    for (int i = 0; i < j->count; i++) {
        if (!table || table_of(parts->at[i], &columns[i], &other_width) != table ||
            other_width != width) {
            return NULL;
        }
        is_whole &= columns[i] == i;
    }
    table = as_table(j, table, width);
    if (!table || is_whole) return table;
    return kiln_emit_gather(j->b, table, kiln_emit_ints(j->b, columns, j->count), 2);
}

static kiln_value *as_column(joiner *j, kiln_value *part) {
    if (kiln_type_count(&part->type) == 1) return kiln_emit_reshape(j->b, part, NULL, 0);
    return kiln_emit_reshape(j->b, part, (kiln_dim[]){j->repeats, j->period, kiln_dim_of(1)}, 3);
}

/* Scalars or constants, which cost next to nothing to join. */
static kiln_value *join_cheap(joiner *j, const bundle *parts) {
    bool are_scalars = true, are_constant = true;
    for (int i = 0; i < j->count; i++) {
        are_scalars &= kiln_type_count(&parts->at[i]->type) == 1;
        are_constant &= kiln_is_constant(parts->at[i]) && kiln_type_count(&parts->at[i]->type) != 1;
    }
    if (!are_scalars && !are_constant) return NULL;
    bundle columns;
    for (int i = 0; i < j->count; i++) {
        columns.at[i] = kiln_emit_with_rank(j->b, as_column(j, parts->at[i]), 3);
    }
    return kiln_emit_concat(j->b, columns.at, j->count, 2);
}

static kiln_value *join(joiner *j, bundle parts);

static bool is_sum(kiln_fn fn) {
    return fn == KILN_FN_ADD || fn == KILN_FN_SUB;
}

/* a - b = a + b * -1, so that a box's near and far corners are one step. */
static kiln_value *join_step(joiner *j, const bundle *parts) {
    const kiln_node *first = parts->at[0]->producer;
    kiln_fn fn = kiln_fn_of(first);
    bundle operands[3] = {0}, signs = {0};
    bool is_mixed = false;
    for (int i = 0; i < j->count; i++) {
        const kiln_node *node = parts->at[i]->producer;
        kiln_fn own = kiln_fn_of(node);
        if (own == KILN_FN_COUNT || (own != fn && !(is_sum(own) && is_sum(fn)))) return NULL;
        is_mixed |= own != fn;
        for (int k = 0; k < kiln_fn_arity(fn); k++) operands[k].at[i] = node->inputs[k];
        signs.at[i] = kiln_emit_scalar(j->b, parts->at[i]->type.dtype, own == KILN_FN_SUB ? -1 : 1);
    }
    kiln_value *joined[3] = {0};
    for (int k = 0; k < kiln_fn_arity(fn); k++) {
        if (!(joined[k] = join(j, operands[k]))) return NULL;
    }
    if (!is_mixed) return kiln_emit(j->b, first->op, first->attrs, joined, kiln_fn_arity(fn));
    joined[1] = kiln_emit_binary(j->b, KILN_FN_MUL, joined[1], join_cheap(j, &signs));
    return kiln_emit_binary(j->b, KILN_FN_ADD, joined[0], joined[1]);
}

/* The parts side by side, in a shape that broadcasts to [repeats, period, count]; or NULL. */
static kiln_value *join(joiner *j, bundle parts) {
    bool are_equal = true;
    for (int i = 0; i < j->count; i++) {
        kiln_value *part = parts.at[i] = kiln_before_reshapes(parts.at[i]);
        bool is_column = kiln_dim_equal(kiln_element_count(part), j->rows);
        if (!is_column && kiln_type_count(&part->type) != 1) return NULL;
        if (!kiln_is_float(part->type.dtype) || part->type.dtype != parts.at[0]->type.dtype)
            return NULL;
        are_equal &= part == parts.at[0];
    }
    if (are_equal) return as_column(j, parts.at[0]);
    for (int i = 0; i < j->done; i++) {
        if (!memcmp(&j->bundles[i], &parts, sizeof parts)) return j->results[i];
    }
    if (++j->steps > MOST_STEPS) return NULL;
    kiln_value *result = join_cheap(j, &parts);
    if (!result) result = join_columns(j, &parts);
    if (!result) result = join_step(j, &parts);
    j->bundles[j->done] = parts;
    return j->results[j->done++] = result;
}

static kiln_error *compute_columns_together(kiln_patch *patch, kiln_node *concat) {
    const kiln_value *whole = concat->outputs[0];
    int axis = ((const kiln_axis_attrs *)concat->attrs)->axis, count = concat->input_count;
    kiln_dim rows = kiln_dim_product(whole->type.dims, axis);
    if (count > MOST_COLUMNS || axis != whole->type.rank - 1 ||
        !kiln_dim_is(whole->type.dims[axis], count) || kiln_dim_less(rows, kiln_dim_of(2))) {
        return NULL;
    }
    bundle parts = {0};
    for (int i = 0; i < count; i++) {
        parts.at[i] = concat->inputs[i];
        if (kiln_fn_of(kiln_before_reshapes(parts.at[i])->producer) == KILN_FN_COUNT) return NULL;
    }
    joiner j = {patch->builder, count, rows, kiln_dim_of(1), rows};
    kiln_value *joined = join(&j, parts);
    if (j.has_period) {
        j.steps = j.done = 0;
        joined = join(&j, parts);
    }
    if (!joined || !kiln_dim_equal(kiln_element_count(joined), kiln_element_count(whole)))
        return NULL;
    return kiln_replace_root(patch, concat, kiln_emit_reshape_like(patch->builder, joined, whole));
}

const kiln_rule kiln_rule_compute_columns_together = {"compute-columns-together", KILN_OP_CONCAT,
                                                      compute_columns_together};
