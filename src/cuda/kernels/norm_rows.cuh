/* Needs what kernels/rows.cuh does, and Scale, Bias and IS_RMS. */
#include "kernels/rows.cuh"

KERNEL(MAX_LANES)
norm_rows(row_shape shape, T *y, const T *x, const Scale *scale, const Bias *bias, f32 epsilon) {
    row_part row(shape, x);
    R mean = 0, squares = 0;
    if (!IS_RMS) {
        EACH_ELEMENT(row) mean += row.values[n][i];
        mean = row.combine<false>(mean) / (int)shape.length;
    }
    EACH_ELEMENT(row) {
        row.values[n][i] -= mean;
        squares += row.values[n][i] * row.values[n][i];
    }
    R factor = fn_rsqrt(row.combine<false>(squares) / (int)shape.length + epsilon);
    UNROLL for (int n = 0; n < LOADS; n++) {
        if (!row.has(n)) continue;
        pack<Scale, WIDTH> scales = {};
        pack<Bias, WIDTH> biases = {};
        if (scale) scales = load<WIDTH>(scale + row.column(n));
        if (bias) biases = load<WIDTH>(bias + row.column(n));
        UNROLL for (int i = 0; i < WIDTH; i++) {
            R weight = scale ? (R)widen(scales.at[i]) : 1;
            row.values[n][i] = row.values[n][i] * factor * weight + (R)widen(biases.at[i]);
        }
    }
    row.write(y);
}
