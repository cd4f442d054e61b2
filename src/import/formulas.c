#include "import/formulas.h"

#include <math.h>

#include "import/shorthand.h"

kiln_value *kiln_emit_elu(kiln_builder *b, kiln_value *x, double alpha, double inner) {
    kiln_value *curve = kiln_emit_unary(b, KILN_FN_EXPM1, scaled(b, x, inner));
    return kiln_emit_select(b, less_scalar(b, x, 0), scaled(b, curve, alpha), x);
}

kiln_value *kiln_emit_softsign(kiln_builder *b, kiln_value *x) {
    return divide(b, x, add_scalar(b, kiln_emit_unary(b, KILN_FN_ABS, x), 1));
}

/* Box and Muller's transform. */
kiln_value *kiln_emit_normal(kiln_builder *b, kiln_value *shape) {
    kiln_value *angle = mul_scalar(b, KILN_EMIT(b, &kiln_op_random, NULL, shape), 2 * M_PI);
    kiln_value *uniform = KILN_EMIT(b, &kiln_op_random, NULL, shape);
    kiln_value *log = kiln_emit_unary(b, KILN_FN_LOG1P, mul_scalar(b, uniform, -1));
    kiln_value *radius = kiln_emit_unary(b, KILN_FN_SQRT, mul_scalar(b, log, -2));
    return mul(b, radius, kiln_emit_unary(b, KILN_FN_COS, angle));
}

kiln_value *kiln_emit_diagonal_numbers(kiln_builder *b, kiln_dim rows, kiln_dim columns) {
    kiln_value *row_numbers = along_axis(b, iota(b, rows), 0, 2);
    return sub(b, iota(b, columns), row_numbers);
}

kiln_value *kiln_emit_reverse_sequence(kiln_builder *b, kiln_value *x, kiln_value *lengths,
                                       int time_axis, int batch_axis) {
    kiln_value *steps = along_axis(b, iota(b, dim_at(x, time_axis)), time_axis, rank_of(x));
    lengths = along_axis(b, as_int64(b, lengths), batch_axis, rank_of(x));
    kiln_value *mirrored = sub(b, sub_scalar(b, lengths, 1), steps);
    kiln_value *sources = kiln_emit_select(b, less(b, steps, lengths), mirrored, steps);
    return gather_elements(b, x, expand_like(b, sources, x), time_axis);
}

typedef struct sorting {
    kiln_value *values, *indices;
} sorting;

/* It is stable. */
static sorting sort(kiln_builder *b, kiln_value *vector) {
    kiln_value *operands[] = {vector, kiln_emit_dim(b, dim_at(vector, 0))}, *outputs[2];
    kiln_emit_node(b, &kiln_op_top_k, &(kiln_top_k_attrs){.smallest = true}, operands, 2, outputs);
    return (sorting){outputs[0], outputs[1]};
}

/* Sorting puts equal elements in runs. */
kiln_groups kiln_emit_groups(kiln_builder *b, kiln_value *vector, bool by_value) {
    sorting sorted = sort(b, vector);
    kiln_value *places = iota(b, dim_at(vector, 0));
    kiln_value *before = kiln_emit_gather(b, sorted.values, sub_scalar(b, places, 1), 0);
    kiln_value *changes = kiln_emit_binary(b, KILN_FN_NOT_EQUAL, sorted.values, before);
    kiln_value *starts = kiln_emit_binary(b, KILN_FN_OR, changes, equal_scalar(b, places, 0));
    kiln_value *firsts = kiln_emit_gather(b, sorted.indices, true_positions(b, starts), 0);
    kiln_value *ids = sub_scalar(b, running_sum(b, as_int64(b, starts), 0, false), 1);
    if (!by_value) {
        sorting by_place = sort(b, firsts);
        firsts = by_place.values;
        ids = kiln_emit_gather(b, sort(b, by_place.indices).indices, ids, 0);
    }
    kiln_value *zeroes = expand_like(b, kiln_emit_int(b, 0), firsts);
    kiln_value *ones = expand_like(b, kiln_emit_int(b, 1), ids);
    kiln_value *sizes = scatter_elements(b, zeroes, ids, ones, 0, KILN_REDUCE_SUM);
    return (kiln_groups){firsts, sizes,
                         scatter_elements(b, places, sorted.indices, ids, 0, KILN_REDUCE_NONE)};
}
