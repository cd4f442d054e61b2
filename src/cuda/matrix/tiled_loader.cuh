/* Gathers the tiled product's operands into shared memory. See tiled_product.cuh. */
#pragma once

#include "matrix/copy.cuh"

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
/* 16 bytes of padding put eight consecutive lines in different banks. */
constexpr int LINE = DEPTH + 16 / sizeof(element);
constexpr int STAGE = (ROWS + COLUMNS) * LINE;

struct axis {
    divider output, kernel, stride;
    int input, dilation, front;
};

struct problem {
    u32 rows, columns, depth; /* Of one group or one matrix of a batch. */
    divider column_tiles, row_tiles, groups, channels;
    u32 split;
    i64 input_pitch, weight_pitch;
    row_map input_batches, weight_batches;
    axis axes[3];
};

/* Where a window starts. Axes from WINDOW_RANK on are unused. */
struct alignas(16) window {
    int first_pixel, start[3];
};

DEVICE window window_of(const problem &p, u32 row) {
    window w = {};
    u32 pixels = 1;
    UNROLL for (int i = WINDOW_RANK - 1; i >= 0; i--) {
        const axis &a = p.axes[i];
        const int at = row % a.output;
        w.start[i] = IS_TRANSPOSED_CONVOLUTION ? at + a.front : at * a.stride.divisor - a.front;
        row = row / a.output;
        pixels *= a.input;
    }
    w.first_pixel = row * pixels;
    return w;
}

/* False if the tap falls on padding, or between a transposed convolution's inputs. */
DEVICE bool find_pixel(const problem &p, const window &w, const int (&reach)[3], int &pixel) {
    bool is_inside = true;
    u32 within = 0;
    UNROLL for (int i = 0; i < WINDOW_RANK; i++) {
        u32 at = w.start[i] + (IS_TRANSPOSED_CONVOLUTION ? -reach[i] : reach[i]);
        if (IS_TRANSPOSED_CONVOLUTION) {
            is_inside &= (int)at >= 0 && at % p.axes[i].stride == 0;
            at = at / p.axes[i].stride;
        }
        is_inside &= at < (u32)p.axes[i].input;
        within = within * p.axes[i].input + at;
    }
    pixel = w.first_pixel + within;
    return is_inside;
}

DEVICE void load_windows(const problem &p, const window *windows, const input_type *input, u32 k,
                         element *to) {
    constexpr int PER_LINE = DEPTH / INPUT_RUN;
    const u32 offset = threadIdx.x % PER_LINE * INPUT_RUN;
    k += offset;
    input += k % p.channels;
    u32 tap = k / p.channels;
    int reach[3] = {};
    UNROLL for (int i = WINDOW_RANK - 1; i >= 0; i--) {
        reach[i] = tap % p.axes[i].kernel * p.axes[i].dilation;
        tap = tap / p.axes[i].kernel;
    }
    UNROLL for (int first = 0; first < ROWS; first += THREADS / PER_LINE) {
        const u32 line = first + threadIdx.x / PER_LINE;
        if (first + THREADS / PER_LINE > ROWS && line >= ROWS) break;
        int pixel;
        const bool is_inside = find_pixel(p, windows[line], reach, pixel) && k < p.depth;
        start_copy<INPUT_RUN>(to + line * LINE + offset,
                              input + (is_inside ? pixel : 0) * p.input_pitch, is_inside);
    }
}

/* LINES lines of a matrix whose depth runs along memory. Lines past `count` repeat the last. */
template <int LINES, int WIDTH, class T>
DEVICE void load_lines(const T *matrix, i64 pitch, u32 first_line, u32 count, u32 k, u32 depth,
                       element *to) {
    constexpr int PER_LINE = DEPTH / WIDTH;
    const u32 offset = threadIdx.x % PER_LINE * WIDTH;
    const bool is_inside = k + offset < depth;
    if (is_inside) matrix += k + offset;
    UNROLL for (int first = 0; first < LINES; first += THREADS / PER_LINE) {
        const u32 line = first + threadIdx.x / PER_LINE;
        if (first + THREADS / PER_LINE > LINES && line >= LINES) break;
        start_copy<WIDTH>(to + line * LINE + offset,
                          matrix + min(first_line + line, count - 1) * pitch, is_inside);
    }
}

/* The same for a matrix whose lines run along memory. */
template <int LINES, int WIDTH, class T>
DEVICE void load_transposed(const T *matrix, i64 pitch, u32 first_line, u32 count, u32 k, u32 depth,
                            element *to) {
    UNROLL for (int first = 0; first < LINES / WIDTH * DEPTH; first += THREADS) {
        const u32 index = first + threadIdx.x;
        const u32 offset = index % 8 + index / (8 * LINES / WIDTH) * 8;
        const u32 line = index / 8 % (LINES / WIDTH) * WIDTH;
        if (offset >= DEPTH) break;
        pack<T, WIDTH> values = {};
        if (k + offset < depth && first_line + line < count) {
            values = *(const pack<T, WIDTH> *)(matrix + (k + offset) * pitch + first_line + line);
        }
        UNROLL for (int i = 0; i < WIDTH; i++) {
            to[(line + i) * LINE + offset] = narrow<element>(widen(values.at[i]));
        }
    }
}

struct loader {
    const input_type *input;
    const weight_type *weights;
    const window *windows;
    u32 row, column;

    METHOD void load(const problem &p, u32 k, element *to) const {
#if WINDOW_RANK
        load_windows(p, windows, input, k, to);
#elif TRANSPOSES_INPUT
        load_transposed<ROWS, INPUT_RUN>(input, p.input_pitch, row, p.rows, k, p.depth, to);
#else
        load_lines<ROWS, INPUT_RUN>(input, p.input_pitch, row, p.rows, k, p.depth, to);
#endif
        to += ROWS * LINE;
#if TRANSPOSES_WEIGHTS
        load_transposed<COLUMNS, WEIGHT_RUN>(weights, p.weight_pitch, column, p.columns, k, p.depth,
                                             to);
#else
        load_lines<COLUMNS, WEIGHT_RUN>(weights, p.weight_pitch, column, p.columns, k, p.depth, to);
#endif
        close_copy_group();
    }
};
