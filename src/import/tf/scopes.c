#include "import/tf/scopes.h"

#include <assert.h>
#include <string.h>

#include "import/request.h"
#include "import/tf/rules/rules.h"

typedef struct analyser {
    kiln_arena *arena;
    kiln_tf_nodes *order;
    const kiln_limits *limits;
    kiln_map loops, branches;
} analyser;

bool kiln_tf_scope_contains(const kiln_tf_scope *outer, const kiln_tf_scope *inner) {
    while (inner && inner != outer) inner = inner->parent;
    return inner == outer;
}

bool kiln_tf_scope_encloses(const kiln_tf_scope *scope, const kiln_tf_scope *inner) {
    return kiln_tf_scope_contains(scope, inner) ||
           (scope->other_side && kiln_tf_scope_contains(scope->other_side, inner));
}

bool kiln_tf_scope_is_dead(const kiln_tf_scope *scope) {
    while (scope && !scope->is_dead) scope = scope->parent;
    return scope != NULL;
}

bool kiln_tf_scope_is_in_loop(const kiln_tf_scope *scope) {
    while (scope && scope->other_side) scope = scope->parent;
    return scope != NULL;
}

kiln_tf_scope *kiln_tf_scope_of(kiln_tf_tensor tensor) {
    assert(tensor.node);
    const kiln_tf_analysis *is = &tensor.node->is;
    if (tensor.node->role != KILN_TF_SWITCH || !is->branch) return is->scope;
    return tensor.index ? is->branch : is->branch->other_side;
}

kiln_tf_tensor kiln_tf_forwarded(kiln_tf_tensor tensor) {
    while (tensor.node->role == KILN_TF_IDENTITY_N &&
           (size_t)tensor.index < tensor.node->inputs.count) {
        tensor = tensor.node->inputs.at[tensor.index];
    }
    return tensor;
}

kiln_value *kiln_tf_known_value(kiln_tf_tensor tensor) {
    tensor = kiln_tf_forwarded(tensor);
    const kiln_tf_analysis *is = &tensor.node->is;
    return is->values && tensor.index < is->value_count ? is->values[tensor.index] : NULL;
}

kiln_tf_tensor kiln_tf_origin(kiln_tf_tensor tensor) {
    tensor = kiln_tf_forwarded(tensor);
    return tensor.node->is.origin.node ? tensor.node->is.origin : tensor;
}

kiln_tf_tensor kiln_tf_merge_input(const kiln_tf_node *merge, kiln_tf_role role) {
    for (size_t i = 0; merge->role == KILN_TF_MERGE && i < merge->inputs.count; i++) {
        if (merge->inputs.at[i].node->role == role) return merge->inputs.at[i];
    }
    return (kiln_tf_tensor){0};
}

kiln_tf_node *kiln_tf_leader(kiln_tf_node *merge) {
    while (merge->is.leader) {
        if (merge->is.leader->is.leader) merge->is.leader = merge->is.leader->is.leader;
        merge = merge->is.leader;
    }
    return merge;
}

bool kiln_tf_dependency(const kiln_tf_node *node, size_t index, kiln_tf_tensor *out) {
    size_t count = node->inputs.count;
    if (node->role == KILN_TF_MERGE && node->is.branch && index == count) {
        *out = node->is.branch->predicate;
        return true;
    }
    if (index >= count) return false;
    *out = kiln_tf_forwarded(node->inputs.at[index]);
    bool reads_first_only =
        node->role == KILN_TF_IDENTITY || (node->role == KILN_TF_SWITCH && node->is.branch);
    if (node->role == KILN_TF_IDENTITY_N || (reads_first_only && index > 0)) out->node = NULL;
    return true;
}

/* ---- Ordering. ---- */

static kiln_error *check_node(const kiln_tf_node *node) {
    if (node->fault) return kiln_errorf(KILN_INVALID_MODEL, "%s", node->fault);
    if (!node->rule || node->inputs.count >= (size_t)node->rule->input_count) return NULL;
    return kiln_errorf(KILN_INVALID_MODEL, "it has %zu inputs, but needs %d", node->inputs.count,
                       node->rule->input_count);
}

typedef struct visit {
    kiln_tf_node *node;
    size_t next_edge;
} visit;

typedef KILN_VEC(visit) visits;

static kiln_error *enter_node(analyser *a, kiln_tf_node *node, visits *path, kiln_tf_nodes *roots) {
    if (node->is.is_ordered) return NULL;
    if (node->is.is_reached) {
        return kiln_errorf(KILN_INVALID_MODEL, "node '%s' (%s) depends on itself", node->name,
                           node->op);
    }
    KILN_TRY_NOTE(check_node(node), "node '%s' (%s)", node->name, node->op);
    node->is.is_reached = true;
    for (size_t i = 0; i < node->effects.count; i++)
        KILN_TRY_PUSH(a->arena, roots, node->effects.at[i]);
    KILN_TRY_PUSH(a->arena, path, (visit){node});
    return NULL;
}

