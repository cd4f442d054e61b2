/* The rewrites behind kiln_multiply_bytes(), by the file that defines them. int8.c orders them. */
#ifndef KILN_PASSES_INT8_RULES_H
#define KILN_PASSES_INT8_RULES_H

#include "passes/int8/layers.h"
#include "passes/int8/weights.h"

/* What each of these rules gets as its patch's `user`. */
typedef struct kiln_int8_state {
    const kiln_precisions *precisions;
    bool is_gpu, was_quantised;
    kiln_arena arena;
    kiln_map encoded; /* By a value's id, its kiln_byte_weights: shared weights are encoded once. */
    kiln_map
        input_means; /* By a layer's id, the mean of each of its input's channels, as doubles. */
    uint32_t first_new_id; /* Of the nodes that the current sweep has made. */
} kiln_int8_state;

static inline kiln_algebra kiln_algebra_of(const kiln_patch *patch) {
    return (kiln_algebra){patch->builder, &((kiln_int8_state *)patch->user)->arena};
}

/* A dequantised value, which stands for (codes - zero) * scale. */
typedef struct kiln_codes {
    kiln_value *codes; /* NULL for any other value. */
    kiln_channels scale, zero;
} kiln_codes;

/* insert.c. A layer whose input has no range is left alone. */
KILN_MUST_USE kiln_error *kiln_insert_quantisation(kiln_graph *graph, kiln_int8_state *state);

/* codes.c */
kiln_codes kiln_codes_of(const kiln_algebra *a, kiln_value *value);
extern const kiln_rule kiln_rule_recognise_saturation, kiln_rule_move_bytes, kiln_rule_requantise,
    kiln_rule_dequantise_in_place;

/* products.c */
/* The bytes of an int32 tensor that is bytes minus one number, as dynamic quantisation makes them,
 * with that number, or NULL for 0. NULL for any other value. */
kiln_value *kiln_centred_bytes(const kiln_value *value, kiln_value **out_zero);
extern const kiln_rule kiln_rule_multiply_bytes, kiln_rule_move_centred_bytes,
    kiln_rule_multiply_centred_bytes, kiln_rule_store_table_as_bytes,
    kiln_rule_store_weights_as_bytes;

#endif
