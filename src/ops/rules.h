/* What the shape rules and contents rules have in common. `what` names an operand in errors. */
#ifndef KILN_OPS_RULES_H
#define KILN_OPS_RULES_H

#include "ops/ops.h"

#define KILN_REQUIRE(condition, ...)                                                               \
    do {                                                                                           \
        if (!(condition)) return kiln_errorf(KILN_INVALID_MODEL, __VA_ARGS__);                     \
    } while (0)

#define KILN_ATTR_AXIS(type, field) KILN_ATTR_IN(INT, type, field, 0, KILN_MAX_RANK - 1)
#define KILN_ATTR_AXES(type, field) KILN_ATTR_IN(INTS, type, field, 0, KILN_MAX_RANK - 1)
#define KILN_ATTR_DTYPE(type, field) KILN_ATTR_IN(INT, type, field, 0, KILN_DTYPE_COUNT - 1)

/* The checks of one operand accept NULL, which is an absent one. */
kiln_error *kiln_expect_float(const kiln_type *type, const char *what);
kiln_error *kiln_expect_index(const kiln_type *type, const char *what); /* int32 or int64 */
kiln_error *kiln_expect_dtype(const kiln_type *type, kiln_dtype dtype, const char *what);
kiln_error *kiln_expect_rank(const kiln_type *type, int rank, const char *what);
/* The rank must match, and no size may provably differ. */
kiln_error *kiln_expect_dims(const kiln_type *type, const kiln_dim *dims, int rank,
                             const char *what);
/* `type` must broadcast to `target` without enlarging it. */
kiln_error *kiln_expect_broadcast_to(const kiln_type *type, const kiln_type *target,
                                     const char *what);
kiln_error *kiln_expect_axis(int64_t axis, const kiln_type *type);
/* In range and distinct. */
kiln_error *kiln_expect_axes(const kiln_ints *axes, const kiln_type *type, bool must_ascend);
/* Fails if `size` is provably negative or too great. */
kiln_error *kiln_expect_size(kiln_dim size, const char *what);

/* A planned input that is an integer scalar, or a vector of exactly `count` integers. */
kiln_error *kiln_infer_scalar(const kiln_type *input, const char *what, kiln_dim *out);
kiln_error *kiln_infer_exactly(const kiln_type *input, const char *what, int count, kiln_dim *out);

/* A tensor type with no contents. */
kiln_type kiln_tensor_type(kiln_dtype dtype, const kiln_dim *dims, int rank);
kiln_type kiln_type_like(const kiln_type *type, kiln_dtype dtype);
/* Appends axes to `type`. Fails beyond KILN_MAX_RANK. */
kiln_error *kiln_type_append(kiln_type *type, const kiln_dim *dims, int count);
/* Broadcasts `type`'s shape with `other`'s, as NumPy does. */
kiln_error *kiln_type_broadcast(kiln_type *type, const kiln_type *other);
/* True for a static type with at least one element. */
bool kiln_type_has_elements(const kiln_type *type);
/* The more telling of two sizes that every valid run makes equal. */
kiln_dim kiln_dim_either(kiln_dim a, kiln_dim b);

/* The contents rule of an operator that only moves the elements of the inputs in `moved` (a bit
 * for each), and needs no scratch memory. It runs `reference` on tags that stand for them. */
void kiln_contents_by_moving(const kiln_inference *in, kiln_error *(*reference)(const kiln_call *),
                             unsigned moved, kiln_dim *out);

#endif
