/* An ONNX file's messages as plain structs. Tensors stay undecoded, as spans of the file. */
#ifndef KILN_IMPORT_ONNX_MODEL_H
#define KILN_IMPORT_ONNX_MODEL_H

#include "base/map.h"
#include "base/shape.h"

typedef struct kiln_onnx_graph kiln_onnx_graph;
typedef KILN_VEC(const char *) kiln_onnx_names;

/* AttributeProto.AttributeType. */
typedef enum kiln_onnx_attribute_kind {
    KILN_ONNX_UNTYPED = 0, /* In the oldest files. */
    KILN_ONNX_FLOAT = 1,
    KILN_ONNX_INT = 2,
    KILN_ONNX_STRING = 3,
    KILN_ONNX_TENSOR = 4,
    KILN_ONNX_GRAPH = 5,
    KILN_ONNX_FLOATS = 6,
    KILN_ONNX_INTS = 7,
    KILN_ONNX_STRINGS = 8,
    KILN_ONNX_SPARSE_TENSOR = 11
} kiln_onnx_attribute_kind;

typedef struct kiln_onnx_attribute {
    const char *name;
    const char *reference; /* Inside a function: the caller's attribute that it stands for. */
    uint64_t kind;
    float real;
    int64_t integer;
    const char *string;
    kiln_bytes tensor; /* Dense or sparse. */
    kiln_onnx_graph *graph;
    KILN_VEC(float) floats;
    KILN_VEC(int64_t) ints;
    kiln_onnx_names strings;
} kiln_onnx_attribute;

typedef KILN_VEC(kiln_onnx_attribute) kiln_onnx_attributes;

/* A node in this domain is one of the default domain at this opset, whatever the model's opset is.
 * That is how layers are added to a parsed model. */
#define KILN_ONNX_LAYER_DOMAIN "ai.kiln.opset23"
enum { KILN_ONNX_LAYER_OPSET = 23 };

typedef struct kiln_onnx_node {
    const char *name; /* Its first output's, if the file gives none. */
    const char *op;   /* With its domain in front, unless that is the default one. */
    const char *overload;
    kiln_onnx_names inputs, outputs; /* "" for an absent one. */
    kiln_onnx_attributes attributes;
    int64_t opset; /* 0 for that of its graph. */

    /* Filled by kiln_onnx_schedule(). */
    const struct kiln_onnx_rule *rule;
    struct kiln_onnx_function *function;
    kiln_onnx_names reads; /* Its inputs, and what its graphs capture. */
    enum { KILN_ONNX_UNVISITED, KILN_ONNX_VISITING, KILN_ONNX_VISITED } state;
} kiln_onnx_node;

typedef struct kiln_onnx_value_info {
    const char *name;
    const char *container; /* Such as "sequence". NULL for a tensor, optional or not. */
    int64_t element_type;
    bool has_shape, has_too_many_axes;
    kiln_shape shape; /* -1 for an open size. */
    const char *dim_names[KILN_MAX_RANK];
} kiln_onnx_value_info;

typedef struct kiln_onnx_initializer {
    kiln_bytes message;
    bool is_sparse;
} kiln_onnx_initializer;

typedef KILN_VEC(kiln_onnx_value_info) kiln_onnx_value_infos;

struct kiln_onnx_graph {
    KILN_VEC(kiln_onnx_node) nodes;
    kiln_onnx_value_infos inputs, outputs, annotations;
    kiln_map initializers; /* By name. */

    /* Filled by kiln_onnx_schedule(). */
    kiln_onnx_names results;
    KILN_VEC(kiln_onnx_node *) order; /* The nodes that the results need, producers first. */
    kiln_map producers;               /* By name. */
    kiln_map last_readers;            /* By name: a size_t position in `order`, or past its end. */
    kiln_onnx_names captures;         /* Names that it reads and does not define. */
    size_t inlined_size;              /* Its nodes, with every call written out. */
    uint64_t inlined_bytes;           /* The text of the functions, once for each of those calls. */
};

typedef struct kiln_onnx_function {
    kiln_onnx_graph body;
    kiln_onnx_attributes defaults;
    size_t size;   /* Of its message. */
    int64_t opset; /* 0 if it does not import the default domain. */
    bool is_scheduled, is_being_scheduled;
} kiln_onnx_function;

typedef struct kiln_onnx_entry {
    const char *key, *value;
} kiln_onnx_entry;

typedef struct kiln_onnx_model {
    int64_t opset; /* Of the default domain. */
    kiln_onnx_graph graph;
    kiln_map functions;
    KILN_VEC(kiln_onnx_entry) metadata;
} kiln_onnx_model;

/* Everything lives in `arena` or points into `bytes`. */
KILN_MUST_USE kiln_error *kiln_onnx_parse(kiln_arena *arena, kiln_bytes bytes,
                                          kiln_onnx_model *out_model);
/* A StringStringEntryProto. */
KILN_MUST_USE kiln_error *kiln_onnx_parse_entry(kiln_arena *arena, kiln_bytes bytes,
                                                kiln_onnx_entry *out_entry);
/* The key of `functions`. NULL if memory ran out. */
const char *kiln_onnx_function_key(kiln_arena *arena, const char *op, const char *overload);
KILN_MUST_USE KILN_NEVER_NULL kiln_error *kiln_onnx_damaged(const char *message_kind);

#endif
