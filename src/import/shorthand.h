/* Short names for what rules emit most, so that an expansion reads like its formula. */
#ifndef KILN_IMPORT_SHORTHAND_H
#define KILN_IMPORT_SHORTHAND_H

#include "ops/emit.h"

static inline int rank_of(const kiln_value *x) {
    return x->type.rank;
}

/* A negative axis counts from the end. One that is out of range gives 1. */
static inline kiln_dim dim_at(const kiln_value *x, int axis) {
    if (axis < 0) axis += rank_of(x);
    return axis >= 0 && axis < rank_of(x) ? x->type.dims[axis] : kiln_dim_of(1);
}

/* The product of the sizes of axes begin..end-1. */
static inline kiln_dim dims_between(const kiln_value *x, int begin, int end) {
    kiln_dim product = kiln_dim_of(1);
    for (int axis = begin; axis < end; axis++) product = kiln_dim_mul(product, dim_at(x, axis));
    return product;
}

static inline kiln_ints axes_between(int begin, int end) {
    kiln_ints axes = {0};
    for (int axis = begin; axis < end; axis++) axes.at[axes.count++] = axis;
    return axes;
}

#define KILN_LENGTH_OF(type, ...) (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define RESHAPE(b, x, ...)                                                                         \
    kiln_emit_reshape((b), (x), (kiln_dim[]){__VA_ARGS__}, KILN_LENGTH_OF(kiln_dim, __VA_ARGS__))
#define EXPAND(b, x, ...)                                                                          \
    kiln_emit_expand((b), (x), (kiln_dim[]){__VA_ARGS__}, KILN_LENGTH_OF(kiln_dim, __VA_ARGS__))
#define TRANSPOSE(b, x, ...)                                                                       \
    kiln_emit_transpose((b), (x), &(kiln_ints){KILN_LENGTH_OF(int, __VA_ARGS__), {__VA_ARGS__}})
#define CONCAT(b, axis, ...)                                                                       \
    kiln_emit_concat((b), (kiln_value *[]){__VA_ARGS__},                                           \
                     KILN_LENGTH_OF(kiln_value *, __VA_ARGS__), (axis))

