/* The simplifications that every new node gets. Private to src/ir. */
#ifndef KILN_IR_FOLD_H
#define KILN_IR_FOLD_H

#include "ir/builder.h"

/* True if the typed node's outputs can be had more simply; they are then emitted through `b`. */
bool kiln_fold_simply(kiln_builder *b, const kiln_node *node, kiln_value **out_values);

/* A constant or a Dims node of `type`'s dtype and shape, with these elements, all known. */
kiln_value *kiln_emit_contents(kiln_builder *b, const kiln_type *type, const kiln_dim *contents);

#endif
