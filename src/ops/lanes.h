/* Runs of elements in a wide form, which lets one reference kernel serve every dtype. */
#ifndef KILN_OPS_LANES_H
#define KILN_OPS_LANES_H

#include "ops/ops.h"

/* Floats use `f`. Integers and bool use `i`, which holds a uint64's bits. Zero bytes are 0. */
typedef union kiln_lane {
    double f;
    int64_t i;
} kiln_lane;

/* The length of the runs that kernels keep on the stack. */
enum { KILN_LANES = 64 };

/* Elements first, first + stride, ... of `view`. Storing rounds or wraps to its dtype. */
void kiln_lanes_load(const kiln_view *view, int64_t first, int64_t stride, int64_t count,
                     kiln_lane *out);
void kiln_lanes_store(const kiln_view *view, int64_t first, int64_t stride, int64_t count,
                      const kiln_lane *lanes);

/* The sum of a[i] * b[first + i], and sums[i] += a * b[first + i]. Integers wrap. */
kiln_lane kiln_lanes_dot(const kiln_lane *a, const kiln_view *b, int64_t first, int64_t count);
void kiln_lanes_add_scaled(kiln_lane *sums, kiln_lane a, const kiln_view *b, int64_t first,
                           int64_t count);

/* Sets each total to the reduction of nothing. */
void kiln_lanes_start(kiln_reduction reduction, kiln_dtype dtype, kiln_lane *totals, int64_t count);
/* Folds values[i] into totals[i * stride]. A mean is summed. Minima and maxima pass NaN on. */
void kiln_lanes_fold(kiln_reduction reduction, kiln_dtype dtype, kiln_lane *totals, int64_t stride,
                     const kiln_lane *values, int64_t count);

/* An integer that sorts as the element does, with NaN above infinity. */
int64_t kiln_lane_rank(kiln_dtype dtype, kiln_lane lane);

#endif
