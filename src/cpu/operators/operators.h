/* The ways in which the CPU can run a step. cpu/select.c says which are tried for which node. */
#ifndef KILN_CPU_OPERATORS_OPERATORS_H
#define KILN_CPU_OPERATORS_OPERATORS_H

#include "cpu/job.h"

extern const kiln_cpu_operator kiln_cpu_conv, kiln_cpu_winograd, kiln_cpu_depthwise,
    kiln_cpu_uneven_groups;
extern const kiln_cpu_operator kiln_cpu_conv_transpose, kiln_cpu_pool, kiln_cpu_resize,
    kiln_cpu_grid_sample;
extern const kiln_cpu_operator kiln_cpu_matmul, kiln_cpu_attention, kiln_cpu_rnn;
extern const kiln_cpu_operator kiln_cpu_pointwise, kiln_cpu_reduce, kiln_cpu_arg_reduce,
    kiln_cpu_top_k, kiln_cpu_softmax;
extern const kiln_cpu_operator kiln_cpu_row_norm, kiln_cpu_column_norm;
extern const kiln_cpu_operator kiln_cpu_transpose, kiln_cpu_expand, kiln_cpu_concat;
extern const kiln_cpu_operator kiln_cpu_slice, kiln_cpu_pad, kiln_cpu_gather,
    kiln_cpu_gather_elements;
extern const kiln_cpu_operator kiln_cpu_reference, kiln_cpu_split_reference, kiln_cpu_nms,
    kiln_cpu_detect;

static inline bool kiln_cpu_only_moves(const kiln_cpu_job *job) {
    return job->op == &kiln_cpu_slice || job->op == &kiln_cpu_concat;
}

/* If a Slice keeps a run of one axis and all of the others: that axis, and the run's start. Else
 * -1. */
int kiln_cpu_sole_cut(const kiln_cpu_job *job, int64_t *out_start);

#endif
