/* Convolutions and matrix products of any shape, on any card: a tiled implicit GEMM.
 *
 * A block computes ROWS x COLUMNS sums, DEPTH terms at a time, through STAGES of shared memory.
 * With USES_TENSOR_CORES it multiplies by mma.sync; else in float32, with the sums laid out alike.
 * Blocks that split one tile's depth leave partial sums, and the last to arrive adds them in order.
 *
 * The host (tiled.c) defines those constants, the types and `epilogue`. This file keeps to C++14.
 */
#include "matrix/tiled_loader.cuh"
#if USES_TENSOR_CORES
#include "matrix/warp.cuh"
#else
typedef f32 accumulator;
#endif

constexpr int WARP_ROWS = ROWS / WARPS_DOWN, WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
constexpr int DOWN = WARP_ROWS / 16, ACROSS = WARP_COLUMNS / 8;

typedef pack<accumulator, 4> block_sums;
typedef block_sums warp_sums[DOWN][ACROSS];

#if USES_TENSOR_CORES
DEVICE void multiply_stage(const element *inputs, const element *weights, warp_sums &sums) {
    constexpr int SIZE = sizeof(element), HALF = 16 / SIZE; /* Of one product's depth. */
    const u32 lane = threadIdx.x % 32;
    const u32 a_address = shared_address(inputs + lane % 16 * LINE + lane / 16 * HALF);
    const u32 b_address =
        shared_address(weights + (lane % 8 + lane / 16 * 8) * LINE + lane / 8 % 2 * HALF);
    UNROLL for (int k = 0; k < DEPTH; k += 2 * HALF) {
        u32 a[DOWN][4], b[4];
        UNROLL for (int i = 0; i < DOWN; i++)
            load_matrices(a[i], a_address + SIZE * (16 * i * LINE + k));
        UNROLL for (int j = 0; j < ACROSS; j += 2) {
            load_matrices(b, b_address + SIZE * (8 * j * LINE + k));
            UNROLL for (int i = 0; i < DOWN; i++) {
                multiply_block(sums[i][j].at, a[i], b[0], b[1]);
                multiply_block(sums[i][j + 1].at, a[i], b[2], b[3]);
            }
        }
    }
}
#else
DEVICE void multiply_stage(const f32 *inputs, const f32 *weights, warp_sums &sums) {
    typedef pack<f32, 4> run;
    inputs += threadIdx.x % 32 / 4 * LINE;
    weights += threadIdx.x % 4 * 2 * LINE;
    _Pragma("unroll 2") for (int k = 0; k < DEPTH; k += 4) {
        run a[2 * DOWN];
        UNROLL for (int i = 0; i < 2 * DOWN; i++) a[i] = *(const run *)(inputs + 8 * i * LINE + k);
        UNROLL for (int j = 0; j < 2 * ACROSS; j++) {
            const run b = *(const run *)(weights + (j / 2 * 8 + j % 2) * LINE + k);
            UNROLL for (int i = 0; i < 8 * DOWN; i++) {
                const int line = i % (2 * DOWN), term = i / (2 * DOWN);
                sums[line / 2][j / 2].at[line % 2 * 2 + j % 2] += a[line].at[term] * b.at[term];
            }
        }
    }
}
#endif

DEVICE void multiply_tile(const problem &p, const loader &from, element *stages, warp_sums &sums) {
    const u32 steps = (p.depth + DEPTH - 1) / DEPTH, warp = threadIdx.x / 32;
    const u32 begin = steps * blockIdx.y / p.split, end = steps * (blockIdx.y + 1) / p.split;
    u32 filled = 0, ready = 0;
    _Pragma("unroll 1") for (u32 step = begin; step < end + STAGES - 1; step++) {
        const bool is_primed = step >= begin + STAGES - 1;
        if (is_primed) {
            await_copy_groups<STAGES - 2>();
            __syncthreads();
        }
        if (step < end)
            from.load(p, step * DEPTH, stages + filled * STAGE);
        else
            close_copy_group();
        if (++filled == STAGES) filled = 0;
        if (!is_primed) continue;
        const element *stage = stages + ready * STAGE;
        multiply_stage(stage + warp / WARPS_ACROSS * WARP_ROWS * LINE,
                       stage + (ROWS + warp % WARPS_ACROSS * WARP_COLUMNS) * LINE, sums);
        if (++ready == STAGES) ready = 0;
    }
}

