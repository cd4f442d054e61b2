/* Operators that move elements, and graphs in which they need not. */
#include "sample.h"

static void case_transpose(sample *s) {
    kiln_shape shape = random_shape(s, (int)pick(s, 2, 5));
    kiln_transpose_attrs attrs = {{shape.rank}};
    for (int i = 0; i < shape.rank; i++) {
        int64_t other = pick(s, 0, i);
        attrs.perm.at[i] = attrs.perm.at[other];
        attrs.perm.at[other] = i;
    }
    EXPECT(s, transpose, &attrs, input(s, any_type(s), shape));
}

static void case_transpose_tiles(sample *s) {
    kiln_shape shape =
        SHAPE(open_size(s, 1, 2), pick(s, 8, 80), pick(s, 1, 3), open_size(s, 8, 90));
    kiln_transpose_attrs attrs = {pick(s, 0, 1) ? INTS(0, 2, 3, 1) : INTS(3, 0, 2, 1)};
    EXPECT(s, transpose, &attrs, input(s, any_type(s), shape));
}

static void case_expand(sample *s) {
    int64_t sizes[] = {vary(s, 1, 3), 1, vary(s, 1, 4), ONE_OF(s, 5, 16)};
    kiln_value *x =
        input(s, any_type(s), SHAPE(open_size(s, 1, 4), 1, pick(s, 0, 1) ? 1 : sizes[3]));
    EXPECT(s, expand, NULL, x, ints_input(s, sizes, 4));
}

static void case_slice(sample *s) {
    int64_t starts[2], ends[2], steps[2];
    for (int i = 0; i < 2; i++) {
        steps[i] = vary(s, 0, 2) ? vary(s, 1, 2) : vary(s, -3, -1);
        starts[i] = steps[i] > 0 ? vary(s, 0, 2) * (i ? 8 : 1) : vary(s, -2, -1);
        ends[i] = steps[i] > 0 ? 100 : -100;
    }
    kiln_value *inputs[4] = {input(s, any_type(s), SHAPE(open_size(s, 3, 7), pick(s, 1, 3), 48))};
    inputs[1] = ints_input(s, starts, 2);
    inputs[2] = ints_input(s, ends, 2);
    inputs[3] = ints_input(s, steps, 2);
    expect_node(s, &kiln_op_slice, &(kiln_slice_attrs){INTS(0, 2)}, inputs, 4);
}

static void case_concat(sample *s) {
    kiln_dtype dtype = any_type(s);
    kiln_shape shape = random_shape(s, (int)pick(s, 1, 4));
    int axis = (int)pick(s, 0, shape.rank - 1), count = (int)ONE_OF(s, 2, 3, 11);
    kiln_value *parts[11];
    for (int i = 0; i < count; i++) {
        shape.dims[axis] = pick(s, 0, 1) ? open_size(s, 0, 9) : 8;
        parts[i] = input(s, dtype, shape);
    }
    expect(s, kiln_emit_concat(s->b, parts, count, axis));
}

static kiln_value *negated(sample *s, kiln_value *x) {
    return kiln_emit_unary(s->b, KILN_FN_NEG, x);
}

static kiln_value *channels(sample *s, kiln_value *x, int64_t start, int64_t end) {
    return kiln_emit_slice(s->b, x, 3, kiln_dim_of(start), kiln_dim_of(end));
}

static kiln_value *joined(sample *s, kiln_value *a, kiln_value *b, int axis) {
    return kiln_emit_concat(s->b, (kiln_value *[]){a, b}, 2, axis);
}

/* Nested, repeated and overlapping joins and cuts, between kernels that take a pitch. */
static void case_in_place(sample *s) {
    int64_t width = ONE_OF(s, 8, 16, 16, 6);
    kiln_value *x = input(s, float_type(s), SHAPE(open_size(s, 1, 2), 4, 5, 2 * width));
    kiln_pool_attrs pool = {KILN_POOL_MAX, INTS(3, 3), {INTS(1, 1), INTS(1, 1), INTS(1, 1, 1, 1)}};
    kiln_value *a = negated(s, x), *b = KILN_EMIT(s->b, &kiln_op_pool, &pool, a);
    kiln_value *early = joined(s, a, b, 3);
    kiln_value *c = negated(s, channels(s, early, width, 3 * width));
    kiln_value *all = kiln_emit_concat(s->b, (kiln_value *[]){a, b, c, a}, 4, 3);
    kiln_value *outer = joined(s, all, negated(s, c), 3);
    expect(s, kiln_emit_reduce(s->b, KILN_REDUCE_MAX, outer, &INTS(1), true));
    expect(s, negated(s, outer));
    kiln_value *rows = joined(s, negated(s, b), negated(s, c), 1);
    expect(s, negated(s, kiln_emit_slice(s->b, rows, 1, kiln_dim_of(2), kiln_dim_of(7))));
}

