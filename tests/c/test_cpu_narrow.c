/* Products of bytes and of bfloat16, and the operators that keep activations in bytes. */
#include "cpu_layers.h"

#define TO(dtype, reg)                                                                             \
    {                                                                                              \
        KILN_FN_SATURATE, dtype, {                                                                 \
            reg                                                                                    \
        }                                                                                          \
    }

/* The operands are the sums, a scale, a shift, a residual of bytes and its scale. */
static const kiln_instruction widen[] = {F(CAST, 0)};
static const kiln_instruction to_floats[] = {F(CAST, 0), F(MUL, 3, 1), F(ADD, 4, 2), F(RELU, 5)};
static const kiln_instruction to_u8[] = {F(CAST, 0), F(MUL, 3, 1), F(ADD, 4, 2), TO(KILN_U8, 5)};
static const kiln_instruction to_i8[] = {F(CAST, 0), F(MUL, 1, 2), F(RELU, 3), TO(KILN_I8, 4)};
static const kiln_instruction by_number[] = {F(CAST, 0), NUMBER(0x1p-10), F(MUL, 1, 2),
                                             TO(KILN_I8, 3)};
static const kiln_instruction with_residual[] = {F(CAST, 0),     F(MUL, 5, 1), F(ADD, 6, 2),
                                                 F(CAST, 3),     F(MUL, 8, 4), F(ADD, 7, 9),
                                                 TO(KILN_U8, 10)};
static const kiln_instruction with_silu[] = {F(CAST, 0), F(MUL, 3, 1), F(ADD, 4, 2), F(SILU, 5),
                                             TO(KILN_I8, 6)};
static const kiln_instruction rounded[] = {F(CAST, 0), F(MUL, 2, 1), TO(KILN_U8, 3), F(CAST, 4),
                                           F(NEG, 5)};
static const kiln_program to_bytes[] = {PROGRAM(3, to_u8), PROGRAM(2, to_i8), PROGRAM(1, by_number),
                                        PROGRAM(5, with_residual), PROGRAM(3, with_silu)};
static const kiln_program to_others[] = {
    {0}, PROGRAM(1, widen), PROGRAM(3, to_floats), PROGRAM(2, rounded)};

static kiln_dtype any_bytes(void) {
    return one_in(2) ? KILN_U8 : KILN_I8;
}

static trial begin_bytes(void) {
    trial t = begin_trial(0);
    t.has_bytes = true;
    return t;
}

/* Powers of two times whole numbers, one or `count` of them, so that the results are exact. */
static kiln_value *exact_numbers(trial *t, int64_t count, int64_t most, int exponent) {
    kiln_value *value = input(t, one_in(4) ? (kiln_shape){0} : SHAPE(count));
    const kiln_view *view = &t->inputs[t->input_count - 1].view;
    for (int64_t i = 0; i < kiln_shape_count(&view->shape); i++) {
        ((float *)view->data)[i] = ldexpf((float)between(-most, most), exponent);
    }
    return value;
}

static kiln_value *emit_bytes(trial *t, const kiln_op_def *op, const void *attrs,
                              kiln_program *epilogue, kiln_value *x, kiln_value *w,
                              const kiln_program *chosen) {
    kiln_value *bare = KILN_EMIT(&t->b, op, attrs, x, w), *inputs[7] = {x, w};
    CHECK_OK(kiln_builder_take_error(&t->b));
    const kiln_shape shape = shape_of(bare);
    const int64_t columns = shape.dims[shape.rank - 1];
    *epilogue = chosen      ? *chosen
                : one_in(3) ? to_others[between(0, KILN_COUNT_OF(to_others) - 1)]
                            : to_bytes[between(0, KILN_COUNT_OF(to_bytes) - 1)];
    t->integer_tolerance |= epilogue->code == with_silu;
    if (epilogue->operand_count > 1) inputs[3] = exact_numbers(t, columns, 2, -11);
    if (epilogue->operand_count > 2) inputs[4] = exact_numbers(t, columns, 200, -1);
    if (epilogue->operand_count > 3) {
        inputs[5] = pitched_input_of(t, (kiln_dtype)ONE_OF(KILN_U8, KILN_I8),
                                     one_in(5) ? thinned(shape) : shape);
        inputs[6] = exact_numbers(t, columns, 3, -2);
    }
    kiln_value *full =
        kiln_emit(&t->b, op, attrs, inputs, (int)kiln_max(2 + epilogue->operand_count, 3));
    if (bare->producer) kiln_node_remove(bare->producer);
    return full;
}

