/* What descriptions and profiles say about one node. */
#ifndef KILN_API_DESCRIBE_NODE_H
#define KILN_API_DESCRIBE_NODE_H

#include "ir/graph.h"

/* The operator with its window and fused functions, such as "Conv 3x3/2 + add + relu". */
kiln_label kiln_node_title(const kiln_node *node);

/* By node id, its place in a walk of the graph that skips Yields. NULL if memory ran out. */
size_t *kiln_number_nodes(kiln_arena *arena, const kiln_graph *graph);

/* Distinct names, in the order in which they were added. Zero is empty. */
typedef struct kiln_name_set {
    KILN_VEC(const char *) names;
    kiln_map seen;
} kiln_name_set;

/* Adds the source nodes that `node` stands for. */
KILN_MUST_USE kiln_error *kiln_node_add_sources(kiln_arena *arena, const kiln_node *node,
                                                kiln_name_set *set);
/* Appends the node's source names, with " + " before each unless `out` is empty. */
void kiln_node_print_sources(const kiln_node *node, kiln_text *out);
/* As "a, b, c and 4 more". */
void kiln_name_set_print(const kiln_name_set *set, size_t limit, kiln_text *out);
void kiln_name_set_print_json(const kiln_name_set *set, kiln_text *out);

/* The arithmetic of the textbook algorithm, in which a multiply-add is two operations. `first` and
 * `second` are the shapes of the first two inputs, of rank 0 for an absent one. */
double kiln_node_operations(const kiln_node *node, const kiln_shape *first,
                            const kiln_shape *second, const kiln_shape *output);

/* Such as "8.18 G". */
kiln_label kiln_count_label(double count);

#endif
