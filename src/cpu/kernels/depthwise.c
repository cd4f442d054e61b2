/* Depthwise and narrowly grouped convolutions. */
#include "cpu/kernels/vector.h"

/* Output pixels whose sums are in registers at once. Classifiers' widths are multiples of 7. */
enum { SPAN = 7, WIDEST_KERNEL = 7 };

/* A span of pixels, at one vector of channels. */
typedef struct span {
    int64_t start; /* The input column under the first pixel's first tap; may be padding. */
    const float *x, *weights;
    int64_t count; /* Of channels. */
    bool is_inside;
} span;

INLINE vec load_pixel(const kiln_window_line *line, const span *at, const float *x,
                      int64_t column) {
    bool is_padding = !at->is_inside && (uint64_t)column >= (uint64_t)line->x_width;
    return is_padding ? splat(0) : load_some(x + column * line->x_pitch, at->count);
}

/* For a constant kernel and stride: each input is loaded once and feeds every sum that needs it. */
INLINE void add_sliding(const kiln_window_line *line, const span *at, int kernel, int stride,
                        vec *sums) {
    const float *x = at->x, *weights = at->weights;
    for (int64_t i = line->lines; i > 0; i--, x += line->line_pitch) {
        vec taps[WIDEST_KERNEL];
        UNROLL for (int k = 0; k < kernel; k++, weights += KILN_PANEL) taps[k] = load(weights);
        UNROLL for (int column = 0; column < (SPAN - 1) * stride + kernel; column++) {
            vec pixel = load_pixel(line, at, x, at->start + column);
            UNROLL for (int p = 0; p < SPAN; p++) {
                int k = column - p * stride;
                if (k >= 0 && k < kernel) sums[p] = multiply_add(pixel, taps[k], sums[p]);
            }
        }
    }
}

/* For any window. Each lane takes its group's inputs one after another. */
INLINE void add_tap_by_tap(const kiln_window_line *line, const span *at, int group, vec *sums) {
    const float *x = at->x, *weights = at->weights;
    for (int64_t i = line->lines; i > 0; i--, x += line->line_pitch) {
        for (int64_t k = 0; k < line->kernel; k++) {
            vec pixels[SPAN];
            UNROLL for (int p = 0; p < SPAN; p++) {
                pixels[p] =
                    load_pixel(line, at, x, at->start + p * line->stride + k * line->dilation);
            }
            ivec member = lane_numbers() & -group;
            for (int m = 0; m < group; m++, member += 1, weights += KILN_PANEL) {
                UNROLL for (int p = 0; p < SPAN; p++) {
                    vec input = group == 1 ? pixels[p] : permute(pixels[p], member);
                    sums[p] = multiply_add(input, load(weights), sums[p]);
                }
            }
        }
    }
}

typedef struct filter {
    kiln_window_line line;
    kiln_finish finish;
    const float *weights;
    int64_t panel_stride;
    int group;
    int kernel, stride; /* Constants for add_sliding(), or 0. */
} filter;

INLINE void filter_span(const filter *f, int64_t pixel, int64_t channel, int64_t count,
                        bool is_inside) {
    const kiln_window_line *line = &f->line;
    const uint64_t panel = (uint64_t)channel / KILN_PANEL, lane = (uint64_t)channel % KILN_PANEL;
    const span at = {pixel * line->stride - line->front, (const float *)line->x + channel,
                     f->weights + panel * (uint64_t)f->panel_stride + lane, count, is_inside};
    vec sums[SPAN], bias = bias_of(&f->finish, channel, count);
    UNROLL for (int p = 0; p < SPAN; p++) sums[p] = bias;
    if (f->kernel) {
        add_sliding(line, &at, f->kernel, f->stride, sums);
    } else {
        add_tap_by_tap(line, &at, f->group, sums);
    }
    float *y = (float *)line->y + pixel * line->y_pitch + channel;
    UNROLL for (int p = 0; p < SPAN; p++, y += line->y_pitch) {
        if (!is_inside && pixel + p >= line->y_width) break;
        store_some(y, finished(&f->finish, sums[p], pixel + p, channel, count), count);
    }
}

INLINE void filter_line(filter f, int kernel, int stride, int group) {
    f.kernel = kernel;
    f.stride = stride;
    f.group = group;
    const kiln_window_line *line = &f.line;
    const int64_t reach = (SPAN - 1) * line->stride + (line->kernel - 1) * line->dilation;
    for (int64_t pixel = 0; pixel < line->y_width; pixel += SPAN) {
        int64_t start = pixel * line->stride - line->front, c = 0;
        if (start >= 0 && start + reach < line->x_width && pixel + SPAN <= line->y_width) {
            for (; c + LANES <= line->channels; c += LANES) filter_span(&f, pixel, c, LANES, true);
        }
        for (; c < line->channels; c += LANES) filter_span(&f, pixel, c, line->channels - c, false);
    }
}

#define DEFINE_FILTER(name, kernel, stride, group)                                                 \
    static __attribute__((noinline)) void name(const filter *f) {                                  \
        filter_line(*f, kernel, stride, group);                                                    \
    }
DEFINE_FILTER(filter_3_by_1, 3, 1, 1)
DEFINE_FILTER(filter_3_by_2, 3, 2, 1)
DEFINE_FILTER(filter_5_by_1, 5, 1, 1)
DEFINE_FILTER(filter_5_by_2, 5, 2, 1)
DEFINE_FILTER(filter_7_by_1, 7, 1, 1)
DEFINE_FILTER(filter_any, 0, 0, 1)
DEFINE_FILTER(filter_groups, 0, 0, f->group)

void KILN_KERNEL(depthwise)(const kiln_window_line *line, const float *weights,
                            int64_t panel_stride, int group, const kiln_finish *finish) {
    const filter f = {*line, *finish, weights, panel_stride, group};
    const int64_t kernel = line->dilation == 1 ? line->kernel : 0;
    if (group > 1) {
        filter_groups(&f);
    } else if (kernel == 3 && line->stride == 1) {
        filter_3_by_1(&f);
    } else if (kernel == 3 && line->stride == 2) {
        filter_3_by_2(&f);
    } else if (kernel == 5 && line->stride == 1) {
        filter_5_by_1(&f);
    } else if (kernel == 5 && line->stride == 2) {
        filter_5_by_2(&f);
    } else if (kernel == 7 && line->stride == 1) {
        filter_7_by_1(&f);
    } else {
        filter_any(&f);
    }
}
