/* The back end for NVIDIA GPUs. */
#ifndef KILN_CUDA_CUDA_H
#define KILN_CUDA_CUDA_H

#include "runtime/backend.h"

extern const kiln_backend kiln_cuda_backend;
/* Builds engines for a GPU that is not there. Its ordinal is an architecture, such as 87. */
extern const kiln_backend kiln_cuda_absent_backend;

#endif
