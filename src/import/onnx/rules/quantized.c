/* Quantised operators. All but MatMulInteger and ConvInteger compute on the dequantised numbers. */
#include <math.h>
#include <string.h>

#include "import/onnx/expansions.h"

/* A scale or a zero point, shaped to broadcast along `axis` of x. Accepts NULL. */
static kiln_value *per_axis(kiln_builder *b, kiln_value *parameter, const kiln_value *x,
                            int64_t axis) {
    if (!parameter) return NULL;
    if (kiln_type_count(&parameter->type) == 1) return as_scalar(b, parameter);
    if (rank_of(parameter) != 1) return parameter;
    return along_axis(b, parameter, kiln_emit_axis(b, axis, rank_of(x)), rank_of(x));
}

static kiln_value *centred(kiln_builder *b, kiln_value *x, kiln_value *zero, kiln_dtype dtype) {
    x = kiln_emit_cast(b, x, dtype);
    return zero ? sub(b, x, kiln_emit_cast(b, zero, dtype)) : x;
}

kiln_value *kiln_onnx_dequantize(kiln_builder *b, kiln_value *x, kiln_value *scale,
                                 kiln_value *zero, int axis) {
    kiln_value *steps = centred(b, x, per_axis(b, zero, x, axis), KILN_F32);
    return mul(b, steps, as_float32(b, per_axis(b, scale, x, axis)));
}

static kiln_value *saturate(kiln_builder *b, kiln_value *steps, kiln_value *zero, kiln_dtype dtype,
                            int bits) {
    double lowest = kiln_is_signed_integer(dtype) ? -ldexp(1, bits - 1) : 0;
    steps = as_float32(b, kiln_emit_unary(b, KILN_FN_ROUND, steps));
    if (zero) steps = add(b, steps, as_float32(b, zero));
    return kiln_emit_cast(b, kiln_emit_clamp(b, steps, lowest, lowest + ldexp(1, bits) - 1), dtype);
}

kiln_value *kiln_onnx_quantize(kiln_builder *b, kiln_value *x, kiln_value *scale, kiln_value *zero,
                               kiln_dtype dtype) {
    if (zero) dtype = zero->type.dtype;
    kiln_value *steps = divide(b, x, as_float32(b, per_axis(b, scale, x, -1)));
    return saturate(b, steps, per_axis(b, zero, x, -1), dtype, 8 * (int)kiln_dtype_size(dtype));
}

/* Input `index` of QuantizeLinear or DequantizeLinear, made to broadcast to input 0. */
static kiln_value *linear_parameter(const kiln_onnx_call *c, int index) {
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *parameter = input(c, index);
    int64_t block = kiln_onnx_int(c, "block_size", 0);
    if (!parameter || block <= 0) return per_axis(b, parameter, x, kiln_onnx_int(c, "axis", 1));
    int axis = kiln_onnx_axis(c, "axis", 1, rank_of(x));
    kiln_value *blocks = divide(b, iota(b, dim_at(x, axis)), kiln_emit_int(b, block));
    return kiln_emit_gather(b, parameter, blocks, axis);
}

/* The type that the file gives the constant `name`, which reading it may have widened; else 0. */
static int64_t stored_type(const kiln_onnx_scope *scope, const char *name) {
    for (; scope; scope = scope->parent) {
        const kiln_onnx_graph *graph = scope->graph;
        const kiln_onnx_initializer *stored =
            kiln_map_get(&graph->initializers, name, strlen(name));
        if (stored) return stored->is_sparse ? 0 : kiln_onnx_tensor_type(stored->message);
        const kiln_onnx_node *node = kiln_map_get(&graph->producers, name, strlen(name));
        if (!node) continue;
        bool is_constant = strcmp(node->op, "Constant") == 0 && node->attributes.count == 1;
        return is_constant ? kiln_onnx_tensor_type(node->attributes.at[0].tensor) : 0;
    }
    return 0;
}

static kiln_value *import_quantize(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *scale = linear_parameter(c, 1), *zero = linear_parameter(c, 2);
    int64_t type =
        zero ? stored_type(c->scope, c->node->inputs.at[2]) : kiln_onnx_int(c, "output_dtype", 0);
    kiln_onnx_element result = *kiln_onnx_element_of(type);
    if (!type) {
        result.dtype = zero ? zero->type.dtype : KILN_U8;
        result.bits = 8 * (int)kiln_dtype_size(result.dtype);
    }
    if (!kiln_is_integer(result.dtype)) {
        return KILN_ONNX_UNSUPPORTED(c, "Kiln quantises to integers only, not to %s",
                                     type ? result.name : "small floats");
    }
    kiln_dtype precision = kiln_is_float(scale->type.dtype) ? scale->type.dtype : KILN_F32;
    precision = kiln_onnx_dtype_attr(c, "precision", precision);
    kiln_value *x = kiln_emit_cast(b, input(c, 0), precision);
    return saturate(b, divide(b, x, cast_like(b, scale, x)), zero, result.dtype, result.bits);
}

