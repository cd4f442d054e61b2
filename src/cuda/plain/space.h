/* Index spaces: a box of positions, and where each lies in several operands. */
#ifndef KILN_CUDA_PLAIN_SPACE_H
#define KILN_CUDA_PLAIN_SPACE_H

#include "cuda/plain/writer.h"

enum { KILN_CUDA_MAX_OPERANDS = KILN_MAX_PROGRAM_OPERANDS + 1 };

typedef struct kiln_cuda_space {
    kiln_shape shape;
    int operand_count;
    int64_t strides[KILN_CUDA_MAX_OPERANDS][KILN_MAX_RANK]; /* In elements. */
} kiln_cuda_space;

/* The slot's strides when it is broadcast to `rank` axes: 0 where its size is 1. */
void kiln_cuda_slot_strides(const kiln_slot *slot, int rank, int64_t *out);

/* Unless the kernel is generic, drops axes of size 1 and joins those that every operand steps
 * through evenly. Leaves at least one axis. */
void kiln_cuda_space_simplify(const kiln_cuda_writer *w, kiln_cuda_space *space);
/* True if the operand moves `width` elements along the last axis in one aligned access. */
bool kiln_cuda_space_has_vectors(const kiln_cuda_space *space, int operand, int width);
/* Makes each position along the last axis stand for `width` of them. */
void kiln_cuda_space_vectorize(kiln_cuda_space *space, int width);
/* The greatest of the number of positions and of the distances that operands span. */
int64_t kiln_cuda_space_reach(const kiln_cuda_space *space);

/* Appends the typedef of `index_t`, and returns true if that has 64 bits. */
bool kiln_cuda_define_index(const kiln_cuda_writer *w, int64_t reach);
/* Appends a typedef of the `space` of kernels/space.cuh. */
void kiln_cuda_define_space(const kiln_cuda_writer *w, const char *name,
                            const kiln_cuda_space *space);
void kiln_cuda_pass_space(const kiln_cuda_writer *w, const kiln_cuda_space *space, bool is_wide);

#endif
