/* Depthwise and narrowly grouped convolutions of bytes, which are widened as they are loaded. */
#include "cpu/kernels/kernels.h"

typedef kiln_rescaling ending;
#include "cpu/kernels/filter.h"

INLINE vec first_sums(const filter *f, span at) {
    (void)f, (void)at;
    return splat(0);
}

INLINE void store_sums(const filter *f, span at, const vec *sums) {
    const kiln_rescaling *to = &f->end;
    if (!at.is_whole || !kiln_is_byte(to->dtype) || to->residual) {
        vec stored[SPAN];
        UNROLL for (int p = 0; p < SPAN; p++) stored[p] = sums[p];
        const kiln_rescaling copy = *to; /* So that `f` can stay in registers. */
        KILN_KERNEL(rescale)
        (&copy,
         &(kiln_sums){stored, KILN_F32, LANES, at.pixel, at.channel, pixels_in(f, at), at.count});
        return;
    }
    const vec scale = numbers_at(to->scale, at.channel, LANES),
              shift = numbers_at(to->shift, at.channel, LANES);
    uint8_t *y = (uint8_t *)to->y + at.pixel * to->y_pitch + at.channel;
    UNROLL for (int p = 0; p < SPAN; p++, y += to->y_pitch) {
        const vec x = multiply_add(sums[p], scale, shift);
        store_bytes(y, to_integers(at_most(at_least(x, splat(to->low)), splat(to->high))), LANES);
    }
}

#define DEFINE_FILTERS(sign, dtype)                                                                \
    DEFINE_FILTER(sign##_3_by_1, dtype, 3, 1, 1)                                                   \
    DEFINE_FILTER(sign##_3_by_2, dtype, 3, 2, 1)                                                   \
    DEFINE_FILTER(sign##_5_by_1, dtype, 5, 1, 1)                                                   \
    DEFINE_FILTER(sign##_any, dtype, 0, 0, f->group)
DEFINE_FILTERS(unsigned, KILN_U8)
DEFINE_FILTERS(signed, KILN_I8)

void KILN_KERNEL(depthwise_bytes)(const kiln_window_line *line, kiln_dtype dtype,
                                  const float *weights, int64_t panel_stride, int group,
                                  const kiln_rescaling *rescaling) {
    static void (*const filters[2][4])(const filter *) = {
        {unsigned_3_by_1, unsigned_3_by_2, unsigned_5_by_1, unsigned_any},
        {signed_3_by_1, signed_3_by_2, signed_5_by_1, signed_any}};
    const filter f = {*line, *rescaling, weights, panel_stride, dtype, group};
    const int window = slides(&f, 3, 1, 1)   ? 0
                       : slides(&f, 3, 2, 1) ? 1
                       : slides(&f, 5, 1, 1) ? 2
                                             : 3;
    filters[dtype == KILN_I8][window](&f);
}
