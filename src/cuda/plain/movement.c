/* Operators that only move elements, and so care for their size alone. */
#include <string.h>

#include "cuda/plain/map.h"

enum { MIN_TILED_SIZE = 8, CONCAT_PARTS = 8 };

static void define_bits(const kiln_cuda_writer *w, size_t size) {
    kiln_cuda_printf(w, "typedef %s T;\n", kiln_cuda_type(kiln_cuda_bits(size)));
}

static void launch_copy(const kiln_cuda_writer *w, kiln_cuda_map *map) {
    map->operands[0].dtype = map->operands[1].dtype =
        kiln_cuda_bits(kiln_dtype_size(map->operands[0].dtype));
    kiln_cuda_map_program(w, map, &(kiln_program){0}, KILN_DTYPE_NONE);
    kiln_cuda_launch_map(w, map, "copy");
}

/* The axis along which the source is dense, if tiles pay; else -1. */
static int tiled_axis(const kiln_cuda_space *space) {
    int last = space->shape.rank - 1;
    if (space->strides[0][last] != 1 || space->shape.dims[last] < MIN_TILED_SIZE) return -1;
    for (int axis = 0; axis < last; axis++) {
        if (space->strides[1][axis] == 1 && space->shape.dims[axis] >= MIN_TILED_SIZE) return axis;
    }
    return -1;
}

static void launch_tiles(const kiln_cuda_writer *w, kiln_cuda_space *space, int axis) {
    size_t size = kiln_cuda_element_size(w->step->inputs[0]);
    int last = space->shape.rank - 1, tile = size <= 2 ? 64 : 32;
    int64_t rows = space->shape.dims[last], columns = space->shape.dims[axis];
    int64_t row_stride = space->strides[1][last], column_stride = space->strides[0][axis];
    bool is_wide = kiln_cuda_define_index(w, kiln_cuda_space_reach(space));
    space->shape.dims[last] = space->shape.dims[axis] = 1;
    kiln_cuda_space_simplify(w, space);
    define_bits(w, size);
    kiln_cuda_macro(w, "TILE", tile);
    kiln_cuda_define_space(w, "plane_space", space);
    int64_t tiles = kiln_ceil_div(rows, tile) * kiln_ceil_div(columns, tile);
    kiln_cuda_launch_blocks(w, "transpose", "transpose", kiln_shape_count(&space->shape) * tiles,
                            KILN_CUDA_BLOCK);
    kiln_cuda_pass_space(w, space, is_wide);
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    kiln_cuda_pass_slot(w, w->step->inputs[0]);
    KILN_CUDA_PASS_SIZES(w, rows, columns, row_stride, column_stride);
}

void kiln_cuda_write_transpose(const kiln_cuda_writer *w) {
    const kiln_ints *perm = &((const kiln_transpose_attrs *)w->step->node->attrs)->perm;
    kiln_cuda_map map;
    kiln_cuda_map_start(w, &map);
    int64_t *strides = kiln_cuda_map_add(&map, w->step->inputs[0]), source[KILN_MAX_RANK];
    memcpy(source, strides, sizeof source);
    for (int axis = 0; axis < perm->count; axis++) strides[axis] = source[perm->at[axis]];
    kiln_cuda_space_simplify(w, &map.space);
    int axis = w->is_generic ? -1 : tiled_axis(&map.space);
    if (axis >= 0) {
        launch_tiles(w, &map.space, axis);
    } else {
        launch_copy(w, &map);
    }
}

void kiln_cuda_write_expand(const kiln_cuda_writer *w) {
    kiln_cuda_map map;
    kiln_cuda_map_start(w, &map);
    kiln_cuda_map_add(&map, w->step->inputs[0]);
    launch_copy(w, &map);
}

void kiln_cuda_write_slice(const kiln_cuda_writer *w) {
    const kiln_slot *x = w->step->inputs[0];
    int64_t starts[KILN_MAX_RANK], steps[KILN_MAX_RANK], first = 0;
    kiln_cuda_slice_bounds(w->step, starts, steps);
    kiln_cuda_map map;
    kiln_cuda_map_start(w, &map);
    int64_t *strides = kiln_cuda_map_add(&map, x);
    bool keeps_order = true;
    for (int axis = 0; axis < map.space.shape.rank; axis++) {
        first += starts[axis] * strides[axis];
        strides[axis] *= map.space.shape.dims[axis] > 1 ? steps[axis] : 0;
        keeps_order &= strides[axis] == map.space.strides[0][axis];
    }
    int64_t offset = first * (int64_t)kiln_cuda_element_size(x);
    if (keeps_order && kiln_cuda_lies_at(w->step->outputs[0], x, (size_t)offset)) return;
    map.operands[1].buffer.offset = offset;
    launch_copy(w, &map);
}

/* The `concat_part` of kernels/concat.cuh, in elements until it is passed. */
typedef struct concat_part {
    int64_t first_block, width, pitch, column;
} concat_part;

typedef struct concat_batch {
    const kiln_slot *slots[CONCAT_PARTS];
    concat_part parts[CONCAT_PARTS];
    int count;
    int64_t rows, pitch;
} concat_batch;

