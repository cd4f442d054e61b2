/* What RoiAlign and CropAndResize share. Needs T, Y, Place, Index and WIDTH.
 *
 * Positions are computed with __fmul_rn, which is never fused with an addition: the last bit can
 * decide whether a sample is inside the image. */
#pragma once
#include "kernels/functions.cuh"
#include "kernels/indices.cuh"

typedef wide<Y> R;

struct crop_shape {
    i64 batch, height, width, channels, boxes, rows, columns;
};

/* One thread's cell and channels of one box. */
struct crop_cell {
    const T *image; /* Null past the end, or after a fault. */
    i64 item, row, column;
    f32 box[4];
    R totals[WIDTH];

    METHOD crop_cell(const T *x, const Place *boxes, const Index *images, const crop_shape &s,
                     FAULT_PARAMETERS) {
        i64 index = item = start_item(), channel = split_off(index, s.channels / WIDTH) * WIDTH;
        column = split_off(index, s.columns);
        row = split_off(index, s.rows);
        i64 sample =
            index < s.boxes ? checked_index(images[index], s.batch, status, node_number) : -1;
        image = sample < 0 ? nullptr : x + sample * s.height * s.width * s.channels + channel;
        UNROLL for (int i = 0; i < 4; i++) box[i] = image ? (f32)widen(boxes[index * 4 + i]) : 0;
    }

    /* Takes in the weighted corners around (y, x), which is inside the image. */
    template <bool IS_MAX> METHOD void add_sample(const crop_shape &s, f32 y, f32 x) {
        R down = y - floorf(y), right = x - floorf(x);
        UNROLL for (int corner = 0; corner < 4; corner++) {
            R weight = (corner / 2 ? down : 1 - down) * (corner % 2 ? right : 1 - right);
            i64 pixel = smaller((i64)y + corner / 2, s.height - 1) * s.width +
                        smaller((i64)x + corner % 2, s.width - 1);
            pack<T, WIDTH> values = load<WIDTH>(image + pixel * s.channels);
            UNROLL for (int i = 0; i < WIDTH; i++) {
                R part = weight * (R)widen(values.at[i]);
                totals[i] = IS_MAX ? fn_max(totals[i], part) : totals[i] + (weight == 0 ? 0 : part);
            }
        }
    }

    METHOD void write(Y *y) const {
        pack<Y, WIDTH> result;
        UNROLL for (int i = 0; i < WIDTH; i++) result.at[i] = narrow<Y>(totals[i]);
        store(y + item * WIDTH, result);
    }
};
