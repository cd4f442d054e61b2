/* Reading the arithmetic of a loop's body as one step of a recurrent cell. */
#ifndef KILN_PASSES_RECURRENT_CELLS_H
#define KILN_PASSES_RECURRENT_CELLS_H

#include "passes/match.h"

enum { KILN_MOST_GATES = 4, KILN_MOST_GATE_TERMS = 4 };

/* `source` times the block of `weights` that starts at (row, column), as [K, N] counts them. With
 * no weights, it is the columns of `source` from `column` on; a source of one element is repeated.
 */
typedef struct kiln_gate_term {
    kiln_value *source, *weights;
    bool is_transposed;
    int64_t row, column;
} kiln_gate_term;

typedef struct kiln_gate_terms {
    int count;
    kiln_gate_term at[KILN_MOST_GATE_TERMS];
} kiln_gate_terms;

/* What a gate's activation is applied to: the sum of all these. */
typedef struct kiln_gate {
    kiln_gate_term state;
    kiln_gate_terms inputs, biases;
    kiln_gate_terms state_biases; /* A reset gate scales these along with `state`. */
} kiln_gate;

/* Every gate has the same inputs, in the same order. */
typedef struct kiln_cell {
    kiln_rnn_cell kind;
    int64_t width;
    kiln_value *h_before, *h, *c_before, *c; /* The last two are an LSTM's. */
    kiln_gate gates[KILN_MOST_GATES];        /* In the order of kiln_op_rnn. */
} kiln_cell;

/* True if `h` is a cell's step from `h_before`, which is a parameter of a loop's body. */
bool kiln_match_cell(kiln_value *h_before, kiln_value *h, kiln_cell *out);

/* True if `value` is the same in every iteration of `body`. */
static inline bool kiln_is_outside(const kiln_region *body, const kiln_value *value) {
    return value->region != body;
}

#endif
