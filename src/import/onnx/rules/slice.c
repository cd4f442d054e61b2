/* Joining, cutting and padding. */
#include "import/onnx/expansions.h"

static kiln_value *import_concat(kiln_onnx_call *c) {
    for (int i = 0; i < c->input_count; i++) {
        if (!input(c, i)) return KILN_ONNX_INVALID(c, "input %d is missing", i);
    }
    int axis = kiln_onnx_axis(c, "axis", 1, rank_of(input(c, 0)));
    return kiln_emit_concat(c->b, c->inputs, c->input_count, axis);
}

static kiln_value *repeated(kiln_builder *b, int64_t value, int count) {
    int64_t values[KILN_MAX_RANK];
    for (int i = 0; i < count; i++) values[i] = value;
    return kiln_emit_ints(b, values, count);
}

/* One element for each of `rank` axes: `values` at `axes`, and `other` at the rest. */
static kiln_value *spread(kiln_builder *b, kiln_value *values, kiln_value *axes, int rank,
                          int64_t other) {
    kiln_ints known;
    if (!kiln_constant_ints(axes, &known)) {
        return scatter_elements(b, repeated(b, other, rank), axes, values, 0, KILN_REDUCE_NONE);
    }
    int64_t sources[KILN_MAX_RANK] = {0};
    for (int i = 0; i < known.count; i++) sources[kiln_emit_axis(b, known.at[i], rank)] = i + 1;
    kiln_value *choices = CONCAT(b, 0, repeated(b, other, 1), values);
    return kiln_emit_gather(b, choices, kiln_emit_ints(b, sources, rank), 0);
}

static bool are_at_least(const kiln_value *vector, int count, int64_t least) {
    for (int i = 0; i < count; i++) {
        if (!kiln_dim_less_equal(kiln_dim_of(least), kiln_type_element(&vector->type, i)))
            return false;
    }
    return true;
}

/* Walking backwards from before the first element gives that element, where Python gives none. */
static kiln_value *clamp_starts(kiln_builder *b, const kiln_value *x, const kiln_ints *axes,
                                kiln_value *starts, const kiln_value *steps) {
    int count = axes->count;
    if (kiln_type_count(&starts->type) != count || kiln_type_count(&steps->type) != count ||
        are_at_least(steps, count, 1) || are_at_least(starts, count, -1)) {
        return starts;
    }
    kiln_dim firsts[KILN_MAX_RANK];
    for (int i = 0; i < count; i++)
        firsts[i] = kiln_dim_sub(kiln_dim_of(0), dim_at(x, (int)axes->at[i]));
    return maximum(b, starts, kiln_emit_dims(b, firsts, count));
}

static kiln_value *import_slice(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *axes = kiln_onnx_vector(c, 3, "axes");
    kiln_value *starts = kiln_onnx_vector(c, 1, "starts"), *ends = kiln_onnx_vector(c, 2, "ends");
    if (!starts || !ends) return KILN_ONNX_INVALID(c, "it has no starts or no ends");
    int count, rank = rank_of(x);
    if (!kiln_onnx_vector_length(c, starts, rank, &count)) return failed(c);
    kiln_value *steps = input(c, 4) ? kiln_onnx_vector(c, 4, "steps") : repeated(b, 1, count);
    kiln_slice_attrs attrs = {axes_between(0, count)};
    if (axes && !kiln_constant_ints(axes, &attrs.axes)) {
        attrs.axes = axes_between(0, rank);
        starts = spread(b, starts, axes, rank, 0);
        ends = spread(b, ends, axes, rank, INT64_MAX);
        steps = spread(b, steps, axes, rank, 1);
    }
    for (int i = 0; i < attrs.axes.count; i++) {
        attrs.axes.at[i] = kiln_emit_axis(b, attrs.axes.at[i], rank);
    }
    starts = clamp_starts(b, x, &attrs.axes, starts, steps);
    return KILN_EMIT(b, &kiln_op_slice, &attrs, x, starts, ends, steps);
}

static kiln_value *split_evenly(const kiln_onnx_call *c, kiln_value *x, int axis) {
    kiln_dim total = dim_at(x, axis), parts = kiln_dim_of(c->output_count);
    kiln_dim size =
        c->opset < 18 ? kiln_dim_floor_div(total, parts) : kiln_dim_ceil_div(total, parts);
    if (c->opset < 18 && kiln_dim_is_constant(total) && total.value % c->output_count) {
        return KILN_ONNX_INVALID(c, "axis %d of %s does not divide into %d equal parts", axis,
                                 kiln_type_label(&x->type).text, c->output_count);
    }
    for (int i = 0; i < c->output_count; i++) c->outputs[i] = chunk(c->b, x, axis, i, size);
    return c->outputs[0];
}

