/* Needs what kernels/rows.cuh does, and IS_LOG. */
#include "kernels/rows.cuh"

KERNEL(MAX_LANES) softmax_rows(row_shape shape, T *y, const T *x) {
    row_part row(shape, x);
    R peak = -infinity(), sum = 0;
    EACH_ELEMENT(row) peak = larger(peak, row.values[n][i]);
    peak = row.combine<true>(peak);
    EACH_ELEMENT(row) {
        R shifted = row.values[n][i] - peak, power = fn_exp(shifted);
        row.values[n][i] = IS_LOG ? shifted : power;
        sum += power;
    }
    sum = row.combine<false>(sum);
    R last_step = IS_LOG ? fn_log(sum) : 1 / sum;
    EACH_ELEMENT(row) {
        row.values[n][i] = IS_LOG ? row.values[n][i] - last_step : row.values[n][i] * last_step;
    }
    row.write(y);
}
