/* The gathers and scatters. */
#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "ops/lanes.h"
#include "ops/rules.h"
#include "ops/walk.h"

kiln_error *kiln_read_index(const kiln_view *indices, int64_t place, int64_t size, int64_t *out) {
    int64_t index = indices->dtype == KILN_I32 ? ((const int32_t *)indices->data)[place]
                                               : ((const int64_t *)indices->data)[place];
    *out = index < 0 ? index + size : index;
    if (*out >= 0 && *out < size) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT,
                       "index %" PRId64 " is out of range for an axis of size %" PRId64, index,
                       size);
}

/* Copies `count` adjacent elements, converting floats, or reduces them into the target. */
static void transfer(kiln_reduction reduction, const kiln_view *to, int64_t to_first,
                     const kiln_view *from, int64_t from_first, int64_t count) {
    if (reduction == KILN_REDUCE_NONE && to->dtype == from->dtype) {
        size_t size = kiln_dtype_size(to->dtype);
        memcpy((char *)to->data + (size_t)to_first * size,
               (const char *)from->data + (size_t)from_first * size, (size_t)count * size);
        return;
    }
    kiln_lane values[KILN_LANES], totals[KILN_LANES];
    for (int64_t done = 0; done < count; done += KILN_LANES) {
        int64_t length = kiln_min(count - done, KILN_LANES);
        kiln_lanes_load(from, from_first + done, 1, length, values);
        if (reduction != KILN_REDUCE_NONE) {
            kiln_lanes_load(to, to_first + done, 1, length, totals);
            kiln_lanes_fold(reduction, to->dtype, totals, 1, values, length);
        }
        kiln_lanes_store(to, to_first + done, 1, length, reduction ? totals : values);
    }
}

static kiln_error *expect_same_batch(const kiln_type *x, const kiln_type *indices, int batch_dims) {
    bool fits = batch_dims <= x->rank && batch_dims <= indices->rank;
    for (int i = 0; fits && i < batch_dims; i++) {
        fits = !kiln_dim_differ(x->dims[i], indices->dims[i]);
    }
    KILN_REQUIRE(fits, "%s and its indices, %s, must share their first %d axes",
                 kiln_type_label(x).text, kiln_type_label(indices).text, batch_dims);
    return kiln_expect_index(indices, "the indices");
}

static kiln_error *infer_gather(const kiln_inference *in) {
    const kiln_gather_attrs *attrs = in->attrs;
    const kiln_type *x = in->inputs[0], *indices = in->inputs[1];
    KILN_TRY(kiln_expect_axis(attrs->axis, x));
    KILN_REQUIRE(attrs->batch_dims <= attrs->axis, "the axis cannot be one of the batch axes");
    KILN_TRY(expect_same_batch(x, indices, attrs->batch_dims));
    KILN_REQUIRE(!attrs->to || (kiln_is_float(attrs->to) && kiln_is_float(x->dtype)),
                 "a gather converts only between floating-point types");
    kiln_type *out = in->outputs;
    *out = kiln_tensor_type(attrs->to ? attrs->to : x->dtype, x->dims, attrs->axis);
    KILN_TRY(kiln_type_append(out, indices->dims + attrs->batch_dims,
                              indices->rank - attrs->batch_dims));
    return kiln_type_append(out, x->dims + attrs->axis + 1, x->rank - attrs->axis - 1);
}

static kiln_error *run_gather(const kiln_call *call) {
    const kiln_gather_attrs *attrs = call->attrs;
    const kiln_view *x = &call->inputs[0], *indices = &call->inputs[1];
    kiln_lines lines = kiln_lines_along(&x->shape, attrs->axis);
    int64_t rows_per_batch = kiln_shape_product(&x->shape, attrs->batch_dims, attrs->axis);
    int64_t count = kiln_shape_product(&indices->shape, attrs->batch_dims, indices->shape.rank);
    for (int64_t row = 0; row < lines.outer; row++) {
        int64_t first = row / rows_per_batch * count, index = 0;
        for (int64_t i = 0; i < count; i++) {
            KILN_TRY(kiln_read_index(indices, first + i, lines.size, &index));
            transfer(KILN_REDUCE_NONE, call->outputs, (row * count + i) * lines.inner, x,
                     (row * lines.size + index) * lines.inner, lines.inner);
        }
    }
    return NULL;
}

static void gather_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_contents_by_moving(in, run_gather, 1, out);
}

static const kiln_attr_field gather_fields[] = {
    KILN_ATTR_AXIS(kiln_gather_attrs, axis),
    KILN_ATTR_AXIS(kiln_gather_attrs, batch_dims),
    KILN_ATTR_DTYPE(kiln_gather_attrs, to),
};

