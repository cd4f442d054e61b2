/* TensorArrays and TensorLists.
 *
 * A TensorArray's flow, which every operator on it takes last and passes on, is the list itself.
 * Its handle is its size if that is fixed, and otherwise a float that stands for nothing. */
#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

/* `element_shape` is an integer tensor. If it is fully known, unwritten elements have it. */
static kiln_value *new_list(kiln_tf_call *c, kiln_dtype dtype, kiln_value *length,
                            const kiln_value *element_shape) {
    const kiln_type *type = &element_shape->type;
    int64_t rank = type->rank == 1 ? kiln_type_count(type) : -1;
    kiln_dim dims[KILN_MAX_RANK];
    bool is_known = rank >= 0 && rank < KILN_MAX_RANK;
    for (int i = 0; is_known && i < rank; i++) {
        dims[i] = kiln_type_element(type, i);
        is_known = kiln_dim_less_equal(kiln_dim_of(0), dims[i]);
    }
    kiln_value *fill = is_known ? kiln_tf_filled(c, dtype, 0, dims, (int)rank) : NULL;
    return KILN_EMIT(c->b, &kiln_op_list_new, &(kiln_list_new_attrs){dtype}, length, fill);
}

/* The list that a loop's result started as, if the body only sets its elements. Else NULL. */
static kiln_value *before_loop(const kiln_value *list) {
    const kiln_node *loop = list->producer;
    const kiln_value *inner = loop->regions[0]->last->inputs[1 + list->index];
    while (kiln_producer_if(inner, KILN_OP_LIST_SET)) inner = inner->producer->inputs[0];
    return inner == loop->regions[0]->params.at[1 + list->index] ? loop->inputs[2 + list->index]
                                                                 : NULL;
}

/* A TensorList's length, from the node that made it if that can be told. */
static kiln_value *length_of(kiln_tf_call *c, kiln_value *list) {
    const kiln_value *first = list;
    while (first && first->producer && !c->im->lists_grow) {
        const kiln_node *node = first->producer;
        if (node->op->id == KILN_OP_LIST_NEW && node->inputs[0]) return node->inputs[0];
        if (node->op->id == KILN_OP_LIST_UNSTACK)
            return kiln_emit_dim(c->b, node->inputs[0]->type.dims[0]);
        if (node->op->id != KILN_OP_LIST_SET && node->op->id != KILN_OP_LOOP) break;
        first = node->op->id == KILN_OP_LOOP ? before_loop(first) : node->inputs[0];
    }
    return KILN_EMIT(c->b, &kiln_op_list_length, NULL, list);
}

static kiln_value *get(kiln_tf_call *c, kiln_value *list, kiln_value *position) {
    const kiln_node *unstack = kiln_producer_if(list, KILN_OP_LIST_UNSTACK);
    if (unstack) return kiln_emit_gather(c->b, unstack->inputs[0], position, 0);
    return KILN_EMIT(c->b, &kiln_op_list_get, NULL, list, position);
}

static kiln_value *stack(kiln_tf_call *c, kiln_value *list) {
    const kiln_node *unstack = kiln_producer_if(list, KILN_OP_LIST_UNSTACK);
    return unstack ? unstack->inputs[0] : KILN_EMIT(c->b, &kiln_op_list_stack, NULL, list);
}

/* Stacks a list whose length is known to be `length`, so that the result's size says so. */
static kiln_value *stack_all(kiln_tf_call *c, kiln_value *list, const kiln_value *length) {
    kiln_value *stacked = stack(c, list);
    kiln_type type = stacked->type;
    type.dims[0] = kiln_type_element(&length->type, 0);
    return kiln_dim_is_unknown(type.dims[0])
               ? stacked
               : kiln_emit_reshape(c->b, stacked, type.dims, type.rank);
}

/* True if input `index` is 0, 1, 2 and so on. */
static bool counts_up(const kiln_tf_call *c, int index) {
    const kiln_tf_node *range = kiln_tf_origin(c->node->inputs.at[index]).node;
    double start, step;
    if (kiln_tf_is(range, "Range")) {
        return kiln_constant_scalar(kiln_tf_known_value(range->inputs.at[0]), &start) &&
               start == 0 &&
               kiln_constant_scalar(kiln_tf_known_value(range->inputs.at[2]), &step) && step == 1;
    }
    if (!kiln_is_constant(c->in[index]) || c->in[index]->type.rank != 1) return false;
    kiln_view view = kiln_constant_view(c->in[index]);
    for (int64_t i = 0; i < view.shape.dims[0]; i++) {
        if (kiln_load_int(view.dtype, view.data, i) != i) return false;
    }
    return true;
}

