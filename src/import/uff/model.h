/* A UFF file's nodes and their fields. */
#ifndef KILN_IMPORT_UFF_MODEL_H
#define KILN_IMPORT_UFF_MODEL_H

#include "import/outline.h"

/* The members of a Data message. */
typedef enum kiln_uff_kind {
    KILN_UFF_EMPTY = 0,
    KILN_UFF_TEXT = 1,
    KILN_UFF_REAL = 3,
    KILN_UFF_REALS = 4,
    KILN_UFF_BOOL = 5,
    KILN_UFF_BOOLS = 6,
    KILN_UFF_INT = 7,
    KILN_UFF_INTS = 8,
    KILN_UFF_BLOB = 9,
    KILN_UFF_REFERENCE = 100,
    KILN_UFF_DTYPE = 101,
    KILN_UFF_ORDERS = 104
} kiln_uff_kind;

/* With references followed. Whole numbers are in both lists. */
typedef struct kiln_uff_field {
    const char *name;
    kiln_uff_kind kind;
    kiln_bytes bytes;
    const char *text;
    KILN_VEC(int64_t) ints;
    KILN_VEC(float) reals;
} kiln_uff_field;

typedef struct kiln_uff_node {
    const char *id, *op;
    KILN_VEC(const char *) inputs;
    KILN_VEC(kiln_uff_field) fields;
    /* For the walks over the graph. */
    size_t visits;
    bool is_listed;
    kiln_strings outputs;
    kiln_outline_node *outline;
} kiln_uff_node;

typedef KILN_VEC(kiln_uff_node *) kiln_uff_nodes;

/* It borrows the file's bytes. */
typedef struct kiln_uff_model {
    kiln_arena arena;
    kiln_uff_nodes nodes;
    kiln_map by_id, data;
} kiln_uff_model;

/* Fills a zeroed model, whose arena the caller frees, on failure too. */
KILN_MUST_USE kiln_error *kiln_uff_parse(kiln_bytes bytes, kiln_uff_model *model);
/* NULL if there is none. */
kiln_uff_node *kiln_uff_find(const kiln_uff_model *model, const char *id);
/* Also takes "NMS_1" for the node NMS, which has that output. The error lists similar names. */
KILN_MUST_USE kiln_error *kiln_uff_find_output(kiln_uff_model *model, const char *name,
                                               kiln_uff_node **out_node);
/* Never NULL: a missing field is empty. */
const kiln_uff_field *kiln_uff_field_of(const kiln_uff_node *node, const char *name);
int64_t kiln_uff_int(const kiln_uff_node *node, const char *name, int64_t absent);
float kiln_uff_real(const kiln_uff_node *node, const char *name, float absent);
/* KILN_DTYPE_NONE for a type that UFF cannot name. */
kiln_dtype kiln_uff_dtype(const kiln_uff_node *node, const char *name);
/* A Const node's data, which is not aligned. */
KILN_MUST_USE kiln_error *kiln_uff_constant(const kiln_uff_node *node, kiln_view *out);
/* The transposition that brings input `index`, of this rank, into the order NC+ or KC+. False if
 * the node states none that fits. */
bool kiln_uff_order(const kiln_uff_node *node, int index, int rank, kiln_ints *out_perm);

/* outline.c */
KILN_MUST_USE kiln_error *kiln_uff_outline(kiln_uff_model *model, kiln_import_request *request,
                                           kiln_graph *graph);

#endif
