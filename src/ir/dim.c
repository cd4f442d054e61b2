/* Arithmetic and proofs on dimensions. */
#include "base/integer.h"
#include "ir/polynomial.h"

static const kiln_expr unknown_expr;

kiln_dim kiln_dim_unknown(void) {
    return (kiln_dim){0, &unknown_expr};
}

bool kiln_dim_is_unknown(kiln_dim dim) {
    return dim.expr == &unknown_expr;
}

static bool either_unknown(kiln_dim a, kiln_dim b) {
    return kiln_dim_is_unknown(a) || kiln_dim_is_unknown(b);
}

const kiln_symbol *kiln_dim_as_symbol(kiln_dim dim) {
    const kiln_atom *atom = dim.value ? NULL : kiln_dim_lone_atom(dim);
    return atom && atom->opcode == KILN_DIM_AXIS ? &atom->symbol : NULL;
}

static kiln_polynomial combine(kiln_dim a, int64_t factor, kiln_dim b) {
    kiln_polynomial sum = kiln_polynomial_of(a);
    kiln_polynomial_add(&sum, b, &(kiln_term){.coefficient = factor});
    return sum;
}

kiln_dim kiln_dim_add(kiln_dim a, kiln_dim b) {
    if (either_unknown(a, b)) return kiln_dim_unknown();
    if (!a.expr || !b.expr) {
        kiln_dim sum = {.expr = a.expr ? a.expr : b.expr};
        return __builtin_add_overflow(a.value, b.value, &sum.value) ? kiln_dim_unknown() : sum;
    }
    kiln_polynomial sum = combine(a, 1, b);
    return kiln_polynomial_intern(&sum);
}

kiln_dim kiln_dim_sub(kiln_dim a, kiln_dim b) {
    if (either_unknown(a, b)) return kiln_dim_unknown();
    if (!b.expr) return __builtin_sub_overflow(a.value, b.value, &a.value) ? kiln_dim_unknown() : a;
    kiln_polynomial sum = combine(a, -1, b);
    return kiln_polynomial_intern(&sum);
}

kiln_dim kiln_dim_mul(kiln_dim a, kiln_dim b) {
    if (!a.expr && !b.expr) {
        return __builtin_mul_overflow(a.value, b.value, &a.value) ? kiln_dim_unknown() : a;
    }
    if (either_unknown(a, b)) return kiln_dim_unknown();
    if (kiln_dim_is(a, 1) || kiln_dim_is(b, 1)) return a.expr ? a : b;
    kiln_polynomial left = kiln_polynomial_of(a), product = {.table = left.table};
    for (int i = 0; i < left.count; i++) kiln_polynomial_add(&product, b, &left.terms[i]);
    product.overflowed |= left.overflowed;
    return kiln_polynomial_intern(&product);
}

kiln_dim kiln_dim_product(const kiln_dim *dims, int count) {
    kiln_dim product = kiln_dim_of(1);
    for (int i = 0; i < count; i++) product = kiln_dim_mul(product, dims[i]);
    return product;
}

static int64_t divide_bound(int64_t bound, int64_t divisor) {
    return bound == KILN_DIM_BOUND || bound == -KILN_DIM_BOUND ? bound
                                                               : kiln_floor_div(bound, divisor);
}

/* floor(rest / divisor), where no term of `rest` is a multiple of the divisor. */
static kiln_dim divide_remainder(kiln_polynomial *rest, int64_t divisor) {
    int64_t common = kiln_polynomial_gcd(rest, divisor);
    kiln_polynomial reduced = {.table = rest->table};
    for (int i = 0; i < rest->count; i++) {
        rest->terms[i].coefficient = kiln_floor_div(rest->terms[i].coefficient, common);
        kiln_polynomial_add_term(&reduced, &rest->terms[i]);
    }
    divisor /= common;
    kiln_dim dividend = kiln_polynomial_intern(&reduced);
    if (kiln_dim_is_constant(dividend)) return kiln_dim_of(0);
    if (kiln_dim_is_unknown(dividend)) return dividend;

    /* floor((floor(x / d) + c) / e) = floor((x + c * d) / (d * e)) */
    const kiln_atom *inner = kiln_dim_lone_atom(dividend);
    if (inner && inner->opcode == KILN_DIM_FLOOR_DIV && !inner->b.expr) {
        kiln_dim shift = kiln_dim_mul(kiln_dim_of(dividend.value), inner->b);
        return kiln_dim_floor_div(kiln_dim_add(inner->a, shift),
                                  kiln_dim_mul(inner->b, kiln_dim_of(divisor)));
    }
    kiln_interval range = kiln_dim_range(dividend);
    range = (kiln_interval){divide_bound(range.low, divisor), divide_bound(range.high, divisor)};
    return kiln_dim_atom(KILN_DIM_FLOOR_DIV, dividend, kiln_dim_of(divisor), range);
}

