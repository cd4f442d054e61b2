/* Layouts, strides and padding, as convolutions and pools state them. */
#include "import/tf/rules/rules.h"

enum { MAX_WINDOW_SIZE = 1 << 20 };

bool kiln_tf_is_channels_first(kiln_tf_call *c) {
    if (attr_is(c, "data_format", "NCHW_VECT_C")) {
        kiln_tf_fail(c, KILN_UNSUPPORTED, "the layout NCHW_VECT_C is not supported");
    }
    return attr_is(c, "data_format", "NCHW") || attr_is(c, "data_format", "NCDHW") ||
           attr_is(c, "data_format", "CHANNELS_FIRST");
}

kiln_value *kiln_tf_to_channels_last(kiln_tf_call *c, kiln_value *x) {
    return kiln_tf_is_channels_first(c) ? kiln_emit_move_axis(c->b, x, 1, -1) : x;
}

kiln_value *kiln_tf_from_channels_last(kiln_tf_call *c, kiln_value *x) {
    return kiln_tf_is_channels_first(c) ? kiln_emit_move_axis(c->b, x, -1, 1) : x;
}

kiln_ints kiln_tf_spatial(kiln_tf_call *c, kiln_ints all, int spatial_rank) {
    kiln_ints ones = {spatial_rank, {1, 1, 1}}, spatial = ones;
    if (!all.count) return ones;
    int first = kiln_tf_is_channels_first(c) ? 2 : 1;
    bool is_valid = all.count == spatial_rank + 2;
    for (int i = 0; is_valid && i < spatial_rank; i++) {
        spatial.at[i] = all.at[first + i];
        is_valid = spatial.at[i] >= 1 && spatial.at[i] <= MAX_WINDOW_SIZE;
    }
    if (!is_valid) {
        kiln_tf_fail(c, KILN_INVALID_MODEL,
                     "its window needs %d positive sizes, strides and dilations", spatial_rank + 2);
    } else if (all.at[0] != 1 || all.at[first == 2 ? 1 : all.count - 1] != 1) {
        kiln_tf_fail(c, KILN_UNSUPPORTED,
                     "windows across the batch or the channels are not supported");
    }
    return is_valid ? spatial : ones;
}

kiln_window kiln_tf_window(kiln_tf_call *c, kiln_ints strides, kiln_ints dilations,
                           int spatial_rank) {
    kiln_window window = {kiln_tf_spatial(c, strides, spatial_rank),
                          kiln_tf_spatial(c, dilations, spatial_rank),
                          {2 * spatial_rank}};
    if (attr_is(c, "padding", "SAME")) {
        window.padding = KILN_PADDING_SAME_UPPER;
    } else if (attr_is(c, "padding", "EXPLICIT")) {
        kiln_ints pairs = kiln_tf_ints(c, "explicit_paddings");
        const int64_t *pair = pairs.at + (kiln_tf_is_channels_first(c) ? 4 : 2);
        for (int i = 0; i < spatial_rank; i++, pair += 2) {
            window.pads.at[i] = pair[0];
            window.pads.at[spatial_rank + i] = pair[1];
        }
    } else if (!attr_is(c, "padding", "VALID")) {
        kiln_tf_fail(c, KILN_INVALID_MODEL, "its padding is none of SAME, VALID and EXPLICIT");
    }
    return window;
}
