/* Reshape, Bitcast, Transpose and Expand. */
#include <string.h>

#include "ops/rules.h"
#include "ops/walk.h"

/* With `skip_zeroes`, sizes of 0 are left out. `skipped` is an axis to leave out, or -1. */
static kiln_dim product_without(const kiln_type *type, int skipped, bool skip_zeroes) {
    kiln_dim product = kiln_dim_of(1);
    for (int i = 0; i < type->rank; i++) {
        if (i == skipped || (skip_zeroes && kiln_dim_is(type->dims[i], 0))) continue;
        product = kiln_dim_mul(product, type->dims[i]);
    }
    return product;
}

static kiln_error *infer_reshape(const kiln_inference *in) {
    const kiln_type *x = in->inputs[0];
    kiln_type *out = in->outputs;
    out->dtype = x->dtype;
    KILN_TRY(kiln_infer_vector(in->inputs[1], "the shape", KILN_MAX_RANK, out->dims, &out->rank));
    const kiln_type asked = *out;
    int open = -1, unknown_count = 0;
    for (int i = 0; i < out->rank; i++) {
        unknown_count += kiln_dim_is_unknown(out->dims[i]);
        if (kiln_dim_is(out->dims[i], -1)) {
            KILN_REQUIRE(open < 0, "the shape has more than one -1");
            open = i;
        } else {
            KILN_TRY(kiln_expect_size(out->dims[i], "a size"));
        }
    }
    if (unknown_count) {
        if (open >= 0) out->dims[open] = kiln_dim_unknown();
        return NULL;
    }
    if (open >= 0) {
        bool is_empty = kiln_dim_is(product_without(out, open, false), 0);
        out->dims[open] = kiln_dim_floor_div(product_without(x, -1, is_empty),
                                             product_without(out, open, is_empty));
    }
    kiln_dim count = product_without(x, -1, false), new_count = product_without(out, -1, false);
    bool overflowed = kiln_type_is_static(&asked, NULL) && kiln_dim_is_constant(count) &&
                      kiln_dim_is_unknown(new_count);
    KILN_REQUIRE(!overflowed && !kiln_dim_differ(count, new_count), "%s cannot be reshaped to %s",
                 kiln_type_label(x).text, kiln_type_label(&asked).text);
    return NULL;
}

static kiln_error *copy_bytes(const kiln_call *call) {
    memcpy(call->outputs->data, call->inputs->data, kiln_view_size(call->outputs));
    return NULL;
}

static void reshape_contents(const kiln_inference *in, kiln_dim *out) {
    int64_t count = kiln_type_count(in->outputs);
    if (kiln_type_count(in->inputs[0]) != count) return;
    for (int64_t i = 0; i < count; i++) out[i] = kiln_type_element(in->inputs[0], i);
}

const kiln_op_def kiln_op_reshape = {
    .id = KILN_OP_RESHAPE,
    .name = "Reshape",
    .inputs = {.min = 2, .max = 2},
    .output_count = 1,
    .traits = KILN_TRAIT_VIEW,
    .planned_inputs = 1 << 1,
    .infer = infer_reshape,
    .contents = reshape_contents,
    .reference = copy_bytes,
};

static kiln_error *infer_bitcast(const kiln_inference *in) {
    kiln_dtype from = in->inputs[0]->dtype, to = ((const kiln_bitcast_attrs *)in->attrs)->to;
    KILN_REQUIRE(kiln_dtype_size(from) == kiln_dtype_size(to) && (to != KILN_BOOL || from == to),
                 "the bytes of %s cannot be read as %s", kiln_dtype_name(from),
                 kiln_dtype_name(to));
    *in->outputs = kiln_type_like(in->inputs[0], to);
    return NULL;
}

static const kiln_attr_field bitcast_fields[] = {KILN_ATTR_DTYPE(kiln_bitcast_attrs, to)};

const kiln_op_def kiln_op_bitcast = {
    .id = KILN_OP_BITCAST,
    .name = "Bitcast",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_bitcast_attrs, bitcast_fields),
    .traits = KILN_TRAIT_VIEW,
    .infer = infer_bitcast,
    .reference = copy_bytes,
};

static kiln_error *infer_transpose(const kiln_inference *in) {
    const kiln_ints *perm = &((const kiln_transpose_attrs *)in->attrs)->perm;
    const kiln_type *x = in->inputs[0];
    KILN_REQUIRE(perm->count == x->rank, "the permutation has %d axes, but the input is %s",
                 perm->count, kiln_type_label(x).text);
    KILN_TRY(kiln_expect_axes(perm, x, false));
    *in->outputs = kiln_type_like(x, x->dtype);
    for (int i = 0; i < x->rank; i++) in->outputs->dims[i] = x->dims[perm->at[i]];
    return NULL;
}

static kiln_error *run_transpose(const kiln_call *call) {
    const kiln_ints *perm = &((const kiln_transpose_attrs *)call->attrs)->perm;
    kiln_strides dense = kiln_dense_strides(&call->inputs->shape), strides = {{0}};
    for (int i = 0; i < perm->count; i++) strides.at[i] = dense.at[perm->at[i]];
    kiln_copy_strided(call->outputs, call->inputs->data, 0, &strides);
    return NULL;
}

static void transpose_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_contents_by_moving(in, run_transpose, 1, out);
}

static const kiln_attr_field transpose_fields[] = {KILN_ATTR_AXES(kiln_transpose_attrs, perm)};

const kiln_op_def kiln_op_transpose = {
    .id = KILN_OP_TRANSPOSE,
    .name = "Transpose",
    .inputs = {.min = 1, .max = 1},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_transpose_attrs, transpose_fields),
    .traits = KILN_TRAIT_REORDERS,
    .infer = infer_transpose,
    .contents = transpose_contents,
    .reference = run_transpose,
};

static kiln_error *infer_expand(const kiln_inference *in) {
    kiln_type target = {.dtype = in->inputs[0]->dtype};
    KILN_TRY(
        kiln_infer_vector(in->inputs[1], "the shape", KILN_MAX_RANK, target.dims, &target.rank));
    for (int i = 0; i < target.rank; i++) KILN_TRY(kiln_expect_size(target.dims[i], "a size"));
    *in->outputs = kiln_type_like(in->inputs[0], target.dtype);
    return kiln_type_broadcast(in->outputs, &target);
}

static kiln_error *run_expand(const kiln_call *call) {
    kiln_strides strides = kiln_broadcast_strides(&call->inputs->shape, call->outputs->shape.rank);
    kiln_copy_strided(call->outputs, call->inputs->data, 0, &strides);
    return NULL;
}

static void expand_contents(const kiln_inference *in, kiln_dim *out) {
    kiln_inference without_shape = *in;
    without_shape.input_count = 1;
    kiln_contents_by_moving(&without_shape, run_expand, 1, out);
}

const kiln_op_def kiln_op_expand = {
    .id = KILN_OP_EXPAND,
    .name = "Expand",
    .inputs = {.min = 2, .max = 2},
    .output_count = 1,
    .planned_inputs = 1 << 1,
    .infer = infer_expand,
    .contents = expand_contents,
    .reference = run_expand,
};
