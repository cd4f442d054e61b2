#include "cuda/plain/plain.h"

#include "cuda/plain/operators.h"
#include "ops/ops.h"

typedef struct plain_operator {
    kiln_cuda_write_fn *write;
    bool takes_pitch;
    unsigned dense_inputs; /* Bit i: input i must have no pitch all the same. */
} plain_operator;

enum { WEIGHTS = 1 << 1, BIAS = 1 << 2 };

static const plain_operator operators[KILN_OP_ID_LIMIT] = {
    [KILN_OP_ELEMENTWISE] = {kiln_cuda_write_pointwise, true},
    [KILN_OP_POINTWISE] = {kiln_cuda_write_pointwise, true},
    [KILN_OP_TRANSPOSE] = {kiln_cuda_write_transpose, true},
    [KILN_OP_EXPAND] = {kiln_cuda_write_expand, true},
    [KILN_OP_CONCAT] = {kiln_cuda_write_concat, true},
    [KILN_OP_SLICE] = {kiln_cuda_write_slice, true},
    [KILN_OP_PAD] = {kiln_cuda_write_pad},
    [KILN_OP_GATHER] = {kiln_cuda_write_gather},
    [KILN_OP_GATHER_ELEMENTS] = {kiln_cuda_write_gather_elements},
    [KILN_OP_GATHER_ND] = {kiln_cuda_write_gather_nd},
    [KILN_OP_SCATTER_ELEMENTS] = {kiln_cuda_write_scatter_elements},
    [KILN_OP_SCATTER_ND] = {kiln_cuda_write_scatter_nd},
    [KILN_OP_IOTA] = {kiln_cuda_write_iota},
    [KILN_OP_REDUCE] = {kiln_cuda_write_reduce, true},
    [KILN_OP_ARG_REDUCE] = {kiln_cuda_write_arg_reduce, true},
    [KILN_OP_CUMULATE] = {kiln_cuda_write_cumulate},
    [KILN_OP_SOFTMAX] = {kiln_cuda_write_softmax},
    [KILN_OP_NORM] = {kiln_cuda_write_norm},
    [KILN_OP_CONV] = {kiln_cuda_write_conv, true, WEIGHTS | BIAS},
    [KILN_OP_CONV_TRANSPOSE] = {kiln_cuda_write_conv, true, WEIGHTS | BIAS},
    [KILN_OP_POOL] = {kiln_cuda_write_pool, true},
    [KILN_OP_ARG_MAX_POOL] = {kiln_cuda_write_pool, true},
    [KILN_OP_MATMUL] = {kiln_cuda_write_matmul, true, BIAS},
    [KILN_OP_ATTENTION] = {kiln_cuda_write_attention},
    [KILN_OP_RNN] = {kiln_cuda_write_rnn},
    [KILN_OP_RESIZE] = {kiln_cuda_write_resize, true},
    [KILN_OP_GRID_SAMPLE] = {kiln_cuda_write_grid_sample},
    [KILN_OP_ROI_ALIGN] = {kiln_cuda_write_roi_align},
    [KILN_OP_CROP_AND_RESIZE] = {kiln_cuda_write_crop_and_resize},
    [KILN_OP_TOP_K] = {kiln_cuda_write_top_k},
    [KILN_OP_NMS] = {kiln_cuda_write_nms},
    [KILN_OP_DETECT] = {kiln_cuda_write_detect},
    [KILN_OP_NON_ZERO] = {kiln_cuda_write_non_zero},
    [KILN_OP_RANDOM] = {kiln_cuda_write_random},
};

bool kiln_cuda_has_plain_kernel(const kiln_node *node) {
    return operators[node->op->id].write != NULL;
}

void kiln_cuda_describe_plain(const kiln_cuda_writer *writer) {
    kiln_cuda_write_fn *write = operators[writer->step->node->op->id].write;
    if (write) {
        write(writer);
    } else if (writer->step->node->op->id != KILN_OP_PLUGIN) { /* A plugin brings its own. */
        writer->recipe->is_declined = true;
    }
}

bool kiln_cuda_plain_takes_pitch(const kiln_step *step, const kiln_slot *slot) {
    const kiln_node *node = step->node;
    const plain_operator *op = &operators[node->op->id];
    if (node->op->id == KILN_OP_CONCAT) {
        return ((const kiln_axis_attrs *)node->attrs)->axis == slot->view.shape.rank - 1;
    }
    for (int i = 0; op->dense_inputs >> i; i++) {
        if (op->dense_inputs >> i & 1 && step->inputs[i] == slot) return false;
    }
    return op->takes_pitch;
}

bool kiln_cuda_lies_at(const kiln_slot *part, const kiln_slot *whole, size_t offset) {
    size_t part_start = 0, whole_start = 0;
    return kiln_slot_root(part, &part_start) == kiln_slot_root(whole, &whole_start) &&
           part_start == whole_start + offset;
}

void kiln_cuda_slice_bounds(const kiln_step *step, int64_t *out_starts, int64_t *out_steps) {
    kiln_view inputs[4];
    for (size_t i = 0; i < KILN_COUNT_OF(inputs); i++) inputs[i] = step->inputs[i]->view;
    kiln_call call = {step->node->attrs, inputs, KILN_COUNT_OF(inputs), &step->outputs[0]->view};
    kiln_slice_resolve(&call, out_starts, out_steps);
}
