#include "cuda/matrix/cells.h"

#include <string.h>

#include "base/integer.h"

/* Windows that tile the result have one tap for each pixel, and in that order. */
static bool keeps_weights(const kiln_cells *cells) {
    return cells->kernel[0] == cells->size[0] && cells->kernel[1] == cells->size[1];
}

bool kiln_regard_as_cells(kiln_product *product, kiln_cells *out) {
    if (product->groups > 1 || product->window_rank > 2) return false;
    kiln_product pixel = *product;
    kiln_cells cells;
    pixel.taps = 1;
    for (int i = 0; i < 2; i++) {
        const kiln_product_axis *axis = &product->axes[KILN_AXIS_Y + i];
        int64_t size = axis->stride, taps = kiln_ceil_div(axis->kernel, size);
        if (axis->dilation != 1 || axis->output % size || axis->kernel < size || axis->front < 0 ||
            axis->front > axis->kernel - size) {
            return false;
        }
        cells.size[i] = size, cells.kernel[i] = axis->kernel, cells.shift[i] = axis->front % size;
        int64_t output = axis->output / size, front = taps - 1 - axis->front / size;
        pixel.axes[KILN_AXIS_Y + i] = (kiln_product_axis){
            axis->input, output, taps, 1, 1, front, output + taps - 1 - front - axis->input};
        pixel.taps *= taps;
        pixel.rows /= size;
    }
    pixel.weight_pitch = kiln_cell_pixels(&cells) * pixel.taps * pixel.channels;
    bool can_reorder = kiln_slot_is_constant(product->weights) &&
                       !kiln_product_reads_bytes(product) &&
                       pixel.weight_pitch <= INT32_MAX / 2 / pixel.filters;
    if (!keeps_weights(&cells) && !can_reorder) return false;
    *product = pixel;
    *out = cells;
    return true;
}

typedef struct cell_weights {
    const char *source;
    int64_t filters, tap_bytes;
    kiln_cells cells;
} cell_weights;

/* The layer's tap along one axis. It may lie past the kernel. */
static int64_t layer_tap(const kiln_cells *cells, int axis, int64_t pixel, int64_t tap) {
    int64_t size = cells->size[axis], taps = kiln_ceil_div(cells->kernel[axis], size);
    return (pixel + cells->shift[axis]) % size + (taps - 1 - tap) * size;
}

static void order_by_pixel(const void *key, void *out) {
    const cell_weights *w = key;
    const kiln_cells *c = &w->cells;
    int64_t across = kiln_ceil_div(c->kernel[1], c->size[1]), pixels = kiln_cell_pixels(c);
    int64_t taps = kiln_ceil_div(c->kernel[0], c->size[0]) * across;
    for (int64_t i = 0; i < w->filters * pixels * taps; i++) {
        int64_t pixel = i / taps % pixels, filter = i / taps / pixels;
        int64_t y = layer_tap(c, 0, pixel / c->size[1], i % taps / across);
        int64_t x = layer_tap(c, 1, pixel % c->size[1], i % across);
        char *to = (char *)out + i * w->tap_bytes;
        if (y < c->kernel[0] && x < c->kernel[1]) {
            int64_t tap = (filter * c->kernel[0] + y) * c->kernel[1] + x;
            memcpy(to, w->source + tap * w->tap_bytes, (size_t)w->tap_bytes);
        } else {
            memset(to, 0, (size_t)w->tap_bytes);
        }
    }
}

kiln_cuda_buffer kiln_cell_weights(const kiln_product *product, const kiln_cells *cells,
                                   kiln_cuda_recipe *recipe) {
    if (keeps_weights(cells)) return kiln_cuda_slot(product->weights);
    int64_t element = (int64_t)kiln_dtype_size(product->weights->view.dtype);
    cell_weights key = {product->weights->view.data, product->filters, product->channels * element,
                        *cells};
    return kiln_cuda_derive(recipe, order_by_pixel, &key, sizeof key,
                            (size_t)(product->filters * product->weight_pitch * element));
}

kiln_cell_map kiln_cell_map_of(const kiln_product *product, const kiln_cells *cells) {
    return (kiln_cell_map){kiln_cuda_divider_of(kiln_cell_pixels(cells)),
                           kiln_cuda_divider_of(cells->size[1]),
                           kiln_cuda_divider_of(product->axes[KILN_AXIS_X].output),
                           (uint32_t)cells->size[0],
                           (uint32_t)(cells->size[0] - cells->shift[0]),
                           (uint32_t)(cells->size[1] - cells->shift[1])};
}
