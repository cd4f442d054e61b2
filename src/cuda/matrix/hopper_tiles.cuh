/* The Hopper product's tiles and the ring of stages that feeds them. See hopper_product.cuh. */
#pragma once

#include "matrix/hopper.cuh"

constexpr int ROWS = 64 * SLABS * WARPGROUPS;
constexpr int MATH_WARPS = 4 * WARPGROUPS * TEAMS;
constexpr int CLUSTER = SPLIT * PAIR;
constexpr int LINE_BYTES = 2 * DEPTH;
constexpr int INPUT_BYTES = ROWS * LINE_BYTES, WEIGHT_BYTES = COLUMNS * LINE_BYTES;
constexpr int STAGE_BYTES = (INPUT_BYTES + WEIGHT_BYTES + 1023) / 1024 * 1024;
constexpr int MAX_STAGES = 24;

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
    /* A transposed convolution spreads each input pixel over a cell of output pixels. */
    divider cell_size, cell_width, input_width;
    u32 cell_height;
    term terms[TERMS];
};

struct tile {
    u32 row, column, cell_tap;

    METHOD tile(const problem &p, u32 index) {
        if (p.runs_backwards) index = p.tiles - 1 - index;
        cell_tap = SPREADS ? index % p.cell_size : 0;
        if (SPREADS) index = index / p.cell_size;
        column = index % p.column_tiles * COLUMNS;
        row = (index / p.column_tiles * PAIR + (PAIR > 1 ? cluster_rank() : 0)) * ROWS;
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

/* Shared memory holds the stages, then the results, then the barriers. */
struct shared_layout {
    u32 stages, results, barriers;

    METHOD shared_layout(const problem &p, const void *memory) {
        stages = shared_address(memory);
        results = stages + p.stages * STAGE_BYTES;
        barriers = results + RESULT_BYTES;
    }
    METHOD barrier full(u32 stage) const {
        return {barriers + 8 * stage};
    }
    METHOD barrier empty(u32 stage) const {
        return {barriers + 8 * (MAX_STAGES + stage)};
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

/* Calls load(stage's address, its barrier, tap, first channel) for this block's steps of a term. */
template <class Load>
DEVICE void fill_stages(const problem &p, const shared_layout &shared, const term &t, u32 bytes,
                        ring_position &ring, Load load) {
    const step_range range(p);
    const u32 end = min(range.end, t.end_step);
    u32 step = max(range.begin, t.first_step);
    u32 tap = (step - t.first_step) / t.steps_per_tap;
    u32 chunk = (step - t.first_step) % t.steps_per_tap;
    _Pragma("unroll 1") for (; step < end; step++) {
        shared.empty(ring.stage).wait(ring.parity ^ 1);
        shared.full(ring.stage).expect(bytes);
        load(shared.stages + ring.stage * STAGE_BYTES, shared.full(ring.stage), tap, chunk * DEPTH);
        ring.advance(p);
        if (++chunk == t.steps_per_tap.divisor) chunk = 0, tap++;
    }
}

DEVICE void load_inputs(const problem &p, const shared_layout &shared, const term &t,
                        const tensor_map &map, const tile &at, ring_position &ring, bool is_first) {
    const u32 first_channel = at.column / p.group_filters * p.group_channels & ~7u;
    const u32 line = at.row / t.output_width;
    const int x = at.row % t.output_width * t.stride_x - t.pad_x;
    const int y = line % t.output_height * t.stride_y - t.pad_y;
    const int image = line / t.output_height;
    if (is_first) await_inputs();
    fill_stages(p, shared, t, INPUT_BYTES, ring, [&](u32 to, barrier done, u32 tap, u32 channel) {
        if (t.has_window) {
            load_tap(to, map, first_channel + channel, x, y, image,
                     tap % t.kernel_width * t.dilation_x, tap / t.kernel_width * t.dilation_y,
                     done);
        } else {
            load_box(to, map, first_channel + channel, at.row, 0, done);
        }
    });
}

DEVICE void load_weights(const problem &p, const shared_layout &shared, const term &t,
                         const tensor_map &map, const tile &at, ring_position &ring) {
    fill_stages(p, shared, t, WEIGHT_BYTES, ring, [&](u32 to, barrier done, u32 tap, u32 channel) {
        if (PAIR > 1) {
            const u32 skipped = cluster_rank() * (COLUMNS / 2);
            load_box_for_pair(to + INPUT_BYTES + skipped * LINE_BYTES, map, channel,
                              at.column + skipped, tap + at.cell_tap, done);
        } else {
            load_box(to + INPUT_BYTES, map, channel, at.column, tap + at.cell_tap, done);
        }
    });
}

/* Between them the blocks fetch all the weights, while the kernel before is still running. */
DEVICE void prefetch_weights(const problem &p, const char *weights) {
    const u32 offset = (blockIdx.x * 32 + threadIdx.x % 32) * p.prefetch_share;
    if (offset < p.prefetch_bytes) {
        prefetch_to_l2(weights + offset, min(p.prefetch_share, p.prefetch_bytes - offset));
    }
}
