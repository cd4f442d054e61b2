/* Interpolation: where samples lie, and weighted sums of the cells around them. */
#ifndef KILN_OPS_TAPS_H
#define KILN_OPS_TAPS_H

#include "ops/lanes.h"

/* One cell along one axis. */
typedef struct kiln_tap {
    int64_t index;
    double weight;
} kiln_tap;

/* The weight of a cell at `distance` from a linear or cubic sample. */
double kiln_tap_weight(kiln_interpolation interpolation, double cubic_a, double distance);

typedef struct kiln_axis_taps {
    const kiln_tap *taps;
    int64_t count;
    int64_t stride; /* Elements from one cell of the axis to the next. */
} kiln_axis_taps;

/* Adds to `sums` the `width` elements at each combination of the axes' taps, counted from element
 * `first`, times the product of their weights and `weight`. Taps of weight 0 are not read. */
void kiln_add_taps(const kiln_view *x, const kiln_axis_taps *axes, int axis_count, int64_t first,
                   double weight, int64_t width, kiln_lane *sums);

/* In cells, for a GridSample's `place`, which runs from -1 to 1 across the axis. It is rounded as
 * the grid is, and fits an integer; NaN gives the least. */
static inline double kiln_grid_position(const kiln_grid_sample_attrs *attrs, int64_t size,
                                        double place, bool is_double) {
    const double shifted = is_double ? place + 1 : (float)(place + 1),
                 most = (double)KILN_MAX_ELEMENTS;
    double position =
        attrs->align_corners ? shifted / 2 * (double)(size - 1) : (shifted * (double)size - 1) / 2;
    if (!is_double) position = (float)position;
    return position > most ? most : position > -most ? position : -most;
}

/* One axis of a Resize. */
typedef struct kiln_resize_axis {
    const kiln_resize_attrs *attrs;
    int64_t input_size, output_size;
    float scale, roi_start, roi_end;
    int64_t tap_count; /* For each output cell: 1, 2 or 4, or more with `antialias`. */
} kiln_resize_axis;

/* Describes attrs->axes.at[which]. Reads shapes and planned inputs only. */
kiln_resize_axis kiln_resize_axis_of(const kiln_call *call, int which);
/* Gives the `tap_count` taps of output cell `index`, all inside the input. False if the cell takes
 * the extrapolation value instead. */
bool kiln_resize_taps(const kiln_resize_axis *axis, int64_t index, kiln_tap *out_taps);

#endif
