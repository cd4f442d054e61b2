#include "cpu/packing.h"

/* True for an input whose first axis the kernels take as the columns of a product. */
static bool is_weights(const kiln_node *node, int index) {
    const kiln_type *type = &node->inputs[index]->type;
    const kiln_matmul_attrs *matmul = node->attrs;
    const kiln_gather_attrs *gather = node->attrs;
    switch (node->op->id) {
    case KILN_OP_CONV:
    case KILN_OP_CONV_TRANSPOSE:
    case KILN_OP_RNN: return index == 1;
    case KILN_OP_MATMUL: return index == 1 && type->rank == 2 && matmul->transpose_b;
    case KILN_OP_GATHER: return index == 0 && type->rank == 2 && gather->axis == 0;
    default: return false;
    }
}

/* Winograd's transform and the kernels for groups read weights from panels. */
static bool is_plain_product(const kiln_node *node) {
    if (node->op->id != KILN_OP_CONV)
        return node->op->id == KILN_OP_MATMUL || node->op->id == KILN_OP_GATHER;
    const kiln_conv_attrs *conv = node->attrs;
    const kiln_type *weights = &node->inputs[1]->type;
    const int y = weights->rank - 3;
    const bool may_suit_winograd = y > 0 && weights->dims[y].value == 3 &&
                                   weights->dims[y + 1].value == 3 &&
                                   conv->window.strides.at[y - 1] == 1;
    return conv->groups == 1 && !may_suit_winograd;
}

static bool is_depthwise(const kiln_node *node) {
    const kiln_type *weights = &node->inputs[1]->type;
    const int64_t groups =
        node->op->id == KILN_OP_CONV ? ((const kiln_conv_attrs *)node->attrs)->groups : 1;
    return groups > 1 && weights->dims[0].value == groups &&
           weights->dims[weights->rank - 1].value == 1;
}

/* The packing in which the node's fast operators read that input best. They can all read it plain,
 * and floats from panels too. */
static kiln_packing best_packing(const kiln_node *node, int index) {
    const kiln_dtype dtype = node->inputs[index]->type.dtype;
    if (!is_weights(node, index)) return KILN_PACKING_PLAIN;
    if (dtype == KILN_I8) return is_depthwise(node) ? KILN_PACKING_PANEL16 : KILN_PACKING_WORDS16;
    if (dtype == KILN_BF16 && is_plain_product(node)) return KILN_PACKING_WORDS16;
    return kiln_cpu_is_single(dtype) ? KILN_PACKING_PANEL16 : KILN_PACKING_PLAIN;
}

bool kiln_cpu_can_read(const kiln_node *node, int index, kiln_packing packing) {
    if (packing == KILN_PACKING_PLAIN || packing == best_packing(node, index)) return true;
    return packing == KILN_PACKING_PANEL16 && is_weights(node, index) &&
           kiln_cpu_is_single(node->inputs[index]->type.dtype);
}

/* A table is packed only for the sake of a MatMul that shares it. */
static bool feeds_matmul(const kiln_value *table) {
    KILN_EACH_USE (use, table) {
        if (use->node->op->id == KILN_OP_MATMUL && best_packing(use->node, use->index)) return true;
    }
    return false;
}

kiln_packing kiln_cpu_wanted_packing(const kiln_node *node, int index) {
    const kiln_packing packing = best_packing(node, index);
    return node->op->id != KILN_OP_GATHER || feeds_matmul(node->inputs[0]) ? packing
                                                                           : KILN_PACKING_PLAIN;
}
