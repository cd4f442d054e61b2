/* One batching rule for each operator. */
#include "ops/rules.h"

#include "passes/rebatch/batcher.h"

/* The node being batched, with attributes that its rule may edit and room for its new inputs. */
typedef struct draft {
    kiln_batcher *bt;
    kiln_builder *b;
    const kiln_node *node;
    const struct batch_rule *rule;
    void *attrs;
    kiln_value **inputs; /* They start as the source's inputs, in whatever form those have. */
    kiln_value *outputs[KILN_MAX_OUTPUTS];
} draft;

typedef struct batch_rule {
    void (*apply)(draft *d);
    unsigned varying; /* Bit i: input i may be batched. The top bit covers all later inputs. */
    size_t axis_at;   /* The place of the axis or axes among the attributes, where it matters. */
} batch_rule;

#define EVERY_INPUT (~0u)

static bool may_vary(const batch_rule *rule, int input) {
    return rule->varying >> (input < 31 ? input : 31) & 1;
}

static bool varies(const draft *d, int input) {
    return kiln_varies(d->bt->survey, d->node->inputs[input]);
}

static const kiln_type *source_type(const draft *d, int input) {
    return &d->node->inputs[input]->type;
}

static kiln_dim rows_of(const draft *d, int input) {
    return kiln_batch_sample_type(d->bt, d->node->inputs[input]).dims[0];
}

static kiln_value *stack(draft *d, int input) {
    return d->inputs[input] = kiln_batch_stacked(d->bt, d->node->inputs[input]);
}

static void join(draft *d, int input) {
    d->inputs[input] = kiln_batch_joined(d->bt, d->node->inputs[input]);
}

static void emit(draft *d) {
    uint32_t first_new_id = d->b->graph->node_count;
    kiln_emit_node(d->b, d->node->op, d->attrs, d->inputs, d->node->input_count, d->outputs);
    kiln_node *copy = d->outputs[0]->producer;
    if (copy && copy->id >= first_new_id) kiln_copy_sources(d->b, d->node, copy);
}

/* Results with one row are joined at once, which is what most of their users will want. */
static void keep_stacked(draft *d, int output, kiln_value *value) {
    kiln_value *source = d->node->outputs[output];
    kiln_batch_set_stacked(d->bt, source, value);
    kiln_batch_receive(d->bt, source, kiln_batch_send(d->bt, source, source));
}

static void emit_stacked(draft *d) {
    emit(d);
    for (int i = 0; i < d->node->output_count; i++) keep_stacked(d, i, d->outputs[i]);
}

static void emit_joined(draft *d, kiln_dim rows) {
    emit(d);
    for (int i = 0; i < d->node->output_count; i++) {
        kiln_batch_set_joined(d->bt, d->node->outputs[i], d->outputs[i], rows);
    }
}

/* ---- Operators that treat the rows of their operands alike. ---- */

static void batch_rows(draft *d) {
    for (int i = 0; i < d->node->input_count; i++) {
        if (may_vary(d->rule, i)) join(d, i);
    }
    emit_joined(d, rows_of(d, 0));
}

static void batch_attention(draft *d) {
    kiln_dim rows = rows_of(d, 0);
    for (int i = 0; i < 3; i++) join(d, i);
    if (d->inputs[3] && (varies(d, 3) || !kiln_batch_has_one_row(source_type(d, 3)))) {
        const kiln_dim one = kiln_dim_of(1), all_rows = kiln_dim_mul(d->bt->samples, rows);
        kiln_value *mask =
            kiln_emit_expand(d->b, stack(d, 3), (kiln_dim[]){rows, one, one, one}, 4);
        d->inputs[3] = kiln_emit_splice_dims(d->b, mask, 0, 2, &all_rows, 1);
    }
    emit_joined(d, rows);
}

static void batch_rnn(draft *d) {
    kiln_type x = kiln_batch_sample_type(d->bt, d->node->inputs[0]);
    const kiln_dim parts[] = {d->bt->samples, x.dims[1]}, whole = kiln_dim_product(parts, 2);
    kiln_value *time_first = kiln_emit_move_axis(d->b, stack(d, 0), 0, 1);
    d->inputs[0] = kiln_emit_splice_dims(d->b, time_first, 1, 2, &whole, 1);
    for (int i = 3; i < d->node->input_count; i++) join(d, i);
    emit_joined(d, x.dims[1]);
    time_first = kiln_emit_splice_dims(d->b, d->outputs[0], 1, 1, parts, 2);
    keep_stacked(d, 0, kiln_emit_move_axis(d->b, time_first, 1, 0));
}

