/* The back end for NVIDIA GPUs. */
#ifndef KILN_CUDA_CUDA_H
#define KILN_CUDA_CUDA_H

#include "runtime/backend.h"

extern const kiln_backend kiln_cuda_backend;

#endif