#define KILN_SHORTHAND(name, fn)                                                                   \
    static inline kiln_value *name(kiln_builder *b, kiln_value *x, kiln_value *y) {                \
        return kiln_emit_binary(b, KILN_FN_##fn, x, y);                                            \
    }                                                                                              \
    static inline kiln_value *name##_scalar(kiln_builder *b, kiln_value *x, double y) {            \
        return kiln_emit_with_scalar(b, KILN_FN_##fn, x, y);                                       \
    }
KILN_SHORTHAND(add, ADD)
KILN_SHORTHAND(sub, SUB)
KILN_SHORTHAND(mul, MUL)
KILN_SHORTHAND(divide, DIV)
KILN_SHORTHAND(modulo, MOD)
KILN_SHORTHAND(minimum, MIN)
KILN_SHORTHAND(maximum, MAX)
KILN_SHORTHAND(equal, EQUAL)
KILN_SHORTHAND(less, LESS)
KILN_SHORTHAND(at_most, LESS_EQUAL)
KILN_SHORTHAND(both, AND)

/* A scalar of x's dtype. */
static inline kiln_value *scalar_like(kiln_builder *b, const kiln_value *x, double value) {
    return kiln_emit_scalar(b, x->type.dtype, value);
}

static inline kiln_value *cast_like(kiln_builder *b, kiln_value *x, const kiln_value *model) {
    return kiln_emit_cast(b, x, model->type.dtype);
}

static inline kiln_value *as_int64(kiln_builder *b, kiln_value *x) {
    return kiln_emit_cast(b, x, KILN_I64);
}

static inline kiln_value *as_float32(kiln_builder *b, kiln_value *x) {
    return kiln_emit_cast(b, x, KILN_F32);
}

/* As a float of at least 32 bits, for formulas with several steps. */
static inline kiln_value *widened(kiln_builder *b, kiln_value *x) {
    return x->type.dtype == KILN_F64 ? x : as_float32(b, x);
}

/* `x` where `condition` holds, else `other`. */
static inline kiln_value *where(kiln_builder *b, kiln_value *condition, kiln_value *x,
                                double other) {
    return kiln_emit_select(b, condition, x, scalar_like(b, x, other));
}

/* Leaves out a factor of 1. */
static inline kiln_value *scaled(kiln_builder *b, kiln_value *x, double factor) {
    return factor == 1 ? x : mul_scalar(b, x, factor);
}

/* Accepts a NULL `y`. */
static inline kiln_value *add_optional(kiln_builder *b, kiln_value *x, kiln_value *y) {
    return y ? add(b, x, y) : x;
}

static inline kiln_value *as_scalar(kiln_builder *b, kiln_value *x) {
    return kiln_emit_reshape(b, x, x->type.dims, 0);
}

static inline kiln_value *flatten(kiln_builder *b, kiln_value *x) {
    return RESHAPE(b, x, dims_between(x, 0, rank_of(x)));
}

static inline kiln_value *reshape_like(kiln_builder *b, kiln_value *x, const kiln_value *model) {
    return kiln_emit_reshape(b, x, model->type.dims, rank_of(model));
}

static inline kiln_value *expand_like(kiln_builder *b, kiln_value *x, const kiln_value *model) {
    return kiln_emit_expand(b, x, model->type.dims, rank_of(model));
}

/* A vector, shaped so that it broadcasts along `axis` of a tensor of rank `rank`. */
static inline kiln_value *along_axis(kiln_builder *b, kiln_value *x, int axis, int rank) {
    kiln_dim dims[KILN_MAX_RANK] = {dims_between(x, 0, rank_of(x))};
    int count = 1;
    while (count < rank - axis && count < KILN_MAX_RANK) dims[count++] = kiln_dim_of(1);
    return kiln_emit_reshape(b, x, dims, count);
}

static inline kiln_value *iota_of(kiln_builder *b, kiln_value *count) {
    return KILN_EMIT(b, &kiln_op_iota, NULL, as_scalar(b, as_int64(b, count)));
}

static inline kiln_value *iota(kiln_builder *b, kiln_dim count) {
    return iota_of(b, kiln_emit_dim(b, count));
}

/* x[index] along `axis`, which is dropped. */
static inline kiln_value *element(kiln_builder *b, kiln_value *x, int axis, int64_t index) {
    return kiln_emit_gather(b, x, kiln_emit_int(b, index), axis);
}

/* Part `index` of those of `size` that `axis` is divided into. */
static inline kiln_value *chunk(kiln_builder *b, kiln_value *x, int axis, int64_t index,
                                kiln_dim size) {
    kiln_dim start = kiln_dim_mul(size, kiln_dim_of(index));
    return kiln_emit_slice(b, x, axis, start, kiln_dim_add(start, size));
}

static inline kiln_value *reduce_axis(kiln_builder *b, kiln_reduction reduction, kiln_value *x,
                                      int axis, bool keep_dims) {
    return kiln_emit_reduce(b, reduction, x, &(kiln_ints){1, {axis}}, keep_dims);
}

static inline kiln_value *running_sum(kiln_builder *b, kiln_value *x, int axis, bool exclusive) {
    kiln_cumulate_attrs attrs = {KILN_REDUCE_SUM, axis, exclusive, false};
    return KILN_EMIT(b, &kiln_op_cumulate, &attrs, x);
}

static inline kiln_value *true_positions(kiln_builder *b, kiln_value *vector) {
    return flatten(b, kiln_emit_argwhere(b, vector));
}

static inline kiln_value *gather_elements(kiln_builder *b, kiln_value *x, kiln_value *indices,
                                          int axis) {
    return KILN_EMIT(b, &kiln_op_gather_elements, &(kiln_axis_attrs){axis}, x, indices);
}

static inline kiln_value *scatter_elements(kiln_builder *b, kiln_value *x, kiln_value *indices,
                                           kiln_value *updates, int axis,
                                           kiln_reduction reduction) {
    kiln_scatter_attrs attrs = {axis, reduction};
    return KILN_EMIT(b, &kiln_op_scatter_elements, &attrs, x, indices, updates);
}

static inline kiln_value *channels_last(kiln_builder *b, kiln_value *x) {
    return kiln_emit_move_axis(b, x, 1, -1);
}

static inline kiln_value *channels_first(kiln_builder *b, kiln_value *x) {
    return kiln_emit_move_axis(b, x, -1, 1);
}

#endif
