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
constexpr int BLOCKS = POOLED_WIDTH / 4 + 1;
constexpr int LOADS = PATCH / THREADS, ROUNDS = (LOADS + MOST_LOADS - 1) / MOST_LOADS;
constexpr int ROUND_LOADS = (LOADS + ROUNDS - 1) / ROUNDS;

/* A cell of padding reads a pixel too, so that no load is under a condition. */
struct patch_cell {
    int y, x;
    bool is_padding;

    METHOD patch_cell(const problem &p, const tile &at, int load) {
        y = at.top * STRIDE_Y - p.pad_y + load * THREADS / PATCH_WIDTH;
        x = at.left * STRIDE_X - p.pad_x + load * THREADS % PATCH_WIDTH + threadIdx.x;
        is_padding = (u32)y >= (u32)p.input_height || (u32)x >= (u32)p.input_width;
        y = min((u32)y, p.input_height - 1u), x = min((u32)x, p.input_width - 1u);
    }
};

DEVICE void load_round(const problem &p, const picture &input, const tile &at, int first,
                       patch_pixel *patch) {
    picture::sample samples[ROUND_LOADS][CHANNELS];
    UNROLL for (int i = 0; i < ROUND_LOADS && first + i < LOADS; i++) {
        const patch_cell cell(p, at, first + i);
        UNROLL for (int c = 0; c < CHANNELS; c++) samples[i][c] =
            input.fetch(at.image, cell.y, cell.x, c);
    }
    UNROLL for (int i = 0; i < ROUND_LOADS && first + i < LOADS; i++) {
        const patch_cell cell(p, at, first + i);
        f32 pixel[4] = {};
        UNROLL for (int c = 0; c < CHANNELS; c++) pixel[c] =
            input.prepare(samples[i][c], at.image, cell.y, cell.x, c);
        const u32 low = round_pair(pixel[0], pixel[1]), high = round_pair(pixel[2], pixel[3]);
        patch[(first + i) * THREADS + threadIdx.x] = {
            {cell.is_padding ? 0 : low, cell.is_padding ? 0 : high}};
    }
}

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

DEVICE int lane_pixel(int i) {
    return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

/* A bit for each of a lane's pixels that lies in the convolution's result. */
DEVICE u32 find_real_pixels(const problem &p, const tile &at) {
    u32 bits = 0;
    UNROLL for (int i = 0; i < 2 * BLOCKS; i++) bits |=
        (u32)((u32)(at.left + lane_pixel(i)) < (u32)p.width) << i;
    return bits;
}

/* Lane 4g + t gets window 4 * block + t, whose last pixel is the next lane's first. */
DEVICE void pool_line(const problem &p, const epilogue &finish, const tile &at, int y, u32 filter,
                      u32 real_pixels, const f32 (&sums)[4 * BLOCKS], u32 (&pooled)[BLOCKS]) {
    const u32 lane = threadIdx.x % 32;
    if ((u32)(at.top + y) >= (u32)p.height) real_pixels = 0;
    u32 pixels[2 * BLOCKS];
    UNROLL for (int i = 0; i < 2 * BLOCKS; i++) {
        f32 pair[2] = {sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]};
        finish.apply(nearest_row(p, at, y, lane_pixel(i)), min(filter, p.filters - 2), pair);
        pixels[i] = real_pixels & 1u << i ? round_pair(pair[0], pair[1]) : lowest_pair();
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
    const tile at(p, blockIdx.x);
    await_inputs();
    UNROLL for (int first = 0; first < LOADS; first += ROUND_LOADS) {
        if (first) __syncthreads(); /* Else the compiler starts every load at once, and spills. */
        load_round(p, input, at, first, patch);
    }
    const filter_pair filters(p, weights, biases);
    publish_shared_writes();
    __syncthreads();

    const int lines = 2 * min(POOLED_HEIGHT, p.pooled_height - at.pooled_top) + 1;
    const int columns =
        filters.first < p.filters ? min(POOLED_WIDTH, p.pooled_width - at.pooled_left) : 0;
    const u32 real_pixels = find_real_pixels(p, at);
    u32 greatest[BLOCKS] = {};
    _Pragma("unroll 1") for (int y = 0; y < lines; y++) {
        f32 sums[4 * BLOCKS];
        u32 pooled[BLOCKS];
        filters.convolve(patch, y, sums);
        pool_line(p, finish, at, y, filters.first, real_pixels, sums, pooled);
        UNROLL for (int block = 0; block < BLOCKS; block++) greatest[block] =
            greater_pair(greatest[block], pooled[block]);
        if (y % 2) continue;
        epilogue line = finish;
        line.output += pooled_row(p, at, y / 2 - 1, threadIdx.x % 4) * finish.pitch + filters.first;
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            if (y && 4 * block + (int)threadIdx.x % 4 < columns)
                store_pooled<1>(line, 0, 0, {{greatest[block]}});
            line.output += 4 * finish.pitch;
            greatest[block] = pooled[block];
        }
    }
}
