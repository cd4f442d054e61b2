#include "ops/rules.h"

#include <inttypes.h>

kiln_error *kiln_expect_float(const kiln_type *type, const char *what) {
    KILN_REQUIRE(!type || kiln_is_float(type->dtype), "%s must be floating-point, not %s", what,
                 kiln_type_label(type).text);
    return NULL;
}

kiln_error *kiln_expect_index(const kiln_type *type, const char *what) {
    KILN_REQUIRE(!type || type->dtype == KILN_I32 || type->dtype == KILN_I64,
                 "%s must be int32 or int64, not %s", what, kiln_type_label(type).text);
    return NULL;
}

kiln_error *kiln_expect_dtype(const kiln_type *type, kiln_dtype dtype, const char *what) {
    KILN_REQUIRE(!type || type->dtype == dtype, "%s must be %s, not %s", what,
                 kiln_dtype_name(dtype), kiln_type_label(type).text);
    return NULL;
}

kiln_error *kiln_expect_rank(const kiln_type *type, int rank, const char *what) {
    KILN_REQUIRE(!type || type->rank == rank, "%s must have rank %d, but is %s", what, rank,
                 kiln_type_label(type).text);
    return NULL;
}

kiln_error *kiln_expect_dims(const kiln_type *type, const kiln_dim *dims, int rank,
                             const char *what) {
    if (!type) return NULL;
    bool fits = type->rank == rank;
    for (int i = 0; fits && i < rank; i++) fits = !kiln_dim_differ(type->dims[i], dims[i]);
    if (fits) return NULL;
    kiln_type wanted = kiln_tensor_type(type->dtype, dims, rank);
    return kiln_errorf(KILN_INVALID_MODEL, "%s must be %s, not %s", what,
                       kiln_type_label(&wanted).text, kiln_type_label(type).text);
}

static bool cannot_stretch_to(kiln_dim size, kiln_dim target) {
    return kiln_dim_differ(size, target) && kiln_dim_differ(size, kiln_dim_of(1));
}

kiln_error *kiln_expect_broadcast_to(const kiln_type *type, const kiln_type *target,
                                     const char *what) {
    if (!type) return NULL;
    int missing = target->rank - type->rank;
    bool fits = missing >= 0;
    for (int i = 0; fits && i < type->rank; i++) {
        fits = !cannot_stretch_to(type->dims[i], target->dims[missing + i]);
    }
    KILN_REQUIRE(fits, "%s, %s, does not broadcast to %s", what, kiln_type_label(type).text,
                 kiln_type_label(target).text);
    return NULL;
}

kiln_error *kiln_expect_axis(int64_t axis, const kiln_type *type) {
    KILN_REQUIRE(axis >= 0 && axis < type->rank, "%s has no axis %" PRId64,
                 kiln_type_label(type).text, axis);
    return NULL;
}

kiln_error *kiln_expect_axes(const kiln_ints *axes, const kiln_type *type, bool must_ascend) {
    unsigned seen = 0;
    for (int i = 0; i < axes->count; i++) {
        int64_t axis = axes->at[i];
        KILN_TRY(kiln_expect_axis(axis, type));
        KILN_REQUIRE(!(seen >> axis & 1), "axis %" PRId64 " is named twice", axis);
        KILN_REQUIRE(!must_ascend || !(seen >> axis), "the axes must ascend");
        seen |= 1u << axis;
    }
    return NULL;
}

kiln_error *kiln_expect_size(kiln_dim size, const char *what) {
    KILN_REQUIRE(!kiln_dim_less(size, kiln_dim_of(0)) &&
                     !kiln_dim_less(kiln_dim_of(KILN_MAX_ELEMENTS), size),
                 "%s cannot be %s", what, kiln_dim_label(size).text);
    return NULL;
}

kiln_error *kiln_infer_scalar(const kiln_type *input, const char *what, kiln_dim *out) {
    KILN_TRY(kiln_expect_index(input, what));
    KILN_TRY(kiln_expect_rank(input, 0, what));
    *out = kiln_type_element(input, 0);
    return NULL;
}

