/* One task of any matrix product, cut into blocks that fit the cache. */
#ifndef KILN_CPU_PRODUCT_H
#define KILN_CPU_PRODUCT_H

#include "cpu/epilogue.h"
#include "cpu/matrix.h"

/* One thread's part of a product. */
typedef struct kiln_cpu_product {
    const kiln_cpu_kernels *kernels;
    /* Segment s of row r is the `depth` elements at a[s * (number of rows) + r - rows.first]. */
    const void *const *a;
    int64_t segments, depth;
    const void *padding;           /* As in kiln_gemm_block. */
    const int64_t *segment_starts; /* Along b's depth. NULL: the segments follow each other. */
    kiln_cpu_matrix b;
    kiln_range rows, columns;
    const kiln_cpu_target *target;
    void *buffer; /* See kiln_cpu_reserve_buffer(). */
    /* If it is set, `a` is its words, `depth` counts those, and `a_dtype` is what they were made
     * from. Without it, b's depth counts elements, and bytes are read as they are stored. */
    const kiln_multiplier *multiplier;
    kiln_dtype a_dtype;
    bool has_b_cached; /* As the thread has just used it for other rows. */
} kiln_cpu_product;

void kiln_cpu_multiply(const kiln_cpu_product *product);

/* One of `count` nearly equal strips of `columns`. */
static inline kiln_range kiln_cpu_strip_at(kiln_range columns, int64_t count, int64_t index) {
    const int64_t first = columns.first;
    const kiln_range strip = kiln_cpu_share(columns.end - first, KILN_PANEL, count, index);
    return (kiln_range){first + strip.first, first + strip.end};
}

/* Where the results go from a column on: `sums` and `finish` for floats, `rescaling` for bytes. */
typedef struct kiln_cpu_results {
    float *sums;
    kiln_finish finish;
    kiln_rescaling rescaling;
} kiln_cpu_results;

void kiln_cpu_find_results(const kiln_cpu_product *p, int64_t column, kiln_cpu_results *out);

/* A part of b as the kernels take it: where it is stored, or else in the product's buffer. */
const void *kiln_cpu_panels_of(const kiln_cpu_product *p, kiln_range columns, kiln_range words,
                               int64_t *out_stride);

/* For `runs` panels of b, from this column and word on. The column may be past the task's last,
 * where the thread's next task most likely starts. */
kiln_lookahead kiln_cpu_look_at(const kiln_cpu_product *p, int64_t column, int64_t depth, int runs);

/* True if each group of `group_size` columns of input 1 starts a panel. */
static inline bool kiln_cpu_groups_start_panels(const kiln_cpu_job *job, int64_t group_size) {
    return group_size % KILN_PANEL == 0 || group_size == job->inputs[1].shape.dims[0];
}

/* Reserves a product's buffer for input 1, whose columns come in groups of `group_size`. It takes
 * no room if the kernels can read that input in place. */
size_t kiln_cpu_reserve_buffer(kiln_cpu_job *job, int64_t depth, int64_t group_size);

#endif
