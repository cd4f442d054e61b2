/* ONNX Runtime's attention operators. */
#include "import/onnx/expansions.h"

static bool refuse_flag(const kiln_onnx_call *c, const char *name) {
    if (kiln_onnx_int(c, name, 0) <= 0) return false;
    KILN_ONNX_UNSUPPORTED(c, "Kiln lacks its attribute '%s'; export the model without it", name);
    return true;
}

/* Refuses any input from `first` on. */
static bool refuse_inputs(const kiln_onnx_call *c, int first) {
    for (int i = first; i < c->input_count; i++) {
        if (!input(c, i)) continue;
        KILN_ONNX_UNSUPPORTED(c, "Kiln lacks its input %d, '%s'; export the model without it", i,
                              c->node->inputs.at[i]);
        return true;
    }
    return false;
}

/* Which keys a padding mask keeps. It is each sample's end [B], ends and then starts [2 * B], or
 * flags [B, T] or [B, S, T]. */
static kiln_value *unpadded_keys(const kiln_onnx_call *c, kiln_value *mask,
                                 const kiln_onnx_attention *a) {
    kiln_builder *b = c->b;
    if (rank_of(mask) == 2 || rank_of(mask) == 3) {
        if (rank_of(mask) == 2) mask = kiln_emit_unsqueeze(b, mask, 1);
        return less(b, scalar_like(b, mask, 0), kiln_emit_unsqueeze(b, mask, 1));
    }
    kiln_dim batch = dim_at(a->q, 0), length = dim_at(mask, 0);
    if (rank_of(mask) != 1 || kiln_dim_less(kiln_dim_add(batch, batch), length)) {
        return KILN_ONNX_UNSUPPORTED(c, "Kiln lacks masks of shape %s",
                                     kiln_type_label(&mask->type).text);
    }
    mask = kiln_onnx_fit_axis(b, as_int64(b, mask), 0, kiln_dim_add(batch, batch), 0);
    kiln_value *keys = iota(b, dim_at(a->k, 1));
    kiln_value *is_before_end = less(b, keys, along_axis(b, chunk(b, mask, 0, 0, batch), 0, 4));
    return both(b, is_before_end,
                at_most(b, along_axis(b, chunk(b, mask, 0, 1, batch), 0, 4), keys));
}

/* Padding adds a large number to a score; it does not shut the key out. */
static kiln_value *attend_with_padding(const kiln_onnx_call *c, kiln_onnx_attention a,
                                       kiln_value *mask) {
    kiln_builder *b = c->b;
    a.left_window = a.right_window = -1;
    a.causal = kiln_onnx_int(c, "unidirectional", 0);
    a.scale = kiln_onnx_float(c, "scale", 0);
    if (mask) {
        kiln_value *penalty = where(b, unpadded_keys(c, mask, &a), kiln_emit_scalar(b, KILN_F32, 0),
                                    kiln_onnx_float(c, "mask_filter_value", -10000));
        a.bias = add_optional(b, penalty, a.bias ? as_float32(b, a.bias) : NULL);
    }
    return kiln_onnx_merge_heads(b, kiln_onnx_attend(b, a));
}

static kiln_value *past_length(kiln_builder *b, const kiln_value *past) {
    return kiln_emit_dim(b, past ? dim_at(past, -2) : kiln_dim_of(0));
}

static kiln_value *import_attention(kiln_onnx_call *c) {
    enum { WEIGHTS = 1, BIAS, MASK, PAST, SCORE_BIAS, PAST_LENGTH };
    if (refuse_flag(c, "do_rotary") || refuse_flag(c, "past_present_share_buffer") ||
        refuse_inputs(c, PAST_LENGTH) || !kiln_onnx_check_rank(c, 0, 3, 3)) {
        return failed(c);
    }
    kiln_builder *b = c->b;
    kiln_value *all = kiln_emit_matmul(b, input(c, 0), input(c, WEIGHTS));
    all = add_optional(b, all, input(c, BIAS));
    kiln_ints widths = kiln_onnx_sized_ints(c, "qkv_hidden_sizes", 3, 1, 0);
    kiln_value *parts[3], *past = input(c, PAST), *present[3];
    kiln_dim start = kiln_dim_of(0), third = kiln_dim_floor_div(dim_at(all, 2), kiln_dim_of(3));
    for (int i = 0; i < 3; i++) {
        kiln_dim end = kiln_dim_add(start, widths.at[i] ? kiln_dim_of(widths.at[i]) : third);
        parts[i] = kiln_emit_slice(b, all, 2, start, end);
        parts[i] = kiln_onnx_split_heads(b, parts[i], kiln_onnx_positive(c, "num_heads", 0));
        start = end;
        if (i == 0) continue;
        parts[i] = kiln_onnx_extend_cache(b, past ? element(b, past, 0, i - 1) : NULL, parts[i],
                                          &present[i]);
        present[i] = kiln_emit_unsqueeze(b, present[i], 0);
    }
    if (is_wanted(c, 1)) set_output(c, 1, CONCAT(b, 0, present[1], present[2]));
    kiln_onnx_attention a = {parts[0], parts[1], parts[2], input(c, SCORE_BIAS),
                             .offset = past_length(b, past)};
    return attend_with_padding(c, a, input(c, MASK));
}

