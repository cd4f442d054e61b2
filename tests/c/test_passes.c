/* What the passes make of a graph for targets that a machine with no GPU cannot build for. */
#include "check.h"
#include "ir/verify.h"
#include "lower/program.h"
#include "ops/emit.h"
#include "passes/passes.h"

enum { WIDTH = 24 };

static const kiln_log quiet = {0};

static kiln_packing pack_weights(const kiln_node *node, int index) {
    return kiln_epilogue_of(node) && index == 1 ? KILN_PACKING_PANEL16 : KILN_PACKING_PLAIN;
}

static const kiln_target narrow_target = {.computes_fp16 = true};
static const kiln_target wide_target = {.packing = pack_weights};

/* Its elements are exact in float16. */
static kiln_value *weights(kiln_builder *b) {
    static int serial;
    float data[WIDTH * WIDTH];
    serial++;
    for (int i = 0; i < WIDTH * WIDTH; i++) data[i] = (float)((i + serial) % 251) / 256;
    return kiln_emit_constant(b, &(kiln_view){KILN_F32, {2, {WIDTH, WIDTH}}, data}, KILN_COPY);
}

static kiln_value *layer(kiln_builder *b, kiln_value *x) {
    return kiln_emit_matmul(b, x, weights(b));
}

static kiln_graph *build(kiln_value *(*model)(kiln_builder *b, kiln_value *x),
                         const kiln_target *target, kiln_precision precision) {
    kiln_graph *graph;
    kiln_value *x;
    kiln_type type = {KILN_F32, .rank = 2, .dims = {kiln_dim_unknown(), kiln_dim_of(WIDTH)}};
    CHECK_OK(kiln_graph_create(&graph));
    CHECK_OK(kiln_graph_add_input(graph, "x", &type, NULL, &x));
    kiln_builder b = kiln_builder_at_end(graph->main);
    kiln_value *y = model(&b, x);
    CHECK_OK(kiln_builder_take_error(&b));
    CHECK_OK(kiln_graph_set_outputs(graph, (const char *[]){"y"}, &y, 1));
    CHECK_OK(kiln_simplify(graph, &quiet));
    CHECK_OK(kiln_arrange(graph));
    CHECK_OK(kiln_specialize(graph, target, &(kiln_precisions){precision}));
    return graph;
}

/* `expected` lists each node with the bits of its result, such as "MatMul16 Softmax32 ". */
static void check_nodes(const kiln_graph *graph, const char *expected) {
    kiln_text text = {0};
    KILN_EACH_NODE (node, graph->main) {
        if (!node->output_count || node->op == &kiln_op_dims) continue;
        kiln_text_printf(&text, "%s%zu ", node->op->name,
                         8 * kiln_dtype_size(node->outputs[0]->type.dtype));
    }
    check_at(strcmp(kiln_text_string(&text), expected) == 0, __FILE__, __LINE__,
             kiln_text_string(&text));
    kiln_text_free(&text);
    CHECK_OK(kiln_graph_verify(graph));
}

static void check_narrowing(kiln_value *(*model)(kiln_builder *b, kiln_value *x),
                            const char *expected) {
    kiln_graph *graph = build(model, &narrow_target, KILN_PRECISION_FP16);
    check_nodes(graph, expected);
    kiln_graph_destroy(graph);
}

static kiln_value *classifier(kiln_builder *b, kiln_value *x) {
    x = kiln_emit_unary(b, KILN_FN_RELU, layer(b, x));
    x = KILN_EMIT(b, &kiln_op_norm, (&(kiln_norm_attrs){{1, {1}}, 1e-5f}), x);
    return KILN_EMIT(b, &kiln_op_softmax, &(kiln_softmax_attrs){1}, layer(b, x));
}

static kiln_value *sum_of_squares(kiln_builder *b, kiln_value *x) {
    x = layer(b, x);
    kiln_value *squares = kiln_emit_binary(b, KILN_FN_MUL, x, x);
    kiln_value *sum = kiln_emit_reduce(b, KILN_REDUCE_SUM, squares, &(kiln_ints){1, {1}}, true);
    return layer(b, kiln_emit_binary(b, KILN_FN_DIV, x, kiln_emit_unary(b, KILN_FN_SQRT, sum)));
}

