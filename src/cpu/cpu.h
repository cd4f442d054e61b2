/* The CPU back end. */
#ifndef KILN_CPU_CPU_H
#define KILN_CPU_CPU_H

#include "runtime/backend.h"

extern const kiln_backend kiln_cpu_backend;

/* The kernels for one instruction set. */
typedef struct kiln_cpu_family {
    const char *name;
    unsigned needs;                             /* KILN_ISA_ bits. */
    const struct kiln_cpu_kernels *kernels;     /* NULL for the reference family. */
    const struct kiln_multiplier *bytes, *bf16; /* The second may be NULL. */
} kiln_cpu_family;

/* Best first, and ended by a NULL name. A device takes the first that the processor can run; the
 * tests take every such one. */
extern const kiln_cpu_family kiln_cpu_families[];

#endif
