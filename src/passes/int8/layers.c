#include "passes/int8/layers.h"

enum {
    GREATEST_DEPTH = 1 << 16, /* Sums of more products could overflow. */
    CPU_PANEL = 16,
    /* On a GPU, float16 has fused kernels for first layers and for the narrow layers around a
     * depthwise one, which are faster than separate layers of bytes. */
    GREATEST_STEM_CHANNELS = 4,
    GREATEST_BOTTLENECK_CHANNELS = 128
};

static int groups_of(const kiln_node *layer) {
    return layer->op->id == KILN_OP_CONV ? ((const kiln_conv_attrs *)layer->attrs)->groups : 1;
}

static int64_t filters_of(const kiln_node *layer) {
    return layer->inputs[1]->type.dims[0].value;
}

static int64_t channels_of(const kiln_node *layer) {
    const kiln_type *weights = &layer->inputs[1]->type;
    return weights->dims[weights->rank - 1].value;
}

bool kiln_has_groups(const kiln_node *layer) {
    return groups_of(layer) > 1;
}

bool kiln_is_depthwise(const kiln_node *layer) {
    return layer && groups_of(layer) > 1 && channels_of(layer) == 1 &&
           filters_of(layer) == groups_of(layer);
}

bool kiln_reads_padding(const kiln_node *layer) {
    if (layer->op->id != KILN_OP_CONV) return false;
    const kiln_window *window = &((const kiln_conv_attrs *)layer->attrs)->window;
    if (window->padding != KILN_PADDING_EXPLICIT) {
        return kiln_type_count(&layer->inputs[1]->type) > filters_of(layer) * channels_of(layer);
    }
    for (int i = 0; i < window->pads.count; i++) {
        if (window->pads.at[i]) return true;
    }
    return false;
}

static bool adjoins_depthwise(const kiln_node *layer) {
    const kiln_node *before = layer->inputs[0]->producer;
    const kiln_node *after = kiln_only_user(layer->outputs[0]);
    if (kiln_fn_of(before) != KILN_FN_COUNT) before = before->inputs[0]->producer;
    if (kiln_fn_of(after) != KILN_FN_COUNT) after = kiln_only_user(after->outputs[0]);
    return kiln_is_depthwise(before) || kiln_is_depthwise(after);
}

bool kiln_suits_bytes(const kiln_node *node, bool is_gpu) {
    if (node->op->id != KILN_OP_CONV && node->op->id != KILN_OP_MATMUL) return false;
    const kiln_value *weights = node->inputs[1];
    if (!kiln_is_constant(weights) || !kiln_is_layer(node) || weights->type.dtype == KILN_F64 ||
        kiln_type_count(&weights->type) / filters_of(node) > GREATEST_DEPTH) {
        return false;
    }
    if (node->op->id == KILN_OP_MATMUL) {
        const kiln_matmul_attrs *attrs = node->attrs;
        return weights->type.rank == 2 && attrs->transpose_b && !attrs->transpose_a;
    }
    if (groups_of(node) > 1) {
        return !is_gpu &&
               (kiln_is_depthwise(node) || filters_of(node) / groups_of(node) % CPU_PANEL == 0);
    }
    if (!is_gpu) return true;
    bool is_narrow = channels_of(node) <= GREATEST_BOTTLENECK_CHANNELS ||
                     filters_of(node) <= GREATEST_BOTTLENECK_CHANNELS;
    return channels_of(node) > GREATEST_STEM_CHANNELS && !(is_narrow && adjoins_depthwise(node));
}

int kiln_moved_input_count(const kiln_node *node) {
    if (!node) return 0;
    const kiln_resize_attrs *resize = node->attrs;
    switch (node->op->id) {
    case KILN_OP_CONCAT: return node->input_count;
    case KILN_OP_RESHAPE:
    case KILN_OP_TRANSPOSE:
    case KILN_OP_SLICE: return 1;
    case KILN_OP_POOL: return ((const kiln_pool_attrs *)node->attrs)->kind == KILN_POOL_MAX;
    case KILN_OP_RESIZE:
        return resize->interpolation == KILN_NEAREST &&
               resize->coordinates != KILN_COORDINATES_TF_CROP_AND_RESIZE;
    default: return 0;
    }
}

bool kiln_moves_within_channels(const kiln_node *node) {
    return kiln_moved_input_count(node) && node->op->id == KILN_OP_POOL;
}
