/* RNN. */
#include <math.h>

#include "base/integer.h"
#include "ops/lanes.h"
#include "ops/rules.h"

enum { INPUT, RECURRENCE, BIAS, FIRST_H, FIRST_C, LENGTHS };

int kiln_rnn_gate_count(kiln_rnn_cell cell) {
    return cell == KILN_RNN_TANH ? 1 : cell == KILN_RNN_LSTM ? 4 : 3;
}

static kiln_error *infer_rnn(const kiln_inference *in) {
    const kiln_type *x = in->inputs[INPUT], *r = in->inputs[RECURRENCE];
    KILN_TRY(kiln_expect_float(x, "the input"));
    KILN_TRY(kiln_expect_float(r, "the recurrent weights"));
    KILN_TRY(kiln_expect_rank(x, 3, "the input"));
    KILN_TRY(kiln_expect_rank(r, 2, "the recurrent weights"));
    int gates = kiln_rnn_gate_count(((const kiln_rnn_attrs *)in->attrs)->cell);
    kiln_dim steps = x->dims[0], batch = x->dims[1], hidden = r->dims[1];
    kiln_dim width = kiln_dim_mul(hidden, kiln_dim_of(gates)), state[] = {batch, hidden};
    KILN_TRY(kiln_expect_dims(x, (kiln_dim[]){steps, batch, width}, 3, "the projected input"));
    KILN_TRY(kiln_expect_dims(r, (kiln_dim[]){width, hidden}, 2, "the recurrent weights"));
    KILN_TRY(kiln_expect_float(in->inputs[BIAS], "the bias"));
    KILN_TRY(kiln_expect_dims(in->inputs[BIAS], &width, 1, "the bias"));
    for (int i = FIRST_H; i <= FIRST_C; i++) {
        KILN_TRY(kiln_expect_dtype(in->inputs[i], x->dtype, "the initial state"));
        KILN_TRY(kiln_expect_dims(in->inputs[i], state, 2, "the initial state"));
    }
    KILN_TRY(kiln_expect_index(in->inputs[LENGTHS], "the lengths"));
    KILN_TRY(kiln_expect_dims(in->inputs[LENGTHS], &batch, 1, "the lengths"));
    in->outputs[0] = kiln_tensor_type(x->dtype, (kiln_dim[]){steps, batch, hidden}, 3);
    in->outputs[1] = in->outputs[2] = kiln_tensor_type(x->dtype, state, 2);
    return NULL;
}

/* One sample's state. */
typedef struct recurrence {
    const kiln_call *call;
    int64_t hidden;
    kiln_lane *h, *c, *x, *products; /* `x` and `products` have `hidden` lanes for each gate. */
} recurrence;

enum { MOST_GATES = 4, LANES_PER_UNIT = 2 + 2 * MOST_GATES };

static size_t rnn_scratch_size(const kiln_call *call) {
    return (size_t)call->inputs[RECURRENCE].shape.dims[1] * LANES_PER_UNIT * sizeof(kiln_lane);
}

static void multiply_state(const recurrence *r, const kiln_lane *state, int first_gate, int gates) {
    const kiln_view *weights = &r->call->inputs[RECURRENCE], *bias = &r->call->inputs[BIAS];
    int64_t first = first_gate * r->hidden, count = gates * r->hidden;
    for (int64_t i = first; i < first + count; i++) {
        r->products[i] = kiln_lanes_dot(state, weights, i * r->hidden, r->hidden);
    }
    if (!bias->dtype) return;
    kiln_lanes_add_scaled(r->products + first, (kiln_lane){.f = 1}, bias, first, count);
}

static double gate_input(const recurrence *r, int gate, int64_t unit) {
    return r->x[gate * r->hidden + unit].f + r->products[gate * r->hidden + unit].f;
}

static double gate_opening(const recurrence *r, int gate, int64_t unit) {
    return 1 / (1 + exp(-gate_input(r, gate, unit)));
}

static void step_tanh(const recurrence *r) {
    multiply_state(r, r->h, 0, 1);
    for (int64_t i = 0; i < r->hidden; i++) r->h[i].f = tanh(gate_input(r, 0, i));
}

