/* Fitting a graph to one target. */
#ifndef KILN_LOWER_LOWER_H
#define KILN_LOWER_LOWER_H

#include "ir/graph.h"

typedef struct kiln_target {
    bool computes_fp16; /* Else float16 is only a way to store weights, inputs and outputs. */
    kiln_packing (*packing)(const kiln_node *node, int index); /* See kiln_backend. May be NULL. */
} kiln_target;

/* Converts the graph of an engine that was built for another target: widens the arithmetic that
 * `target` does not have and packs the weights as it wants them. */
KILN_MUST_USE kiln_error *kiln_lower_again(kiln_graph *graph, const kiln_target *target);

/* True if a weight is packed in a way that one of its users does not ask for, as it may be in an
 * engine from another version. */
bool kiln_has_foreign_packing(const kiln_graph *graph, const kiln_target *target);

/* The two steps of kiln_lower_again(), for a fused graph. */
KILN_MUST_USE kiln_error *kiln_widen_arithmetic(kiln_graph *graph);
KILN_MUST_USE kiln_error *kiln_pack_weights(kiln_graph *graph, const kiln_target *target);

#endif
