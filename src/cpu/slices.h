/* Large batches, a sample at a time.
 *
 * A run of jobs whose samples each fill the cache is prepared for a batch of 1, and repeated. The
 * tensors that only those jobs touch have room for one sample, and so stay in the cache. */
#ifndef KILN_CPU_SLICES_H
#define KILN_CPU_SLICES_H

#include "cpu/job.h"

/* Finds such runs, and gives their jobs sample strides and shapes with a batch of 1. Those that
 * do more than move data then need their operators chosen again. */
KILN_MUST_USE kiln_error *kiln_cpu_slice_batches(kiln_plan *plan);

/* Comes when no more slots will be embedded. */
void kiln_cpu_shrink_sliced_slots(kiln_plan *plan);

#endif
