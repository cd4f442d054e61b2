/* Attention and rotary embedding. */
#include <math.h>

#include "import/onnx/expansions.h"

kiln_value *kiln_onnx_split_heads(kiln_builder *b, kiln_value *x, int64_t heads) {
    kiln_dim count = kiln_dim_of(heads), size = kiln_dim_floor_div(dim_at(x, 2), count);
    return RESHAPE(b, x, dim_at(x, 0), dim_at(x, 1), count, size);
}

kiln_value *kiln_onnx_merge_heads(kiln_builder *b, kiln_value *x) {
    return RESHAPE(b, x, dim_at(x, 0), dim_at(x, 1), dims_between(x, 2, 4));
}

kiln_value *kiln_onnx_swap_heads(kiln_builder *b, kiln_value *x) {
    return TRANSPOSE(b, x, 0, 2, 1, 3);
}

kiln_value *kiln_onnx_repeat_heads(kiln_builder *b, kiln_value *x, kiln_dim heads) {
    if (kiln_dim_equal(dim_at(x, 2), heads)) return x;
    kiln_dim batch = dim_at(x, 0), length = dim_at(x, 1), groups = dim_at(x, 2),
             size = dim_at(x, 3);
    kiln_dim copies = kiln_dim_floor_div(heads, groups);
    x = EXPAND(b, kiln_emit_unsqueeze(b, x, 3), batch, length, groups, copies, size);
    return RESHAPE(b, x, batch, length, heads, size);
}

static void allow_only(kiln_builder *b, kiln_onnx_attention *a, kiln_value *allowed) {
    a->allowed = a->allowed ? both(b, a->allowed, allowed) : allowed;
}

/* Turns causality and windows into a mask. */
static void mask_by_position(kiln_builder *b, kiln_onnx_attention *a) {
    int64_t right = a->causal ? 0 : a->right_window;
    if (a->left_window < 0 && right < 0) return;
    kiln_value *queries = add(b, along_axis(b, iota(b, dim_at(a->q, 1)), 0, 2), a->offset);
    kiln_value *keys = iota(b, dim_at(a->k, 1));
    if (right >= 0) {
        allow_only(b, a, at_most(b, keys, add(b, queries, kiln_emit_int(b, right))));
    }
    if (a->left_window >= 0) {
        kiln_value *first = sub(b, queries, kiln_emit_int(b, a->left_window));
        allow_only(b, a, at_most(b, first, keys));
    }
}

/* True if the last query lines up with the last key, as the core operator's causality has it. */
static bool is_aligned(const kiln_onnx_attention *a) {
    kiln_dim surplus = kiln_dim_sub(dim_at(a->k, 1), dim_at(a->q, 1));
    return rank_of(a->offset) == 0 &&
           kiln_dim_equal(kiln_type_element(&a->offset->type, 0), surplus);
}

static kiln_value *attend_in_stages(kiln_builder *b, const kiln_onnx_attention *a) {
    kiln_value *unused[4], **stages = a->stages ? a->stages : unused;
    kiln_dim heads = dim_at(a->q, 2);
    kiln_value *q = kiln_onnx_swap_heads(b, widened(b, a->q));
    kiln_value *k = TRANSPOSE(b, kiln_onnx_repeat_heads(b, widened(b, a->k), heads), 0, 2, 3, 1);
    kiln_value *scores = stages[0] = scaled(b, kiln_emit_matmul(b, q, k), a->scale);
    if (a->softcap > 0) {
        scores = kiln_emit_unary(b, KILN_FN_TANH, divide_scalar(b, scores, a->softcap));
        scores = mul_scalar(b, scores, a->softcap);
    }
    stages[1] = scores;
    if (a->bias) scores = add(b, scores, cast_like(b, a->bias, scores));
    if (a->allowed) scores = where(b, a->allowed, scores, -INFINITY);
    stages[2] = scores;
    kiln_value *is_blind =
        equal_scalar(b, reduce_axis(b, KILN_REDUCE_MAX, scores, 3, true), -INFINITY);
    kiln_value *weights = KILN_EMIT(b, &kiln_op_softmax, &(kiln_softmax_attrs){3}, scores);
    stages[3] = kiln_emit_select(b, is_blind, scalar_like(b, weights, 0), weights);
    kiln_value *v = kiln_onnx_repeat_heads(b, cast_like(b, a->v, weights), heads);
    kiln_value *y = kiln_emit_matmul(b, stages[3], kiln_onnx_swap_heads(b, v));
    return cast_like(b, kiln_onnx_swap_heads(b, y), a->q);
}

