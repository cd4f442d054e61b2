#include "import/outline.h"

#include <string.h>

#include "import/import.h"

kiln_error *kiln_outline_add(kiln_outline *outline, kiln_outline_role role, const char *name,
                             const char *op, kiln_outline_node **out_node) {
    kiln_arena *arena = &outline->arena;
    kiln_outline_node *node = *out_node = KILN_NEW(arena, kiln_outline_node, 1);
    if (!node) return kiln_out_of_memory();
    *node = (kiln_outline_node){.role = role,
                                .name = kiln_arena_string(arena, name, strlen(name)),
                                .op = kiln_arena_string(arena, op, strlen(op))};
    if (!node->name || !node->op) return kiln_out_of_memory();
    KILN_TRY_PUSH(arena, &outline->nodes, node);
    return NULL;
}

kiln_error *kiln_outline_connect(kiln_outline *outline, kiln_outline_node *node,
                                 kiln_outline_edge input) {
    KILN_TRY_PUSH(&outline->arena, &node->inputs, input);
    return NULL;
}

kiln_error *kiln_outline_set(kiln_outline *outline, kiln_outline_node *node, const char *name,
                             kiln_text *value) {
    kiln_metadata attribute = {
        kiln_arena_string(&outline->arena, name, strlen(name)),
        kiln_arena_string(&outline->arena, kiln_text_string(value), value->size)};
    bool is_whole = attribute.key && attribute.value && !value->failed;
    kiln_text_free(value);
    if (!is_whole) return kiln_out_of_memory();
    KILN_TRY_PUSH(&outline->arena, &node->attributes, attribute);
    return NULL;
}

static bool is_alias(const kiln_outline_node *node) {
    return node && node->role == KILN_OUTLINE_ALIAS && node->inputs.count;
}

/* Shortens the chain as it goes. In a damaged model it may be a ring, which `limit` ends. */
static kiln_outline_edge skip_aliases(kiln_outline_edge edge, size_t limit) {
    for (; is_alias(edge.node) && limit; limit--) {
        kiln_outline_edge *next = &edge.node->inputs.at[0];
        if (is_alias(next->node)) *next = next->node->inputs.at[0];
        edge = *next;
    }
    if (is_alias(edge.node)) edge.node->role = KILN_OUTLINE_OPERATION;
    return edge;
}

/* Lists `root` after what it depends on. Feedback goes to `roots` instead, to be listed later. */
static kiln_error *list_from(kiln_outline *outline, kiln_outline_node *root, size_t node_count,
                             kiln_outline_nodes *roots, kiln_outline_nodes *stack) {
    if (root->visits) return NULL;
    root->visits = 1;
    KILN_TRY_PUSH(&outline->arena, stack, root);
    while (stack->count) {
        kiln_outline_node *node = stack->at[stack->count - 1];
        if ((size_t)node->visits > node->inputs.count) {
            bool is_constant = node->role == KILN_OUTLINE_CONSTANT;
            kiln_outline_nodes *list = is_constant ? &outline->constants : &outline->nodes;
            node->id = list->count;
            KILN_TRY_PUSH(&outline->arena, list, node);
            stack->count--;
            continue;
        }
        kiln_outline_edge *edge = &node->inputs.at[node->visits++ - 1];
        *edge = skip_aliases(*edge, node_count);
        if (!edge->node || edge->node->visits) continue;
        bool waits = edge->node->role == KILN_OUTLINE_FEEDBACK;
        edge->node->visits = !waits;
        KILN_TRY_PUSH(&outline->arena, waits ? roots : stack, edge->node);
    }
    return NULL;
}

static kiln_error *finish(kiln_outline *outline) {
    kiln_outline_nodes all = outline->nodes, roots = {0}, stack = {0};
    outline->nodes = (kiln_outline_nodes){0};
    for (kiln_outline_role role = KILN_OUTLINE_INPUT; role <= KILN_OUTLINE_OUTPUT; role++) {
        for (size_t i = 0; i < all.count; i++) {
            if (all.at[i]->role == role) KILN_TRY_PUSH(&outline->arena, &roots, all.at[i]);
        }
    }
    for (size_t i = 0; i < roots.count; i++) {
        KILN_TRY(list_from(outline, roots.at[i], all.count, &roots, &stack));
    }
    return NULL;
}

kiln_error *kiln_read_outline(const char *path, const kiln_build_options *options,
                              kiln_graph *graph, kiln_outline *out) {
    kiln_build_options whole = *options;
    whole.shapes = whole.constants = whole.cuts = (kiln_strings){0};
    whole.log = NULL;
    kiln_import_request request;
    kiln_error *error = kiln_import_request_init(&request, &whole);
    request.path = path;
    request.outline = out;
    if (!error) error = kiln_import(&request, graph);
    if (!error) {
        out->format = kiln_arena_printf(&out->arena, "%s", request.format);
        error = out->format ? finish(out) : kiln_out_of_memory();
    }
    kiln_import_request_free(&request);
    return kiln_error_note(error, "%s", path);
}
