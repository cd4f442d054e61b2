/* A recurrent layer with one block for each sample. Needs the operands' types, and CELL. */
#include "kernels/functions.cuh"
#include "kernels/plain.cuh"

typedef wide<T> R;
/* kiln_rnn_cell */
enum { TANH, LSTM, GRU, GRU_RESET_AFTER };
enum { GATES = CELL == TANH ? 1 : CELL == LSTM ? 4 : 3, THREADS = 512 };

struct rnn_shape {
    i64 steps, batch, hidden, is_reversed;
};

/* out[row] = r[row] . vector + bias[row] for rows first..end-1, between two barriers. */
DEVICE void multiply(R *out, const Weight *r, const Bias *bias, const R *vector, i64 first, i64 end,
                     i64 hidden) {
    enum { ROWS = 4 };
    int lane = threadIdx.x % WARP;
    __syncthreads();
    for (i64 row = first + threadIdx.x / WARP * ROWS; row < end; row += THREADS / WARP * ROWS) {
        R sums[ROWS] = {};
        for (i64 j = lane; j < hidden; j += WARP) {
            UNROLL for (int i = 0; i < ROWS; i++) {
                sums[i] += (R)widen(r[smaller(row + i, end - 1) * hidden + j]) * vector[j];
            }
        }
        UNROLL for (int i = 0; i < ROWS; i++) {
            R sum = warp_sum(sums[i]);
            if (!lane && row + i < end) out[row + i] = sum + (bias ? (R)widen(bias[row + i]) : 0);
        }
    }
    __syncthreads();
}

/* The next hidden state of one unit. Its gates lie `hidden` apart in `x` and in `products`. */
DEVICE R advance(const T *x, const R *products, i64 hidden, R h, R &c) {
    R gates[4] = {};
    UNROLL for (int g = 0; g < GATES; g++) gates[g] = widen(x[g * hidden]) + products[g * hidden];
    if (CELL == TANH) return fn_tanh(gates[0]);
    if (CELL == LSTM) {
        c = fn_sigmoid(gates[2]) * c + fn_sigmoid(gates[0]) * fn_tanh(gates[3]);
        return fn_sigmoid(gates[1]) * fn_tanh(c);
    }
    if (CELL == GRU_RESET_AFTER) {
        gates[2] = widen(x[2 * hidden]) + fn_sigmoid(gates[1]) * products[2 * hidden];
    }
    R update = fn_sigmoid(gates[0]);
    return (1 - update) * fn_tanh(gates[2]) + update * h;
}

KERNEL(THREADS)
rnn(T *y, T *last_h, T *last_c, const T *x, const Weight *r, const Bias *bias, const H0 *h0,
    const C0 *c0, const Length *lengths, R *scratch, rnn_shape s) {
    start_kernel();
    i64 sample = blockIdx.x, hidden = s.hidden;
    /* Only an LSTM has a cell state; a GRU keeps its reset state there. */
    R *h = scratch + sample * (GATES + 2) * hidden, *c = h + hidden, *products = c + hidden;
    i64 length = lengths ? clamped<i64>((i64)lengths[sample], 0, s.steps) : s.steps;
    for (i64 j = threadIdx.x; j < hidden; j += THREADS) {
        h[j] = h0 ? (R)widen(h0[sample * hidden + j]) : 0;
        c[j] = c0 ? (R)widen(c0[sample * hidden + j]) : 0;
        for (i64 t = length; t < s.steps; t++)
            y[(t * s.batch + sample) * hidden + j] = narrow<T>(0);
    }
    for (i64 step = 0; step < length; step++) {
        i64 row = (s.is_reversed ? length - 1 - step : step) * s.batch + sample;
        const T *inputs = x + row * GATES * hidden;
        multiply(products, r, bias, h, 0, (CELL == GRU ? 2 : GATES) * hidden, hidden);
        if (CELL == GRU) {
            for (i64 j = threadIdx.x; j < hidden; j += THREADS) {
                c[j] = fn_sigmoid(widen(inputs[hidden + j]) + products[hidden + j]) * h[j];
            }
            multiply(products, r, bias, c, 2 * hidden, 3 * hidden, hidden);
        }
        for (i64 j = threadIdx.x; j < hidden; j += THREADS) {
            h[j] = advance(inputs + j, products + j, hidden, h[j], c[j]);
            y[row * hidden + j] = narrow<T>(h[j]);
        }
    }
    for (i64 j = threadIdx.x; j < hidden; j += THREADS) {
        last_h[sample * hidden + j] = narrow<T>(h[j]);
        last_c[sample * hidden + j] = narrow<T>(CELL == LSTM ? c[j] : 0);
    }
}
