/* Tensors that TMA moves in boxes, swizzled as boxes.cuh reads them. */
#ifndef KILN_CUDA_MATRIX_BOXES_H
#define KILN_CUDA_MATRIX_BOXES_H

#include "cuda/recipe.h"

/* A tensor, innermost axis first. Pitches are in elements, from axis 1 on. */
typedef struct kiln_box_grid {
    uint32_t rank;
    int64_t dims[4], pitches[3], box[4];
} kiln_box_grid;

kiln_cuda_tensor_map kiln_tensor_map_of(kiln_dtype dtype, kiln_box_grid grid);

#endif
