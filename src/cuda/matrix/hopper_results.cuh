/* The three ways in which the Hopper product's sums leave. See hopper_product.cuh. */
#pragma once

#include "matrix/hopper_tiles.cuh"

/* Only a chain has several PARTS. */
typedef f32 tile_sums[SLABS][PART_COLUMNS / 2];

/* The first of the 16 rows that a warp holds of a slab. */
DEVICE u32 warp_row(const tile &at, u32 warp, int slab) {
    return at.row + (warp / 4 % WARPGROUPS * SLABS + slab) * 64 + warp % 4 * 16;
}

/* Where a row goes, in the coordinates of the output's tensor map after the channel. Those are
 * (x, y, image) with patches, and else (line, column within a cell, 0). */
struct output_place {
    u32 x, y, image;

    METHOD output_place(const problem &p, const tile &at, u32 row) : x(row), y(0), image(0) {
        if (USES_PATCHES) {
            const square corner(p, row);
            x = corner.x + row % 8, y = corner.y + row % 64 / 8, image = corner.image;
        } else if (SPREADS) {
            x = at.pixel.cell_line(p.cells, row), y = at.pixel.x;
        }
    }
    METHOD bool overhangs(const problem &p) const {
        return USES_PATCHES &&
               (x >= p.terms[0].output_width.divisor || y >= p.terms[0].output_height.divisor);
    }
    /* Squares that overhang the picture give the row at its edge. */
    METHOD u32 row(const problem &p) const {
        const u32 width = p.terms[0].output_width.divisor,
                  height = p.terms[0].output_height.divisor;
        if (USES_PATCHES) return (image * height + min(y, height - 1)) * width + min(x, width - 1);
        return SPREADS ? x * p.cells.width.divisor + y : x;
    }
};

/* Runs the epilogue on two neighbours. Places beyond the result read the operands at its edge. */
DEVICE void finish_pair(const problem &p, const epilogue &finish, const tile &at, u32 row,
                        u32 column, f32 *sums, const f32 *residual) {
    const u32 output_row = output_place(p, at, min(row, p.rows - 1)).row(p);
    UNROLL for (int i = 0; i < 2; i += RUN) {
        finish.apply(output_row, min(column + i, p.columns - RUN), *(f32(*)[RUN])(sums + i),
                     residual + i);
    }
}

/* Finishes COUNT neighbouring 16x8 blocks and stores them from the registers. */
template <int COUNT>
DEVICE void write_blocks(const problem &p, const epilogue &finish, const tile &at, u32 first_row,
                         u32 first_column, f32 *sums) {
    const u32 lane = threadIdx.x % 32;
    first_row += lane / 4;
    first_column += lane % 4 * 2;
    UNROLL for (int i = 0; i < 2 * COUNT; i++) {
        finish_pair(p, finish, at, first_row + i % 2 * 8, first_column + i / 2 * 8, sums + 2 * i,
                    sums);
    }
    UNROLL for (int i = 0; i < 4 * COUNT; i += RUN) {
        const u32 row = first_row + i / 2 % 2 * 8, column = first_column + i / 4 * 8 + i % 2;
        const output_place place(p, at, row);
        if (row < p.rows && column < p.columns && !place.overhangs(p)) {
            finish.store(place.row(p), column, *(f32(*)[RUN])(sums + i));
        }
    }
}

DEVICE void write_directly(const problem &p, const epilogue &finish, const tile &at, u32 warp,
                           int part, tile_sums &sums) {
    constexpr int COUNT = PART_COLUMNS % 32 ? 2 : 4;
    UNROLL for (int slab = 0; slab < SLABS; slab++) {
        UNROLL for (int block = 0; block < PART_COLUMNS / 8; block += COUNT) {
            write_blocks<COUNT>(p, finish, at, warp_row(at, warp, slab),
                                at.column + part * PART_COLUMNS + 8 * block,
                                sums[slab] + 4 * block);
        }
    }
}

