/* The transforms of Winograd's F(4x4, 3x3).
 *
 * Positions along each axis stand for the points 0, infinity, +A, -A, +B, -B, in that order. With
 * A * B = 1 the rounding error is about half that of the usual points 1 and 2. The weights'
 * transform is the one that is repeated most, so its scale factors are left to the output's. */
#include "cpu/kernels/vector.h"

enum { SIDE = KILN_WINOGRAD_SIDE, TILE = KILN_WINOGRAD_TILE };

#define A 0.70710678118654752F
#define B 1.41421356237309505F
#define A_SQUARED 0.5F
#define B_SQUARED 2.0F
#define A_SCALE (1 / (2 * A_SQUARED * (A_SQUARED - B_SQUARED)))
#define B_SCALE (1 / (2 * B_SQUARED * (B_SQUARED - A_SQUARED)))

INLINE vec add_scaled(vec x, float factor, vec y) {
    return multiply_add(splat(factor), y, x);
}

INLINE void plus_and_minus(vec even, float point, vec odd, vec *out) {
    out[0] = add_scaled(even, point, odd);
    out[1] = add_scaled(even, -point, odd);
}

INLINE void transform_inputs(const vec *d, vec *out) {
    out[0] = add_scaled(d[0] + d[4], -(A_SQUARED + B_SQUARED), d[2]);
    out[1] = add_scaled(d[1] + d[5], -(A_SQUARED + B_SQUARED), d[3]);
    plus_and_minus(add_scaled(d[4], -B_SQUARED, d[2]), A, add_scaled(d[3], -B_SQUARED, d[1]),
                   out + 2);
    plus_and_minus(add_scaled(d[4], -A_SQUARED, d[2]), B, add_scaled(d[3], -A_SQUARED, d[1]),
                   out + 4);
}

/* Gives one pair of positions. */
INLINE void transform_weights(vec g0, vec g1, vec g2, int pair, vec *out) {
    if (pair == 0) {
        out[0] = g0;
        out[1] = g2;
    } else {
        plus_and_minus(add_scaled(g0, pair == 1 ? A_SQUARED : B_SQUARED, g2), pair == 1 ? A : B, g1,
                       out);
    }
}

INLINE void transform_sums(const vec *m, vec *out) {
    vec a_even = m[2] + m[3], a_odd = m[2] - m[3], b_even = m[4] + m[5], b_odd = m[4] - m[5];
    out[0] = add_scaled(add_scaled(m[0], A_SCALE, a_even), B_SCALE, b_even);
    out[1] = add_scaled(a_odd * (A_SCALE * A), B_SCALE * B, b_odd);
    out[2] = add_scaled(a_even * (A_SCALE * A_SQUARED), B_SCALE * B_SQUARED, b_even);
    out[3] = add_scaled(add_scaled(m[1], A_SCALE * A_SQUARED * A, a_odd), B_SCALE * B_SQUARED * B,
                        b_odd);
}

/* The rows of `out` are padded to whole vectors. */
INLINE void input_vector(const float *const *pixels, int64_t channel, int64_t count, float *out,
                         int64_t stride) {
    vec half_done[SIDE][SIDE], line[SIDE], done[SIDE];
    UNROLL for (int x = 0; x < SIDE; x++) {
        UNROLL for (int y = 0; y < SIDE; y++) line[y] =
            load_some(pixels[y * SIDE + x] + channel, count);
        transform_inputs(line, half_done[x]);
    }
    UNROLL for (int y = 0; y < SIDE; y++) {
        UNROLL for (int x = 0; x < SIDE; x++) line[x] = half_done[x][y];
        transform_inputs(line, done);
        UNROLL for (int x = 0; x < SIDE; x++, out += stride) store(out + channel, done[x]);
    }
}

void KILN_KERNEL(winograd_input)(const float *const *pixels, int64_t channels, float *out,
                                 int64_t position_stride) {
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES) input_vector(pixels, c, LANES, out, position_stride);
    if (c < channels) input_vector(pixels, c, channels - c, out, position_stride);
}

INLINE void weights_part(kiln_dtype dtype, const void *weights, int64_t tap_stride, int64_t depth,
                         int part, float *out, int64_t stride) {
    for (int64_t i = 0; i < depth * KILN_PANEL; i += LANES) {
        vec columns[3][2], done[2];
        UNROLL for (int x = 0; x < 3; x++) {
            transform_weights(load_as(dtype, weights, i + x * tap_stride),
                              load_as(dtype, weights, i + (3 + x) * tap_stride),
                              load_as(dtype, weights, i + (6 + x) * tap_stride), part, columns[x]);
        }
        float *position = out + i;
        UNROLL for (int y = 0; y < 2; y++) {
            UNROLL for (int pair = 0; pair < 3; pair++, position += 2 * stride) {
                transform_weights(columns[0][y], columns[1][y], columns[2][y], pair, done);
                store(position, done[0]);
                store(position + stride, done[1]);
            }
        }
    }
}

void KILN_KERNEL(winograd_weights)(kiln_dtype dtype, const void *weights, int64_t tap_stride,
                                   int64_t depth, int part, float *out, int64_t position_stride) {
    if (dtype == KILN_F16) {
        weights_part(KILN_F16, weights, tap_stride, depth, part, out, position_stride);
    } else if (dtype == KILN_BF16) {
        weights_part(KILN_BF16, weights, tap_stride, depth, part, out, position_stride);
    } else if (part == 0) {
        weights_part(KILN_F32, weights, tap_stride, depth, 0, out, position_stride);
    } else {
        weights_part(KILN_F32, weights, tap_stride, depth, part, out, position_stride);
    }
}

/* The rows of `sums` are padded to whole vectors. */
INLINE void output_vector(const kiln_winograd_tile *tile, int64_t channel, int64_t count) {
    vec half_done[SIDE][TILE], line[SIDE], done[TILE];
    const float *sums = tile->sums + channel;
    UNROLL for (int y = 0; y < SIDE; y++) {
        UNROLL for (int x = 0; x < SIDE; x++, sums += tile->position_stride) line[x] = load(sums);
        transform_sums(line, half_done[y]);
    }
    vec bias = bias_of(&tile->finish, channel, count);
    UNROLL for (int x = 0; x < TILE; x++) {
        if (x >= tile->width) break;
        UNROLL for (int y = 0; y < SIDE; y++) line[y] = half_done[y][x];
        transform_sums(line, done);
        UNROLL for (int y = 0; y < TILE; y++) {
            if (y >= tile->height) break;
            int64_t pixel = y * tile->row_step + x * tile->column_step;
            store_some(tile->y + pixel * tile->y_pitch + channel,
                       finished(&tile->finish, done[y] + bias, pixel, channel, count), count);
        }
    }
}

void KILN_KERNEL(winograd_output)(const kiln_winograd_tile *tile) {
    const kiln_winograd_tile copy = *tile; /* No store can change a copy. */
    for (int64_t c = 0; c < copy.channels; c += LANES) output_vector(&copy, c, copy.channels - c);
}