/* Each sample's image indices are looked up in its own row of a table, so that one that is out of
 * range fails instead of naming another sample's image. */
static void batch_crops(draft *d) {
    kiln_dim boxes = rows_of(d, 1), all_boxes = kiln_dim_mul(d->bt->samples, boxes);
    join(d, 1);
    if (varies(d, 0)) {
        const kiln_dim parts[] = {d->bt->samples, rows_of(d, 0)};
        const kiln_gather_attrs by_sample = {.axis = 1, .batch_dims = 1};
        kiln_value *count = kiln_emit_dim(d->b, kiln_dim_product(parts, 2));
        kiln_value *table =
            kiln_emit_reshape(d->b, KILN_EMIT(d->b, &kiln_op_iota, NULL, count), parts, 2);
        kiln_value *images = KILN_EMIT(d->b, &kiln_op_gather, &by_sample, table, stack(d, 2));
        d->inputs[2] = kiln_emit_reshape(d->b, images, &all_boxes, 1);
        join(d, 0);
    } else {
        join(d, 2);
    }
    emit_joined(d, boxes);
}

/* ---- Operators that broadcast. ---- */

/* True if every batched operand has the result's rows, and every shared one broadcasts over them.
 */
static bool broadcasts_joined(const draft *d, int operand_count) {
    const kiln_type *out = &d->node->outputs[0]->type;
    bool any_is_joined = false;
    for (int i = 0; out->rank && i < operand_count; i++) {
        if (!d->node->inputs[i]) continue;
        const kiln_type *type = source_type(d, i);
        kiln_dim rows = type->rank == out->rank ? type->dims[0] : kiln_dim_of(1);
        if (!kiln_dim_equal(rows, varies(d, i) ? out->dims[0] : kiln_dim_of(1))) return false;
        any_is_joined |= varies(d, i) && d->bt->forms[d->node->inputs[i]->id].is_joined;
    }
    return any_is_joined || (out->rank && kiln_batch_has_one_row(out));
}

/* Gives a batched operand the result's rank, so that its samples line up with the result's. */
static void align(draft *d, int input, bool is_joined) {
    kiln_type own = kiln_batch_sample_type(d->bt, d->node->inputs[input]);
    kiln_type sample = {.rank = d->node->outputs[0]->type.rank};
    for (int i = 0, missing = sample.rank - own.rank; i < sample.rank; i++) {
        sample.dims[i] = i < missing ? kiln_dim_of(1) : own.dims[i - missing];
    }
    d->inputs[input] = kiln_batch_reshape(d->bt, d->inputs[input], &sample, is_joined);
}

static void emit_broadcasting(draft *d, bool is_joined) {
    kiln_dim rows = kiln_dim_of(1);
    for (int i = 0; i < d->node->input_count; i++) {
        if (!varies(d, i)) continue;
        align(d, i, is_joined);
        if (is_joined && source_type(d, i)->rank == d->node->outputs[0]->type.rank) {
            rows = rows_of(d, i);
        }
    }
    if (is_joined) {
        emit_joined(d, rows);
    } else {
        emit_stacked(d);
    }
}

static void batch_pointwise(draft *d) {
    emit_broadcasting(d, broadcasts_joined(d, d->node->input_count));
}

static void batch_expand(draft *d) {
    emit_broadcasting(d, kiln_batch_has_one_row(&d->node->outputs[0]->type));
}

static void batch_matmul(draft *d) {
    const kiln_matmul_attrs *attrs = d->attrs;
    bool has_batch_axes = d->node->outputs[0]->type.rank > 2;
    emit_broadcasting(d, has_batch_axes ? broadcasts_joined(d, 2)
                                        : !varies(d, 1) && !attrs->transpose_a);
}

/* ---- Operators that work along some axes. ---- */

