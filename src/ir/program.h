/* Scalar functions, and straight-line programs of them: fused pointwise regions and epilogues. */
#ifndef KILN_IR_PROGRAM_H
#define KILN_IR_PROGRAM_H

#include "base/element.h"

/* Stored in engine files: never renumbered or reused. Operands have one element type, which is
 * the result's, unless noted. Integer arithmetic wraps; integer division by zero gives 0. */
typedef enum kiln_fn {
    KILN_FN_CONSTANT = 0, /* In programs only: the instruction's `constant`. */
    KILN_FN_CAST = 1,     /* To any type, as base/element.h converts. */
    KILN_FN_NEG = 2,
    KILN_FN_ABS = 3,
    KILN_FN_SIGN = 4,
    KILN_FN_FLOOR = 5,
    KILN_FN_CEIL = 6,
    KILN_FN_ROUND = 7, /* Halves go to even. */
    KILN_FN_SQRT = 8,
    KILN_FN_RSQRT = 9,
    KILN_FN_EXP = 10,
    KILN_FN_EXPM1 = 11,
    KILN_FN_LOG = 12,
    KILN_FN_LOG1P = 13,
    KILN_FN_SIN = 14,
    KILN_FN_COS = 15,
    KILN_FN_TAN = 16,
    KILN_FN_ASIN = 17,
    KILN_FN_ACOS = 18,
    KILN_FN_ATAN = 19,
    KILN_FN_SINH = 20,
    KILN_FN_COSH = 21,
    KILN_FN_TANH = 22,
    KILN_FN_ASINH = 23,
    KILN_FN_ACOSH = 24,
    KILN_FN_ATANH = 25,
    KILN_FN_ERF = 26,
    KILN_FN_ERFC = 27,
    KILN_FN_LGAMMA = 28,
    KILN_FN_RELU = 29,
    KILN_FN_SIGMOID = 30,
    KILN_FN_SOFTPLUS = 31,
    KILN_FN_SILU = 32,       /* x * sigmoid(x) */
    KILN_FN_HARD_SWISH = 33, /* x * clamp(x / 6 + 0.5, 0, 1) */
    KILN_FN_GELU = 34,
    KILN_FN_GELU_TANH = 35,
    KILN_FN_NOT = 36,    /* Logical for bool, bitwise for integers; so are AND, OR and XOR. */
    KILN_FN_IS_NAN = 37, /* Gives bool. */
    KILN_FN_IS_INF = 38, /* Gives bool. */
    KILN_FN_ADD = 39,
    KILN_FN_SUB = 40,
    KILN_FN_MUL = 41,
    KILN_FN_DIV = 42, /* Integers truncate towards zero. */
    KILN_FN_FLOOR_DIV = 43,
    KILN_FN_REM = 44, /* The result has the dividend's sign, as in C. */
    KILN_FN_MOD = 45, /* The result has the divisor's sign, as in Python. */
    KILN_FN_POW = 46,
    KILN_FN_MIN = 47, /* MIN, MAX, RELU and CLAMP pass NaN on. */
    KILN_FN_MAX = 48,
    KILN_FN_ATAN2 = 49,
    KILN_FN_PRELU = 50, /* a < 0 ? a * b : a */
    KILN_FN_AND = 51,
    KILN_FN_OR = 52,
    KILN_FN_XOR = 53,
    KILN_FN_SHIFT_LEFT = 54,
    KILN_FN_SHIFT_RIGHT = 55,
    KILN_FN_EQUAL = 56, /* The comparisons give bool. */
    KILN_FN_NOT_EQUAL = 57,
    KILN_FN_LESS = 58,
    KILN_FN_LESS_EQUAL = 59,
    KILN_FN_SELECT = 60, /* a ? b : c, where a is bool. */
    KILN_FN_CLAMP = 61,  /* min(max(a, b), c) */
    /* From a float to int8 or uint8: rounds halves to even, and saturates. NaN gives 0. */
    KILN_FN_SATURATE = 62,
    KILN_FN_COUNT
} kiln_fn;

/* In lower case, such as "hard_swish". */
const char *kiln_fn_name(kiln_fn fn);
int kiln_fn_arity(kiln_fn fn);

enum { KILN_MAX_PROGRAM_OPERANDS = 16, KILN_MAX_PROGRAM_LENGTH = 64 };

typedef struct kiln_instruction {
    kiln_fn fn;
    kiln_dtype dtype; /* Of the result. */
    int32_t args[3];  /* Registers. Those past the function's arity are 0. */
    double constant;  /* Exact in `dtype`. 0 unless `fn` is KILN_FN_CONSTANT. */
} kiln_instruction;

/* Registers 0..operand_count-1 hold the operands, instruction i writes register operand_count + i,
 * and the last instruction is the result. Float16 and bfloat16 are storage types here: registers
 * hold them as float32, so they mix freely with float32, and only the stored result need be
 * rounded. A length of 0 means no program. */
typedef struct kiln_program {
    int32_t operand_count;
    int32_t length;
    const kiln_instruction *code;
} kiln_program;

/* True if nothing reads register `reg` but casts to float32, so that a kernel may supply it so. */
bool kiln_program_only_widens(const kiln_program *program, int reg);

#endif
