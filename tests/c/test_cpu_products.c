/* Convolutions, pools, matrix products, and the chains and epilogues that go with them. */
#include "cpu_layers.h"

static const kiln_instruction relu[] = {F(RELU, 0)}, silu[] = {F(SILU, 0)};
static const kiln_instruction relu6[] = {NUMBER(0), NUMBER(0.75), F(CLAMP, 0, 1, 2)};
static const kiln_instruction add_relu[] = {F(ADD, 0, 1), F(RELU, 2)};
static const kiln_instruction add_gelu[] = {F(ADD, 1, 0), F(GELU, 2)};
static const kiln_instruction relu_add[] = {F(RELU, 0), F(ADD, 2, 1)};
static const kiln_instruction add_twice[] = {F(ADD, 0, 1), F(RELU, 2), F(MUL, 2, 3)};
static const kiln_instruction affine[] = {F(MUL, 0, 1), F(ADD, 3, 2), F(HARD_SWISH, 4)};
static const kiln_instruction swish[] = {F(HARD_SWISH, 0)};
static const kiln_instruction add_swish_relu[] = {F(ADD, 0, 1), F(HARD_SWISH, 2), F(RELU, 3)};
static const kiln_instruction narrow[] = {F(RELU, 0), {KILN_FN_CAST, KILN_F16, {1}}};
static const kiln_program epilogues[] = {{0},
                                         PROGRAM(1, relu),
                                         PROGRAM(1, silu),
                                         PROGRAM(1, relu6),
                                         PROGRAM(2, add_relu),
                                         PROGRAM(2, add_gelu),
                                         PROGRAM(2, relu_add),
                                         PROGRAM(2, add_twice),
                                         PROGRAM(3, affine),
                                         PROGRAM(1, swish),
                                         PROGRAM(2, add_swish_relu),
                                         PROGRAM(1, narrow)};

/* Emits the node with a random bias and epilogue. `epilogue` lies in `attrs`. */
static kiln_value *emit_product(trial *t, const kiln_op_def *op, const void *attrs,
                                kiln_program *epilogue, kiln_value *x, kiln_value *w,
                                bool may_narrow) {
    kiln_value *bare = KILN_EMIT(&t->b, op, attrs, x, w);
    CHECK_OK(kiln_builder_take_error(&t->b));
    const kiln_shape shape = shape_of(bare);
    kiln_value *inputs[5] = {x, w};
    if (!one_in(4)) {
        inputs[2] = weights(t, one_in(5) ? KILN_F16 : KILN_F32, SHAPE(shape.dims[shape.rank - 1]),
                            KILN_PACKING_PLAIN);
    }
    *epilogue = epilogues[between(0, KILN_COUNT_OF(epilogues) - (may_narrow ? 1 : 2))];
    for (int i = 1; i < epilogue->operand_count; i++)
        inputs[2 + i] = pitched_input(t, one_in(3) ? thinned(shape) : shape);
    kiln_value *full =
        kiln_emit(&t->b, op, attrs, inputs, (int)kiln_max(2 + epilogue->operand_count, 3));
    if (bare->producer) kiln_node_remove(bare->producer);
    return full;
}

static void try_convolution(const kiln_op_def *op, int64_t groups, int64_t inputs,
                            int64_t outputs) {
    trial t = begin_trial(2e-5);
    const int rank = (int)ONE_OF(1, 2, 2, 2, 2, 3);
    kiln_shape x = {rank + 2, {size_or_empty(2)}}, w = {rank + 2, {groups * outputs}};
    kiln_conv_attrs attrs = {random_window(rank, x.dims + 1, w.dims + 1), (int32_t)groups};
    for (int i = 0; op == &kiln_op_conv_transpose && !attrs.window.padding && i < rank; i++) {
        attrs.window.pads.at[i] = between(0, (w.dims[i + 1] - 1) / 2);
        attrs.window.pads.at[rank + i] = between(-2, (w.dims[i + 1] - 1) / 2);
    }
    x.dims[rank + 1] = groups * inputs;
    w.dims[rank + 1] = inputs;
    kiln_value *image = pitched_input(&t, x);
    finish_trial(&t, pitched_output(&t, emit_product(&t, op, &attrs, &attrs.epilogue, image,
                                                     any_weights(&t, w), true)));
}

