#include "ir/program.h"

static const char *const names[KILN_FN_COUNT] = {
    "constant",  "cast",      "neg",     "abs",        "sign",   "floor",      "ceil",
    "round",     "sqrt",      "rsqrt",   "exp",        "expm1",  "log",        "log1p",
    "sin",       "cos",       "tan",     "asin",       "acos",   "atan",       "sinh",
    "cosh",      "tanh",      "asinh",   "acosh",      "atanh",  "erf",        "erfc",
    "lgamma",    "relu",      "sigmoid", "softplus",   "silu",   "hard_swish", "gelu",
    "gelu_tanh", "not",       "is_nan",  "is_inf",     "add",    "sub",        "mul",
    "div",       "floor_div", "rem",     "mod",        "pow",    "min",        "max",
    "atan2",     "prelu",     "and",     "or",         "xor",    "shift_left", "shift_right",
    "equal",     "not_equal", "less",    "less_equal", "select", "clamp",      "saturate"};

const char *kiln_fn_name(kiln_fn fn) {
    return names[fn];
}

int kiln_fn_arity(kiln_fn fn) {
    if (fn == KILN_FN_CONSTANT) return 0;
    if (fn == KILN_FN_SELECT || fn == KILN_FN_CLAMP) return 3;
    return fn >= KILN_FN_ADD && fn <= KILN_FN_LESS_EQUAL ? 2 : 1;
}

bool kiln_program_only_widens(const kiln_program *program, int reg) {
    for (int i = 0; i < program->length; i++) {
        const kiln_instruction *instruction = &program->code[i];
        if (instruction->fn == KILN_FN_CAST && instruction->dtype == KILN_F32) continue;
        for (int a = 0; a < kiln_fn_arity(instruction->fn); a++) {
            if (instruction->args[a] == reg) return false;
        }
    }
    return program->length > 0;
}
