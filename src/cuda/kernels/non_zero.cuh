/* Each block counts its stretch, and then lists it after those before. Needs T and AXES. */
#include "kernels/plain.cuh"

struct stretches {
    i64 count, length;
};

struct tensor_sizes {
    i64 at[AXES ? AXES : 1];
};

DEVICE bool is_set(const T *x, i64 position, i64 count) {
    return position < count && widen(x[position]) != 0;
}

KERNEL(BLOCK) count_non_zero(i64 *counts, const T *x, stretches s) {
    start_kernel();
    i64 found = 0;
    for (i64 i = threadIdx.x; i < s.length; i += BLOCK) {
        found += __syncthreads_count(is_set(x, blockIdx.x * s.length + i, s.count));
    }
    if (!threadIdx.x) counts[blockIdx.x] = found;
}

DEVICE void write_row(i64 *rows, i64 row, i64 position, const tensor_sizes &sizes) {
    UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
        rows[row * AXES + axis] = split_off(position, sizes.at[axis]);
    }
}

KERNEL(BLOCK)
list_non_zero(const i64 *counts, const T *x, stretches s, i64 *rows, i64 *found,
              tensor_sizes sizes) {
    __shared__ int warp_counts[BLOCK / WARP];
    start_kernel();
    u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    i64 next = 0, total = 0;
    for (u32 block = lane; block < gridDim.x; block += WARP) {
        total += counts[block];
        next += block < blockIdx.x ? counts[block] : 0;
    }
    next = warp_sum(next);
    total = warp_sum(total);
    if (!blockIdx.x && !threadIdx.x) *found = total;

    for (i64 i = threadIdx.x; i < s.length; i += BLOCK) {
        i64 position = blockIdx.x * s.length + i;
        bool is_mine = is_set(x, position, s.count);
        u32 votes = __ballot_sync(WHOLE_WARP, is_mine);
        if (!lane) warp_counts[warp] = __popc(votes);
        __syncthreads();
        i64 row = next + __popc(votes & ((1u << lane) - 1));
        for (u32 before = 0; before < warp; before++) row += warp_counts[before];
        if (is_mine) write_row(rows, row, position, sizes);
        if (position >= total && position < s.count) write_row(rows, position, 0, sizes);
        next += __syncthreads_count(is_mine);
    }
}