static kiln_value *masked_softmax(kiln_builder *b, kiln_value *x) {
    kiln_value *mask = kiln_emit_with_scalar(b, KILN_FN_MUL, x, -1e30);
    kiln_value *scores = kiln_emit_binary(b, KILN_FN_ADD, layer(b, x), mask);
    return layer(b, KILN_EMIT(b, &kiln_op_softmax, &(kiln_softmax_attrs){1}, scores));
}

static kiln_value *computed_index(kiln_builder *b, kiln_value *x) {
    kiln_value *place =
        kiln_emit_reduce(b, KILN_REDUCE_MAX, layer(b, x), &(kiln_ints){1, {1}}, false);
    return layer(b, kiln_emit_gather(b, x, kiln_emit_cast(b, place, KILN_I64), 0));
}

static void test_activations_between_layers_narrow(void) {
    check_narrowing(classifier, "Pointwise16 MatMul16 Norm16 MatMul32 Softmax32 ");
}

static void test_hazards_stay_wide(void) {
    check_narrowing(sum_of_squares,
                    "Pointwise16 MatMul16 Pointwise32 Reduce32 Pointwise32 Pointwise16 MatMul32 ");
    check_narrowing(masked_softmax, "Pointwise16 MatMul32 Softmax32 Pointwise16 MatMul32 ");
    check_narrowing(
        computed_index,
        "Pointwise16 MatMul32 Reduce32 Reshape32 Pointwise64 Gather32 Pointwise16 MatMul32 ");
}

static void test_lowering_again_widens_and_repacks(void) {
    kiln_graph *graph = build(classifier, &narrow_target, KILN_PRECISION_FP16);
    uint16_t before[WIDTH * WIDTH];
    const kiln_node *first = graph->main->first->next;
    memcpy(before, first->inputs[1]->weight->data, sizeof before);

    CHECK_OK(kiln_lower_again(graph, &wide_target));
    check_nodes(graph, "MatMul32 Norm32 MatMul32 Softmax32 ");
    CHECK(first->inputs[1]->type.dtype == KILN_F16);
    CHECK(first->inputs[1]->packing == KILN_PACKING_PANEL16);

    CHECK_OK(kiln_lower_again(graph, &narrow_target));
    CHECK(first->inputs[1]->packing == KILN_PACKING_PLAIN);
    CHECK(memcmp(before, first->inputs[1]->weight->data, sizeof before) == 0);
    kiln_graph_destroy(graph);
}

static kiln_value *weight_with_two_roles(kiln_builder *b, kiln_value *x) {
    kiln_value *shared = weights(b);
    return kiln_emit_binary(b, KILN_FN_MUL, kiln_emit_matmul(b, x, shared), shared);
}

static void test_weight_stays_plain_unless_all_users_agree(void) {
    kiln_graph *graph = build(weight_with_two_roles, &wide_target, KILN_PRECISION_FP32);
    CHECK(graph->main->first->inputs[1]->packing == KILN_PACKING_PLAIN);
    CHECK(graph->weights && !graph->weights->next);
    kiln_graph_destroy(graph);
}

/* Each block leaves its transposes to be cancelled, and shares one weight with all the others. */
static kiln_value *very_deep(kiln_builder *b, kiln_value *x) {
    const kiln_ints swap = {2, {1, 0}};
    kiln_value *shared = weights(b);
    for (int i = 0; i < 5000; i++) {
        kiln_value *y = kiln_emit_transpose(b, kiln_emit_matmul(b, x, shared), &swap);
        y = kiln_emit_binary(b, KILN_FN_ADD, y, kiln_emit_transpose(b, x, &swap));
        x = kiln_emit_transpose(b, kiln_emit_unary(b, KILN_FN_RELU, y), &swap);
    }
    return x;
}

static void test_very_deep_graph(void) {
    kiln_graph *graph = build(very_deep, &wide_target, KILN_PRECISION_FP16);
    int count = 0;
    KILN_EACH_NODE (node, graph->main) count++;
    CHECK(count == 5000 + 1);
    kiln_graph_destroy(graph);
}

int main(void) {
    test_activations_between_layers_narrow();
    test_hazards_stay_wide();
    test_lowering_again_widens_and_repacks();
    test_weight_stays_plain_unless_all_users_agree();
    test_very_deep_graph();
    return 0;
}
