/* TopK, NMS and NonZero. */
#include "cuda/plain/writer.h"

enum { TOP_K_THREADS = 1024, MAX_NON_ZERO_BLOCKS = 1024 };
enum { BOXES, SCORES, LIMIT, IOU, MIN_SCORE, SIGMA };

void kiln_cuda_write_top_k(const kiln_cuda_writer *w) {
    const kiln_top_k_attrs *attrs = w->step->node->attrs;
    const kiln_shape *x = kiln_cuda_input_shape(w, 0);
    int64_t length = x->dims[attrs->axis], k = kiln_cuda_output_shape(w)->dims[attrs->axis];
    int64_t stride = kiln_shape_product(x, attrs->axis + 1, x->rank);
    if (length > INT32_MAX) w->recipe->is_declined = true;
    kiln_cuda_typedef(w, "T", w->step->inputs[0]);
    kiln_cuda_macro(w, "SMALLEST", attrs->smallest);
    kiln_cuda_launch_blocks(w, "top_k", "top_k", kiln_shape_product(x, 0, attrs->axis) * stride,
                            kiln_cuda_power_of_two(kiln_max(length / 2, 32), TOP_K_THREADS));
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    kiln_cuda_pass_slot(w, w->step->outputs[1]);
    kiln_cuda_pass_slot(w, w->step->inputs[0]);
    KILN_CUDA_PASS_SIZES(w, length, k, stride);
}

static bool may_be_soft(const kiln_slot *sigma) {
    return sigma && (!sigma->constant || *(const float *)sigma->view.data > 0);
}

void kiln_cuda_write_nms(const kiln_cuda_writer *w) {
    kiln_slot *const *inputs = w->step->inputs;
    const kiln_shape *scores = kiln_cuda_input_shape(w, SCORES);
    bool is_soft = may_be_soft(inputs[SIGMA]);
    if (scores->dims[1] > INT32_MAX) w->recipe->is_declined = true;
    kiln_cuda_typedef(w, "Corner", inputs[BOXES]);
    kiln_cuda_typedef(w, "Score", inputs[SCORES]);
    kiln_cuda_macro(w, "MAY_BE_SOFT", is_soft);
    kiln_cuda_launch_blocks(w, "nms", "nms", scores->dims[0] * scores->dims[2], KILN_CUDA_BLOCK);
    for (int i = 0; i < 3; i++) kiln_cuda_pass_slot(w, w->step->outputs[i]);
    for (int i = BOXES; i <= SIGMA; i++) {
        if (i != LIMIT) kiln_cuda_pass_slot(w, inputs[i]);
    }
    size_t decayed_size = (size_t)kiln_shape_count(scores) * sizeof(float);
    kiln_cuda_pass_address(w->recipe, is_soft ? kiln_cuda_scratch(w->recipe, decayed_size)
                                              : kiln_cuda_slot(NULL));
    KILN_CUDA_PASS_SIZES(w, scores->dims[1], scores->dims[2],
                         kiln_cuda_input_shape(w, BOXES)->dims[2],
                         kiln_cuda_output_shape(w)->dims[2]);
}

void kiln_cuda_write_non_zero(const kiln_cuda_writer *w) {
    static const char *const stages[] = {"count_non_zero", "list_non_zero"};
    const kiln_shape *x = kiln_cuda_input_shape(w, 0);
    int64_t count = kiln_shape_count(x), tiles = kiln_max(1, kiln_ceil_div(count, KILN_CUDA_BLOCK));
    int64_t tiles_per_block = kiln_ceil_div(tiles, MAX_NON_ZERO_BLOCKS);
    int64_t blocks = kiln_ceil_div(tiles, tiles_per_block);
    kiln_cuda_buffer counts = kiln_cuda_scratch(w->recipe, (size_t)blocks * sizeof(int64_t));
    for (size_t stage = 0; stage < KILN_COUNT_OF(stages); stage++) {
        kiln_cuda_typedef(w, "T", w->step->inputs[0]);
        kiln_cuda_macro(w, "AXES", x->rank);
        kiln_cuda_launch_blocks(w, "non_zero", stages[stage], blocks, KILN_CUDA_BLOCK);
        kiln_cuda_pass_address(w->recipe, counts);
        kiln_cuda_pass_slot(w, w->step->inputs[0]);
        KILN_CUDA_PASS_SIZES(w, count, tiles_per_block * KILN_CUDA_BLOCK);
    }
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    kiln_cuda_pass_slot(w, w->step->outputs[1]);
    kiln_cuda_pass_value(w->recipe, x->dims, (size_t)kiln_max(x->rank, 1) * sizeof(int64_t));
}
