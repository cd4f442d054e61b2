/* UFF's operators that make or rearrange tensors. */
#include <string.h>

#include "import/uff/writer.h"

static const char *write_const(kiln_uff_writer *w) {
    kiln_view view;
    w->error = kiln_uff_constant(w->node, &view);
    kiln_tensor tensor = {w->node->id, view.data, view.shape.dims, view.shape.rank, view.dtype};
    if (!w->error) w->error = kiln_network_set_weights(w->network, &tensor);
    return w->node->id;
}

static const char *write_identity(kiln_uff_writer *w) {
    return kiln_uff_input_at(w, 0);
}

static const char *write_flatten(kiln_uff_writer *w) {
    return UFF_OP(w, "Flatten", kiln_uff_input_at(w, 0));
}

static const char *write_shape(kiln_uff_writer *w) {
    return kiln_uff_cast(w, UFF_OP(w, "Shape", kiln_uff_input_at(w, 0)), KILN_I32);
}

/* NVIDIA's converter does not know this one, and copies its attributes. */
static const char *write_cast(kiln_uff_writer *w) {
    kiln_dtype to = kiln_uff_dtype(w->node, "DstT");
    if (!to) return kiln_uff_fail(w, "the file does not say what type it gives");
    return kiln_uff_cast(w, kiln_uff_input_at(w, 0), to);
}

static const char *indices_at(kiln_uff_writer *w, size_t index) {
    return kiln_uff_cast(w, kiln_uff_input_at(w, index), KILN_I64);
}

/* TensorRT took the first size for the batch, so a stored one is no limit. */
static const char *write_reshape(kiln_uff_writer *w) {
    const char *x = kiln_uff_input_at(w, 0), *shape = indices_at(w, 1);
    kiln_shape old = kiln_uff_type(w, x).shape;
    kiln_view target = kiln_uff_type(w, shape);
    if (!old.rank || old.dims[0] >= 0 || target.shape.rank != 1 || target.shape.dims[0] < 1) {
        return UFF_OP(w, "Reshape", x, shape);
    }
    kiln_view first = kiln_uff_type(w, UFF_OP(w, "Gather", shape, UFF_VECTOR(w, 0)));
    int64_t stored = first.data ? *(const int64_t *)first.data : -1;
    if (stored > 0) {
        const char *rest = UFF_OP(w, "Slice", shape, UFF_VECTOR(w, 1), UFF_VECTOR(w, INT64_MAX));
        kiln_view sizes = kiln_uff_type(w, rest);
        bool has_open = !sizes.data;
        for (int64_t i = 0; !has_open && i < sizes.shape.dims[0]; i++) {
            has_open = ((const int64_t *)sizes.data)[i] < 0;
        }
        shape = UFF_OP_WITH(w, "Concat", UFF_IN(UFF_VECTOR(w, has_open ? 0 : -1), rest),
                            UFF_INT("axis", 0));
    }
    return UFF_OP(w, "Reshape", x, shape);
}

static const char *write_transpose(kiln_uff_writer *w) {
    const kiln_uff_field *perm = kiln_uff_field_of(w->node, "permutation");
    return UFF_OP_WITH(w, "Transpose", UFF_IN(kiln_uff_input_at(w, 0)),
                       UFF_INTS("perm", perm->ints.at, perm->ints.count));
}

static const char *write_squeeze(kiln_uff_writer *w) {
    const char *x = kiln_uff_input_at(w, 0);
    const kiln_uff_field *axes = kiln_uff_field_of(w->node, "axes");
    if (axes->ints.count) {
        return UFF_OP(w, "Squeeze", x, kiln_uff_vector(w, axes->ints.at, axes->ints.count));
    }
    kiln_shape shape = kiln_uff_type(w, x).shape;
    kiln_ints ones = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 1) ones.at[ones.count++] = axis;
    }
    return ones.count ? UFF_OP(w, "Squeeze", x, kiln_uff_vector(w, ones.at, (size_t)ones.count))
                      : x;
}

static const char *expanded(kiln_uff_writer *w, const char *x) {
    return UFF_OP(w, "Unsqueeze", x, UFF_VECTOR(w, kiln_uff_int(w->node, "axis", 0)));
}

static const char *write_expand_dims(kiln_uff_writer *w) {
    return expanded(w, kiln_uff_input_at(w, 0));
}

/* The plugin whose anchors a Concat joins, or NULL. Where a config missed TensorFlow's own join,
 * that one reads the plugin and the config's join of it, and has another axis. */
static const kiln_uff_node *joined_anchors(const kiln_uff_writer *w) {
    const kiln_uff_node *anchors = NULL;
    for (size_t i = 0; i < w->node->inputs.count; i++) {
        const kiln_uff_node *source = kiln_uff_find(w->model, w->node->inputs.at[i]);
        if (!strcmp(source->op, "Concat") && source->inputs.count == 1) {
            source = kiln_uff_find(w->model, source->inputs.at[0]);
        }
        if (!kiln_uff_makes_anchors(source) || (anchors && anchors != source)) return NULL;
        anchors = source;
    }
    return anchors;
}

