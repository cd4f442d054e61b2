/* Concrete shapes, and tensors in host memory. */
#ifndef KILN_BASE_SHAPE_H
#define KILN_BASE_SHAPE_H

#include "base/element.h"
#include "base/text.h"

enum { KILN_MAX_RANK = 12 };
/* No tensor has more elements, nor any axis a greater size. */
#define KILN_MAX_ELEMENTS ((int64_t)1 << 46)

typedef struct kiln_shape {
    int rank;
    int64_t dims[KILN_MAX_RANK];
} kiln_shape;

/* Axes, strides and the like. */
typedef struct kiln_ints {
    int count;
    int64_t at[KILN_MAX_RANK];
} kiln_ints;

/* The product of dims[begin..end), for a shape that kiln_shape_is_valid() accepts. */
static inline int64_t kiln_shape_product(const kiln_shape *shape, int begin, int end) {
    int64_t product = 1;
    for (int i = begin; i < end; i++) product *= shape->dims[i];
    return product;
}

static inline int64_t kiln_shape_count(const kiln_shape *shape) {
    return kiln_shape_product(shape, 0, shape->rank);
}

/* No size is negative, and the product of those that are not 0 is at most KILN_MAX_ELEMENTS. */
bool kiln_shape_is_valid(const kiln_shape *shape);
bool kiln_shape_equal(const kiln_shape *a, const kiln_shape *b);
/* Such as "[1,3,224,224]", with "?" for a negative size. */
kiln_label kiln_shape_label(const kiln_shape *shape);

/* A dense, row-major tensor that somebody else owns. KILN_DTYPE_NONE marks an absent operand. */
typedef struct kiln_view {
    kiln_dtype dtype;
    kiln_shape shape;
    void *data;
} kiln_view;

static inline size_t kiln_view_size(const kiln_view *view) {
    return (size_t)kiln_shape_count(&view->shape) * kiln_dtype_size(view->dtype);
}

#endif
