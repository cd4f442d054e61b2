/* Computes fields, for all boxes or for the chosen ones. */
#include <stdlib.h>

#include "passes/detect/fields.h"

typedef kiln_value *emit_fn(const kiln_field_emitter *e, kiln_field *field);

static kiln_value *reshape(kiln_builder *b, kiln_value *x, kiln_dim boxes, int64_t classes,
                           int64_t width) {
    return kiln_emit_reshape(b, x, (kiln_dim[]){boxes, kiln_dim_of(classes), kiln_dim_of(width)},
                             3);
}

/* Joins the arguments along `axis`, after stretching those that boxes or classes share. */
static kiln_value *emit_joined(const kiln_field_emitter *e, const kiln_field *field, emit_fn *emit,
                               int axis) {
    kiln_value **parts = calloc((size_t)field->count, sizeof(kiln_value *));
    if (!parts) return kiln_builder_fail(e->b, kiln_out_of_memory());
    kiln_dim dims[] = {kiln_dim_of(1), kiln_dim_of(1), kiln_dim_of(1)};
    for (int i = 0; i < field->count; i++) {
        parts[i] = emit(e, field->args[i]);
        for (int d = 0; d < 2 && !e->b->error; d++) {
            dims[d] = kiln_dim_broadcast(dims[d], parts[i]->type.dims[d]);
        }
    }
    for (int i = 0; i < field->count; i++) {
        dims[2] = kiln_dim_of(field->args[i]->width);
        parts[i] = kiln_emit_expand(e->b, parts[i], dims, 3);
    }
    kiln_value *joined = kiln_emit_concat(e->b, parts, field->count, axis);
    free((void *)parts);
    return joined;
}

static kiln_value *emit_applied(const kiln_field_emitter *e, const kiln_field *field,
                                emit_fn *emit) {
    kiln_value *operands[3] = {0};
    for (int i = 0; i < field->count; i++) {
        const kiln_field *arg = field->args[i];
        operands[i] = arg->kind == KILN_FIELD_NUMBER
                          ? kiln_emit_scalar(e->b, arg->dtype, arg->number)
                          : emit(e, field->args[i]);
    }
    kiln_fn fn = (kiln_fn)field->detail;
    kiln_elementwise_attrs attrs = {fn, fn == KILN_FN_CAST ? field->dtype : KILN_DTYPE_NONE};
    kiln_value *result = kiln_emit(e->b, &kiln_op_elementwise, &attrs, operands, field->count);
    return result->type.rank ? result : reshape(e->b, result, kiln_dim_of(1), 1, 1);
}

/* `rows` holds each box's first row, as int64[boxes, 1, 1]. */
static kiln_value *emit_from_index(const kiln_field_emitter *e, const kiln_field *field,
                                   kiln_value *rows) {
    kiln_builder *b = e->b;
    if (field->kind == KILN_FIELD_INDEX) return kiln_emit_cast(b, rows, field->dtype);
    kiln_value *end = kiln_emit_cast(b, kiln_emit_reshape(b, field->subject, NULL, 0), KILN_I64);
    kiln_value *from_back = kiln_emit_binary(b, KILN_FN_ADD, end, kiln_emit_dim(b, e->box_count));
    end = kiln_emit_select(b, kiln_emit_with_scalar(b, KILN_FN_LESS, end, 0), from_back, end);
    return kiln_emit_binary(b, KILN_FN_LESS, rows, end);
}

/* The kinds that are computed alike for any set of boxes. */
static kiln_value *emit_derived(const kiln_field_emitter *e, kiln_field *field, emit_fn *emit) {
    const kiln_dim one = kiln_dim_of(1);
    switch (field->kind) {
    case KILN_FIELD_NUMBER:
        return reshape(e->b, kiln_emit_scalar(e->b, field->dtype, field->number), one, 1, 1);
    case KILN_FIELD_SHARED: return reshape(e->b, field->subject, one, 1, field->width);
    case KILN_FIELD_PART:
        return kiln_emit_slice(e->b, emit(e, field->args[0]), 2, kiln_dim_of(field->detail),
                               kiln_dim_of(field->detail + field->width));
    case KILN_FIELD_BESIDE: return emit_joined(e, field, emit, 2);
    default: return emit_applied(e, field, emit);
    }
}

