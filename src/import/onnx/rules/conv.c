/* Convolutions. */
#include "base/integer.h"
#include "import/onnx/expansions.h"

enum { MAX_CONV_RANK = KILN_MAX_SPATIAL_RANK + 2 };

kiln_window kiln_onnx_window(const kiln_onnx_call *c, int spatial_rank) {
    enum { VALID = 3 };
    kiln_window window = {.strides = kiln_onnx_sized_ints(c, "strides", spatial_rank, 1, 1),
                          .dilations = kiln_onnx_sized_ints(c, "dilations", spatial_rank, 1, 1),
                          .pads = {2 * spatial_rank}};
    int mode = KILN_ONNX_CHOICE(c, "auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID");
    if (mode == KILN_PADDING_EXPLICIT) {
        window.pads = kiln_onnx_sized_ints(c, "pads", 2 * spatial_rank, 0, 0);
    }
    window.padding = mode == VALID ? KILN_PADDING_EXPLICIT : (kiln_padding)mode;
    return window;
}

kiln_value *kiln_onnx_conv(const kiln_onnx_call *c, kiln_value *x, kiln_value *weights,
                           kiln_value *bias) {
    if (!kiln_onnx_check_rank(c, 0, 3, MAX_CONV_RANK)) return failed(c);
    kiln_builder *b = c->b;
    kiln_conv_attrs attrs = {kiln_onnx_window(c, rank_of(input(c, 0)) - 2),
                             kiln_onnx_positive(c, "group", 1)};
    x = channels_last(b, x);
    return channels_first(b,
                          KILN_EMIT(b, &kiln_op_conv, &attrs, x, channels_last(b, weights), bias));
}

static kiln_value *import_conv(kiln_onnx_call *c) {
    return kiln_onnx_conv(c, input(c, 0), input(c, 1), input(c, 2));
}

/* From [C, O / groups, kernel...] to [O, kernel..., C / groups]. */
static kiln_value *transposed_weights(kiln_builder *b, kiln_value *w, int32_t group_count) {
    if (group_count == 1) return kiln_emit_move_axis(b, w, 0, -1);
    int rank = rank_of(w);
    kiln_dim groups = kiln_dim_of(group_count), inputs = kiln_dim_floor_div(dim_at(w, 0), groups);
    kiln_dim dims[MAX_CONV_RANK] = {kiln_dim_mul(groups, dim_at(w, 1))};
    for (int axis = 2; axis < rank; axis++) dims[axis - 1] = dim_at(w, axis);
    dims[rank - 1] = inputs;
    w = TRANSPOSE(b, RESHAPE(b, w, groups, inputs, dims_between(w, 1, rank)), 0, 2, 1);
    return kiln_emit_reshape(b, w, dims, rank);
}

/* Turns automatic padding, output_shape and output_padding into explicit pads. */
static void settle_pads(const kiln_onnx_call *c, kiln_window *window) {
    int count = window->strides.count;
    kiln_ints extra = kiln_onnx_sized_ints(c, "output_padding", count, 0, 0);
    kiln_ints wanted = kiln_onnx_ints(c, "output_shape");
    if (wanted.count && wanted.count < count) KILN_ONNX_INVALID(c, "'output_shape' is too short");
    for (int i = 0; i < count && !c->b->error; i++) {
        if (!wanted.count && window->padding == KILN_PADDING_EXPLICIT) {
            window->pads.at[count + i] -= extra.at[i];
            continue;
        }
        kiln_dim size = dim_at(input(c, 0), 2 + i), stride = kiln_dim_of(window->strides.at[i]);
        kiln_dim taps = kiln_dim_sub(dim_at(input(c, 1), 2 + i), kiln_dim_of(1));
        kiln_dim span = kiln_dim_mul(taps, kiln_dim_of(window->dilations.at[i]));
        kiln_dim surplus = kiln_dim_add(span, kiln_dim_of(1 - stride.value));
        if (wanted.count) {
            kiln_dim target = kiln_dim_of(wanted.at[wanted.count - count + i]);
            surplus = kiln_dim_add(surplus, kiln_dim_sub(kiln_dim_mul(size, stride), target));
        }
        if (!kiln_dim_is_constant(surplus) || surplus.value != (int32_t)surplus.value) {
            KILN_ONNX_UNSUPPORTED(c, "its padding depends on an open size; export it with pads");
            return;
        }
        int64_t total = kiln_max(surplus.value + extra.at[i], 0);
        int64_t front = window->padding == KILN_PADDING_SAME_UPPER ? total / 2 : total - total / 2;
        window->pads.at[i] = front;
        window->pads.at[count + i] = surplus.value - front;
    }
    window->padding = KILN_PADDING_EXPLICIT;
}

