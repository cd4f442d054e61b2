/* Chooses the order of axes for each zone: a set of tensors that are linked by operators which work
 * in any order. A zone takes the order that leaves the least to transpose at its border. */
#include <math.h>

#include "base/sets.h"
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/permute.h"
#include "passes/rules.h"

enum {
    MAX_ORDERS = 5,
    TYPICAL_SIZE = 64, /* Stands in for a symbol when tensors are weighed. */
    KERNEL_COST = 256  /* In elements: of two equal choices, the one with fewer nodes wins. */
};

typedef struct zone {
    KILN_VEC(const kiln_value *) values;
    kiln_ints orders[MAX_ORDERS]; /* The candidates. The first is the present one. */
    int order_count, best;
    bool keeps_last_axis;
} zone;

typedef struct planner {
    kiln_arena arena;
    uint32_t *sets;  /* By value id. */
    zone **zones;    /* By the id that stands for a set. */
    bool *is_member; /* By value id. */
    KILN_VEC(zone *) all;
    const kiln_ints **chosen; /* By node id; NULL for a node that stays. */
    uint32_t node_count;
} planner;

static double cost_of_copy(const kiln_value *value) {
    return kiln_count_assuming(value->type.dims, value->type.rank, TYPICAL_SIZE) + KERNEL_COST;
}

/* True if the input is a member of the node's zone. Smaller operands are cheap to transpose. */
static bool links(const kiln_node *node, int index) {
    return kiln_can_permute(node) && kiln_input_follows_layout(node, index) &&
           !kiln_is_constant(node->inputs[index]) &&
           node->inputs[index]->type.rank == node->outputs[0]->type.rank;
}

/* True if the use transposes `value`, perhaps after a reshape. */
static bool wanted_order(const kiln_value *value, const kiln_node *user, kiln_ints *out) {
    if (user->op->id == KILN_OP_TRANSPOSE) {
        *out = *kiln_perm_of(user);
        return true;
    }
    if (user->op->id != KILN_OP_RESHAPE || user->inputs[0] != value) return false;
    const kiln_value *reshaped = user->outputs[0];
    const kiln_node *next = kiln_only_user(reshaped);
    return next && next->op->id == KILN_OP_TRANSPOSE && kiln_shape_is_foreseen(reshaped) &&
           kiln_perm_through_reshape(&reshaped->type, kiln_perm_of(next), &value->type, out);
}

/* True if `value` comes from a Transpose that can give it in another order at no further cost. */
static bool reorders_for_free(const kiln_value *value, const kiln_ints *order) {
    const kiln_node *reshape = kiln_producer_if(value, KILN_OP_RESHAPE);
    kiln_ints ignored;
    return reshape && kiln_producer_if(reshape->inputs[0], KILN_OP_TRANSPOSE) &&
           kiln_shape_is_foreseen(value) &&
           kiln_perm_through_reshape(&value->type, order, &reshape->inputs[0]->type, &ignored);
}

/* True if going from one order of the value's axes to another moves data. */
static bool differ(const kiln_value *value, const kiln_ints *from, const kiln_ints *to) {
    kiln_ints back = kiln_perm_inverse(from), change = kiln_perm_then(&back, to);
    kiln_type type = kiln_type_permuted(&value->type, from);
    return kiln_perm_moves_data(&change, &type);
}

/* Softmax and norms are fastest along the last axis. */
static bool is_strided_in(const kiln_node *node, const kiln_ints *order) {
    int64_t last = order->at[order->count - 1];
    if (node->op->id == KILN_OP_SOFTMAX) {
        return ((const kiln_softmax_attrs *)node->attrs)->axis != last;
    }
    if (node->op->id != KILN_OP_NORM) return false;
    const kiln_ints *axes = &((const kiln_norm_attrs *)node->attrs)->axes;
    return axes->count == 1 && axes->at[0] != last;
}

/* How many copies of `value` it takes to serve the zone in `order` and all other users. */
static int copies_of(const kiln_value *value, const kiln_ints *order) {
    const kiln_node *producer = value->producer;
    kiln_ints present = kiln_perm_identity(order->count), source = present, wanted;
    int copies = 0;
    if (producer && kiln_can_permute(producer)) {
        source = *order;
        copies += is_strided_in(producer, order);
    } else if (kiln_producer_if(value, KILN_OP_TRANSPOSE)) {
        source = kiln_perm_inverse(kiln_perm_of(producer));
    } else if (reorders_for_free(value, order)) {
        source = *order;
    }
    copies += differ(value, &source, order);
    /* Users that want the same order share one copy. */
    kiln_ints served = *order;
    KILN_EACH_USE (use, value) {
        if (links(use->node, use->index) || use->node->op->traits & KILN_TRAIT_SHAPES_ONLY)
            continue;
        if (!wanted_order(value, use->node, &wanted)) wanted = present;
        if (!differ(value, &source, &wanted) || !differ(value, order, &wanted)) continue;
        copies += differ(value, &served, &wanted);
        served = wanted;
    }
    return copies;
}

