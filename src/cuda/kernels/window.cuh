/* The geometry of a convolution or a pool. Needs SPATIAL_RANK. */
#pragma once

struct window_axis {
    i64 source_size, result_size, kernel, stride, dilation, front, back;
};

struct window {
    window_axis at[SPATIAL_RANK];
};
