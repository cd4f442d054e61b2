/* Depth-first chains of window operators, such as expand, depthwise, project.
 *
 * Each thread takes a band of the last operator's output lines and pulls them through the chain a
 * few at a time. The tensors in between never exist whole: only their latest lines do, in buffers
 * that stay in the thread's cache. */
#ifndef KILN_CPU_CHAIN_H
#define KILN_CPU_CHAIN_H

#include "cpu/job.h"

/* Gives the last job of each chain that pays its `chain`, and merges the others into it. */
KILN_MUST_USE kiln_error *kiln_cpu_form_chains(kiln_plan *plan);

void kiln_cpu_run_chain(const struct kiln_cpu_chain *chain);

#endif
