/* From a program to actions on temporaries, and from its operands' shapes to strides. */
#include <assert.h>
#include <string.h>

#include "cpu/program.h"

enum { REGISTERS = KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH };
enum { ZERO_CONSTANT = KILN_MAX_PROGRAM_LENGTH };

/* ---- Axes. ---- */

/* Merges an axis into the last one found, if that leaves every tensor evenly spaced. */
static bool merge_axis(kiln_cpu_program *program, int64_t size, const int64_t *strides) {
    const int last = program->rank - 1;
    const bool replaces = program->sizes[last] == 1;
    for (int t = 0; t < program->tensor_count; t++) {
        int64_t expected = program->tensors[t].strides[last] * program->sizes[last];
        if (replaces ? last == 0 && strides[t] > 1 : strides[t] != expected) return false;
    }
    for (int t = 0; replaces && t < program->tensor_count; t++) {
        program->tensors[t].strides[last] = strides[t];
    }
    program->sizes[last] *= size;
    return true;
}

static void add_axis(kiln_cpu_program *program, int64_t size, const int64_t *strides) {
    for (int t = 0; t < program->tensor_count; t++) {
        program->tensors[t].strides[program->rank] = strides[t];
    }
    program->sizes[program->rank++] = size;
}

static void find_axes(kiln_cpu_program *program, const kiln_cpu_layout *layouts,
                      bool keeps_columns) {
    const kiln_shape *full = layouts[program->tensor_count - 1].shape;
    int64_t next[KILN_CPU_MAX_TENSORS], strides[KILN_CPU_MAX_TENSORS] = {0};
    for (int back = 1; back <= kiln_max(full->rank, 1); back++) {
        int64_t size = full->rank ? full->dims[full->rank - back] : 1;
        for (int t = 0; t < program->tensor_count; t++) {
            const kiln_shape *shape = layouts[t].shape;
            int64_t own = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
            int64_t stride = back == 1 ? 1 : next[t];
            strides[t] = own == size ? stride : 0;
            next[t] = back == 1 ? layouts[t].pitch : stride * own;
        }
        if (back > 1 && size == 1) continue;
        bool may_merge = program->rank > (keeps_columns ? 1 : 0);
        if (!may_merge || !merge_axis(program, size, strides)) add_axis(program, size, strides);
    }
    if (program->rank == 1) add_axis(program, 1, strides);
    program->rows = 1;
    for (int axis = 1; axis < program->rank; axis++) program->rows *= program->sizes[axis];
}

/* ---- Actions. ---- */

typedef struct compiler {
    const kiln_program *source;
    kiln_cpu_program *out;
    int uses[REGISTERS];
    kiln_dtype dtypes[REGISTERS];
    bool is_fused[REGISTERS]; /* A product that its only user, a sum, computes. */
    kiln_cpu_place places[REGISTERS];
    int holders[KILN_CPU_MAX_ACTIONS]; /* Reads still to come of each temporary. */
} compiler;

static bool is_held_as_float(kiln_dtype dtype) {
    return kiln_cpu_is_single(dtype) || dtype == KILN_BOOL;
}

static const kiln_instruction *writer(const compiler *c, int reg) {
    return reg < c->source->operand_count ? NULL : &c->source->code[reg - c->source->operand_count];
}

/* The function on floats that does an instruction's work. */
static kiln_fn float_function(const kiln_instruction *instruction, kiln_dtype from) {
    switch (instruction->fn) {
    case KILN_FN_AND: return KILN_FN_MUL;
    case KILN_FN_OR: return KILN_FN_MAX;
    case KILN_FN_XOR: return KILN_FN_NOT_EQUAL;
    case KILN_FN_CAST:
        return instruction->dtype == KILN_BOOL && from != KILN_BOOL ? KILN_FN_NOT_EQUAL
                                                                    : KILN_FN_CAST;
    default: return instruction->fn;
    }
}

/* Counts the uses by instructions that the result depends on, and checks those. */
static bool survey(compiler *c) {
    const int first = c->source->operand_count, last = first + c->source->length - 1;
    for (int reg = first; reg <= last; reg++) c->dtypes[reg] = writer(c, reg)->dtype;
    c->uses[last] = 1;
    for (int reg = last; reg >= first; reg--) {
        const kiln_instruction *instruction = writer(c, reg);
        if (!c->uses[reg]) continue;
        if (!is_held_as_float(instruction->dtype) && instruction->fn != KILN_FN_SATURATE)
            return false;
        if (!kiln_cpu_evaluates(float_function(instruction, KILN_F32))) return false;
        for (int i = 0; i < kiln_fn_arity(instruction->fn); i++) {
            kiln_dtype from = c->dtypes[instruction->args[i]];
            bool converts = instruction->fn == KILN_FN_CAST &&
                            (kiln_is_integer(from) || instruction->dtype != KILN_BOOL);
            if (!is_held_as_float(from) && !converts) return false;
            c->uses[instruction->args[i]]++;
        }
    }
    return true;
}

/* A fused product is rounded once less. That could tip a comparison or a rounding the other way,
 * so programs that have one are left alone. */
static void fuse_products(compiler *c) {
    const kiln_program *source = c->source;
    for (int i = 0; i < source->length; i++) {
        kiln_fn fn = source->code[i].fn;
        if (source->code[i].dtype == KILN_BOOL || (fn >= KILN_FN_SIGN && fn <= KILN_FN_ROUND))
            return;
    }
    for (int i = 0; i < source->length; i++) {
        if (source->code[i].fn != KILN_FN_ADD || !c->uses[source->operand_count + i]) continue;
        for (int side = 0; side < 2; side++) {
            int reg = source->code[i].args[side];
            c->is_fused[reg] =
                writer(c, reg) && writer(c, reg)->fn == KILN_FN_MUL && c->uses[reg] == 1;
            if (c->is_fused[reg]) break;
        }
    }
}

