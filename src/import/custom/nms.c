/* NMS_TRT, BatchedNMS_TRT and EfficientNMS_TRT: some decoding, a Detect, and a layout of results.
 */
#include "import/custom/builtin.h"

enum { EFFICIENT_CANDIDATES = 5000, MOST_CLASSES = 1 << 20 };

/* A box is two pairs of numbers: corners, or a centre and a size. */
static kiln_value *pair(kiln_builder *b, kiln_value *boxes, int index) {
    return chunk(b, boxes, -1, index, kiln_dim_of(2));
}

static kiln_value *box_around(kiln_builder *b, kiln_value *centre, kiln_value *size) {
    kiln_value *half = mul_scalar(b, size, 0.5), *low = sub(b, centre, half);
    return CONCAT(b, -1, low, add(b, centre, half));
}

static kiln_value *ordered(kiln_builder *b, kiln_value *boxes, double growth) {
    kiln_value *first = pair(b, boxes, 0), *second = pair(b, boxes, 1);
    kiln_value *low = minimum(b, first, second);
    return CONCAT(b, -1, low, add_scalar(b, maximum(b, first, second), growth));
}

static kiln_value *moved_box(kiln_builder *b, kiln_value *offsets, kiln_value *centre,
                             kiln_value *size) {
    kiln_value *moved = add(b, centre, mul(b, pair(b, offsets, 0), size));
    return box_around(b, moved, mul(b, size, kiln_emit_unary(b, KILN_FN_EXP, pair(b, offsets, 1))));
}

typedef struct search {
    kiln_value *boxes, *scores; /* float32 [N, P, 1 or C, 4] and [N, P, C]. */
    kiln_detect_attrs attrs;
    int background;
    bool counts_pixels; /* A box includes its far edges, so 1 is added to each size. */
} search;

/* Places past a count hold 0, and `padding_class`. */
typedef struct detections {
    kiln_value *counts, *boxes, *scores, *classes;
} detections;

static detections detect(kiln_builder *b, const search *s, double padding_class) {
    kiln_value *eligible = NULL, *found[4];
    if (s->background >= 0) {
        kiln_value *classes = iota(b, dim_at(s->scores, 2));
        eligible = kiln_emit_with_scalar(b, KILN_FN_NOT_EQUAL, classes, s->background);
        eligible = RESHAPE(b, eligible, kiln_dim_of(1), kiln_dim_of(1), dim_at(classes, 0));
    }
    kiln_value *compared = s->counts_pixels ? ordered(b, s->boxes, 1) : s->boxes;
    kiln_emit_node(b, &kiln_op_detect, &s->attrs, (kiln_value *[]){compared, s->scores, eligible},
                   3, found);

    kiln_value *rows = found[0];
    if (!kiln_dim_is(dim_at(s->boxes, 2), 1)) {
        rows = add(b, mul(b, rows, kiln_emit_dim(b, dim_at(s->boxes, 2))), found[1]);
    }
    kiln_value *table =
        RESHAPE(b, s->boxes, dim_at(s->boxes, 0), dims_between(s->boxes, 1, 3), kiln_dim_of(4));
    kiln_value *boxes = KILN_EMIT(b, &kiln_op_gather, (&(kiln_gather_attrs){1, 1}), table, rows);
    kiln_value *places = iota(b, kiln_dim_of(s->attrs.limit));
    kiln_value *is_found = less(b, places, kiln_emit_unsqueeze(b, found[3], 1));
    return (detections){kiln_emit_cast(b, found[3], KILN_I32),
                        where(b, kiln_emit_unsqueeze(b, is_found, 2), boxes, 0), found[2],
                        where(b, is_found, found[1], padding_class)};
}

static search per_class_search(const kiln_custom_call *c, const char *score_field,
                               const char *iou_field) {
    int32_t candidates = kiln_custom_whole(c, "topK", 0, NAN, 1);
    return (search){.attrs = {.limit = kiln_custom_whole(c, "keepTopK", 0, NAN, 1),
                              .limit_per_class = candidates,
                              .iou = (float)kiln_custom_number(c, iou_field, NAN),
                              .min_score = (float)kiln_custom_number(c, score_field, NAN),
                              .most_candidates_per_class = candidates},
                    .background = kiln_custom_whole(c, "backgroundLabelId", 0, 0, -1),
                    .counts_pixels = !kiln_custom_number(c, "isNormalized", 1)};
}

