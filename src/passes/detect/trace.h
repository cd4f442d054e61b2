/* Follows box lists through the nodes of one region, whatever they are called. */
#ifndef KILN_PASSES_DETECT_TRACE_H
#define KILN_PASSES_DETECT_TRACE_H

#include "passes/detect/lists.h"

typedef enum kiln_meaning_kind {
    KILN_MEANS_NOTHING,
    KILN_MEANS_COLUMN,  /* `column`, with its rows along `axis` and only sizes of 1 before it. */
    KILN_MEANS_AMOUNT,  /* `amount` */
    KILN_MEANS_COUNTING /* 0 to `amount` - 1 */
} kiln_meaning_kind;

typedef struct kiln_meaning {
    kiln_meaning_kind kind;
    kiln_column column;
    int axis;
    kiln_amount amount;
    kiln_dim length; /* Of `axis`, in a form that all tensors of one list share. */
} kiln_meaning;

typedef struct kiln_trace {
    kiln_fields fields;
    kiln_meaning *meanings; /* By value id. */
} kiln_trace;

/* The caller frees `out->fields.arena`, on failure too. */
KILN_MUST_USE kiln_error *kiln_trace_region(const kiln_region *region, kiln_trace *out);

/* ---- Integers (amounts.c). ---- */

/* `dim` with each list's length in the form that its tensors share. */
kiln_dim kiln_trace_dim(const kiln_trace *t, kiln_dim dim);
/* False unless `value` is one integer that is understood. */
bool kiln_trace_amount(const kiln_trace *t, const kiln_value *value, kiln_amount *out);
/* The meaning of the node's first output as an amount or a counting, if it has one. */
kiln_meaning kiln_trace_integers(const kiln_trace *t, const kiln_node *node);

#endif
