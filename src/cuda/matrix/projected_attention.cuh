/* Self-attention over short sequences, with the projection to queries, keys and values before it.
 *
 * A tile is one head of one sequence. One warp loads tokens and that head's weights by TMA into a
 * ring of STAGES, and each warpgroup multiplies 64 tokens by them. The queries stay in its
 * registers, and the keys and values go no further than shared memory. Blocks are persistent. A
 * PAIR of them takes two sequences, and shares the loads of weights.
 *
 * The host (projected_attention.c) defines those constants, attention's, and `bias_type`. */
#include "matrix/attention_rows.cuh"
#include "matrix/pair.cuh"

constexpr int HEAD = KEY_DEPTH, PARTS = 3, COLUMNS = PARTS * HEAD, DEPTH = 64;
constexpr int LINE_BYTES = DEPTH * sizeof(element), TOKEN_BYTES = QUERIES * LINE_BYTES;
constexpr int STAGE_BYTES = TOKEN_BYTES + COLUMNS * LINE_BYTES;

struct projection {
    u32 sequences, tiles, steps;
    u32 first_filters[PARTS], head_filters;
};

struct shared_memory {
    char stages[STAGES][STAGE_BYTES];
    key_stage keys[QUERIES / KEYS];
    element results[QUERIES * QUERY_LINE];
    u64 barriers[2][STAGES];
};

struct tile {
    u32 sequence, head;

    METHOD tile(const problem &p, u32 index)
        : sequence(index / p.heads * PAIR + (PAIR > 1 ? cluster_rank() : 0)),
          head(index % p.heads) {
    }
    METHOD u32 first_filter(const projection &layer, int part) const {
        return layer.first_filters[part] + head * layer.head_filters;
    }
};

/* A place in the ring, as the count of the steps before it. */
struct ring_step {
    shared_memory &shared;
    u32 count;

    METHOD u32 stage() const {
        return shared_address(shared.stages[count % STAGES]);
    }
    METHOD barrier full() const {
        return {shared_address(&shared.barriers[0][count % STAGES])};
    }
    METHOD barrier empty() const {
        return {shared_address(&shared.barriers[1][count % STAGES])};
    }
    METHOD u32 parity() const {
        return count / STAGES % 2;
    }
};

DEVICE void load_tile(const projection &layer, const tensor_map &tokens, const tensor_map &weights,
                      const tile &at, ring_step &ring) {
    _Pragma("unroll 1") for (u32 channel = 0; channel < layer.steps * DEPTH; channel += DEPTH) {
        ring.empty().wait(ring.parity() ^ 1);
        ring.full().expect(STAGE_BYTES);
        UNROLL for (int part = 0; part < PARTS; part++) {
            load_shared_box<PAIR, HEAD, LINE_BYTES>(
                ring.stage() + TOKEN_BYTES + part * HEAD * LINE_BYTES, weights, channel,
                at.first_filter(layer, part), 0, ring.full());
        }
        if (!ring.count) await_inputs();
        load_box(ring.stage(), tokens, channel, 0, at.sequence, ring.full());
        ring.count++;
    }
}

DEVICE void start_sums(const projection &layer, const bias_type *bias, const tile &at,
                       f32 (&sums)[COLUMNS / 2]) {
    UNROLL for (int column = 0; column < COLUMNS; column += 8) {
        f32 pair[2] = {};
        add_bias(bias, at.first_filter(layer, column / HEAD) + column % HEAD + threadIdx.x % 4 * 2,
                 pair);
        UNROLL for (int i = 0; i < 4; i++) sums[column / 2 + i] = pair[i % 2];
    }
    pin(sums);
}

