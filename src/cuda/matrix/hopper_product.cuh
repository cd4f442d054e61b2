/* Convolutions and matrix products on Hopper: a persistent, warp-specialised implicit GEMM.
 *
 * One warp loads inputs and one loads weights, by TMA, into a ring of stages. A team of WARPGROUPS
 * multiplies one tile at a time, each warpgroup taking SLABS slabs of 64 rows by COLUMNS. Two TEAMS
 * take turns, so that one's epilogue runs beside the other's products. In a cluster, either SPLIT
 * blocks share the steps of one tile, or a PAIR of blocks shares the weights of two tiles.
 *
 * A window's taps are separate steps, which im2col loads fill. With USES_PATCHES a step instead
 * holds the input under squares of output pixels, which serves every tap, and the weights stay in
 * place.
 *
 * With IS_CHAINED a tile has all of a layer's filters, and its results stay in the registers as the
 * input of the 1x1 layer after it, whose weights stay in shared memory.
 *
 * A second term adds to the sums of the first. But layers of bytes have scales of their own, so
 * with REQUANTISES the first term's sums become bytes: the next layer's input, or its residual.
 *
 * The host (hopper.c) defines those constants, `epilogue`, the biases' types and multiply_slab().
 */
#include "matrix/hopper_loads.cuh"
#include "matrix/hopper_results.cuh"

typedef accumulator tile_accumulators[SLABS][COLUMNS / 2];

/* Sums start from the bias, which can be read while the kernel before is still running. */
template <class Bias0, class Bias1, class Sum, int SUMS>
DEVICE void start_sums(const Bias0 *bias0, const Bias1 *bias1, u32 column, u32 columns,
                       Sum (&sums)[SLABS][SUMS]) {
    const u32 first = column + threadIdx.x % 4 * 2;
    const int count = SPLIT > 1 && cluster_rank() ? 0 : columns - first;
    UNROLL for (int i = 0; i < SUMS / 2; i += RUN) {
        const int offset = i / 2 * 8 + i % 2;
        f32 bias[RUN];
        UNROLL for (int j = 0; j < RUN; j++) bias[j] = -0.0f;
        if (offset < count) {
            add_bias(bias0 + first, offset, bias);
            add_bias(bias1 + first, offset, bias);
        }
        UNROLL for (int j = 0; j < 2 * SLABS * RUN; j++) {
            sums[j / RUN / 2][i / 2 * 4 + j / RUN % 2 * 2 + i % 2 + j % RUN] = (Sum)bias[j % RUN];
        }
    }
    UNROLL for (int slab = 0; slab < SLABS; slab++) pin(sums[slab]);
}

DEVICE void multiply_tap(u64 inputs, u64 weights, tile_accumulators &sums) {
    UNROLL for (int k = 0; k < LINE_BYTES / 32; k++) {
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
            multiply_slab(sums[slab], inputs + (slab * SLAB_BYTES + 32 * k) / 16,
                          weights + 32 * k / 16);
        }
    }
}

DEVICE void multiply_stage(const shared_layout &shared, u32 stage, u32 step, u32 warp,
                           tile_accumulators &sums) {
    const u32 start = shared.stages + stage * STAGE_BYTES;
    const u32 slabs = start + warp / 4 % WARPGROUPS * SLABS * SLAB_BYTES;
    open_product_group();
#if USES_PATCHES
    const u64 inputs = describe_box<LINE_BYTES, PATCH_WIDTH>(slabs);
    const u64 weights = describe_box<LINE_BYTES>(shared.weights + step * TAPS * WEIGHT_BYTES);
    UNROLL for (int tap = 0; tap < TAPS; tap++) {
        const int pixel =
            tap / KERNEL_WIDTH * DILATION_Y * PATCH_WIDTH + tap % KERNEL_WIDTH * DILATION_X;
        multiply_tap(inputs + pixel * LINE_BYTES / 16, weights + tap * WEIGHT_BYTES / 16, sums);
    }
#else
    multiply_tap(describe_box<LINE_BYTES>(slabs), describe_box<LINE_BYTES>(start + INPUT_BYTES),
                 sums);
#endif
    close_product_group();
}

DEVICE void await_turn(u32 team) {
    team ? sync_threads<2, 256 * WARPGROUPS>() : sync_threads<1, 256 * WARPGROUPS>();
}

DEVICE void pass_turn(u32 team) {
    team ? signal_threads<1, 256 * WARPGROUPS>() : signal_threads<2, 256 * WARPGROUPS>();
}

