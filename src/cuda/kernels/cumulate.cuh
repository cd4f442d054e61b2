/* Running sums and products. Each of a line's lanes takes one stretch. Needs T and OPERATION. */
#include "kernels/reducers.cuh"

typedef fold<T, OPERATION> reducer;

struct line_shape {
    i64 lines, length, stride, lanes, is_exclusive, is_reversed;
};

KERNEL(BLOCK) cumulate(T *y, const T *x, line_shape shape) {
    __shared__ reducer::state totals[BLOCK];
    i64 line = start_item();
    int lane = (int)split_off(line, shape.lanes);
    i64 stretch = (shape.length + shape.lanes - 1) / shape.lanes, begin = lane * stretch;
    i64 end = line < shape.lines ? smaller(begin + stretch, shape.length) : 0;
    i64 first = split_off(line, shape.stride);
    first += (line * shape.length + (shape.is_reversed ? shape.length - 1 : 0)) * shape.stride;
    i64 step = shape.is_reversed ? -shape.stride : shape.stride;

    reducer::state total = reducer::start();
    for (i64 i = begin; i < end && lane + 1 < shape.lanes; i++) {
        total = reducer::join(total, reducer::of(x[first + i * step], i));
    }
    totals[threadIdx.x] = total;
    __syncthreads();
    total = reducer::start();
    for (int back = lane; back; back--) total = reducer::join(total, totals[threadIdx.x - back]);
    for (i64 i = begin; i < end; i++) {
        reducer::state next = reducer::join(total, reducer::of(x[first + i * step], i));
        y[first + i * step] = narrow<T>(shape.is_exclusive ? total : next);
        total = next;
    }
}
