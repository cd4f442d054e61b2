/* Attention in one pass over the keys, on mma.sync.
 *
 * Each warp keeps SLABS slabs of 16 queries, and their running maxima, totals and results, in
 * registers. Keys and values pass through shared memory KEYS at a time, in two stages. KEY_DEPTH
 * and VALUE_DEPTH are multiples of 8, which shared memory pads with zeroes to multiples of 16.
 *
 * The host (attention.c) defines those constants, IS_CAUSAL, the MASK's kind and `mask_type`. */
#include "matrix/copy.cuh"
#include "matrix/warp.cuh"

constexpr int THREADS = 32 * WARPS, QUERIES = 16 * SLABS * WARPS, KEYS = 64;
constexpr int KEY_STEPS = (KEY_DEPTH + 15) / 16, VALUE_STEPS = (VALUE_DEPTH + 15) / 16;
constexpr int KEY_LINE = 16 * KEY_STEPS + 8, VALUE_LINE = 16 * VALUE_STEPS + 8;
constexpr int QUERY_LINE = KEY_LINE > VALUE_LINE ? KEY_LINE : VALUE_LINE;
constexpr f32 LOG2_E = 1.44269504f;

enum { NO_MASK, MASK_OF_KEYS, MASK_OF_PAIRS };

struct strides {
    i64 batch, token, head;
};

struct problem {
    int queries, keys;
    divider query_tiles, heads, heads_per_group;
    f32 scale;
    strides q, k, v, output, mask;
};

struct shared_memory {
    element queries[QUERIES * QUERY_LINE]; /* And later the results. */
    struct {
        element keys[KEYS * KEY_LINE], values[KEYS * VALUE_LINE];
    } stages[2];
};

DEVICE f32 minus_infinity() {
    return bit_cast<f32>(0xff800000u);
}

template <class T> DEVICE f32 mask_term(T value) {
    return widen(value);
}

DEVICE f32 mask_term(bool is_seen) {
    return is_seen ? 0 : minus_infinity();
}

template <int COUNT, int DEPTH, int LINE>
DEVICE void load_tokens(element *to, const element *from, i64 stride, int first, int limit) {
    constexpr int RUNS = (DEPTH + 15) / 16 * 2;
    UNROLL for (int start = 0; start < COUNT * RUNS; start += THREADS) {
        const u32 index = start + threadIdx.x, token = index / RUNS, offset = index % RUNS * 8;
        if (start + THREADS > COUNT * RUNS && token >= COUNT) break;
        const bool is_inside = first + token < limit && offset < DEPTH;
        start_copy<8>(to + token * LINE + offset,
                      is_inside ? from + (first + token) * stride + offset : from, is_inside);
    }
}

/* A lane's part of a warp's queries. Its row 2s + h is row g + 8h of slab s. */
struct query_rows {
    static constexpr int ROWS = 2 * SLABS;
    int first;
    u32 queries[SLABS][KEY_STEPS][4];
    f32 scores[SLABS][KEYS / 2], results[SLABS][8 * VALUE_STEPS];
    f32 greatest[ROWS], totals[ROWS];

    METHOD f32 &score(int row, int i) {
        return scores[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2];
    }

    METHOD void start(const element *shared_queries) {
        const u32 lane = threadIdx.x % 32;
        UNROLL for (int i = 0; i < SLABS * KEY_STEPS; i++) {
            const int slab = i / KEY_STEPS, step = i % KEY_STEPS;
            load_matrices(queries[slab][step],
                          shared_address(shared_queries + (16 * slab + lane % 16) * QUERY_LINE +
                                         16 * step + lane / 16 * 8));
        }
        UNROLL for (int row = 0; row < ROWS; row++) greatest[row] = minus_infinity(),
                                                    totals[row] = 0;
        UNROLL for (int i = 0; i < SLABS * 8 * VALUE_STEPS; i++) results[i % SLABS][i / SLABS] = 0;
    }

