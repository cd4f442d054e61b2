/* Running a shape rule on concrete tensors. */
#ifndef KILN_RUNTIME_SHAPING_H
#define KILN_RUNTIME_SHAPING_H

#include "ir/graph.h"

/* Room for the types of a node's inputs, so that shaping allocates nothing. */
typedef struct kiln_shaper {
    kiln_view *inputs; /* The caller fills these: data is needed only for planned inputs. */
    kiln_type *types;
    const kiln_type **present;
} kiln_shaper;

/* For nodes with up to `input_count` inputs. */
KILN_MUST_USE kiln_error *kiln_shaper_init(kiln_shaper *shaper, kiln_arena *arena,
                                           size_t input_count);
/* Gives the dtype and shape of each of the node's outputs, with NULL data. */
KILN_MUST_USE kiln_error *kiln_shape_node(const kiln_shaper *shaper, const kiln_node *node,
                                          kiln_view *out_outputs);

bool kiln_any_has_elements(const kiln_view *views, int count);

#endif
