/* Finding the nodes that the outputs need, in an order in which they can be imported. Files are not
 * always sorted. */
#include <string.h>

#include "import/onnx/rule.h"

/* A node whose reads are being followed. */
typedef struct visit {
    kiln_onnx_node *node;
    size_t next_read;
} visit;

typedef struct scheduler {
    kiln_onnx_importer *importer;
    kiln_arena *arena;
    kiln_onnx_graph *graph;
    kiln_map given;
    KILN_VEC(visit) stack;
} scheduler;

static kiln_error *schedule_inner_graph(kiln_onnx_importer *importer, kiln_onnx_graph *graph);

static kiln_error *schedule_function(kiln_onnx_importer *importer, kiln_onnx_function *function) {
    if (function->is_scheduled) return NULL;
    if (function->is_being_scheduled) {
        return kiln_errorf(KILN_INVALID_MODEL, "the function calls itself");
    }
    function->is_being_scheduled = true;
    KILN_TRY(schedule_inner_graph(importer, &function->body));
    function->is_scheduled = true;
    return NULL;
}

/* A model's own function wins over Kiln's rule only outside the default domain. */
static kiln_error *find_meaning(scheduler *s, kiln_onnx_node *node) {
    const char *key = kiln_onnx_function_key(s->arena, node->op, node->overload);
    if (!key) return kiln_out_of_memory();
    node->rule = kiln_onnx_find_rule(node->op);
    if (!node->rule || strchr(node->op, '.')) {
        node->function = kiln_map_get(&s->importer->model.functions, key, strlen(key));
    }
    if (!node->function) {
        return kiln_import_tally(s->importer->request, node->op, node->name, node->rule != NULL);
    }
    KILN_TRY(schedule_function(s->importer, node->function));
    s->graph->inlined_size += node->function->body.inlined_size;
    s->graph->inlined_bytes += node->function->size + node->function->body.inlined_bytes;
    return NULL;
}

static kiln_error *add_reads(scheduler *s, kiln_onnx_node *node, const kiln_onnx_names *names) {
    for (size_t i = 0; i < names->count; i++) {
        if (*names->at[i]) KILN_TRY_PUSH(s->arena, &node->reads, names->at[i]);
    }
    return NULL;
}

static kiln_error *examine(scheduler *s, kiln_onnx_node *node) {
    KILN_TRY(find_meaning(s, node));
    KILN_TRY(add_reads(s, node, &node->inputs));
    for (size_t i = 0; i < node->attributes.count; i++) {
        kiln_onnx_graph *inner = node->attributes.at[i].graph;
        if (!inner) continue;
        KILN_TRY(schedule_inner_graph(s->importer, inner));
        KILN_TRY(add_reads(s, node, &inner->captures));
        s->graph->inlined_size += inner->inlined_size;
        s->graph->inlined_bytes += inner->inlined_bytes;
    }
    KILN_TRY(kiln_check_node_count(&s->importer->request->limits, ++s->graph->inlined_size));
    return kiln_check_folded(&s->importer->request->limits, s->graph->inlined_bytes);
}

static kiln_error *mark_given(scheduler *s, const char *name) {
    return kiln_map_put(s->arena, &s->given, name, strlen(name), s);
}

/* Stacks the name's producer if it has not been visited. */
static kiln_error *reach(scheduler *s, const char *name) {
    size_t length = strlen(name);
    if (kiln_map_get(&s->given, name, length)) return NULL;
    kiln_onnx_node *node = kiln_map_get(&s->graph->producers, name, length);
    if (!node) {
        if (kiln_map_get(&s->graph->initializers, name, length)) return NULL;
        KILN_TRY_PUSH(s->arena, &s->graph->captures, name);
        return mark_given(s, name);
    }
    if (node->state == KILN_ONNX_VISITED) return NULL;
    if (node->state == KILN_ONNX_VISITING) {
        return kiln_errorf(KILN_INVALID_MODEL, "node '%s' (%s) depends on its own output",
                           node->name, node->op);
    }
    node->state = KILN_ONNX_VISITING;
    KILN_TRY_NOTE(examine(s, node), "node '%s' (%s)", node->name, node->op);
    KILN_TRY_PUSH(s->arena, &s->stack, (visit){node, 0});
    return NULL;
}