    METHOD void compare(const element *keys, int count) {
        const u32 lane = threadIdx.x % 32;
        const u32 address =
            shared_address(keys + (lane % 8 + lane / 16 * 8) * KEY_LINE + lane / 8 % 2 * 8);
        UNROLL for (int i = 0; i < SLABS * KEYS / 2; i++) scores[i % SLABS][i / SLABS] = 0;
        UNROLL for (int key = 0; key < KEYS; key += 16) {
            if (key >= count) break;
            UNROLL for (int step = 0; step < KEY_STEPS; step++) {
                u32 b[4];
                load_matrices(b, address + 2 * (key * KEY_LINE + 16 * step));
                UNROLL for (int slab = 0; slab < SLABS; slab++) {
                    multiply_block(scores[slab] + key / 2, queries[slab][step], b[0], b[1]);
                    multiply_block(scores[slab] + key / 2 + 4, queries[slab][step], b[2], b[3]);
                }
            }
        }
    }

    template <bool IS_EDGE>
    METHOD void apply_mask(const problem &p, const mask_type *mask, int first_key) {
        UNROLL for (int row = 0; row < ROWS; row++) {
            const int query = min(first + 8 * row + (int)threadIdx.x % 32 / 4, p.queries - 1);
            const int limit = IS_CAUSAL ? query + p.keys - p.queries + 1 : p.keys;
            const mask_type *line = mask + (MASK == MASK_OF_PAIRS ? query * p.mask.token : 0);
            UNROLL for (int i = 0; i < KEYS / 4; i++) {
                const int key = first_key + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
                if (MASK != NO_MASK) {
                    const int place = IS_EDGE ? min(key, p.keys - 1) : key;
                    score(row, i) =
                        score(row, i) * p.scale + mask_term(line[MASK_SPANS_KEYS ? place : 0]);
                }
                if (IS_EDGE && key >= limit) score(row, i) = minus_infinity();
            }
        }
    }

    /* Turns scores into weights, and rescales what went before to the new maxima. */
    METHOD void weigh(f32 scale) {
        UNROLL for (int row = 0; row < ROWS; row++) {
            f32 top = greatest[row];
            UNROLL for (int i = 0; i < KEYS / 4; i++) top = fmaxf(top, score(row, i));
            top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
            top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
            const f32 base = top == minus_infinity() ? 0 : top;
            const f32 decay = power_of_two((greatest[row] - base) * scale);
            greatest[row] = top;
            totals[row] *= decay;
            UNROLL for (int i = 0; i < KEYS / 4; i++) {
                /* A mask may hold the least float, which must not be scaled. */
                score(row, i) = power_of_two(MASK == NO_MASK ? score(row, i) * scale - base * scale
                                                             : (score(row, i) - base) * scale);
                totals[row] += score(row, i);
            }
            UNROLL for (int i = 0; i < 4 * VALUE_STEPS; i++) {
                results[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2] *= decay;
            }
        }
    }

    METHOD void gather(const element *values, int count) {
        const u32 lane = threadIdx.x % 32;
        const u32 address = shared_address(values + lane % 16 * VALUE_LINE + lane / 16 * 8);
        UNROLL for (int key = 0; key < KEYS; key += 16) {
            if (key >= count) break;
            u32 weights[SLABS][4], b[4];
            UNROLL for (int i = 0; i < 4 * SLABS; i++) {
                const f32 *pair = scores[i / 4] + key / 2 + i % 4 * 2;
                weights[i / 4][i % 4] = round_pair(pair[0], pair[1]);
            }
            UNROLL for (int step = 0; step < VALUE_STEPS; step++) {
                load_transposed_matrices(b, address + 2 * (key * VALUE_LINE + 16 * step));
                UNROLL for (int slab = 0; slab < SLABS; slab++) {
                    multiply_block(results[slab] + 8 * step, weights[slab], b[0], b[1]);
                    multiply_block(results[slab] + 8 * step + 4, weights[slab], b[2], b[3]);
                }
            }
        }
    }