kiln_value *kiln_onnx_attend(kiln_builder *b, kiln_onnx_attention a) {
    kiln_dim size = dim_at(a.q, 3);
    if (a.scale == 0 && kiln_dim_is_constant(size)) a.scale = (float)(1 / sqrt((double)size.value));
    if (a.scale == 0) {
        kiln_value *factor =
            kiln_emit_unary(b, KILN_FN_RSQRT, as_float32(b, kiln_emit_dim(b, size)));
        a.q = mul(b, a.q, cast_like(b, factor, a.q));
        a.scale = 1;
    }
    bool is_whole = !a.stages && a.softcap <= 0;
    kiln_attention_attrs attrs = {a.scale, is_whole && a.causal && is_aligned(&a)};
    if (attrs.causal) a.causal = false;
    mask_by_position(b, &a);
    if (!is_whole) return attend_in_stages(b, &a);
    kiln_value *mask = a.bias ? a.bias : a.allowed;
    if (a.bias && a.allowed) mask = where(b, a.allowed, a.bias, -INFINITY);
    while (mask && rank_of(mask) < 4 && !b->error) mask = kiln_emit_unsqueeze(b, mask, 0);
    return KILN_EMIT(b, &kiln_op_attention, &attrs, a.q, a.k, cast_like(b, a.v, a.q), mask);
}

kiln_value *kiln_onnx_extend_cache(kiln_builder *b, kiln_value *past, kiln_value *x,
                                   kiln_value **out_present) {
    kiln_value *fresh = kiln_onnx_swap_heads(b, x);
    *out_present = past ? CONCAT(b, 2, past, fresh) : fresh;
    return past ? kiln_onnx_swap_heads(b, *out_present) : x;
}

/* [B, S, H, D] from [B, H, S, D], or from [B, S, H * D] and an attribute. */
static kiln_value *heads_of(const kiln_onnx_call *c, int index, const char *count) {
    if (!kiln_onnx_check_rank(c, index, 3, 4)) return failed(c);
    kiln_value *x = input(c, index);
    if (rank_of(x) == 4) return kiln_onnx_swap_heads(c->b, x);
    return kiln_onnx_split_heads(c->b, x, kiln_onnx_positive(c, count, 0));
}

static kiln_value *in_layout_of_input(const kiln_onnx_call *c, kiln_value *y) {
    return rank_of(input(c, 0)) == 4 ? kiln_onnx_swap_heads(c->b, y)
                                     : kiln_onnx_merge_heads(c->b, y);
}

/* A mask that is shorter than the keys shuts the rest out. Before opset 24 it cannot be. */
static void read_mask(const kiln_onnx_call *c, kiln_value *mask, kiln_onnx_attention *a) {
    bool is_bool = mask->type.dtype == KILN_BOOL;
    kiln_dim keys = dim_at(a->k, 1);
    if (c->opset >= 24 && rank_of(mask) > 0) {
        mask = kiln_onnx_fit_axis(c->b, mask, -1, keys, is_bool ? 0 : -INFINITY);
    }
    if (is_bool) {
        a->allowed = mask;
    } else {
        a->bias = kiln_is_float(mask->type.dtype) ? mask : cast_like(c->b, mask, a->q);
    }
}