static kiln_error *order_nodes(analyser *a, const kiln_tf_tensors *outputs) {
    kiln_tf_nodes roots = {0};
    visits path = {0};
    for (size_t i = 0; i < outputs->count; i++)
        KILN_TRY_PUSH(a->arena, &roots, outputs->at[i].node);
    for (size_t i = 0; i < roots.count; i++) {
        KILN_TRY(enter_node(a, roots.at[i], &path, &roots));
        while (path.count) {
            kiln_tf_node *node = path.at[path.count - 1].node;
            size_t edge = path.at[path.count - 1].next_edge++, count = node->inputs.count;
            if (edge == count + node->controls.count) {
                node->is.is_ordered = true;
                KILN_TRY_PUSH(a->arena, a->order, node);
                path.count--;
                continue;
            }
            kiln_tf_node *from =
                edge < count ? node->inputs.at[edge].node : node->controls.at[edge - count];
            if (node->role == KILN_TF_MERGE && from->role == KILN_TF_NEXT_ITERATION) {
                KILN_TRY_PUSH(a->arena, &roots, from);
            } else {
                KILN_TRY(enter_node(a, from, &path, &roots));
            }
        }
    }
    return NULL;
}

/* ---- Labelling. ---- */

/* Bounds the walks from a scope to the outermost one. Several scopes may become one region. */
static kiln_error *check_depth(const analyser *a, const kiln_tf_scope *scope) {
    int depth = 0;
    for (; scope; scope = scope->parent) depth++;
    return kiln_check_nesting(a->limits, depth / 2);
}

/* The innermost scope among the node's inputs'. */
static void inherit_scope(kiln_tf_node *node) {
    kiln_tf_analysis *is = &node->is;
    for (size_t i = 0; i < node->inputs.count; i++) {
        kiln_tf_scope *scope = kiln_tf_scope_of(node->inputs.at[i]);
        if (kiln_tf_scope_contains(is->scope, scope)) {
            is->scope = scope;
        } else if (!kiln_tf_scope_contains(scope, is->scope)) {
            is->is_tangled = true;
        }
    }
    for (size_t i = 0; i < node->controls.count; i++) {
        kiln_tf_scope *scope = node->controls.at[i]->is.scope;
        if (kiln_tf_scope_contains(is->scope, scope)) is->scope = scope;
    }
}

static kiln_error *label_enter(analyser *a, kiln_tf_node *node) {
    void **entry = kiln_map_entry(a->arena, &a->loops, node->frame, strlen(node->frame) + 1);
    if (entry && !*entry) *entry = KILN_NEW(a->arena, kiln_tf_scope, 1);
    if (!entry || !*entry) return kiln_out_of_memory();
    kiln_tf_scope *loop = *entry, *outside = node->is.scope;
    if (kiln_tf_scope_contains(loop->parent, outside) && !kiln_tf_scope_contains(loop, outside)) {
        loop->parent = outside;
    }
    node->is.scope = loop;
    return check_depth(a, loop);
}

static kiln_error *label_switch(analyser *a, kiln_tf_node *node) {
    kiln_tf_scope *outside = node->is.scope;
    kiln_tf_tensor predicate = kiln_tf_origin(node->inputs.at[1]);
    if (predicate.node->role == KILN_TF_LOOP_CONDITION) {
        if (outside && !outside->other_side) {
            outside->predicate = predicate.node->inputs.at[0];
        } else {
            node->is.is_tangled = true;
        }
        return NULL;
    }
    uintptr_t key[] = {(uintptr_t)outside, (uintptr_t)predicate.node, (uintptr_t)predicate.index};
    void **entry = kiln_map_entry(a->arena, &a->branches, key, sizeof key);
    if (!entry) return kiln_out_of_memory();
    if (!*entry) {
        kiln_tf_scope *sides = KILN_NEW(a->arena, kiln_tf_scope, 2);
        if (!sides) return kiln_out_of_memory();
        sides[0] = (kiln_tf_scope){outside, predicate, &sides[1], .is_true_side = true};
        sides[1] = (kiln_tf_scope){outside, predicate, &sides[0]};
        *entry = sides;
    }
    node->is.branch = *entry;
    return check_depth(a, node->is.branch);
}

static void label_merge(kiln_tf_node *node) {
    kiln_tf_analysis *is = &node->is;
    if (kiln_tf_merge_input(node, KILN_TF_NEXT_ITERATION).node) {
        kiln_tf_node *enter = kiln_tf_merge_input(node, KILN_TF_ENTER).node;
        is->is_tangled = !enter || node->inputs.count != 2;
        is->scope = enter ? enter->is.scope : NULL;
        return;
    }
    kiln_tf_scope *first = kiln_tf_scope_of(node->inputs.at[0]);
    is->scope = first;
    if (node->inputs.count == 1) return;
    kiln_tf_scope *second = kiln_tf_scope_of(node->inputs.at[1]);
    /* One side may lie outside the condition, as it does once it has been cut. */
    kiln_tf_scope *inner = kiln_tf_scope_contains(first, second) ? second : first;
    kiln_tf_scope *other = inner == first ? second : first;
    if (node->inputs.count == 2 && inner && inner->other_side &&
        (other == inner->other_side || kiln_tf_scope_contains(other, inner->parent))) {
        is->branch = inner->is_true_side ? inner : inner->other_side;
        is->scope = inner->parent;
    } else {
        is->is_tangled = true;
    }
}

