/* Copies the rows that a `rule` of kernels/index_rules.cuh picks. Needs X, Y and WIDTH. */
#include "kernels/index_rules.cuh"

KERNEL(BLOCK)
gather(rule picks, const Index *indices, Y *y, const X *x, i64 count, i64 row_size,
       FAULT_PARAMETERS) {
    i64 item = start_item(), row = item;
    if (item >= count) return;
    i64 column = split_off(row, row_size / WIDTH) * WIDTH;
    i64 source_row = picks.row(row, indices, status, node_number);
    pack<X, WIDTH> values = {};
    if (source_row >= 0) values = load<WIDTH>(x + source_row * row_size + column);
    pack<Y, WIDTH> result;
    UNROLL for (int i = 0; i < WIDTH; i++) result.at[i] = narrow<Y>(widen(values.at[i]));
    store(y + item * WIDTH, result);
}
