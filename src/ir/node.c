/* Making, linking, moving and removing nodes. */
#include <string.h>

#include "ir/graph.h"

kiln_region *kiln_region_create(kiln_graph *graph, kiln_region *parent) {
    kiln_region *region = KILN_NEW(&graph->arena, kiln_region, 1);
    if (region) *region = (kiln_region){graph, parent, .depth = parent ? parent->depth + 1 : 0};
    graph->has_had_regions |= parent != NULL;
    return region;
}

kiln_value *kiln_value_create(kiln_graph *graph) {
    kiln_value *value = KILN_NEW(&graph->arena, kiln_value, 1);
    if (value) value->id = graph->value_count++;
    return value;
}

kiln_value *kiln_region_add_param(kiln_region *region) {
    kiln_value *param = kiln_value_create(region->graph);
    if (!param) return NULL;
    param->region = region;
    param->index = (int)region->params.count;
    return KILN_PUSH(&region->graph->arena, &region->params, param) ? param : NULL;
}

static void link_node(kiln_node *node, kiln_region *region, kiln_node *position) {
    node->parent = region;
    node->next = position;
    node->previous = position ? position->previous : region->last;
    *(node->previous ? &node->previous->next : &region->first) = node;
    *(position ? &position->previous : &region->last) = node;
}

/* The node keeps its own links, so a walk that stands on it can go on. */
static void unlink_node(kiln_node *node) {
    *(node->previous ? &node->previous->next : &node->parent->first) = node->next;
    *(node->next ? &node->next->previous : &node->parent->last) = node->previous;
    node->parent = NULL;
}

kiln_node *kiln_node_create(kiln_region *region, kiln_node *position, const kiln_op_def *op,
                            const void *attrs, kiln_value *const *inputs, int input_count,
                            int output_count, const char *name) {
    kiln_graph *graph = region->graph;
    int padded_count = op->inputs.max == KILN_ANY_COUNT ? op->inputs.fixed : op->inputs.max;
    if (padded_count < input_count) padded_count = input_count;

    kiln_node *node = KILN_NEW(&graph->arena, kiln_node, 1);
    if (!node) return NULL;
    *node = (kiln_node){
        .id = graph->node_count++,
        .op = op,
        .attrs = attrs,
        .inputs = KILN_NEW(&graph->arena, kiln_value *, (size_t)padded_count),
        .outputs = KILN_NEW(&graph->arena, kiln_value *, (size_t)output_count),
        .input_count = padded_count,
        .output_count = output_count,
        .name = name ? name : "",
        .uses = KILN_NEW(&graph->arena, kiln_use, (size_t)padded_count),
    };
    if (!node->inputs || !node->outputs || !node->uses) return NULL;
    for (int i = 0; i < output_count; i++) {
        kiln_value *output = node->outputs[i] = kiln_value_create(graph);
        if (!output) return NULL;
        output->producer = node;
        output->region = region;
        output->index = i;
    }
    for (int i = 0; i < padded_count; i++) node->uses[i] = (kiln_use){node, i};
    for (int i = 0; i < input_count; i++) kiln_node_set_input(node, i, inputs[i]);
    link_node(node, region, position);
    graph->may_have_dead_nodes = true;
    return node;
}

void kiln_node_set_input(kiln_node *node, int index, kiln_value *value) {
    kiln_use *use = &node->uses[index];
    kiln_value *old_value = node->inputs[index];
    if (old_value) {
        *(use->previous ? &use->previous->next : &old_value->uses) = use->next;
        if (use->next) use->next->previous = use->previous;
        if (!--old_value->use_count && old_value->producer) {
            old_value->region->graph->may_have_dead_nodes = true;
        }
    }
    node->inputs[index] = value;
    if (!value) return;
    use->previous = NULL;
    use->next = value->uses;
    if (use->next) use->next->previous = use;
    value->uses = use;
    value->use_count++;
}

