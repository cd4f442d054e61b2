#include "ir/polynomial.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

/* Larger expressions become unknown. Real models stay under 100. */
enum { LARGEST_TREE = 300 };

static const kiln_term unit = {.coefficient = 1};

/* Positive if `a` sorts first. */
static int compare_factors(const kiln_term *a, const kiln_term *b) {
    if (a->factor_count != b->factor_count) return a->factor_count - b->factor_count;
    for (int i = 0; i < a->factor_count; i++) {
        assert(a->factors[i] && b->factors[i]);
        if (a->factors[i] != b->factors[i]) return a->factors[i]->id > b->factors[i]->id ? 1 : -1;
    }
    return 0;
}

void kiln_polynomial_add_term(kiln_polynomial *sum, const kiln_term *term) {
    if (!term->coefficient) return;
    int at = 0;
    while (at < sum->count && compare_factors(&sum->terms[at], term) > 0) at++;
    kiln_term *place = &sum->terms[at];
    size_t after = (size_t)(sum->count - at);
    if (at < sum->count && !compare_factors(place, term)) {
        sum->overflowed |=
            __builtin_add_overflow(place->coefficient, term->coefficient, &place->coefficient);
        if (place->coefficient) return;
        memmove(place, place + 1, (after - 1) * sizeof *place);
        sum->count--;
    } else if (sum->count == KILN_MAX_TERMS) {
        sum->overflowed = true;
    } else {
        memmove(place + 1, place, after * sizeof *place);
        *place = *term;
        sum->count++;
    }
}

static void add_product(kiln_polynomial *sum, const kiln_term *a, const kiln_term *b) {
    kiln_term product = {.factor_count = a->factor_count + b->factor_count};
    if (product.factor_count > KILN_MAX_FACTORS ||
        __builtin_mul_overflow(a->coefficient, b->coefficient, &product.coefficient)) {
        sum->overflowed = true;
        return;
    }
    for (int i = 0, j = 0; i + j < product.factor_count;) {
        bool from_a =
            j == b->factor_count || (i < a->factor_count && a->factors[i]->id > b->factors[j]->id);
        product.factors[i + j] = from_a ? a->factors[i] : b->factors[j];
        i += from_a;
        j += !from_a;
    }
    kiln_polynomial_add_term(sum, &product);
}

void kiln_polynomial_add(kiln_polynomial *sum, kiln_dim dim, const kiln_term *scale) {
    add_product(sum, &(kiln_term){.coefficient = dim.value}, scale);
    if (!dim.expr) return;
    sum->table = dim.expr->table;
    for (int i = 0; i < dim.expr->term_count; i++) add_product(sum, &dim.expr->terms[i], scale);
}

kiln_polynomial kiln_polynomial_of(kiln_dim dim) {
    kiln_polynomial sum = {0};
    kiln_polynomial_add(&sum, dim, &unit);
    return sum;
}

static kiln_dim table_failure(kiln_dim_table *table) {
    table->failed = true;
    return kiln_dim_unknown();
}

kiln_dim kiln_polynomial_intern(const kiln_polynomial *sum) {
    if (sum->overflowed) return kiln_dim_unknown();
    int count = sum->count;
    int64_t constant = 0;
    if (count && !sum->terms[count - 1].factor_count) constant = sum->terms[--count].coefficient;
    if (!count) return kiln_dim_of(constant);

    int64_t key[1 + KILN_MAX_TERMS * (2 + KILN_MAX_FACTORS)] = {KILN_DIM_ADD};
    size_t words = 1;
    int size = 0;
    for (const kiln_term *term = sum->terms; term < sum->terms + count; term++) {
        if (term->coefficient < -KILN_DIM_BOUND || term->coefficient > KILN_DIM_BOUND) {
            return kiln_dim_unknown();
        }
        key[words++] = term->coefficient;
        key[words++] = term->factor_count;
        for (int i = 0; i < term->factor_count; i++) {
            key[words++] = term->factors[i]->id;
            size += term->factors[i]->size;
        }
    }
    if (size > LARGEST_TREE) return kiln_dim_unknown();

    kiln_dim_table *table = sum->table;
    void **entry = kiln_map_entry(&table->arena, &table->interned, key, words * sizeof key[0]);
    if (!entry) return table_failure(table);
    if (!*entry) {
        kiln_expr *expr = KILN_NEW(&table->arena, kiln_expr, 1);
        const kiln_term *terms =
            kiln_arena_copy(&table->arena, sum->terms, (size_t)count * sizeof *terms);
        if (!expr || !terms) return table_failure(table);
        *expr = (kiln_expr){table, ++table->next_id, size, count, terms};
        *entry = expr;
    }
    return (kiln_dim){constant, *entry};
}

static kiln_dim intern_atom(kiln_dim_table *table, const int64_t key[5], const kiln_atom *fields) {
    void **entry = kiln_map_entry(&table->arena, &table->interned, key, 5 * sizeof key[0]);
    if (!entry) return table_failure(table);
    if (!*entry) {
        kiln_atom *atom = kiln_arena_copy(&table->arena, fields, sizeof *fields);
        if (!atom) return table_failure(table);
        atom->id = ++table->next_id;
        *entry = atom;
    }
    kiln_polynomial sum = {.table = table, .count = 1, .terms = {{1, 1, {*entry}}}};
    return kiln_polynomial_intern(&sum);
}

