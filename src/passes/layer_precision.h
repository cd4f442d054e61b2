/* The precision of each layer: the build's own, unless the user or the accuracy guard chose
 * another. */
#ifndef KILN_PASSES_LAYER_PRECISION_H
#define KILN_PASSES_LAYER_PRECISION_H

#include "ir/graph.h"
#include "kiln/builder.h"

typedef struct kiln_precision_rule {
    const char *pattern; /* For the names of source nodes, with * and ? as wildcards. */
    kiln_precision precision;
} kiln_precision_rule;

/* Zero is FP32 throughout. */
typedef struct kiln_precisions {
    kiln_precision base;
    KILN_VEC(kiln_precision_rule) rules; /* The user's. Later ones win. */
    kiln_map raised;                     /* The guard's: by a node's name, a kiln_precision. */
    kiln_map ranges;                     /* By the name on a calibration cache's line, its float. */
    double default_range;                /* For tensors that `ranges` lacks. 0: none. */
} kiln_precisions;

/* Reads "fp16" and its like, in either case. */
KILN_MUST_USE kiln_error *kiln_parse_precision(const char *name, kiln_precision *out);
/* Reads each "PATTERN=TYPE" into `out->rules`, and reports all mistakes together. */
KILN_MUST_USE kiln_error *kiln_parse_precision_rules(kiln_arena *arena, kiln_strings texts,
                                                     kiln_precisions *out);
/* Fails for each rule that matches no node. */
KILN_MUST_USE kiln_error *kiln_check_precision_rules(const kiln_precisions *precisions,
                                                     const kiln_graph *graph);

/* The last of the user's rules that matches, or NULL. */
const kiln_precision_rule *kiln_rule_for(const kiln_precisions *precisions, const kiln_node *node);
kiln_precision kiln_precision_of(const kiln_precisions *precisions, const kiln_node *node);
/* True if the base or a rule is `precision`. */
bool kiln_asks_for(const kiln_precisions *precisions, kiln_precision precision);

/* What an INT8 engine uses where it has no bytes. */
static inline kiln_precision kiln_precision_beside_int8(bool computes_fp16) {
    return computes_fp16 ? KILN_PRECISION_FP16 : KILN_PRECISION_FP32;
}

/* True for the nodes that hold a network's weights or do its heavy arithmetic. */
bool kiln_is_layer(const kiln_node *node);
/* True for the nodes of a fused graph that choose the type of their results. Others follow them. */
bool kiln_chooses_precision(const kiln_node *node);

#endif
