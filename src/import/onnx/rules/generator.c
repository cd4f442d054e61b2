/* Operators that make tensors: constants, ramps, masks and random numbers. */
#include "import/formulas.h"
#include "import/onnx/rule.h"

static kiln_value *tensor_attr(const kiln_onnx_call *c, const char *name,
                               kiln_onnx_attribute_kind kind) {
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, name, kind);
    if (!found) return NULL;
    kiln_value *value;
    kiln_error *error = kiln_onnx_read_tensor(&c->scope->importer->tensors, found->tensor,
                                              kind == KILN_ONNX_SPARSE_TENSOR, &value);
    if (error) c->scope->importer->has_bad_tensor = true;
    return error ? kiln_builder_fail(c->b, error) : value;
}

static kiln_value *import_constant(kiln_onnx_call *c) {
    kiln_value *value = tensor_attr(c, "value", KILN_ONNX_TENSOR);
    if (!value) value = tensor_attr(c, "sparse_value", KILN_ONNX_SPARSE_TENSOR);
    if (!value) value = kiln_onnx_vector(c, 0, "value_ints");
    if (value) return value;
    const kiln_onnx_attribute *found = kiln_onnx_attr(c, "value_int", KILN_ONNX_INT);
    if (found) return kiln_emit_int(c->b, found->integer);
    found = kiln_onnx_attr(c, "value_float", KILN_ONNX_FLOAT);
    if (found) return kiln_emit_scalar(c->b, KILN_F32, found->real);
    found = kiln_onnx_attr(c, "value_floats", KILN_ONNX_FLOATS);
    if (!found) return KILN_ONNX_UNSUPPORTED(c, "it holds no numbers, and Kiln has no strings");
    kiln_view view = {KILN_F32, {1, {(int64_t)found->floats.count}}, found->floats.at};
    return kiln_emit_constant(c->b, &view, KILN_COPY);
}

static kiln_value *import_constant_of_shape(kiln_onnx_call *c) {
    kiln_value *value = tensor_attr(c, "value", KILN_ONNX_TENSOR);
    value = value ? as_scalar(c->b, value) : kiln_emit_scalar(c->b, KILN_F32, 0);
    return KILN_EMIT(c->b, &kiln_op_expand, NULL, value, kiln_onnx_vector(c, 0, "shape"));
}

static kiln_value *import_range(kiln_onnx_call *c) {
    kiln_value *operands[3];
    for (int i = 0; i < 3; i++) {
        operands[i] = as_scalar(c->b, input(c, i));
        if (kiln_is_float(operands[i]->type.dtype)) operands[i] = widened(c->b, operands[i]);
    }
    kiln_value *range = kiln_emit_range(c->b, operands[0], operands[1], operands[2]);
    return cast_like(c->b, range, input(c, 0));
}

static kiln_value *diagonal_numbers(kiln_builder *b, const kiln_value *x) {
    return kiln_emit_diagonal_numbers(b, dim_at(x, -2), dim_at(x, -1));
}

static kiln_value *import_eye_like(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, 2)) return failed(c);
    kiln_value *x = input(c, 0), *k = kiln_emit_int(c->b, kiln_onnx_int(c, "k", 0));
    kiln_dtype dtype = kiln_onnx_dtype_attr(c, "dtype", x->type.dtype);
    return kiln_emit_cast(c->b, equal(c->b, diagonal_numbers(c->b, x), k), dtype);
}

static kiln_value *import_trilu(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, KILN_MAX_RANK)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *x = input(c, 0), *diagonals = diagonal_numbers(b, x);
    kiln_value *k = input(c, 1) ? as_scalar(b, input(c, 1)) : kiln_emit_int(b, 0);
    bool is_upper = kiln_onnx_int(c, "upper", 1);
    return where(b, is_upper ? at_most(b, k, diagonals) : at_most(b, diagonals, k), x, 0);
}

static kiln_value *import_one_hot(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *indices = as_int64(b, input(c, 0)), *values = flatten(b, input(c, 2));
    kiln_value *depth = as_scalar(b, as_int64(b, input(c, 1)));
    if (c->opset >= 11) indices = add(b, indices, where(b, less_scalar(b, indices, 0), depth, 0));
    int rank = rank_of(indices) + 1, axis = kiln_onnx_axis(c, "axis", -1, rank);
    kiln_value *classes = along_axis(b, iota_of(b, depth), axis, rank);
    kiln_value *is_hot = equal(b, kiln_emit_unsqueeze(b, indices, axis), classes);
    kiln_value *off = element(b, values, 0, 0);
    return kiln_emit_select(b, is_hot, element(b, values, 0, 1), off);
}

