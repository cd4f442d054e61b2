#include "lower/program.h"

#include <string.h>

void *kiln_attrs_with_program(const kiln_node *node, const kiln_program *program) {
    union {
        kiln_pointwise_attrs pointwise;
        kiln_conv_attrs conv;
        kiln_matmul_attrs matmul;
    } attrs;
    memcpy(&attrs, node->attrs, node->op->attrs.struct_size);
    switch (node->op->id) {
    case KILN_OP_POINTWISE: attrs.pointwise.program = *program; break;
    case KILN_OP_MATMUL: attrs.matmul.epilogue = *program; break;
    default: attrs.conv.epilogue = *program;
    }
    return kiln_attrs_copy(&node->parent->graph->arena, node->op, &attrs);
}
