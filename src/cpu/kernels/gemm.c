/* The product of float32 matrices. */
#define WORDS_ARE_FLOATS
#include "cpu/kernels/dot_products.h"
#include "cpu/kernels/float_tiles.h"

INLINE vec add_words(vec x, vec weights, vec sums) {
#if defined(KILN_FAMILY_AVX2)
    /* GCC would reorder the unrolled steps, and run out of registers. */
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(x), "x"(weights));
    return sums;
#else
    return multiply_add(x, weights, sums);
#endif
}

void KILN_KERNEL(gemm)(const kiln_gemm_block *block) {
    if (suits_dot_products(block)) {
        multiply_by_dots(block);
    } else {
        multiply_block(block);
    }
}
