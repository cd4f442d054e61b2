/* The tiles of both stem kernels. The input under a tile has four channels to a pixel. */
#pragma once

constexpr int THREADS = 32 * WARPS, PATCH = PATCH_HEIGHT * PATCH_WIDTH;

typedef pack<u32, 2> patch_pixel;

struct problem {
    u32 tiles, filters;
    divider tiles_across, tiles_down;
    int input_height, input_width, height, width, pooled_height, pooled_width;
    int pad_y, pad_x, pool_pad_y, pool_pad_x;
};

struct tile {
    int image, pooled_top, pooled_left, top, left;

    METHOD tile(const problem &p, u32 index) {
        const u32 band = index / p.tiles_across;
        image = band / p.tiles_down;
        pooled_top = band % p.tiles_down * POOLED_HEIGHT;
        pooled_left = index % p.tiles_across * POOLED_WIDTH;
        top = pooled_top * POOL_STRIDE_Y - p.pool_pad_y;
        left = pooled_left * POOL_STRIDE_X - p.pool_pad_x;
    }
};

DEVICE int clamp_index(int index, int size) {
    return min(max(index, 0), size - 1);
}

/* The row of the convolution's result that is nearest to a pixel of the tile. */
DEVICE u32 nearest_row(const problem &p, const tile &at, int y, int x) {
    return (at.image * p.height + clamp_index(at.top + y, p.height)) * p.width +
           clamp_index(at.left + x, p.width);
}

DEVICE u32 pooled_row(const problem &p, const tile &at, int y, int x) {
    return (at.image * p.pooled_height + at.pooled_top + y) * p.pooled_width + at.pooled_left + x;
}

/* Stores pairs of finished filters. Bytes are saturated only now. */
template <int PAIRS>
DEVICE void store_pooled(const epilogue &finish, u32 row, u32 filter,
                         const pack<u32, PAIRS> &pairs) {
    if (sizeof(output_type) == 1) {
        f32 values[2 * PAIRS];
        UNROLL for (int i = 0; i < PAIRS; i++)
            widen_pair(pairs.at[i], *(f32(*)[2])(values + 2 * i));
        finish.store(row, filter, values);
    } else {
        *(pack<u32, PAIRS> *)(finish.output + row * finish.pitch + filter) = pairs;
    }
}
