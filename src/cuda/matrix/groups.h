/* Grouped convolutions as wider ones: each tile of filters reads all its groups' channels, and has
 * zeroes for weights where a filter and a channel are of different groups. */
#ifndef KILN_CUDA_MATRIX_GROUPS_H
#define KILN_CUDA_MATRIX_GROUPS_H

#include "cuda/matrix/product.h"

/* The channels that a tile of `columns` filters reads: a multiple of 8, from a multiple of 8. */
int64_t kiln_tile_channels(const kiln_product *product, int64_t columns);
/* The product's constant 16-bit weights as [filter][tap][those channels]. */
kiln_cuda_buffer kiln_widened_weights(const kiln_product *product, int64_t columns,
                                      kiln_cuda_recipe *recipe);

#endif
