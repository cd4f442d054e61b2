#include "cuda/plain/space.h"

#include <stdlib.h>

void kiln_cuda_slot_strides(const kiln_slot *slot, int rank, int64_t *out) {
    const kiln_shape *shape = &slot->view.shape;
    int64_t stride = 1;
    for (int back = 1; back <= rank; back++) {
        int64_t size = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
        out[rank - back] = size == 1 ? 0 : stride;
        stride *= back == 1 ? kiln_cuda_pitch(slot) : size;
    }
}

static bool continues(const kiln_cuda_space *space, int outer, int inner) {
    for (int k = 0; k < space->operand_count; k++) {
        const int64_t *strides = space->strides[k];
        if (strides[outer] != strides[inner] * space->shape.dims[inner]) return false;
    }
    return true;
}

static void join_axes(kiln_cuda_space *space) {
    int64_t *dims = space->shape.dims;
    int rank = 0;
    for (int axis = 0; axis < space->shape.rank; axis++) {
        int64_t size = dims[axis];
        if (size == 1) continue;
        if (rank && continues(space, rank - 1, axis)) size *= dims[--rank];
        for (int k = 0; k < space->operand_count; k++) {
            space->strides[k][rank] = space->strides[k][axis];
        }
        dims[rank++] = size;
    }
    space->shape.rank = rank;
}

void kiln_cuda_space_simplify(const kiln_cuda_writer *w, kiln_cuda_space *space) {
    if (!w->is_generic) join_axes(space);
    if (space->shape.rank) return;
    space->shape = (kiln_shape){1, {1}};
    for (int k = 0; k < space->operand_count; k++) space->strides[k][0] = 0;
}

bool kiln_cuda_space_has_vectors(const kiln_cuda_space *space, int operand, int width) {
    int last = space->shape.rank - 1;
    for (int axis = 0; axis < last; axis++) {
        if (space->strides[operand][axis] % width) return false;
    }
    return space->strides[operand][last] == 1 && space->shape.dims[last] % width == 0;
}

void kiln_cuda_space_vectorize(kiln_cuda_space *space, int width) {
    int last = space->shape.rank - 1;
    space->shape.dims[last] /= width;
    for (int k = 0; k < space->operand_count; k++) space->strides[k][last] *= width;
}

int64_t kiln_cuda_space_reach(const kiln_cuda_space *space) {
    int64_t reach = kiln_shape_count(&space->shape);
    for (int k = 0; k < space->operand_count; k++) {
        int64_t span = 0;
        for (int axis = 0; axis < space->shape.rank; axis++) {
            span += llabs(space->strides[k][axis]) * space->shape.dims[axis];
        }
        reach = kiln_max(reach, span);
    }
    return reach;
}

bool kiln_cuda_define_index(const kiln_cuda_writer *w, int64_t reach) {
    /* Half the range leaves room for the threads past the end, and for one step beyond it. */
    bool is_wide = w->is_generic || reach > INT32_MAX / 2;
    kiln_cuda_printf(w, "typedef %s index_t;\n#include \"kernels/space.cuh\"\n",
                     is_wide ? "i64" : "i32");
    return is_wide;
}

void kiln_cuda_define_space(const kiln_cuda_writer *w, const char *name,
                            const kiln_cuda_space *space) {
    kiln_cuda_printf(w, "typedef space<%d, %d> %s;\n", space->shape.rank, space->operand_count,
                     name);
}

void kiln_cuda_pass_space(const kiln_cuda_writer *w, const kiln_cuda_space *space, bool is_wide) {
    kiln_text bytes = {0};
    /* Little-endian, so a narrow number is the start of a wide one. */
    size_t index_size = is_wide ? sizeof(int64_t) : sizeof(int32_t);
    int64_t count = kiln_shape_count(&space->shape);
    kiln_text_append(&bytes, &count, index_size);
    for (int axis = 0; axis < space->shape.rank; axis++) {
        int64_t size = count ? space->shape.dims[axis] : 1;
        if (is_wide) {
            kiln_text_append(&bytes, &size, sizeof size);
        } else {
            kiln_cuda_divider divider = kiln_cuda_divider_of(size);
            kiln_text_append(&bytes, &divider, sizeof divider);
        }
    }
    for (int k = 0; k < space->operand_count; k++) {
        for (int axis = 0; axis < space->shape.rank; axis++) {
            kiln_text_append(&bytes, &space->strides[k][axis], index_size);
        }
    }
    w->recipe->failed |= bytes.failed;
    kiln_cuda_pass_value(w->recipe, bytes.data, bytes.size);
    kiln_text_free(&bytes);
}