static bool have_equal_rows(const draft *d) {
    for (int i = 0; i < d->node->input_count; i++) {
        if (!may_vary(d->rule, i)) continue;
        if (!kiln_dim_equal(source_type(d, i)->dims[0], source_type(d, 0)->dims[0])) return false;
    }
    return true;
}

static void stack_all(draft *d) {
    for (int i = 0; i < d->node->input_count; i++) {
        if (may_vary(d->rule, i)) stack(d, i);
    }
    emit_stacked(d);
}

static void batch_axis(draft *d) {
    int32_t *axis = (int32_t *)((char *)d->attrs + d->rule->axis_at);
    if (*axis && have_equal_rows(d)) {
        batch_rows(d);
    } else {
        ++*axis;
        stack_all(d);
    }
}

static bool spares_rows(const draft *d, const kiln_ints *axes) {
    for (int i = 0; i < axes->count; i++) {
        if (!axes->at[i]) return false;
    }
    return source_type(d, 0)->rank > 0;
}

static void shift(kiln_ints *axes) {
    for (int i = 0; i < axes->count; i++) axes->at[i]++;
}

static void batch_axes(draft *d) {
    kiln_ints *axes = (kiln_ints *)((char *)d->attrs + d->rule->axis_at);
    if (spares_rows(d, axes)) {
        batch_rows(d);
    } else {
        shift(axes);
        stack_all(d);
    }
}

static void batch_norm(draft *d) {
    kiln_ints *axes = &((kiln_norm_attrs *)d->attrs)->axes;
    bool is_joined = varies(d, 0) && spares_rows(d, axes) && broadcasts_joined(d, 3);
    if (!is_joined) shift(axes);
    if (!varies(d, 0)) stack(d, 0);
    emit_broadcasting(d, is_joined);
}

static void batch_transpose(draft *d) {
    kiln_ints *perm = &((kiln_transpose_attrs *)d->attrs)->perm;
    if (perm->count && !perm->at[0]) {
        batch_rows(d);
        return;
    }
    stack(d, 0);
    if (d->b->error) return; /* As when there is no room for another axis. */
    for (int i = perm->count++; i > 0; i--) perm->at[i] = perm->at[i - 1] + 1;
    perm->at[0] = 0;
    emit_stacked(d);
}

static void batch_pad(draft *d) {
    int rank = source_type(d, 0)->rank;
    const kiln_type *known = source_type(d, 1);
    if (rank && kiln_dim_is(kiln_type_element(known, 0), 0) &&
        kiln_dim_is(kiln_type_element(known, rank), 0)) {
        batch_rows(d);
        return;
    }
    kiln_value *pads = kiln_emit_cast(d->b, d->inputs[1], KILN_I64);
    kiln_value *zero = kiln_emit_ints(d->b, (const int64_t[]){0}, 1);
    kiln_value *fronts = kiln_emit_slice(d->b, pads, 0, kiln_dim_of(0), kiln_dim_of(rank));
    kiln_value *backs = kiln_emit_slice(d->b, pads, 0, kiln_dim_of(rank), kiln_dim_of(INT64_MAX));
    d->inputs[1] = kiln_emit_concat(d->b, (kiln_value *[]){zero, fronts, zero, backs}, 4, 0);
    stack_all(d);
}

/* ---- Operators that take a shape. ---- */

static void put_samples_first(draft *d, int shape_input) {
    kiln_value *parts[] = {kiln_emit_dims(d->b, &d->bt->samples, 1),
                           kiln_emit_cast(d->b, d->inputs[shape_input], KILN_I64)};
    d->inputs[shape_input] = kiln_emit_concat(d->b, parts, 2, 0);
}

static bool has_origin(const kiln_symbol *symbol, void *value) {
    return symbol->origin == value;
}

static void batch_reshape(draft *d) {
    kiln_value *out = d->node->outputs[0];
    kiln_type sample = {.rank = out->type.rank};
    for (int i = 0; i < sample.rank; i++) {
        if (kiln_dim_any_symbol(out->type.dims[i], has_origin, out)) {
            put_samples_first(d, 1);
            stack_all(d);
            return;
        }
        sample.dims[i] = kiln_batch_dim(d->bt, out->type.dims[i]);
    }
    kiln_value *reshaped = kiln_batch_reshape(d->bt, d->inputs[0], &sample, sample.rank > 0);
    if (sample.rank) {
        kiln_batch_set_joined(d->bt, out, reshaped, sample.dims[0]);
    } else {
        kiln_batch_set_stacked(d->bt, out, reshaped);
    }
}