/* Appends an action whose result is a temporary that will be read `uses` times. */
static kiln_cpu_place emit(compiler *c, kiln_cpu_action action, int uses) {
    for (int i = 0; i < 3; i++) {
        if (action.args[i].kind == KILN_PLACE_TEMPORARY) c->holders[action.args[i].index]--;
    }
    int index = 0;
    while (c->holders[index]) index++;
    c->holders[index] = uses;
    if (index == c->out->temporary_count) c->out->temporary_count++;
    action.result = (kiln_cpu_place){KILN_PLACE_TEMPORARY, (uint8_t)index};
    c->out->actions[c->out->action_count++] = action;
    return action.result;
}

static kiln_cpu_place emit_copy(compiler *c, kiln_cpu_place from, int uses) {
    return emit(c, (kiln_cpu_action){.fn = KILN_FN_CAST, .args = {from}}, uses);
}

static bool is_broadcast(const compiler *c, kiln_cpu_place place) {
    return place.kind == KILN_PLACE_CONSTANT ||
           (place.kind == KILN_PLACE_TENSOR && c->out->tensors[place.index].strides[0] == 0);
}

/* Each instruction has room for one. */
static kiln_cpu_place constant_for(compiler *c, int reg, float value) {
    const int index = reg - c->source->operand_count;
    c->out->constants[index] = value;
    return (kiln_cpu_place){KILN_PLACE_CONSTANT, (uint8_t)index};
}

static kiln_cpu_place translate(compiler *c, int reg) {
    const kiln_instruction *instruction = writer(c, reg);
    const int32_t *args = instruction->args;
    if (instruction->fn == KILN_FN_CONSTANT)
        return constant_for(c, reg, (float)instruction->constant);
    kiln_cpu_action action = {.fn = (uint8_t)float_function(instruction, c->dtypes[args[0]])};
    for (int i = 0; i < kiln_fn_arity(instruction->fn); i++) action.args[i] = c->places[args[i]];
    if (action.fn == KILN_FN_CAST) {
        kiln_cpu_place same = action.args[0];
        if (same.kind == KILN_PLACE_TEMPORARY) c->holders[same.index] += c->uses[reg] - 1;
        return same;
    }
    if (instruction->fn == KILN_FN_CAST) {
        action.args[1] = (kiln_cpu_place){KILN_PLACE_CONSTANT, ZERO_CONSTANT};
    } else if (action.fn == KILN_FN_SATURATE) {
        action.args[1] = constant_for(c, reg, instruction->dtype == KILN_I8 ? INT8_MIN : 0);
    } else if (action.fn == KILN_FN_ADD && (c->is_fused[args[0]] || c->is_fused[args[1]])) {
        int side = c->is_fused[args[0]] ? 0 : 1;
        const kiln_instruction *product = writer(c, args[side]);
        assert(product);
        const int32_t *factors = product->args;
        action = (kiln_cpu_action){
            .fn = KILN_FN_MULTIPLY_ADD,
            .args = {c->places[factors[0]], c->places[factors[1]], c->places[args[1 - side]]}};
    } else if (kiln_fn_arity(instruction->fn) == 1 && is_broadcast(c, action.args[0])) {
        action.args[0] = emit_copy(c, action.args[0], 1);
    }
    return emit(c, action, c->uses[reg]);
}

/* Points the last action at the result if it can write there, and adds a copy if not. */
static void store_result(compiler *c, kiln_cpu_place value) {
    kiln_cpu_program *out = c->out;
    const kiln_cpu_place result = {KILN_PLACE_TENSOR, (uint8_t)(out->tensor_count - 1)};
    if (value.kind != KILN_PLACE_TEMPORARY) value = emit_copy(c, value, 1);
    if (out->tensors[result.index].dtype != KILN_F32 ||
        out->actions[out->action_count - 1].result.index != value.index) {
        emit_copy(c, value, 1);
    }
    out->actions[out->action_count - 1].result = result;
}

bool kiln_cpu_compile(const kiln_program *source, const kiln_cpu_layout *operands,
                      const kiln_cpu_layout *result, bool keeps_columns, kiln_cpu_program *out) {
    const int count = source->operand_count, end = count + source->length;
    compiler c = {.source = source, .out = out};
    kiln_cpu_layout layouts[KILN_CPU_MAX_TENSORS];
    memset(out, 0, sizeof *out);
    out->tensor_count = count + 1;
    for (int t = 0; t <= count; t++) {
        layouts[t] = t < count ? operands[t] : *result;
        c.dtypes[t] = out->tensors[t].dtype = layouts[t].dtype;
    }
    if (!survey(&c)) return false;
    find_axes(out, layouts, keeps_columns);
    fuse_products(&c);
    for (int reg = 0; reg < end; reg++) {
        if (!c.uses[reg] || c.is_fused[reg]) continue;
        const kiln_cpu_place tensor = {KILN_PLACE_TENSOR, (uint8_t)reg};
        if (reg >= count) {
            c.places[reg] = translate(&c, reg);
        } else {
            c.places[reg] = c.dtypes[reg] == KILN_F32 ? tensor : emit_copy(&c, tensor, c.uses[reg]);
        }
    }
    store_result(&c, c.places[end - 1]);
    return true;
}
