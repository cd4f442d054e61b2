/* Gathering, scattering and masks. */
#include "import/formulas.h"
#include "import/tf/rules/rules.h"

static kiln_value *as_indices(kiln_tf_call *c, kiln_value *x) {
    return x->type.dtype == KILN_I32 ? x : kiln_emit_cast(c->b, x, KILN_I64);
}

/* Kiln fails a run at an index past the end, and counts a negative one from the end. */
static kiln_value *as_coordinates(kiln_tf_call *c, kiln_value *x) {
    if (!attr_is(c, "bad_indices_policy", "IGNORE")) return as_indices(c, x);
    return kiln_tf_fail(c, KILN_UNSUPPORTED,
                        "bad_indices_policy 'IGNORE' is not supported; mask the indices instead");
}

static kiln_value *gather(kiln_tf_call *c) {
    kiln_value *x = c->in[0], *indices = as_indices(c, c->in[1]);
    int64_t batch_dims = int_attr(c, "batch_dims", 0);
    if (batch_dims < 0) batch_dims += indices->type.rank;
    kiln_gather_attrs attrs = {.batch_dims = kiln_emit_axis(c->b, batch_dims, x->type.rank)};
    attrs.axis = c->count > 2 ? kiln_tf_input_axis(c, 2, x->type.rank) : 0;
    if (attrs.axis == 0) attrs.axis = attrs.batch_dims;
    return KILN_EMIT(c->b, &kiln_op_gather, &attrs, x, indices);
}

static kiln_value *gather_nd(kiln_tf_call *c) {
    return KILN_EMIT(c->b, &kiln_op_gather_nd, NULL, c->in[0], as_coordinates(c, c->in[1]));
}

static kiln_value *scatter_into(kiln_tf_call *c, kiln_reduction reduction, kiln_value *x,
                                kiln_value *indices, kiln_value *updates) {
    if (indices->type.rank == 1 && updates->type.rank == x->type.rank)
        indices = kiln_emit_unsqueeze(c->b, indices, 1);
    if (x->type.dtype == KILN_BOOL && reduction == KILN_REDUCE_SUM) reduction = KILN_REDUCE_MAX;
    return KILN_EMIT(c->b, &kiln_op_scatter_nd, &(kiln_scatter_attrs){.reduction = reduction}, x,
                     as_coordinates(c, indices), updates);
}

static kiln_value *scatter_nd(kiln_tf_call *c) {
    kiln_value *zeroes =
        KILN_EMIT(c->b, &kiln_op_expand, NULL, scalar_like(c, c->in[1], 0), c->in[2]);
    return scatter_into(c, KILN_REDUCE_SUM, zeroes, c->in[0], c->in[1]);
}

static kiln_value *tensor_scatter(kiln_tf_call *c) {
    return scatter_into(c, (kiln_reduction)c->variant, c->in[0], c->in[1], c->in[2]);
}

static kiln_value *tensor_scatter_sub(kiln_tf_call *c) {
    return scatter_into(c, KILN_REDUCE_SUM, c->in[0], c->in[1], UNARY(NEG, c->in[2]));
}

static kiln_value *sparse_to_dense(kiln_tf_call *c) {
    kiln_value *indices = kiln_tf_place(c, c->in[0], 0, 2);
    kiln_value *dense = KILN_EMIT(c->b, &kiln_op_expand, NULL, c->in[3], c->in[1]);
    return scatter_into(c, KILN_REDUCE_NONE, dense, indices,
                        kiln_emit_expand(c->b, c->in[2], indices->type.dims, 1));
}

static kiln_value *invert_permutation(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    kiln_value *positions = kiln_emit_cast(c->b, kiln_tf_iota(c, x->type.dims[0]), x->type.dtype);
    return scatter_into(c, KILN_REDUCE_NONE, x, x, positions);
}

static kiln_value *one_hot(kiln_tf_call *c) {
    int rank = c->in[0]->type.rank + 1, axis = kiln_emit_axis(c->b, int_attr(c, "axis", -1), rank);
    kiln_value *classes = KILN_EMIT(c->b, &kiln_op_iota, NULL, kiln_tf_index(c, c->in[1]));
    kiln_value *indices = kiln_emit_unsqueeze(c->b, kiln_emit_cast(c->b, c->in[0], KILN_I64), axis);
    return kiln_emit_select(c->b, BINARY(EQUAL, indices, kiln_tf_place(c, classes, axis, rank)),
                            c->in[2], c->in[3]);
}

