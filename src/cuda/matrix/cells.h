/* A transposed convolution spreads each row over a cell of output pixels, as large as its stride.
 * Each pixel of the cell is an ordinary convolution, with the few taps that reach it. */
#ifndef KILN_CUDA_MATRIX_CELLS_H
#define KILN_CUDA_MATRIX_CELLS_H

#include "cuda/matrix/product.h"

/* Along Y and X. */
typedef struct kiln_cells {
    int64_t size[2];
    int64_t kernel[2], shift[2]; /* The layer's, and its front padding modulo the size. */
} kiln_cells;

#define KILN_NO_CELLS ((kiln_cells){{1, 1}, {1, 1}})

/* The kernels' `cell_map`. */
typedef struct kiln_cell_map {
    kiln_cuda_divider pixels, width, line_length;
    uint32_t height, first_late_y, first_late_x;
} kiln_cell_map;

static inline int64_t kiln_cell_pixels(const kiln_cells *cells) {
    return cells->size[0] * cells->size[1];
}

/* Makes `product` that of one pixel of the cell. False, changing nothing, if it has no cells. */
bool kiln_regard_as_cells(kiln_product *product, kiln_cells *out);
/* As [filter][pixel of the cell][tap][channel]. */
kiln_cuda_buffer kiln_cell_weights(const kiln_product *product, const kiln_cells *cells,
                                   kiln_cuda_recipe *recipe);
kiln_cell_map kiln_cell_map_of(const kiln_product *product, const kiln_cells *cells);

#endif
