/* Doing without copies: a Concat's parts are written where they belong, and a Slice is read where
 * it lies. */
#ifndef KILN_CPU_IN_PLACE_H
#define KILN_CPU_IN_PLACE_H

#include "cpu/job.h"

/* Embeds slots in others. Every step has its job; those whose slots get a pitch must be prepared
 * again. */
KILN_MUST_USE kiln_error *kiln_cpu_embed_slots(kiln_plan *plan);

#endif
