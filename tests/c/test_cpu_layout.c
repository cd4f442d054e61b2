/* Operators that move, pick and resample data. */
#include "cpu_trial.h"

static kiln_shape random_shape(void) {
    kiln_shape shape = {(int)between(1, 5)};
    int64_t room = 30000;
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = size_or_empty(kiln_max(kiln_min(ONE_OF(1, 3, 3, 20, 150), room), 1));
        room /= kiln_max(shape.dims[i], 1);
    }
    return shape;
}

static kiln_value *any_input(trial *t, kiln_shape shape) {
    if (one_in(2)) return pitched_input(t, shape);
    return input_in(t, (kiln_dtype)ONE_OF(KILN_U8, KILN_F16, KILN_I32, KILN_I64), shape, 0, 100);
}

static void test_transpose(void) {
    trial t = begin_trial(0);
    const kiln_shape shape = random_shape();
    kiln_ints perm = {shape.rank};
    for (int i = 0; i < perm.count; i++) {
        const int64_t other = between(0, i);
        perm.at[i] = perm.at[other];
        perm.at[other] = i;
    }
    finish_trial(&t, pitched_output(&t, kiln_emit_transpose(&t.b, any_input(&t, shape), &perm)));
}

static void test_expand(void) {
    trial t = begin_trial(0);
    const kiln_shape shape = random_shape();
    kiln_value *x = any_input(&t, thinned(shape));
    finish_trial(&t, pitched_output(&t, KILN_EMIT(&t.b, &kiln_op_expand, NULL, x,
                                                  kiln_emit_ints(&t.b, shape.dims, shape.rank))));
}

static void test_slice(void) {
    trial t = begin_trial(0);
    const kiln_shape shape = random_shape();
    kiln_slice_attrs attrs = {{0}};
    int64_t starts[KILN_MAX_RANK], ends[KILN_MAX_RANK], steps[KILN_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) {
        if (axis && one_in(2)) continue;
        const int i = attrs.axes.count++;
        const int64_t low = between(0, shape.dims[axis] / 2),
                      high = between(shape.dims[axis] / 2, shape.dims[axis]) + 1;
        attrs.axes.at[i] = axis;
        steps[i] = ONE_OF(1, 1, 1, 2, -1, -3);
        starts[i] = steps[i] > 0 ? low : high;
        ends[i] = steps[i] > 0 ? high : low;
    }
    const int count = attrs.axes.count;
    kiln_value *x = any_input(&t, shape);
    x = KILN_EMIT(&t.b, &kiln_op_slice, &attrs, x, kiln_emit_ints(&t.b, starts, count),
                  kiln_emit_ints(&t.b, ends, count), kiln_emit_ints(&t.b, steps, count));
    finish_trial(&t, pitched_output(&t, x));
}

static void test_pad(void) {
    trial t = begin_trial(0);
    const kiln_shape shape = random_shape();
    const kiln_pad_attrs attrs = {kiln_shape_count(&shape) ? (kiln_pad_mode)between(0, 4)
                                                           : KILN_PAD_CONSTANT};
    int64_t pads[2 * KILN_MAX_RANK];
    for (int i = 0; i < 2 * shape.rank; i++)
        pads[i] = one_in(2) ? 0 : between(0, kiln_min(shape.dims[i % shape.rank], 2));
    kiln_value *x = any_input(&t, shape),
               *fill = one_in(2) ? NULL : input_in(&t, x->type.dtype, (kiln_shape){0}, 1, 9);
    finish_trial(&t,
                 pitched_output(&t, KILN_EMIT(&t.b, &kiln_op_pad, &attrs, x,
                                              kiln_emit_ints(&t.b, pads, 2 * shape.rank), fill)));
}

/* Concats and Slices of each other, whose parts have other users too. */
static void test_nested_views(void) {
    trial t = begin_trial(1e-6);
    const kiln_shape shape = SHAPE(between(1, 2), between(1, 9), between(1, 20));
    const int axis = (int)ONE_OF(0, 1, 2, 2);
    kiln_value *values[10] = {input(&t, shape)};
    for (int i = 1; i < 10; i++) {
        kiln_value *last = values[i - 1], *other = values[between(0, i - 1)];
        const int64_t size = shape_of(last).dims[axis], start = between(0, size - 1);
        switch (between(0, 4)) {
        case 0: values[i] = kiln_emit_unary(&t.b, KILN_FN_TANH, other); break;
        case 1:
            values[i] = KILN_EMIT(&t.b, &kiln_op_softmax, &(kiln_softmax_attrs){2}, other);
            break;
        case 2:
            values[i] = kiln_emit_slice(&t.b, last, axis, kiln_dim_of(start),
                                        kiln_dim_of(between(start + 1, size)));
            break;
        default:
            values[i] =
                kiln_emit_concat(&t.b, (kiln_value *[]){last, other, values[between(0, i - 1)]},
                                 (int)between(2, 3), axis);
        }
    }
    kiln_value *outputs[] = {kiln_emit_unary(&t.b, KILN_FN_NEG, values[9]), values[between(1, 9)]};
    finish_trial_with(&t, outputs, 2);
}

