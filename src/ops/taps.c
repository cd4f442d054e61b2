#include "ops/taps.h"

#include <math.h>

#include "base/integer.h"

double kiln_tap_weight(kiln_interpolation interpolation, double cubic_a, double distance) {
    double d = fabs(distance);
    if (interpolation == KILN_LINEAR) return d < 1 ? 1 - d : 0;
    if (d <= 1) return ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * cubic_a : 0;
}

void kiln_add_taps(const kiln_view *x, const kiln_axis_taps *axes, int axis_count, int64_t first,
                   double weight, int64_t width, kiln_lane *sums) {
    if (!axis_count && x->dtype == KILN_U8) {
        const uint8_t *bytes = x->data;
        for (int64_t i = 0; i < width; i++) sums[i].f += weight * bytes[first + i];
        return;
    }
    if (!axis_count) {
        kiln_lanes_add_scaled(sums, (kiln_lane){.f = weight}, x, first, width);
        return;
    }
    for (const kiln_tap *tap = axes->taps; tap < axes->taps + axes->count; tap++) {
        if (tap->weight == 0) continue;
        kiln_add_taps(x, axes + 1, axis_count - 1, first + tap->index * axes->stride,
                      weight * tap->weight, width, sums);
    }
}

/* How much narrower than a cell the filter's unit is: below 1 only when antialiasing. */
static double sharpness(const kiln_resize_axis *axis) {
    if (!axis->attrs->antialias || axis->scale >= 1) return 1;
    return fmax(axis->scale, 1 / (double)kiln_max(axis->input_size, 1));
}

kiln_resize_axis kiln_resize_axis_of(const kiln_call *call, int which) {
    const kiln_resize_attrs *attrs = call->attrs;
    const kiln_view *scales = &call->inputs[2], *roi = &call->inputs[3];
    kiln_resize_axis axis = {.attrs = attrs,
                             .input_size = call->inputs->shape.dims[attrs->axes.at[which]],
                             .output_size = call->outputs->shape.dims[attrs->axes.at[which]],
                             .roi_end = 1,
                             .tap_count = 1};
    if (scales->dtype) axis.scale = ((const float *)scales->data)[which];
    if (!(axis.scale > 0)) axis.scale = (float)axis.output_size / (float)axis.input_size;
    if (roi->dtype) {
        axis.roi_start = ((const float *)roi->data)[which];
        axis.roi_end = ((const float *)roi->data)[attrs->axes.count + which];
    }
    if (attrs->interpolation != KILN_NEAREST) {
        double radius = attrs->interpolation == KILN_LINEAR ? 1 : 2;
        axis.tap_count = 2 * (int64_t)ceil(radius / sharpness(&axis));
    }
    return axis;
}

static float unscaled(const kiln_resize_axis *axis, float place) {
    if (!axis->attrs->by_step) return place / axis->scale;
    return place * ((float)axis->input_size / (float)axis->output_size);
}

/* In float32, and in the frameworks' order of operations, since the last bit can decide which cell
 * is nearest. */
static float sample_position(const kiln_resize_axis *axis, int64_t index) {
    float x = (float)index, in = (float)axis->input_size, out = (float)axis->output_size;
    float centre = unscaled(axis, x + 0.5f), start = axis->roi_start, end = axis->roi_end;
    switch (axis->attrs->coordinates) {
    case KILN_COORDINATES_HALF_PIXEL: return centre - 0.5f;
    case KILN_COORDINATES_ASYMMETRIC: return unscaled(axis, x);
    case KILN_COORDINATES_ALIGN_CORNERS:
        if (out <= 1) return 0;
        return axis->attrs->by_step ? x * ((in - 1) / (out - 1)) : x * (in - 1) / (out - 1);
    case KILN_COORDINATES_PYTORCH_HALF_PIXEL: return out > 1 ? centre - 0.5f : 0;
    case KILN_COORDINATES_HALF_PIXEL_SYMMETRIC:
        return in / 2 * (1 - out / (axis->scale * in)) + centre - 0.5f;
    case KILN_COORDINATES_TF_HALF_PIXEL_FOR_NN: return axis->scale == 1 ? x : centre;
    default:
        if (out <= 1) return 0.5f * (start + end) * (in - 1);
        return start * (in - 1) + x * (end - start) * (in - 1) / (out - 1);
    }
}

static double nearest_cell(kiln_rounding rounding, double position) {
    switch (rounding) {
    case KILN_ROUND_PREFER_FLOOR: return ceil(position - 0.5);
    case KILN_ROUND_PREFER_CEIL: return floor(position + 0.5);
    case KILN_ROUND_FLOOR: return floor(position);
    default: return ceil(position);
    }
}

bool kiln_resize_taps(const kiln_resize_axis *axis, int64_t index, kiln_tap *out_taps) {
    const kiln_resize_attrs *attrs = axis->attrs;
    int64_t last = axis->input_size - 1;
    double position = sample_position(axis, index);
    bool is_inside = attrs->coordinates != KILN_COORDINATES_TF_CROP_AND_RESIZE ||
                     (position >= 0 && position <= (double)last);
    position = fmin(fmax(position, -(double)KILN_MAX_ELEMENTS), (double)KILN_MAX_ELEMENTS);
    if (attrs->interpolation == KILN_NEAREST) {
        int64_t cell = (int64_t)nearest_cell(attrs->rounding, position);
        *out_taps = (kiln_tap){kiln_min(kiln_max(cell, 0), last), 1};
        return is_inside;
    }
    int64_t first = (int64_t)floor(position) - axis->tap_count / 2 + 1;
    double total = 0, unit = sharpness(axis);
    for (int64_t i = 0; i < axis->tap_count; i++) {
        int64_t cell = first + i, kept = kiln_min(kiln_max(cell, 0), last);
        double distance = ((double)cell - position) * unit;
        double weight = kiln_tap_weight(attrs->interpolation, attrs->cubic_a, distance);
        out_taps[i] = (kiln_tap){kept, attrs->exclude_outside && kept != cell ? 0 : weight};
        total += out_taps[i].weight;
    }
    if ((attrs->antialias || attrs->exclude_outside) && total != 0) {
        for (int64_t i = 0; i < axis->tap_count; i++) out_taps[i].weight /= total;
    }
    return is_inside;
}
