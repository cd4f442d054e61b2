/* Making Concat and Slice cost nothing, by placing one tensor inside another. */
#ifndef KILN_CUDA_IN_PLACE_H
#define KILN_CUDA_IN_PLACE_H

#include "cuda/device.h"

/* Embeds slots wherever every kernel that touches them can follow. Comes before any recipe. */
KILN_MUST_USE kiln_error *kiln_cuda_embed_slots(const kiln_device *device, kiln_plan *plan);

#endif