static void test_gather(void) {
    trial t = begin_trial(0);
    const bool is_table = one_in(3);
    kiln_shape shape = is_table ? SHAPE(between(1, 70), between(1, 600)) : random_shape();
    kiln_gather_attrs attrs = {is_table ? 0 : (int32_t)between(0, shape.rank - 1),
                               .to = is_table && one_in(2) ? KILN_F32 : KILN_DTYPE_NONE};
    attrs.batch_dims = (int32_t)between(0, attrs.axis);
    const int64_t size = shape.dims[attrs.axis] = kiln_max(shape.dims[attrs.axis], 1);
    kiln_value *x = is_table ? any_weights(&t, shape) : any_input(&t, shape);
    shape.rank = attrs.batch_dims;
    for (int64_t extra = between(0, 2); extra > 0; extra--)
        shape.dims[shape.rank++] = size_or_empty(4);
    kiln_value *indices =
        input_in(&t, one_in(2) ? KILN_I32 : KILN_I64, shape, (double)-size, (double)size - 1);
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_gather, &attrs, x, indices));
}

static void test_resize(void) {
    trial t = begin_trial(2e-6);
    const kiln_shape shape =
        SHAPE(size_or_empty(2), between(1, 12), between(1, 12), one_in(3) ? 3 : between(1, 40));
    kiln_resize_attrs attrs = {.interpolation = (kiln_interpolation)between(0, 2),
                               .coordinates = (kiln_coordinates)between(0, 5),
                               .rounding = (kiln_rounding)between(0, 3),
                               .cubic_a = -0.75F,
                               .exclude_outside = one_in(3),
                               .antialias = one_in(3)};
    int64_t sizes[KILN_MAX_RANK];
    for (int axis = (int)between(1, 3); axis < 4 && (attrs.axes.count < 2 || one_in(2)); axis++) {
        sizes[attrs.axes.count] = one_in(5) ? shape.dims[axis] : between(1, 25);
        attrs.axes.at[attrs.axes.count++] = axis;
    }
    kiln_value *x = one_in(3) ? input_in(&t, KILN_U8, shape, 0, 255) : pitched_input(&t, shape);
    if (x->type.dtype == KILN_U8 && attrs.interpolation != KILN_NEAREST &&
        (attrs.interpolation == KILN_CUBIC || one_in(2))) { /* Cubic sums of bytes cancel. */
        attrs.normalises = true;
        attrs.gain = 2 / 255.0F;
        attrs.offset = 1;
    }
    finish_trial(&t, pitched_output(&t, KILN_EMIT(&t.b, &kiln_op_resize, &attrs, x,
                                                  kiln_emit_ints(&t.b, sizes, attrs.axes.count))));
}

static void test_gather_elements(void) {
    trial t = begin_trial(0);
    kiln_shape shape = SHAPE(size_or_empty(40), between(1, 30), ONE_OF(1, 1, 7, 30));
    const kiln_axis_attrs attrs = {(int32_t)between(1, 2)};
    const double size = (double)shape.dims[attrs.axis];
    kiln_value *x = any_input(&t, shape);
    shape.dims[attrs.axis] = size_or_empty(40);
    if (one_in(6)) shape.dims[3 - attrs.axis] = 1;
    kiln_value *indices = input_in(&t, one_in(2) ? KILN_I32 : KILN_I64, shape, -size, size - 1);
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_gather_elements, &attrs, x, indices));
}

static void test_grid_sample(void) {
    trial t = begin_trial(2e-6);
    const int64_t batch = size_or_empty(3);
    const kiln_grid_sample_attrs attrs = {
        KILN_LINEAR, one_in(2) ? KILN_BORDER_ZEROS : KILN_BORDER_EDGE, one_in(2)};
    kiln_value *x = input(
        &t, SHAPE(batch, between(1, 9), between(1, 9), one_in(2) ? between(1, 4) : between(5, 40)));
    kiln_value *grid =
        input_in(&t, KILN_F32, SHAPE(batch, size_or_empty(20), between(1, 20), 2), -1.5, 1.5);
    if (kiln_shape_count(&t.inputs[1].view.shape)) {
        static const float places[] = {NAN, INFINITY, -INFINITY, 1e30F, -1, 1};
        *(float *)t.inputs[1].view.data = places[between(0, KILN_COUNT_OF(places) - 1)];
        if (one_in(3)) *(float *)t.inputs[0].view.data = INFINITY;
    }
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_grid_sample, &attrs, x, grid));
}

