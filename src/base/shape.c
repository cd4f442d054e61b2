#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool kiln_shape_is_valid(const kiln_shape *shape) {
    if (shape->rank < 0 || shape->rank > KILN_MAX_RANK) return false;
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) {
        int64_t size = shape->dims[i];
        if (size < 0 || __builtin_mul_overflow(count, size ? size : 1, &count)) return false;
    }
    return count <= KILN_MAX_ELEMENTS;
}

bool kiln_shape_equal(const kiln_shape *a, const kiln_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]);
}

kiln_label kiln_shape_label(const kiln_shape *shape) {
    kiln_label label = {"["};
    for (int i = 0; i < shape->rank; i++) {
        if (i) kiln_label_printf(&label, ",");
        if (shape->dims[i] < 0) {
            kiln_label_printf(&label, "?");
        } else {
            kiln_label_printf(&label, "%" PRId64, shape->dims[i]);
        }
    }
    kiln_label_printf(&label, "]");
    return label;
}
