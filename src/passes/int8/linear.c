#include "passes/int8/linear.h"

#include <math.h>

#include "base/integer.h"
#include "lower/program.h"

enum { LONGEST_CHAIN = 12 };

/* If memory ran out, the count becomes 0 and finish() gives a stand-in. */
static double *allocate(const kiln_algebra *a, int64_t *count) {
    double *numbers = KILN_NEW(a->arena, double, (size_t)*count);
    if (!numbers) {
        kiln_builder_fail(a->b, kiln_out_of_memory());
        *count = 0;
    }
    return numbers;
}

static kiln_channels finish(const double *numbers, int64_t count) {
    static const double one = 1;
    return numbers ? (kiln_channels){count, numbers} : (kiln_channels){1, &one};
}

kiln_channels kiln_channels_of(const kiln_algebra *a, double number) {
    int64_t count = 1;
    double *numbers = allocate(a, &count);
    if (numbers) *numbers = number;
    return finish(numbers, count);
}

kiln_channels kiln_channels_apply(const kiln_algebra *a, kiln_fn fn, kiln_channels x,
                                  kiln_channels y) {
    int64_t count = kiln_max(x.count, y.count);
    double *numbers = allocate(a, &count);
    for (int64_t i = 0; i < count; i++) {
        double p = kiln_channel(x, i), q = kiln_channel(y, i);
        numbers[i] = fn == KILN_FN_ADD   ? p + q
                     : fn == KILN_FN_SUB ? p - q
                     : fn == KILN_FN_MUL ? p * q
                                         : p / q;
    }
    return finish(numbers, count);
}

bool kiln_channels_are(kiln_channels numbers, double number) {
    for (int64_t i = 0; i < numbers.count; i++) {
        if (!(fabs(numbers.at[i] - number) <= fabs(number) * 0x1p-22)) return false;
    }
    return true;
}

kiln_value *kiln_emit_channels(kiln_builder *b, kiln_channels numbers) {
    if (kiln_channels_are(numbers, numbers.at[0]))
        return kiln_emit_scalar(b, KILN_F32, numbers.at[0]);
    float *floats = kiln_aligned_alloc((size_t)numbers.count * sizeof *floats);
    if (!floats) return kiln_builder_fail(b, kiln_out_of_memory());
    for (int64_t i = 0; i < numbers.count; i++) floats[i] = (float)numbers.at[i];
    return kiln_emit_constant(b, &(kiln_view){KILN_F32, {1, {numbers.count}}, floats}, KILN_TAKE);
}

static kiln_channels read_channels(const kiln_algebra *a, const kiln_value *constant) {
    kiln_view view = kiln_constant_view(constant);
    int64_t count = kiln_shape_count(&view.shape);
    double *numbers = allocate(a, &count);
    for (int64_t i = 0; i < count; i++) numbers[i] = kiln_load_float(view.dtype, view.data, i);
    return finish(numbers, count);
}

static bool varies_by_channel(const kiln_value *constant, const kiln_value *x, bool divides) {
    if (!kiln_is_constant(constant) || !kiln_broadcasts_into(&constant->type, &x->type))
        return false;
    int axis = kiln_varying_axis(&constant->type, x->type.rank);
    if (axis != KILN_NO_AXIS && axis != x->type.rank - 1) return false;
    kiln_view view = kiln_constant_view(constant);
    for (int64_t i = 0; i < kiln_shape_count(&view.shape); i++) {
        double number = kiln_load_float(view.dtype, view.data, i);
        if (!isfinite(divides ? 1 / number : number) || !isfinite(number)) return false;
    }
    return kiln_shape_count(&view.shape) > 0;
}

/* The tensor that `value` is a cast of, or scales or shifts by a constant. NULL if there is none.
 */
