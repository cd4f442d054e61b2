/* Putting the way from a camera's frame to a model's input inside the graph. */
#ifndef KILN_PASSES_PREPROCESS_PREPROCESS_H
#define KILN_PASSES_PREPROCESS_PREPROCESS_H

#include "ir/graph.h"
#include "passes/preprocess/recipe.h"

/* A copy of `source` in which each recipe's input takes uint8[batch, height, width, channels] of
 * any height and width. It borrows the weights. The caller destroys *out_graph, on failure too. */
KILN_MUST_USE kiln_error *kiln_preprocess(const kiln_graph *source,
                                          const kiln_picture_recipes *recipes,
                                          kiln_graph **out_graph);

#endif
