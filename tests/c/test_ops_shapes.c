/* Shape rules and contents rules, on symbolic sizes. */
#include "ops_cases.h"

static void test_valid_uses(void) {
    for (const op_case *c = valid_cases; c < valid_cases + KILN_COUNT_OF(valid_cases); c++) {
        kiln_builder b = new_builder();
        kiln_value *outputs[KILN_MAX_OUTPUTS];
        emit_case(&b, c, outputs);
        CHECK_OK(kiln_error_note(kiln_builder_take_error(&b), "%s", c->operands));
        kiln_label types = {""};
        for (int i = 0; i < c->op->output_count; i++) {
            kiln_label_printf(&types, "%s%s", i ? " " : "",
                              kiln_type_label(&outputs[i]->type).text);
        }
        check_text(types.text, c->expected, c->op->name);
        kiln_graph_destroy(b.graph);
    }
}

static void test_every_operator_has_an_id_and_a_case(void) {
    CHECK(!kiln_op_by_id(-1) && !kiln_op_by_id(0) && !kiln_op_by_id(KILN_OP_ID_LIMIT));
    for (int id = KILN_OP_FIRST_KERNEL; id < KILN_OP_ID_LIMIT; id++) {
        const kiln_op_def *op = kiln_op_by_id(id);
        CHECK(op && op->id == id && op->infer);
        bool has_case = false;
        for (size_t i = 0; i < KILN_COUNT_OF(valid_cases); i++) has_case |= valid_cases[i].op == op;
        CHECK((op->traits & KILN_TRAIT_LIST) || id == KILN_OP_PLUGIN ||
              (has_case && op->reference));
    }
}

static const op_case invalid_cases[] = {
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_ADD), "float32[n,3] float32[2]",
     "float32[n,3] and float32[2] do not broadcast"},
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_ADD), "float32[n] float16[n]", "one type"},
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_ADD), "float32[n]", "needs 2 operands"},
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_EXP), "int32[n]", "not defined for int32"},
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_SELECT), "int8[n] int8[] int8[]",
     "must be bool"},
    {&kiln_op_pointwise, ATTRS(pointwise, ADD_THEN_NARROW), "int32[n] int32[n]", "cannot give"},
    {&kiln_op_reshape, NULL, "float32[7] int64[2]=2,-1", "cannot be reshaped to float32[2,-1]"},
    {&kiln_op_reshape, NULL, "float32[n] int64[2]=-1,-1", "more than one -1"},
    {&kiln_op_reshape, NULL, "float32[4] int64[2]=1e13,1e13", "cannot be reshaped"},
    {&kiln_op_reshape, NULL, "float32[4] int64[n]", "fixed length"},
    {&kiln_op_bitcast, ATTRS(bitcast, KILN_BOOL), "uint8[n]", "cannot be read as bool"},
    {&kiln_op_transpose, ATTRS(transpose, {2, {1, 1}}), "float32[n,m]", "named twice"},
    {&kiln_op_expand, NULL, "float32[n] int64[1]=-1", "cannot be -1"},
    {&kiln_op_concat, ATTRS(axis, 0), "float32[n,2] float32[n,3]", "cannot be joined"},
    {&kiln_op_slice, ATTRS(slice, {1}), "float32[n] int64[1]=0 int64[1]=1 int64[1]=0", "step"},
    {&kiln_op_pad, NULL, "float32[2] int64[2]=-2,-1", "cannot be -1"},
    {&kiln_op_pad, ATTRS(pad, KILN_PAD_EDGE), "float32[0] int64[2]=1,1", "empty axis"},
    {&kiln_op_gather, NULL, "float32[n] float32[2]", "int32 or int64"},
    {&kiln_op_gather_elements, ATTRS(axis, 0), "float32[2,2] int64[2,3]", "reach beyond"},
    {&kiln_op_gather_nd, NULL, "float32[2,2] int64[2,3]", "at most 2"},
    {&kiln_op_scatter_nd, NULL, "int32[n,4] int32[m,1] int32[m,3]", "must be int32[m,4]"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_SUM, {2, {1, 0}}), "float32[n,m]", "ascend"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_SUM, {1}), "bool[n]", "bool has no sum"},
    {&kiln_op_arg_reduce, ATTRS(arg_reduce, 1), "float32[2,0]", "is empty"},
    {&kiln_op_norm, ATTRS(norm, {1}), "float32[1,4] float32[2,4]", "does not broadcast"},
    {&kiln_op_conv, ATTRS(conv, SAME_2D(1), 1), "float32[n,h,w,4] float32[8,3,3,3]",
     "the weights are for 3 channels, but the input has 4"},
    {&kiln_op_conv, ATTRS(conv, SAME_2D(1), 2), "float32[n,h,w,4] float32[7,3,3,2]", "2 groups"},
    {&kiln_op_conv, ATTRS(conv, WINDOW_1D(1, 1, 0, 0), 1), "float32[n,1,1] float32[1,3,1]",
     "does not fit"},
    {&kiln_op_conv, ATTRS(conv, WINDOW_1D(1, 1, -1, 0), 1), "float32[n,w,1] float32[1,3,1]",
     "negative"},
    {&kiln_op_matmul, NULL, "float32[n,3] float32[4,5]", "cannot be multiplied"},
    {&kiln_op_matmul, NULL, "float32[n,3] float32[3,5] - float32[5]", "too many operands"},
    {&kiln_op_attention, NULL, "float32[n,s,4,3] float32[n,t,3,3] float32[n,t,3,3]", "4 heads"},
    {&kiln_op_rnn, ATTRS(rnn, KILN_RNN_LSTM), "float32[t,n,6] float32[6,2]", "float32[t,n,8]"},
    {&kiln_op_resize, ATTRS(resize, {1}), "float32[0] int64[1]=2", "is empty"},
    {&kiln_op_top_k, NULL, "float32[2] int64[]=3", "k is 3"},
    {&kiln_op_nms, NULL, "float32[n,5,2,4] float32[n,5,3] int64[]=9 float32[]", "the boxes"},
    {&kiln_op_list_get, NULL, "float32[n] int64[]", "a list is needed"},
};

