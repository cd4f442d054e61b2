/* The product of a Conv or a MatMul with its weights, in float32, bfloat16 or bytes. */
#ifndef KILN_CPU_LAYER_H
#define KILN_CPU_LAYER_H

#include "cpu/sparse.h"

typedef struct kiln_cpu_layer {
    kiln_cpu_partition partition;
    int64_t segments, depth;           /* Of a row of input 0, in elements. */
    int64_t most_rows;                 /* In a part or a band. */
    const kiln_multiplier *multiplier; /* NULL for float32. */
    int64_t encoded_pitch;             /* In words. 0 if the rows are multiplied where they lie. */
    size_t table, buffer, encoded, encoded_table, found_rows;
    size_t padding; /* A segment of zeroes, which is for point_at_rows() to fill and point at. */
    double padded_share; /* 0 unless the kernels leave it out, which those for float32 do. */
    kiln_cpu_sparse sparse;
    kiln_cpu_epilogue epilogue;
} kiln_cpu_layer;

/* `count` products of [rows, segments * depth] and [segments * depth, columns]. */
typedef struct kiln_cpu_layer_sizes {
    int64_t count, rows, segments, depth, columns;
    bool has_padding;
    double padded_share; /* Of the segments, those that are padding in whole tiles. */
} kiln_cpu_layer_sizes;

/* What would multiply by the job's weights, whose columns come in groups; NULL for float32. */
const kiln_multiplier *kiln_cpu_multiplier_for(const kiln_cpu_job *job, int64_t group_size);

/* False if the types or the epilogue do not suit the kernels. */
bool kiln_cpu_prepare_layer(kiln_cpu_job *job, const kiln_program *epilogue,
                            kiln_cpu_layer_sizes sizes, kiln_cpu_layer *out);

/* What a Conv and a MatMul do differently. */
typedef struct kiln_cpu_layer_run {
    const kiln_cpu_job *job;
    const kiln_cpu_layer *layer;
    const void *x;
    void *y;
    /* Fills the table of a part's segments, as kiln_cpu_product has it. */
    void (*point_at_rows)(const kiln_cpu_job *job, const void *x, const kiln_cpu_part *part,
                          const void **table, int thread);
    /* Sets the product's `b`, and moves its rows and columns to their place in the output. */
    void (*place)(const kiln_cpu_job *job, int64_t index, kiln_cpu_product *product);
} kiln_cpu_layer_run;

/* Its time on this input as a share of that of a product that leaves out nothing. */
double kiln_cpu_layer_cost(const kiln_cpu_layer_run *run);
/* All of it, on the job's threads. */
void kiln_cpu_run_layer(const kiln_cpu_layer_run *run);
/* Some rows of each product, on the calling thread. */
void kiln_cpu_run_layer_rows(const kiln_cpu_layer_run *run, kiln_range rows, int thread);

#endif