typedef struct convolution {
    kiln_shape x, w;
    kiln_conv_attrs attrs;
} convolution;

static convolution random_convolution(int64_t groups, int64_t inputs, int64_t outputs) {
    const int rank = (int)ONE_OF(1, 2, 2, 2, 3);
    convolution c = {{rank + 2, {size_or_empty(2)}}, {rank + 2, {groups * outputs}}};
    c.attrs = (kiln_conv_attrs){random_window(rank, c.x.dims + 1, c.w.dims + 1), (int32_t)groups};
    c.x.dims[rank + 1] = groups * inputs;
    c.w.dims[rank + 1] = inputs;
    return c;
}

static convolution any_convolution(void) {
    if (one_in(4)) return random_convolution(between(2, 3), between(1, 9), ONE_OF(3, 16, 32));
    return random_convolution(1, one_in(2) ? 4 * between(1, 9) : size_or_empty(ONE_OF(4, 40)),
                              size_or_empty(80));
}

static void try_bytes(convolution c, kiln_packing packing) {
    trial t = begin_bytes();
    kiln_value *x = pitched_input_of(&t, any_bytes(), c.x);
    kiln_value *w = weights(&t, KILN_I8, c.w, one_in(6) ? KILN_PACKING_PLAIN : packing);
    finish_trial(&t, pitched_output(&t, emit_bytes(&t, &kiln_op_conv, &c.attrs, &c.attrs.epilogue,
                                                   x, w, NULL)));
}

static void test_byte_conv(void) {
    try_bytes(any_convolution(), KILN_PACKING_WORDS16);
}

static void test_byte_depthwise(void) {
    try_bytes(random_convolution(between(2, 90), 1, 1), KILN_PACKING_PANEL16);
}

/* The windows that have kernels of their own, on lines that may be longer than a strip. */
static void test_usual_byte_depthwise(void) {
    const int64_t side = ONE_OF(3, 3, 5), channels = between(16, 80);
    const int64_t width = one_in(8) ? between(530, 560) : between(5, 40);
    try_bytes((convolution){SHAPE(1, 3, width, channels),
                            SHAPE(channels, side, side, 1),
                            {plain_window(2, between(1, 2), side / 2), (int32_t)channels}},
              KILN_PACKING_PANEL16);
}

static kiln_shape random_matrix(int64_t *out_columns) {
    const int64_t rows = size_or_empty(ONE_OF(3, 20, 300));
    *out_columns = size_or_empty(ONE_OF(3, 70, 200));
    return SHAPE(rows, size_or_empty(rows * *out_columns < 1000 ? ONE_OF(5, 70, 3500) : 40));
}

static void test_byte_matmul(void) {
    trial t = begin_bytes();
    kiln_matmul_attrs attrs = {.transpose_b = true};
    int64_t columns;
    const kiln_shape a = random_matrix(&columns);
    kiln_value *x = pitched_input_of(&t, any_bytes(), a);
    kiln_value *w = weights(&t, KILN_I8, SHAPE(columns, a.dims[1]), KILN_PACKING_WORDS16);
    finish_trial(&t, pitched_output(
                         &t, emit_bytes(&t, &kiln_op_matmul, &attrs, &attrs.epilogue, x, w, NULL)));
}