static kiln_value *where(kiln_tf_call *c) {
    return kiln_emit_argwhere(c->b, c->in[0]);
}

static kiln_value *within(kiln_tf_call *c, kiln_value *distance, kiln_value *limit) {
    limit = kiln_tf_index(c, limit);
    return BINARY(OR, WITH_SCALAR(LESS, limit, 0), BINARY(LESS_EQUAL, distance, limit));
}

static kiln_value *matrix_band_part(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    if (!kiln_tf_has_rank(c, x, 2, KILN_MAX_RANK)) return NULL;
    kiln_value *offsets = kiln_emit_diagonal_numbers(c->b, x->type.dims[x->type.rank - 2],
                                                     x->type.dims[x->type.rank - 1]);
    kiln_value *in_band =
        BINARY(AND, within(c, UNARY(NEG, offsets), c->in[1]), within(c, offsets, c->in[2]));
    return kiln_emit_select(c->b, in_band, x, scalar_like(c, x, 0));
}

static bool is_main_diagonal(kiln_tf_call *c, int index) {
    kiln_ints k = index < c->count ? kiln_tf_input_ints(c, index) : (kiln_ints){0};
    if (k.at[0] || k.at[1])
        kiln_tf_fail(c, KILN_UNSUPPORTED, "only the main diagonal is supported");
    return !c->b->error;
}

static kiln_value *matrix_diag(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    if (!kiln_tf_has_rank(c, x, 1, KILN_MAX_RANK - 1) || !is_main_diagonal(c, 1)) return NULL;
    if (c->count > 4 && (kiln_tf_input_int(c, 2) != -1 || kiln_tf_input_int(c, 3) != -1)) {
        return kiln_tf_fail(c, KILN_UNSUPPORTED, "num_rows and num_cols are not supported");
    }
    kiln_dim size = x->type.dims[x->type.rank - 1];
    return kiln_emit_select(
        c->b, WITH_SCALAR(EQUAL, kiln_emit_diagonal_numbers(c->b, size, size), 0),
        kiln_emit_unsqueeze(c->b, x, -1), c->count > 4 ? c->in[4] : scalar_like(c, x, 0));
}

static kiln_value *matrix_diag_part(kiln_tf_call *c) {
    kiln_type type = c->in[0]->type;
    if (!kiln_tf_has_rank(c, c->in[0], 2, KILN_MAX_RANK) || !is_main_diagonal(c, 1)) return NULL;
    kiln_dim rows = type.dims[type.rank - 2], columns = type.dims[type.rank - 1];
    type.dims[type.rank - 2] = kiln_dim_mul(rows, columns);
    kiln_value *stride = kiln_emit_dim(c->b, kiln_dim_add(columns, kiln_dim_of(1)));
    kiln_value *positions = BINARY(MUL, kiln_tf_iota(c, kiln_dim_min(rows, columns)), stride);
    return kiln_emit_gather(c->b, kiln_emit_reshape(c->b, c->in[0], type.dims, type.rank - 1),
                            positions, -1);
}

const kiln_tf_rule kiln_tf_index_rules[] = {
    {"Gather", 2, gather},
    {"GatherV2", 3, gather},
    {"ResourceGather", 2, gather},
    {"GatherNd", 2, gather_nd},
    {"ResourceGatherNd", 2, gather_nd},
    {"ScatterNd", 3, scatter_nd},
    {"TensorScatterUpdate", 3, tensor_scatter, KILN_REDUCE_NONE},
    {"TensorScatterAdd", 3, tensor_scatter, KILN_REDUCE_SUM},
    {"TensorScatterMin", 3, tensor_scatter, KILN_REDUCE_MIN},
    {"TensorScatterMax", 3, tensor_scatter, KILN_REDUCE_MAX},
    {"TensorScatterSub", 3, tensor_scatter_sub},
    {"SparseToDense", 4, sparse_to_dense},
    {"InvertPermutation", 1, invert_permutation},
    {"OneHot", 4, one_hot},
    {"Where", 1, where},
    {"MatrixBandPart", 3, matrix_band_part},
    {"MatrixDiag", 1, matrix_diag},
    {"MatrixDiagV2", 5, matrix_diag},
    {"MatrixDiagV3", 5, matrix_diag},
    {"MatrixDiagPart", 1, matrix_diag_part},
    {"MatrixDiagPartV2", 3, matrix_diag_part},
    {"MatrixDiagPartV3", 3, matrix_diag_part},
    {NULL},
};
