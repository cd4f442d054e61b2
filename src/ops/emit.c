#include "ops/emit.h"

#include <inttypes.h>

#include "ops/rules.h"

int kiln_emit_axis(kiln_builder *b, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    kiln_builder_fail(b, kiln_errorf(KILN_INVALID_MODEL,
                                     "axis %" PRId64 " is out of range for rank %d", axis, rank));
    return 0;
}

/* False if the builder has failed, through `error` or before. */
static bool carries_on(kiln_builder *b, kiln_error *error) {
    if (error) kiln_builder_fail(b, error);
    return !b->error;
}

static kiln_value *stand_in(kiln_builder *b) {
    return kiln_builder_fail(b, NULL);
}

kiln_value *kiln_emit_unary(kiln_builder *b, kiln_fn fn, kiln_value *x) {
    return KILN_EMIT(b, &kiln_op_elementwise, &(kiln_elementwise_attrs){fn}, x);
}

kiln_value *kiln_emit_binary(kiln_builder *b, kiln_fn fn, kiln_value *x, kiln_value *y) {
    return KILN_EMIT(b, &kiln_op_elementwise, &(kiln_elementwise_attrs){fn}, x, y);
}

kiln_value *kiln_emit_with_scalar(kiln_builder *b, kiln_fn fn, kiln_value *x, double y) {
    return kiln_emit_binary(b, fn, x, kiln_emit_scalar(b, x->type.dtype, y));
}

kiln_value *kiln_emit_select(kiln_builder *b, kiln_value *condition, kiln_value *x, kiln_value *y) {
    return KILN_EMIT(b, &kiln_op_elementwise, &(kiln_elementwise_attrs){KILN_FN_SELECT}, condition,
                     x, y);
}

kiln_value *kiln_emit_clamp(kiln_builder *b, kiln_value *x, double low, double high) {
    kiln_value *least = kiln_emit_scalar(b, x->type.dtype, low);
    kiln_value *most = kiln_emit_scalar(b, x->type.dtype, high);
    return KILN_EMIT(b, &kiln_op_elementwise, &(kiln_elementwise_attrs){KILN_FN_CLAMP}, x, least,
                     most);
}

kiln_value *kiln_emit_cast(kiln_builder *b, kiln_value *x, kiln_dtype to) {
    const kiln_elementwise_attrs attrs = {KILN_FN_CAST, to};
    return x->type.dtype == to ? x : KILN_EMIT(b, &kiln_op_elementwise, &attrs, x);
}

kiln_value *kiln_emit_transpose(kiln_builder *b, kiln_value *x, const kiln_ints *perm) {
    kiln_transpose_attrs attrs = {{.count = perm->count}};
    bool moves = perm->count != x->type.rank;
    for (int i = 0; i < perm->count; i++) {
        attrs.perm.at[i] = kiln_emit_axis(b, perm->at[i], perm->count);
        moves |= attrs.perm.at[i] != i;
    }
    return moves ? KILN_EMIT(b, &kiln_op_transpose, &attrs, x) : x;
}

kiln_value *kiln_emit_move_axis(kiln_builder *b, kiln_value *x, int from, int to) {
    kiln_ints perm = {.count = x->type.rank};
    from = kiln_emit_axis(b, from, perm.count);
    to = kiln_emit_axis(b, to, perm.count);
    if (b->error) return stand_in(b);
    for (int i = 0; i < perm.count; i++) {
        int among_others = i - (i > to);
        perm.at[i] = i == to ? from : among_others + (among_others >= from);
    }
    return kiln_emit_transpose(b, x, &perm);
}

kiln_value *kiln_emit_reshape(kiln_builder *b, kiln_value *x, const kiln_dim *dims, int rank) {
    bool is_same = rank == x->type.rank && !x->type.is_list;
    for (int i = 0; is_same && i < rank; i++) is_same = kiln_dim_equal(dims[i], x->type.dims[i]);
    return is_same ? x : KILN_EMIT(b, &kiln_op_reshape, NULL, x, kiln_emit_dims(b, dims, rank));
}

kiln_value *kiln_emit_expand(kiln_builder *b, kiln_value *x, const kiln_dim *dims, int rank) {
    int missing = x->type.rank - rank;
    bool is_same = missing >= 0 && !x->type.is_list;
    for (int i = 0; is_same && i < rank; i++) {
        is_same = kiln_dim_is(dims[i], 1) || kiln_dim_equal(dims[i], x->type.dims[missing + i]);
    }
    return is_same ? x : KILN_EMIT(b, &kiln_op_expand, NULL, x, kiln_emit_dims(b, dims, rank));
}