DEVICE void project(const projection &layer, u32 warp, ring_step &ring, f32 (&sums)[COLUMNS / 2]) {
    barrier previous = ring.empty();
    _Pragma("unroll 1") for (u32 step = 0; step < layer.steps; step++) {
        const u64 tokens = describe_box<LINE_BYTES>(ring.stage() + warp / 4 * 64 * LINE_BYTES);
        const u64 weights = describe_box<LINE_BYTES>(ring.stage() + TOKEN_BYTES);
        ring.full().wait(ring.parity());
        open_product_group();
        UNROLL for (int k = 0; k < LINE_BYTES / 32; k++)
            multiply_slab(sums, tokens + 2 * k, weights + 2 * k);
        close_product_group();
        await_product_groups<1>();
        if (step) release_stage<PAIR>(previous);
        previous = ring.empty();
        ring.count++;
    }
    await_product_groups<0>();
    pin(sums);
    release_stage<PAIR>(previous);
}

DEVICE void round_block(const f32 *sums, u32 (&pairs)[4]) {
    UNROLL for (int i = 0; i < 4; i++) pairs[i] = round_pair(sums[2 * i], sums[2 * i + 1]);
}

/* Writes a warp's 16 keys or values. */
DEVICE void share_tokens(const f32 *sums, u32 warp, element *to) {
    const u32 lane = threadIdx.x % 32,
              start = (warp % 4 * 16 + lane % 16) * 2 * HEAD + lane / 16 * 16;
    UNROLL for (int step = 0; step < KEY_STEPS; step++) {
        u32 pairs[4];
        round_block(sums + 8 * step, pairs);
        store_matrices(shared_address(to) + swizzle<2 * HEAD>(start + 32 * step), pairs);
    }
}

#define MAP const __grid_constant__ tensor_map

extern "C" __global__ void __launch_bounds__(32 * (WARPS + 1), 1)
    projected_attention(MAP tokens, MAP weights, const bias_type *bias, const mask_type *masks,
                        element *output, const problem p, const projection layer) {
    extern __shared__ __align__(1024) shared_memory memory[];
    shared_memory &shared = memory[0];
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    release_dependents();
    if (warp == WARPS && elect_one_lane()) {
        prefetch_map(weights), prefetch_map(tokens);
        for (ring_step each = {shared, 0}; each.count < STAGES; each.count++) {
            each.full().init(1);
            each.empty().init(WARPS * PAIR);
        }
        publish_barriers();
    }
    __syncthreads();
    if (PAIR > 1) sync_cluster();

    const u32 first = blockIdx.x / PAIR, stride = gridDim.x / PAIR;
    ring_step ring = {shared, 0};
    if (warp == WARPS && elect_one_lane()) {
        for (u32 index = first; index < layer.tiles; index += stride) {
            load_tile(layer, tokens, weights, tile(p, index), ring);
        }
    }
    for (u32 index = first; warp < WARPS && index < layer.tiles; index += stride) {
        const tile at(p, index);
        f32 sums[COLUMNS / 2];
        start_sums(layer, bias, at, sums);
        if (index == first) await_inputs();
        const bool is_real = at.sequence < layer.sequences;
        const mask_type *mask = masks + at.sequence * p.mask.batch + at.head * p.mask.head;
        UNROLL for (int key = 0; key < QUERIES && is_real; key += KEYS) prefetch_mask(p, mask, key);
        project(layer, warp, ring, sums);
        if (!is_real) continue;

        query_rows rows;
        UNROLL for (int step = 0; step < KEY_STEPS; step++)
            round_block(sums + 8 * step, rows.queries[0][step]);
        sync_threads<1, 32 * WARPS>(); /* The last tile's keys may still be in use. */
        share_tokens(sums + HEAD / 2, warp, shared.keys[warp / 4].keys);
        share_tokens(sums + HEAD, warp, shared.keys[warp / 4].values);
        publish_shared_writes();
        sync_threads<1, 32 * WARPS>();
        rows.start(16 * warp);
        _Pragma("unroll 1") for (int key = 0; key < p.keys; key += KEYS)
            rows.meet(p, shared.keys[key / KEYS], mask, key);
        rows.write(p, shared.results + 16 * warp * QUERY_LINE,
                   output + at.sequence * p.output.batch + at.head * p.output.head);
    }
    /* A block's barriers must outlast its partner's arrivals. */
    if (PAIR > 1) sync_cluster();
}
