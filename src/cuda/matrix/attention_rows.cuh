/* What a warp does with its queries, in both attention kernels.
 *
 * It keeps SLABS slabs of 16 queries, and their running maxima, totals and results, in registers,
 * and meets KEYS keys at a time. KEY_DEPTH and VALUE_DEPTH are multiples of 8, which shared memory
 * pads with zeroes to multiples of 16. */
#pragma once

#if USES_WGMMA
#include "matrix/hopper.cuh"
#else
#include "matrix/boxes.cuh"
#include "matrix/warp.cuh"
#endif

constexpr int QUERIES = 16 * SLABS * WARPS, KEYS = 64;
constexpr int KEY_STEPS = (KEY_DEPTH + 15) / 16, VALUE_STEPS = (VALUE_DEPTH + 15) / 16;
/* Lines are swizzled for wgmma, and padded for ldmatrix. */
constexpr int PADDING = USES_WGMMA ? 0 : 8;
constexpr int KEY_LINE = 16 * KEY_STEPS + PADDING, VALUE_LINE = 16 * VALUE_STEPS + PADDING;
constexpr int QUERY_LINE = 16 * (KEY_STEPS > VALUE_STEPS ? KEY_STEPS : VALUE_STEPS) + 8;
constexpr int TEAM = USES_WGMMA ? 64 : 16 * SLABS; /* Queries that must take the same branches. */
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

struct key_stage {
    element keys[KEYS * KEY_LINE], values[KEYS * VALUE_LINE];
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

/* The mask is read between two products, where nothing hides a miss. */
DEVICE void prefetch_mask(const problem &p, const mask_type *mask, int first_key) {
#ifdef __CUDA_ARCH__
    const int key = first_key + threadIdx.x % 32 * (KEYS / 32);
    if (MASK == MASK_OF_KEYS && MASK_SPANS_KEYS && key < p.keys) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(mask + key) : "memory");
    }
#endif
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

    METHOD void load_queries(const element *shared_queries) {
        const u32 lane = threadIdx.x % 32;
        UNROLL for (int i = 0; i < SLABS * KEY_STEPS; i++) {
            const int slab = i / KEY_STEPS, step = i % KEY_STEPS;
            load_matrices(queries[slab][step],
                          shared_address(shared_queries + (16 * slab + lane % 16) * QUERY_LINE +
                                         16 * step + lane / 16 * 8));
        }
    }

    METHOD void start(int first_query) {
        first = first_query;
        UNROLL for (int row = 0; row < ROWS; row++) greatest[row] = minus_infinity(),
                                                    totals[row] = 0;
        UNROLL for (int i = 0; i < SLABS * 8 * VALUE_STEPS; i++) results[i % SLABS][i / SLABS] = 0;
    }

    /* These four work on a stage's first COUNT keys, of which `count` exist. */
    template <int COUNT> METHOD void compare(const element *keys, int count) {
        UNROLL for (int i = 0; i < SLABS * COUNT / 2; i++) scores[i % SLABS][i / SLABS] = 0;
#if USES_WGMMA
        auto &own = (f32(&)[COUNT / 2]) scores[0];
        const u64 matrix = describe_box<2 * KEY_LINE>(shared_address(keys));
        pin(own);
        open_product_group();
        UNROLL for (int step = 0; step < KEY_STEPS; step++)
            multiply_slab(own, queries[0][step], matrix + 2 * step);
        close_product_group();
        await_product_groups<0>();
        pin(own);
#else
        const u32 lane = threadIdx.x % 32;
        const u32 address =
            shared_address(keys + (lane % 8 + lane / 16 * 8) * KEY_LINE + lane / 8 % 2 * 8);
        UNROLL for (int key = 0; key < COUNT; key += 16) {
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
#endif
    }

    template <int COUNT, bool IS_EDGE>
    METHOD void apply_mask(const problem &p, const mask_type *mask, int first_key) {
        UNROLL for (int row = 0; row < ROWS; row++) {
            const int query = min(first + 8 * row + (int)threadIdx.x % 32 / 4, p.queries - 1);
            const int limit = IS_CAUSAL ? query + p.keys - p.queries + 1 : p.keys;
            const mask_type *line = mask + (MASK == MASK_OF_PAIRS ? query * p.mask.token : 0);
            UNROLL for (int i = 0; i < COUNT / 4; i++) {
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
    template <int COUNT> METHOD void weigh(f32 scale) {
        UNROLL for (int row = 0; row < ROWS; row++) {
            f32 top = greatest[row];
            UNROLL for (int i = 0; i < COUNT / 4; i++) top = fmaxf(top, score(row, i));
            top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
            top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
            const f32 base = top == minus_infinity() ? 0 : top;
            const f32 decay = power_of_two((greatest[row] - base) * scale);
            greatest[row] = top;
            totals[row] *= decay;
            UNROLL for (int i = 0; i < COUNT / 4; i++) {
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

    template <int COUNT> METHOD void gather(const element *values, int count) {
        u32 weights[COUNT / 16][SLABS][4];
        UNROLL for (int i = 0; i < COUNT / 4 * SLABS; i++) {
            const int slab = i % SLABS, pair = i / SLABS;
            weights[pair / 4][slab][pair % 4] =
                round_pair(scores[slab][2 * pair], scores[slab][2 * pair + 1]);
        }
#if USES_WGMMA
        const u64 matrix = describe_box<2 * VALUE_LINE>(shared_address(values));
        pin(results[0]);
        open_product_group();
        UNROLL for (int step = 0; step < COUNT / 16; step++) {
            multiply_by_transposed(results[0], weights[step][0], matrix + 2 * step * VALUE_LINE);
        }
        close_product_group();
        await_product_groups<0>();
        pin(results[0]);
#else
        const u32 lane = threadIdx.x % 32;
        const u32 address = shared_address(values + lane % 16 * VALUE_LINE + lane / 16 * 8);
        UNROLL for (int key = 0; key < COUNT; key += 16) {
            if (key >= count) break;
            UNROLL for (int step = 0; step < VALUE_STEPS; step++) {
                u32 b[4];
                load_transposed_matrices(b, address + 2 * (key * VALUE_LINE + 16 * step));
                UNROLL for (int slab = 0; slab < SLABS; slab++) {
                    multiply_block(results[slab] + 8 * step, weights[key / 16][slab], b[0], b[1]);
                    multiply_block(results[slab] + 8 * step + 4, weights[key / 16][slab], b[2],
                                   b[3]);
                }
            }
        }
#endif
    }

    template <int COUNT, bool IS_EDGE>
    METHOD void attend(const problem &p, const element *keys, const element *values,
                       const mask_type *mask, int first_key) {
        const int count = IS_EDGE ? p.keys - first_key : KEYS;
        compare<COUNT>(keys, count);
        apply_mask<COUNT, IS_EDGE>(p, mask, first_key);
        weigh<COUNT>(MASK == NO_MASK ? p.scale * LOG2_E : LOG2_E);
        gather<COUNT>(values, count);
    }

    METHOD void meet(const problem &p, const key_stage &stage, const mask_type *mask, int key) {
        const int team_query = (u32)first / TEAM * TEAM;
        const int seen_by_all = IS_CAUSAL ? team_query + p.keys - p.queries + 1 : p.keys;
        if (team_query >= p.queries) return;
        if (key + KEYS <= seen_by_all) {
            attend<KEYS, false>(p, stage.keys, stage.values, mask, key);
        } else if (key + 16 < p.keys) {
            attend<KEYS, true>(p, stage.keys, stage.values, mask, key);
        } else {
            attend<16, true>(p, stage.keys, stage.values, mask, key);
        }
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
