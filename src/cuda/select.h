/* Choosing a recipe for each step of a plan. Callers hold the device's lock. */
#ifndef KILN_CUDA_SELECT_H
#define KILN_CUDA_SELECT_H

#include "cuda/device.h"

typedef enum kiln_cuda_origin {
    KILN_CUDA_FROM_PROVIDER,
    KILN_CUDA_FROM_PLAIN,  /* The operator's own kernel, fitted to the step's shapes. */
    KILN_CUDA_FROM_GENERIC /* The same, for any shapes. */
} kiln_cuda_origin;

/* What a step's `kernel` points to, unless the step is merged. */
typedef struct kiln_cuda_choice {
    kiln_cuda_origin origin;
    kiln_cuda_tactic tactic;
    kiln_cuda_recipe recipe;
} kiln_cuda_choice;

/* Writes the choice's recipe in `arena`. It is declined also if it passes the GPU's limits or the
 * workspace, or if one of its kernels is broken. */
KILN_MUST_USE kiln_error *kiln_cuda_describe(const kiln_device *device, const kiln_step *step,
                                             kiln_arena *arena, kiln_cuda_choice *choice);
/* The provider's tactics for the step, in the device's family. */
int kiln_cuda_list_tactics(const kiln_device *device, const kiln_step *step, kiln_cuda_tactic *out);

/* Takes the first recipe that can run the step, and queues its kernels if they are missing. */
KILN_MUST_USE kiln_error *kiln_cuda_choose(kiln_device *device, const kiln_step *step,
                                           kiln_arena *arena, kiln_cuda_choice *out);

/* Sets every step's `kernel`, `scratch_size` and `merged_into`, and has the kernels compiled. */
KILN_MUST_USE kiln_error *kiln_cuda_select(kiln_device *device, kiln_plan *plan);

#endif
