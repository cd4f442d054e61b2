/* TensorFlow's fused recurrent cells, spelled out as their unfused forms are. */
#include "import/tf/rules/rules.h"

/* An LSTM's operands, and its results in the order of the node's outputs. */
enum {
    X,
    CELL_BEFORE,
    HIDDEN_BEFORE,
    WEIGHTS,
    INPUT_PEEPHOLE,
    FORGET_PEEPHOLE,
    OUTPUT_PEEPHOLE,
    BIAS,
    LSTM_INPUTS
};
enum { INPUT_GATE, CELL, FORGET_GATE, OUTPUT_GATE, CANDIDATE, SQUASHED_CELL, HIDDEN, LSTM_OUTPUTS };

/* The variants of the LSTM rules. */
enum { CELL_V1, BLOCK_V1, BLOCK_V2 };

static kiln_value *dense(kiln_tf_call *c, kiln_value *x, kiln_value *state, kiln_value *weights,
                         kiln_value *bias) {
    kiln_value *both = kiln_emit_concat(c->b, (kiln_value *[]){x, state}, 2, 1);
    return BINARY(ADD, kiln_emit_matmul(c->b, both, weights), bias);
}

static kiln_value *gate(kiln_tf_call *c, kiln_value *gates, int index, int count) {
    kiln_dim size = kiln_dim_floor_div(gates->type.dims[1], kiln_dim_of(count));
    kiln_dim start = kiln_dim_mul(size, kiln_dim_of(index));
    return kiln_emit_slice(c->b, gates, 1, start, kiln_dim_add(start, size));
}

static kiln_value *open_gate(kiln_tf_call *c, kiln_value *sum, kiln_value *cell,
                             kiln_value *peephole) {
    if (int_attr(c, "use_peephole", 0)) sum = BINARY(ADD, sum, BINARY(MUL, cell, peephole));
    return UNARY(SIGMOID, sum);
}

static void lstm_step(kiln_tf_call *c, kiln_value *const *in, kiln_value **out) {
    bool is_v2 = c->variant == BLOCK_V2;
    float clip = float_attr(c, "cell_clip", is_v2 ? 0 : 3),
          forget_bias = float_attr(c, "forget_bias", is_v2 ? 0 : 1);
    kiln_value *gates = dense(c, in[X], in[HIDDEN_BEFORE], in[WEIGHTS], in[BIAS]);
    kiln_value *forget = WITH_SCALAR(ADD, gate(c, gates, is_v2 ? 1 : 2, 4), forget_bias);
    out[INPUT_GATE] = open_gate(c, gate(c, gates, 0, 4), in[CELL_BEFORE], in[INPUT_PEEPHOLE]);
    out[FORGET_GATE] = open_gate(c, forget, in[CELL_BEFORE], in[FORGET_PEEPHOLE]);
    out[CANDIDATE] = UNARY(TANH, gate(c, gates, is_v2 ? 2 : 1, 4));
    out[CELL] = BINARY(ADD, BINARY(MUL, out[CANDIDATE], out[INPUT_GATE]),
                       BINARY(MUL, in[CELL_BEFORE], out[FORGET_GATE]));
    if (clip > 0) out[CELL] = kiln_emit_clamp(c->b, out[CELL], -clip, clip);
    out[OUTPUT_GATE] = open_gate(c, gate(c, gates, 3, 4), out[CELL], in[OUTPUT_PEEPHOLE]);
    out[SQUASHED_CELL] = UNARY(TANH, out[CELL]);
    out[HIDDEN] = BINARY(MUL, out[SQUASHED_CELL], out[OUTPUT_GATE]);
}

static kiln_value *lstm_cell(kiln_tf_call *c) {
    if (!kiln_tf_reserve_outputs(c, LSTM_OUTPUTS)) return NULL;
    lstm_step(c, c->in, c->out);
    return c->out[0];
}

/* The loop carries the cell, the hidden state, and a list for each output that has a reader. */
typedef struct block_lstm_loop {
    kiln_tf_call *call;
    int outputs[LSTM_OUTPUTS], count;
} block_lstm_loop;

