/* Batching rules for the operators that have a batch axis of their own. */
#include "passes/rebatch/draft.h"

static void batch_attention(kiln_draft *d) {
    kiln_dim rows = kiln_draft_rows(d, 0);
    for (int i = 0; i < 3; i++) kiln_draft_join(d, i);
    if (d->inputs[3] &&
        (kiln_draft_varies(d, 3) || !kiln_batch_has_one_row(kiln_draft_type(d, 3)))) {
        const kiln_dim one = kiln_dim_of(1), all_rows = kiln_dim_mul(d->bt->samples, rows);
        kiln_value *mask =
            kiln_emit_expand(d->b, kiln_draft_stack(d, 3), (kiln_dim[]){rows, one, one, one}, 4);
        d->inputs[3] = kiln_emit_splice_dims(d->b, mask, 0, 2, &all_rows, 1);
    }
    kiln_draft_emit_joined(d, rows);
}

static void batch_rnn(kiln_draft *d) {
    kiln_type x = kiln_batch_sample_type(d->bt, d->node->inputs[0]);
    const kiln_dim parts[] = {d->bt->samples, x.dims[1]}, whole = kiln_dim_product(parts, 2);
    kiln_value *time_first = kiln_emit_move_axis(d->b, kiln_draft_stack(d, 0), 0, 1);
    d->inputs[0] = kiln_emit_splice_dims(d->b, time_first, 1, 2, &whole, 1);
    for (int i = 3; i < d->node->input_count; i++) kiln_draft_join(d, i);
    kiln_draft_emit_joined(d, x.dims[1]);
    time_first = kiln_emit_splice_dims(d->b, d->outputs[0], 1, 1, parts, 2);
    kiln_draft_keep_stacked(d, 0, kiln_emit_move_axis(d->b, time_first, 1, 0));
}

/* Each sample's image indices are looked up in its own row of a table, so that one that is out of
 * range fails instead of naming another sample's image. */
static void batch_crops(kiln_draft *d) {
    kiln_dim boxes = kiln_draft_rows(d, 1), all_boxes = kiln_dim_mul(d->bt->samples, boxes);
    kiln_draft_join(d, 1);
    if (kiln_draft_varies(d, 0)) {
        const kiln_dim parts[] = {d->bt->samples, kiln_draft_rows(d, 0)};
        const kiln_gather_attrs by_sample = {.axis = 1, .batch_dims = 1};
        kiln_value *count = kiln_emit_dim(d->b, kiln_dim_product(parts, 2));
        kiln_value *table =
            kiln_emit_reshape(d->b, KILN_EMIT(d->b, &kiln_op_iota, NULL, count), parts, 2);
        kiln_value *images =
            KILN_EMIT(d->b, &kiln_op_gather, &by_sample, table, kiln_draft_stack(d, 2));
        d->inputs[2] = kiln_emit_reshape(d->b, images, &all_boxes, 1);
        kiln_draft_join(d, 0);
    } else {
        kiln_draft_join(d, 2);
    }
    kiln_draft_emit_joined(d, boxes);
}

const kiln_batch_rule kiln_row_batch_rules[KILN_OP_ID_LIMIT] = {
    [KILN_OP_CONV] = {kiln_draft_join_all, 0x1},
    [KILN_OP_CONV_TRANSPOSE] = {kiln_draft_join_all, 0x1},
    [KILN_OP_POOL] = {kiln_draft_join_all, 0x1},
    [KILN_OP_ARG_MAX_POOL] = {kiln_draft_join_all, 0x1},
    [KILN_OP_ATTENTION] = {batch_attention, 0xf},
    [KILN_OP_RNN] = {batch_rnn, 0x39},
    [KILN_OP_GRID_SAMPLE] = {kiln_draft_join_all, 0x3},
    [KILN_OP_ROI_ALIGN] = {batch_crops, 0x7},
    [KILN_OP_CROP_AND_RESIZE] = {batch_crops, 0x7},
    [KILN_OP_NMS] = {kiln_draft_join_all, 0x3},
};
