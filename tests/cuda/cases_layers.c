/* Windows, products and interpolation. */
#include "sample.h"

static kiln_window random_window(sample *s, int rank) {
    kiln_window window = {{rank}, {rank}, {2 * rank}};
    if (!pick(s, 0, 2)) window.padding = (kiln_padding)pick(s, 1, KILN_PADDING_SAME_LOWER);
    for (int i = 0; i < rank; i++) {
        window.strides.at[i] = pick(s, 1, 2);
        window.dilations.at[i] = ONE_OF(s, 1, 1, 2);
        for (int side = i; !window.padding && side < 2 * rank; side += rank) {
            window.pads.at[side] = pick(s, 0, 1);
        }
    }
    return window;
}

static kiln_shape image_shape(sample *s, int rank, int64_t channels) {
    kiln_shape shape = {rank + 2, {open_size(s, 1, 2)}};
    for (int i = 1; i <= rank; i++) shape.dims[i] = rank == 3 ? 5 : open_size(s, 5, 9);
    shape.dims[rank + 1] = channels;
    return shape;
}

static kiln_dtype product_type(sample *s) {
    return pick(s, 0, 7) ? float_type(s) : KILN_I32;
}

/* relu(sum + operand), or nothing. */
static kiln_program random_epilogue(sample *s, kiln_dtype dtype) {
    kiln_dtype wide = kiln_dtype_size(dtype) == 2 ? KILN_F32 : dtype;
    kiln_instruction code[] = {{KILN_FN_ADD, wide, {0, 1}}, {KILN_FN_RELU, dtype, {2}}};
    if (!pick(s, 0, 2)) return (kiln_program){0};
    return (kiln_program){2, 2, kiln_arena_copy(&s->arena, code, sizeof code)};
}

static void expect_product(sample *s, const kiln_op_def *op, const void *attrs, kiln_value *x,
                           kiln_value *w, int64_t columns, const kiln_program *epilogue) {
    kiln_dtype dtype = x->type.dtype, wide = kiln_dtype_size(dtype) == 2 ? KILN_F32 : dtype;
    kiln_value *inputs[] = {x, w, pick(s, 0, 3) ? weights(s, wide, SHAPE(columns)) : NULL, NULL};
    if (epilogue->length) inputs[3] = input(s, dtype, SHAPE(columns));
    expect_node(s, op, attrs, inputs, epilogue->length ? 4 : 3);
}

static void expect_conv(sample *s, const kiln_op_def *op) {
    kiln_dtype dtype = product_type(s);
    int rank = (int)ONE_OF(s, 1, 2, 2, 2, 3);
    int64_t groups = ONE_OF(s, 1, 1, 2, 8), depth = groups == 8 ? 1 : ONE_OF(s, 3, 8, 16);
    kiln_conv_attrs attrs = {random_window(s, rank), (int)groups, random_epilogue(s, dtype)};
    kiln_shape filters = {rank + 2, {groups * (groups == 8 ? 1 : ONE_OF(s, 5, 8))}};
    for (int i = 1; i <= rank; i++) filters.dims[i] = pick(s, 1, 3);
    filters.dims[rank + 1] = depth;
    kiln_value *x = input(s, dtype, image_shape(s, rank, groups * depth));
    expect_product(s, op, &attrs, x, weights(s, dtype, filters), filters.dims[0], &attrs.epilogue);
}

static void case_conv(sample *s) {
    expect_conv(s, &kiln_op_conv);
}

static void case_conv_transpose(sample *s) {
    expect_conv(s, &kiln_op_conv_transpose);
}

