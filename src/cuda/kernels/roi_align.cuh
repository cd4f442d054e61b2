/* Needs what kernels/crop.cuh does, and TAKES_MAX and HALF_PIXEL. */
#include "kernels/crop.cuh"

/* The samples along one axis of one bin. Only those from `first` to `end` can touch the image. */
struct bin_axis {
    f32 start, size, count, image_size;
    int first, end;

    METHOD bin_axis(f32 low, f32 high, f32 scale, i64 bin, i64 bins, int ratio, i64 cells) {
        const f32 offset = HALF_PIXEL ? 0.5f : 0, most_samples = 1 << 24;
        f32 origin = __fmul_rn(low, scale) - offset;
        f32 extent = __fmul_rn(high, scale) - offset - origin;
        size = (HALF_PIXEL ? extent : fmaxf(extent, 1)) / (f32)bins;
        start = origin + __fmul_rn((f32)bin, size);
        image_size = (f32)cells;
        count = ratio ? (f32)ratio : fminf(fmaxf(ceilf(size), 0), most_samples);
        first = 0;
        end = ratio;
        if (ratio || count == 0) return;
        first = (int)fminf(fmaxf((-1 - start) / (size / count) - 2, 0), count);
        end = (int)fminf(fmaxf((image_size - start) / (size / count) + 2, 0), count);
    }

    /* Negative if the sample misses the image. */
    METHOD f32 position(int index) const {
        f32 place = start + ((f32)index + 0.5f) * size / count;
        return place >= -1 && place <= image_size ? fminf(fmaxf(place, 0), image_size - 1) : -1;
    }
};

KERNEL(BLOCK)
roi_align(Y *y, const T *x, const Place *boxes, const Index *images, crop_shape s, f32 scale,
          int ratio, FAULT_PARAMETERS) {
    crop_cell cell(x, boxes, images, s, status, node_number);
    if (!cell.image) return;
    bin_axis across(cell.box[0], cell.box[2], scale, cell.column, s.columns, ratio, s.width);
    bin_axis down(cell.box[1], cell.box[3], scale, cell.row, s.rows, ratio, s.height);
    i64 samples = larger<i64>((i64)across.count * (i64)down.count, 1), hits = 0;
    UNROLL for (int i = 0; i < WIDTH; i++) cell.totals[i] = TAKES_MAX ? -infinity() : 0;
    for (int row = down.first; row < down.end; row++) {
        for (int column = across.first; column < across.end; column++) {
            f32 at_y = down.position(row), at_x = across.position(column);
            if (at_y < 0 || at_x < 0) continue;
            cell.add_sample<TAKES_MAX>(s, at_y, at_x);
            hits++;
        }
    }
    UNROLL for (int i = 0; i < WIDTH; i++) {
        if (!TAKES_MAX) cell.totals[i] /= (R)samples;
        if (TAKES_MAX && hits < samples && !(cell.totals[i] > 0)) cell.totals[i] = 0;
    }
    cell.write(y);
}
