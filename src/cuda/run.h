/* A plan's launches, ready to enqueue. */
#ifndef KILN_CUDA_RUN_H
#define KILN_CUDA_RUN_H

#include "cuda/launch.h"
#include "cuda/session.h"

/* The indices of a run's base addresses. External slot i has KILN_CUDA_BASE_EXTERNAL + i. */
enum { KILN_CUDA_BASE_NONE, KILN_CUDA_BASE_ARENA, KILN_CUDA_BASE_OWN, KILN_CUDA_BASE_EXTERNAL };

typedef struct kiln_cuda_entry {
    kiln_cuda_command command; /* For a plugin, only `places`: one for each operand. */
    kiln_step *step;
} kiln_cuda_entry;

typedef struct kiln_cuda_external {
    size_t size;
    bool is_written;
    kiln_cuda_address staging; /* Stands in for the caller's memory when that is misaligned. */
} kiln_cuda_external;

/* What a plan's `state` points to. */
typedef struct kiln_cuda_run {
    KILN_VEC(kiln_cuda_entry) entries;
    kiln_cuda_address *bases; /* The plan's own memory holds its counters and planned inputs. */
    kiln_cuda_external *externals;
    bool is_prepared, is_bound, has_run;
    bool has_plugins; /* Their work is not known, so the plan never becomes a CUDA graph. */
    void *graph, *executable;
} kiln_cuda_run;

/* Loads the kernels and weights of a plan whose memory is placed, and fills in `run`. The caller
 * holds the device's lock. */
KILN_MUST_USE kiln_error *kiln_cuda_prepare_run(kiln_session *session, kiln_plan *plan,
                                                kiln_cuda_run *run);
/* True if `slot` is an output of the step, or of one that it merges. */
bool kiln_cuda_step_writes(const kiln_step *step, const kiln_slot *slot);

/* A step's inputs, and then its outputs. */
static inline const kiln_slot *kiln_cuda_operand(const kiln_step *step, int index) {
    int input_count = step->node->input_count;
    return index < input_count ? step->inputs[index] : step->outputs[index - input_count];
}

KILN_MUST_USE kiln_error *kiln_cuda_run_plugin(kiln_session *session, const kiln_cuda_run *run,
                                               const kiln_cuda_entry *entry);

/* Makes the run's CUDA graph, in which launches that touch no common memory run side by side. */
KILN_MUST_USE kiln_error *kiln_cuda_capture_run(kiln_session *session, kiln_cuda_run *run);
void kiln_cuda_drop_graph(kiln_cuda_run *run);

/* The back end's entries of the same names. */
KILN_MUST_USE kiln_error *kiln_cuda_select_kernels(kiln_session *session, kiln_plan *plan);
KILN_MUST_USE kiln_error *kiln_cuda_execute(kiln_session *session, kiln_plan *plan,
                                            const kiln_bindings *bindings);
bool kiln_cuda_runs_on_host(const kiln_node *node);
void kiln_cuda_release_plan(kiln_session *session, kiln_plan *plan);

#endif
