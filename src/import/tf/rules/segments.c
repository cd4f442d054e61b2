/* Segments, partitions and sets: operators that group rows by an id or a value. */
#include <float.h>
#include <math.h>

#include "import/formulas.h"
#include "import/tf/rules/rules.h"

/* The type's least value if `sign` is negative, else its greatest. */
static kiln_value *extreme(kiln_tf_call *c, kiln_dtype dtype, int sign) {
    static const double greatest[KILN_DTYPE_COUNT] = {
        [KILN_F32] = FLT_MAX, [KILN_F16] = 65504, [KILN_BF16] = 0x1.fep127, [KILN_F64] = DBL_MAX};
    if (kiln_is_float(dtype)) return kiln_emit_scalar(c->b, dtype, sign * greatest[dtype]);
    uint64_t top_bit = (uint64_t)1 << (8 * kiln_dtype_size(dtype) - 1);
    uint64_t least = kiln_is_signed_integer(dtype) ? top_bit : 0, bits = sign < 0 ? least : ~least;
    return kiln_emit_constant(c->b, &(kiln_view){.dtype = dtype, .data = &bits}, KILN_COPY);
}

/* `x` with its first `count` axes made one. */
static kiln_value *as_rows(kiln_tf_call *c, kiln_value *x, int count) {
    if (!kiln_tf_has_rank(c, x, count, KILN_MAX_RANK - 1)) return x;
    kiln_dim dims[KILN_MAX_RANK] = {kiln_dim_product(x->type.dims, count)};
    for (int i = count; i < x->type.rank; i++) dims[1 + i - count] = x->type.dims[i];
    return kiln_emit_reshape(c->b, x, dims, 1 + x->type.rank - count);
}

/* Combines each of `rows` into row ids[i] of `count` rows of `start`. */
static kiln_value *scatter_rows(kiln_tf_call *c, kiln_reduction reduction, kiln_value *rows,
                                kiln_value *ids, kiln_value *count, kiln_value *start) {
    kiln_value *sizes[] = {
        kiln_tf_element(c, count, 0),
        kiln_emit_dims(c->b, rows->type.dims + 1, rows->type.rank ? rows->type.rank - 1 : 0)};
    kiln_value *result =
        KILN_EMIT(c->b, &kiln_op_expand, NULL, start, kiln_emit_concat(c->b, sizes, 2, 0));
    return KILN_EMIT(c->b, &kiln_op_scatter_nd, &(kiln_scatter_attrs){.reduction = reduction},
                     result, kiln_emit_unsqueeze(c->b, ids, 1), rows);
}

static kiln_value *identity_of(kiln_tf_call *c, kiln_reduction reduction, kiln_dtype dtype) {
    if (reduction == KILN_REDUCE_MIN) return extreme(c, dtype, 1);
    if (reduction == KILN_REDUCE_MAX) return extreme(c, dtype, -1);
    return kiln_emit_scalar(c->b, dtype, reduction == KILN_REDUCE_PRODUCT);
}

/* Rows whose ids are out of range go to one more segment, which is then cut off. */
static kiln_value *reduce_unsorted(kiln_tf_call *c, kiln_reduction reduction, kiln_value *x,
                                   kiln_value *ids, kiln_value *count) {
    kiln_value *rows = as_rows(c, x, ids->type.rank);
    count = kiln_tf_index(c, count);
    ids = kiln_tf_flatten(c, kiln_emit_cast(c->b, ids, KILN_I64));
    ids = kiln_emit_select(c->b, WITH_SCALAR(LESS, ids, 0), count, BINARY(MIN, ids, count));
    kiln_value *all = scatter_rows(c, reduction, rows, ids, WITH_SCALAR(ADD, count, 1),
                                   identity_of(c, reduction, x->type.dtype));
    return kiln_emit_take_first(c->b, all, 0, count);
}

static kiln_value *unsorted_segments(kiln_tf_call *c) {
    return reduce_unsorted(c, (kiln_reduction)c->variant, c->in[0], c->in[1], c->in[2]);
}

