/* The state of one import, and the walk over a graph's nodes. */
#ifndef KILN_IMPORT_ONNX_IMPORTER_H
#define KILN_IMPORT_ONNX_IMPORTER_H

#include "import/onnx/model.h"
#include "import/onnx/tensor.h"
#include "import/request.h"

enum { KILN_ONNX_NEWEST_OPSET = 29 };

typedef struct kiln_onnx_importer {
    kiln_arena arena;
    kiln_import_request *request;
    kiln_graph *graph;
    kiln_onnx_model model;
    kiln_onnx_tensor_reader tensors;
    size_t steps; /* Nodes imported so far; regions are imported more than once. */
    int depth;    /* Of the functions and regions that are being worked on. */
    bool has_bad_tensor;
    /* What an optional with no element is bound to. An optional with one is that element. */
    kiln_value empty_optional;
} kiln_onnx_importer;

/* The values that names stand for in one graph. */
typedef struct kiln_onnx_scope {
    kiln_onnx_importer *importer;
    const kiln_onnx_graph *graph;
    struct kiln_onnx_scope *parent;
    const struct kiln_onnx_call *caller; /* Of the function that the graph lies in, or NULL. */
    int64_t opset;
    kiln_map values;
} kiln_onnx_scope;

/* Orders the nodes that the main graph's `results` need, up to the request's cuts, and those of
 * their graphs and functions. Finds each node's rule and tallies it in the request. */
KILN_MUST_USE kiln_error *kiln_onnx_schedule(kiln_onnx_importer *importer);
/* True if a node from `position` on in the graph's order reads the name, or it is a result. */
bool kiln_onnx_is_read(const kiln_onnx_graph *graph, const char *name, size_t position);

static inline bool kiln_onnx_is_result(const kiln_onnx_graph *graph, const char *name) {
    return kiln_onnx_is_read(graph, name, graph->order.count);
}

kiln_onnx_scope kiln_onnx_inner_scope(kiln_onnx_scope *parent, const kiln_onnx_graph *graph);
/* A NULL value is an absent input of a function. */
KILN_MUST_USE kiln_error *kiln_onnx_bind(kiln_onnx_scope *scope, const char *name,
                                         kiln_value *value);
/* Gives NULL for an absent input. */
KILN_MUST_USE kiln_error *kiln_onnx_look_up(kiln_onnx_scope *scope, const char *name,
                                            kiln_value **out_value);

/* Imports the node at *position in the scope's order and moves past it. An If may take some of the
 * nodes after it along. */
KILN_MUST_USE kiln_error *kiln_onnx_import_step(kiln_onnx_scope *scope, kiln_builder *b,
                                                size_t *position);
/* Binds the graph's first `argument_count` inputs, imports its nodes and gives its results. */
KILN_MUST_USE kiln_error *kiln_onnx_import_graph(kiln_onnx_scope *scope, kiln_builder *b,
                                                 kiln_value *const *arguments,
                                                 size_t argument_count, kiln_value **out_results);

/* Fills the request's outline, for the main graph's `results`. */
KILN_MUST_USE kiln_error *kiln_onnx_outline(kiln_onnx_importer *importer);

/* Binds the main graph's inputs and the request's cuts. */
KILN_MUST_USE kiln_error *kiln_onnx_import_inputs(kiln_onnx_scope *scope);

#endif
