/* A depthwise convolution in one kernel with the 1x1 convolution before it (EXPANDS), the one after
 * it (PROJECTS), or both, so that the wide tensors between them stay in shared memory.
 *
 * A block takes a tile of TILE_HEIGHT x TILE_WIDTH pixels through CHUNK hidden channels at a time.
 * The 1x1 convolutions run on mma.sync. In the depthwise one, each half-warp has a strip of pixels
 * and each lane two channels. The host (bottleneck.c) defines the sizes, the inner activations and
 * the last step's `epilogue`, and packs the weights of each pass as one `stage`. */
#include "matrix/copy.cuh"
#include "matrix/warp.cuh"

constexpr int THREADS = 32 * WARPS, CHUNK = 32, CHUNKS = (HIDDEN + CHUNK - 1) / CHUNK, STAGES = 3;
constexpr int TAPS = KERNEL_HEIGHT * KERNEL_WIDTH;
constexpr int PATCH_HEIGHT = (TILE_HEIGHT - 1) * STRIDE_Y + KERNEL_HEIGHT;
constexpr int PATCH_WIDTH = (TILE_WIDTH - 1) * STRIDE_X + KERNEL_WIDTH;
constexpr int PATCH = PATCH_HEIGHT * PATCH_WIDTH, PIXELS = TILE_HEIGHT * TILE_WIDTH;
constexpr int PATCH_SLABS = (PATCH + 16 * WARPS - 1) / (16 * WARPS); /* Of each warp. */
constexpr int TILE_SLABS = (PIXELS + 16 * WARPS - 1) / (16 * WARPS);
constexpr int INPUT_STEPS = (INPUTS + 15) / 16, OUTPUT_STEPS = (OUTPUTS + 15) / 16;
/* In elements. Pixels are padded for ldmatrix, and lines so that two strips share no bank. */
constexpr int INPUT_PIXEL = 16 * INPUT_STEPS + 8, HIDDEN_PIXEL = CHUNK + 8;
constexpr int HIDDEN_LINE = (PATCH_WIDTH * HIDDEN_PIXEL + 15) / 32 * 32 + 16;

struct problem {
    u32 runs_backwards;
    divider tiles_across, tiles_down;
    int input_height, input_width, output_height, output_width, pad_y, pad_x;
    i64 input_pitch;
};

/* Pass i expands and filters chunk i, and projects chunk i - 1. */
struct alignas(16) stage {
    pack<f32, 2> taps[TAPS][CHUNK / 2], bias[CHUNK / 2];
#if EXPANDS
    pack<f32, 2> expansion_bias[CHUNK / 2];
    element expansion[CHUNK * INPUT_PIXEL];
#endif
#if PROJECTS
    element projection[16 * OUTPUT_STEPS * HIDDEN_PIXEL];
#endif
};

struct shared_memory {
    stage stages[STAGES];
    element hidden[PATCH_HEIGHT * HIDDEN_LINE];
#if EXPANDS
    element inputs[PATCH * INPUT_PIXEL];
#endif
#if PROJECTS
    element filtered[PIXELS * HIDDEN_PIXEL];
#endif
};

struct tile {
    int image, top, left;

    METHOD explicit tile(const problem &p) {
        const u32 index = p.runs_backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
        const u32 band = index / p.tiles_across;
        image = band / p.tiles_down;
        top = band % p.tiles_down * TILE_HEIGHT;
        left = index % p.tiles_across * TILE_WIDTH;
    }
    /* False for padding. */
    METHOD bool find_input(const problem &p, u32 cell, u32 &pixel) const {
        const u32 y = top * STRIDE_Y - p.pad_y + cell / PATCH_WIDTH;
        const u32 x = left * STRIDE_X - p.pad_x + cell % PATCH_WIDTH;
        pixel = (image * p.input_height + y) * p.input_width + x;
        return y < p.input_height && x < p.input_width;
    }
    METHOD bool find_output(const problem &p, int y, int x, u32 &row) const {
        row = (image * p.output_height + top + y) * p.output_width + left + x;
        return y < TILE_HEIGHT && top + y < p.output_height && left + x < p.output_width;
    }
};