kiln_value *kiln_emit_splice_dims(kiln_builder *b, kiln_value *x, int first, int count,
                                  const kiln_dim *dims, int new_count) {
    const kiln_type *type = &x->type;
    if (b->error) return stand_in(b);
    if (type->is_list || first < 0 || first + count > type->rank) {
        return kiln_builder_fail(
            b, kiln_errorf(KILN_INVALID_MODEL, "%s has too few axes", kiln_type_label(type).text));
    }
    kiln_type result = kiln_tensor_type(type->dtype, type->dims, first);
    int rest = first + count;
    if (!carries_on(b, kiln_type_append(&result, dims, new_count)) ||
        !carries_on(b, kiln_type_append(&result, type->dims + rest, type->rank - rest))) {
        return stand_in(b);
    }
    return kiln_emit_reshape(b, x, result.dims, result.rank);
}

kiln_value *kiln_emit_unsqueeze(kiln_builder *b, kiln_value *x, int axis) {
    const kiln_dim one = kiln_dim_of(1);
    return kiln_emit_splice_dims(b, x, kiln_emit_axis(b, axis, x->type.rank + 1), 0, &one, 1);
}

kiln_value *kiln_emit_squeeze(kiln_builder *b, kiln_value *x, int axis) {
    axis = kiln_emit_axis(b, axis, x->type.rank);
    if (!b->error && kiln_dim_differ(x->type.dims[axis], kiln_dim_of(1))) {
        return kiln_builder_fail(
            b, kiln_errorf(KILN_INVALID_MODEL, "axis %d of %s cannot be removed: its size is not 1",
                           axis, kiln_type_label(&x->type).text));
    }
    return kiln_emit_splice_dims(b, x, axis, 1, NULL, 0);
}

kiln_value *kiln_emit_concat(kiln_builder *b, kiln_value *const *parts, int count, int axis) {
    if (count < 1) {
        return kiln_builder_fail(b, kiln_errorf(KILN_INVALID_MODEL, "there is nothing to join"));
    }
    const kiln_axis_attrs attrs = {kiln_emit_axis(b, axis, parts[0]->type.rank)};
    return count == 1 ? parts[0] : kiln_emit(b, &kiln_op_concat, &attrs, parts, count);
}

static kiln_value *emit_slice_to(kiln_builder *b, kiln_value *x, int axis, kiln_dim start,
                                 kiln_value *ends) {
    const kiln_slice_attrs attrs = {{1, {kiln_emit_axis(b, axis, x->type.rank)}}};
    kiln_value *starts = kiln_emit_dims(b, &start, 1);
    return KILN_EMIT(b, &kiln_op_slice, &attrs, x, starts, ends,
                     kiln_emit_ints(b, (const int64_t[]){1}, 1));
}

kiln_value *kiln_emit_slice(kiln_builder *b, kiln_value *x, int axis, kiln_dim start,
                            kiln_dim end) {
    axis = kiln_emit_axis(b, axis, x->type.rank);
    if (!b->error && kiln_dim_is(start, 0) && kiln_dim_equal(end, x->type.dims[axis])) return x;
    return emit_slice_to(b, x, axis, start, kiln_emit_dims(b, &end, 1));
}

kiln_value *kiln_emit_take_first(kiln_builder *b, kiln_value *x, int axis, kiln_value *count) {
    const kiln_dim one = kiln_dim_of(1);
    if (count->type.dtype != KILN_I32) count = kiln_emit_cast(b, count, KILN_I64);
    return emit_slice_to(b, x, axis, kiln_dim_of(0), kiln_emit_reshape(b, count, &one, 1));
}

kiln_value *kiln_emit_gather(kiln_builder *b, kiln_value *x, kiln_value *indices, int axis) {
    const kiln_gather_attrs attrs = {.axis = kiln_emit_axis(b, axis, x->type.rank)};
    return KILN_EMIT(b, &kiln_op_gather, &attrs, x, indices);
}

kiln_value *kiln_emit_reduce(kiln_builder *b, kiln_reduction reduction, kiln_value *x,
                             const kiln_ints *axes, bool keep_dims) {
    unsigned reduced = 0;
    for (int i = 0; i < axes->count; i++) {
        reduced |= 1u << kiln_emit_axis(b, axes->at[i], x->type.rank);
    }
    if (!reduced) return x;
    kiln_reduce_attrs attrs = {reduction};
    kiln_type rest = {0};
    for (int axis = 0; axis < x->type.rank; axis++) {
        if (reduced >> axis & 1) {
            attrs.axes.at[attrs.axes.count++] = axis;
        } else {
            rest.dims[rest.rank++] = x->type.dims[axis];
        }
    }
    kiln_value *result = KILN_EMIT(b, &kiln_op_reduce, &attrs, x);
    return keep_dims ? result : kiln_emit_reshape(b, result, rest.dims, rest.rank);
}

kiln_value *kiln_emit_matmul(kiln_builder *b, kiln_value *x, kiln_value *y) {
    bool x_is_vector = x->type.rank == 1, y_is_vector = y->type.rank == 1;
    if (x_is_vector) x = kiln_emit_unsqueeze(b, x, 0);
    if (y_is_vector) y = kiln_emit_unsqueeze(b, y, 1);
    kiln_dtype dtype = x->type.dtype;
    /* Products and sums wrap alike in every width, so other integers can compute in int64. */
    if (kiln_is_integer(dtype) && dtype != KILN_I32 && y->type.dtype == dtype) {
        x = kiln_emit_cast(b, x, KILN_I64);
        y = kiln_emit_cast(b, y, KILN_I64);
    }
    kiln_value *product = kiln_emit_cast(b, KILN_EMIT(b, &kiln_op_matmul, NULL, x, y), dtype);
    if (x_is_vector) product = kiln_emit_squeeze(b, product, -2);
    return y_is_vector ? kiln_emit_squeeze(b, product, -1) : product;
}

