/* Products that leave out the zeroes of their rows, of which a ReLU makes half or more. Each task
 * looks at its own rows, and takes the dense product if they have too few. */
#ifndef KILN_CPU_SPARSE_H
#define KILN_CPU_SPARSE_H

#include "cpu/partition.h"
#include "cpu/product.h"

/* Each thread's scratch. */
typedef struct kiln_cpu_sparse {
    const kiln_sparse_multiplier *multiplier; /* NULL if the product is always dense. */
    int64_t depth;                            /* In elements. */
    int64_t columns;                          /* That share one listing of the rows. */
    int64_t capacity;                         /* In entries. */
    size_t upper, lower, steps, counts, totals, partial;
} kiln_cpu_sparse;

/* For products of the job's input 1 and at most `rows` rows at a time. */
kiln_cpu_sparse kiln_cpu_reserve_sparse(kiln_cpu_job *job, const kiln_cpu_partition *partition,
                                        int64_t rows, int64_t depth);

/* The share of steps at which a pair of rows is not zero, in some pieces along the diagonal. */
double kiln_cpu_sample_density(const kiln_row_runs *rows);

/* A task's time as a share of the dense product's. */
double kiln_cpu_sparse_cost(const kiln_cpu_sparse *sparse, int64_t rows, double density);

/* False if the dense product of these rows, at its cost, is the faster one. */
bool kiln_cpu_list_rows(const kiln_cpu_job *job, const kiln_cpu_sparse *sparse,
                        const kiln_row_runs *rows, double dense_cost, int thread);

/* As kiln_cpu_multiply(), for the rows that the thread listed last. `p` has no multiplier. */
void kiln_cpu_multiply_listed(const kiln_cpu_job *job, const kiln_cpu_sparse *sparse,
                              const kiln_cpu_product *p, int thread);

#endif
