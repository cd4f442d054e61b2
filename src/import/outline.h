/* A model's own graph, in its own operators and with nothing interpreted: what `kiln diff` compares
 * and what descriptions show of a model, also of one that Kiln cannot build. */
#ifndef KILN_IMPORT_OUTLINE_H
#define KILN_IMPORT_OUTLINE_H

#include "import/request.h"

typedef struct kiln_outline_node kiln_outline_node;

typedef struct kiln_outline_edge {
    kiln_outline_node *node; /* NULL for an absent input. */
    int output;
} kiln_outline_edge;

typedef enum kiln_outline_role {
    KILN_OUTLINE_OPERATION,
    KILN_OUTLINE_INPUT,
    KILN_OUTLINE_OUTPUT,
    KILN_OUTLINE_CONSTANT,
    KILN_OUTLINE_ALIAS,    /* Passes on its first input. Gone from a finished outline. */
    KILN_OUTLINE_FEEDBACK, /* Carries a value back to the start of a loop. */
} kiln_outline_role;

struct kiln_outline_node {
    size_t id; /* Its place in `nodes`, or in `constants`. */
    kiln_outline_role role;
    const char *name, *op;
    KILN_VEC(kiln_outline_edge) inputs;
    KILN_VEC(kiln_metadata) attributes; /* As text. An input's "type" is one. */
    /* A constant's data, in the graph that was imported into. NULL if Kiln cannot hold it; its
     * "value" attribute then stands for it. */
    const kiln_value *value;
    int visits;
};

typedef KILN_VEC(kiln_outline_node *) kiln_outline_nodes;

typedef struct kiln_outline {
    kiln_arena arena;
    const char *format;
    const char *dialect; /* What else decides the operators' meaning, such as an opset; or NULL. */
    /* Once finished: the inputs and what the outputs depend on, producers first but for feedback.
     */
    kiln_outline_nodes nodes, constants;
} kiln_outline;

/* Fills a zeroed outline, whose arena the caller frees, on failure too. Of `options`, which may not
 * be NULL, only the outputs, the signature, the tags and the limits count. `graph` takes the
 * constants; equal ones are one value, also across outlines. */
KILN_MUST_USE kiln_error *kiln_read_outline(const char *path, const kiln_build_options *options,
                                            kiln_graph *graph, kiln_outline *out);

/* A constant's elements if they are few, else its type. */
kiln_label kiln_outline_value_label(const kiln_value *value);
kiln_label kiln_outline_constant_label(const kiln_outline_node *constant);
/* NULL if the node has no such attribute. */
const char *kiln_outline_attribute(const kiln_outline_node *node, const char *name);

/* For importers, which fill the request's `outline`, if it has one, instead of the graph. These
 * copy their strings. */
KILN_MUST_USE kiln_error *kiln_outline_add(kiln_outline *outline, kiln_outline_role role,
                                           const char *name, const char *op,
                                           kiln_outline_node **out_node);
KILN_MUST_USE kiln_error *kiln_outline_connect(kiln_outline *outline, kiln_outline_node *node,
                                               kiln_outline_edge input);
/* Frees `value`. */
KILN_MUST_USE kiln_error *kiln_outline_set(kiln_outline *outline, kiln_outline_node *node,
                                           const char *name, kiln_text *value);

#endif
