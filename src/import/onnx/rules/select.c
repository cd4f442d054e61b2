/* Operators that pick elements by their values. */
#include "import/formulas.h"
#include "import/onnx/rule.h"

static kiln_value *import_top_k(kiln_onnx_call *c) {
    kiln_value *x = input(c, 0), *k = input(c, 1);
    k = k ? as_scalar(c->b, k) : kiln_emit_int(c->b, kiln_onnx_int(c, "k", -1));
    kiln_top_k_attrs attrs = {kiln_onnx_axis(c, "axis", -1, rank_of(x)),
                              !kiln_onnx_int(c, "largest", 1)};
    kiln_value *best[2];
    kiln_emit_node(c->b, &kiln_op_top_k, &attrs, (kiln_value *[]){x, k}, 2, best);
    set_output(c, 1, best[1]);
    return best[0];
}

static kiln_value *import_non_zero(kiln_onnx_call *c) {
    kiln_value *x = rank_of(input(c, 0)) ? input(c, 0) : flatten(c->b, input(c, 0));
    return TRANSPOSE(c->b, kiln_emit_argwhere(c->b, x), 1, 0);
}

static kiln_value *import_compress(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x =
        kiln_onnx_attr(c, "axis", KILN_ONNX_INT) ? input(c, 0) : flatten(b, input(c, 0));
    int axis = kiln_onnx_axis(c, "axis", 0, rank_of(x));
    kiln_value *kept =
        kiln_emit_slice(b, flatten(b, input(c, 1)), 0, kiln_dim_of(0), dim_at(x, axis));
    return kiln_emit_gather(b, x, true_positions(b, kept), axis);
}

/* For each slice along `axis`, how many others come before it in dictionary order. */
static kiln_value *slice_ranks(kiln_builder *b, kiln_value *x, int axis) {
    x = kiln_emit_move_axis(b, x, axis, 0);
    kiln_value *rows = RESHAPE(b, x, dim_at(x, 0), dims_between(x, 1, rank_of(x)));
    kiln_value *each = kiln_emit_unsqueeze(b, rows, 1);
    kiln_value *differs = as_int64(b, kiln_emit_binary(b, KILN_FN_NOT_EQUAL, rows, each));
    kiln_value *is_deciding = equal_scalar(b, running_sum(b, differs, 2, true), 0);
    kiln_value *precedes = as_int64(b, both(b, is_deciding, less(b, rows, each)));
    return kiln_emit_reduce(b, KILN_REDUCE_SUM, precedes, &(kiln_ints){2, {1, 2}}, false);
}

static kiln_value *import_unique(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x =
        kiln_onnx_attr(c, "axis", KILN_ONNX_INT) ? input(c, 0) : flatten(b, input(c, 0));
    int axis = kiln_onnx_axis(c, "axis", 0, rank_of(x));
    kiln_value *keys = rank_of(x) == 1 ? x : slice_ranks(b, x, axis);
    kiln_groups groups = kiln_emit_groups(b, keys, kiln_onnx_int(c, "sorted", 1));
    set_output(c, 1, groups.firsts);
    set_output(c, 2, groups.ids);
    set_output(c, 3, groups.sizes);
    return kiln_emit_gather(b, x, groups.firsts, axis);
}

static kiln_value *corners_of(kiln_builder *b, kiln_value *boxes) {
    kiln_value *centres = chunk(b, boxes, 2, 0, kiln_dim_of(2));
    kiln_value *halves = mul_scalar(b, chunk(b, boxes, 2, 1, kiln_dim_of(2)), 0.5);
    kiln_value *low = sub(b, centres, halves);
    return CONCAT(b, 2, low, add(b, centres, halves));
}

static kiln_value *scalar_input(const kiln_onnx_call *c, int index, kiln_dtype dtype) {
    if (!input(c, index)) return kiln_emit_scalar(c->b, dtype, 0);
    return as_scalar(c->b, kiln_emit_cast(c->b, input(c, index), dtype));
}

static kiln_value *import_nms(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 3, 3) || !kiln_onnx_check_rank(c, 1, 3, 3)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *boxes = input(c, 0), *operands[5], *found[3];
    if (kiln_onnx_int(c, "center_point_box", 0)) boxes = corners_of(b, boxes);
    operands[0] = kiln_emit_unsqueeze(b, boxes, 2);
    operands[1] = TRANSPOSE(b, input(c, 1), 0, 2, 1);
    operands[2] = scalar_input(c, 2, KILN_I64);
    operands[3] = scalar_input(c, 3, KILN_F32);
    operands[4] = input(c, 4) ? scalar_input(c, 4, KILN_F32) : NULL;
    kiln_emit_node(b, &kiln_op_nms, NULL, operands, 5, found);

    kiln_value *counts = kiln_emit_unsqueeze(b, found[2], 2);
    kiln_value *places = kiln_emit_argwhere(b, less(b, iota(b, dim_at(found[0], 2)), counts));
    kiln_value *picks = KILN_EMIT(b, &kiln_op_gather_nd, NULL, found[0], places);
    kiln_value *image_and_class = chunk(b, places, 1, 0, kiln_dim_of(2));
    return CONCAT(b, 1, image_and_class, kiln_emit_unsqueeze(b, picks, 1));
}

const kiln_onnx_rule kiln_onnx_select_rules[] = {
    {"Compress", import_compress, 2}, {"NonMaxSuppression", import_nms, 2},
    {"NonZero", import_non_zero, 1},  {"TopK", import_top_k, 1},
    {"Unique", import_unique, 1},     {0},
};
