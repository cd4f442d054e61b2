/* Gathers and scatters see the data as rows. A rule gives the data's row for each row of the result
 * or of the updates, or -1 after a fault. Needs Index, and RULE: one of the structs below. */
#pragma once
#include "kernels/indices.cuh"

/* Data [batch, middle, limit] and indices [batch, count] give rows [batch, middle, count]. */
struct axis_rule {
    i64 middle, limit, count;

    METHOD i64 row(i64 position, const Index *indices, FAULT_PARAMETERS) const {
        i64 pick = split_off(position, count), batch = (u64)position / (u64)middle;
        i64 index = checked_index(indices[batch * count + pick], limit, status, node_number);
        return index < 0 ? -1 : position * limit + index;
    }
};

/* Each index replaces its own coordinate along AXIS. Rows are single elements. */
template <int RANK, int AXIS> struct element_rule {
    i64 data_sizes[RANK], index_sizes[RANK];

    METHOD i64 row(i64 position, const Index *indices, FAULT_PARAMETERS) const {
        i64 index = checked_index(indices[position], data_sizes[AXIS], status, node_number);
        i64 found = 0, stride = 1;
        UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
            i64 coordinate = split_off(position, index_sizes[axis]);
            found += (axis == AXIS ? index : coordinate) * stride;
            stride *= data_sizes[axis];
        }
        return index < 0 ? -1 : found;
    }
};

/* Data [batch, sizes...] and indices [batch, count, depth] give rows [batch, count]. */
template <int CAPACITY> struct tuple_rule {
    i64 count, depth, sizes[CAPACITY];

    METHOD i64 row(i64 position, const Index *indices, FAULT_PARAMETERS) const {
        i64 found = (u64)position / (u64)count;
        UNROLL for (int axis = 0; axis < CAPACITY; axis++) {
            if (axis >= depth) break;
            i64 index =
                checked_index(indices[position * depth + axis], sizes[axis], status, node_number);
            if (index < 0) return -1;
            found = found * sizes[axis] + index;
        }
        return found;
    }
};

typedef RULE rule;
