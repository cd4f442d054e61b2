/* What lies beyond the ends of an axis. Needs MODE, a kiln_pad_mode. */
#pragma once
#include "kernels/plain.cuh"

enum { CONSTANT, REFLECT, EDGE, WRAP, SYMMETRIC };

/* The cell in 0..size-1 that `position` copies, or -1 for the constant. */
DEVICE i64 source_position(i64 position, i64 size) {
    if (position >= 0 && position < size) return position;
    if (MODE == CONSTANT || size <= 0) return -1;
    if (MODE == EDGE || size == 1) return position < 0 ? 0 : size - 1;
    i64 period = MODE == WRAP ? size : MODE == REFLECT ? 2 * size - 2 : 2 * size;
    i64 phase = (position % period + period) % period;
    return phase < size ? phase : period - phase - (MODE == SYMMETRIC);
}
