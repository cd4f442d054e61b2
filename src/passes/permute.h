/* Running an operator on transposed operands. */
#ifndef KILN_PASSES_PERMUTE_H
#define KILN_PASSES_PERMUTE_H

#include "ir/builder.h"

/* True if the node computes the same in any order of its axes; for a MatMul, in any that keeps the
 * last axis last. */
bool kiln_can_permute(const kiln_node *node);
/* For such a node: true if input `index` is present and has axes that line up with the result's. */
bool kiln_input_follows_layout(const kiln_node *node, int index);
/* For such a node: its result, computed from operands that are transposed by `perm`, and then
 * transposed back. */
kiln_value *kiln_emit_permuted(kiln_builder *b, const kiln_node *node, const kiln_ints *perm);

#endif