template <class Write, int SUMS>
DEVICE void write_as_floats(int part, const accumulator (&sums)[SLABS][SUMS], Write write) {
    tile_sums totals;
    UNROLL for (int slab = 0; slab < SLABS; slab++) {
        UNROLL for (int i = 0; i < SUMS; i++) totals[slab][i] = (f32)sums[slab][i];
    }
    write(part, totals);
}

#if IS_CHAINED
/* Calls write(part, its sums) for the last layer. A lane's sums lie just as wgmma wants factors. */
template <class Write>
DEVICE void finish_chain(const problem &p, const shared_layout &shared, const bias0_type *bias,
                         const requantiser &first, const tile_accumulators &inner, Write write) {
    constexpr int STEPS = COLUMNS * INPUT_SIZE / 32, BOX_STEPS = CHAINED_LINE / 32;
    u32 factors[STEPS][4];
#if REQUANTISES
    UNROLL for (int k = 0; k < STEPS; k++)
        first.apply(inner[0] + 16 * k, 32 * k, COLUMNS, factors[k]);
#else
    UNROLL for (int i = 0; i < COLUMNS / 4; i++) {
        factors[i / 4][i % 4] =
            round_pair(activate_inner(inner[0][2 * i]), activate_inner(inner[0][2 * i + 1]));
    }
#endif
    shared.chained_weights_loaded().wait(0);
    UNROLL for (int part = 0; part < PARTS; part++) {
        accumulator sums[SLABS][PART_COLUMNS / 2];
        start_sums(bias, (const no_bias *)nullptr, part * PART_COLUMNS, p.columns, sums);
        const u64 weights =
            describe_box<CHAINED_LINE>(shared.chained_weights + part * PART_COLUMNS * CHAINED_LINE);
        open_product_group();
        UNROLL for (int k = 0; k < STEPS; k++) {
            multiply_slab(sums[0], factors[k],
                          weights + (k / BOX_STEPS * CHAINED_BOX_BYTES + k % BOX_STEPS * 32) / 16);
        }
        close_product_group();
        await_product_groups<0>();
        pin(sums[0]);
        write_as_floats(part, sums, write);
    }
}
#endif

DEVICE void compute_tiles(const problem &p, const shared_layout &shared, const epilogue &finish,
                          const requantiser &first_term, const bias0_type *bias0,
                          const bias1_type *bias1, const tensor_map &output,
                          const tensor_map &residual, u32 warp) {
    const step_range range(p);
    const u32 steps = range.end - range.begin, team = TEAMS > 1 ? warp / (4 * WARPGROUPS) : 0;
    const u32 first = first_tile() + team * tile_stride();
    staging boxes(shared, warp);
    ring_position ring;
    if (!p.weights_are_constant) await_inputs();
    for (u32 index = first; index < p.tiles; index += TEAMS * tile_stride()) {
        const tile at(p, index);
        tile_accumulators sums;
        if (IS_CHAINED) {
            start_sums((const no_bias *)nullptr, bias1, 0, COLUMNS, sums);
        } else {
            start_sums(bias0, bias1, at.column, p.columns, sums);
        }
        if (index == first) await_inputs();
        if (USES_PATCHES && index == first) shared.weights_loaded().wait(0);
        /* A lone team lets its last tile's stores drain behind the first products. */
        const bool fetches_late = TEAMS == 1 && index != first && steps > 4;
        if (FETCHES_RESIDUAL && !fetches_late) boxes.fetch_residual(p, residual, at);
        if (TEAMS > 1 && index != first_tile()) {
            ring.skip(p, steps);
            await_turn(team);
        }
        const auto multiply = [&](u32 count, bool is_last) {
            u32 previous = 0;
            _Pragma("unroll 1") for (u32 step = 0; step < count; step++) {
                shared.full(ring.stage).wait(ring.parity);
                multiply_stage(shared, ring.stage, step, warp, sums);
                await_product_groups<1>();
                if (step) release_stage<PAIR>(shared.empty(previous));
                if (FETCHES_RESIDUAL && fetches_late && step == 2)
                    boxes.fetch_residual(p, residual, at);
                previous = ring.stage;
                ring.advance(p);
            }
            if (is_last && TEAMS > 1 && index + tile_stride() < p.tiles) pass_turn(team);
            await_product_groups<0>();
            UNROLL for (int slab = 0; slab < SLABS; slab++) pin(sums[slab]);
            release_stage<PAIR>(shared.empty(previous));
        };
#if COMPUTES_RESIDUAL
        multiply(p.terms[0].end_step, false);
        boxes.hold_residual(p, first_term, at, sums);
        start_sums(bias0, bias1, at.column, p.columns, sums);
        multiply(steps - p.terms[0].end_step, true);
#else
        multiply(steps, true);
#endif
        const auto write = [&](int part, tile_sums &totals) {
            if constexpr (SPLIT > 1) {
                write_split(p, shared, finish, at, warp, totals);
            } else if constexpr (IS_STAGED) {
                boxes.write(p, finish, output, at, part, totals);
            } else {
                write_directly(p, finish, at, warp, part, totals);
            }
        };
#if IS_CHAINED
        finish_chain(p, shared, bias0, first_term, sums, write);
#else
        write_as_floats(0, sums, write);
#endif
    }
    if (IS_STAGED) await_stored_boxes();
}

