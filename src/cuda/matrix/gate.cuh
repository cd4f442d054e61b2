/* Squeeze-and-excite: a picture's means go through two small layers, and the results gate it.
 *
 * A block takes one part of an image: LANES runs of RUN channels, over a range of pixels. The first
 * layer is linear in the means, so SQUEEZES leaves each part's share of its sums, and EXCITES adds
 * the shares in order. They are two launches, or one in which a cluster has all of an image's
 * parts. Both layers' weights are [HIDDEN][CHANNELS]. The host (gate.c) defines those constants,
 * the types, the activations and the gated step's program. This file keeps to C++14. */
#if SQUEEZES && EXCITES
#include "matrix/hopper.cuh"
#endif

constexpr int LINES = THREADS / LANES, ROUNDS = (HIDDEN + LINES - 1) / LINES, IN_FLIGHT = 4;

struct problem {
    u32 pixels, part_pixels, parts, input_pitch;
    f32 share; /* Of one pixel in a mean. */
};

/* A thread's channels. Its line picks its pixels, and its rows of the weights. */
struct place {
    u32 image, part, line, channel, first_row, end_row;

    METHOD explicit place(const problem &p) {
        constexpr u32 SLICES = (CHANNELS + LANES * RUN - 1) / (LANES * RUN);
        image = blockIdx.x / p.parts, part = blockIdx.x % p.parts, line = threadIdx.x / LANES;
        channel = (part % SLICES * LANES + threadIdx.x % LANES) * RUN;
        const u32 start = part / SLICES * p.part_pixels;
        first_row = image * p.pixels + start + line;
        end_row = has_channels() ? image * p.pixels + min(start + p.part_pixels, p.pixels) : 0;
    }
    METHOD bool has_channels() const {
        return channel < CHANNELS;
    }
    METHOD u32 hidden(int round) const {
        return round * LINES + line;
    }
};

template <class T> struct own_weights {
    pack<T, RUN> rounds[ROUNDS];

    METHOD own_weights(const T *all, const place &me) {
        UNROLL for (int round = 0; round < ROUNDS; round++) {
            rounds[round] = load_run<RUN>(all + me.hidden(round) * CHANNELS + me.channel,
                                          me.has_channels() && me.hidden(round) < HIDDEN);
        }
    }
};

