/* Symbolic dimensions: integer expressions over the sizes that a graph leaves open.
 *
 * Expressions are kept in a normal form and interned, so equal forms compare equal. Arithmetic on
 * constants allocates nothing, which lets one shape rule serve both the build, with symbols, and
 * the planning of a run, with numbers. Whatever overflows or grows too complex becomes unknown, and
 * arithmetic on an unknown gives an unknown. */
#ifndef KILN_IR_DIM_H
#define KILN_IR_DIM_H

#include "base/arena.h"
#include "base/map.h"
#include "base/shape.h"

struct kiln_value;
typedef struct kiln_expr kiln_expr;

/* value + expr. A constant has no expr. */
typedef struct kiln_dim {
    int64_t value;
    const kiln_expr *expr;
} kiln_dim;

/* A size in 0..KILN_MAX_ELEMENTS, defined as that of one axis of one value. */
typedef struct kiln_symbol {
    struct kiln_value *origin;
    int axis;
    const char *name; /* The model's name for it, or NULL. */
} kiln_symbol;

/* Owns expressions. Zero is empty. `failed` is set once memory has run out. */
typedef struct kiln_dim_table {
    kiln_arena arena;
    kiln_map interned;
    uint32_t next_id;
    bool failed;
} kiln_dim_table;

static inline kiln_dim kiln_dim_of(int64_t value) {
    return (kiln_dim){value, NULL};
}

static inline bool kiln_dim_is_constant(kiln_dim dim) {
    return !dim.expr;
}

static inline bool kiln_dim_is(kiln_dim dim, int64_t value) {
    return !dim.expr && dim.value == value;
}

kiln_dim kiln_dim_unknown(void);
bool kiln_dim_is_unknown(kiln_dim dim);

/* The same origin and axis always give the same symbol. `name` is borrowed. */
kiln_dim kiln_dim_symbol(kiln_dim_table *table, struct kiln_value *origin, int axis,
                         const char *name);
/* NULL unless `dim` is exactly one symbol. */
const kiln_symbol *kiln_dim_as_symbol(kiln_dim dim);

kiln_dim kiln_dim_add(kiln_dim a, kiln_dim b);
kiln_dim kiln_dim_sub(kiln_dim a, kiln_dim b);
kiln_dim kiln_dim_mul(kiln_dim a, kiln_dim b);
/* Unknown for a divisor of 0. A symbolic divisor that cancels is taken not to be 0. */
kiln_dim kiln_dim_floor_div(kiln_dim a, kiln_dim b);
kiln_dim kiln_dim_ceil_div(kiln_dim a, kiln_dim b); /* For b > 0. */
kiln_dim kiln_dim_min(kiln_dim a, kiln_dim b);
kiln_dim kiln_dim_max(kiln_dim a, kiln_dim b);
/* a == 1 ? b : a, on the assumption that the two are compatible. Unlike max, 0 beats 1. */
kiln_dim kiln_dim_broadcast(kiln_dim a, kiln_dim b);
kiln_dim kiln_dim_product(const kiln_dim *dims, int count);

/* Each is true only if it is proven for every value of the symbols. A shape rule reports an error
 * when sizes provably differ; the rest is caught when a run is planned. */
bool kiln_dim_equal(kiln_dim a, kiln_dim b);
bool kiln_dim_differ(kiln_dim a, kiln_dim b);
bool kiln_dim_less(kiln_dim a, kiln_dim b);
bool kiln_dim_less_equal(kiln_dim a, kiln_dim b);

/* True if `test` holds for any symbol in `dim`. */
bool kiln_dim_any_symbol(kiln_dim dim, bool (*test)(const kiln_symbol *symbol, void *user),
                         void *user);
/* `dim` with each symbol replaced by what `lookup` returns. Allocates nothing, and so is
 * thread-safe, if that is always a constant or unknown. */
kiln_dim kiln_dim_substitute(kiln_dim dim,
                             kiln_dim (*lookup)(const kiln_symbol *symbol, void *user), void *user);

/* Such as "2*batch+1". Unknowns and unnamed symbols print as "?". */
kiln_label kiln_dim_label(kiln_dim dim);

/* The postfix code of the Dims operator. Stored in engine files: never renumbered or reused. */
typedef enum kiln_dim_opcode {
    KILN_DIM_CONSTANT = 0, /* Followed by the value. */
    KILN_DIM_AXIS = 1,     /* Followed by an operand's index and one of its axes. */
    KILN_DIM_ADD = 2,
    KILN_DIM_MUL = 3,
    KILN_DIM_FLOOR_DIV = 4,
    KILN_DIM_MIN = 5,
    KILN_DIM_MAX = 6,
    KILN_DIM_BROADCAST = 7
} kiln_dim_opcode;

/* One of the operations from KILN_DIM_ADD on. */
kiln_dim kiln_dim_apply(kiln_dim_opcode opcode, kiln_dim a, kiln_dim b);

/* Code being written, and the values whose axes it reads. */
typedef struct kiln_dim_code {
    KILN_VEC(int64_t) words;
    KILN_VEC(struct kiln_value *) operands;
} kiln_dim_code;

/* Appends code that pushes `dim`, which is not unknown. False if memory ran out. */
bool kiln_dim_encode(kiln_arena *arena, kiln_dim dim, kiln_dim_code *code);

#endif
