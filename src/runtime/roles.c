#include "runtime/roles.h"

#include <stdlib.h>

#include "ops/ops.h"

/* A float tensor with more elements than a Resize has scales is data, and stays on the device. */
enum { MOST_STEERING_FLOATS = 4 };

typedef struct assignment {
    kiln_arena arena;
    uint8_t *roles;
    bool *steers; /* By value id: the host needs its elements. */
    KILN_VEC(const kiln_value *) work;
} assignment;

static bool is_plain_constant(const kiln_value *value) {
    return value->weight && value->packing == KILN_PACKING_PLAIN;
}

static bool has_small_results(const kiln_node *node) {
    if (!node->op->infer || (node->op->traits & (KILN_TRAIT_LIST | KILN_TRAIT_RANDOM)))
        return false;
    for (int i = 0; i < node->output_count; i++) {
        if (!kiln_type_is_small(&node->outputs[i]->type)) return false;
    }
    return true;
}

static bool follows_from_shapes(const kiln_node *node, const uint8_t *roles) {
    if (!has_small_results(node)) return false;
    for (int i = 0; i < node->input_count && !kiln_reads_only_shapes(node); i++) {
        const kiln_value *input = node->inputs[i];
        if (!input || is_plain_constant(input)) continue;
        if (!input->producer || roles[input->producer->id] != KILN_ROLE_PLANNED) return false;
    }
    return true;
}

static bool suits_the_host(const kiln_node *node) {
    if (!has_small_results(node)) return false;
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (!input || is_plain_constant(input)) continue;
        if (input->weight || !kiln_type_is_small(&input->type)) return false;
        if (kiln_is_float(input->type.dtype) &&
            kiln_type_count(&input->type) > MOST_STEERING_FLOATS) {
            return false;
        }
    }
    return true;
}

static bool is_steering_input(const kiln_node *node, int index) {
    switch (node->op->id) {
    case KILN_OP_IF:
    case KILN_OP_LIST_NEW: return index == 0;
    case KILN_OP_LOOP: return index < 2;
    case KILN_OP_YIELD: return index == 0 && node->parent->owner && node->parent->params.count;
    case KILN_OP_LIST_GET:
    case KILN_OP_LIST_SET:
    case KILN_OP_LIST_ERASE: return index == 1;
    case KILN_OP_LIST_INSERT: return index == 2;
    default: return kiln_is_planned_input(node, index);
    }
}

static kiln_error *mark_steering(assignment *a, const kiln_value *value) {
    if (!value || value->weight || a->steers[value->id]) return NULL;
    a->steers[value->id] = true;
    KILN_TRY_PUSH(&a->arena, &a->work, value);
    return NULL;
}

static kiln_error *mark_carried(assignment *a, const kiln_node *loop, int index) {
    KILN_TRY(mark_steering(a, loop->inputs[index + 2]));
    return mark_steering(a, loop->regions[0]->last->inputs[index + 1]);
}

static kiln_error *mark_sources(assignment *a, const kiln_value *value) {
    const kiln_node *node = value->producer;
    if (!node) {
        const kiln_node *loop = value->region->owner;
        return loop && value->index ? mark_carried(a, loop, value->index - 1) : NULL;
    }
    if (node->op == &kiln_op_loop) return mark_carried(a, node, value->index);
    for (int i = 0; i < node->region_count; i++) {
        KILN_TRY(mark_steering(a, node->regions[i]->last->inputs[value->index]));
    }
    if (a->roles[node->id] != KILN_ROLE_KERNEL || !suits_the_host(node)) return NULL;
    a->roles[node->id] = KILN_ROLE_HOST;
    for (int i = 0; i < node->input_count; i++) KILN_TRY(mark_steering(a, node->inputs[i]));
    return NULL;
}

/* Goes backwards, so that each node's users are settled before it is. */
static void share_with_host(const kiln_region *region, uint8_t *roles) {
    for (const kiln_node *node = region->last; node; node = node->previous) {
        for (int i = 0; i < node->region_count; i++) share_with_host(node->regions[i], roles);
        if (roles[node->id] < KILN_ROLE_PLANNED_AND_HOST) continue;
        for (int i = 0; i < node->input_count; i++) {
            const kiln_node *producer = node->inputs[i] ? node->inputs[i]->producer : NULL;
            if (producer && roles[producer->id] == KILN_ROLE_PLANNED) {
                roles[producer->id] = KILN_ROLE_PLANNED_AND_HOST;
            }
        }
    }
}

static kiln_error *assign(assignment *a, const kiln_graph *graph) {
    a->steers = KILN_NEW(&a->arena, bool, graph->value_count);
    if (!a->steers) return kiln_out_of_memory();
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        if (!node->op->infer || (node->op->traits & KILN_TRAIT_LIST)) {
            a->roles[node->id] = KILN_ROLE_HOST;
        } else if (follows_from_shapes(node, a->roles)) {
            a->roles[node->id] = KILN_ROLE_PLANNED;
        }
        for (int i = 0; i < node->input_count; i++) {
            if (is_steering_input(node, i)) KILN_TRY(mark_steering(a, node->inputs[i]));
        }
    }
    while (a->work.count) KILN_TRY(mark_sources(a, a->work.at[--a->work.count]));
    share_with_host(graph->main, a->roles);
    return NULL;
}

kiln_error *kiln_assign_roles(const kiln_graph *graph, uint8_t *out_roles) {
    assignment a = {0};
    a.roles = out_roles;
    kiln_error *error = assign(&a, graph);
    kiln_arena_free(&a.arena);
    return error;
}

static void mark_reads(const kiln_node *node, bool *is_read) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]) is_read[node->inputs[i]->id] = true;
    }
    for (int i = 0; i < node->region_count; i++) {
        KILN_EACH_NODE (inner, node->regions[i]) mark_reads(inner, is_read);
    }
}

static void skip(const kiln_node *node, uint8_t *roles) {
    roles[node->id] = KILN_ROLE_SKIPPED;
    for (int i = 0; i < node->region_count; i++) {
        KILN_EACH_NODE (inner, node->regions[i]) skip(inner, roles);
    }
}

kiln_error *kiln_skip_unwanted(const kiln_graph *graph, const bool *wanted, uint8_t *roles,
                               bool *out_needs_input) {
    const kiln_region *main = graph->main;
    bool *is_read = calloc(graph->value_count, sizeof(bool));
    if (!is_read) return kiln_out_of_memory();
    for (int i = 0; i < main->last->input_count; i++)
        is_read[main->last->inputs[i]->id] |= wanted[i];
    for (const kiln_node *node = main->last->previous; node; node = node->previous) {
        bool is_needed = false;
        for (int i = 0; i < node->output_count; i++) is_needed |= is_read[node->outputs[i]->id];
        if (is_needed) {
            mark_reads(node, is_read);
        } else {
            skip(node, roles);
        }
    }
    for (size_t i = 0; i < main->params.count; i++)
        out_needs_input[i] = is_read[main->params.at[i]->id];
    free(is_read);
    return NULL;
}
