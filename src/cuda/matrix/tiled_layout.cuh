/* The tiled product's arguments and stages. See tiled_product.cuh. */
#pragma once

#include "matrix/boxes.cuh"
#include "matrix/cells.cuh"
#include "matrix/copy.cuh"

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int WARP_ROWS = ROWS / WARPS_DOWN, WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
constexpr int LINE_BYTES = DEPTH * sizeof(element);
constexpr int INPUT_BYTES = ROWS * LINE_BYTES, STAGE_BYTES = (ROWS + COLUMNS) * LINE_BYTES;
/* The neighbouring columns that a lane ends up with. */
constexpr int SPAN = WARP_COLUMNS % 32 ? 4 : 8;

struct axis {
    divider output, kernel, stride;
    int input, dilation, front;
};

struct problem {
    u32 rows, columns, depth; /* Of one group or one matrix of a batch. */
    divider column_tiles, row_tiles, groups, channels;
    u32 split, runs_backwards, weights_are_constant;
    i64 input_pitch, weight_pitch;
    row_map input_batches, weight_batches;
    axis axes[3];
    cell_map cells;
};

/* A tile's matrices, and its corner in them. */
struct tile {
    const input_type *input;
    const weight_type *weights;
    u32 row, column;
    cell_pixel pixel;
};

/* Where a term of a row lies in a stage, in bytes. */
DEVICE u32 input_place(u32 row, u32 term) {
    return swizzle<LINE_BYTES>(row * LINE_BYTES + term * sizeof(element));
}

/* A lane sums two columns of every eight lines. Weights lie in the order that makes SPAN of those
 * neighbours, so that results leave straight from the registers. */
DEVICE u32 column_in_line(u32 line) {
    return line / (4 * SPAN) * (4 * SPAN) + line / 2 % 4 * SPAN + line % (4 * SPAN) / 8 * 2 +
           line % 2;
}

DEVICE u32 weight_place(u32 column, u32 term) {
    const u32 line = column / (4 * SPAN) * (4 * SPAN) + column % SPAN / 2 * 8 +
                     column / SPAN % 4 * 2 + column % 2;
    return INPUT_BYTES + input_place(line, term);
}

/* Where a window starts. Axes from WINDOW_RANK on are unused. */
struct alignas(16) window {
    int first_pixel, start[3];
};

DEVICE window window_of(const problem &p, const cell_pixel &pixel, u32 row) {
    window w = {};
    u32 pixels = 1;
    UNROLL for (int i = WINDOW_RANK - 1; i >= 0; i--) {
        const axis &a = p.axes[i];
        const int at = row % a.output;
        w.start[i] = IS_TRANSPOSED_CONVOLUTION ? at + a.front : at * a.stride.divisor - a.front;
        w.start[i] += i == WINDOW_RANK - 1 ? pixel.delay_x(p.cells) : pixel.delay_y(p.cells);
        row = row / a.output;
        pixels *= a.input;
    }
    w.first_pixel = row * pixels;
    return w;
}
