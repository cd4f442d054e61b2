#include "ops/walk.h"

#include <string.h>

#include "base/integer.h"

kiln_strides kiln_dense_strides(const kiln_shape *shape) {
    kiln_strides strides = {{0}};
    int64_t stride = 1;
    for (int i = shape->rank; i-- > 0; stride *= shape->dims[i]) strides.at[i] = stride;
    return strides;
}

kiln_strides kiln_broadcast_strides(const kiln_shape *shape, int rank) {
    kiln_strides dense = kiln_dense_strides(shape), strides = {{0}};
    for (int i = 0; i < shape->rank; i++) {
        strides.at[rank - shape->rank + i] = shape->dims[i] == 1 ? 0 : dense.at[i];
    }
    return strides;
}

int64_t kiln_strided_offset(const kiln_shape *shape, const kiln_strides *strides, int64_t index) {
    int64_t offset = 0;
    for (int i = shape->rank; index && i-- > 0; index /= shape->dims[i]) {
        offset += index % shape->dims[i] * strides->at[i];
    }
    return offset;
}

bool kiln_next_index(int64_t *index, const int64_t *dims, int rank) {
    for (int i = rank; i-- > 0; index[i] = 0) {
        if (++index[i] < dims[i]) return true;
    }
    return false;
}

kiln_lines kiln_lines_along(const kiln_shape *shape, int axis) {
    return (kiln_lines){kiln_shape_product(shape, 0, axis), shape->dims[axis],
                        kiln_shape_product(shape, axis + 1, shape->rank)};
}

static void add_axis(kiln_walk *walk, int64_t size, const kiln_strides *strides, int axis) {
    int last = walk->shape.rank - 1;
    bool merges = last >= 0;
    for (int i = 0; merges && i < walk->operand_count; i++) {
        merges = walk->strides[i].at[last] == strides[i].at[axis] * size;
    }
    if (!merges) walk->shape.dims[last = walk->shape.rank++] = 1;
    walk->shape.dims[last] *= size;
    for (int i = 0; i < walk->operand_count; i++) {
        walk->steps[i] = walk->strides[i].at[last] = strides[i].at[axis];
    }
}

void kiln_walk_begin(kiln_walk *walk, const kiln_shape *shape, const kiln_strides *strides,
                     int operand_count, int64_t longest_run) {
    walk->position = walk->length = 0;
    walk->shape = (kiln_shape){.dims = {1}};
    walk->operand_count = operand_count;
    walk->longest = longest_run;
    walk->total = kiln_shape_count(shape);
    memset(walk->index, 0, sizeof walk->index);
    for (int i = 0; i < operand_count; i++) {
        walk->offsets[i] = walk->steps[i] = walk->strides[i].at[0] = 0;
    }
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != 1) add_axis(walk, shape->dims[axis], strides, axis);
    }
    if (!walk->shape.rank) walk->shape.rank = 1;
}

static void move_along(kiln_walk *walk, int axis, int64_t distance) {
    walk->index[axis] += distance;
    for (int i = 0; i < walk->operand_count; i++) {
        walk->offsets[i] += distance * walk->strides[i].at[axis];
    }
}

bool kiln_walk_next(kiln_walk *walk) {
    walk->position += walk->length;
    if (walk->position >= walk->total) return false;
    int last = walk->shape.rank - 1;
    move_along(walk, last, walk->length);
    for (int axis = last; axis > 0 && walk->index[axis] == walk->shape.dims[axis]; axis--) {
        move_along(walk, axis, -walk->shape.dims[axis]);
        move_along(walk, axis - 1, 1);
    }
    walk->length = kiln_min(walk->shape.dims[last] - walk->index[last], walk->longest);
    return true;
}

/* Two axes of a copy. The output's columns are adjacent. */
typedef struct plane {
    int64_t rows, columns, out_row, in_row, in_column;
} plane;

/* Goes through bands of columns, so that a transposed source stays in the cache. Always inlined
 * with a constant `size`, which makes each copy one move. */
static inline __attribute__((always_inline)) void copy_bands(char *out, const char *in, plane p,
                                                             int64_t size) {
    int64_t band = p.in_column > 1 ? 32 : p.columns;
    for (int64_t first = 0; first < p.columns; first += band) {
        int64_t end = kiln_min(first + band, p.columns);
        for (int64_t row = 0; row < p.rows; row++) {
            for (int64_t column = first; column < end; column++) {
                memcpy(out + (row * p.out_row + column) * size,
                       in + (row * p.in_row + column * p.in_column) * size, (size_t)size);
            }
        }
    }
}

static void copy_plane(char *out, const char *in, plane p, int64_t size) {
    if (p.in_column == 1 && p.columns >= 8) {
        for (int64_t row = 0; row < p.rows; row++) {
            memcpy(out + row * p.out_row * size, in + row * p.in_row * size,
                   (size_t)(p.columns * size));
        }
        return;
    }
    switch (size) {
    case 1: copy_bands(out, in, p, 1); break;
    case 2: copy_bands(out, in, p, 2); break;
    case 4: copy_bands(out, in, p, 4); break;
    default: copy_bands(out, in, p, 8);
    }
}

void kiln_copy_strided(const kiln_view *out, const void *in, int64_t first,
                       const kiln_strides *strides) {
    kiln_walk walk;
    kiln_walk_begin(&walk, &out->shape, strides, 1, 1);
    if (!walk.total) return;
    kiln_shape outer = walk.shape;
    kiln_strides both[2] = {kiln_dense_strides(&outer), walk.strides[0]};
    int last = outer.rank - 1, row_axis = last - 1;
    for (int axis = 0; axis < last; axis++) {
        if (both[1].at[axis] == 1) row_axis = axis;
    }
    plane p = {.rows = 1, .columns = outer.dims[last], .in_column = both[1].at[last]};
    outer.dims[last] = 1;
    if (row_axis >= 0) {
        p.rows = outer.dims[row_axis];
        p.out_row = both[0].at[row_axis];
        p.in_row = both[1].at[row_axis];
        outer.dims[row_axis] = 1;
    }
    int64_t size = (int64_t)kiln_dtype_size(out->dtype);
    for (kiln_walk_begin(&walk, &outer, both, 2, 1); kiln_walk_next(&walk);) {
        copy_plane((char *)out->data + walk.offsets[0] * size,
                   (const char *)in + (first + walk.offsets[1]) * size, p, size);
    }
}
