/* Identities of scalar arithmetic, and the canonical forms that later rules match. */
#include <math.h>

#include "passes/match.h"
#include "passes/rules.h"

static bool is_commutative(kiln_fn fn) {
    return fn == KILN_FN_ADD || fn == KILN_FN_MUL || fn == KILN_FN_MIN || fn == KILN_FN_MAX ||
           fn == KILN_FN_AND || fn == KILN_FN_OR || fn == KILN_FN_XOR || fn == KILN_FN_EQUAL ||
           fn == KILN_FN_NOT_EQUAL;
}

/* f(constant, x) = f(x, constant) for a commutative f. */
static kiln_error *order_operands(kiln_patch *patch, kiln_node *node) {
    kiln_fn fn = kiln_fn_of(node);
    if (!is_commutative(fn)) return NULL;
    if (!kiln_is_constant(node->inputs[0]) || kiln_is_constant(node->inputs[1])) return NULL;
    return kiln_replace_root(
        patch, node, kiln_emit_binary(patch->builder, fn, node->inputs[1], node->inputs[0]));
}

const kiln_rule kiln_rule_order_operands = {"order-operands", KILN_OP_ELEMENTWISE, order_operands};

/* True if the other operands give the result its shape, whatever operand `skipped` adds. */
static bool others_give_shape(const kiln_node *node, int skipped) {
    for (int i = 0; i < node->input_count; i++) {
        if (i != skipped && node->inputs[i] &&
            kiln_type_same_shape(&node->inputs[i]->type, &node->outputs[0]->type)) {
            return true;
        }
    }
    return false;
}

static kiln_value *emit_with_operand(kiln_builder *b, const kiln_node *node, int index,
                                     kiln_value *operand) {
    kiln_value *inputs[3] = {node->inputs[0], node->inputs[1], node->inputs[2]};
    inputs[index] = operand;
    return kiln_emit(b, node->op, node->attrs, inputs, 3);
}

static kiln_value *with_smaller_operand(kiln_builder *b, const kiln_node *node, int index) {
    const kiln_value *operand = node->inputs[index];
    const kiln_node *expand = kiln_producer_if(operand, KILN_OP_EXPAND);
    if (expand) {
        kiln_value *result = emit_with_operand(b, node, index, expand->inputs[0]);
        if (kiln_type_same_shape(&result->type, &node->outputs[0]->type)) return result;
        return KILN_EMIT(b, &kiln_op_expand, NULL, result, expand->inputs[1]);
    }
    double ignored;
    if (operand->type.rank == 0 || !kiln_is_uniform(operand, &ignored)) return NULL;
    if (!others_give_shape(node, index)) return NULL;
    kiln_view first = {.dtype = operand->type.dtype, .data = kiln_constant_view(operand).data};
    return emit_with_operand(b, node, index, kiln_emit_constant(b, &first, KILN_COPY));
}

/* f(expand(x), y) = expand(f(x, y)), and a constant of equal elements acts as a scalar. */
static kiln_error *shrink_operands(kiln_patch *patch, kiln_node *node) {
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        kiln_value *result = with_smaller_operand(patch->builder, node, i);
        if (result) return kiln_replace_root(patch, node, result);
    }
    return NULL;
}

const kiln_rule kiln_rule_shrink_operands = {"shrink-operands", KILN_OP_ELEMENTWISE,
                                             shrink_operands};

static kiln_value *operand_of(const kiln_value *value, kiln_fn fn) {
    const kiln_node *node = kiln_producer_if_fn(value, fn);
    return node ? node->inputs[0] : NULL;
}

static int significand_bits(kiln_dtype dtype) {
    switch (dtype) {
    case KILN_BF16: return 8;
    case KILN_F16: return 11;
    case KILN_F32: return 24;
    case KILN_F64: return 53;
    default: return (int)kiln_dtype_size(dtype) * 8 - kiln_is_signed_integer(dtype);
    }
}

static bool holds_every_value(kiln_dtype to, kiln_dtype from) {
    if (from == KILN_BOOL) return true;
    if (to == KILN_BOOL || (kiln_is_float(from) && !kiln_is_float(to))) return false;
    if (kiln_is_float(from)) return kiln_dtype_size(to) > kiln_dtype_size(from);
    if (kiln_is_signed_integer(from) && kiln_is_integer(to) && !kiln_is_signed_integer(to)) {
        return false;
    }
    return significand_bits(to) >= significand_bits(from);
}

static kiln_value *simplify_cast(kiln_builder *b, kiln_value *x, kiln_dtype to) {
    if (x->type.dtype == to) return x;
    kiln_value *source = operand_of(x, KILN_FN_CAST);
    if (!source || !holds_every_value(x->type.dtype, source->type.dtype)) return NULL;
    return kiln_emit_cast(b, source, to);
}

static kiln_value *simplify_power(kiln_builder *b, kiln_value *x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 2 || exponent == 3) {
        kiln_value *square = kiln_emit_binary(b, KILN_FN_MUL, x, x);
        return exponent == 2 ? square : kiln_emit_binary(b, KILN_FN_MUL, square, x);
    }
    if (!kiln_is_float(x->type.dtype) || fabs(exponent) != 0.5) return NULL;
    return kiln_emit_unary(b, exponent > 0 ? KILN_FN_SQRT : KILN_FN_RSQRT, x);
}