static kiln_value *import_conv_transpose(kiln_onnx_call *c) {
    int rank = rank_of(input(c, 0));
    if (!kiln_onnx_check_rank(c, 0, 3, MAX_CONV_RANK) || !kiln_onnx_check_rank(c, 1, rank, rank)) {
        return failed(c);
    }
    kiln_builder *b = c->b;
    kiln_conv_attrs attrs = {kiln_onnx_window(c, rank - 2), kiln_onnx_positive(c, "group", 1)};
    settle_pads(c, &attrs.window);
    kiln_value *x = channels_last(b, input(c, 0));
    kiln_value *weights = transposed_weights(b, input(c, 1), attrs.groups);
    return channels_first(b,
                          KILN_EMIT(b, &kiln_op_conv_transpose, &attrs, x, weights, input(c, 2)));
}

static kiln_value *import_causal_conv(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 3, 3) || !kiln_onnx_check_rank(c, 1, 3, 3)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *weights = input(c, 1), *past = input(c, 3);
    kiln_dim channels = dim_at(weights, 0), length = dim_at(x, 2);
    if (!kiln_dim_is_constant(channels) || channels.value > INT32_MAX) {
        return KILN_ONNX_UNSUPPORTED(c, "the number of channels must be fixed");
    }
    int32_t dilation = kiln_onnx_positive(c, "dilation", 1);
    kiln_dim history =
        kiln_dim_mul(kiln_dim_sub(dim_at(weights, 2), kiln_dim_of(1)), kiln_dim_of(dilation));
    if (!past) past = EXPAND(b, scalar_like(b, x, 0), dim_at(x, 0), channels, history);
    kiln_value *all = CONCAT(b, 2, past, x);
    set_output(c, 1, kiln_emit_slice(b, all, 2, length, dim_at(all, 2)));

    /* One spare cell keeps the window inside the input when the length is 0. */
    kiln_conv_attrs attrs = {{{1, {1}}, {1, {dilation}}, {2, {0, 1}}}, (int32_t)channels.value};
    all = channels_last(b, all);
    kiln_value *y =
        KILN_EMIT(b, &kiln_op_conv, &attrs, all, channels_last(b, weights), input(c, 2));
    if (KILN_ONNX_CHOICE(c, "activation", "none", "silu", "swish")) {
        y = kiln_emit_unary(b, KILN_FN_SILU, y);
    }
    return channels_first(b, kiln_emit_slice(b, y, 1, kiln_dim_of(0), length));
}

/* Where along one spatial axis each tap of each window lies, in a tensor whose axes are the
 * kernel's and then the windows'. */
static kiln_value *tap_positions(kiln_builder *b, const kiln_window *window, int axis,
                                 kiln_value *tap_count, kiln_value *window_count) {
    int count = window->strides.count;
    kiln_value *taps = mul_scalar(b, iota_of(b, tap_count), (double)window->dilations.at[axis]);
    kiln_value *starts = mul_scalar(b, iota_of(b, window_count), (double)window->strides.at[axis]);
    taps = along_axis(b, sub_scalar(b, taps, (double)window->pads.at[axis]), axis, 2 * count);
    return add(b, taps, along_axis(b, starts, count + axis, 2 * count));
}

/* Sums every column's elements into the cells that they came from; the padding gets nothing. */
static kiln_value *import_col2im(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *image = input(c, 1), *block = input(c, 2);
    int count;
    if (!kiln_onnx_check_rank(c, 0, 3, 3)) return failed(c);
    if (!kiln_onnx_vector_length(c, image, KILN_MAX_RANK / 2, &count)) return failed(c);
    kiln_window window = kiln_onnx_window(c, count);
    kiln_value *cells = kiln_emit_int(b, 0), *is_inside = kiln_emit_scalar(b, KILN_BOOL, 1);
    kiln_value *area = kiln_emit_int(b, 1), *block_area = area;
    for (int i = 0; i < count; i++) {
        kiln_value *size = element(b, image, 0, i), *taps = element(b, block, 0, i);
        kiln_value *span = mul_scalar(b, sub_scalar(b, taps, 1), (double)window.dilations.at[i]);
        int64_t slack = window.pads.at[i] + window.pads.at[count + i] + window.strides.at[i] - 1;
        kiln_value *room = add_scalar(b, sub(b, size, span), (double)slack);
        kiln_value *windows = divide_scalar(b, room, (double)window.strides.at[i]);
        kiln_value *at = tap_positions(b, &window, i, taps, windows);
        is_inside = both(b, is_inside, equal(b, at, modulo(b, at, size)));
        cells = add(b, mul(b, cells, size), at);
        area = mul(b, area, size);
        block_area = mul(b, block_area, taps);
    }
    kiln_value *channels = divide(b, kiln_emit_dim(b, dim_at(x, 1)), block_area);
    kiln_value *leading = CONCAT(b, 0, kiln_emit_dims(b, x->type.dims, 1), flatten(b, channels));
    cells = flatten(b, where(b, is_inside, cells, 0));
    x = KILN_EMIT(b, &kiln_op_reshape, NULL, x, CONCAT(b, 0, leading, kiln_emit_shape(b, cells)));
    x = where(b, flatten(b, is_inside), x, 0);
    kiln_value *sums = KILN_EMIT(b, &kiln_op_expand, NULL, scalar_like(b, x, 0),
                                 CONCAT(b, 0, leading, flatten(b, area)));
    sums = scatter_elements(b, sums, expand_like(b, cells, x), x, 2, KILN_REDUCE_SUM);
    return KILN_EMIT(b, &kiln_op_reshape, NULL, sums, CONCAT(b, 0, leading, image));
}

