/* LinearAttention, as a Loop over the tokens. */
#include "import/onnx/expansions.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };

/* Each is float32 [B, T, state heads, n]; the last two may be NULL. For `q`, n covers all the
 * queries that read one state head. */
typedef struct recurrence {
    kiln_value *q, *k, *v, *decay, *beta;
    bool collects_states;
} recurrence;

/* Takes (token, state[B, H, K, V]) and gives the state, the outputs and perhaps the state again. */
static kiln_error *step(kiln_builder *b, void *user, kiln_value *const *params,
                        kiln_value **out_results) {
    const recurrence *r = user;
    kiln_value *token = params[0], *state = params[1];
    kiln_value *key = kiln_emit_gather(b, r->k, token, 1);
    kiln_value *update = kiln_emit_unsqueeze(b, kiln_emit_gather(b, r->v, token, 1), 2);
    if (r->decay) {
        kiln_value *decay = kiln_emit_unsqueeze(b, kiln_emit_gather(b, r->decay, token, 1), 3);
        state = mul(b, state, kiln_emit_unary(b, KILN_FN_EXP, decay));
    }
    if (r->beta) {
        update = sub(b, update, kiln_emit_matmul(b, kiln_emit_unsqueeze(b, key, 2), state));
        update = mul(b, update, kiln_emit_unsqueeze(b, kiln_emit_gather(b, r->beta, token, 1), 3));
    }
    state = add(b, state, mul(b, kiln_emit_unsqueeze(b, key, 3), update));
    kiln_value *q = kiln_emit_gather(b, r->q, token, 1);
    kiln_dim size = dim_at(key, 2);
    q = RESHAPE(b, q, dim_at(q, 0), dim_at(q, 1), kiln_dim_floor_div(dim_at(q, 2), size), size);
    out_results[1] = state;
    out_results[2] = kiln_emit_matmul(b, q, state);
    if (r->collects_states) out_results[3] = state;
    return NULL;
}

static kiln_value *heads_of(const kiln_onnx_call *c, int index, int64_t heads) {
    if (!input(c, index) || !kiln_onnx_check_rank(c, index, 3, 3)) return NULL;
    if (index == BETA && kiln_dim_is(dim_at(input(c, index), 2), 1)) heads = 1;
    return kiln_onnx_split_heads(c->b, as_float32(c->b, input(c, index)), heads);
}

static kiln_value *import_linear_attention(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    int32_t key_heads = kiln_onnx_positive(c, "kv_num_heads", 0);
    int32_t state_heads =
        kiln_onnx_int(c, "v_num_heads", 0) ? kiln_onnx_positive(c, "v_num_heads", 0) : key_heads;
    recurrence r = {.collects_states = is_wanted(c, 2)};
    r.q = heads_of(c, QUERY, key_heads);
    r.k = heads_of(c, KEY, key_heads);
    r.v = heads_of(c, VALUE, state_heads);
    r.decay = heads_of(c, DECAY, state_heads);
    r.beta = heads_of(c, BETA, state_heads);
    if (b->error) return failed(c);
    kiln_dim heads = kiln_dim_of(state_heads), batch = dim_at(r.k, 0), tokens = dim_at(r.k, 1);
    kiln_dim key_size = dim_at(r.k, 3), value_size = dim_at(r.v, 3);
    r.q = kiln_onnx_repeat_heads(b, r.q, heads);
    r.k = kiln_onnx_repeat_heads(b, r.k, heads);
    kiln_value *past = input(c, PAST_STATE);
    kiln_value *initial =
        past ? as_float32(b, past)
             : EXPAND(b, scalar_like(b, r.k, 0), batch, heads, key_size, value_size);
    kiln_onnx_fold fold = {kiln_emit_dim(b, tokens), NULL, &initial, 1,
                           1 + r.collects_states,    step, &r};
    kiln_value **results = kiln_onnx_emit_fold(c, &fold);
    if (!results) return failed(c);

    const kiln_value *state_like = past ? past : input(c, QUERY);
    set_output(c, 1, cast_like(b, results[0], state_like));
    if (r.collects_states) {
        set_output(c, 2, cast_like(b, kiln_emit_move_axis(b, results[2], 0, 1), state_like));
    }
    kiln_value *y = kiln_emit_move_axis(b, results[1], 0, 1);
    y = RESHAPE(b, y, batch, tokens, dims_between(y, 2, 5));
    float scale = kiln_onnx_float(c, "scale", 0);
    y = scale != 0
            ? scaled(b, y, scale)
            : mul(b, y,
                  kiln_emit_unary(b, KILN_FN_RSQRT, as_float32(b, kiln_emit_dim(b, key_size))));
    return cast_like(b, y, input(c, QUERY));
}

const kiln_onnx_rule kiln_onnx_linear_attention_rules[] = {
    {"LinearAttention", import_linear_attention, 3},
    {0},
};
