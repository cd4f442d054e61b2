/* Fields: what a tensor holds for one box, as an expression of the box's first row and its class.
 *
 * Filtering and sorting move boxes but change no field, so a field can be computed again for every
 * box or for a chosen few. Equal fields are one object. Each function gives NULL if an argument is
 * NULL, if the expression is too deep, or if memory ran out. */
#ifndef KILN_PASSES_DETECT_FIELDS_H
#define KILN_PASSES_DETECT_FIELDS_H

#include "ops/emit.h"

typedef enum kiln_field_kind {
    KILN_FIELD_NUMBER,   /* `number` */
    KILN_FIELD_SHARED,   /* All of the tensor `subject`, the same for every box. */
    KILN_FIELD_ROW,      /* The box's row of the tensor `subject`. */
    KILN_FIELD_INDEX,    /* The box's first row. */
    KILN_FIELD_POSITION, /* The box's place in the list `subject`. Cannot be computed again. */
    KILN_FIELD_BEFORE,   /* Whether a Slice that ends at the tensor `subject` keeps the box. */
    KILN_FIELD_PART,     /* The elements of the argument from `detail` on. */
    KILN_FIELD_BESIDE,   /* The arguments, joined. */
    KILN_FIELD_APPLY,    /* The scalar function `detail` of the arguments. */
    KILN_FIELD_BY_CLASS  /* Argument c for a box of class c. */
} kiln_field_kind;

typedef struct kiln_field {
    kiln_field_kind kind;
    kiln_dtype dtype;
    int64_t width; /* Elements for each box. */
    int64_t detail;
    double number;
    void *subject;
    int count;
    struct kiln_field **args;

    int depth;
    bool is_computable;
    struct kiln_field *factored; /* Of a BY_CLASS: the same, with what the classes share outside. */
    kiln_value *for_all, *for_chosen;
} kiln_field;

typedef struct kiln_fields {
    kiln_arena arena;
    kiln_map interned;
    bool failed; /* Memory ran out. */
} kiln_fields;

/* The one object with this key, zeroed at first. */
void *kiln_intern(kiln_fields *fields, const void *key, size_t key_size, size_t size);
/* `model` gives the members up to `args`. */
kiln_field *kiln_field_of(kiln_fields *fields, kiln_field model);

kiln_field *kiln_field_number(kiln_fields *fields, kiln_dtype dtype, double number);
kiln_field *kiln_field_shared(kiln_fields *fields, kiln_value *tensor);
/* For a tensor whose elements lie box by box, `width` for each. */
kiln_field *kiln_field_row(kiln_fields *fields, kiln_value *tensor, int64_t width);
kiln_field *kiln_field_part(kiln_fields *fields, kiln_field *whole, int64_t begin, int64_t width);
kiln_field *kiln_field_apply(kiln_fields *fields, kiln_fn fn, kiln_dtype dtype, kiln_field **args);
kiln_field *kiln_field_both(kiln_fields *fields, kiln_field *first, kiln_field *second);
kiln_field *kiln_field_by_class(kiln_fields *fields, kiln_field **parts, int count);

bool kiln_field_is_true(const kiln_field *field);
/* True for the number of the box's class. */
bool kiln_field_is_class(const kiln_field *field);
bool kiln_field_applies(const kiln_field *field, kiln_fn fn);

/* ---- Computing fields (field_values.c). Each field is emitted once. ---- */

typedef struct kiln_field_emitter {
    kiln_builder *b;
    kiln_dim box_count;
    kiln_value *indices, *classes; /* int64[K]: the chosen boxes. */
} kiln_field_emitter;

/* Gives [box_count or 1, classes or 1, width]. */
kiln_value *kiln_emit_for_all(const kiln_field_emitter *e, kiln_field *field);
/* Gives [K or 1, 1, width]. */
kiln_value *kiln_emit_for_chosen(const kiln_field_emitter *e, kiln_field *field);

#endif