/* `offsets` is [N, P, Q, 4], and `priors` [1 or N, 2, P, 1, 4]. */
static kiln_value *decode_ssd(const kiln_custom_call *c, kiln_value *offsets, kiln_value *priors) {
    enum { CORNER, CENTER_SIZE, CORNER_SIZE, TF_CENTER };
    kiln_builder *b = c->b;
    int code = kiln_custom_whole(c, "codeType", 0, TF_CENTER, CORNER);
    if (code > TF_CENTER) (void)KILN_CUSTOM_INVALID(c, "its codeType is %d, not 0 to 3", code);
    if (code == TF_CENTER) {
        offsets = kiln_emit_gather(b, offsets, kiln_emit_ints(b, (int64_t[]){1, 0, 3, 2}, 4), 3);
    }
    if (code == TF_CENTER || !kiln_custom_number(c, "varianceEncodedInTarget", 0)) {
        offsets = mul(b, offsets, element(b, priors, 1, 1));
    }
    kiln_value *corners = element(b, priors, 1, 0), *low = pair(b, corners, 0),
               *high = pair(b, corners, 1);
    kiln_value *size = sub(b, high, low);
    if (code == CORNER) return add(b, corners, offsets);
    if (code == CORNER_SIZE) return add(b, corners, mul(b, offsets, CONCAT(b, -1, size, size)));
    return moved_box(b, offsets, mul_scalar(b, add(b, low, high), 0.5), size);
}

static kiln_dim per_sample(const kiln_value *x) {
    return dims_between(x, 1, rank_of(x));
}

static bool check_ssd_sizes(const kiln_custom_call *c, kiln_value *const *operands, kiln_dim places,
                            int32_t box_sets, int32_t classes) {
    if (!kiln_dim_differ(per_sample(operands[0]),
                         kiln_dim_mul(places, kiln_dim_of(4 * (int64_t)box_sets))) &&
        !kiln_dim_differ(per_sample(operands[1]), kiln_dim_mul(places, kiln_dim_of(classes))) &&
        !kiln_dim_differ(per_sample(operands[2]), kiln_dim_mul(places, kiln_dim_of(8)))) {
        return true;
    }
    return KILN_CUSTOM_INVALID(
        c,
        "by its inputOrder, the box offsets are %s, the scores %s and the priors %s; for P boxes "
        "they must hold %dP, %dP and 8P numbers. Check inputOrder (where these three stand among "
        "the inputs), numClasses (the background counts) and the anchors' featureMapShapes",
        kiln_type_label(&operands[0]->type).text, kiln_type_label(&operands[1]->type).text,
        kiln_type_label(&operands[2]->type).text, 4 * box_sets, classes);
}

int kiln_custom_nms(kiln_custom_call *c, bool variant) {
    static const int usual_order[] = {0, 2, 1};
    (void)variant;
    kiln_builder *b = c->b;
    kiln_value *operands[3];
    for (size_t i = 0; i < 3; i++) {
        int position = kiln_custom_whole(c, "inputOrder", i, usual_order[i], 0);
        if (c->input_count != 3 || position > 2) {
            return KILN_CUSTOM_INVALID(
                c, "it needs 3 inputs (it has %d), and an inputOrder of 0, 1 and 2",
                c->input_count);
        }
        operands[i] = as_float32(b, c->inputs[position]);
    }
    int32_t classes = kiln_custom_whole(c, "numClasses", 0, NAN, 1);
    if (classes > MOST_CLASSES) return KILN_CUSTOM_INVALID(c, "it has too many classes");
    int32_t box_sets = kiln_custom_number(c, "shareLocation", 1) ? 1 : classes;
    kiln_dim places = kiln_dim_floor_div(per_sample(operands[2]), kiln_dim_of(8));
    if (!check_ssd_sizes(c, operands, places, box_sets, classes)) return 0;

    kiln_dim batch = dim_at(operands[0], 0), one = kiln_dim_of(1), four = kiln_dim_of(4);
    kiln_value *priors = operands[2];
    if (kiln_custom_number(c, "isBatchAgnostic", 1)) priors = chunk(b, priors, 0, 0, one);
    priors = RESHAPE(b, priors, dim_at(priors, 0), kiln_dim_of(2), places, one, four);
    search s = per_class_search(c, "confidenceThreshold", "nmsThreshold");
    s.boxes =
        decode_ssd(c, RESHAPE(b, operands[0], batch, places, kiln_dim_of(box_sets), four), priors);
    s.scores = RESHAPE(b, operands[1], batch, places, kiln_dim_of(classes));
    if (kiln_custom_number(c, "confSigmoid", 0))
        s.scores = kiln_emit_unary(b, KILN_FN_SIGMOID, s.scores);
    detections found = detect(b, &s, -1);

    kiln_value *samples = expand_like(b, RESHAPE(b, iota(b, batch), batch, one), found.classes);
    kiln_value *columns[] = {samples, found.classes, found.scores,
                             kiln_emit_clamp(b, found.boxes, 0, 1)};
    for (int i = 0; i < 3; i++) columns[i] = kiln_emit_unsqueeze(b, as_float32(b, columns[i]), 2);
    c->outputs[0] = kiln_emit_unsqueeze(b, kiln_emit_concat(b, columns, 4, 2), 1);
    c->outputs[1] = RESHAPE(b, found.counts, batch, one, one, one);
    return 2;
}

