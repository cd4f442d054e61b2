/* The normal form behind ir/dim.h: a sum of products of atoms. Private to the dim*.c files. */
#ifndef KILN_IR_POLYNOMIAL_H
#define KILN_IR_POLYNOMIAL_H

#include "ir/dim.h"

enum { KILN_MAX_TERMS = 20, KILN_MAX_FACTORS = 6 };

/* No symbolic expression is taken to leave this range, so it also stands for "no bound". */
#define KILN_DIM_BOUND ((int64_t)1 << 61)

typedef struct kiln_interval {
    int64_t low, high;
} kiln_interval;

/* A symbol, or an operation that a polynomial cannot express. */
typedef struct kiln_atom {
    kiln_dim_opcode opcode; /* KILN_DIM_AXIS for a symbol. */
    kiln_symbol symbol;
    kiln_dim a, b;
    uint32_t id;
    int size; /* Nodes in its tree, which bounds every recursion over it. */
    kiln_interval range;
} kiln_atom;

typedef struct kiln_term {
    int64_t coefficient;
    int factor_count;
    const kiln_atom *factors[KILN_MAX_FACTORS]; /* By falling id. */
} kiln_term;

/* Terms are sorted by degree, then by their factors' ids, highest first. None is constant. */
struct kiln_expr {
    kiln_dim_table *table;
    uint32_t id;
    int size;
    int term_count;
    const kiln_term *terms;
};

/* A polynomial being worked on, in the same order; its last term may be constant. */
typedef struct kiln_polynomial {
    kiln_dim_table *table;
    bool overflowed;
    int count;
    kiln_term terms[KILN_MAX_TERMS];
} kiln_polynomial;

/* sum += scale * dim, for a dim that is not unknown. */
void kiln_polynomial_add(kiln_polynomial *sum, kiln_dim dim, const kiln_term *scale);
void kiln_polynomial_add_term(kiln_polynomial *sum, const kiln_term *term);
kiln_polynomial kiln_polynomial_of(kiln_dim dim);
kiln_dim kiln_polynomial_intern(const kiln_polynomial *sum);
kiln_interval kiln_polynomial_range(const kiln_polynomial *sum);
/* The greatest common divisor of `seed` and the coefficients of the terms that are not constant. */
int64_t kiln_polynomial_gcd(const kiln_polynomial *sum, int64_t seed);
/* True if `divisor` divides `dividend` with no remainder. */
bool kiln_polynomial_divide(kiln_dim dividend, kiln_dim divisor, kiln_dim *out_quotient);

kiln_interval kiln_dim_range(kiln_dim dim);
/* The atom, if `dim` is exactly that plus its constant part. */
const kiln_atom *kiln_dim_lone_atom(kiln_dim dim);
/* Interns an operation on two dims, of which at least one is symbolic and neither is unknown. */
kiln_dim kiln_dim_atom(kiln_dim_opcode opcode, kiln_dim a, kiln_dim b, kiln_interval range);

#endif
