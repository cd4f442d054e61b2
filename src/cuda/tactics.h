/* The tactics that won when an engine was tuned. */
#ifndef KILN_CUDA_TACTICS_H
#define KILN_CUDA_TACTICS_H

#include "cuda/provider.h"

enum { KILN_CUDA_MAX_RECORDS = 16 };

/* One node at one size. */
typedef struct kiln_cuda_record {
    uint64_t size; /* See kiln_cuda_step_size(). */
    /* The fastest tactic that merges earlier steps, if that pays; then the fastest that does not.
     */
    kiln_cuda_tactic tactics[2];
    int count;
} kiln_cuda_record;

typedef struct kiln_cuda_node_tactics {
    const kiln_node *node;
    KILN_VEC(kiln_cuda_record) records;
} kiln_cuda_node_tactics;

typedef struct kiln_cuda_tactics {
    kiln_arena *arena;
    /* In the order of kiln_graph_walk_next(), which unlike the nodes' ids survives saving. */
    KILN_VEC(kiln_cuda_node_tactics) nodes;
    uint32_t *positions; /* In `nodes`, by node id. */
} kiln_cuda_tactics;

KILN_MUST_USE kiln_error *kiln_cuda_tactics_start(kiln_cuda_tactics *tactics, kiln_arena *arena,
                                                  const kiln_graph *graph);

/* The elements that a step reads and writes, constants aside, plus one. */
uint64_t kiln_cuda_step_size(const kiln_step *step);

/* Does nothing if the node has a record of that size, or no room for another. */
KILN_MUST_USE kiln_error *kiln_cuda_tactics_add(kiln_cuda_tactics *tactics, const kiln_node *node,
                                                const kiln_cuda_record *record);
/* Writes the tactics of the step's node, those of the nearest size first, and returns their number,
 * which is at most twice KILN_CUDA_MAX_RECORDS. */
int kiln_cuda_tactics_for(const kiln_cuda_tactics *tactics, const kiln_step *step,
                          kiln_cuda_tactic *out);

#endif