static kiln_error *label(analyser *a, kiln_tf_node *node) {
    kiln_tf_analysis *is = &node->is;
    if (node->role == KILN_TF_MERGE) {
        label_merge(node);
        return NULL;
    }
    inherit_scope(node);
    if (node->role == KILN_TF_IDENTITY || node->role == KILN_TF_SWITCH ||
        node->role == KILN_TF_ENTER) {
        is->origin = kiln_tf_origin(node->inputs.at[0]);
    }
    if (node->role == KILN_TF_ENTER) return label_enter(a, node);
    if (node->role == KILN_TF_SWITCH) return label_switch(a, node);
    if (node->role == KILN_TF_EXIT) {
        const kiln_tf_scope *loop = node->inputs.at[0].node->is.scope;
        is->is_tangled = !loop || loop->other_side || !loop->predicate.node;
        is->scope = loop ? loop->parent : NULL;
    }
    return NULL;
}

/* ---- Pruning and grouping. ---- */

static kiln_error *mark_needed(analyser *a, const kiln_tf_tensors *outputs) {
    kiln_tf_nodes work = {0};
    const kiln_tf_node sink = {.inputs = *outputs};
    for (const kiln_tf_node *node = &sink; node; node = work.count ? work.at[--work.count] : NULL) {
        kiln_tf_tensor input;
        for (size_t i = 0; kiln_tf_dependency(node, i, &input); i++) {
            if (!input.node || input.node->is.is_needed) continue;
            input.node->is.is_needed = true;
            KILN_TRY_PUSH(a->arena, &work, input.node);
        }
    }
    return NULL;
}

/* Joins `merge` with each Merge that uses one of the same nodes in their branches. Sharing the
 * predicate is not enough: one is_training serves conditions that follow each other. */
static kiln_error *join_sharers(analyser *a, kiln_map *owners, kiln_tf_nodes *work,
                                kiln_tf_node *merge) {
    const kiln_tf_scope *branch = merge->is.branch;
    for (const kiln_tf_node *node = merge; node;
         node = work->count ? work->at[--work->count] : NULL) {
        kiln_tf_tensor input;
        for (size_t i = 0; kiln_tf_dependency(node, i, &input); i++) {
            if (!input.node || input.node->role == KILN_TF_CONSTANT) continue;
            if (!kiln_tf_scope_encloses(branch, input.node->is.scope)) continue;
            const void *key[] = {branch, input.node};
            void **owner = kiln_map_entry(a->arena, owners, key, sizeof key);
            if (!owner) return kiln_out_of_memory();
            if (!*owner) {
                *owner = merge;
                KILN_TRY_PUSH(a->arena, work, input.node);
            } else if (kiln_tf_leader(*owner) != kiln_tf_leader(merge)) {
                kiln_tf_leader(merge)->is.leader = kiln_tf_leader(*owner);
            }
        }
    }
    return NULL;
}

static kiln_error *collect_members(analyser *a) {
    kiln_map owners = {0};
    kiln_tf_nodes work = {0};
    for (size_t i = 0; i < a->order->count; i++) {
        kiln_tf_node *node = a->order->at[i];
        if (node->is.is_needed && node->role == KILN_TF_MERGE && node->is.branch) {
            KILN_TRY(join_sharers(a, &owners, &work, node));
        }
    }
    for (size_t i = 0; i < a->order->count; i++) {
        kiln_tf_node *node = a->order->at[i];
        if (!node->is.is_needed || node->is.is_tangled) continue;
        kiln_tf_nodes *members = NULL;
        if (node->role == KILN_TF_EXIT) {
            members = &node->inputs.at[0].node->is.scope->exits;
        } else if (kiln_tf_merge_input(node, KILN_TF_NEXT_ITERATION).node) {
            members = &node->is.scope->merges;
        } else if (node->role == KILN_TF_MERGE && node->is.branch) {
            members = &kiln_tf_leader(node)->is.group;
        }
        if (members) KILN_TRY_PUSH(a->arena, members, node);
    }
    return NULL;
}

kiln_error *kiln_tf_analyse(kiln_tf_graph *graph, const kiln_tf_tensors *outputs,
                            kiln_tf_nodes *out_order) {
    for (size_t i = 0; i < graph->nodes.count; i++) graph->nodes.at[i]->is = (kiln_tf_analysis){0};
    *out_order = (kiln_tf_nodes){0};
    analyser a = {&graph->arena, out_order, &graph->request->limits};
    KILN_TRY(order_nodes(&a, outputs));
    for (size_t i = 0; i < out_order->count; i++) {
        kiln_tf_node *node = out_order->at[i];
        KILN_TRY_NOTE(label(&a, node), "node '%s' (%s)", node->name, node->op);
    }
    KILN_TRY(mark_needed(&a, outputs));
    return collect_members(&a);
}
