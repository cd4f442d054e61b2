/* Matrix products and determinants. */
#include "import/onnx/expansions.h"

static kiln_value *import_matmul(kiln_onnx_call *c) {
    return kiln_emit_matmul(c->b, input(c, 0), input(c, 1));
}

static kiln_value *transposed_if(const kiln_onnx_call *c, const char *flag, kiln_value *x) {
    bool is_transposed = kiln_onnx_int(c, flag, 0) && rank_of(x) >= 2;
    return is_transposed ? kiln_emit_move_axis(c->b, x, -1, -2) : x;
}

kiln_value *kiln_onnx_gemm(const kiln_onnx_call *c, kiln_value *x, kiln_value *y,
                           kiln_value *bias) {
    kiln_builder *b = c->b;
    double alpha = kiln_onnx_float(c, "alpha", 1), beta = kiln_onnx_float(c, "beta", 1);
    x = transposed_if(c, "transA", x);
    kiln_value *result = kiln_emit_matmul(b, x, transposed_if(c, "transB", y));
    if (kiln_is_integer(x->type.dtype) && (alpha != 1 || beta != 1)) {
        result = kiln_emit_cast(b, result, KILN_F64);
    }
    result = scaled(b, result, alpha);
    if (bias && beta != 0) result = add(b, result, scaled(b, cast_like(b, bias, result), beta));
    return cast_like(b, result, x);
}

static kiln_value *import_gemm(kiln_onnx_call *c) {
    return kiln_onnx_gemm(c, input(c, 0), input(c, 1), input(c, 2));
}

static kiln_value *import_fused_matmul(kiln_onnx_call *c) {
    kiln_value *operands[2];
    for (int i = 0; i < 2; i++) {
        bool moves_batch = kiln_onnx_int(c, i ? "transBatchB" : "transBatchA", 0);
        operands[i] = moves_batch ? kiln_emit_move_axis(c->b, input(c, i), 0, -2) : input(c, i);
    }
    return kiln_onnx_gemm(c, operands[0], operands[1], NULL);
}

static kiln_value *import_einsum(kiln_onnx_call *c) {
    for (int i = 0; i < c->input_count; i++) {
        if (!input(c, i)) return KILN_ONNX_INVALID(c, "input %d is missing", i);
    }
    return kiln_emit_einsum(c->b, kiln_onnx_string(c, "equation", ""), c->inputs, c->input_count);
}

/* Multiplies by every group and picks afterwards, so that no weights are copied. */
static kiln_value *import_grouped_matmul(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, 2) || !kiln_onnx_check_rank(c, 1, 3, 3)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *all = kiln_emit_matmul(b, input(c, 0), transposed_if(c, "transB", input(c, 1)));
    all = add_optional(b, TRANSPOSE(b, all, 1, 0, 2), input(c, 3));
    kiln_gather_attrs per_row = {.axis = 1, .batch_dims = 1};
    return KILN_EMIT(b, &kiln_op_gather, &per_row, all, input(c, 2));
}

/* One step of Gaussian elimination with partial pivoting, on (column, matrices, determinants). */
static kiln_error *eliminate(kiln_builder *b, void *user, kiln_value *const *params,
                             kiln_value **out_results) {
    (void)user;
    kiln_value *k = params[0], *matrices = params[1], *rows = iota(b, dim_at(matrices, 1));
    kiln_value *sizes = kiln_emit_unary(b, KILN_FN_ABS, kiln_emit_gather(b, matrices, k, 2));
    sizes = where(b, at_most(b, k, rows), sizes, -1);
    kiln_value *best = KILN_EMIT(b, &kiln_op_arg_reduce, &(kiln_arg_reduce_attrs){1}, sizes);
    kiln_value *order = kiln_emit_select(b, equal(b, rows, best), k, rows);
    order = kiln_emit_select(b, equal(b, rows, k), best, order);
    matrices = KILN_EMIT(b, &kiln_op_gather, &((kiln_gather_attrs){1, 1}), matrices, order);

    kiln_value *column = kiln_emit_gather(b, matrices, k, 2);
    kiln_value *pivot = kiln_emit_gather(b, column, flatten(b, k), 1);
    kiln_value *factors = where(b, less(b, k, rows), divide(b, column, pivot), 0);
    factors = kiln_emit_select(b, equal_scalar(b, pivot, 0), scalar_like(b, pivot, 0), factors);
    kiln_value *pivot_row = kiln_emit_gather(b, matrices, flatten(b, k), 1);
    out_results[1] = sub(b, matrices, mul(b, kiln_emit_unsqueeze(b, factors, 2), pivot_row));
    kiln_value *sign = where(b, equal(b, best, k), scalar_like(b, pivot, 1), -1);
    out_results[2] = mul(b, params[2], mul(b, pivot, sign));
    return NULL;
}

static kiln_value *import_det(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, KILN_MAX_RANK)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *initial[2];
    kiln_dim count = dims_between(x, 0, rank_of(x) - 2), size = dim_at(x, -1);
    initial[0] = RESHAPE(b, widened(b, x), count, size, size);
    initial[1] = EXPAND(b, scalar_like(b, initial[0], 1), count, kiln_dim_of(1));
    kiln_onnx_fold fold = {kiln_emit_dim(b, size), NULL, initial, 2, 0, eliminate};
    kiln_value **results = kiln_onnx_emit_fold(c, &fold);
    if (!results) return failed(c);
    return cast_like(b, kiln_emit_reshape(b, results[1], x->type.dims, rank_of(x) - 2), x);
}

const kiln_onnx_rule kiln_onnx_matrix_rules[] = {
    {"Det", import_det, 1},
    {"Einsum", import_einsum, 1},
    {"Gemm", import_gemm, 2},
    {"GroupedMatMul", import_grouped_matmul, 3},
    {"MatMul", import_matmul, 2},
    {"com.microsoft.FusedMatMul", import_fused_matmul, 2},
    {0},
};
