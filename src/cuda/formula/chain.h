/* Steps that find each element of their result from single elements or short rows of their inputs,
 * gathered so that one kernel can run them all: formula.c. */
#ifndef KILN_CUDA_FORMULA_CHAIN_H
#define KILN_CUDA_FORMULA_CHAIN_H

#include "runtime/plan.h"

enum { KILN_CHAIN_STEPS = 48 };

/* The last step comes first. The others are in falling order, and only the chain reads them. */
typedef struct kiln_chain {
    const kiln_step *steps[KILN_CHAIN_STEPS];
    int count;
} kiln_chain;

/* The largest chain that ends in `last`. False if there is nothing to gain from one. */
bool kiln_chain_of(const kiln_step *last, kiln_chain *out);
/* How many neighbours along the last axis every step can handle as one. */
int kiln_chain_width(const kiln_chain *chain);
/* False if runs so narrow would repeat a Reduce too often. */
bool kiln_chain_allows_width(const kiln_chain *chain, int width);

/* The step's first inputs hold its data, and any others its sizes. */
int kiln_chain_operand_count(const kiln_step *step);
/* The place in the chain of the step that computes `slot`, or what it is a view of; else -1. */
int kiln_chain_find(const kiln_chain *chain, const kiln_slot *slot);
int64_t kiln_last_size(const kiln_slot *slot);

#endif