void kiln_onnx_note_seed(const kiln_onnx_call *c, kiln_onnx_attribute_kind kind) {
    if (!kiln_onnx_attr(c, "seed", kind)) return;
    kiln_logf(&c->scope->importer->request->log, KILN_LOG_NOTICE,
              "node '%s' (%s): its seed has no effect; the numbers differ from run to run",
              c->node->name, c->node->op);
}

static kiln_value *uniform(const kiln_onnx_call *c, kiln_value *shape) {
    kiln_onnx_note_seed(c, KILN_ONNX_FLOAT);
    return KILN_EMIT(c->b, &kiln_op_random, NULL, shape);
}

static kiln_value *normal(const kiln_onnx_call *c, kiln_value *shape) {
    kiln_onnx_note_seed(c, KILN_ONNX_FLOAT);
    return kiln_emit_normal(c->b, shape);
}

enum { UNIFORM, NORMAL };

static kiln_value *import_random(kiln_onnx_call *c) {
    kiln_builder *b = c->b;
    kiln_value *like = input(c, 0);
    kiln_value *shape = like ? kiln_emit_shape(b, like) : kiln_onnx_vector(c, 0, "shape");
    if (!shape) return KILN_ONNX_INVALID(c, "it has no shape");
    bool is_normal = c->variant == NORMAL;
    double shift = kiln_onnx_float(c, is_normal ? "mean" : "low", 0);
    double width =
        is_normal ? kiln_onnx_float(c, "scale", 1) : kiln_onnx_float(c, "high", 1) - shift;
    kiln_value *numbers = is_normal ? normal(c, shape) : uniform(c, shape);
    kiln_dtype dtype = kiln_onnx_dtype_attr(c, "dtype", like ? like->type.dtype : KILN_F32);
    return kiln_emit_cast(b, add_scalar(b, scaled(b, numbers, width), shift), dtype);
}

static kiln_value *import_bernoulli(kiln_onnx_call *c) {
    kiln_value *chance = input(c, 0), *noise = uniform(c, kiln_emit_shape(c->b, chance));
    kiln_dtype dtype = kiln_onnx_dtype_attr(c, "dtype", chance->type.dtype);
    return kiln_emit_cast(c->b, less(c->b, noise, as_float32(c->b, chance)), dtype);
}

/* The greatest of the logits plus Gumbel noise is a sample. */
static kiln_value *import_multinomial(kiln_onnx_call *c) {
    if (!kiln_onnx_check_rank(c, 0, 2, 2)) return failed(c);
    kiln_builder *b = c->b;
    kiln_value *logits = kiln_emit_unsqueeze(b, as_float32(b, input(c, 0)), 1);
    kiln_dim samples = kiln_dim_of(kiln_onnx_positive(c, "sample_size", 1));
    kiln_dim dims[] = {dim_at(logits, 0), samples, dim_at(logits, 2)};
    kiln_value *noise = uniform(c, kiln_emit_dims(b, dims, 3));
    for (int i = 0; i < 2; i++) noise = mul_scalar(b, kiln_emit_unary(b, KILN_FN_LOG, noise), -1);
    kiln_arg_reduce_attrs greatest = {.axis = 2};
    kiln_value *picks = KILN_EMIT(b, &kiln_op_arg_reduce, &greatest, add(b, logits, noise));
    kiln_dtype dtype = kiln_onnx_dtype_attr(c, "dtype", KILN_I32);
    return kiln_emit_cast(b, kiln_emit_squeeze(b, picks, 2), dtype);
}

const kiln_onnx_rule kiln_onnx_generator_rules[] = {
    {"Bernoulli", import_bernoulli, 1},
    {"Constant", import_constant},
    {"ConstantOfShape", import_constant_of_shape, 1},
    {"EyeLike", import_eye_like, 1},
    {"Multinomial", import_multinomial, 1},
    {"OneHot", import_one_hot, 3},
    {"RandomNormal", import_random, 0, NORMAL},
    {"RandomNormalLike", import_random, 1, NORMAL},
    {"RandomUniform", import_random, 0, UNIFORM},
    {"RandomUniformLike", import_random, 1, UNIFORM},
    {"Range", import_range, 3},
    {"Trilu", import_trilu, 1},
    {0},
};
