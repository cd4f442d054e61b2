/* Concat and Slice. */
#include <string.h>

#include "base/integer.h"
#include "ops/rules.h"
#include "ops/walk.h"

static kiln_error *infer_concat(const kiln_inference *in) {
    int axis = ((const kiln_axis_attrs *)in->attrs)->axis;
    const kiln_type *first = in->inputs[0];
    kiln_type *out = in->outputs;
    KILN_TRY(kiln_expect_axis(axis, first));
    *out = kiln_type_like(first, first->dtype);
    for (int p = 1; p < in->input_count; p++) {
        const kiln_type *part = in->inputs[p];
        bool fits = part->dtype == out->dtype && part->rank == out->rank;
        for (int i = 0; fits && i < out->rank; i++) {
            fits = i == axis || !kiln_dim_differ(out->dims[i], part->dims[i]);
            out->dims[i] =
                (i == axis ? kiln_dim_add : kiln_dim_either)(out->dims[i], part->dims[i]);
        }
        KILN_REQUIRE(fits, "%s and %s cannot be joined along axis %d", kiln_type_label(first).text,
                     kiln_type_label(part).text, axis);
    }
    return kiln_expect_size(out->dims[axis], "the joined size");
}

static void concat_contents(const kiln_inference *in, kiln_dim *out) {
    int axis = ((const kiln_axis_attrs *)in->attrs)->axis;
    kiln_shape shape;
    if (!kiln_type_is_static(in->outputs, &shape)) return;
    kiln_lines lines = kiln_lines_along(&shape, axis);
    int64_t start = 0, pitch = lines.size * lines.inner;
    for (int p = 0; p < in->input_count; p++) {
        const kiln_type *part = in->inputs[p];
        if (!kiln_dim_is_constant(part->dims[axis])) return;
        int64_t width = part->dims[axis].value * lines.inner;
        for (int64_t i = 0; i < lines.outer * width; i++) {
            out[i / width * pitch + start + i % width] = kiln_type_element(part, i);
        }
        start += width;
    }
}

static kiln_error *run_concat(const kiln_call *call) {
    int axis = ((const kiln_axis_attrs *)call->attrs)->axis;
    kiln_lines lines = kiln_lines_along(&call->outputs->shape, axis);
    size_t cell = (size_t)lines.inner * kiln_dtype_size(call->outputs->dtype);
    char *out = call->outputs->data;
    for (size_t row = 0; row < (size_t)lines.outer; row++) {
        for (int p = 0; p < call->input_count; p++) {
            size_t width = (size_t)call->inputs[p].shape.dims[axis] * cell;
            if (width) memcpy(out, (const char *)call->inputs[p].data + row * width, width);
            out += width;
        }
    }
    return NULL;
}

static const kiln_attr_field concat_fields[] = {KILN_ATTR_AXIS(kiln_axis_attrs, axis)};

const kiln_op_def kiln_op_concat = {
    .id = KILN_OP_CONCAT,
    .name = "Concat",
    .inputs = {.min = 1, .max = KILN_ANY_COUNT, .fixed = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_axis_attrs, concat_fields),
    .infer = infer_concat,
    .contents = concat_contents,
    .reference = run_concat,
};

/* A bound as an index from the axis's start, not yet clamped. Models write "to the end" as the
 * greatest int32 or int64, and "to the start" as the least. */
static kiln_dim position_of(kiln_dim bound, kiln_dim size) {
    if (kiln_dim_is_constant(bound)) {
        int64_t value = bound.value;
        if (value == INT32_MAX || value > KILN_MAX_ELEMENTS) return size;
        if (value == INT32_MIN || value == -INT32_MAX || value < -KILN_MAX_ELEMENTS) {
            return kiln_dim_of(-1);
        }
    }
    if (kiln_dim_less_equal(kiln_dim_of(0), bound) || kiln_dim_equal(bound, size)) return bound;
    return kiln_dim_less(bound, kiln_dim_of(0)) ? kiln_dim_add(bound, size) : kiln_dim_unknown();
}

static int64_t bounded_step(int64_t step) {
    return kiln_min(kiln_max(step, -KILN_MAX_ELEMENTS), KILN_MAX_ELEMENTS);
}