kiln_error *kiln_infer_exactly(const kiln_type *input, const char *what, int count, kiln_dim *out) {
    int found = 0;
    KILN_TRY(kiln_infer_vector(input, what, count, out, &found));
    KILN_REQUIRE(found == count, "%s must have %d elements, not %d", what, count, found);
    return NULL;
}

kiln_type kiln_tensor_type(kiln_dtype dtype, const kiln_dim *dims, int rank) {
    kiln_type type = {.dtype = dtype, .rank = rank};
    for (int i = 0; i < rank; i++) type.dims[i] = dims[i];
    return type;
}

kiln_type kiln_type_like(const kiln_type *type, kiln_dtype dtype) {
    return kiln_tensor_type(dtype, type->dims, type->rank);
}

kiln_error *kiln_type_append(kiln_type *type, const kiln_dim *dims, int count) {
    if (type->rank + count > KILN_MAX_RANK) {
        return kiln_errorf(KILN_UNSUPPORTED, "the result would have more than %d axes",
                           KILN_MAX_RANK);
    }
    for (int i = 0; i < count; i++) type->dims[type->rank++] = dims[i];
    return NULL;
}

static kiln_dim size_from_end(const kiln_type *type, int distance) {
    return distance <= type->rank ? type->dims[type->rank - distance] : kiln_dim_of(1);
}

kiln_error *kiln_type_broadcast(kiln_type *type, const kiln_type *other) {
    kiln_type result = {.dtype = type->dtype};
    result.rank = type->rank > other->rank ? type->rank : other->rank;
    for (int distance = 1; distance <= result.rank; distance++) {
        kiln_dim a = size_from_end(type, distance), b = size_from_end(other, distance);
        KILN_REQUIRE(!cannot_stretch_to(a, b) || !cannot_stretch_to(b, a),
                     "%s and %s do not broadcast", kiln_type_label(type).text,
                     kiln_type_label(other).text);
        result.dims[result.rank - distance] = kiln_dim_broadcast(a, b);
    }
    *type = result;
    return NULL;
}

bool kiln_type_has_elements(const kiln_type *type) {
    return kiln_type_count(type) > 0;
}

kiln_dim kiln_dim_either(kiln_dim a, kiln_dim b) {
    return kiln_dim_is_constant(b) || kiln_dim_is_unknown(a) ? b : a;
}

enum { MAX_MOVING_INPUTS = 4 };

/* A moved element's tag tells its input and its place. Tag 0, which padding writes, means 0. */
static bool stand_in(const kiln_type *type, int input, bool is_moved, kiln_view *view) {
    if (!kiln_type_is_small(type) || !kiln_type_is_static(type, &view->shape)) return false;
    view->dtype = KILN_I64;
    int64_t *words = view->data;
    for (int64_t i = kiln_shape_count(&view->shape); i-- > 0;) {
        kiln_dim element = kiln_type_element(type, i);
        if (!is_moved && !kiln_dim_is_constant(element)) return false;
        words[i] = is_moved ? 1 + (int64_t)input * KILN_SMALL_COUNT + i : element.value;
    }
    return true;
}

void kiln_contents_by_moving(const kiln_inference *in, kiln_error *(*reference)(const kiln_call *),
                             unsigned moved, kiln_dim *out) {
    int64_t words[MAX_MOVING_INPUTS][KILN_SMALL_COUNT], tags[KILN_SMALL_COUNT];
    kiln_view inputs[MAX_MOVING_INPUTS], output = {.dtype = KILN_I64, .data = tags};
    if (!kiln_type_is_static(in->outputs, &output.shape)) return;
    int64_t count = kiln_shape_count(&output.shape);
    for (int i = 0; i < in->input_count; i++) {
        inputs[i] = (kiln_view){.data = words[i]};
        if (in->inputs[i] && !stand_in(in->inputs[i], i, moved >> i & 1, &inputs[i])) return;
    }
    if (!count) return;
    kiln_error *error = reference(&(kiln_call){in->attrs, inputs, in->input_count, &output});
    for (int64_t i = 0; !error && i < count; i++) {
        int64_t place = tags[i] - 1;
        out[i] = place < 0 ? kiln_dim_of(0)
                           : kiln_type_element(in->inputs[place / KILN_SMALL_COUNT],
                                               place % KILN_SMALL_COUNT);
    }
    kiln_error_free(error); /* The run reports it. */
}