static void test_conv(void) {
    try_convolution(&kiln_op_conv, 1, one_in(2) ? size_or_empty(4) : between(5, 40),
                    size_or_empty(80));
}

static void test_few_outputs(void) {
    try_convolution(one_in(3) ? &kiln_op_conv_transpose : &kiln_op_conv, ONE_OF(1, 1, 2),
                    between(10, 70), between(1, 4));
}

static void test_grouped(void) {
    try_convolution(&kiln_op_conv, between(2, 4), between(1, 10), ONE_OF(1, 2, 5, 12, 16, 24, 56));
}

static void test_depthwise(void) {
    const int64_t group = ONE_OF(1, 1, 1, 1, 2, 4, 8);
    try_convolution(&kiln_op_conv, between(1, 50 / group), group, group);
}

static void test_uneven_groups(void) {
    try_convolution(&kiln_op_conv, between(2, 20), ONE_OF(1, 1, 1, 2, 3, 8), ONE_OF(1, 2, 2, 3, 8));
}

static void test_depthwise_transpose(void) {
    try_convolution(&kiln_op_conv_transpose, between(1, 40), 1, 1);
}

static void test_conv_transpose(void) {
    try_convolution(&kiln_op_conv_transpose, ONE_OF(1, 1, 2), size_or_empty(10), between(1, 20));
}

static kiln_value *emit_square_conv(trial *t, kiln_value *x, int64_t outputs, int64_t kernel,
                                    int64_t stride, int64_t groups) {
    kiln_conv_attrs attrs = {plain_window(2, stride, one_in(4) ? between(0, kernel) : kernel / 2),
                             (int32_t)groups};
    const kiln_shape w = SHAPE(outputs, kernel, kernel, shape_of(x).dims[3] / groups);
    kiln_value *filter = weights(t, one_in(4) ? KILN_F16 : KILN_F32, w, KILN_PACKING_PANEL16);
    return emit_product(t, &kiln_op_conv, &attrs, &attrs.epilogue, x, filter, false);
}

static void test_narrow_groups(void) {
    trial t = begin_trial(2e-5);
    const int64_t group = ONE_OF(4, 8), groups = between(2, 7);
    kiln_value *x =
        pitched_input(&t, SHAPE(between(1, 2), between(3, 6), between(3, 40), groups * group));
    finish_trial(
        &t, pitched_output(&t, emit_square_conv(&t, x, groups * group, 3, between(1, 2), groups)));
}

static void test_grouped_winograd(void) {
    trial t = begin_trial(1e-4);
    const int64_t groups = between(2, 5), inputs = one_in(5) ? 70 : between(12, 30),
                  outputs = ONE_OF(9, 16, 24, 24, 31, 56, 72);
    kiln_value *x =
        pitched_input(&t, SHAPE(between(1, 2), between(13, 20), between(13, 40), groups * inputs));
    finish_trial(&t, pitched_output(&t, emit_square_conv(&t, x, groups * outputs, 3, 1, groups)));
}

static void test_winograd(void) {
    trial t = begin_trial(1e-4);
    const bool is_wide = one_in(3);
    const int64_t most_pixels = is_wide ? 10 : 36, most_channels = is_wide ? 200 : 40;
    kiln_value *x = pitched_input(&t, SHAPE(between(1, 2), between(4, most_pixels),
                                            between(4, most_pixels), between(16, most_channels)));
    finish_trial(&t,
                 pitched_output(&t, emit_square_conv(&t, x, between(16, most_channels), 3, 1, 1)));
}

