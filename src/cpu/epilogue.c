#include "cpu/epilogue.h"

#include <math.h>
#include <string.h>

/* Follows the sums through a program, for as long as the kernels can do its instructions. */
typedef struct matcher {
    kiln_cpu_job *job;
    const kiln_program *program;
    int done; /* The register that the kernels leave in place of the sums. */
    kiln_cpu_epilogue *out;
} matcher;

/* The input that is operand `reg` of the epilogue. */
static int input_of(int reg) {
    return KILN_FIRST_EPILOGUE_INPUT + reg - 1;
}

/* The instruction that gives `reg`, if its function is `fn`; else NULL. */
static const kiln_instruction *writer_if(const kiln_program *program, int reg, kiln_fn fn) {
    const int index = reg - program->operand_count;
    return index >= 0 && program->code[index].fn == fn ? &program->code[index] : NULL;
}

/* The instruction that reads what is done, if it is the only read and its function is `fn`. */
static const kiln_instruction *next_if(const matcher *m, kiln_fn fn) {
    const kiln_instruction *reader = NULL;
    for (int i = 0; i < m->program->length; i++) {
        const kiln_instruction *instruction = &m->program->code[i];
        for (int a = 0; a < kiln_fn_arity(instruction->fn); a++) {
            if (instruction->args[a] != m->done) continue;
            if (reader) return NULL;
            reader = instruction;
        }
    }
    return reader && reader->fn == fn && (reader->dtype == KILN_F32 || fn == KILN_FN_SATURATE)
               ? reader
               : NULL;
}

static void take(matcher *m, const kiln_instruction *instruction) {
    m->done = m->program->operand_count + (int)(instruction - m->program->code);
}

static int other_operand(const matcher *m, const kiln_instruction *binary) {
    return binary->args[binary->args[0] == m->done];
}

static bool is_done(const matcher *m) {
    return m->done == m->program->operand_count + m->program->length - 1;
}

static bool is_number(const kiln_program *program, int reg, float *out) {
    const kiln_instruction *constant = writer_if(program, reg, KILN_FN_CONSTANT);
    if (!constant || isnan(constant->constant)) return false;
    *out = (float)constant->constant;
    return true;
}

static const kiln_view *operand_in(const matcher *m, int reg) {
    return reg > 0 && reg < m->program->operand_count ? &m->job->inputs[input_of(reg)] : NULL;
}

static bool find_numbers(const matcher *m, int reg, kiln_cpu_numbers *out) {
    const kiln_view *operand = operand_in(m, reg);
    if (!operand) return is_number(m->program, reg, &out->number);
    if (operand->dtype != KILN_F32 ||
        kiln_shape_count(&operand->shape) != kiln_cpu_last_size(&operand->shape)) {
        return false;
    }
    out->input = input_of(reg);
    return true;
}

static void take_numbers(matcher *m, kiln_fn fn, kiln_cpu_numbers *out) {
    const kiln_instruction *next = next_if(m, fn);
    if (next && find_numbers(m, other_operand(m, next), out)) take(m, next);
}

static void take_residual(matcher *m, bool of_bytes) {
    const kiln_instruction *sum = next_if(m, KILN_FN_ADD);
    if (!sum) return;
    int reg = other_operand(m, sum);
    kiln_cpu_numbers scale = {.number = 1};
    const kiln_instruction *scaled = of_bytes ? writer_if(m->program, reg, KILN_FN_MUL) : NULL;
    if (scaled && find_numbers(m, scaled->args[1], &scale)) reg = scaled->args[0];
    const kiln_instruction *cast = of_bytes ? writer_if(m->program, reg, KILN_FN_CAST) : NULL;
    if (cast && cast->dtype == KILN_F32) reg = cast->args[0];
    const kiln_view *operand = operand_in(m, reg);
    if (!operand || (operand->dtype != KILN_F32 && !kiln_is_byte(operand->dtype)) ||
        !kiln_shape_equal(&operand->shape, &m->job->outputs[0].shape)) {
        return;
    }
    m->out->residual = input_of(reg);
    m->out->residual_scale = scale;
    take(m, sum);
}

