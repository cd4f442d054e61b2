/* Resize. */
#include <string.h>

#include "base/integer.h"
#include "ops/rules.h"
#include "ops/taps.h"
#include "ops/walk.h"

static kiln_error *expect_floats(const kiln_type *type, int count, const char *what) {
    KILN_TRY(kiln_expect_dtype(type, KILN_F32, what));
    return kiln_expect_dims(type, (kiln_dim[]){kiln_dim_of(count)}, 1, what);
}

static kiln_error *infer_resize(const kiln_inference *in) {
    const kiln_resize_attrs *attrs = in->attrs;
    const kiln_type *x = in->inputs[0];
    int count = attrs->axes.count;
    kiln_dim sizes[KILN_MAX_RANK];
    KILN_TRY(kiln_expect_axes(&attrs->axes, x, false));
    KILN_TRY(kiln_infer_exactly(in->inputs[1], "the sizes", count, sizes));
    KILN_TRY(expect_floats(in->inputs[2], count, "the scales"));
    KILN_TRY(expect_floats(in->inputs[3], 2 * count, "the region"));
    bool widens = attrs->interpolation != KILN_NEAREST && x->dtype == KILN_U8;
    if (attrs->interpolation != KILN_NEAREST && !widens) {
        KILN_TRY(kiln_expect_float(x, "the input of a linear or cubic resize"));
    }
    KILN_REQUIRE(widens || !attrs->normalises, "only interpolated bytes can be normalised");
    *in->outputs = kiln_type_like(x, widens ? KILN_F32 : x->dtype);
    for (int i = 0; i < count; i++) {
        KILN_TRY(kiln_expect_size(sizes[i], "a size"));
        in->outputs->dims[attrs->axes.at[i]] = sizes[i];
    }
    KILN_REQUIRE(kiln_type_count(x) != 0 || !kiln_type_has_elements(in->outputs),
                 "%s is empty, so it cannot be resized to %s", kiln_type_label(x).text,
                 kiln_type_label(in->outputs).text);
    return NULL;
}

static size_t resize_scratch_size(const kiln_call *call) {
    size_t size = 0;
    for (int i = 0; i < ((const kiln_resize_attrs *)call->attrs)->axes.count; i++) {
        kiln_resize_axis axis = kiln_resize_axis_of(call, i);
        size_t table = 0;
        if (__builtin_mul_overflow((size_t)axis.output_size * sizeof(kiln_tap),
                                   (size_t)axis.tap_count, &table) ||
            table > KILN_MAX_ELEMENTS) {
            return KILN_MAX_ELEMENTS; /* More than any allocator gives. */
        }
        size += table;
    }
    return size;
}

typedef struct resizing {
    const kiln_call *call;
    int axis_count;
    /* For each resized axis, the taps of all its output cells. Index -1 means extrapolation. */
    kiln_axis_taps tables[KILN_MAX_RANK];
    kiln_strides kept; /* The input's strides, with 0 for the resized axes. */
    int outer_rank;    /* No later axis is resized. */
    int64_t width;     /* Elements in those later axes. */
} resizing;

static resizing begin_resize(const kiln_call *call) {
    const kiln_ints *axes = &((const kiln_resize_attrs *)call->attrs)->axes;
    const kiln_shape *shape = &call->inputs->shape;
    resizing r = {.call = call, .axis_count = axes->count, .kept = kiln_dense_strides(shape)};
    kiln_tap *next = call->scratch;
    for (int i = 0; i < axes->count; i++) {
        kiln_resize_axis axis = kiln_resize_axis_of(call, i);
        r.tables[i] = (kiln_axis_taps){next, axis.tap_count, r.kept.at[axes->at[i]]};
        r.kept.at[axes->at[i]] = 0;
        r.outer_rank = (int)kiln_max(r.outer_rank, axes->at[i] + 1);
        for (int64_t cell = 0; cell < axis.output_size; cell++, next += axis.tap_count) {
            if (!kiln_resize_taps(&axis, cell, next)) next->index = -1;
        }
    }
    r.width = kiln_shape_product(shape, r.outer_rank, shape->rank);
    return r;
}

