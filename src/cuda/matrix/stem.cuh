/* A network's first convolution, on at most four channels, with the steps around it: the input's
 * transposition and pointwise program before it, and a max pool after.
 *
 * A block keeps FILTERS filters in shared memory and takes tiles of pooled pixels in turn. It reads
 * a tile's patch with four channels to a pixel, so that one product of depth 16 covers four taps
 * and each lane loads one whole pixel; stem.c orders the weights to match. Without a pool the
 * pooling window is one pixel.
 *
 * The host (stem.c) defines the sizes, the types, `picture`, `epilogue` and multiply_slab(). */
#include "matrix/copy.cuh"
#if USES_WGMMA
#include "matrix/hopper.cuh"
#else
#include "matrix/warp.cuh"
#endif
#include "matrix/stem_patch.cuh"

constexpr int TAPS = KERNEL_HEIGHT * KERNEL_WIDTH, STEPS = (TAPS + 3) / 4;
constexpr int TILE_HEIGHT = (POOLED_HEIGHT - 1) * POOL_STRIDE_Y + POOL_HEIGHT;
constexpr int TILE_WIDTH = (POOLED_WIDTH - 1) * POOL_STRIDE_X + POOL_WIDTH;
constexpr int PIXELS = TILE_HEIGHT * TILE_WIDTH;
constexpr int LOADS = (PATCH + THREADS - 1) / THREADS;
constexpr int STEP_BYTES = FILTERS * 32;
constexpr int PIXEL_BYTES = 2 * FILTERS + 16; /* Padded, to spread pixels over the banks. */

struct alignas(16) shared_memory {
    pack<u32, 4> weights[STEPS * STEP_BYTES / 16];
    pack<f32, 2> bias[FILTERS / 2];
    char tile[(PIXELS + 15) / 16 * 16 * PIXEL_BYTES];
    patch_pixel patch[PATCH];
};

/* A thread's share of a patch, on its way from the input to shared memory. */
struct patch_share {
    picture::sample samples[LOADS][CHANNELS];

    METHOD static bool locate(const problem &p, const tile &at, int load, int &y, int &x) {
        const u32 cell = load * THREADS + threadIdx.x;
        y = at.top * STRIDE_Y - p.pad_y + (int)(cell / PATCH_WIDTH);
        x = at.left * STRIDE_X - p.pad_x + (int)(cell % PATCH_WIDTH);
        return cell < PATCH && (u32)y < (u32)p.input_height && (u32)x < (u32)p.input_width;
    }
    METHOD void fetch(const problem &p, const picture &input, const tile &at) {
        UNROLL for (int load = 0; load < LOADS; load++) {
            int y, x;
            const bool is_inside = locate(p, at, load, y, x);
            UNROLL for (int c = 0; c < CHANNELS; c++) {
                samples[load][c] = is_inside ? input.fetch(at.image, y, x, c) : picture::sample{};
            }
        }
    }
    METHOD void deliver(const problem &p, const picture &input, const tile &at,
                        shared_memory &shared) const {
        UNROLL for (int load = 0; load < LOADS; load++) {
            int y, x;
            f32 pixel[4] = {};
            if (locate(p, at, load, y, x)) {
                UNROLL for (int c = 0; c < CHANNELS; c++) {
                    pixel[c] = input.prepare(samples[load][c], at.image, y, x, c);
                }
            }
            const u32 cell = load * THREADS + threadIdx.x;
            if (cell < PATCH) {
                shared.patch[cell] = {
                    {round_pair(pixel[0], pixel[1]), round_pair(pixel[2], pixel[3])}};
            }
        }
    }
};

/* In pixels of the patch. The taps that pad the last step have zero weights. */
DEVICE u32 tap_offset(u32 tap) {
    if (tap >= TAPS) tap = 0;
    return tap / KERNEL_WIDTH * DILATION_Y * PATCH_WIDTH + tap % KERNEL_WIDTH * DILATION_X;
}

