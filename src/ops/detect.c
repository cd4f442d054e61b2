/* Detect. A few hundred candidates mostly settle the result, so they are sorted in rounds. */
#include <string.h>

#include "base/integer.h"
#include "ops/box.h"
#include "ops/heap.h"
#include "ops/rules.h"

enum { BOXES, SCORES, ELIGIBLE, VISIBLE };
enum { FIRST_ROUND = 256, GREATEST_ROUND = 1 << 16, GLANCE = 32 };

static kiln_error *infer_detect(const kiln_inference *in) {
    const kiln_type *boxes = in->inputs[BOXES], *scores = in->inputs[SCORES];
    KILN_TRY(kiln_expect_dtype(boxes, KILN_F32, "the boxes"));
    KILN_TRY(kiln_expect_dtype(scores, KILN_F32, "the scores"));
    KILN_TRY(kiln_expect_rank(boxes, 4, "the boxes"));
    KILN_TRY(kiln_expect_rank(scores, 3, "the scores"));
    bool is_shared = !kiln_dim_differ(boxes->dims[2], kiln_dim_of(1));
    const kiln_dim wanted[] = {scores->dims[0], scores->dims[1],
                               is_shared ? boxes->dims[2] : scores->dims[2], kiln_dim_of(4)};
    KILN_TRY(kiln_expect_dims(boxes, wanted, 4, "the boxes"));
    KILN_REQUIRE(!kiln_dim_less(kiln_dim_of(INT32_MAX), kiln_dim_product(scores->dims + 1, 2)),
                 "an image has more than 2^31 scores");
    for (int i = ELIGIBLE; i <= VISIBLE; i++) {
        KILN_TRY(kiln_expect_dtype(in->inputs[i], KILN_BOOL, "a mask"));
        KILN_TRY(kiln_expect_rank(in->inputs[i], 3, "a mask"));
        KILN_TRY(kiln_expect_broadcast_to(in->inputs[i], scores, "a mask"));
    }
    const kiln_dim dims[] = {scores->dims[0],
                             kiln_dim_of(((const kiln_detect_attrs *)in->attrs)->limit)};
    in->outputs[0] = in->outputs[1] = kiln_tensor_type(KILN_I64, dims, 2);
    in->outputs[2] = kiln_tensor_type(KILN_F32, dims, 2);
    in->outputs[3] = kiln_tensor_type(KILN_I64, dims, 1);
    return NULL;
}

typedef struct kept_box {
    kiln_box box;
    int32_t earlier; /* The one before it in its group, counted from 1. */
} kept_box;

typedef struct class_state {
    int32_t turns, kept, last;
} class_state;

/* One image. A candidate's index is class * box_count + box. */
typedef struct search {
    const kiln_call *call;
    const kiln_detect_attrs *attrs;
    int64_t image, box_count, class_count;
    const float *scores;
    kiln_ranked *heap;
    kept_box *kept;
    class_state *classes;
    int32_t kept_count;
    int64_t turns, found;
} search;

static int64_t most_kept(const kiln_call *call) {
    const kiln_detect_attrs *attrs = call->attrs;
    const int64_t *dims = call->inputs[SCORES].shape.dims;
    int64_t most = kiln_min(dims[1], attrs->limit_per_class) * dims[2];
    return call->inputs[VISIBLE].dtype ? most : kiln_min(most, attrs->limit);
}

static int64_t heap_capacity(const kiln_call *call) {
    return kiln_min(kiln_shape_product(&call->inputs[SCORES].shape, 1, 3), GREATEST_ROUND);
}

static size_t detect_scratch_size(const kiln_call *call) {
    return (size_t)heap_capacity(call) * sizeof(kiln_ranked) +
           (size_t)most_kept(call) * sizeof(kept_box) +
           (size_t)call->inputs[SCORES].shape.dims[2] * sizeof(class_state);
}

static bool mask_allows(const search *s, int input, int64_t box, int64_t label) {
    const kiln_view *mask = &s->call->inputs[input];
    const int64_t *dims = mask->shape.dims;
    if (!mask->dtype) return true;
    int64_t row = (dims[0] > 1 ? s->image : 0) * dims[1] + (dims[1] > 1 ? box : 0);
    return ((const uint8_t *)mask->data)[row * dims[2] + (dims[2] > 1 ? label : 0)];
}

static int64_t rank_of(float score) {
    int32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits < 0 ? (int64_t)INT32_MIN - bits : bits;
}

static float score_of(const search *s, kiln_ranked candidate) {
    int64_t box = candidate.index % s->box_count, label = candidate.index / s->box_count;
    return s->scores[box * s->class_count + label];
}

/* A fixed length lets the compiler use vectors. */
static bool any_reaches(const float *scores, float floor) {
    int count = 0;
    for (int i = 0; i < GLANCE; i++) count += scores[i] >= floor;
    return count;
}