kiln_dim kiln_dim_symbol(kiln_dim_table *table, struct kiln_value *origin, int axis,
                         const char *name) {
    const int64_t key[5] = {KILN_DIM_AXIS, (int64_t)(intptr_t)origin, axis};
    const kiln_atom atom = {.opcode = KILN_DIM_AXIS,
                            .symbol = {origin, axis, name},
                            .size = 1,
                            .range = {0, KILN_MAX_ELEMENTS}};
    return intern_atom(table, key, &atom);
}

kiln_dim kiln_dim_atom(kiln_dim_opcode opcode, kiln_dim a, kiln_dim b, kiln_interval range) {
    if (range.low == range.high && llabs(range.low) < KILN_DIM_BOUND) return kiln_dim_of(range.low);
    assert(a.expr || b.expr);
    int64_t a_id = a.expr ? a.expr->id : 0, b_id = b.expr ? b.expr->id : 0;
    bool swap = opcode != KILN_DIM_FLOOR_DIV && (a_id != b_id ? a_id < b_id : a.value < b.value);
    const int64_t key[5] = {opcode, swap ? b_id : a_id, swap ? b.value : a.value,
                            swap ? a_id : b_id, swap ? a.value : b.value};
    const kiln_atom atom = {.opcode = opcode,
                            .a = swap ? b : a,
                            .b = swap ? a : b,
                            .size = 1 + (a.expr ? a.expr->size : 1) + (b.expr ? b.expr->size : 1),
                            .range = range};
    return intern_atom(a.expr ? a.expr->table : b.expr->table, key, &atom);
}

const kiln_atom *kiln_dim_lone_atom(kiln_dim dim) {
    if (!dim.expr || dim.expr->term_count != 1) return NULL;
    const kiln_term *term = dim.expr->terms;
    return term->coefficient == 1 && term->factor_count == 1 ? term->factors[0] : NULL;
}

static int64_t saturate(__int128 value) {
    if (value > KILN_DIM_BOUND) return KILN_DIM_BOUND;
    return value < -KILN_DIM_BOUND ? -KILN_DIM_BOUND : (int64_t)value;
}

static kiln_interval multiply_ranges(kiln_interval a, kiln_interval b) {
    int64_t p = saturate((__int128)a.low * b.low), q = saturate((__int128)a.low * b.high);
    int64_t r = saturate((__int128)a.high * b.low), s = saturate((__int128)a.high * b.high);
    return (kiln_interval){kiln_min(kiln_min(p, q), kiln_min(r, s)),
                           kiln_max(kiln_max(p, q), kiln_max(r, s))};
}

kiln_interval kiln_polynomial_range(const kiln_polynomial *sum) {
    if (sum->overflowed) return (kiln_interval){-KILN_DIM_BOUND, KILN_DIM_BOUND};
    __int128 low = 0, high = 0;
    for (const kiln_term *term = sum->terms; term < sum->terms + sum->count; term++) {
        kiln_interval range = {term->coefficient, term->coefficient};
        for (int i = 0; i < term->factor_count; i++) {
            range = multiply_ranges(range, term->factors[i]->range);
        }
        low += range.low;
        high += range.high;
    }
    return (kiln_interval){saturate(low), saturate(high)};
}

kiln_interval kiln_dim_range(kiln_dim dim) {
    if (!dim.expr) return (kiln_interval){saturate(dim.value), saturate(dim.value)};
    kiln_polynomial sum = kiln_polynomial_of(dim);
    return kiln_polynomial_range(&sum);
}

int64_t kiln_polynomial_gcd(const kiln_polynomial *sum, int64_t seed) {
    for (const kiln_term *term = sum->terms; term < sum->terms + sum->count; term++) {
        for (int64_t other = term->factor_count ? llabs(term->coefficient) : 0; other;) {
            int64_t rest = seed % other;
            seed = other;
            other = rest;
        }
    }
    return seed;
}

static bool divide_terms(const kiln_term *a, const kiln_term *b, kiln_term *out) {
    if (a->coefficient == INT64_MIN || a->coefficient % b->coefficient) return false;
    *out = (kiln_term){.coefficient = a->coefficient / b->coefficient};
    int matched = 0;
    for (int i = 0; i < a->factor_count; i++) {
        if (matched < b->factor_count && a->factors[i] == b->factors[matched]) {
            matched++;
        } else {
            out->factors[out->factor_count++] = a->factors[i];
        }
    }
    return matched == b->factor_count;
}

bool kiln_polynomial_divide(kiln_dim dividend, kiln_dim divisor, kiln_dim *out_quotient) {
    kiln_polynomial rest = kiln_polynomial_of(dividend);
    kiln_polynomial quotient = {.table = divisor.expr->table};
    while (rest.count && !rest.overflowed && !quotient.overflowed) {
        kiln_term term;
        if (!divide_terms(&rest.terms[0], &divisor.expr->terms[0], &term)) return false;
        kiln_polynomial_add_term(&quotient, &term);
        term.coefficient = -term.coefficient;
        kiln_polynomial_add(&rest, divisor, &term);
    }
    *out_quotient = kiln_polynomial_intern(&quotient);
    return !rest.overflowed && !quotient.overflowed;
}
