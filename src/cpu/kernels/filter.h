/* The skeleton of depthwise and narrowly grouped convolutions, which sum in floats. A file that
 * includes this defines `ending` first, and the two functions that are only declared here. */
#ifndef KILN_CPU_KERNELS_FILTER_H
#define KILN_CPU_KERNELS_FILTER_H

#include "cpu/kernels/vector.h"

/* Output pixels whose sums are in registers at once. Classifiers' widths are multiples of 7. */
enum { SPAN = 7, WIDEST_KERNEL = 7 };

typedef struct filter {
    kiln_window_line line;
    ending end;
    const float *weights;
    int64_t panel_stride;
    /* Constants in each specialised function. */
    kiln_dtype dtype;
    int group;
    int kernel, stride; /* For add_sliding(), or 0. */
} filter;

/* A span of pixels, at one vector of channels. */
typedef struct span {
    int64_t pixel, channel;
    int64_t count; /* Of channels. */
    /* It has all its pixels and channels, and no more padding than half a kernel at each end. */
    bool is_whole;
} span;

INLINE vec first_sums(const filter *f, span at);
INLINE void store_sums(const filter *f, span at, const vec *sums);

INLINE int64_t pixels_in(const filter *f, span at) {
    return at.is_whole ? SPAN : kiln_min(f->line.y_width - at.pixel, SPAN);
}

/* The input column under the first tap of a pixel. It may be padding. */
INLINE int64_t first_column(const filter *f, int64_t pixel) {
    return pixel * f->line.stride - f->line.front;
}

INLINE bool is_padding(const filter *f, int64_t column) {
    return (uint64_t)column >= (uint64_t)f->line.x_width;
}

INLINE vec load_input(const filter *f, int64_t index, int64_t count) {
    if (f->dtype == KILN_F32) return load_some((const float *)f->line.x + index, count);
    return to_floats(load_bytes(f->dtype, (const uint8_t *)f->line.x + index, count));
}

/* Each lane gets member `m` of its own group. */
INLINE vec member_of_group(const filter *f, vec x, int m) {
    if (f->group == 1) return x;
    const ivec members = (lane_numbers() & -f->group) + m;
#if defined(KILN_FAMILY_AVX2)
    /* A shuffle within the halves of a vector is cheaper. */
    if (__builtin_constant_p(f->group) && f->group < LANES)
        return _mm256_permutevar_ps(x, (__m256i)members);
#endif
    return permute(x, members);
}

/* Floats whose group fills a vector need no shuffle. */
INLINE vec load_member(const filter *f, int64_t index, int64_t count, int m) {
    if (__builtin_constant_p(f->group) && f->group == LANES && f->dtype == KILN_F32)
        return splat(((const float *)f->line.x)[index + m]);
    return member_of_group(f, load_input(f, index, count), m);
}

/* For a constant kernel and stride: each input is loaded once and feeds every sum that needs it. */
INLINE void add_sliding(const filter *f, span at, const float *weights, vec *sums) {
    const int kernel = f->kernel, columns = (SPAN - 1) * f->stride + kernel;
    const int64_t start = first_column(f, at.pixel), pitch = f->line.x_pitch,
                  tap_stride = (int64_t)f->group * KILN_PANEL;
    int64_t first = start * pitch + at.channel;
    for (int64_t i = f->line.lines; i > 0; i--, first += f->line.line_pitch) {
        for (int m = 0; m < f->group; m++, weights += KILN_PANEL) {
            vec taps[WIDEST_KERNEL];
            UNROLL for (int k = 0; k < kernel; k++) taps[k] = load(weights + k * tap_stride);
            UNROLL for (int c = 0; c < columns; c++) {
                const bool is_inside = at.is_whole && c >= kernel / 2 && c < columns - kernel / 2;
                const vec pixel = !is_inside && is_padding(f, start + c)
                                      ? splat(0)
                                      : load_member(f, first + c * pitch, at.count, m);
                UNROLL for (int p = 0; p < SPAN; p++) {
                    const int k = c - p * f->stride;
                    if (k >= 0 && k < kernel) sums[p] = multiply_add(pixel, taps[k], sums[p]);
                }
            }
        }
        weights += (kernel - 1) * tap_stride;
    }
}

/* For any window. Each lane takes its group's inputs one after another. */
INLINE void add_tap_by_tap(const filter *f, span at, const float *weights, vec *sums) {
    const kiln_window_line *line = &f->line;
    for (int64_t i = 0, first = at.channel; i < line->lines; i++, first += line->line_pitch) {
        for (int64_t k = 0; k < line->kernel; k++) {
            vec pixels[SPAN];
            UNROLL for (int p = 0; p < SPAN; p++) {
                const int64_t column = first_column(f, at.pixel + p) + k * line->dilation;
                pixels[p] = !at.is_whole && is_padding(f, column)
                                ? splat(0)
                                : load_input(f, first + column * line->x_pitch, at.count);
            }
            for (int m = 0; m < f->group; m++, weights += KILN_PANEL) {
                UNROLL for (int p = 0; p < SPAN; p++) sums[p] =
                    multiply_add(member_of_group(f, pixels[p], m), load(weights), sums[p]);
            }
        }
    }
}

INLINE void filter_span(const filter *f, span at) {
    const uint64_t panel = (uint64_t)at.channel / KILN_PANEL,
                   lane = (uint64_t)at.channel % KILN_PANEL;
    const float *weights = f->weights + panel * (uint64_t)f->panel_stride + lane;
    vec sums[SPAN], first = first_sums(f, at);
    UNROLL for (int p = 0; p < SPAN; p++) sums[p] = first;
    if (f->kernel) {
        add_sliding(f, at, weights, sums);
    } else {
        add_tap_by_tap(f, at, weights, sums);
    }
    store_sums(f, at, sums);
}

INLINE void filter_line(filter f, kiln_dtype dtype, int kernel, int stride, int group) {
    f.dtype = dtype;
    f.kernel = kernel;
    f.stride = stride;
    f.group = group;
    const kiln_window_line *line = &f.line;
    const int64_t reach = (SPAN - 1) * line->stride + (line->kernel - 1) * line->dilation;
    for (int64_t next = 0; next < line->y_width; next += SPAN) {
        /* A short last span moves back over results that are done, unless those have replaced
         * their residual. */
        const int64_t pixel =
            f.end.residual ? next : kiln_max(kiln_min(next, line->y_width - SPAN), 0);
        const int64_t start = first_column(&f, pixel), margin = kernel / 2;
        int64_t c = 0;
        if (start + margin >= 0 && start + reach - margin < line->x_width &&
            pixel + SPAN <= line->y_width) {
            for (; c + LANES <= line->channels; c += LANES)
                filter_span(&f, (span){pixel, c, LANES, true});
        }
        for (; c < line->channels; c += LANES)
            filter_span(&f, (span){pixel, c, kiln_min(line->channels - c, LANES), false});
    }
}

/* A function for each, so that each has the registers to itself. */
#define DEFINE_FILTER(name, dtype, kernel, stride, group)                                          \
    static __attribute__((noinline)) void name(const filter *f) {                                  \
        if ((group) <= LANES) filter_line(*f, dtype, kernel, stride, group);                       \
    }

INLINE bool slides(const filter *f, int kernel, int stride, int group) {
    return f->group == group && f->line.dilation == 1 && f->line.kernel == kernel &&
           f->line.stride == stride;
}

#endif