static void case_matmul(sample *s) {
    kiln_dtype dtype = product_type(s);
    kiln_matmul_attrs attrs = {!pick(s, 0, 2), pick(s, 0, 1), random_epilogue(s, dtype)};
    int64_t m = open_size(s, 1, 20), n = ONE_OF(s, 1, 7, 32), k = ONE_OF(s, 0, 5, 64, 64, 300);
    kiln_shape a = attrs.transpose_a ? SHAPE(open_size(s, 1, 2), 1, k, m) : SHAPE(2, 1, m, k);
    kiln_shape b = attrs.transpose_b ? SHAPE(n, k) : SHAPE(2, k, n);
    kiln_value *x = input(s, dtype, a);
    kiln_value *w = pick(s, 0, 1) ? weights(s, dtype, b) : input(s, dtype, b);
    expect_product(s, &kiln_op_matmul, &attrs, x, w, n, &attrs.epilogue);
}

static void expect_pool(sample *s, const kiln_op_def *op, kiln_pool_kind kind) {
    int rank = (int)pick(s, 1, 3);
    kiln_pool_attrs attrs = {kind, {rank}, random_window(s, rank), pick(s, 0, 1)};
    for (int i = 0; i < rank; i++) attrs.kernel.at[i] = pick(s, 2, 3);
    kiln_dtype dtype = kind == KILN_POOL_MAX ? number_type(s) : float_type(s);
    kiln_value *x = input(s, dtype, image_shape(s, rank, ONE_OF(s, 3, 8, 16)));
    if (!pick(s, 0, 2)) add_special_values(s);
    expect_node(s, op, &attrs, &x, 1);
}

static void case_pool(sample *s) {
    expect_pool(s, &kiln_op_pool, (kiln_pool_kind)pick(s, 0, KILN_POOL_AVERAGE_PADDED));
}

static void case_arg_max_pool(sample *s) {
    expect_pool(s, &kiln_op_arg_max_pool, KILN_POOL_MAX);
}

static void case_attention(sample *s) {
    kiln_dtype dtype = float_type(s);
    int64_t batch = open_size(s, 1, 2), queries = open_size(s, 1, 6), keys = open_size(s, 1, 9);
    int64_t groups = pick(s, 1, 2), depth = ONE_OF(s, 5, 64);
    kiln_value *q = input(s, dtype, SHAPE(batch, queries, groups * pick(s, 1, 2), depth));
    kiln_value *k = input(s, dtype, SHAPE(batch, keys, groups, depth));
    kiln_value *v = input(s, dtype, SHAPE(batch, keys, groups, ONE_OF(s, depth, depth, 130)));
    kiln_dtype masks = (kiln_dtype)ONE_OF(s, KILN_DTYPE_NONE, KILN_BOOL, KILN_F32);
    kiln_value *mask = masks ? input(s, masks, SHAPE(batch, 1, ONE_OF(s, 1, queries), keys)) : NULL;
    EXPECT(s, attention, &((kiln_attention_attrs){0.25f, pick(s, 0, 1)}), q, k, v, mask);
}

static void case_rnn(sample *s) {
    static const int64_t gate_counts[] = {1, 4, 3, 3};
    kiln_dtype dtype = float_type(s);
    kiln_rnn_attrs attrs = {(kiln_rnn_cell)(s->seed % 4), pick(s, 0, 1)};
    int64_t hidden = ONE_OF(s, 3, 35), rows = gate_counts[attrs.cell] * hidden;
    int64_t steps = open_size(s, 1, 5), batch = open_size(s, 1, 3);
    kiln_value *inputs[6] = {input(s, dtype, SHAPE(steps, batch, rows))};
    inputs[1] = weights(s, dtype, SHAPE(rows, hidden));
    if (pick(s, 0, 1)) inputs[2] = weights(s, KILN_F32, SHAPE(rows));
    if (pick(s, 0, 1)) inputs[3] = input(s, dtype, SHAPE(batch, hidden));
    if (attrs.cell == KILN_RNN_LSTM) inputs[4] = input(s, dtype, SHAPE(batch, hidden));
    if (pick(s, 0, 1)) inputs[5] = input_in(s, KILN_I32, SHAPE(batch), 0, (double)size_of(steps));
    expect_node(s, &kiln_op_rnn, &attrs, inputs, 6);
}

