/* Rewrites of the arithmetic that makes bytes and reads them. */
#include <math.h>

#include "lower/program.h"
#include "passes/int8/rules.h"

static kiln_linear plain_form(const kiln_algebra *a, kiln_value *value) {
    return kiln_linear_of(a, value, kiln_channels_of(a, 1), kiln_channels_of(a, 0));
}

kiln_codes kiln_codes_of(const kiln_algebra *a, kiln_value *value) {
    if (!kiln_dequantised_bytes(value)) return (kiln_codes){0};
    kiln_linear form = plain_form(a, value);
    kiln_channels scale = form.factors[0];
    kiln_channels zero = kiln_channels_apply(a, KILN_FN_DIV, form.shift, scale);
    double *whole = KILN_NEW(a->arena, double, (size_t)zero.count);
    if (!whole) kiln_builder_fail(a->b, kiln_out_of_memory());
    for (int64_t i = 0; i < zero.count; i++) {
        if (!whole || !(kiln_channel(scale, i) > 0)) return (kiln_codes){0};
        whole[i] = nearbyint(-zero.at[i]);
        if (fabs(whole[i] + zero.at[i]) > 1e-3) return (kiln_codes){0};
    }
    return (kiln_codes){
        form.terms[0],
        scale,
        {kiln_channels_are((kiln_channels){zero.count, whole}, whole[0]) ? 1 : zero.count, whole}};
}

static kiln_value *emit_dequantised(const kiln_algebra *a, kiln_codes c, kiln_dtype dtype) {
    kiln_value *x = kiln_emit_cast(a->b, c.codes, KILN_F32);
    if (!kiln_channels_are(c.zero, 0))
        x = kiln_emit_binary(a->b, KILN_FN_SUB, x, kiln_emit_channels(a->b, c.zero));
    return kiln_emit_cast(
        a->b, kiln_emit_binary(a->b, KILN_FN_MUL, x, kiln_emit_channels(a->b, c.scale)), dtype);
}

static double lowest_of(kiln_dtype dtype) {
    return dtype == KILN_I8 ? INT8_MIN : 0;
}

static bool is_only_cast_to_float(const kiln_value *codes) {
    KILN_EACH_USE (use, codes) {
        if (kiln_fn_of(use->node) != KILN_FN_CAST || use->node->outputs[0]->type.dtype != KILN_F32)
            return false;
    }
    return true;
}

static bool is_rounded(const kiln_value *value) {
    kiln_fn fn = kiln_fn_of(value->producer);
    return fn == KILN_FN_ROUND || fn == KILN_FN_FLOOR ||
           (fn == KILN_FN_CAST && kiln_is_byte(value->producer->inputs[0]->type.dtype));
}

/* The sum is that of steps and a zero point that only the run knows. */
static bool is_whole(const kiln_value *value) {
    const kiln_node *sum = kiln_producer_if_fn(value, KILN_FN_ADD);
    return sum ? is_rounded(sum->inputs[0]) && is_rounded(sum->inputs[1]) : is_rounded(value);
}

/* cast(clamp(whole numbers, the type's limits)) = saturate(whole numbers). Signed bytes with a zero
 * point become unsigned ones, since -128, the usual one after a ReLU, is then the code of padding.
 */
static kiln_error *recognise_saturation(kiln_patch *patch, kiln_node *cast) {
    kiln_builder *b = patch->builder;
    kiln_value *codes = cast->outputs[0];
    kiln_dtype dtype = codes->type.dtype;
    const kiln_node *clamp = kiln_producer_if_fn(cast->inputs[0], KILN_FN_CLAMP);
    if (kiln_fn_of(cast) != KILN_FN_CAST || !kiln_is_byte(dtype) || !clamp ||
        clamp->outputs[0]->type.dtype != KILN_F32 ||
        !kiln_is_scalar_equal(clamp->inputs[1], lowest_of(dtype)) ||
        !kiln_is_scalar_equal(clamp->inputs[2], lowest_of(dtype) + UINT8_MAX)) {
        return NULL;
    }
    double zero = 0;
    kiln_value *x = clamp->inputs[0], *steps = kiln_unshifted(x, &zero);
    if (!is_whole(steps ? steps : x) || (steps && zero != nearbyint(zero))) return NULL;
    if (!steps || dtype == KILN_U8 || !is_only_cast_to_float(codes)) {
        return kiln_patch_replace(patch, codes, kiln_emit_saturated(b, x, dtype));
    }
    x = zero == INT8_MIN ? steps : kiln_emit_with_scalar(b, KILN_FN_ADD, steps, zero - INT8_MIN);
    x = kiln_emit_cast(b, kiln_emit_saturated(b, x, KILN_U8), KILN_F32);
    x = kiln_emit_with_scalar(b, KILN_FN_ADD, x, INT8_MIN);
    KILN_EACH_USE (use, codes) KILN_TRY(kiln_patch_replace(patch, use->node->outputs[0], x));
    return NULL;
}

const kiln_rule kiln_rule_recognise_saturation = {"recognise-saturation", KILN_OP_ELEMENTWISE,
                                                  recognise_saturation};

static bool have_one_coding(kiln_codes x, kiln_codes y) {
    return y.codes && y.codes->type.dtype == x.codes->type.dtype &&
           kiln_channels_are(y.scale, x.scale.at[0]) && kiln_channels_are(y.zero, x.zero.at[0]);
}

