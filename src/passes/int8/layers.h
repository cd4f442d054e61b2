/* Which nodes can work on bytes. */
#ifndef KILN_PASSES_INT8_LAYERS_H
#define KILN_PASSES_INT8_LAYERS_H

#include "passes/layer_precision.h"
#include "passes/match.h"

/* True for a Conv or a MatMul with constant weights, whatever its types, that the target multiplies
 * well in bytes. What suits a GPU suits a CPU. */
bool kiln_suits_bytes(const kiln_node *node, bool is_gpu);
bool kiln_has_groups(const kiln_node *layer);
bool kiln_is_depthwise(const kiln_node *layer);
/* True for a Conv that may read padding. */
bool kiln_reads_padding(const kiln_node *layer);

/* How many of its first inputs the node only moves or picks elements of, so that it gives the same
 * on bytes as on the numbers that they stand for. 0 for other nodes, and for NULL. */
int kiln_moved_input_count(const kiln_node *node);
/* True for those of them that leave each element in its channel. */
bool kiln_moves_within_channels(const kiln_node *node);

#endif
