/* Resizing and sampling at computed positions. */
#include <math.h>

#include "import/onnx/rule.h"

/* One axis of a Resize. The values are vectors of one element; the last two may be NULL. */
typedef struct resized_axis {
    int axis;
    kiln_value *size, *scale, *roi[2];
} resized_axis;

static kiln_value *nonempty_input(const kiln_onnx_call *c, int index) {
    return input(c, index) && kiln_type_count(&input(c, index)->type) != 0 ? input(c, index) : NULL;
}

static kiln_value *nth(kiln_builder *b, kiln_value *vector, int index) {
    return chunk(b, vector, 0, index, kiln_dim_of(1));
}

static kiln_value *floored(kiln_builder *b, kiln_value *x) {
    return as_int64(b, kiln_emit_unary(b, KILN_FN_FLOOR, x));
}

/* floor(size * scale). The usual scales are small binary fractions, which keep sizes symbolic. */
static kiln_value *scaled_size(kiln_builder *b, kiln_dim size, kiln_value *scale) {
    enum { LARGEST_TERM = 1024 };
    double factor;
    bool is_known = kiln_constant_scalar(scale, &factor) && factor > 0 && factor <= LARGEST_TERM;
    for (int64_t divisor = 1; is_known && divisor <= LARGEST_TERM; divisor *= 2) {
        double numerator = factor * (double)divisor;
        if (numerator != floor(numerator)) continue;
        size = kiln_dim_mul(size, kiln_dim_of((int64_t)numerator));
        size = kiln_dim_floor_div(size, kiln_dim_of(divisor));
        return kiln_emit_dims(b, &size, 1);
    }
    return floored(b, mul(b, as_float32(b, kiln_emit_dims(b, &size, 1)), scale));
}

/* Gives every axis the smallest or the greatest of their scales. */
static void keep_aspect_ratio(kiln_builder *b, const kiln_value *x, resized_axis *axes, int count,
                              kiln_fn choose) {
    kiln_value *old_sizes[KILN_MAX_RANK], *scale = NULL;
    for (int i = 0; i < count; i++) {
        old_sizes[i] = as_float32(b, kiln_emit_dims(b, &x->type.dims[axes[i].axis], 1));
        kiln_value *ratio = divide(b, as_float32(b, axes[i].size), old_sizes[i]);
        scale = scale ? kiln_emit_binary(b, choose, scale, ratio) : ratio;
    }
    for (int i = 0; i < count; i++) {
        axes[i].scale = scale;
        axes[i].size = floored(b, add_scalar(b, mul(b, old_sizes[i], scale), 0.5));
    }
}

static bool is_unchanged(const kiln_value *x, const resized_axis *a) {
    double scale, start, end;
    if (a->scale && !(kiln_constant_scalar(a->scale, &scale) && scale == 1)) return false;
    if (a->roi[0] && !(kiln_constant_scalar(a->roi[0], &start) && start == 0 &&
                       kiln_constant_scalar(a->roi[1], &end) && end == 1)) {
        return false;
    }
    return kiln_dim_equal(kiln_type_element(&a->size->type, 0), dim_at(x, a->axis));
}

/* Integers are interpolated as floats. As in ONNX Runtime, the plain linear mode truncates. */
static kiln_value *interpolate(kiln_builder *b, const kiln_resize_attrs *attrs,
                               kiln_value **operands) {
    kiln_dtype dtype = operands[0]->type.dtype;
    if (attrs->interpolation == KILN_NEAREST || !kiln_is_integer(dtype)) {
        return kiln_emit(b, &kiln_op_resize, attrs, operands, 4);
    }
    int bits = 8 * (int)kiln_dtype_size(dtype);
    operands[0] = kiln_emit_cast(b, operands[0], bits <= 16 ? KILN_F32 : KILN_F64);
    kiln_value *y = kiln_emit(b, &kiln_op_resize, attrs, operands, 4);
    if (attrs->antialias || attrs->interpolation == KILN_CUBIC) {
        y = kiln_emit_unary(b, KILN_FN_FLOOR, add_scalar(b, y, 0.5));
    }
    double lowest = kiln_is_signed_integer(dtype) ? -ldexp(1, bits - 1) : 0;
    return kiln_emit_cast(b, kiln_emit_clamp(b, y, lowest, lowest + ldexp(1, bits) - 1), dtype);
}

