/* An Attention step, as both of its kernel families see it. */
#ifndef KILN_CUDA_MATRIX_ATTENTION_H
#define KILN_CUDA_MATRIX_ATTENTION_H

#include "cuda/provider.h"

enum { KILN_ATTENTION_KEYS = 64 }; /* Of one stage. */

typedef struct kiln_attention_strides {
    int64_t batch, token, head;
} kiln_attention_strides;

/* A tensor of [batch, token, head, depth], where it lies. */
typedef struct kiln_attention_operand {
    kiln_cuda_buffer buffer;
    kiln_attention_strides strides;
    kiln_step *slice; /* The step that it looks through, or NULL. */
} kiln_attention_operand;

bool kiln_attention_fits(const kiln_cuda_target *target, const kiln_step *step);
/* True if wgmma takes heads of this depth. */
bool kiln_attention_is_swizzled(int64_t depth);
/* The queries, keys or values. A part of a merged projection is read from the whole. */
kiln_attention_operand kiln_attention_input(const kiln_step *step, int index);
/* Defines what attention_rows.cuh needs. */
void kiln_attention_write(const kiln_step *step, int warps, int slabs, bool uses_wgmma,
                          kiln_text *out);
/* Passes the mask, the output and the kernel's `problem`, and merges the inputs' slices. */
void kiln_attention_pass(const kiln_step *step, int64_t query_tiles, kiln_cuda_recipe *recipe);

#endif
