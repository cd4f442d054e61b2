/* What is known about a value. */
#ifndef KILN_IR_TYPE_H
#define KILN_IR_TYPE_H

#include "ir/dim.h"

/* Tensors up to this many elements count as small: the integer ones have their contents tracked,
 * and any may be an operand that must be known when a run is planned. */
enum { KILN_SMALL_COUNT = 64 };
/* The rank of a list to which nothing has been written yet. */
enum { KILN_RANK_UNSET = -1 };

/* A tensor's rank is always known, and none of its dims is unknown: where a shape rule says so,
 * the value gets a symbol of its own. For a list the fields describe every element, and an unknown
 * dim is one in which elements may differ. */
typedef struct kiln_type {
    kiln_dtype dtype;
    bool is_list;
    int rank;
    kiln_dim dims[KILN_MAX_RANK];
    /* The elements of a small int32, int64 or bool tensor, some of which may be unknown.
     * NULL if none is known. */
    const kiln_dim *contents;
} kiln_type;

kiln_type kiln_type_of(kiln_dtype dtype, const kiln_shape *shape);
/* True, with the shape, for a tensor whose dims are all constant. `out_shape` may be NULL. */
bool kiln_type_is_static(const kiln_type *type, kiln_shape *out_shape);
/* The number of elements if the type is static, else -1. */
int64_t kiln_type_count(const kiln_type *type);
bool kiln_type_is_small(const kiln_type *type);
/* True for the types that may have `contents`. */
bool kiln_type_tracks_contents(const kiln_type *type);
/* Element `index` of `contents`, or unknown. */
kiln_dim kiln_type_element(const kiln_type *type, int64_t index);
/* True if the ranks match and every dim is provably equal. */
bool kiln_type_same_shape(const kiln_type *a, const kiln_type *b);
/* What `a` and `b` have in common: dims that are not provably equal become unknown. Fails if their
 * kinds, element types or ranks differ. */
KILN_MUST_USE kiln_error *kiln_type_join(const kiln_type *a, const kiln_type *b, kiln_type *out);
/* Fails if a constant dim is negative, or if together they are too large. */
KILN_MUST_USE kiln_error *kiln_type_check_sizes(const kiln_type *type);
/* Such as "float32[batch,3,224,224]". */
kiln_label kiln_type_label(const kiln_type *type);

#endif
