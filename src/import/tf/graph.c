#include "import/tf/graph.h"

#include <string.h>

#include "base/spelling.h"
#include "import/request.h"
#include "import/tf/rules/rules.h"

enum { GRAPH_LIBRARY = 2, GRAPH_VERSIONS = 4, VERSIONS_PRODUCER = 1 };
enum { LIBRARY_FUNCTION = 1, FUNCTION_SIGNATURE = 1, SIGNATURE_NAME = 1 };

bool kiln_tf_is(const kiln_tf_node *node, const char *op) {
    return strcmp(node->op, op) == 0;
}

kiln_error *kiln_tf_graph_add(kiln_tf_graph *graph, const char *name, const char *op,
                              kiln_tf_node *caller, kiln_tf_node **out_node) {
    KILN_TRY(kiln_check_node_count(&graph->request->limits, graph->nodes.count + 1));
    kiln_tf_node *node = KILN_NEW(&graph->arena, kiln_tf_node, 1);
    if (!node || !name || !op) return kiln_out_of_memory();
    *node = (kiln_tf_node){.id = graph->nodes.count, .name = name, .op = op, .caller = caller};
    node->rule = kiln_map_get(&graph->rules, op, strlen(op));
    if (node->rule) node->role = node->rule->role;
    KILN_TRY_PUSH(&graph->arena, &graph->nodes, node);
    *out_node = node;
    return NULL;
}

static bool attrs_are_whole(kiln_bytes proto) {
    kiln_pb_cursor cursor = {proto};
    kiln_bytes entry;
    while (kiln_pb_seek(&cursor, KILN_TF_NODE_ATTR, &entry)) {
        kiln_bytes value = kiln_pb_first(entry, KILN_TF_ENTRY_VALUE);
        if (!kiln_pb_is_whole(entry) || !kiln_pb_is_whole(value)) return false;
    }
    return !cursor.damaged;
}

static char *prefixed(kiln_arena *arena, const char *prefix, kiln_bytes name) {
    if (!prefix) return kiln_tf_string(arena, name);
    return kiln_arena_printf(arena, "%s/%.*s", prefix, (int)name.size,
                             name.data ? (const char *)name.data : "");
}

static kiln_error *add_node(kiln_tf_graph *graph, kiln_tf_namespace *names, kiln_bytes proto) {
    enum { MAX_NAME_SIZE = 1 << 16 };
    kiln_arena *arena = &graph->arena;
    kiln_bytes name = kiln_pb_first(proto, KILN_TF_NODE_NAME);
    kiln_bytes op = kiln_pb_first(proto, KILN_TF_NODE_OP);
    if (!name.size || name.size > MAX_NAME_SIZE || !op.size || !attrs_are_whole(proto)) {
        return kiln_tf_damaged("the graph");
    }
    kiln_tf_node *node;
    KILN_TRY(kiln_tf_graph_add(graph, prefixed(arena, names->prefix, name),
                               kiln_tf_string(arena, op), names->caller, &node));
    node->proto = proto;
    graph->prefix_bytes += strlen(node->name) - strnlen((const char *)name.data, name.size);
    KILN_TRY(kiln_check_folded(&graph->request->limits, graph->prefix_bytes));
    if (node->role == KILN_TF_ENTER) {
        node->frame =
            prefixed(arena, names->prefix, kiln_tf_attr(proto, "frame_name", KILN_TF_ATTR_STRING));
        if (!node->frame) return kiln_out_of_memory();
    }
    void **entry = kiln_map_entry(names->arena, names->nodes, name.data, name.size);
    if (!entry) return kiln_out_of_memory();
    if (*entry) return kiln_errorf(KILN_INVALID_MODEL, "two nodes are named '%s'", node->name);
    *entry = node;
    return NULL;
}

