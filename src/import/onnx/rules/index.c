/* The gather and scatter families. */
#include "import/formulas.h"
#include "import/onnx/rule.h"

static kiln_value *import_gather(kiln_onnx_call *c) {
    int axis = kiln_onnx_axis(c, "axis", 0, rank_of(input(c, 0)));
    return kiln_emit_gather(c->b, input(c, 0), input(c, 1), axis);
}

static kiln_value *import_gather_elements(kiln_onnx_call *c) {
    int axis = kiln_onnx_axis(c, "axis", 0, rank_of(input(c, 0)));
    return gather_elements(c->b, input(c, 0), input(c, 1), axis);
}

static kiln_value *import_gather_nd(kiln_onnx_call *c) {
    kiln_gather_nd_attrs attrs = {kiln_onnx_axis(c, "batch_dims", 0, rank_of(input(c, 0)))};
    return KILN_EMIT(c->b, &kiln_op_gather_nd, &attrs, input(c, 0), input(c, 1));
}

enum { BY_ELEMENT, BY_COORDINATES };

static kiln_value *import_scatter(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *indices = input(c, 1), *updates = input(c, 2);
    const kiln_op_def *op =
        c->variant == BY_ELEMENT ? &kiln_op_scatter_elements : &kiln_op_scatter_nd;
    kiln_scatter_attrs attrs = {
        .axis = c->variant == BY_ELEMENT ? kiln_onnx_axis(c, "axis", 0, rank_of(x)) : 0,
        .reduction = KILN_ONNX_CHOICE(c, "reduction", "none", "add", "mul", "min", "max", "mean")};
    if (attrs.reduction != KILN_REDUCE_MEAN) return KILN_EMIT(b, op, &attrs, x, indices, updates);

    attrs.reduction = KILN_REDUCE_SUM;
    if (kiln_is_float(x->type.dtype)) x = widened(b, x);
    if (kiln_is_integer(x->type.dtype) && x->type.dtype != KILN_U64) x = as_int64(b, x);
    kiln_value *sums = KILN_EMIT(b, op, &attrs, x, indices, cast_like(b, updates, x));
    kiln_value *one = scalar_like(b, x, 1), *ones = expand_like(b, one, x);
    kiln_value *counts = KILN_EMIT(b, op, &attrs, ones, indices, expand_like(b, one, updates));
    kiln_fn quotient = kiln_is_float(x->type.dtype) ? KILN_FN_DIV : KILN_FN_FLOOR_DIV;
    return cast_like(b, kiln_emit_binary(b, quotient, sums, counts), input(c, 0));
}

static kiln_value *import_reverse_sequence(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, KILN_MAX_RANK)) return failed(c);
    int time = kiln_onnx_axis(c, "time_axis", 0, 2), batch = kiln_onnx_axis(c, "batch_axis", 1, 2);
    return kiln_emit_reverse_sequence(c->b, input(c, 0), input(c, 1), time, batch);
}

static kiln_value *import_tensor_scatter(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *cache = input(c, 0), *update = input(c, 1);
    int rank = rank_of(cache), axis = kiln_onnx_axis(c, "axis", -2, rank);
    kiln_value *places = along_axis(b, iota(b, dim_at(update, axis)), axis, rank);
    if (input(c, 2)) places = add(b, places, along_axis(b, input(c, 2), 0, rank));
    if (KILN_ONNX_CHOICE(c, "mode", "linear", "circular")) {
        places = modulo(b, places, kiln_emit_dim(b, dim_at(cache, axis)));
    }
    places = expand_like(b, places, update);
    return scatter_elements(b, cache, places, update, axis, KILN_REDUCE_NONE);
}

const kiln_onnx_rule kiln_onnx_index_rules[] = {
    {"Gather", import_gather, 2},
    {"GatherElements", import_gather_elements, 2},
    {"GatherND", import_gather_nd, 2},
    {"ReverseSequence", import_reverse_sequence, 2},
    {"Scatter", import_scatter, 3, BY_ELEMENT},
    {"ScatterElements", import_scatter, 3, BY_ELEMENT},
    {"ScatterND", import_scatter, 3, BY_COORDINATES},
    {"TensorScatter", import_tensor_scatter, 2},
    {0},
};
