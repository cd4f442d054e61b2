/* What the Hopper product's two loading warps do. See hopper_product.cuh. */
#pragma once

#include "matrix/hopper_tiles.cuh"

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

/* Grouped weights are widened to all the channels from here on: see groups.h. */
DEVICE u32 first_channel_of(const problem &p, const tile &at) {
    return at.column / p.group_filters * p.group_channels & ~7u;
}

#if USES_PATCHES
DEVICE void load_inputs(const problem &p, const shared_layout &shared, const term &t,
                        const tensor_map &map, const tile &at, ring_position &ring, bool is_first) {
    if (is_first) await_inputs();
    fill_stages(p, shared, t, ROWS / 64 * PATCH_BYTES, ring,
                [&](u32 to, barrier done, u32, u32 channel) {
                    UNROLL for (int slab = 0; slab < ROWS / 64; slab++) {
                        const square corner(p, at.row + 64 * slab);
                        load_box(to + slab * SLAB_BYTES, map, first_channel_of(p, at) + channel,
                                 corner.x - t.pad_x, corner.y - t.pad_y, corner.image, done);
                    }
                });
}

/* All of a block's tiles have the same filters. */
DEVICE void load_resident_weights(const problem &p, const shared_layout &shared,
                                  const tensor_map &map) {
    const tile at(p, first_tile());
    shared.weights_loaded().expect(p.steps * TAPS * WEIGHT_BYTES);
    _Pragma("unroll 1") for (u32 i = 0; i < p.steps * TAPS; i++) {
        load_box(shared.weights + i * WEIGHT_BYTES, map, i / TAPS * DEPTH, at.column, i % TAPS,
                 shared.weights_loaded());
    }
}
#else
DEVICE void load_inputs(const problem &p, const shared_layout &shared, const term &t,
                        const tensor_map &map, const tile &at, ring_position &ring, bool is_first) {
    const u32 first_channel = first_channel_of(p, at);
    const u32 line = at.row / t.output_width;
    const int x = at.row % t.output_width * t.stride_x - t.pad_x;
    const int y = line % t.output_height * t.stride_y - t.pad_y;
    const int image = line / t.output_height;
    if (is_first) await_inputs();
    fill_stages(p, shared, t, INPUT_BYTES, ring, [&](u32 to, barrier done, u32 tap, u32 channel) {
        if (t.has_window) {
            load_tap(to, map, first_channel + channel, x, y, image,
                     tap % t.kernel_width * t.dilation_x + at.pixel.delay_x(p.cells),
                     tap / t.kernel_width * t.dilation_y + at.pixel.delay_y(p.cells), done);
        } else {
            load_box(to, map, first_channel + channel, at.row, 0, done);
        }
    });
}

DEVICE void load_weights(const problem &p, const shared_layout &shared, const term &t,
                         const tensor_map &map, const tile &at, ring_position &ring) {
    const u32 first_tap = at.pixel.index * (t.end_step / t.steps_per_tap);
    fill_stages(p, shared, t, WEIGHT_BYTES, ring, [&](u32 to, barrier done, u32 tap, u32 channel) {
        load_shared_box<PAIR, COLUMNS, LINE_BYTES>(to + INPUT_BYTES, map, channel, at.column,
                                                   first_tap + tap, done);
    });
}
#endif

DEVICE void load_chained_weights(const shared_layout &shared, const tensor_map &map) {
    shared.chained_weights_loaded().expect(CHAINED_BOXES * CHAINED_BOX_BYTES);
    UNROLL for (int box = 0; box < CHAINED_BOXES; box++) {
        load_box(shared.chained_weights + box * CHAINED_BOX_BYTES, map,
                 box * CHAINED_LINE / INPUT_SIZE, 0, 0, shared.chained_weights_loaded());
    }
}

/* Between them the blocks fetch all the weights, while the kernel before is still running. */
DEVICE void prefetch_weights(const problem &p, const char *weights) {
    const u32 offset = (blockIdx.x * 32 + threadIdx.x % 32) * p.prefetch_share;
    if (offset < p.prefetch_bytes) {
        prefetch_to_l2(weights + offset, min(p.prefetch_share, p.prefetch_bytes - offset));
    }
}