static kiln_value *import_dequantize(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *steps = centred(b, input(c, 0), linear_parameter(c, 2), KILN_F32);
    kiln_value *y = mul(b, steps, as_float32(b, linear_parameter(c, 1)));
    return kiln_emit_cast(b, y, kiln_onnx_dtype_attr(c, "output_dtype", input(c, 1)->type.dtype));
}

/* Gives the uint8 tensor, its scale and its zero point. */
static void quantize_dynamically(kiln_builder *b, kiln_value *x, kiln_value **out_values) {
    kiln_ints all = axes_between(0, rank_of(x));
    kiln_value *low = minimum_scalar(b, kiln_emit_reduce(b, KILN_REDUCE_MIN, x, &all, false), 0);
    kiln_value *high = maximum_scalar(b, kiln_emit_reduce(b, KILN_REDUCE_MAX, x, &all, false), 0);
    kiln_value *scale = where(b, less(b, low, high), divide_scalar(b, sub(b, high, low), 255), 1);
    kiln_value *steps = kiln_emit_unary(b, KILN_FN_NEG, divide(b, low, scale));
    out_values[1] = scale;
    out_values[2] = saturate(b, steps, NULL, KILN_U8, 8);
    out_values[0] = kiln_onnx_quantize(b, x, scale, out_values[2], KILN_U8);
}

static kiln_value *import_dynamic_quantize(kiln_onnx_call *c) {
    kiln_value *results[3];
    quantize_dynamically(c->b, input(c, 0), results);
    for (int i = 1; i < 3; i++) set_output(c, i, results[i]);
    return results[0];
}

static kiln_value *integer_operand(const kiln_onnx_call *c, int index, int axis) {
    kiln_value *x = input(c, index);
    return centred(c->b, x, per_axis(c->b, input(c, index + 2), x, axis), KILN_I32);
}

static kiln_value *import_matmul_integer(kiln_onnx_call *c) {
    kiln_value *x = integer_operand(c, 0, -2);
    return kiln_emit_matmul(c->b, x, integer_operand(c, 1, -1));
}

static kiln_value *import_conv_integer(kiln_onnx_call *c) {
    kiln_value *x = integer_operand(c, 0, 1);
    return kiln_onnx_conv(c, x, integer_operand(c, 1, 0), NULL);
}

/* Input `index`, which its scale and its zero point follow. */
static kiln_value *real_operand(const kiln_onnx_call *c, int index, int axis) {
    return kiln_onnx_dequantize(c->b, input(c, index), input(c, index + 1), input(c, index + 2),
                                axis);
}

static kiln_value *import_qlinear_matmul(kiln_onnx_call *c) {
    kiln_value *x = real_operand(c, 0, -2);
    kiln_value *y = kiln_emit_matmul(c->b, x, real_operand(c, 3, -1));
    return kiln_onnx_quantize(c->b, y, input(c, 6), input(c, 7), KILN_U8);
}

/* An int32 bias counts in steps of the product of the two operands' scales. */
static kiln_value *real_bias(const kiln_onnx_call *c, int index) {
    if (!input(c, index)) return NULL;
    return mul(c->b, as_float32(c->b, input(c, index)), mul(c->b, input(c, 1), input(c, 4)));
}

static kiln_value *import_qlinear_conv(kiln_onnx_call *c) {
    if (kiln_onnx_int(c, "channels_last", 0)) {
        return KILN_ONNX_UNSUPPORTED(c, "it was optimised for one CPU; use the original model");
    }
    kiln_value *x = real_operand(c, 0, 1), *weights = real_operand(c, 3, 0);
    kiln_value *y = kiln_onnx_conv(c, x, weights, real_bias(c, 8));
    return kiln_onnx_quantize(c->b, y, input(c, 6), input(c, 7), KILN_U8);
}

static kiln_value *import_qgemm(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = real_operand(c, 0, 0), *bias = real_bias(c, 6);
    kiln_value *weights = real_operand(c, 3, kiln_onnx_int(c, "transB", 0) ? 0 : 1);
    if (bias) bias = scaled(b, bias, kiln_onnx_float(c, "alpha", 1));
    kiln_value *y = kiln_onnx_gemm(c, x, weights, bias);
    return input(c, 7) ? kiln_onnx_quantize(b, y, input(c, 7), input(c, 8), KILN_U8) : y;
}

