#include "ir/type.h"

kiln_type kiln_type_of(kiln_dtype dtype, const kiln_shape *shape) {
    kiln_type type = {.dtype = dtype, .rank = shape->rank};
    for (int i = 0; i < shape->rank; i++) type.dims[i] = kiln_dim_of(shape->dims[i]);
    return type;
}

bool kiln_type_is_static(const kiln_type *type, kiln_shape *out_shape) {
    if (type->is_list || type->rank < 0) return false;
    for (int i = 0; i < type->rank; i++) {
        if (!kiln_dim_is_constant(type->dims[i])) return false;
    }
    if (out_shape) {
        *out_shape = (kiln_shape){.rank = type->rank};
        for (int i = 0; i < type->rank; i++) out_shape->dims[i] = type->dims[i].value;
    }
    return true;
}

int64_t kiln_type_count(const kiln_type *type) {
    kiln_shape shape;
    if (!kiln_type_is_static(type, &shape) || !kiln_shape_is_valid(&shape)) return -1;
    return kiln_shape_count(&shape);
}

bool kiln_type_is_small(const kiln_type *type) {
    int64_t count = kiln_type_count(type);
    return count >= 0 && count <= KILN_SMALL_COUNT;
}

bool kiln_type_tracks_contents(const kiln_type *type) {
    return (type->dtype == KILN_I32 || type->dtype == KILN_I64 || type->dtype == KILN_BOOL) &&
           kiln_type_is_small(type);
}

kiln_dim kiln_type_element(const kiln_type *type, int64_t index) {
    return type->contents ? type->contents[index] : kiln_dim_unknown();
}

bool kiln_type_same_shape(const kiln_type *a, const kiln_type *b) {
    if (a->rank != b->rank) return false;
    for (int i = 0; i < a->rank; i++) {
        if (!kiln_dim_equal(a->dims[i], b->dims[i])) return false;
    }
    return true;
}

kiln_error *kiln_type_join(const kiln_type *a, const kiln_type *b, kiln_type *out) {
    bool either_unset = a->rank == KILN_RANK_UNSET || b->rank == KILN_RANK_UNSET;
    if (a->is_list != b->is_list || a->dtype != b->dtype || (a->rank != b->rank && !either_unset)) {
        return kiln_errorf(KILN_UNSUPPORTED, "%s and %s must have the same type and rank",
                           kiln_type_label(a).text, kiln_type_label(b).text);
    }
    kiln_type joined = a->rank == KILN_RANK_UNSET ? *b : *a;
    joined.contents = NULL;
    for (int i = 0; i < joined.rank && !either_unset; i++) {
        if (!kiln_dim_equal(a->dims[i], b->dims[i])) joined.dims[i] = kiln_dim_unknown();
    }
    *out = joined;
    return NULL;
}

kiln_error *kiln_type_check_sizes(const kiln_type *type) {
    kiln_shape known = {0};
    for (int i = 0; i < type->rank; i++) {
        if (kiln_dim_is_constant(type->dims[i])) known.dims[known.rank++] = type->dims[i].value;
    }
    if (kiln_shape_is_valid(&known)) return NULL;
    return kiln_errorf(KILN_INVALID_MODEL, "%s has a negative size or is too large",
                       kiln_type_label(type).text);
}

kiln_label kiln_type_label(const kiln_type *type) {
    kiln_label label = {""};
    kiln_label_printf(&label, "%s%s", type->is_list ? "list of " : "",
                      kiln_dtype_name(type->dtype));
    if (type->rank == KILN_RANK_UNSET) return label;
    kiln_label_printf(&label, "[");
    for (int i = 0; i < type->rank; i++) {
        kiln_label_printf(&label, "%s%s", i ? "," : "", kiln_dim_label(type->dims[i]).text);
    }
    kiln_label_printf(&label, "]");
    return label;
}
