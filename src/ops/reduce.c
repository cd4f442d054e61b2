/* Reduce, ArgReduce and Cumulate. */
#include "base/integer.h"
#include "ops/lanes.h"
#include "ops/rules.h"
#include "ops/walk.h"

static kiln_error *expect_reducible(const kiln_type *x, kiln_reduction reduction) {
    KILN_REQUIRE(x->dtype != KILN_BOOL || reduction == KILN_REDUCE_MIN ||
                     reduction == KILN_REDUCE_MAX,
                 "bool has no sum, product or mean; cast it first");
    return NULL;
}

static kiln_error *infer_reduce(const kiln_inference *in) {
    const kiln_reduce_attrs *attrs = in->attrs;
    const kiln_type *x = in->inputs[0];
    KILN_TRY(kiln_expect_axes(&attrs->axes, x, true));
    *in->outputs = kiln_type_like(x, x->dtype);
    for (int i = 0; i < attrs->axes.count; i++) {
        in->outputs->dims[attrs->axes.at[i]] = kiln_dim_of(1);
    }
    return expect_reducible(x, attrs->reduction);
}

static kiln_dim fold_dims(kiln_reduction reduction, kiln_dtype dtype, kiln_dim total,
                          kiln_dim value) {
    if (dtype == KILN_BOOL && kiln_dim_is(value, reduction == KILN_REDUCE_MAX)) return value;
    if (dtype == KILN_BOOL && kiln_dim_is(total, reduction == KILN_REDUCE_MAX)) return total;
    switch (reduction) {
    case KILN_REDUCE_SUM: total = kiln_dim_add(total, value); break;
    case KILN_REDUCE_PRODUCT: total = kiln_dim_mul(total, value); break;
    case KILN_REDUCE_MIN: return kiln_dim_min(total, value);
    case KILN_REDUCE_MAX: return kiln_dim_max(total, value);
    default: return kiln_dim_unknown();
    }
    bool wraps = dtype == KILN_I32 && total.value != (int32_t)total.value;
    return wraps ? kiln_dim_unknown() : total;
}

static void reduce_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_reduction reduction = ((const kiln_reduce_attrs *)in->attrs)->reduction;
    const kiln_type *x = in->inputs[0];
    kiln_shape shape, reduced;
    if (!x->contents || !kiln_type_is_static(x, &shape)) return;
    if (!kiln_type_is_static(in->outputs, &reduced)) return;
    bool started[KILN_SMALL_COUNT] = {false};
    kiln_strides strides = kiln_broadcast_strides(&reduced, shape.rank);
    kiln_walk walk;
    for (kiln_walk_begin(&walk, &shape, &strides, 1, 1); kiln_walk_next(&walk);) {
        int64_t i = walk.offsets[0];
        kiln_dim value = x->contents[walk.position];
        out[i] = started[i] ? fold_dims(reduction, x->dtype, out[i], value) : value;
        started[i] = true;
    }
}

static size_t lane_per_output(const kiln_call *call) {
    return (size_t)kiln_shape_count(&call->outputs->shape) * sizeof(kiln_lane);
}

static kiln_lane mean_of(kiln_dtype dtype, kiln_lane sum, int64_t count) {
    if (kiln_is_float(dtype)) return (kiln_lane){.f = sum.f / (double)count};
    if (!count) return sum;
    return (kiln_lane){.i = dtype == KILN_U64 ? (int64_t)((uint64_t)sum.i / (uint64_t)count)
                                              : sum.i / count};
}

static kiln_error *run_reduce(const kiln_call *call) {
    kiln_reduction reduction = ((const kiln_reduce_attrs *)call->attrs)->reduction;
    const kiln_view *x = call->inputs, *out = call->outputs;
    int64_t count = kiln_shape_count(&out->shape);
    kiln_lane *totals = call->scratch, values[KILN_LANES];
    kiln_lanes_start(reduction, x->dtype, totals, count);
    kiln_strides strides = kiln_broadcast_strides(&out->shape, x->shape.rank);
    kiln_walk walk;
    for (kiln_walk_begin(&walk, &x->shape, &strides, 1, KILN_LANES); kiln_walk_next(&walk);) {
        kiln_lanes_load(x, walk.position, 1, walk.length, values);
        kiln_lanes_fold(reduction, x->dtype, totals + walk.offsets[0], walk.steps[0], values,
                        walk.length);
    }
    if (reduction == KILN_REDUCE_MEAN) {
        int64_t terms = walk.total / count;
        for (int64_t i = 0; i < count; i++) totals[i] = mean_of(x->dtype, totals[i], terms);
    }
    kiln_lanes_store(out, 0, 1, count, totals);
    return NULL;
}

static const kiln_attr_field reduce_fields[] = {
    KILN_ATTR_IN(INT, kiln_reduce_attrs, reduction, KILN_REDUCE_SUM, KILN_REDUCE_MEAN),
    KILN_ATTR_AXES(kiln_reduce_attrs, axes),
};

const kiln_op_def kiln_op_reduce = {
    .id = KILN_OP_REDUCE,
    .name = "Reduce",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_reduce_attrs, reduce_fields),
    .infer = infer_reduce,
    .contents = reduce_contents,
    .scratch_size = lane_per_output,
    .reference = run_reduce,
};

