/* What convolutions and pools have in common. */
#ifndef KILN_OPS_WINDOW_H
#define KILN_OPS_WINDOW_H

#include "ops/rules.h"

/* Bounds strides, dilations, pads and a window's extent, so that kernels can use 32 bits. */
enum { KILN_MAX_WINDOW = 1 << 24 };

#define KILN_WINDOW_FIELDS(type)                                                                   \
    KILN_ATTR_IN(INTS, type, window.strides, 1, KILN_MAX_WINDOW),                                  \
        KILN_ATTR_IN(INTS, type, window.dilations, 1, KILN_MAX_WINDOW),                            \
        KILN_ATTR_IN(INTS, type, window.pads, -KILN_MAX_WINDOW, KILN_MAX_WINDOW),                  \
        KILN_ATTR_IN(INT, type, window.padding, 0, KILN_PADDING_SAME_LOWER)

typedef enum kiln_window_use {
    KILN_WINDOW_FLOOR,     /* Only whole windows count. */
    KILN_WINDOW_CEIL,      /* A pool's `ceil_mode`. */
    KILN_WINDOW_TRANSPOSED /* ConvTranspose. */
} kiln_window_use;

/* Fails unless `x` is [N, spatial..., C] with `spatial_rank` spatial axes, from one to three. */
kiln_error *kiln_expect_spatial(const kiln_type *x, int spatial_rank);
/* Checks `window` against `x`, and gives x's type with the output's spatial sizes. `kernel` has
 * `spatial_rank` sizes. */
kiln_error *kiln_infer_window(const kiln_window *window, kiln_window_use use, const kiln_type *x,
                              const kiln_dim *kernel, int spatial_rank, kiln_type *out);

/* One spatial axis of a running kernel. */
typedef struct kiln_window_axis {
    int64_t input, output, kernel, stride, dilation, front, back;
} kiln_window_axis;

/* Describes three axes; those that `x` lacks come first, with size 1. */
void kiln_window_axes(const kiln_window *window, const kiln_shape *x, const int64_t *kernel,
                      const kiln_shape *out, kiln_window_axis out_axes[KILN_MAX_SPATIAL_RANK]);

#endif
