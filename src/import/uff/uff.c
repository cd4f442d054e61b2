/* The walk over a UFF graph, from its outputs. */
#include "import/uff/uff.h"

#include <string.h>

#include "import/custom/custom.h"
#include "import/foreign.h"
#include "import/onnx/onnx.h"
#include "import/uff/writer.h"

typedef struct translation {
    kiln_uff_model model;
    kiln_uff_writer writer;
    kiln_import_request *request;
    const kiln_uff_input *registered;
    size_t registered_count;
    kiln_uff_nodes roots, order;
} translation;

static bool is_input(const kiln_uff_node *node) {
    return !strcmp(node->op, "Input");
}

static kiln_uff_rule_fn *rule_of(const kiln_uff_node *node) {
    const kiln_uff_rule *const tables[] = {kiln_uff_layer_rules, kiln_uff_tensor_rules};
    for (size_t i = 0; i < KILN_COUNT_OF(tables); i++) {
        for (const kiln_uff_rule *rule = tables[i]; rule->op; rule++) {
            if (!strcmp(rule->op, node->op)) return rule->write;
        }
    }
    return *node->op == '_' && kiln_custom_exists(node->op + 1) ? kiln_uff_write_plugin : NULL;
}

static kiln_error *add_root(translation *t, const char *name, bool may_mark) {
    kiln_uff_node *node;
    KILN_TRY(kiln_uff_find_output(&t->model, name, &node));
    if (may_mark && !strcmp(node->op, "MarkOutput")) {
        for (size_t i = 0; i < node->inputs.count; i++)
            KILN_TRY(add_root(t, node->inputs.at[i], false));
        return NULL;
    }
    for (size_t i = 0; i < t->roots.count; i++) {
        if (t->roots.at[i] == node) return NULL;
    }
    KILN_TRY_PUSH(&t->model.arena, &t->roots, node);
    return NULL;
}

static kiln_error *find_roots(translation *t) {
    kiln_strings wanted = t->request->outputs;
    for (size_t i = 0; i < wanted.count; i++) KILN_TRY(add_root(t, wanted.at[i], true));
    for (size_t i = 0; !wanted.count && i < t->model.nodes.count; i++) {
        const kiln_uff_node *node = t->model.nodes.at[i];
        if (!strcmp(node->op, "MarkOutput")) KILN_TRY(add_root(t, node->id, true));
    }
    if (t->roots.count) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "the file marks no output; name one with --output");
}

/* Adds to `order` what `root` needs, producers first. */
static kiln_error *list_from(translation *t, kiln_uff_node *root) {
    kiln_arena *arena = &t->model.arena;
    kiln_uff_nodes stack = {0};
    if (!root->is_listed) KILN_TRY_PUSH(arena, &stack, root);
    while (stack.count) {
        kiln_uff_node *node = stack.at[stack.count - 1];
        if (node->visits >= node->inputs.count || is_input(node)) {
            node->is_listed = true;
            stack.count--;
            KILN_TRY_PUSH(arena, &t->order, node);
            KILN_TRY(
                kiln_import_tally(t->request, node->op, node->id, is_input(node) || rule_of(node)));
            continue;
        }
        const char *name = node->inputs.at[node->visits++];
        kiln_uff_node *input = kiln_uff_find(&t->model, name);
        if (!input || (input->visits && !input->is_listed)) {
            return kiln_errorf(KILN_INVALID_MODEL, "node '%s' reads '%s', which %s", node->id, name,
                               input ? "depends on it" : "is not in the file");
        }
        if (!input->is_listed) KILN_TRY_PUSH(arena, &stack, input);
    }
    return NULL;
}

static kiln_error *check_registered(const translation *t, const kiln_tensor *ports, size_t count) {
    kiln_strings names = kiln_network_inputs(t->writer.network);
    for (size_t k = 0; k < t->registered_count; k++) {
        size_t i = 0;
        while (i < count && strcmp(ports[i].name, t->registered[k].name) != 0) i++;
        if (i == count) return kiln_unknown_name("input", t->registered[k].name, names.at, count);
    }
    return NULL;
}

/* They keep the order in which they were registered. */
static kiln_error *write_inputs(translation *t) {
    kiln_uff_writer *w = &t->writer;
    KILN_VEC(kiln_tensor) ports = {0};
    for (size_t turn = 0; turn <= t->registered_count; turn++) {
        const kiln_uff_input *given = turn < t->registered_count ? &t->registered[turn] : NULL;
        for (size_t i = 0; i < t->order.count; i++) {
            w->node = t->order.at[i];
            if (!is_input(w->node) || w->node->outputs.count) continue;
            if (given && strcmp(given->name, w->node->id) != 0) continue;
            const kiln_shape_request *hint = NULL;
            for (size_t k = 0; k < t->request->shapes.count; k++) {
                if (!strcmp(t->request->shapes.at[k].name, w->node->id))
                    hint = &t->request->shapes.at[k];
            }
            kiln_tensor port = {0};
            const char *value = kiln_uff_write_input(w, given, hint, &port);
            KILN_TRY_NOTE(w->error, "input '%s'", w->node->id);
            w->node->outputs =
                (kiln_strings){kiln_arena_copy(&t->model.arena, &value, sizeof value), 1};
            if (!w->node->outputs.at) return kiln_out_of_memory();
            KILN_TRY_PUSH(&t->model.arena, &ports, port);
        }
    }
    KILN_TRY(kiln_network_set_inputs(w->network, ports.at, ports.count));
    return check_registered(t, ports.at, ports.count);
}

