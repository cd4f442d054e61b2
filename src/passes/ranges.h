/* Guessing which values may not fit in float16. */
#ifndef KILN_PASSES_RANGES_H
#define KILN_PASSES_RANGES_H

#include "ir/graph.h"

enum {
    KILN_RANGE_GROWN = 1 << 0,  /* Comes from an exponential or a power. */
    KILN_RANGE_HUGE = 1 << 1,   /* Comes from a large constant, as masks do. */
    KILN_RANGE_LENGTH = 1 << 2, /* Is the root of such a value, until it normalises another. */
    KILN_RANGE_SUMMED = 1 << 3  /* Grows with the number of positions, until it is scaled. */
};

/* The greatest magnitude in a float constant; infinity if it holds a NaN. */
double kiln_largest_magnitude(const kiln_value *constant);
/* True for the nodes whose results are sums or products along an axis. */
bool kiln_accumulates(const kiln_node *node);
/* The hazards of a node's float results, from `hazards`, which holds its inputs' by value id. */
unsigned kiln_range_hazards(const kiln_node *node, const uint8_t *hazards);

#endif
