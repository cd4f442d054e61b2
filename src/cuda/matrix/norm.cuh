/* Layer and RMS norms of short rows, which stand between a transformer's products.
 *
 * LANES lanes share a row of LENGTH, with RUNS runs of RUN elements each. A thread keeps its scales
 * and biases for all its rows, and loads the next row while it works on one. The host (norm.c)
 * defines those constants, IS_RMS and the types. This file keeps to C++14. */

DEVICE f32 row_mean(f32 part) {
    UNROLL for (int step = LANES / 2; step; step /= 2) part += __shfl_xor_sync(~0u, part, step);
    return part * (1.0f / LENGTH);
}

DEVICE u32 column_of(int run) {
    return (run * LANES + threadIdx.x % LANES) * RUN;
}

DEVICE bool has_run(int run) {
    return (run + 1) * LANES * RUN <= LENGTH || column_of(run) < LENGTH;
}

KERNEL(THREADS)
row_norm(T *y, const T *x, const scale_type *scale, const bias_type *bias, u32 rows, f32 epsilon) {
    constexpr u32 BLOCK_ROWS = THREADS / LANES;
    release_dependents();
    f32 scales[RUNS][RUN], biases[RUNS][RUN];
    UNROLL for (int run = 0; run < RUNS; run++) {
        UNROLL for (int i = 0; i < RUN; i++) scales[run][i] = HAS_SCALE ? -0.0f : 1,
                                             biases[run][i] = -0.0f;
        if (!has_run(run)) continue;
        add_bias(scale, column_of(run), scales[run]);
        add_bias(bias, column_of(run), biases[run]);
    }
    pack<T, RUN> next[RUNS];
    const auto fetch = [&](u32 row) {
        UNROLL for (int run = 0; run < RUNS; run++) {
            next[run] =
                load_run<RUN>(x + (u64)row * LENGTH + column_of(run), row < rows && has_run(run));
        }
    };
    await_inputs();
    fetch(blockIdx.x * BLOCK_ROWS + threadIdx.x / LANES);
    for (u32 first = blockIdx.x * BLOCK_ROWS; first < rows; first += gridDim.x * BLOCK_ROWS) {
        const u32 row = first + threadIdx.x / LANES;
        f32 values[RUNS][RUN], sum = 0, squares = 0;
        UNROLL for (int i = 0; i < RUNS * RUN; i++) {
            sum += values[i / RUN][i % RUN] = widen(next[i / RUN].at[i % RUN]);
        }
        fetch(row + gridDim.x * BLOCK_ROWS);
        const f32 mean = IS_RMS ? 0 : row_mean(sum);
        UNROLL for (int i = 0; i < RUNS * RUN; i++) {
            const f32 centred = values[i / RUN][i % RUN] -= mean;
            if (has_run(i / RUN)) squares += centred * centred;
        }
        const f32 factor = rsqrtf(row_mean(squares) + epsilon);
        UNROLL for (int run = 0; run < RUNS; run++) {
            UNROLL for (int i = 0; i < RUN; i++) {
                values[run][i] = values[run][i] * factor * scales[run][i] + biases[run][i];
            }
            if (row < rows && has_run(run))
                store_run(y + (u64)row * LENGTH + column_of(run), values[run]);
        }
    }
}
