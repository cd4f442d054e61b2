#include "passes/detect/fields.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "passes/match.h"

/* Fields are walked recursively. Clipping and rescaling a box takes about 12 levels. */
enum { DEEPEST_FIELD = 48 };

void *kiln_intern(kiln_fields *fields, const void *key, size_t key_size, size_t size) {
    void **entry = kiln_map_entry(&fields->arena, &fields->interned, key, key_size);
    if (entry && !*entry) *entry = kiln_arena_array(&fields->arena, 1, size);
    fields->failed |= !entry || !*entry;
    return entry ? *entry : NULL;
}

kiln_field *kiln_field_of(kiln_fields *fields, kiln_field model) {
    enum { HEAD = 6 };
    kiln_field field = {
        model.kind,   model.dtype,  model.width,
        model.detail, model.number, model.subject,
        model.count,  .depth = 1,   .is_computable = model.kind != KILN_FIELD_POSITION};
    for (int i = 0; i < model.count; i++) {
        if (!model.args[i] || model.args[i]->depth == DEEPEST_FIELD) return NULL;
        field.depth = (int)kiln_max(field.depth, model.args[i]->depth + 1);
        field.is_computable &= model.args[i]->is_computable;
    }
    size_t count = (size_t)model.count;
    int64_t *key = KILN_NEW(&fields->arena, int64_t, HEAD + count);
    field.args = KILN_NEW(&fields->arena, kiln_field *, count);
    fields->failed |= !key || !field.args;
    if (!key || !field.args) return NULL;
    const int64_t head[HEAD - 1] = {model.kind, model.dtype, model.width, model.detail,
                                    (intptr_t)model.subject};
    memcpy(key, head, sizeof head);
    memcpy(key + HEAD - 1, &model.number, sizeof model.number);
    for (size_t i = 0; i < count; i++) key[HEAD + i] = (intptr_t)(field.args[i] = model.args[i]);
    kiln_field *interned = kiln_intern(fields, key, (HEAD + count) * sizeof *key, sizeof field);
    if (interned && !interned->depth) *interned = field;
    return interned;
}

kiln_field *kiln_field_number(kiln_fields *fields, kiln_dtype dtype, double number) {
    return kiln_field_of(fields, (kiln_field){KILN_FIELD_NUMBER, dtype, 1, .number = number});
}

kiln_field *kiln_field_shared(kiln_fields *fields, kiln_value *tensor) {
    kiln_dtype dtype = tensor->type.dtype;
    double number;
    if (kiln_constant_scalar(tensor, &number) && (kiln_is_float(dtype) || fabs(number) < 0x1p53)) {
        return kiln_field_number(fields, dtype, number);
    }
    return kiln_field_of(fields, (kiln_field){KILN_FIELD_SHARED, dtype,
                                              kiln_type_count(&tensor->type), .subject = tensor});
}

/* Looks through the Slices that pick a class, and the comparison with a threshold. */
static kiln_field *row_of(kiln_fields *fields, kiln_value *tensor, int64_t width, int depth) {
    tensor = kiln_before_reshapes(tensor);
    const kiln_node *node = depth < DEEPEST_FIELD ? tensor->producer : NULL;
    const kiln_type *type = &tensor->type;
    kiln_range range;
    if (kiln_slice_range(node, &range) && range.end > range.begin &&
        kiln_dim_is(kiln_dim_product(type->dims + range.axis, type->rank - range.axis), width)) {
        int64_t step = width / (range.end - range.begin);
        int64_t whole = step * node->inputs[0]->type.dims[range.axis].value;
        return kiln_field_part(fields, row_of(fields, node->inputs[0], whole, depth + 1),
                               step * range.begin, width);
    }
    if (kiln_fn_of(node) == KILN_FN_LESS && kiln_type_count(&node->inputs[0]->type) == 1) {
        kiln_field *args[3] = {kiln_field_shared(fields, node->inputs[0]),
                               row_of(fields, node->inputs[1], width, depth + 1)};
        return kiln_field_apply(fields, KILN_FN_LESS, KILN_BOOL, args);
    }
    return kiln_field_of(fields,
                         (kiln_field){KILN_FIELD_ROW, type->dtype, width, .subject = tensor});
}

