/* Weighted sums of rows, for Resize. */
#include "cpu/kernels/vector.h"

void KILN_KERNEL(blend)(const float *const *rows, const float *weights, int64_t row_count, float *y,
                        int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec sum = splat(0);
        for (int64_t r = 0; r < row_count; r++) {
            sum = multiply_add(splat(weights[r]), load_some(rows[r] + i, count - i), sum);
        }
        store_some(y + i, sum, count - i);
    }
}

/* Sums each of the four bytes of a lane by itself, and interleaves them at the end. */
void KILN_KERNEL(blend_bytes)(const uint8_t *const *rows, const float *weights, int64_t row_count,
                              float *y, int64_t count) {
    int64_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        vec sums[4] = {0};
        for (int64_t r = 0; r < row_count; r++) {
            ivec words;
            memcpy(&words, rows[r] + i, sizeof words);
            UNROLL for (int k = 0; k < 4; k++) {
                vec bytes = __builtin_convertvector(words >> 8 * k & 255, vec);
                sums[k] = multiply_add(splat(weights[r]), bytes, sums[k]);
            }
        }
        const vec evens[2] = {zip_low(sums[0], sums[2]), zip_high(sums[0], sums[2])};
        const vec odds[2] = {zip_low(sums[1], sums[3]), zip_high(sums[1], sums[3])};
        UNROLL for (int k = 0; k < 2; k++) {
            store(y + i + 2 * k * LANES, zip_low(evens[k], odds[k]));
            store(y + i + (2 * k + 1) * LANES, zip_high(evens[k], odds[k]));
        }
    }
    for (; i < count; i++) {
        y[i] = 0;
        for (int64_t r = 0; r < row_count; r++) y[i] += weights[r] * (float)rows[r][i];
    }
}