/* Dilated, or with any window along a third axis; in groups, or wide enough for several slabs. */
static void test_winograd_of_other_windows(void) {
    trial t = begin_trial(1e-4);
    const int rank = (int)between(2, 3);
    const bool is_wide = one_in(6);
    const int64_t groups = is_wide ? 1 : ONE_OF(1, 1, 2),
                  inputs = between(16, 24) * (is_wide ? 8 : 1);
    kiln_shape x = {rank + 2, {between(1, 2)}},
               w = {rank + 2, {groups * between(16, is_wide ? 70 : 24)}};
    kiln_conv_attrs attrs = {random_window(rank, x.dims + 1, w.dims + 1), (int32_t)groups};
    attrs.window.padding = KILN_PADDING_EXPLICIT;
    for (int i = rank - 2; i < rank; i++) {
        const int64_t dilation = attrs.window.dilations.at[i] = between(1, is_wide ? 2 : 5);
        const int64_t front = attrs.window.pads.at[i] = between(0, dilation + 1),
                      back = attrs.window.pads.at[rank + i] = between(0, dilation);
        attrs.window.strides.at[i] = 1;
        w.dims[i + 1] = 3;
        x.dims[i + 1] = between(3 * dilation, 7 * dilation + 1) + 2 * dilation - front - back;
    }
    x.dims[rank + 1] = groups * inputs;
    w.dims[rank + 1] = inputs;
    kiln_value *image = pitched_input(&t, x),
               *filter = weights(&t, one_in(4) ? KILN_F16 : KILN_F32, w, KILN_PACKING_PANEL16);
    finish_trial(&t, pitched_output(&t, emit_product(&t, &kiln_op_conv, &attrs, &attrs.epilogue,
                                                     image, filter, false)));
}

/* Most taps lie on padding, and deep ones are cut into slabs. */
static void test_wide_dilation(void) {
    trial t = begin_trial(1e-4);
    const int64_t dilation = between(5, 16), channels = ONE_OF(8, 40, 300, 800);
    kiln_conv_attrs attrs = {plain_window(2, between(1, 2), dilation), 1};
    attrs.window.dilations.at[0] = attrs.window.dilations.at[1] = dilation;
    kiln_value *x =
        pitched_input(&t, SHAPE(between(1, 2), between(1, 8), between(1, 16), channels));
    kiln_value *w = any_weights(&t, SHAPE(between(1, channels > 40 ? 20 : 70), 3, 3, channels));
    finish_trial(&t, emit_product(&t, &kiln_op_conv, &attrs, &attrs.epilogue, x, w, true));
}

/* Enough tiles for several rounds; then too little workspace for any. */
static void test_winograd_rounds_and_workspace(void) {
    for (int is_lean = 0; is_lean <= 1; is_lean++) {
        trial t = begin_trial(1e-4);
        t.workspace = is_lean ? 300 << 10 : 0;
        kiln_text_free(&kernels_seen);
        finish_trial(&t, emit_square_conv(&t, input(&t, SHAPE(1, is_lean ? 12 : 33, 34, 130)), 130,
                                          3, 1, 1));
        CHECK(has_run("winograd") == !is_lean);
    }
}

/* Each block's result may take the place of its input, unless that is read again. */
static void test_residual_blocks(void) {
    trial t = begin_trial(1e-4);
    const int64_t channels = ONE_OF(20, 40, 100), side = channels > 40 ? 3 : between(5, 20);
    kiln_value *x = kiln_emit_unary(&t.b, KILN_FN_NEG, input(&t, SHAPE(1, side, side, channels))),
               *kept = x;
    for (int block = 0; block < 3; block++) {
        const int64_t kernel = ONE_OF(1, 3, 3);
        const kiln_conv_attrs attrs = {plain_window(2, 1, kernel / 2), 1, PROGRAM(2, add_relu)};
        kiln_value *inner = one_in(4) ? x : kiln_emit_unary(&t.b, KILN_FN_TANH, x);
        kiln_value *w =
            weights(&t, KILN_F32, SHAPE(channels, kernel, kernel, channels), KILN_PACKING_PANEL16);
        if (one_in(3))
            kept = one_in(2) ? x : kiln_emit_slice(&t.b, x, -1, kiln_dim_of(1), kiln_dim_of(9));
        x = KILN_EMIT(&t.b, &kiln_op_conv, &attrs, inner, w, NULL, x);
    }
    finish_trial_with(&t,
                      (kiln_value *[]){kiln_emit_unary(&t.b, KILN_FN_NEG, x),
                                       kiln_emit_unary(&t.b, KILN_FN_ABS, kept)},
                      2);
}

