/* The resizes that the Resize operator does not cover. Along each axis, an output cell is a
 * weighted sum of input cells, its taps. Cells and weights are float32[output size, taps]. */
#include <math.h>

#include "import/tf/rules/rules.h"

/* ---- What they share. ---- */

static kiln_value *length_of(kiln_tf_call *c, const kiln_value *x, int axis) {
    return kiln_emit_cast(c->b, kiln_emit_dim(c->b, x->type.dims[axis]), KILN_F32);
}

static kiln_value *output_size(kiln_tf_call *c, int axis) {
    return kiln_tf_index(c, kiln_tf_element(c, c->in[1], axis - 1));
}

static kiln_value *count_to(kiln_tf_call *c, kiln_value *count) {
    count = kiln_emit_cast(c->b, count, KILN_I64);
    return kiln_emit_cast(c->b, KILN_EMIT(c->b, &kiln_op_iota, NULL, count), KILN_F32);
}

/* The output cells' numbers plus `offset`, as a column. */
static kiln_value *output_cells(kiln_tf_call *c, int axis, double offset) {
    return kiln_tf_place(c, WITH_SCALAR(ADD, count_to(c, output_size(c, axis)), offset), 0, 2);
}

/* Input cells for each output cell. */
static kiln_value *step_of(kiln_tf_call *c, kiln_value *length, int axis) {
    kiln_value *size = kiln_emit_cast(c->b, output_size(c, axis), KILN_F32);
    kiln_value *step = BINARY(DIV, length, size);
    if (!int_attr(c, "align_corners", 0)) return step;
    kiln_value *aligned = BINARY(DIV, WITH_SCALAR(SUB, length, 1), WITH_SCALAR(SUB, size, 1));
    return kiln_emit_select(c->b, WITH_SCALAR(LESS_EQUAL, size, 1), step, aligned);
}

static kiln_value *nearest_inside(kiln_tf_call *c, kiln_value *cells, kiln_value *length) {
    return BINARY(MIN, WITH_SCALAR(MAX, cells, 0), WITH_SCALAR(SUB, length, 1));
}

static kiln_value *only_where(kiln_tf_call *c, kiln_value *condition, kiln_value *weights) {
    return kiln_emit_select(c->b, condition, weights, scalar_like(c, weights, 0));
}

/* Drops the taps that lie outside, and makes the others' weights sum to 1 unless they are all 0. */
static kiln_value *balanced(kiln_tf_call *c, kiln_value *weights, kiln_value *cells,
                            kiln_value *length) {
    weights = only_where(c, BINARY(EQUAL, cells, nearest_inside(c, cells, length)), weights);
    kiln_value *total = kiln_tf_reduce(c, KILN_REDUCE_SUM, weights, 1, true);
    return only_where(c, WITH_SCALAR(NOT_EQUAL, total, 0), BINARY(DIV, weights, total));
}

static kiln_value *sum_taps(kiln_tf_call *c, kiln_value *x, int axis, kiln_value *cells,
                            kiln_value *weights) {
    cells = kiln_emit_cast(c->b, nearest_inside(c, cells, length_of(c, x, axis)), KILN_I64);
    kiln_value *terms =
        BINARY(MUL, kiln_emit_gather(c->b, x, cells, axis), kiln_tf_place(c, weights, axis, 5));
    return kiln_tf_reduce(c, KILN_REDUCE_SUM, terms, axis + 1, false);
}

static kiln_value *resize_both_axes(kiln_tf_call *c,
                                    kiln_value *(*resize)(kiln_tf_call *, kiln_value *, int)) {
    if (!kiln_tf_has_rank(c, c->in[0], 4, 4)) return NULL;
    return resize(c, resize(c, kiln_emit_cast(c->b, c->in[0], KILN_F32), 1), 2);
}

/* ---- Filters: weights by the distance `d`, which is within their radius. ---- */

static kiln_value *polynomial(kiln_tf_call *c, kiln_value *d, const double factors[4]) {
    kiln_value *sum = scalar_like(c, d, factors[0]);
    for (int i = 1; i < 4; i++) sum = WITH_SCALAR(ADD, BINARY(MUL, sum, d), factors[i]);
    return sum;
}