static void take_bounds(matcher *m) {
    const kiln_instruction *clamp = next_if(m, KILN_FN_CLAMP),
                           *next = clamp ? clamp : next_if(m, KILN_FN_RELU);
    float low = 0, high = INFINITY;
    if (!next || (clamp && !(is_number(m->program, clamp->args[1], &low) &&
                             is_number(m->program, clamp->args[2], &high)))) {
        return;
    }
    m->out->low = low;
    m->out->high = high;
    take(m, next);
}

static bool take_hard_swish(matcher *m) {
    const kiln_instruction *next = next_if(m, KILN_FN_HARD_SWISH);
    if (next) take(m, next);
    return next != NULL;
}

static void take_saturation(matcher *m) {
    const kiln_instruction *next = next_if(m, KILN_FN_SATURATE);
    if (!next || next != &m->program->code[m->program->length - 1]) return;
    const float least = next->dtype == KILN_I8 ? INT8_MIN : 0, most = least + UINT8_MAX;
    m->out->low = fminf(fmaxf(m->out->low, least), most);
    m->out->high = fminf(fmaxf(m->out->high, least), most);
    take(m, next);
}

/* Compiles what follows the register that is done. */
static bool compile_rest(const matcher *m, bool of_bytes) {
    const kiln_program *program = m->program;
    kiln_cpu_job *job = m->job;
    kiln_cpu_epilogue *out = m->out;
    kiln_instruction code[KILN_MAX_PROGRAM_LENGTH];
    for (int i = 0; i < program->length; i++) {
        code[i] = program->code[i];
        for (int a = 0; a < 3; a++) {
            if (code[i].args[a] == m->done) code[i].args[a] = 0;
        }
    }
    const kiln_cpu_layout result = kiln_cpu_layout_of(job->step->outputs[0]);
    kiln_cpu_layout operands[KILN_MAX_PROGRAM_OPERANDS] = {result};
    for (int reg = 1; reg < program->operand_count; reg++) {
        operands[reg] = kiln_cpu_layout_of(job->step->inputs[input_of(reg)]);
    }
    out->has_own_sums = result.dtype != KILN_F32;
    if (out->has_own_sums) {
        operands[0] = (kiln_cpu_layout){KILN_F32, result.shape,
                                        of_bytes ? KILN_STRIP : kiln_cpu_last_size(result.shape)};
        out->sums_offset =
            of_bytes ? kiln_cpu_reserve_private(job, (int64_t)KILN_CPU_MOST_ROWS * KILN_STRIP,
                                                sizeof(float))
                     : kiln_cpu_reserve_shared(job, kiln_shape_count(result.shape), sizeof(float));
    }
    const kiln_program rest = {program->operand_count, program->length, code};
    return kiln_cpu_compile(&rest, operands, &result, true, &out->rest);
}

bool kiln_cpu_prepare_epilogue(kiln_cpu_job *job, const kiln_program *program,
                               kiln_cpu_epilogue *out) {
    const bool of_bytes = kiln_is_byte(job->inputs[0].dtype);
    if (!of_bytes &&
        (job->inputs[0].dtype != KILN_F32 || !kiln_cpu_is_single(job->inputs[1].dtype) ||
         !kiln_cpu_stage_floats(job, 2, KILN_PACKING_PLAIN))) {
        return false;
    }
    out->low = -INFINITY;
    out->high = INFINITY;
    out->scale.number = 1;
    if (!program->length) return true;
    matcher m = {job, program, 0, out};
    if (of_bytes) {
        if (!kiln_program_only_widens(program, 0)) return false;
        if (next_if(&m, KILN_FN_CAST)) take(&m, next_if(&m, KILN_FN_CAST));
        take_numbers(&m, KILN_FN_MUL, &out->scale);
        take_numbers(&m, KILN_FN_ADD, &out->shift);
    }
    take_residual(&m, of_bytes);
    out->has_hard_swish = !of_bytes && take_hard_swish(&m);
    if (!out->has_hard_swish) take_bounds(&m);
    if (of_bytes) take_saturation(&m);
    out->has_rest = !is_done(&m);
    if (!out->has_rest) job->spent_input = out->residual;
    return !out->has_rest || compile_rest(&m, of_bytes);
}

kiln_cpu_target kiln_cpu_plain_target(float *sums, int64_t pitch) {
    return (kiln_cpu_target){sums, pitch, {.low = -INFINITY, .high = INFINITY}};
}