static void case_pad(sample *s) {
    kiln_dtype dtype = any_type(s);
    kiln_pad_attrs attrs = {(kiln_pad_mode)pick(s, KILN_PAD_CONSTANT, KILN_PAD_SYMMETRIC)};
    bool pads_last = pick(s, 0, 1);
    int64_t pads[6];
    for (int i = 0; i < 6; i++) pads[i] = i % 3 < 2 || pads_last ? vary(s, -1, 7) : 0;
    kiln_value *x = input(s, dtype, SHAPE(open_size(s, 3, 5), 4, 16));
    kiln_value *value = pick(s, 0, 1) ? input(s, dtype, (kiln_shape){0}) : NULL;
    EXPECT(s, pad, &attrs, x, ints_input(s, pads, 6), value);
}

static kiln_value *indices(sample *s, kiln_shape shape, int64_t limit) {
    return input_in(s, index_type(s), shape, (double)-size_of(limit), (double)size_of(limit) - 1);
}

static void case_gather(sample *s) {
    kiln_dtype dtype = any_type(s);
    kiln_shape shape = random_shape(s, 4);
    kiln_gather_attrs attrs = {(int)pick(s, 1, 3), (int)pick(s, 0, 1)};
    if (dtype == KILN_F16 && pick(s, 0, 1)) attrs.to = KILN_F32;
    kiln_value *x = input(s, dtype, shape);
    EXPECT(s, gather, &attrs, x,
           indices(s, SHAPE(shape.dims[0], open_size(s, 1, 9)), shape.dims[attrs.axis]));
}

static kiln_shape element_indices_shape(sample *s, kiln_shape data, int axis) {
    data.dims[axis] = open_size(s, 1, 12);
    if (axis && pick(s, 0, 1)) data.dims[0] = 1;
    return data;
}

static void case_gather_elements(sample *s) {
    kiln_shape shape = random_shape(s, (int)pick(s, 1, 4));
    kiln_axis_attrs attrs = {(int)pick(s, 0, shape.rank - 1)};
    kiln_value *x = input(s, any_type(s), shape);
    EXPECT(s, gather_elements, &attrs, x,
           indices(s, element_indices_shape(s, shape, attrs.axis), shape.dims[attrs.axis]));
}

static void case_gather_nd(sample *s) {
    int64_t batch = open_size(s, 3, 5);
    kiln_value *x = input(s, any_type(s), SHAPE(batch, 4, 3, ONE_OF(s, 3, 16)));
    kiln_value *picks = indices(s, SHAPE(batch, open_size(s, 1, 9), pick(s, 1, 3)), 3);
    EXPECT(s, gather_nd, &(kiln_gather_nd_attrs){(int)pick(s, 0, 1)}, x, picks);
}

static void case_scatter_elements(sample *s) {
    kiln_dtype dtype = number_type(s);
    kiln_shape shape = random_shape(s, (int)pick(s, 1, 3));
    kiln_scatter_attrs attrs = {(int)pick(s, 0, shape.rank - 1),
                                (kiln_reduction)pick(s, KILN_REDUCE_NONE, KILN_REDUCE_MAX)};
    kiln_shape updates = element_indices_shape(s, shape, attrs.axis);
    kiln_value *x = input(s, dtype, shape), *picks = indices(s, updates, shape.dims[attrs.axis]);
    EXPECT(s, scatter_elements, &attrs, x, picks, input(s, dtype, updates));
}

static void case_scatter_nd(sample *s) {
    kiln_dtype dtype = number_type(s);
    int64_t count = open_size(s, 0, 20), width = ONE_OF(s, 1, 5);
    kiln_scatter_attrs attrs = {0, (kiln_reduction)pick(s, KILN_REDUCE_NONE, KILN_REDUCE_MAX)};
    kiln_value *x = input(s, dtype, SHAPE(open_size(s, 3, 5), 4, width));
    kiln_value *picks = indices(s, SHAPE(count, 2), 3);
    EXPECT(s, scatter_nd, &attrs, x, picks, input(s, dtype, SHAPE(count, width)));
}

static void case_iota(sample *s) {
    EXPECT(s, iota, NULL, input_in(s, KILN_I64, (kiln_shape){0}, 100, 700));
}

const test_case movement_cases[] = {CASE(transpose),
                                    CASE(transpose_tiles),
                                    CASE(expand),
                                    CASE(slice),
                                    CASE(concat),
                                    CASE(in_place),
                                    CASE(pad),
                                    CASE(gather),
                                    CASE(gather_elements),
                                    CASE(gather_nd),
                                    CASE(scatter_elements),
                                    CASE(scatter_nd),
                                    CASE(iota),
                                    {NULL}};