static kiln_dim divide_by_positive(kiln_dim dividend, int64_t divisor) {
    if (divisor > KILN_DIM_BOUND) return kiln_dim_unknown();
    kiln_polynomial whole = {.table = dividend.expr->table}, rest = whole;
    for (int i = 0; i < dividend.expr->term_count; i++) {
        kiln_term term = dividend.expr->terms[i];
        bool divides = term.coefficient % divisor == 0;
        if (divides) term.coefficient /= divisor;
        kiln_polynomial_add_term(divides ? &whole : &rest, &term);
    }
    int64_t left_over = (dividend.value % divisor + divisor) % divisor;
    kiln_polynomial_add_term(&whole, &(kiln_term){kiln_floor_div(dividend.value, divisor)});
    kiln_polynomial_add_term(&rest, &(kiln_term){left_over});
    if (rest.overflowed) return kiln_dim_unknown();
    return kiln_dim_add(kiln_polynomial_intern(&whole), divide_remainder(&rest, divisor));
}

static kiln_dim divide_by_symbolic(kiln_dim a, kiln_dim b) {
    kiln_polynomial divisor = kiln_polynomial_of(b);
    int64_t common = b.value > 0           ? kiln_polynomial_gcd(&divisor, b.value)
                     : b.value > INT64_MIN ? kiln_polynomial_gcd(&divisor, -b.value)
                                           : 1;
    kiln_dim primitive = divide_by_positive(b, common), quotient;
    if (kiln_dim_is_unknown(primitive)) return primitive;
    if (kiln_polynomial_divide(a, primitive, &quotient)) {
        return kiln_dim_floor_div(quotient, kiln_dim_of(common));
    }
    kiln_interval range = kiln_dim_range(a);
    bool is_natural = range.low >= 0 && kiln_dim_range(b).low >= 0;
    range = is_natural ? (kiln_interval){0, range.high}
                       : (kiln_interval){-KILN_DIM_BOUND, KILN_DIM_BOUND};
    return kiln_dim_atom(KILN_DIM_FLOOR_DIV, a, b, range);
}

kiln_dim kiln_dim_floor_div(kiln_dim a, kiln_dim b) {
    if (either_unknown(a, b) || kiln_dim_is(b, 0)) return kiln_dim_unknown();
    if (b.expr) return divide_by_symbolic(a, b);
    if (b.value < 0) {
        return kiln_dim_floor_div(kiln_dim_sub(kiln_dim_of(0), a), kiln_dim_sub(kiln_dim_of(0), b));
    }
    return a.expr ? divide_by_positive(a, b.value) : kiln_dim_of(kiln_floor_div(a.value, b.value));
}

kiln_dim kiln_dim_ceil_div(kiln_dim a, kiln_dim b) {
    if (!a.expr && !b.expr && a.value >= 0 && b.value > 0) {
        return kiln_dim_of(kiln_ceil_div(a.value, b.value));
    }
    return kiln_dim_floor_div(kiln_dim_add(a, kiln_dim_sub(b, kiln_dim_of(1))), b);
}

bool kiln_dim_equal(kiln_dim a, kiln_dim b) {
    return a.value == b.value && a.expr == b.expr && !kiln_dim_is_unknown(a);
}