static kiln_value *emit_rows(const kiln_field_emitter *e, const kiln_field *field) {
    kiln_value *rows = reshape(e->b, field->subject, kiln_dim_of(-1), 1, field->width);
    if (e->b->error || kiln_dim_equal(rows->type.dims[0], e->box_count)) return rows;
    rows = kiln_emit_slice(e->b, rows, 0, kiln_dim_of(0), e->box_count);
    return reshape(e->b, rows, e->box_count, 1, field->width);
}

/* The classes' fields are mostly neighbouring parts of one tensor, which then serves as it is. */
static kiln_value *emit_by_class(const kiln_field_emitter *e, kiln_field *field) {
    const kiln_field *first = field->args[0];
    for (int c = 0; c < field->count; c++) {
        const kiln_field *part = field->args[c];
        if (part->kind != KILN_FIELD_PART || part->args[0] != first->args[0] ||
            part->detail != first->detail + c * field->width) {
            return emit_joined(e, field, kiln_emit_for_all, 1);
        }
    }
    kiln_value *parts =
        kiln_emit_slice(e->b, kiln_emit_for_all(e, first->args[0]), 2, kiln_dim_of(first->detail),
                        kiln_dim_of(first->detail + field->count * field->width));
    return reshape(e->b, parts, parts->type.dims[0], field->count, field->width);
}

kiln_value *kiln_emit_for_all(const kiln_field_emitter *e, kiln_field *field) {
    if (field->for_all) return field->for_all;
    switch (field->kind) {
    case KILN_FIELD_ROW: return field->for_all = emit_rows(e, field);
    case KILN_FIELD_BY_CLASS: return field->for_all = emit_by_class(e, field);
    case KILN_FIELD_INDEX:
    case KILN_FIELD_BEFORE: {
        kiln_value *rows = KILN_EMIT(e->b, &kiln_op_iota, NULL, kiln_emit_dim(e->b, e->box_count));
        return field->for_all = emit_from_index(e, field, reshape(e->b, rows, e->box_count, 1, 1));
    }
    default: return field->for_all = emit_derived(e, field, kiln_emit_for_all);
    }
}

/* Places that hold no detection name row 0, so a picture with no boxes at all gets a spare one. */
static kiln_value *emit_picked(const kiln_field_emitter *e, kiln_value *table, kiln_value *places) {
    if (!e->b->error && !kiln_dim_less(kiln_dim_of(0), table->type.dims[0])) {
        kiln_value *pads = kiln_emit_ints(e->b, (int64_t[]){0, 0, 0, 1, 0, 0}, 6);
        table = KILN_EMIT(e->b, &kiln_op_pad, NULL, table, pads);
    }
    return kiln_emit_gather(e->b, table, places, 0);
}

static kiln_value *pick_by_class(const kiln_field_emitter *e, kiln_field *field) {
    kiln_builder *b = e->b;
    if (kiln_field_is_class(field)) {
        return reshape(b, kiln_emit_cast(b, e->classes, field->dtype), kiln_dim_of(-1), 1, 1);
    }
    kiln_value *table = kiln_emit_for_all(e, field), *places = e->classes;
    if (!kiln_dim_is(table->type.dims[0], 1)) {
        kiln_value *firsts = kiln_emit_with_scalar(b, KILN_FN_MUL, e->indices, field->count);
        places = kiln_emit_binary(b, KILN_FN_ADD, firsts, places);
    }
    return emit_picked(e, reshape(b, table, kiln_dim_of(-1), 1, field->width), places);
}

kiln_value *kiln_emit_for_chosen(const kiln_field_emitter *e, kiln_field *field) {
    if (field->for_chosen) return field->for_chosen;
    switch (field->kind) {
    case KILN_FIELD_ROW:
        return field->for_chosen = emit_picked(e, kiln_emit_for_all(e, field), e->indices);
    case KILN_FIELD_BY_CLASS: return field->for_chosen = pick_by_class(e, field);
    case KILN_FIELD_INDEX:
    case KILN_FIELD_BEFORE:
        return field->for_chosen =
                   emit_from_index(e, field, reshape(e->b, e->indices, kiln_dim_of(-1), 1, 1));
    default: return field->for_chosen = emit_derived(e, field, kiln_emit_for_chosen);
    }
}
