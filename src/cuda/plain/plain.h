/* Each operator's own GPU kernel: no tensor cores, any element type, any card. */
#ifndef KILN_CUDA_PLAIN_PLAIN_H
#define KILN_CUDA_PLAIN_PLAIN_H

#include "cuda/provider.h"
#include "ir/program.h"

typedef struct kiln_cuda_writer {
    const kiln_cuda_target *target;
    const kiln_step *step;
    kiln_cuda_recipe *recipe;
    /* The sources must then depend on the node alone, never on sizes, pitches or planned inputs.
     * The step may be made up, with sizes that do not fit together. */
    bool is_generic;
    uint32_t node_number; /* What a kernel reports with a fault. */
} kiln_cuda_writer;

/* False for what the runtime does itself: views, sizes, control flow and lists. */
bool kiln_cuda_has_plain_kernel(const kiln_node *node);
void kiln_cuda_describe_plain(const kiln_cuda_writer *writer);
/* As the provider's `takes_pitch`. */
bool kiln_cuda_plain_takes_pitch(const kiln_step *step, const kiln_slot *slot);

/* True if `part` starts `offset` bytes after `whole` does, in the same memory. */
bool kiln_cuda_lies_at(const kiln_slot *part, const kiln_slot *whole, size_t offset);
/* kiln_slice_resolve() for a step. */
void kiln_cuda_slice_bounds(const kiln_step *step, int64_t *out_starts, int64_t *out_steps);
/* What a Pointwise or an Elementwise step computes. The result may point to `lone`. */
kiln_program kiln_cuda_program_of(const kiln_step *step, kiln_instruction *lone);

#endif
