#include "cpu/partition.h"

#include <math.h>

/* Measured on Zen 4, whose second-level cache has 1 MiB. */
enum {
    FEW_ROWS = 96,               /* Per task, when the weights stay in the cache anyway. */
    RESIDENT_WEIGHTS = 150 << 10 /* In words. */
};

/* Rows that other cores have written are slower to fetch than weights, so many threads share out a
 * large layer's rows too. Measured on 16 cores of a Sapphire Rapids. */
enum { FEW_THREADS = 4, ROWS_AMONG_MANY = 48, TASKS_AMONG_MANY = 4 };

/* The least count from `parts` on that gives every thread as many tasks, or else `limit`. */
static int64_t balanced(int64_t parts, int64_t other_parts, int64_t threads, int64_t limit) {
    if (parts * other_parts >= 16 * threads) return kiln_min(parts, limit);
    while (parts < limit && parts * other_parts % threads) parts++;
    return kiln_min(parts, limit);
}

kiln_cpu_partition kiln_cpu_partition_product(const kiln_cpu_job *job, int64_t count, int64_t rows,
                                              int64_t depth, int64_t columns, int64_t most_rows) {
    const int64_t panels = kiln_ceil_div(columns, KILN_PANEL),
                  granules = kiln_ceil_div(rows, KILN_CPU_ROW_GRANULE);
    /* Each weight has to be fetched, which takes about as long as eight rows. */
    const double cycles = (double)count * (double)(rows + 8) * (double)(depth + 8) * (double)panels;
    const int64_t worth = kiln_cpu_task_count(job, INT32_MAX, (int64_t)fmin(cycles, 1e15));
    const int64_t threads = kiln_min(job->machine->threads, worth);
    kiln_cpu_partition p = {count, rows, depth, columns, 1, 1};
    const bool is_resident = depth * columns <= RESIDENT_WEIGHTS;
    /* Threads keep their rows from layer to layer, unless the weights are the greater load. */
    if (is_resident && count * granules >= 4 * threads && count * rows >= columns / 8) {
        int64_t wanted = kiln_min(kiln_ceil_div(worth, count), kiln_ceil_div(granules, 4));
        p.row_parts = balanced(kiln_max(kiln_ceil_div(rows, kiln_min(FEW_ROWS, most_rows)), wanted),
                               count, threads, granules);
    } else {
        p.row_parts = kiln_ceil_div(rows, most_rows);
        int64_t strips = threads > 1 ? kiln_ceil_div(columns, KILN_STRIP) : 1;
        strips = kiln_min(strips, kiln_ceil_div(4 * worth, count * p.row_parts));
        if (threads > FEW_THREADS && !is_resident) {
            const int64_t wanted = kiln_ceil_div(TASKS_AMONG_MANY * threads, count * strips);
            p.row_parts = kiln_max(p.row_parts, kiln_min(wanted, rows / ROWS_AMONG_MANY));
        }
        p.column_parts = balanced(strips, count * p.row_parts, threads, kiln_ceil_div(panels, 2));
        p.row_parts = balanced(p.row_parts, count * p.column_parts, threads,
                               kiln_max(kiln_ceil_div(granules, 2), p.row_parts));
    }
    p.most_rows = kiln_min(kiln_ceil_div(granules, p.row_parts) * KILN_CPU_ROW_GRANULE, rows);
    return p;
}

kiln_cpu_part kiln_cpu_part_of(const kiln_cpu_partition *partition, int64_t task) {
    const kiln_cpu_partition *p = partition;
    int64_t column_part = task % p->column_parts, row_part = task / p->column_parts % p->row_parts;
    return (kiln_cpu_part){task / p->column_parts / p->row_parts,
                           kiln_cpu_share(p->rows, KILN_CPU_ROW_GRANULE, p->row_parts, row_part),
                           kiln_cpu_share(p->columns, KILN_PANEL, p->column_parts, column_part)};
}