static kiln_error *infer_arg_reduce(const kiln_inference *in) {
    int axis = ((const kiln_arg_reduce_attrs *)in->attrs)->axis;
    const kiln_type *x = in->inputs[0];
    KILN_TRY(kiln_expect_axis(axis, x));
    *in->outputs = kiln_type_like(x, KILN_I64);
    in->outputs->dims[axis] = kiln_dim_of(1);
    KILN_REQUIRE(!kiln_dim_is(x->dims[axis], 0) || !kiln_type_has_elements(in->outputs),
                 "axis %d of %s is empty, so it has no greatest or least element", axis,
                 kiln_type_label(x).text);
    return NULL;
}

static int64_t find_extreme(const kiln_arg_reduce_attrs *attrs, const kiln_view *x,
                            const kiln_lines *lines, int64_t first) {
    int64_t best = INT64_MIN, best_index = 0;
    kiln_lane values[KILN_LANES];
    for (int64_t done = 0; done < lines->size; done += KILN_LANES) {
        int64_t length = kiln_min(lines->size - done, KILN_LANES);
        kiln_lanes_load(x, first + done * lines->inner, lines->inner, length, values);
        for (int64_t i = 0; i < length; i++) {
            int64_t rank = kiln_lane_rank(x->dtype, values[i]);
            bool is_nan = kiln_is_float(x->dtype) && rank == INT64_MAX;
            if (attrs->smallest && !is_nan) rank = ~rank;
            if (rank < best || (rank == best && !attrs->last_of_ties)) continue;
            best = rank;
            best_index = done + i;
        }
    }
    return best_index;
}

static kiln_error *run_arg_reduce(const kiln_call *call) {
    const kiln_arg_reduce_attrs *attrs = call->attrs;
    kiln_lines lines = kiln_lines_along(&call->inputs->shape, attrs->axis);
    int64_t *out = call->outputs->data;
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        out[line] = find_extreme(attrs, call->inputs, &lines, kiln_line_start(&lines, line));
    }
    return NULL;
}

static const kiln_attr_field arg_reduce_fields[] = {
    KILN_ATTR_AXIS(kiln_arg_reduce_attrs, axis),
    KILN_ATTR(BOOL, kiln_arg_reduce_attrs, smallest),
    KILN_ATTR(BOOL, kiln_arg_reduce_attrs, last_of_ties),
};

const kiln_op_def kiln_op_arg_reduce = {
    .id = KILN_OP_ARG_REDUCE,
    .name = "ArgReduce",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_arg_reduce_attrs, arg_reduce_fields),
    .infer = infer_arg_reduce,
    .reference = run_arg_reduce,
};

static kiln_error *infer_cumulate(const kiln_inference *in) {
    const kiln_cumulate_attrs *attrs = in->attrs;
    *in->outputs = kiln_type_like(in->inputs[0], in->inputs[0]->dtype);
    KILN_TRY(kiln_expect_axis(attrs->axis, in->inputs[0]));
    return expect_reducible(in->inputs[0], attrs->reduction);
}

/* `width` lines at once, whose starts are `apart`. */
static void cumulate_lines(const kiln_call *call, const kiln_lines *lines, int64_t first,
                           int64_t apart, int64_t width) {
    const kiln_cumulate_attrs *attrs = call->attrs;
    kiln_lane totals[KILN_LANES], values[KILN_LANES];
    kiln_lanes_start(attrs->reduction, call->inputs->dtype, totals, width);
    for (int64_t i = 0; i < lines->size; i++) {
        int64_t place = first + (attrs->reverse ? lines->size - 1 - i : i) * lines->inner;
        kiln_lanes_load(call->inputs, place, apart, width, values);
        if (attrs->exclusive) kiln_lanes_store(call->outputs, place, apart, width, totals);
        kiln_lanes_fold(attrs->reduction, call->inputs->dtype, totals, 1, values, width);
        if (!attrs->exclusive) kiln_lanes_store(call->outputs, place, apart, width, totals);
    }
}

static kiln_error *run_cumulate(const kiln_call *call) {
    const kiln_cumulate_attrs *attrs = call->attrs;
    kiln_lines lines = kiln_lines_along(&call->inputs->shape, attrs->axis);
    if (lines.inner == 1) {
        enum { ROWS = 8 }; /* More could push each other out of one set of the cache. */
        for (int64_t row = 0; row < lines.outer; row += ROWS)
            cumulate_lines(call, &lines, row * lines.size, lines.size,
                           kiln_min(lines.outer - row, ROWS));
        return NULL;
    }
    for (int64_t outer = 0; outer < lines.outer; outer++) {
        for (int64_t done = 0; done < lines.inner; done += KILN_LANES) {
            cumulate_lines(call, &lines, outer * lines.size * lines.inner + done, 1,
                           kiln_min(lines.inner - done, KILN_LANES));
        }
    }
    return NULL;
}

static const kiln_attr_field cumulate_fields[] = {
    KILN_ATTR_IN(INT, kiln_cumulate_attrs, reduction, KILN_REDUCE_SUM, KILN_REDUCE_PRODUCT),
    KILN_ATTR_AXIS(kiln_cumulate_attrs, axis),
    KILN_ATTR(BOOL, kiln_cumulate_attrs, exclusive),
    KILN_ATTR(BOOL, kiln_cumulate_attrs, reverse),
};

const kiln_op_def kiln_op_cumulate = {
    .id = KILN_OP_CUMULATE,
    .name = "Cumulate",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_cumulate_attrs, cumulate_fields),
    .infer = infer_cumulate,
    .reference = run_cumulate,
};
