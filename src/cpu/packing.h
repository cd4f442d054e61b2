/* The packings in which the CPU's operators read weights. */
#ifndef KILN_CPU_PACKING_H
#define KILN_CPU_PACKING_H

#include "cpu/job.h"

/* See kiln_backend. */
kiln_packing kiln_cpu_wanted_packing(const kiln_node *node, int index);

/* True if the node's fast operators can read input `index` in `packing`. */
bool kiln_cpu_can_read(const kiln_node *node, int index, kiln_packing packing);

#endif
