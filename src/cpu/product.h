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
    /* Segment s of row r is the `depth` elements at a[s * (number of rows) + r - rows.first]. */
    const void *const *a;
    int64_t segments, depth;
    const int64_t *segment_starts; /* Along b's depth. NULL: the segments follow each other. */
    kiln_cpu_matrix b;
    kiln_range rows, columns;
    const kiln_cpu_target *target;
    void *buffer; /* See kiln_cpu_reserve_buffer(). */
    /* If it is set, `a` is its words, `depth` counts those, and `a_dtype` is what they were made
     * from. */
    const kiln_multiplier *multiplier;
    kiln_dtype a_dtype;
    bool has_b_cached; /* As the thread has just used it for other rows. */
} kiln_cpu_product;

void kiln_cpu_multiply(const kiln_cpu_product *product);

/* Reserves a product's buffer for input 1, whose columns come in groups of `group_size`. It takes
 * no room if the kernels can read that input in place. */
size_t kiln_cpu_reserve_buffer(kiln_cpu_job *job, int64_t depth, int64_t group_size);

/* The most words along the depth that a product takes at once, unless they are bytes. Two blocks of
 * b, this one and the next, then take 384 KiB of a second-level cache that has 1 MiB on Zen 4. */
enum { KILN_CPU_BLOCK_DEPTH = 768 };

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
