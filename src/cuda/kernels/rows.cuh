/* A dense row in the registers of the threads that share it. Needs T, WIDTH and LOADS. */
#pragma once
#include "kernels/functions.cuh"
#include "kernels/plain.cuh"

typedef wide<T> R;
enum { MAX_LANES = 512 };

struct row_shape {
    i64 rows, length, lanes;
};

/* Runs over this thread's elements: element `i` of load `n`. */
#define EACH_ELEMENT(row)                                                                          \
    UNROLL for (int n = 0; n < LOADS; n++) if ((row).has(n)) UNROLL for (int i = 0; i < WIDTH; i++)

struct row_part {
    R values[LOADS][WIDTH];
    int lanes, lane, length;
    i64 start;

    METHOD row_part(const row_shape &shape, const T *x) {
        lanes = (int)shape.lanes;
        lane = threadIdx.x & (lanes - 1);
        i64 row = (i64)blockIdx.x * (blockDim.x / lanes) + threadIdx.x / lanes;
        length = row < shape.rows ? (int)shape.length : 0;
        start = row * shape.length;
        start_kernel();
        pack<T, WIDTH> loaded[LOADS] = {};
        UNROLL for (int n = 0; n < LOADS; n++) {
            if (has(n)) loaded[n] = load<WIDTH>(x + start + column(n));
        }
        UNROLL for (int n = 0; n < LOADS; n++) {
            UNROLL for (int i = 0; i < WIDTH; i++) values[n][i] = widen(loaded[n].at[i]);
        }
    }

    METHOD int column(int n) const {
        return (n * lanes + lane) * WIDTH;
    }

    METHOD bool has(int n) const {
        return column(n) < length;
    }

    /* The sum or the maximum over the row's threads. Every thread of the block must call it. */
    template <bool IS_MAX> METHOD R combine(R value) const {
        __shared__ R of_warps[MAX_LANES / WARP];
        for (int step = smaller<int>(lanes, WARP) / 2; step; step /= 2) {
            R other = __shfl_xor_sync(WHOLE_WARP, value, step);
            value = IS_MAX ? larger(value, other) : value + other;
        }
        if (lanes <= WARP) return value;
        __syncthreads();
        if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
        __syncthreads();
        const R *parts = of_warps + (threadIdx.x - lane) / WARP;
        value = parts[0];
        for (int k = 1; k < lanes / WARP; k++) {
            value = IS_MAX ? larger(value, parts[k]) : value + parts[k];
        }
        return value;
    }

    METHOD void write(T *y) const {
        UNROLL for (int n = 0; n < LOADS; n++) {
            pack<T, WIDTH> result;
            UNROLL for (int i = 0; i < WIDTH; i++) result.at[i] = narrow<T>(values[n][i]);
            if (has(n)) store(y + start + column(n), result);
        }
    }
};
