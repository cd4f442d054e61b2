/* Copying between strided tensors of any dtype, on a job's threads. */
#ifndef KILN_CPU_COPY_H
#define KILN_CPU_COPY_H

#include "cpu/job.h"

/* Strides count elements. Those of the source may be 0 or negative. */
typedef struct kiln_cpu_copy {
    kiln_shape shape;
    int64_t element_size;
    const char *from;
    char *to;
    int64_t from_strides[KILN_MAX_RANK], to_strides[KILN_MAX_RANK];
} kiln_cpu_copy;

/* Does nothing if the source is where the target is: it was then written in place. */
void kiln_cpu_run_copy(const kiln_cpu_job *job, const kiln_cpu_copy *copy);

#endif