DEVICE void load_stage(const stage *stages, int pass, shared_memory &shared) {
    constexpr int RUNS = sizeof(stage) / 16;
    UNROLL for (int first = 0; first < RUNS; first += THREADS) {
        const int run = first + threadIdx.x;
        if (run < RUNS && pass < CHUNKS + PROJECTS) {
            start_copy<4>((u32 *)(shared.stages + pass % STAGES) + 4 * run,
                          (const u32 *)(stages + pass) + 4 * run, true);
        }
    }
    close_copy_group();
}

/* Copies RUNS runs of 8 channels of every cell; those from `channels` on are zero. */
template <int RUNS, int LINE, int PIXEL>
DEVICE void load_patch(const problem &p, const tile &at, const element *input, int channels,
                       element *to) {
    for (u32 index = threadIdx.x; index < PATCH * RUNS; index += THREADS) {
        const u32 cell = index / RUNS, channel = index % RUNS * 8;
        u32 pixel;
        const bool is_inside = at.find_input(p, cell, pixel) && channel < channels;
        start_copy<8>(to + cell / PATCH_WIDTH * LINE + cell % PATCH_WIDTH * PIXEL + channel,
                      is_inside ? input + pixel * p.input_pitch + channel : input, is_inside);
    }
    close_copy_group();
    await_copy_groups<0>();
}

DEVICE u32 first_of_slab(int slab) {
    return 16 * (slab * WARPS + threadIdx.x / 32);
}

/* sums += pixels[slabs][16 * STEPS] weights[16 * BLOCKS][16 * STEPS]', with lines of PIXEL. */
template <int COUNT, int PIXEL, int STEPS, int SLABS, int SUMS>
DEVICE void multiply(const element *pixels, const element *weights, f32 (&sums)[SLABS][SUMS]) {
    const u32 lane = threadIdx.x % 32;
    const u32 b_address =
        shared_address(weights + (lane % 8 + lane / 16 * 8) * PIXEL + lane / 8 % 2 * 8);
    UNROLL for (int step = 0; step < STEPS; step++) {
        u32 a[SLABS][4], b[4];
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
            const u32 pixel = min(first_of_slab(slab) + lane % 16, COUNT - 1);
            load_matrices(a[slab],
                          shared_address(pixels + pixel * PIXEL + lane / 16 * 8) + 32 * step);
        }
        UNROLL for (int j = 0; j < SUMS / 8; j++) {
            load_matrices(b, b_address + 2 * (16 * j * PIXEL + 16 * step));
            UNROLL for (int slab = 0; slab < SLABS; slab++) {
                multiply_block(sums[slab] + 8 * j, a[slab], b[0], b[1]);
                multiply_block(sums[slab] + 8 * j + 4, a[slab], b[2], b[3]);
            }
        }
    }
}

#if EXPANDS
/* Where a lane's two rows of each slab go. Padding is zeroed once, and never written. */
struct expansion_targets {
    int offsets[2 * PATCH_SLABS];

    METHOD expansion_targets(const problem &p, const tile &at, shared_memory &shared) {
        UNROLL for (int i = 0; i < 2 * PATCH_SLABS; i++) {
            const u32 cell = first_of_slab(i / 2) + i % 2 * 8 + threadIdx.x % 32 / 4;
            const int offset = cell / PATCH_WIDTH * HIDDEN_LINE + cell % PATCH_WIDTH * HIDDEN_PIXEL;
            u32 pixel;
            const bool is_inside = at.find_input(p, cell, pixel);
            offsets[i] = is_inside && cell < PATCH ? offset + (int)threadIdx.x % 4 * 2 : -1;
            if (!is_inside && cell < PATCH) {
                *(pack<u32, 4> *)(shared.hidden + offset + threadIdx.x % 4 * 8) = {};
            }
        }
    }
};