static void propose(zone *z, const kiln_ints *order) {
    if (z->keeps_last_axis && order->at[order->count - 1] != order->count - 1) return;
    for (int i = 0; i < z->order_count; i++) {
        if (kiln_perm_equal(&z->orders[i], order)) return;
    }
    if (z->order_count < MAX_ORDERS) z->orders[z->order_count++] = *order;
}

static void propose_orders(zone *z, const kiln_value *value) {
    kiln_ints order;
    if (kiln_producer_if(value, KILN_OP_TRANSPOSE)) {
        order = kiln_perm_inverse(kiln_perm_of(value->producer));
        propose(z, &order);
    }
    KILN_EACH_USE (use, value) {
        if (wanted_order(value, use->node, &order)) propose(z, &order);
    }
}

static void choose_order(zone *z) {
    z->orders[z->order_count++] = kiln_perm_identity(z->values.at[0]->type.rank);
    for (size_t v = 0; v < z->values.count; v++) propose_orders(z, z->values.at[v]);
    double least = INFINITY;
    for (int i = 0; i < z->order_count && z->order_count > 1; i++) {
        double cost = 0;
        for (size_t v = 0; v < z->values.count; v++) {
            cost += copies_of(z->values.at[v], &z->orders[i]) * cost_of_copy(z->values.at[v]);
        }
        if (cost >= least) continue;
        least = cost;
        z->best = i;
    }
}

static zone *zone_of(const planner *p, const kiln_value *value) {
    return p->zones[kiln_sets_find(p->sets, value->id)];
}

static kiln_error *add_member(planner *p, const kiln_value *value) {
    if (p->is_member[value->id]) return NULL;
    p->is_member[value->id] = true;
    zone **place = &p->zones[kiln_sets_find(p->sets, value->id)];
    if (!*place) {
        *place = KILN_NEW(&p->arena, zone, 1);
        if (!*place) return kiln_out_of_memory();
        KILN_TRY_PUSH(&p->arena, &p->all, *place);
    }
    KILN_TRY_PUSH(&p->arena, &(*place)->values, value);
    return NULL;
}

static kiln_error *find_zones(planner *p, const kiln_graph *graph) {
    for (kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        for (int i = 0; i < node->input_count; i++) {
            if (links(node, i)) kiln_sets_join(p->sets, node->inputs[i]->id, node->outputs[0]->id);
        }
    }
    for (kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        if (!kiln_can_permute(node)) continue;
        KILN_TRY(add_member(p, node->outputs[0]));
        if (node->op->id == KILN_OP_MATMUL) zone_of(p, node->outputs[0])->keeps_last_axis = true;
        for (int i = 0; i < node->input_count; i++) {
            if (links(node, i)) KILN_TRY(add_member(p, node->inputs[i]));
        }
    }
    return NULL;
}

static kiln_error *permute_chosen(kiln_patch *patch, kiln_node *node) {
    const planner *p = patch->user;
    if (node->id >= p->node_count || !p->chosen[node->id]) return NULL;
    return kiln_replace_root(patch, node,
                             kiln_emit_permuted(patch->builder, node, p->chosen[node->id]));
}

static const kiln_rule permute_rule = {"permute-zone", KILN_ANY_OP, permute_chosen};

static kiln_error *choose_layouts(planner *p, kiln_graph *graph, bool *out_changed) {
    p->node_count = graph->node_count;
    p->sets = kiln_sets_create(&p->arena, graph->value_count);
    p->zones = KILN_NEW(&p->arena, zone *, graph->value_count);
    p->is_member = KILN_NEW(&p->arena, bool, graph->value_count);
    p->chosen = KILN_NEW(&p->arena, const kiln_ints *, graph->node_count);
    if (!p->sets || !p->zones || !p->is_member || !p->chosen) return kiln_out_of_memory();
    KILN_TRY(find_zones(p, graph));

    for (size_t i = 0; i < p->all.count; i++) {
        zone *z = p->all.at[i];
        choose_order(z);
        for (size_t v = 0; v < z->values.count && z->best; v++) {
            const kiln_node *node = z->values.at[v]->producer;
            if (node && kiln_can_permute(node)) p->chosen[node->id] = &z->orders[z->best];
        }
        *out_changed |= z->best != 0;
    }
    const kiln_rule *rules[] = {&permute_rule, &kiln_rule_merge_transposes};
    return *out_changed ? kiln_rewrite(graph, rules, KILN_COUNT_OF(rules), p, NULL) : NULL;
}

kiln_error *kiln_choose_layouts(kiln_graph *graph, bool *out_changed) {
    planner p = {0};
    *out_changed = false;
    kiln_error *error = choose_layouts(&p, graph, out_changed);
    kiln_arena_free(&p.arena);
    return error;
}
