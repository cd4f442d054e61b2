#include "ir/rewrite.h"

#include "ir/fold.h"
#include "ir/infer.h"

typedef struct kiln_rewriter {
    kiln_graph *graph;
    const kiln_rule *const *rules;
    size_t rule_count;
    void *user;
    kiln_arena arena;
    KILN_VEC(kiln_value *) orphans; /* Values that may have lost their last use. */
    kiln_node *heir;                /* Takes the source names of the nodes that are removed. */
    uint64_t changes_left;
    bool changed;
} kiln_rewriter;

static bool can_stand_for(const kiln_type *old_type, const kiln_type *new_type) {
    if (old_type->dtype != new_type->dtype || old_type->is_list != new_type->is_list) return false;
    if (old_type->is_list) return true;
    if (old_type->rank != new_type->rank) return false;
    for (int i = 0; i < old_type->rank; i++) {
        if (kiln_dim_differ(old_type->dims[i], new_type->dims[i])) return false;
    }
    return true;
}

static kiln_error *replace(kiln_patch *patch, kiln_value *old_value, kiln_value *new_value) {
    if (old_value == new_value) return NULL;
    kiln_rewriter *rewriter = patch->rewriter;
    KILN_TRY_PUSH(&rewriter->arena, &rewriter->orphans, old_value);
    if (!rewriter->heir && old_value->use_count) rewriter->heir = new_value->producer;
    kiln_value_replace_uses(old_value, new_value);
    patch->changed = true;
    return NULL;
}

kiln_error *kiln_patch_replace(kiln_patch *patch, kiln_value *old_value, kiln_value *new_value) {
    KILN_TRY(kiln_builder_take_error(patch->builder));
    if (!can_stand_for(&old_value->type, &new_value->type)) {
        return kiln_errorf(KILN_INTERNAL_ERROR, "%s cannot replace %s",
                           kiln_type_label(&new_value->type).text,
                           kiln_type_label(&old_value->type).text);
    }
    return replace(patch, old_value, new_value);
}

kiln_error *kiln_patch_fold(kiln_patch *patch, kiln_node *root, kiln_fold_fn *fold) {
    kiln_value *folded[KILN_MAX_OUTPUTS];
    if (!fold(patch->builder, root, folded)) return NULL;
    for (int i = 0; i < root->output_count; i++) {
        KILN_TRY(kiln_patch_replace(patch, root->outputs[i], folded[i]));
    }
    return NULL;
}

/* Notes all that the node reads, in its regions too. */
static kiln_error *orphan_inputs(kiln_rewriter *rewriter, const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]) KILN_TRY_PUSH(&rewriter->arena, &rewriter->orphans, node->inputs[i]);
    }
    for (int i = 0; i < node->region_count; i++) {
        KILN_EACH_NODE (inner, node->regions[i]) KILN_TRY(orphan_inputs(rewriter, inner));
    }
    return NULL;
}

static kiln_error *remove_orphans(kiln_rewriter *rewriter) {
    while (rewriter->orphans.count) {
        kiln_value *value = rewriter->orphans.at[--rewriter->orphans.count];
        if (value->use_count) continue;
        if (value->weight) kiln_graph_release_weight(rewriter->graph, value->weight);
        kiln_node *node = value->producer, *heir = rewriter->heir;
        if (!node || !node->parent || !kiln_node_is_dead(node)) continue;
        KILN_TRY(orphan_inputs(rewriter, node));
        if (heir && heir->parent && !kiln_node_take_sources(heir, node))
            return kiln_out_of_memory();
        kiln_node_remove(node);
    }
    return NULL;
}

/* The first node from `node` on that has not been removed. A region's Yield never is. */
static kiln_node *first_remaining(kiln_node *node) {
    while (node && !node->parent) node = node->next;
    return node;
}

static kiln_error *inline_branch(kiln_patch *patch, kiln_node *node) {
    double truth;
    if (node->op != &kiln_op_if || !kiln_constant_scalar(node->inputs[0], &truth)) return NULL;
    kiln_region *branch = node->regions[truth == 0];
    while (branch->first != branch->last) kiln_node_move_before(branch->first, node);
    for (int i = 0; i < node->output_count; i++) {
        KILN_TRY(replace(patch, node->outputs[i], branch->last->inputs[i]));
    }
    return NULL;
}

static kiln_error *fold(kiln_patch *patch, kiln_node *node) {
    return kiln_patch_fold(patch, node, kiln_fold_simply);
}

static const kiln_rule rule_inline_branch = {"inline-branch", KILN_OP_IF, inline_branch};
static const kiln_rule rule_fold = {"fold", KILN_ANY_OP, fold};