static kiln_value *import_integer_to_float(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *x = kiln_onnx_dequantize(b, input(c, 0), input(c, 2), input(c, 4), -2);
    kiln_value *y = kiln_onnx_dequantize(b, input(c, 1), input(c, 3), input(c, 5), -1);
    return add_optional(b, cast_like(b, kiln_emit_matmul(b, x, y), input(c, 2)), input(c, 6));
}

static kiln_value *import_dynamic_matmul(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *quantized[3];
    quantize_dynamically(b, input(c, 0), quantized);
    kiln_value *x = kiln_onnx_dequantize(b, quantized[0], quantized[1], quantized[2], 0);
    return add_optional(b, kiln_emit_matmul(b, x, real_operand(c, 1, -1)), input(c, 4));
}

/* Rows of bytes as rows of float32 codes, the first of which is in the lowest bits. */
static kiln_value *unpack_codes(kiln_builder *b, kiln_value *bytes, kiln_dim rows, int bits) {
    kiln_dim row_bytes = kiln_dim_floor_div(dims_between(bytes, 0, rank_of(bytes)), rows);
    kiln_value *shifts = cast_like(b, mul_scalar(b, iota(b, kiln_dim_of(8 / bits)), bits), bytes);
    bytes = RESHAPE(b, bytes, rows, row_bytes, kiln_dim_of(1));
    kiln_value *codes = kiln_emit_binary(b, KILN_FN_SHIFT_RIGHT, bytes, shifts);
    codes = as_float32(b, both_scalar(b, codes, (1 << bits) - 1));
    return RESHAPE(b, codes, rows, dims_between(codes, 1, 3));
}

static kiln_value *import_matmul_n_bits(kiln_onnx_call *c) {
    enum { SCALES = 2, ZEROES, GROUPS, BIAS };
    kiln_builder *b = c->b;
    if (kiln_onnx_int(c, "weight_prepacked", 0)) {
        return KILN_ONNX_UNSUPPORTED(c, "it was optimised for one GPU; use the original model");
    }
    int bits = kiln_onnx_positive(c, "bits", 4);
    if (8 % bits || input(c, GROUPS)) {
        return KILN_ONNX_UNSUPPORTED(c, "Kiln takes 2, 4 or 8 bits a weight, with no g_idx");
    }
    kiln_dim n = kiln_dim_of(kiln_onnx_positive(c, "N", 0)), one = kiln_dim_of(1);
    kiln_dim k = kiln_dim_of(kiln_onnx_positive(c, "K", 0));
    kiln_dim block = kiln_dim_of(kiln_onnx_positive(c, "block_size", 0));
    kiln_dim blocks = kiln_dim_ceil_div(k, block);
    kiln_value *codes = RESHAPE(b, unpack_codes(b, input(c, 1), n, bits), n, blocks, block);
    kiln_value *zero = input(c, ZEROES);
    if (zero && zero->type.dtype == KILN_U8) {
        zero = chunk(b, unpack_codes(b, zero, n, bits), 1, 0, blocks);
    }
    zero = zero ? RESHAPE(b, zero, n, blocks, one) : scalar_like(b, codes, 1 << (bits - 1));
    kiln_value *scales = RESHAPE(b, input(c, SCALES), n, blocks, one);
    kiln_value *weights =
        cast_like(b, kiln_onnx_dequantize(b, codes, scales, zero, 0), input(c, 0));
    weights = chunk(b, RESHAPE(b, weights, n, kiln_dim_mul(blocks, block)), 1, 0, k);
    kiln_value *y = kiln_emit_matmul(b, input(c, 0), TRANSPOSE(b, weights, 1, 0));
    return add_optional(b, y, input(c, BIAS));
}

const kiln_onnx_rule kiln_onnx_quantized_rules[] = {
    {"ConvInteger", import_conv_integer, 2},
    {"DequantizeLinear", import_dequantize, 2},
    {"DynamicQuantizeLinear", import_dynamic_quantize, 1},
    {"MatMulInteger", import_matmul_integer, 2},
    {"QLinearConv", import_qlinear_conv, 8},
    {"QLinearMatMul", import_qlinear_matmul, 8},
    {"QuantizeLinear", import_quantize, 2},
    {"com.microsoft.DequantizeLinear", import_dequantize, 2},
    {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul, 3},
    {"com.microsoft.MatMulIntegerToFloat", import_integer_to_float, 4},
    {"com.microsoft.MatMulNBits", import_matmul_n_bits, 3},
    {"com.microsoft.QGemm", import_qgemm, 6},
    {"com.microsoft.QLinearConv", import_qlinear_conv, 8},
    {"com.microsoft.QuantizeLinear", import_quantize, 2},
    {0},
};
