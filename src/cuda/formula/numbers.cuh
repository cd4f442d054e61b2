/* The sizes and strides of a formula: NUMBERS of them. See formula.c. */
#include "kernels/plain.cuh"

struct numbers {
    u32 at[NUMBERS];
};

/* Returns position % size, and leaves position / size. The three numbers are a `divider`. */
DEVICE u32 split_off(u32 &position, const u32 *size) {
    const u32 whole = position;
    position = whole / divider{size[0], size[1], size[2]};
    return whole - position * size[0];
}
