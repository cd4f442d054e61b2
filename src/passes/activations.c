/* Recognises activation functions. Exporters spell each in many ways, so a formula of one tensor
 * and scalars is identified by its one non-linear step and by its values, not by its shape. */
#include <assert.h>
#include <math.h>

#include "ops/scalar.h"
#include "passes/match.h"
#include "passes/rules.h"

enum { MAX_STEPS = 16, MAX_DEPTH = 10 };

/* Register 0 is x. */
typedef struct formula {
    const kiln_value *registers[MAX_STEPS];
    kiln_instruction code[MAX_STEPS];
    int count, depth;
    kiln_fn core; /* The one function that is not arithmetic. */
} formula;

static const struct {
    kiln_fn fn, core;
} activations[] = {
    {KILN_FN_SILU, KILN_FN_SIGMOID},   {KILN_FN_SILU, KILN_FN_EXP},
    {KILN_FN_SIGMOID, KILN_FN_EXP},    {KILN_FN_HARD_SWISH, KILN_FN_CLAMP},
    {KILN_FN_GELU, KILN_FN_ERF},       {KILN_FN_GELU, KILN_FN_ERFC},
    {KILN_FN_GELU_TANH, KILN_FN_TANH},
};

static bool is_arithmetic(kiln_fn fn) {
    return fn == KILN_FN_ADD || fn == KILN_FN_SUB || fn == KILN_FN_MUL || fn == KILN_FN_DIV ||
           fn == KILN_FN_NEG;
}

/* The register that holds `value`, or -1 if it is no such formula. Recurses to MAX_DEPTH. */
static int read_formula(formula *f, const kiln_value *value) {
    for (int i = 0; i < f->count; i++) {
        if (f->registers[i] == value) return i;
    }
    kiln_instruction step = {KILN_FN_CONSTANT, KILN_F64};
    if (!kiln_is_scalar(value, &step.constant)) {
        step.fn = kiln_fn_of(value->producer);
        if (step.fn == KILN_FN_COUNT || f->depth == MAX_DEPTH) return -1;
        if (!is_arithmetic(step.fn)) {
            if (f->core != KILN_FN_COUNT) return -1;
            f->core = step.fn;
        }
        f->depth++;
        for (int i = 0; i < kiln_fn_arity(step.fn); i++) {
            step.args[i] = read_formula(f, value->producer->inputs[i]);
            if (step.args[i] < 0) return -1;
        }
        f->depth--;
    }
    if (f->count == MAX_STEPS) return -1;
    f->registers[f->count] = value;
    f->code[f->count] = step;
    return f->count++;
}

static kiln_lane evaluate(const kiln_instruction *step, const kiln_lane *registers) {
    const int32_t *from = step->args;
    const kiln_lane *args[] = {&registers[from[0]], &registers[from[1]], &registers[from[2]]};
    kiln_lane result;
    kiln_instruction_run(step, KILN_F64, args, 1, &result);
    return result;
}

static bool agrees_at(const formula *f, kiln_fn known, double x, double tolerance) {
    kiln_lane registers[MAX_STEPS] = {{.f = x}};
    for (int i = 1; i < f->count; i++) registers[i] = evaluate(&f->code[i], registers);
    double wanted = evaluate(&(kiln_instruction){known, KILN_F64}, registers).f;
    return fabs(registers[f->count - 1].f - wanted) <= tolerance * fabs(x) + 1e-12;
}

/* The tolerance allows for constants that were rounded to the tensor's type. */
static bool agrees(const formula *f, kiln_fn known, kiln_dtype dtype) {
    double tolerance = dtype == KILN_F64 ? 1e-14 : dtype == KILN_F32 ? 1e-6 : 1e-3;
    for (int i = -32; i <= 32; i++) {
        if (!agrees_at(f, known, i * 0.25, tolerance)) return false;
    }
    return agrees_at(f, known, 1e2, tolerance) && agrees_at(f, known, -1e2, tolerance) &&
           agrees_at(f, known, 1e9, tolerance) && agrees_at(f, known, -1e9, tolerance);
}