/* Proves a + gap <= b, looking through at most `depth` minima and maxima. */
static bool proves_gap(kiln_dim a, int64_t gap, kiln_dim b, int depth) {
    if (either_unknown(a, b)) return false;
    if (a.expr == b.expr) return (__int128)a.value + gap <= b.value;
    if (!b.expr && b.value > KILN_DIM_BOUND) return true;
    if (!a.expr && a.value < -KILN_DIM_BOUND) return true;
    kiln_polynomial difference = combine(b, -1, a);
    if (kiln_polynomial_range(&difference).low >= gap) return true;
    if (!depth) return false;

    const kiln_atom *left = kiln_dim_lone_atom(a), *right = kiln_dim_lone_atom(b);
    if (left && (left->opcode == KILN_DIM_MIN || left->opcode == KILN_DIM_MAX)) {
        bool first = proves_gap(kiln_dim_add(left->a, kiln_dim_of(a.value)), gap, b, depth - 1);
        bool second = proves_gap(kiln_dim_add(left->b, kiln_dim_of(a.value)), gap, b, depth - 1);
        if (left->opcode == KILN_DIM_MIN ? first || second : first && second) return true;
    }
    if (right && (right->opcode == KILN_DIM_MIN || right->opcode == KILN_DIM_MAX)) {
        bool first = proves_gap(a, gap, kiln_dim_add(right->a, kiln_dim_of(b.value)), depth - 1);
        bool second = proves_gap(a, gap, kiln_dim_add(right->b, kiln_dim_of(b.value)), depth - 1);
        return right->opcode == KILN_DIM_MAX ? first || second : first && second;
    }
    return false;
}

enum { PROOF_DEPTH = 3 };

bool kiln_dim_less(kiln_dim a, kiln_dim b) {
    return proves_gap(a, 1, b, PROOF_DEPTH);
}

bool kiln_dim_less_equal(kiln_dim a, kiln_dim b) {
    return proves_gap(a, 0, b, PROOF_DEPTH);
}

bool kiln_dim_differ(kiln_dim a, kiln_dim b) {
    return kiln_dim_less(a, b) || kiln_dim_less(b, a);
}

kiln_dim kiln_dim_min(kiln_dim a, kiln_dim b) {
    if (either_unknown(a, b)) return kiln_dim_unknown();
    if (kiln_dim_less_equal(a, b)) return a;
    if (kiln_dim_less_equal(b, a)) return b;
    kiln_interval x = kiln_dim_range(a), y = kiln_dim_range(b);
    return kiln_dim_atom(KILN_DIM_MIN, a, b,
                         (kiln_interval){kiln_min(x.low, y.low), kiln_min(x.high, y.high)});
}

kiln_dim kiln_dim_max(kiln_dim a, kiln_dim b) {
    if (either_unknown(a, b)) return kiln_dim_unknown();
    if (kiln_dim_less_equal(a, b)) return b;
    if (kiln_dim_less_equal(b, a)) return a;
    kiln_interval x = kiln_dim_range(a), y = kiln_dim_range(b);
    return kiln_dim_atom(KILN_DIM_MAX, a, b,
                         (kiln_interval){kiln_max(x.low, y.low), kiln_max(x.high, y.high)});
}

/* True if `whole` already is a broadcast with `part`. */
static bool absorbs(kiln_dim whole, kiln_dim part) {
    if (kiln_dim_equal(whole, part) || kiln_dim_is(part, 1)) return true;
    const kiln_atom *atom = whole.value ? NULL : kiln_dim_lone_atom(whole);
    return atom && atom->opcode == KILN_DIM_BROADCAST &&
           (absorbs(atom->a, part) || absorbs(atom->b, part));
}

kiln_dim kiln_dim_broadcast(kiln_dim a, kiln_dim b) {
    if (absorbs(a, b) || (!a.expr && a.value != 1)) return a;
    if (absorbs(b, a) || !b.expr) return b;
    if (kiln_dim_differ(a, kiln_dim_of(1))) return a;
    if (kiln_dim_differ(b, kiln_dim_of(1))) return b;
    if (either_unknown(a, b)) return kiln_dim_unknown();
    kiln_interval x = kiln_dim_range(a), y = kiln_dim_range(b);
    return kiln_dim_atom(KILN_DIM_BROADCAST, a, b,
                         (kiln_interval){kiln_min(x.low, y.low), kiln_max(x.high, y.high)});
}

kiln_dim kiln_dim_apply(kiln_dim_opcode opcode, kiln_dim a, kiln_dim b) {
    switch (opcode) {
    case KILN_DIM_ADD: return kiln_dim_add(a, b);
    case KILN_DIM_MUL: return kiln_dim_mul(a, b);
    case KILN_DIM_FLOOR_DIV: return kiln_dim_floor_div(a, b);
    case KILN_DIM_MIN: return kiln_dim_min(a, b);
    case KILN_DIM_MAX: return kiln_dim_max(a, b);
    case KILN_DIM_BROADCAST: return kiln_dim_broadcast(a, b);
    default: return kiln_dim_unknown();
    }
}
