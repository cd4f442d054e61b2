/* What the user asked of an importer, and what an importer reports back. */
#ifndef KILN_IMPORT_REQUEST_H
#define KILN_IMPORT_REQUEST_H

#include "ir/builder.h"
#include "kiln/builder.h"

/* One --shape. */
typedef struct kiln_shape_request {
    const char *name, *spec;
    int rank;
    kiln_size_range sizes[KILN_MAX_RANK];
    bool is_used;
} kiln_shape_request;

/* One --const. */
typedef struct kiln_constant_request {
    const char *name, *value;
    bool is_used;
} kiln_constant_request;

/* How often the source model uses one of its own operators. */
typedef struct kiln_operator_tally {
    const char *name;
    size_t count;
    const char *unsupported_node; /* A node that uses it, if Kiln lacks it; else NULL. */
} kiln_operator_tally;

/* The strings of the options are borrowed. */
typedef struct kiln_import_request {
    kiln_arena arena;
    kiln_log log;
    const char *path; /* NULL for a model in memory. */
    kiln_bytes bytes; /* The model, if `path` is a file or NULL. Weights may borrow from it. */
    kiln_strings outputs, cuts;
    const char *signature, *tags;
    KILN_VEC(kiln_shape_request) shapes;
    KILN_VEC(kiln_constant_request) constants;
    kiln_limits limits;
    struct kiln_outline *outline; /* If set, it is filled instead of the graph. */

    /* Filled by the import, as far as it got. */
    const char *format; /* Such as "ONNX (opset 17)". */
    KILN_VEC(kiln_operator_tally) operators;
    kiln_map operator_positions;
    KILN_VEC(const char *) input_names; /* Fixed ones included. */
    KILN_VEC(size_t) rebatched_inputs;  /* Graph inputs with a range on a batch fixed at 1. */
} kiln_import_request;

/* Parses the options' shapes and constants; reports all their mistakes together. */
KILN_MUST_USE kiln_error *kiln_import_request_init(kiln_import_request *request,
                                                   const kiln_build_options *options);
void kiln_import_request_free(kiln_import_request *request);

/* An input as the model declares it. */
typedef struct kiln_input_declaration {
    const char *name;
    kiln_strings aliases;
    kiln_type type; /* Unknown dims are open. KILN_RANK_UNSET if the model gives no rank. */
    const char *dim_names[KILN_MAX_RANK];
} kiln_input_declaration;

/* Gives the input's value: a constant if --const fixes it, else a new graph input, checked against
 * its --shape, which also supplies a missing rank. */
KILN_MUST_USE kiln_error *kiln_import_input(kiln_import_request *request, kiln_graph *graph,
                                            const kiln_input_declaration *declaration,
                                            kiln_value **out_value);
/* True if a --shape or a --const names this input. */
bool kiln_import_mentions_input(const kiln_import_request *request,
                                const kiln_input_declaration *declaration);
/* Fails if a --shape or a --const named no input, listing the real ones. */
KILN_MUST_USE kiln_error *kiln_import_check_names(const kiln_import_request *request);

/* Counts a node of the source model that the outputs need. Copies its strings. */
KILN_MUST_USE kiln_error *kiln_import_tally(kiln_import_request *request, const char *op,
                                            const char *node_name, bool is_supported);
/* Fails with one message that lists every unsupported operator, each with a node that uses it. */
KILN_MUST_USE kiln_error *kiln_import_check_supported(const kiln_import_request *request);

#endif
