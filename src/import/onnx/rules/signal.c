/* Fourier transforms, windows and mel filters. A transform is a matrix product, which suits the
 * frames of a few hundred samples that speech models use. */
#include <math.h>

#include "import/onnx/expansions.h"

static kiln_value *as_float64(kiln_builder *b, kiln_value *x) {
    return kiln_emit_cast(b, x, KILN_F64);
}

static kiln_value *integer_input(const kiln_onnx_call *c, int index) {
    return as_scalar(c->b, as_int64(c->b, input(c, index)));
}

static kiln_value *half_spectrum(kiln_builder *b, kiln_value *length) {
    return add_scalar(b, divide_scalar(b, length, 2), 1);
}

/* The float64 table [length, parts of a sample, parts of a result] of the roots of unity. */
static kiln_value *unit_roots(kiln_builder *b, kiln_value *length, kiln_dim sample_parts,
                              bool inverse, bool gives_real) {
    kiln_value *steps = along_axis(b, as_float64(b, iota_of(b, length)), 0, 3);
    kiln_value *turns = scaled(b, divide(b, steps, as_float64(b, length)), inverse ? 1 : -1);
    /* An imaginary sample is a quarter turn ahead; an imaginary result is read a quarter back. */
    kiln_value *quarters = along_axis(b, iota(b, sample_parts), 1, 3);
    quarters = sub(b, quarters, iota(b, kiln_dim_of(gives_real ? 1 : 2)));
    turns = add(b, turns, mul_scalar(b, as_float64(b, quarters), 0.25));
    kiln_value *roots = kiln_emit_unary(b, KILN_FN_COS, mul_scalar(b, turns, 2 * M_PI));
    return inverse ? divide(b, roots, as_float64(b, length)) : roots;
}

/* The matrix [samples, parts of a sample, results, parts of a result] of a transform of `length`
 * points. Samples past `length` are left out. A large one is made on each run, and so is looked up
 * rather than computed. */
static kiln_value *fourier_matrix(kiln_builder *b, kiln_value *x, kiln_value *length, bool inverse,
                                  bool onesided) {
    bool gives_real = inverse && onesided;
    kiln_value *samples = iota(b, dim_at(x, -2));
    kiln_value *results = iota_of(b, onesided && !inverse ? half_spectrum(b, length) : length);
    kiln_value *steps = modulo(b, mul(b, along_axis(b, samples, 0, 2), results), length);
    kiln_value *roots = cast_like(b, unit_roots(b, length, dim_at(x, -1), inverse, gives_real), x);
    kiln_value *matrix = TRANSPOSE(b, kiln_emit_gather(b, roots, steps, 0), 0, 2, 1, 3);
    samples = along_axis(b, samples, 0, 4);
    if (gives_real) { /* Each bin also stands for its mirror image, unless it is its own. */
        kiln_value *is_own = equal_scalar(b, modulo(b, mul_scalar(b, samples, 2), length), 0);
        matrix = kiln_emit_select(b, is_own, matrix, mul_scalar(b, matrix, 2));
    }
    return where(b, less(b, samples, gives_real ? half_spectrum(b, length) : length), matrix, 0);
}

/* Along the last axis but one of x[..., samples, 1 or 2]. */
static kiln_value *transform(kiln_builder *b, kiln_value *x, kiln_value *length, bool inverse,
                             bool onesided) {
    if (b->error) return x;
    int rank = rank_of(x);
    kiln_value *wide = widened(b, x);
    kiln_value *rows =
        RESHAPE(b, wide, dims_between(x, 0, rank - 2), dims_between(x, rank - 2, rank));
    kiln_value *matrix = fourier_matrix(b, wide, length, inverse, onesided);
    kiln_type result = x->type;
    result.dims[rank - 2] = dim_at(matrix, 2);
    result.dims[rank - 1] = dim_at(matrix, 3);
    matrix = RESHAPE(b, matrix, dims_between(matrix, 0, 2), dims_between(matrix, 2, 4));
    return cast_like(b, kiln_emit_reshape(b, kiln_emit_matmul(b, rows, matrix), result.dims, rank),
                     x);
}

static kiln_value *import_dft(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, KILN_MAX_RANK)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0);
    int rank = rank_of(x);
    bool inverse = kiln_onnx_int(c, "inverse", 0), onesided = kiln_onnx_int(c, "onesided", 0);
    kiln_value *axis = input(c, 2)
                           ? integer_input(c, 2)
                           : kiln_emit_int(b, kiln_onnx_int(c, "axis", c->opset < 20 ? 1 : -2));
    axis = modulo_scalar(b, axis, rank);
    kiln_value *lines = kiln_onnx_isolate_axis(b, x, axis);
    kiln_dim parts = dim_at(x, -1), samples = dim_at(lines, 1);
    lines = RESHAPE(b, lines, dim_at(lines, 0), samples,
                    kiln_dim_floor_div(dim_at(lines, 2), parts), parts);
    kiln_value *length = kiln_emit_dim(b, samples);
    if (inverse && onesided) length = mul_scalar(b, sub_scalar(b, length, 1), 2);
    if (input(c, 1)) length = integer_input(c, 1);
    kiln_value *y = transform(b, TRANSPOSE(b, lines, 0, 2, 1, 3), length, inverse, onesided);

    kiln_value *is_axis = equal(b, iota(b, kiln_dim_of(rank - 1)), axis);
    kiln_value *shape = kiln_emit_dims(b, x->type.dims, rank - 1);
    shape = kiln_emit_select(b, is_axis, kiln_emit_dim(b, dim_at(y, 2)), shape);
    shape = CONCAT(b, 0, shape, kiln_emit_dims(b, &y->type.dims[3], 1));
    return KILN_EMIT(b, &kiln_op_reshape, NULL, TRANSPOSE(b, y, 0, 2, 1, 3), shape);
}