static void test_invalid_uses(void) {
    for (const op_case *c = invalid_cases; c < invalid_cases + KILN_COUNT_OF(invalid_cases); c++) {
        kiln_builder b = new_builder();
        kiln_value *outputs[KILN_MAX_OUTPUTS];
        emit_case(&b, c, outputs);
        CHECK_FAILS(kiln_builder_take_error(&b), c->expected);
        kiln_graph_destroy(b.graph);
    }
}

static void check_contents(kiln_builder *b, const kiln_value *value, const char *expected) {
    CHECK_OK(kiln_builder_take_error(b));
    kiln_label got = {""};
    for (int64_t i = 0; i < kiln_type_count(&value->type); i++) {
        kiln_label_printf(&got, "%s%s", i ? " " : "",
                          kiln_dim_label(kiln_type_element(&value->type, i)).text);
    }
    check_text(got.text, expected, "contents");
    CHECK(strchr(expected, '?') || kiln_is_constant(value) ||
          kiln_producer_if(value, KILN_OP_DIMS));
}

static void test_arithmetic_on_sizes_vanishes(void) {
    kiln_builder builder = new_builder(), *b = &builder;
    kiln_value *shape = kiln_emit_shape(b, operand(b, "float32[n,6,w]"));
    kiln_value *narrow = kiln_emit_cast(b, shape, KILN_I32);
    kiln_value *tail = kiln_emit_slice(b, shape, 0, kiln_dim_of(-2), kiln_dim_of(INT64_MAX));
    check_contents(b, narrow, "n 6 w");
    check_contents(b, kiln_emit_gather(b, narrow, operand(b, "int32[2]=-1,0"), 0), "w n");
    kiln_value *area = kiln_emit_reduce(b, KILN_REDUCE_PRODUCT, tail, &(kiln_ints){1}, true);
    check_contents(b, kiln_emit_with_scalar(b, KILN_FN_DIV, area, 3), "2*w");
    check_contents(b, kiln_emit_with_scalar(b, KILN_FN_MOD, area, 2), "0");

    kiln_value *asked =
        kiln_emit_concat(b, (kiln_value *[]){kiln_emit_ints(b, (int64_t[]){-1}, 1), tail}, 2, 0);
    kiln_value *is_open = kiln_emit_with_scalar(b, KILN_FN_EQUAL, asked, -1);
    check_contents(b, is_open, "1 0 0");
    check_contents(b, kiln_emit_select(b, is_open, kiln_emit_int(b, 1), asked), "1 6 w");
    check_contents(b, kiln_emit_with_scalar(b, KILN_FN_LESS, shape, 5), "? 0 ?");

    kiln_value *partly = kiln_emit_concat(b, (kiln_value *[]){operand(b, "int64[1]"), tail}, 2, 0);
    check_contents(b, partly, "? 6 w");
    check_contents(b, KILN_EMIT(b, &kiln_op_pad, NULL, tail, operand(b, "int64[2]=1,0")), "0 6 w");
    check_contents(b, kiln_emit_with_scalar(b, KILN_FN_ADD, operand(b, "int32[]=2147483647"), 1),
                   "-2147483648");
    kiln_graph_destroy(b->graph);
}