DEVICE f32 sum_over_lanes(f32 value) {
    UNROLL for (int step = LANES / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

DEVICE void sum_over_lines(f32 (&values)[RUN]) {
    extern __shared__ __align__(16) char memory[];
    pack<f32, RUN> *warps = (pack<f32, RUN> *)memory + threadIdx.x % LANES, sums;
    UNROLL for (int c = 0; c < RUN; c++) {
        UNROLL for (int step = LANES; step < 32; step *= 2) {
            values[c] += __shfl_xor_sync(~0u, values[c], step);
        }
        sums.at[c] = values[c];
        values[c] = 0;
    }
    if (threadIdx.x % 32 < LANES) warps[threadIdx.x / 32 * LANES] = sums;
    __syncthreads();
    UNROLL for (int warp = 0; warp < THREADS / 32; warp++) {
        sums = warps[warp * LANES];
        UNROLL for (int c = 0; c < RUN; c++) values[c] += sums.at[c];
    }
}

DEVICE void squeeze(const problem &p, const place &me, const input_type *input,
                    const own_weights<weights0_type> &weights, f32 *shares) {
    f32 sums[RUN] = {};
    for (u32 first = me.first_row; first < me.end_row; first += 2 * IN_FLIGHT * LINES) {
        pack<input_type, RUN> runs[2 * IN_FLIGHT];
        UNROLL for (int i = 0; i < 2 * IN_FLIGHT; i++) {
            const u32 row = first + i * LINES;
            runs[i] =
                load_run<RUN>(input + (u64)row * p.input_pitch + me.channel, row < me.end_row);
        }
        UNROLL for (int i = 0; i < 2 * IN_FLIGHT * RUN; i++) {
            sums[i % RUN] += widen(runs[i / RUN].at[i % RUN]);
        }
    }
    sum_over_lines(sums);
    UNROLL for (int round = 0; round < ROUNDS; round++) {
        f32 dot = 0;
        UNROLL for (int c = 0; c < RUN; c++) dot += sums[c] * widen(weights.rounds[round].at[c]);
        dot = sum_over_lanes(dot) * p.share;
        if (threadIdx.x % LANES == 0 && me.hidden(round) < HIDDEN) {
            shares[(u64)blockIdx.x * HIDDEN + me.hidden(round)] = dot;
        }
    }
}

/* The constants that turn the shares into this thread's gates. */
struct excitation {
    own_weights<weights1_type> weights;
    f32 hidden_biases[ROUNDS][1], biases[RUN];

    METHOD excitation(const weights1_type *all, const bias0_type *bias0, const bias1_type *bias1,
                      const place &me)
        : weights(all, me), hidden_biases{}, biases{} {
        UNROLL for (int round = 0; round < ROUNDS; round++) {
            if (me.hidden(round) < HIDDEN) add_bias(bias0, me.hidden(round), hidden_biases[round]);
        }
        if (me.has_channels()) add_bias(bias1, me.channel, biases);
    }

    METHOD void find_gates(const problem &p, const place &me, const f32 *shares,
                           f32 (&gates)[RUN]) const {
        f32 sums[ROUNDS] = {};
        shares += (u64)me.image * p.parts * HIDDEN;
        _Pragma("unroll 4") for (u32 part = threadIdx.x % LANES; part < p.parts; part += LANES) {
            UNROLL for (int round = 0; round < ROUNDS; round++) {
                if (me.hidden(round) < HIDDEN)
                    sums[round] += shares[part * HIDDEN + me.hidden(round)];
            }
        }
        UNROLL for (int c = 0; c < RUN; c++) gates[c] = 0;
        UNROLL for (int round = 0; round < ROUNDS; round++) {
            const f32 sum = sum_over_lanes(sums[round]) + hidden_biases[round][0];
            const f32 hidden = me.hidden(round) < HIDDEN ? activate0(sum) : 0;
            UNROLL for (int c = 0; c < RUN; c++) gates[c] +=
                hidden * widen(weights.rounds[round].at[c]);
        }
        sum_over_lines(gates);
        UNROLL for (int c = 0; c < RUN; c++) gates[c] = activate1(gates[c] + biases[c]);
    }
};

#define PARAMETER(i) const operand_type##i *operand##i, i64 pitch##i,
#define RUNS_OF(i) pack<operand_type##i, RUN> runs##i[IN_FLIGHT];
#define FETCH(i)                                                                                   \
    runs##i[n] = load_run<RUN>(operand##i + row * pitch##i + me.channel, row < me.end_row);
#define ELEMENT_OF(i) widen(runs##i[n].at[c])

KERNEL(THREADS)
ENTRY(const input_type *input, const weights0_type *weights0, const bias0_type *bias0,
      const weights1_type *weights1, const bias1_type *bias1, f32 *shares, const problem p,
      FOR_TENSORS(PARAMETER) output_type *output, i64 output_pitch) {
    release_dependents();
    const place me(p);
    const own_weights<weights0_type> weights(weights0, me);
    const excitation constants(weights1, bias0, bias1, me);
    await_inputs();
    if (SQUEEZES) squeeze(p, me, input, weights, shares);
    if (!EXCITES) return;

    FOR_TENSORS(RUNS_OF)
    const auto fetch = [&](u32 row) {
        UNROLL for (int n = 0; n < IN_FLIGHT; n++, row += LINES) {
            FOR_TENSORS(FETCH)
        }
    };
#if SQUEEZES && EXCITES
    __threadfence();
    sync_cluster();
#endif
    fetch(me.first_row);
    f32 gates[RUN];
    constants.find_gates(p, me, shares, gates);
    for (u32 row = me.first_row; row < me.end_row; fetch(row)) {
        UNROLL for (int n = 0; n < IN_FLIGHT; n++, row += LINES) {
            f32 results[RUN];
            UNROLL for (int c = 0; c < RUN; c++) {
                results[c] = run_program(PROGRAM_ARGUMENTS(gates[c], ELEMENT_OF));
            }
            if (row < me.end_row) store_run(output + row * output_pitch + me.channel, results);
        }
    }
}
