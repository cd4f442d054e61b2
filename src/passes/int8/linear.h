/* Values as sums of tensors times per-channel constants. Dequantising is such a sum, and so is most
 * of what lies between a layer's integer sums and the bytes that the next layer reads. */
#ifndef KILN_PASSES_INT8_LINEAR_H
#define KILN_PASSES_INT8_LINEAR_H

#include "passes/match.h"

/* Numbers along the last axis: one for each channel, or one for all. */
typedef struct kiln_channels {
    int64_t count;
    const double *at;
} kiln_channels;

static inline double kiln_channel(kiln_channels numbers, int64_t index) {
    return numbers.at[numbers.count > 1 ? index : 0];
}

/* Where arithmetic on channels keeps its results. Failures stay in the builder. */
typedef struct kiln_algebra {
    kiln_builder *b;
    kiln_arena *arena;
} kiln_algebra;

kiln_channels kiln_channels_of(const kiln_algebra *a, double number);
/* ADD, SUB, MUL or DIV. */
kiln_channels kiln_channels_apply(const kiln_algebra *a, kiln_fn fn, kiln_channels x,
                                  kiln_channels y);
/* True if all are within a rounding error of `number`. */
bool kiln_channels_are(kiln_channels numbers, double number);
/* A float32 constant: a scalar if the numbers are equal. */
kiln_value *kiln_emit_channels(kiln_builder *b, kiln_channels numbers);

enum { KILN_MAX_LINEAR_TERMS = 3 };

/* A term is a float tensor, or an integer one that the graph casts. */
typedef struct kiln_linear {
    int count;
    kiln_value *terms[KILN_MAX_LINEAR_TERMS];
    kiln_channels factors[KILN_MAX_LINEAR_TERMS], shift;
} kiln_linear;

/* `value` * `factor` + `shift`. It sees through the nodes that nothing else reads, and through
 * dequantising, which is cheaper to repeat than to store. */
kiln_linear kiln_linear_of(const kiln_algebra *a, kiln_value *value, kiln_channels factor,
                           kiln_channels shift);
/* In float32, in the order that the back ends' fast epilogues have. */
kiln_value *kiln_emit_linear(kiln_builder *b, const kiln_linear *form);

/* The bytes that `value` is worked out from with constants alone, or NULL. */
kiln_value *kiln_dequantised_bytes(const kiln_value *value);

/* KILN_FN_SATURATE. */
kiln_value *kiln_emit_saturated(kiln_builder *b, kiln_value *x, kiln_dtype to);

#endif
