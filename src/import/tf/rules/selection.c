/* TopK and non-maximum suppression. */
#include <math.h>

#include "import/tf/rules/rules.h"

enum { INDICES, SCORES, COUNTS };

static void emit_top_k(kiln_tf_call *c, kiln_value *x, kiln_value *k,
                       kiln_value **out_values_and_indices) {
    kiln_top_k_attrs attrs = {kiln_emit_axis(c->b, -1, x->type.rank)};
    kiln_emit_node(c->b, &kiln_op_top_k, &attrs, (kiln_value *[]){x, k}, 2, out_values_and_indices);
}

static kiln_value *top_k(kiln_tf_call *c) {
    kiln_value *k =
        c->count > 1 ? kiln_tf_index(c, c->in[1]) : kiln_emit_int(c->b, int_attr(c, "k", 0));
    if (!kiln_tf_reserve_outputs(c, 2)) return NULL;
    emit_top_k(c, c->in[0], k, c->out);
    c->out[1] = kiln_emit_cast(c->b, c->out[1], kiln_tf_type(c, "index_type", KILN_I32));
    return c->out[0];
}

static kiln_value *as_float(kiln_tf_call *c, kiln_value *x) {
    return kiln_emit_cast(c->b, x, KILN_F32);
}

/* (boxes, scores, limit, iou, minimum score, sigma). The variant is the version: each has more of
 * those, version 4 adds the count as an output, and version 5 the scores. */
static kiln_value *non_max_suppression(kiln_tf_call *c) {
    int version = c->variant;
    if (!kiln_tf_has_rank(c, c->in[0], 2, 2) || !kiln_tf_has_rank(c, c->in[1], 1, 1) ||
        !kiln_tf_reserve_outputs(c, 3))
        return NULL;
    kiln_dim one = kiln_dim_of(1), count = c->in[1]->type.dims[0];
    kiln_value *limit = kiln_tf_index(c, c->in[2]), *found[3];
    kiln_value *inputs[] = {
        kiln_emit_reshape(c->b, as_float(c, c->in[0]), DIMS(one, count, one, kiln_dim_of(4))),
        kiln_emit_reshape(c->b, as_float(c, c->in[1]), DIMS(one, count, one)),
        limit,
        version >= 2 ? as_float(c, c->in[3])
                     : kiln_emit_scalar(c->b, KILN_F32, float_attr(c, "iou_threshold", 0.5F)),
        version >= 3 ? as_float(c, c->in[4]) : NULL,
        version >= 5 ? as_float(c, c->in[5]) : NULL};
    kiln_emit_node(c->b, &kiln_op_nms, NULL, inputs, 6, found);
    kiln_value *kept = kiln_tf_index(c, found[COUNTS]);
    for (int i = INDICES; i <= SCORES; i++) {
        kiln_value *all = kiln_tf_flatten(c, found[i]);
        found[i] = int_attr(c, "pad_to_max_output_size", 0)
                       ? kiln_tf_pad_back(c, all, 0, limit)
                       : kiln_emit_take_first(c->b, all, 0, kept);
    }
    c->out[1] = kiln_emit_cast(c->b, found[SCORES], c->in[1]->type.dtype);
    c->out[version >= 5 ? 2 : 1] = kiln_emit_cast(c->b, kept, KILN_I32);
    return kiln_emit_cast(c->b, found[INDICES], KILN_I32);
}

static kiln_value *gather_per_image(kiln_tf_call *c, kiln_value *x, kiln_value *indices) {
    return KILN_EMIT(c->b, &kiln_op_gather, &((kiln_gather_attrs){.axis = 1, .batch_dims = 1}), x,
                     indices);
}

/* Zeroes the detections of each image past its count, and pads them to `size`. */
static kiln_value *pad_detections(kiln_tf_call *c, kiln_value *x, kiln_value *counts,
                                  kiln_value *size) {
    int rank = x->type.rank;
    kiln_value *is_found = BINARY(LESS, kiln_tf_place(c, kiln_tf_iota(c, x->type.dims[1]), 1, rank),
                                  kiln_tf_place(c, counts, 0, rank));
    return kiln_tf_pad_back(c, kiln_emit_select(c->b, is_found, x, scalar_like(c, x, 0)), 1, size);
}

/* What the Detect operator gives, in the order of its outputs. */
enum { BEST_INDICES, BEST_CLASSES, BEST_SCORES, BEST_COUNTS };

static bool detect_with_fixed_limits(kiln_tf_call *c, kiln_value *size, kiln_value **out) {
    double limit, per_class, iou, min_score;
    if (!kiln_constant_scalar(size, &limit) || !kiln_constant_scalar(c->in[2], &per_class) ||
        !kiln_constant_scalar(c->in[4], &iou) || !kiln_constant_scalar(c->in[5], &min_score) ||
        !(limit > 0 && limit <= INT32_MAX && per_class > 0 && per_class <= INT32_MAX)) {
        return false;
    }
    kiln_detect_attrs attrs = {(int32_t)limit, (int32_t)per_class, (float)iou, (float)min_score};
    kiln_emit_node(c->b, &kiln_op_detect, &attrs, c->in, 2, out);
    return true;
}

