/* Running graphs: control flow, sizes that depend on data, and the caller's memory. */
#include "engines.h"

static const float data[] = {3, -1, 4, -1, 5};
static const int64_t none = 0, two = 2, five = 5;

static kiln_value *add_vector(kiln_builder *b) {
    return add_input(b, "x", KILN_F32, (kiln_shape){1, {-1}});
}

static kiln_error *run_on(kiln_context *context, const float *x, const int64_t *count) {
    kiln_tensor input = float_vector(x, count);
    return kiln_context_run(context, NULL, &input, 1);
}

static void test_sizes_that_depend_on_data(void) {
    kiln_builder b = start_graph();
    kiln_value *found = emit_positives(&b, add_vector(&b));
    kiln_value *outputs[] = {emit_running_sums(&b, found), kiln_emit_shape(&b, found)};
    kiln_context *context = context_of(finish_engine(&b, outputs, 2));
    CHECK_OK(run_on(context, data, &five));
    CHECK(output_is(context, 0, (float[]){3, 7, 12}, 3) && output_is(context, 1, (float[]){3}, 1));
    CHECK_OK(run_on(context, (float[]){-2, -3}, &two));
    CHECK(output_is(context, 0, NULL, 0) && output_is(context, 1, (float[]){0}, 1));
    CHECK_OK(run_on(context, NULL, &none));
    CHECK(output_is(context, 0, NULL, 0));
    kiln_tensor input = float_vector(NULL, &five);
    CHECK_OK(kiln_context_infer_shapes(context, &input, 1));
    CHECK(kiln_context_output(context, 0)->shape[0] == -1);
    CHECK(kiln_context_output(context, 1)->shape[0] == 1);
    kiln_context_destroy(context);
}

static kiln_error *emit_branch(kiln_builder *b, void *user, kiln_value *const *params,
                               kiln_value **out) {
    (void)params;
    *out = user ? kiln_emit_concat(b, (kiln_value *[]){user, user}, 2, 0)
                : kiln_emit_constant(b, &(kiln_view){KILN_F32, {1, {1}}, (void *)data}, KILN_COPY);
    return NULL;
}

static void test_branches_of_different_sizes(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_vector(&b), *y;
    kiln_value *head = kiln_emit_gather(&b, x, kiln_emit_int(&b, 0), 0);
    kiln_emit_if(&b, kiln_emit_with_scalar(&b, KILN_FN_LESS, head, 0), emit_branch, x, NULL, 1, &y);
    kiln_context *context = context_of(finish_engine(&b, &y, 1));
    CHECK_OK(run_on(context, data + 1, &two));
    CHECK(output_is(context, 0, (float[]){-1, 4, -1, 4}, 4));
    CHECK_FAILS(run_on(context, NULL, &none), "Gather");
    CHECK(!kiln_context_output(context, 0));
    CHECK_OK(run_on(context, data, &five));
    CHECK(output_is(context, 0, data, 1));
    kiln_context_destroy(context);
}

static void test_a_changed_list_leaves_the_old_one_alone(void) {
    kiln_builder b = start_graph();
    kiln_value *list = KILN_EMIT(&b, &kiln_op_list_unstack, NULL, add_vector(&b));
    kiln_value *nine = kiln_emit_scalar(&b, KILN_F32, 9);
    kiln_value *lists[] = {
        KILN_EMIT(&b, &kiln_op_list_set, NULL, list, kiln_emit_int(&b, 3), nine),
        KILN_EMIT(&b, &kiln_op_list_insert, NULL, list, nine, kiln_emit_int(&b, -1)),
        KILN_EMIT(&b, &kiln_op_list_erase, NULL, list), list};
    for (int i = 0; i < 4; i++) lists[i] = KILN_EMIT(&b, &kiln_op_list_stack, NULL, lists[i]);
    kiln_context *context = context_of(finish_engine(&b, lists, 4));
    CHECK_FAILS(run_on(context, NULL, &none), "outside a list of 0");
    CHECK_OK(run_on(context, data, &two));
    CHECK(output_is(context, 0, (float[]){3, -1, 0, 9}, 4));
    CHECK(output_is(context, 1, (float[]){3, 9, -1}, 3));
    CHECK(output_is(context, 2, data, 1) && output_is(context, 3, data, 2));
    kiln_context_destroy(context);
}

