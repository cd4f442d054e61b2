/* What rules share. */
#include "import/tf/importer.h"
#include "import/tf/rules/rules.h"

kiln_value *kiln_tf_fail(kiln_tf_call *c, kiln_status status, const char *format, ...) {
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    return kiln_builder_fail(c->b, kiln_text_to_error(&text, status));
}

bool kiln_tf_reserve_outputs(kiln_tf_call *c, int64_t count) {
    enum { MAX_VALUES = 1 << 18 };
    if (count < 1 || count > MAX_VALUES) {
        kiln_tf_fail(c, KILN_INVALID_MODEL, "it cannot have %lld parts", (long long)count);
    }
    c->out = c->b->error ? NULL : KILN_NEW(c->im->arena, kiln_value *, (size_t)count);
    if (!c->b->error && !c->out) kiln_builder_fail(c->b, kiln_out_of_memory());
    c->out_count = c->out ? (int)count : 0;
    return c->out;
}

bool kiln_tf_has_rank(kiln_tf_call *c, const kiln_value *x, int least, int most) {
    int rank = x->type.rank;
    if (rank < least || rank > most) {
        kiln_tf_fail(c, KILN_INVALID_MODEL, "an input is %s, but needs %s%d axes",
                     kiln_type_label(&x->type).text,
                     least == most  ? ""
                     : rank < least ? "at least "
                                    : "at most ",
                     rank < least ? least : most);
    }
    return !c->b->error;
}

bool kiln_tf_fixed_size(kiln_tf_call *c, const kiln_value *x, int axis, int64_t *out) {
    if (!kiln_tf_has_rank(c, x, axis + 1, KILN_MAX_RANK)) return false;
    *out = x->type.dims[axis].value;
    if (kiln_dim_is_constant(x->type.dims[axis])) return true;
    kiln_tf_fail(c, KILN_UNSUPPORTED, "axis %d of its input %s must have a fixed size", axis,
                 kiln_type_label(&x->type).text);
    return false;
}

kiln_ints kiln_tf_input_ints(kiln_tf_call *c, int index) {
    kiln_ints ints = {0};
    if (kiln_constant_ints(c->in[index], &ints)) return ints;
    kiln_tf_fail(c, KILN_UNSUPPORTED,
                 "its input %d ('%s') must be a few constant integers; --const can fix an input",
                 index, c->node->inputs.at[index].node->name);
    return (kiln_ints){0};
}

int64_t kiln_tf_input_int(kiln_tf_call *c, int index) {
    kiln_ints ints = kiln_tf_input_ints(c, index);
    if (ints.count != 1)
        kiln_tf_fail(c, KILN_INVALID_MODEL, "its input %d must be one number", index);
    return ints.at[0];
}

int kiln_tf_input_axis(kiln_tf_call *c, int index, int rank) {
    return kiln_emit_axis(c->b, kiln_tf_input_int(c, index), rank);
}

kiln_ints kiln_tf_ints(kiln_tf_call *c, const char *attr) {
    kiln_ints ints;
    if (!kiln_tf_attr_ints(c->node->proto, attr, &ints)) {
        kiln_tf_fail(c, KILN_INVALID_MODEL, "its attribute '%s' is damaged or too long", attr);
    }
    return ints;
}

kiln_dtype kiln_tf_type(kiln_tf_call *c, const char *attr, kiln_dtype absent) {
    int64_t data_type = int_attr(c, attr, 0);
    if (!data_type && absent != KILN_DTYPE_NONE) return absent;
    kiln_dtype dtype = KILN_F32;
    kiln_builder_fail(c->b, kiln_tf_dtype(data_type, &dtype));
    return c->b->error ? KILN_F32 : dtype;
}

kiln_value *kiln_tf_flatten(kiln_tf_call *c, kiln_value *x) {
    return kiln_emit_reshape(c->b, x, DIMS(kiln_dim_product(x->type.dims, x->type.rank)));
}

kiln_value *kiln_tf_index(kiln_tf_call *c, kiln_value *x) {
    return kiln_emit_reshape(c->b, kiln_emit_cast(c->b, x, KILN_I64), NULL, 0);
}

kiln_value *kiln_tf_element(kiln_tf_call *c, kiln_value *x, int64_t index) {
    kiln_dim known =
        index < kiln_type_count(&x->type) ? kiln_type_element(&x->type, index) : kiln_dim_unknown();
    if (!kiln_dim_is_unknown(known)) return kiln_emit_dims(c->b, &known, 1);
    kiln_value *one =
        kiln_emit_slice(c->b, kiln_tf_flatten(c, x), 0, kiln_dim_of(index), kiln_dim_of(index + 1));
    return kiln_emit_reshape(c->b, kiln_emit_cast(c->b, one, KILN_I64), DIMS(kiln_dim_of(1)));
}

