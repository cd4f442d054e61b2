/* UFF's layers and arithmetic. Each has the meaning of the TensorFlow operator that it came from.
 */
#include <ctype.h>
#include <string.h>

#include "base/integer.h"
#include "import/uff/writer.h"

enum { LARGEST_WINDOW = 1 << 20 };
static const kiln_ints from_channels_last = {4, {0, 3, 1, 2}};

/* Input `index` in the order NC+ or KC+. */
static const char *canonical(kiln_uff_writer *w, int index, kiln_ints *out_perm) {
    const char *x = kiln_uff_input_at(w, (size_t)index);
    int rank = kiln_uff_type(w, x).shape.rank;
    if (kiln_uff_order(w->node, index, rank, out_perm)) return kiln_uff_transpose(w, x, out_perm);
    *out_perm = (kiln_ints){0};
    return kiln_uff_fail(w, "input %d has %d axes, which its inputs_orders do not fit", index,
                         rank);
}

static const char *restored(kiln_uff_writer *w, const char *y, const kiln_ints *perm) {
    kiln_ints inverse = {perm->count};
    for (int axis = 0; axis < perm->count; axis++) inverse.at[perm->at[axis]] = axis;
    return kiln_uff_transpose(w, y, &inverse);
}

typedef struct window {
    size_t rank;
    int64_t strides[KILN_MAX_RANK], dilations[KILN_MAX_RANK], pads[2 * KILN_MAX_RANK];
    bool is_same;
} window;

static int64_t listed(kiln_uff_writer *w, const char *name, size_t index, int64_t absent) {
    const kiln_uff_field *field = kiln_uff_field_of(w->node, name);
    int64_t value = index < field->ints.count ? field->ints.at[index] : absent;
    if (value >= 0 && value <= LARGEST_WINDOW) return value;
    kiln_uff_fail(w, "its %s is out of range", name);
    return absent;
}

static window window_of(kiln_uff_writer *w, const kiln_ints *perm) {
    window v = {perm->count > 2 ? (size_t)perm->count - 2 : 0};
    for (size_t i = 0; i < v.rank; i++) {
        v.strides[i] = listed(w, "strides", i, 1);
        v.dilations[i] = listed(w, "dilation", i, 1);
        v.pads[i] = v.pads[v.rank + i] = listed(w, "padding", i, 0);
    }
    v.is_same = !strcmp(kiln_uff_field_of(w->node, "implicit_padding")->text, "same");
    return v;
}

static kiln_attribute padding_of(const window *v) {
    if (v->is_same) return (kiln_attribute){"auto_pad", KILN_ATTRIBUTE_TEXT, "SAME_UPPER", 10};
    return UFF_INTS("pads", v->pads, 2 * v->rank);
}

/* A depthwise kernel is [multiplier, channels, ...] in the canonical order. */
static const char *write_conv(kiln_uff_writer *w) {
    kiln_ints perm, weight_perm;
    const char *x = canonical(w, 0, &perm), *kernel = canonical(w, 1, &weight_perm);
    int64_t groups = kiln_uff_int(w->node, "number_groups", 1);
    kiln_shape shape = kiln_uff_type(w, kernel).shape;
    if (groups > 1 && shape.rank == 4 && shape.dims[1] == kiln_uff_type(w, x).shape.dims[1]) {
        kernel = kiln_uff_transpose(w, kernel, &(kiln_ints){4, {1, 0, 2, 3}});
        kernel = UFF_OP(w, "Reshape", kernel, UFF_VECTOR(w, -1, 1, 0, 0));
    }
    window v = window_of(w, &perm);
    const char *y = UFF_OP_WITH(w, "Conv", UFF_IN(x, kernel), UFF_INT("group", groups),
                                UFF_INTS("strides", v.strides, v.rank),
                                UFF_INTS("dilations", v.dilations, v.rank), padding_of(&v));
    return restored(w, y, &perm);
}

