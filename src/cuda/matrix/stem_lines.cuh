/* A stem of stride 2 and the 3x3 max pool of stride 2 after it, on wgmma, with no im2col.
 *
 * Two pixels of the patch are 16 bytes, which is also the distance between the rows of wgmma's 8x8
 * blocks. So a line of the patch, as it lies, is a matrix whose rows are the overlapping windows.
 * It is the right factor. The left is a block's 64 filters, which stay in registers. A lane ends up
 * with two filters of two pixels in every eight, and pools them without shared memory.
 *
 * The host (stem.c) defines the sizes, the types, `picture`, `epilogue` and multiply_slab(). */
#include "matrix/hopper.cuh"
#include "matrix/stem_patch.cuh"

/* A step is four taps of one line. */
constexpr int LINE_STEPS = (KERNEL_WIDTH + 3) / 4, STEPS = KERNEL_HEIGHT * LINE_STEPS;
constexpr int BLOCKS = (POOLED_WIDTH + 1) / 4, LOADS = (PATCH + THREADS - 1) / THREADS;
constexpr int LOAD_ROUNDS = (LOADS + MOST_LOADS - 1) / MOST_LOADS;
constexpr int ROUND_LOADS = (LOADS + LOAD_ROUNDS - 1) / LOAD_ROUNDS;

struct filter_pair {
    pack<u32, 4> weights[STEPS];
    f32 biases[2];
    u32 first;

    METHOD filter_pair(const problem &p, const pack<u32, 4> *all, const bias0_type *bias)
        : biases{} {
        UNROLL for (int step = 0; step < STEPS; step++) {
            weights[step] = all[(blockIdx.y * STEPS + step) * THREADS + threadIdx.x];
        }
        first = blockIdx.y * FILTERS + threadIdx.x / 4 * 2;
        add_bias(bias, min(first, p.filters - 2), biases);
    }

    METHOD void convolve(const patch_pixel *patch, int y, f32 (&sums)[4 * BLOCKS]) const {
        const u64 windows =
            describe_blocks<16, 128>(shared_address(patch + y * STRIDE_Y * PATCH_WIDTH));
        UNROLL for (int i = 0; i < 4 * BLOCKS; i++) sums[i] = biases[i / 2 % 2];
        pin(sums);
        open_product_group();
        UNROLL for (int step = 0; step < STEPS; step++) {
            const int pixel = step / LINE_STEPS * DILATION_Y * PATCH_WIDTH + step % LINE_STEPS * 4;
            multiply_slab(sums, weights[step].at, windows + pixel / 2);
        }
        close_product_group();
        await_product_groups<0>();
        pin(sums);
    }
};

DEVICE u32 lowest_pair() {
    return round_pair(bit_cast<f32>(0xff800000u), bit_cast<f32>(0xff800000u));
}

/* Lane 4g + t gets window 4 * block + t, whose last pixel is the next lane's first. */
DEVICE void pool_line(const problem &p, const epilogue &finish, const tile &at, int y, u32 filter,
                      const f32 (&sums)[4 * BLOCKS], u32 (&pooled)[BLOCKS]) {
    const u32 lane = threadIdx.x % 32, width = (u32)(at.top + y) < (u32)p.height ? p.width : 0;
    u32 pixels[2 * BLOCKS];
    UNROLL for (int i = 0; i < 2 * BLOCKS; i++) {
        const int x = i / 2 * 8 + lane % 4 * 2 + i % 2;
        f32 pair[2] = {sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]};
        finish.apply(nearest_row(p, at, y, x), min(filter, p.filters - 2), pair);
        pixels[i] = (u32)(at.left + x) < width ? round_pair(pair[0], pair[1]) : lowest_pair();
    }
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        const u32 sent =
            lane % 4 || block == BLOCKS - 1 ? pixels[2 * block] : pixels[2 * block + 2];
        const u32 last = __shfl_sync(~0u, sent, lane / 4 * 4 + (lane + 1) % 4);
        pooled[block] = greater_pair(greater_pair(pixels[2 * block], pixels[2 * block + 1]), last);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    stem_lines(const pack<u32, 4> *weights, const bias0_type *biases, const problem p,
               PICTURE_PARAMETERS, EPILOGUE_PARAMETERS) {
    extern __shared__ __align__(128) patch_pixel patch[];
    const picture input = {PICTURE_ARGUMENTS};
    const epilogue finish = {EPILOGUE_ARGUMENTS};
    release_dependents();
    const filter_pair filters(p, weights, biases);
    const tile at(p, blockIdx.x);
    await_inputs();
    _Pragma("unroll 1") for (u32 first = 0; first < PATCH; first += ROUND_LOADS * THREADS) {
        patch_share<ROUND_LOADS> share;
        share.fetch(p, input, at, first);
        share.deliver(p, input, at, patch, first);
    }
    publish_shared_writes();
    __syncthreads();

    const int lines = 2 * min(POOLED_HEIGHT, p.pooled_height - at.pooled_top) + 1;
    const int columns =
        filters.first < p.filters ? min(POOLED_WIDTH, p.pooled_width - at.pooled_left) : 0;
    u32 greatest[BLOCKS] = {};
    _Pragma("unroll 1") for (int y = 0; y < lines; y++) {
        f32 sums[4 * BLOCKS];
        u32 pooled[BLOCKS];
        filters.convolve(patch, y, sums);
        pool_line(p, finish, at, y, filters.first, sums, pooled);
        UNROLL for (int block = 0; block < BLOCKS; block++) greatest[block] =
            greater_pair(greatest[block], pooled[block]);
        if (y % 2) continue;
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            const int x = 4 * block + threadIdx.x % 4;
            if (y && x < columns) {
                store_pooled<1>(finish, pooled_row(p, at, y / 2 - 1, x), filters.first,
                                {{greatest[block]}});
            }
            greatest[block] = pooled[block];
        }
    }
}
