/* Rewrites that give layers weights of bytes. */
#include <string.h>

#include "lower/program.h"
#include "passes/int8/rules.h"

/* Smaller tables hold anchors, masks and the like, and would save next to nothing. */
enum { LEAST_STORED_ELEMENTS = 16 * 1024, LEAST_TABLE_WIDTH = 16 };

static bool is_int8(const kiln_patch *patch, const kiln_node *node) {
    const kiln_int8_state *state = patch->user;
    return kiln_precision_of(state->precisions, node) == KILN_PRECISION_INT8;
}

/* A quantised model's layers become bytes at any precision, unless the user names another. */
static bool may_change(const kiln_patch *patch, const kiln_node *node) {
    const kiln_int8_state *state = patch->user;
    return is_int8(patch, node) ||
           (state->was_quantised && !kiln_rule_for(state->precisions, node));
}

static kiln_byte_weights weights_of(const kiln_patch *patch, const kiln_node *node,
                                    const kiln_value *weights) {
    kiln_int8_state *state = patch->user;
    const kiln_algebra a = kiln_algebra_of(patch);
    const uint32_t key[] = {weights->id, is_int8(patch, node)};
    const kiln_byte_weights *known = kiln_map_get(&state->encoded, key, sizeof key);
    if (known && (!known->codes || known->codes->use_count)) return *known;
    kiln_byte_weights w =
        state->was_quantised ? kiln_recover_weights(&a, weights) : (kiln_byte_weights){0};
    if (!w.codes && is_int8(patch, node))
        w = kiln_round_weights(&a, weights, kiln_channels_of(&a, 1));
    void *copy = kiln_arena_copy(a.arena, &w, sizeof w);
    kiln_builder_fail(a.b, copy ? kiln_map_put(a.arena, &state->encoded, key, sizeof key, copy)
                                : kiln_out_of_memory());
    return w;
}

/* For each filter, the sum of its weights' codes, each times its input channel's `zero`. */
static kiln_channels weigh_zeroes(const kiln_algebra *a, const kiln_byte_weights *w,
                                  kiln_channels zero) {
    const int64_t rows = w->steps.count, length = kiln_type_count(&w->codes->type) / rows;
    const int8_t *codes = w->codes->weight->data;
    double *sums = KILN_NEW(a->arena, double, (size_t)rows);
    if (!sums) kiln_builder_fail(a->b, kiln_out_of_memory());
    for (int64_t r = 0; sums && r < rows; r++) {
        double sum = 0;
        for (int64_t i = 0, c = 0; i < length; i++, c = c + 1 < zero.count ? c + 1 : 0) {
            sum += (codes[r * length + i] + w->offsets.at[r]) * zero.at[c];
        }
        sums[r] = sum;
    }
    return sums ? (kiln_channels){rows, sums} : w->steps;
}

/* Pads with `zero`, a scalar of the codes' type, and takes the padding out of `attrs`. */
static kiln_value *emit_padded(kiln_builder *b, kiln_value *codes, kiln_value *zero,
                               const kiln_type *weights, kiln_conv_attrs *attrs) {
    const int rank = codes->type.rank;
    const kiln_dim none = kiln_dim_of(0), one = kiln_dim_of(1), two = kiln_dim_of(2);
    kiln_window *window = &attrs->window;
    kiln_dim pads[2 * KILN_MAX_RANK];
    for (int i = 0; i < 2 * rank; i++) pads[i] = none;
    for (int i = 0; i < rank - 2; i++) {
        kiln_dim front = kiln_dim_of(window->pads.at[i]),
                 back = kiln_dim_of(window->pads.at[rank - 2 + i]);
        if (window->padding != KILN_PADDING_EXPLICIT) {
            kiln_dim size = codes->type.dims[1 + i], stride = kiln_dim_of(window->strides.at[i]);
            kiln_dim reach =
                kiln_dim_of((weights->dims[1 + i].value - 1) * window->dilations.at[i] + 1);
            kiln_dim last =
                kiln_dim_mul(kiln_dim_sub(kiln_dim_ceil_div(size, stride), one), stride);
            kiln_dim total = kiln_dim_max(kiln_dim_sub(kiln_dim_add(last, reach), size), none);
            front = window->padding == KILN_PADDING_SAME_UPPER ? kiln_dim_floor_div(total, two)
                                                               : kiln_dim_ceil_div(total, two);
            back = kiln_dim_sub(total, front);
        }
        pads[1 + i] = front;
        pads[rank + 1 + i] = back;
    }
    window->padding = KILN_PADDING_EXPLICIT;
    memset(window->pads.at, 0, sizeof window->pads.at);
    return KILN_EMIT(b, &kiln_op_pad, NULL, codes, kiln_emit_dims(b, pads, 2 * rank), zero);
}

