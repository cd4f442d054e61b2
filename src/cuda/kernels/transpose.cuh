/* Turns each plane's rows into columns through shared memory, so that both sides are coalesced.
 * Needs T, TILE and plane_space, whose operands are the result and the source. */
#include "kernels/space.cuh"

struct plane_shape {
    i64 rows, columns; /* Of the source. */
    i64 row_stride;    /* In the source. */
    i64 column_stride; /* In the result. */
};

KERNEL(BLOCK) transpose(plane_space planes, T *y, const T *x, plane_shape shape) {
    enum { PADDING = sizeof(T) < 4 ? 4 / sizeof(T) : 1, STEP = BLOCK / TILE };
    __shared__ T tile[TILE][TILE + PADDING];
    start_kernel();
    u32 across = (u32)((shape.columns + TILE - 1) / TILE),
        down = (u32)((shape.rows + TILE - 1) / TILE);
    index_t left = (index_t)(blockIdx.x % across) * TILE;
    index_t top = (index_t)(blockIdx.x / across % down) * TILE, at[2];
    planes.locate(blockIdx.x / across / down, at);
    index_t rows = (index_t)shape.rows - top, columns = (index_t)shape.columns - left;
    x += at[1] + top * (index_t)shape.row_stride + left;
    y += at[0] + left * (index_t)shape.column_stride + top;

    int fast = threadIdx.x % TILE, slow = threadIdx.x / TILE;
    T values[TILE / STEP];
    UNROLL for (int i = 0; i < TILE / STEP; i++) {
        int row = slow + i * STEP;
        values[i] = row < rows && fast < columns ? x[row * (index_t)shape.row_stride + fast] : 0;
    }
    UNROLL for (int i = 0; i < TILE / STEP; i++) tile[slow + i * STEP][fast] = values[i];
    __syncthreads();
    UNROLL for (int i = 0; i < TILE / STEP; i++) {
        int column = slow + i * STEP;
        if (column < columns && fast < rows) {
            y[column * (index_t)shape.column_stride + fast] = tile[fast][column];
        }
    }
}