/* Where to go on after a rule ran at `root`, which stood between `before` and `after`. */
static kiln_node *resume_point(kiln_region *region, kiln_node *root, const kiln_node *before,
                               kiln_node *after, uint32_t first_new_id) {
    kiln_node *node = root->parent == region ? root : first_remaining(after);
    if (!node || node->parent != region) return region->first;
    bool before_stands = !before || before->parent == region;
    while (node->previous &&
           (before_stands ? node->previous != before : node->previous->id >= first_new_id)) {
        node = node->previous;
    }
    return node;
}

/* Tries one rule. If it changed the graph, sets the node to go on from. */
static kiln_error *try_rule(kiln_rewriter *rewriter, const kiln_rule *rule, kiln_node *root,
                            kiln_node **out_resume) {
    if (rule->root != KILN_ANY_OP && rule->root != root->op->id) return NULL;
    kiln_region *region = root->parent;
    kiln_node *before = root->previous, *after = root->next;
    uint32_t first_new_id = rewriter->graph->node_count;
    kiln_builder builder = kiln_builder_before(root);
    kiln_patch patch = {&builder, rewriter->user, false, rewriter};
    rewriter->heir = NULL;
    kiln_error *error = rule->apply(&patch, root);
    kiln_builder_fail(&builder, error);
    if (builder.error) {
        error = builder.error;
        return kiln_error_status(error) == KILN_INTERNAL_ERROR
                   ? kiln_error_note(error, "rule %s", rule->name)
                   : error;
    }
    if (!patch.changed && rewriter->graph->node_count == first_new_id) return NULL;

    kiln_node *resume = resume_point(region, root, before, after, first_new_id);
    for (kiln_node *node = resume; node && node->id >= first_new_id; node = node->next) {
        if (node->output_count) {
            KILN_TRY_PUSH(&rewriter->arena, &rewriter->orphans, node->outputs[0]);
        }
    }
    KILN_TRY(remove_orphans(rewriter));
    if (!patch.changed) return NULL;
    if (!rewriter->changes_left--) {
        return kiln_errorf(KILN_INTERNAL_ERROR, "rule %s never comes to rest", rule->name);
    }
    rewriter->changed = true;
    *out_resume = first_remaining(resume);
    return NULL;
}

static kiln_error *sweep(kiln_rewriter *rewriter, kiln_region *region);

static kiln_error *visit(kiln_rewriter *rewriter, kiln_node *node, kiln_node **out_resume) {
    KILN_TRY(try_rule(rewriter, &rule_inline_branch, node, out_resume));
    if (*out_resume) return NULL;
    KILN_TRY(kiln_node_infer(node));
    for (int i = 0; i < node->region_count; i++) KILN_TRY(sweep(rewriter, node->regions[i]));
    if (node->region_count) KILN_TRY(kiln_node_infer(node));

    /* A rule that edits the node's inputs in place leaves the old ones behind. */
    rewriter->orphans.count = 0;
    if (!node->region_count) KILN_TRY(orphan_inputs(rewriter, node));
    KILN_TRY(try_rule(rewriter, &rule_fold, node, out_resume));
    for (size_t i = 0; i < rewriter->rule_count && !*out_resume && node->parent; i++) {
        KILN_TRY(try_rule(rewriter, rewriter->rules[i], node, out_resume));
    }
    return NULL;
}

static kiln_error *sweep(kiln_rewriter *rewriter, kiln_region *region) {
    kiln_node *node = region->first;
    while (node) {
        kiln_node *resume = NULL;
        kiln_error *error = visit(rewriter, node, &resume);
        if (error) return kiln_error_at_node(error, node);
        node = resume ? resume : first_remaining(node->next);
    }
    return NULL;
}

kiln_error *kiln_rewrite(kiln_graph *graph, const kiln_rule *const *rules, size_t rule_count,
                         void *user, bool *out_changed) {
    enum { CHANGES_PER_NODE = 200, CHANGES_AT_LEAST = 100000 };
    kiln_rewriter rewriter = {graph, rules, rule_count, user};
    rewriter.changes_left = (uint64_t)graph->node_count * CHANGES_PER_NODE + CHANGES_AT_LEAST;
    kiln_graph_remove_dead_nodes(graph);
    kiln_error *error = sweep(&rewriter, graph->main);
    kiln_arena_free(&rewriter.arena);
    if (error) return error;
    kiln_graph_remove_dead_nodes(graph);
    kiln_graph_release_unused_weights(graph);
    if (out_changed) *out_changed = rewriter.changed;
    return NULL;
}