static bool is_always(const kiln_value *value, double number) {
    double found;
    return kiln_constant_scalar(value, &found) && found == number;
}

kiln_value *kiln_emit_range(kiln_builder *b, kiln_value *start, kiln_value *limit,
                            kiln_value *step) {
    if (is_always(step, 0)) {
        return kiln_builder_fail(b, kiln_errorf(KILN_INVALID_MODEL, "a range's step cannot be 0"));
    }
    kiln_dtype dtype = start->type.dtype;
    kiln_dtype wide = !kiln_is_float(dtype) ? KILN_I64 : dtype == KILN_F64 ? dtype : KILN_F32;
    start = kiln_emit_cast(b, kiln_emit_reshape(b, start, NULL, 0), wide);
    limit = kiln_emit_cast(b, kiln_emit_reshape(b, limit, NULL, 0), wide);
    step = kiln_emit_cast(b, kiln_emit_reshape(b, step, NULL, 0), wide);
    /* ceil(x) = -floor(-x) */
    kiln_value *count = limit;
    if (kiln_is_float(dtype) || !is_always(start, 0) || !is_always(step, 1)) {
        count = kiln_emit_binary(b, KILN_FN_SUB, start, limit);
        count =
            kiln_emit_unary(b, KILN_FN_NEG, kiln_emit_binary(b, KILN_FN_FLOOR_DIV, count, step));
    }
    kiln_value *range = KILN_EMIT(b, &kiln_op_iota, NULL, kiln_emit_cast(b, count, KILN_I64));
    range = kiln_emit_cast(b, range, wide);
    if (!is_always(step, 1)) range = kiln_emit_binary(b, KILN_FN_MUL, range, step);
    if (!is_always(start, 0)) range = kiln_emit_binary(b, KILN_FN_ADD, range, start);
    return kiln_emit_cast(b, range, dtype);
}

/* Stretches `axis`, whose size is 1, to the size that the vector `times` holds. */
static kiln_value *emit_stretch(kiln_builder *b, kiln_value *x, int axis, kiln_value *times) {
    if (b->error) return stand_in(b);
    int64_t ones[KILN_MAX_RANK];
    for (int i = 0; i < KILN_MAX_RANK; i++) ones[i] = 1;
    kiln_value *parts[] = {times, kiln_emit_ints(b, ones, x->type.rank - axis - 1)};
    return KILN_EMIT(b, &kiln_op_expand, NULL, x, kiln_emit_concat(b, parts, 2, 0));
}

kiln_value *kiln_emit_tile(kiln_builder *b, kiln_value *x, kiln_value *repeats) {
    kiln_dim known[KILN_MAX_RANK];
    int rank = x->type.rank;
    repeats = kiln_emit_cast(b, repeats, KILN_I64);
    if (!carries_on(b, kiln_infer_exactly(&repeats->type, "the repeats", rank, known))) {
        return stand_in(b);
    }
    for (int axis = rank; !b->error && axis-- > 0;) {
        if (kiln_dim_is(known[axis], 1)) continue;
        kiln_value *times =
            kiln_emit_slice(b, repeats, 0, kiln_dim_of(axis), kiln_dim_of(axis + 1));
        if (kiln_dim_is(x->type.dims[axis], 1)) {
            x = emit_stretch(b, x, axis, times);
            continue;
        }
        x = emit_stretch(b, kiln_emit_unsqueeze(b, x, axis), axis, times);
        kiln_dim size = kiln_dim_product(x->type.dims + axis, 2);
        x = kiln_emit_splice_dims(b, x, axis, 2, &size, 1);
    }
    return x;
}

kiln_value *kiln_emit_argwhere(kiln_builder *b, kiln_value *x) {
    kiln_value *found[2];
    kiln_emit_node(b, &kiln_op_non_zero, NULL, &x, 1, found);
    return kiln_emit_take_first(b, found[0], 0, found[1]);
}

kiln_fn kiln_fn_of(const kiln_node *node) {
    if (!node || node->op->id != KILN_OP_ELEMENTWISE) return KILN_FN_COUNT;
    return ((const kiln_elementwise_attrs *)node->attrs)->fn;
}

kiln_node *kiln_producer_if_fn(const kiln_value *value, kiln_fn fn) {
    return value && kiln_fn_of(value->producer) == fn ? value->producer : NULL;
}

bool kiln_loop_runs_every_trip(const kiln_node *loop) {
    return loop->inputs[0] && (!loop->inputs[1] || is_always(loop->inputs[1], 1)) &&
           is_always(loop->regions[0]->last->inputs[0], 1);
}
