/* The programs of nodes. */
#ifndef KILN_LOWER_PROGRAM_H
#define KILN_LOWER_PROGRAM_H

#include "ir/graph.h"
#include "ops/ops.h"

/* NULL unless the node is a Conv, a ConvTranspose or a MatMul. */
static inline const kiln_program *kiln_epilogue_of(const kiln_node *node) {
    int id = node->op->id;
    if (id == KILN_OP_MATMUL) return &((const kiln_matmul_attrs *)node->attrs)->epilogue;
    if (id != KILN_OP_CONV && id != KILN_OP_CONV_TRANSPOSE) return NULL;
    return &((const kiln_conv_attrs *)node->attrs)->epilogue;
}

/* The epilogue, or a Pointwise node's program. NULL for other nodes. */
static inline const kiln_program *kiln_program_of(const kiln_node *node) {
    if (node->op->id != KILN_OP_POINTWISE) return kiln_epilogue_of(node);
    return &((const kiln_pointwise_attrs *)node->attrs)->program;
}

/* True for the floats that a program's registers hold as float32. */
static inline bool kiln_computes_as_f32(kiln_dtype dtype) {
    return dtype == KILN_F32 || dtype == KILN_F16 || dtype == KILN_BF16;
}

/* A copy of the node's attributes with another program, in the graph's arena. NULL if memory ran
 * out. */
void *kiln_attrs_with_program(const kiln_node *node, const kiln_program *program);

#endif
