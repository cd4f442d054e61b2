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
    {"ResizeBilinear", 2, resize_bilinear},
    {"ResizeNearestNeighbor", 2, resize_nearest},
    {"CropAndResize", 4, crop_and_resize},
    {"AdjustContrastv2", 2, adjust_contrast},
    {NULL},
};
