/* Attention in one pass over the keys, on mma.sync or, with USES_WGMMA, on wgmma.
 *
 * A block has WARPS warps (attention_rows.cuh). Keys and values pass through shared memory in
 * STAGES.
 *
 * The host (attention.c) defines those constants, IS_CAUSAL, the MASK's kind and `mask_type`. */
#include "matrix/attention_rows.cuh"
#include "matrix/copy.cuh"

constexpr int THREADS = 32 * WARPS;

struct shared_memory {
    key_stage stages[STAGES];
    element queries[QUERIES * QUERY_LINE]; /* And later the results. */
};

template <int COUNT, int DEPTH, int LINE>
DEVICE void load_tokens(element *to, const element *from, i64 stride, int first, int limit) {
    constexpr int RUNS = (DEPTH + 15) / 16 * 2;
    UNROLL for (int start = 0; start < COUNT * RUNS; start += THREADS) {
        const u32 index = start + threadIdx.x, token = index / RUNS, offset = index % RUNS * 8;
        if (start + THREADS > COUNT * RUNS && token >= COUNT) break;
        const bool is_inside = first + token < limit && offset < DEPTH;
        const u32 place = token * LINE + offset;
        start_copy<8>(to + (LINE % 16 ? place : swizzle<2 * LINE>(2 * place) / 2),
                      is_inside ? from + (first + token) * stride + offset : from, is_inside);
    }
}

template <int PENDING> DEVICE void await_stage() {
    await_copy_groups<PENDING>();
#if USES_WGMMA
    publish_shared_writes();
#endif
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    attention(const element *q, const element *k, const element *v, const mask_type *mask,
              element *output, const problem p) {
    extern __shared__ __align__(1024) shared_memory memory[];
    shared_memory &shared = memory[0];
    release_dependents();
    const u32 matrix = blockIdx.x / p.query_tiles, batch = matrix / p.heads,
              head = matrix % p.heads;
    const int first_query = blockIdx.x % p.query_tiles * QUERIES;
    const int end = IS_CAUSAL ? min(p.keys, first_query + QUERIES + p.keys - p.queries) : p.keys;
    k += batch * p.k.batch + head / p.heads_per_group * p.k.head;
    v += batch * p.v.batch + head / p.heads_per_group * p.v.head;
    mask += batch * p.mask.batch + head * p.mask.head;
    const auto load_stage = [&](int first_key) {
        auto &stage = shared.stages[(u32)first_key / KEYS % STAGES];
        load_tokens<KEYS, KEY_DEPTH, KEY_LINE>(stage.keys, k, p.k.token, first_key, p.keys);
        load_tokens<KEYS, VALUE_DEPTH, VALUE_LINE>(stage.values, v, p.v.token, first_key, p.keys);
        prefetch_mask(p, mask, first_key);
    };
    await_inputs();
    load_tokens<QUERIES, KEY_DEPTH, QUERY_LINE>(
        shared.queries, q + batch * p.q.batch + head * p.q.head, p.q.token, first_query, p.queries);
    _Pragma("unroll 1") for (int key = 0; key < STAGES * KEYS; key += KEYS) {
        if (key < end) load_stage(key);
        close_copy_group();
    }
    await_stage<STAGES - 1>();

    const u32 warp_query = __shfl_sync(~0u, threadIdx.x / 32, 0) * 16 * SLABS;
    element *staging = shared.queries + warp_query * QUERY_LINE;
    query_rows rows;
    rows.load_queries(staging);
    rows.start(first_query + warp_query);
    _Pragma("unroll 1") for (int key = 0; key < end; key += KEYS) {
        if (key) {
            await_stage<STAGES - 2>();
            if (key + (STAGES - 1) * KEYS < end) load_stage(key + (STAGES - 1) * KEYS);
            close_copy_group();
        }
        rows.meet(p, shared.stages[(u32)key / KEYS % STAGES], mask, key);
    }
    __syncwarp();
    rows.write(p, staging, output + batch * p.output.batch + head * p.output.head);
}
