/* MatMul. */
#include "ops/evaluate.h"
#include "ops/rules.h"

static kiln_error *infer_matmul(const kiln_inference *in) {
    const kiln_matmul_attrs *attrs = in->attrs;
    const kiln_type *a = in->inputs[0], *b = in->inputs[1];
    KILN_REQUIRE(a->rank >= 2 && b->rank >= 2 &&
                     !kiln_dim_differ(a->dims[a->rank - 1 - attrs->transpose_a],
                                      b->dims[b->rank - 2 + attrs->transpose_b]),
                 "%s%s cannot be multiplied by %s%s", kiln_type_label(a).text,
                 attrs->transpose_a ? " transposed" : "", kiln_type_label(b).text,
                 attrs->transpose_b ? " transposed" : "");
    kiln_type *out = in->outputs, batch = kiln_tensor_type(b->dtype, b->dims, b->rank - 2);
    *out = kiln_tensor_type(a->dtype, a->dims, a->rank - 2);
    KILN_TRY_NOTE(kiln_type_broadcast(out, &batch), "the leading axes");
    out->dims[out->rank++] = a->dims[a->rank - 2 + attrs->transpose_a];
    out->dims[out->rank++] = b->dims[b->rank - 1 - attrs->transpose_b];
    return kiln_infer_product(in, &attrs->epilogue);
}

static int64_t depth_of(const kiln_call *call) {
    const kiln_shape *a = &call->inputs[0].shape;
    return a->dims[a->rank - 1 - ((const kiln_matmul_attrs *)call->attrs)->transpose_a];
}

static size_t matmul_scratch_size(const kiln_call *call) {
    const kiln_shape *out = &call->outputs->shape;
    return (size_t)(depth_of(call) + out->dims[out->rank - 1]) * sizeof(kiln_lane);
}

static kiln_error *run_matmul(const kiln_call *call) {
    const kiln_matmul_attrs *attrs = call->attrs;
    const kiln_view *a = &call->inputs[0], *b = &call->inputs[1];
    kiln_shape batch = call->outputs->shape;
    int rank = batch.rank;
    int64_t m = batch.dims[rank - 2], n = batch.dims[rank - 1], k = depth_of(call);
    const kiln_strides strides[] = {kiln_broadcast_strides(&a->shape, rank),
                                    kiln_broadcast_strides(&b->shape, rank)};
    kiln_lane *sums = call->scratch, *row = sums + n;
    kiln_walk walk;
    batch.rank -= 2;
    for (kiln_walk_begin(&walk, &batch, strides, 2, 1); kiln_walk_next(&walk);) {
        for (int64_t i = 0; i < m; i++) {
            kiln_lanes_load(a, walk.offsets[0] + (attrs->transpose_a ? i : i * k),
                            attrs->transpose_a ? m : 1, k, row);
            if (attrs->transpose_b) {
                for (int64_t j = 0; j < n; j++) {
                    sums[j] = kiln_lanes_dot(row, b, walk.offsets[1] + j * k, k);
                }
            } else {
                kiln_lanes_start(KILN_REDUCE_SUM, a->dtype, sums, n);
                for (int64_t j = 0; j < k; j++) {
                    kiln_lanes_add_scaled(sums, row[j], b, walk.offsets[1] + j * n, n);
                }
            }
            kiln_finish_product_row(call, &attrs->epilogue, walk.position * m + i, sums);
        }
    }
    return NULL;
}

static const kiln_attr_field matmul_fields[] = {
    KILN_ATTR(BOOL, kiln_matmul_attrs, transpose_a),
    KILN_ATTR(BOOL, kiln_matmul_attrs, transpose_b),
    KILN_ATTR(PROGRAM, kiln_matmul_attrs, epilogue),
};

const kiln_op_def kiln_op_matmul = {
    .id = KILN_OP_MATMUL,
    .name = "MatMul",
    .inputs = {.min = 2, .max = KILN_ANY_COUNT, .fixed = KILN_FIRST_EPILOGUE_INPUT},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_matmul_attrs, matmul_fields),
    .infer = infer_matmul,
    .scratch_size = matmul_scratch_size,
    .reference = run_matmul,
};