static kiln_error *order_ancestors(scheduler *s, const char *name) {
    KILN_TRY(reach(s, name));
    while (s->stack.count) {
        visit *top = &s->stack.at[s->stack.count - 1];
        if (top->next_read < top->node->reads.count) {
            KILN_TRY(reach(s, top->node->reads.at[top->next_read++]));
            continue;
        }
        top->node->state = KILN_ONNX_VISITED;
        KILN_TRY_PUSH(s->arena, &s->graph->order, top->node);
        s->stack.count--;
    }
    return NULL;
}

static kiln_error *index_producers(scheduler *s) {
    for (size_t i = 0; i < s->graph->nodes.count; i++) {
        kiln_onnx_node *node = &s->graph->nodes.at[i];
        for (size_t k = 0; k < node->outputs.count; k++) {
            const char *name = node->outputs.at[k];
            if (!*name) continue;
            void **producer = kiln_map_entry(s->arena, &s->graph->producers, name, strlen(name));
            if (!producer) return kiln_out_of_memory();
            if (*producer) {
                return kiln_errorf(KILN_INVALID_MODEL, "tensor '%s' is written twice", name);
            }
            *producer = node;
        }
    }
    return NULL;
}

static bool is_sorted_as_given(const scheduler *s) {
    const kiln_onnx_graph *graph = s->graph;
    for (size_t i = 0; i < graph->order.count; i++) {
        const kiln_onnx_node *node = graph->order.at[i];
        for (size_t k = 0; k < node->reads.count; k++) {
            const char *name = node->reads.at[k];
            const kiln_onnx_node *producer = kiln_map_get(&s->graph->producers, name, strlen(name));
            if (producer && producer > node) return false;
        }
    }
    return true;
}

/* The file's own order keeps a layer's nodes together, and so their tensors short-lived. */
static void prefer_given_order(const scheduler *s) {
    if (!is_sorted_as_given(s)) return;
    kiln_onnx_graph *graph = s->graph;
    for (size_t i = 0, count = 0; i < graph->nodes.count; i++) {
        kiln_onnx_node *node = &graph->nodes.at[i];
        if (node->state == KILN_ONNX_VISITED) graph->order.at[count++] = node;
    }
}

static kiln_error *note_last_readers(const scheduler *s) {
    kiln_onnx_graph *graph = s->graph;
    size_t *positions = KILN_NEW(s->arena, size_t, graph->order.count + 1);
    if (!positions) return kiln_out_of_memory();
    for (size_t i = 0; i <= graph->order.count; i++) {
        const kiln_onnx_names *reads =
            i < graph->order.count ? &graph->order.at[i]->reads : &graph->results;
        positions[i] = i;
        for (size_t k = 0; k < reads->count; k++) {
            KILN_TRY(kiln_map_put(s->arena, &graph->last_readers, reads->at[k],
                                  strlen(reads->at[k]), &positions[i]));
        }
    }
    return NULL;
}

bool kiln_onnx_is_read(const kiln_onnx_graph *graph, const char *name, size_t position) {
    const size_t *last = kiln_map_get(&graph->last_readers, name, strlen(name));
    return last && *last >= position;
}

static kiln_error *schedule_graph(kiln_onnx_importer *importer, kiln_onnx_graph *graph,
                                  kiln_strings cuts) {
    scheduler s = {.importer = importer, .arena = &importer->arena, .graph = graph};
    KILN_TRY(index_producers(&s));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        KILN_TRY(mark_given(&s, graph->inputs.at[i].name));
    }
    for (size_t i = 0; i < cuts.count; i++) KILN_TRY(mark_given(&s, cuts.at[i]));
    for (size_t i = 0; i < graph->results.count; i++) {
        KILN_TRY(order_ancestors(&s, graph->results.at[i]));
    }
    prefer_given_order(&s);
    return note_last_readers(&s);
}

static kiln_error *schedule_inner_graph(kiln_onnx_importer *importer, kiln_onnx_graph *graph) {
    KILN_TRY(kiln_check_nesting(&importer->request->limits, importer->depth + 1));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        KILN_TRY_PUSH(&importer->arena, &graph->results, graph->outputs.at[i].name);
    }
    importer->depth++;
    kiln_error *error = schedule_graph(importer, graph, (kiln_strings){0});
    importer->depth--;
    return error;
}

kiln_error *kiln_onnx_schedule(kiln_onnx_importer *importer) {
    KILN_TRY(schedule_graph(importer, &importer->model.graph, importer->request->cuts));
    importer->graph->model_nodes += importer->model.graph.inlined_size;
    return NULL;
}
