/* Attention. */
#include <math.h>

#include "base/integer.h"
#include "ops/lanes.h"
#include "ops/rules.h"
#include "ops/walk.h"

static kiln_error *infer_attention(const kiln_inference *in) {
    static const char *const names[] = {"the queries", "the keys", "the values", "the mask"};
    const kiln_type *q = in->inputs[0], *k = in->inputs[1], *v = in->inputs[2];
    const kiln_type *mask = in->inputs[3];
    KILN_TRY(kiln_expect_float(q, names[0]));
    for (int i = 0; i < 4; i++) KILN_TRY(kiln_expect_rank(in->inputs[i], 4, names[i]));
    for (int i = 1; i < 3; i++) KILN_TRY(kiln_expect_dtype(in->inputs[i], q->dtype, names[i]));
    kiln_dim batch = q->dims[0], heads = q->dims[2], length = k->dims[1], groups = k->dims[2];
    KILN_TRY(kiln_expect_dims(k, (kiln_dim[]){batch, length, groups, q->dims[3]}, 4, names[1]));
    KILN_TRY(kiln_expect_dims(v, (kiln_dim[]){batch, length, groups, v->dims[3]}, 4, names[2]));
    KILN_REQUIRE(heads.expr || groups.expr || !heads.value ||
                     (groups.value && heads.value % groups.value == 0),
                 "%s heads cannot share %s groups of keys", kiln_dim_label(heads).text,
                 kiln_dim_label(groups).text);
    if (mask && mask->dtype != KILN_BOOL) KILN_TRY(kiln_expect_float(mask, names[3]));
    kiln_type scores = {q->dtype, .rank = 4, .dims = {batch, heads, q->dims[1], length}};
    *in->outputs = (kiln_type){q->dtype, .rank = 4, .dims = {batch, q->dims[1], heads, v->dims[3]}};
    return kiln_expect_broadcast_to(mask, &scores, names[3]);
}

static size_t attention_scratch_size(const kiln_call *call) {
    const int64_t *k = call->inputs[1].shape.dims, *v = call->inputs[2].shape.dims;
    return (size_t)(k[1] + k[3] + v[3]) * sizeof(kiln_lane);
}

/* What the mask adds to the scores of the query at `index`, which is (sample, position, head). */
static void load_mask(const kiln_view *mask, const int64_t *index, int64_t keys, kiln_lane *out) {
    if (!mask->dtype) {
        kiln_lanes_start(KILN_REDUCE_SUM, KILN_F64, out, keys);
        return;
    }
    kiln_strides s = kiln_broadcast_strides(&mask->shape, 4);
    kiln_lanes_load(mask, index[0] * s.at[0] + index[2] * s.at[1] + index[1] * s.at[2], s.at[3],
                    keys, out);
    for (int64_t t = 0; mask->dtype == KILN_BOOL && t < keys; t++) {
        out[t].f = out[t].i ? 0 : -INFINITY;
    }
}

static void attend(const kiln_call *call, const int64_t *index, int64_t row) {
    const kiln_attention_attrs *attrs = call->attrs;
    const kiln_view *q = &call->inputs[0], *k = &call->inputs[1], *v = &call->inputs[2];
    int64_t length = k->shape.dims[1], groups = k->shape.dims[2];
    int64_t depth = k->shape.dims[3], width = v->shape.dims[3];
    int64_t first_key = index[0] * length * groups + index[2] / (q->shape.dims[2] / groups);
    int64_t keys = attrs->causal ? kiln_max(index[1] + length - q->shape.dims[1] + 1, 0) : length;
    kiln_lane *scores = call->scratch, *query = scores + length, *sums = query + depth;
    kiln_lane top = {.f = -INFINITY};

    kiln_lanes_load(q, row * depth, 1, depth, query);
    load_mask(&call->inputs[3], index, keys, scores);
    for (int64_t t = 0; t < keys; t++) {
        if (scores[t].f == -INFINITY) continue;
        kiln_lane product = kiln_lanes_dot(query, k, (first_key + t * groups) * depth, depth);
        scores[t].f += attrs->scale * product.f;
    }
    kiln_lanes_fold(KILN_REDUCE_MAX, KILN_F64, &top, 0, scores, keys);
    kiln_lanes_start(KILN_REDUCE_SUM, KILN_F64, sums, width);
    double total = 0;
    for (int64_t t = 0; t < keys; t++) {
        if (scores[t].f == -INFINITY) continue;
        /* Scores are float32: next to a huge negative mask they all round to the same value. */
        double gap = q->dtype == KILN_F64 ? scores[t].f - top.f : (float)scores[t].f - (float)top.f;
        kiln_lane weight = {.f = exp(gap)};
        kiln_lanes_add_scaled(sums, weight, v, (first_key + t * groups) * width, width);
        total += weight.f;
    }
    for (int64_t i = 0; total != 0 && i < width; i++) sums[i].f /= total;
    kiln_lanes_store(call->outputs, row * width, 1, width, sums);
}

static kiln_error *run_attention(const kiln_call *call) {
    int64_t index[3] = {0}, row = 0;
    do {
        attend(call, index, row++);
    } while (kiln_next_index(index, call->outputs->shape.dims, 3));
    return NULL;
}

static const kiln_attr_field attention_fields[] = {
    KILN_ATTR(FLOAT, kiln_attention_attrs, scale),
    KILN_ATTR(BOOL, kiln_attention_attrs, causal),
};

const kiln_op_def kiln_op_attention = {
    .id = KILN_OP_ATTENTION,
    .name = "Attention",
    .inputs = {.min = 3, .max = 4},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_attention_attrs, attention_fields),
    .infer = infer_attention,
    .scratch_size = attention_scratch_size,
    .reference = run_attention,
};