/* move(dequantise(q)) = dequantise(move(q)), where all elements have one scale or keep their
 * channels. */
static kiln_error *move_bytes(kiln_patch *patch, kiln_node *node) {
    const kiln_algebra a = kiln_algebra_of(patch);
    const int count = kiln_moved_input_count(node);
    kiln_codes first = count ? kiln_codes_of(&a, node->inputs[0]) : (kiln_codes){0};
    if (!first.codes) return NULL;
    kiln_value **inputs =
        kiln_arena_copy(a.arena, node->inputs, (size_t)node->input_count * sizeof(kiln_value *));
    if (!inputs) return kiln_out_of_memory();
    for (int i = 0; i < count; i++) {
        kiln_codes part = kiln_codes_of(&a, node->inputs[i]);
        if (!kiln_moves_within_channels(node) && !have_one_coding(first, part)) return NULL;
        inputs[i] = part.codes;
    }
    first.codes = kiln_emit(a.b, node->op, node->attrs, inputs, node->input_count);
    if (first.codes->producer) kiln_copy_sources(a.b, node, first.codes->producer);
    return kiln_replace_root(patch, node,
                             emit_dequantised(&a, first, node->outputs[0]->type.dtype));
}

const kiln_rule kiln_rule_move_bytes = {"move-bytes", KILN_ANY_OP, move_bytes};

/* True if saturating the form to `dtype` does all that its only term's own function does. */
static bool is_done_by_saturation(const kiln_linear *form, kiln_dtype dtype) {
    const double slack = 0.49;
    const kiln_node *node = form->terms[0]->producer;
    kiln_fn fn = kiln_fn_of(node);
    double low = 0, high = INFINITY;
    if (form->count > 1 || form->terms[0]->use_count > 1 ||
        !kiln_computes_as_f32(form->terms[0]->type.dtype))
        return false;
    if (fn == KILN_FN_ROUND || fn == KILN_FN_FLOOR) {
        return kiln_channels_are(form->factors[0], 1) &&
               kiln_channels_are(form->shift, nearbyint(form->shift.at[0]));
    }
    if (fn != KILN_FN_RELU && !(fn == KILN_FN_CLAMP && kiln_is_scalar(node->inputs[1], &low) &&
                                kiln_is_scalar(node->inputs[2], &high))) {
        return false;
    }
    for (int64_t c = 0; c < form->factors[0].count || c < form->shift.count; c++) {
        double factor = kiln_channel(form->factors[0], c),
               shift = kiln_channel(form->shift, c) - lowest_of(dtype);
        if (!(factor > 0 && low * factor + shift < slack &&
              high * factor + shift > UINT8_MAX - slack))
            return false;
    }
    return true;
}

/* Multiplies out all that lies between integers and a saturation: a layer's epilogue becomes
 * saturate(sums * scale + bias + residual * scale), and bytes that keep their coding stay as they
 * are. */
static kiln_error *requantise(kiln_patch *patch, kiln_node *node) {
    const kiln_int8_state *state = patch->user;
    if (kiln_fn_of(node) != KILN_FN_SATURATE || node->id >= state->first_new_id) return NULL;
    const kiln_algebra a = kiln_algebra_of(patch);
    kiln_dtype dtype = node->outputs[0]->type.dtype;
    kiln_linear form = plain_form(&a, node->inputs[0]);
    while (is_done_by_saturation(&form, dtype)) {
        /* Only exact halves round otherwise, which the order of a layer's sum decides anyway. */
        if (kiln_fn_of(form.terms[0]->producer) == KILN_FN_FLOOR) {
            form.shift =
                kiln_channels_apply(&a, KILN_FN_SUB, form.shift, kiln_channels_of(&a, 0.5));
        }
        form = kiln_linear_of(&a, form.terms[0]->producer->inputs[0], form.factors[0], form.shift);
    }
    if (!kiln_is_integer(form.terms[0]->type.dtype)) return NULL;
    bool is_idle = form.count == 1 && form.terms[0]->type.dtype == dtype &&
                   kiln_channels_are(form.factors[0], 1) && form.shift.count == 1 &&
                   fabs(form.shift.at[0]) < 0.25;
    return kiln_replace_root(
        patch, node,
        is_idle ? form.terms[0] : kiln_emit_saturated(a.b, kiln_emit_linear(a.b, &form), dtype));
}

const kiln_rule kiln_rule_requantise = {"requantise", KILN_OP_ELEMENTWISE, requantise};

/* Gives a node its own copy of a dequantised operand, which then fuses with it and is not stored.
 */
static kiln_error *dequantise_in_place(kiln_patch *patch, kiln_node *node) {
    const kiln_algebra a = kiln_algebra_of(patch);
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        kiln_value *operand = node->inputs[i];
        kiln_codes c = operand->use_count > 1 ? kiln_codes_of(&a, operand) : (kiln_codes){0};
        if (!c.codes) continue;
        kiln_value *copy = emit_dequantised(&a, c, operand->type.dtype);
        KILN_TRY(kiln_builder_take_error(a.b));
        kiln_node_set_input(node, i, copy);
        patch->changed = true;
    }
    return NULL;
}

const kiln_rule kiln_rule_dequantise_in_place = {"dequantise-in-place", KILN_OP_ELEMENTWISE,
                                                 dequantise_in_place};
