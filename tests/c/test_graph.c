/* The builder's simplifications, the typing of regions, and rewriting. */
#include "engines.h"
#include "ir/infer.h"
#include "ir/rewrite.h"
#include "ir/verify.h"

static int count_nodes(const kiln_graph *graph, int op_id) {
    int count = 0;
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        count += node->op->id == op_id;
    }
    return count;
}

static void test_shape_arithmetic_becomes_one_node(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_input(&b, "x", KILN_F32, (kiln_shape){3, {-1, 6, 4}});
    kiln_value *shape = kiln_emit_shape(&b, kiln_emit_unary(&b, KILN_FN_RELU, x));
    kiln_value *parts[] = {kiln_emit_slice(&b, shape, 0, kiln_dim_of(0), kiln_dim_of(1)),
                           kiln_emit_ints(&b, (int64_t[]){-1}, 1)};
    kiln_value *y = KILN_EMIT(&b, &kiln_op_reshape, NULL, x, kiln_emit_concat(&b, parts, 2, 0));
    set_outputs(&b, &y, 1);
    kiln_graph_remove_dead_nodes(b.graph);
    CHECK(kiln_dim_equal(y->type.dims[0], x->type.dims[0]) && kiln_dim_is(y->type.dims[1], 24));
    CHECK(b.graph->main->first->op == &kiln_op_dims && b.graph->main->first->next == y->producer);
    CHECK_OK(kiln_graph_verify(b.graph));
    kiln_graph_destroy(b.graph);
}

static void test_equal_bytes_are_one_weight(void) {
    kiln_builder b = start_graph();
    float data[100] = {1, 2, 3};
    kiln_value *flat = kiln_emit_constant(&b, &(kiln_view){KILN_F32, {1, {100}}, data}, KILN_COPY);
    kiln_value *square =
        kiln_emit_constant(&b, &(kiln_view){KILN_F32, {2, {10, 10}}, data}, KILN_COPY);
    CHECK(flat != square && flat->weight == square->weight);
    CHECK(kiln_emit_reshape(&b, flat, square->type.dims, 2) == square);
    kiln_graph_release_unused_weights(b.graph);
    CHECK(!b.graph->weights);
    kiln_graph_destroy(b.graph);
}

static void test_a_builder_keeps_its_first_error(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_input(&b, "x", KILN_F32, (kiln_shape){1, {3}});
    kiln_value *y = add_input(&b, "y", KILN_F32, (kiln_shape){1, {4}});
    kiln_value *sum = kiln_emit_binary(&b, KILN_FN_ADD, x, y);
    CHECK(kiln_emit_unary(&b, KILN_FN_EXP, sum) == b.graph->placeholder && !b.graph->main->first);
    CHECK_FAILS(kiln_builder_take_error(&b), "[4]");
    kiln_graph_destroy(b.graph);
}

static kiln_error *emit_growth(kiln_builder *b, void *user, kiln_value *const *params,
                               kiln_value **out) {
    out[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    out[1] = kiln_emit_concat(b, (kiln_value *[]){params[1], user}, 2, 0);
    out[2] = kiln_emit_unary(b, KILN_FN_NEG, params[2]);
    return NULL;
}

static void test_a_loop_opens_only_the_sizes_that_vary(void) {
    kiln_builder b = start_graph();
    kiln_value *x = add_input(&b, "x", KILN_F32, (kiln_shape){2, {2, -1}}), *last[2];
    kiln_emit_loop(&b, kiln_emit_int(&b, 3), NULL, (kiln_value *[]){x, x}, 2, emit_growth, x, last);
    set_outputs(&b, last, 2);
    for (int round = 0; round < 2; round++) {
        CHECK(kiln_dim_as_symbol(last[0]->type.dims[0])->origin == last[0]);
        CHECK(kiln_dim_equal(last[0]->type.dims[1], x->type.dims[1]));
        CHECK(kiln_type_same_shape(&last[1]->type, &x->type));
        CHECK_OK(kiln_graph_verify(b.graph));
        CHECK_OK(kiln_graph_refresh(b.graph));
    }
    kiln_graph *clone;
    CHECK_OK(kiln_graph_clone(b.graph, &clone));
    CHECK(count_nodes(clone, KILN_OP_LOOP) == 1 && count_nodes(clone, KILN_OP_CONCAT) == 1);
    CHECK_OK(kiln_graph_verify(clone));
    kiln_graph_destroy(clone);
    kiln_graph_destroy(b.graph);
}

static kiln_error *cancel_negations(kiln_patch *patch, kiln_node *outer) {
    kiln_node *inner = kiln_producer_if_fn(outer->inputs[0], KILN_FN_NEG);
    if (!inner || !kiln_producer_if_fn(outer->outputs[0], KILN_FN_NEG)) return NULL;
    return kiln_patch_replace(patch, outer->outputs[0], inner->inputs[0]);
}

static kiln_error *replace_by_a_copy(kiln_patch *patch, kiln_node *node) {
    return kiln_patch_replace(patch, node->outputs[0],
                              kiln_emit(patch->builder, node->op, node->attrs, node->inputs, 1));
}

static void test_rewriting_a_deep_graph(void) {
    kiln_builder b = start_graph();
    b.name = "first";
    kiln_value *y = kiln_emit_unary(&b, KILN_FN_EXP, add_input(&b, "x", KILN_F32, (kiln_shape){0}));
    b.name = "negation";
    for (int i = 0; i < 100000; i++) y = kiln_emit_unary(&b, KILN_FN_NEG, y);
    set_outputs(&b, &y, 1);
    const kiln_rule *rule = &(kiln_rule){"cancel", KILN_OP_ELEMENTWISE, cancel_negations};
    bool changed;
    CHECK_OK(kiln_rewrite(b.graph, &rule, 1, NULL, &changed));
    CHECK(changed && count_nodes(b.graph, KILN_OP_ELEMENTWISE) == 1);
    CHECK(!strcmp(b.graph->main->first->merged->name, "negation"));
    CHECK_OK(kiln_graph_verify(b.graph));
    kiln_graph_destroy(b.graph);
}

static void test_a_restless_rule_is_stopped(void) {
    kiln_builder b = start_graph();
    kiln_value *y = kiln_emit_unary(&b, KILN_FN_EXP, add_input(&b, "x", KILN_F32, (kiln_shape){0}));
    set_outputs(&b, &y, 1);
    const kiln_rule *rule = &(kiln_rule){"restless", KILN_OP_ELEMENTWISE, replace_by_a_copy};
    CHECK_FAILS(kiln_rewrite(b.graph, &rule, 1, NULL, NULL), "restless");
    kiln_graph_destroy(b.graph);
}

int main(void) {
    test_shape_arithmetic_becomes_one_node();
    test_equal_bytes_are_one_weight();
    test_a_builder_keeps_its_first_error();
    test_a_loop_opens_only_the_sizes_that_vary();
    test_rewriting_a_deep_graph();
    test_a_restless_rule_is_stopped();
    return 0;
}