/* Takes boxes [N, P, 4] or [N, P, Q, 4], and scores [N, P, C] or [N, P, C, 1]. */
static bool take_operands(const kiln_custom_call *c, int most_inputs, search *s) {
    if (c->input_count < 2 || c->input_count > most_inputs) {
        return KILN_CUSTOM_INVALID(c, "it has %d inputs, but takes boxes and scores%s",
                                   c->input_count, most_inputs > 2 ? ", and perhaps anchors" : "");
    }
    s->boxes = as_float32(c->b, c->inputs[0]);
    s->scores = as_float32(c->b, c->inputs[1]);
    if (rank_of(s->boxes) == 3) s->boxes = kiln_emit_unsqueeze(c->b, s->boxes, 2);
    if (rank_of(s->scores) == 4) s->scores = kiln_emit_squeeze(c->b, s->scores, 3);
    return true;
}

static int give_lists(kiln_custom_call *c, const detections *found, kiln_dtype class_type,
                      bool has_column) {
    c->outputs[0] = has_column ? kiln_emit_unsqueeze(c->b, found->counts, 1) : found->counts;
    c->outputs[1] = cast_like(c->b, found->boxes, c->inputs[0]);
    c->outputs[2] = cast_like(c->b, found->scores, c->inputs[0]);
    c->outputs[3] = kiln_emit_cast(c->b, found->classes, class_type);
    return 4;
}

int kiln_custom_batched_nms(kiln_custom_call *c, bool variant) {
    search s = per_class_search(c, "scoreThreshold", "iouThreshold");
    if (!take_operands(c, 2, &s)) return 0;
    int32_t classes = kiln_custom_whole(c, "numClasses", 0, NAN, 1);
    int32_t box_sets = kiln_custom_number(c, "shareLocation", 1) ? 1 : classes;
    if (kiln_dim_differ(dim_at(s.scores, 2), kiln_dim_of(classes)) ||
        kiln_dim_differ(dim_at(s.boxes, 2), kiln_dim_of(box_sets))) {
        return KILN_CUSTOM_INVALID(
            c, "the boxes %s and the scores %s do not fit its numClasses (%d) and shareLocation",
            kiln_type_label(&s.boxes->type).text, kiln_type_label(&s.scores->type).text,
            (int)classes);
    }
    if (s.counts_pixels && !kiln_custom_number(c, "caffeSemantics", 1)) {
        kiln_builder_fail(c->b, kiln_errorf(KILN_UNSUPPORTED,
                                            "Kiln does not measure overlaps as isNormalized=0 with "
                                            "caffeSemantics=0 asks; set isNormalized=1 and "
                                            "clipBoxes=0 for the plain intersection over union"));
    }
    detections found = detect(c->b, &s, -1);
    if (kiln_custom_number(c, "clipBoxes", 1))
        found.boxes = kiln_emit_clamp(c->b, found.boxes, 0, 1);
    return give_lists(c, &found, c->inputs[0]->type.dtype, variant);
}

/* Detect's thresholds are exclusive, and this plugin's inclusive. */
static float just_below(double threshold) {
    return nextafterf((float)threshold, -INFINITY);
}

int kiln_custom_efficient_nms(kiln_custom_call *c, bool variant) {
    (void)variant;
    kiln_builder *b = c->b;
    int32_t limit = kiln_custom_whole(c, "max_output_boxes", 0, NAN, 1);
    search s = {.attrs = {.limit = limit,
                          .limit_per_class = limit,
                          .iou = just_below(kiln_custom_number(c, "iou_threshold", NAN)),
                          .min_score = just_below(kiln_custom_number(c, "score_threshold", NAN)),
                          .most_candidates = EFFICIENT_CANDIDATES,
                          .across_classes = kiln_custom_number(c, "class_agnostic", 0)},
                .background = kiln_custom_whole(c, "background_class", 0, -1, -1)};
    if (!take_operands(c, 3, &s)) return 0;
    if (kiln_custom_number(c, "score_activation", 0))
        s.scores = kiln_emit_unary(b, KILN_FN_SIGMOID, s.scores);
    kiln_value *anchors =
        c->input_count > 2 ? kiln_emit_unsqueeze(b, as_float32(b, c->inputs[2]), 2) : NULL;
    if (kiln_custom_number(c, "box_coding", 0)) {
        s.boxes = anchors ? moved_box(b, s.boxes, pair(b, anchors, 0), pair(b, anchors, 1))
                          : box_around(b, pair(b, s.boxes, 0), pair(b, s.boxes, 1));
    } else if (anchors) {
        s.boxes = add(b, ordered(b, s.boxes, 0), ordered(b, anchors, 0));
    }
    detections found = detect(b, &s, 0);
    return give_lists(c, &found, KILN_I32, true);
}
