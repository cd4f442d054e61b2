/* Choosing how each step of a plan runs. */
#ifndef KILN_CPU_SELECT_H
#define KILN_CPU_SELECT_H

#include "cpu/job.h"

/* Makes each step's `kernel` a prepared kiln_cpu_job. */
KILN_MUST_USE kiln_error *kiln_cpu_select(const kiln_cpu_machine *machine, kiln_plan *plan);

#endif
