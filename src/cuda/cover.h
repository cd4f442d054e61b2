/* Giving every node kernels for the shapes and the cards that no tuned plan covers. */
#ifndef KILN_CUDA_COVER_H
#define KILN_CUDA_COVER_H

#include "cuda/device.h"

/* Compiles and keeps each node's generic kernel, and the best guess at a fast one for made-up
 * sizes. The caller holds the device's lock. */
KILN_MUST_USE kiln_error *kiln_cuda_cover_nodes(kiln_device *device);

#endif
