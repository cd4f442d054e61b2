/* Writing the definitions that specialise a kernel. */
#ifndef KILN_CUDA_MATRIX_SOURCE_H
#define KILN_CUDA_MATRIX_SOURCE_H

#include "cuda/matrix/product.h"

typedef struct kiln_definition {
    const char *name;
    int64_t value;
} kiln_definition;

/* Appends a #define for each, up to one with no name. */
void kiln_define_constants(kiln_text *out, const kiln_definition *definitions);
#define KILN_DEFINE(out, ...)                                                                      \
    kiln_define_constants((out), (const kiln_definition[]){__VA_ARGS__, {NULL, 0}})

/* KERNEL_HEIGHT, STRIDE_Y, DILATION_Y and their like for the width. */
void kiln_define_window(kiln_text *out, const kiln_product *product);
void kiln_define_type(kiln_text *out, const char *name, kiln_dtype dtype);
/* `element` and ELEMENT, as warp.cuh wants them. Bytes get BYTE_FACTORS in place of ELEMENT. */
void kiln_define_element(kiln_text *out, kiln_dtype dtype);
/* BYTE_FACTORS alone: the types in a tensor-core instruction whose input is `dtype`. */
void kiln_define_byte_factors(kiln_text *out, kiln_dtype dtype);
/* `no_bias` if `bias` is NULL. */
void kiln_define_bias(kiln_text *out, const char *name, const kiln_slot *bias);

typedef enum kiln_wgmma_input {
    KILN_WGMMA_FROM_SHARED,
    KILN_WGMMA_FROM_REGISTERS,
    KILN_WGMMA_BY_TRANSPOSED, /* Likewise, but `b` is [depth, columns]: multiply_by_transposed(). */
    KILN_WGMMA_BYTES_FROM_SHARED, /* 32 deep, into int32 sums. */
    KILN_WGMMA_BYTES_FROM_REGISTERS
} kiln_wgmma_input;

/* Appends multiply_slab(sums, a, b): one wgmma of 64 rows by `columns`, 16 deep. Its operand list
 * grows with the columns, which no template can express. */
void kiln_define_wgmma(kiln_text *out, int columns, kiln_wgmma_input input);

#endif
