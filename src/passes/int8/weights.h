/* Weights as bytes, with a step for each row: each output channel, or each entry of a table. */
#ifndef KILN_PASSES_INT8_WEIGHTS_H
#define KILN_PASSES_INT8_WEIGHTS_H

#include "passes/int8/linear.h"

/* Row r stands for (codes + offsets[r]) * steps[r]. */
typedef struct kiln_byte_weights {
    kiln_value *codes; /* NULL if the weights have no such form. */
    kiln_channels steps, offsets;
} kiln_byte_weights;

/* Rounds to 255 levels about zero, after multiplying by `scales` along the last axis. Declines
 * weights that are not finite. */
kiln_byte_weights kiln_round_weights(const kiln_algebra *a, const kiln_value *weights,
                                     kiln_channels scales);
/* For each row of `w`, which kiln_round_weights() made from the same `weights` and `scales`: what
 * rounding takes from its product with an input whose channels have these `means`. */
kiln_channels kiln_rounding_loss(const kiln_algebra *a, const kiln_value *weights,
                                 const kiln_byte_weights *w, kiln_channels scales,
                                 const double *means);
/* Finds the bytes of weights that were quantised before and have since been multiplied out, maybe
 * with a batch norm. Declines all others. */
kiln_byte_weights kiln_recover_weights(const kiln_algebra *a, const kiln_value *weights);
/* True if that is likely to succeed: it looks at a few rows. */
bool kiln_weights_look_quantised(const kiln_value *weights);

#endif
