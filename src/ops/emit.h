/* Shorthands for emitting core operators. Axes may be negative here, and are checked. */
#ifndef KILN_OPS_EMIT_H
#define KILN_OPS_EMIT_H

#include "ir/builder.h"
#include "ops/ops.h"

/* `axis` in 0..rank-1. Out of range, it fails the builder and gives 0. */
int kiln_emit_axis(kiln_builder *b, int64_t axis, int rank);

kiln_value *kiln_emit_unary(kiln_builder *b, kiln_fn fn, kiln_value *x);
kiln_value *kiln_emit_binary(kiln_builder *b, kiln_fn fn, kiln_value *x, kiln_value *y);
/* `y` becomes a scalar of x's dtype. */
kiln_value *kiln_emit_with_scalar(kiln_builder *b, kiln_fn fn, kiln_value *x, double y);
kiln_value *kiln_emit_select(kiln_builder *b, kiln_value *condition, kiln_value *x, kiln_value *y);
kiln_value *kiln_emit_clamp(kiln_builder *b, kiln_value *x, double low, double high);
/* These return `x` itself when there is nothing to do. */
kiln_value *kiln_emit_cast(kiln_builder *b, kiln_value *x, kiln_dtype to);
kiln_value *kiln_emit_transpose(kiln_builder *b, kiln_value *x, const kiln_ints *perm);
kiln_value *kiln_emit_move_axis(kiln_builder *b, kiln_value *x, int from, int to);
kiln_value *kiln_emit_reshape(kiln_builder *b, kiln_value *x, const kiln_dim *dims, int rank);
kiln_value *kiln_emit_expand(kiln_builder *b, kiln_value *x, const kiln_dim *dims, int rank);

/* Reshapes the `count` axes from `first` on, which is not negative, into `new_count` axes. */
kiln_value *kiln_emit_splice_dims(kiln_builder *b, kiln_value *x, int first, int count,
                                  const kiln_dim *dims, int new_count);
kiln_value *kiln_emit_unsqueeze(kiln_builder *b, kiln_value *x, int axis);
kiln_value *kiln_emit_squeeze(kiln_builder *b, kiln_value *x, int axis);
kiln_value *kiln_emit_concat(kiln_builder *b, kiln_value *const *parts, int count, int axis);
/* x[start:end] along one axis. */
kiln_value *kiln_emit_slice(kiln_builder *b, kiln_value *x, int axis, kiln_dim start, kiln_dim end);
/* x[:count] along one axis, where `count` is an integer tensor with one element. */
kiln_value *kiln_emit_take_first(kiln_builder *b, kiln_value *x, int axis, kiln_value *count);
kiln_value *kiln_emit_gather(kiln_builder *b, kiln_value *x, kiln_value *indices, int axis);
/* `axes` may be in any order and repeat. With none, it returns `x`. */
kiln_value *kiln_emit_reduce(kiln_builder *b, kiln_reduction reduction, kiln_value *x,
                             const kiln_ints *axes, bool keep_dims);
/* As numpy.matmul, vectors included. */
kiln_value *kiln_emit_matmul(kiln_builder *b, kiln_value *x, kiln_value *y);
/* As numpy.arange, from three scalars of one dtype. */
kiln_value *kiln_emit_range(kiln_builder *b, kiln_value *start, kiln_value *limit,
                            kiln_value *step);
/* As numpy.tile; `repeats` is an integer vector with one element for each axis. */
kiln_value *kiln_emit_tile(kiln_builder *b, kiln_value *x, kiln_value *repeats);
/* As numpy.einsum, with "..." and implicit outputs. */
kiln_value *kiln_emit_einsum(kiln_builder *b, const char *equation, kiln_value *const *operands,
                             int count);
/* As numpy.argwhere: int64[found, rank]. */
kiln_value *kiln_emit_argwhere(kiln_builder *b, kiln_value *x);

/* An Elementwise node's function. KILN_FN_COUNT for any other node, and for NULL. */
kiln_fn kiln_fn_of(const kiln_node *node);
/* The Elementwise node that computes `value` with `fn`, or NULL. Accepts NULL. */
kiln_node *kiln_producer_if_fn(const kiln_value *value, kiln_fn fn);
/* True for a Loop that has a trip limit and no condition that could end it sooner. */
bool kiln_loop_runs_every_trip(const kiln_node *loop);

#endif
