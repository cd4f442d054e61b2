/* Expansions of operators that more than one format has. Axes are not negative. */
#ifndef KILN_IMPORT_FORMULAS_H
#define KILN_IMPORT_FORMULAS_H

#include "ir/builder.h"

/* x < 0 ? alpha * (exp(x * inner) - 1) : x */
kiln_value *kiln_emit_elu(kiln_builder *b, kiln_value *x, double alpha, double inner);
kiln_value *kiln_emit_softsign(kiln_builder *b, kiln_value *x);
/* Float32 numbers with mean 0 and variance 1. */
kiln_value *kiln_emit_normal(kiln_builder *b, kiln_value *shape);
/* Column minus row, for each element of a matrix. */
kiln_value *kiln_emit_diagonal_numbers(kiln_builder *b, kiln_dim rows, kiln_dim columns);
/* Reverses the first `lengths[i]` steps of sample i. */
kiln_value *kiln_emit_reverse_sequence(kiln_builder *b, kiln_value *x, kiln_value *lengths,
                                       int time_axis, int batch_axis);

/* Equal elements of a vector form a group. All are int64. */
typedef struct kiln_groups {
    kiln_value *firsts, *sizes; /* For each group: where it first occurs, and how often. */
    kiln_value *ids;            /* For each element: its group. */
} kiln_groups;

/* The groups ascend by their value, or else by their first occurrence. */
kiln_groups kiln_emit_groups(kiln_builder *b, kiln_value *vector, bool by_value);

#endif