/* True, with the totals, in the last of a tile's blocks to get here. */
DEVICE bool join_partial_sums(const problem &p, block_sums *partials, u32 *arrivals,
                              warp_sums &sums) {
    __shared__ bool is_last;
    constexpr int COUNT = DOWN * ACROSS;
    partials += (u64)blockIdx.x * p.split * COUNT * THREADS + threadIdx.x;
    UNROLL for (int i = 0; i < COUNT; i++) {
        partials[(blockIdx.y * COUNT + i) * THREADS] = sums[i / ACROSS][i % ACROSS];
        sums[i / ACROSS][i % ACROSS] = {};
    }
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicAdd(arrivals + blockIdx.x, 1) == p.split - 1;
        if (is_last) arrivals[blockIdx.x] = 0;
    }
    __syncthreads();
    if (!is_last) return false;
    __threadfence();
    for (u32 part = 0; part < p.split; part++) {
        UNROLL for (int i = 0; i < COUNT; i++) {
            const block_sums partial = partials[(part * COUNT + i) * THREADS];
            UNROLL for (int j = 0; j < 4; j++) sums[i / ACROSS][i % ACROSS].at[j] += partial.at[j];
        }
    }
    return true;
}

/* Passes 16 rows of each warp through shared memory, so that each thread gets runs of columns. */
DEVICE void write_slab(const problem &p, const epilogue &finish, const bias0_type *bias,
                       f32 *memory, const block_sums (&sums)[ACROSS], u32 row, u32 column,
                       u32 row_base, u32 column_base) {
    constexpr int PITCH = WARP_COLUMNS + 8, PER_ROW = WARP_COLUMNS / RUN;
    constexpr int PASSES = 16 * PER_ROW / 32, BATCH = PASSES % 4 ? 1 : 4;
    const u32 lane = threadIdx.x % 32;
    memory += threadIdx.x / 32 * 16 * PITCH;
    __syncthreads();
    UNROLL for (int j = 0; j < 2 * ACROSS; j++) {
        *(pack<f32, 2> *)(memory + (lane / 4 + j % 2 * 8) * PITCH + j / 2 * 8 + lane % 4 * 2) = {
            {(f32)sums[j / 2].at[j % 2 * 2], (f32)sums[j / 2].at[j % 2 * 2 + 1]}};
    }
    __syncthreads();
    _Pragma("unroll 1") for (int pass = 0; pass < PASSES; pass += BATCH) {
        pack<f32, RUN> values[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) {
            const u32 index = (pass + i) * 32 + lane, y = index / PER_ROW,
                      x = index % PER_ROW * RUN;
            const u32 channel = column_base + min(column + x, p.columns - RUN);
            values[i] = *(const pack<f32, RUN> *)(memory + y * PITCH + x);
            add_bias(bias, channel, values[i].at);
            finish.apply(row_base + min(row + y, p.rows - 1), channel, values[i].at);
        }
        UNROLL for (int i = 0; i < BATCH; i++) {
            const u32 index = (pass + i) * 32 + lane, y = index / PER_ROW,
                      x = index % PER_ROW * RUN;
            if (row + y < p.rows && column + x < p.columns) {
                finish.store(row_base + row + y, column_base + column + x, values[i].at);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    tiled_product(const input_type *input, const weight_type *weights, const bias0_type *bias,
                  block_sums *partials, u32 *arrivals, const problem p, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(16) element stages[];
    __shared__ window windows[WINDOW_RANK ? ROWS : 1];
    release_dependents();
    const u32 band = blockIdx.x / p.column_tiles, matrix = band / p.row_tiles;
    const u32 group = matrix % p.groups, batch = matrix / p.groups;
    const loader from = {input + p.input_batches.offset(batch) + group * p.channels.divisor,
                         weights + p.weight_batches.offset(batch) +
                             group * p.columns * p.weight_pitch,
                         windows, band % p.row_tiles * ROWS, blockIdx.x % p.column_tiles * COLUMNS};
    if (WINDOW_RANK) {
        for (u32 i = threadIdx.x; i < ROWS; i += THREADS) {
            windows[i] = window_of(p, min(from.row + i, p.rows - 1));
        }
        __syncthreads();
    }
    await_inputs();

    warp_sums sums = {};
    multiply_tile(p, from, stages, sums);
    if (MAY_SPLIT && p.split > 1 && !join_partial_sums(p, partials, arrivals, sums)) return;
    const u32 warp = threadIdx.x / 32;
    UNROLL for (int i = 0; i < DOWN; i++) {
        write_slab(p, epilogue{EPILOGUE_ARGUMENTS}, bias, (f32 *)stages, sums[i],
                   from.row + warp / WARPS_ACROSS * WARP_ROWS + 16 * i,
                   from.column + warp % WARPS_ACROSS * WARP_COLUMNS, batch * p.rows,
                   group * p.columns);
    }
}