/* The windows of a lane's two rows in a slab of 16 pixels. */
struct lane_windows {
    const patch_pixel *starts[2];

    METHOD void aim(const shared_memory &shared, u32 first_pixel) {
        UNROLL for (int half = 0; half < 2; half++) {
            const u32 pixel = min(first_pixel + threadIdx.x % 32 / 4 + 8 * half, PIXELS - 1);
            starts[half] = shared.patch + pixel / TILE_WIDTH * STRIDE_Y * PATCH_WIDTH +
                           pixel % TILE_WIDTH * STRIDE_X;
        }
    }
    METHOD void load(int step, u32 (&a)[4]) const {
        const u32 offset = tap_offset(4 * step + threadIdx.x % 4);
        const patch_pixel upper = starts[0][offset], lower = starts[1][offset];
        a[0] = upper.at[0], a[1] = lower.at[0], a[2] = upper.at[1], a[3] = lower.at[1];
    }
};

typedef f32 warp_sums[SLABS][FILTERS / 2];

#if USES_WGMMA
DEVICE void multiply(const shared_memory &shared, const lane_windows *windows, warp_sums &sums) {
    const u64 weights = describe_blocks<128, 256>(shared_address(shared.weights));
    constexpr int GROUP = 3;
    pin(sums[0]);
    UNROLL for (int first = 0; first < STEPS; first += GROUP) {
        u32 a[GROUP][4];
        UNROLL for (int i = 0; i < GROUP && first + i < STEPS; i++) windows->load(first + i, a[i]);
        open_product_group();
        UNROLL for (int i = 0; i < GROUP && first + i < STEPS; i++) {
            multiply_slab(sums[0], a[i], weights + (first + i) * STEP_BYTES / 16);
        }
        close_product_group();
        await_product_groups<1>();
    }
    await_product_groups<0>();
    pin(sums[0]);
}
#else
DEVICE void multiply(const shared_memory &shared, const lane_windows *windows, warp_sums &sums) {
    const u32 weights = shared_address(shared.weights + threadIdx.x % 32);
    UNROLL for (int step = 0; step < STEPS; step++) {
        u32 a[SLABS][4], b[4];
        UNROLL for (int slab = 0; slab < SLABS; slab++) windows[slab].load(step, a[slab]);
        UNROLL for (int j = 0; j < FILTERS / 16; j++) {
            load_matrices(b, weights + step * STEP_BYTES + j * 512);
            UNROLL for (int slab = 0; slab < SLABS; slab++) {
                multiply_block(sums[slab] + 8 * j, a[slab], b[0], b[1]);
                multiply_block(sums[slab] + 8 * j + 4, a[slab], b[2], b[3]);
            }
        }
    }
}
#endif

DEVICE u32 lane_filter(const problem &p, int block) {
    return min(blockIdx.y * FILTERS + 8 * block + threadIdx.x % 4 * 2, p.filters - 2);
}

DEVICE void finish_slab(const problem &p, const epilogue &finish, const tile &at, u32 first_pixel,
                        f32 *sums, shared_memory &shared) {
    if (first_pixel >= PIXELS) return;
    UNROLL for (int half = 0; half < 2; half++) {
        const u32 pixel = first_pixel + threadIdx.x % 32 / 4 + 8 * half;
        const u32 row = nearest_row(p, at, pixel / TILE_WIDTH, pixel % TILE_WIDTH);
        u32 *to = (u32 *)(shared.tile + pixel * PIXEL_BYTES) + threadIdx.x % 4;
        UNROLL for (int block = 0; block < FILTERS / 8; block++) {
            f32 pair[2] = {sums[4 * block + 2 * half], sums[4 * block + 2 * half + 1]};
            finish.apply(row, lane_filter(p, block), pair);
            to[4 * block] = round_pair(pair[0], pair[1]);
        }
    }
}