static void step_lstm(const recurrence *r) {
    enum { IN, OUT, FORGET, CELL };
    multiply_state(r, r->h, 0, 4);
    for (int64_t i = 0; i < r->hidden; i++) {
        r->c[i].f = gate_opening(r, FORGET, i) * r->c[i].f +
                    gate_opening(r, IN, i) * tanh(gate_input(r, CELL, i));
        r->h[i].f = gate_opening(r, OUT, i) * tanh(r->c[i].f);
    }
}

static void step_gru(const recurrence *r, bool resets_after) {
    enum { UPDATE, RESET, CANDIDATE, SPARE };
    kiln_lane *reset_state = r->products + SPARE * r->hidden;
    multiply_state(r, r->h, 0, 2);
    for (int64_t i = 0; i < r->hidden; i++) {
        reset_state[i].f = resets_after ? r->h[i].f : r->h[i].f * gate_opening(r, RESET, i);
    }
    multiply_state(r, reset_state, CANDIDATE, 1);
    for (int64_t i = 0; i < r->hidden; i++) {
        if (resets_after) r->products[CANDIDATE * r->hidden + i].f *= gate_opening(r, RESET, i);
        double kept = gate_opening(r, UPDATE, i);
        r->h[i].f = kept * r->h[i].f + (1 - kept) * tanh(gate_input(r, CANDIDATE, i));
    }
}

static void run_sample(const recurrence *r, int64_t sample) {
    const kiln_rnn_attrs *attrs = r->call->attrs;
    const kiln_view *inputs = r->call->inputs, *outputs = r->call->outputs;
    const kiln_view *lengths = &inputs[LENGTHS];
    const int64_t *dims = inputs[INPUT].shape.dims;
    int64_t hidden = r->hidden, length = dims[0];
    if (lengths->dtype) {
        length =
            kiln_min(length, kiln_max(kiln_load_int(lengths->dtype, lengths->data, sample), 0));
    }
    kiln_lanes_start(KILN_REDUCE_SUM, KILN_F64, r->h, 2 * hidden);
    for (int64_t t = length; t < dims[0]; t++) {
        kiln_lanes_store(&outputs[0], (t * dims[1] + sample) * hidden, 1, hidden, r->h);
    }
    if (inputs[FIRST_H].dtype) kiln_lanes_load(&inputs[FIRST_H], sample * hidden, 1, hidden, r->h);
    if (inputs[FIRST_C].dtype && attrs->cell == KILN_RNN_LSTM) {
        kiln_lanes_load(&inputs[FIRST_C], sample * hidden, 1, hidden, r->c);
    }
    for (int64_t step = 0; step < length; step++) {
        int64_t row = (attrs->reverse ? length - 1 - step : step) * dims[1] + sample;
        kiln_lanes_load(&inputs[INPUT], row * dims[2], 1, dims[2], r->x);
        switch (attrs->cell) {
        case KILN_RNN_TANH: step_tanh(r); break;
        case KILN_RNN_LSTM: step_lstm(r); break;
        default: step_gru(r, attrs->cell == KILN_RNN_GRU_RESET_AFTER);
        }
        kiln_lanes_store(&outputs[0], row * hidden, 1, hidden, r->h);
    }
    kiln_lanes_store(&outputs[1], sample * hidden, 1, hidden, r->h);
    kiln_lanes_store(&outputs[2], sample * hidden, 1, hidden, r->c);
}

static kiln_error *run_rnn(const kiln_call *call) {
    recurrence r = {call, call->inputs[RECURRENCE].shape.dims[1], call->scratch};
    r.c = r.h + r.hidden;
    r.x = r.c + r.hidden;
    r.products = r.x + MOST_GATES * r.hidden;
    for (int64_t sample = 0; sample < call->inputs[INPUT].shape.dims[1]; sample++) {
        run_sample(&r, sample);
    }
    return NULL;
}

static const kiln_attr_field rnn_fields[] = {
    KILN_ATTR_IN(INT, kiln_rnn_attrs, cell, 0, KILN_RNN_GRU_RESET_AFTER),
    KILN_ATTR(BOOL, kiln_rnn_attrs, reverse),
};

const kiln_op_def kiln_op_rnn = {
    .id = KILN_OP_RNN,
    .name = "RNN",
    .inputs = {.min = 2, .max = 6},
    .output_count = 3,
    .attrs = KILN_ATTRS(kiln_rnn_attrs, rnn_fields),
    .infer = infer_rnn,
    .scratch_size = rnn_scratch_size,
    .reference = run_rnn,
};