/* Weights of 1, which sum the codes under each window: one filter, or one for each group. */
static kiln_value *emit_ones(kiln_builder *b, const kiln_node *layer) {
    kiln_view ones = kiln_constant_view(layer->inputs[1]);
    if (!kiln_is_depthwise(layer)) ones.shape.dims[0] = 1;
    ones.dtype = KILN_I8;
    ones.data = kiln_aligned_alloc(kiln_view_size(&ones));
    if (!ones.data) return kiln_builder_fail(b, kiln_out_of_memory());
    memset(ones.data, 1, kiln_view_size(&ones));
    return kiln_emit_constant(b, &ones, KILN_TAKE);
}

static bool can_multiply(const kiln_node *layer, const kiln_byte_weights *w) {
    return w->codes && (!kiln_has_groups(layer) || kiln_is_depthwise(layer) ||
                        kiln_channels_are(w->offsets, 0));
}

/* The product of `codes` and the weights' codes with their offsets, in float32. Padding is `zero`,
 * a scalar of the codes' type, or 0 if that is NULL. */
static kiln_value *emit_sums(kiln_builder *b, const kiln_node *layer, kiln_value *codes,
                             kiln_value *zero, const kiln_byte_weights *w) {
    const void *attrs = layer->attrs;
    kiln_conv_attrs unpadded;
    if (zero && kiln_reads_padding(layer)) {
        unpadded = *(const kiln_conv_attrs *)attrs;
        codes = emit_padded(b, codes, zero, &w->codes->type, &unpadded);
        attrs = &unpadded;
    }
    kiln_value *offsets = NULL;
    if (!kiln_channels_are(w->offsets, 0)) {
        offsets =
            kiln_emit_cast(b, KILN_EMIT(b, layer->op, attrs, codes, emit_ones(b, layer)), KILN_F32);
        offsets = kiln_emit_binary(b, KILN_FN_MUL, offsets, kiln_emit_channels(b, w->offsets));
    }
    kiln_value *sums = kiln_emit_cast(b, KILN_EMIT(b, layer->op, attrs, codes, w->codes), KILN_F32);
    return offsets ? kiln_emit_binary(b, KILN_FN_ADD, sums, offsets) : sums;
}

static bool is_code(kiln_channels zero, kiln_dtype dtype) {
    double lowest = dtype == KILN_I8 ? INT8_MIN : 0;
    return zero.count == 1 && zero.at[0] >= lowest && zero.at[0] <= lowest + UINT8_MAX;
}

/* layer((q - zero) * scale, w * step) = (layer(q, w) - zero * sum(w)) * scale * step. Scales that
 * differ between the channels of one sum go into the weights before they are rounded. */
static kiln_error *multiply_bytes(kiln_patch *patch, kiln_node *layer) {
    const kiln_int8_state *state = patch->user;
    if (!kiln_suits_bytes(layer, state->is_gpu) || !may_change(patch, layer)) return NULL;
    const kiln_algebra a = kiln_algebra_of(patch);
    const kiln_codes x = kiln_codes_of(&a, layer->inputs[0]);
    if (!x.codes) return NULL;
    const bool has_zero = !kiln_channels_are(x.zero, 0);
    if (has_zero && kiln_reads_padding(layer) && !is_code(x.zero, x.codes->type.dtype)) return NULL;
    const bool mixes_scales = (x.scale.count > 1 || x.zero.count > 1) && !kiln_is_depthwise(layer);
    if (mixes_scales && (kiln_has_groups(layer) || !is_int8(patch, layer))) return NULL;
    const kiln_byte_weights w = mixes_scales ? kiln_round_weights(&a, layer->inputs[1], x.scale)
                                             : weights_of(patch, layer, layer->inputs[1]);
    if (!can_multiply(layer, &w)) return NULL;

    kiln_channels factor =
        mixes_scales ? w.steps : kiln_channels_apply(&a, KILN_FN_MUL, w.steps, x.scale);
    const double *means = kiln_map_get(&state->input_means, &layer->id, sizeof layer->id);
    kiln_channels shift = mixes_scales && means
                              ? kiln_rounding_loss(&a, layer->inputs[1], &w, x.scale, means)
                              : kiln_channels_of(&a, 0);
    if (has_zero) {
        kiln_channels excess =
            mixes_scales
                ? weigh_zeroes(&a, &w, x.zero)
                : kiln_channels_apply(&a, KILN_FN_MUL,
                                      weigh_zeroes(&a, &w, kiln_channels_of(&a, 1)), x.zero);
        shift = kiln_channels_apply(&a, KILN_FN_SUB, shift,
                                    kiln_channels_apply(&a, KILN_FN_MUL, excess, factor));
    }
    kiln_value *zero = has_zero ? kiln_emit_scalar(a.b, x.codes->type.dtype, x.zero.at[0]) : NULL;
    kiln_value *y = kiln_emit_linear(
        a.b, &(kiln_linear){1, {emit_sums(a.b, layer, x.codes, zero, &w)}, {factor}, shift});
    if (layer->inputs[2]) {
        y = kiln_emit_binary(
            a.b, KILN_FN_ADD, y,
            kiln_emit_folded(a.b, kiln_emit_cast(a.b, layer->inputs[2], KILN_F32)));
        kiln_linear form = kiln_linear_of(&a, y, kiln_channels_of(&a, 1), kiln_channels_of(&a, 0));
        y = kiln_emit_linear(a.b, &form);
    }
    return kiln_replace_root(patch, layer, kiln_emit_cast(a.b, y, layer->outputs[0]->type.dtype));
}

