#include "cuda/matrix/boxes.h"

kiln_cuda_tensor_map kiln_tensor_map_of(kiln_dtype dtype, kiln_box_grid grid) {
    size_t size = kiln_dtype_size(dtype);
    kiln_cuda_tensor_map map = {.dtype = dtype,
                                .rank = grid.rank,
                                .swizzle = (uint32_t)(grid.box[0] * size),
                                .l2_promotion = 128};
    for (uint32_t i = 0; i < grid.rank; i++) {
        map.dims[i] = (uint64_t)grid.dims[i];
        map.box[i] = (uint32_t)grid.box[i];
        if (i) map.strides[i - 1] = (uint64_t)grid.pitches[i - 1] * size;
    }
    return map;
}
