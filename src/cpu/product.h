/* The skeleton of every matrix product: how it is cut into tasks, and a task into blocks. */
#ifndef KILN_CPU_PRODUCT_H
#define KILN_CPU_PRODUCT_H

#include "cpu/epilogue.h"
#include "cpu/matrix.h"

/* The tallest tile: rows are best cut at its multiples. */
enum { KILN_CPU_ROW_GRANULE = 6 };

/* One thread's part of a product. */
typedef struct kiln_cpu_product {
    const kiln_cpu_kernels *kernels;
    /* Segment s of row r is the `depth` floats at a[s * (number of rows) + r - rows.first]. */
    const float *const *a;
    int64_t segments, depth;
    const int64_t *segment_starts; /* Along b's depth. NULL: the segments follow each other. */
    kiln_cpu_matrix b;
    kiln_range rows, columns;
    const kiln_cpu_target *target;
    float *buffer; /* See kiln_cpu_reserve_buffer(). */
} kiln_cpu_product;

void kiln_cpu_multiply(const kiln_cpu_product *product);

/* Reserves a product's buffer for input 1, whose columns come in groups of `group_size`. It takes
 * no room if the kernels can read that input in place. */
size_t kiln_cpu_reserve_buffer(kiln_cpu_job *job, int64_t depth, int64_t group_size);

/* `count` independent products of one size. */
typedef struct kiln_cpu_partition {
    int64_t count, rows, depth, columns;
    int64_t row_parts, column_parts;
    int64_t most_rows; /* In one part. */
} kiln_cpu_partition;

kiln_cpu_partition kiln_cpu_partition_product(const kiln_cpu_job *job, int64_t count, int64_t rows,
                                              int64_t depth, int64_t columns);

typedef struct kiln_cpu_part {
    int64_t product;
    kiln_range rows, columns;
} kiln_cpu_part;

static inline int64_t kiln_cpu_part_count(const kiln_cpu_partition *partition) {
    return partition->count * partition->row_parts * partition->column_parts;
}

kiln_cpu_part kiln_cpu_part_of(const kiln_cpu_partition *partition, int64_t task);

#endif
