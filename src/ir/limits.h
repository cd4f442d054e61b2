/* What a model may ask of a build. A small file can multiply its nodes with nested functions, and
 * its bytes with a sparse tensor, without bound. docs/limits.md lists them all. */
#ifndef KILN_IR_LIMITS_H
#define KILN_IR_LIMITS_H

#include <stdint.h>

#include "base/error.h"

/* The most that `nesting` can be raised to, and so the most that an engine file may have. */
enum { KILN_MOST_NESTING = 256 };

/* Zero is each one's default. */
typedef struct kiln_limits {
    uint64_t folded;
    int32_t nodes, nesting;
} kiln_limits;

/* Each of these fails with the flag that raises its limit. */
KILN_MUST_USE kiln_error *kiln_check_node_count(const kiln_limits *limits, size_t count);
/* A model's node becomes several, one such as Split as many as an attribute says, and one inside
 * or behind control flow is imported repeatedly. `made` counts those that were dropped again too.
 */
KILN_MUST_USE kiln_error *kiln_check_growth(const kiln_limits *limits, size_t model_nodes,
                                            size_t made);
KILN_MUST_USE kiln_error *kiln_check_nesting(const kiln_limits *limits, int depth);
KILN_MUST_USE kiln_error *kiln_check_folded(const kiln_limits *limits, uint64_t bytes);

uint64_t kiln_folded_limit(const kiln_limits *limits);
/* For a tensor whose rank is above KILN_MAX_RANK. */
KILN_MUST_USE KILN_NEVER_NULL kiln_error *kiln_too_many_axes(void);

#endif