static const char *write_conv_transpose(kiln_uff_writer *w) {
    kiln_ints perm, weight_perm;
    const char *x = canonical(w, 0, &perm), *kernel = canonical(w, 1, &weight_perm);
    const char *sizes = kiln_uff_cast(w, kiln_uff_input_at(w, 2), KILN_I64);
    kiln_shape out = kiln_uff_type(w, UFF_OP(w, "ConstantOfShape", sizes)).shape;
    kiln_shape in = kiln_uff_type(w, x).shape, taps = kiln_uff_type(w, kernel).shape;
    if (in.rank != 4 || out.rank != 4 || taps.rank != 4) return kiln_uff_fail(w, "it needs 4 axes");
    window v = window_of(w, &perm);
    if (v.dilations[0] != 1 || v.dilations[1] != 1 ||
        kiln_uff_int(w->node, "number_groups", 1) != 1) {
        return kiln_uff_fail(w, "it can have neither a dilation nor groups");
    }
    int64_t extra[2];
    for (int i = 0; i < 2; i++) {
        int64_t size = out.dims[perm.at[2 + i]], cells = in.dims[2 + i];
        if (size < 0 || cells < 0 || cells > INT32_MAX) {
            return kiln_uff_fail(w, "its height and width must be fixed");
        }
        int64_t excess = (cells - 1) * v.strides[i] + taps.dims[2 + i] - size;
        if (v.is_same) v.pads[i] = kiln_max(excess, 0) / 2;
        v.pads[2 + i] = kiln_max(excess - v.pads[i], 0);
        extra[i] = kiln_max(v.pads[i] - excess, 0);
    }
    kernel = kiln_uff_transpose(w, kernel, &(kiln_ints){4, {1, 0, 2, 3}});
    const char *y =
        UFF_OP_WITH(w, "ConvTranspose", UFF_IN(x, kernel), UFF_INTS("strides", v.strides, 2),
                    UFF_INTS("pads", v.pads, 4), UFF_INTS("output_padding", extra, 2));
    return restored(w, y, &perm);
}

/* Explicit padding is a Pad that the converter folded in, so it is real zeroes. */
static const char *write_pool(kiln_uff_writer *w) {
    kiln_ints perm;
    const char *x = canonical(w, 0, &perm), *function = kiln_uff_field_of(w->node, "func")->text;
    if (strcmp(function, "max") != 0 && strcmp(function, "avg") != 0) {
        return kiln_uff_fail(w, "its func is '%s', not max or avg", function);
    }
    window v = window_of(w, &perm);
    if (v.pads[0] || v.pads[1]) {
        x = UFF_OP(w, "Pad", x,
                   UFF_VECTOR(w, 0, 0, v.pads[0], v.pads[1], 0, 0, v.pads[2], v.pads[3]));
        memset(v.pads, 0, sizeof v.pads);
    }
    const kiln_uff_field *kernel = kiln_uff_field_of(w->node, "kernel");
    const char *y = UFF_OP_WITH(w, *function == 'm' ? "MaxPool" : "AveragePool", UFF_IN(x),
                                UFF_INTS("kernel_shape", kernel->ints.at, kernel->ints.count),
                                UFF_INTS("strides", v.strides, v.rank), padding_of(&v));
    return restored(w, y, &perm);
}

static const char *write_fully_connected(kiln_uff_writer *w) {
    kiln_ints perm;
    const char *x = kiln_uff_input_at(w, 0);
    x = kiln_uff_type(w, x).shape.rank > 2 ? UFF_OP(w, "Flatten", x) : canonical(w, 0, &perm);
    const char *weights = canonical(w, 1, &perm);
    return UFF_OP(w, "MatMul", x, kiln_uff_transpose(w, weights, &(kiln_ints){2, {1, 0}}));
}

static const char *batch_norm(kiln_uff_writer *w, const char *x, const kiln_ints *perm) {
    const char *operands[5] = {x};
    for (size_t i = 1; i < 5; i++) operands[i] = kiln_uff_input_at(w, i);
    const char *y = UFF_OP_WITH(w, "BatchNormalization", ((kiln_strings){operands, 5}),
                                UFF_REAL("epsilon", kiln_uff_real(w->node, "epsilon", 1e-4F)));
    return restored(w, y, perm);
}

static const char *write_batch_norm(kiln_uff_writer *w) {
    kiln_ints perm;
    const char *x = canonical(w, 0, &perm);
    return batch_norm(w, x, &perm);
}

/* NVIDIA's converter does not know this one, and copies its attributes. */
static const char *write_fused_batch_norm(kiln_uff_writer *w) {
    if (kiln_uff_int(w->node, "is_training", 0)) return kiln_uff_fail(w, "it is in training mode");
    bool is_planar = strstr(kiln_uff_field_of(w->node, "data_format")->text, "NCHW");
    kiln_ints perm = is_planar ? (kiln_ints){0} : from_channels_last;
    return batch_norm(w, kiln_uff_transpose(w, kiln_uff_input_at(w, 0), &perm), &perm);
}

/* The data is channels-last whatever the order says, and window_size is a radius. */
static const char *write_lrn(kiln_uff_writer *w) {
    int64_t size = 2 * listed(w, "window_size", 0, 5) + 1;
    const char *x = kiln_uff_transpose(w, kiln_uff_input_at(w, 0), &from_channels_last);
    const char *y = UFF_OP_WITH(w, "LRN", UFF_IN(x), UFF_INT("size", size),
                                UFF_REAL("alpha", kiln_uff_real(w->node, "alpha", 1) * (float)size),
                                UFF_REAL("beta", kiln_uff_real(w->node, "beta", 0.5F)),
                                UFF_REAL("bias", kiln_uff_real(w->node, "k", 1)));
    return restored(w, y, &from_channels_last);
}

