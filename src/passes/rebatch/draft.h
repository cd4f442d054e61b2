/* Batching rules, one for each operator, and the node that a rule works on. */
#ifndef KILN_PASSES_REBATCH_DRAFT_H
#define KILN_PASSES_REBATCH_DRAFT_H

#include "passes/rebatch/batcher.h"

/* A source node, with the attributes and inputs of its batched copy, which the rule edits. */
typedef struct kiln_draft {
    kiln_batcher *bt;
    kiln_builder *b;
    const kiln_node *node;
    const struct kiln_batch_rule *rule;
    void *attrs;
    kiln_value **inputs; /* At first in whatever form they have. */
    kiln_value *outputs[KILN_MAX_OUTPUTS];
} kiln_draft;

typedef struct kiln_batch_rule {
    void (*apply)(kiln_draft *d);
    unsigned varying; /* Bit i: input i may be batched. The top bit covers all later inputs. */
    size_t axis_at;   /* The place of the axis or axes among the attributes, where it matters. */
} kiln_batch_rule;

#define KILN_EVERY_INPUT (~0u)

/* By operator id. An operator is in one table at most. */
extern const kiln_batch_rule kiln_row_batch_rules[KILN_OP_ID_LIMIT];
extern const kiln_batch_rule kiln_axis_batch_rules[KILN_OP_ID_LIMIT];
extern const kiln_batch_rule kiln_index_batch_rules[KILN_OP_ID_LIMIT];

bool kiln_rule_takes_batched(const kiln_batch_rule *rule, int input);

bool kiln_draft_varies(const kiln_draft *d, int input);
/* The input's type in the source graph. */
const kiln_type *kiln_draft_type(const kiln_draft *d, int input);
/* The size of axis 0 in one sample of the input. */
kiln_dim kiln_draft_rows(const kiln_draft *d, int input);

/* Put an input into one of the two forms. */
kiln_value *kiln_draft_stack(kiln_draft *d, int input);
void kiln_draft_join(kiln_draft *d, int input);

/* Emits the copy and fills `outputs`. The next two also record them as the source's outputs. */
void kiln_draft_emit(kiln_draft *d);
void kiln_draft_emit_stacked(kiln_draft *d);
void kiln_draft_emit_joined(kiln_draft *d, kiln_dim rows);
/* Records one output. If it has one row it is joined at once, which most of its users will want. */
void kiln_draft_keep_stacked(kiln_draft *d, int output, kiln_value *value);

/* Whole rules: they put each input that may be batched into that form, and emit the copy. Joined,
 * its outputs have the rows of input 0. */
void kiln_draft_stack_all(kiln_draft *d);
void kiln_draft_join_all(kiln_draft *d);

#endif
