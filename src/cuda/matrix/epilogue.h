/* A product's epilogue, as kernel source and arguments.
 *
 * The source defines `struct epilogue`, with apply(row, column, sums[, residual]) and store(row,
 * column, values) for runs of columns, and the macros EPILOGUE_PARAMETERS and EPILOGUE_ARGUMENTS,
 * from which a kernel makes one. If the output is bytes, apply() leaves saturating to store(). */
#ifndef KILN_CUDA_MATRIX_EPILOGUE_H
#define KILN_CUDA_MATRIX_EPILOGUE_H

#include "cuda/matrix/product.h"

/* Operands are named by their register in the program; 0 means none. */
typedef struct kiln_epilogue {
    const kiln_product *product;
    const kiln_slot *output;
    int residual; /* The kernel brings this operand to apply() itself. */
    int absorbed; /* The kernel's sums already hold this one. */
} kiln_epilogue;

/* NULL if `operand` is 0. */
const kiln_slot *kiln_epilogue_operand(const kiln_product *product, int operand);

/* An operand with the shape and type of the output, aligned to 16 bytes. Bytes of either sign
 * count as one type. */
int kiln_epilogue_find_residual(const kiln_epilogue *epilogue);
/* The operand that the program starts by adding to the sums, if it uses neither again. */
int kiln_epilogue_find_addend(const kiln_product *product);
/* The longest run of columns, up to `limit`, that the bias, the operands and the output allow. */
int kiln_epilogue_run_width(const kiln_epilogue *epilogue, int limit);

/* Also defines `bias0_type`. Declines the recipe if an operand broadcasts in too many ways. */
void kiln_epilogue_write(const kiln_epilogue *epilogue, kiln_cuda_recipe *recipe);
void kiln_epilogue_pass(const kiln_epilogue *epilogue, kiln_cuda_recipe *recipe);

#endif
