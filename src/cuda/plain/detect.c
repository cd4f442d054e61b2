/* Detect. */
#include "cuda/plain/writer.h"

enum { BOXES, SCORES, ELIGIBLE, VISIBLE };
enum { THREADS = 1024, WARP = 32, THREADS_PER_BOX = 8 };

/* The kernels' detect_shape. */
typedef struct detect_shape {
    int64_t images, boxes, classes, boxes_per_place, most_kept;
    int64_t limit, limit_per_class, most_turns, most_turns_per_class, across_classes;
    int64_t eligible_strides[3], visible_strides[3];
} detect_shape;

static void find_strides(const kiln_slot *mask, int64_t *out) {
    for (int axis = 0; mask && axis < 3; axis++) {
        const kiln_shape *shape = &mask->view.shape;
        out[axis] = shape->dims[axis] > 1 ? kiln_shape_product(shape, axis + 1, 3) : 0;
    }
}

static detect_shape shape_of(const kiln_cuda_writer *w) {
    const kiln_detect_attrs *attrs = w->step->node->attrs;
    const int64_t *dims = kiln_cuda_input_shape(w, SCORES)->dims;
    detect_shape shape = {
        .images = dims[0],
        .boxes = dims[1],
        .classes = dims[2],
        .boxes_per_place = kiln_cuda_input_shape(w, BOXES)->dims[2],
        .most_kept = kiln_min(dims[1], attrs->limit_per_class) * dims[2],
        .limit = attrs->limit,
        .limit_per_class = attrs->limit_per_class,
        .most_turns = attrs->most_candidates ? attrs->most_candidates : INT32_MAX,
        .most_turns_per_class = attrs->most_candidates_per_class,
        .across_classes = attrs->across_classes,
    };
    if (!w->step->inputs[VISIBLE]) shape.most_kept = kiln_min(shape.most_kept, attrs->limit);
    find_strides(w->step->inputs[ELIGIBLE], shape.eligible_strides);
    find_strides(w->step->inputs[VISIBLE], shape.visible_strides);
    return shape;
}

static kiln_cuda_buffer scratch(const kiln_cuda_writer *w, int64_t count, size_t size) {
    return kiln_cuda_scratch(w->recipe, (size_t)kiln_max(count, 1) * size);
}

void kiln_cuda_write_detect(const kiln_cuda_writer *w) {
    const kiln_detect_attrs *attrs = w->step->node->attrs;
    kiln_slot *const *inputs = w->step->inputs;
    detect_shape shape = shape_of(w);
    int64_t rows = shape.images * shape.boxes, kept = shape.images * (shape.most_kept + WARP);
    kiln_cuda_buffer best = scratch(w, rows, sizeof(uint32_t));

    kiln_cuda_launch_items(w, "detect", "find_best_scores", kiln_max(rows, 1) * THREADS_PER_BOX);
    kiln_cuda_pass_address(w->recipe, best);
    kiln_cuda_pass_slot(w, inputs[SCORES]);
    kiln_cuda_pass_slot(w, inputs[ELIGIBLE]);
    KILN_CUDA_PASS(w->recipe, float, attrs->min_score);
    kiln_cuda_pass_value(w->recipe, &shape, sizeof shape);

    kiln_cuda_launch_blocks(w, "detect", "detect", shape.images, THREADS);
    for (int i = 0; i < w->step->node->output_count; i++)
        kiln_cuda_pass_slot(w, w->step->outputs[i]);
    for (int i = BOXES; i <= VISIBLE; i++) kiln_cuda_pass_slot(w, inputs[i]);
    kiln_cuda_pass_address(w->recipe, best);
    kiln_cuda_pass_address(w->recipe, scratch(w, kept, 4 * sizeof(float)));
    kiln_cuda_pass_address(w->recipe, scratch(w, kept, sizeof(uint32_t)));
    kiln_cuda_pass_address(w->recipe, scratch(w, shape.images * shape.classes, sizeof(uint32_t)));
    KILN_CUDA_PASS(w->recipe, float, attrs->min_score);
    KILN_CUDA_PASS(w->recipe, float, attrs->iou);
    kiln_cuda_pass_value(w->recipe, &shape, sizeof shape);
}
