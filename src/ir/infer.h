/* Type inference over nodes, regions and graphs. */
#ifndef KILN_IR_INFER_H
#define KILN_IR_INFER_H

#include "ir/graph.h"

/* Checks a node and sets its outputs' types from its inputs', entering its regions. */
KILN_MUST_USE kiln_error *kiln_node_infer(kiln_node *node);

/* Infers every type again from the graph's inputs. Errors name the node. Types depend on nothing
 * but the graph's structure, so a graph that is saved and read back has the same ones. */
KILN_MUST_USE kiln_error *kiln_graph_refresh(kiln_graph *graph);

/* Gives `value` the type, with a symbol of its own for each unknown dim of a tensor. */
void kiln_value_set_type(kiln_value *value, const kiln_type *type);

/* Gives a loop body's parameters their first types: those of the initial values, or if
 * `any_size`, only their dtypes and ranks. */
void kiln_loop_seed_params(kiln_region *body, kiln_value *const *initial, bool any_size);
/* Widens the types in `carried` (unknown where a size varies) to hold what the body yields. */
KILN_MUST_USE kiln_error *kiln_loop_widen(const kiln_region *body, kiln_type *carried,
                                          bool *out_changed);

/* Adds "node 'name' (Op)" to an error. */
KILN_MUST_USE kiln_error *kiln_error_at_node(kiln_error *error, const kiln_node *node);

#endif