/* ONNX's name for the node's func, which must be among `known`, each between spaces. */
static kiln_label operator_of(kiln_uff_writer *w, const char *prefix, const char *known) {
    const char *function = kiln_uff_field_of(w->node, "func")->text;
    kiln_label word = {""}, op = {""};
    kiln_label_printf(&word, " %s ", function);
    if (strstr(known, word.text)) {
        kiln_label_printf(&op, "%s%c%s", prefix, toupper((unsigned char)*function), function + 1);
    } else {
        kiln_uff_fail(w, "its func is '%s', and not one of%s", function, known);
    }
    return op;
}

static const char *binary(kiln_uff_writer *w, const char *op) {
    const char *x = kiln_uff_input_at(w, 0);
    return UFF_OP(w, op, x, kiln_uff_input_at(w, 1));
}

static const char *write_binary(kiln_uff_writer *w) {
    return binary(w, operator_of(w, "", " add sub mul div min max pow ").text);
}

static const char *write_add(kiln_uff_writer *w) {
    return binary(w, "Add");
}

static const char *write_function(kiln_uff_writer *w) {
    const char *x = kiln_uff_input_at(w, 0), *function = kiln_uff_field_of(w->node, "func")->text;
    if (!strcmp(function, "square")) return UFF_OP(w, "Mul", x, x);
    if (!strcmp(function, "rsqrt")) return UFF_OP(w, "Reciprocal", UFF_OP(w, "Sqrt", x));
    if (!strcmp(function, "relu6")) {
        float bounds[] = {0, 6};
        const char *operands[3] = {x};
        for (int i = 0; i < 2; i++) {
            const char *bound = kiln_uff_values(w, &(kiln_view){KILN_F32, .data = &bounds[i]});
            operands[1 + i] = UFF_OP(w, "CastLike", bound, x);
        }
        return kiln_uff_emit(w, "Clip", (kiln_strings){operands, 3}, NULL, 0);
    }
    const char *known = " neg exp log abs sqrt sin cos tan sinh cosh asin acos atan asinh acosh "
                        "atanh ceil floor relu sigmoid tanh elu selu softsign softplus ";
    return UFF_OP(w, operator_of(w, "", known).text, x);
}

static const char *write_leaky_relu(kiln_uff_writer *w) {
    return UFF_OP_WITH(w, "LeakyRelu", UFF_IN(kiln_uff_input_at(w, 0)),
                       UFF_REAL("alpha", kiln_uff_real(w->node, "alpha", 0.2F)));
}

/* Over the last axis, whatever its fields say. */
static const char *write_softmax(kiln_uff_writer *w) {
    return UFF_OP(w, "Softmax", kiln_uff_input_at(w, 0));
}

static const char *write_reduce(kiln_uff_writer *w) {
    const kiln_uff_field *axes = kiln_uff_field_of(w->node, "axes");
    kiln_strings operands =
        UFF_IN(kiln_uff_input_at(w, 0), kiln_uff_vector(w, axes->ints.at, axes->ints.count));
    return UFF_OP_WITH(w, operator_of(w, "Reduce", " sum prod max min mean ").text, operands,
                       UFF_INT("keepdims", kiln_uff_int(w->node, "keepdims", 0)),
                       UFF_INT("noop_with_empty_axes", 1));
}

static const char *write_arg_reduce(kiln_uff_writer *w) {
    const char *y =
        UFF_OP_WITH(w, w->node->op, UFF_IN(kiln_uff_input_at(w, 0)),
                    UFF_INT("axis", kiln_uff_int(w->node, "axis", 0)), UFF_INT("keepdims", 0));
    return kiln_uff_cast(w, y, KILN_I32);
}

const kiln_uff_rule kiln_uff_layer_rules[] = {
    {"Activation", write_function},
    {"ArgMax", write_arg_reduce},
    {"ArgMin", write_arg_reduce},
    {"BatchNorm", write_batch_norm},
    {"Binary", write_binary},
    {"Conv", write_conv},
    {"ConvTranspose", write_conv_transpose},
    {"FullyConnected", write_fully_connected},
    {"LRN", write_lrn},
    {"LeakyRelu", write_leaky_relu},
    {"Pool", write_pool},
    {"Reduce", write_reduce},
    {"Softmax", write_softmax},
    {"Unary", write_function},
    {"_AddV2", write_add},
    {"_FusedBatchNormV3", write_fused_batch_norm},
    {0},
};