/* The file cannot name a plugin's later outputs, so an input stands for them all. */
static const char *write_join(kiln_uff_writer *w) {
    const kiln_uff_node *anchors = joined_anchors(w);
    if (anchors) return UFF_OP_WITH(w, "Concat", anchors->outputs, UFF_INT("axis", 2));
    KILN_VEC(const char *) parts = {0};
    bool stacks = !strcmp(w->node->op, "Stack");
    for (size_t i = 0; i < w->node->inputs.count; i++) {
        kiln_strings outputs = kiln_uff_find(w->model, w->node->inputs.at[i])->outputs;
        for (size_t k = 0; k < outputs.count; k++) {
            const char *x = stacks ? expanded(w, outputs.at[k]) : outputs.at[k];
            if (!KILN_PUSH(&w->model->arena, &parts, x) && !w->error)
                w->error = kiln_out_of_memory();
        }
    }
    return UFF_OP_WITH(w, "Concat", ((kiln_strings){parts.at, parts.count}),
                       UFF_INT("axis", kiln_uff_int(w->node, "axis", 0)));
}

static const char *write_strided_slice(kiln_uff_writer *w) {
    const char *x = kiln_uff_input_at(w, 0), *bounds[3];
    for (size_t i = 0; i < 3; i++) bounds[i] = indices_at(w, 1 + i);
    kiln_view strides = kiln_uff_type(w, bounds[2]);
    if (!strides.data || strides.shape.rank != 1 || strides.shape.dims[0] > KILN_MAX_RANK) {
        return kiln_uff_fail(w, "its strides must be a constant vector");
    }
    kiln_ints steps = {(int)strides.shape.dims[0]};
    memcpy(steps.at, strides.data, (size_t)steps.count * sizeof *steps.at);
    for (int axis = steps.count - 1; axis >= 0; axis--) {
        const char *place = UFF_VECTOR(w, axis);
        const char *begin = UFF_OP(w, "Gather", bounds[0], place);
        if (kiln_uff_int(w->node, "shrink_axis_mask", 0) >> axis & 1) {
            x = UFF_OP_WITH(w, "Gather", UFF_IN(x, UFF_OP(w, "Squeeze", begin)),
                            UFF_INT("axis", axis));
            continue;
        }
        const char *end = UFF_OP(w, "Gather", bounds[1], place);
        bool rises = steps.at[axis] > 0;
        bool has_begin = !(kiln_uff_int(w->node, "begin_mask", 0) >> axis & 1);
        if (!has_begin) begin = UFF_VECTOR(w, rises ? 0 : -1);
        if (kiln_uff_int(w->node, "end_mask", 0) >> axis & 1) {
            end = UFF_VECTOR(w, rises ? INT64_MAX : INT64_MIN);
        }
        if (!rises && has_begin) {
            /* Backwards from before the first element, TensorFlow gives none, and ONNX that one. */
            const char *size = UFF_OP(w, "Gather", UFF_OP(w, "Shape", x), place);
            const char *is_before =
                UFF_OP(w, "Less", UFF_OP(w, "Add", begin, size), UFF_VECTOR(w, 0));
            end = UFF_OP(w, "Where", is_before, UFF_VECTOR(w, 0), end);
        }
        x = UFF_OP(w, "Slice", x, begin, end, place, UFF_VECTOR(w, steps.at[axis]));
    }
    return x;
}

static const char *write_pad(kiln_uff_writer *w) {
    const char *pads = kiln_uff_transpose(w, indices_at(w, 1), &(kiln_ints){2, {1, 0}});
    pads = UFF_OP(w, "Reshape", pads, UFF_VECTOR(w, -1));
    return UFF_OP(w, "Pad", kiln_uff_input_at(w, 0), pads);
}

static const char *write_gather(kiln_uff_writer *w) {
    const char *x = kiln_uff_input_at(w, 0);
    return UFF_OP_WITH(w, "Gather", UFF_IN(x, indices_at(w, 1)),
                       UFF_INT("axis", kiln_uff_int(w->node, "axis", 0)));
}

const kiln_uff_rule kiln_uff_tensor_rules[] = {
    {"Concat", write_join},
    {"Const", write_const},
    {"ExpandDims", write_expand_dims},
    {"Flatten", write_flatten},
    {"Gather", write_gather},
    {"GatherV2", write_gather},
    {"Identity", write_identity},
    {"Pad", write_pad},
    {"Reshape", write_reshape},
    {"Shape", write_shape},
    {"Squeeze", write_squeeze},
    {"Stack", write_join},
    {"StridedSlice", write_strided_slice},
    {"Transpose", write_transpose},
    {"_Cast", write_cast},
    {0},
};
