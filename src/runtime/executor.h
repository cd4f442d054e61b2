/* Running a schedule on a back end. */
#ifndef KILN_RUNTIME_EXECUTOR_H
#define KILN_RUNTIME_EXECUTOR_H

#include "kiln/context.h"
#include "runtime/buffer.h"
#include "runtime/observer.h"
#include "runtime/schedule.h"

/* A session, its memory and its plans. One thread at a time. */
typedef struct kiln_executor kiln_executor;

/* One of a run's inputs or outputs. */
typedef struct kiln_argument {
    kiln_view view;
    kiln_side side;
    size_t capacity; /* Outputs: of `view.data`. If that is NULL, the run gives its own memory. */
} kiln_argument;

typedef struct kiln_run {
    const kiln_argument *inputs; /* Of the graph's types. */
    kiln_argument *outputs;      /* The run fills in their views. */
    void *stream;
    double time_limit; /* Seconds; 0 is none. */
    bool is_tuning;    /* Plans are made for tuning, and run only to learn later shapes. */
    kiln_cancel_fn *is_cancelled; /* May be NULL. */
    void *cancel_user;
    uint64_t max_memory; /* 0 is the machine's. */
} kiln_run;

/* `schedule` and `device` outlive the executor. */
KILN_MUST_USE kiln_error *kiln_executor_create(const kiln_schedule *schedule,
                                               const kiln_backend *backend, kiln_device *device,
                                               kiln_allocator allocator,
                                               kiln_executor **out_executor);
/* Accepts NULL. */
void kiln_executor_destroy(kiln_executor *executor);
/* Only before the first run. */
void kiln_executor_observe(kiln_executor *executor, const kiln_observer *observer);

/* Makes later runs compute the `wanted` outputs only, or all if that is NULL, and gives their
 * schedule. Such runs read only the inputs that it needs. */
KILN_MUST_USE kiln_error *kiln_executor_select(kiln_executor *executor, const bool *wanted,
                                               const kiln_schedule **out_schedule);

/* Waits for the results unless every argument is on the device. */
KILN_MUST_USE kiln_error *kiln_executor_run(kiln_executor *executor, const kiln_run *run);
/* Reads no data, and gives -1 for each size that depends on some. */
KILN_MUST_USE kiln_error *kiln_executor_infer_shapes(kiln_executor *executor, const kiln_run *run);
KILN_MUST_USE kiln_error *kiln_executor_wait(kiln_executor *executor);

#endif