static kiln_value *count_of_ids(kiln_tf_call *c, kiln_value *ids) {
    return WITH_SCALAR(ADD, WITH_SCALAR(MAX, kiln_tf_reduce(c, KILN_REDUCE_MAX, ids, 0, false), -1),
                       1);
}

/* Empty segments give 0, or 1 for a product. */
static kiln_value *reduce_sorted(kiln_tf_call *c, kiln_value *x, kiln_value *ids) {
    kiln_reduction reduction =
        c->variant == KILN_REDUCE_MEAN ? KILN_REDUCE_SUM : (kiln_reduction)c->variant;
    ids = kiln_emit_cast(c->b, ids, KILN_I64);
    kiln_value *count = count_of_ids(c, ids);
    kiln_value *start = identity_of(c, reduction, x->type.dtype);
    if (kiln_is_float(x->type.dtype) &&
        (reduction == KILN_REDUCE_MIN || reduction == KILN_REDUCE_MAX)) {
        start = scalar_like(c, x, reduction == KILN_REDUCE_MIN ? INFINITY : -INFINITY);
    }
    kiln_value *result = scatter_rows(c, reduction, x, ids, count, start);
    if (c->variant == KILN_REDUCE_SUM || c->variant == KILN_REDUCE_PRODUCT) return result;
    kiln_value *ones = kiln_tf_filled(c, KILN_I64, 1, ids->type.dims, 1);
    kiln_value *sizes = scatter_rows(c, KILN_REDUCE_SUM, ones, ids, count, kiln_emit_int(c->b, 0));
    sizes = kiln_tf_place(c, sizes, 0, x->type.rank);
    if (c->variant == KILN_REDUCE_MEAN)
        result = BINARY(DIV, result, kiln_emit_cast(c->b, sizes, x->type.dtype));
    return kiln_emit_select(c->b, WITH_SCALAR(EQUAL, sizes, 0), scalar_like(c, x, 0), result);
}

static kiln_value *sorted_segments(kiln_tf_call *c) {
    return reduce_sorted(c, c->in[0], c->in[1]);
}

static kiln_value *sparse_segments(kiln_tf_call *c) {
    return reduce_sorted(c, kiln_emit_gather(c->b, c->in[0], c->in[1], 0), c->in[2]);
}

/* Weights that are empty, which may show only in the run, count as ones. */
static kiln_value *bincount(kiln_tf_call *c) {
    if (c->variant && !kiln_tf_has_rank(c, c->in[0], 0, 1)) return NULL;
    kiln_value *ids = kiln_tf_flatten(c, c->in[0]), *given = kiln_tf_flatten(c, c->in[2]);
    kiln_value *weights = kiln_tf_filled(c, given->type.dtype, 1, ids->type.dims, 1);
    bool is_binary = int_attr(c, "binary_output", 0);
    if (!is_binary) {
        weights = kiln_emit_concat(c->b, (kiln_value *[]){given, weights}, 2, 0);
        weights = kiln_emit_slice(c->b, weights, 0, kiln_dim_of(0), ids->type.dims[0]);
    }
    kiln_value *counts = reduce_unsorted(c, KILN_REDUCE_SUM, weights, ids, c->in[1]);
    return is_binary ? WITH_SCALAR(MIN, counts, 1) : counts;
}

static kiln_value *dynamic_partition(kiln_tf_call *c) {
    kiln_value *rows = as_rows(c, c->in[0], c->in[1]->type.rank),
               *ids = kiln_tf_flatten(c, c->in[1]);
    if (!kiln_tf_reserve_outputs(c, int_attr(c, "num_partitions", 0))) return NULL;
    for (int i = 0; i < c->out_count; i++) {
        c->out[i] =
            kiln_emit_gather(c->b, rows, kiln_tf_true_positions(c, WITH_SCALAR(EQUAL, ids, i)), 0);
    }
    return c->out[0];
}

