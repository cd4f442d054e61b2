/* The right-hand side of a product, in any of the forms that it is stored in. */
#ifndef KILN_CPU_MATRIX_H
#define KILN_CPU_MATRIX_H

#include "cpu/job.h"

/* Columns are output channels; depth is what is summed over. One of the strides is 1. For a packed
 * matrix they are those of its plain form, [columns][depth]. */
typedef struct kiln_cpu_matrix {
    const void *data;
    kiln_dtype dtype; /* Float32, float16, bfloat16 or int8. */
    kiln_packing packing;
    int64_t column_stride, depth_stride;
} kiln_cpu_matrix;

/* A job's input whose first axis is the columns. */
kiln_cpu_matrix kiln_cpu_weight_matrix(const kiln_cpu_job *job, int input);

/* Copies a part into float32 panels of [depth][KILN_PANEL], padded with zeroes. A matrix in
 * words has to be of bfloat16, and the part has to start with a panel. */
void kiln_cpu_pack(const kiln_cpu_kernels *kernels, const kiln_cpu_matrix *matrix,
                   kiln_range columns, kiln_range depth, float *out_panels);

/* For a matrix in KILN_PACKING_PANEL16: the index of an element. */
static inline int64_t kiln_cpu_packed_index(const kiln_cpu_matrix *matrix, int64_t column,
                                            int64_t depth) {
    int64_t lane = column % KILN_PANEL;
    return (column - lane) * matrix->column_stride + depth * KILN_PANEL + lane;
}

/* The same for KILN_PACKING_WORDS16. */
static inline int64_t kiln_cpu_word_index(const kiln_cpu_matrix *matrix, int64_t column,
                                          int64_t depth) {
    const int64_t n = kiln_word_length(matrix->dtype), lane = column % KILN_PANEL;
    const int64_t length = (matrix->column_stride + n - 1) & -n, within = depth & (n - 1);
    return (column - lane) * length + (depth - within) * KILN_PANEL + lane * n + within;
}

static inline int64_t kiln_cpu_whole_panels(int64_t columns) {
    return kiln_ceil_div(columns, KILN_PANEL) * KILN_PANEL;
}

/* Room for `words` in an odd number of cache lines, so that such rows fall into different sets. */
static inline int64_t kiln_cpu_skewed(int64_t words) {
    return (kiln_ceil_div(words, KILN_PANEL) | 1) * KILN_PANEL;
}

#endif