static void batch_random(draft *d) {
    put_samples_first(d, 0);
    emit_stacked(d);
}

/* ---- Indexing. ---- */

static void batch_gather(draft *d) {
    kiln_gather_attrs *attrs = d->attrs;
    bool is_lookup = !varies(d, 0) && !attrs->batch_dims;
    if (is_lookup && !attrs->axis && source_type(d, 1)->rank) {
        join(d, 1);
        emit_joined(d, rows_of(d, 1));
    } else if (is_lookup) {
        stack(d, 1);
        emit(d);
        keep_stacked(d, 0, kiln_emit_move_axis(d->b, d->outputs[0], attrs->axis, 0));
    } else if (varies(d, 1) || attrs->batch_dims) {
        attrs->axis++;
        attrs->batch_dims++;
        stack_all(d);
    } else if (attrs->axis) {
        join(d, 0);
        emit_joined(d, rows_of(d, 0));
    } else {
        attrs->axis++;
        stack(d, 0);
        emit_stacked(d);
    }
}

static void batch_gather_nd(draft *d) {
    kiln_gather_nd_attrs *attrs = d->attrs;
    if (varies(d, 0) || attrs->batch_dims) {
        attrs->batch_dims++;
        stack(d, 0);
    }
    stack(d, 1);
    emit_stacked(d);
}

/* The sample's number becomes each update's first coordinate. */
static void batch_scatter_nd(draft *d) {
    kiln_value *indices = stack(d, 1);
    if (d->b->error) return;
    kiln_type column = indices->type, numbers = column;
    for (int i = 1; i < numbers.rank; i++) numbers.dims[i] = kiln_dim_of(1);
    column.dims[column.rank - 1] = kiln_dim_of(1);
    kiln_value *sample = KILN_EMIT(d->b, &kiln_op_iota, NULL, kiln_emit_dim(d->b, d->bt->samples));
    sample = kiln_emit_cast(d->b, sample, indices->type.dtype);
    sample = kiln_emit_reshape(d->b, sample, numbers.dims, numbers.rank);
    sample = kiln_emit_expand(d->b, sample, column.dims, column.rank);
    d->inputs[1] = kiln_emit_concat(d->b, (kiln_value *[]){sample, indices}, 2, -1);
    stack(d, 0);
    stack(d, 2);
    emit_stacked(d);
}

/* ---- Lists. ---- */

static void batch_list_unstack(draft *d) {
    d->inputs[0] = kiln_emit_move_axis(d->b, stack(d, 0), 0, 1);
    emit_stacked(d);
}

static void batch_list_stack(draft *d) {
    emit(d);
    /* An empty list does not know N. */
    kiln_value *all = kiln_emit_splice_dims(d->b, d->outputs[0], 1, 1, &d->bt->samples, 1);
    keep_stacked(d, 0, kiln_emit_move_axis(d->b, all, 1, 0));
}