/* Each block of the cluster gets all the partial sums of some columns, and adds them in order. */
DEVICE void write_split(const problem &p, const shared_layout &shared, const epilogue &finish,
                        const tile &at, u32 warp, tile_sums &sums) {
    constexpr int OWNED = PART_COLUMNS / 8 / SPLIT, PLANE_BYTES = MATH_WARPS * 32 * 16;
    const u32 rank = cluster_rank(), mine = shared.results + threadIdx.x * 16;
    UNROLL for (int block = 0; block < PART_COLUMNS / 8; block++) {
        send_to_block(block / OWNED, mine + (rank * OWNED + block % OWNED) * PLANE_BYTES,
                      sums[0] + 4 * block, shared.delivered(0));
    }
    shared.delivered(0).wait_for_cluster(0);
    const auto *parts = (const pack<f32, 4> *)__cvta_shared_to_generic(mine);
    f32 totals[4 * OWNED] = {};
    UNROLL for (int plane = 0; plane < SPLIT * OWNED; plane++) {
        const pack<f32, 4> part = parts[plane * (PLANE_BYTES / 16)];
        UNROLL for (int i = 0; i < 4; i++) totals[plane % OWNED * 4 + i] += part.at[i];
    }
    write_blocks<OWNED>(p, finish, at, warp_row(at, warp, 0), at.column + rank * OWNED * 8, totals);
}

/* The epilogue of a layer of bytes whose results do not leave the block. */
struct requantiser {
#if REQUANTISES
    const f32 *operands[2];

    /* Gives 32 columns as a lane's part of four 8x16 matrices, as ldmatrix and wgmma have them. */
    METHOD void apply(const i32 *sums, u32 column, u32 columns, u32 (&words)[4]) const {
        UNROLL for (int i = 0; i < 4; i++) {
            const u32 first = min(column + i / 2 * 16, columns - 16) + threadIdx.x % 4 * 4;
            const auto a = load_run<4>(operands[0] + first, INNER_OPERANDS > 0);
            const auto b = load_run<4>(operands[1] + first, INNER_OPERANDS > 1);
            f32 values[4];
            UNROLL for (int j = 0; j < 4; j++) {
                values[j] = activate_inner((f32)sums[i / 2 * 8 + i % 2 * 2 + j / 2 * 4 + j % 2]
#if INNER_OPERANDS > 0
                                           ,
                                           a.at[j]
#endif
#if INNER_OPERANDS > 1
                                           ,
                                           b.at[j]
#endif
                );
            }
            words[i] = saturate_four<inner_type>(values);
        }
    }
#endif
};

/* A warp's own boxes of 16 rows in shared memory. TMA brings the residual into them, the warp
 * replaces it with the result, and TMA takes that away. One lane makes all the TMA calls. */
struct staging {
    static constexpr int PART_BOXES = PART_COLUMNS / BOX_COLUMNS, BOXES = PARTS * PART_BOXES;
    static constexpr int BOX_BYTES = 16 * BOX_COLUMNS * RESULT_SIZE;
    u32 warp, address, parity = 0;
    barrier delivered;

    METHOD staging(const shared_layout &shared, u32 warp)
        : warp(warp), address(shared.results + warp * SLABS * BOXES * BOX_BYTES),
          delivered(shared.delivered(warp)) {
    }

    METHOD void fetch_residual(const problem &p, const tensor_map &map, const tile &at) const {
        if (elect_one_lane()) {
            await_stored_boxes();
            delivered.expect(SLABS * BOXES * BOX_BYTES);
            UNROLL for (int box = 0; box < SLABS * BOXES; box++) {
                const output_place place(p, at, warp_row(at, warp, box / BOXES));
                load_box(address + box * BOX_BYTES, map, at.column + box % BOXES * BOX_COLUMNS,
                         place.x, place.y, place.image, delivered);
            }
        }
        __syncwarp();
    }

#if IS_STAGED && RESULT_SIZE == 1
    /* This lane's row of the four matrices that hold 32 columns. */
    DEVICE u32 place_of(u32 box, int part) {
        const u32 lane = threadIdx.x % 32;
        return box + swizzle<BOX_COLUMNS>(lane % 16 * BOX_COLUMNS + lane / 16 * 16 + part * 32);
    }

#if COMPUTES_RESIDUAL
    METHOD void hold_residual(const problem &p, const requantiser &shortcut, const tile &at,
                              const i32 (&sums)[SLABS][COLUMNS / 2]) const {
        await_stored_boxes();
        __syncwarp();
        UNROLL for (int i = 0; i < SLABS * COLUMNS / 32; i++) {
            const int slab = i / (COLUMNS / 32), column = i % (COLUMNS / 32) * 32;
            u32 words[4];
            shortcut.apply(sums[slab] + column / 2, at.column + column, p.columns, words);
            const u32 box = address + (slab * BOXES + column / BOX_COLUMNS) * BOX_BYTES;
            store_matrices(place_of(box, column % BOX_COLUMNS / 32), words);
        }
    }
#endif

