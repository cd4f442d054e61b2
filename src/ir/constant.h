/* Making and reading a graph's constants. */
#ifndef KILN_IR_CONSTANT_H
#define KILN_IR_CONSTANT_H

#include "ir/graph.h"

typedef enum kiln_ownership {
    KILN_COPY,   /* The bytes are copied. */
    KILN_BORROW, /* They outlive the build. Copied all the same if misaligned. */
    KILN_TAKE    /* They came from kiln_aligned_alloc(); the graph frees them, on failure too. */
} kiln_ownership;

/* Returns the one value that has this type and these bytes. */
KILN_MUST_USE kiln_error *kiln_graph_constant(kiln_graph *graph, const kiln_view *view,
                                              kiln_packing packing, kiln_ownership ownership,
                                              kiln_value **out_value);
/* A constant over a weight that the graph has already. Fails if the sizes do not match. */
KILN_MUST_USE kiln_error *kiln_graph_view_weight(kiln_graph *graph, kiln_weight *weight,
                                                 kiln_dtype dtype, const kiln_shape *shape,
                                                 kiln_packing packing, kiln_value **out_value);
/* Borrows bytes that are known to be distinct, without reading them. NULL if memory ran out. */
kiln_weight *kiln_graph_add_stored_weight(kiln_graph *graph, kiln_bytes bytes);

/* Frees a weight if no node uses it, or every such weight. Their values must not be used again. */
void kiln_graph_release_weight(kiln_graph *graph, kiln_weight *weight);
void kiln_graph_release_unused_weights(kiln_graph *graph);
/* Copies borrowed weights and unmaps the graph's files, so that it depends on nothing else. */
KILN_MUST_USE kiln_error *kiln_graph_own_weights(kiln_graph *graph);

/* Accepts NULL. */
static inline bool kiln_is_constant(const kiln_value *value) {
    return value && value->weight;
}

/* The data is in the value's packing, and read-only. */
kiln_view kiln_constant_view(const kiln_value *constant);
/* Uses of the constant's bytes under any shape. More than one means that it is shared. */
size_t kiln_weight_use_count(const kiln_weight *weight);
/* True for a constant with exactly one element, whatever its rank. Accepts NULL. */
bool kiln_constant_scalar(const kiln_value *value, double *out);
/* True for an integer constant of at most KILN_MAX_RANK elements. Accepts NULL. */
bool kiln_constant_ints(const kiln_value *value, kiln_ints *out);

/* Counts bytes by which the model outgrows its files against the graph's limit. */
KILN_MUST_USE kiln_error *kiln_graph_count_folded(kiln_graph *graph, uint64_t bytes);
/* Gives `view` data for KILN_TAKE, and counts it so. */
KILN_MUST_USE kiln_error *kiln_graph_allocate_folded(kiln_graph *graph, kiln_view *view);

#endif