static void test_sparse_bytes(void) {
    trial t = begin_bytes();
    const int64_t side = ONE_OF(1, 3), channels = side == 1 ? between(32, 600) : between(4, 70);
    kiln_conv_attrs attrs = {plain_window(2, 1, side / 2), 1};
    kiln_value *x = pitched_input_of(&t, one_in(6) ? KILN_I8 : KILN_U8,
                                     SHAPE(1, between(4, 9), between(4, 9), channels));
    clear_most(&t.inputs[0].view, ONE_OF(0, 3, 10, 30), ONE_OF(1, 1, 1, 20, 3000));
    kiln_value *w =
        weights(&t, KILN_I8, SHAPE(between(40, 130), side, side, channels), KILN_PACKING_WORDS16);
    finish_trial(
        &t, pitched_output(&t, emit_bytes(&t, &kiln_op_conv, &attrs, &attrs.epilogue, x, w, NULL)));
}

static void test_greatest_sparse_products(void) {
    for (int weight = INT8_MIN; weight <= INT8_MAX; weight += UINT8_MAX) {
        trial t = begin_bytes();
        kiln_value *x = input_in(&t, KILN_U8, SHAPE(31, 600), ONE_OF(127, 255), 255);
        clear_most(&t.inputs[0].view, 20, 8);
        kiln_value *w = weights(&t, KILN_I8, SHAPE(128, 600), KILN_PACKING_WORDS16);
        memset((void *)w->weight->data, weight, (size_t)128 * 600);
        finish_trial(
            &t, KILN_EMIT(&t.b, &kiln_op_matmul, &(kiln_matmul_attrs){.transpose_b = true}, x, w));
    }
}

/* Instructions that add two products in 16 bits would saturate. */
static void test_greatest_products(void) {
    for (int is_signed = 0; is_signed <= 1; is_signed++) {
        trial t = begin_bytes();
        const double extreme = is_signed ? INT8_MIN : UINT8_MAX;
        kiln_value *x =
            input_in(&t, is_signed ? KILN_I8 : KILN_U8, SHAPE(7, 4096), extreme, extreme);
        kiln_value *w = input_in(&t, KILN_I8, SHAPE(17, 4096), INT8_MIN, INT8_MIN);
        finish_trial(
            &t, KILN_EMIT(&t.b, &kiln_op_matmul, &(kiln_matmul_attrs){.transpose_b = true}, x, w));
    }
}

static void test_byte_pool(void) {
    trial t = begin_bytes();
    kiln_shape x = {4, {size_or_empty(2)}};
    kiln_pool_attrs attrs = {KILN_POOL_MAX, {2}, .ceil_mode = one_in(3)};
    attrs.window = random_window(2, x.dims + 1, attrs.kernel.at);
    x.dims[3] = between(1, 70);
    kiln_value *image = pitched_input_of(&t, any_bytes(), x);
    finish_trial(&t, pitched_output(&t, KILN_EMIT(&t.b, &kiln_op_pool, &attrs, image)));
}

static void test_byte_chain(void) {
    trial t = begin_bytes();
    t.threads = 2;
    const int64_t wide = between(90, 110), outputs[] = {wide, wide, 9}, inputs[] = {3, 1, wide};
    kiln_value *x = pitched_input_of(&t, KILN_U8, SHAPE(1, 90, 50, 3));
    for (int i = 0; i < 3; i++) {
        const int64_t side = i == 1 ? 3 : 1;
        kiln_conv_attrs attrs = {plain_window(2, 1, side / 2), i == 1 ? (int32_t)wide : 1};
        kiln_value *w = weights(&t, KILN_I8, SHAPE(outputs[i], side, side, inputs[i]),
                                i == 1 ? KILN_PACKING_PANEL16 : KILN_PACKING_WORDS16);
        x = emit_bytes(&t, &kiln_op_conv, &attrs, &attrs.epilogue, x, w, &to_bytes[between(0, 3)]);
    }
    finish_trial(&t, x);
}

