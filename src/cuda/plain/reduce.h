/* The kernel that reduces a step's first input over any axes. */
#ifndef KILN_CUDA_PLAIN_REDUCE_H
#define KILN_CUDA_PLAIN_REDUCE_H

#include "cuda/plain/space.h"

typedef struct kiln_cuda_reduction {
    const kiln_ints *axes;
    kiln_label reducer; /* A type of kernels/reducers.cuh, in which T is the input's. */
    size_t state_size;  /* At least that of the reducer's `state`. */
    kiln_cuda_buffer result;
    int64_t strides[KILN_MAX_RANK]; /* Of the result, which has the input's rank. */
    int64_t plane;                  /* Elements to the second result, if the reducer has two. */
} kiln_cuda_reduction;

void kiln_cuda_launch_reduction(const kiln_cuda_writer *w, const kiln_cuda_reduction *reduction);
/* The name of the kernels' function that joins two values. */
const char *kiln_cuda_combiner(kiln_reduction reduction);

#endif