/* Takes ":digits" off the end of `name`. 0 if there is none. */
static int take_index(kiln_bytes *name) {
    enum { MAX_DIGITS = 6 };
    int index = 0, weight = 1;
    for (size_t digits = 0; digits < name->size && digits <= MAX_DIGITS; digits++, weight *= 10) {
        uint8_t c = name->data[name->size - 1 - digits];
        if (c == ':' && digits > 0) {
            name->size -= digits + 1;
            return index;
        }
        if (c < '0' || c > '9') break;
        index += (c - '0') * weight;
    }
    return 0;
}

/* Where the output that a function calls `name` stands among the node's. -1 if it has none. */
static int output_position(const kiln_tf_node *node, kiln_bytes name) {
    const char *names = node->rule ? node->rule->outputs : NULL;
    if (!names) return 0;
    for (int position = 0; *names; position++) {
        size_t length = strcspn(names, " ");
        if (length == name.size && memcmp(names, name.data, length) == 0) return position;
        names += length + (names[length] == ' ');
    }
    return -1;
}

kiln_tf_tensor kiln_tf_resolve(const kiln_tf_namespace *names, kiln_bytes name) {
    if (!name.size) return (kiln_tf_tensor){0};
    const kiln_tf_tensor *argument = kiln_map_get(&names->arguments, name.data, name.size);
    if (argument) return *argument;
    int index = take_index(&name);
    const uint8_t *colon = names->prefix ? memchr(name.data, ':', name.size) : NULL;
    size_t length = colon ? (size_t)(colon - name.data) : name.size;
    kiln_tf_node *node = kiln_map_get(names->nodes, name.data, length);
    int first =
        node && colon ? output_position(node, (kiln_bytes){colon + 1, name.size - length - 1}) : 0;
    return (kiln_tf_tensor){first < 0 ? NULL : node, first + index};
}

static kiln_error *connect_node(kiln_tf_graph *graph, const kiln_tf_namespace *names,
                                kiln_tf_node *node) {
    kiln_pb_cursor cursor = {node->proto};
    kiln_bytes name;
    while (kiln_pb_seek(&cursor, KILN_TF_NODE_INPUT, &name)) {
        if (name.size && name.data[0] == '^') {
            /* Tools that strip nodes from a graph often leave the control edges to them. */
            kiln_tf_node *control = kiln_map_get(names->nodes, name.data + 1, name.size - 1);
            if (control) KILN_TRY_PUSH(&graph->arena, &node->controls, control);
            continue;
        }
        kiln_tf_tensor input = kiln_tf_resolve(names, name);
        if (input.node) {
            KILN_TRY_PUSH(&graph->arena, &node->inputs, input);
            continue;
        }
        const char *text = kiln_tf_string(&graph->arena, name);
        if (text)
            node->fault =
                kiln_arena_printf(&graph->arena, "its input '%s' is not in the graph", text);
        if (!node->fault) return kiln_out_of_memory();
    }
    return NULL;
}

kiln_error *kiln_tf_graph_add_nodes(kiln_tf_graph *graph, kiln_tf_namespace *names,
                                    kiln_bytes message, uint32_t number) {
    size_t first = graph->nodes.count;
    kiln_pb_cursor cursor = {message};
    kiln_bytes proto;
    while (kiln_pb_seek(&cursor, number, &proto)) KILN_TRY(add_node(graph, names, proto));
    if (cursor.damaged) return kiln_tf_damaged("the graph");
    for (size_t i = first; i < graph->nodes.count; i++) {
        KILN_TRY(connect_node(graph, names, graph->nodes.at[i]));
    }
    return NULL;
}

static kiln_error *index_functions(kiln_tf_graph *graph, kiln_bytes library) {
    kiln_pb_cursor cursor = {library};
    kiln_bytes function;
    while (kiln_pb_seek(&cursor, LIBRARY_FUNCTION, &function)) {
        kiln_bytes name =
            kiln_pb_first(kiln_pb_first(function, FUNCTION_SIGNATURE), SIGNATURE_NAME);
        if (!name.size) return kiln_tf_damaged("the graph's function library");
        kiln_bytes *copy = kiln_arena_copy(&graph->arena, &function, sizeof function);
        if (!copy) return kiln_out_of_memory();
        KILN_TRY(kiln_map_put(&graph->arena, &graph->functions, name.data, name.size, copy));
    }
    return cursor.damaged ? kiln_tf_damaged("the graph's function library") : NULL;
}

