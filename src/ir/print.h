/* Graphs as text, for finding faults. */
#ifndef KILN_IR_PRINT_H
#define KILN_IR_PRINT_H

#include "ir/graph.h"

/* One line for each node. */
void kiln_graph_print(const kiln_graph *graph, kiln_text *out);

#endif
