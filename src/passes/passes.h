/* From an imported graph to the one that an engine stores. */
#ifndef KILN_PASSES_PASSES_H
#define KILN_PASSES_PASSES_H

#include "lower/lower.h"
#include "passes/layer_precision.h"

/* Folds, cleans up and recognises, for any target. The result has plain constants and no programs
 * or epilogues, as an imported graph does. */
KILN_MUST_USE kiln_error *kiln_simplify(kiln_graph *graph, const kiln_log *log);

/* Brings a simplified graph to the forms that back ends expect, for any target and precision. */
KILN_MUST_USE kiln_error *kiln_arrange(kiln_graph *graph);

/* Takes an arranged graph through precision, fusion and packing. */
KILN_MUST_USE kiln_error *kiln_specialize(kiln_graph *graph, const kiln_target *target,
                                          const kiln_precisions *precisions);

#endif
