/* Needs what kernels/crop.cuh does, and IS_NEAREST. */
#include "kernels/crop.cuh"

/* Negative if the sample misses the image. */
DEVICE f32 crop_position(f32 start, f32 end, i64 index, i64 count, i64 size) {
    f32 last = (f32)(size - 1), steps = (f32)(count - 1);
    f32 place = steps > 0
                    ? __fmul_rn(start, last) + __fmul_rn((f32)index, (end - start) * last / steps)
                    : 0.5f * (start + end) * last;
    if (!(place >= 0 && place <= last)) return -1;
    return IS_NEAREST ? roundf(place) : place;
}

KERNEL(BLOCK)
crop_and_resize(Y *y, const T *x, const Place *boxes, const Index *images, crop_shape s,
                f32 extrapolation, FAULT_PARAMETERS) {
    crop_cell cell(x, boxes, images, s, status, node_number);
    if (!cell.image) return;
    f32 down = crop_position(cell.box[0], cell.box[2], cell.row, s.rows, s.height);
    f32 across = crop_position(cell.box[1], cell.box[3], cell.column, s.columns, s.width);
    bool is_inside = down >= 0 && across >= 0;
    UNROLL for (int i = 0; i < WIDTH; i++) cell.totals[i] = is_inside ? 0 : extrapolation;
    if (is_inside) cell.add_sample<false>(s, down, across);
    cell.write(y);
}