static kiln_dim slice_length(kiln_dim size, kiln_dim start, kiln_dim end, int64_t step) {
    start = position_of(start, size);
    end = position_of(end, size);
    if (step < 0) {
        kiln_dim last = kiln_dim_sub(size, kiln_dim_of(1));
        start = kiln_dim_sub(last, start);
        end = kiln_dim_sub(last, end);
    }
    end = kiln_dim_min(end, size);
    kiln_dim span = kiln_dim_min(kiln_dim_sub(end, start), end);
    if (!kiln_dim_equal(span, size)) span = kiln_dim_max(span, kiln_dim_of(0));
    return kiln_dim_ceil_div(span, kiln_dim_of(step < 0 ? -step : step));
}

static kiln_error *infer_slice(const kiln_inference *in) {
    const kiln_ints *axes = &((const kiln_slice_attrs *)in->attrs)->axes;
    const kiln_type *x = in->inputs[0];
    kiln_dim starts[KILN_MAX_RANK], ends[KILN_MAX_RANK], steps[KILN_MAX_RANK];
    KILN_TRY(kiln_expect_axes(axes, x, false));
    KILN_TRY(kiln_infer_exactly(in->inputs[1], "the starts", axes->count, starts));
    KILN_TRY(kiln_infer_exactly(in->inputs[2], "the ends", axes->count, ends));
    KILN_TRY(kiln_infer_exactly(in->inputs[3], "the steps", axes->count, steps));
    *in->outputs = kiln_type_like(x, x->dtype);
    for (int i = 0; i < axes->count; i++) {
        kiln_dim *size = &in->outputs->dims[axes->at[i]];
        KILN_REQUIRE(!kiln_dim_is(steps[i], 0), "a step cannot be 0");
        *size = kiln_dim_is_constant(steps[i])
                    ? slice_length(*size, starts[i], ends[i], bounded_step(steps[i].value))
                    : kiln_dim_unknown();
    }
    return NULL;
}

void kiln_slice_resolve(const kiln_call *call, int64_t *out_starts, int64_t *out_steps) {
    const kiln_ints *axes = &((const kiln_slice_attrs *)call->attrs)->axes;
    const kiln_view *x = &call->inputs[0], *starts = &call->inputs[1], *steps = &call->inputs[3];
    for (int axis = 0; axis < x->shape.rank; axis++) {
        out_starts[axis] = 0;
        out_steps[axis] = 1;
    }
    for (int i = 0; i < axes->count; i++) {
        int64_t axis = axes->at[i], size = x->shape.dims[axis];
        kiln_dim bound = kiln_dim_of(kiln_load_int(starts->dtype, starts->data, i));
        int64_t start = position_of(bound, kiln_dim_of(size)).value;
        out_starts[axis] = kiln_max(kiln_min(start, size - 1), 0);
        /* A step that is never taken could overflow a stride. */
        if (call->outputs->shape.dims[axis] > 1) {
            out_steps[axis] = kiln_load_int(steps->dtype, steps->data, i);
        }
    }
}

static kiln_error *run_slice(const kiln_call *call) {
    int64_t starts[KILN_MAX_RANK], steps[KILN_MAX_RANK], first = 0;
    kiln_slice_resolve(call, starts, steps);
    kiln_strides strides = kiln_dense_strides(&call->inputs->shape);
    for (int axis = 0; axis < call->inputs->shape.rank; axis++) {
        first += starts[axis] * strides.at[axis];
        strides.at[axis] *= steps[axis];
    }
    kiln_copy_strided(call->outputs, call->inputs->data, first, &strides);
    return NULL;
}

static void slice_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_contents_by_moving(in, run_slice, 1, out);
}

static const kiln_attr_field slice_fields[] = {KILN_ATTR_AXES(kiln_slice_attrs, axes)};

const kiln_op_def kiln_op_slice = {
    .id = KILN_OP_SLICE,
    .name = "Slice",
    .inputs = {.min = 4, .max = 4},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_slice_attrs, slice_fields),
    .planned_inputs = 1 << 1 | 1 << 2 | 1 << 3,
    .infer = infer_slice,
    .contents = slice_contents,
    .reference = run_slice,
};
