/* Rules for If and Loop. A loop's carried value i is its input i + 2 and output i, and its body's
 * parameter and result i + 1. */
#include "ir/infer.h"
#include "passes/match.h"
#include "passes/rules.h"

static bool is_defined_in(const kiln_region *region, const kiln_value *value) {
    return value && !kiln_is_constant(value) && kiln_region_contains(region, value->region);
}

/* A value that the body hands on unchanged is the initial one, inside the loop and after it. */
static kiln_error *bypass_loop(kiln_patch *patch, kiln_node *loop) {
    const kiln_region *body = loop->regions[0];
    for (int i = 0; i < loop->output_count; i++) {
        kiln_value *initial = loop->inputs[i + 2], *param = body->params.at[i + 1];
        const kiln_value *result = body->last->inputs[i + 1];
        if (result != param && result != initial) continue;
        if (!param->use_count && !loop->outputs[i]->use_count) continue;
        kiln_value_replace_uses(param, initial);
        KILN_TRY(kiln_patch_replace(patch, loop->outputs[i], initial));
    }
    return NULL;
}

const kiln_rule kiln_rule_bypass_loop = {"bypass-loop", KILN_OP_LOOP, bypass_loop};

/* A result that is the same outer value in both branches is that value. */
static kiln_error *bypass_if(kiln_patch *patch, kiln_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        kiln_value *result = node->regions[0]->last->inputs[i];
        if (result != node->regions[1]->last->inputs[i] || !node->outputs[i]->use_count) continue;
        KILN_TRY(kiln_patch_replace(patch, node->outputs[i], result));
    }
    return NULL;
}

const kiln_rule kiln_rule_bypass_if = {"bypass-if", KILN_OP_IF, bypass_if};

/* A choice between small tensors that exist already needs no wait for the host. */
static kiln_error *if_to_select(kiln_patch *patch, kiln_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        kiln_value *x = node->regions[0]->last->inputs[i], *y = node->regions[1]->last->inputs[i];
        if (x->region == node->regions[0] || y->region == node->regions[1] || x->type.is_list ||
            !kiln_type_is_small(&x->type) || !kiln_type_same_shape(&x->type, &y->type) ||
            !node->outputs[i]->use_count) {
            continue;
        }
        kiln_value *chosen = kiln_emit_select(patch->builder, node->inputs[0], x, y);
        KILN_TRY(kiln_patch_replace(patch, node->outputs[i], chosen));
    }
    return NULL;
}

const kiln_rule kiln_rule_if_to_select = {"if-to-select", KILN_OP_IF, if_to_select};

static bool operands_surely_broadcast(const kiln_node *node) {
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        bool holds_all = true;
        for (int j = 0; j < node->input_count && node->inputs[j]; j++) {
            holds_all &= kiln_broadcasts_into(&node->inputs[j]->type, &node->inputs[i]->type);
        }
        if (holds_all) return true;
    }
    return false;
}

static bool has_fixed_shapes(const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !kiln_type_is_static(&node->inputs[i]->type, NULL)) return false;
    }
    return kiln_type_is_static(&node->outputs[0]->type, NULL);
}

static bool divides_by_open_size(const kiln_node *dims) {
    const kiln_words *code = &((const kiln_dims_attrs *)dims->attrs)->code;
    bool has_constant_on_top = false;
    for (size_t i = 0; i < code->count; i++) {
        int64_t word = code->at[i];
        if (word == KILN_DIM_FLOOR_DIV && !has_constant_on_top) return true;
        has_constant_on_top = word == KILN_DIM_CONSTANT;
        i += word == KILN_DIM_AXIS ? 2 : has_constant_on_top;
    }
    return false;
}

bool kiln_cannot_fail(const kiln_node *node) {
    switch (node->op->id) {
    case KILN_OP_DIMS: return !divides_by_open_size(node);
    case KILN_OP_TRANSPOSE:
    case KILN_OP_BITCAST:
    case KILN_OP_REDUCE:
    case KILN_OP_SOFTMAX: return true;
    case KILN_OP_SLICE: return kiln_is_constant(node->inputs[3]);
    case KILN_OP_ELEMENTWISE: return operands_surely_broadcast(node);
    case KILN_OP_RESHAPE:
        return kiln_dim_equal(kiln_element_count(node->inputs[0]),
                              kiln_element_count(node->outputs[0]));
    case KILN_OP_MATMUL: {
        const kiln_type *a = &node->inputs[0]->type, *b = &node->inputs[1]->type;
        const kiln_matmul_attrs *attrs = node->attrs;
        return b->rank == 2 && kiln_dim_equal(a->dims[a->rank - 1 - attrs->transpose_a],
                                              b->dims[attrs->transpose_b]);
    }
    case KILN_OP_CONCAT:
    case KILN_OP_CONV:
    case KILN_OP_EXPAND:
    case KILN_OP_NORM:
    case KILN_OP_PAD:
    case KILN_OP_POOL: return has_fixed_shapes(node);
    default: return false;
    }
}