static kiln_per_column bind_numbers(const kiln_cpu_job *job, const kiln_cpu_numbers *numbers) {
    if (!numbers->input) return (kiln_per_column){&numbers->number, true};
    const kiln_view *view = &job->inputs[numbers->input];
    return (kiln_per_column){view->data, kiln_cpu_last_size(&view->shape) == 1};
}

static kiln_rescaling bind_rescaling(const kiln_cpu_job *job, const kiln_cpu_epilogue *epilogue,
                                     const kiln_cpu_target *target) {
    return (kiln_rescaling){
        .scale = bind_numbers(job, &epilogue->scale),
        .shift = bind_numbers(job, &epilogue->shift),
        .residual_scale = bind_numbers(job, &epilogue->residual_scale),
        .residual = epilogue->residual ? job->inputs[epilogue->residual].data : NULL,
        .residual_pitch = target->finish.residual_pitch,
        .residual_dtype =
            epilogue->residual ? job->inputs[epilogue->residual].dtype : KILN_DTYPE_NONE,
        .dtype = epilogue->has_rest ? KILN_F32 : job->outputs[0].dtype,
        .low = epilogue->low,
        .high = epilogue->high};
}

static bool is_usual(const kiln_rescaling *r) {
    return r->dtype == KILN_U8 && r->low == 0 && r->high == UINT8_MAX &&
           (!r->residual || r->residual_dtype == KILN_U8);
}

kiln_cpu_target kiln_cpu_bind_target(const kiln_cpu_job *job, const kiln_cpu_epilogue *epilogue,
                                     void *y, int thread) {
    kiln_cpu_target target = {.pitch = kiln_cpu_pitch(job->step->outputs[0]),
                              .finish = {job->inputs[2].data, .low = epilogue->low,
                                         .high = epilogue->high,
                                         .has_hard_swish = epilogue->has_hard_swish},
                              .kernels = job->machine->kernels};
    if (epilogue->residual)
        target.finish.residual_pitch = kiln_cpu_pitch(job->step->inputs[epilogue->residual]);
    if (kiln_is_byte(job->inputs[0].dtype)) {
        target.rescaling = bind_rescaling(job, epilogue, &target);
        target.rescaling.y = target.tensors[0] = y;
        target.rescaling.y_pitch = target.pitch;
        target.rescaling.is_usual = is_usual(&target.rescaling);
        if (epilogue->has_own_sums)
            target.strip = kiln_cpu_private(job, thread, epilogue->sums_offset);
    } else {
        if (epilogue->residual) target.finish.residual = job->inputs[epilogue->residual].data;
        if (epilogue->has_own_sums) target.pitch = kiln_cpu_last_size(&job->outputs[0].shape);
        target.tensors[0] = target.sums =
            epilogue->has_own_sums ? (float *)(job->shared + epilogue->sums_offset) : y;
    }
    if (!epilogue->has_rest) return target;
    target.rest = &epilogue->rest;
    const int result = epilogue->rest.tensor_count - 1;
    for (int reg = 1; reg < result; reg++) target.tensors[reg] = job->inputs[input_of(reg)].data;
    target.tensors[result] = y;
    return target;
}

static void skip_columns(kiln_per_column *numbers, int64_t count) {
    if (!numbers->is_broadcast) numbers->data += count;
}

kiln_rescaling kiln_cpu_rescaling_at(const kiln_cpu_target *target, int64_t row, int64_t column) {
    kiln_rescaling at = target->rescaling;
    skip_columns(&at.scale, column);
    skip_columns(&at.shift, column);
    skip_columns(&at.residual_scale, column);
    if (at.residual)
        at.residual =
            kiln_cpu_element(at.residual_dtype, at.residual, row * at.residual_pitch + column);
    at.y = target->strip ? (void *)target->strip
                         : kiln_cpu_element(at.dtype, at.y, row * at.y_pitch + column);
    if (target->strip) at.y_pitch = KILN_STRIP;
    return at;
}

void kiln_cpu_complete(const kiln_cpu_target *target, kiln_range rows, kiln_range columns) {
    if (!target->rest) return;
    void *tensors[KILN_CPU_MAX_TENSORS];
    memcpy(tensors, target->tensors, sizeof tensors);
    if (target->strip) tensors[0] = target->strip - (rows.first * KILN_STRIP + columns.first);
    kiln_cpu_evaluate(target->kernels, target->rest, tensors, rows, columns);
}