DEVICE void convolve(const problem &p, const epilogue &finish, const tile &at,
                     shared_memory &shared) {
    _Pragma("unroll 1") for (u32 pass = 0; pass < PIXELS; pass += 16 * SLABS * WARPS) {
        const u32 first_pixel = pass + threadIdx.x / 32 * 16 * SLABS;
        lane_windows windows[SLABS];
        warp_sums sums;
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
            windows[slab].aim(shared, first_pixel + 16 * slab);
            UNROLL for (int block = 0; block < FILTERS / 8; block++) {
                const pack<f32, 2> bias = shared.bias[4 * block + threadIdx.x % 4];
                UNROLL for (int i = 0; i < 4; i++) sums[slab][4 * block + i] = bias.at[i % 2];
            }
        }
        multiply(shared, windows, sums);
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
            finish_slab(p, finish, at, first_pixel + 16 * slab, sums[slab], shared);
        }
    }
}

/* A window's cells outside the convolution's result give way to their nearest neighbours. */
DEVICE void pool(const problem &p, const epilogue &finish, const tile &at,
                 const shared_memory &shared) {
    constexpr int RUNS = FILTERS / 8;
    for (u32 index = threadIdx.x; index < POOLED_HEIGHT * POOLED_WIDTH * RUNS; index += THREADS) {
        const int run = index % RUNS, x = index / RUNS % POOLED_WIDTH,
                  y = index / RUNS / POOLED_WIDTH;
        const u32 filter = blockIdx.y * FILTERS + 8 * run;
        if (at.pooled_top + y >= p.pooled_height || at.pooled_left + x >= p.pooled_width ||
            filter >= p.filters) {
            continue;
        }
        pack<u32, 4> greatest;
        UNROLL for (int cell = 0; cell < POOL_HEIGHT * POOL_WIDTH; cell++) {
            const int cell_y =
                clamp_index(at.top + y * POOL_STRIDE_Y + cell / POOL_WIDTH, p.height);
            const int cell_x =
                clamp_index(at.left + x * POOL_STRIDE_X + cell % POOL_WIDTH, p.width);
            const int pixel = (cell_y - at.top) * TILE_WIDTH + cell_x - at.left;
            const pack<u32, 4> values =
                ((const pack<u32, 4> *)(shared.tile + pixel * PIXEL_BYTES))[run];
            UNROLL for (int i = 0; i < 4; i++) {
                greatest.at[i] = cell ? greater_pair(greatest.at[i], values.at[i]) : values.at[i];
            }
        }
        store_pooled(finish, pooled_row(p, at, y, x), filter, greatest);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    stem(const pack<u32, 4> *weights, const bias0_type *biases, const problem p, PICTURE_PARAMETERS,
         EPILOGUE_PARAMETERS) {
    extern __shared__ shared_memory memory[];
    shared_memory &shared = memory[0];
    const picture input = {PICTURE_ARGUMENTS};
    const epilogue finish = {EPILOGUE_ARGUMENTS};
    release_dependents();
    constexpr int WEIGHT_RUNS = STEPS * STEP_BYTES / 16;
    for (u32 i = threadIdx.x; i < WEIGHT_RUNS; i += THREADS) {
        start_copy<4>(shared.weights[i].at, weights[blockIdx.y * WEIGHT_RUNS + i].at, true);
    }
    close_copy_group();
    if (threadIdx.x < FILTERS / 2) {
        pack<f32, 2> bias = {};
        add_bias(biases, lane_filter(p, threadIdx.x / 4), bias.at);
        shared.bias[threadIdx.x] = bias;
    }
    await_inputs();

    patch_share share;
    share.fetch(p, input, tile(p, blockIdx.x));
    await_copy_groups<0>();
#if USES_WGMMA
    publish_shared_writes();
#endif
    for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const tile at(p, index);
        share.deliver(p, input, at, shared);
        __syncthreads();
        if (index + gridDim.x < p.tiles) share.fetch(p, input, tile(p, index + gridDim.x));
        convolve(p, finish, at, shared);
        __syncthreads();
        pool(p, finish, at, shared);
    }
}