DEVICE void expand(const stage &weights, const expansion_targets &targets, shared_memory &shared) {
    f32 sums[PATCH_SLABS][CHUNK / 2];
    UNROLL for (int block = 0; block < CHUNK / 8; block++) {
        const pack<f32, 2> bias = weights.expansion_bias[4 * block + threadIdx.x % 4];
        UNROLL for (int i = 0; i < 4 * PATCH_SLABS; i++) sums[i / 4][4 * block + i % 4] =
            bias.at[i % 2];
    }
    multiply<PATCH, INPUT_PIXEL, INPUT_STEPS>(shared.inputs, weights.expansion, sums);
    UNROLL for (int i = 0; i < 2 * PATCH_SLABS; i++) {
        if (targets.offsets[i] < 0) continue;
        UNROLL for (int block = 0; block < CHUNK / 8; block++) {
            const f32 *pair = sums[i / 2] + 4 * block + i % 2 * 2;
            *(u32 *)(shared.hidden + targets.offsets[i] + 8 * block) =
                round_pair(after_expansion(pair[0]), after_expansion(pair[1]));
        }
    }
}
#endif

typedef pack<f32, 2> strip_sums[STRIP_HEIGHT][STRIP_WIDTH];

DEVICE void filter_strip(const stage &weights, const element *corner, strip_sums &sums) {
    constexpr int HEIGHT = (STRIP_HEIGHT - 1) * STRIDE_Y + KERNEL_HEIGHT;
    constexpr int WIDTH = (STRIP_WIDTH - 1) * STRIDE_X + KERNEL_WIDTH;
    const u32 pair = threadIdx.x % 16;
    UNROLL for (int i = 0; i < STRIP_HEIGHT * STRIP_WIDTH; i++) {
        sums[i / STRIP_WIDTH][i % STRIP_WIDTH] = weights.bias[pair];
    }
    UNROLL for (int y = 0; y < HEIGHT; y++) {
        f32 line[WIDTH][2];
        UNROLL for (int x = 0; x < WIDTH; x++) {
            widen_pair(((const u32 *)(corner + y * HIDDEN_LINE + x * HIDDEN_PIXEL))[pair], line[x]);
        }
        UNROLL for (int i = 0; i < STRIP_HEIGHT * KERNEL_WIDTH; i++) {
            const int row = i / KERNEL_WIDTH, tap_x = i % KERNEL_WIDTH, tap_y = y - row * STRIDE_Y;
            if (tap_y < 0 || tap_y >= KERNEL_HEIGHT) continue;
            const pack<f32, 2> tap = weights.taps[tap_y * KERNEL_WIDTH + tap_x][pair];
            UNROLL for (int j = 0; j < 2 * STRIP_WIDTH; j++) {
                sums[row][j / 2].at[j % 2] += line[j / 2 * STRIDE_X + tap_x][j % 2] * tap.at[j % 2];
            }
        }
    }
}

DEVICE void filter(const problem &p, const tile &at, const epilogue &finish, int chunk,
                   shared_memory &shared) {
    constexpr int DOWN = TILE_HEIGHT / STRIP_HEIGHT;
    const u32 strip = threadIdx.x / 16, channel = threadIdx.x % 16 * 2;
    const int top = strip % DOWN * STRIP_HEIGHT, left = strip / DOWN * STRIP_WIDTH;
    if (left >= TILE_WIDTH) return;
    strip_sums sums;
    filter_strip(shared.stages[chunk % STAGES],
                 shared.hidden + top * STRIDE_Y * HIDDEN_LINE + left * STRIDE_X * HIDDEN_PIXEL,
                 sums);
    /* Channels that pad the last chunk must stay out, whatever the activations make of zero. */
    const bool is_real = HIDDEN % CHUNK == 0 || chunk * CHUNK + channel < HIDDEN;
    UNROLL for (int i = 0; i < STRIP_HEIGHT * STRIP_WIDTH; i++) {
        const int y = top + i / STRIP_WIDTH, x = left + i % STRIP_WIDTH;
        f32(&pair)[2] = sums[i / STRIP_WIDTH][i % STRIP_WIDTH].at;
#if PROJECTS
        *(u32 *)(shared.filtered + (y * TILE_WIDTH + x) * HIDDEN_PIXEL + channel) =
            is_real ? round_pair(after_filter(pair[0]), after_filter(pair[1])) : 0;
#else
        u32 row;
        if (!at.find_output(p, y, x, row) || !is_real) continue;
        finish.apply(row, chunk * CHUNK + channel, pair);
        finish.store(row, chunk * CHUNK + channel, pair);
#endif
    }
}

