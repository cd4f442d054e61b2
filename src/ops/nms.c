/* NMS. */
#include <math.h>

#include "base/integer.h"
#include "ops/box.h"
#include "ops/heap.h"
#include "ops/lanes.h"
#include "ops/rules.h"

enum { BOXES, SCORES, LIMIT, IOU, MIN_SCORE, SIGMA };

static kiln_error *infer_nms(const kiln_inference *in) {
    const kiln_type *boxes = in->inputs[BOXES], *scores = in->inputs[SCORES];
    KILN_TRY(kiln_expect_float(boxes, "the boxes"));
    KILN_TRY(kiln_expect_float(scores, "the scores"));
    KILN_TRY(kiln_expect_rank(boxes, 4, "the boxes"));
    KILN_TRY(kiln_expect_rank(scores, 3, "the scores"));
    kiln_dim batch = scores->dims[0], count = scores->dims[1], classes = scores->dims[2], limit;
    bool is_shared = !kiln_dim_differ(boxes->dims[2], kiln_dim_of(1));
    const kiln_dim wanted[] = {batch, count, is_shared ? boxes->dims[2] : classes, kiln_dim_of(4)};
    KILN_TRY(kiln_expect_dims(boxes, wanted, 4, "the boxes"));
    KILN_TRY(kiln_infer_scalar(in->inputs[LIMIT], "the limit", &limit));
    for (int i = IOU; i <= SIGMA; i++) {
        KILN_TRY(kiln_expect_dtype(in->inputs[i], KILN_F32, "a threshold"));
        KILN_TRY(kiln_expect_rank(in->inputs[i], 0, "a threshold"));
    }
    limit = kiln_dim_min(kiln_dim_max(limit, kiln_dim_of(0)), count);
    const kiln_dim dims[] = {batch, classes, limit};
    in->outputs[0] = kiln_tensor_type(KILN_I64, dims, 3);
    in->outputs[1] = kiln_tensor_type(scores->dtype, dims, 3);
    in->outputs[2] = kiln_tensor_type(KILN_I64, dims, 2);
    return NULL;
}

typedef struct candidate {
    float score;
    int64_t compared; /* Kept boxes that have had their effect on the score. */
} candidate;

/* One class of one image. */
typedef struct suppression {
    const kiln_view *boxes;
    int64_t first_box, box_stride;
    float iou, min_score, sigma;
    kiln_ranked *heap;
    candidate *candidates;
    kiln_box *kept;
    int64_t kept_count;
} suppression;

static size_t nms_scratch_size(const kiln_call *call) {
    return (size_t)call->inputs[SCORES].shape.dims[1] * (sizeof(kiln_ranked) + sizeof(candidate)) +
           (size_t)call->outputs->shape.dims[2] * sizeof(kiln_box);
}

static kiln_box load_box(const suppression *s, int64_t index) {
    kiln_lane corners[4];
    kiln_lanes_load(s->boxes, s->first_box + index * s->box_stride, 1, 4, corners);
    return kiln_box_of((float[]){(float)corners[0].f, (float)corners[1].f, (float)corners[2].f,
                                 (float)corners[3].f});
}

/* Applies the boxes kept since the candidate was last seen. False if that puts it out. */
static bool survives(const suppression *s, const kiln_box *own, candidate *c) {
    for (int64_t i = s->kept_count; i-- > c->compared;) {
        float iou = kiln_box_overlap(own, &s->kept[i]);
        if (s->sigma > 0) c->score *= expf(-0.5f / s->sigma * iou * iou);
        if (s->sigma > 0 ? !(c->score > s->min_score) : iou > s->iou) return false;
    }
    c->compared = s->kept_count;
    return true;
}

static int64_t rank_of(float score) {
    return kiln_lane_rank(KILN_F32, (kiln_lane){.f = score});
}

static int64_t find_candidates(const suppression *s, const kiln_call *call, int64_t first) {
    const kiln_view *scores = &call->inputs[SCORES];
    int64_t total = scores->shape.dims[1], classes = scores->shape.dims[2], count = 0;
    bool has_minimum = call->inputs[MIN_SCORE].dtype != KILN_DTYPE_NONE;
    kiln_lane values[KILN_LANES];
    for (int64_t done = 0; done < total; done += KILN_LANES) {
        int64_t length = kiln_min(total - done, KILN_LANES);
        kiln_lanes_load(scores, first + done * classes, classes, length, values);
        for (int64_t i = 0; i < length; i++) {
            float score = (float)values[i].f;
            if (has_minimum ? !(score > s->min_score) : isnan(score)) continue;
            s->candidates[done + i] = (candidate){score, 0};
            s->heap[count++] = (kiln_ranked){rank_of(score), done + i};
        }
    }
    kiln_heap_build(s->heap, count, false);
    return count;
}

static float threshold(const kiln_view *view, float fallback) {
    return view->dtype ? *(const float *)view->data : fallback;
}

void kiln_nms_class(const kiln_call *call, int64_t row, void *scratch) {
    const kiln_view *boxes = &call->inputs[BOXES], *out_scores = &call->outputs[1];
    const int64_t *dims = call->inputs[SCORES].shape.dims;
    int64_t image = row / dims[2], class = row % dims[2], per_place = boxes->shape.dims[2];
    int64_t limit = call->outputs->shape.dims[2], *out_indices = call->outputs[0].data;
    suppression s = {.boxes = boxes,
                     .first_box = 4 * (image * dims[1] * per_place + (per_place > 1 ? class : 0)),
                     .box_stride = 4 * per_place,
                     .iou = threshold(&call->inputs[IOU], 0),
                     .min_score = threshold(&call->inputs[MIN_SCORE], -INFINITY),
                     .sigma = threshold(&call->inputs[SIGMA], 0),
                     .heap = scratch};
    int64_t left = 0;
    if (limit) {
        s.candidates = (candidate *)(s.heap + dims[1]);
        s.kept = (kiln_box *)(s.candidates + dims[1]);
        left = find_candidates(&s, call, image * dims[1] * dims[2] + class);
    }
    while (left && s.kept_count < limit) {
        candidate *c = &s.candidates[s.heap->index];
        kiln_box own = load_box(&s, s.heap->index);
        bool is_alive = survives(&s, &own, c);
        if (is_alive && rank_of(c->score) != s.heap->rank) {
            s.heap->rank = rank_of(c->score);
            kiln_heap_sink(s.heap, left, 0, false);
            continue;
        }
        if (is_alive) {
            int64_t place = row * limit + s.kept_count;
            out_indices[place] = s.heap->index;
            kiln_store_float(out_scores->dtype, out_scores->data, place, c->score);
            s.kept[s.kept_count++] = own;
        }
        kiln_heap_pop(s.heap, left--, false);
    }
    for (int64_t place = row * limit + s.kept_count; place < (row + 1) * limit; place++) {
        out_indices[place] = 0;
        kiln_store_float(out_scores->dtype, out_scores->data, place, 0);
    }
    ((int64_t *)call->outputs[2].data)[row] = s.kept_count;
}

static kiln_error *run_nms(const kiln_call *call) {
    int64_t rows = kiln_shape_count(&call->outputs[2].shape);
    for (int64_t row = 0; row < rows; row++) kiln_nms_class(call, row, call->scratch);
    return NULL;
}

const kiln_op_def kiln_op_nms = {
    .id = KILN_OP_NMS,
    .name = "NMS",
    .inputs = {.min = 4, .max = 6},
    .output_count = 3,
    .planned_inputs = 1 << LIMIT,
    .infer = infer_nms,
    .scratch_size = nms_scratch_size,
    .reference = run_nms,
};