static kiln_fn identify(const kiln_value *result, const kiln_value *x) {
    formula f = {.registers = {x}, .count = 1, .core = KILN_FN_COUNT};
    if (read_formula(&f, result) < 0) return KILN_FN_COUNT;
    for (size_t i = 0; i < KILN_COUNT_OF(activations); i++) {
        if (activations[i].core == f.core && agrees(&f, activations[i].fn, x->type.dtype)) {
            return activations[i].fn;
        }
    }
    return KILN_FN_COUNT;
}

static kiln_error *recognise_activation(kiln_patch *patch, kiln_node *root) {
    kiln_value *x = root->outputs[0];
    if (!is_arithmetic(kiln_fn_of(root)) || !kiln_is_float(x->type.dtype)) return NULL;
    /* The argument lies on every path up from the result, so following one is enough. */
    for (int i = 0; i < MAX_DEPTH && kiln_fn_of(x->producer) != KILN_FN_COUNT; i++) {
        kiln_value *const *inputs = x->producer->inputs;
        x = kiln_is_constant(inputs[0]) && inputs[1] ? inputs[1] : inputs[0];
        assert(x);
        if (x->type.dtype != root->outputs[0]->type.dtype) return NULL;
        kiln_fn fn = identify(root->outputs[0], x);
        if (fn == KILN_FN_COUNT) continue;
        return kiln_replace_root(patch, root, kiln_emit_unary(patch->builder, fn, x));
    }
    return NULL;
}

const kiln_rule kiln_rule_recognise_activation = {"recognise-activation", KILN_OP_ELEMENTWISE,
                                                  recognise_activation};

typedef struct bounds {
    double low, high;
} bounds;

/* True if the node limits its first operand to scalar bounds. */
static bool read_bounds(const kiln_node *node, bounds *out) {
    *out = (bounds){-INFINITY, INFINITY};
    switch (kiln_fn_of(node)) {
    case KILN_FN_RELU: out->low = 0; return true;
    case KILN_FN_MAX: return kiln_is_scalar(node->inputs[1], &out->low) && !isnan(out->low);
    case KILN_FN_MIN: return kiln_is_scalar(node->inputs[1], &out->high) && !isnan(out->high);
    case KILN_FN_CLAMP:
        return kiln_is_scalar(node->inputs[1], &out->low) &&
               kiln_is_scalar(node->inputs[2], &out->high) && out->low <= out->high;
    default: return false;
    }
}

/* max(x, a * x) = prelu(x, a) for 0 < a < 1. */
static kiln_value *leaky_relu(kiln_builder *b, const kiln_node *max) {
    for (int i = 0; i < 2; i++) {
        double slope;
        kiln_value *x = max->inputs[i];
        if (kiln_unscaled(max->inputs[1 - i], &slope) == x && slope > 0 && slope < 1) {
            return kiln_emit_with_scalar(b, KILN_FN_PRELU, x, slope);
        }
    }
    return NULL;
}

/* Joins successive limits into one clamp, and calls a lower limit of 0 ReLU. */
static kiln_error *recognise_clamp(kiln_patch *patch, kiln_node *root) {
    kiln_builder *b = patch->builder;
    kiln_value *x = root->inputs[0];
    bounds outer, inner;
    if (!kiln_is_float(x->type.dtype)) return NULL;
    if (!read_bounds(root, &outer)) {
        return kiln_replace_root(patch, root,
                                 kiln_fn_of(root) == KILN_FN_MAX ? leaky_relu(b, root) : NULL);
    }
    if (x->use_count == 1 && read_bounds(x->producer, &inner)) {
        bounds both = {fmax(inner.low, outer.low), fmin(inner.high, outer.high)};
        if (both.low > both.high) return NULL;
        return kiln_replace_root(patch, root,
                                 kiln_emit_clamp(b, x->producer->inputs[0], both.low, both.high));
    }
    if (outer.low != 0 || outer.high != INFINITY || kiln_fn_of(root) == KILN_FN_RELU) return NULL;
    return kiln_replace_root(patch, root, kiln_emit_unary(b, KILN_FN_RELU, x));
}

const kiln_rule kiln_rule_recognise_clamp = {"recognise-clamp", KILN_OP_ELEMENTWISE,
                                             recognise_clamp};
