/* Who computes each node of a graph: a kernel, the planner, or the runtime itself. */
#ifndef KILN_RUNTIME_ROLES_H
#define KILN_RUNTIME_ROLES_H

#include "ir/graph.h"

typedef enum kiln_role {
    KILN_ROLE_KERNEL = 0,  /* Part of a segment. */
    KILN_ROLE_PLANNED = 1, /* Small, and a function of shapes alone: each plan works it out. */
    /* As PLANNED, but the runtime needs the result too and so works it out on each run. */
    KILN_ROLE_PLANNED_AND_HOST = 2,
    KILN_ROLE_HOST = 3,   /* Control flow, lists, and the small arithmetic that steers them. */
    KILN_ROLE_SKIPPED = 4 /* None of the wanted outputs depends on it. */
} kiln_role;

/* Fills `out_roles`, which is zeroed and indexed by node id. */
KILN_MUST_USE kiln_error *kiln_assign_roles(const kiln_graph *graph, uint8_t *out_roles);

/* Skips what the `wanted` outputs do not need, and sets the entries of the inputs that they do. */
KILN_MUST_USE kiln_error *kiln_skip_unwanted(const kiln_graph *graph, const bool *wanted,
                                             uint8_t *roles, bool *out_needs_input);

static inline bool kiln_role_is_planned(kiln_role role) {
    return role == KILN_ROLE_PLANNED || role == KILN_ROLE_PLANNED_AND_HOST;
}

static inline bool kiln_is_planned_input(const kiln_node *node, int index) {
    return index < 32 && (node->op->planned_inputs >> index & 1);
}

static inline bool kiln_reads_only_shapes(const kiln_node *node) {
    return node->op->traits & KILN_TRAIT_SHAPES_ONLY;
}

#endif
