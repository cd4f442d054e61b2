/* Opening a batch size that a model fixes at 1. */
#ifndef KILN_PASSES_REBATCH_REBATCH_H
#define KILN_PASSES_REBATCH_REBATCH_H

#include "ir/graph.h"

/* Makes a graph that gives, for N samples, the N results of `source`: joined along axis 0 where its
 * size is 1, and otherwise along a new leading axis. `inputs` are the indices of the inputs whose
 * axis 0, fixed at 1, becomes N; the others serve every sample.
 *
 * `source` is simplified, and so should the result be, which borrows its weights. Operators that
 * had to go into a loop over samples are named in a notice and in the fact "rebatching". */
KILN_MUST_USE kiln_error *kiln_rebatch(const kiln_graph *source, const size_t *inputs,
                                       size_t input_count, const kiln_log *log,
                                       kiln_graph **out_graph);

#endif
