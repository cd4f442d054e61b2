/* Gathers one family's kernels. */
#include "cpu/kernels/vector.h"

#define TABLE_ENTRY(job) .job = KILN_KERNEL(job),

const kiln_cpu_kernels KILN_KERNEL(kernels) = {
    .lanes = LANES, .sparse = &KILN_KERNEL(sparse), KILN_CPU_KERNELS(TABLE_ENTRY)};