/* Leaves in the heap, worst on top, the first `wanted` candidates that come after `last`. */
static int64_t find_next(const search *s, kiln_ranked last, int64_t wanted) {
    int64_t total = s->box_count * s->class_count, count = 0;
    float floor = s->attrs->min_score;
    for (int64_t start = 0; start < total; start += GLANCE) {
        if (start + GLANCE <= total && !any_reaches(s->scores + start, floor)) continue;
        for (int64_t at = start; at < kiln_min(start + GLANCE, total); at++) {
            float score = s->scores[at];
            if (!(score >= floor && score > s->attrs->min_score)) continue;
            int64_t box = (int32_t)at / (int32_t)s->class_count, label = at - box * s->class_count;
            kiln_ranked candidate = {rank_of(score), label * s->box_count + box};
            if (!kiln_comes_first(last, candidate) || !mask_allows(s, ELIGIBLE, box, label))
                continue;
            if (count < wanted) {
                s->heap[count++] = candidate;
                if (count < wanted) continue;
                kiln_heap_build(s->heap, count, true);
            } else if (kiln_comes_first(candidate, s->heap[0])) {
                s->heap[0] = candidate;
                kiln_heap_sink(s->heap, count, 0, true);
            }
            floor = score_of(s, s->heap[0]);
        }
    }
    return count;
}

static bool is_suppressed(const search *s, const kiln_box *box, int32_t last) {
    for (int32_t at = last; at; at = s->kept[at - 1].earlier) {
        if (kiln_box_overlap(box, &s->kept[at - 1].box) > s->attrs->iou) return true;
    }
    return false;
}

static void take_turn(search *s, kiln_ranked candidate) {
    int64_t index = candidate.index % s->box_count, label = candidate.index / s->box_count;
    class_state *own = &s->classes[label], *group = s->attrs->across_classes ? s->classes : own;
    int32_t most_turns = s->attrs->most_candidates_per_class;
    s->turns++;
    if ((most_turns && own->turns++ >= most_turns) || own->kept >= s->attrs->limit_per_class)
        return;

    const kiln_view *boxes = &s->call->inputs[BOXES], *outputs = s->call->outputs;
    int64_t per_place = boxes->shape.dims[2];
    int64_t row = (s->image * s->box_count + index) * per_place + (per_place > 1 ? label : 0);
    kiln_box box = kiln_box_of((const float *)boxes->data + 4 * row);
    if (is_suppressed(s, &box, group->last)) return;
    s->kept[s->kept_count++] = (kept_box){box, group->last};
    group->last = s->kept_count;
    own->kept++;
    if (!mask_allows(s, VISIBLE, index, label)) return;
    int64_t place = s->image * s->attrs->limit + s->found++;
    ((int64_t *)outputs[0].data)[place] = index;
    ((int64_t *)outputs[1].data)[place] = label;
    ((float *)outputs[2].data)[place] = score_of(s, candidate);
}

static bool goes_on(const search *s) {
    return s->found < s->attrs->limit && s->kept_count < most_kept(s->call) &&
           (!s->attrs->most_candidates || s->turns < s->attrs->most_candidates);
}

void kiln_detect_image(const kiln_call *call, int64_t image, void *scratch) {
    const int64_t *dims = call->inputs[SCORES].shape.dims;
    search s = {call, call->attrs, image, dims[1], dims[2], .heap = scratch};
    kiln_ranked last = {INT64_MAX, 0};
    if (goes_on(&s)) {
        s.scores = (const float *)call->inputs[SCORES].data + image * dims[1] * dims[2];
        s.kept = (kept_box *)(s.heap + heap_capacity(call));
        s.classes = memset(s.kept + most_kept(call), 0, (size_t)dims[2] * sizeof *s.classes);
    }
    for (int64_t wanted = FIRST_ROUND; goes_on(&s); wanted *= 4) {
        wanted = kiln_min(wanted, heap_capacity(call));
        int64_t count = find_next(&s, last, wanted);
        kiln_heap_build(s.heap, count, false);
        for (int64_t left = count; left && goes_on(&s); left--) {
            last = s.heap[0];
            take_turn(&s, last);
            kiln_heap_pop(s.heap, left, false);
        }
        if (count < wanted) break;
    }
    for (int64_t place = s.found; place < s.attrs->limit; place++) {
        for (int i = 0; i < 3; i++) {
            const kiln_view *output = &call->outputs[i];
            kiln_store_int(output->dtype, output->data, image * s.attrs->limit + place, 0);
        }
    }
    ((int64_t *)call->outputs[3].data)[image] = s.found;
}

static kiln_error *run_detect(const kiln_call *call) {
    for (int64_t image = 0; image < call->outputs[3].shape.dims[0]; image++) {
        kiln_detect_image(call, image, call->scratch);
    }
    return NULL;
}

static const kiln_attr_field detect_fields[] = {
    KILN_ATTR_IN(INT, kiln_detect_attrs, limit, 0, INT32_MAX),
    KILN_ATTR_IN(INT, kiln_detect_attrs, limit_per_class, 0, INT32_MAX),
    KILN_ATTR(FLOAT, kiln_detect_attrs, iou),
    KILN_ATTR(FLOAT, kiln_detect_attrs, min_score),
    KILN_ATTR_IN(INT, kiln_detect_attrs, most_candidates, 0, INT32_MAX),
    KILN_ATTR_IN(INT, kiln_detect_attrs, most_candidates_per_class, 0, INT32_MAX),
    KILN_ATTR(BOOL, kiln_detect_attrs, across_classes),
};

const kiln_op_def kiln_op_detect = {
    .id = KILN_OP_DETECT,
    .name = "Detect",
    .inputs = {.min = 2, .max = 4},
    .output_count = 4,
    .attrs = KILN_ATTRS(kiln_detect_attrs, detect_fields),
    .infer = infer_detect,
    .scratch_size = detect_scratch_size,
    .reference = run_detect,
};
