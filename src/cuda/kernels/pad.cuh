/* Needs T, AXES, WIDTH (of the last axis's units) and MODE, a kiln_pad_mode. */
#include "kernels/borders.cuh"

/* An axis is cropped first, and what is kept is then padded. */
struct pad_axis {
    i64 result_size, source_size, front, cropped_front, kept_size;
};

struct pad_axes {
    pad_axis at[AXES];
};

KERNEL(BLOCK) pad(pad_axes axes, i64 count, T *y, const T *x, const T *value) {
    i64 item = start_item(), rest = item, offset = 0, stride = WIDTH;
    if (item >= count) return;
    bool is_inside = true;
    UNROLL for (int i = AXES - 1; i >= 0; i--) {
        const pad_axis axis = axes.at[i];
        i64 position =
            source_position(split_off(rest, axis.result_size) - axis.front, axis.kept_size);
        is_inside &= position >= 0;
        offset += (position + axis.cropped_front) * stride;
        stride *= axis.source_size;
    }
    pack<T, WIDTH> values;
    if (is_inside) {
        values = load<WIDTH>(x + offset);
    } else {
        UNROLL for (int i = 0; i < WIDTH; i++) values.at[i] = value ? *value : 0;
    }
    store(y + item * WIDTH, values);
}
