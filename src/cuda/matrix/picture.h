/* A convolution's input, read through the Transpose and the Pointwise step that may come before it.
 *
 * The source defines `struct picture`, with fetch(image, y, x, channel), which loads a `sample`,
 * and prepare(sample, image, y, x, channel), which gives the convolution's input; and the macros
 * PICTURE_PARAMETERS and PICTURE_ARGUMENTS, from which a kernel makes one. */
#ifndef KILN_CUDA_MATRIX_PICTURE_H
#define KILN_CUDA_MATRIX_PICTURE_H

#include "cuda/matrix/product.h"

enum { KILN_MAX_PICTURE_OPERANDS = 6 };

typedef struct kiln_picture_operand {
    const kiln_slot *slot;
    int64_t strides[4]; /* Along the convolution's axes. */
} kiln_picture_operand;

typedef struct kiln_picture {
    kiln_step *transpose, *pointwise; /* The steps that it replaces, or NULL. */
    int operand_count;
    int sampled; /* The largest operand, which fetch() reads. */
    kiln_picture_operand operands[KILN_MAX_PICTURE_OPERANDS];
} kiln_picture;

/* `input` has rank 4. False if one of its images spans more than 2^31 elements. */
bool kiln_picture_of(const kiln_slot *input, bool looks_back, kiln_picture *out);
void kiln_picture_write(const kiln_picture *picture, kiln_text *out);
/* Passes the arguments and merges the steps. */
void kiln_picture_pass(const kiln_picture *picture, kiln_cuda_recipe *recipe);

#endif
