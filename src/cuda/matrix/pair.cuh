/* Stages whose weights BLOCKS blocks share: one, or the two of a cluster. */
#pragma once

#include "matrix/hopper.cuh"

/* Each block loads its part of the LINES lines for all. */
template <int BLOCKS, int LINES, int BYTES>
DEVICE void load_shared_box(u32 to, const tensor_map &map, int x, int line, int z, barrier done) {
    if (BLOCKS == 1) return load_box(to, map, x, line, z, done);
    const u32 skipped = cluster_rank() * (LINES / 2);
    load_box_for_pair(to + skipped * BYTES, map, x, line + skipped, z, done);
}

/* Tells each block's loaders that this warp has done with a stage. */
template <int BLOCKS> DEVICE void release_stage(barrier empty) {
    const u32 lane = threadIdx.x % 32;
    if (BLOCKS > 1 && lane < BLOCKS) empty.arrive_in_block(lane);
    if (BLOCKS == 1 && lane == 0) empty.arrive();
}
