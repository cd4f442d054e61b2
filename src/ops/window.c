#include "ops/window.h"

#include "base/integer.h"

static int64_t extent_of(const kiln_window *window, int axis, int64_t kernel_size) {
    return (kernel_size - 1) * window->dilations.at[axis] + 1;
}

static int64_t front_share(const kiln_window *window, int64_t total) {
    return window->padding == KILN_PADDING_SAME_UPPER ? total / 2 : total - total / 2;
}

void kiln_window_pads(const kiln_window *window, int axis, int64_t input_size, int64_t kernel_size,
                      int64_t *out_front, int64_t *out_back) {
    if (window->padding == KILN_PADDING_EXPLICIT) {
        *out_front = window->pads.at[axis];
        *out_back = window->pads.at[window->strides.count + axis];
        return;
    }
    int64_t stride = window->strides.at[axis];
    int64_t last_start = (kiln_ceil_div(input_size, stride) - 1) * stride;
    int64_t total = kiln_max(last_start + extent_of(window, axis, kernel_size) - input_size, 0);
    *out_front = front_share(window, total);
    *out_back = total - *out_front;
}

int64_t kiln_conv_transpose_front(const kiln_window *window, int axis, int64_t kernel_size) {
    if (window->padding == KILN_PADDING_EXPLICIT) return window->pads.at[axis];
    int64_t total = extent_of(window, axis, kernel_size) - window->strides.at[axis];
    return front_share(window, kiln_max(total, 0));
}

kiln_error *kiln_expect_spatial(const kiln_type *x, int spatial_rank) {
    if (spatial_rank < 1 || spatial_rank > KILN_MAX_SPATIAL_RANK) {
        return kiln_errorf(KILN_UNSUPPORTED, "one to three spatial axes are supported, not %d",
                           spatial_rank);
    }
    return kiln_expect_rank(x, spatial_rank + 2, "the input");
}

static kiln_dim output_size(const kiln_window *window, kiln_window_use use, int axis, kiln_dim size,
                            kiln_dim extent) {
    const kiln_dim one = kiln_dim_of(1), stride = kiln_dim_of(window->strides.at[axis]);
    if (window->padding != KILN_PADDING_EXPLICIT) {
        return (use == KILN_WINDOW_TRANSPOSED ? kiln_dim_mul : kiln_dim_ceil_div)(size, stride);
    }
    int64_t front = window->pads.at[axis], back = window->pads.at[window->strides.count + axis];
    kiln_dim growth = kiln_dim_sub(kiln_dim_of(front + back), extent);
    if (use == KILN_WINDOW_TRANSPOSED) {
        return kiln_dim_sub(kiln_dim_mul(kiln_dim_sub(size, one), stride), growth);
    }
    kiln_dim room = kiln_dim_add(size, growth);
    if (use == KILN_WINDOW_FLOOR) return kiln_dim_add(kiln_dim_floor_div(room, stride), one);
    /* No window starts after the input's last cell. */
    return kiln_dim_ceil_div(
        kiln_dim_min(kiln_dim_add(room, stride), kiln_dim_add(size, kiln_dim_of(front))), stride);
}

static kiln_error *check_lists(const kiln_window *window, kiln_window_use use, int spatial_rank) {
    bool is_explicit = window->padding == KILN_PADDING_EXPLICIT;
    KILN_REQUIRE(
        window->strides.count == spatial_rank && window->dilations.count == spatial_rank &&
            (window->pads.count == 2 * spatial_rank || (!is_explicit && !window->pads.count)),
        "the strides, dilations and pads must describe %d spatial axes", spatial_rank);
    for (int i = 0; i < window->pads.count; i++) {
        int64_t pad = window->pads.at[i];
        KILN_REQUIRE(is_explicit || !pad, "SAME padding takes no explicit pads");
        KILN_REQUIRE(pad >= 0 || use == KILN_WINDOW_TRANSPOSED, "a pad cannot be negative");
    }
    return NULL;
}

kiln_error *kiln_infer_window(const kiln_window *window, kiln_window_use use, const kiln_type *x,
                              const kiln_dim *kernel, int spatial_rank, kiln_type *out) {
    const kiln_dim one = kiln_dim_of(1), most = kiln_dim_of(KILN_MAX_WINDOW);
    KILN_TRY(kiln_expect_spatial(x, spatial_rank));
    KILN_TRY(check_lists(window, use, spatial_rank));
    *out = kiln_type_like(x, x->dtype);
    for (int axis = 0; axis < spatial_rank; axis++) {
        kiln_dim dilation = kiln_dim_of(window->dilations.at[axis]), size = x->dims[1 + axis];
        kiln_dim extent =
            kiln_dim_add(kiln_dim_mul(kiln_dim_sub(kernel[axis], one), dilation), one);
        KILN_REQUIRE(!kiln_dim_less(kernel[axis], one) && !kiln_dim_less(most, kernel[axis]) &&
                         !kiln_dim_less(most, extent),
                     "a window must span 1 to %d cells", KILN_MAX_WINDOW);
        kiln_dim result = output_size(window, use, axis, size, extent);
        KILN_REQUIRE(!kiln_dim_less(result, kiln_dim_of(0)),
                     "a window of %s cells does not fit a spatial axis of size %s",
                     kiln_dim_label(extent).text, kiln_dim_label(size).text);
        KILN_REQUIRE(size.expr || extent.expr || !kiln_dim_is_unknown(result),
                     "the result is too large");
        out->dims[1 + axis] = result;
    }
    return NULL;
}

void kiln_window_axes(const kiln_window *window, const kiln_shape *x, const int64_t *kernel,
                      const kiln_shape *out, kiln_window_axis out_axes[KILN_MAX_SPATIAL_RANK]) {
    int missing = KILN_MAX_SPATIAL_RANK - window->strides.count;
    for (int i = 0; i < missing; i++) out_axes[i] = (kiln_window_axis){1, 1, 1, 1, 1, 0, 0};
    for (int i = 0; i < window->strides.count; i++) {
        kiln_window_axis *axis = &out_axes[missing + i];
        *axis = (kiln_window_axis){x->dims[1 + i], out->dims[1 + i], kernel[i],
                                   window->strides.at[i], window->dilations.at[i]};
        kiln_window_pads(window, i, axis->input, axis->kernel, &axis->front, &axis->back);
    }
}