/* Other divisors stay, since x * (1 / c) may round differently from x / c. */
static bool has_exact_inverse(double divisor) {
    int exponent;
    return fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -13 && exponent < 15;
}

static kiln_value *simplify_with_scalar(kiln_builder *b, kiln_fn fn, kiln_value *x, double y) {
    bool is_float = kiln_is_float(x->type.dtype);
    switch (fn) {
    case KILN_FN_ADD: return y == 0 ? x : NULL;
    case KILN_FN_SUB:
        if (y == 0) return x;
        return is_float ? kiln_emit_with_scalar(b, KILN_FN_ADD, x, -y) : NULL;
    case KILN_FN_MUL: return y == 1 ? x : NULL;
    case KILN_FN_DIV:
        if (y == 1) return x;
        if (!is_float || !has_exact_inverse(y)) return NULL;
        return kiln_emit_with_scalar(b, KILN_FN_MUL, x, 1 / y);
    case KILN_FN_POW: return simplify_power(b, x, y);
    case KILN_FN_AND: return x->type.dtype == KILN_BOOL && y == 1 ? x : NULL;
    case KILN_FN_OR: return y == 0 ? x : NULL;
    default: return NULL;
    }
}

static kiln_value *simplify_select(kiln_builder *b, const kiln_node *node) {
    kiln_value *inverted = operand_of(node->inputs[0], KILN_FN_NOT);
    if (inverted) return kiln_emit_select(b, inverted, node->inputs[2], node->inputs[1]);
    double condition;
    if (!kiln_is_uniform(node->inputs[0], &condition)) return NULL;
    kiln_value *chosen = node->inputs[condition != 0 ? 1 : 2];
    return kiln_type_same_shape(&chosen->type, &node->outputs[0]->type) ? chosen : NULL;
}

static kiln_value *simplified(kiln_builder *b, const kiln_node *node) {
    kiln_fn fn = kiln_fn_of(node);
    kiln_value *x = node->inputs[0], *y = node->inputs[1];
    double scalar;
    if (fn == KILN_FN_CAST) return simplify_cast(b, x, node->outputs[0]->type.dtype);
    if (fn == KILN_FN_NEG || fn == KILN_FN_NOT) return operand_of(x, fn);
    if (fn == KILN_FN_SELECT) return simplify_select(b, node);
    if (kiln_is_scalar(y, &scalar)) return simplify_with_scalar(b, fn, x, scalar);
    if (fn == KILN_FN_DIV && kiln_is_scalar_equal(x, 1) && operand_of(y, KILN_FN_SQRT)) {
        return kiln_emit_unary(b, KILN_FN_RSQRT, operand_of(y, KILN_FN_SQRT));
    }
    return NULL;
}

static kiln_error *simplify_arithmetic(kiln_patch *patch, kiln_node *node) {
    return kiln_replace_root(patch, node, simplified(patch->builder, node));
}

const kiln_rule kiln_rule_simplify_arithmetic = {"simplify-arithmetic", KILN_OP_ELEMENTWISE,
                                                 simplify_arithmetic};

/* reduce(reduce(x, p), q) = reduce(x, p and q), for floats. */
static kiln_error *merge_reductions(kiln_patch *patch, kiln_node *outer) {
    const kiln_node *inner = kiln_producer_if(outer->inputs[0], KILN_OP_REDUCE);
    if (!inner || outer->inputs[0]->use_count != 1) return NULL;
    const kiln_reduce_attrs *first = inner->attrs, *second = outer->attrs;
    kiln_ints axes = first->axes;
    if (first->reduction != second->reduction || !kiln_is_float(outer->inputs[0]->type.dtype) ||
        axes.count + second->axes.count > KILN_MAX_RANK) {
        return NULL;
    }
    for (int i = 0; i < second->axes.count; i++) axes.at[axes.count++] = second->axes.at[i];
    return kiln_replace_root(
        patch, outer,
        kiln_emit_reduce(patch->builder, first->reduction, inner->inputs[0], &axes, true));
}

const kiln_rule kiln_rule_merge_reductions = {"merge-reductions", KILN_OP_REDUCE, merge_reductions};

/* sum(x) / n = mean(x), where n is the number of terms. */
static kiln_error *sum_to_mean(kiln_patch *patch, kiln_node *node) {
    double factor;
    const kiln_value *total = kiln_unscaled(node->outputs[0], &factor);
    const kiln_node *sum = kiln_producer_if(total, KILN_OP_REDUCE);
    if (!sum || total->use_count != 1) return NULL;
    const kiln_reduce_attrs *attrs = sum->attrs;
    if (attrs->reduction != KILN_REDUCE_SUM) return NULL;
    for (int i = 0; i < attrs->axes.count; i++) {
        kiln_dim size = sum->inputs[0]->type.dims[attrs->axes.at[i]];
        if (!kiln_dim_is_constant(size)) return NULL;
        factor *= (double)size.value;
    }
    if (!(fabs(factor - 1) <= (total->type.dtype == KILN_F64 ? 1e-15 : 1e-7))) return NULL;
    return kiln_replace_root(
        patch, node,
        kiln_emit_reduce(patch->builder, KILN_REDUCE_MEAN, sum->inputs[0], &attrs->axes, true));
}

const kiln_rule kiln_rule_sum_to_mean = {"sum-to-mean", KILN_OP_ELEMENTWISE, sum_to_mean};
