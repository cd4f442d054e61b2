/* What differs between two models whose nodes have been paired. */
#ifndef KILN_CLI_DIFF_CHANGES_H
#define KILN_CLI_DIFF_CHANGES_H

#include "diff/match.h"

/* In the order in which they are shown. */
typedef enum cli_change_kind {
    CLI_CHANGED,  /* An attribute, a setting or a weight's shape. */
    CLI_REPLACED, /* By another version of the operator. */
    CLI_REMOVED,
    CLI_ADDED,
    CLI_REWIRED, /* Reads another node, which both models have. */
    CLI_STATED,  /* An attribute that only one model states, perhaps with its default value. */
    CLI_WEIGHTS, /* Other values in the same shape. */
    CLI_CHANGE_KIND_COUNT
} cli_change_kind;

typedef struct cli_change {
    cli_change_kind kind;
    const char *nodes[2];       /* Its name in each model; NULL where it has none. */
    const char *subject;        /* Such as "Conv strides". */
    const char *before, *after; /* Both NULL if the subject says all. */
    double distance;            /* For weights: the greatest difference of an element. */
    bool stands_out; /* A Reshape's target, or an operator that the other model does not use. */
} cli_change;

typedef struct cli_changes {
    KILN_VEC(cli_change) all;
    size_t counts[CLI_CHANGE_KIND_COUNT];
    size_t paired, renamed;
} cli_changes;

KILN_MUST_USE kiln_error *cli_list_changes(kiln_arena *arena, const cli_diff_side sides[2],
                                           cli_changes *out);

#endif
