/* One element of any convolution. Needs X, W, Bias, SPATIAL_RANK and IS_TRANSPOSED. */
#include "kernels/functions.cuh"
#include "kernels/plain.cuh"
#include "kernels/window.cuh"

struct conv_channels {
    i64 filters, filters_per_group, per_group, source_pitch;
};

/* The source cell that reaches result cell `position` through `tap`, or one outside the source. */
DEVICE i64 source_cell(const window_axis &axis, i64 position, i64 tap) {
    if (!IS_TRANSPOSED) return position * axis.stride + tap * axis.dilation - axis.front;
    i64 cell = position + axis.front - tap * axis.dilation;
    return cell < 0 || split_off(cell, axis.stride) ? -1 : cell;
}

DEVICE sum_of<X> conv_sum(i64 position, const X *x, const W *w, const Bias *bias,
                          const window &axes, const conv_channels &channels) {
    typedef sum_of<X> Sum;
    i64 filter = split_off(position, channels.filters), at[SPATIAL_RANK], taps = 1;
    UNROLL for (int i = SPATIAL_RANK - 1; i >= 0; i--) {
        at[i] = split_off(position, axes.at[i].result_size);
        taps *= axes.at[i].kernel;
    }
    x += filter / channels.filters_per_group * channels.per_group;
    w += filter * taps * channels.per_group;
    Sum sum = 0;
    for (i64 tap = 0; tap < taps; tap++, w += channels.per_group) {
        i64 rest = tap, pixel = 0, pixels = 1;
        bool is_inside = true;
        UNROLL for (int i = SPATIAL_RANK - 1; i >= 0; i--) {
            i64 cell = source_cell(axes.at[i], at[i], split_off(rest, axes.at[i].kernel));
            is_inside &= cell >= 0 && cell < axes.at[i].source_size;
            pixel += cell * pixels;
            pixels *= axes.at[i].source_size;
        }
        if (!is_inside) continue;
        const X *source = x + (position * pixels + pixel) * channels.source_pitch;
        for (i64 c = 0; c < channels.per_group; c++) {
            sum = fn_add(sum, fn_mul((Sum)widen(source[c]), (Sum)widen(w[c])));
        }
    }
    return bias ? fn_add(sum, (Sum)widen(bias[filter])) : sum;
}