static kiln_value *import_split(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *sizes = kiln_onnx_vector(c, 1, "split");
    int axis = kiln_onnx_axis(c, "axis", 0, rank_of(x));
    if (!sizes || kiln_type_count(&sizes->type) == 0) return split_evenly(c, x, axis);
    if (kiln_dim_differ(dim_at(sizes, 0), kiln_dim_of(c->output_count))) {
        return KILN_ONNX_INVALID(c, "it has %d outputs but %s sizes", c->output_count,
                                 kiln_dim_label(dim_at(sizes, 0)).text);
    }
    kiln_slice_attrs attrs = {{1, {axis}}};
    kiln_value *start = repeated(b, 0, 1);
    for (int i = 0; i < c->output_count; i++) {
        kiln_value *end = add(b, start, chunk(b, sizes, 0, i, kiln_dim_of(1)));
        c->outputs[i] = KILN_EMIT(b, &kiln_op_slice, &attrs, x, start, end, repeated(b, 1, 1));
        start = end;
    }
    kiln_dim total = kiln_type_element(&start->type, 0);
    if (!kiln_dim_differ(total, dim_at(x, axis))) return c->outputs[0];
    return KILN_ONNX_INVALID(c, "the parts add up to %s, not to axis %d of %s",
                             kiln_dim_label(total).text, axis, kiln_type_label(&x->type).text);
}

static kiln_value *import_pad(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *pads = kiln_onnx_vector(c, 1, c->opset < 2 ? "paddings" : "pads");
    if (!pads) return KILN_ONNX_INVALID(c, "it has no pads");
    if (input(c, 3)) {
        kiln_value *axes = kiln_onnx_vector(c, 3, "axes"), *sides[2];
        for (int i = 0; i < 2; i++) {
            sides[i] = spread(b, chunk(b, pads, 0, i, dim_at(axes, 0)), axes, rank_of(x), 0);
        }
        pads = kiln_emit_concat(b, sides, 2, 0);
    }
    kiln_pad_attrs attrs = {KILN_ONNX_CHOICE(c, "mode", "constant", "reflect", "edge", "wrap")};
    kiln_value *value = NULL;
    if (attrs.mode == KILN_PAD_CONSTANT) {
        float old_value = kiln_onnx_float(c, "value", 0);
        if (old_value != 0) value = scalar_like(b, x, old_value);
        if (input(c, 2) && kiln_type_count(&input(c, 2)->type)) value = as_scalar(b, input(c, 2));
    }
    return KILN_EMIT(b, &kiln_op_pad, &attrs, x, pads, value);
}

kiln_value *kiln_onnx_fit_axis(kiln_builder *b, kiln_value *x, int axis, kiln_dim size,
                               double value) {
    axis = kiln_emit_axis(b, axis, rank_of(x));
    if (kiln_dim_equal(dim_at(x, axis), size)) return x;
    kiln_dim pads[2 * KILN_MAX_RANK] = {{0}};
    pads[rank_of(x) + axis] = kiln_dim_sub(size, dim_at(x, axis));
    return KILN_EMIT(b, &kiln_op_pad, NULL, x, kiln_emit_dims(b, pads, 2 * rank_of(x)),
                     scalar_like(b, x, value));
}

/* The odd cell goes at the back both ways, which is what a truncating division gives. */
static kiln_value *import_center_crop_pad(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *axes = kiln_onnx_vector(c, 2, "axes");
    if (!axes) axes = iota(b, kiln_dim_of(rank_of(x)));
    kiln_value *sizes = kiln_emit_gather(b, kiln_emit_shape(b, x), axes, 0);
    kiln_value *growth = spread(b, sub(b, as_int64(b, input(c, 1)), sizes), axes, rank_of(x), 0);
    kiln_value *front = divide_scalar(b, growth, 2);
    return KILN_EMIT(b, &kiln_op_pad, NULL, x, CONCAT(b, 0, front, sub(b, growth, front)));
}

const kiln_onnx_rule kiln_onnx_slice_rules[] = {
    {"CenterCropPad", import_center_crop_pad, 2},
    {"Concat", import_concat, 1},
    {"Pad", import_pad, 1},
    {"Slice", import_slice, 1},
    {"Split", import_split, 1},
    {0},
};