const kiln_op_def kiln_op_gather = {
    .id = KILN_OP_GATHER,
    .name = "Gather",
    .inputs = {.min = 2, .max = 2},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_gather_attrs, gather_fields),
    .infer = infer_gather,
    .contents = gather_contents,
    .reference = run_gather,
};

static kiln_error *expect_element_indices(const kiln_type *x, const kiln_type *indices, int axis) {
    KILN_TRY(kiln_expect_axis(axis, x));
    KILN_TRY(kiln_expect_index(indices, "the indices"));
    KILN_TRY(kiln_expect_rank(indices, x->rank, "the indices"));
    for (int i = 0; i < x->rank; i++) {
        KILN_REQUIRE(i == axis || !kiln_dim_less(x->dims[i], indices->dims[i]),
                     "the indices, %s, reach beyond %s", kiln_type_label(indices).text,
                     kiln_type_label(x).text);
    }
    return NULL;
}

/* Pairs each index with the place in input 0 that it names. A gather fills the output from those
 * places; a scatter writes input 2 to them. */
typedef struct exchange {
    const kiln_call *call;
    bool is_scatter;
    kiln_reduction reduction;
} exchange;

static void exchange_run(const exchange *e, int64_t named, int64_t dense, int64_t count) {
    const kiln_call *call = e->call;
    if (e->is_scatter) {
        transfer(e->reduction, call->outputs, named, &call->inputs[2], dense, count);
    } else {
        transfer(KILN_REDUCE_NONE, call->outputs, dense, &call->inputs[0], named, count);
    }
}

static kiln_error *exchange_elements(const exchange *e, int axis) {
    const kiln_view *x = &e->call->inputs[0], *indices = &e->call->inputs[1];
    kiln_strides strides = kiln_dense_strides(&x->shape);
    int64_t axis_stride = strides.at[axis], index = 0;
    strides.at[axis] = 0;
    kiln_walk walk;
    for (kiln_walk_begin(&walk, &indices->shape, &strides, 1, INT64_MAX); kiln_walk_next(&walk);) {
        for (int64_t i = 0; i < walk.length; i++) {
            KILN_TRY(kiln_read_index(indices, walk.position + i, x->shape.dims[axis], &index));
            exchange_run(e, walk.offsets[0] + i * walk.steps[0] + index * axis_stride,
                         walk.position + i, 1);
        }
    }
    return NULL;
}

static kiln_error *exchange_slices(const exchange *e, int batch_dims) {
    const kiln_view *x = &e->call->inputs[0], *indices = &e->call->inputs[1];
    int last = indices->shape.rank - 1, depth = (int)indices->shape.dims[last];
    int64_t per_batch = kiln_shape_product(&indices->shape, batch_dims, last);
    int64_t rows = kiln_shape_product(&indices->shape, 0, last);
    int64_t inner = kiln_shape_product(&x->shape, batch_dims + depth, x->shape.rank);
    for (int64_t row = 0; row < rows; row++) {
        int64_t place = row / per_batch, index = 0;
        for (int i = 0; i < depth; i++) {
            int64_t size = x->shape.dims[batch_dims + i];
            KILN_TRY(kiln_read_index(indices, row * depth + i, size, &index));
            place = place * size + index;
        }
        exchange_run(e, place * inner, row * inner, inner);
    }
    return NULL;
}

static kiln_error *infer_gather_elements(const kiln_inference *in) {
    *in->outputs = kiln_type_like(in->inputs[1], in->inputs[0]->dtype);
    return expect_element_indices(in->inputs[0], in->inputs[1],
                                  ((const kiln_axis_attrs *)in->attrs)->axis);
}

static kiln_error *run_gather_elements(const kiln_call *call) {
    return exchange_elements(&(exchange){call}, ((const kiln_axis_attrs *)call->attrs)->axis);
}

static void gather_elements_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_contents_by_moving(in, run_gather_elements, 1, out);
}

static const kiln_attr_field axis_fields[] = {KILN_ATTR_AXIS(kiln_axis_attrs, axis)};

const kiln_op_def kiln_op_gather_elements = {
    .id = KILN_OP_GATHER_ELEMENTS,
    .name = "GatherElements",
    .inputs = {.min = 2, .max = 2},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_axis_attrs, axis_fields),
    .infer = infer_gather_elements,
    .contents = gather_elements_contents,
    .reference = run_gather_elements,
};

/* The type of all the slices of `x` that `indices` names. */
static kiln_error *type_of_slices(const kiln_type *x, const kiln_type *indices, int batch_dims,
                                  kiln_type *out) {
    KILN_TRY(expect_same_batch(x, indices, batch_dims));
    KILN_REQUIRE(indices->rank > batch_dims, "the indices need an axis of coordinates");
    kiln_dim depth = indices->dims[indices->rank - 1];
    KILN_REQUIRE(kiln_dim_is_constant(depth) && depth.value <= x->rank - batch_dims,
                 "the last axis of the indices, %s, must have a fixed size of at most %d",
                 kiln_type_label(indices).text, x->rank - batch_dims);
    int named = batch_dims + (int)depth.value;
    *out = kiln_tensor_type(x->dtype, indices->dims, indices->rank - 1);
    return kiln_type_append(out, x->dims + named, x->rank - named);
}

