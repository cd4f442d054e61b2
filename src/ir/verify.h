/* A check that a pass left the graph consistent. */
#ifndef KILN_IR_VERIFY_H
#define KILN_IR_VERIFY_H

#include "ir/graph.h"

/* Checks that each value is defined before it is used, in a region that the user can see, and that
 * use counts are right. Takes linear time. */
KILN_MUST_USE kiln_error *kiln_graph_verify(const kiln_graph *graph);

#endif
