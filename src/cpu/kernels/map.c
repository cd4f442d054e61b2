/* One pointwise function over a block of rows. */
#include "cpu/kernels/functions.h"

INLINE vec truth(ivec mask) {
    return (vec)(mask & (ivec)splat(1));
}

INLINE vec apply(kiln_fn fn, vec a, vec b, vec c) {
    switch (fn) {
    case KILN_FN_MULTIPLY_ADD: return multiply_add(a, b, c);
    case KILN_FN_NEG: return -a;
    case KILN_FN_ABS: return magnitude(a);
    case KILN_FN_SIGN: return choose(is_nan(a), a, truth(a > 0) - truth(a < 0));
    case KILN_FN_FLOOR: return round_down(a);
    case KILN_FN_CEIL: return -round_down(-a);
    case KILN_FN_ROUND: return round_even(a);
    case KILN_FN_SQRT: return square_root(a);
    case KILN_FN_RSQRT: return splat(1) / square_root(a);
    case KILN_FN_EXP: return vec_exp(a);
    case KILN_FN_EXPM1: return vec_expm1(a);
    case KILN_FN_LOG: return vec_log(a);
    case KILN_FN_SIN: return vec_sin(a);
    case KILN_FN_COS: return vec_cos(a);
    case KILN_FN_TANH: return vec_tanh(a);
    case KILN_FN_ERF: return vec_erf(a);
    case KILN_FN_RELU: return at_least(a, splat(0));
    case KILN_FN_SIGMOID: return times_sigmoid(splat(1), a);
    case KILN_FN_SOFTPLUS: return vec_softplus(a);
    case KILN_FN_SILU: return times_sigmoid(a, a);
    case KILN_FN_HARD_SWISH: return vec_hard_swish(a);
    case KILN_FN_GELU: return vec_gelu(a);
    case KILN_FN_GELU_TANH: return vec_gelu_tanh(a);
    case KILN_FN_NOT: return 1 - a;
    case KILN_FN_IS_NAN: return truth(is_nan(a));
    case KILN_FN_IS_INF: return truth(magnitude(a) == INFINITY);
    case KILN_FN_ADD: return a + b;
    case KILN_FN_SUB: return a - b;
    case KILN_FN_MUL: return a * b;
    case KILN_FN_DIV: return a / b;
    case KILN_FN_MIN: return minimum(a, b);
    case KILN_FN_MAX: return maximum(a, b);
    case KILN_FN_PRELU: return choose(a < 0, a * b, a);
    case KILN_FN_EQUAL: return truth(a == b);
    case KILN_FN_NOT_EQUAL: return truth(a != b);
    case KILN_FN_LESS: return truth(a < b);
    case KILN_FN_LESS_EQUAL: return truth(a <= b);
    case KILN_FN_SELECT: return choose(a != 0, b, c);
    case KILN_FN_CLAMP: return minimum(maximum(a, b), c);
    case KILN_FN_SATURATE:
        return choose(is_nan(a), splat(0), round_even(at_most(at_least(a, b), b + UINT8_MAX)));
    default: return a;
    }
}

INLINE void map_vector(kiln_fn fn, int arity, const kiln_map_operand *operands, float *result,
                       int64_t column, int64_t count) {
    vec x[3] = {{0}};
    UNROLL for (int i = 0; i < arity; i++) {
        /* The sole operand of a function is never broadcast, unless the function is a copy. */
        bool is_broadcast = (arity > 1 || fn == KILN_FN_CAST) && operands[i].is_broadcast;
        x[i] =
            is_broadcast ? splat(*operands[i].data) : load_some(operands[i].data + column, count);
    }
    store_some(result + column, apply(fn, x[0], x[1], x[2]), count);
}

INLINE void map_rows(kiln_fn fn, int arity, const kiln_map_block *given) {
    kiln_map_block block = *given;
    for (; block.rows > 0; block.rows--, block.result += block.result_pitch) {
        int64_t c = 0;
        for (; c + LANES <= block.columns; c += LANES) {
            map_vector(fn, arity, block.operands, block.result, c, LANES);
        }
        if (c < block.columns) {
            map_vector(fn, arity, block.operands, block.result, c, block.columns - c);
        }
        UNROLL for (int i = 0; i < arity; i++) block.operands[i].data += block.operands[i].pitch;
    }
}

#define MAP(name, arity)                                                                           \
    case KILN_FN_##name: map_rows(KILN_FN_##name, arity, block); break;

void KILN_KERNEL(map)(kiln_fn fn, const kiln_map_block *block) {
    switch (fn) {
        KILN_MAPPED_FUNCTIONS(MAP)
    default: break;
    }
}
