#include "cpu/copy.h"

#include <string.h>

/* A copy is a stack of planes, each cut into tiles. */
enum { TILE_BYTES = 16 << 10, TRANSPOSED_TILE = 64 };

typedef struct axis {
    int64_t size, from, to;
} axis;

typedef struct tiling {
    const kiln_cpu_kernels *kernels;
    const kiln_cpu_copy *copy;
    axis axes[KILN_MAX_RANK + 2]; /* The plane's columns, its rows, and then the stack. */
    int rank;
    bool transposes;
    int64_t width, height, tiles_across, tiles_down;
} tiling;

static void merge_axes(tiling *t) {
    const kiln_cpu_copy *copy = t->copy;
    for (int i = copy->shape.rank - 1; i >= 0; i--) {
        const axis next = {copy->shape.dims[i], copy->from_strides[i], copy->to_strides[i]};
        axis *last = &t->axes[kiln_max(t->rank - 1, 0)];
        if (next.size == 1) continue;
        if (t->rank && next.from == last->from * last->size && next.to == last->to * last->size) {
            last->size *= next.size;
        } else {
            t->axes[t->rank++] = next;
        }
    }
    while (t->rank < 2) t->axes[t->rank++] = (axis){1, 1, 1};
}

/* If the source is contiguous along another axis than the target, the two make up the plane. */
static void choose_plane(tiling *t) {
    for (int i = 1; i < t->rank && t->axes[0].from > 1 && t->axes[0].to == 1; i++) {
        const axis found = t->axes[i];
        if (found.from != 1 || found.size == 1) continue;
        t->axes[i] = t->axes[1];
        t->axes[1] = found;
        t->transposes = true;
        break;
    }
    const int64_t elements = TILE_BYTES / t->copy->element_size;
    int64_t most = t->transposes ? kiln_max(elements / t->axes[1].size / KILN_PANEL * KILN_PANEL,
                                            TRANSPOSED_TILE)
                                 : elements;
    t->width = kiln_min(t->axes[0].size, most);
    t->height = kiln_max(elements / t->width, 1);
    if (t->transposes) t->height = kiln_ceil_div(t->height, KILN_PANEL) * KILN_PANEL;
    t->tiles_across = kiln_ceil_div(t->axes[0].size, t->width);
    t->tiles_down = kiln_ceil_div(t->axes[1].size, t->height);
}

static inline __attribute__((always_inline)) void copy_elements(const char *from, char *to,
                                                                axis along, int64_t size) {
    for (int64_t i = 0; i < along.size; i++) {
        memcpy(to + i * along.to * size, from + i * along.from * size, (size_t)size);
    }
}

static void copy_row(const char *from, char *to, axis along, int64_t size) {
    if (along.from == 1 && along.to == 1) {
        memcpy(to, from, (size_t)(along.size * size));
        return;
    }
    switch (size) {
    case 1: copy_elements(from, to, along, 1); break;
    case 2: copy_elements(from, to, along, 2); break;
    case 4: copy_elements(from, to, along, 4); break;
    default: copy_elements(from, to, along, 8);
    }
}

static void copy_tile(const tiling *t, int64_t tile) {
    const int64_t size = t->copy->element_size;
    const int64_t column = tile % t->tiles_across * t->width;
    const int64_t row = tile / t->tiles_across % t->tiles_down * t->height;
    axis across = t->axes[0], down = t->axes[1];
    const char *from = t->copy->from + (column * across.from + row * down.from) * size;
    char *to = t->copy->to + (column * across.to + row * down.to) * size;
    int64_t plane = tile / t->tiles_across / t->tiles_down;
    for (int i = 2; i < t->rank; plane /= t->axes[i++].size) {
        from += plane % t->axes[i].size * t->axes[i].from * size;
        to += plane % t->axes[i].size * t->axes[i].to * size;
    }
    across.size = kiln_min(across.size - column, t->width);
    down.size = kiln_min(down.size - row, t->height);
    if (t->transposes && size == sizeof(float)) {
        t->kernels->transpose((const float *)from, across.from, (float *)to, down.to, across.size,
                              down.size);
        return;
    }
    for (int64_t r = 0; r < down.size; r++) {
        copy_row(from + r * down.from * size, to + r * down.to * size, across, size);
    }
}

static void copy_tiles(const void *argument, kiln_range tiles, int thread) {
    (void)thread;
    for (int64_t tile = tiles.first; tile < tiles.end; tile++) copy_tile(argument, tile);
}

void kiln_cpu_run_copy(const kiln_cpu_job *job, const kiln_cpu_copy *copy) {
    const int64_t count = kiln_shape_count(&copy->shape);
    if (!count || copy->from == copy->to) return;
    tiling t = {job->machine->kernels, copy};
    merge_axes(&t);
    choose_plane(&t);
    const int64_t planes = count / t.axes[0].size / t.axes[1].size;
    const int64_t cycles =
        t.axes[0].from == 1 ? count * copy->element_size / 16 + count / t.width * 8 : count;
    kiln_cpu_spread(job, copy_tiles, &t, planes * t.tiles_down * t.tiles_across, cycles);
}
