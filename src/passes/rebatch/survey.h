/* Which values differ between samples, and which nodes must run one sample at a time. */
#ifndef KILN_PASSES_REBATCH_SURVEY_H
#define KILN_PASSES_REBATCH_SURVEY_H

#include "ir/graph.h"

typedef enum kiln_variation {
    KILN_SHARED,  /* One value serves every sample. */
    KILN_BATCHED, /* Each sample has its own elements, but all have one shape. */
    KILN_RAGGED   /* Sizes or lengths may differ too, so it stays inside a loop over samples. */
} kiln_variation;

/* A stretch of a region whose looped nodes share one loop over samples. */
typedef struct kiln_sample_loop {
    const kiln_node *first, *last;
} kiln_sample_loop;

typedef struct kiln_node_survey {
    /* The inputs that are present, and the outer values that its regions use. May repeat. */
    KILN_VEC(kiln_value *) operands;
    size_t position;
    bool is_looped;
    const kiln_sample_loop *loop; /* The stretch that it lies in, looped or not; or NULL. */
    bool follows_loop;            /* It depends on a looped node of that stretch. */
    bool feeds_loop;              /* Such a node depends on it. */
} kiln_node_survey;

typedef struct kiln_batch_survey {
    kiln_arena *arena;
    kiln_variation *values;  /* By id. */
    kiln_node_survey *nodes; /* By id. */
    bool changed;
} kiln_batch_survey;

/* `params` are the indices of the region's parameters that differ between samples. */
KILN_MUST_USE kiln_error *kiln_survey_batch(kiln_arena *arena, const kiln_region *region,
                                            const size_t *params, size_t param_count,
                                            kiln_batch_survey *out);

/* Accepts NULL. */
static inline bool kiln_varies(const kiln_batch_survey *survey, const kiln_value *value) {
    return value && survey->values[value->id] != KILN_SHARED;
}

/* The node of `region` that is `node` or holds it. */
const kiln_node *kiln_enclosing_node(const kiln_node *node, const kiln_region *region);

#endif
