/* Merges nodes that compute the same function of the same values. */
#include <string.h>

#include "ir/infer.h"
#include "ops/ops.h"
#include "passes/rules.h"

enum { FEW = 2 };

typedef kiln_node *few_nodes[FEW];

typedef struct merger {
    kiln_arena arena;
    few_nodes *readers; /* By the id of their newest input. */
    kiln_map seen;      /* From an operator, inputs and attributes to the first such node. */
    kiln_text key;
} merger;

static void write_key(kiln_text *key, const kiln_node *node, int input_count) {
    key->size = 0;
    kiln_text_append(key, &node->op->id, sizeof node->op->id);
    kiln_text_append(key, &input_count, sizeof input_count);
    for (int i = 0; i < input_count; i++) {
        uint32_t id = node->inputs[i] ? node->inputs[i]->id : UINT32_MAX;
        kiln_text_append(key, &id, sizeof id);
    }
    kiln_attrs_encode(node->op, node->attrs, key);
}

static bool has_same_inputs(const kiln_node *a, const kiln_node *b) {
    return a->input_count == b->input_count &&
           !memcmp(a->inputs, b->inputs, (size_t)a->input_count * sizeof(kiln_value *));
}

static kiln_error *are_twins(merger *m, const kiln_node *a, const kiln_node *b, bool *out) {
    *out = a->op == b->op && has_same_inputs(a, b) && kiln_region_contains(a->parent, b->parent);
    if (!*out) return NULL;
    m->key.size = 0;
    kiln_attrs_encode(a->op, a->attrs, &m->key);
    size_t size = m->key.size;
    kiln_attrs_encode(b->op, b->attrs, &m->key);
    if (m->key.failed) return kiln_out_of_memory();
    *out = m->key.size == 2 * size && (!size || !memcmp(m->key.data, m->key.data + size, size));
    return NULL;
}

static kiln_error *find_twin_by_hash(merger *m, kiln_node *node, kiln_node **out_twin) {
    write_key(&m->key, node, node->input_count);
    if (m->key.failed) return kiln_out_of_memory();
    void **entry = kiln_map_entry(&m->arena, &m->seen, m->key.data, m->key.size);
    if (!entry) return kiln_out_of_memory();
    kiln_node *earlier = *entry;
    /* The walk never returns to a region that it has left, so an entry from one may be replaced. */
    *out_twin = earlier && kiln_region_contains(earlier->parent, node->parent) ? earlier : NULL;
    if (!*out_twin) *entry = node;
    return NULL;
}

/* Finds an equal node that `node` can see, or else records `node` and gives NULL. The first few
 * readers of a value are filed under it, since a large table is slow for missing the caches. */
static kiln_error *find_twin(merger *m, kiln_node *node, kiln_node **out_twin) {
    uint32_t newest = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && node->inputs[i]->id > newest) newest = node->inputs[i]->id;
    }
    for (kiln_node **place = m->readers[newest]; place < m->readers[newest] + FEW; place++) {
        if (!*place) {
            *place = node;
            return NULL;
        }
        bool is_twin;
        KILN_TRY(are_twins(m, *place, node, &is_twin));
        if (!is_twin) continue;
        *out_twin = *place;
        return NULL;
    }
    return find_twin_by_hash(m, node, out_twin);
}

static bool can_merge(const kiln_node *node) {
    return node->op->id != KILN_OP_YIELD && !node->region_count &&
           !(node->op->traits & (KILN_TRAIT_RANDOM | KILN_TRAIT_LIST));
}

static kiln_error *merge_all(merger *m, kiln_graph *graph, bool *out_changed) {
    m->readers = KILN_NEW(&m->arena, few_nodes, graph->value_count);
    if (!m->readers) return kiln_out_of_memory();
    for (kiln_node *node = graph->main->first, *next; node; node = next) {
        next = kiln_graph_walk_next(node);
        kiln_node *twin = NULL;
        if (can_merge(node)) KILN_TRY(find_twin(m, node, &twin));
        if (!twin) continue;
        for (int i = 0; i < node->output_count; i++) {
            kiln_value_replace_uses(node->outputs[i], twin->outputs[i]);
        }
        if (!kiln_node_take_sources(twin, node)) return kiln_out_of_memory();
        kiln_node_remove(node);
        *out_changed = true;
    }
    return NULL;
}

/* Makes a Concat that adds one part to an earlier one's read that one. */
static kiln_error *extend_concat(merger *m, kiln_node *node, bool *out_changed) {
    kiln_node *shorter = NULL;
    if (node->input_count > 2) {
        write_key(&m->key, node, node->input_count - 1);
        if (m->key.failed) return kiln_out_of_memory();
        shorter = kiln_map_get(&m->seen, m->key.data, m->key.size);
    }
    write_key(&m->key, node, node->input_count);
    if (m->key.failed) return kiln_out_of_memory();
    KILN_TRY(kiln_map_put(&m->arena, &m->seen, m->key.data, m->key.size, node));
    if (!shorter || shorter->parent != node->parent) return NULL;
    kiln_node_set_input(node, 0, shorter->outputs[0]);
    kiln_node_set_input(node, 1, node->inputs[node->input_count - 1]);
    while (node->input_count > 2) kiln_node_set_input(node, --node->input_count, NULL);
    *out_changed = true;
    return NULL;
}

static kiln_error *extend_concats(merger *m, kiln_graph *graph, bool *out_changed) {
    for (kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        if (node->op->id == KILN_OP_CONCAT) KILN_TRY(extend_concat(m, node, out_changed));
    }
    return NULL;
}

static kiln_error *run(kiln_graph *graph, kiln_error *(*pass)(merger *, kiln_graph *, bool *)) {
    merger m = {0};
    bool changed = false;
    kiln_error *error = pass(&m, graph, &changed);
    kiln_text_free(&m.key);
    kiln_arena_free(&m.arena);
    return error || !changed ? error : kiln_graph_refresh(graph);
}

kiln_error *kiln_merge_duplicates(kiln_graph *graph) {
    return run(graph, merge_all);
}

kiln_error *kiln_nest_concats(kiln_graph *graph) {
    return run(graph, extend_concats);
}
