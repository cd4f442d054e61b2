/* Tensors whose rows are all the same, as a batched loop leaves for a result that does not depend
 * on the sample. Working on the one row lets it fold, and lets a later loop see it as fixed. */
#include "passes/match.h"
#include "passes/rebatch/batcher.h"
#include "passes/rules.h"

/* The row that `value` repeats, with size 1 on axis 0; or NULL. */
static kiln_value *repeated_row(kiln_builder *b, const kiln_value *value) {
    const kiln_node *expand = kiln_producer_if(value, KILN_OP_EXPAND);
    if (!expand || !value->type.rank || kiln_batch_has_one_row(&value->type)) return NULL;
    kiln_value *source = expand->inputs[0];
    kiln_type row = value->type;
    if (source->type.rank == row.rank && !kiln_batch_has_one_row(&source->type)) return NULL;
    row.dims[0] = kiln_dim_of(1);
    return kiln_emit_expand(b, source, row.dims, row.rank);
}

static bool names_rows(const kiln_ints *axes) {
    for (int i = 0; i < axes->count; i++) {
        if (!axes->at[i]) return true;
    }
    return false;
}

/* True if row i of the result comes from row i of input 0, or for a Concat of every input. */
static bool works_by_row(const kiln_node *node) {
    const void *attrs = node->attrs;
    const kiln_gather_attrs *gather = attrs;
    switch (node->op->id) {
    case KILN_OP_SLICE: return !names_rows(&((const kiln_slice_attrs *)attrs)->axes);
    case KILN_OP_REDUCE: return !names_rows(&((const kiln_reduce_attrs *)attrs)->axes);
    case KILN_OP_CONCAT: return ((const kiln_axis_attrs *)attrs)->axis > 0;
    case KILN_OP_GATHER: return gather->axis > 0 && !gather->batch_dims;
    case KILN_OP_RESHAPE:
        return node->inputs[0]->type.rank && node->outputs[0]->type.rank &&
               kiln_dim_equal(node->inputs[0]->type.dims[0], node->outputs[0]->type.dims[0]);
    default: return false;
    }
}

/* f(repeat(row)) = repeat(f(row)), for a small row. */
static kiln_error *work_on_one_row(kiln_patch *patch, kiln_node *node) {
    enum { MOST_INPUTS = 16 };
    if (!works_by_row(node) || node->input_count > MOST_INPUTS) return NULL;
    kiln_builder *b = patch->builder;
    kiln_type row = node->outputs[0]->type, whole = row;
    row.dims[0] = kiln_dim_of(1);
    if (!kiln_type_is_small(&row)) return NULL;
    kiln_value *inputs[MOST_INPUTS] = {NULL};
    for (int i = 0; i < node->input_count; i++) {
        bool has_rows = !i || node->op == &kiln_op_concat;
        inputs[i] = has_rows ? repeated_row(b, node->inputs[i]) : node->inputs[i];
        if (!inputs[i]) return NULL;
    }
    if (node->op == &kiln_op_reshape) inputs[1] = kiln_emit_dims(b, row.dims, row.rank);
    kiln_value *result = kiln_emit(b, node->op, node->attrs, inputs, node->input_count);
    return kiln_replace_root(patch, node, kiln_emit_expand(b, result, whole.dims, whole.rank));
}

const kiln_rule kiln_rule_work_on_one_row = {"work-on-one-row", KILN_ANY_OP, work_on_one_row};

/* repeat(row)[i] = row. Only for a loop's counter: other indices keep their range check. */
static kiln_error *read_repeated_row(kiln_patch *patch, kiln_node *gather) {
    const kiln_gather_attrs *attrs = gather->attrs;
    const kiln_value *index = kiln_index_before_casts(gather->inputs[1]);
    bool is_counter = !index->producer && index->region && index->region->owner && !index->index;
    if (attrs->axis || attrs->to || !is_counter) return NULL;
    kiln_value *row = repeated_row(patch->builder, gather->inputs[0]);
    return row ? kiln_replace_root(patch, gather, kiln_emit_squeeze(patch->builder, row, 0)) : NULL;
}

const kiln_rule kiln_rule_read_repeated_row = {"read-repeated-row", KILN_OP_GATHER,
                                               read_repeated_row};
