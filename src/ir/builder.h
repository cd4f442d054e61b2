/* Adding typed nodes to a graph.
 *
 * A builder keeps its first error. From then on every call does nothing and returns a float32
 * scalar in place of its result, never NULL, so that calls can nest and be checked once.
 *
 * Nodes are simplified as they are made: small constants are folded, and integer arithmetic on
 * sizes becomes a constant or one Dims node. So a result need not come from the operator asked for.
 * Large constants are left to the passes, which know whether a weight is shared. */
#ifndef KILN_IR_BUILDER_H
#define KILN_IR_BUILDER_H

#include "ir/constant.h"

typedef struct kiln_builder {
    kiln_graph *graph;
    kiln_region *region;
    kiln_node *position; /* New nodes go before it; NULL is the region's end. */
    const char *name;    /* Given to new nodes. Lives as long as the graph. */
    kiln_error *error;
} kiln_builder;

kiln_builder kiln_builder_at_end(kiln_region *region);
/* New nodes take `node`'s name. */
kiln_builder kiln_builder_before(kiln_node *node);
/* Copies `length` bytes as the name for new nodes. */
void kiln_builder_set_name(kiln_builder *b, const char *name, size_t length);
/* Keeps `error` unless it is NULL or there is one already. Returns the stand-in value. */
kiln_value *kiln_builder_fail(kiln_builder *b, kiln_error *error);
/* Hands the error, if any, to the caller and makes the builder usable again. */
KILN_MUST_USE kiln_error *kiln_builder_take_error(kiln_builder *b);

/* `attrs` is copied; NULL means zeroes. A NULL input is an absent one. `out_values` has room for
 * the operator's outputs. */
void kiln_emit_node(kiln_builder *b, const kiln_op_def *op, const void *attrs,
                    kiln_value *const *inputs, int input_count, kiln_value **out_values);
/* Returns output 0. */
kiln_value *kiln_emit(kiln_builder *b, const kiln_op_def *op, const void *attrs,
                      kiln_value *const *inputs, int input_count);
#define KILN_EMIT(b, op, attrs, ...)                                                               \
    kiln_emit((b), (op), (attrs), (kiln_value *[]){__VA_ARGS__},                                   \
              (int)(sizeof((kiln_value *[]){__VA_ARGS__}) / sizeof(kiln_value *)))

kiln_value *kiln_emit_constant(kiln_builder *b, const kiln_view *view, kiln_ownership ownership);
kiln_value *kiln_emit_scalar(kiln_builder *b, kiln_dtype dtype, double value);
kiln_value *kiln_emit_int(kiln_builder *b, int64_t value);                     /* int64[] */
kiln_value *kiln_emit_ints(kiln_builder *b, const int64_t *values, int count); /* int64[count] */

/* Sizes as tensors. The dims come from the types of values that are visible here. */
kiln_value *kiln_emit_dim(kiln_builder *b, kiln_dim dim);                     /* int64[] */
kiln_value *kiln_emit_dims(kiln_builder *b, const kiln_dim *dims, int count); /* int64[count] */
kiln_value *kiln_emit_shape(kiln_builder *b, const kiln_value *value);        /* int64[rank] */

/* Emits a region's nodes through `b` and gives its results. It may be called more than once, each
 * time with new parameters, until the types of a loop's carried values settle; only the last call's
 * nodes are kept. Errors are returned or left in `b`. */
typedef kiln_error *kiln_region_fn(kiln_builder *b, void *user, kiln_value *const *params,
                                   kiln_value **out_results);

/* `condition` is bool[]. If it is constant, only its branch is emitted, with no region. */
void kiln_emit_if(kiln_builder *b, kiln_value *condition, kiln_region_fn *emit_branch,
                  void *then_user, void *else_user, int result_count, kiln_value **out_values);

/* See kiln_op_loop: `emit_body` gets and gives 1 + `carried_count` values. */
void kiln_emit_loop(kiln_builder *b, kiln_value *trip_limit, kiln_value *condition,
                    kiln_value *const *initial, int carried_count, kiln_region_fn *emit_body,
                    void *user, kiln_value **out_values);

/* Emits a copy of `node`, regions included. `map` is indexed by value id and has an entry for
 * every value that existed when copying began; a NULL entry stands for the value itself. The copy
 * reads its inputs through `map` and records its outputs there. With a builder on another graph,
 * constants are carried over, borrowing their bytes. */
void kiln_emit_copy(kiln_builder *b, const kiln_node *node, kiln_value **map);
/* Gives `into` the names that were merged into `from`, which may be in another graph. */
void kiln_copy_sources(kiln_builder *b, const kiln_node *from, kiln_node *into);
/* What `value` stands for under such a map. NULL passes through. */
kiln_value *kiln_mapped_value(kiln_builder *b, kiln_value *value, kiln_value *const *map);

/* Gives `to`, a port of `graph`, the aliases and the tuning of `from`. */
KILN_MUST_USE kiln_error *kiln_copy_port(kiln_graph *graph, const kiln_graph_port *from,
                                         kiln_graph_port *to);
/* Copies the metadata and the facts. */
KILN_MUST_USE kiln_error *kiln_copy_notes(const kiln_graph *source, kiln_graph *graph);

/* A copy that borrows the weights. The caller destroys *out_graph, on failure too. */
KILN_MUST_USE kiln_error *kiln_graph_clone(const kiln_graph *source, kiln_graph **out_graph);
/* Adds one input to b's graph, and gives what stands for the source's input `index`; or does
 * nothing, to have that input copied. */
typedef kiln_error *kiln_input_fn(kiln_builder *b, void *user, size_t index,
                                  kiln_value **out_value);
KILN_MUST_USE kiln_error *kiln_graph_clone_with_inputs(const kiln_graph *source,
                                                       kiln_input_fn *add_input, void *user,
                                                       kiln_graph **out_graph);

/* Runs the reference kernel of a node whose inputs are all constant, whatever their size, and gives
 * its outputs as constants. False, with no error, if the node cannot be folded. */
bool kiln_fold_node(kiln_builder *b, const kiln_node *node, kiln_value **out_values);

#endif
