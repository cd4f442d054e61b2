#include "passes/permute.h"

#include <string.h>

#include "passes/axes.h"
#include "passes/match.h"

bool kiln_can_permute(const kiln_node *node) {
    if (node->output_count != 1 || node->outputs[0]->type.rank < 2) return false;
    switch (node->op->id) {
    case KILN_OP_ELEMENTWISE:
    case KILN_OP_CONCAT:
    case KILN_OP_SLICE:
    case KILN_OP_PAD:
    case KILN_OP_REDUCE:
    case KILN_OP_ARG_REDUCE:
    case KILN_OP_CUMULATE:
    case KILN_OP_SOFTMAX:
    case KILN_OP_NORM:
    case KILN_OP_RESIZE: return true;
    case KILN_OP_EXPAND:
        return kiln_type_count(&node->inputs[1]->type) == node->outputs[0]->type.rank;
    case KILN_OP_GATHER:
        return node->inputs[1]->type.rank == 1 && !kiln_is_constant(node->inputs[0]) &&
               ((const kiln_gather_attrs *)node->attrs)->batch_dims == 0;
    case KILN_OP_MATMUL:
        return node->inputs[1]->type.rank == 2 && node->inputs[0]->type.rank > 2 &&
               !((const kiln_matmul_attrs *)node->attrs)->transpose_a;
    default: return false;
    }
}

bool kiln_input_follows_layout(const kiln_node *node, int index) {
    int id = node->op->id;
    return node->inputs[index] &&
           (index == 0 || id == KILN_OP_ELEMENTWISE || id == KILN_OP_CONCAT || id == KILN_OP_NORM);
}

/* The attributes of every operator that names axes. */
typedef union axis_attrs {
    kiln_axis_attrs concat;
    kiln_slice_attrs slice;
    kiln_gather_attrs gather;
    kiln_reduce_attrs reduce;
    kiln_arg_reduce_attrs arg_reduce;
    kiln_cumulate_attrs cumulate;
    kiln_softmax_attrs softmax;
    kiln_norm_attrs norm;
    kiln_resize_attrs resize;
} axis_attrs;

static void move_axis(int32_t *axis, const kiln_ints *places) {
    *axis = (int32_t)places->at[*axis];
}

static void move_axes(kiln_ints *axes, const kiln_ints *places) {
    for (int i = 0; i < axes->count; i++) axes->at[i] = places->at[axes->at[i]];
}

static void move_ascending_axes(kiln_ints *axes, const kiln_ints *places) {
    unsigned set = 0;
    for (int i = 0; i < axes->count; i++) set |= 1U << places->at[axes->at[i]];
    for (int axis = 0, count = 0; axis < places->count; axis++) {
        if (set >> axis & 1) axes->at[count++] = axis;
    }
}

/* Axis i goes to places[i]. The result is the node's own attributes or `copy`. */
static const void *moved_attrs(const kiln_node *node, const kiln_ints *places, axis_attrs *copy) {
    if (node->op->attrs.struct_size > sizeof *copy || !node->op->attrs.struct_size) {
        return node->attrs;
    }
    memcpy(copy, node->attrs, node->op->attrs.struct_size);
    switch (node->op->id) {
    case KILN_OP_CONCAT: move_axis(&copy->concat.axis, places); break;
    case KILN_OP_GATHER: move_axis(&copy->gather.axis, places); break;
    case KILN_OP_ARG_REDUCE: move_axis(&copy->arg_reduce.axis, places); break;
    case KILN_OP_CUMULATE: move_axis(&copy->cumulate.axis, places); break;
    case KILN_OP_SOFTMAX: move_axis(&copy->softmax.axis, places); break;
    case KILN_OP_SLICE: move_axes(&copy->slice.axes, places); break;
    case KILN_OP_RESIZE: move_axes(&copy->resize.axes, places); break;
    case KILN_OP_REDUCE: move_ascending_axes(&copy->reduce.axes, places); break;
    case KILN_OP_NORM: move_ascending_axes(&copy->norm.axes, places); break;
    default: return node->attrs;
    }
    return copy;
}

/* Reorders a vector that has `runs` runs of one element for each axis. */
static kiln_value *permute_vector(kiln_builder *b, kiln_value *vector, const kiln_ints *perm,
                                  int runs) {
    int64_t order[2 * KILN_MAX_RANK];
    for (int i = 0; i < runs * perm->count; i++) {
        order[i] = i - i % perm->count + perm->at[i % perm->count];
    }
    return kiln_emit_gather(b, vector, kiln_emit_ints(b, order, runs * perm->count), 0);
}

static kiln_value *permute_operand(kiln_builder *b, kiln_value *x, const kiln_ints *perm) {
    if (x->type.rank == 0) return x;
    x = kiln_emit_with_rank(b, x, perm->count);
    if (kiln_perm_moves_data(perm, &x->type)) return kiln_emit_transpose(b, x, perm);
    kiln_type permuted = kiln_type_permuted(&x->type, perm);
    return kiln_emit_reshape(b, x, permuted.dims, permuted.rank);
}

kiln_value *kiln_emit_permuted(kiln_builder *b, const kiln_node *node, const kiln_ints *perm) {
    kiln_value **inputs = KILN_NEW(&b->graph->arena, kiln_value *, (size_t)node->input_count);
    if (!inputs) return kiln_builder_fail(b, kiln_out_of_memory());
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        if (kiln_input_follows_layout(node, i)) inputs[i] = permute_operand(b, inputs[i], perm);
    }
    if (node->op->id == KILN_OP_PAD) inputs[1] = permute_vector(b, inputs[1], perm, 2);
    if (node->op->id == KILN_OP_EXPAND) inputs[1] = permute_vector(b, inputs[1], perm, 1);

    kiln_ints inverse = kiln_perm_inverse(perm);
    axis_attrs copy;
    const void *attrs = moved_attrs(node, &inverse, &copy);
    return kiln_emit_transpose(b, kiln_emit(b, node->op, attrs, inputs, node->input_count),
                               &inverse);
}
