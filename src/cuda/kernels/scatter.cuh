/* Scatters without atomic arithmetic, so that results are repeatable: each row of the result finds
 * its updates, and applies them in order. Needs T, and COMBINE unless the last update wins. */
#include "kernels/functions.cuh"
#include "kernels/index_rules.cuh"

/* The updates of one row all lie in first..end-1. */
struct update_range {
    u32 first, end;
};

KERNEL(BLOCK) clear_ranges(update_range *ranges, i64 rows) {
    i64 row = start_item();
    if (row < rows) ranges[row] = update_range{~0u, 0};
}

KERNEL(BLOCK)
find_targets(rule picks, const Index *indices, update_range *ranges, i64 *targets, i64 updates,
             FAULT_PARAMETERS) {
    i64 update = start_item();
    if (update >= updates) return;
    i64 row = targets[update] = picks.row(update, indices, status, node_number);
    if (row < 0) return;
    atomicMin(&ranges[row].first, (u32)update);
    atomicMax(&ranges[row].end, (u32)update + 1);
}

KERNEL(BLOCK)
scatter(const update_range *ranges, const i64 *targets, T *y, const T *x, const T *updates,
        i64 count, i64 row_size) {
    i64 item = start_item(), row = item;
    if (item >= count) return;
    i64 column = split_off(row, row_size);
    update_range range = ranges[row];
#ifdef COMBINE
    wide<T> value = widen(x[item]);
    for (i64 update = range.first; update < range.end; update++) {
        if (targets[update] == row)
            value = COMBINE(value, widen(updates[update * row_size + column]));
    }
    y[item] = narrow<T>(value);
#else
    y[item] = range.end ? updates[(range.end - 1) * row_size + column] : x[item];
#endif
}
