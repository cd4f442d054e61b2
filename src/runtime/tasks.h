/* The inside of a schedule. Private to src/runtime. */
#ifndef KILN_RUNTIME_TASKS_H
#define KILN_RUNTIME_TASKS_H

#include "runtime/roles.h"
#include "runtime/schedule.h"

/* A value that enters or leaves a segment. Its shape always does. */
typedef struct kiln_crossing {
    const kiln_value *value;
    bool has_data;
    bool is_key; /* Entering: a planned input, so that its elements choose the plan. */
    int output;  /* Leaving: the graph output that it is, or -1. */
} kiln_crossing;

typedef struct kiln_segment {
    size_t index;
    KILN_VEC(const kiln_node *) nodes; /* With the planned ones that the others need, in order. */
    KILN_VEC(kiln_crossing) entering, leaving;
} kiln_segment;

/* A segment, or one node that the runtime carries out itself. */
typedef struct kiln_task {
    const kiln_node *node;
    kiln_segment *segment;
    struct kiln_task_list *regions[2];
    KILN_VEC(uint32_t) releases; /* The registers whose data nothing after this task reads. */
} kiln_task;

/* A region's tasks. The last is its Yield, which fills the registers from `first_result` on. */
typedef struct kiln_task_list {
    KILN_VEC(kiln_task) tasks;
    uint32_t first_result;
} kiln_task_list;

struct kiln_schedule {
    kiln_arena arena;
    const kiln_graph *graph;
    const bool *wanted, *needs_input; /* By output and by input. NULL in a whole graph's. */
    uint8_t *roles;                   /* By node id. */
    uint32_t *register_of; /* By value id. 0 for a value that stays inside its segment. */
    uint32_t register_count;
    kiln_task_list *main;
    size_t segment_count;
    size_t most_inputs; /* Of any node. */
};

#endif
