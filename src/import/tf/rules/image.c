/* Resizing and cropping pictures. */
#include "import/tf/rules/rules.h"

static kiln_value *resize(kiln_tf_call *c, kiln_resize_attrs attrs, kiln_value *x,
                          kiln_value *size) {
    attrs.axes = (kiln_ints){2, {1, 2}};
    attrs.by_step = true;
    return kiln_tf_has_rank(c, x, 4, 4) ? KILN_EMIT(c->b, &kiln_op_resize, &attrs, x, size) : x;
}

kiln_value *kiln_tf_resize_linear(kiln_tf_call *c, kiln_value *x, kiln_value *size,
                                  bool align_corners) {
    kiln_resize_attrs attrs = {.interpolation = KILN_LINEAR,
                               .coordinates = KILN_COORDINATES_ASYMMETRIC};
    if (int_attr(c, "half_pixel_centers", 0)) attrs.coordinates = KILN_COORDINATES_HALF_PIXEL;
    if (align_corners) attrs.coordinates = KILN_COORDINATES_ALIGN_CORNERS;
    return resize(c, attrs, x, size);
}

static kiln_value *resize_bilinear(kiln_tf_call *c) {
    return kiln_tf_resize_linear(c, kiln_emit_cast(c->b, c->in[0], KILN_F32), c->in[1],
                                 int_attr(c, "align_corners", 0));
}

static kiln_value *resize_nearest(kiln_tf_call *c) {
    kiln_resize_attrs attrs = {.coordinates = KILN_COORDINATES_ASYMMETRIC,
                               .rounding = KILN_ROUND_FLOOR};
    if (int_attr(c, "half_pixel_centers", 0))
        attrs.coordinates = KILN_COORDINATES_TF_HALF_PIXEL_FOR_NN;
    if (int_attr(c, "align_corners", 0)) {
        attrs.coordinates = KILN_COORDINATES_ALIGN_CORNERS;
        attrs.rounding = KILN_ROUND_PREFER_CEIL;
    }
    return resize(c, attrs, c->in[0], c->in[1]);
}

/* Where each output cell lies in the input, as float32[size, 1]. */
static kiln_value *sample_places(kiln_tf_call *c, kiln_value *length, kiln_value *size) {
    kiln_value *cells = kiln_emit_cast(c->b, KILN_EMIT(c->b, &kiln_op_iota, NULL, size), KILN_F32);
    size = kiln_emit_cast(c->b, size, KILN_F32);
    if (int_attr(c, "align_corners", 0)) {
        length = WITH_SCALAR(SUB, length, 1);
        size = WITH_SCALAR(MAX, WITH_SCALAR(SUB, size, 1), 1);
    }
    double offset = int_attr(c, "half_pixel_centers", 0) ? 0.5 : 0;
    kiln_value *places = BINARY(MUL, WITH_SCALAR(ADD, cells, offset), BINARY(DIV, length, size));
    return kiln_tf_place(c, WITH_SCALAR(SUB, places, offset), 0, 2);
}

/* Keys' kernel, for distances up to 2. */
static kiln_value *cubic_weights(kiln_tf_call *c, kiln_value *d, double a) {
    kiln_value *near =
        BINARY(MUL, BINARY(MUL, WITH_SCALAR(SUB, WITH_SCALAR(MUL, d, a + 2), a + 3), d), d);
    kiln_value *far = BINARY(MUL, WITH_SCALAR(ADD, BINARY(MUL, WITH_SCALAR(SUB, d, 5), d), 8), d);
    return kiln_emit_select(c->b, WITH_SCALAR(LESS_EQUAL, d, 1), WITH_SCALAR(ADD, near, 1),
                            WITH_SCALAR(MUL, WITH_SCALAR(SUB, far, 4), a));
}

/* TensorFlow takes its weights from a table of 1024 steps, which the Resize operator does not. */
static kiln_value *resize_cubic_axis(kiln_tf_call *c, kiln_value *x, int axis) {
    enum { TABLE_STEPS = 1024 };
    bool half_pixel = int_attr(c, "half_pixel_centers", 0);
    kiln_value *length = kiln_emit_cast(c->b, kiln_emit_dim(c->b, x->type.dims[axis]), KILN_F32);
    kiln_value *places =
        sample_places(c, length, kiln_tf_index(c, kiln_tf_element(c, c->in[1], axis - 1)));
    kiln_value *cells = UNARY(FLOOR, places);
    kiln_value *fractions = WITH_SCALAR(
        DIV, UNARY(ROUND, WITH_SCALAR(MUL, BINARY(SUB, places, cells), TABLE_STEPS)), TABLE_STEPS);
    kiln_value *taps =
        kiln_emit_cast(c->b, kiln_emit_ints(c->b, (int64_t[]){-1, 0, 1, 2}, 4), KILN_F32);
    kiln_value *weights =
        cubic_weights(c, UNARY(ABS, BINARY(SUB, fractions, taps)), half_pixel ? -0.5 : -0.75);
    kiln_value *wanted = BINARY(ADD, cells, taps);
    kiln_value *inside = BINARY(MIN, WITH_SCALAR(MAX, wanted, 0), WITH_SCALAR(SUB, length, 1));
    if (half_pixel) {
        weights = kiln_emit_select(c->b, BINARY(EQUAL, wanted, inside), weights,
                                   scalar_like(c, weights, 0));
        weights = BINARY(DIV, weights, kiln_tf_reduce(c, KILN_REDUCE_SUM, weights, 1, true));
    }
    kiln_value *samples = kiln_emit_gather(c->b, x, kiln_emit_cast(c->b, inside, KILN_I64), axis);
    return kiln_tf_reduce(c, KILN_REDUCE_SUM,
                          BINARY(MUL, samples, kiln_tf_place(c, weights, axis, 5)), axis + 1,
                          false);
}

static kiln_value *resize_bicubic(kiln_tf_call *c) {
    if (!kiln_tf_has_rank(c, c->in[0], 4, 4)) return NULL;
    return resize_cubic_axis(c, resize_cubic_axis(c, kiln_emit_cast(c->b, c->in[0], KILN_F32), 1),
                             2);
}

static kiln_value *crop_and_resize(kiln_tf_call *c) {
    kiln_crop_and_resize_attrs attrs = {attr_is(c, "method", "nearest") ? KILN_NEAREST
                                                                        : KILN_LINEAR,
                                        float_attr(c, "extrapolation_value", 0)};
    return KILN_EMIT(c->b, &kiln_op_crop_and_resize, &attrs,
                     kiln_emit_cast(c->b, c->in[0], KILN_F32), c->in[1], c->in[2], c->in[3]);
}

static kiln_value *adjust_contrast(kiln_tf_call *c) {
    kiln_value *mean =
        kiln_emit_reduce(c->b, KILN_REDUCE_MEAN, c->in[0], &(kiln_ints){2, {-3, -2}}, true);
    kiln_value *factor = kiln_emit_cast(c->b, c->in[1], mean->type.dtype);
    return BINARY(ADD, BINARY(MUL, BINARY(SUB, c->in[0], mean), factor), mean);
}

const kiln_tf_rule kiln_tf_image_rules[] = {
    {"ResizeBilinear", 2, resize_bilinear},   {"ResizeNearestNeighbor", 2, resize_nearest},
    {"ResizeBicubic", 2, resize_bicubic},     {"CropAndResize", 4, crop_and_resize},
    {"AdjustContrastv2", 2, adjust_contrast}, {NULL},
};