/* Leaves out the axes that stay as they are, so that kernels see the spatial ones alone. */
static kiln_value *emit_resize(kiln_builder *b, kiln_resize_attrs *attrs, kiln_value *x,
                               const resized_axis *axes, int axis_count) {
    kiln_value *sizes[KILN_MAX_RANK], *scales[KILN_MAX_RANK], *roi[2 * KILN_MAX_RANK];
    const resized_axis *changed[KILN_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank_of(x); axis++) {
        for (int i = 0; i < axis_count; i++) {
            if (axes[i].axis == axis && !is_unchanged(x, &axes[i])) changed[count++] = &axes[i];
        }
    }
    if (!count) return x;
    attrs->axes.count = count;
    for (int i = 0; i < count; i++) {
        attrs->axes.at[i] = changed[i]->axis;
        sizes[i] = changed[i]->size;
        scales[i] = changed[i]->scale;
        roi[i] = changed[i]->roi[0];
        roi[count + i] = changed[i]->roi[1];
    }
    kiln_value *operands[] = {x, kiln_emit_concat(b, sizes, count, 0), NULL, NULL};
    if (scales[0]) operands[2] = kiln_emit_concat(b, scales, count, 0);
    if (roi[0]) operands[3] = kiln_emit_concat(b, roi, 2 * count, 0);
    return interpolate(b, attrs, operands);
}

