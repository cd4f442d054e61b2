/* Visiting the elements of strided and broadcast tensors. Strides count elements. */
#ifndef KILN_OPS_WALK_H
#define KILN_OPS_WALK_H

#include "ir/program.h"

#include "base/shape.h"

typedef struct kiln_strides {
    int64_t at[KILN_MAX_RANK];
} kiln_strides;

kiln_strides kiln_dense_strides(const kiln_shape *shape);
/* For reading a dense `shape` as if broadcast to `rank` axes: 0 where it has size 1 or no axis. */
kiln_strides kiln_broadcast_strides(const kiln_shape *shape, int rank);
/* Where the element at row-major place `index` of `shape` lies under `strides`. */
int64_t kiln_strided_offset(const kiln_shape *shape, const kiln_strides *strides, int64_t index);

/* Moves `index` to the next place, in row-major order, among `rank` axes. False after the last. */
bool kiln_next_index(int64_t *index, const int64_t *dims, int rank);

/* A shape cut around one axis. Line `l` of outer * inner has `size` elements, `inner` apart. */
typedef struct kiln_lines {
    int64_t outer, size, inner;
} kiln_lines;

kiln_lines kiln_lines_along(const kiln_shape *shape, int axis);

static inline int64_t kiln_line_start(const kiln_lines *lines, int64_t line) {
    return line / lines->inner * lines->size * lines->inner + line % lines->inner;
}

/* Cuts a shape into runs, in row-major order, along which each operand has one stride. Axes that
 * every operand crosses evenly are merged first. */
typedef struct kiln_walk {
    /* The current run: its row-major place, its length, and each operand's start and stride. */
    int64_t position, length;
    int64_t offsets[KILN_MAX_PROGRAM_OPERANDS], steps[KILN_MAX_PROGRAM_OPERANDS];

    kiln_shape shape; /* After merging; at least one axis. */
    kiln_strides strides[KILN_MAX_PROGRAM_OPERANDS];
    int operand_count;
    int64_t longest, total, index[KILN_MAX_RANK];
} kiln_walk;

void kiln_walk_begin(kiln_walk *walk, const kiln_shape *shape, const kiln_strides *strides,
                     int operand_count, int64_t longest_run);
/* Moves to the next run, or the first. False when none is left. */
bool kiln_walk_next(kiln_walk *walk);

/* Fills the dense `out` with the elements of `in` from `first` on, under `strides`. */
void kiln_copy_strided(const kiln_view *out, const void *in, int64_t first,
                       const kiln_strides *strides);

#endif