static kiln_error *index_rules(kiln_tf_graph *graph) {
    for (const kiln_tf_rule *const *family = kiln_tf_rule_families; *family; family++) {
        for (const kiln_tf_rule *rule = *family; rule->op; rule++) {
            KILN_TRY(kiln_map_put(&graph->arena, &graph->rules, rule->op, strlen(rule->op),
                                  (void *)rule));
        }
    }
    return NULL;
}

kiln_error *kiln_tf_graph_load(kiln_tf_graph *graph, kiln_bytes graph_def) {
    graph->producer =
        (int64_t)kiln_pb_scalar(kiln_pb_first(graph_def, GRAPH_VERSIONS), VERSIONS_PRODUCER);
    KILN_TRY(index_rules(graph));
    KILN_TRY(index_functions(graph, kiln_pb_first(graph_def, GRAPH_LIBRARY)));
    KILN_TRY(kiln_tf_check_inlined_size(graph, graph_def));
    kiln_tf_namespace names = {.arena = &graph->arena, .nodes = &graph->by_name};
    KILN_TRY(kiln_tf_graph_add_nodes(graph, &names, graph_def, KILN_TF_GRAPH_NODE));
    if (!graph->nodes.count) return kiln_errorf(KILN_INVALID_MODEL, "the graph has no nodes");
    for (size_t i = 0; i < graph->nodes.count; i++) {
        KILN_TRY(kiln_tf_expand_call(graph, graph->nodes.at[i]));
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        kiln_tf_node *node = graph->nodes.at[i];
        for (size_t k = 0; k < node->inputs.count; k++) {
            KILN_TRY_PUSH(&graph->arena, &node->inputs.at[k].node->users, node);
        }
    }
    return NULL;
}

kiln_tf_tensor kiln_tf_graph_find(const kiln_tf_graph *graph, const char *name) {
    kiln_bytes key = {(const uint8_t *)name, strlen(name)};
    int index = take_index(&key);
    kiln_tf_node *node = kiln_map_get(&graph->by_name, key.data, key.size);
    for (size_t i = graph->by_name.count; !node && i < graph->nodes.count; i++) {
        kiln_tf_node *inlined = graph->nodes.at[i];
        if (inlined->proto.data && kiln_tf_bytes_are(key, inlined->name)) node = inlined;
    }
    return (kiln_tf_tensor){node, index};
}

static bool ends_with_part(const char *name, kiln_bytes part) {
    size_t length = strlen(name);
    return length > part.size && name[length - part.size - 1] == '/' &&
           memcmp(name + length - part.size, part.data, part.size) == 0;
}

kiln_error *kiln_tf_graph_unknown_name(kiln_tf_graph *graph, const char *flag, const char *name) {
    const char **names = KILN_NEW(&graph->arena, const char *, graph->nodes.count);
    if (!names) return kiln_out_of_memory();
    kiln_bytes key = {(const uint8_t *)name, strlen(name)};
    take_index(&key);
    const char *meant = NULL;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        names[i] = graph->nodes.at[i]->name;
        if (!meant && ends_with_part(names[i], key)) meant = names[i];
    }
    if (!meant) meant = kiln_nearest_word(name, names, graph->nodes.count);
    return kiln_errorf(KILN_INVALID_ARGUMENT, "%s: the model has no tensor '%s'%s%s%s", flag, name,
                       meant ? "; did you mean '" : "", meant ? meant : "", meant ? "'?" : "");
}

const char *kiln_tf_tensor_name(kiln_arena *arena, kiln_tf_tensor tensor) {
    if (tensor.index == 0) return tensor.node->name;
    return kiln_arena_printf(arena, "%s:%d", tensor.node->name, tensor.index);
}
