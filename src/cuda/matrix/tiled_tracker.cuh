/* The tiled product's fast loader. Each thread moves 16 bytes of a few lines, and keeps in its
 * registers where they start and which of their taps fall inside the input. */
#pragma once

#include "matrix/tiled_layout.cuh"

/* These two keep the compiler from working offsets out anew at each step, or widening them. */
DEVICE int kept(int value) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+r"(value));
#endif
    return value;
}

DEVICE const element *moved(const element *from, int offset) {
#ifdef __CUDA_ARCH__
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(from) : "r"(offset), "n"((int)sizeof(element)));
    return from;
#else
    return from + offset;
#endif
}

struct loader {
    static constexpr int WIDTH = 16 / sizeof(element), PER_LINE = DEPTH / WIDTH;
    static constexpr int STRIDE = THREADS / PER_LINE, INPUTS = (ROWS + STRIDE - 1) / STRIDE;
    static constexpr int COUNT = INPUTS + (COLUMNS + STRIDE - 1) / STRIDE;
    static constexpr int AXIS_BITS = 32 / (WINDOW_RANK ? WINDOW_RANK : 1);

    const element *input, *weights;
    int starts[COUNT];
    u32 padding[INPUTS]; /* For each axis, a bit for each tap. */
    u32 first_place;
    /* Of the step being loaded. */
    const element *step_input, *step_weights;
    u32 tap_bits;
    bool is_inside;
    pack<u32, 4> held[COPIES_ALONE ? 1 : COUNT];

    DEVICE u32 line_of(int copy) {
        return (copy < INPUTS ? copy : copy - INPUTS) * STRIDE + threadIdx.x / PER_LINE;
    }

    DEVICE bool exists(int copy) {
        const u32 lines = copy < INPUTS ? ROWS : COLUMNS;
        return lines % STRIDE == 0 || line_of(copy) < lines;
    }

    METHOD u32 place_of(int copy) const {
        return first_place +
               (copy < INPUTS ? copy * STRIDE : ROWS + (copy - INPUTS) * STRIDE) * LINE_BYTES;
    }

    METHOD void track_window(const problem &p, int copy, const window &w) {
        int pixel = 0;
        padding[copy] = 0;
        UNROLL for (int i = 0; i < WINDOW_RANK; i++) pixel = pixel * p.axes[i].input + w.start[i];
        starts[copy] = (w.first_pixel + pixel) * (int)p.input_pitch;
        UNROLL for (int i = 0; i < WINDOW_RANK; i++) {
            const int sizes[] = {KERNEL_SIZES};
            UNROLL for (int tap = 0; tap < sizes[i]; tap++) {
                const u32 at = w.start[i] + tap * p.axes[i].dilation;
                if (at >= (u32)p.axes[i].input) padding[copy] |= 1u << (i * AXIS_BITS + tap);
            }
        }
    }

    /* Lines past the end repeat the last. */
    METHOD loader(const problem &p, const tile &at) : input(at.input), weights(at.weights) {
        UNROLL for (int copy = 0; copy < INPUTS; copy++) {
            const u32 row = min(at.row + line_of(copy), p.rows - 1);
            starts[copy] = row * (int)p.input_pitch;
            if (WINDOW_RANK) track_window(p, copy, window_of(p, at.pixel, row));
        }
        UNROLL for (int copy = INPUTS; copy < COUNT; copy++) {
            const u32 column = min(at.column + column_in_line(line_of(copy)), p.columns - 1);
            starts[copy] = column * (int)p.weight_pitch;
        }
        first_place = kept(input_place(line_of(0), threadIdx.x % PER_LINE * WIDTH));
        UNROLL for (int copy = 0; copy < COUNT; copy++) starts[copy] = kept(starts[copy]);
    }

    METHOD void aim(const problem &p, u32 step) {
        const u32 term = step * DEPTH + threadIdx.x % PER_LINE * WIDTH;
        is_inside = term < p.depth;
        u32 tap = WINDOW_RANK ? term / p.channels : 0;
        int stride = (int)p.input_pitch, input_offset = term - tap * p.channels.divisor;
        tap_bits = 0;
        UNROLL for (int i = WINDOW_RANK - 1; i >= 0; i--) {
            const u32 sizes[] = {KERNEL_SIZES}, along = tap % sizes[i];
            tap /= sizes[i];
            tap_bits |= 1u << (i * AXIS_BITS + along);
            input_offset += along * p.axes[i].dilation * stride;
            stride *= p.axes[i].input;
        }
        step_input = input + input_offset, step_weights = weights + term;
    }

    /* Starts copies FIRST to END - 1. */
    template <int FIRST, int END> METHOD void start_some(char *stage) {
        UNROLL for (int copy = FIRST; copy < END; copy++) {
            const bool is_input = copy < INPUTS;
            const element *from = moved(is_input ? step_input : step_weights, starts[copy]);
            const bool is_read =
                is_inside && !(WINDOW_RANK && is_input && padding[is_input ? copy : 0] & tap_bits);
            if (!COPIES_ALONE) {
                held[COPIES_ALONE ? 0 : copy] = load_run<4>((const u32 *)from, is_read);
            } else if (exists(copy)) {
                start_copy<WIDTH>((element *)(stage + place_of(copy)), from, is_read);
            }
        }
    }

    METHOD void start_inputs(const problem &, char *stage) {
        start_some<0, INPUTS>(stage);
    }

    METHOD void start_weights(const problem &, char *stage) {
        start_some<INPUTS, COUNT>(stage);
    }

    METHOD void finish(char *stage) const {
        UNROLL for (int copy = 0; copy < (COPIES_ALONE ? 0 : COUNT); copy++) {
            if (exists(copy)) *(pack<u32, 4> *)(stage + place_of(copy)) = held[copy];
        }
    }
};
