/* The geometry of Conv, ConvTranspose and Pool, always as three spatial axes. */
#ifndef KILN_CPU_WINDOW_H
#define KILN_CPU_WINDOW_H

#include "cpu/job.h"

typedef struct kiln_cpu_axis {
    int64_t in, out, kernel, stride, dilation, front, back;
} kiln_cpu_axis;

/* A line is a run of pixels along x. Axes that the operator does not have are of size 1. */
typedef struct kiln_cpu_window {
    kiln_cpu_axis z, y, x;
    int64_t batch, in_channels, out_channels, x_pitch;
} kiln_cpu_window;

kiln_cpu_window kiln_cpu_window_of(const kiln_cpu_job *job);

/* True if the z axis changes nothing. */
static inline bool kiln_cpu_is_planar(const kiln_cpu_window *window) {
    const kiln_cpu_axis *z = &window->z;
    return z->in == 1 && z->out == 1 && z->kernel == 1 && z->front == 0 && z->back == 0;
}

/* The input cell under a tap of output cell `out`. It may be padding. */
static inline int64_t kiln_cpu_cell(const kiln_cpu_axis *axis, int64_t out, int64_t tap) {
    return out * axis->stride + tap * axis->dilation - axis->front;
}

/* The taps of output cell `out` that lie on input cells from `low` up to `high`. */
kiln_range kiln_cpu_taps_within(const kiln_cpu_axis *axis, int64_t out, int64_t low, int64_t high);

/* The input cells, padding aside, from the first tap of some output cells to their last. */
kiln_range kiln_cpu_cells_under(const kiln_cpu_axis *axis, kiln_range out);
/* The most that there can be under so many output cells. */
int64_t kiln_cpu_most_cells_under(const kiln_cpu_axis *axis, int64_t count);

static inline int64_t kiln_cpu_line_count(const kiln_cpu_window *window) {
    return window->batch * window->z.out * window->y.out;
}

/* Describes output line `line`, but for `y` and `y_pitch`. It has a plane even if that has no
 * lines. Returns the first of the window's lines of taps that is not on padding. */
int64_t kiln_cpu_describe_line(const kiln_cpu_window *window, kiln_dtype dtype, const void *x,
                               int64_t line, kiln_window_line *out);

#endif
