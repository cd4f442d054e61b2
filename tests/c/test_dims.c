/* Symbolic dimensions, against plain integer arithmetic. */
#include "base/integer.h"
#include "check.h"
#include "ir/graph.h"

enum { SYMBOL_COUNT = 3, POINT_COUNT = 12 };

/* An expression with its values at some points. */
typedef struct sample {
    kiln_dim dim;
    int64_t values[POINT_COUNT];
} sample;

static int64_t points[POINT_COUNT][SYMBOL_COUNT];

static int64_t draw(int64_t limit) {
    static uint64_t counter;
    counter++;
    return (int64_t)(kiln_hash(&counter, sizeof counter, 7) % (uint64_t)limit);
}

static kiln_dim look_up(const kiln_symbol *symbol, void *point) {
    return kiln_dim_of(((const int64_t *)point)[symbol->axis]);
}

static sample leaf(kiln_dim_table *table, kiln_value *origin) {
    int axis = (int)draw(SYMBOL_COUNT + 2);
    int64_t constant = draw(13) - 4;
    sample s = {axis < SYMBOL_COUNT ? kiln_dim_symbol(table, origin, axis, NULL)
                                    : kiln_dim_of(constant)};
    for (int i = 0; i < POINT_COUNT; i++)
        s.values[i] = axis < SYMBOL_COUNT ? points[i][axis] : constant;
    return s;
}

static sample expression(kiln_dim_table *table, kiln_value *origin, int depth) {
    if (!depth) return leaf(table, origin);
    sample a = expression(table, origin, depth - 1),
           b = expression(table, origin, (int)draw(depth));
    kiln_dim_opcode opcode = (kiln_dim_opcode)(KILN_DIM_ADD + draw(5));
    for (int i = 0; i < POINT_COUNT; i++) {
        if (opcode == KILN_DIM_FLOOR_DIV && !b.values[i]) return a;
    }
    sample s = {kiln_dim_apply(opcode, a.dim, b.dim)};
    for (int i = 0; i < POINT_COUNT; i++) {
        int64_t x = a.values[i], y = b.values[i];
        s.values[i] = opcode == KILN_DIM_ADD         ? x + y
                      : opcode == KILN_DIM_MUL       ? x * y
                      : opcode == KILN_DIM_FLOOR_DIV ? kiln_floor_div(x, y)
                      : opcode == KILN_DIM_MIN       ? kiln_min(x, y)
                                                     : kiln_max(x, y);
    }
    return s;
}

static void test_forms_keep_values_and_proofs_hold(kiln_dim_table *table, kiln_value *origin) {
    int known = 0, proven = 0;
    for (int round = 0; round < 20000; round++) {
        for (int i = 0; i < POINT_COUNT * SYMBOL_COUNT; i++) {
            points[i / SYMBOL_COUNT][i % SYMBOL_COUNT] = draw(20) + round % 2;
        }
        sample a = expression(table, origin, 1 + round % 3), b = expression(table, origin, 1);
        if (kiln_dim_is_unknown(a.dim)) continue;
        known++;
        proven += kiln_dim_less(a.dim, b.dim);
        for (int i = 0; i < POINT_COUNT; i++) {
            CHECK(kiln_dim_is(kiln_dim_substitute(a.dim, look_up, points[i]), a.values[i]));
            CHECK(!kiln_dim_equal(a.dim, b.dim) || a.values[i] == b.values[i]);
            CHECK(!kiln_dim_less(a.dim, b.dim) || a.values[i] < b.values[i]);
            CHECK(!kiln_dim_less_equal(b.dim, a.dim) || b.values[i] <= a.values[i]);
        }
    }
    CHECK(known > 19000 && proven > 500);
}

static void test_common_identities(kiln_dim_table *table, kiln_value *origin) {
    kiln_dim n = kiln_dim_symbol(table, origin, 0, "n"), h = kiln_dim_symbol(table, origin, 1, "h");
    kiln_dim two = kiln_dim_of(2), flat = kiln_dim_mul(kiln_dim_mul(n, h), kiln_dim_of(12));
    CHECK(kiln_dim_equal(kiln_dim_floor_div(flat, kiln_dim_mul(n, kiln_dim_of(6))),
                         kiln_dim_mul(h, two)));
    CHECK(kiln_dim_equal(kiln_dim_floor_div(kiln_dim_floor_div(h, two), two),
                         kiln_dim_floor_div(h, kiln_dim_of(4))));
    CHECK(kiln_dim_equal(kiln_dim_broadcast(kiln_dim_of(1), n), n));
    CHECK(kiln_dim_is(kiln_dim_broadcast(kiln_dim_of(0), kiln_dim_of(1)), 0));
    CHECK(kiln_dim_is_unknown(kiln_dim_mul(kiln_dim_of(INT64_MAX), two)));
    CHECK(
        !strcmp(kiln_dim_label(kiln_dim_add(kiln_dim_mul(n, two), kiln_dim_of(1))).text, "2*n+1"));
}

int main(void) {
    kiln_dim_table table = {0};
    kiln_value origins[2] = {{0}, {1}};
    test_common_identities(&table, &origins[0]);
    test_forms_keep_values_and_proofs_hold(&table, &origins[1]);
    kiln_arena_free(&table.arena);
    return 0;
}
