/* A refittable engine holds its network, and most of that network's weights are in its graph
 * already: narrowed, reordered, scaled by a batch norm, or joined to a sibling's. So the network
 * borrows them row by row. Rows are found by their values, which keeps every pass unaware of it.
 * docs/engine-format.md has the encoding. */
#ifndef KILN_IMPORT_NETWORK_BORROWED_H
#define KILN_IMPORT_NETWORK_BORROWED_H

#include "import/network/network.h"
#include "ir/graph.h"

/* borrowed_write.c. Empties the weights that `graph` can give back within its own rounding, and
 * appends how to `out`. */
KILN_MUST_USE kiln_error *kiln_network_borrow_weights(kiln_network *network,
                                                      const kiln_graph *graph, kiln_text *out);
/* borrowed_read.c. Fills them again, from that graph however it was lowered since. */
KILN_MUST_USE kiln_error *kiln_network_restore_weights(kiln_network *network,
                                                       const kiln_graph *graph, kiln_bytes records);

/* ---- What those two share, in borrowed.c. ---- */

/* The flags that start a row's record. */
enum {
    KILN_ROW_IS_ZERO = 1 << 0,
    KILN_ROW_IS_BORROWED = 1 << 1,
    KILN_ROW_JUMPS = 1 << 2,
    KILN_ROW_IS_SCALED = 1 << 3
};

/* A constant of the graph, unpacked and seen as a matrix. */
typedef struct kiln_lender {
    uint64_t key; /* Of its values and columns, so that it outlasts repacking and widening. */
    kiln_dtype dtype;
    int64_t rows, columns;
    const void *data;
} kiln_lender;

typedef struct kiln_lenders {
    KILN_VEC(kiln_lender) all; /* The widest types first. */
    /* How many more elements may be borrowed, so that a small file cannot ask for a huge network.
     */
    int64_t allowance;
} kiln_lenders;

/* A network's weight seen as a matrix. The axes from `first_axis` up to `end_axis` number its rows.
 * A row is a matrix of `split` columns, which its lender holds transposed. */
typedef struct kiln_borrower {
    kiln_view view;
    int first_axis, end_axis;
    int64_t split;
} kiln_borrower;

KILN_MUST_USE kiln_error *kiln_list_lenders(const kiln_graph *graph, kiln_arena *arena,
                                            kiln_lenders *out);
/* The element of a lender's row that belongs in a borrower's `column`. */
double kiln_lent_element(const kiln_lender *lender, int64_t row, int64_t split, int64_t column);

static inline int64_t kiln_borrower_rows(const kiln_borrower *b) {
    return kiln_shape_product(&b->view.shape, b->first_axis, b->end_axis);
}

static inline int64_t kiln_borrower_columns(const kiln_borrower *b) {
    return kiln_shape_count(&b->view.shape) / kiln_borrower_rows(b);
}

/* Copies a row between the weight and `values`, which have its element type. */
void kiln_borrower_get_row(const kiln_borrower *b, int64_t row, void *out_values);
void kiln_borrower_set_row(const kiln_borrower *b, int64_t row, void *values);

#endif
