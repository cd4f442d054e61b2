/* An engine stays right when its weights are not packed as this version's kernels want them. */
#include "engines.h"

enum { ROWS = 20, DEPTH = 7 };

static kiln_packing chosen_packing;
static int notices;

static kiln_packing pack_weights_as_chosen(const kiln_node *node, int index) {
    bool is_weight = node->op->id == KILN_OP_MATMUL ? index == 1 : node->op->id == KILN_OP_GATHER;
    return is_weight ? chosen_packing : KILN_PACKING_PLAIN;
}

static void count_notices(void *user, kiln_log_level level, const char *message) {
    (void)user;
    notices += level == KILN_LOG_NOTICE && strstr(message, "packed by another version");
}

/* x times a matrix, and a row of another, as a version that packs both in its own way saves it. */
static kiln_engine *make_engine(const float *matrix, const float *table) {
    kiln_builder b = start_graph();
    kiln_value *x = add_input(&b, "x", KILN_F32, (kiln_shape){2, {1, DEPTH}});
    kiln_value *row = add_input(&b, "row", KILN_I64, (kiln_shape){0});
    kiln_view view = {KILN_F32, {2, {ROWS, DEPTH}}, (void *)matrix};
    kiln_value *product = KILN_EMIT(&b, &kiln_op_matmul, &(kiln_matmul_attrs){.transpose_b = true},
                                    x, kiln_emit_constant(&b, &view, KILN_COPY));
    view.data = (void *)table;
    kiln_value *outputs[] = {
        product, kiln_emit_gather(&b, kiln_emit_constant(&b, &view, KILN_COPY), row, 0)};
    CHECK_OK(kiln_builder_take_error(&b));
    CHECK_OK(kiln_pack_weights(b.graph, &(kiln_target){.packing = pack_weights_as_chosen}));
    return finish_engine(&b, outputs, 2);
}

/* Takes the engine. */
static kiln_engine *reopen(kiln_engine *engine) {
    static char file[1 << 16];
    size_t size;
    CHECK_OK(kiln_engine_serialize(engine, file, sizeof file, &size));
    kiln_engine_release(engine);
    kiln_engine_options options = {sizeof options, "cpu", .log = count_notices};
    CHECK_OK(kiln_engine_open_memory(file, size, &options, &engine));
    return engine;
}

int main(void) {
    float matrix[ROWS * DEPTH], table[ROWS * DEPTH], x[DEPTH], product[ROWS] = {0};
    for (int i = 0; i < DEPTH; i++) x[i] = (float)(i - 2);
    for (int i = 0; i < ROWS * DEPTH; i++) {
        matrix[i] = (float)(i * i % 11);
        table[i] = (float)i;
        product[i / DEPTH] += matrix[i] * x[i % DEPTH];
    }
    kiln_tensor inputs[] = {{NULL, x, (int64_t[]){1, DEPTH}, 2, KILN_F32},
                            {NULL, &(int64_t){ROWS - 1}, NULL, 0, KILN_I64}};
    for (chosen_packing = 0; chosen_packing < KILN_PACKING_COUNT; chosen_packing++) {
        notices = 0;
        /* Saving what was packed again gives an engine that opens as it is. */
        kiln_context *context = context_of(reopen(reopen(make_engine(matrix, table))));
        CHECK(notices == (chosen_packing != KILN_PACKING_PLAIN));
        CHECK_OK(kiln_context_run(context, NULL, inputs, 2));
        CHECK(output_is(context, 0, product, ROWS));
        CHECK(output_is(context, 1, &table[(ROWS - 1) * DEPTH], DEPTH));
        kiln_context_destroy(context);
    }
    return 0;
}