static kiln_dim size_is(const kiln_symbol *symbol, void *size) {
    (void)symbol;
    return kiln_dim_of(*(const int64_t *)size);
}

/* As Python's len(range(size)[start:end:step]). */
static int64_t count_steps(int64_t size, int64_t start, int64_t end, int64_t step) {
    int64_t bounds[] = {start, end}, low = step < 0 ? -1 : 0, count = 0;
    for (int i = 0; i < 2; i++) {
        if (bounds[i] < 0) bounds[i] += size;
        bounds[i] = bounds[i] < low ? low : bounds[i] > size + low ? size + low : bounds[i];
    }
    for (int64_t i = bounds[0]; step > 0 ? i < bounds[1] : i > bounds[1]; i += step) count++;
    return count;
}

static void test_symbolic_slices_hold_at_every_size(void) {
    static const int64_t bounds[] = {INT64_MIN, -9, -3, -1, 0, 1, 2, 5, INT32_MAX, INT64_MAX};
    static const int64_t steps[] = {-3, -1, 1, 2};
    kiln_builder builder = new_builder(), *b = &builder;
    kiln_value *x = operand(b, "float32[n]");
    for (size_t i = 0; i < KILN_COUNT_OF(bounds) * KILN_COUNT_OF(bounds) * 4; i++) {
        int64_t step = steps[i % 4], start = bounds[i / 4 % KILN_COUNT_OF(bounds)];
        int64_t end = bounds[i / 4 / KILN_COUNT_OF(bounds)];
        kiln_value *y =
            KILN_EMIT(b, &kiln_op_slice, ATTRS(slice, {1}), x, kiln_emit_ints(b, &start, 1),
                      kiln_emit_ints(b, &end, 1), kiln_emit_ints(b, &step, 1));
        for (int64_t size = 0; size < 12; size++) {
            CHECK(kiln_dim_is(kiln_dim_substitute(y->type.dims[0], size_is, &size),
                              count_steps(size, start, end, step)));
        }
    }
    CHECK_OK(kiln_builder_take_error(b));
    kiln_graph_destroy(b->graph);
}

static void test_lists_learn_their_elements_type(void) {
    kiln_builder builder = new_builder(), *b = &builder;
    kiln_value *first = kiln_emit_int(b, 0), *x = operand(b, "float32[n,2]");
    kiln_value *list = kiln_emit(b, &kiln_op_list_new, ATTRS(list_new, KILN_F32), NULL, 0);
    KILN_EMIT(b, &kiln_op_list_get, NULL, list, first);
    CHECK_FAILS(kiln_builder_take_error(b), "before anything is written");
    list = KILN_EMIT(b, &kiln_op_list_insert, NULL, list, x);
    CHECK(
        kiln_type_same_shape(&KILN_EMIT(b, &kiln_op_list_get, NULL, list, first)->type, &x->type));
    list = KILN_EMIT(b, &kiln_op_list_set, NULL, list, first, operand(b, "float32[5,2]"));
    check_text(kiln_type_label(&list->type).text, "list of float32[?,2]", "ListSet");
    kiln_value *joined = KILN_EMIT(b, &kiln_op_list_stack, ATTRS(list_stack, true), list);
    check_text(kiln_type_label(&joined->type).text, "float32[?,2]", "ListStack");
    KILN_EMIT(b, &kiln_op_list_insert, NULL, list, operand(b, "float32[5]"));
    CHECK_FAILS(kiln_builder_take_error(b), "same type and rank");
    kiln_graph_destroy(b->graph);
}

int main(void) {
    test_every_operator_has_an_id_and_a_case();
    test_valid_uses();
    test_invalid_uses();
    test_arithmetic_on_sizes_vanishes();
    test_symbolic_slices_hold_at_every_size();
    test_lists_learn_their_elements_type();
    return 0;
}
