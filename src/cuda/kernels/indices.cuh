/* Checking indices, and finding what they point to. */
#pragma once
#include "kernels/plain.cuh"

/* The last two parameters of a kernel that can meet bad data. */
#define FAULT_PARAMETERS run_status *status, u32 node_number

/* Gives `index` in 0..limit-1, or reports it and gives -1. */
DEVICE i64 checked_index(i64 index, i64 limit, FAULT_PARAMETERS) {
    if (index >= -limit && index < limit) return index < 0 ? index + limit : index;
    if (!status->faulty_node) {
        status->index = index;
        status->limit = limit;
        status->faulty_node = node_number;
    }
    return -1;
}
