/* Rewriting a graph with local rules. */
#ifndef KILN_IR_REWRITE_H
#define KILN_IR_REWRITE_H

#include "ir/builder.h"

/* One rule's change at one node. An untouched patch means no match. */
typedef struct kiln_patch {
    kiln_builder *builder; /* Emits just before the root, under the root's name. */
    void *user;            /* As passed to kiln_rewrite(). */
    bool changed;          /* Set it after editing the graph in any other way. */
    struct kiln_rewriter *rewriter;
} kiln_patch;

/* Makes every user of `old_value`, which is an output of the root or of a node after it, use
 * `new_value`, which has its dtype and shape and was not computed from it. Returns the builder's
 * error if it has one. Nodes that become unused are removed when the rule returns, and their source
 * names go to `new_value`'s producer. */
KILN_MUST_USE kiln_error *kiln_patch_replace(kiln_patch *patch, kiln_value *old_value,
                                             kiln_value *new_value);

/* Replaces all of the root's outputs with what `fold`, such as kiln_fold_node(), gives, if any. */
typedef bool kiln_fold_fn(kiln_builder *b, const kiln_node *node, kiln_value **out_values);
KILN_MUST_USE kiln_error *kiln_patch_fold(kiln_patch *patch, kiln_node *root, kiln_fold_fn *fold);

enum { KILN_ANY_OP = 0 };

typedef struct kiln_rule {
    const char *name;
    int root; /* An operator's id, or KILN_ANY_OP. */
    /* Declines early. Whatever it emitted without using is dropped. */
    kiln_error *(*apply)(kiln_patch *patch, kiln_node *root);
} kiln_rule;

/* One sweep over the graph in order, regions included. At each node it infers types again,
 * simplifies as a builder would, inlines an If whose condition is constant, and tries the rules in
 * order; after a change it goes on from the first new node. The types of the root and of all before
 * it are current; later nodes' may mention stale symbols. Weights that lose their last use are
 * freed. `out_changed` may be NULL. */
KILN_MUST_USE kiln_error *kiln_rewrite(kiln_graph *graph, const kiln_rule *const *rules,
                                       size_t rule_count, void *user, bool *out_changed);

#endif
