/* RNN, GRU and LSTM. The usual layers are the core operator; the others become a Loop. */
#include <strings.h>

#include "import/formulas.h"
#include "import/onnx/expansions.h"

enum { X, W, R, BIAS, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { TANH, SIGMOID, RELU, SOFTSIGN, SOFTPLUS, LEAKY, THRESHOLDED, ELU, AFFINE, SCALED, HARD };

typedef struct activation {
    const char *name;
    int parameter_count;
    float alpha, beta;
    int kind;
} activation;

static const activation activations[] = {
    {"Tanh"},
    {"Sigmoid"},
    {"Relu"},
    {"Softsign"},
    {"Softplus"},
    {"LeakyRelu", 1, 0.01F},
    {"ThresholdedRelu", 1, 1},
    {"Elu", 1, 1},
    {"Affine", 2, 1, 0},
    {"ScaledTanh", 2, 1, 1},
    {"HardSigmoid", 2, 0.2F, 0.5F},
};

/* One direction. The operands are those of kiln_op_rnn, and none is absent but the last two. */
typedef struct layer {
    kiln_rnn_attrs attrs;
    kiln_value *x, *r, *bias, *h, *c, *lengths, *peepholes;
    kiln_dim width;
    const activation *functions;
    float clip;
    bool couples_gates;
} layer;

static kiln_value *activate(kiln_builder *b, const activation *f, kiln_value *x) {
    switch (f->kind) {
    case TANH: return kiln_emit_unary(b, KILN_FN_TANH, x);
    case SIGMOID: return kiln_emit_unary(b, KILN_FN_SIGMOID, x);
    case RELU: return kiln_emit_unary(b, KILN_FN_RELU, x);
    case SOFTSIGN: return kiln_emit_softsign(b, x);
    case SOFTPLUS: return kiln_emit_unary(b, KILN_FN_SOFTPLUS, x);
    case LEAKY: return kiln_emit_with_scalar(b, KILN_FN_PRELU, x, f->alpha);
    case THRESHOLDED: return where(b, less(b, scalar_like(b, x, f->alpha), x), x, 0);
    case ELU: return kiln_emit_elu(b, x, f->alpha, 1);
    case SCALED:
        return scaled(b, kiln_emit_unary(b, KILN_FN_TANH, scaled(b, x, f->beta)), f->alpha);
    default: break;
    }
    kiln_value *line = add_scalar(b, scaled(b, x, f->alpha), f->beta);
    return f->kind == HARD ? kiln_emit_clamp(b, line, 0, 1) : line;
}

static kiln_value *gate(kiln_builder *b, const layer *l, int function, kiln_value *sum) {
    if (l->clip > 0) sum = kiln_emit_clamp(b, sum, -l->clip, l->clip);
    return activate(b, &l->functions[function], sum);
}

/* Gate `index`'s share of the recurrence. */
static kiln_value *recur(kiln_builder *b, const layer *l, int index, kiln_value *h) {
    kiln_value *weights = TRANSPOSE(b, chunk(b, l->r, 0, index, l->width), 1, 0);
    kiln_value *product = kiln_emit_matmul(b, h, weights);
    return add(b, product, chunk(b, l->bias, 0, index, l->width));
}

static kiln_value *gate_sum(kiln_builder *b, const layer *l, int index, kiln_value *x,
                            kiln_value *h) {
    kiln_value *share = chunk(b, x, 1, index, l->width);
    return add(b, share, recur(b, l, index, h));
}

static kiln_value *complement(kiln_builder *b, kiln_value *x) {
    return sub(b, scalar_like(b, x, 1), x);
}

static kiln_value *gru_cell(kiln_builder *b, const layer *l, kiln_value *x, kiln_value *h) {
    kiln_value *update = gate(b, l, 0, gate_sum(b, l, 0, x, h));
    kiln_value *reset = gate(b, l, 0, gate_sum(b, l, 1, x, h));
    kiln_value *memory = l->attrs.cell == KILN_RNN_GRU ? recur(b, l, 2, mul(b, reset, h))
                                                       : mul(b, reset, recur(b, l, 2, h));
    kiln_value *candidate = gate(b, l, 1, add(b, chunk(b, x, 1, 2, l->width), memory));
    return add(b, candidate, mul(b, update, sub(b, h, candidate)));
}

static kiln_value *lstm_gate(kiln_builder *b, const layer *l, int index, kiln_value *x,
                             kiln_value *h, kiln_value *c) {
    kiln_value *sum = gate_sum(b, l, index, x, h);
    if (l->peepholes) sum = add(b, sum, mul(b, c, chunk(b, l->peepholes, 0, index, l->width)));
    return gate(b, l, 0, sum);
}

/* Updates *c and returns the new h. */
static kiln_value *lstm_cell(kiln_builder *b, const layer *l, kiln_value *x, kiln_value *h,
                             kiln_value **c) {
    kiln_value *admit = lstm_gate(b, l, 0, x, h, *c);
    kiln_value *keep = l->couples_gates ? complement(b, admit) : lstm_gate(b, l, 2, x, h, *c);
    kiln_value *fresh = mul(b, admit, gate(b, l, 1, gate_sum(b, l, 3, x, h)));
    *c = add(b, mul(b, keep, *c), fresh);
    kiln_value *show = lstm_gate(b, l, 1, x, h, *c);
    return mul(b, show, activate(b, &l->functions[2], *c));
}

/* The time step that an iteration works on; also the iteration that gave a time step. */
static kiln_value *time_of(kiln_builder *b, const layer *l, kiln_value *iteration) {
    kiln_dim last = kiln_dim_sub(dim_at(l->x, 0), kiln_dim_of(1));
    return l->attrs.reverse ? sub(b, kiln_emit_dim(b, last), iteration) : iteration;
}

/* Takes (iteration, h, c) and gives h, c and y. */
static kiln_error *step(kiln_builder *b, void *user, kiln_value *const *params,
                        kiln_value **out_results) {
    const layer *l = user;
    kiln_value *time = time_of(b, l, params[0]), *h = params[1], *c = params[2];
    kiln_value *x = kiln_emit_gather(b, l->x, time, 0);
    h = l->attrs.cell == KILN_RNN_TANH   ? gate(b, l, 0, gate_sum(b, l, 0, x, h))
        : l->attrs.cell == KILN_RNN_LSTM ? lstm_cell(b, l, x, h, &c)
                                         : gru_cell(b, l, x, h);
    out_results[1] = out_results[3] = h;
    out_results[2] = c;
    if (!l->lengths) return NULL;
    kiln_value *is_live = less(b, time, along_axis(b, as_int64(b, l->lengths), 0, 2));
    out_results[1] = kiln_emit_select(b, is_live, h, params[1]);
    out_results[2] = kiln_emit_select(b, is_live, c, params[2]);
    out_results[3] = where(b, is_live, h, 0);
    return NULL;
}

static int function_count(int cell) {
    return cell == KILN_RNN_TANH ? 1 : cell == KILN_RNN_LSTM ? 3 : 2;
}

static int usual_function(int cell, int index) {
    return cell != KILN_RNN_TANH && index == 0 ? SIGMOID : TANH;
}

static bool is_usual(const layer *l) {
    for (int i = 0; i < function_count(l->attrs.cell); i++) {
        if (l->functions[i].kind != usual_function(l->attrs.cell, i)) return false;
    }
    return !l->peepholes && l->clip <= 0 && !l->couples_gates;
}

/* Gives y, h and c. */
static void emit_layer(const kiln_onnx_call *c, layer *l, kiln_value **out_values) {
    kiln_builder *b = c->b;
    if (is_usual(l)) {
        kiln_value *operands[] = {l->x, l->r, l->bias, l->h, l->c, l->lengths};
        kiln_emit_node(b, &kiln_op_rnn, &l->attrs, operands, 6, out_values);
        return;
    }
    kiln_dim steps = dim_at(l->x, 0), batch = dim_at(l->x, 1);
    kiln_value *zeroes = EXPAND(b, scalar_like(b, l->x, 0), batch, l->width);
    kiln_value *initial[] = {l->h ? l->h : zeroes, l->c ? l->c : zeroes};
    if (!l->bias) l->bias = EXPAND(b, scalar_like(b, l->x, 0), dim_at(l->r, 0));
    kiln_onnx_fold fold = {kiln_emit_dim(b, steps), NULL, initial, 2, 1, step, l};
    kiln_value **results = kiln_onnx_emit_fold(c, &fold);
    for (int i = 0; i < 3; i++) out_values[i] = results ? results[(i + 2) % 3] : failed(c);
    out_values[0] = RESHAPE(b, out_values[0], steps, batch, l->width);
    if (l->attrs.reverse) {
        out_values[0] = kiln_emit_gather(b, out_values[0], time_of(b, l, iota(b, steps)), 0);
    }
}

/* The lists of alphas and betas have entries only for the functions that take one. */
static void read_activations(const kiln_onnx_call *c, int count, activation *out) {
    const kiln_onnx_attribute *names = kiln_onnx_attr(c, "activations", KILN_ONNX_STRINGS);
    const kiln_onnx_attribute *alphas = kiln_onnx_attr(c, "activation_alpha", KILN_ONNX_FLOATS);
    const kiln_onnx_attribute *betas = kiln_onnx_attr(c, "activation_beta", KILN_ONNX_FLOATS);
    size_t next_alpha = 0, next_beta = 0;
    for (int i = 0; i < count; i++) {
        int kind = usual_function(c->variant, i % function_count(c->variant));
        if (names && (size_t)i < names->strings.count) {
            const char *name = names->strings.at[i];
            for (kind = HARD; strcasecmp(activations[kind].name, name) != 0; kind--) {
                if (kind > 0) continue;
                KILN_ONNX_INVALID(c, "ONNX has no activation '%s'", name);
                break;
            }
        }
        out[i] = activations[kind];
        out[i].kind = kind;
        if (out[i].parameter_count > 0 && alphas && next_alpha < alphas->floats.count) {
            out[i].alpha = alphas->floats.at[next_alpha++];
        }
        if (out[i].parameter_count > 1 && betas && next_beta < betas->floats.count) {
            out[i].beta = betas->floats.at[next_beta++];
        }
    }
}

/* One direction's part of an input; NULL if the input is absent. */
static kiln_value *part_of(const kiln_onnx_call *c, int index, int axis, int direction) {
    return input(c, index) ? element(c->b, input(c, index), axis, direction) : NULL;
}

static layer read_layer(const kiln_onnx_call *c, int direction, bool is_batch_first) {
    kiln_builder *b = c->b;
    layer l = {.attrs = {(kiln_rnn_cell)c->variant},
               .r = part_of(c, R, 0, direction),
               .lengths = input(c, LENGTHS),
               .width = dim_at(input(c, R), 2),
               .clip = kiln_onnx_float(c, "clip", 0),
               .couples_gates = kiln_onnx_int(c, "input_forget", 0)};
    if (c->variant == KILN_RNN_GRU && kiln_onnx_int(c, "linear_before_reset", 0)) {
        l.attrs.cell = KILN_RNN_GRU_RESET_AFTER;
    }
    l.h = part_of(c, INITIAL_H, is_batch_first, direction);
    l.c = part_of(c, INITIAL_C, is_batch_first, direction);
    l.peepholes = part_of(c, PEEPHOLES, 0, direction);
    kiln_value *x = is_batch_first ? TRANSPOSE(b, input(c, X), 1, 0, 2) : input(c, X);
    l.x = kiln_emit_matmul(b, x, TRANSPOSE(b, part_of(c, W, 0, direction), 1, 0));
    kiln_value *biases = part_of(c, BIAS, 0, direction);
    if (biases) {
        l.x = add(b, l.x, chunk(b, biases, 0, 0, dim_at(l.r, 0)));
        l.bias = chunk(b, biases, 0, 1, dim_at(l.r, 0));
    }
    return l;
}

static kiln_value *import_recurrent(kiln_onnx_call *c) {
    enum { FORWARD, REVERSE, BOTH };
    for (int i = X; i <= R; i++) {
        if (!kiln_onnx_check_rank(c, i, 3, 3)) return failed(c);
    }
    kiln_builder *b = c->b;
    int way = KILN_ONNX_CHOICE(c, "direction", "forward", "reverse", "bidirectional");
    int directions = way == BOTH ? 2 : 1, per_direction = function_count(c->variant);
    bool is_batch_first = kiln_onnx_int(c, "layout", 0);
    activation functions[6] = {{0}};
    read_activations(c, directions * per_direction, functions);
    kiln_value *parts[3][2];
    for (int direction = 0; direction < directions; direction++) {
        layer l = read_layer(c, direction, is_batch_first);
        l.attrs.reverse = way == REVERSE || direction == 1;
        l.functions = direction ? functions + per_direction : functions;
        kiln_value *results[3];
        emit_layer(c, &l, results);
        for (int i = 0; i < 3; i++)
            parts[i][direction] = kiln_emit_unsqueeze(b, results[i], i == 0);
    }
    for (int i = 0; i < 3; i++) {
        if (!is_wanted(c, i)) continue;
        kiln_value *joined = kiln_emit_concat(b, parts[i], directions, i == 0);
        c->outputs[i] = is_batch_first ? kiln_emit_move_axis(b, joined, -2, 0) : joined;
    }
    return c->outputs[0];
}

const kiln_onnx_rule kiln_onnx_recurrent_rules[] = {
    {"GRU", import_recurrent, 3, KILN_RNN_GRU},
    {"LSTM", import_recurrent, 3, KILN_RNN_LSTM},
    {"RNN", import_recurrent, 3, KILN_RNN_TANH},
    {0},
};
