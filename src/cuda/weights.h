/* The GPU's copies of constants and derived weights. Each is uploaded once, when a kernel first
 * needs it. Callers hold the device's lock, with its context current. */
#ifndef KILN_CUDA_WEIGHTS_H
#define KILN_CUDA_WEIGHTS_H

#include "cuda/driver.h"
#include "cuda/recipe.h"
#include "runtime/backend.h"

typedef struct kiln_cuda_derived_copy {
    kiln_cuda_address address; /* 0 unless it is uploaded. */
    bool is_reserved;          /* A plan uses it, so it counts towards the workspace. */
} kiln_cuda_derived_copy;

typedef struct kiln_cuda_weights {
    kiln_cuda_address *constants; /* By weight id. */
    kiln_map derived_by_key;
    KILN_VEC(kiln_cuda_derived_copy *) derived;
    uint64_t reserved_size, greatest_scratch;
} kiln_cuda_weights;

KILN_MUST_USE kiln_error *kiln_cuda_constant_address(kiln_device *device, const kiln_weight *weight,
                                                     kiln_cuda_address *out_address);
KILN_MUST_USE kiln_error *kiln_cuda_derived_address(kiln_device *device,
                                                    const kiln_cuda_derived *derived,
                                                    kiln_cuda_address *out_address);

/* The workspace that the engine would need if it used this recipe too. */
uint64_t kiln_cuda_workspace_with(const kiln_device *device, const kiln_cuda_recipe *recipe);
/* Counts the recipe's scratch memory and derived weights as used. */
KILN_MUST_USE kiln_error *kiln_cuda_reserve_workspace(kiln_device *device,
                                                      const kiln_cuda_recipe *recipe);

/* Frees the derived weights that only the tuner used. No enqueued work may need them. */
void kiln_cuda_free_unreserved_weights(kiln_device *device);
void kiln_cuda_free_weights(kiln_device *device);

#endif
