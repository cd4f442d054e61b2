/* A graph as bytes. Private to src/engine; docs/engine-format.md gives the layout. */
#ifndef KILN_ENGINE_GRAPH_CODEC_H
#define KILN_ENGINE_GRAPH_CODEC_H

#include "ir/graph.h"

/* The most bytes that a node name takes over from the one before. */
enum { KILN_MOST_SHARED = 255 };

/* `weight_numbers` gives each used weight's place in the file's table, by its id. */
KILN_MUST_USE kiln_error *kiln_graph_encode(const kiln_graph *graph, const uint32_t *weight_numbers,
                                            kiln_text *out);

/* Fills the empty `graph`, which has the table's `weights` already, and checks and types it. */
KILN_MUST_USE kiln_error *kiln_graph_decode(kiln_bytes in, kiln_weight *const *weights,
                                            size_t weight_count, kiln_graph *graph);

#endif
