/* Changing the float types in which a fused graph stores its tensors. */
#ifndef KILN_LOWER_RETYPE_H
#define KILN_LOWER_RETYPE_H

#include "ir/graph.h"

/* What an operator asks of the type of a float input. */
typedef enum kiln_input_kind {
    KILN_INPUT_FIXED,  /* It keeps the type that it has. So do absent and other inputs. */
    KILN_INPUT_TIED,   /* It has the type of the node's first output. */
    KILN_INPUT_FREE,   /* Any float type will do. */
    KILN_INPUT_FACTOR, /* Its type is the one in which a product is computed. */
    KILN_INPUT_WEIGHT  /* A constant of any float type, which is what takes room in a model. */
} kiln_input_kind;

kiln_input_kind kiln_input_kind_of(const kiln_node *node, int index);
/* True if the node can store a float result in any float type. */
bool kiln_output_is_free(const kiln_node *node);

typedef struct kiln_retyping {
    kiln_arena arena;
    KILN_VEC(kiln_node *) nodes; /* In the order of a walk. */
    /* By value id, as in base/sets.h: the results that share a type unless a cast parts them.
     * Constants, parameters and the results of operators with fixed types are alone in theirs. */
    uint32_t *sets;
    /* For the caller to fill. KILN_DTYPE_NONE leaves a type as it is. */
    kiln_dtype *stored;   /* By the id that stands for a set. */
    kiln_dtype *computed; /* By node id: the type of its factors. */
} kiln_retyping;

/* The caller frees `out->arena`, on failure too. */
KILN_MUST_USE kiln_error *kiln_retyping_begin(const kiln_graph *graph, kiln_retyping *out);
/* True if `stored` has any effect on the value's set. */
bool kiln_can_retype(const kiln_value *value);
/* Converts constants, makes programs store the new types, and adds casts wherever that is not
 * enough. The graph's inputs and outputs keep their types. */
KILN_MUST_USE kiln_error *kiln_retyping_apply(kiln_graph *graph, kiln_retyping *plan);

#endif
