/* The bias and the epilogue of Conv, ConvTranspose and MatMul. The output is seen as rows of its
 * last axis. Kernels apply a leading residual and bounds or hard swish, and to sums of bytes their
 * scales too; a program does the rest in the cache. */
#ifndef KILN_CPU_EPILOGUE_H
#define KILN_CPU_EPILOGUE_H

#include <math.h>

#include "cpu/program.h"

/* For kiln_cpu_operator: the weights and the bias have no pitch. */
enum { KILN_CPU_WEIGHT_INPUTS = 1 << 1 | 1 << 2 };

/* The most rows that a kernel finishes before the rest is done for them. */
enum { KILN_CPU_MOST_ROWS = 264 };

/* An input with a number for each column or one for all; or else, if `input` is 0, `number`. */
typedef struct kiln_cpu_numbers {
    int input;
    float number;
} kiln_cpu_numbers;

typedef struct kiln_cpu_epilogue {
    int residual; /* The input that is added first; 0 if none. */
    float low, high;
    bool has_hard_swish;
    kiln_cpu_numbers scale, shift, residual_scale; /* For bytes. */
    bool has_rest;
    /* The output is not float32, so the rest reads the sums from scratch: a shared copy of the
     * whole tensor, or for bytes a private strip. */
    bool has_own_sums;
    size_t sums_offset;
    kiln_cpu_program rest;
} kiln_cpu_epilogue;

/* False unless input 0 is float32 or bytes, and the weights, the bias and the program suit the
 * kernels. */
bool kiln_cpu_prepare_epilogue(kiln_cpu_job *job, const kiln_program *program,
                               kiln_cpu_epilogue *out);

/* Where sums go during a run, and what is done with them. */
typedef struct kiln_cpu_target {
    float *sums;
    int64_t pitch;
    kiln_finish finish;
    kiln_rescaling rescaling; /* For bytes, in place of those three. */
    float *strip;             /* If it is set, the rescaling gives its results there. */
    const kiln_cpu_kernels *kernels;
    const kiln_cpu_program *rest; /* Or NULL. */
    void *tensors[KILN_CPU_MAX_TENSORS];
} kiln_cpu_target;

/* `y` stands for the output's address. */
kiln_cpu_target kiln_cpu_bind_target(const kiln_cpu_job *job, const kiln_cpu_epilogue *epilogue,
                                     void *y, int thread);

/* Bare sums. */
kiln_cpu_target kiln_cpu_plain_target(float *sums, int64_t pitch);

/* For a kernel whose output starts at this row and column. */
static inline kiln_finish kiln_cpu_finish_at(const kiln_cpu_target *target, int64_t row,
                                             int64_t column) {
    kiln_finish finish = target->finish;
    if (finish.bias) finish.bias += column;
    if (finish.residual) finish.residual += row * finish.residual_pitch + column;
    return finish;
}

/* For one of several passes that add to the sums at `y`, which is NULL for a kernel that does so
 * by itself. */
static inline kiln_finish kiln_cpu_finish_of_pass(kiln_finish whole, const float *y, int64_t pitch,
                                                  bool is_first, bool is_last) {
    return (kiln_finish){is_first ? whole.bias : NULL,
                         is_first ? whole.residual : y,
                         is_first ? whole.residual_pitch : pitch,
                         is_last ? whole.low : -INFINITY,
                         is_last ? whole.high : INFINITY,
                         is_last && whole.has_hard_swish};
}

/* As kiln_cpu_finish_at(), for at most KILN_CPU_MOST_ROWS rows and KILN_STRIP columns. */
kiln_rescaling kiln_cpu_rescaling_at(const kiln_cpu_target *target, int64_t row, int64_t column);

/* Does the rest, for sums that a kernel has finished. */
void kiln_cpu_complete(const kiln_cpu_target *target, kiln_range rows, kiln_range columns);

#endif