static kiln_value *spline(kiln_tf_call *c, kiln_value *d, const double near[4],
                          const double far[4]) {
    kiln_value *inner = polynomial(c, d, near), *outer = polynomial(c, d, far);
    return kiln_emit_select(c->b, WITH_SCALAR(LESS_EQUAL, d, 1), inner, outer);
}

static kiln_value *keys_cubic(kiln_tf_call *c, kiln_value *d, double a) {
    return spline(c, d, (double[]){a + 2, -(a + 3), 0, 1}, (double[]){a, -5 * a, 8 * a, -4 * a});
}

static kiln_value *mitchell_cubic(kiln_tf_call *c, kiln_value *d, double unused) {
    (void)unused;
    return spline(c, d, (double[]){7.0 / 6, -2, 0, 8.0 / 9},
                  (double[]){-7.0 / 18, 2, -10.0 / 3, 16.0 / 9});
}

static kiln_value *lanczos(kiln_tf_call *c, kiln_value *d, double radius) {
    kiln_value *angle = WITH_SCALAR(MUL, d, M_PI), *slow = WITH_SCALAR(DIV, angle, radius);
    kiln_value *sines = BINARY(MUL, UNARY(SIN, angle), UNARY(SIN, slow));
    kiln_value *weights = BINARY(DIV, sines, BINARY(MUL, angle, slow));
    return kiln_emit_select(c->b, WITH_SCALAR(LESS_EQUAL, d, 1e-3), scalar_like(c, d, 1), weights);
}

static kiln_value *gaussian(kiln_tf_call *c, kiln_value *d, double deviation) {
    return UNARY(EXP, WITH_SCALAR(MUL, BINARY(MUL, d, d), -0.5 / (deviation * deviation)));
}

static kiln_value *triangle(kiln_tf_call *c, kiln_value *d, double radius) {
    return UNARY(NEG, WITH_SCALAR(SUB, d, radius));
}

/* A cell on the very edge counts half. */
static kiln_value *box(kiln_tf_call *c, kiln_value *d, double edge) {
    return WITH_SCALAR(MUL, WITH_SCALAR(SUB, UNARY(SIGN, WITH_SCALAR(SUB, d, edge)), 1), -0.5);
}

/* The first is TensorFlow's default. */
static const struct filter {
    const char *name;
    double radius;
    kiln_value *(*weigh)(kiln_tf_call *c, kiln_value *d, double parameter);
    double parameter;
} filters[] = {
    {"lanczos3", 3, lanczos, 3},
    {"lanczos1", 1, lanczos, 1},
    {"lanczos5", 5, lanczos, 5},
    {"gaussian", 1.5, gaussian, 0.5},
    {"box", 1, box, 0.5},
    {"triangle", 1, triangle, 1},
    {"keyscubic", 2, keys_cubic, -0.5},
    {"mitchellcubic", 2, mitchell_cubic},
};

/* ---- The operators. ---- */

/* TensorFlow takes its weights from a table of 1024 steps, which the Resize operator does not. */
static kiln_value *resize_cubic_axis(kiln_tf_call *c, kiln_value *x, int axis) {
    enum { TABLE_STEPS = 1024 };
    bool half_pixel = int_attr(c, "half_pixel_centers", 0);
    double offset = half_pixel ? 0.5 : 0;
    kiln_value *length = length_of(c, x, axis), *centres = output_cells(c, axis, offset);
    kiln_value *places = WITH_SCALAR(SUB, BINARY(MUL, centres, step_of(c, length, axis)), offset);
    kiln_value *first = UNARY(FLOOR, places);
    kiln_value *fractions = WITH_SCALAR(
        DIV, UNARY(ROUND, WITH_SCALAR(MUL, BINARY(SUB, places, first), TABLE_STEPS)), TABLE_STEPS);
    kiln_value *taps =
        kiln_emit_cast(c->b, kiln_emit_ints(c->b, (int64_t[]){-1, 0, 1, 2}, 4), KILN_F32);
    kiln_value *weights =
        keys_cubic(c, UNARY(ABS, BINARY(SUB, fractions, taps)), half_pixel ? -0.5 : -0.75);
    kiln_value *cells = BINARY(ADD, first, taps);
    return sum_taps(c, x, axis, cells, half_pixel ? balanced(c, weights, cells, length) : weights);
}