static bool is_invariant(const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (is_defined_in(node->parent, node->inputs[i])) return false;
    }
    return kiln_cannot_fail(node);
}

/* What is the same in every iteration is computed once, before the loop. */
static kiln_error *hoist_invariant(kiln_patch *patch, kiln_node *loop) {
    for (kiln_node *node = loop->regions[0]->first, *next; node; node = next) {
        next = node->next;
        if (!is_invariant(node)) continue;
        kiln_node_move_before(node, loop);
        patch->changed = true;
    }
    return NULL;
}

const kiln_rule kiln_rule_hoist_invariant = {"hoist-invariant", KILN_OP_LOOP, hoist_invariant};

typedef struct liveness {
    kiln_arena arena;
    bool *is_live; /* By value id. */
    KILN_VEC(const kiln_value *) work;
} liveness;

static kiln_error *mark(liveness *l, const kiln_value *value) {
    if (!value || l->is_live[value->id]) return NULL;
    l->is_live[value->id] = true;
    KILN_TRY_PUSH(&l->arena, &l->work, value);
    return NULL;
}

static kiln_error *mark_sources(liveness *l, const kiln_value *value) {
    const kiln_node *node = value->producer;
    if (!node) {
        const kiln_node *loop = value->region ? value->region->owner : NULL;
        return loop && value->index ? mark(l, loop->outputs[value->index - 1]) : NULL;
    }
    if (node->op == &kiln_op_loop) {
        const kiln_node *yield = node->regions[0]->last;
        KILN_TRY(mark(l, node->inputs[0]));
        KILN_TRY(mark(l, node->inputs[1]));
        KILN_TRY(mark(l, yield->inputs[0]));
        KILN_TRY(mark(l, node->inputs[value->index + 2]));
        return mark(l, yield->inputs[value->index + 1]);
    }
    for (int i = 0; i < node->region_count; i++) {
        KILN_TRY(mark(l, node->regions[i]->last->inputs[value->index]));
    }
    for (int i = 0; i < node->input_count; i++) KILN_TRY(mark(l, node->inputs[i]));
    return NULL;
}

/* Drops the inputs of `node` that belong to dead outputs of `owner`. They start at `first`. */
static void drop_dead_inputs(const liveness *l, const kiln_node *owner, kiln_node *node,
                             int first) {
    int kept = first;
    for (int i = 0; i < owner->output_count; i++) {
        kiln_value *input = node->inputs[first + i];
        kiln_node_set_input(node, first + i, NULL);
        if (l->is_live[owner->outputs[i]->id]) kiln_node_set_input(node, kept++, input);
    }
    node->input_count = kept;
}

static void drop_dead_results(const liveness *l, kiln_node *node) {
    bool is_loop = node->op == &kiln_op_loop;
    if (is_loop) drop_dead_inputs(l, node, node, 2);
    for (int i = 0; i < node->region_count; i++) {
        drop_dead_inputs(l, node, node->regions[i]->last, is_loop);
    }
    kiln_value **params = node->regions[0]->params.at;
    int kept = 0;
    for (int i = 0; i < node->output_count; i++) {
        if (!l->is_live[node->outputs[i]->id]) continue;
        node->outputs[kept] = node->outputs[i];
        node->outputs[kept]->index = kept;
        kept++;
        if (!is_loop) continue;
        params[kept] = params[i + 1];
        params[kept]->index = kept;
    }
    node->output_count = kept;
    if (is_loop) node->regions[0]->params.count = (size_t)kept + 1;
}

static kiln_error *remove_dead_results(liveness *l, kiln_graph *graph) {
    l->is_live = KILN_NEW(&l->arena, bool, graph->value_count);
    if (!l->is_live) return kiln_out_of_memory();
    const kiln_node *yield = graph->main->last;
    for (int i = 0; i < yield->input_count; i++) KILN_TRY(mark(l, yield->inputs[i]));
    while (l->work.count) KILN_TRY(mark_sources(l, l->work.at[--l->work.count]));
    for (kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        if (node->region_count) drop_dead_results(l, node);
    }
    kiln_graph_remove_dead_nodes(graph);
    return kiln_graph_refresh(graph);
}

kiln_error *kiln_remove_dead_results(kiln_graph *graph) {
    if (!graph->has_had_regions) return NULL;
    liveness l = {0};
    kiln_error *error = remove_dead_results(&l, graph);
    kiln_arena_free(&l.arena);
    return error;
}
