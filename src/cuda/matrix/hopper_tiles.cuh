/* The Hopper product's tiles and the ring of stages that feeds them. See hopper_product.cuh. */
#pragma once

#include "matrix/cells.cuh"
#include "matrix/pair.cuh"

constexpr int ROWS = 64 * SLABS * WARPGROUPS;
constexpr int MATH_WARPS = 4 * WARPGROUPS * TEAMS;
constexpr int CLUSTER = SPLIT * PAIR;
constexpr int LINE_BYTES = INPUT_SIZE * DEPTH;
constexpr int WEIGHT_BYTES = COLUMNS * LINE_BYTES;
#if USES_PATCHES
constexpr int TAPS = KERNEL_HEIGHT * KERNEL_WIDTH;
constexpr int PATCH_WIDTH = 8 + (KERNEL_WIDTH - 1) * DILATION_X;
constexpr int PATCH_BYTES = (8 + (KERNEL_HEIGHT - 1) * DILATION_Y) * PATCH_WIDTH * LINE_BYTES;
constexpr int SLAB_BYTES = (PATCH_BYTES + 1023) / 1024 * 1024;
constexpr int STAGE_BYTES = ROWS / 64 * SLAB_BYTES;
#else
constexpr int TAPS = 0; /* Of the weights that stay in shared memory. */
constexpr int SLAB_BYTES = 64 * LINE_BYTES, INPUT_BYTES = ROWS * LINE_BYTES;
constexpr int STAGE_BYTES = (INPUT_BYTES + WEIGHT_BYTES + 1023) / 1024 * 1024;
#endif
constexpr int CHAINED_BOX_BYTES = PARTS * PART_COLUMNS * CHAINED_LINE;
constexpr int CHAINED_BOXES = IS_CHAINED ? COLUMNS * INPUT_SIZE / CHAINED_LINE : 0;
constexpr int MAX_STAGES = 24;
#define COMPUTES_RESIDUAL (REQUANTISES && TERMS > 1)
#define FETCHES_RESIDUAL (HAS_RESIDUAL && !COMPUTES_RESIDUAL)

/* One of the convolutions whose sums are added. A step is one tap of DEPTH channels. */
struct term {
    u32 first_step, end_step;
    divider steps_per_tap, kernel_width;
    divider output_width, output_height;
    int stride_x, stride_y, pad_x, pad_y, dilation_x, dilation_y;
    u32 has_window;
};

struct problem {
    u32 rows, columns, tiles, steps, stages;
    u32 runs_backwards, weights_are_constant;
    u32 prefetch_bytes, prefetch_share;
    u32 group_channels;
    divider group_filters, column_tiles;
    cell_map cells;
    divider squares_across, squares_down; /* With patches. */
    term terms[TERMS];
};

struct tile {
    u32 index;
    cell_pixel pixel;
    u32 row, column;

    METHOD tile(const problem &p, u32 turn)
        : index(p.runs_backwards ? p.tiles - 1 - turn : turn), pixel(p.cells, index) {
        column = index % p.column_tiles * COLUMNS;
        row = (index / p.column_tiles * PAIR + (PAIR > 1 ? cluster_rank() : 0)) * ROWS;
    }
};

/* With patches, each slab of 64 rows is a square of 8x8 output pixels. */
struct square {
    u32 image, y, x;

    METHOD square(const problem &p, u32 row) {
        const u32 band = row / 64 / p.squares_across;
        image = band / p.squares_down;
        y = band % p.squares_down * 8;
        x = row / 64 % p.squares_across * 8;
    }
};

DEVICE u32 first_tile() {
    return blockIdx.x / CLUSTER;
}

DEVICE u32 tile_stride() {
    return gridDim.x / CLUSTER;
}

/* This block's part of every tile's steps. */
struct step_range {
    u32 begin, end;

    METHOD explicit step_range(const problem &p) {
        const u32 part = SPLIT > 1 ? cluster_rank() : 0;
        begin = p.steps * part / SPLIT;
        end = p.steps * (part + 1) / SPLIT;
    }
};

/* Shared memory holds the stages, the results, any resident weights, and the barriers. */
struct shared_layout {
    u32 stages, results, chained_weights, weights, barriers;

    METHOD shared_layout(const problem &p, const void *memory) {
        stages = shared_address(memory);
        results = stages + p.stages * STAGE_BYTES;
        chained_weights = results + RESULT_BYTES;
        weights = chained_weights + CHAINED_BOXES * CHAINED_BOX_BYTES;
        barriers = weights + p.steps * TAPS * WEIGHT_BYTES;
    }
    METHOD barrier full(u32 stage) const {
        return {barriers + 8 * stage};
    }
    METHOD barrier empty(u32 stage) const {
        return {barriers + 8 * (MAX_STAGES + stage)};
    }
    METHOD barrier weights_loaded() const {
        return delivered(MATH_WARPS);
    }
    METHOD barrier chained_weights_loaded() const {
        return delivered(MATH_WARPS + 1);
    }
    METHOD barrier delivered(u32 warp) const {
        return {barriers + 8 * (2 * MAX_STAGES + warp)};
    }
};

struct ring_position {
    u32 stage = 0, parity = 0;

    METHOD void advance(const problem &p) {
        if (++stage == p.stages) stage = 0, parity ^= 1;
    }
    METHOD void skip(const problem &p, u32 steps) {
        stage += steps;
        parity ^= stage / p.stages & 1;
        stage %= p.stages;
    }
};
