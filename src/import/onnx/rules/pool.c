/* Pooling. */
#include "import/onnx/expansions.h"

static bool read_pool(const kiln_onnx_call *c, kiln_pool_kind kind, kiln_pool_attrs *out) {
    if (!kiln_onnx_check_rank(c, 0, 3, KILN_MAX_RANK / 2 + 2)) return false;
    int count = rank_of(input(c, 0)) - 2;
    if (!kiln_onnx_ints(c, "kernel_shape").count) KILN_ONNX_INVALID(c, "it has no 'kernel_shape'");
    *out = (kiln_pool_attrs){kind, kiln_onnx_sized_ints(c, "kernel_shape", count, 1, 1),
                             kiln_onnx_window(c, count)};
    out->ceil_mode =
        out->window.padding == KILN_PADDING_EXPLICIT && kiln_onnx_int(c, "ceil_mode", 0);
    return !c->b->error;
}

static kiln_value *to_column_major(kiln_builder *b, kiln_value *position, const kiln_value *x) {
    kiln_value *result = kiln_emit_int(b, 0);
    for (int axis = rank_of(x) - 1; axis >= 2; axis--) {
        kiln_value *size = kiln_emit_dim(b, dim_at(x, axis));
        result = add(b, mul(b, result, size), modulo(b, position, size));
        position = divide(b, position, size);
    }
    return result;
}

/* Positions in the whole of x, from positions within one channel of one sample. */
static kiln_value *flat_positions(kiln_builder *b, kiln_value *positions, const kiln_value *x) {
    kiln_value *planes = iota(b, dims_between(x, 0, 2));
    kiln_value *starts = mul(b, planes, kiln_emit_dim(b, dims_between(x, 2, rank_of(x))));
    starts = RESHAPE(b, starts, dim_at(x, 0), dim_at(x, 1));
    for (int axis = 2; axis < rank_of(x); axis++) starts = kiln_emit_unsqueeze(b, starts, axis);
    return add(b, positions, starts);
}