/* Large samples, with a Concat in place, a Slice, and a result that outlives the loop over them. */
static void test_sliced_batch(void) {
    trial t = begin_trial(1e-4);
    t.threads = 2;
    kiln_value *x = input(&t, SHAPE(between(2, 3), 170, between(170, 180), 5)), *parts[2];
    kiln_value *residual = x = kiln_emit_unary(&t.b, KILN_FN_NEG, x);
    const kiln_conv_attrs bare = {plain_window(2, 1, 0), 1},
                          adding = {bare.window, 1, PROGRAM(2, add_relu)};
    for (int i = 0; i < 2; i++) {
        parts[i] = x = KILN_EMIT(&t.b, &kiln_op_conv, &bare, x,
                                 weights(&t, KILN_F32, SHAPE(5, 1, 1, 5), KILN_PACKING_PANEL16));
    }
    x = kiln_emit_slice(&t.b, kiln_emit_concat(&t.b, parts, 2, -1), -1, kiln_dim_of(1),
                        kiln_dim_of(6));
    for (int i = 0; i < 2; i++) {
        kiln_value *w = weights(&t, KILN_F32, SHAPE(5, 1, 1, 5), KILN_PACKING_PANEL16);
        x = KILN_EMIT(&t.b, &kiln_op_conv, &adding, x, w, NULL, i ? parts[0] : residual);
    }
    finish_trial_with(
        &t, (kiln_value *[]){x, kiln_emit_unary(&t.b, KILN_FN_NEG, one_in(2) ? parts[1] : x)}, 2);
}

static void test_deep_conv(void) {
    trial t = begin_trial(2e-5);
    finish_trial(&t, emit_square_conv(&t, input(&t, SHAPE(1, 5, 6, ONE_OF(100, 300, 800))),
                                      between(60, 140), 3, 2, 1));
}

static void test_pool(void) {
    trial t = begin_trial(1e-6);
    const int rank = (int)between(1, 3);
    kiln_shape x = {rank + 2, {size_or_empty(3)}};
    kiln_pool_attrs attrs = {(kiln_pool_kind)between(0, 2), {rank}, .ceil_mode = one_in(3)};
    attrs.window = random_window(rank, x.dims + 1, attrs.kernel.at);
    x.dims[rank + 1] = size_or_empty(90);
    kiln_value *image = pitched_input(&t, x);
    if (kiln_view_size(&t.inputs[0].view) && one_in(3)) *(float *)t.inputs[0].view.data = NAN;
    finish_trial(&t, pitched_output(&t, KILN_EMIT(&t.b, &kiln_op_pool, &attrs, image)));
}

/* Slices of many small rows would each take a step for every row. */
static void test_moves_alone_are_not_sliced(void) {
    trial t = begin_trial(0);
    kiln_value *x = input(&t, SHAPE(500, 1, 4)), *y = input(&t, SHAPE(500, 1, 3));
    kiln_value *joined = KILN_EMIT(&t.b, &kiln_op_concat, &(kiln_axis_attrs){2}, x, y);
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_concat, &(kiln_axis_attrs){2}, joined, x));
    CHECK(has_run("concat>") && !has_run("sliced"));
}

static void test_chain(void) {
    trial t = begin_trial(5e-5);
    const int64_t wide = between(40, 100);
    kiln_value *x =
        pitched_input(&t, SHAPE(between(1, 3), between(30, 70), between(20, 40), between(1, 4)));
    x = emit_square_conv(&t, x, wide, ONE_OF(1, 1, 3), 1, 1);
    if (one_in(3)) {
        const kiln_pool_attrs attrs = {(kiln_pool_kind)between(0, 2),
                                       {2, {3, 2}},
                                       plain_window(2, between(1, 4), 1),
                                       one_in(2)};
        x = KILN_EMIT(&t.b, &kiln_op_pool, &attrs, x);
    } else {
        x = emit_square_conv(&t, x, wide, ONE_OF(3, 3, 5), between(1, 2), wide);
    }
    if (!one_in(3)) x = emit_square_conv(&t, x, between(1, 20), 1, ONE_OF(1, 1, 2), 1);
    finish_trial(&t, pitched_output(&t, x));
}

