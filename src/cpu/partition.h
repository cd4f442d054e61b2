/* How matrix products are cut into tasks. */
#ifndef KILN_CPU_PARTITION_H
#define KILN_CPU_PARTITION_H

#include "cpu/job.h"

/* The tallest tile: rows are best cut at its multiples. */
enum { KILN_CPU_ROW_GRANULE = 6 };

/* `count` independent products of one size. */
typedef struct kiln_cpu_partition {
    int64_t count, rows, depth, columns;
    int64_t row_parts, column_parts;
    int64_t most_rows; /* In one part. */
} kiln_cpu_partition;

/* `depth` counts words. No part has more than `most_rows` rows, a multiple of the granule. */
kiln_cpu_partition kiln_cpu_partition_product(const kiln_cpu_job *job, int64_t count, int64_t rows,
                                              int64_t depth, int64_t columns, int64_t most_rows);

typedef struct kiln_cpu_part {
    int64_t product;
    kiln_range rows, columns;
} kiln_cpu_part;

static inline int64_t kiln_cpu_part_count(const kiln_cpu_partition *partition) {
    return partition->count * partition->row_parts * partition->column_parts;
}

kiln_cpu_part kiln_cpu_part_of(const kiln_cpu_partition *partition, int64_t task);

#endif