static kiln_value *dynamic_stitch(kiln_tf_call *c) {
    int count = c->count / 2;
    kiln_value **indices = c->in, **parts = c->in + count;
    for (int i = 0; i < count; i++) {
        parts[i] = as_rows(c, parts[i], indices[i]->type.rank);
        indices[i] = kiln_tf_flatten(c, indices[i]);
    }
    kiln_value *ids = kiln_emit_concat(c->b, indices, count, 0),
               *rows = kiln_emit_concat(c->b, parts, count, 0);
    return scatter_rows(c, KILN_REDUCE_NONE, rows, ids, count_of_ids(c, ids),
                        scalar_like(c, rows, 0));
}

static kiln_value *list_diff(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    if (!kiln_tf_has_rank(c, x, 1, 1) || !kiln_tf_has_rank(c, c->in[1], 1, 1) ||
        !kiln_tf_reserve_outputs(c, 2))
        return NULL;
    kiln_ints all, removed, kept = {0};
    kiln_value *positions;
    if (kiln_constant_ints(x, &all) && kiln_constant_ints(c->in[1], &removed)) {
        for (int i = 0; i < all.count; i++) {
            bool is_removed = false;
            for (int k = 0; k < removed.count; k++) is_removed |= all.at[i] == removed.at[k];
            if (!is_removed) kept.at[kept.count++] = i;
        }
        positions = kiln_emit_ints(c->b, kept.at, kept.count);
    } else {
        kiln_value *differs = BINARY(NOT_EQUAL, kiln_tf_place(c, x, 0, 2), c->in[1]);
        positions =
            kiln_tf_true_positions(c, kiln_tf_reduce(c, KILN_REDUCE_MIN, differs, 1, false));
    }
    c->out[1] = kiln_emit_cast(c->b, positions, kiln_tf_type(c, "out_idx", KILN_I32));
    return kiln_emit_gather(c->b, x, positions, 0);
}

static kiln_value *unique(kiln_tf_call *c) {
    if (!kiln_tf_has_rank(c, c->in[0], 1, 1) || !kiln_tf_reserve_outputs(c, 3)) return NULL;
    kiln_groups groups = kiln_emit_groups(c->b, c->in[0], false);
    kiln_dtype dtype = kiln_tf_type(c, "out_idx", KILN_I32);
    c->out[1] = kiln_emit_cast(c->b, groups.ids, dtype);
    c->out[2] = kiln_emit_cast(c->b, groups.sizes, dtype);
    return kiln_emit_gather(c->b, c->in[0], groups.firsts, 0);
}

const kiln_tf_rule kiln_tf_segment_rules[] = {
    {"SegmentSum", 2, sorted_segments, KILN_REDUCE_SUM},
    {"SegmentProd", 2, sorted_segments, KILN_REDUCE_PRODUCT},
    {"SegmentMean", 2, sorted_segments, KILN_REDUCE_MEAN},
    {"SegmentMin", 2, sorted_segments, KILN_REDUCE_MIN},
    {"SegmentMax", 2, sorted_segments, KILN_REDUCE_MAX},
    {"SparseSegmentSum", 3, sparse_segments, KILN_REDUCE_SUM},
    {"SparseSegmentMean", 3, sparse_segments, KILN_REDUCE_MEAN},
    {"UnsortedSegmentSum", 3, unsorted_segments, KILN_REDUCE_SUM},
    {"UnsortedSegmentProd", 3, unsorted_segments, KILN_REDUCE_PRODUCT},
    {"UnsortedSegmentMin", 3, unsorted_segments, KILN_REDUCE_MIN},
    {"UnsortedSegmentMax", 3, unsorted_segments, KILN_REDUCE_MAX},
    {"Bincount", 3, bincount, false},
    {"DenseBincount", 3, bincount, true},
    {"DynamicPartition", 2, dynamic_partition},
    {"DynamicStitch", 2, dynamic_stitch},
    {"ParallelDynamicStitch", 2, dynamic_stitch},
    {"ListDiff", 2, list_diff, .outputs = "out idx"},
    {"Unique", 1, unique, .outputs = "y idx"},
    {"UniqueWithCounts", 1, unique, .outputs = "y idx count"},
    {NULL},
};
