/* The tiled product's loader for operands of any layout and type. See tiled_product.cuh. */
#pragma once

#include "matrix/tiled_layout.cuh"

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
                         char *stage) {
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
        start_copy<INPUT_RUN>((element *)(stage + input_place(line, offset)),
                              input + (is_inside ? pixel : 0) * p.input_pitch, is_inside);
    }
}

template <bool IS_WEIGHT> DEVICE element *locate(char *stage, u32 line, u32 term) {
    return (element *)(stage + (IS_WEIGHT ? weight_place(line, term) : input_place(line, term)));
}

/* A matrix whose depth runs along memory. Lines past `count` repeat the last. */
template <bool IS_WEIGHT, int WIDTH, class T>
DEVICE void load_lines(const T *matrix, i64 pitch, u32 first_line, u32 count, u32 k, u32 depth,
                       char *stage) {
    constexpr int LINES = IS_WEIGHT ? COLUMNS : ROWS, PER_LINE = DEPTH / WIDTH;
    const u32 offset = threadIdx.x % PER_LINE * WIDTH;
    const bool is_inside = k + offset < depth;
    if (is_inside) matrix += k + offset;
    UNROLL for (int first = 0; first < LINES; first += THREADS / PER_LINE) {
        const u32 line = first + threadIdx.x / PER_LINE;
        if (first + THREADS / PER_LINE > LINES && line >= LINES) break;
        start_copy<WIDTH>(locate<IS_WEIGHT>(stage, line, offset),
                          matrix + min(first_line + line, count - 1) * pitch, is_inside);
    }
}

/* The same for a matrix whose lines run along memory. */
template <bool IS_WEIGHT, int WIDTH, class T>
DEVICE void load_transposed(const T *matrix, i64 pitch, u32 first_line, u32 count, u32 k, u32 depth,
                            char *stage) {
    constexpr int LINES = IS_WEIGHT ? COLUMNS : ROWS;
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
            *locate<IS_WEIGHT>(stage, line + i, offset) = narrow<element>(widen(values.at[i]));
        }
    }
}

struct loader {
    const tile at;
    const window *windows;
    u32 k;

    METHOD loader(const problem &p, const tile &at) : at(at) {
        __shared__ window of_rows[WINDOW_RANK ? ROWS : 1];
        windows = of_rows;
        if (!WINDOW_RANK) return;
        for (u32 i = threadIdx.x; i < ROWS; i += THREADS) {
            of_rows[i] = window_of(p, at.pixel, min(at.row + i, p.rows - 1));
        }
        __syncthreads();
    }

    METHOD void aim(const problem &, u32 step) {
        k = step * DEPTH;
    }

    METHOD void start_inputs(const problem &p, char *stage) const {
#if WINDOW_RANK
        load_windows(p, windows, at.input, k, stage);
#elif TRANSPOSES_INPUT
        load_transposed<false, INPUT_RUN>(at.input, p.input_pitch, at.row, p.rows, k, p.depth,
                                          stage);
#else
        load_lines<false, INPUT_RUN>(at.input, p.input_pitch, at.row, p.rows, k, p.depth, stage);
#endif
    }

    METHOD void start_weights(const problem &p, char *stage) const {
#if TRANSPOSES_WEIGHTS
        load_transposed<true, WEIGHT_RUN>(at.weights, p.weight_pitch, at.column, p.columns, k,
                                          p.depth, stage);
#else
        load_lines<true, WEIGHT_RUN>(at.weights, p.weight_pitch, at.column, p.columns, k, p.depth,
                                     stage);
#endif
    }

    METHOD void finish(char *) const {
    }
};