/* Query, key and value as [B, S, H, D], from any of MultiHeadAttention's packings. */
static void unpack_heads(const kiln_onnx_call *c, kiln_value **out_parts) {
    enum { BIAS = 3, PACKED_RANK = 5 };
    kiln_builder *b = c->b;
    kiln_dim start = kiln_dim_of(0);
    for (int i = 0, source = 0; i < 3; i++) {
        if (input(c, i)) source = i;
        kiln_value *x = input(c, source);
        bool is_projected = rank_of(x) == 4;
        if (rank_of(x) == PACKED_RANK) {
            x = element(b, x, 3, i - source);
        } else if (source != i) {
            x = KILN_ONNX_INVALID(c, "input %d is missing", i);
        } else {
            x = is_projected ? kiln_onnx_swap_heads(b, x)
                             : kiln_onnx_split_heads(b, x, kiln_onnx_positive(c, "num_heads", 0));
        }
        kiln_dim end = kiln_dim_add(start, dims_between(x, 2, 4));
        if (input(c, BIAS) && !is_projected) {
            kiln_value *bias = kiln_emit_slice(b, input(c, BIAS), 0, start, end);
            x = add(b, x, RESHAPE(b, bias, dim_at(x, 2), dim_at(x, 3)));
        }
        start = end;
        out_parts[i] = x;
    }
}

/* There may be more new keys than queries, as when a decoder has joined its own past to them. ONNX
 * Runtime then hides none from the last query. */
static void show_last_query_all(kiln_builder *b, kiln_onnx_attention *a) {
    kiln_dim queries = dim_at(a->q, 1), keys = dim_at(a->k, 1);
    if (kiln_dim_equal(kiln_dim_sub(keys, queries), kiln_type_element(&a->offset->type, 0))) return;
    kiln_value *last = kiln_emit_dim(b, kiln_dim_sub(queries, kiln_dim_of(1)));
    kiln_value *is_last = equal(b, along_axis(b, iota(b, queries), 0, 2), last);
    a->offset = kiln_emit_select(b, is_last, kiln_emit_dim(b, keys), a->offset);
}

