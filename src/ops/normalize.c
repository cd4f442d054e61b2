/* Softmax and Norm. */
#include <math.h>
#include <string.h>

#include "ops/lanes.h"
#include "ops/rules.h"
#include "ops/walk.h"

static kiln_error *infer_softmax(const kiln_inference *in) {
    *in->outputs = kiln_type_like(in->inputs[0], in->inputs[0]->dtype);
    KILN_TRY(kiln_expect_float(in->inputs[0], "the input"));
    return kiln_expect_axis(((const kiln_softmax_attrs *)in->attrs)->axis, in->inputs[0]);
}

static size_t softmax_scratch_size(const kiln_call *call) {
    int axis = ((const kiln_softmax_attrs *)call->attrs)->axis;
    return (size_t)call->inputs->shape.dims[axis] * sizeof(kiln_lane);
}

static void softmax_line(kiln_lane *line, int64_t size, bool wants_log) {
    kiln_lane top = line[0];
    kiln_lanes_fold(KILN_REDUCE_MAX, KILN_F64, &top, 0, line, size);
    double sum = 0;
    for (int64_t i = 0; i < size; i++) {
        double shifted = line[i].f - top.f, power = exp(shifted);
        line[i].f = wants_log ? shifted : power;
        sum += power;
    }
    double log_sum = log(sum);
    for (int64_t i = 0; i < size; i++)
        line[i].f = wants_log ? line[i].f - log_sum : line[i].f / sum;
}

static kiln_error *run_softmax(const kiln_call *call) {
    const kiln_softmax_attrs *attrs = call->attrs;
    kiln_lines lines = kiln_lines_along(&call->inputs->shape, attrs->axis);
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        int64_t first = kiln_line_start(&lines, line);
        kiln_lanes_load(call->inputs, first, lines.inner, lines.size, call->scratch);
        softmax_line(call->scratch, lines.size, attrs->log);
        kiln_lanes_store(call->outputs, first, lines.inner, lines.size, call->scratch);
    }
    return NULL;
}

static const kiln_attr_field softmax_fields[] = {
    KILN_ATTR_AXIS(kiln_softmax_attrs, axis),
    KILN_ATTR(BOOL, kiln_softmax_attrs, log),
};

const kiln_op_def kiln_op_softmax = {
    .id = KILN_OP_SOFTMAX,
    .name = "Softmax",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_softmax_attrs, softmax_fields),
    .infer = infer_softmax,
    .scratch_size = softmax_scratch_size,
    .reference = run_softmax,
};

static kiln_error *infer_norm(const kiln_inference *in) {
    static const char *const names[] = {"the input", "the scale", "the bias"};
    const kiln_type *x = in->inputs[0];
    for (int i = 0; i < 3; i++) {
        KILN_TRY(kiln_expect_float(in->inputs[i], names[i]));
        KILN_TRY(kiln_expect_broadcast_to(in->inputs[i], x, names[i]));
    }
    *in->outputs = kiln_type_like(x, x->dtype);
    return kiln_expect_axes(&((const kiln_norm_attrs *)in->attrs)->axes, x, true);
}

typedef struct moments {
    double mean, spread; /* The variance at first, then the factor that normalises. */
} moments;

static kiln_shape shape_of_moments(const kiln_call *call) {
    const kiln_ints *axes = &((const kiln_norm_attrs *)call->attrs)->axes;
    kiln_shape shape = call->inputs->shape;
    for (int i = 0; i < axes->count; i++) shape.dims[axes->at[i]] = 1;
    return shape;
}

static size_t norm_scratch_size(const kiln_call *call) {
    kiln_shape shape = shape_of_moments(call);
    return (size_t)kiln_shape_count(&shape) * sizeof(moments);
}

static void sum_moment(const kiln_view *x, const kiln_strides *strides, bool is_second,
                       moments *all) {
    kiln_lane values[KILN_LANES];
    kiln_walk walk;
    for (kiln_walk_begin(&walk, &x->shape, strides, 1, KILN_LANES); kiln_walk_next(&walk);) {
        kiln_lanes_load(x, walk.position, 1, walk.length, values);
        for (int64_t i = 0; i < walk.length; i++) {
            moments *m = &all[walk.offsets[0] + i * walk.steps[0]];
            if (is_second) {
                m->spread += (values[i].f - m->mean) * (values[i].f - m->mean);
            } else {
                m->mean += values[i].f;
            }
        }
    }
}

static void find_moments(const kiln_call *call, const kiln_strides *strides, int64_t count) {
    const kiln_norm_attrs *attrs = call->attrs;
    moments *all = memset(call->scratch, 0, norm_scratch_size(call));
    double terms = (double)kiln_shape_count(&call->inputs->shape) / (double)count;
    if (!attrs->rms) sum_moment(call->inputs, strides, false, all);
    for (int64_t i = 0; i < count; i++) all[i].mean /= terms;
    sum_moment(call->inputs, strides, true, all);
    for (int64_t i = 0; i < count; i++) {
        all[i].spread = 1 / sqrt(all[i].spread / terms + attrs->epsilon);
    }
}

static kiln_error *run_norm(const kiln_call *call) {
    const kiln_view *x = &call->inputs[0], *scale = &call->inputs[1], *bias = &call->inputs[2];
    kiln_shape reduced = shape_of_moments(call);
    kiln_strides strides[3] = {kiln_broadcast_strides(&reduced, x->shape.rank)};
    if (scale->dtype) strides[1] = kiln_broadcast_strides(&scale->shape, x->shape.rank);
    if (bias->dtype) strides[2] = kiln_broadcast_strides(&bias->shape, x->shape.rank);
    find_moments(call, strides, kiln_shape_count(&reduced));

    const moments *all = call->scratch;
    kiln_lane values[KILN_LANES], scales[KILN_LANES], biases[KILN_LANES] = {{0}};
    kiln_lanes_start(KILN_REDUCE_PRODUCT, KILN_F64, scales, KILN_LANES);
    kiln_walk walk;
    for (kiln_walk_begin(&walk, &x->shape, strides, 3, KILN_LANES); kiln_walk_next(&walk);) {
        int64_t length = walk.length;
        kiln_lanes_load(x, walk.position, 1, length, values);
        if (scale->dtype) kiln_lanes_load(scale, walk.offsets[1], walk.steps[1], length, scales);
        if (bias->dtype) kiln_lanes_load(bias, walk.offsets[2], walk.steps[2], length, biases);
        for (int64_t i = 0; i < length; i++) {
            const moments *m = &all[walk.offsets[0] + i * walk.steps[0]];
            values[i].f = (values[i].f - m->mean) * m->spread * scales[i].f + biases[i].f;
        }
        kiln_lanes_store(call->outputs, walk.position, 1, length, values);
    }
    return NULL;
}

static const kiln_attr_field norm_fields[] = {
    KILN_ATTR_AXES(kiln_norm_attrs, axes),
    KILN_ATTR(FLOAT, kiln_norm_attrs, epsilon),
    KILN_ATTR(BOOL, kiln_norm_attrs, rms),
};

const kiln_op_def kiln_op_norm = {
    .id = KILN_OP_NORM,
    .name = "Norm",
    .inputs = {.min = 1, .max = 3},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_norm_attrs, norm_fields),
    .infer = infer_norm,
    .scratch_size = norm_scratch_size,
    .reference = run_norm,
};
