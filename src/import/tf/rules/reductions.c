/* Reductions and matrix products. */
#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

static kiln_value *reduce_value(kiln_tf_call *c, kiln_reduction reduction, kiln_value *x) {
    kiln_ints axes = kiln_tf_input_ints(c, 1);
    if (x->type.rank == 0) return x;
    return kiln_emit_reduce(c->b, reduction, x, &axes, int_attr(c, "keep_dims", 0));
}

static kiln_value *reduce(kiln_tf_call *c) {
    return reduce_value(c, (kiln_reduction)c->variant, c->in[0]);
}

static kiln_value *euclidean_norm(kiln_tf_call *c) {
    return UNARY(SQRT, reduce_value(c, KILN_REDUCE_SUM, BINARY(MUL, c->in[0], c->in[0])));
}

static kiln_value *l2_loss(kiln_tf_call *c) {
    kiln_value *x = kiln_tf_flatten(c, c->in[0]);
    return WITH_SCALAR(DIV, kiln_tf_reduce(c, KILN_REDUCE_SUM, BINARY(MUL, x, x), 0, false), 2);
}

static kiln_value *arg_reduce(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    if (x->type.dtype == KILN_BOOL) x = kiln_emit_cast(c->b, x, KILN_I32);
    kiln_arg_reduce_attrs attrs = {kiln_tf_input_axis(c, 1, x->type.rank),
                                   c->variant == KILN_REDUCE_MIN};
    kiln_value *index =
        kiln_emit_squeeze(c->b, KILN_EMIT(c->b, &kiln_op_arg_reduce, &attrs, x), attrs.axis);
    return kiln_emit_cast(c->b, index, kiln_tf_type(c, "output_type", KILN_I64));
}

static kiln_value *cumulate(kiln_tf_call *c) {
    kiln_cumulate_attrs attrs = {(kiln_reduction)c->variant,
                                 kiln_tf_input_axis(c, 1, c->in[0]->type.rank),
                                 int_attr(c, "exclusive", 0), int_attr(c, "reverse", 0)};
    return KILN_EMIT(c->b, &kiln_op_cumulate, &attrs, c->in[0]);
}

static kiln_value *softmax_of(kiln_tf_call *c, kiln_value *x, bool log) {
    kiln_softmax_attrs attrs = {kiln_emit_axis(c->b, -1, x->type.rank), log};
    return KILN_EMIT(c->b, &kiln_op_softmax, &attrs, x);
}

static kiln_value *softmax(kiln_tf_call *c) {
    return softmax_of(c, c->in[0], c->variant);
}

static kiln_value *cross_entropy(kiln_tf_call *c) {
    kiln_value *terms = BINARY(MUL, c->in[1], softmax_of(c, c->in[0], true));
    return UNARY(NEG, kiln_tf_reduce(c, KILN_REDUCE_SUM, terms, -1, false));
}

static kiln_value *sparse_cross_entropy(kiln_tf_call *c) {
    kiln_gather_attrs attrs = {.axis = 1, .batch_dims = 1};
    return UNARY(NEG,
                 KILN_EMIT(c->b, &kiln_op_gather, &attrs, softmax_of(c, c->in[0], true), c->in[1]));
}

static kiln_value *matmul(kiln_tf_call *c) {
    kiln_matmul_attrs attrs = {int_attr(c, "transpose_a", 0) || int_attr(c, "adj_x", 0),
                               int_attr(c, "transpose_b", 0) || int_attr(c, "adj_y", 0)};
    kiln_dtype dtype = kiln_tf_type(c, "Tout", c->in[0]->type.dtype);
    return KILN_EMIT(c->b, &kiln_op_matmul, &attrs, kiln_emit_cast(c->b, c->in[0], dtype),
                     kiln_emit_cast(c->b, c->in[1], dtype));
}

static kiln_value *einsum(kiln_tf_call *c) {
    const char *equation =
        kiln_tf_string(c->im->arena, kiln_tf_attr(c->node->proto, "equation", KILN_TF_ATTR_STRING));
    if (!equation) return kiln_builder_fail(c->b, kiln_out_of_memory());
    return kiln_emit_einsum(c->b, equation, c->in, c->count);
}

static kiln_value *cross(kiln_tf_call *c) {
    kiln_value *next = kiln_emit_ints(c->b, (int64_t[]){1, 2, 0}, 3),
               *previous = kiln_emit_ints(c->b, (int64_t[]){2, 0, 1}, 3);
    kiln_value *x = c->in[0], *y = c->in[1];
    return BINARY(
        SUB,
        BINARY(MUL, kiln_emit_gather(c->b, x, next, -1), kiln_emit_gather(c->b, y, previous, -1)),
        BINARY(MUL, kiln_emit_gather(c->b, x, previous, -1), kiln_emit_gather(c->b, y, next, -1)));
}

const kiln_tf_rule kiln_tf_reduction_rules[] = {
    {"Sum", 2, reduce, KILN_REDUCE_SUM},
    {"Prod", 2, reduce, KILN_REDUCE_PRODUCT},
    {"Mean", 2, reduce, KILN_REDUCE_MEAN},
    {"Min", 2, reduce, KILN_REDUCE_MIN},
    {"Max", 2, reduce, KILN_REDUCE_MAX},
    {"All", 2, reduce, KILN_REDUCE_MIN},
    {"Any", 2, reduce, KILN_REDUCE_MAX},
    {"EuclideanNorm", 2, euclidean_norm},
    {"L2Loss", 1, l2_loss},
    {"ArgMin", 2, arg_reduce, KILN_REDUCE_MIN},
    {"ArgMax", 2, arg_reduce, KILN_REDUCE_MAX},
    {"Cumsum", 2, cumulate, KILN_REDUCE_SUM},
    {"Cumprod", 2, cumulate, KILN_REDUCE_PRODUCT},
    {"Softmax", 1, softmax, false},
    {"LogSoftmax", 1, softmax, true},
    {"SoftmaxCrossEntropyWithLogits", 2, cross_entropy, .outputs = "loss backprop"},
    {"SparseSoftmaxCrossEntropyWithLogits", 2, sparse_cross_entropy, .outputs = "loss backprop"},
    {"MatMul", 2, matmul},
    {"BatchMatMul", 2, matmul},
    {"BatchMatMulV2", 2, matmul},
    {"BatchMatMulV3", 2, matmul},
    {"Einsum", 1, einsum},
    {"Cross", 2, cross},
    {NULL},
};
