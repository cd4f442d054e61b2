/* Folds nodes whose operands are large constants, unless the engine would grow too much. */
#include "base/integer.h"
#include "base/sets.h"
#include "passes/match.h"
#include "passes/rules.h"

enum {
    /* An engine may exceed its weights by 2% plus 1 MiB, and a build may simplify twice. */
    FREE_ELEMENTS = 64 * 1024,
    ELEMENTS_PER_FREE_ELEMENT = 140,
    /* Repeating elements at run time costs no more than reading the repeats. */
    MAX_REPEATED_ELEMENTS = 16 * 1024,
    MAX_USERS_EXAMINED = 256
};

int64_t kiln_folding_allowance(const kiln_graph *graph) {
    int64_t elements = 0;
    for (const kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        if (weight->values && kiln_weight_use_count(weight)) {
            elements += kiln_type_count(&weight->values->type);
        }
    }
    return FREE_ELEMENTS + elements / ELEMENTS_PER_FREE_ELEMENT;
}

/* The elements that `node` makes, or -1 if not even constant inputs would let it be folded. */
static int64_t made_count(const kiln_node *node) {
    if (!node->op->reference && !(node->op->traits & KILN_TRAIT_VIEW)) return -1;
    if (node->op->traits & (KILN_TRAIT_RANDOM | KILN_TRAIT_LIST)) return -1;
    int64_t total = 0;
    for (int i = 0; i < node->output_count; i++) {
        int64_t count = kiln_type_count(&node->outputs[i]->type);
        if (count < 0) return -1;
        total += count;
    }
    return total;
}

/* The elements that folding `node` would make, or -1 if it cannot be folded. */
static int64_t folded_count(const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !kiln_is_constant(node->inputs[i])) return -1;
    }
    return made_count(node);
}

/* The share of a weight that folding one of its users frees. Nothing, if another user keeps it;
 * else in proportion to what each makes of it, so that the slices of one weight fold for free. */
static int64_t freed_count(const kiln_value *constant, int64_t made) {
    if (kiln_weight_use_count(constant->weight) > MAX_USERS_EXAMINED) return 0;
    double made_by_all = 0;
    for (const kiln_value *view = constant->weight->values; view; view = view->next_view) {
        KILN_EACH_USE (use, view) {
            int64_t count = folded_count(use->node);
            if (count < 0) return 0;
            made_by_all += (double)count;
        }
    }
    if (made_by_all == 0) return 0;
    double share = (double)kiln_type_count(&constant->type) * ((double)made / made_by_all);
    return kiln_min(made, (int64_t)(share + 0.5));
}

/* Counts elements, not bytes, so that weights which the model stores narrow are widened. */
static int64_t growth_of(const kiln_node *node, int64_t made) {
    if (node->op->traits & KILN_TRAIT_VIEW) return 0;
    int64_t growth = made;
    for (int i = 0; i < node->input_count && growth > 0; i++) {
        if (node->inputs[i]) growth -= freed_count(node->inputs[i], made);
    }
    return kiln_max(growth, 0);
}

static kiln_error *fold_constants(kiln_patch *patch, kiln_node *node) {
    kiln_pass_state *state = patch->user;
    int64_t made = folded_count(node);
    if (made < 0) return NULL;
    int64_t growth = growth_of(node, made);
    if (growth > state->spare_elements) {
        state->has_refused_folds = true;
        return NULL;
    }
    if (node->op->id == KILN_OP_EXPAND && growth > MAX_REPEATED_ELEMENTS) return NULL;
    KILN_TRY(kiln_patch_fold(patch, node, kiln_fold_node));
    if (patch->changed) state->spare_elements -= growth;
    return NULL;
}

const kiln_rule kiln_rule_fold_constants = {"fold-constants", KILN_ANY_OP, fold_constants};

/* ---- Formulas: connected nodes that read only constants and each other. ---- */

typedef struct formulas {
    kiln_arena arena;
    uint32_t node_count;
    bool *is_step;   /* By node id. */
    uint32_t *sets;  /* Of value ids: a set for each formula. */
    int64_t *growth; /* By set. */
} formulas;

/* A step that enlarges its operands is left to the rule above, which bounds the memory here. */
static bool is_step(const formulas *f, const kiln_node *node) {
    int64_t largest = 0;
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (!input) continue;
        if (!kiln_is_constant(input) && !(input->producer && f->is_step[input->producer->id])) {
            return false;
        }
        largest = kiln_max(largest, kiln_type_count(&input->type));
    }
    return node->output_count == 1 && made_count(node) >= 0 && made_count(node) <= largest;
}

static bool has_other_reader(const formulas *f, const kiln_value *value) {
    KILN_EACH_USE (use, value) {
        if (!f->is_step[use->node->id]) return true;
    }
    return false;
}

static void join_operands(formulas *f, const kiln_node *step) {
    for (int i = 0; i < step->input_count; i++) {
        const kiln_value *input = step->inputs[i];
        if (!input || (kiln_is_constant(input) && kiln_type_is_small(&input->type))) continue;
        if (kiln_is_constant(input)) input = input->weight->values;
        kiln_sets_join(f->sets, input->id, step->outputs[0]->id);
    }
}

static void count_growth(formulas *f, const kiln_graph *graph) {
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        if (!f->is_step[node->id] || !has_other_reader(f, node->outputs[0])) continue;
        f->growth[kiln_sets_find(f->sets, node->outputs[0]->id)] += made_count(node);
    }
    for (const kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        const kiln_value *view = weight->values;
        while (view && !has_other_reader(f, view)) view = view->next_view;
        if (view || !weight->values) continue;
        f->growth[kiln_sets_find(f->sets, weight->values->id)] -=
            kiln_type_count(&weight->values->type);
    }
}

static kiln_error *fold_step(kiln_patch *patch, kiln_node *node) {
    formulas *f = patch->user;
    if (node->id >= f->node_count || !f->is_step[node->id]) return NULL;
    if (f->growth[kiln_sets_find(f->sets, node->outputs[0]->id)] > 0) return NULL;
    return kiln_patch_fold(patch, node, kiln_fold_node);
}

static kiln_error *fold_formulas(formulas *f, kiln_graph *graph) {
    static const kiln_rule rule = {"fold-formulas", KILN_ANY_OP, fold_step};
    f->is_step = KILN_NEW(&f->arena, bool, graph->node_count);
    f->sets = kiln_sets_create(&f->arena, graph->value_count);
    f->growth = KILN_NEW(&f->arena, int64_t, graph->value_count);
    if (!f->is_step || !f->sets || !f->growth) return kiln_out_of_memory();
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        f->is_step[node->id] = is_step(f, node);
        if (f->is_step[node->id]) join_operands(f, node);
    }
    count_growth(f, graph);
    return kiln_rewrite(graph, (const kiln_rule *[]){&rule}, 1, f, NULL);
}

kiln_error *kiln_fold_formulas(kiln_graph *graph) {
    formulas f = {.node_count = graph->node_count};
    kiln_error *error = fold_formulas(&f, graph);
    kiln_arena_free(&f.arena);
    return error;
}
