/* Batching rules for the operators that broadcast, or name axes or a shape. */
#include "passes/match.h"
#include "passes/rebatch/draft.h"

/* ---- Broadcasting. ---- */

/* True if every batched operand has the result's rows, and every shared one broadcasts over them.
 */
static bool broadcasts_joined(const kiln_draft *d, int operand_count) {
    const kiln_type *out = &d->node->outputs[0]->type;
    bool any_is_joined = false;
    for (int i = 0; out->rank && i < operand_count; i++) {
        if (!d->node->inputs[i]) continue;
        const kiln_type *type = kiln_draft_type(d, i);
        kiln_dim rows = type->rank == out->rank ? type->dims[0] : kiln_dim_of(1);
        if (!kiln_dim_equal(rows, kiln_draft_varies(d, i) ? out->dims[0] : kiln_dim_of(1)))
            return false;
        any_is_joined |= kiln_draft_varies(d, i) && d->bt->forms[d->node->inputs[i]->id].is_joined;
    }
    return any_is_joined || (out->rank && kiln_batch_has_one_row(out));
}

/* Gives a batched operand the result's rank, so that its samples line up with the result's. */
static void align(kiln_draft *d, int input, bool is_joined) {
    kiln_type own = kiln_batch_sample_type(d->bt, d->node->inputs[input]);
    kiln_type sample = {.rank = d->node->outputs[0]->type.rank};
    for (int i = 0, missing = sample.rank - own.rank; i < sample.rank; i++) {
        sample.dims[i] = i < missing ? kiln_dim_of(1) : own.dims[i - missing];
    }
    d->inputs[input] = kiln_batch_reshape(d->bt, d->inputs[input], &sample, is_joined);
}

static void emit_broadcasting(kiln_draft *d, bool is_joined) {
    kiln_dim rows = kiln_dim_of(1);
    for (int i = 0; i < d->node->input_count; i++) {
        if (!kiln_draft_varies(d, i)) continue;
        align(d, i, is_joined);
        if (is_joined && kiln_draft_type(d, i)->rank == d->node->outputs[0]->type.rank) {
            rows = kiln_draft_rows(d, i);
        }
    }
    if (is_joined) {
        kiln_draft_emit_joined(d, rows);
    } else {
        kiln_draft_emit_stacked(d);
    }
}

static void batch_pointwise(kiln_draft *d) {
    emit_broadcasting(d, broadcasts_joined(d, d->node->input_count));
}

static void batch_expand(kiln_draft *d) {
    emit_broadcasting(d, kiln_batch_has_one_row(&d->node->outputs[0]->type));
}

static void batch_matmul(kiln_draft *d) {
    const kiln_matmul_attrs *attrs = d->attrs;
    bool has_batch_axes = d->node->outputs[0]->type.rank > 2;
    emit_broadcasting(d, has_batch_axes ? broadcasts_joined(d, 2)
                                        : !kiln_draft_varies(d, 1) && !attrs->transpose_a);
}

/* ---- Axes. ---- */

static bool have_equal_rows(const kiln_draft *d) {
    for (int i = 0; i < d->node->input_count; i++) {
        if (!kiln_rule_takes_batched(d->rule, i)) continue;
        if (!kiln_dim_equal(kiln_draft_type(d, i)->dims[0], kiln_draft_type(d, 0)->dims[0]))
            return false;
    }
    return true;
}

static void batch_axis(kiln_draft *d) {
    int32_t *axis = (int32_t *)((char *)d->attrs + d->rule->axis_at);
    if (*axis && have_equal_rows(d)) {
        kiln_draft_join_all(d);
    } else {
        ++*axis;
        kiln_draft_stack_all(d);
    }
}

static bool spares_rows(const kiln_draft *d, const kiln_ints *axes) {
    for (int i = 0; i < axes->count; i++) {
        if (!axes->at[i]) return false;
    }
    return kiln_draft_type(d, 0)->rank > 0;
}

static void shift(kiln_ints *axes) {
    for (int i = 0; i < axes->count; i++) axes->at[i]++;
}

static void batch_axes(kiln_draft *d) {
    kiln_ints *axes = (kiln_ints *)((char *)d->attrs + d->rule->axis_at);
    if (spares_rows(d, axes)) {
        kiln_draft_join_all(d);
    } else {
        shift(axes);
        kiln_draft_stack_all(d);
    }
}

static void batch_norm(kiln_draft *d) {
    kiln_ints *axes = &((kiln_norm_attrs *)d->attrs)->axes;
    bool is_joined = kiln_draft_varies(d, 0) && spares_rows(d, axes) && broadcasts_joined(d, 3);
    if (!is_joined) shift(axes);
    if (!kiln_draft_varies(d, 0)) kiln_draft_stack(d, 0);
    emit_broadcasting(d, is_joined);
}