static kiln_error *infer_gather_nd(const kiln_inference *in) {
    return type_of_slices(in->inputs[0], in->inputs[1],
                          ((const kiln_gather_nd_attrs *)in->attrs)->batch_dims, in->outputs);
}

static kiln_error *run_gather_nd(const kiln_call *call) {
    return exchange_slices(&(exchange){call},
                           ((const kiln_gather_nd_attrs *)call->attrs)->batch_dims);
}

static void gather_nd_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_contents_by_moving(in, run_gather_nd, 1, out);
}

static const kiln_attr_field gather_nd_fields[] = {
    KILN_ATTR_AXIS(kiln_gather_nd_attrs, batch_dims),
};

const kiln_op_def kiln_op_gather_nd = {
    .id = KILN_OP_GATHER_ND,
    .name = "GatherND",
    .inputs = {.min = 2, .max = 2},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_gather_nd_attrs, gather_nd_fields),
    .infer = infer_gather_nd,
    .contents = gather_nd_contents,
    .reference = run_gather_nd,
};

static kiln_error *infer_scatter(const kiln_inference *in, const kiln_type *updates) {
    const kiln_type *x = in->inputs[0];
    *in->outputs = kiln_type_like(x, x->dtype);
    KILN_TRY(kiln_expect_dtype(in->inputs[2], x->dtype, "the updates"));
    return kiln_expect_dims(in->inputs[2], updates->dims, updates->rank, "the updates");
}

static exchange begin_scatter(const kiln_call *call) {
    memcpy(call->outputs->data, call->inputs->data, kiln_view_size(call->outputs));
    return (exchange){call, true, ((const kiln_scatter_attrs *)call->attrs)->reduction};
}

static kiln_error *infer_scatter_elements(const kiln_inference *in) {
    KILN_TRY(expect_element_indices(in->inputs[0], in->inputs[1],
                                    ((const kiln_scatter_attrs *)in->attrs)->axis));
    return infer_scatter(in, in->inputs[1]);
}

static kiln_error *run_scatter_elements(const kiln_call *call) {
    exchange e = begin_scatter(call);
    return exchange_elements(&e, ((const kiln_scatter_attrs *)call->attrs)->axis);
}

static void scatter_elements_contents(const kiln_inference *in, kiln_dim *out) {
    if (((const kiln_scatter_attrs *)in->attrs)->reduction != KILN_REDUCE_NONE) return;
    kiln_contents_by_moving(in, run_scatter_elements, 1 << 0 | 1 << 2, out);
}

static kiln_error *infer_scatter_nd(const kiln_inference *in) {
    kiln_type updates = {0};
    KILN_REQUIRE(!((const kiln_scatter_attrs *)in->attrs)->axis, "ScatterND takes no axis");
    KILN_TRY(type_of_slices(in->inputs[0], in->inputs[1], 0, &updates));
    return infer_scatter(in, &updates);
}

static kiln_error *run_scatter_nd(const kiln_call *call) {
    exchange e = begin_scatter(call);
    return exchange_slices(&e, 0);
}

static void scatter_nd_contents(const kiln_inference *in, kiln_dim *out) {
    if (((const kiln_scatter_attrs *)in->attrs)->reduction != KILN_REDUCE_NONE) return;
    kiln_contents_by_moving(in, run_scatter_nd, 1 << 0 | 1 << 2, out);
}

static const kiln_attr_field scatter_fields[] = {
    KILN_ATTR_AXIS(kiln_scatter_attrs, axis),
    KILN_ATTR_IN(INT, kiln_scatter_attrs, reduction, KILN_REDUCE_NONE, KILN_REDUCE_MAX),
};

const kiln_op_def kiln_op_scatter_elements = {
    .id = KILN_OP_SCATTER_ELEMENTS,
    .name = "ScatterElements",
    .inputs = {.min = 3, .max = 3},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_scatter_attrs, scatter_fields),
    .infer = infer_scatter_elements,
    .contents = scatter_elements_contents,
    .reference = run_scatter_elements,
};

const kiln_op_def kiln_op_scatter_nd = {
    .id = KILN_OP_SCATTER_ND,
    .name = "ScatterND",
    .inputs = {.min = 3, .max = 3},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_scatter_attrs, scatter_fields),
    .infer = infer_scatter_nd,
    .contents = scatter_nd_contents,
    .reference = run_scatter_nd,
};
