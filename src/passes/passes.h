/* From an imported graph to the one that an engine stores. */
#ifndef KILN_PASSES_PASSES_H
#define KILN_PASSES_PASSES_H

#include "kiln/builder.h"
#include "lower/lower.h"

/* Folds, cleans up and recognises, for any target. The result has plain constants and no programs
 * or epilogues, as an imported graph does. */
KILN_MUST_USE kiln_error *kiln_simplify(kiln_graph *graph, const kiln_log *log);

/* Takes a simplified graph through layout, precision, fusion and packing. */
KILN_MUST_USE kiln_error *kiln_specialize(kiln_graph *graph, const kiln_target *target,
                                          kiln_precision precision, const kiln_log *log);

#endif
