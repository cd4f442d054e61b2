/* The order in which a graph runs, cut into segments wherever a size depends on data. */
#ifndef KILN_RUNTIME_SCHEDULE_H
#define KILN_RUNTIME_SCHEDULE_H

#include "runtime/backend.h"

/* Immutable once made, so contexts share it. */
typedef struct kiln_schedule kiln_schedule;

/* `graph` outlives the schedule. */
KILN_MUST_USE kiln_error *kiln_schedule_create(const kiln_graph *graph,
                                               kiln_schedule **out_schedule);
/* A schedule of only what the `wanted` outputs need. It copies the flags. */
KILN_MUST_USE kiln_error *kiln_schedule_create_part(const kiln_graph *graph, const bool *wanted,
                                                    kiln_schedule **out_schedule);
/* Accepts NULL. */
void kiln_schedule_destroy(kiln_schedule *schedule);

bool kiln_schedule_needs_input(const kiln_schedule *schedule, size_t index);
bool kiln_schedule_gives_output(const kiln_schedule *schedule, size_t index);
/* False for what the runtime does itself, on the host: shape arithmetic, loop control, lists and
 * views. */
bool kiln_schedule_needs_kernel(const kiln_schedule *schedule, const kiln_node *node);
/* Over all regions. With one, a run never waits for the device. */
size_t kiln_schedule_segment_count(const kiln_schedule *schedule);

#endif
