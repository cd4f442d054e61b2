/* The product of float32 matrices. */
#include "cpu/kernels/float_tiles.h"

INLINE vec add_words(vec x, vec weights, vec sums) {
    return multiply_add(x, weights, sums);
}

void KILN_KERNEL(gemm)(const kiln_gemm_block *block) {
    multiply_block(block);
}