typedef f32 projected_sums[TILE_SLABS][8 * OUTPUT_STEPS];

DEVICE void write_projection(const problem &p, const tile &at, const epilogue &finish,
                             const bias0_type *bias, projected_sums &sums) {
    UNROLL for (int i = 0; i < 2 * TILE_SLABS; i++) {
        const u32 pixel = first_of_slab(i / 2) + i % 2 * 8 + threadIdx.x % 32 / 4;
        const u32 column = threadIdx.x % 4 * 2;
        u32 row;
        if (!at.find_output(p, pixel / TILE_WIDTH, pixel % TILE_WIDTH, row)) continue;
        f32 pairs[OUTPUTS / 8][2];
        UNROLL for (int block = 0; block < OUTPUTS / 8; block++) {
            UNROLL for (int j = 0; j < 2; j++) pairs[block][j] =
                sums[i / 2][4 * block + i % 2 * 2 + j];
            add_bias(bias, column + 8 * block, pairs[block]);
            finish.apply(row, column + 8 * block, pairs[block]);
        }
        UNROLL for (int block = 0; block < OUTPUTS / 8; block++) {
            finish.store(row, column + 8 * block, pairs[block]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    bottleneck(const element *input, const stage *stages, const bias0_type *bias, const problem p,
               EPILOGUE_PARAMETERS) {
    extern __shared__ shared_memory memory[];
    static_assert(sizeof(stage) == STAGE_BYTES && sizeof(shared_memory) == SHARED_BYTES, "layout");
    shared_memory &shared = memory[0];
    const epilogue finish = {EPILOGUE_ARGUMENTS};
    const tile at(p);
    release_dependents();
    UNROLL for (int pass = 0; pass < STAGES - 1; pass++) load_stage(stages, pass, shared);
    await_inputs();
#if EXPANDS
    const expansion_targets targets(p, at, shared);
    load_patch<2 * INPUT_STEPS, PATCH_WIDTH * INPUT_PIXEL, INPUT_PIXEL>(p, at, input, INPUTS,
                                                                        shared.inputs);
#endif
    projected_sums sums = {};
    _Pragma("unroll 1") for (int pass = 0; pass < CHUNKS + PROJECTS; pass++) {
        await_copy_groups<STAGES - 2>();
        __syncthreads();
        load_stage(stages, pass + STAGES - 1, shared);
        const stage &weights = shared.stages[pass % STAGES];
#if PROJECTS
        if (pass)
            multiply<PIXELS, HIDDEN_PIXEL, CHUNK / 16>(shared.filtered, weights.projection, sums);
        if (pass == CHUNKS) break;
#endif
#if EXPANDS
        expand(weights, targets, shared);
#else
        load_patch<CHUNK / 8, HIDDEN_LINE, HIDDEN_PIXEL>(p, at, input + pass * CHUNK,
                                                         HIDDEN - pass * CHUNK, shared.hidden);
#endif
        __syncthreads();
        filter(p, at, finish, pass, shared);
    }
    if (PROJECTS) write_projection(p, at, finish, bias, sums);
}