static kiln_value *import_max_pool(kiln_onnx_call *c) {
    kiln_pool_attrs attrs;
    if (!read_pool(c, KILN_POOL_MAX, &attrs)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = channels_last(b, input(c, 0));
    if (is_wanted(c, 1)) {
        kiln_value *positions = channels_first(b, KILN_EMIT(b, &kiln_op_arg_max_pool, &attrs, x));
        if (kiln_onnx_int(c, "storage_order", 0)) {
            positions = to_column_major(b, positions, input(c, 0));
        }
        set_output(c, 1, flat_positions(b, positions, input(c, 0)));
    }
    return channels_first(b, KILN_EMIT(b, &kiln_op_pool, &attrs, x));
}

/* A padded average whose divisor is the kernel's size even in the windows that `ceil_mode` adds. */
static kiln_value *average_whole_windows(kiln_builder *b, kiln_pool_attrs attrs, kiln_value *x) {
    kiln_value *plain = KILN_EMIT(b, &kiln_op_pool, &attrs, x);
    if (!attrs.ceil_mode) return plain;
    attrs.ceil_mode = false;
    int count = attrs.kernel.count;
    int64_t *backs = attrs.window.pads.at + count;
    for (int i = 0; i < count; i++) backs[i] += attrs.window.strides.at[i] - 1;
    x = KILN_EMIT(b, &kiln_op_pool, &attrs, x);
    for (int axis = 1; axis <= count; axis++) x = chunk(b, x, axis, 0, dim_at(plain, axis));
    return x;
}

/* The specification does not say whether the cells that `ceil_mode` adds count as padding. PyTorch
 * leaves them out, and has no dilated average. ONNX's tests of the dilated one count them. */
static kiln_value *import_average_pool(kiln_onnx_call *c) {
    bool counts_padding = kiln_onnx_int(c, "count_include_pad", 0);
    kiln_pool_attrs attrs;
    if (!read_pool(c, counts_padding ? KILN_POOL_AVERAGE_PADDED : KILN_POOL_AVERAGE, &attrs)) {
        return failed(c);
    }
    bool is_dilated = false;
    for (int i = 0; i < attrs.kernel.count; i++) is_dilated |= attrs.window.dilations.at[i] > 1;
    kiln_value *x = channels_last(c->b, input(c, 0));
    x = counts_padding && is_dilated ? average_whole_windows(c->b, attrs, x)
                                     : KILN_EMIT(c->b, &kiln_op_pool, &attrs, x);
    return channels_first(c->b, x);
}

static double norm_order(const kiln_onnx_call *c) {
    return c->opset < 2 ? kiln_onnx_float(c, "p", 2) : (double)kiln_onnx_positive(c, "p", 2);
}

static kiln_value *absolute_power(kiln_builder *b, kiln_value *x, double p) {
    return kiln_emit_with_scalar(b, KILN_FN_POW, kiln_emit_unary(b, KILN_FN_ABS, widened(b, x)), p);
}

static kiln_value *import_lp_pool(kiln_onnx_call *c) {
    kiln_pool_attrs attrs;
    if (!read_pool(c, KILN_POOL_AVERAGE_PADDED, &attrs)) return failed(c);
    kiln_builder *b = c->b;
    double p = norm_order(c), cells = 1;
    for (int i = 0; i < attrs.kernel.count; i++) cells *= (double)attrs.kernel.at[i];
    kiln_value *powers = absolute_power(b, channels_last(b, input(c, 0)), p);
    kiln_value *sums = mul_scalar(b, average_whole_windows(b, attrs, powers), cells);
    kiln_value *norms = kiln_emit_with_scalar(b, KILN_FN_POW, sums, 1 / p);
    return channels_first(b, cast_like(b, norms, input(c, 0)));
}

static kiln_value *import_global_pool(kiln_onnx_call *c) {
    kiln_ints axes = axes_between(2, rank_of(input(c, 0)));
    return kiln_emit_reduce(c->b, (kiln_reduction)c->variant, input(c, 0), &axes, true);
}

static kiln_value *import_global_lp_pool(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    kiln_ints axes = axes_between(2, rank_of(x));
    double p = norm_order(c);
    kiln_value *sums = kiln_emit_reduce(b, KILN_REDUCE_SUM, absolute_power(b, x, p), &axes, true);
    return cast_like(b, kiln_emit_with_scalar(b, KILN_FN_POW, sums, 1 / p), x);
}

/* The indices are positions in the output, whether its shape is given or inferred. */
static kiln_value *import_max_unpool(kiln_onnx_call *c) {
    kiln_pool_attrs attrs;
    if (!read_pool(c, KILN_POOL_MAX, &attrs)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    kiln_type inferred = x->type;
    for (int i = 0, count = attrs.kernel.count; i < count; i++) {
        int64_t stride = attrs.window.strides.at[i];
        int64_t padding = attrs.window.pads.at[i] + attrs.window.pads.at[count + i];
        inferred.dims[2 + i] = kiln_dim_add(kiln_dim_mul(dim_at(x, 2 + i), kiln_dim_of(stride)),
                                            kiln_dim_of(attrs.kernel.at[i] - stride - padding));
    }
    kiln_value *shape = input(c, 2) ? input(c, 2) : kiln_emit_dims(b, inferred.dims, inferred.rank);
    kiln_value *zeroes = KILN_EMIT(b, &kiln_op_expand, NULL, scalar_like(b, x, 0), shape);
    kiln_value *flat = flatten(b, zeroes), *places = flatten(b, input(c, 1));
    flat = scatter_elements(b, flat, places, flatten(b, x), 0, KILN_REDUCE_NONE);
    return reshape_like(b, flat, zeroes);
}

const kiln_onnx_rule kiln_onnx_pool_rules[] = {
    {"AveragePool", import_average_pool, 1},
    {"GlobalAveragePool", import_global_pool, 1, KILN_REDUCE_MEAN},
    {"GlobalLpPool", import_global_lp_pool, 1},
    {"GlobalMaxPool", import_global_pool, 1, KILN_REDUCE_MAX},
    {"LpPool", import_lp_pool, 1},
    {"MaxPool", import_max_pool, 1},
    {"MaxUnpool", import_max_unpool, 2},
    {0},
};
