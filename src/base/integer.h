/* Integer helpers. For sizes read from a file, use __builtin_add_overflow and its kin. */
#ifndef KILN_BASE_INTEGER_H
#define KILN_BASE_INTEGER_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

static inline int64_t kiln_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t kiln_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t kiln_ceil_div(int64_t a, int64_t b) {
    assert(b != 0);
    return a / b + (a % b != 0);
}

/* For b != 0, and not INT64_MIN / -1. */
static inline int64_t kiln_floor_div(int64_t a, int64_t b) {
    assert(b != 0);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline size_t kiln_round_up(size_t size, size_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

#endif