static kiln_shape with_matrix(kiln_shape batch, int64_t rows, int64_t columns, bool is_transposed) {
    batch.dims[batch.rank++] = is_transposed ? columns : rows;
    batch.dims[batch.rank++] = is_transposed ? rows : columns;
    return batch;
}

static void test_matmul(void) {
    trial t = begin_trial(2e-5);
    kiln_matmul_attrs attrs = {one_in(4), one_in(2)};
    const int64_t m = size_or_empty(ONE_OF(3, 20, 300)), n = size_or_empty(ONE_OF(3, 70, 200));
    const int64_t k = size_or_empty(m * n < 2000 ? ONE_OF(5, 70, 1700) : 40);
    const kiln_shape batch =
        m * n * k < 100000 ? SHAPE(between(1, 3), between(1, 3)) : (kiln_shape){0};
    kiln_value *a = pitched_input(&t, with_matrix(thinned(batch), m, k, attrs.transpose_a));
    const kiln_shape b = with_matrix(thinned(batch), k, n, attrs.transpose_b);
    kiln_value *other = b.rank == 2 && attrs.transpose_b
                            ? any_weights(&t, b)
                            : input_in(&t, one_in(4) ? KILN_F16 : KILN_F32, b, -0.1, 0.1);
    finish_trial(&t, pitched_output(&t, emit_product(&t, &kiln_op_matmul, &attrs, &attrs.epilogue,
                                                     a, other, true)));
}

/* Large weights and enough rows, which many threads share out both ways. */
static void test_matmul_on_many_threads(void) {
    trial t = begin_trial(2e-5);
    t.threads = (int)between(5, 16);
    kiln_matmul_attrs attrs = {false, true};
    const int64_t k = between(400, 420);
    kiln_value *a = pitched_input(&t, SHAPE(between(96, 150), k));
    finish_trial(&t, emit_product(&t, &kiln_op_matmul, &attrs, &attrs.epilogue, a,
                                  any_weights(&t, SHAPE(between(390, 420), k)), true));
}

/* Long runs of zeroes leave some tasks dense, and deceive the sample of others. */
static void thin_out(const trial *t) {
    clear_most(&t->inputs[0].view, ONE_OF(0, 3, 10, 30, 50), ONE_OF(1, 1, 1, 20, 3000));
}

static void test_sparse_conv(void) {
    trial t = begin_trial(1e-4);
    const int64_t groups = ONE_OF(1, 1, 1, 2), kernel = ONE_OF(1, 3, 3, 5);
    const int64_t channels = kernel == 1 ? between(32, 300) : between(4, 360 / kernel / kernel);
    kiln_value *x =
        pitched_input(&t, SHAPE(between(1, 2), between(5, 11), between(5, 11), groups * channels));
    thin_out(&t);
    finish_trial(&t, pitched_output(&t, emit_square_conv(&t, x, groups > 1 ? 96 : between(30, 130),
                                                         kernel, between(1, 2), groups)));
}

static void test_sparse_matmul(void) {
    trial t = begin_trial(2e-5);
    kiln_matmul_attrs attrs = {one_in(5), true};
    const int64_t m = between(9, ONE_OF(30, 300)), k = between(32, m < 40 ? 900 : 70);
    kiln_value *a = pitched_input(&t, with_matrix((kiln_shape){0}, m, k, attrs.transpose_a));
    thin_out(&t);
    const kiln_view *view = &t.inputs[0].view;
    ((float *)view->data)[between(0, kiln_shape_count(&view->shape) - 1)] =
        (float[]){NAN, -0.0F, 1e-40F}[between(0, 2)];
    finish_trial(
        &t, pitched_output(&t, emit_product(&t, &kiln_op_matmul, &attrs, &attrs.epilogue, a,
                                            any_weights(&t, SHAPE(between(30, 130), k)), true)));
}

