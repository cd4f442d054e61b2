/* Operators that choose among elements. */
#include "sample.h"

static void expect_top_k(sample *s, kiln_shape shape, int axis, int64_t least_k) {
    kiln_value *x = input(s, number_type(s), shape);
    add_special_values(s);
    double most_k = (double)size_of(shape.dims[axis]);
    kiln_value *k = input_in(s, KILN_I64, (kiln_shape){0}, (double)least_k, most_k);
    EXPECT(s, top_k, &((kiln_top_k_attrs){axis, pick(s, 0, 1)}), x, k);
}

static void case_top_k(sample *s) {
    kiln_shape shape = SHAPE(open_size(s, 1, 2), 3, 2);
    int axis = (int)pick(s, 0, 2);
    shape.dims[axis] = open_size(s, 1, 300);
    expect_top_k(s, shape, axis, 1);
}

static void case_top_k_in_batches(sample *s) {
    expect_top_k(s, SHAPE(open_size(s, 4000, 7000)), 0, 2100);
}

static kiln_value *threshold(sample *s, double low, double high) {
    return input_in(s, KILN_F32, (kiln_shape){0}, low, high);
}

static void expect_nms(sample *s, int64_t count, double least_iou, bool is_soft) {
    int64_t batch = open_size(s, 1, 2), classes = pick(s, 1, 2);
    kiln_value *inputs[6] = {input(s, KILN_F32, SHAPE(batch, count, ONE_OF(s, 1, classes), 4))};
    inputs[1] = input(s, is_soft ? KILN_F32 : float_type(s), SHAPE(batch, count, classes));
    if (!is_soft) add_special_values(s);
    inputs[2] = input_in(s, KILN_I64, (kiln_shape){0}, 1, is_soft ? 20 : 400);
    inputs[3] = threshold(s, least_iou, least_iou + 0.2);
    if (is_soft || pick(s, 0, 1)) inputs[4] = threshold(s, is_soft ? 0 : -2, 1);
    if (is_soft) inputs[5] = threshold(s, -0.1, 0.8);
    expect_node(s, &kiln_op_nms, NULL, inputs, 6);
}

static void case_nms(sample *s) {
    expect_nms(s, open_size(s, 0, 60), 0.2, false);
    expect_nms(s, open_size(s, 600, 900), pick(s, 0, 1) ? 0.1 : 0.5, false);
}

static void case_soft_nms(sample *s) {
    expect_nms(s, open_size(s, 1, 400), 0.3, true);
}

static kiln_value *optional_mask(sample *s, int64_t batch, int64_t count, int64_t classes) {
    if (pick(s, 0, 1)) return NULL;
    kiln_shape shape = SHAPE(pick(s, 0, 1) ? batch : 1, count, ONE_OF(s, 1, classes));
    return input(s, KILN_BOOL, shape);
}

/* With `levels`, the scores take only that many values, so most of them tie. */
static void expect_detect(sample *s, int64_t count, int64_t classes, int levels) {
    int64_t batch = open_size(s, 1, 2);
    kiln_detect_attrs attrs = {.limit = (int32_t)ONE_OF(s, 1, 20, 100, 700)};
    attrs.limit_per_class = (int32_t)ONE_OF(s, 2, 100, 1000);
    attrs.iou = (float)ONE_OF(s, 0, 2, 6) / 10;
    attrs.min_score = (float)ONE_OF(s, -30, 0, 19) / 10;
    attrs.most_candidates = (int32_t)ONE_OF(s, 0, 0, 50, 3000);
    attrs.most_candidates_per_class = (int32_t)ONE_OF(s, 0, 0, 40);
    attrs.across_classes = !pick(s, 0, 3);
    kiln_value *boxes = input(s, KILN_F32, SHAPE(batch, count, ONE_OF(s, 1, classes), 4));
    kiln_value *scores = input(s, KILN_F32, SHAPE(batch, count, classes));
    float *values = s->inputs[s->input_count - 1].data;
    for (int64_t i = 0; levels && i < size_of(batch) * size_of(count) * classes; i++) {
        values[i] = 2.0f * (float)vary(s, 1, levels) / (float)levels;
    }
    add_special_values(s);
    kiln_value *eligible = optional_mask(s, batch, count, classes);
    EXPECT(s, detect, &attrs, boxes, scores, eligible, optional_mask(s, batch, count, classes));
}

static void case_detect(sample *s) {
    expect_detect(s, open_size(s, 0, 40), pick(s, 1, 3), 0);
    expect_detect(s, open_size(s, 600, 2000), ONE_OF(s, 1, 5, 20), (int)ONE_OF(s, 0, 0, 2, 50));
}

static void case_non_zero(sample *s) {
    kiln_shape shape = random_shape(s, (int)pick(s, 0, 3));
    if (shape.rank) shape.dims[0] = open_size(s, 0, 100);
    EXPECT(s, non_zero, NULL, input_in(s, any_type(s), shape, 0, 1));
}

const test_case selection_cases[] = {CASE(top_k),    CASE(top_k_in_batches), CASE(nms),
                                     CASE(soft_nms), CASE(detect),           CASE(non_zero),
                                     {NULL}};
