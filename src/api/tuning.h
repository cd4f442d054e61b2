/* The shapes that an engine is tuned for. */
#ifndef KILN_API_TUNING_H
#define KILN_API_TUNING_H

#include "api/engine.h"

/* What a profile gave for an input's dim, on any input that has it. A fixed size is its own range.
 */
kiln_size_range kiln_tuning_range(const kiln_graph *graph, size_t profile, kiln_dim dim);

/* The first profile's ranges of all open sizes at once, for a caller that asks about every input.
 */
KILN_MUST_USE kiln_error *kiln_index_hints(const kiln_graph *graph, kiln_arena *arena,
                                           kiln_map *out);
/* NULL for a size that is fixed or has no range. */
const kiln_size_range *kiln_find_hint(const kiln_map *hints, kiln_dim dim);

/* A place in every range: its best size, its least, its greatest, and after that the greatest
 * divided by 4 again and again, down to the least. */
typedef enum kiln_range_point { KILN_AT_BEST, KILN_AT_LEAST, KILN_AT_MOST } kiln_range_point;

/* A shape for the graph's input `index` in the first profile, with a common size where the user
 * gave none. */
kiln_shape kiln_sample_shape(const kiln_graph *graph, size_t index, kiln_range_point point);

/* Has the back end plan for the shapes at each point of each profile's ranges. */
KILN_MUST_USE kiln_error *kiln_engine_tune(kiln_engine *engine);

#endif
