/* Shorthands for single pointwise functions on blocks of float32 rows. */
#ifndef KILN_CPU_ROWS_H
#define KILN_CPU_ROWS_H

#include "cpu/job.h"

/* Where a result goes, and the size of it and of its operands. */
typedef struct kiln_cpu_rows {
    const kiln_cpu_kernels *kernels;
    float *data;
    int64_t pitch, rows, columns;
} kiln_cpu_rows;

static inline kiln_map_operand kiln_cpu_itself(const kiln_cpu_rows *block) {
    return (kiln_map_operand){block->data, block->pitch};
}

/* One value for all. */
static inline kiln_map_operand kiln_cpu_number(const float *value) {
    return (kiln_map_operand){value, 0, true};
}

static inline void kiln_cpu_ternary(const kiln_cpu_rows *result, kiln_fn fn, kiln_map_operand a,
                                    kiln_map_operand b, kiln_map_operand c) {
    result->kernels->map(
        fn,
        &(kiln_map_block){{a, b, c}, result->data, result->pitch, result->rows, result->columns});
}

static inline void kiln_cpu_binary(const kiln_cpu_rows *result, kiln_fn fn, kiln_map_operand a,
                                   kiln_map_operand b) {
    kiln_cpu_ternary(result, fn, a, b, b);
}

static inline void kiln_cpu_unary(const kiln_cpu_rows *result, kiln_fn fn, kiln_map_operand a) {
    kiln_cpu_ternary(result, fn, a, a, a);
}

/* block = fn(block, operand) */
static inline void kiln_cpu_update(const kiln_cpu_rows *block, kiln_fn fn,
                                   kiln_map_operand operand) {
    kiln_cpu_binary(block, fn, kiln_cpu_itself(block), operand);
}

#endif
