/* The bytes of constants. Equal bytes are stored once. */
#ifndef KILN_IR_WEIGHT_H
#define KILN_IR_WEIGHT_H

#include "base/shape.h"

/* How a constant's elements are ordered. A packing sees a tensor as a matrix whose rows are its
 * first axis. Stored in engine files: never renumbered or reused. */
typedef enum kiln_packing {
    KILN_PACKING_PLAIN = 0,   /* Row-major. All that importers and passes ever see. */
    KILN_PACKING_PANEL16 = 1, /* [ceil(rows / 16)][columns][16], padded with zero rows. */
    /* [ceil(rows / 16)][ceil(columns / n)][16][n], padded with zeroes: n is kiln_word_length(). */
    KILN_PACKING_WORDS16 = 2,
    KILN_PACKING_COUNT
} kiln_packing;

typedef struct kiln_weight {
    const void *data; /* Aligned to KILN_ALIGNMENT in an engine, else to its element size. */
    size_t size;
    uint32_t id; /* Below the graph's `weight_count`. */
    bool is_owned;
    bool is_mapped; /* Lies in a file that the graph keeps mapped. */
    const struct kiln_graph *graph;
    uint64_t hash;
    struct kiln_value *values; /* The constants that view it, linked by `next_view`. */
    struct kiln_weight *next, *previous;
    struct kiln_weight *next_with_hash;
} kiln_weight;

/* How many elements fit four bytes, which is what a dot-product instruction takes; at least 1. */
static inline int kiln_word_length(kiln_dtype dtype) {
    const size_t size = kiln_dtype_size(dtype);
    return size == 1 ? 4 : size == 2 ? 2 : 1;
}

size_t kiln_packed_size(kiln_packing packing, kiln_dtype dtype, const kiln_shape *shape);
/* `out` has kiln_packed_size() bytes. */
void kiln_pack(kiln_packing packing, const kiln_view *plain, void *out);
void kiln_unpack(kiln_packing packing, const void *packed, const kiln_view *out_plain);

#endif
