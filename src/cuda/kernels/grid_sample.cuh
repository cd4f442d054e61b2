/* Needs T, Y, Place, AXES, WIDTH, TAPS (along each axis), ALIGNS_CORNERS and MODE. */
#include "kernels/borders.cuh"
#include "kernels/functions.cuh"

typedef wide<Y> R;

struct image_shape {
    i64 batch, sizes[AXES], channels;
};

/* In double precision, so that the nearest cell is the reference kernel's. */
DEVICE f64 sample_position(wide<Place> place, i64 size) {
    const f64 limit = (f64)(1ll << 46), shifted = place + 1;
    f64 position = ALIGNS_CORNERS ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2;
    return fmin(fmax((f64)(wide<Place>)position, -limit), limit);
}

DEVICE R tap_weight(R distance) {
    const R a = (R)-0.75, d = fn_abs(distance);
    if (TAPS == 1) return 1;
    if (TAPS == 2) return d < 1 ? 1 - d : 0;
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
}

KERNEL(BLOCK) grid_sample(Y *y, const T *x, const Place *grid, image_shape image, i64 points) {
    i64 item = start_item(), point = item;
    i64 channel = split_off(point, image.channels / WIDTH) * WIDTH, sample = point / points;
    if (sample >= image.batch) return;
    i64 first_cells[AXES];
    R first_distances[AXES], sums[WIDTH] = {};
    int taps = 1;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        f64 at = sample_position(widen(grid[point * AXES + AXES - 1 - axis]), image.sizes[axis]);
        first_cells[axis] = TAPS == 1 ? (i64)rint(at) : (i64)floor(at) - TAPS / 2 + 1;
        first_distances[axis] = (R)(first_cells[axis] - at);
        taps *= TAPS;
    }
    for (int tap = 0; tap < taps; tap++) {
        i64 pixel = sample;
        R weight = 1;
        UNROLL for (int axis = 0, rest = tap; axis < AXES; axis++, rest /= TAPS) {
            i64 cell = source_position(first_cells[axis] + rest % TAPS, image.sizes[axis]);
            weight *= cell < 0 ? 0 : tap_weight(first_distances[axis] + rest % TAPS);
            pixel = pixel * image.sizes[axis] + cell;
        }
        if (weight == 0) continue;
        pack<T, WIDTH> values = load<WIDTH>(x + pixel * image.channels + channel);
        UNROLL for (int i = 0; i < WIDTH; i++) sums[i] += weight * widen(values.at[i]);
    }
    pack<Y, WIDTH> result;
    UNROLL for (int i = 0; i < WIDTH; i++) result.at[i] = narrow<Y>(sums[i]);
    store(y + item * WIDTH, result);
}
