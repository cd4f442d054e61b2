/* Convolutions and matrix products of any shape, on any card: a tiled implicit GEMM.
 *
 * A block computes ROWS x COLUMNS sums, DEPTH terms at a time, through STAGES of shared memory.
 * With USES_TENSOR_CORES it multiplies by mma.sync; else in float32, with the sums laid out alike.
 * Blocks that split one tile's depth leave partial sums, and the last to arrive adds them in order.
 *
 * COPIES_ALONE says that the card copies to shared memory without registers, as from sm_80 on.
 *
 * The host (tiled.c) defines those constants, the types and `epilogue`. This file keeps to C++14.
 */
#if IS_TRACKED
#include "matrix/tiled_tracker.cuh"
#else
#include "matrix/tiled_loader.cuh"
#endif
#if USES_TENSOR_CORES
#include "matrix/warp.cuh"
#else
typedef f32 accumulator;
#endif

constexpr int DOWN = WARP_ROWS / 16, ACROSS = WARP_COLUMNS / 8;

typedef pack<accumulator, 4> block_sums;
typedef block_sums warp_sums[DOWN][ACROSS];

DEVICE u32 warp_row() {
    return threadIdx.x / 32 / WARPS_ACROSS * WARP_ROWS;
}

DEVICE u32 warp_column() {
    return threadIdx.x / 32 % WARPS_ACROSS * WARP_COLUMNS;
}

#if USES_TENSOR_CORES
/* A warp reads the factors of one slice of a step while it multiplies those of the one before. */
constexpr int SLICES = LINE_BYTES / 32;

struct factors {
    u32 a[DOWN][4], b[ACROSS / 2][4];

    METHOD void read(const char *stage, int slice) {
        constexpr int HALF = 16 / sizeof(element);
        const u32 lane = threadIdx.x % 32, start = shared_address(stage);
        const u32 inputs = input_place(warp_row() + lane % 16, lane / 16 * HALF) ^ 32 * slice;
        const u32 weights =
            input_place(warp_column() + lane % 8 + lane / 16 * 8, lane / 8 % 2 * HALF) ^ 32 * slice;
        UNROLL for (int i = 0; i < DOWN; i++)
            load_matrices(a[i], start + inputs + 16 * i * LINE_BYTES);
        UNROLL for (int j = 0; j < ACROSS / 2; j++) {
            load_matrices(b[j], start + weights + INPUT_BYTES + 16 * j * LINE_BYTES);
        }
    }