static kiln_value *resize(const kiln_onnx_call *c, kiln_resize_attrs *attrs, kiln_value *x,
                          kiln_value *sizes, kiln_value *scales, kiln_value *roi) {
    kiln_builder *b = c->b;
    kiln_ints listed = kiln_onnx_ints(c, "axes");
    if (!listed.count) listed = axes_between(0, rank_of(x));
    if (!sizes && !scales) return KILN_ONNX_INVALID(c, "it has neither scales nor sizes");
    if (kiln_dim_differ(dim_at(sizes ? sizes : scales, 0), kiln_dim_of(listed.count))) {
        return KILN_ONNX_INVALID(c, "it needs a scale or a size for each of %d axes", listed.count);
    }
    resized_axis axes[KILN_MAX_RANK] = {{0}};
    for (int i = 0; i < listed.count; i++) {
        resized_axis *a = &axes[i];
        a->axis = kiln_emit_axis(b, listed.at[i], rank_of(x));
        if (!sizes) a->scale = as_float32(b, nth(b, scales, i));
        a->size = sizes ? nth(b, sizes, i) : scaled_size(b, dim_at(x, a->axis), a->scale);
        for (int side = 0; roi && side < 2; side++) {
            a->roi[side] = as_float32(b, nth(b, roi, side * listed.count + i));
        }
    }
    int policy =
        KILN_ONNX_CHOICE(c, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
    if (sizes && policy) {
        keep_aspect_ratio(b, x, axes, listed.count, policy == 1 ? KILN_FN_MIN : KILN_FN_MAX);
    }
    return emit_resize(b, attrs, x, axes, listed.count);
}

enum { RESIZE, UPSAMPLE };

/* Upsample, and Resize in opset 10, whose nearest cell is the later one on an axis that shrinks. */
static kiln_value *import_upsample(kiln_onnx_call *c) {
    bool is_linear = KILN_ONNX_CHOICE(c, "mode", "nearest", "linear", "bilinear");
    kiln_resize_attrs attrs = {.interpolation = is_linear ? KILN_LINEAR : KILN_NEAREST,
                               .coordinates = KILN_COORDINATES_ASYMMETRIC,
                               .rounding = KILN_ROUND_FLOOR};
    kiln_value *scales = input(c, 1);
    const kiln_onnx_attribute *listed = kiln_onnx_attr(c, "scales", KILN_ONNX_FLOATS);
    if (listed) {
        kiln_view view = {KILN_F32, {1, {(int64_t)listed->floats.count}}, listed->floats.at};
        scales = kiln_emit_constant(c->b, &view, KILN_COPY);
    }
    kiln_value *x = input(c, 0);
    if (scales && !is_linear && c->variant == RESIZE) {
        kiln_resize_attrs shrinking = attrs;
        shrinking.rounding = KILN_ROUND_CEIL;
        x = resize(c, &shrinking, x, NULL, minimum_scalar(c->b, scales, 1), NULL);
        scales = maximum_scalar(c->b, scales, 1);
    }
    return resize(c, &attrs, x, NULL, scales, NULL);
}

static kiln_value *import_resize(kiln_onnx_call *c) {
    if (c->opset < 11) return import_upsample(c);
    kiln_resize_attrs attrs = {
        .interpolation = KILN_ONNX_CHOICE(c, "mode", "nearest", "linear", "cubic"),
        .coordinates =
            KILN_ONNX_CHOICE(c, "coordinate_transformation_mode", "half_pixel", "asymmetric",
                             "align_corners", "pytorch_half_pixel", "half_pixel_symmetric",
                             "tf_half_pixel_for_nn", "tf_crop_and_resize"),
        .rounding = KILN_ONNX_CHOICE(c, "nearest_mode", "round_prefer_floor", "round_prefer_ceil",
                                     "floor", "ceil"),
        .cubic_a = kiln_onnx_float(c, "cubic_coeff_a", -0.75F),
        .extrapolation = kiln_onnx_float(c, "extrapolation_value", 0),
        .exclude_outside = kiln_onnx_int(c, "exclude_outside", 0),
        .antialias = kiln_onnx_int(c, "antialias", 0)};
    bool crops = attrs.coordinates == KILN_COORDINATES_TF_CROP_AND_RESIZE;
    return resize(c, &attrs, input(c, 0), nonempty_input(c, 3), nonempty_input(c, 2),
                  crops ? nonempty_input(c, 1) : NULL);
}

static kiln_value *import_grid_sample(kiln_onnx_call *c) {
    static const kiln_interpolation modes[] = {KILN_LINEAR, KILN_LINEAR, KILN_NEAREST, KILN_CUBIC,
                                               KILN_CUBIC};
    int mode = KILN_ONNX_CHOICE(c, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic");
    kiln_grid_sample_attrs attrs = {
        .interpolation = modes[mode],
        .border = KILN_ONNX_CHOICE(c, "padding_mode", "zeros", "border", "reflection"),
        .align_corners = kiln_onnx_int(c, "align_corners", 0)};
    kiln_value *x = channels_last(c->b, input(c, 0));
    return channels_first(c->b, KILN_EMIT(c->b, &kiln_op_grid_sample, &attrs, x, input(c, 1)));
}

/* The centres of `count` cells that span -1..1, or with `align_corners` lie at its ends. */
static kiln_value *unit_coordinates(kiln_builder *b, kiln_value *count, const kiln_value *like,
                                    bool align_corners) {
    kiln_value *doubled = mul_scalar(b, cast_like(b, iota_of(b, count), like), 2);
    kiln_value *cells = cast_like(b, count, like);
    if (align_corners) {
        cells = maximum_scalar(b, sub_scalar(b, cells, 1), 1);
    } else {
        doubled = add_scalar(b, doubled, 1);
    }
    return sub_scalar(b, divide(b, doubled, cells), 1);
}

static kiln_value *import_affine_grid(kiln_onnx_call *c) {
    int length;
    if (!kiln_onnx_check_rank(c, 0, 3, 3) || !kiln_onnx_vector_length(c, input(c, 1), 5, &length)) {
        return failed(c);
    }
    kiln_builder *b = c->b;
    int count = length - 2;
    kiln_value *theta = widened(b, input(c, 0));
    for (int i = 0; i < count; i++) theta = kiln_emit_unsqueeze(b, theta, 1);
    kiln_value *grid = element(b, theta, -1, count);
    for (int axis = 0; axis < count; axis++) {
        kiln_value *line = unit_coordinates(b, element(b, input(c, 1), 0, 2 + axis), theta,
                                            kiln_onnx_int(c, "align_corners", 0));
        line = along_axis(b, line, 1 + axis, length);
        grid = add(b, grid, mul(b, line, element(b, theta, -1, count - 1 - axis)));
    }
    return cast_like(b, grid, input(c, 0));
}

static kiln_value *import_roi_align(kiln_onnx_call *c) {
    int64_t sampling_ratio = kiln_onnx_int(c, "sampling_ratio", 0);
    bool is_legacy = c->opset < 16 || KILN_ONNX_CHOICE(c, "coordinate_transformation_mode",
                                                       "half_pixel", "output_half_pixel");
    kiln_roi_align_attrs attrs = {
        .height = kiln_onnx_positive(c, "output_height", 1),
        .width = kiln_onnx_positive(c, "output_width", 1),
        .sampling_ratio = sampling_ratio > 0 ? kiln_onnx_positive(c, "sampling_ratio", 0) : 0,
        .spatial_scale = kiln_onnx_float(c, "spatial_scale", 1),
        .take_max = KILN_ONNX_CHOICE(c, "mode", "avg", "max"),
        .half_pixel = !is_legacy};
    kiln_value *x = channels_last(c->b, input(c, 0));
    return channels_first(c->b,
                          KILN_EMIT(c->b, &kiln_op_roi_align, &attrs, x, input(c, 1), input(c, 2)));
}

const kiln_onnx_rule kiln_onnx_sample_rules[] = {
    {"AffineGrid", import_affine_grid, 2},
    {"GridSample", import_grid_sample, 2},
    {"Resize", import_resize, 1, RESIZE},
    {"RoiAlign", import_roi_align, 3},
    {"Upsample", import_upsample, 1, UPSAMPLE},
    {"com.microsoft.GridSample", import_grid_sample, 2},
    {0},
};