    /* The host interleaves the filters, so a lane has four neighbours in every 16 columns. */
    METHOD void fill_box(const problem &p, const epilogue &finish, const tile &at, u32 box, u32 row,
                         u32 column, f32 *sums) const {
        const u32 lane = threadIdx.x % 32;
        UNROLL for (int part = 0; part < BOX_COLUMNS / 32; part++) {
            const u32 place = place_of(box, part);
            u32 words[4] = {};
            if (HAS_RESIDUAL) load_matrices(words, place);
            UNROLL for (int i = 0; i < 4; i++) {
                const f32 *own = sums + 16 * part + i / 2 * 8 + i % 2 * 2;
                f32 values[4] = {own[0], own[1], own[4], own[5]}, residual[4];
                widen_four<residual_type>(words[i], residual);
                finish.apply(
                    output_place(p, at, min(row + lane / 4 + i % 2 * 8, p.rows - 1)).row(p),
                    min(column + 32 * part + i / 2 * 16, p.columns - 16) + lane % 4 * 4, values,
                    residual);
                words[i] = saturate_four<output_type>(values);
            }
            store_matrices(place, words);
        }
    }
#else
    METHOD void fill_box(const problem &p, const epilogue &finish, const tile &at, u32 box, u32 row,
                         u32 column, f32 *sums) const {
        const u32 lane = threadIdx.x % 32;
        UNROLL for (int part = 0; part < BOX_COLUMNS / 16; part++) {
            const u32 place = box + swizzle<2 * BOX_COLUMNS>(lane % 16 * 2 * BOX_COLUMNS +
                                                             lane / 16 * 16 + part * 32);
            u32 pairs[4] = {};
            if (HAS_RESIDUAL) load_matrices(pairs, place);
            UNROLL for (int i = 0; i < 4; i++) {
                f32 residual[2], *pair = sums + 8 * part + 2 * i;
                widen_pair(pairs[i], residual);
                finish_pair(p, finish, at, row + lane / 4 + i % 2 * 8,
                            column + 16 * part + i / 2 * 8 + lane % 4 * 2, pair, residual);
                pairs[i] = round_pair(pair[0], pair[1]);
            }
            store_matrices(place, pairs);
        }
    }
#endif

    METHOD void write(const problem &p, const epilogue &finish, const tensor_map &map,
                      const tile &at, int part, tile_sums &sums) {
        if (!part && FETCHES_RESIDUAL) {
            delivered.wait(parity);
            parity ^= 1;
        } else if (!part) {
            await_stored_boxes();
            __syncwarp();
        }
        UNROLL for (int i = 0; i < SLABS * PART_BOXES; i++) {
            const int slab = i / PART_BOXES, across = part * PART_BOXES + i % PART_BOXES;
            const u32 box = address + (slab * BOXES + across) * BOX_BYTES;
            const u32 row = warp_row(at, warp, slab), column = at.column + across * BOX_COLUMNS;
            fill_box(p, finish, at, box, row, column,
                     sums[slab] + i % PART_BOXES * BOX_COLUMNS / 2);
            publish_shared_writes();
            __syncwarp();
            const output_place place(p, at, row);
            if (elect_one_lane()) store_box(map, column, place.x, place.y, place.image, box);
        }
    }
};