const kiln_rule kiln_rule_multiply_bytes = {"multiply-bytes", KILN_ANY_OP, multiply_bytes};

kiln_value *kiln_centred_bytes(const kiln_value *value, kiln_value **out_zero) {
    const kiln_node *node = value->producer;
    *out_zero = NULL;
    if (value->type.dtype != KILN_I32) return NULL;
    if (kiln_fn_of(node) == KILN_FN_SUB && kiln_type_count(&node->inputs[1]->type) == 1) {
        *out_zero = node->inputs[1];
        node = node->inputs[0]->producer;
    }
    return kiln_fn_of(node) == KILN_FN_CAST && kiln_is_byte(node->inputs[0]->type.dtype)
               ? node->inputs[0]
               : NULL;
}

/* move(q - zero) = move(q) - zero */
static kiln_error *move_centred_bytes(kiln_patch *patch, kiln_node *node) {
    if (node->op->id != KILN_OP_TRANSPOSE && node->op->id != KILN_OP_RESHAPE) return NULL;
    kiln_builder *b = patch->builder;
    kiln_value *zero, *codes = kiln_centred_bytes(node->inputs[0], &zero);
    if (!codes || !kiln_type_same_shape(&codes->type, &node->inputs[0]->type)) return NULL;
    kiln_value *x = kiln_emit_cast(b, kiln_emit_like(b, node, node->attrs, codes), KILN_I32);
    if (zero) x = kiln_emit_binary(b, KILN_FN_SUB, x, kiln_emit_reshape(b, zero, NULL, 0));
    return kiln_replace_root(patch, node, x);
}

const kiln_rule kiln_rule_move_centred_bytes = {"move-centred-bytes", KILN_ANY_OP,
                                                move_centred_bytes};

/* The identity of multiply_bytes() where the zero point is known only at run time, and the result
 * is cast. */
static kiln_error *multiply_centred_bytes(kiln_patch *patch, kiln_node *layer) {
    const kiln_int8_state *state = patch->user;
    kiln_value *zero;
    if (!kiln_suits_bytes(layer, false) || layer->inputs[2] || !state->was_quantised) return NULL;
    kiln_value *codes = kiln_centred_bytes(layer->inputs[0], &zero);
    const kiln_node *cast = kiln_next_in_chain(layer->outputs[0]);
    if (!codes || kiln_fn_of(cast) != KILN_FN_CAST || cast->outputs[0]->type.dtype != KILN_F32)
        return NULL;
    const kiln_algebra a = kiln_algebra_of(patch);
    const kiln_byte_weights w = weights_of(patch, layer, layer->inputs[1]);
    if (!can_multiply(layer, &w)) return NULL;

    if (zero) zero = kiln_emit_reshape(a.b, zero, NULL, 0);
    kiln_value *y = emit_sums(a.b, layer, codes,
                              zero ? kiln_emit_cast(a.b, zero, codes->type.dtype) : NULL, &w);
    if (zero) {
        kiln_value *sums = kiln_emit_channels(a.b, weigh_zeroes(&a, &w, kiln_channels_of(&a, 1)));
        y = kiln_emit_binary(
            a.b, KILN_FN_SUB, y,
            kiln_emit_binary(a.b, KILN_FN_MUL, sums, kiln_emit_cast(a.b, zero, KILN_F32)));
    }
    y = kiln_emit_linear(a.b, &(kiln_linear){1, {y}, {w.steps}, kiln_channels_of(&a, 0)});
    return kiln_patch_replace(patch, cast->outputs[0], y);
}

