/* Depthwise and narrowly grouped convolutions of floats. */
#include "cpu/kernels/kernels.h"

typedef kiln_finish ending;
#include "cpu/kernels/filter.h"

INLINE vec first_sums(const filter *f, span at) {
    return bias_of(&f->end, at.channel, at.count);
}

INLINE void store_sums(const filter *f, span at, const vec *sums) {
    float *y = (float *)f->line.y + at.pixel * f->line.y_pitch + at.channel;
    UNROLL for (int p = 0; p < SPAN; p++, y += f->line.y_pitch) {
        if (p >= pixels_in(f, at)) break;
        store_some(y, finished(&f->end, sums[p], at.pixel + p, at.channel, at.count), at.count);
    }
}

DEFINE_FILTER(filter_3_by_1, KILN_F32, 3, 1, 1)
DEFINE_FILTER(filter_3_by_2, KILN_F32, 3, 2, 1)
DEFINE_FILTER(filter_5_by_1, KILN_F32, 5, 1, 1)
DEFINE_FILTER(filter_5_by_2, KILN_F32, 5, 2, 1)
DEFINE_FILTER(filter_7_by_1, KILN_F32, 7, 1, 1)
DEFINE_FILTER(filter_fours_by_1, KILN_F32, 3, 1, 4)
DEFINE_FILTER(filter_fours_by_2, KILN_F32, 3, 2, 4)
DEFINE_FILTER(filter_eights_by_1, KILN_F32, 3, 1, 8)
DEFINE_FILTER(filter_eights_by_2, KILN_F32, 3, 2, 8)
DEFINE_FILTER(filter_any, KILN_F32, 0, 0, 1)
DEFINE_FILTER(filter_groups, KILN_F32, 0, 0, f->group)

void KILN_KERNEL(depthwise)(const kiln_window_line *line, const float *weights,
                            int64_t panel_stride, int group, const kiln_finish *finish) {
    const filter f = {*line, *finish, weights, panel_stride, KILN_F32, group};
    (slides(&f, 3, 1, 1)   ? filter_3_by_1
     : slides(&f, 3, 2, 1) ? filter_3_by_2
     : slides(&f, 5, 1, 1) ? filter_5_by_1
     : slides(&f, 5, 2, 1) ? filter_5_by_2
     : slides(&f, 7, 1, 1) ? filter_7_by_1
     : slides(&f, 3, 1, 4) ? filter_fours_by_1
     : slides(&f, 3, 2, 4) ? filter_fours_by_2
     : slides(&f, 3, 1, 8) ? filter_eights_by_1
     : slides(&f, 3, 2, 8) ? filter_eights_by_2
     : group == 1          ? filter_any
                           : filter_groups)(&f);
}
