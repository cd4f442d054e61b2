/* Pools. */
#include "cpu/kernels/vector.h"

enum { POOL_VECTORS = 4 };

/* The cells of one pixel's window, on each line, that are not padding. Places are indices. */
typedef struct cells {
    int64_t x, count, pitch, y;
    float scale;
} cells;

#define EACH_LINE(first, line)                                                                     \
    for (int64_t plane = 0; plane < (line)->planes; plane++)                                       \
        for (int64_t i = 0, first = plane * (line)->plane_pitch; i < (line)->lines;                \
             i++, (first) += (line)->line_pitch)

INLINE cells cells_of(const kiln_window_line *line, int64_t pixel) {
    int64_t first = pixel * line->stride - line->front, count = line->kernel;
    for (; count > 0 && first < 0; count--) first += line->dilation;
    while (count > 0 && first + (count - 1) * line->dilation >= line->x_width) count--;
    return (cells){(count ? first : 0) * line->x_pitch, count, line->dilation * line->x_pitch,
                   pixel * line->y_pitch};
}

/* Several vectors at once, so that none waits for its own last step. They are a pixel's channels,
 * or the same channels of several pixels whose windows have no padding along the line. */
typedef struct vector_group {
    int size;
    bool spans_pixels;
    int64_t channel, lanes;
} vector_group;

INLINE void pool_vectors(const kiln_window_line *line, const cells *at, vector_group group,
                         bool is_max) {
    const int64_t x_step = group.spans_pixels ? line->stride * line->x_pitch : LANES,
                  y_step = group.spans_pixels ? line->y_pitch : LANES;
    vec pooled[POOL_VECTORS];
    UNROLL for (int v = 0; v < group.size; v++) pooled[v] = splat(is_max ? -INFINITY : 0);
    EACH_LINE(first, line) {
        const float *x = (const float *)line->x + at->x + first + group.channel;
        for (int64_t k = 0; k < at->count; k++, x += at->pitch) {
            UNROLL for (int v = 0; v < group.size; v++) {
                vec cell = load_some(x + v * x_step, group.lanes);
                pooled[v] = is_max ? maximum(pooled[v], cell) : pooled[v] + cell;
            }
        }
    }
    UNROLL for (int v = 0; v < group.size; v++) {
        store_some((float *)line->y + at->y + group.channel + v * y_step,
                   is_max ? pooled[v] : pooled[v] * at->scale, group.lanes);
    }
}

INLINE void pool_line(kiln_window_line line, bool is_max, const float *scales, float line_scale) {
    const int64_t grouped = line.channels - line.channels % (POOL_VECTORS * LANES);
    for (int64_t pixel = 0; grouped && pixel < line.y_width; pixel++) {
        cells at = cells_of(&line, pixel);
        if (!is_max) at.scale = scales[pixel] * line_scale;
        for (int64_t c = 0; c < grouped; c += POOL_VECTORS * LANES) {
            pool_vectors(&line, &at, (vector_group){POOL_VECTORS, false, c, LANES}, is_max);
        }
    }
    for (int64_t pixel = 0; grouped < line.channels && pixel < line.y_width;) {
        cells at = cells_of(&line, pixel);
        if (!is_max) at.scale = scales[pixel] * line_scale;
        const int64_t last = pixel + POOL_VECTORS - 1;
        const bool are_whole = last < line.y_width && at.count == line.kernel &&
                               cells_of(&line, last).count == line.kernel;
        for (int64_t c = grouped; c < line.channels; c += LANES) {
            if (are_whole) {
                pool_vectors(&line, &at, (vector_group){POOL_VECTORS, true, c, line.channels - c},
                             is_max);
            } else {
                pool_vectors(&line, &at, (vector_group){1, false, c, line.channels - c}, is_max);
            }
        }
        pixel = are_whole ? last + 1 : pixel + 1;
    }
}

void KILN_KERNEL(pool)(const kiln_window_line *line, const float *scales, float line_scale) {
    if (scales) {
        pool_line(*line, false, scales, line_scale);
    } else {
        pool_line(*line, true, NULL, 1);
    }
}

enum { PIECE = 16 };

/* With their top bit flipped, signed bytes are in the order of unsigned ones. */
INLINE void pool_bytes(const kiln_window_line *line, const cells *at, uint8_t flip, int64_t channel,
                       int count) {
    typedef uint8_t bytes __attribute__((vector_size(PIECE)));
    bytes greatest = {0}, cell = {0};
    EACH_LINE(first, line) {
        const uint8_t *x = (const uint8_t *)line->x + at->x + first + channel;
        for (int64_t k = 0; k < at->count; k++, x += at->pitch) {
            memcpy(&cell, x, (size_t)count);
            cell ^= flip;
            const bytes is_greater = (bytes)(cell > greatest);
            greatest = (cell & is_greater) | (greatest & ~is_greater);
        }
    }
    greatest ^= flip;
    memcpy((uint8_t *)line->y + at->y + channel, &greatest, (size_t)count);
}

void KILN_KERNEL(max_pool_bytes)(const kiln_window_line *given, kiln_dtype dtype) {
    const kiln_window_line line = *given;
    const uint8_t flip = dtype == KILN_I8 ? 0x80 : 0;
    for (int64_t pixel = 0; pixel < line.y_width; pixel++) {
        const cells at = cells_of(&line, pixel);
        int64_t c = 0;
        for (; c + PIECE <= line.channels; c += PIECE) pool_bytes(&line, &at, flip, c, PIECE);
        for (; c < line.channels; c++) pool_bytes(&line, &at, flip, c, 1);
    }
}
