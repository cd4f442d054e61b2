/* The shapes that an engine is tuned for. */
#ifndef KILN_API_TUNING_H
#define KILN_API_TUNING_H

#include "api/engine.h"

/* Inputs may share a dim, and a profile need give its range on only one of them. */
KILN_MUST_USE kiln_error *kiln_index_ranges(const kiln_graph *graph, kiln_arena *arena,
                                            kiln_map *out_ranges);
/* A fixed size is its own range. All three sizes are -1 if the profile gave none. */
kiln_size_range kiln_tuning_range(const kiln_map *ranges, size_t profile, kiln_dim dim);

/* A place in every range: its best size, its least, its greatest, and after that the greatest
 * divided by 4 again and again, down to the least. */
typedef enum kiln_range_point { KILN_AT_BEST, KILN_AT_LEAST, KILN_AT_MOST } kiln_range_point;

/* A shape for an input of this type, with a common size where the user gave none. */
kiln_shape kiln_sample_shape(const kiln_map *ranges, const kiln_type *type, kiln_range_point point);

/* Has the back end plan for the shapes at each point of each profile's ranges. */
KILN_MUST_USE kiln_error *kiln_engine_tune(kiln_engine *engine);

#endif
