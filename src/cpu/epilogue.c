#include "cpu/epilogue.h"

#include <math.h>

/* The input that is operand `reg` of the epilogue. */
static int input_of(int reg) {
    return KILN_FIRST_EPILOGUE_INPUT + reg - 1;
}

/* The only instruction that reads `reg`, if there is just one read; else NULL. */
static const kiln_instruction *only_reader(const kiln_program *program, int reg) {
    const kiln_instruction *reader = NULL;
    for (int i = 0; i < program->length; i++) {
        for (int a = 0; a < kiln_fn_arity(program->code[i].fn); a++) {
            if (program->code[i].args[a] != reg) continue;
            if (reader) return NULL;
            reader = &program->code[i];
        }
    }
    return reader && reader->dtype == KILN_F32 ? reader : NULL;
}

static bool is_number(const kiln_program *program, int reg, float *out) {
    if (reg < program->operand_count) return false;
    const kiln_instruction *instruction = &program->code[reg - program->operand_count];
    *out = (float)instruction->constant;
    return instruction->fn == KILN_FN_CONSTANT && !isnan(*out);
}

static bool take_residual(const kiln_cpu_job *job, const kiln_program *program,
                          const kiln_instruction *reader, kiln_cpu_epilogue *out) {
    if (!reader || reader->fn != KILN_FN_ADD) return false;
    int other = reader->args[0] ? reader->args[0] : reader->args[1];
    if (other >= program->operand_count) return false;
    const kiln_view *operand = &job->inputs[input_of(other)];
    if (operand->dtype != KILN_F32 || !kiln_shape_equal(&operand->shape, &job->outputs[0].shape)) {
        return false;
    }
    out->residual = input_of(other);
    return true;
}

static bool take_bounds(const kiln_program *program, const kiln_instruction *reader,
                        kiln_cpu_epilogue *out) {
    float low = 0, high = INFINITY;
    if (!reader) return false;
    bool is_clamp = reader->fn == KILN_FN_CLAMP && is_number(program, reader->args[1], &low) &&
                    is_number(program, reader->args[2], &high);
    if (!is_clamp && reader->fn != KILN_FN_RELU) return false;
    out->low = low;
    out->high = high;
    return true;
}

/* Compiles what follows register `done`, which the kernels leave in place of the sums. */
static bool compile_rest(kiln_cpu_job *job, const kiln_program *program, int done,
                         kiln_cpu_epilogue *out) {
    kiln_instruction code[KILN_MAX_PROGRAM_LENGTH];
    for (int i = 0; i < program->length; i++) {
        code[i] = program->code[i];
        for (int a = 0; a < 3; a++) {
            if (code[i].args[a] == done) code[i].args[a] = 0;
        }
    }
    const kiln_cpu_layout result = kiln_cpu_layout_of(job->step->outputs[0]);
    kiln_cpu_layout operands[KILN_MAX_PROGRAM_OPERANDS] = {result};
    for (int reg = 1; reg < program->operand_count; reg++) {
        operands[reg] = kiln_cpu_layout_of(job->step->inputs[input_of(reg)]);
    }
    out->has_own_sums = result.dtype != KILN_F32;
    if (out->has_own_sums) {
        operands[0] = (kiln_cpu_layout){KILN_F32, result.shape, kiln_cpu_last_size(result.shape)};
        out->sums_offset =
            kiln_cpu_reserve_shared(job, kiln_shape_count(result.shape), sizeof(float));
    }
    const kiln_program rest = {program->operand_count, program->length, code};
    return kiln_cpu_compile(&rest, operands, &result, true, &out->rest);
}

bool kiln_cpu_prepare_epilogue(kiln_cpu_job *job, const kiln_program *program,
                               kiln_cpu_epilogue *out) {
    if (job->inputs[0].dtype != KILN_F32 || !kiln_cpu_is_single(job->inputs[1].dtype) ||
        !kiln_cpu_stage_floats(job, 2, KILN_PACKING_PLAIN)) {
        return false;
    }
    out->low = -INFINITY;
    out->high = INFINITY;
    if (!program->length) return true;
    int done = 0;
    const kiln_instruction *reader = only_reader(program, done);
    if (take_residual(job, program, reader, out)) {
        done = program->operand_count + (int)(reader - program->code);
        reader = only_reader(program, done);
    }
    if (take_bounds(program, reader, out))
        done = program->operand_count + (int)(reader - program->code);
    out->has_rest = done != program->operand_count + program->length - 1;
    return !out->has_rest || compile_rest(job, program, done, out);
}

kiln_cpu_target kiln_cpu_plain_target(float *sums, int64_t pitch) {
    return (kiln_cpu_target){sums, pitch, {.low = -INFINITY, .high = INFINITY}};
}

kiln_cpu_target kiln_cpu_bind_target(const kiln_cpu_job *job, const kiln_cpu_epilogue *epilogue,
                                     void *y) {
    kiln_cpu_target target = {
        .sums = y,
        .pitch = kiln_cpu_pitch(job->step->outputs[0]),
        .finish = {job->inputs[2].data, .low = epilogue->low, .high = epilogue->high},
        .kernels = job->machine->kernels};
    if (epilogue->residual) {
        target.finish.residual = job->inputs[epilogue->residual].data;
        target.finish.residual_pitch = kiln_cpu_pitch(job->step->inputs[epilogue->residual]);
    }
    if (!epilogue->has_rest) return target;
    if (epilogue->has_own_sums) {
        target.sums = (float *)(job->shared + epilogue->sums_offset);
        target.pitch = kiln_cpu_last_size(&job->outputs[0].shape);
    }
    target.rest = &epilogue->rest;
    const int result = epilogue->rest.tensor_count - 1;
    target.tensors[0] = target.sums;
    for (int reg = 1; reg < result; reg++) target.tensors[reg] = job->inputs[input_of(reg)].data;
    target.tensors[result] = y;
    return target;
}