kiln_value *kiln_tf_iota(kiln_tf_call *c, kiln_dim size) {
    return KILN_EMIT(c->b, &kiln_op_iota, NULL, kiln_emit_dim(c->b, size));
}

kiln_value *kiln_tf_place(kiln_tf_call *c, kiln_value *x, int axis, int rank) {
    if (rank > KILN_MAX_RANK)
        return kiln_tf_fail(c, KILN_UNSUPPORTED, "it needs more than %d axes", KILN_MAX_RANK);
    if (axis < 0 || !kiln_tf_has_rank(c, x, 0, rank - axis)) return x;
    kiln_dim dims[KILN_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        dims[i] = i >= axis && i - axis < x->type.rank ? x->type.dims[i - axis] : kiln_dim_of(1);
    }
    return kiln_emit_reshape(c->b, x, dims, rank);
}

kiln_value *kiln_tf_filled(kiln_tf_call *c, kiln_dtype dtype, double value, const kiln_dim *dims,
                           int rank) {
    return kiln_emit_expand(c->b, kiln_emit_scalar(c->b, dtype, value), dims, rank);
}

kiln_value *kiln_tf_reduce(kiln_tf_call *c, kiln_reduction reduction, kiln_value *x, int axis,
                           bool keep_dims) {
    return kiln_emit_reduce(c->b, reduction, x, &(kiln_ints){1, {axis}}, keep_dims);
}

static bool is_all_zero(const kiln_value *pads) {
    int64_t count = kiln_type_count(&pads->type);
    for (int64_t i = 0; i < count; i++) {
        if (!kiln_dim_is(kiln_type_element(&pads->type, i), 0)) return false;
    }
    return count >= 0;
}

kiln_value *kiln_tf_pad_axes(kiln_tf_call *c, kiln_value *x, int first, int count,
                             kiln_value *fronts, kiln_value *backs) {
    static const int64_t zeroes[KILN_MAX_RANK];
    if (!kiln_tf_has_rank(c, x, first + count, KILN_MAX_RANK)) return x;
    if (is_all_zero(fronts) && is_all_zero(backs)) return x;
    kiln_value *before = kiln_emit_ints(c->b, zeroes, first);
    kiln_value *after = kiln_emit_ints(c->b, zeroes, x->type.rank - first - count);
    kiln_value *parts[] = {before, fronts, after, before, backs, after};
    return KILN_EMIT(c->b, &kiln_op_pad, NULL, x, kiln_emit_concat(c->b, parts, 6, 0));
}

kiln_value *kiln_tf_pad_back(kiln_tf_call *c, kiln_value *x, int axis, kiln_value *size) {
    if (!kiln_tf_has_rank(c, x, axis + 1, KILN_MAX_RANK)) return x;
    kiln_value *missing =
        BINARY(SUB, kiln_tf_element(c, size, 0), kiln_emit_dim(c->b, x->type.dims[axis]));
    return kiln_tf_pad_axes(c, x, axis, 1, kiln_emit_dims(c->b, DIMS(kiln_dim_of(0))), missing);
}

kiln_value *kiln_tf_pad_column(kiln_tf_call *c, kiln_value *table, int column) {
    if (!kiln_tf_has_rank(c, table, 2, 2)) return table;
    kiln_value *pads =
        kiln_emit_slice(c->b, table, 1, kiln_dim_of(column), kiln_dim_of(column + 1));
    return kiln_emit_cast(c->b, kiln_tf_flatten(c, pads), KILN_I64);
}

kiln_value *kiln_tf_pad(kiln_tf_call *c, kiln_value *x, kiln_value *table, kiln_pad_mode mode,
                        kiln_value *value) {
    if (is_all_zero(table)) return x;
    kiln_value *columns[] = {kiln_tf_pad_column(c, table, 0), kiln_tf_pad_column(c, table, 1)};
    return KILN_EMIT(c->b, &kiln_op_pad, &(kiln_pad_attrs){mode}, x,
                     kiln_emit_concat(c->b, columns, 2, 0), value);
}

kiln_value *kiln_tf_true_positions(kiln_tf_call *c, kiln_value *mask) {
    return kiln_emit_squeeze(c->b, kiln_emit_argwhere(c->b, mask), 1);
}
