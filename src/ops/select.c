/* TopK and NonZero. */
#include <string.h>

#include "base/integer.h"
#include "ops/heap.h"
#include "ops/lanes.h"
#include "ops/rules.h"
#include "ops/walk.h"

static kiln_error *infer_top_k(const kiln_inference *in) {
    int axis = ((const kiln_top_k_attrs *)in->attrs)->axis;
    const kiln_type *x = in->inputs[0];
    kiln_dim k;
    KILN_TRY(kiln_expect_axis(axis, x));
    KILN_TRY(kiln_infer_scalar(in->inputs[1], "k", &k));
    KILN_TRY(kiln_expect_size(k, "k"));
    KILN_REQUIRE(!kiln_dim_less(x->dims[axis], k), "k is %s, but axis %d of %s is shorter",
                 kiln_dim_label(k).text, axis, kiln_type_label(x).text);
    for (int i = 0; i < 2; i++) {
        in->outputs[i] = kiln_type_like(x, i ? KILN_I64 : x->dtype);
        in->outputs[i].dims[axis] = k;
    }
    return NULL;
}

static size_t top_k_scratch_size(const kiln_call *call) {
    int axis = ((const kiln_top_k_attrs *)call->attrs)->axis;
    return (size_t)call->outputs->shape.dims[axis] * sizeof(kiln_ranked);
}

/* Leaves the line's `k` best in the scratch memory, as a heap with the worst on top. */
static void keep_best(const kiln_call *call, const kiln_lines *lines, int64_t first, int64_t k) {
    int64_t flip = ((const kiln_top_k_attrs *)call->attrs)->smallest ? -1 : 0;
    kiln_ranked *heap = call->scratch;
    kiln_lane values[KILN_LANES];
    for (int64_t done = 0; done < lines->size; done += KILN_LANES) {
        int64_t length = kiln_min(lines->size - done, KILN_LANES);
        kiln_lanes_load(call->inputs, first + done * lines->inner, lines->inner, length, values);
        for (int64_t i = 0; i < length; i++) {
            kiln_ranked entry = {kiln_lane_rank(call->inputs->dtype, values[i]) ^ flip, done + i};
            if (entry.index < k) {
                heap[entry.index] = entry;
                if (entry.index == k - 1) kiln_heap_build(heap, k, true);
            } else if (entry.rank > heap->rank) {
                *heap = entry;
                kiln_heap_sink(heap, k, 0, true);
            }
        }
    }
}

static kiln_error *run_top_k(const kiln_call *call) {
    int axis = ((const kiln_top_k_attrs *)call->attrs)->axis;
    kiln_lines from = kiln_lines_along(&call->inputs->shape, axis);
    kiln_lines to = kiln_lines_along(&call->outputs->shape, axis);
    size_t size = kiln_dtype_size(call->inputs->dtype);
    int64_t *indices = call->outputs[1].data;
    kiln_ranked *heap = call->scratch;
    for (int64_t line = 0; line < from.outer * from.inner; line++) {
        int64_t source = kiln_line_start(&from, line), target = kiln_line_start(&to, line);
        keep_best(call, &from, source, to.size);
        for (int64_t left = to.size; left; kiln_heap_pop(heap, left--, true)) {
            int64_t place = target + (left - 1) * to.inner;
            indices[place] = heap->index;
            memcpy((char *)call->outputs->data + (size_t)place * size,
                   (const char *)call->inputs->data +
                       (size_t)(source + heap->index * from.inner) * size,
                   size);
        }
    }
    return NULL;
}

static const kiln_attr_field top_k_fields[] = {
    KILN_ATTR_AXIS(kiln_top_k_attrs, axis),
    KILN_ATTR(BOOL, kiln_top_k_attrs, smallest),
};

const kiln_op_def kiln_op_top_k = {
    .id = KILN_OP_TOP_K,
    .name = "TopK",
    .inputs = {.min = 2, .max = 2},
    .output_count = 2,
    .attrs = KILN_ATTRS(kiln_top_k_attrs, top_k_fields),
    .planned_inputs = 1 << 1,
    .infer = infer_top_k,
    .scratch_size = top_k_scratch_size,
    .reference = run_top_k,
};

static kiln_error *infer_non_zero(const kiln_inference *in) {
    const kiln_type *x = in->inputs[0];
    const kiln_dim dims[] = {kiln_dim_product(x->dims, x->rank), kiln_dim_of(x->rank)};
    in->outputs[0] = kiln_tensor_type(KILN_I64, dims, 2);
    in->outputs[1] = (kiln_type){KILN_I64};
    return NULL;
}

static kiln_error *run_non_zero(const kiln_call *call) {
    const kiln_view *x = call->inputs;
    int rank = x->shape.rank;
    int64_t total = kiln_shape_count(&x->shape), found = 0, index[KILN_MAX_RANK] = {0};
    int64_t *coordinates = call->outputs[0].data;
    kiln_lane values[KILN_LANES];
    for (int64_t done = 0; done < total; done += KILN_LANES) {
        int64_t length = kiln_min(total - done, KILN_LANES);
        kiln_lanes_load(x, done, 1, length, values);
        for (int64_t i = 0; i < length; i++, kiln_next_index(index, x->shape.dims, rank)) {
            if (kiln_is_float(x->dtype) ? values[i].f == 0 : !values[i].i) continue;
            for (int axis = 0; axis < rank; axis++) coordinates[found * rank + axis] = index[axis];
            found++;
        }
    }
    for (int64_t i = found * rank; i < total * rank; i++) coordinates[i] = 0;
    *(int64_t *)call->outputs[1].data = found;
    return NULL;
}

const kiln_op_def kiln_op_non_zero = {
    .id = KILN_OP_NON_ZERO,
    .name = "NonZero",
    .inputs = {.min = 1, .max = 1},
    .output_count = 2,
    .infer = infer_non_zero,
    .reference = run_non_zero,
};
