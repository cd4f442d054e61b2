/* The tensors that an INT8 build may store as bytes, which are those that calibration measures.
 * They do not depend on the device or on the precisions of layers, so one cache serves every build.
 */
#ifndef KILN_PASSES_INT8_SITES_H
#define KILN_PASSES_INT8_SITES_H

#include "passes/int8/layers.h"

typedef struct kiln_site {
    kiln_value *value;
    const char *name; /* In a calibration cache. */
    bool is_repeat;   /* An earlier site has the same elements in another order, and this name. */
    int64_t channels; /* If its layers can take a scale for each channel, their number. Else 0. */
    bool is_layer_input;
    bool feeds_conv;  /* One that is not depthwise. */
    bool is_shortcut; /* A Conv's result that waits to be added to a later one's. */
} kiln_site;

typedef KILN_VEC(kiln_site) kiln_sites;

/* For an arranged graph. Only its main region has sites. */
KILN_MUST_USE kiln_error *kiln_find_sites(kiln_arena *arena, const kiln_graph *graph,
                                          kiln_sites *out);

/* True for the readers that lose nothing worth keeping if a convolutional network's activation
 * reaches them rounded, so that it need not be stored twice. */
bool kiln_tolerates_bytes(const kiln_node *reader);

/* A cache's lines beside a tensor's own, which holds its greatest magnitude divided by 127. They
 * give the tensor's lower and upper bounds, or with a number those of one channel, as fractions of
 * that magnitude. TensorRT passes over them. */
#define KILN_LOW_SUFFIX "#low"
#define KILN_HIGH_SUFFIX "#high"
#define KILN_MEAN_SUFFIX "#mean" /* Of one channel, in the same unit. */

#endif