static void test_saturation(void) {
    trial t = begin_bytes();
    kiln_value *x = input_in(&t, KILN_F32, SHAPE(between(1, 5), between(6, 70)), -300, 300);
    memcpy(t.inputs[0].view.data, (float[]){NAN, INFINITY, -INFINITY, 0.5F, 1.5F, -2.5F},
           6 * sizeof(float));
    const kiln_elementwise_attrs attrs = {KILN_FN_SATURATE, any_bytes()};
    finish_trial(&t, pitched_output(&t, KILN_EMIT(&t.b, &kiln_op_elementwise, &attrs, x)));
}

static void test_table_in_words(void) {
    trial t = begin_bytes();
    const int64_t rows = between(1, 40);
    kiln_value *table = weights(&t, one_in(2) ? KILN_I8 : KILN_BF16, SHAPE(rows, between(1, 300)),
                                KILN_PACKING_WORDS16);
    finish_trial(&t, kiln_emit_gather(&t.b, table,
                                      input_in(&t, KILN_I64, SHAPE(9), 0, (double)rows - 1), 0));
}

/* The input is exact in bfloat16, so every family has to give the sums of float32. */
static void try_bf16(const kiln_op_def *op, const void *attrs, kiln_shape x, kiln_shape w) {
    trial t = begin_trial(1e-4);
    t.allows_bf16 = true;
    kiln_value *a = pitched_input(&t, x);
    float *numbers = t.inputs[0].view.data;
    for (int64_t i = kiln_shape_count(&t.inputs[0].view.shape); i-- > 0;)
        numbers[i] = kiln_bf16_to_f32(kiln_f32_to_bf16(numbers[i]));
    kiln_value *b =
        weights(&t, KILN_BF16, w, one_in(2) ? KILN_PACKING_PANEL16 : KILN_PACKING_WORDS16);
    kiln_value *bias = weights(&t, KILN_F32, SHAPE(w.dims[0]), KILN_PACKING_PLAIN);
    finish_trial(&t, pitched_output(&t, KILN_EMIT(&t.b, op, attrs, a, b, bias)));
}

static void test_bf16_conv(void) {
    const convolution c = any_convolution();
    try_bf16(&kiln_op_conv, &c.attrs, c.x, c.w);
}

static void test_bf16_matmul(void) {
    int64_t columns;
    const kiln_shape a = random_matrix(&columns);
    try_bf16(&kiln_op_matmul, &(kiln_matmul_attrs){.transpose_b = true}, a,
             SHAPE(columns, a.dims[1]));
}

int main(int argc, char **argv) {
    (void)argc;
    test_greatest_products();
    repeat(test_byte_conv, 80, argv);
    repeat(test_byte_depthwise, 40, argv);
    repeat(test_usual_byte_depthwise, 40, argv);
    repeat(test_byte_matmul, 60, argv);
    repeat(test_greatest_sparse_products, 2, argv);
    repeat(test_sparse_bytes, 30, argv);
    repeat(test_byte_pool, 20, argv);
    repeat(test_byte_chain, 3, argv);
    repeat(test_saturation, 10, argv);
    repeat(test_table_in_words, 5, argv);
    repeat(test_bf16_conv, 50, argv);
    repeat(test_bf16_matmul, 50, argv);
    CHECK(has_run("<pitched conv_int8>") && has_run("<pitched matmul_int8>") &&
          has_run("<pitched depthwise>"));
    CHECK(has_run("<pitched pool>") && has_run("<merged depthwise>") && has_run("pointwise>") &&
          has_run("<gather>"));
    const bool has_bf16 = kiln_cpu_features() & KILN_ISA_AVX512_BF16;
    CHECK(has_run("conv_bf16>") == has_bf16 && has_run("matmul_bf16>") == has_bf16);
    kiln_text_free(&kernels_seen);
    return 0;
}
