/* Depthwise convolutions and pools over one or two axes, on any card.
 *
 * A thread computes TILE_HEIGHT x TILE_WIDTH pixels of RUN channels, and reads each input under
 * them once. The weights are float32, as [tap][channel]. The host (depthwise.c) defines the window,
 * the types and `epilogue`. This file keeps to C++14. */
#include "kernels/functions.cuh"

/* The values of POOLING: none, or a kiln_pool_kind. */
enum { CONVOLUTION = -1, GREATEST, AVERAGE, AVERAGE_PADDED };

constexpr int PATCH_HEIGHT = (TILE_HEIGHT - 1) * STRIDE_Y + (KERNEL_HEIGHT - 1) * DILATION_Y + 1;
constexpr int PATCH_WIDTH = (TILE_WIDTH - 1) * STRIDE_X + (KERNEL_WIDTH - 1) * DILATION_X + 1;
constexpr int RUNS = CHANNELS / RUN;

struct problem {
    u32 threads, runs_backwards;
    divider tiles_across, tiles_down;
    int input_height, input_width, output_height, output_width, pad_y, pad_x, back_y, back_x;
};

typedef pack<f32, RUN> run;

/* The tap through which output `output` sees cell `cell` of the patch, or -1. */
DEVICE constexpr int tap_of(int cell, int output, int stride, int dilation, int kernel) {
    return cell >= output * stride && (cell - output * stride) % dilation == 0 &&
                   (cell - output * stride) / dilation < kernel
               ? (cell - output * stride) / dilation
               : -1;
}

/* What padding holds, and what a result starts from. */
DEVICE f32 nothing() {
    return POOLING == GREATEST ? bit_cast<f32>(0xff800000u) : 0;
}

DEVICE f32 pooled(f32 a, f32 b) {
    return POOLING == GREATEST ? fn_max(a, b) : a + b;
}

/* Pools across first, since the tile's rows share that. */
DEVICE void pool_line(const run (&line)[PATCH_WIDTH], run (&sums)[TILE_WIDTH]) {
    UNROLL for (int i = 0; i < TILE_WIDTH * RUN; i++) {
        const int x = i / RUN, c = i % RUN;
        f32 across = line[x * STRIDE_X].at[c];
        UNROLL for (int tap = 1; tap < KERNEL_WIDTH; tap++) across =
            pooled(across, line[x * STRIDE_X + tap].at[c]);
        sums[x].at[c] = pooled(sums[x].at[c], across);
    }
}

/* The cells along one axis that an average counts. */
DEVICE int counted(int start, int kernel, int size, int back) {
    if (POOLING == AVERAGE_PADDED) return max(min(kernel, size + back - start), 1);
    return max(min(start + kernel, size) - max(start, 0), 1);
}

DEVICE void add_line(const run (&line)[PATCH_WIDTH], const f32 *weights, run (&sums)[TILE_WIDTH]) {
    UNROLL for (int tap = 0; tap < KERNEL_WIDTH; tap++) {
        const run weight = *(const run *)(weights + tap * CHANNELS);
        UNROLL for (int i = 0; i < TILE_WIDTH * RUN; i++) {
            const int x = i / RUN, c = i % RUN;
            sums[x].at[c] += line[x * STRIDE_X + tap * DILATION_X].at[c] * weight.at[c];
        }
    }
}

KERNEL(THREADS)
ENTRY(const input_type *input, const f32 *__restrict__ weights, const bias0_type *bias,
      const problem p, EPILOGUE_PARAMETERS) {
    release_dependents();
    const u32 block = p.runs_backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const u32 index = block * THREADS + threadIdx.x;
    if (index >= p.threads) return;
    const u32 channel = index % RUNS * RUN, tile = index / RUNS, band = tile / p.tiles_across;
    const u32 image = band / p.tiles_down;
    const int top = band % p.tiles_down * TILE_HEIGHT, left = tile % p.tiles_across * TILE_WIDTH;
    const int first_y = top * STRIDE_Y - p.pad_y, first_x = left * STRIDE_X - p.pad_x;
    input +=
        ((i64)((int)image * p.input_height + first_y) * p.input_width + first_x) * INPUT_PITCH +
        channel;
    weights += channel;
    UNROLL for (int tap = 0; tap < KERNEL_HEIGHT * KERNEL_WIDTH; tap++) {
        if (POOLING == CONVOLUTION && tile % 32 == 0) prefetch_constant(weights + tap * CHANNELS);
    }
    run start;
    UNROLL for (int c = 0; c < RUN; c++) start.at[c] = nothing();
    add_bias(bias, channel, start.at);
    await_inputs();

    run sums[TILE_HEIGHT][TILE_WIDTH];
    UNROLL for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH; i++) {
        sums[i / TILE_WIDTH][i % TILE_WIDTH] = start;
    }
    UNROLL for (int y = 0; y < PATCH_HEIGHT; y++) {
        const input_type *cells = input + y * p.input_width * INPUT_PITCH;
        run line[PATCH_WIDTH];
        UNROLL for (int x = 0; x < PATCH_WIDTH; x++) {
            const bool is_inside =
                (u32)(first_y + y) < (u32)p.input_height && (u32)(first_x + x) < (u32)p.input_width;
            const auto cell = load_run<RUN>(cells + x * INPUT_PITCH, is_inside);
            UNROLL for (int c = 0; c < RUN; c++) {
                line[x].at[c] = POOLING == GREATEST && !is_inside ? nothing() : widen(cell.at[c]);
            }
        }
        UNROLL for (int row = 0; row < TILE_HEIGHT; row++) {
            const int tap = tap_of(y, row, STRIDE_Y, DILATION_Y, KERNEL_HEIGHT);
            if (tap >= 0 && POOLING != CONVOLUTION) pool_line(line, sums[row]);
            if (tap >= 0 && POOLING == CONVOLUTION)
                add_line(line, weights + tap * KERNEL_WIDTH * CHANNELS, sums[row]);
        }
    }

    const epilogue finish = {EPILOGUE_ARGUMENTS};
    UNROLL for (int i = 0; i < TILE_HEIGHT * TILE_WIDTH; i++) {
        const int y = top + i / TILE_WIDTH, x = left + i % TILE_WIDTH;
        if (y >= p.output_height || x >= p.output_width) continue;
        const u32 row = (image * p.output_height + y) * p.output_width + x;
        if (POOLING >= AVERAGE) {
            const f32 share = __fdividef(
                1, (f32)(counted(y * STRIDE_Y - p.pad_y, KERNEL_HEIGHT, p.input_height, p.back_y) *
                         counted(x * STRIDE_X - p.pad_x, KERNEL_WIDTH, p.input_width, p.back_x)));
            UNROLL for (int c = 0; c < RUN; c++) sums[i / TILE_WIDTH][i % TILE_WIDTH].at[c] *=
                share;
        }
        finish.apply(row, channel, sums[i / TILE_WIDTH][i % TILE_WIDTH].at);
        finish.store(row, channel, sums[i / TILE_WIDTH][i % TILE_WIDTH].at);
    }
}
