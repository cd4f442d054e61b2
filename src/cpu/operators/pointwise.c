/* Pointwise, and Elementwise as a program of one instruction. */
#include "cpu/operators/operators.h"
#include "cpu/program.h"

static bool prepare(kiln_cpu_job *job) {
    kiln_cpu_layout operands[KILN_MAX_PROGRAM_OPERANDS];
    const kiln_cpu_layout result = kiln_cpu_layout_of(job->step->outputs[0]);
    kiln_instruction only = {.dtype = result.dtype, .args = {0, 1, 2}};
    kiln_program program = {.length = 1, .code = &only};
    if (job->step->node->op->id == KILN_OP_POINTWISE) {
        program = ((const kiln_pointwise_attrs *)job->attrs)->program;
    } else {
        only.fn = ((const kiln_elementwise_attrs *)job->attrs)->fn;
        program.operand_count = kiln_fn_arity(only.fn);
    }
    for (int i = 0; i < program.operand_count; i++)
        operands[i] = kiln_cpu_layout_of(job->step->inputs[i]);
    return kiln_cpu_compile(&program, operands, &result, false, job->state);
}

static kiln_error *run(const kiln_cpu_job *job) {
    const kiln_cpu_program *program = job->state;
    void *tensors[KILN_CPU_MAX_TENSORS];
    for (int i = 0; i < program->tensor_count - 1; i++) tensors[i] = job->inputs[i].data;
    tensors[program->tensor_count - 1] = job->outputs[0].data;
    kiln_cpu_evaluate_all(job, program, tensors);
    return NULL;
}

const kiln_cpu_operator kiln_cpu_pointwise = {.name = "pointwise",
                                              .state_size = sizeof(kiln_cpu_program),
                                              .prepare = prepare,
                                              .run = run,
                                              .takes_pitch = true};