const kiln_rule kiln_rule_multiply_centred_bytes = {"multiply-centred-bytes", KILN_ANY_OP,
                                                    multiply_centred_bytes};

static bool is_worth_storing(const kiln_value *weights) {
    return kiln_is_constant(weights) && kiln_computes_as_f32(weights->type.dtype) &&
           weights->type.rank > 1 && kiln_type_count(&weights->type) >= LEAST_STORED_ELEMENTS;
}

/* One number for each row of `w`, as a constant that broadcasts along the rows. */
static kiln_value *emit_by_row(kiln_builder *b, const kiln_byte_weights *w, kiln_channels numbers) {
    kiln_view column = {KILN_F32, {w->codes->type.rank, {numbers.count}}};
    for (int i = 1; i < column.shape.rank; i++) column.shape.dims[i] = 1;
    column.data = kiln_aligned_alloc(kiln_view_size(&column));
    if (!column.data) return kiln_builder_fail(b, kiln_out_of_memory());
    for (int64_t r = 0; r < numbers.count; r++) ((float *)column.data)[r] = (float)numbers.at[r];
    return kiln_emit_constant(b, &column, KILN_TAKE);
}

static kiln_value *emit_rows(kiln_builder *b, kiln_value *x, kiln_value *indices) {
    return indices ? kiln_emit_gather(b, x, indices, 0) : x;
}

/* The rows of `w` at `indices`, or all if that is NULL, as floats. */
static kiln_value *emit_decoded(kiln_builder *b, const kiln_byte_weights *w, kiln_value *indices,
                                kiln_dtype dtype) {
    kiln_value *x = kiln_emit_cast(b, emit_rows(b, w->codes, indices), KILN_F32);
    if (!kiln_channels_are(w->offsets, 0)) {
        x = kiln_emit_binary(b, KILN_FN_ADD, x,
                             emit_rows(b, emit_by_row(b, w, w->offsets), indices));
    }
    x = kiln_emit_binary(b, KILN_FN_MUL, x, emit_rows(b, emit_by_row(b, w, w->steps), indices));
    return kiln_emit_cast(b, x, dtype);
}

/* gather(codes * steps, indices) = gather(codes, indices) * gather(steps, indices) */
static kiln_error *store_table_as_bytes(kiln_patch *patch, kiln_node *gather) {
    const kiln_gather_attrs *attrs = gather->attrs;
    const kiln_value *table = gather->inputs[0];
    if (attrs->axis || attrs->batch_dims || !is_worth_storing(table) ||
        !may_change(patch, gather) ||
        kiln_type_count(&table->type) / table->type.dims[0].value < LEAST_TABLE_WIDTH) {
        return NULL;
    }
    kiln_builder *b = patch->builder;
    const kiln_byte_weights w = weights_of(patch, gather, table);
    if (!w.codes) return NULL;
    return kiln_replace_root(
        patch, gather, emit_decoded(b, &w, gather->inputs[1], gather->outputs[0]->type.dtype));
}

const kiln_rule kiln_rule_store_table_as_bytes = {"store-table-as-bytes", KILN_OP_GATHER,
                                                  store_table_as_bytes};

/* Layers that have no kernel for bytes still store them, and decode them on each run. */
static kiln_error *store_weights_as_bytes(kiln_patch *patch, kiln_node *layer) {
    const kiln_int8_state *state = patch->user;
    int id = layer->op->id;
    bool is_odd_conv = id == KILN_OP_CONV && !state->is_gpu && !kiln_suits_bytes(layer, false);
    if ((id != KILN_OP_CONV_TRANSPOSE && id != KILN_OP_RNN && !is_odd_conv) ||
        layer->parent->parent || !is_worth_storing(layer->inputs[1]) || !is_int8(patch, layer)) {
        return NULL;
    }
    kiln_builder *b = patch->builder;
    const kiln_byte_weights w = weights_of(patch, layer, layer->inputs[1]);
    if (!w.codes) return NULL;
    kiln_value *decoded = emit_decoded(b, &w, NULL, layer->inputs[1]->type.dtype);
    KILN_TRY(kiln_builder_take_error(b));
    kiln_node_set_input(layer, 1, decoded);
    patch->changed = true;
    return NULL;
}

const kiln_rule kiln_rule_store_weights_as_bytes = {"store-weights-as-bytes", KILN_ANY_OP,
                                                    store_weights_as_bytes};