static const batch_rule rules[KILN_OP_ID_LIMIT] = {
    [KILN_OP_ELEMENTWISE] = {batch_pointwise, EVERY_INPUT},
    [KILN_OP_POINTWISE] = {batch_pointwise, EVERY_INPUT},
    [KILN_OP_RESHAPE] = {batch_reshape, 0x1},
    [KILN_OP_BITCAST] = {batch_pointwise, 0x1},
    [KILN_OP_TRANSPOSE] = {batch_transpose, 0x1},
    [KILN_OP_EXPAND] = {batch_expand, 0x1},
    [KILN_OP_CONCAT] = {batch_axis, EVERY_INPUT, offsetof(kiln_axis_attrs, axis)},
    [KILN_OP_SLICE] = {batch_axes, 0x1, offsetof(kiln_slice_attrs, axes)},
    [KILN_OP_PAD] = {batch_pad, 0x1},
    [KILN_OP_GATHER] = {batch_gather, 0x3},
    [KILN_OP_GATHER_ELEMENTS] = {batch_axis, 0x3, offsetof(kiln_axis_attrs, axis)},
    [KILN_OP_GATHER_ND] = {batch_gather_nd, 0x3},
    [KILN_OP_SCATTER_ELEMENTS] = {batch_axis, 0x7, offsetof(kiln_scatter_attrs, axis)},
    [KILN_OP_SCATTER_ND] = {batch_scatter_nd, 0x7},
    [KILN_OP_REDUCE] = {batch_axes, 0x1, offsetof(kiln_reduce_attrs, axes)},
    [KILN_OP_ARG_REDUCE] = {batch_axis, 0x1, offsetof(kiln_arg_reduce_attrs, axis)},
    [KILN_OP_CUMULATE] = {batch_axis, 0x1, offsetof(kiln_cumulate_attrs, axis)},
    [KILN_OP_SOFTMAX] = {batch_axis, 0x1, offsetof(kiln_softmax_attrs, axis)},
    [KILN_OP_NORM] = {batch_norm, 0x7},
    [KILN_OP_CONV] = {batch_rows, 0x1},
    [KILN_OP_CONV_TRANSPOSE] = {batch_rows, 0x1},
    [KILN_OP_POOL] = {batch_rows, 0x1},
    [KILN_OP_ARG_MAX_POOL] = {batch_rows, 0x1},
    [KILN_OP_MATMUL] = {batch_matmul, 0x3},
    [KILN_OP_ATTENTION] = {batch_attention, 0xf},
    [KILN_OP_RNN] = {batch_rnn, 0x39},
    [KILN_OP_RESIZE] = {batch_axes, 0x1, offsetof(kiln_resize_attrs, axes)},
    [KILN_OP_GRID_SAMPLE] = {batch_rows, 0x3},
    [KILN_OP_ROI_ALIGN] = {batch_crops, 0x7},
    [KILN_OP_CROP_AND_RESIZE] = {batch_crops, 0x7},
    [KILN_OP_TOP_K] = {batch_axis, 0x1, offsetof(kiln_top_k_attrs, axis)},
    [KILN_OP_NMS] = {batch_rows, 0x3},
    [KILN_OP_RANDOM] = {batch_random, 0},
    [KILN_OP_LIST_NEW] = {stack_all, 0x2},
    [KILN_OP_LIST_GET] = {stack_all, 0x1},
    [KILN_OP_LIST_SET] = {stack_all, 0x5},
    [KILN_OP_LIST_INSERT] = {stack_all, 0x3},
    [KILN_OP_LIST_ERASE] = {stack_all, 0x1},
    [KILN_OP_LIST_STACK] = {batch_list_stack, 0x1},
    [KILN_OP_LIST_UNSTACK] = {batch_list_unstack, 0x1},
};

bool kiln_can_batch(const kiln_batch_survey *survey, const kiln_node *node) {
    switch (node->op->id) {
    case KILN_OP_DIMS:
    case KILN_OP_LIST_LENGTH: return true;
    case KILN_OP_IF: return !kiln_varies(survey, node->inputs[0]);
    case KILN_OP_LOOP:
        return !kiln_varies(survey, node->inputs[0]) && !kiln_varies(survey, node->inputs[1]) &&
               !kiln_varies(survey, node->regions[0]->last->inputs[0]);
    case KILN_OP_LIST_STACK:
        return !kiln_varies(survey, node->inputs[0]) ||
               !((const kiln_list_stack_attrs *)node->attrs)->concat;
    default: break;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (kiln_varies(survey, node->inputs[i]) && !may_vary(&rules[node->op->id], i))
            return false;
    }
    return true;
}

void kiln_batch_node(kiln_batcher *bt, const kiln_node *node) {
    draft d = {bt, bt->b, node, &rules[node->op->id]};
    d.attrs = kiln_attrs_copy(bt->survey->arena, node->op, node->attrs);
    d.inputs = KILN_NEW(bt->survey->arena, kiln_value *, (size_t)node->input_count);
    if (!d.attrs || !d.inputs) {
        kiln_builder_fail(bt->b, kiln_out_of_memory());
        return;
    }
    for (int i = 0; i < node->input_count; i++) d.inputs[i] = kiln_batch_as_is(bt, node->inputs[i]);
    d.rule->apply(&d);
}
