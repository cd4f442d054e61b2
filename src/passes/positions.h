/* Integer tensors that are linear in their own indices, as exporters build masks from. */
#ifndef KILN_PASSES_POSITIONS_H
#define KILN_PASSES_POSITIONS_H

#include "ir/graph.h"

/* The element at an index is `offset` plus the sum of index[a] * steps[a]. */
typedef struct kiln_ramp {
    kiln_dim offset;
    kiln_dim steps[KILN_MAX_RANK]; /* 0 for an axis of size 1. */
} kiln_ramp;

/* If `condition` compares two such tensors: one that is at least 0 exactly where it holds. */
bool kiln_read_comparison(const kiln_value *condition, kiln_ramp *out);

#endif
