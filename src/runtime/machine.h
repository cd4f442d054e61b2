/* The state of one context's runs, shared by the files of src/runtime. */
#ifndef KILN_RUNTIME_MACHINE_H
#define KILN_RUNTIME_MACHINE_H

#include "runtime/executor.h"
#include "runtime/plan_cache.h"
#include "runtime/shaping.h"

/* What a register or a place in a list holds: a tensor, a list, or nothing. The shape stays when
 * the data is released, since sizes may be read later. */
typedef struct kiln_held {
    kiln_shape shape;
    kiln_buffer *buffer; /* NULL for an empty tensor. */
    size_t offset;
    struct kiln_list *list;
    bool is_set;
} kiln_held;

/* Lists are values: one is changed in place only by the holder of its only reference. */
typedef struct kiln_list {
    size_t references;
    size_t count, capacity;
    kiln_held *elements;
    kiln_held fill;
    struct kiln_list *next_free, *made_before;
} kiln_list;

/* The schedule for one choice of outputs, and its registers. */
typedef struct kiln_part {
    kiln_schedule *schedule;
    kiln_held *registers;
} kiln_part;

struct kiln_executor {
    const kiln_schedule *schedule, *whole_schedule; /* The selected one, and the engine's. */
    KILN_VEC(kiln_part) parts;
    kiln_arena memory;
    kiln_pool pool;
    kiln_plan_cache plans;
    char *arena; /* One for all segments, since nothing in it outlives one. */
    size_t arena_size;
    kiln_held *registers, *whole_registers;
    kiln_held *outputs; /* Those of the last run that the executor owns. */
    kiln_list *free_lists, *last_made_list;
    kiln_text key;
    kiln_shaper shaper;
    kiln_slot **slot_of;                /* By value id, while a plan is made; else all NULL. */
    const kiln_run *run;                /* The one in progress. */
    double deadline, next_cancel_check; /* 0 for none, and before the first iteration. */
    kiln_observer observer;
};

static inline kiln_held *kiln_register(const kiln_executor *executor, const kiln_value *value) {
    return &executor->registers[executor->schedule->register_of[value->id]];
}

static inline size_t kiln_held_size(const kiln_held *held, kiln_dtype dtype) {
    return (size_t)kiln_shape_count(&held->shape) * kiln_dtype_size(dtype);
}

/* held.c. A `to` must hold no data. */
void kiln_held_release(kiln_executor *executor, kiln_held *held);
void kiln_held_share(kiln_held *to, const kiln_held *from);
void kiln_held_move(kiln_held *to, kiln_held *from);
KILN_MUST_USE kiln_error *kiln_held_create(kiln_executor *executor, kiln_held *to, kiln_side side,
                                           const kiln_view *form, void **out_data);
/* From a register or a constant. */
KILN_MUST_USE kiln_error *kiln_held_from_value(kiln_executor *executor, kiln_held *to,
                                               const kiln_value *value);
/* NULL for an empty tensor. */
KILN_MUST_USE kiln_error *kiln_held_address(kiln_executor *executor, const kiln_held *held,
                                            kiln_side side, void **out_address);
KILN_MUST_USE kiln_error *kiln_held_copy_out(kiln_executor *executor, const kiln_held *held,
                                             kiln_dtype dtype, kiln_side side, void *to);
/* A register's or a constant's tensor, on the host. */
KILN_MUST_USE kiln_error *kiln_read_value(kiln_executor *executor, const kiln_value *value,
                                          kiln_view *out_view);
KILN_MUST_USE kiln_error *kiln_read_int(kiln_executor *executor, const kiln_value *value,
                                        int64_t *out);
/* A dim at the sizes that the registers hold; -1 if one of them is not set. */
int64_t kiln_evaluate_dim(kiln_executor *executor, kiln_dim dim);

/* lists.c */
KILN_MUST_USE kiln_error *kiln_run_list_node(kiln_executor *executor, const kiln_task *task);
/* Between runs. Each list then plays the part that it had before, for which it has the room. */
void kiln_rewind_lists(kiln_executor *executor);
void kiln_free_lists(kiln_executor *executor);

/* planner.c. Lists the steps and slots for what the registers hold now. */
KILN_MUST_USE kiln_error *kiln_plan_segment(kiln_executor *executor, kiln_cached_plan *cached);

/* segment.c. With `only_shapes` it plans, and sets the shapes of what leaves. */
KILN_MUST_USE kiln_error *kiln_run_segment(kiln_executor *executor, const kiln_segment *segment,
                                           bool only_shapes);
void kiln_release_arena(kiln_executor *executor);

/* interpreter.c */
/* Runs a reference kernel, with scratch memory from the pool. */
KILN_MUST_USE kiln_error *kiln_call_reference(kiln_executor *executor, const kiln_op_def *op,
                                              kiln_call *call);
KILN_MUST_USE kiln_error *kiln_run_tasks(kiln_executor *executor, const kiln_task_list *list);

#endif