static kiln_error *scatter_one(kiln_builder *b, void *user, kiln_value *const *params,
                               kiln_value **out_results) {
    kiln_value *const *indices_and_rows = user;
    out_results[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    out_results[1] = KILN_EMIT(b, &kiln_op_list_set, NULL, params[1],
                               kiln_emit_gather(b, indices_and_rows[0], params[0], 0),
                               kiln_emit_gather(b, indices_and_rows[1], params[0], 0));
    return NULL;
}

static kiln_value *scatter(kiln_tf_call *c, kiln_value *list, kiln_value *indices,
                           kiln_value *rows) {
    if (!kiln_tf_has_rank(c, indices, 1, 1)) return list;
    kiln_value *count = kiln_emit_dim(c->b, indices->type.dims[0]), *result;
    kiln_emit_loop(c->b, count, NULL, &list, 1, scatter_one, (kiln_value *[]){indices, rows},
                   &result);
    return result;
}

static kiln_error *split_one(kiln_builder *b, void *user, kiln_value *const *params,
                             kiln_value **out_results) {
    kiln_value *const *x_and_lengths = user;
    kiln_value *start = params[2],
               *end = kiln_emit_binary(b, KILN_FN_ADD, start,
                                       kiln_emit_gather(b, x_and_lengths[1], params[0], 0));
    kiln_value *piece =
        KILN_EMIT(b, &kiln_op_slice, &((kiln_slice_attrs){{1, {0}}}), x_and_lengths[0], start, end,
                  kiln_emit_ints(b, (int64_t[]){1}, 1));
    out_results[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    out_results[1] = KILN_EMIT(b, &kiln_op_list_set, NULL, params[1], params[0], piece);
    out_results[2] = end;
    return NULL;
}

static kiln_value *split_into(kiln_tf_call *c, kiln_value *list, kiln_value *x,
                              kiln_value *lengths) {
    if (!kiln_tf_has_rank(c, lengths, 1, 1)) return list;
    kiln_value *carried[] = {list, kiln_emit_ints(c->b, (int64_t[]){0}, 1)}, *results[2];
    kiln_value *operands[] = {x, kiln_emit_cast(c->b, lengths, KILN_I64)};
    kiln_emit_loop(c->b, kiln_emit_dim(c->b, lengths->type.dims[0]), NULL, carried, 2, split_one,
                   operands, results);
    return results[0];
}

static kiln_value *concat(kiln_tf_call *c, kiln_value *list) {
    return KILN_EMIT(c->b, &kiln_op_list_stack, &(kiln_list_stack_attrs){.concat = true}, list);
}

/* Lists may stand at input `list`, and nowhere else. */
static bool check_operands(kiln_tf_call *c, int list) {
    for (int i = 0; i < c->count; i++) {
        if (c->in[i]->type.is_list == (i == list)) continue;
        kiln_tf_fail(c, KILN_UNSUPPORTED, "its input %d is %s", i,
                     kiln_type_label(&c->in[i]->type).text);
    }
    return !c->b->error;
}

/* ---- TensorArray: (handle, operands..., flow). ---- */

static kiln_value *array_new(kiln_tf_call *c) {
    kiln_shape shape;
    kiln_builder_fail(
        c->b,
        kiln_tf_shape(kiln_tf_attr(c->node->proto, "element_shape", KILN_TF_ATTR_SHAPE), &shape));
    if (!kiln_tf_reserve_outputs(c, 2)) return NULL;
    kiln_value *length = kiln_tf_index(c, c->in[0]);
    kiln_value *sizes =
        shape.rank < 0 ? kiln_emit_int(c->b, -1) : kiln_emit_ints(c->b, shape.dims, shape.rank);
    c->out[1] = new_list(c, kiln_tf_type(c, "dtype", KILN_DTYPE_NONE), length, sizes);
    return int_attr(c, "dynamic_size", 0) ? kiln_emit_scalar(c->b, KILN_F32, 0) : length;
}

static bool has_fixed_size(const kiln_tf_call *c) {
    return c->in[0]->type.dtype == KILN_I64 && c->in[0]->type.rank == 0;
}

static kiln_value *array_size(kiln_tf_call *c) {
    if (!check_operands(c, 1)) return NULL;
    kiln_value *size =
        has_fixed_size(c) ? c->in[0] : KILN_EMIT(c->b, &kiln_op_list_length, NULL, c->in[1]);
    return kiln_emit_cast(c->b, size, KILN_I32);
}

static kiln_value *array_read(kiln_tf_call *c) {
    return check_operands(c, 2) ? get(c, c->in[2], kiln_tf_index(c, c->in[1])) : NULL;
}

static kiln_value *array_write(kiln_tf_call *c) {
    if (!check_operands(c, 3)) return NULL;
    return KILN_EMIT(c->b, &kiln_op_list_set, NULL, c->in[3], kiln_tf_index(c, c->in[1]), c->in[2]);
}

static kiln_value *array_gather(kiln_tf_call *c) {
    if (!check_operands(c, 2) || !kiln_tf_has_rank(c, c->in[1], 1, 1)) return NULL;
    kiln_value *indices = c->in[1], *list = c->in[2];
    if (!counts_up(c, 1)) return kiln_emit_gather(c->b, stack(c, list), indices, 0);
    kiln_dim count = indices->type.dims[0];
    if (has_fixed_size(c) && kiln_dim_equal(kiln_type_element(&c->in[0]->type, 0), count))
        return stack_all(c, list, c->in[0]);
    return kiln_emit_slice(c->b, stack(c, list), 0, kiln_dim_of(0), count);
}

static kiln_value *array_scatter(kiln_tf_call *c) {
    if (!check_operands(c, 3) || !kiln_tf_has_rank(c, c->in[2], 1, KILN_MAX_RANK)) return NULL;
    const kiln_node *fresh = kiln_producer_if(c->in[3], KILN_OP_LIST_NEW);
    if (fresh && fresh->inputs[0] && counts_up(c, 1)) {
        kiln_dim size = kiln_type_element(&fresh->inputs[0]->type, 0),
                 rows = c->in[2]->type.dims[0];
        /* A fixed size is kept by the handle, so a size that only may be greater does no harm. */
        bool fills =
            has_fixed_size(c) ? !kiln_dim_differ(size, rows) : kiln_dim_less_equal(size, rows);
        if (fills) return KILN_EMIT(c->b, &kiln_op_list_unstack, NULL, c->in[2]);
    }
    return scatter(c, c->in[3], c->in[1], c->in[2]);
}

static kiln_value *array_concat(kiln_tf_call *c) {
    return check_operands(c, 1) ? concat(c, c->in[1]) : NULL;
}

static kiln_value *array_split(kiln_tf_call *c) {
    return check_operands(c, 3) ? split_into(c, c->in[3], c->in[1], c->in[2]) : NULL;
}

/* ---- TensorList: (list, operands...). ---- */

/* The variant tells whether the second operand is the length, and not a mere bound on it. */
static kiln_value *list_new(kiln_tf_call *c) {
    kiln_value *length = c->variant ? kiln_tf_index(c, c->in[1]) : NULL;
    return new_list(c, kiln_tf_type(c, "element_dtype", KILN_DTYPE_NONE), length, c->in[0]);
}

static kiln_value *list_from_tensor(kiln_tf_call *c) {
    return KILN_EMIT(c->b, &kiln_op_list_unstack, NULL, c->in[0]);
}

static kiln_value *list_length(kiln_tf_call *c) {
    return check_operands(c, 0) ? kiln_emit_cast(c->b, length_of(c, c->in[0]), KILN_I32) : NULL;
}

static kiln_value *list_get(kiln_tf_call *c) {
    return check_operands(c, 0) ? get(c, c->in[0], kiln_tf_index(c, c->in[1])) : NULL;
}

static kiln_value *list_set(kiln_tf_call *c) {
    if (!check_operands(c, 0)) return NULL;
    c->im->lists_grow |= int_attr(c, "resize_if_index_out_of_bounds", 0) != 0;
    return KILN_EMIT(c->b, &kiln_op_list_set, NULL, c->in[0], kiln_tf_index(c, c->in[1]), c->in[2]);
}

static kiln_value *list_push(kiln_tf_call *c) {
    return check_operands(c, 0) ? KILN_EMIT(c->b, &kiln_op_list_insert, NULL, c->in[0], c->in[1])
                                : NULL;
}

static kiln_value *list_pop(kiln_tf_call *c) {
    if (!check_operands(c, 0) || !kiln_tf_reserve_outputs(c, 2)) return NULL;
    c->out[1] = get(c, c->in[0], kiln_emit_int(c->b, -1));
    return KILN_EMIT(c->b, &kiln_op_list_erase, NULL, c->in[0]);
}

static kiln_value *list_stack(kiln_tf_call *c) {
    return check_operands(c, 0) ? stack_all(c, c->in[0], length_of(c, c->in[0])) : NULL;
}

static kiln_value *list_gather(kiln_tf_call *c) {
    return check_operands(c, 0) ? kiln_emit_gather(c->b, stack(c, c->in[0]), c->in[1], 0) : NULL;
}

static kiln_value *list_concat(kiln_tf_call *c) {
    if (c->count > 2 && kiln_type_count(&c->in[2]->type) != 0) {
        return kiln_tf_fail(c, KILN_UNSUPPORTED, "leading_dims is not supported");
    }
    return check_operands(c, 0) ? concat(c, c->in[0]) : NULL;
}

static kiln_value *list_scatter_into(kiln_tf_call *c) {
    c->im->lists_grow = true;
    return check_operands(c, 0) ? scatter(c, c->in[0], c->in[2], c->in[1]) : NULL;
}

/* (rows, indices, element shape, length or -1) */
static kiln_value *list_scatter(kiln_tf_call *c) {
    c->im->lists_grow = true;
    kiln_value *length = c->count > 3 ? WITH_SCALAR(MAX, kiln_tf_index(c, c->in[3]), 0) : NULL;
    return scatter(c, new_list(c, c->in[0]->type.dtype, length, c->in[2]), c->in[1], c->in[0]);
}

static kiln_value *list_split(kiln_tf_call *c) {
    return split_into(c, new_list(c, c->in[0]->type.dtype, NULL, c->in[1]), c->in[0], c->in[2]);
}

const kiln_tf_rule kiln_tf_list_rules[] = {
    {"TensorArrayV3", 1, array_new, .outputs = "handle flow"},
    {"TensorArraySizeV3", 2, array_size, .takes_lists = true},
    {"TensorArrayReadV3", 3, array_read, .takes_lists = true},
    {"TensorArrayWriteV3", 4, array_write, .takes_lists = true},
    {"TensorArrayGatherV3", 3, array_gather, .takes_lists = true},
    {"TensorArrayScatterV3", 4, array_scatter, .takes_lists = true},
    {"TensorArrayConcatV3", 2, array_concat, .outputs = "value lengths", .takes_lists = true},
    {"TensorArraySplitV3", 4, array_split, .takes_lists = true},
    {"TensorListReserve", 2, list_new, true},
    {"EmptyTensorList", 2, list_new, false},
    {"TensorListFromTensor", 2, list_from_tensor},
    {"TensorListScatter", 3, list_scatter},
    {"TensorListScatterV2", 4, list_scatter},
    {"TensorListSplit", 3, list_split},
    {"TensorListLength", 1, list_length, .takes_lists = true},
    {"TensorListGetItem", 2, list_get, .takes_lists = true},
    {"TensorListSetItem", 3, list_set, .takes_lists = true},
    {"TensorListPushBack", 2, list_push, .takes_lists = true},
    {"TensorListPopBack", 1, list_pop, .outputs = "output_handle tensor", .takes_lists = true},
    {"TensorListStack", 1, list_stack, .takes_lists = true},
    {"TensorListGather", 2, list_gather, .takes_lists = true},
    {"TensorListConcat", 1, list_concat, .outputs = "tensor lengths", .takes_lists = true},
    {"TensorListConcatV2", 1, list_concat, .outputs = "tensor lengths", .takes_lists = true},
    {"TensorListScatterIntoExistingList", 3, list_scatter_into, .takes_lists = true},
    {NULL},
};