static kiln_value *resize_bicubic(kiln_tf_call *c) {
    return resize_both_axes(c, resize_cubic_axis);
}

/* A tap weighs as much of the output cell as it covers. */
static kiln_value *resize_area_axis(kiln_tf_call *c, kiln_value *x, int axis) {
    kiln_value *step = step_of(c, length_of(c, x, axis), axis);
    kiln_value *start = BINARY(MUL, output_cells(c, axis, 0), step);
    kiln_value *end = BINARY(MUL, output_cells(c, axis, 1), step);
    kiln_value *taps = count_to(c, WITH_SCALAR(ADD, UNARY(CEIL, step), 1));
    kiln_value *cells = BINARY(ADD, UNARY(FLOOR, start), taps);
    kiln_value *top = BINARY(MIN, WITH_SCALAR(ADD, cells, 1), end);
    kiln_value *covered = UNARY(RELU, BINARY(SUB, top, BINARY(MAX, cells, start)));
    return sum_taps(c, x, axis, cells, BINARY(DIV, covered, step));
}

static kiln_value *resize_area(kiln_tf_call *c) {
    return resize_both_axes(c, resize_area_axis);
}

/* NULL for an unknown one. */
static const struct filter *filter_of(const kiln_tf_call *c) {
    if (!kiln_tf_attr(c->node->proto, "kernel_type", KILN_TF_ATTR_STRING).data) return filters;
    for (size_t i = 0; i < KILN_COUNT_OF(filters); i++) {
        if (attr_is(c, "kernel_type", filters[i].name)) return &filters[i];
    }
    return NULL;
}

static kiln_value *float_for_axis(kiln_tf_call *c, kiln_value *pair, int axis) {
    return kiln_emit_gather(c->b, pair, kiln_emit_int(c->b, axis - 1), 0);
}

/* Antialiasing widens the filter by as much as the picture shrinks. */
static kiln_value *scale_and_translate_axis(kiln_tf_call *c, kiln_value *x, int axis) {
    const struct filter *filter = filter_of(c);
    if (!filter) return kiln_tf_fail(c, KILN_UNSUPPORTED, "its kernel_type is unknown");
    kiln_value *length = length_of(c, x, axis), *one = scalar_like(c, length, 1);
    kiln_value *step = BINARY(DIV, one, float_for_axis(c, c->in[2], axis));
    kiln_value *shift = BINARY(MUL, step, float_for_axis(c, c->in[3], axis));
    kiln_value *places = BINARY(SUB, BINARY(MUL, output_cells(c, axis, 0.5), step), shift);
    kiln_value *width = int_attr(c, "antialias", 1) ? BINARY(MAX, step, one) : one;
    kiln_value *reach = WITH_SCALAR(MUL, width, filter->radius);
    kiln_value *first = UNARY(RELU, UNARY(CEIL, WITH_SCALAR(SUB, BINARY(SUB, places, reach), 0.5)));
    kiln_value *span = WITH_SCALAR(ADD, WITH_SCALAR(MUL, UNARY(CEIL, reach), 2), 1);
    kiln_value *cells = BINARY(ADD, first, count_to(c, BINARY(MIN, span, length)));
    kiln_value *gaps = UNARY(ABS, BINARY(SUB, WITH_SCALAR(ADD, cells, 0.5), places));
    kiln_value *d = BINARY(MUL, gaps, BINARY(DIV, one, width));
    kiln_value *weights = filter->weigh(c, d, filter->parameter);
    weights =
        balanced(c, only_where(c, WITH_SCALAR(LESS, d, filter->radius), weights), cells, length);
    kiln_value *inside = BINARY(MIN, UNARY(RELU, places), length);
    return sum_taps(c, x, axis, cells, only_where(c, BINARY(EQUAL, places, inside), weights));
}

static kiln_value *scale_and_translate(kiln_tf_call *c) {
    return resize_both_axes(c, scale_and_translate_axis);
}

const kiln_tf_rule kiln_tf_filter_rules[] = {
    {"ResizeBicubic", 2, resize_bicubic},
    {"ResizeArea", 2, resize_area},
    {"ScaleAndTranslate", 4, scale_and_translate},
    {NULL},
};