/* The same from NMS and TopK. It may give fewer than `size` places, and junk past the counts. */
static void detect_with_any_limits(kiln_tf_call *c, kiln_value *size, kiln_value **out) {
    kiln_value *inputs[] = {c->in[0], c->in[1], kiln_tf_index(c, c->in[2]), c->in[4], c->in[5]},
               *found[3], *best[2];
    kiln_emit_node(c->b, &kiln_op_nms, NULL, inputs, 5, found);
    const kiln_dim *dims = found[SCORES]->type.dims;
    kiln_dim flat[] = {dims[0], kiln_dim_mul(dims[1], dims[2])};
    kiln_value *is_found =
        BINARY(LESS, kiln_tf_iota(c, dims[2]), kiln_tf_place(c, found[COUNTS], 0, 3));
    kiln_value *scores =
        kiln_emit_select(c->b, is_found, found[SCORES], scalar_like(c, found[SCORES], -INFINITY));
    emit_top_k(c, kiln_emit_reshape(c->b, scores, flat, 2),
               BINARY(MIN, size, kiln_emit_dim(c->b, flat[1])), best);
    out[BEST_INDICES] =
        gather_per_image(c, kiln_emit_reshape(c->b, found[INDICES], flat, 2), best[1]);
    out[BEST_CLASSES] = BINARY(FLOOR_DIV, best[1], kiln_emit_dim(c->b, dims[2]));
    out[BEST_SCORES] = best[0];
    out[BEST_COUNTS] =
        BINARY(MIN, kiln_tf_reduce(c, KILN_REDUCE_SUM, found[COUNTS], 1, false), size);
}

/* (boxes[B, N, Q, 4], scores[B, N, C], limit per class, limit, iou, minimum score) */
static kiln_value *combined_non_max_suppression(kiln_tf_call *c) {
    kiln_value *boxes = c->in[0], *size = kiln_tf_index(c, c->in[3]), *best[4];
    if (!kiln_tf_has_rank(c, boxes, 4, 4) || !kiln_tf_has_rank(c, c->in[1], 3, 3) ||
        !kiln_tf_reserve_outputs(c, 4))
        return NULL;
    if (int_attr(c, "pad_per_class", 0)) {
        size = BINARY(
            MIN, size,
            BINARY(MUL, kiln_tf_index(c, c->in[2]), kiln_emit_dim(c->b, c->in[1]->type.dims[2])));
    }
    const kiln_dim *dims = boxes->type.dims;
    bool is_padded = !kiln_dim_is(dims[1], 0) && detect_with_fixed_limits(c, size, best);
    if (!is_padded) detect_with_any_limits(c, size, best);

    kiln_value *rows = best[BEST_INDICES], *counts = best[BEST_COUNTS];
    if (!kiln_dim_is(dims[2], 1)) {
        kiln_value *per_anchor = kiln_emit_dim(c->b, dims[2]);
        rows =
            BINARY(ADD, BINARY(MUL, rows, per_anchor), BINARY(MOD, best[BEST_CLASSES], per_anchor));
    }
    boxes = gather_per_image(
        c, kiln_emit_reshape(c->b, boxes, DIMS(dims[0], kiln_dim_mul(dims[1], dims[2]), dims[3])),
        rows);
    if (int_attr(c, "clip_boxes", 1)) boxes = kiln_emit_clamp(c->b, boxes, 0, 1);
    kiln_value *classes = as_float(c, best[BEST_CLASSES]);
    c->out[1] = is_padded ? best[BEST_SCORES] : pad_detections(c, best[BEST_SCORES], counts, size);
    c->out[2] = is_padded ? classes : pad_detections(c, classes, counts, size);
    c->out[3] = kiln_emit_cast(c->b, counts, KILN_I32);
    return pad_detections(c, boxes, counts, size);
}

const kiln_tf_rule kiln_tf_selection_rules[] = {
    {"TopK", 1, top_k, .outputs = "values indices"},
    {"TopKV2", 2, top_k, .outputs = "values indices"},
    {"NonMaxSuppression", 3, non_max_suppression, 1},
    {"NonMaxSuppressionV2", 4, non_max_suppression, 2},
    {"NonMaxSuppressionV3", 5, non_max_suppression, 3},
    {"NonMaxSuppressionV4", 5, non_max_suppression, 4, "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", 6, non_max_suppression, 5,
     "selected_indices selected_scores valid_outputs"},
    {"CombinedNonMaxSuppression", 6, combined_non_max_suppression,
     .outputs = "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {NULL},
};