static void test_top_k(void) {
    trial t = begin_trial(0);
    const kiln_shape shape = SHAPE(between(1, 5), between(1, 30), between(1, 200));
    const int32_t axis = (int32_t)between(0, 2);
    kiln_value *inputs[] = {input(&t, shape), kiln_emit_int(&t.b, between(1, shape.dims[axis]))},
               *outputs[3];
    kiln_emit_node(&t.b, &kiln_op_top_k, &(kiln_top_k_attrs){axis, one_in(2)}, inputs, 2, outputs);
    outputs[2] = KILN_EMIT(&t.b, &kiln_op_arg_reduce, (&(kiln_arg_reduce_attrs){axis, one_in(2)}),
                           inputs[0]);
    finish_trial_with(&t, outputs, 3);
}

/* Rows of few distinct values have ties across the bound, and some have it at a NaN. */
static void test_top_k_of_long_rows(void) {
    static const float odd_values[] = {NAN, INFINITY, -INFINITY, -0.0F, 0, 1e-42F};
    trial t = begin_trial(0);
    const int64_t rows = size_or_empty(6), length = between(40, one_in(4) ? 20000 : 700);
    kiln_value *inputs[] = {input(&t, SHAPE(rows, length)),
                            kiln_emit_int(&t.b, size_or_empty(length / ONE_OF(8, 40)))},
               *outputs[2];
    float *x = t.inputs[0].view.data;
    const float levels = (float)ONE_OF(1, 20, 1000000), odd = odd_values[between(0, 5)];
    const int rarity = (int)ONE_OF(1, 2, 30, 1000, 1000000);
    for (int64_t i = 0; i < rows * length; i++) x[i] = one_in(rarity) ? odd : roundf(x[i] * levels);
    kiln_emit_node(&t.b, &kiln_op_top_k, &(kiln_top_k_attrs){1, one_in(2)}, inputs, 2, outputs);
    finish_trial_with(&t, outputs, 2);
}

static void test_boxes(void) {
    trial t = begin_trial(2e-6);
    const int64_t boxes = between(1, 60), classes = between(1, 20);
    kiln_value *inputs[] = {input(&t, SHAPE(2, boxes, 1, 4)), input(&t, SHAPE(2, boxes, classes)),
                            kiln_emit_int(&t.b, between(1, 20)),
                            kiln_emit_scalar(&t.b, KILN_F32, 0.3)},
               *outputs[4];
    kiln_emit_node(&t.b, &kiln_op_nms, NULL, inputs, 4, outputs);
    kiln_value *image = input(&t, SHAPE(2, 9, 11, between(1, 40))),
               *corners = input_in(&t, KILN_F32, SHAPE(boxes, 4), -0.1, 1.1);
    kiln_value *owners = input_in(&t, KILN_I32, SHAPE(boxes), 0, 1);
    const kiln_crop_and_resize_attrs crop = {(kiln_interpolation)between(0, 1), 5};
    const kiln_roi_align_attrs align = {3, 4, 2, 9, one_in(2), one_in(2)};
    outputs[3] = one_in(2)
                     ? KILN_EMIT(&t.b, &kiln_op_roi_align, &align, image, corners, owners)
                     : KILN_EMIT(&t.b, &kiln_op_crop_and_resize, &crop, image, corners, owners,
                                 kiln_emit_ints(&t.b, (int64_t[]){between(1, 5), 4}, 2));
    finish_trial_with(&t, outputs, 4);
}

int main(int argc, char **argv) {
    (void)argc;
    repeat(test_transpose, 200, argv);
    repeat(test_expand, 60, argv);
    repeat(test_slice, 150, argv);
    repeat(test_pad, 100, argv);
    repeat(test_nested_views, 200, argv);
    repeat(test_gather, 100, argv);
    repeat(test_resize, 150, argv);
    repeat(test_gather_elements, 80, argv);
    repeat(test_grid_sample, 80, argv);
    repeat(test_top_k, 20, argv);
    repeat(test_top_k_of_long_rows, 120, argv);
    repeat(test_boxes, 20, argv);
    CHECK(has_run("<pitched transpose>") && has_run("<pitched expand>") &&
          has_run("<pitched slice>"));
    CHECK(has_run("<pitched pad>") && has_run("<pitched concat>") && has_run("<gather>"));
    CHECK(has_run("<gather_elements>") && has_run("<grid_sample>") && has_run("<top_k>"));
    CHECK(has_run("<resize>") && has_run("<split_reference>") && has_run("<nms>"));
    kiln_text_free(&kernels_seen);
    return 0;
}
