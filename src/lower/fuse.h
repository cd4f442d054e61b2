/* Turning Elementwise nodes into programs. */
#ifndef KILN_LOWER_FUSE_H
#define KILN_LOWER_FUSE_H

#include "ir/graph.h"

/* Makes each group of Elementwise nodes with one result the epilogue of the layer before it, or
 * else a Pointwise node. Only arithmetic on sizes stays, since types depend on it. */
KILN_MUST_USE kiln_error *kiln_fuse(kiln_graph *graph);

#endif
