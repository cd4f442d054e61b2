/* A plan: one segment of a graph at one set of concrete shapes.
 *
 * A segment is a run of nodes whose shapes are all known when it starts. A graph with no control
 * flow and no data-dependent size is one segment. The runtime lists its steps and slots, the back
 * end selects kernels, the runtime places memory, and the plan is cached in its context. */
#ifndef KILN_RUNTIME_PLAN_H
#define KILN_RUNTIME_PLAN_H

#include "ir/graph.h"

typedef struct kiln_step kiln_step;

typedef enum kiln_storage {
    KILN_STORAGE_ARENA,    /* At `offset` in the context's arena. */
    KILN_STORAGE_EXTERNAL, /* Enters or leaves the segment; its address may change on each run. */
    KILN_STORAGE_CONSTANT, /* `constant`'s weight, in `constant`'s packing. */
    KILN_STORAGE_PLANNED,  /* Small, and computed when the plan was made: see `view.data`. */
    KILN_STORAGE_INSIDE    /* At `offset` in `parent`: a view, or a part of a Concat. */
} kiln_storage;

/* One tensor of a plan. Arena slots are aligned to 256 bytes, external ones only to their element
 * size. No slot may be read or written beyond its end. */
typedef struct kiln_slot {
    kiln_view view; /* `data` is host memory for constants and planned inputs; else NULL. */
    size_t size;
    kiln_storage storage;
    size_t offset;
    struct kiln_slot *parent;
    int external; /* Its index in kiln_bindings. */
    const kiln_value *constant;
    /* Elements from one run of the last axis to the next. 0 means dense, which it is unless the
     * back end called kiln_slot_embed(). */
    int64_t pitch;
    kiln_step *producer;       /* NULL for a view, and for what comes from outside the segment. */
    int use_count;             /* Steps' inputs, views of it, and leaving the segment, one each. */
    int first_step, last_step; /* Its lifetime, set by placement. -1: it needs no memory. */
    bool is_per_round;         /* See kiln_step's `loop_first`. */
} kiln_slot;

/* One node to compute. Views, Dims, planned arithmetic and nodes whose outputs are all empty have
 * no step. Inputs may be empty. */
struct kiln_step {
    const kiln_node *node;
    kiln_slot **inputs; /* As the node's: NULL for an absent one. */
    kiln_slot **outputs;
    int index; /* In the plan's steps. */
    /* The rest is for the back end to set in `select`. */
    void *kernel;
    const char *kernel_name; /* For profiles. Lives as long as the plan. */
    size_t scratch_size;
    /* A later step, not itself merged, whose kernel does this one's work too. Inputs and outputs
     * then count as that step's, and an output that only the same kernel reads gets no memory. */
    kiln_step *merged_into;
    /* Set if `execute` goes round these steps several times. A slot that they touch then lives
     * through all of them, unless the back end sets its `is_per_round`. */
    const kiln_step *loop_first, *loop_last;
    size_t scratch_offset; /* In the arena; set by placement. */
    double seconds;        /* Set by a timed `execute`, unless the step is merged. */
};

typedef struct kiln_plan {
    kiln_arena memory; /* Lives as long as the plan. The back end may allocate from it. */
    KILN_VEC(kiln_step *) steps;
    KILN_VEC(kiln_slot *) slots;
    int external_count;
    size_t arena_size;  /* Set by placement. */
    bool is_tuning;     /* Made during a build, for shapes that are worth timing kernels on. */
    bool keeps_results; /* For an observer: no result may take the place of another. */
    /* For the back end to set in `select`. */
    void *state;
    int reuse_delay; /* Steps for which freed memory stays unused, so that kernels can overlap. */
    size_t session_scratch; /* What `execute` needs beside the arena; counts against the limit. */
} kiln_plan;

/* Where a plan's memory is, on the back end's device, for one run. */
typedef struct kiln_bindings {
    char *arena;
    void *const *externals;
    bool is_timed; /* `execute` times each step by itself, and waits for the last. */
} kiln_bindings;

/* The slot that holds `slot`'s bytes, and their offset in it. `out_offset` may be NULL. */
kiln_slot *kiln_slot_root(const kiln_slot *slot, size_t *out_offset);

/* The address of a slot whose root is in the arena or external. For a constant or planned root it
 * is the host address; a back end with its own memory keeps copies of those. */
void *kiln_slot_address(const kiln_slot *slot, const kiln_bindings *bindings);

/* Puts the arena slot `part` at `offset` bytes into `whole`, with the given pitch, so that a Concat
 * or a Slice needs no copy. The back end must know that every kernel that touches `part` honours
 * the pitch, and that no view of `part` exists unless the pitch is 0. */
void kiln_slot_embed(kiln_slot *part, kiln_slot *whole, size_t offset, int64_t pitch);

/* The step whose kernel does `step`'s work: itself, unless it is merged. */
const kiln_step *kiln_running_step(const kiln_step *step);

/* The step's attributes and operands, with the data that planning knows. `out_call` lives in the
 * plan's memory; its views may be filled with addresses and passed to the reference kernel. */
KILN_MUST_USE kiln_error *kiln_step_call(kiln_plan *plan, const kiln_step *step,
                                         kiln_call *out_call);

#endif
