#include "cuda/matrix/groups.h"

#include <string.h>

#include "base/integer.h"

static int64_t first_channel(int64_t column, int64_t group_filters, int64_t group_channels) {
    return column / group_filters * group_channels / 8 * 8;
}

int64_t kiln_tile_channels(const kiln_product *product, int64_t columns) {
    if (product->groups == 1) return product->channels;
    int64_t group_filters = product->filters / product->groups, widest = 0;
    for (int64_t column = 0; column < product->filters; column += columns) {
        int64_t end = kiln_ceil_div(kiln_min(column + columns, product->filters), group_filters);
        int64_t first = first_channel(column, group_filters, product->channels);
        widest = kiln_max(widest, end * product->channels - first);
    }
    return kiln_ceil_div(widest, 8) * 8;
}

typedef struct widened_weights {
    const uint16_t *source;
    int64_t filters, groups, taps, channels, columns, width;
} widened_weights;

static void widen_groups(const void *key, void *out) {
    const widened_weights *w = key;
    uint16_t *to = out;
    int64_t group_filters = w->filters / w->groups;
    memset(to, 0, (size_t)(w->filters * w->taps * w->width) * sizeof *to);
    for (int64_t filter = 0; filter < w->filters; filter++) {
        int64_t first = first_channel(filter / w->columns * w->columns, group_filters, w->channels);
        int64_t offset = filter / group_filters * w->channels - first;
        for (int64_t line = filter * w->taps; line < (filter + 1) * w->taps; line++) {
            memcpy(to + line * w->width + offset, w->source + line * w->channels,
                   (size_t)w->channels * sizeof *to);
        }
    }
}

kiln_cuda_buffer kiln_widened_weights(const kiln_product *product, int64_t columns,
                                      kiln_cuda_recipe *recipe) {
    widened_weights key = {product->weights->view.data,
                           product->filters,
                           product->groups,
                           product->taps,
                           product->channels,
                           columns,
                           kiln_tile_channels(product, columns)};
    size_t size = (size_t)(key.filters * key.taps * key.width) * sizeof *key.source;
    return kiln_cuda_derive(recipe, widen_groups, &key, sizeof key, size);
}
