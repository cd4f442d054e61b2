/* Needs T, REDUCER, kept_space, reduced_space, WIDTH (elements in one load) and STATES: WIDTH if
 * those belong to different results, else 1. */
#include "kernels/reducers.cuh"
#include "kernels/space.cuh"

typedef REDUCER reducer;
typedef reducer::state state;
enum { RUN = WIDTH / STATES };

struct reduce_layout {
    i64 lanes;      /* The threads of a block that share a result: a power of two. */
    i64 runs_along; /* They are neighbours. */
    i64 splits;     /* The blocks that share a result. */
    i64 plane;
};

struct thread_place {
    int lanes, columns, lane, column, lane_stride;

    METHOD thread_place(const reduce_layout &layout) {
        lanes = (int)layout.lanes;
        columns = BLOCK / lanes;
        lane_stride = layout.runs_along ? 1 : columns;
        lane = threadIdx.x / lane_stride & (lanes - 1);
        column = layout.runs_along ? threadIdx.x / lanes : threadIdx.x & (columns - 1);
    }
};

/* Leaves the state of all lanes in lane 0. */
DEVICE void join_lanes(state (&states)[STATES], const thread_place &me) {
    __shared__ state shared[STATES][BLOCK];
    for (int half = me.lanes / 2; half; half /= 2) {
        if (me.lane >= half && me.lane < 2 * half) {
            UNROLL for (int i = 0; i < STATES; i++) shared[i][threadIdx.x] = states[i];
        }
        __syncthreads();
        if (me.lane >= half) continue;
        UNROLL for (int i = 0; i < STATES; i++) {
            states[i] = reducer::join(states[i], shared[i][threadIdx.x + half * me.lane_stride]);
        }
    }
}

/* True in the last block to arrive, which then has the state of all splits, in a fixed order. */
DEVICE bool join_splits(state (&states)[STATES], const thread_place &me, u32 split, u32 splits,
                        state *partials, u32 *arrivals) {
    __shared__ bool is_last;
    partials += me.column * splits * STATES;
    if (!me.lane) {
        UNROLL for (int i = 0; i < STATES; i++) partials[split * STATES + i] = states[i];
    }
    __threadfence();
    __syncthreads();
    if (!threadIdx.x) is_last = atomicInc(arrivals, splits - 1) == splits - 1;
    __syncthreads();
    if (!is_last) return false;
    __threadfence();
    UNROLL for (int i = 0; i < STATES; i++) states[i] = reducer::start();
    for (u32 other = me.lane; other < splits; other += me.lanes) {
        UNROLL for (int i = 0; i < STATES; i++) {
            states[i] = reducer::join(states[i], partials[other * STATES + i]);
        }
    }
    join_lanes(states, me);
    return true;
}

DEVICE void join_elements(state (&states)[STATES], const reduced_space &reduced, const T *x,
                          index_t first, index_t step) {
    enum { IN_FLIGHT = 4 };
    for (; first < reduced.count; first += IN_FLIGHT * step) {
        pack<T, WIDTH> values[IN_FLIGHT];
        UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
            index_t position = first + n * step, at[1];
            reduced.locate(position < reduced.count ? position : first, at);
            values[n] = load<WIDTH>(x + at[0]);
        }
        UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
            index_t position = first + n * step;
            if (position >= reduced.count) break;
            UNROLL for (int i = 0; i < WIDTH; i++) {
                state one = reducer::of(values[n].at[i], position * RUN + i % RUN);
                states[i / RUN] = reducer::join(states[i / RUN], one);
            }
        }
    }
}

KERNEL(BLOCK)
reduce(kept_space kept, reduced_space reduced, reducer::result *y, const T *x, reduce_layout layout,
       state *partials, u32 *arrivals) {
    start_kernel();
    thread_place me(layout);
    u32 splits = (u32)layout.splits, split = blockIdx.x % splits, group = blockIdx.x / splits;
    index_t position = (index_t)group * me.columns + me.column, at[2] = {0, 0};
    state states[STATES];
    UNROLL for (int i = 0; i < STATES; i++) states[i] = reducer::start();
    if (position < kept.count) {
        kept.locate(position, at);
        join_elements(states, reduced, x + at[0], split * me.lanes + me.lane, splits * me.lanes);
    }
    join_lanes(states, me);
    if (splits > 1 &&
        !join_splits(states, me, split, splits,
                     partials + (i64)group * me.columns * splits * STATES, arrivals + group)) {
        return;
    }
    if (me.lane || position >= kept.count) return;
    UNROLL for (int i = 0; i < STATES; i++) {
        reducer::finish(y + at[1] + i * (kept.last_stride(1) / STATES), layout.plane, states[i],
                        (i64)reduced.count * RUN);
    }
}