    template <bool IS_EDGE>
    METHOD void attend(const problem &p, const element *keys, const element *values,
                       const mask_type *mask, int first_key) {
        const int count = IS_EDGE ? p.keys - first_key : KEYS;
        compare(keys, count);
        apply_mask<IS_EDGE>(p, mask, first_key);
        weigh(MASK == NO_MASK ? p.scale * LOG2_E : LOG2_E);
        gather(values, count);
    }

    METHOD void write(const problem &p, element *staging, element *output) {
        const u32 lane = threadIdx.x % 32;
        UNROLL for (int row = 0; row < ROWS; row++) {
            f32 total = totals[row] + __shfl_xor_sync(~0u, totals[row], 1);
            total += __shfl_xor_sync(~0u, total, 2);
            const f32 factor = total == 0 ? 0 : __fdividef(1, total);
            u32 *to = (u32 *)(staging + (8 * row + lane / 4) * QUERY_LINE) + lane % 4;
            UNROLL for (int block = 0; block < 2 * VALUE_STEPS; block++) {
                const f32 *pair = results[row / 2] + 4 * block + row % 2 * 2;
                to[4 * block] = round_pair(pair[0] * factor, pair[1] * factor);
            }
        }
        __syncwarp();
        constexpr int RUNS = VALUE_DEPTH / 8;
        UNROLL for (int start = 0; start < 16 * SLABS * RUNS; start += 32) {
            const int token = (start + lane) / RUNS, offset = (start + lane) % RUNS * 8;
            if (token >= 16 * SLABS || first + token >= p.queries) break;
            *(pack<u32, 4> *)(output + (first + token) * p.output.token + offset) =
                *(const pack<u32, 4> *)(staging + token * QUERY_LINE + offset);
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    attention(const element *q, const element *k, const element *v, const mask_type *mask,
              element *output, const problem p) {
    extern __shared__ __align__(16) shared_memory memory[];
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
        auto &stage = shared.stages[first_key / KEYS % 2];
        load_tokens<KEYS, KEY_DEPTH, KEY_LINE>(stage.keys, k, p.k.token, first_key, p.keys);
        load_tokens<KEYS, VALUE_DEPTH, VALUE_LINE>(stage.values, v, p.v.token, first_key, p.keys);
    };
    await_inputs();
    load_tokens<QUERIES, KEY_DEPTH, QUERY_LINE>(
        shared.queries, q + batch * p.q.batch + head * p.q.head, p.q.token, first_query, p.queries);
    load_stage(0);
    close_copy_group();
    if (KEYS < end) load_stage(KEYS);
    close_copy_group();
    await_copy_groups<1>();
    __syncthreads();

    const u32 warp_query = threadIdx.x / 32 * 16 * SLABS;
    element *staging = shared.queries + warp_query * QUERY_LINE;
    query_rows rows;
    rows.first = first_query + warp_query;
    rows.start(staging);
    const int seen_by_all = IS_CAUSAL ? rows.first + p.keys - p.queries + 1 : p.keys;
    _Pragma("unroll 1") for (int key = 0; key < end; key += KEYS) {
        if (key) {
            await_copy_groups<0>();
            __syncthreads();
            if (key + KEYS < end) load_stage(key + KEYS);
            close_copy_group();
        }
        const auto &stage = shared.stages[key / KEYS % 2];
        if (rows.first >= p.queries) continue;
        if (key + KEYS <= seen_by_all)
            rows.attend<false>(p, stage.keys, stage.values, mask, key);
        else
            rows.attend<true>(p, stage.keys, stage.values, mask, key);
    }
    __syncwarp();
    rows.write(p, staging, output + batch * p.output.batch + head * p.output.head);
}