/* Whether an output is finite although weights that meet only zeroes are not. */
static bool leaves_out_zeroes(const char *family, int64_t kernel) {
    enum { CHANNELS = 128, SIDE = 7 };
    trial t = begin_trial(0);
    t.threads = 1;
    kiln_value *x = input_in(&t, KILN_F32, SHAPE(1, SIDE, SIDE, CHANNELS), 0, 0);
    kiln_value *w =
        weights(&t, KILN_F32, SHAPE(CHANNELS, kernel, kernel, CHANNELS), KILN_PACKING_PANEL16);
    *(float *)w->weight->data = INFINITY;
    const kiln_conv_attrs attrs = {plain_window(2, 1, kernel / 2), 1};
    kiln_value *y = KILN_EMIT(&t.b, &kiln_op_conv, &attrs, x, w);
    CHECK_OK(kiln_graph_set_outputs(t.b.graph, (const char *[]){"y"}, &y, 1));
    kiln_schedule *schedule;
    CHECK_OK(kiln_schedule_create(t.b.graph, &schedule));
    const kiln_view got = guarded_view(KILN_F32, shape_of(y));
    run_trial(&t, schedule, family, &got, 1);
    const bool is_finite = isfinite(*(float *)got.data);
    free_guarded(&got);
    free_guarded(&t.inputs[0].view);
    kiln_schedule_destroy(schedule);
    kiln_graph_destroy(t.b.graph);
    return is_finite;
}

/* So that the sparse trials cannot pass on the dense kernels alone. */
static void test_zeroes_are_left_out(void) {
    for (int64_t kernel = 1; kernel <= 3; kernel += 2) {
        CHECK(!leaves_out_zeroes("reference", kernel));
        CHECK(leaves_out_zeroes("scalar", kernel) && leaves_out_zeroes(NULL, kernel));
    }
}

int main(int argc, char **argv) {
    (void)argc;
    test_moves_alone_are_not_sliced();
    test_winograd_rounds_and_workspace();
    kiln_text_free(&kernels_seen);
    repeat(test_winograd_of_other_windows, 48, argv);
    CHECK(has_run("winograd"));
    test_zeroes_are_left_out();
    repeat(test_sparse_conv, 40, argv);
    repeat(test_sparse_matmul, 30, argv);
    repeat(test_conv, 100, argv);
    repeat(test_few_outputs, 40, argv);
    repeat(test_grouped, 40, argv);
    repeat(test_depthwise, 150, argv);
    repeat(test_narrow_groups, 40, argv);
    repeat(test_uneven_groups, 60, argv);
    repeat(test_depthwise_transpose, 40, argv);
    repeat(test_conv_transpose, 60, argv);
    repeat(test_winograd, 20, argv);
    repeat(test_grouped_winograd, 12, argv);
    repeat(test_wide_dilation, 16, argv);
    repeat(test_deep_conv, 6, argv);
    repeat(test_residual_blocks, 12, argv);
    repeat(test_sliced_batch, 2, argv);
    repeat(test_pool, 100, argv);
    repeat(test_chain, 12, argv);
    repeat(test_matmul, 150, argv);
    repeat(test_matmul_on_many_threads, 2, argv);
    CHECK(has_run("<pitched uneven_groups>"));
    CHECK(has_run("<pitched conv>") && has_run("<pitched depthwise>") &&
          has_run("<pitched winograd>"));
    CHECK(has_run("<pitched conv_transpose>") && has_run("<pitched pool>") &&
          has_run("<pitched matmul>"));
    CHECK(has_run("<overwriting conv>") && has_run("<overwriting winograd>"));
    CHECK(has_run("<sliced conv>") && has_run("<sliced concat>"));
    CHECK(has_run("chain>") && has_run("<merged depthwise>"));
    kiln_text_free(&kernels_seen);
    return 0;
}