static void launch_concat(const kiln_cuda_writer *w, concat_batch *batch) {
    const kiln_slot *y = w->step->outputs[0];
    size_t size = kiln_cuda_element_size(y);
    int64_t width = INT64_MAX, blocks = 0;
    for (int i = 0; i < batch->count; i++) {
        const concat_part *part = &batch->parts[i];
        int64_t sizes = part->width | part->pitch | part->column | batch->pitch;
        width = kiln_min(width, kiln_cuda_vector_width(w, sizes, size, batch->slots[i], y));
    }
    for (int i = 0; i < CONCAT_PARTS; i++) {
        concat_part *part = &batch->parts[i];
        if (i >= batch->count) *part = (concat_part){0};
        *part =
            (concat_part){blocks, part->width / width, part->pitch / width, part->column / width};
        blocks += kiln_ceil_div(batch->rows * part->width, KILN_CUDA_BLOCK);
    }
    kiln_cuda_macro(w, "UNIT_BYTES", width * (int64_t)size);
    kiln_cuda_launch_blocks(w, "concat", "concat", blocks, KILN_CUDA_BLOCK);
    kiln_cuda_pass_value(w->recipe, batch->parts, sizeof batch->parts);
    KILN_CUDA_PASS_SIZES(w, batch->rows);
    KILN_CUDA_PASS_SIZES(w, batch->pitch / width);
    kiln_cuda_pass_slot(w, y);
    for (int i = 0; i < CONCAT_PARTS; i++) {
        kiln_cuda_pass_slot(w, i < batch->count ? batch->slots[i] : NULL);
    }
    batch->count = 0;
}

static int64_t row_width(const kiln_slot *slot, int axis) {
    return kiln_shape_product(&slot->view.shape, axis, slot->view.shape.rank);
}

static int64_t row_pitch(const kiln_slot *slot, int axis) {
    return slot->pitch ? slot->pitch : row_width(slot, axis);
}

void kiln_cuda_write_concat(const kiln_cuda_writer *w) {
    int axis = ((const kiln_axis_attrs *)w->step->node->attrs)->axis;
    const kiln_slot *y = w->step->outputs[0];
    concat_batch batch = {.rows = kiln_shape_product(&y->view.shape, 0, axis),
                          .pitch = row_pitch(y, axis)};
    int64_t column = 0;
    for (int i = 0; i < w->step->node->input_count; i++) {
        const kiln_slot *x = w->step->inputs[i];
        if (x->size && !kiln_cuda_lies_at(x, y, (size_t)column * kiln_cuda_element_size(y))) {
            batch.slots[batch.count] = x;
            batch.parts[batch.count++] =
                (concat_part){0, row_width(x, axis), row_pitch(x, axis), column};
        }
        if (batch.count == CONCAT_PARTS) launch_concat(w, &batch);
        column += row_width(x, axis);
    }
    if (batch.count) launch_concat(w, &batch);
}

/* The `pad_axis` of kernels/pad.cuh. */
typedef struct pad_axis {
    int64_t result_size, source_size, front, cropped_front, kept_size;
} pad_axis;

void kiln_cuda_write_pad(const kiln_cuda_writer *w) {
    const kiln_slot *x = w->step->inputs[0], *y = w->step->outputs[0];
    const kiln_view *pads = &w->step->inputs[1]->view;
    int rank = x->view.shape.rank, last = (int)kiln_max(rank - 1, 0);
    pad_axis axes[KILN_MAX_RANK] = {{1, 1, 0, 0, 1}};
    for (int axis = 0; axis < rank; axis++) {
        int64_t front = kiln_load_int(pads->dtype, pads->data, axis);
        int64_t back = kiln_load_int(pads->dtype, pads->data, rank + axis);
        int64_t size = x->view.shape.dims[axis];
        axes[axis] = (pad_axis){y->view.shape.dims[axis], size, kiln_max(front, 0),
                                kiln_max(-front, 0), size + kiln_min(front, 0) + kiln_min(back, 0)};
    }
    pad_axis *inner = &axes[last];
    size_t size = kiln_cuda_element_size(x);
    int width = 1;
    if (inner->kept_size == inner->source_size && inner->result_size == inner->source_size) {
        width = kiln_cuda_vector_width(w, inner->source_size, size, x, y);
        inner->result_size = inner->source_size = inner->kept_size /= width;
    }
    define_bits(w, size);
    kiln_cuda_macro(w, "AXES", last + 1);
    kiln_cuda_macro(w, "WIDTH", width);
    kiln_cuda_macro(w, "MODE", ((const kiln_pad_attrs *)w->step->node->attrs)->mode);
    int64_t count = kiln_shape_count(&y->view.shape) / width;
    kiln_cuda_launch_items(w, "pad", "pad", count);
    kiln_cuda_pass_value(w->recipe, axes, (size_t)(last + 1) * sizeof(pad_axis));
    KILN_CUDA_PASS_SIZES(w, count);
    kiln_cuda_pass_slot(w, y);
    kiln_cuda_pass_slot(w, x);
    kiln_cuda_pass_slot(w, w->step->inputs[2]);
}
