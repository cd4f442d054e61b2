/* Detect against NMS for each class followed by a stable sort, on scores with many ties. */
#include "engines.h"

static int64_t draw(int64_t limit) {
    static uint64_t counter;
    counter++;
    return (int64_t)(kiln_hash(&counter, sizeof counter, 3) % (uint64_t)limit);
}

static kiln_arena arena;

static kiln_view new_view(kiln_dtype dtype, kiln_shape shape) {
    kiln_view view = {dtype, shape};
    view.data = kiln_arena_array(&arena, kiln_view_size(&view), 1);
    CHECK(view.data);
    return view;
}

/* Multiples of `step` below `levels` of them. */
static kiln_view random_view(kiln_dtype dtype, kiln_shape shape, int64_t levels, double step) {
    kiln_view view = new_view(dtype, shape);
    for (int64_t i = 0; i < kiln_shape_count(&shape); i++) {
        kiln_store_float(dtype, view.data, i, (double)draw(levels) * step);
    }
    return view;
}

static void run_reference(const kiln_op_def *op, kiln_call call) {
    call.scratch = kiln_arena_array(&arena, op->scratch_size(&call), 1);
    CHECK_OK(op->reference(&call));
}

typedef struct detection {
    float score;
    int64_t label, index;
} detection;

static int compare_detections(const void *a, const void *b) {
    const detection *first = a, *second = b;
    if (first->score != second->score) return first->score > second->score ? -1 : 1;
    if (first->label != second->label) return first->label < second->label ? -1 : 1;
    return first->index < second->index ? -1 : 1;
}

static void check_image(const kiln_view *by_class, const kiln_view *visible,
                        const kiln_view *outputs, int64_t image) {
    int64_t classes = by_class->shape.dims[1], room = by_class->shape.dims[2], count = 0;
    detection *all = KILN_NEW(&arena, detection, (size_t)(classes * room));
    for (int64_t label = 0; label < classes; label++) {
        int64_t row = image * classes + label;
        for (int64_t i = 0; i < kiln_load_int(KILN_I64, by_class[2].data, row); i++) {
            int64_t index = kiln_load_int(KILN_I64, by_class[0].data, row * room + i);
            if (visible->dtype && !kiln_load_int(KILN_BOOL, visible->data, index)) continue;
            all[count++] = (detection){((float *)by_class[1].data)[row * room + i], label, index};
        }
    }
    qsort(all, (size_t)count, sizeof *all, compare_detections);
    int64_t limit = outputs->shape.dims[1];
    CHECK(kiln_load_int(KILN_I64, outputs[3].data, image) == (count < limit ? count : limit));
    for (int64_t i = 0; i < limit; i++) {
        detection expected = i < count ? all[i] : (detection){0};
        CHECK(kiln_load_int(KILN_I64, outputs[0].data, image * limit + i) == expected.index);
        CHECK(kiln_load_int(KILN_I64, outputs[1].data, image * limit + i) == expected.label);
        CHECK(((float *)outputs[2].data)[image * limit + i] == expected.score);
    }
}

static void check_random_case(void) {
    int64_t images = 1 + draw(2), boxes = draw(2) ? draw(20) : draw(400), classes = 1 + draw(12);
    kiln_detect_attrs attrs = {(int32_t)draw(120), (int32_t)draw(40), (float)draw(8) / 8,
                               (float)draw(4) / 4 - 0.25f};
    int64_t levels = draw(2) ? 5 : 5000, per_class = attrs.limit_per_class;
    kiln_view inputs[4] = {
        random_view(KILN_F32, (kiln_shape){4, {images, boxes, draw(2) ? 1 : classes, 4}}, 6, 0.2),
        random_view(KILN_F32, (kiln_shape){3, {images, boxes, classes}}, levels,
                    1.0 / (double)levels)};
    if (draw(2)) inputs[3] = random_view(KILN_BOOL, (kiln_shape){3, {1, boxes, 1}}, 3, 1);
    kiln_shape rows = {2, {images, attrs.limit}};
    kiln_view outputs[] = {new_view(KILN_I64, rows), new_view(KILN_I64, rows),
                           new_view(KILN_F32, rows), new_view(KILN_I64, (kiln_shape){1, {images}})};
    run_reference(&kiln_op_detect, (kiln_call){&attrs, inputs, 4, outputs});

    kiln_view nms_inputs[6] = {inputs[0],
                               inputs[1],
                               {KILN_I64, {0}, &per_class},
                               {KILN_F32, {0}, &attrs.iou},
                               {KILN_F32, {0}, &attrs.min_score}};
    kiln_shape kept = {3, {images, classes, per_class < boxes ? per_class : boxes}};
    kiln_view by_class[] = {new_view(KILN_I64, kept), new_view(KILN_F32, kept),
                            new_view(KILN_I64, (kiln_shape){2, {images, classes}})};
    run_reference(&kiln_op_nms, (kiln_call){NULL, nms_inputs, 6, by_class});
    for (int64_t image = 0; image < images; image++)
        check_image(by_class, &inputs[3], outputs, image);
    kiln_arena_free(&arena);
}

/* Boxes 0 and 1 coincide, and box 2 lies apart. */
static int64_t count_with(kiln_detect_attrs attrs, bool *eligible) {
    float boxes[] = {0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3}, scores[] = {9, 8, 7, 6, 5, 4};
    kiln_view inputs[4] = {{KILN_F32, {4, {1, 3, 1, 4}}, boxes},
                           {KILN_F32, {3, {1, 3, 2}}, scores},
                           {eligible ? KILN_BOOL : KILN_DTYPE_NONE, {3, {1, 1, 2}}, eligible}};
    kiln_shape rows = {2, {1, 6}};
    int64_t count;
    kiln_view outputs[] = {new_view(KILN_I64, rows),
                           new_view(KILN_I64, rows),
                           new_view(KILN_F32, rows),
                           {KILN_I64, {1, {1}}, &count}};
    attrs.limit = attrs.limit_per_class = 6;
    run_reference(&kiln_op_detect, (kiln_call){&attrs, inputs, 4, outputs});
    kiln_arena_free(&arena);
    return count;
}

int main(void) {
    for (int i = 0; i < 600; i++) check_random_case();
    CHECK(count_with((kiln_detect_attrs){0}, NULL) == 4);
    CHECK(count_with((kiln_detect_attrs){0}, (bool[]){false, true}) == 2);
    CHECK(count_with((kiln_detect_attrs){.across_classes = true}, NULL) == 2);
    CHECK(count_with((kiln_detect_attrs){.most_candidates = 5}, NULL) == 3);
    CHECK(count_with((kiln_detect_attrs){.most_candidates_per_class = 2}, NULL) == 2);
    return 0;
}