kiln_field *kiln_field_row(kiln_fields *fields, kiln_value *tensor, int64_t width) {
    return width > 0 ? row_of(fields, tensor, width, 0) : NULL;
}

kiln_field *kiln_field_part(kiln_fields *fields, kiln_field *whole, int64_t begin, int64_t width) {
    if (!whole || whole->width == width) return whole;
    if (whole->kind == KILN_FIELD_PART) {
        return kiln_field_part(fields, whole->args[0], whole->detail + begin, width);
    }
    for (int64_t i = 0, at = 0; whole->kind == KILN_FIELD_BESIDE && i < whole->count; i++) {
        if (at == begin && whole->args[i]->width == width) return whole->args[i];
        at += whole->args[i]->width;
    }
    return kiln_field_of(fields, (kiln_field){KILN_FIELD_PART, whole->dtype, width, begin,
                                              .count = 1, .args = &whole});
}

kiln_field *kiln_field_apply(kiln_fields *fields, kiln_fn fn, kiln_dtype dtype, kiln_field **args) {
    kiln_field model = {KILN_FIELD_APPLY, dtype, 1, fn, .count = kiln_fn_arity(fn), .args = args};
    for (int i = 0; i < model.count; i++) {
        if (args[i]) model.width = kiln_max(model.width, args[i]->width);
    }
    return kiln_field_of(fields, model);
}

bool kiln_field_is_true(const kiln_field *field) {
    return field && field->kind == KILN_FIELD_NUMBER && field->dtype == KILN_BOOL &&
           field->number != 0;
}

bool kiln_field_is_class(const kiln_field *field) {
    for (int c = 0; c < field->count; c++) {
        if (field->args[c]->kind != KILN_FIELD_NUMBER || field->args[c]->number != c) return false;
    }
    return field->kind == KILN_FIELD_BY_CLASS;
}

bool kiln_field_applies(const kiln_field *field, kiln_fn fn) {
    return field && field->kind == KILN_FIELD_APPLY && field->detail == fn;
}

kiln_field *kiln_field_both(kiln_fields *fields, kiln_field *first, kiln_field *second) {
    if (kiln_field_is_true(first)) return second;
    if (kiln_field_is_true(second)) return first;
    return kiln_field_apply(fields, KILN_FN_AND, KILN_BOOL, (kiln_field *[3]){first, second});
}

static bool have_one_form(const kiln_field *a, const kiln_field *b) {
    if (!a->count || a->kind != b->kind || a->detail != b->detail || a->count != b->count) {
        return false;
    }
    for (int i = 0; i < a->count; i++) {
        const kiln_field *x = a->args[i], *y = b->args[i];
        if (x->dtype != y->dtype || x->width != y->width) return false;
    }
    return true;
}

/* by_class(f(a), f(b)) = f(by_class(a, b)) */
static kiln_field *factor(kiln_fields *fields, kiln_field *joined) {
    kiln_field model = *joined->args[0];
    bool are_equal = true;
    for (int c = 1; c < joined->count; c++) are_equal &= joined->args[c] == joined->args[0];
    if (are_equal) return joined->args[0];
    for (int c = 1; c < joined->count; c++) {
        if (!have_one_form(&model, joined->args[c])) return joined;
    }
    kiln_field **across = KILN_NEW(&fields->arena, kiln_field *, (size_t)joined->count);
    model.args = KILN_NEW(&fields->arena, kiln_field *, (size_t)model.count);
    fields->failed |= !across || !model.args;
    if (!across || !model.args) return NULL;
    for (int i = 0; i < model.count; i++) {
        for (int c = 0; c < joined->count; c++) across[c] = joined->args[c]->args[i];
        model.args[i] = kiln_field_by_class(fields, across, joined->count);
    }
    return kiln_field_of(fields, model);
}

kiln_field *kiln_field_by_class(kiln_fields *fields, kiln_field **parts, int count) {
    if (!parts[0]) return NULL;
    kiln_field *joined =
        kiln_field_of(fields, (kiln_field){KILN_FIELD_BY_CLASS, parts[0]->dtype, parts[0]->width,
                                           .count = count, .args = parts});
    if (joined && !joined->factored) joined->factored = factor(fields, joined);
    return joined ? joined->factored : NULL;
}
