#include "cuda/matrix/picture.h"

#include "cuda/matrix/source.h"
#include "cuda/scalar.h"

/* Axis i of the convolution's input is axis `axes[i]` of the tensor in hand. */
typedef struct axis_order {
    int64_t axes[4];
} axis_order;

static const kiln_slot *undo_transpose(const kiln_slot *slot, axis_order *order,
                                       kiln_picture *picture) {
    kiln_step *step = kiln_private_producer(slot, KILN_OP_TRANSPOSE);
    if (!step || picture->transpose || slot->view.shape.rank != 4) return slot;
    const kiln_transpose_attrs *attrs = step->node->attrs;
    for (int i = 0; i < 4; i++) order->axes[i] = attrs->perm.at[order->axes[i]];
    picture->transpose = step;
    return step->inputs[0];
}

static kiln_picture_operand operand_of(const kiln_slot *slot, const axis_order *order) {
    const kiln_shape *shape = &slot->view.shape;
    int64_t strides[4] = {0}, stride = 1;
    for (int i = 1; i <= shape->rank; i++) {
        int64_t size = shape->dims[shape->rank - i];
        if (size != 1) strides[4 - i] = stride;
        stride *= i == 1 ? kiln_cuda_pitch(slot) : size;
    }
    kiln_picture_operand operand = {.slot = slot};
    for (int i = 0; i < 4; i++) operand.strides[i] = strides[order->axes[i]];
    return operand;
}

bool kiln_picture_of(const kiln_slot *input, bool looks_back, kiln_picture *out) {
    *out = (kiln_picture){.operand_count = 1};
    axis_order order = {{0, 1, 2, 3}};
    const kiln_slot *slot = looks_back ? undo_transpose(input, &order, out) : input;
    kiln_step *step = looks_back ? kiln_private_producer(slot, KILN_OP_POINTWISE) : NULL;
    if (step && step->node->input_count && step->node->input_count <= KILN_MAX_PICTURE_OPERANDS) {
        out->pointwise = step;
        out->operand_count = step->node->input_count;
        for (int i = 0; i < out->operand_count; i++) {
            out->operands[i] = operand_of(step->inputs[i], &order);
            if (step->inputs[i]->size > step->inputs[out->sampled]->size) out->sampled = i;
        }
        slot = undo_transpose(step->inputs[out->sampled], &order, out);
    }
    out->operands[out->sampled] = operand_of(slot, &order);

    for (int i = 0; i < out->operand_count; i++) {
        int64_t span = 0;
        for (int axis = 1; axis < 4; axis++) {
            span += input->view.shape.dims[axis] * out->operands[i].strides[axis];
        }
        if (span > UINT32_MAX / (int64_t)kiln_dtype_size(out->operands[i].slot->view.dtype))
            return false;
    }
    return true;
}

void kiln_picture_write(const kiln_picture *picture, kiln_text *out) {
    kiln_dtype dtypes[KILN_MAX_PICTURE_OPERANDS];
    for (int i = 0; i < picture->operand_count; i++) {
        dtypes[i] = picture->operands[i].slot->view.dtype;
    }
    const kiln_pointwise_attrs none = {0};
    const kiln_pointwise_attrs *attrs =
        picture->pointwise ? picture->pointwise->node->attrs : &none;
    kiln_cuda_write_program(out, "run_prologue", &attrs->program, dtypes);

    kiln_text_puts(out, "#define PICTURE_PARAMETERS");
    for (int i = 0; i < picture->operand_count; i++) {
        kiln_text_printf(out, "%s const %s *source%d, picture_strides strides%d", i ? "," : "",
                         kiln_cuda_type(dtypes[i]), i, i);
    }
    kiln_text_puts(out, "\n#define PICTURE_ARGUMENTS");
    for (int i = 0; i < picture->operand_count; i++) {
        kiln_text_printf(out, "%s {source%d, strides%d}", i ? "," : "", i, i);
    }
    kiln_text_puts(out, "\n#include \"matrix/picture.cuh\"\nstruct picture {\n");
    for (int i = 0; i < picture->operand_count; i++) {
        kiln_text_printf(out, "picture_operand<%s> operand%d;\n", kiln_cuda_type(dtypes[i]), i);
    }
    kiln_define_type(out, "sample", dtypes[picture->sampled]);
    kiln_text_printf(out,
                     "METHOD sample fetch(int n, int y, int x, int c) const {\n"
                     "return operand%d.at(n, y, x, c);\n}\n"
                     "METHOD f32 prepare(sample s, int n, int y, int x, int c) const {\n"
                     "return run_prologue(",
                     picture->sampled);
    for (int i = 0; i < picture->operand_count; i++) {
        if (i) kiln_text_puts(out, ", ");
        if (i == picture->sampled) {
            kiln_text_puts(out, "widen(s)");
        } else {
            kiln_text_printf(out, "widen(operand%d.at(n, y, x, c))", i);
        }
    }
    kiln_text_puts(out, ");\n}\n};\n");
}

void kiln_picture_pass(const kiln_picture *picture, kiln_cuda_recipe *recipe) {
    for (int i = 0; i < picture->operand_count; i++) {
        const kiln_picture_operand *operand = &picture->operands[i];
        kiln_cuda_pass_address(recipe, kiln_cuda_slot(operand->slot));
        kiln_cuda_pass_value(recipe, operand->strides, sizeof operand->strides);
    }
    if (picture->transpose) kiln_cuda_merge(recipe, picture->transpose);
    if (picture->pointwise) kiln_cuda_merge(recipe, picture->pointwise);
}
