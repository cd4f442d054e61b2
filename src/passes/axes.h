/* Permutations of axes, and how they pass through a reshape. */
#ifndef KILN_PASSES_AXES_H
#define KILN_PASSES_AXES_H

#include "ir/graph.h"

/* A Transpose node's permutation. */
const kiln_ints *kiln_perm_of(const kiln_node *transpose);
kiln_ints kiln_perm_identity(int rank);
kiln_ints kiln_perm_inverse(const kiln_ints *perm);
/* The one permutation that does `first` and then `second`. */
kiln_ints kiln_perm_then(const kiln_ints *first, const kiln_ints *second);
bool kiln_perm_equal(const kiln_ints *a, const kiln_ints *b);
/* False if it moves only axes of size 1 past others, and so no element. */
bool kiln_perm_moves_data(const kiln_ints *perm, const kiln_type *type);
kiln_type kiln_type_permuted(const kiln_type *type, const kiln_ints *perm);

/* For two shapes of the same elements: finds the permutation of `to` that puts them in the order
 * in which `perm` puts those of `from`. False if there is none. */
bool kiln_perm_through_reshape(const kiln_type *from, const kiln_ints *perm, const kiln_type *to,
                               kiln_ints *out_perm);
/* For two shapes of the same elements: the axes [begin, end) of `to` into which `axis` of `from`,
 * whose size is not 1, is split. False if it is merged with another. */
bool kiln_axis_through_reshape(const kiln_type *from, int axis, const kiln_type *to, int *out_begin,
                               int *out_end);

#endif
