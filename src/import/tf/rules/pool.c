/* Pooling and patches. */
#include "import/tf/rules/rules.h"

static kiln_pool_attrs pool_attrs(kiln_tf_call *c, kiln_pool_kind kind, int spatial_rank) {
    bool has_operands = c->count >= 3;
    kiln_ints kernel = has_operands ? kiln_tf_input_ints(c, 1) : kiln_tf_ints(c, "ksize");
    kiln_ints strides = has_operands ? kiln_tf_input_ints(c, 2) : kiln_tf_ints(c, "strides");
    return (kiln_pool_attrs){kind, kiln_tf_spatial(c, kernel, spatial_rank),
                             kiln_tf_window(c, strides, (kiln_ints){0}, spatial_rank)};
}

static kiln_value *pool(kiln_tf_call *c, kiln_pool_kind kind) {
    kiln_pool_attrs attrs = pool_attrs(c, kind, c->variant);
    return kiln_tf_from_channels_last(
        c, KILN_EMIT(c->b, &kiln_op_pool, &attrs, kiln_tf_to_channels_last(c, c->in[0])));
}

static kiln_value *max_pool(kiln_tf_call *c) {
    return pool(c, KILN_POOL_MAX);
}

static kiln_value *average_pool(kiln_tf_call *c) {
    return pool(c, KILN_POOL_AVERAGE);
}

/* TensorFlow's positions count the channels too, and the batch if asked. */
static kiln_value *max_pool_with_argmax(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    if (!kiln_tf_has_rank(c, x, 4, 4) || !kiln_tf_reserve_outputs(c, 2)) return NULL;
    const kiln_dim *dims = x->type.dims;
    kiln_pool_attrs attrs = pool_attrs(c, KILN_POOL_MAX, 2);
    kiln_value *cells = KILN_EMIT(c->b, &kiln_op_arg_max_pool, &attrs, x);
    kiln_value *places =
        BINARY(ADD, BINARY(MUL, cells, kiln_emit_dim(c->b, dims[3])), kiln_tf_iota(c, dims[3]));
    if (int_attr(c, "include_batch_in_index", 0)) {
        kiln_value *images = kiln_tf_place(c, kiln_tf_iota(c, dims[0]), 0, 4);
        places = BINARY(ADD, places,
                        BINARY(MUL, images, kiln_emit_dim(c->b, kiln_dim_product(dims + 1, 3))));
    }
    c->out[1] = kiln_emit_cast(c->b, places, kiln_tf_type(c, "Targmax", KILN_I64));
    return KILN_EMIT(c->b, &kiln_op_pool, &attrs, x);
}

/* Replaces a spatial axis with two: the windows along it, and the cells of each. */
static kiln_value *unfold(kiln_tf_call *c, kiln_value *x, int axis, int64_t size,
                          const kiln_window *window) {
    kiln_dim one = kiln_dim_of(1), length = x->type.dims[axis],
             stride = kiln_dim_of(window->strides.at[axis - 1]);
    int64_t rate = window->dilations.at[axis - 1];
    kiln_dim reach = kiln_dim_of((size - 1) * rate), count;
    if (window->padding == KILN_PADDING_EXPLICIT) {
        count = kiln_dim_ceil_div(kiln_dim_sub(length, reach), stride);
    } else {
        count = kiln_dim_ceil_div(length, stride);
        kiln_dim covered =
            kiln_dim_add(kiln_dim_add(kiln_dim_mul(kiln_dim_sub(count, one), stride), reach), one);
        kiln_dim total = kiln_dim_max(kiln_dim_sub(covered, length), kiln_dim_of(0));
        kiln_dim front = kiln_dim_floor_div(total, kiln_dim_of(2));
        x = kiln_tf_pad_axes(c, x, axis, 1, kiln_emit_dims(c->b, &front, 1),
                             kiln_emit_dims(c->b, DIMS(kiln_dim_sub(total, front))));
    }
    kiln_value *starts =
        kiln_tf_place(c, BINARY(MUL, kiln_tf_iota(c, count), kiln_emit_dim(c->b, stride)), 0, 2);
    kiln_value *taps = WITH_SCALAR(MUL, kiln_tf_iota(c, kiln_dim_of(size)), (double)rate);
    return kiln_emit_gather(c->b, x, BINARY(ADD, starts, taps), axis);
}

static kiln_value *extract_image_patches(kiln_tf_call *c) {
    kiln_value *x = c->in[0];
    kiln_ints kernel = kiln_tf_spatial(c, kiln_tf_ints(c, "ksizes"), 2);
    kiln_window window = kiln_tf_window(c, kiln_tf_ints(c, "strides"), kiln_tf_ints(c, "rates"), 2);
    if (!kiln_tf_has_rank(c, x, 4, 4)) return NULL;
    for (int axis = 2; axis >= 1; axis--) x = unfold(c, x, axis, kernel.at[axis - 1], &window);
    x = kiln_emit_move_axis(c->b, x, 3, 2);
    const kiln_dim *dims = x->type.dims;
    return kiln_emit_reshape(c->b, x,
                             DIMS(dims[0], dims[1], dims[2], kiln_dim_product(dims + 3, 3)));
}

const kiln_tf_rule kiln_tf_pool_rules[] = {
    {"MaxPool", 1, max_pool, 2},
    {"MaxPoolV2", 3, max_pool, 2},
    {"MaxPool3D", 1, max_pool, 3},
    {"AvgPool", 1, average_pool, 2},
    {"AvgPool3D", 1, average_pool, 3},
    {"MaxPoolWithArgmax", 1, max_pool_with_argmax, .outputs = "output argmax"},
    {"ExtractImagePatches", 1, extract_image_patches},
    {NULL},
};
