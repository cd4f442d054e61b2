/* Placing a plan's tensors and scratch memory in one arena. */
#ifndef KILN_RUNTIME_PLACEMENT_H
#define KILN_RUNTIME_PLACEMENT_H

#include "runtime/plan.h"

enum { KILN_SLOT_ALIGNMENT = 256 };

/* Sets lifetimes, offsets and `arena_size`, once the back end has selected kernels. Repeatable. */
KILN_MUST_USE kiln_error *kiln_plan_place(kiln_plan *plan);

/* Its first part, which sets the steps' indices and the slots' lifetimes. */
void kiln_plan_find_lifetimes(kiln_plan *plan);

#endif
