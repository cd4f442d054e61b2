/* Small questions that many rules ask about values. */
#ifndef KILN_PASSES_MATCH_H
#define KILN_PASSES_MATCH_H

#include "ir/rewrite.h"
#include "ops/emit.h"

/* The operand of a binary node that is not `value`. */
kiln_value *kiln_other_operand(const kiln_node *node, const kiln_value *value);
/* The only user of `value` if it is in the same region, else NULL. */
kiln_node *kiln_next_in_chain(const kiln_value *value);

/* The tensor of which `value` is a view under another shape, or `value`. */
kiln_value *kiln_before_reshapes(kiln_value *value);

/* True for a constant of rank 0. Accepts NULL. */
bool kiln_is_scalar(const kiln_value *value, double *out);
bool kiln_is_scalar_equal(const kiln_value *value, double expected);
/* True for a constant with at least one element and no two that differ. Accepts NULL. */
bool kiln_is_uniform(const kiln_value *value, double *out);
/* True for a constant that only one node reads, so that changing it stores nothing twice. */
bool kiln_is_private_constant(const kiln_value *value);

/* True if all the operands of an Elementwise node after its first are constants of rank 0. */
bool kiln_has_only_scalar_operands(const kiln_node *node);

/* x, if `value` is x times a scalar or x divided by one; else NULL. */
kiln_value *kiln_unscaled(const kiln_value *value, double *out_factor);
/* x, if `value` is x plus a scalar; else NULL. */
kiln_value *kiln_unshifted(const kiln_value *value, double *out_term);

/* True if broadcasting `part` against `whole` provably gives the shape of `whole`. */
bool kiln_broadcasts_into(const kiln_type *part, const kiln_type *whole);
/* The only axis along which `part` may vary when it is broadcast to `rank` axes. KILN_NO_AXIS if
 * there is none, and KILN_SEVERAL_AXES if there are more. */
enum { KILN_NO_AXIS = -1, KILN_SEVERAL_AXES = -2 };
int kiln_varying_axis(const kiln_type *part, int rank);
kiln_dim kiln_element_count(const kiln_value *value);
/* `dim` if every open size were `size`. Unknown if that overflows or divides by zero. */
kiln_dim kiln_dim_assuming(kiln_dim dim, int64_t size);
/* The product of such sizes, each at least 1, for weighing tensors. */
double kiln_count_assuming(const kiln_dim *dims, int rank, int64_t size);
/* True if the shape of `value` can be computed before its producer runs. */
bool kiln_shape_is_foreseen(const kiln_value *value);

/* The range [begin, end) that a Slice takes from its only axis, with a step of 1. */
typedef struct kiln_range {
    int axis;
    int64_t begin, end;
} kiln_range;
/* False unless the node is such a Slice, of an axis of fixed size. Accepts NULL. */
bool kiln_slice_range(const kiln_node *node, kiln_range *out);

/* True for a Conv with a kernel of one cell, no stride and no padding. Accepts NULL. */
bool kiln_is_pointwise_conv(const kiln_node *node);

/* `value`, which was just emitted from constants, as a constant. */
kiln_value *kiln_emit_folded(kiln_builder *b, kiln_value *value);
/* `node` again, with `first` as input 0 and the given attributes. */
kiln_value *kiln_emit_like(kiln_builder *b, const kiln_node *node, const void *attrs,
                           kiln_value *first);
/* `x` in the shape of `model`. */
kiln_value *kiln_emit_reshape_like(kiln_builder *b, kiln_value *x, const kiln_value *model);
/* `x` with axes of size 1 in front, up to `rank`. */
kiln_value *kiln_emit_with_rank(kiln_builder *b, kiln_value *x, int rank);

/* Replaces the root's first output, unless `value` is NULL. */
KILN_MUST_USE kiln_error *kiln_replace_root(kiln_patch *patch, kiln_node *root, kiln_value *value);

#endif
