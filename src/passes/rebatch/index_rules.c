/* Batching rules for the operators that take indices or positions. */
#include "passes/rebatch/draft.h"

static void batch_gather(kiln_draft *d) {
    kiln_gather_attrs *attrs = d->attrs;
    bool is_lookup = !kiln_draft_varies(d, 0) && !attrs->batch_dims;
    if (is_lookup && !attrs->axis && kiln_draft_type(d, 1)->rank) {
        kiln_draft_join(d, 1);
        kiln_draft_emit_joined(d, kiln_draft_rows(d, 1));
    } else if (is_lookup) {
        kiln_draft_stack(d, 1);
        kiln_draft_emit(d);
        kiln_draft_keep_stacked(d, 0, kiln_emit_move_axis(d->b, d->outputs[0], attrs->axis, 0));
    } else if (kiln_draft_varies(d, 1) || attrs->batch_dims) {
        attrs->axis++;
        attrs->batch_dims++;
        kiln_draft_stack_all(d);
    } else if (attrs->axis) {
        kiln_draft_join(d, 0);
        kiln_draft_emit_joined(d, kiln_draft_rows(d, 0));
    } else {
        attrs->axis++;
        kiln_draft_stack(d, 0);
        kiln_draft_emit_stacked(d);
    }
}

static void batch_gather_nd(kiln_draft *d) {
    kiln_gather_nd_attrs *attrs = d->attrs;
    if (kiln_draft_varies(d, 0) || attrs->batch_dims) {
        attrs->batch_dims++;
        kiln_draft_stack(d, 0);
    }
    kiln_draft_stack(d, 1);
    kiln_draft_emit_stacked(d);
}

/* The sample's number becomes each update's first coordinate. */
static void batch_scatter_nd(kiln_draft *d) {
    kiln_value *indices = kiln_draft_stack(d, 1);
    if (d->b->error) return;
    kiln_type column = indices->type, numbers = column;
    for (int i = 1; i < numbers.rank; i++) numbers.dims[i] = kiln_dim_of(1);
    column.dims[column.rank - 1] = kiln_dim_of(1);
    kiln_value *sample = KILN_EMIT(d->b, &kiln_op_iota, NULL, kiln_emit_dim(d->b, d->bt->samples));
    sample = kiln_emit_cast(d->b, sample, indices->type.dtype);
    sample = kiln_emit_reshape(d->b, sample, numbers.dims, numbers.rank);
    sample = kiln_emit_expand(d->b, sample, column.dims, column.rank);
    d->inputs[1] = kiln_emit_concat(d->b, (kiln_value *[]){sample, indices}, 2, -1);
    kiln_draft_stack(d, 0);
    kiln_draft_stack(d, 2);
    kiln_draft_emit_stacked(d);
}

static void batch_list_unstack(kiln_draft *d) {
    d->inputs[0] = kiln_emit_move_axis(d->b, kiln_draft_stack(d, 0), 0, 1);
    kiln_draft_emit_stacked(d);
}

static void batch_list_stack(kiln_draft *d) {
    kiln_draft_emit(d);
    /* An empty list does not know N. */
    kiln_value *all = kiln_emit_splice_dims(d->b, d->outputs[0], 1, 1, &d->bt->samples, 1);
    kiln_draft_keep_stacked(d, 0, kiln_emit_move_axis(d->b, all, 1, 0));
}

const kiln_batch_rule kiln_index_batch_rules[KILN_OP_ID_LIMIT] = {
    [KILN_OP_GATHER] = {batch_gather, 0x3},
    [KILN_OP_GATHER_ND] = {batch_gather_nd, 0x3},
    [KILN_OP_SCATTER_ND] = {batch_scatter_nd, 0x7},
    [KILN_OP_LIST_NEW] = {kiln_draft_stack_all, 0x2},
    [KILN_OP_LIST_GET] = {kiln_draft_stack_all, 0x1},
    [KILN_OP_LIST_SET] = {kiln_draft_stack_all, 0x5},
    [KILN_OP_LIST_INSERT] = {kiln_draft_stack_all, 0x3},
    [KILN_OP_LIST_ERASE] = {kiln_draft_stack_all, 0x1},
    [KILN_OP_LIST_STACK] = {batch_list_stack, 0x1},
    [KILN_OP_LIST_UNSTACK] = {batch_list_unstack, 0x1},
};
