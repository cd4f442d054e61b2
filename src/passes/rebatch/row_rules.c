/* Batching rules for the operators that have a batch axis of their own. */
#include "passes/rebatch/draft.h"

/* Joins an operand that broadcasts along the rows of input 0. */
static void join_mask(kiln_draft *d, int input) {
    if (!d->inputs[input]) return;
    const kiln_type *type = kiln_draft_type(d, input);
    if (!kiln_draft_varies(d, input) && kiln_batch_has_one_row(type)) return;
    kiln_dim dims[KILN_MAX_RANK] = {kiln_draft_rows(d, 0)};
    for (int i = 1; i < type->rank; i++) dims[i] = kiln_dim_of(1);
    const kiln_dim all_rows = kiln_dim_mul(d->bt->samples, dims[0]);
    kiln_value *mask = kiln_emit_expand(d->b, kiln_draft_stack(d, input), dims, type->rank);
    d->inputs[input] = kiln_emit_splice_dims(d->b, mask, 0, 2, &all_rows, 1);
}

static void join_with_masks(kiln_draft *d, int first_mask) {
    for (int i = 0; i < d->node->input_count; i++)
        (i < first_mask ? kiln_draft_join : join_mask)(d, i);
    kiln_draft_emit_joined(d, kiln_draft_rows(d, 0));
}

static void batch_attention(kiln_draft *d) {
    join_with_masks(d, 3);
}

static void batch_detect(kiln_draft *d) {
    join_with_masks(d, 2);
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
    [KILN_OP_DETECT] = {batch_detect, 0xf},
    [KILN_OP_NMS] = {kiln_draft_join_all, 0x3},
};