static kiln_value *step_back(const kiln_value *value) {
    const kiln_node *node = value->producer;
    kiln_fn fn = kiln_fn_of(node);
    if (!kiln_computes_as_f32(value->type.dtype)) return NULL;
    if (fn == KILN_FN_CAST) {
        kiln_dtype from = node->inputs[0]->type.dtype;
        return kiln_computes_as_f32(from) || kiln_is_byte(from) || from == KILN_I32
                   ? node->inputs[0]
                   : NULL;
    }
    if (fn < KILN_FN_ADD || fn > KILN_FN_DIV) return NULL;
    if (varies_by_channel(node->inputs[1], node->inputs[0], fn == KILN_FN_DIV))
        return node->inputs[0];
    bool commutes = fn == KILN_FN_ADD || fn == KILN_FN_MUL;
    return commutes && varies_by_channel(node->inputs[0], node->inputs[1], false) ? node->inputs[1]
                                                                                  : NULL;
}

kiln_value *kiln_dequantised_bytes(const kiln_value *value) {
    kiln_value *source = step_back(value);
    for (int i = 0; source && i < LONGEST_CHAIN; i++, source = step_back(source)) {
        if (kiln_is_byte(source->type.dtype)) return source;
    }
    return NULL;
}

typedef struct collector {
    const kiln_algebra *a;
    kiln_linear form;
    int spare_terms;
} collector;

static bool is_plain_sum(const kiln_value *value) {
    const kiln_node *node = kiln_producer_if_fn(value, KILN_FN_ADD);
    return node && kiln_computes_as_f32(value->type.dtype) &&
           kiln_type_same_shape(&node->inputs[0]->type, &node->inputs[1]->type);
}

static void collect(collector *c, kiln_value *value, kiln_channels factor) {
    while (value->use_count <= 1 || kiln_dequantised_bytes(value)) {
        const kiln_node *node = value->producer;
        kiln_value *source = step_back(value);
        kiln_fn fn = kiln_fn_of(node);
        if (!source && (!c->spare_terms || !is_plain_sum(value))) break;
        if (!source) {
            c->spare_terms--;
            collect(c, node->inputs[0], factor);
            source = node->inputs[1];
        } else if (fn != KILN_FN_CAST) {
            kiln_channels numbers = read_channels(c->a, kiln_other_operand(node, source));
            if (fn == KILN_FN_MUL || fn == KILN_FN_DIV) {
                factor = kiln_channels_apply(c->a, fn, factor, numbers);
            } else {
                numbers = kiln_channels_apply(c->a, KILN_FN_MUL, numbers, factor);
                c->form.shift = kiln_channels_apply(c->a, fn, c->form.shift, numbers);
            }
        }
        value = source;
    }
    /* A layer's sums go first. */
    int place = c->form.count++;
    for (; place && value->type.dtype == KILN_I32; place--) {
        c->form.terms[place] = c->form.terms[place - 1];
        c->form.factors[place] = c->form.factors[place - 1];
    }
    c->form.terms[place] = value;
    c->form.factors[place] = factor;
}

kiln_linear kiln_linear_of(const kiln_algebra *a, kiln_value *value, kiln_channels factor,
                           kiln_channels shift) {
    collector c = {a, {.shift = shift}, KILN_MAX_LINEAR_TERMS - 1};
    collect(&c, value, factor);
    return c.form;
}

kiln_value *kiln_emit_linear(kiln_builder *b, const kiln_linear *form) {
    kiln_value *sum = NULL;
    for (int i = 0; i < form->count; i++) {
        kiln_value *term = kiln_emit_cast(b, form->terms[i], KILN_F32);
        if (!kiln_channels_are(form->factors[i], 1)) {
            term = kiln_emit_binary(b, KILN_FN_MUL, term, kiln_emit_channels(b, form->factors[i]));
        }
        if (i || !kiln_channels_are(form->shift, 0)) {
            term = i ? kiln_emit_binary(b, KILN_FN_ADD, sum, term)
                     : kiln_emit_binary(b, KILN_FN_ADD, term, kiln_emit_channels(b, form->shift));
        }
        sum = term;
    }
    return sum;
}

kiln_value *kiln_emit_saturated(kiln_builder *b, kiln_value *x, kiln_dtype to) {
    return KILN_EMIT(b, &kiln_op_elementwise, &((kiln_elementwise_attrs){KILN_FN_SATURATE, to}), x);
}