/* An error from the network names its node already. */
static kiln_error *write_node(kiln_uff_writer *w, kiln_uff_node *node) {
    w->node = node;
    const char *value = rule_of(node)(w);
    if (value) kiln_uff_conclude(w, value);
    if (!strncmp(kiln_error_message(w->error), "node '", 6)) return w->error;
    return kiln_error_note(w->error, "node '%s' (%s)", node->id, node->op);
}

static kiln_error *translate(translation *t, kiln_network *network) {
    t->writer = (kiln_uff_writer){&t->model, network, t->request->log};
    kiln_uff_modernise_plugins(&t->model);
    KILN_TRY(find_roots(t));
    for (size_t i = 0; i < t->roots.count; i++) KILN_TRY(list_from(t, t->roots.at[i]));
    KILN_TRY(kiln_check_node_count(&t->request->limits, t->order.count));
    KILN_TRY(kiln_import_check_supported(t->request));
    KILN_TRY(write_inputs(t));
    for (size_t i = 0; i < t->order.count; i++) {
        if (!is_input(t->order.at[i])) KILN_TRY(write_node(&t->writer, t->order.at[i]));
    }
    KILN_VEC(const char *) outputs = {0};
    for (size_t i = 0; i < t->roots.count; i++) {
        kiln_strings own = t->roots.at[i]->outputs;
        for (size_t k = 0; k < own.count; k++) KILN_TRY_PUSH(&t->model.arena, &outputs, own.at[k]);
    }
    KILN_TRY(kiln_network_set_outputs(network, (kiln_strings){outputs.at, outputs.count}));
    return kiln_network_add_metadata(network, KILN_ONNX_FORMAT_KEY, "UFF");
}

kiln_error *kiln_network_parse_uff(kiln_network *network, const void *data, size_t size,
                                   const kiln_uff_input *inputs, size_t input_count,
                                   kiln_strings outputs) {
    bool is_whole = network && (inputs || !input_count) && (outputs.at || !outputs.count);
    for (size_t i = 0; is_whole && i < input_count; i++) {
        is_whole = inputs[i].name && inputs[i].rank >= 0 && (inputs[i].shape || !inputs[i].rank);
    }
    if (!is_whole) return kiln_errorf(KILN_INVALID_ARGUMENT, "an argument is NULL or malformed");
    if (network->layers.count || network->inputs.count) {
        return kiln_errorf(KILN_UNSUPPORTED, "a UFF model needs an empty network");
    }
    kiln_bytes bytes = {data, size};
    if (!data || !kiln_uff_recognise(bytes)) {
        if (data) KILN_TRY(kiln_refuse_foreign_file(bytes));
        return kiln_errorf(
            KILN_INVALID_MODEL,
            "this is no UFF model; 'kiln build' takes ONNX and TensorFlow models too");
    }
    kiln_import_request request = {.outputs = outputs};
    translation t = {.request = &request, .registered = inputs, .registered_count = input_count};
    kiln_error *error = kiln_uff_parse(bytes, &t.model);
    if (!error) error = translate(&t, network);
    kiln_arena_free(&t.model.arena);
    kiln_import_request_free(&request);
    return error;
}

/* The request goes on describing the UFF file, and not the ONNX model that is made of it. */
static kiln_error *import_network(const kiln_network *network, kiln_import_request *request,
                                  kiln_graph *graph) {
    kiln_text text = {0};
    kiln_network_encode(network, KILN_ENCODE_ALL, &text);
    kiln_import_request own = *request;
    request->bytes = (kiln_bytes){(const uint8_t *)text.data, text.size};
    request->operator_positions = (kiln_map){0};
    memset(&request->operators, 0, sizeof request->operators);
    kiln_error *error = text.failed ? kiln_out_of_memory() : kiln_onnx_import(request, graph);
    error = kiln_error_join(error, kiln_graph_own_weights(graph));
    request->bytes = own.bytes;
    request->operator_positions = own.operator_positions;
    request->operators = own.operators;
    kiln_text_free(&text);
    return error;
}

kiln_error *kiln_uff_import(kiln_import_request *request, kiln_graph *graph) {
    translation t = {.request = request};
    kiln_network *network = NULL;
    request->format = "UFF";
    kiln_error *error = kiln_uff_parse(request->bytes, &t.model);
    if (!error && request->outline) {
        error = kiln_uff_outline(&t.model, request, graph);
    } else if (!error) {
        error = kiln_network_create(&network);
        if (!error) error = translate(&t, network);
        if (!error) error = import_network(network, request, graph);
    }
    kiln_network_destroy(network);
    kiln_arena_free(&t.model.arena);
    return error;
}
