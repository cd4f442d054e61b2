/* Finding the structure in a graph of Switch, Merge, Enter and Exit nodes: which nodes the outputs
 * need, and in which branch or loop each of them lies. Only edges are looked at, never names. */
#ifndef KILN_IMPORT_TF_SCOPES_H
#define KILN_IMPORT_TF_SCOPES_H

#include "import/tf/graph.h"

/* A loop, or one side of a condition. The outermost scope is NULL. */
struct kiln_tf_scope {
    kiln_tf_scope *parent;
    kiln_tf_tensor predicate;
    kiln_tf_scope *other_side; /* NULL for a loop. */
    bool is_true_side;
    bool is_dead;                /* Its predicate turned out to be a constant that rules it out. */
    kiln_tf_nodes merges, exits; /* A loop's needed ones. */
};

/* Fills every node's analysis afresh, and lists the reached nodes, each after its inputs but for
 * the edges that close loops. */
KILN_MUST_USE kiln_error *kiln_tf_analyse(kiln_tf_graph *graph, const kiln_tf_tensors *outputs,
                                          kiln_tf_nodes *out_order);

/* True if `inner` is `outer` or lies inside it. */
bool kiln_tf_scope_contains(const kiln_tf_scope *outer, const kiln_tf_scope *inner);
/* True if `inner` lies in `scope` or, for a branch, on its other side. */
bool kiln_tf_scope_encloses(const kiln_tf_scope *scope, const kiln_tf_scope *inner);
bool kiln_tf_scope_is_dead(const kiln_tf_scope *scope);
bool kiln_tf_scope_is_in_loop(const kiln_tf_scope *scope);
kiln_tf_scope *kiln_tf_scope_of(kiln_tf_tensor tensor);

/* Looks through IdentityN nodes, which are never emitted: each output needs one input only. */
kiln_tf_tensor kiln_tf_forwarded(kiln_tf_tensor tensor);
/* The tensor's value if it has been emitted, else NULL. */
kiln_value *kiln_tf_known_value(kiln_tf_tensor tensor);
/* Where a reached tensor's value is made: it looks through identities, Switches and Enters. */
kiln_tf_tensor kiln_tf_origin(kiln_tf_tensor tensor);
/* The input of a loop variable's Merge that has `role`; its node is NULL if there is none. */
kiln_tf_tensor kiln_tf_merge_input(const kiln_tf_node *merge, kiln_tf_role role);
/* The Merge that leads the If that `merge` belongs to. */
kiln_tf_node *kiln_tf_leader(kiln_tf_node *merge);

/* The tensors whose values a needed node reads, for `index` from 0. False past the last. Entries
 * with no node are to be skipped. */
bool kiln_tf_dependency(const kiln_tf_node *node, size_t index, kiln_tf_tensor *out);

#endif
