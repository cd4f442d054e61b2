/* The order of the rewrites to bytes. */
#include "passes/int8/int8.h"

#include "passes/int8/rules.h"

static bool reads_codes(const kiln_node *layer) {
    enum { FARTHEST_MOVE = 8 };
    kiln_value *x = layer->inputs[0], *zero;
    for (int i = 0; i < FARTHEST_MOVE && kiln_moved_input_count(x->producer); i++)
        x = x->producer->inputs[0];
    const kiln_value *codes = kiln_dequantised_bytes(x);
    /* Pictures come as bytes too. */
    return codes ? kiln_value_before_reordering((kiln_value *)codes)->producer != NULL
                 : kiln_centred_bytes(x, &zero) != NULL;
}

bool kiln_is_quantised(const kiln_graph *graph) {
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        if (kiln_suits_bytes(node, false) && reads_codes(node) &&
            kiln_weights_look_quantised(node->inputs[1])) {
            return true;
        }
    }
    return false;
}

static kiln_error *sweep(kiln_graph *graph, kiln_int8_state *state, const kiln_rule *const *rules) {
    size_t count = 0;
    while (rules[count]) count++;
    state->first_new_id = graph->node_count;
    return kiln_rewrite(graph, rules, count, state, NULL);
}

kiln_error *kiln_multiply_bytes(kiln_graph *graph, const kiln_precisions *precisions, bool is_gpu) {
    static const kiln_rule *const sweeps[][7] = {
        {&kiln_rule_recognise_saturation},
        {&kiln_rule_move_bytes, &kiln_rule_move_centred_bytes, &kiln_rule_multiply_bytes,
         &kiln_rule_multiply_centred_bytes, &kiln_rule_store_table_as_bytes,
         &kiln_rule_store_weights_as_bytes},
        {&kiln_rule_requantise},
        {&kiln_rule_dequantise_in_place},
    };
    kiln_int8_state state = {precisions, is_gpu, kiln_is_quantised(graph)};
    if (!state.was_quantised && !kiln_asks_for(precisions, KILN_PRECISION_INT8)) return NULL;
    kiln_error *error = NULL;
    if (!state.was_quantised) error = kiln_insert_quantisation(graph, &state);
    for (size_t i = 0; i < KILN_COUNT_OF(sweeps) && !error; i++)
        error = sweep(graph, &state, sweeps[i]);
    kiln_arena_free(&state.arena);
    return error;
}
