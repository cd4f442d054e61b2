/* The kernel families behind the matrix provider, and the ranking of their variants. */
#ifndef KILN_CUDA_MATRIX_FAMILIES_H
#define KILN_CUDA_MATRIX_FAMILIES_H

#include "cuda/provider.h"

/* A family's part of a tactic. It may come from a damaged file, so describe() checks each field. */
typedef struct kiln_variant {
    uint8_t tile;   /* An index into the family's table. */
    uint8_t split;  /* Blocks that share one tile's depth. */
    uint8_t blocks; /* Blocks to leave room for on each multiprocessor. */
    uint8_t flags;
} kiln_variant;

/* The variants with the lowest estimates, in order. */
typedef struct kiln_shortlist {
    int count;
    struct {
        kiln_variant variant;
        double cost;
    } at[KILN_CUDA_MAX_TACTICS];
} kiln_shortlist;

/* Costs are in any unit, and compared only within one family. */
void kiln_shortlist_offer(kiln_shortlist *list, kiln_variant variant, double cost);

typedef struct kiln_matrix_family {
    void (*list)(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out);
    /* False declines the step. */
    bool (*describe)(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe);
    int trials; /* How many of its variants are worth timing at the default effort. */
} kiln_matrix_family;

extern const kiln_matrix_family kiln_stem_family, kiln_depthwise_family, kiln_hopper_family,
    kiln_hopper_chain_family, kiln_tiled_family, kiln_attention_family, kiln_bottleneck_family,
    kiln_formula_family, kiln_norm_family, kiln_gate_family, kiln_hopper_byte_fold_family,
    kiln_projected_attention_family;

#endif
