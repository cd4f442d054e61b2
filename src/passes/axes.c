#include "passes/axes.h"

#include <string.h>

#include "ops/ops.h"

const kiln_ints *kiln_perm_of(const kiln_node *transpose) {
    return &((const kiln_transpose_attrs *)transpose->attrs)->perm;
}

kiln_ints kiln_perm_identity(int rank) {
    kiln_ints perm = {.count = rank};
    for (int i = 0; i < rank; i++) perm.at[i] = i;
    return perm;
}

kiln_ints kiln_perm_inverse(const kiln_ints *perm) {
    kiln_ints inverse = {.count = perm->count};
    for (int i = 0; i < perm->count; i++) inverse.at[perm->at[i]] = i;
    return inverse;
}

kiln_ints kiln_perm_then(const kiln_ints *first, const kiln_ints *second) {
    kiln_ints both = {.count = second->count};
    for (int i = 0; i < both.count; i++) both.at[i] = first->at[second->at[i]];
    return both;
}

bool kiln_perm_equal(const kiln_ints *a, const kiln_ints *b) {
    return a->count == b->count && memcmp(a->at, b->at, (size_t)a->count * sizeof(int64_t)) == 0;
}

bool kiln_perm_moves_data(const kiln_ints *perm, const kiln_type *type) {
    int64_t previous = -1;
    for (int i = 0; i < perm->count; i++) {
        if (kiln_dim_is(type->dims[perm->at[i]], 1)) continue;
        if (perm->at[i] < previous) return true;
        previous = perm->at[i];
    }
    return false;
}

kiln_type kiln_type_permuted(const kiln_type *type, const kiln_ints *perm) {
    kiln_type permuted = {.dtype = type->dtype, .rank = type->rank};
    for (int i = 0; i < type->rank; i++) permuted.dims[i] = type->dims[perm->at[i]];
    return permuted;
}

/* One side of a reshape, without its axes of size 1. Both sides are cut into the same number of
 * groups of neighbouring axes, such that a group holds the same elements on each. */
typedef struct side {
    int count;
    int axes[KILN_MAX_RANK];
    kiln_dim dims[KILN_MAX_RANK];
    int groups[KILN_MAX_RANK];
} side;

static bool read_side(const kiln_type *type, side *out) {
    *out = (side){0};
    for (int i = 0; i < type->rank; i++) {
        if (kiln_dim_is(type->dims[i], 0)) return false;
        if (kiln_dim_is(type->dims[i], 1)) continue;
        out->axes[out->count] = i;
        out->dims[out->count++] = type->dims[i];
    }
    return out->count > 0;
}

static bool can_cut(const side *a, int i, const side *b, int j) {
    return kiln_dim_equal(kiln_dim_product(a->dims, i), kiln_dim_product(b->dims, j)) ||
           kiln_dim_equal(kiln_dim_product(a->dims + i, a->count - i),
                          kiln_dim_product(b->dims + j, b->count - j));
}

static bool group_axes(const kiln_type *from, const kiln_type *to, side *a, side *b) {
    if (!read_side(from, a) || !read_side(to, b)) return false;
    int last_cut = 0;
    for (int i = 1; i < a->count; i++) {
        int j = last_cut + 1;
        while (j < b->count && !can_cut(a, i, b, j)) j++;
        a->groups[i] = a->groups[i - 1];
        if (j == b->count) continue;
        a->groups[i]++;
        for (int k = j; k < b->count; k++) b->groups[k] = a->groups[i];
        last_cut = j;
    }
    return true;
}

static int place_of(const side *s, int64_t axis) {
    for (int i = 0; i < s->count; i++) {
        if (s->axes[i] == axis) return i;
    }
    return -1;
}

static bool starts_group(const side *s, int place) {
    return place == 0 || place == s->count || s->groups[place] != s->groups[place - 1];
}

bool kiln_perm_through_reshape(const kiln_type *from, const kiln_ints *perm, const kiln_type *to,
                               kiln_ints *out_perm) {
    side a, b;
    if (!group_axes(from, to, &a, &b)) return false;
    *out_perm = kiln_perm_identity(to->rank);
    int filled = 0, previous = -1;
    for (int i = 0; i < perm->count; i++) {
        int place = place_of(&a, perm->at[i]);
        if (place < 0) continue;
        if (!starts_group(&a, place) && place != previous + 1) return false;
        previous = place;
        if (!starts_group(&a, place)) continue;
        for (int j = 0; j < b.count; j++) {
            if (b.groups[j] == a.groups[place]) out_perm->at[b.axes[filled++]] = b.axes[j];
        }
    }
    return true;
}

bool kiln_axis_through_reshape(const kiln_type *from, int axis, const kiln_type *to, int *out_begin,
                               int *out_end) {
    side a, b;
    if (!group_axes(from, to, &a, &b)) return false;
    int place = place_of(&a, axis);
    if (place < 0 || !starts_group(&a, place) || !starts_group(&a, place + 1)) return false;
    *out_begin = to->rank;
    *out_end = 0;
    for (int j = 0; j < b.count; j++) {
        if (b.groups[j] != a.groups[place]) continue;
        if (b.axes[j] < *out_begin) *out_begin = b.axes[j];
        *out_end = b.axes[j] + 1;
    }
    return true;
}