static void resize_cell(const resizing *r, const int64_t *index, int64_t target) {
    const kiln_resize_attrs *attrs = r->call->attrs;
    const kiln_view *x = r->call->inputs, *out = r->call->outputs;
    kiln_axis_taps axes[KILN_MAX_RANK];
    int64_t first = 0, nearest = 0;
    bool is_outside = false;
    for (int i = 0; i < r->outer_rank; i++) first += index[i] * r->kept.at[i];
    for (int i = 0; i < r->axis_count; i++) {
        axes[i] = r->tables[i];
        axes[i].taps += index[attrs->axes.at[i]] * axes[i].count;
        is_outside |= axes[i].taps->index < 0;
        nearest += axes[i].taps->index * axes[i].stride;
    }
    if (is_outside) {
        for (int64_t i = 0; i < r->width; i++) {
            kiln_store_float(out->dtype, out->data, target + i, attrs->extrapolation);
        }
    } else if (attrs->interpolation == KILN_NEAREST) {
        size_t size = kiln_dtype_size(x->dtype);
        memcpy((char *)out->data + (size_t)target * size,
               (const char *)x->data + (size_t)(first + nearest) * size, (size_t)r->width * size);
    } else {
        kiln_lane sums[KILN_LANES];
        for (int64_t done = 0; done < r->width; done += KILN_LANES) {
            int64_t length = kiln_min(r->width - done, KILN_LANES);
            kiln_lanes_start(KILN_REDUCE_SUM, KILN_F64, sums, length);
            kiln_add_taps(x, axes, r->axis_count, first + done, 1, length, sums);
            for (int64_t i = 0; attrs->normalises && i < length; i++) {
                sums[i].f = sums[i].f * attrs->gain + attrs->offset;
            }
            kiln_lanes_store(out, target + done, 1, length, sums);
        }
    }
}

static kiln_error *run_resize(const kiln_call *call) {
    resizing r = begin_resize(call);
    int64_t index[KILN_MAX_RANK] = {0}, target = 0;
    do {
        resize_cell(&r, index, target);
        target += r.width;
    } while (kiln_next_index(index, call->outputs->shape.dims, r.outer_rank));
    return NULL;
}

static const kiln_attr_field resize_fields[] = {
    KILN_ATTR_AXES(kiln_resize_attrs, axes),
    KILN_ATTR_IN(INT, kiln_resize_attrs, interpolation, 0, KILN_CUBIC),
    KILN_ATTR_IN(INT, kiln_resize_attrs, coordinates, 0, KILN_COORDINATES_TF_CROP_AND_RESIZE),
    KILN_ATTR_IN(INT, kiln_resize_attrs, rounding, 0, KILN_ROUND_CEIL),
    KILN_ATTR(FLOAT, kiln_resize_attrs, cubic_a),
    KILN_ATTR(FLOAT, kiln_resize_attrs, extrapolation),
    KILN_ATTR(BOOL, kiln_resize_attrs, exclude_outside),
    KILN_ATTR(BOOL, kiln_resize_attrs, antialias),
    KILN_ATTR(BOOL, kiln_resize_attrs, by_step),
    KILN_ATTR(BOOL, kiln_resize_attrs, normalises),
    KILN_ATTR(FLOAT, kiln_resize_attrs, gain),
    KILN_ATTR(FLOAT, kiln_resize_attrs, offset),
};

const kiln_op_def kiln_op_resize = {
    .id = KILN_OP_RESIZE,
    .name = "Resize",
    .inputs = {.min = 2, .max = 4},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_resize_attrs, resize_fields),
    .planned_inputs = 1 << 1 | 1 << 2 | 1 << 3,
    .infer = infer_resize,
    .scratch_size = resize_scratch_size,
    .reference = run_resize,
};
