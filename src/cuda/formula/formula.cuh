/* Computes each element of a result by one generated formula. This file keeps to C++14.
 *
 * The host (formula.c) defines `T`, TURNS, IS_LARGE, `operands`, OPERAND_PARAMETERS,
 * OPERAND_ARGUMENTS and run_at(). The result is seen as [planes, lines, length]. */

constexpr int SHARE = 4; /* Runs for each thread. */

struct result_shape {
    u32 count, pitch;
    divider length, tiles_across, tiles_down;
    u32 lines;
};

#if TURNS
/* The operands are dense from line to line, so a tile is read that way and turned. */
KERNEL(BLOCK) formula(T *y, result_shape shape, OPERAND_PARAMETERS) {
    constexpr int STEP = BLOCK / WARP;
    __shared__ T tile[WARP][WARP + 1];
    const operands in = {OPERAND_ARGUMENTS};
    const u32 band = blockIdx.x / shape.tiles_across, length = shape.length.divisor;
    const u32 left = blockIdx.x % shape.tiles_across * WARP, top = band % shape.tiles_down * WARP;
    const u32 corner = (band / shape.tiles_down * shape.lines + top) * length + left;
    const u32 height = shape.lines - top, width = length - left;
    const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    start_kernel();
    T values[SHARE];
    UNROLL for (int i = 0; i < SHARE; i++) {
        values[i] = run_at(in, corner + smaller(lane, height - 1) * length +
                                   smaller(warp + i * STEP, width - 1))
                        .at[0];
    }
    UNROLL for (int i = 0; i < SHARE; i++) tile[lane][warp + i * STEP] = values[i];
    __syncthreads();
    UNROLL for (int i = 0; i < SHARE; i++) {
        const u32 line = warp + i * STEP;
        if (line < height && lane < width) y[corner + line * length + lane] = tile[line][lane];
    }
}
#else
template <int COUNT> DEVICE void write_runs(T *y, const result_shape &shape, const operands &in) {
    const u32 first = (blockIdx.x * BLOCK * COUNT + threadIdx.x) * WIDTH;
    run<T> values[COUNT];
    UNROLL for (int i = 0; i < COUNT; i++) {
        values[i] = run_at(in, smaller(first + i * BLOCK * WIDTH, shape.count - WIDTH));
    }
    UNROLL for (int i = 0; i < COUNT; i++) {
        const u32 position = first + i * BLOCK * WIDTH, line = position / shape.length;
        if (position < shape.count) {
            store(y + (position + line * (shape.pitch - shape.length.divisor)), values[i]);
        }
    }
}

KERNEL(BLOCK) formula(T *y, result_shape shape, OPERAND_PARAMETERS) {
    start_kernel();
    write_runs<IS_LARGE ? SHARE : 1>(y, shape, operands{OPERAND_ARGUMENTS});
}
#endif
