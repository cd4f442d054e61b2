/* The Dims operator: a little stack machine over the sizes of its inputs. */
#include "ir/op.h"

enum { STACK_SIZE = 4 * KILN_SMALL_COUNT };

/* The operands, as types or as views. */
typedef struct operands {
    const kiln_type *const *types;
    const kiln_view *views;
    int count;
} operands;

static bool read_axis(const operands *from, int64_t index, int64_t axis, kiln_dim *out) {
    if (index < 0 || index >= from->count || axis < 0) return false;
    if (axis >= (from->types ? from->types[index]->rank : from->views[index].shape.rank)) {
        return false;
    }
    *out = from->types ? from->types[index]->dims[axis]
                       : kiln_dim_of(from->views[index].shape.dims[axis]);
    return true;
}

/* The height of the stack at the end, or -1 if the code is malformed. */
static int evaluate(const kiln_words *code, const operands *from, kiln_dim *stack) {
    int height = 0;
    for (size_t i = 0; i < code->count; i++) {
        const int64_t *word = &code->at[i];
        if (height == STACK_SIZE) return -1;
        if (*word == KILN_DIM_CONSTANT) {
            if (++i >= code->count) return -1;
            stack[height++] = kiln_dim_of(word[1]);
        } else if (*word == KILN_DIM_AXIS) {
            i += 2;
            if (i >= code->count || !read_axis(from, word[1], word[2], &stack[height++])) return -1;
        } else {
            if (*word < KILN_DIM_ADD || *word > KILN_DIM_BROADCAST || height < 2) return -1;
            height--;
            stack[height - 1] =
                kiln_dim_apply((kiln_dim_opcode)*word, stack[height - 1], stack[height]);
        }
    }
    return height;
}

static kiln_error *infer_dims(const kiln_inference *in) {
    const kiln_dims_attrs *attrs = in->attrs;
    kiln_type *result = &in->outputs[0];
    *result = (kiln_type){.dtype = attrs->dtype, .rank = attrs->shape.count};
    for (int i = 0; i < result->rank; i++) result->dims[i] = kiln_dim_of(attrs->shape.at[i]);
    kiln_dim stack[STACK_SIZE];
    operands from = {.types = in->inputs, .count = in->input_count};
    if (kiln_type_is_small(result) &&
        evaluate(&attrs->code, &from, stack) == kiln_type_count(result)) {
        return NULL;
    }
    return kiln_errorf(KILN_INVALID_MODEL, "its code is malformed");
}

static void dims_contents(const kiln_inference *in, kiln_dim *out) {
    const kiln_dims_attrs *attrs = in->attrs;
    kiln_dim stack[STACK_SIZE];
    operands from = {.types = in->inputs, .count = in->input_count};
    int count = evaluate(&attrs->code, &from, stack);
    for (int i = 0; i < count; i++) out[i] = stack[i];
}

static kiln_error *dims_reference(const kiln_call *call) {
    const kiln_dims_attrs *attrs = call->attrs;
    kiln_dim stack[STACK_SIZE];
    operands from = {.views = call->inputs, .count = call->input_count};
    int count = evaluate(&attrs->code, &from, stack);
    for (int i = 0; i < count; i++) {
        if (!kiln_dim_is_constant(stack[i])) {
            return kiln_errorf(KILN_INVALID_ARGUMENT,
                               "arithmetic on sizes overflows or divides by zero");
        }
        kiln_store_int(attrs->dtype, call->outputs[0].data, i, stack[i].value);
    }
    return NULL;
}

static const kiln_attr_field dims_fields[] = {
    KILN_ATTR_IN(INT, kiln_dims_attrs, dtype, KILN_I32, KILN_I64),
    KILN_ATTR_IN(INTS, kiln_dims_attrs, shape, 0, KILN_SMALL_COUNT),
    KILN_ATTR(WORDS, kiln_dims_attrs, code),
};

const kiln_op_def kiln_op_dims = {
    .id = KILN_OP_DIMS,
    .name = "Dims",
    .inputs = {.max = KILN_ANY_COUNT},
    .output_count = 1,
    .attrs = KILN_ATTRS(kiln_dims_attrs, dims_fields),
    .traits = KILN_TRAIT_SHAPES_ONLY,
    .infer = infer_dims,
    .contents = dims_contents,
    .reference = dims_reference,
};