static kiln_value *import_attention(kiln_onnx_call *c) {
    enum { MASK = 3, PAST_KEY, PAST_VALUE, KEY_COUNTS, SCORES = 3 };
    kiln_builder *b = c->b;
    kiln_value *stages[4], *present, *past_key = input(c, PAST_KEY);
    kiln_onnx_attention a = {.offset =
                                 kiln_emit_dim(b, past_key ? dim_at(past_key, 2) : kiln_dim_of(0)),
                             .causal = kiln_onnx_int(c, "is_causal", 0),
                             .left_window = kiln_onnx_int(c, "left_window_size", -1),
                             .right_window = kiln_onnx_int(c, "right_window_size", -1),
                             .scale = kiln_onnx_float(c, "scale", 0),
                             .softcap = kiln_onnx_float(c, "softcap", 0),
                             .stages = is_wanted(c, SCORES) ? stages : NULL};
    a.q = heads_of(c, 0, "q_num_heads");
    a.k = kiln_onnx_extend_cache(b, past_key, heads_of(c, 1, "kv_num_heads"), &present);
    set_output(c, 1, present);
    a.v = kiln_onnx_extend_cache(b, input(c, PAST_VALUE), heads_of(c, 2, "kv_num_heads"), &present);
    set_output(c, 2, present);
    if (input(c, MASK)) read_mask(c, input(c, MASK), &a);
    if (input(c, KEY_COUNTS)) {
        kiln_value *counts = along_axis(b, input(c, KEY_COUNTS), 0, 4);
        allow_only(b, &a, less(b, iota(b, dim_at(a.k, 1)), counts));
        a.offset = sub(b, counts, kiln_emit_dim(b, dim_at(a.q, 1)));
    }
    kiln_value *y = kiln_onnx_attend(b, a);
    if (a.stages) {
        int stage = kiln_onnx_axis(c, "qk_matmul_output_mode", 0, (int)KILN_COUNT_OF(stages));
        set_output(c, SCORES, cast_like(b, stages[stage], y));
    }
    return in_layout_of_input(c, y);
}

kiln_value *kiln_onnx_rotate(kiln_builder *b, kiln_value *x, kiln_value *cosines, kiln_value *sines,
                             bool interleaved) {
    kiln_dim batch = dim_at(x, 0), length = dim_at(x, 1), heads = dim_at(x, 2);
    kiln_dim two = kiln_dim_of(2), pairs = dim_at(cosines, -1), turned = kiln_dim_mul(pairs, two);
    int pair_axis = interleaved ? 4 : 3;
    kiln_value *paired = RESHAPE(b, chunk(b, x, 3, 0, turned), batch, length, heads,
                                 interleaved ? pairs : two, interleaved ? two : pairs);
    kiln_value *real = chunk(b, paired, pair_axis, 0, kiln_dim_of(1));
    kiln_value *imaginary = chunk(b, paired, pair_axis, 1, kiln_dim_of(1));
    cosines = kiln_emit_unsqueeze(b, kiln_emit_unsqueeze(b, cosines, 2), pair_axis);
    sines = kiln_emit_unsqueeze(b, kiln_emit_unsqueeze(b, sines, 2), pair_axis);
    kiln_value *first = mul(b, real, cosines), *second = mul(b, real, sines);
    first = sub(b, first, mul(b, imaginary, sines));
    second = add(b, second, mul(b, imaginary, cosines));
    kiln_value *y = RESHAPE(b, CONCAT(b, pair_axis, first, second), batch, length, heads, turned);
    if (kiln_dim_equal(turned, dim_at(x, 3))) return y;
    return CONCAT(b, 3, y, kiln_emit_slice(b, x, 3, turned, dim_at(x, 3)));
}

static kiln_value *import_rotary_embedding(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = heads_of(c, 0, "num_heads"), *tables[2];
    int64_t turned = kiln_onnx_int(c, "rotary_embedding_dim", 0);
    kiln_dim pairs =
        kiln_dim_floor_div(turned > 0 ? kiln_dim_of(turned) : dim_at(x, 3), kiln_dim_of(2));
    for (int i = 0; i < 2; i++) {
        tables[i] =
            input(c, 3) ? kiln_emit_gather(b, input(c, 1 + i), input(c, 3), 0) : input(c, 1 + i);
        tables[i] = chunk(b, tables[i], 2, 0, pairs);
    }
    bool interleaved = kiln_onnx_int(c, "interleaved", 0);
    return in_layout_of_input(c, kiln_onnx_rotate(b, x, tables[0], tables[1], interleaved));
}

const kiln_onnx_rule kiln_onnx_attention_rules[] = {
    {"Attention", import_attention, 3},
    {"RotaryEmbedding", import_rotary_embedding, 3},
    {0},
};