DEVICE void init_barriers(const problem &p, const shared_layout &shared, u32 warp) {
    if (warp == 0 && elect_one_lane()) {
        _Pragma("unroll 1") for (u32 stage = 0; stage < p.stages; stage++) {
            shared.full(stage).init(USES_PATCHES ? 1 : 2);
            shared.empty(stage).init(4 * WARPGROUPS * PAIR);
        }
        if (USES_PATCHES) shared.weights_loaded().init(1);
        if (IS_CHAINED) shared.chained_weights_loaded().init(1);
        if (FETCHES_RESIDUAL) {
            UNROLL for (int i = 0; i < MATH_WARPS; i++) shared.delivered(i).init(1);
        } else if (SPLIT > 1) {
            shared.delivered(0).init(1);
            shared.delivered(0).expect(RESULT_BYTES);
        }
        publish_barriers();
    }
    __syncthreads();
    if (CLUSTER > 1) sync_cluster();
}

#define MAP const __grid_constant__ tensor_map

extern "C" __global__ void __launch_bounds__(32 * (MATH_WARPS + 2), BLOCKS_PER_MULTIPROCESSOR)
    hopper_product(MAP inputs0, MAP weights0,
#if TERMS > 1
                   MAP inputs1, MAP weights1,
#endif
#if IS_CHAINED
                   MAP chained_weights,
#endif
#if IS_STAGED
                   MAP output_map,
#endif
#if FETCHES_RESIDUAL
                   MAP residual_map,
#endif
#if REQUANTISES
                   const f32 *inner_operand0, const f32 *inner_operand1,
#endif
                   const char *weights, const bias0_type *bias0, const bias1_type *bias1,
                   const __grid_constant__ problem p, EPILOGUE_PARAMETERS) {
#if TERMS == 1
    const tensor_map &inputs1 = inputs0, &weights1 = weights0;
#endif
#if !IS_STAGED
    const tensor_map &output_map = inputs0;
#endif
#if !FETCHES_RESIDUAL
    const tensor_map &residual_map = output_map;
#endif
#if REQUANTISES
    const requantiser first_term = {inner_operand0, inner_operand1};
#else
    const requantiser first_term = {};
#endif
    extern __shared__ __align__(1024) char memory[];
    const shared_layout shared(p, memory);
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    release_dependents();
    if (warp == MATH_WARPS && elect_one_lane()) {
        prefetch_map(weights0), prefetch_map(inputs0);
        if (TERMS > 1) prefetch_map(weights1), prefetch_map(inputs1);
        if (IS_STAGED) prefetch_map(output_map);
        if (FETCHES_RESIDUAL) prefetch_map(residual_map);
    }
    init_barriers(p, shared, warp);

    ring_position ring;
    if (warp < MATH_WARPS) {
        compute_tiles(p, shared, epilogue{EPILOGUE_ARGUMENTS}, first_term, bias0, bias1, output_map,
                      residual_map, warp);
    } else if (warp == MATH_WARPS) {
        prefetch_weights(p, weights);
        if (elect_one_lane()) {
            for (u32 index = first_tile(); index < p.tiles; index += tile_stride()) {
                const tile at(p, index);
                load_inputs(p, shared, p.terms[0], inputs0, at, ring, index == first_tile());
                if (TERMS > 1) load_inputs(p, shared, p.terms[TERMS - 1], inputs1, at, ring, false);
            }
        }
    } else if (elect_one_lane()) {
        if (!p.weights_are_constant) await_inputs();
#if IS_CHAINED
        load_chained_weights(shared, chained_weights);
#endif
#if USES_PATCHES
        load_resident_weights(p, shared, weights0);
#else
        for (u32 index = first_tile(); index < p.tiles; index += tile_stride()) {
            const tile at(p, index);
            load_weights(p, shared, p.terms[0], weights0, at, ring);
            if (TERMS > 1) load_weights(p, shared, p.terms[TERMS - 1], weights1, at, ring);
        }
#endif
    }
    /* A block's barriers must outlast its partner's arrivals. */
    if (PAIR > 1) sync_cluster();
}
