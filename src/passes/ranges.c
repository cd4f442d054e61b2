#include "passes/ranges.h"

#include <math.h>
#include <string.h>

#include "ir/constant.h"
#include "lower/program.h"
#include "lower/retype.h"
#include "passes/match.h"

/* Beside a term of this size float16 keeps no fraction, and a factor of it soon overflows. */
static const double huge = 4096;

double kiln_largest_magnitude(const kiln_value *constant) {
    kiln_view view = kiln_constant_view(constant);
    int64_t count = kiln_shape_count(&view.shape);
    double largest = 0;
    if (view.dtype == KILN_F32) {
        /* Without their signs, floats are ordered as their bits are. */
        uint32_t most = 0, bits;
        for (int64_t i = 0; i < count; i++) {
            memcpy(&bits, (const float *)view.data + i, sizeof bits);
            bits &= INT32_MAX;
            most = bits > most ? bits : most;
        }
        float magnitude;
        memcpy(&magnitude, &most, sizeof most);
        return isnan(magnitude) ? INFINITY : magnitude;
    }
    for (int64_t i = 0; i < count; i++) {
        double magnitude = fabs(kiln_load_float(view.dtype, view.data, i));
        largest = isnan(magnitude) ? INFINITY : fmax(largest, magnitude);
    }
    return largest;
}

static unsigned hazards_of_step(const kiln_instruction *step, const unsigned *registers) {
    unsigned a = registers[step->args[0]], b = registers[step->args[1]],
             c = registers[step->args[2]];
    if (step->dtype == KILN_BOOL) return 0;
    switch (step->fn) {
    case KILN_FN_CONSTANT: return fabs(step->constant) < huge ? 0 : KILN_RANGE_HUGE;
    case KILN_FN_EXP:
    case KILN_FN_SINH:
    case KILN_FN_COSH:
    case KILN_FN_POW: return KILN_RANGE_GROWN;
    case KILN_FN_MUL:
        return step->args[0] == step->args[1] ? KILN_RANGE_GROWN
                                              : (a | b) & ~(KILN_RANGE_LENGTH | KILN_RANGE_SUMMED);
    case KILN_FN_SQRT:
    case KILN_FN_RSQRT: return a ? KILN_RANGE_LENGTH : 0;
    case KILN_FN_LOG:
    case KILN_FN_LOG1P:
    case KILN_FN_SIN:
    case KILN_FN_COS:
    case KILN_FN_TANH:
    case KILN_FN_SIGMOID:
    case KILN_FN_ERF:
    case KILN_FN_SIGN: return 0;
    /* The reciprocal of a large sum is too small for float16. */
    case KILN_FN_DIV: return b ? b & ~a & KILN_RANGE_SUMMED : a;
    case KILN_FN_MIN: return a & b;
    case KILN_FN_MAX: return a;
    case KILN_FN_CLAMP: return a && (b || c) ? a : 0;
    /* ELU and its kin take the exponential only where it is small. */
    case KILN_FN_SELECT: return (b | c) & KILN_RANGE_HUGE;
    default: return kiln_fn_arity(step->fn) > 1 ? a | b : a;
    }
}

static unsigned hazards_of_input(const kiln_value *input, const uint8_t *hazards) {
    if (!input || !kiln_is_float(input->type.dtype)) return 0;
    if (!kiln_is_constant(input)) return hazards[input->id];
    return kiln_largest_magnitude(input) < huge ? 0 : KILN_RANGE_HUGE;
}

bool kiln_accumulates(const kiln_node *node) {
    if (node->op->id != KILN_OP_REDUCE) return node->op->id == KILN_OP_CUMULATE;
    kiln_reduction reduction = ((const kiln_reduce_attrs *)node->attrs)->reduction;
    return reduction == KILN_REDUCE_SUM || reduction == KILN_REDUCE_PRODUCT;
}

static bool multiplies_activations(const kiln_node *node) {
    return node->op->id == KILN_OP_MATMUL && !kiln_is_constant(node->inputs[0]) &&
           !kiln_is_constant(node->inputs[1]);
}

static bool is_factor_beside_activation(const kiln_value *value) {
    for (const kiln_node *next; (next = kiln_next_in_chain(value)); value = next->outputs[0]) {
        if (next->op->id != KILN_OP_RESHAPE && next->op->id != KILN_OP_TRANSPOSE) break;
    }
    KILN_EACH_USE (use, value) {
        if (use->index < 2 && multiplies_activations(use->node)) return true;
    }
    return false;
}

/* Linear attention's q (k' v) and q sum(k) have neither weights nor a softmax to scale them. */
static unsigned hazards_of_sums(const kiln_node *node, const uint8_t *hazards) {
    if (!multiplies_activations(node)) return 0;
    for (int i = 0; i < 2; i++) {
        const kiln_node *source = kiln_before_reshapes(node->inputs[i])->producer;
        if (hazards[node->inputs[i]->id] & KILN_RANGE_SUMMED ||
            (source && kiln_accumulates(source)))
            return KILN_RANGE_SUMMED;
    }
    return is_factor_beside_activation(node->outputs[0]) ? KILN_RANGE_SUMMED : 0;
}

static unsigned hazards_of_program(const kiln_node *node, const uint8_t *hazards) {
    const kiln_program *program = kiln_program_of(node);
    unsigned registers[KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH] = {
        hazards_of_sums(node, hazards)};
    if (!program->length) return registers[0];
    int first_input = kiln_epilogue_of(node) ? KILN_FIRST_EPILOGUE_INPUT : 0;
    int reg = first_input > 0;
    for (int i = first_input; i < node->input_count; i++) {
        registers[reg++] = hazards_of_input(node->inputs[i], hazards);
    }
    for (int i = 0; i < program->length; i++, reg++) {
        registers[reg] = hazards_of_step(&program->code[i], registers);
    }
    return registers[reg - 1];
}

unsigned kiln_range_hazards(const kiln_node *node, const uint8_t *hazards) {
    if (kiln_program_of(node)) return hazards_of_program(node, hazards);
    int id = node->op->id;
    if (id == KILN_OP_SOFTMAX || id == KILN_OP_NORM || id == KILN_OP_ATTENTION) return 0;
    unsigned all = 0;
    for (int i = 0; i < node->input_count; i++) {
        kiln_input_kind kind = kiln_input_kind_of(node, i);
        if (kind == KILN_INPUT_TIED || (kind == KILN_INPUT_WEIGHT && id == KILN_OP_GATHER)) {
            all |= hazards_of_input(node->inputs[i], hazards);
        }
    }
    return all;
}