static kiln_value *import_stft(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, 3)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *hop = integer_input(c, 1), *window = input(c, 2);
    if (rank_of(x) == 2) x = kiln_emit_unsqueeze(b, x, 2);
    kiln_value *total = kiln_emit_dim(b, dim_at(x, 1));
    kiln_value *length = window        ? kiln_emit_dim(b, dim_at(window, 0))
                         : input(c, 3) ? integer_input(c, 3)
                                       : total;
    kiln_value *count = kiln_emit_binary(b, KILN_FN_FLOOR_DIV, sub(b, total, length), hop);
    kiln_value *starts = along_axis(b, mul(b, iota_of(b, add_scalar(b, count, 1)), hop), 0, 2);
    kiln_value *frames = kiln_emit_gather(b, x, add(b, starts, iota_of(b, length)), 1);
    if (window) frames = mul(b, frames, along_axis(b, window, 0, 2));
    bool onesided = kiln_onnx_int(c, "onesided", 1);
    return b->error ? frames : transform(b, frames, length, false, onesided);
}

enum { HANN, HAMMING, BLACKMAN };

/* a0 - a1 cos(t) + a2 cos(2 t) */
static kiln_value *import_window(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    double a0 = c->variant == BLACKMAN ? 0.42 : 0.5, a1 = 0.5,
           a2 = c->variant == BLACKMAN ? 0.08 : 0;
    if (c->variant == HAMMING) {
        a0 = c->opset < 29 ? 25.0 / 46 : kiln_onnx_float(c, "alpha", 0.54F);
        a1 = c->opset < 29 ? 21.0 / 46 : kiln_onnx_float(c, "beta", 0.46F);
    }
    kiln_value *size = integer_input(c, 0);
    kiln_value *period = kiln_onnx_int(c, "periodic", 1) ? size : sub_scalar(b, size, 1);
    kiln_value *angles = mul_scalar(b, as_float64(b, iota_of(b, size)), 2 * M_PI);
    angles = divide(b, angles, as_float64(b, period));
    kiln_value *y = mul_scalar(b, kiln_emit_unary(b, KILN_FN_COS, angles), -a1);
    y = add(b, y, mul_scalar(b, kiln_emit_unary(b, KILN_FN_COS, mul_scalar(b, angles, 2)), a2));
    return kiln_emit_cast(b, add_scalar(b, y, a0),
                          kiln_onnx_dtype_attr(c, "output_datatype", KILN_F32));
}

/* The spectrum's bin at each corner of the filters, which are evenly spaced in log(1 + f / 700). */
static kiln_value *mel_corners(const kiln_onnx_call *c, kiln_value *count) {
    enum { DFT_LENGTH = 1, SAMPLE_RATE, LOWER_EDGE };
    const double break_hertz = 700;
    kiln_builder *b = c->b;
    kiln_value *edges[2];
    for (int i = 0; i < 2; i++) {
        kiln_value *hertz = as_scalar(b, as_float64(b, input(c, LOWER_EDGE + i)));
        edges[i] = kiln_emit_unary(b, KILN_FN_LOG1P, divide_scalar(b, hertz, break_hertz));
    }
    kiln_value *step = divide(b, sub(b, edges[1], edges[0]), as_float64(b, count));
    kiln_value *mels = add(b, mul(b, as_float64(b, iota_of(b, count)), step), edges[0]);
    kiln_value *hertz = mul_scalar(b, kiln_emit_unary(b, KILN_FN_EXPM1, mels), break_hertz);
    kiln_value *bins = mul(b, hertz, add_scalar(b, as_float64(b, integer_input(c, DFT_LENGTH)), 1));
    bins = divide(b, bins, as_float64(b, integer_input(c, SAMPLE_RATE)));
    return kiln_emit_unary(b, KILN_FN_FLOOR, bins);
}

static kiln_value *import_mel_weights(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *count = integer_input(c, 0), *filters = iota_of(b, count), *at[3];
    kiln_value *corners = mel_corners(c, add_scalar(b, count, 2));
    for (int i = 0; i < 3; i++) at[i] = kiln_emit_gather(b, corners, add_scalar(b, filters, i), 0);
    kiln_value *bins = as_float64(b, iota_of(b, half_spectrum(b, integer_input(c, 1))));
    bins = along_axis(b, bins, 0, 2);
    kiln_value *distance = sub(b, bins, at[1]), *rise = sub(b, at[0], at[1]);
    kiln_value *reach =
        kiln_emit_select(b, less_scalar(b, distance, 0), rise, sub(b, at[2], at[1]));
    kiln_value *drop = kiln_emit_unary(b, KILN_FN_ABS, divide(b, distance, reach));
    kiln_value *one = scalar_like(b, drop, 1);
    kiln_value *weights = maximum_scalar(b, sub(b, one, drop), 0);
    weights = kiln_emit_select(b, equal_scalar(b, distance, 0), one, weights);
    return kiln_emit_cast(b, weights, kiln_onnx_dtype_attr(c, "output_datatype", KILN_F32));
}

const kiln_onnx_rule kiln_onnx_signal_rules[] = {
    {"BlackmanWindow", import_window, 1, BLACKMAN},
    {"DFT", import_dft, 1},
    {"HammingWindow", import_window, 1, HAMMING},
    {"HannWindow", import_window, 1, HANN},
    {"MelWeightMatrix", import_mel_weights, 5},
    {"STFT", import_stft, 2},
    {0},
};