static kiln_error *emit_forever(kiln_builder *b, void *user, kiln_value *const *params,
                                kiln_value **out) {
    (void)user;
    out[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    out[1] = kiln_emit_unary(b, KILN_FN_NEG, params[1]);
    return NULL;
}

static void test_the_time_limit_ends_an_endless_loop(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_vector(&b), *y;
    kiln_emit_loop(&b, NULL, NULL, &x, 1, emit_forever, NULL, &y);
    kiln_context *context = context_of(finish_engine(&b, &y, 1));
    kiln_tensor input = float_vector(data, &five);
    kiln_run_options options = {sizeof options, .time_limit = 0.01};
    CHECK_FAILS(kiln_context_run(context, &options, &input, 1), "time limit");
    kiln_context_destroy(context);
}

static void test_the_callers_memory(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_vector(&b);
    kiln_value *doubled = kiln_emit_binary(&b, KILN_FN_ADD, x, x);
    kiln_value *outputs[] = {doubled, kiln_emit_unsqueeze(&b, doubled, 0), x};
    kiln_context *context = context_of(finish_engine(&b, outputs, 3));

    float mine[5] = {0}, changing[] = {1, 2};
    kiln_output_buffer buffers[3] = {{0}, {mine, 2 * sizeof(float)}};
    kiln_run_options options = {sizeof options, buffers};
    kiln_tensor input = float_vector(changing, &two);
    CHECK_OK(kiln_context_run(context, &options, &input, 1));
    CHECK(kiln_context_output(context, 1)->data == mine && mine[1] == 4);
    changing[0] = mine[0] = -1;
    CHECK(output_is(context, 0, (float[]){2, 4}, 2) && output_is(context, 2, (float[]){1, 2}, 2));

    input = float_vector(data, &five);
    CHECK_FAILS(kiln_context_run(context, &options, &input, 1), "output 'y1'");
    CHECK(mine[2] == 0);

    CHECK_OK(run_on(context, data, &two));
    for (int i = 0; i < 3; i++)
        CHECK_OK(run_on(context, kiln_context_output(context, 0)->data, &two));
    CHECK(output_is(context, 0, (float[]){48, -16}, 2) &&
          output_is(context, 2, (float[]){24, -8}, 2));
    kiln_context_destroy(context);
}

static kiln_error *run_at(kiln_context *context, const char *name, kiln_dtype dtype,
                          kiln_shape shape) {
    kiln_tensor input = {name, NULL, shape.dims, shape.rank, dtype};
    return kiln_context_infer_shapes(context, &input, 1);
}

static void test_wrong_inputs_are_explained(void) {
    kiln_builder b = start_graph();
    kiln_shape right = {4, {1, 8, 8, 3}};
    kiln_value *x = add_input(&b, "image", KILN_F32, right);
    kiln_context *context = context_of(finish_engine(&b, &x, 1));
    CHECK_OK(run_at(context, "image", KILN_F32, right));
    CHECK_FAILS(run_at(context, "imgae", KILN_F32, right), "the input is 'image'");
    CHECK_FAILS(run_at(context, NULL, KILN_U8, right), "it is uint8");
    CHECK_FAILS(run_at(context, NULL, KILN_F32, (kiln_shape){3, {8, 8, 3}}),
                "batch axis is missing");
    CHECK_FAILS(run_at(context, NULL, KILN_F32, (kiln_shape){4, {4, 8, 8, 3}}),
                "--shape 'image=1..32x8x8x3'");
    CHECK_FAILS(run_at(context, NULL, KILN_F32, (kiln_shape){4, {1, 3, 8, 8}}), "channels last");
    CHECK_FAILS(kiln_context_run(context, NULL, NULL, 0), "'image' (float32[1,8,8,3]) is missing");
    CHECK_FAILS(kiln_context_run(context, &(kiln_run_options){0}, NULL, 0), "struct_size");
    kiln_context_destroy(context);
}

static void test_a_run_may_want_some_outputs_only(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_vector(&b),
               *other = add_input(&b, "other", KILN_F32, (kiln_shape){1, {-1}});
    kiln_value *found = emit_positives(&b, x);
    kiln_value *outputs[] = {found, emit_running_sums(&b, other), emit_running_sums(&b, found)};
    kiln_context *context = context_of(finish_engine(&b, outputs, 3));
    kiln_tensor inputs[] = {float_vector(data, &five), float_vector(data, &two)};
    inputs[1].name = "other";
    kiln_run_options second = {sizeof second, .wanted = (bool[]){false, true, false}};
    kiln_run_options third = {sizeof third, .wanted = (bool[]){false, false, true}};
    for (int round = 0; round < 2; round++) {
        CHECK_OK(kiln_context_run(context, &second, &inputs[1], 1));
        CHECK(output_is(context, 1, (float[]){3, 2}, 2) && !kiln_context_output(context, 0));
        CHECK_OK(kiln_context_run(context, &third, inputs, 1));
        CHECK(output_is(context, 2, (float[]){3, 7, 12}, 3) && !kiln_context_output(context, 1));
        CHECK_FAILS(kiln_context_run(context, &second, inputs, 1), "'other'");
        CHECK_OK(kiln_context_run(context, NULL, inputs, 2));
        CHECK(output_is(context, 0, (float[]){3, 4, 5}, 3) && kiln_context_output(context, 1));
    }
    kiln_context_destroy(context);
}

int main(void) {
    test_a_run_may_want_some_outputs_only();
    test_sizes_that_depend_on_data();
    test_branches_of_different_sizes();
    test_a_changed_list_leaves_the_old_one_alone();
    test_the_time_limit_ends_an_endless_loop();
    test_the_callers_memory();
    test_wrong_inputs_are_explained();
    return 0;
}
