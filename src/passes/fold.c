/* Folds nodes whose operands are large constants, unless the engine would grow too much. */
#include "base/integer.h"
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

/* The elements that folding `node` would make, or -1 if it cannot be folded. */
static int64_t folded_count(const kiln_node *node) {
    if (!node->op->reference || node->op->traits & (KILN_TRAIT_RANDOM | KILN_TRAIT_LIST)) return -1;
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && !kiln_is_constant(node->inputs[i])) return -1;
    }
    int64_t total = 0;
    for (int i = 0; i < node->output_count; i++) {
        int64_t count = kiln_type_count(&node->outputs[i]->type);
        if (count < 0) return -1;
        total += count;
    }
    return total;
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
    if (growth > state->spare_elements) return NULL;
    if (node->op->id == KILN_OP_EXPAND && growth > MAX_REPEATED_ELEMENTS) return NULL;

    kiln_value *folded[KILN_MAX_OUTPUTS];
    if (!kiln_fold_node(patch->builder, node, folded)) return NULL;
    state->spare_elements -= growth;
    for (int i = 0; i < node->output_count; i++) {
        KILN_TRY(kiln_patch_replace(patch, node->outputs[i], folded[i]));
    }
    return NULL;
}

const kiln_rule kiln_rule_fold_constants = {"fold-constants", KILN_ANY_OP, fold_constants};
