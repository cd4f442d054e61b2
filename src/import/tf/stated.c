#include "import/tf/stated.h"

#include <string.h>

bool kiln_tf_decodes_pictures(const kiln_tf_node *node) {
    static const char *const decoders[] = {"DecodeJpeg",       "DecodePng",   "DecodeBmp",
                                           "DecodeGif",        "DecodeImage", "DecodeWebP",
                                           "DecodeAndCropJpeg"};
    for (size_t i = 0; i < KILN_COUNT_OF(decoders); i++) {
        if (kiln_tf_is(node, decoders[i])) return true;
    }
    return false;
}

int64_t kiln_tf_stated_data_type(kiln_tf_tensor tensor) {
    enum { FLOAT = 1, UINT8 = 4 };
    static const char *const attrs[] = {
        "DstT", "out_type", "output_type", "dtype", "element_dtype", "Tparams", "T"};
    const kiln_tf_node *node = tensor.node;
    if (kiln_tf_is(node, "ResizeBilinear") || kiln_tf_is(node, "ResizeBicubic") ||
        kiln_tf_is(node, "ResizeArea") || kiln_tf_is(node, "ScaleAndTranslate")) {
        return FLOAT;
    }
    for (size_t i = 0; i < KILN_COUNT_OF(attrs); i++) {
        int64_t data_type = kiln_tf_attr_int(node->proto, attrs[i], 0);
        if (data_type) return data_type;
    }
    if (kiln_tf_decodes_pictures(node)) return UINT8;
    /* A queue or an iterator lists its types, but what reads it has one. */
    for (size_t i = 0; i < node->users.count; i++) {
        const kiln_tf_node *user = node->users.at[i];
        if (!kiln_tf_same(user->inputs.at[0], tensor)) continue;
        return kiln_tf_attr_int(
            user->proto, "SrcT",
            kiln_tf_attr_int(user->proto, "Tparams", kiln_tf_attr_int(user->proto, "T", 0)));
    }
    return 0;
}

kiln_error *kiln_tf_stated_shape(kiln_tf_tensor tensor, kiln_shape *out) {
    static const char *const lists[] = {"_output_shapes", "output_shapes"};
    const kiln_tf_node *node = tensor.node;
    for (size_t i = 0; i < KILN_COUNT_OF(lists); i++) {
        kiln_bytes list = kiln_tf_attr(node->proto, lists[i], KILN_TF_ATTR_LIST);
        KILN_TRY(kiln_tf_shape(kiln_pb_nth(list, KILN_TF_ATTR_SHAPE, (size_t)tensor.index), out));
        if (out->rank != KILN_RANK_UNSET) return NULL;
    }
    if (kiln_tf_decodes_pictures(node) && !kiln_tf_is(node, "DecodeGif")) {
        int64_t channels = kiln_tf_attr_int(node->proto, "channels", 0);
        *out = (kiln_shape){3, {-1, -1, channels > 0 && channels <= 4 ? channels : -1}};
    } else if (kiln_tf_is(node, "TensorArrayGatherV3")) {
        KILN_TRY(
            kiln_tf_shape(kiln_tf_attr(node->proto, "element_shape", KILN_TF_ATTR_SHAPE), out));
        if (out->rank == KILN_RANK_UNSET || out->rank == KILN_MAX_RANK) return NULL;
        memmove(out->dims + 1, out->dims, (size_t)out->rank++ * sizeof *out->dims);
        out->dims[0] = -1;
    }
    return NULL;
}