static void case_resize(sample *s) {
    kiln_resize_attrs attrs = {.axes = pick(s, 0, 2) ? INTS(1, 2) : INTS(3, 1), .cubic_a = -0.75f};
    attrs.interpolation = (kiln_interpolation)(s->seed % 3);
    attrs.coordinates = (kiln_coordinates)pick(s, 0, KILN_COORDINATES_TF_CROP_AND_RESIZE);
    attrs.rounding = (kiln_rounding)pick(s, 0, KILN_ROUND_CEIL);
    attrs.extrapolation = 7;
    attrs.antialias = attrs.interpolation && !pick(s, 0, 2);
    kiln_dtype dtype = attrs.interpolation ? float_type(s) : any_type(s);
    if (attrs.interpolation && pick(s, 0, 1)) {
        dtype = KILN_U8;
        attrs.normalises = true;
        attrs.gain = 2 / 255.0f;
        attrs.offset = -1;
    }
    kiln_value *x = input(s, dtype, image_shape(s, 2, ONE_OF(s, 3, 16)));
    int64_t sizes[2];
    for (int i = 0; i < 2; i++) sizes[i] = vary(s, 1, 14);
    kiln_value *region = input_in(s, KILN_F32, SHAPE(4), -0.2, 1.2);
    EXPECT(s, resize, &attrs, x, ints_input(s, sizes, 2), NULL, region);
}

static void case_grid_sample(sample *s) {
    int rank = (int)pick(s, 1, 3);
    kiln_grid_sample_attrs attrs = {(kiln_interpolation)(s->seed % 3),
                                    (kiln_border)pick(s, 0, KILN_BORDER_REFLECT), pick(s, 0, 1)};
    kiln_shape shape = image_shape(s, rank, ONE_OF(s, 3, 8)), places = image_shape(s, rank, rank);
    places.dims[0] = shape.dims[0];
    kiln_value *x = input(s, float_type(s), shape);
    EXPECT(s, grid_sample, &attrs, x, input_in(s, float_type(s), places, -1.5, 1.5));
}

static void crop_inputs(sample *s, kiln_dtype dtype, double reach, kiln_value **out) {
    int64_t count = open_size(s, 1, 6);
    out[0] = input(s, dtype, SHAPE(2, open_size(s, 4, 9), 7, ONE_OF(s, 3, 8)));
    out[1] = input_in(s, KILN_F32, SHAPE(count, 4), -0.2 * reach, 1.2 * reach);
    out[2] = input_in(s, index_type(s), SHAPE(count), 0, 1);
}

static void case_roi_align(sample *s) {
    kiln_value *inputs[3];
    crop_inputs(s, float_type(s), 16, inputs);
    kiln_roi_align_attrs attrs = {2, 3, (int)pick(s, 0, 2), 0.5f, pick(s, 0, 1), pick(s, 0, 1)};
    expect_node(s, &kiln_op_roi_align, &attrs, inputs, 3);
}

static void case_crop_and_resize(sample *s) {
    kiln_value *inputs[4];
    crop_inputs(s, number_type(s), 1, inputs);
    inputs[3] = ints_input(s, (int64_t[]){vary(s, 1, 4), 3}, 2);
    kiln_crop_and_resize_attrs attrs = {(kiln_interpolation)pick(s, 0, KILN_LINEAR), 7};
    expect_node(s, &kiln_op_crop_and_resize, &attrs, inputs, 4);
}

const test_case layer_cases[] = {CASE(conv),      CASE(conv_transpose),  CASE(matmul),
                                 CASE(pool),      CASE(arg_max_pool),    CASE(attention),
                                 CASE(rnn),       CASE(resize),          CASE(grid_sample),
                                 CASE(roi_align), CASE(crop_and_resize), {NULL}};