/* GridSample's grid[N * offset groups, taps, windows, 2] for offsets[N, groups * taps * 2, ...]. */
static kiln_value *deformed_grid(const kiln_onnx_call *c, kiln_dim images) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *w = input(c, 1), *offsets = input(c, 2), *coordinates[2];
    kiln_window window = kiln_onnx_window(c, 2);
    kiln_dim taps = dims_between(w, 2, 4), windows = dims_between(offsets, 2, 4);
    kiln_value *shifts = RESHAPE(b, widened(b, offsets), images, dim_at(w, 2), dim_at(w, 3),
                                 kiln_dim_of(2), dim_at(offsets, 2), dim_at(offsets, 3));
    for (int i = 0; i < 2; i++) {
        kiln_value *tap_count = kiln_emit_dim(b, dim_at(w, 2 + i));
        kiln_value *at =
            tap_positions(b, &window, i, tap_count, kiln_emit_dim(b, dim_at(offsets, 2 + i)));
        at = cast_like(b, at, shifts);
        at = add_scalar(b, mul_scalar(b, add(b, at, element(b, shifts, 3, i)), 2), 1);
        at = divide(b, at, cast_like(b, kiln_emit_dim(b, dim_at(x, 2 + i)), at));
        coordinates[1 - i] =
            RESHAPE(b, sub_scalar(b, at, 1), images, taps, windows, kiln_dim_of(1));
    }
    return kiln_emit_concat(b, coordinates, 2, 3);
}

/* Samples the input at every tap of every window, then multiplies by the weights. */
static kiln_value *import_deform_conv(kiln_onnx_call *c) {
    for (int i = 0; i < 3; i++) {
        if (!kiln_onnx_check_rank(c, i, 4, 4)) return failed(c);
    }
    kiln_builder *b = c->b;
    kiln_value *x = widened(b, input(c, 0)), *w = widened(b, input(c, 1)), *offsets = input(c, 2);
    kiln_dim n = dim_at(x, 0), groups = kiln_dim_of(kiln_onnx_positive(c, "group", 1));
    kiln_dim offset_groups = kiln_dim_of(kiln_onnx_positive(c, "offset_group", 1));
    kiln_dim images = kiln_dim_mul(n, offset_groups), depth = dims_between(w, 1, 4);
    kiln_dim taps = dims_between(w, 2, 4), windows = dims_between(offsets, 2, 4);
    x = RESHAPE(b, x, images, kiln_dim_floor_div(dim_at(x, 1), offset_groups), dim_at(x, 2),
                dim_at(x, 3));
    x = channels_last(b, x);
    kiln_grid_sample_attrs linear = {KILN_LINEAR, KILN_BORDER_ZEROS};
    kiln_value *samples = KILN_EMIT(b, &kiln_op_grid_sample, &linear, x, deformed_grid(c, images));
    if (input(c, 4)) {
        kiln_value *mask = RESHAPE(b, input(c, 4), images, taps, windows, kiln_dim_of(1));
        samples = mul(b, samples, widened(b, mask));
    }
    samples = RESHAPE(b, channels_first(b, samples), n, groups, depth, windows);
    kiln_dim outputs = dim_at(w, 0);
    w = RESHAPE(b, w, groups, kiln_dim_floor_div(outputs, groups), depth);
    kiln_value *y = cast_like(b, kiln_emit_matmul(b, w, samples), input(c, 0));
    y = RESHAPE(b, y, n, outputs, dim_at(offsets, 2), dim_at(offsets, 3));
    return input(c, 3) ? add(b, y, along_axis(b, input(c, 3), 1, 4)) : y;
}

const kiln_onnx_rule kiln_onnx_conv_rules[] = {
    {"CausalConvWithState", import_causal_conv, 2},
    {"Col2Im", import_col2im, 3},
    {"Conv", import_conv, 2},
    {"ConvTranspose", import_conv_transpose, 2},
    {"DeformConv", import_deform_conv, 3},
    {0},
};
