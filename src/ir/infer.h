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

/* Checks that the inputs that a node needs are there, and of a kind that it can take. */
KILN_MUST_USE kiln_error *kiln_node_check_inputs(const kiln_node *node);
/* Runs an operator's shape rule, and checks that the sizes it gives are possible. */
KILN_MUST_USE kiln_error *kiln_infer_outputs(const kiln_op_def *op, const kiln_inference *in);
/* Sets the outputs' types of an If whose branches are typed already. */
KILN_MUST_USE kiln_error *kiln_if_join_branches(kiln_node *node);

/* Types or makes a loop's body, for parameters of the types in `carried`. */
typedef kiln_error *kiln_loop_pass_fn(void *user, const kiln_type *carried, kiln_region **out_body);
/* Sets a Loop's outputs' types. It starts from the initial values' types and calls `pass` until
 * they hold all that the body yields; a size that varies becomes unknown. */
KILN_MUST_USE kiln_error *kiln_loop_settle(kiln_node *node, kiln_loop_pass_fn *pass, void *user);
/* Gives a loop body's parameters their types. */
void kiln_loop_type_params(kiln_region *body, const kiln_type *carried);

/* Adds "node 'name' (Op)" to an error. */
KILN_MUST_USE kiln_error *kiln_error_at_node(kiln_error *error, const kiln_node *node);

#endif