static kiln_error *block_lstm_body(kiln_builder *b, void *user, kiln_value *const *params,
                                   kiln_value **out_results) {
    const block_lstm_loop *loop = user;
    kiln_value *in[LSTM_INPUTS], *out[LSTM_OUTPUTS];
    for (int i = 0; i < LSTM_INPUTS; i++) in[i] = loop->call->in[1 + i];
    in[X] = kiln_emit_gather(b, in[X], params[0], 0);
    in[CELL_BEFORE] = params[1];
    in[HIDDEN_BEFORE] = params[2];
    lstm_step(loop->call, in, out);
    out_results[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    out_results[1] = out[CELL];
    out_results[2] = out[HIDDEN];
    for (int i = 0; i < loop->count; i++) {
        out_results[3 + i] =
            KILN_EMIT(b, &kiln_op_list_set, NULL, params[3 + i], params[0], out[loop->outputs[i]]);
    }
    return NULL;
}

static bool has_reader(const kiln_tf_node *node, int index) {
    for (size_t i = 0; i < node->users.count; i++) {
        const kiln_tf_tensors *inputs = &node->users.at[i]->inputs;
        for (size_t k = 0; node->users.at[i]->is.is_reached && k < inputs->count; k++) {
            if (inputs->at[k].node == node && inputs->at[k].index == index) return true;
        }
    }
    return false;
}

/* (steps, then a cell's operands with time in front of x). Later steps give zeroes. */
static kiln_value *block_lstm(kiln_tf_call *c) {
    kiln_value *x = c->in[1 + X], *state = c->in[1 + HIDDEN_BEFORE];
    if (!kiln_tf_has_rank(c, x, 3, 3) || !kiln_tf_has_rank(c, state, 2, 2) ||
        !kiln_tf_reserve_outputs(c, LSTM_OUTPUTS))
        return NULL;
    kiln_value *carried[2 + LSTM_OUTPUTS] = {c->in[1 + CELL_BEFORE], state},
                            *results[2 + LSTM_OUTPUTS];
    kiln_value *zeroes = kiln_tf_filled(c, x->type.dtype, 0, state->type.dims, 2);
    block_lstm_loop loop = {c};
    for (int i = 0; i < LSTM_OUTPUTS; i++) {
        if (i != HIDDEN && !has_reader(c->node, i)) continue;
        carried[2 + loop.count] =
            KILN_EMIT(c->b, &kiln_op_list_new, &(kiln_list_new_attrs){x->type.dtype},
                      kiln_emit_dim(c->b, x->type.dims[0]), zeroes);
        loop.outputs[loop.count++] = i;
    }
    kiln_emit_loop(c->b, kiln_tf_index(c, c->in[0]), NULL, carried, 2 + loop.count, block_lstm_body,
                   &loop, results);
    for (int i = 0; i < loop.count; i++) {
        kiln_value *stacked = KILN_EMIT(c->b, &kiln_op_list_stack, NULL, results[2 + i]);
        c->out[loop.outputs[i]] = kiln_emit_reshape(
            c->b, stacked, DIMS(x->type.dims[0], state->type.dims[0], state->type.dims[1]));
    }
    return c->out[0];
}

/* (x, state, gate weights, candidate weights, gate bias, candidate bias) */
static kiln_value *gru_cell(kiln_tf_call *c) {
    if (!kiln_tf_reserve_outputs(c, 4)) return NULL;
    kiln_value *x = c->in[0], *state = c->in[1],
               *gates = UNARY(SIGMOID, dense(c, x, state, c->in[2], c->in[4]));
    kiln_value *reset = gate(c, gates, 0, 2), *update = c->out[1] = gate(c, gates, 1, 2);
    kiln_value *candidate = c->out[2] =
        UNARY(TANH, dense(c, x, BINARY(MUL, reset, state), c->in[3], c->in[5]));
    kiln_value *rest = BINARY(SUB, scalar_like(c, update, 1), update);
    c->out[3] = BINARY(ADD, BINARY(MUL, update, state), BINARY(MUL, rest, candidate));
    return reset;
}

#define LSTM_OUTPUT_NAMES "i cs f o ci co h"

const kiln_tf_rule kiln_tf_recurrent_rules[] = {
    {"LSTMBlockCell", LSTM_INPUTS, lstm_cell, CELL_V1, LSTM_OUTPUT_NAMES},
    {"BlockLSTM", 1 + LSTM_INPUTS, block_lstm, BLOCK_V1, LSTM_OUTPUT_NAMES},
    {"BlockLSTMV2", 1 + LSTM_INPUTS, block_lstm, BLOCK_V2, LSTM_OUTPUT_NAMES},
    {"GRUBlockCell", 6, gru_cell, .outputs = "r u c h"},
    {NULL},
};