kiln_value *kiln_value_before_reordering(kiln_value *value) {
    enum { LONGEST_CHAIN = 16 }; /* Keeps a model of nothing but reshapes from taking long. */
    for (int i = 0; i < LONGEST_CHAIN && value->producer; i++) {
        if (!(value->producer->op->traits & (KILN_TRAIT_VIEW | KILN_TRAIT_REORDERS))) break;
        if (!value->producer->inputs[0]) break;
        value = value->producer->inputs[0];
    }
    return value;
}

bool kiln_value_label(kiln_value *value, const char *name) {
    if (!value || !kiln_is_float(value->type.dtype)) return true;
    value = kiln_value_before_reordering(value);
    if (!value->producer || value->label) return true;
    value->label = kiln_arena_string(&value->region->graph->arena, name, strlen(name));
    return value->label != NULL;
}

void kiln_value_replace_uses(kiln_value *old_value, kiln_value *new_value) {
    const char *label = kiln_value_before_reordering(old_value)->label;
    kiln_value *heir = kiln_value_before_reordering(new_value);
    if (label && heir->producer) heir->label = label;
    while (old_value != new_value && old_value->uses) {
        kiln_node_set_input(old_value->uses->node, old_value->uses->index, new_value);
    }
}

static void adopt_regions(kiln_node *node) {
    for (int i = 0; i < node->region_count; i++) {
        node->regions[i]->parent = node->parent;
        node->regions[i]->depth = node->parent->depth + 1;
        KILN_EACH_NODE (inner, node->regions[i]) adopt_regions(inner);
    }
}

void kiln_node_move_before(kiln_node *node, kiln_node *position) {
    if (node == position) return;
    bool changes_region = node->parent != position->parent;
    unlink_node(node);
    link_node(node, position->parent, position);
    if (!changes_region) return;
    for (int i = 0; i < node->output_count; i++) node->outputs[i]->region = node->parent;
    adopt_regions(node);
}

void kiln_region_clear(kiln_region *region) {
    while (region->last) kiln_node_remove(region->last);
}

void kiln_node_remove(kiln_node *node) {
    if (!node->parent) return;
    for (int i = 0; i < node->region_count; i++) kiln_region_clear(node->regions[i]);
    for (int i = 0; i < node->input_count; i++) kiln_node_set_input(node, i, NULL);
    unlink_node(node);
}

bool kiln_node_take_sources(kiln_node *into, kiln_node *from) {
    if (into == from) return true;
    kiln_source *first = from->merged, *last = from->last_merged;
    if (*from->name && from->name != into->name) {
        first = KILN_NEW(&into->parent->graph->arena, kiln_source, 1);
        if (!first) return false;
        *first = (kiln_source){from->name, from->merged};
        if (!last) last = first;
    }
    if (!first) return true;
    *(into->last_merged ? &into->last_merged->next : &into->merged) = first;
    into->last_merged = last;
    from->merged = from->last_merged = NULL;
    return true;
}

bool kiln_node_is_dead(const kiln_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        if (node->outputs[i]->use_count) return false;
    }
    return node->op != &kiln_op_yield;
}

static void remove_dead_nodes(kiln_region *region) {
    for (kiln_node *node = region->last; node; node = node->previous) {
        if (kiln_node_is_dead(node)) {
            kiln_node_remove(node);
            continue;
        }
        for (int i = 0; i < node->region_count; i++) remove_dead_nodes(node->regions[i]);
    }
}

void kiln_graph_remove_dead_nodes(kiln_graph *graph) {
    if (graph->may_have_dead_nodes) remove_dead_nodes(graph->main);
    graph->may_have_dead_nodes = false;
}

kiln_node *kiln_graph_walk_next(const kiln_node *node) {
    if (node->region_count) return node->regions[0]->first;
    while (!node->next) {
        const kiln_node *owner = node->parent->owner;
        if (!owner) return NULL;
        if (owner->region_count == 2 && node->parent == owner->regions[0]) {
            return owner->regions[1]->first;
        }
        node = owner;
    }
    return node->next;
}

bool kiln_region_contains(const kiln_region *outer, const kiln_region *inner) {
    while (inner && inner != outer) inner = inner->parent;
    return inner != NULL;
}
