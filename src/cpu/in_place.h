/* Doing without copies: a Concat's parts are written where they belong, a Slice is read where it
 * lies, and a result takes the place of the residual that is added to it. */
#ifndef KILN_CPU_IN_PLACE_H
#define KILN_CPU_IN_PLACE_H

#include "cpu/job.h"

/* Embeds slots in others. Every step has its job; those whose slots get a pitch must be prepared
 * again. */
KILN_MUST_USE kiln_error *kiln_cpu_embed_slots(kiln_plan *plan);

/* Comes last, when no more jobs will be merged. */
KILN_MUST_USE kiln_error *kiln_cpu_overwrite_inputs(kiln_plan *plan);

#endif