    METHOD void multiply(warp_sums &sums) const {
        UNROLL for (int j = 0; j < ACROSS; j++) {
            UNROLL for (int turn = 0; turn < DOWN; turn++) {
                const int i = j % 2 ? DOWN - 1 - turn : turn; /* To and fro, to reuse operands. */
                multiply_block(sums[i][j].at, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
            }
        }
    }
};
#else
DEVICE void multiply_stage(const char *stage, warp_sums &sums) {
    typedef pack<f32, 4> run;
    const u32 lane = threadIdx.x % 32;
    _Pragma("unroll 2") for (int k = 0; k < DEPTH; k += 4) {
        const char *inputs = stage + input_place(warp_row() + lane / 4, k);
        run a[2 * DOWN];
        UNROLL for (int i = 0; i < 2 * DOWN; i++) a[i] =
            *(const run *)(inputs + 8 * i * LINE_BYTES);
        UNROLL for (int j = 0; j < 2 * ACROSS; j++) {
            const char *weights = stage + input_place(warp_column() + lane % 4 * 2 + j % 2, k);
            const run b = *(const run *)(weights + INPUT_BYTES + j / 2 * 8 * LINE_BYTES);
            UNROLL for (int i = 0; i < 8 * DOWN; i++) {
                const int line = i % (2 * DOWN), term = i / (2 * DOWN);
                sums[line / 2][j / 2].at[line % 2 * 2 + j % 2] += a[line].at[term] * b.at[term];
            }
        }
    }
}
#endif

/* Constant weights are on their way while the kernel before is still running. */
DEVICE void fill_stages(const problem &p, loader &from, u32 begin, u32 end, char *stages) {
    if (!p.weights_are_constant) await_inputs();
    _Pragma("unroll 1") for (u32 i = 0; i < STAGES - 1 && begin + i < end; i++) {
        from.aim(p, begin + i);
        from.start_weights(p, stages + i * STAGE_BYTES);
    }
    await_inputs();
    _Pragma("unroll 1") for (u32 i = 0; i < STAGES - 1; i++) {
        from.aim(p, begin + i);
        if (begin + i < end) from.start_inputs(p, stages + i * STAGE_BYTES);
        close_copy_group();
    }
}

DEVICE void await_stage(const loader &from, char *filled) {
    from.finish(filled);
    await_copy_groups<STAGES - 2>();
    __syncthreads();
}

DEVICE void multiply_tile(const problem &p, loader &from, char *stages, warp_sums &sums) {
    static_assert(COPIES_ALONE || STAGES == 2, "registers hold one stage");
    const u32 steps = (p.depth + DEPTH - 1) / DEPTH;
    const u32 begin = steps * blockIdx.y / p.split, end = steps * (blockIdx.y + 1) / p.split;
    fill_stages(p, from, begin, end, stages);
    await_stage(from, stages);
    u32 ready = 0, spare = (STAGES - 1) * STAGE_BYTES;
#if USES_TENSOR_CORES
    factors slices[2];
    slices[0].read(stages, 0);
#endif
    _Pragma("unroll 1") for (u32 step = begin + STAGES - 1; step < end + STAGES - 1; step++) {
        const auto start_loads = [&](bool inputs, bool weights) {
            if (step >= end) return;
            if (inputs) from.start_inputs(p, stages + spare);
            if (weights) from.start_weights(p, stages + spare);
        };
        const auto advance = [&] {
            close_copy_group();
            await_stage(from, stages + spare);
            spare = ready;
            ready = ready == (STAGES - 1) * STAGE_BYTES ? 0 : ready + STAGE_BYTES;
        };
        from.aim(p, step);
#if USES_TENSOR_CORES
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
            if (slice == SLICES - 1) advance();
            slices[(slice + 1) % 2].read(stages + ready, (slice + 1) % SLICES);
            start_loads(slice == 0, slice == SLICES / 4);
            slices[slice % 2].multiply(sums);
        }
#else
        start_loads(true, true);
        multiply_stage(stages + ready, sums);
        advance();
#endif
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

/* Finishes several rows before it stores any, so that their operands' loads overlap. */
DEVICE void write_sums(const problem &p, const epilogue &finish, const bias0_type *bias,
                       const tile &at, const warp_sums &sums, u32 row_base, u32 column_base) {
    constexpr int RUNS = 2 * ACROSS / RUN, LINES = RUN > 2 && DOWN > 1 ? 4 : 1;
    const u32 first_row = at.row + warp_row() + threadIdx.x % 32 / 4;
    const u32 first_column = at.column + warp_column() + threadIdx.x % 4 * SPAN;
    const auto column_of = [&](int run) {
        return first_column + run * RUN / SPAN * 4 * SPAN + run * RUN % SPAN;
    };
    UNROLL for (int first = 0; first < 2 * DOWN; first += LINES) {
        f32 values[LINES * RUNS][RUN];
        UNROLL for (int i = 0; i < LINES * RUNS; i++) {
            const int line = first + i / RUNS;
            UNROLL for (int j = 0; j < RUN; j++) {
                const int own = i % RUNS * RUN + j;
                values[i][j] = (f32)sums[line / 2][own / 2].at[line % 2 * 2 + own % 2];
            }
            const u32 channel = column_base + min(column_of(i % RUNS), p.columns - RUN);
            add_bias(bias, channel, values[i]);
            finish.apply(row_base +
                             at.pixel.output_row(p.cells, min(first_row + 8 * line, p.rows - 1)),
                         channel, values[i]);
        }
        UNROLL for (int i = 0; i < LINES * RUNS; i++) {
            const u32 row = first_row + 8 * (first + i / RUNS), column = column_of(i % RUNS);
            if (row < p.rows && column < p.columns) {
                finish.store(row_base + at.pixel.output_row(p.cells, row), column_base + column,
                             values[i]);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    tiled_product(const input_type *input, const weight_type *weights, const bias0_type *bias,
                  block_sums *partials, u32 *arrivals, const problem p, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(128) char stages[];
    release_dependents();
    u32 index = p.runs_backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const cell_pixel pixel(p.cells, index);
    weights += pixel.index * p.depth;
    const u32 band = index / p.column_tiles, matrix = band / p.row_tiles;
    const u32 group = matrix % p.groups, batch = matrix / p.groups;
    const tile at = {input + p.input_batches.offset(batch) + group * p.channels.divisor,
                     weights + p.weight_batches.offset(batch) + group * p.columns * p.weight_pitch,
                     band % p.row_tiles * ROWS, index % p.column_tiles * COLUMNS, pixel};
    loader from(p, at);
    warp_sums sums = {};
    multiply_tile(p, from, stages, sums);
    if (MAY_SPLIT && p.split > 1 && !join_partial_sums(p, partials, arrivals, sums)) return;
    write_sums(p, epilogue{EPILOGUE_ARGUMENTS}, bias, at, sums, batch * p.rows, group * p.columns);
}
