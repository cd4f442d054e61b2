/* Walks over a dimension's expression: searching, substituting, printing and encoding. */
#include <inttypes.h>
#include <stdlib.h>

#include "ir/polynomial.h"

#define EACH_TERM(term, dim)                                                                       \
    for (const kiln_term *term = (dim).expr->terms;                                                \
         term != (dim).expr->terms + (dim).expr->term_count; term++)

static bool has_terms(kiln_dim dim) {
    return dim.expr && !kiln_dim_is_unknown(dim);
}

bool kiln_dim_any_symbol(kiln_dim dim, bool (*test)(const kiln_symbol *symbol, void *user),
                         void *user) {
    if (!has_terms(dim)) return false;
    EACH_TERM(term, dim) {
        for (int i = 0; i < term->factor_count; i++) {
            const kiln_atom *atom = term->factors[i];
            if (atom->opcode == KILN_DIM_AXIS ? test(&atom->symbol, user)
                                              : kiln_dim_any_symbol(atom->a, test, user) ||
                                                    kiln_dim_any_symbol(atom->b, test, user)) {
                return true;
            }
        }
    }
    return false;
}

kiln_dim kiln_dim_substitute(kiln_dim dim,
                             kiln_dim (*lookup)(const kiln_symbol *symbol, void *user),
                             void *user) {
    if (!has_terms(dim)) return dim;
    kiln_dim sum = kiln_dim_of(dim.value);
    EACH_TERM(term, dim) {
        kiln_dim product = kiln_dim_of(term->coefficient);
        for (int i = 0; i < term->factor_count; i++) {
            const kiln_atom *atom = term->factors[i];
            kiln_dim factor =
                atom->opcode == KILN_DIM_AXIS
                    ? lookup(&atom->symbol, user)
                    : kiln_dim_apply(atom->opcode, kiln_dim_substitute(atom->a, lookup, user),
                                     kiln_dim_substitute(atom->b, lookup, user));
            product = kiln_dim_mul(product, factor);
        }
        sum = kiln_dim_add(sum, product);
    }
    return sum;
}

static void print_dim(kiln_label *label, kiln_dim dim);

static void print_grouped(kiln_label *label, kiln_dim dim) {
    bool is_simple = !dim.expr || kiln_dim_as_symbol(dim);
    if (!is_simple) kiln_label_printf(label, "(");
    print_dim(label, dim);
    if (!is_simple) kiln_label_printf(label, ")");
}

static void print_atom(kiln_label *label, const kiln_atom *atom, bool stands_alone) {
    if (atom->opcode == KILN_DIM_AXIS) {
        kiln_label_printf(label, "%s", atom->symbol.name ? atom->symbol.name : "?");
    } else if (atom->opcode == KILN_DIM_FLOOR_DIV) {
        if (!stands_alone) kiln_label_printf(label, "(");
        print_grouped(label, atom->a);
        kiln_label_printf(label, "/");
        print_grouped(label, atom->b);
        if (!stands_alone) kiln_label_printf(label, ")");
    } else {
        kiln_label_printf(label, "%s(",
                          atom->opcode == KILN_DIM_MIN   ? "min"
                          : atom->opcode == KILN_DIM_MAX ? "max"
                                                         : "broadcast");
        print_dim(label, atom->a);
        kiln_label_printf(label, ",");
        print_dim(label, atom->b);
        kiln_label_printf(label, ")");
    }
}

static void print_dim(kiln_label *label, kiln_dim dim) {
    if (!dim.expr) {
        kiln_label_printf(label, "%" PRId64, dim.value);
        return;
    }
    EACH_TERM(term, dim) {
        int64_t magnitude = llabs(term->coefficient);
        if (term->coefficient < 0 || term != dim.expr->terms) {
            kiln_label_printf(label, "%s", term->coefficient < 0 ? "-" : "+");
        }
        if (magnitude != 1) kiln_label_printf(label, "%" PRId64 "*", magnitude);
        for (int i = term->factor_count - 1; i >= 0; i--) {
            print_atom(label, term->factors[i], magnitude == 1 && term->factor_count == 1);
            if (i) kiln_label_printf(label, "*");
        }
    }
    if (dim.value) kiln_label_printf(label, "%+" PRId64, dim.value);
}

kiln_label kiln_dim_label(kiln_dim dim) {
    if (kiln_dim_is_unknown(dim)) return (kiln_label){"?"};
    kiln_label label = {""};
    print_dim(&label, dim);
    return label;
}

static bool push_word(kiln_arena *arena, kiln_dim_code *code, int64_t word) {
    return KILN_PUSH(arena, &code->words, word);
}

static bool encode_constant(kiln_arena *arena, int64_t value, kiln_dim_code *code) {
    return push_word(arena, code, KILN_DIM_CONSTANT) && push_word(arena, code, value);
}

static bool encode_atom(kiln_arena *arena, const kiln_atom *atom, kiln_dim_code *code) {
    if (atom->opcode != KILN_DIM_AXIS) {
        return kiln_dim_encode(arena, atom->a, code) && kiln_dim_encode(arena, atom->b, code) &&
               push_word(arena, code, atom->opcode);
    }
    size_t index = 0;
    while (index < code->operands.count && code->operands.at[index] != atom->symbol.origin) index++;
    if (index == code->operands.count && !KILN_PUSH(arena, &code->operands, atom->symbol.origin)) {
        return false;
    }
    return push_word(arena, code, KILN_DIM_AXIS) && push_word(arena, code, (int64_t)index) &&
           push_word(arena, code, atom->symbol.axis);
}

static bool encode_term(kiln_arena *arena, const kiln_term *term, kiln_dim_code *code) {
    for (int i = 0; i < term->factor_count; i++) {
        if (!encode_atom(arena, term->factors[i], code)) return false;
        if (i && !push_word(arena, code, KILN_DIM_MUL)) return false;
    }
    return term->coefficient == 1 || (encode_constant(arena, term->coefficient, code) &&
                                      push_word(arena, code, KILN_DIM_MUL));
}

bool kiln_dim_encode(kiln_arena *arena, kiln_dim dim, kiln_dim_code *code) {
    if (!dim.expr) return encode_constant(arena, dim.value, code);
    EACH_TERM(term, dim) {
        if (!encode_term(arena, term, code)) return false;
        if (term != dim.expr->terms && !push_word(arena, code, KILN_DIM_ADD)) return false;
    }
    return !dim.value ||
           (encode_constant(arena, dim.value, code) && push_word(arena, code, KILN_DIM_ADD));
}