static kiln_value *import_multi_head_attention(kiln_onnx_call *c) {
    enum { MASK = 4, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
    if (refuse_inputs(c, PAST_LENGTH)) return failed(c);
    kiln_value *parts[3], *present;
    unpack_heads(c, parts);
    for (int i = 1; i < 3; i++) {
        parts[i] = kiln_onnx_extend_cache(c->b, input(c, PAST_KEY + i - 1), parts[i], &present);
        set_output(c, i, present);
    }
    kiln_onnx_attention a = {parts[0], parts[1], parts[2], input(c, SCORE_BIAS),
                             .offset = past_length(c->b, input(c, PAST_KEY))};
    if (kiln_onnx_int(c, "unidirectional", 0)) show_last_query_all(c->b, &a);
    return attend_with_padding(c, a, input(c, MASK));
}

/* `tables` is the cosines and the sines, by position. */
static kiln_value *rotate_at(kiln_builder *b, kiln_value *x, kiln_value *const *tables,
                             kiln_value *positions, bool interleaved) {
    kiln_value *cosines = kiln_emit_gather(b, tables[0], positions, 0);
    return kiln_onnx_rotate(b, x, cosines, kiln_emit_gather(b, tables[1], positions, 0),
                            interleaved);
}

static kiln_value *import_rotary_embedding(kiln_onnx_call *c) {
    if (refuse_flag(c, "is_packed_batching") || !kiln_onnx_check_rank(c, 0, 3, 4)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *positions = input(c, 1);
    bool has_heads = rank_of(x) == 4;
    kiln_dim size = kiln_dim_mul(dim_at(input(c, 2), 1), kiln_dim_of(2));
    int64_t named_heads = kiln_onnx_int(c, "num_heads", 0);
    x = has_heads         ? kiln_onnx_swap_heads(b, x)
        : named_heads > 0 ? kiln_onnx_split_heads(b, x, named_heads)
                          : RESHAPE(b, x, dim_at(x, 0), dim_at(x, 1),
                                    kiln_dim_floor_div(dim_at(x, 2), size), size);
    if (rank_of(positions) < 2) {
        positions = kiln_emit_unsqueeze(b, add(b, positions, iota(b, dim_at(x, 1))), 0);
    }
    int64_t turned = kiln_onnx_int(c, "rotary_embedding_dim", 0);
    kiln_value *tables[] = {input(c, 2), input(c, 3)};
    for (int i = 0; turned > 0 && i < 2; i++) {
        tables[i] = chunk(b, tables[i], 1, 0, kiln_dim_of(turned / 2));
    }
    x = rotate_at(b, x, tables, positions, kiln_onnx_int(c, "interleaved", 0));
    return has_heads ? kiln_onnx_swap_heads(b, x) : kiln_onnx_merge_heads(b, x);
}

/* Writes x[B, S, G, D] into the cache[B, G, T, D] at `places`[B, S], and gives the whole as x is.
 */
static kiln_value *write_cache(const kiln_onnx_call *c, int output, kiln_value *past, kiln_value *x,
                               kiln_value *places, kiln_dim total) {
    kiln_builder *b = c->b;
    x = kiln_onnx_swap_heads(b, x);
    if (past) {
        places = kiln_emit_unsqueeze(b, kiln_emit_unsqueeze(b, places, 1), 3);
        past = kiln_onnx_fit_axis(b, past, 2, kiln_dim_max(total, dim_at(past, 2)), 0);
        x = scatter_elements(b, past, expand_like(b, places, x), x, 2, KILN_REDUCE_NONE);
    }
    set_output(c, output, x);
    return kiln_onnx_swap_heads(b, x);
}

static kiln_value *import_group_query_attention(kiln_onnx_call *c) {
    enum {
        PAST_KEY = 3,
        PAST_VALUE,
        LAST_KEYS,
        TOTAL,
        COSINES,
        SINES,
        POSITIONS,
        SCORE_BIAS,
        SINKS
    };
    bool rotates = kiln_onnx_int(c, "do_rotary", 0);
    if (refuse_flag(c, "smooth_softmax") || refuse_flag(c, "sliding_window_cache") ||
        refuse_inputs(c, SINKS))
        return failed(c);
    if (!input(c, LAST_KEYS) || !input(c, TOTAL) || !input(c, 1) != !input(c, 2) ||
        (rotates && (!input(c, COSINES) || !input(c, SINES)))) {
        return KILN_ONNX_INVALID(c, "a required input is missing");
    }
    kiln_builder *b = c->b;
    int64_t heads = kiln_onnx_positive(c, "num_heads", 0),
            groups = kiln_onnx_positive(c, "kv_num_heads", 0);
    int64_t bounds[] = {0, heads, heads + groups, heads + 2 * groups};
    kiln_value *parts[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = input(c, 1)
                       ? kiln_onnx_split_heads(b, input(c, i), i ? groups : heads)
                       : kiln_emit_slice(b, kiln_onnx_split_heads(b, input(c, 0), bounds[3]), 2,
                                         kiln_dim_of(bounds[i]), kiln_dim_of(bounds[i + 1]));
    }
    kiln_dim length = dim_at(parts[0], 1), total = dim_at(iota_of(b, input(c, TOTAL)), 0);
    kiln_value *counts = along_axis(b, add_scalar(b, as_int64(b, input(c, LAST_KEYS)), 1), 0, 2);
    /* A first prompt that is padded at its end has fewer keys than queries. */
    kiln_value *offsets = maximum_scalar(b, sub(b, counts, kiln_emit_dim(b, length)), 0);
    kiln_value *places = add(b, offsets, iota(b, length));
    for (int i = 0; rotates && i < 2; i++) {
        parts[i] = rotate_at(b, parts[i], c->inputs + COSINES,
                             input(c, POSITIONS) ? input(c, POSITIONS) : places,
                             kiln_onnx_int(c, "rotary_interleaved", 0));
    }
    int64_t window = kiln_onnx_int(c, "local_window_size", -1);
    kiln_onnx_attention a = {parts[0],
                             .bias = input(c, SCORE_BIAS),
                             .causal = kiln_onnx_int(c, "causal", 1),
                             .left_window = window > 0 ? window - 1 : -1,
                             .right_window = -1,
                             .scale = kiln_onnx_float(c, "scale", 0),
                             .softcap = kiln_onnx_float(c, "softcap", 0)};
    a.offset = along_axis(b, offsets, 0, 4);
    if (!a.causal) a.allowed = less(b, iota(b, total), along_axis(b, counts, 0, 4));
    a.k = chunk(b, write_cache(c, 1, input(c, PAST_KEY), parts[1], places, total), 1, 0, total);
    a.v = chunk(b, write_cache(c, 2, input(c, PAST_VALUE), parts[2], places, total), 1, 0, total);
    return kiln_onnx_merge_heads(b, kiln_onnx_attend(b, a));
}

const kiln_onnx_rule kiln_onnx_fused_attention_rules[] = {
    {"com.microsoft.Attention", import_attention, 2},
    {"com.microsoft.GroupQueryAttention", import_group_query_attention, 1},
    {"com.microsoft.MultiHeadAttention", import_multi_head_attention, 1},
    {"com.microsoft.RotaryEmbedding", import_rotary_embedding, 4},
    {0},
};
