/* Pairing the nodes of two models by what they compute, whatever they are called. */
#ifndef KILN_CLI_DIFF_MATCH_H
#define KILN_CLI_DIFF_MATCH_H

#include "import/outline.h"

/* Input `index` of `node`. */
typedef struct cli_reader {
    struct cli_diff_node *node;
    size_t index;
} cli_reader;

/* Constants are no nodes here, but part of the nodes that read them. */
typedef struct cli_diff_node {
    const kiln_outline_node *source;
    struct cli_diff_side *side;
    struct cli_diff_node *partner; /* In the other model, or NULL. */
    KILN_VEC(cli_reader) readers;
    /* Hashes. */
    uint64_t family;    /* The operator, less its version. */
    uint64_t form;      /* The operator, its attributes and its constants, but not their weights. */
    uint64_t weights;   /* 0 if it has none. */
    uint64_t structure; /* Its form, and that of all that it depends on. */
    uint64_t value;     /* Its structure and all their weights: equal ones compute the same. */
    struct cli_diff_node *next_with_key;
} cli_diff_node;

typedef struct cli_diff_side {
    kiln_outline outline;
    cli_diff_node *nodes; /* One for each of the outline's. */
} cli_diff_side;

KILN_MUST_USE kiln_error *cli_match_nodes(kiln_arena *arena, cli_diff_side sides[2]);

/* The node that gives input `index`. NULL for a constant, or if there is no such input. */
cli_diff_node *cli_producer(const cli_diff_node *node, size_t index);
/* NULL unless input `index` is a constant. */
const kiln_outline_node *cli_constant(const cli_diff_node *node, size_t index);
/* True for data that training gives, as against a setting such as a size or a threshold. */
bool cli_is_weight(const kiln_outline_node *constant);

#endif
