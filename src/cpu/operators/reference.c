/* Any operator, by its reference kernel on one thread. */
#include "cpu/operators/operators.h"

typedef struct reference {
    size_t scratch;
} reference;

static bool prepare(kiln_cpu_job *job) {
    const kiln_op_def *op = job->step->node->op;
    reference *r = job->state;
    r->scratch =
        kiln_cpu_reserve_shared(job, 1, op->scratch_size ? op->scratch_size(&job->call) : 0);
    for (int i = 0; i < job->call.input_count; i++)
        kiln_cpu_stage_as_is(job, i, KILN_PACKING_PLAIN);
    return true;
}

static kiln_error *run(const kiln_cpu_job *job) {
    const reference *r = job->state;
    kiln_call call = job->call;
    call.scratch = job->shared ? job->shared + r->scratch : NULL;
    return job->step->node->op->reference(&call);
}

const kiln_cpu_operator kiln_cpu_reference = {.name = "reference",
                                              .state_size = sizeof(reference),
                                              .prepare = prepare,
                                              .run = run,
                                              .takes_empty = true};
