#include "ir/verify.h"

#include <stdlib.h>

#include "ir/infer.h"

typedef struct value_state {
    const kiln_value *value;
    size_t uses_seen;
    bool is_visible;
} value_state;

static kiln_error *fault(const char *what) {
    return kiln_errorf(KILN_INTERNAL_ERROR, "%s", what);
}

static void set_visible(value_state *states, kiln_value *const *values, size_t count, bool is) {
    for (size_t i = 0; i < count; i++) {
        states[values[i]->id].value = values[i];
        states[values[i]->id].is_visible = is;
    }
}

static kiln_error *verify_region(const kiln_region *region, value_state *states);

static kiln_error *verify_node(const kiln_region *region, const kiln_node *node,
                               value_state *states) {
    if (node->parent != region) return fault("it is linked into the wrong region");
    if ((node->op == &kiln_op_yield) != (node == region->last)) {
        return fault("a region must end with its only Yield");
    }
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (!input) continue;
        if (input->weight && (input->weight->graph != region->graph || !input->weight->data)) {
            return fault("it uses a weight that was released, or is another graph's");
        }
        if (!input->weight &&
            (input->id >= region->graph->value_count || !states[input->id].is_visible)) {
            return fault("it uses a value that is not defined before it");
        }
        states[input->id].value = input;
        states[input->id].uses_seen++;
    }
    for (int i = 0; i < node->region_count; i++) {
        const kiln_region *inner = node->regions[i];
        if (inner->owner != node || inner->parent != region)
            return fault("a region is not its own");
        KILN_TRY(verify_region(inner, states));
    }
    set_visible(states, node->outputs, (size_t)node->output_count, true);
    return NULL;
}

static kiln_error *verify_region(const kiln_region *region, value_state *states) {
    if (!region->last) return fault("a region is empty");
    set_visible(states, region->params.at, region->params.count, true);
    KILN_EACH_NODE (node, region) {
        kiln_error *error = verify_node(region, node, states);
        if (error) return kiln_error_at_node(error, node);
    }
    set_visible(states, region->params.at, region->params.count, false);
    KILN_EACH_NODE (node, region)
        set_visible(states, node->outputs, (size_t)node->output_count, false);
    return NULL;
}

kiln_error *kiln_graph_verify(const kiln_graph *graph) {
    value_state *states = calloc(graph->value_count, sizeof *states);
    if (!states) return kiln_out_of_memory();
    kiln_error *error = verify_region(graph->main, states);
    for (uint32_t id = 0; id < graph->value_count && !error; id++) {
        if (states[id].value && states[id].value->use_count != states[id].uses_seen) {
            error = fault("a value is used by a node that is not in the graph");
        }
    }
    free(states);
    return error;
}