static void batch_transpose(kiln_draft *d) {
    kiln_ints *perm = &((kiln_transpose_attrs *)d->attrs)->perm;
    if (perm->count && !perm->at[0]) {
        kiln_draft_join_all(d);
        return;
    }
    kiln_draft_stack(d, 0);
    if (d->b->error) return; /* As when there is no room for another axis. */
    for (int i = perm->count++; i > 0; i--) perm->at[i] = perm->at[i - 1] + 1;
    perm->at[0] = 0;
    kiln_draft_emit_stacked(d);
}

static void batch_pad(kiln_draft *d) {
    int rank = kiln_draft_type(d, 0)->rank;
    const kiln_type *known = kiln_draft_type(d, 1);
    if (rank && kiln_dim_is(kiln_type_element(known, 0), 0) &&
        kiln_dim_is(kiln_type_element(known, rank), 0)) {
        kiln_draft_join_all(d);
        return;
    }
    kiln_value *pads = kiln_emit_cast(d->b, d->inputs[1], KILN_I64);
    kiln_value *zero = kiln_emit_ints(d->b, (const int64_t[]){0}, 1);
    kiln_value *fronts = kiln_emit_slice(d->b, pads, 0, kiln_dim_of(0), kiln_dim_of(rank));
    kiln_value *backs = kiln_emit_slice(d->b, pads, 0, kiln_dim_of(rank), kiln_dim_of(INT64_MAX));
    d->inputs[1] = kiln_emit_concat(d->b, (kiln_value *[]){zero, fronts, zero, backs}, 4, 0);
    kiln_draft_stack_all(d);
}

/* ---- Shapes. ---- */

static void put_samples_first(kiln_draft *d, int shape_input) {
    kiln_value *parts[] = {kiln_emit_dims(d->b, &d->bt->samples, 1),
                           kiln_emit_cast(d->b, d->inputs[shape_input], KILN_I64)};
    d->inputs[shape_input] = kiln_emit_concat(d->b, parts, 2, 0);
}

static void batch_reshape(kiln_draft *d) {
    kiln_value *out = d->node->outputs[0];
    if (!kiln_shape_is_foreseen(out)) {
        put_samples_first(d, 1);
        kiln_draft_stack_all(d);
        return;
    }
    kiln_type sample = {.rank = out->type.rank};
    for (int i = 0; i < sample.rank; i++) sample.dims[i] = kiln_batch_dim(d->bt, out->type.dims[i]);
    kiln_value *reshaped = kiln_batch_reshape(d->bt, d->inputs[0], &sample, sample.rank > 0);
    if (sample.rank) {
        kiln_batch_set_joined(d->bt, out, reshaped, sample.dims[0]);
    } else {
        kiln_batch_set_stacked(d->bt, out, reshaped);
    }
}

static void batch_random(kiln_draft *d) {
    put_samples_first(d, 0);
    kiln_draft_emit_stacked(d);
}

const kiln_batch_rule kiln_axis_batch_rules[KILN_OP_ID_LIMIT] = {
    [KILN_OP_ELEMENTWISE] = {batch_pointwise, KILN_EVERY_INPUT},
    [KILN_OP_POINTWISE] = {batch_pointwise, KILN_EVERY_INPUT},
    [KILN_OP_RESHAPE] = {batch_reshape, 0x1},
    [KILN_OP_BITCAST] = {batch_pointwise, 0x1},
    [KILN_OP_TRANSPOSE] = {batch_transpose, 0x1},
    [KILN_OP_EXPAND] = {batch_expand, 0x1},
    [KILN_OP_CONCAT] = {batch_axis, KILN_EVERY_INPUT, offsetof(kiln_axis_attrs, axis)},
    [KILN_OP_SLICE] = {batch_axes, 0x1, offsetof(kiln_slice_attrs, axes)},
    [KILN_OP_PAD] = {batch_pad, 0x1},
    [KILN_OP_GATHER_ELEMENTS] = {batch_axis, 0x3, offsetof(kiln_axis_attrs, axis)},
    [KILN_OP_SCATTER_ELEMENTS] = {batch_axis, 0x7, offsetof(kiln_scatter_attrs, axis)},
    [KILN_OP_REDUCE] = {batch_axes, 0x1, offsetof(kiln_reduce_attrs, axes)},
    [KILN_OP_ARG_REDUCE] = {batch_axis, 0x1, offsetof(kiln_arg_reduce_attrs, axis)},
    [KILN_OP_CUMULATE] = {batch_axis, 0x1, offsetof(kiln_cumulate_attrs, axis)},
    [KILN_OP_SOFTMAX] = {batch_axis, 0x1, offsetof(kiln_softmax_attrs, axis)},
    [KILN_OP_NORM] = {batch_norm, 0x7},
    [KILN_OP_MATMUL] = {batch_matmul, 0x3},
    [KILN_OP_RESIZE] = {batch_axes, 0x1, offsetof(kiln_resize_attrs, axes)},
    [KILN_OP_TOP_K] = {batch_axis, 0x1, offsetof(kiln_top_k_attrs, axis)},
    [KILN_OP_RANDOM] = {batch_random, 0},
};
