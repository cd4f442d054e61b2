/* Pointwise functions and programs, reductions, Softmax and Norm. */
#include <float.h>

#include "cpu/program.h"
#include "cpu_trial.h"

static void test_function(kiln_fn fn, double limit) {
    static const float special[] = {0,  -0.0F, 1,     -1,     0.5F,     2.5F,      1e-30F, 88,
                                    89, -104,  1e12F, -1e12F, INFINITY, -INFINITY, NAN};
    const int count = KILN_COUNT_OF(special), arity = kiln_fn_arity(fn);
    trial t = begin_trial(1e-6);
    kiln_value *operands[3];
    for (int i = 0, period = 1; i < arity; i++, period *= count) {
        operands[i] = input_in(&t, i == 0 && fn == KILN_FN_SELECT ? KILN_BOOL : KILN_F32,
                               SHAPE(8191), -limit, limit);
        for (int place = 0; operands[i]->type.dtype == KILN_F32 && place < count * count * count;
             place++) {
            float value = special[place / period % count];
            /* The limit is 0, but the plain formula, and so the frameworks, give NaN. */
            ((float *)t.inputs[i].view.data)[place] =
                fn == KILN_FN_GELU && value == -INFINITY ? 0 : value;
        }
    }
    finish_trial(
        &t, kiln_emit(&t.b, &kiln_op_elementwise, &(kiln_elementwise_attrs){fn}, operands, arity));
}

static void test_functions(void) {
    for (kiln_fn fn = KILN_FN_NEG; fn < KILN_FN_COUNT; fn++) {
        if (!kiln_cpu_evaluates(fn) || fn == KILN_FN_NOT || fn == KILN_FN_SATURATE) continue;
        test_function(fn, 4);
        test_function(fn, 100);
    }
    for (int limit = 1000; limit <= 100000; limit *= 10) {
        test_function(KILN_FN_SIN, limit);
        test_function(KILN_FN_COS, limit);
    }
    test_function(KILN_FN_LOG, 2e-38);
    test_function(KILN_FN_LOG, FLT_MAX);
}

static kiln_shape random_shape(int least_rank) {
    kiln_shape shape = {(int)between(least_rank, 4)};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = one_in(5) ? 1
                                  : size_or_empty(shape.rank < 2        ? 5000
                                                  : shape.rank == 2     ? 150
                                                  : i == shape.rank - 1 ? 70
                                                                        : 7);
    }
    return shape;
}

/* Registers of one kind, which later instructions pick from. */
typedef struct registers {
    int32_t at[KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH];
    int count;
} registers;

static int32_t recent(const registers *r) {
    return r->at[one_in(2) ? r->count - 1 : between(0, r->count - 1)];
}

/* Only inputs are compared, since a rounding error could tip the comparison of anything else. */
static kiln_instruction random_instruction(const registers *floats, const registers *bools) {
    switch (between(0, 7)) {
    case 0: return (kiln_instruction){KILN_FN_CONSTANT, KILN_F32, {0}, (double)between(-4, 4) / 4};
    case 1:
        return (kiln_instruction){
            (kiln_fn)ONE_OF(KILN_FN_NEG, KILN_FN_TANH, KILN_FN_RELU, KILN_FN_SIN, KILN_FN_CAST),
            KILN_F32,
            {recent(floats)}};
    case 2:
        return (kiln_instruction){
            KILN_FN_SELECT, KILN_F32, {recent(bools), recent(floats), recent(floats)}};
    case 3:
        if (one_in(2)) return (kiln_instruction){KILN_FN_CAST, KILN_F32, {recent(bools)}};
        if (one_in(2))
            return (kiln_instruction){
                (kiln_fn)ONE_OF(KILN_FN_LESS, KILN_FN_EQUAL), KILN_BOOL, {0, 1}};
        return (kiln_instruction){(kiln_fn)ONE_OF(KILN_FN_AND, KILN_FN_OR, KILN_FN_XOR),
                                  KILN_BOOL,
                                  {recent(bools), recent(bools)}};
    default:
        return (kiln_instruction){(kiln_fn)ONE_OF(KILN_FN_ADD, KILN_FN_ADD, KILN_FN_MUL,
                                                  KILN_FN_MUL, KILN_FN_SUB, KILN_FN_MAX),
                                  KILN_F32,
                                  {recent(floats), recent(floats)}};
    }
}

static void test_program(void) {
    trial t = begin_trial(1e-4);
    const kiln_shape shape = random_shape(0);
    kiln_value *operands[4];
    operands[0] = pitched_input(&t, one_in(3) ? thinned(shape) : shape);
    operands[1] = input_in(&t, (kiln_dtype)ONE_OF(KILN_F32, KILN_F16, KILN_BF16),
                           one_in(2) ? thinned(shape) : shape, -1, 1);
    operands[2] = input_in(&t, KILN_BOOL, thinned(shape), 0, 1);
    operands[3] =
        input_in(&t, (kiln_dtype)ONE_OF(KILN_U8, KILN_I8, KILN_I64), thinned(shape), 0, 2);
    kiln_instruction code[KILN_MAX_PROGRAM_LENGTH] = {{KILN_FN_CAST, KILN_F32, {3}}};
    registers floats = {{4, 1, 0}, 3}, bools = {{2}, 1};
    kiln_program program = {4, 1, code};
    for (int64_t left = between(0, ONE_OF(3, 12)); left > 0; left--, program.length++) {
        code[program.length] = random_instruction(&floats, &bools);
        registers *kind = code[program.length].dtype == KILN_BOOL ? &bools : &floats;
        kind->at[kind->count++] = program.operand_count + program.length;
    }
    if (one_in(4)) {
        const kiln_dtype to = (kiln_dtype)ONE_OF(KILN_F16, KILN_BF16, KILN_BOOL);
        code[program.length++] =
            (kiln_instruction){KILN_FN_CAST, to, {to == KILN_BOOL ? 4 : recent(&floats)}};
    }
    finish_trial(&t, pitched_output(&t, kiln_emit(&t.b, &kiln_op_pointwise,
                                                  &(kiln_pointwise_attrs){program}, operands, 4)));
}

static kiln_value *wide_input(trial *t, kiln_dtype dtype, kiln_shape shape) {
    return input_in(t, dtype, shape, -9, 9);
}

static void test_wide_arithmetic(void) {
    trial t = begin_trial(0);
    const kiln_dtype dtype = (kiln_dtype)ONE_OF(KILN_I32, KILN_I64, KILN_F64);
    const kiln_shape shape = random_shape(0);
    kiln_value *a = wide_input(&t, dtype, thinned(shape));
    kiln_value *b = wide_input(&t, dtype, one_in(2) ? shape : thinned(shape));
    finish_trial(&t, kiln_emit_binary(&t.b, KILN_FN_SUB, a, b));
}

static kiln_shape stack_of(kiln_shape batch, int64_t rows, int64_t columns, bool is_transposed) {
    batch.dims[batch.rank++] = is_transposed ? columns : rows;
    batch.dims[batch.rank++] = is_transposed ? rows : columns;
    return batch;
}

static void test_wide_product(void) {
    trial t = begin_trial(0);
    const kiln_dtype dtype = (kiln_dtype)ONE_OF(KILN_I64, KILN_F64);
    const kiln_shape batch = SHAPE(between(1, 3), between(1, 3));
    const kiln_matmul_attrs attrs = {one_in(3), one_in(2)};
    const int64_t m = one_in(5) ? 1 : size_or_empty(70), n = size_or_empty(70);
    const int64_t k = one_in(3) ? m : size_or_empty(70);
    kiln_value *a = wide_input(&t, dtype, stack_of(thinned(batch), m, k, attrs.transpose_a));
    kiln_value *b = wide_input(&t, dtype, stack_of(thinned(batch), k, n, attrs.transpose_b));
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_matmul, &attrs, a, b,
                               one_in(2) ? wide_input(&t, dtype, SHAPE(n)) : NULL));
}

static void test_cumulate(void) {
    trial t = begin_trial(0);
    const kiln_shape shape = random_shape(1);
    const kiln_cumulate_attrs attrs = {KILN_REDUCE_SUM, (int32_t)between(0, shape.rank - 1),
                                       one_in(2), one_in(2)};
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_cumulate, &attrs, input(&t, shape)));
}

static kiln_ints random_axes(int rank) {
    kiln_ints axes = {0};
    while (!axes.count) {
        for (int axis = 0; axis < rank; axis++) {
            if (one_in(2)) axes.at[axes.count++] = axis;
        }
    }
    return axes;
}

static void test_reduce(void) {
    trial t = begin_trial(3e-5);
    const kiln_shape shape = random_shape(1);
    const kiln_reduce_attrs attrs = {
        (kiln_reduction)ONE_OF(KILN_REDUCE_SUM, KILN_REDUCE_MEAN, KILN_REDUCE_MIN, KILN_REDUCE_MAX),
        random_axes(shape.rank)};
    kiln_value *x = input(&t, shape);
    if (kiln_shape_count(&shape) && one_in(4))
        ((float *)t.inputs[0].view.data)[between(0, kiln_shape_count(&shape) - 1)] = NAN;
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_reduce, &attrs, x));
}

/* Few enough lines, and long enough, for the threads to share each. */
static void test_reduce_in_parts(void) {
    trial t = begin_trial(3e-5);
    const int64_t inner = one_in(3) ? 1 : between(2, 150);
    const kiln_shape shape = {3, {between(1, 3), between(20000, 90000) / inner, inner}};
    const kiln_reduce_attrs attrs = {
        (kiln_reduction)ONE_OF(KILN_REDUCE_SUM, KILN_REDUCE_MEAN, KILN_REDUCE_MIN, KILN_REDUCE_MAX),
        {1, {1}}};
    kiln_value *x = input(&t, shape);
    if (one_in(4)) ((float *)t.inputs[0].view.data)[between(0, kiln_shape_count(&shape) - 1)] = NAN;
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_reduce, &attrs, x));
}

static void test_arg_reduce(void) {
    static const float values[] = {0, -0.0F, 2, -2, 3, -3, INFINITY, -INFINITY, NAN};
    trial t = begin_trial(0);
    kiln_shape shape = random_shape(1);
    const kiln_arg_reduce_attrs attrs = {(int32_t)between(0, shape.rank - 1), one_in(2), one_in(2)};
    shape.dims[attrs.axis] = kiln_max(shape.dims[attrs.axis], 1);
    kiln_value *x = input(&t, shape);
    const int64_t rarity = ONE_OF(1, 5, 300), kinds = between(2, KILN_COUNT_OF(values));
    for (int64_t i = 0; i < kiln_shape_count(&shape); i++) {
        if (between(1, rarity) == 1)
            ((float *)t.inputs[0].view.data)[i] = values[between(0, kinds - 1)];
    }
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_arg_reduce, &attrs, x));
}

static void test_softmax(void) {
    trial t = begin_trial(2e-6);
    const kiln_shape shape = random_shape(1);
    const kiln_softmax_attrs attrs = {(int32_t)between(0, shape.rank - 1), one_in(2)};
    const double limit = (double)ONE_OF(1, 10, 1000);
    kiln_value *x = input_in(&t, KILN_F32, shape, -limit, limit);
    if (kiln_shape_count(&shape) && one_in(3))
        *(float *)t.inputs[0].view.data = one_in(2) ? -INFINITY : -FLT_MAX;
    finish_trial(&t, KILN_EMIT(&t.b, &kiln_op_softmax, &attrs, x));
}

static void test_norm(void) {
    trial t = begin_trial(1e-4);
    const kiln_shape shape = random_shape(1);
    kiln_norm_attrs attrs = {one_in(3) ? (kiln_ints){1, {shape.rank - 1}} : random_axes(shape.rank),
                             1e-2F, one_in(4)};
    kiln_value *inputs[3] = {input_in(&t, KILN_F32, shape, 8, 12)};
    for (int i = 1; i <= 2; i++) {
        const kiln_shape own = one_in(2) ? SHAPE(shape.dims[shape.rank - 1]) : thinned(shape);
        if (!one_in(4)) inputs[i] = input_in(&t, one_in(4) ? KILN_F16 : KILN_F32, own, -2, 2);
    }
    finish_trial(&t, kiln_emit(&t.b, &kiln_op_norm, &attrs, inputs, 3));
}

int main(int argc, char **argv) {
    (void)argc;
    test_functions();
    repeat(test_program, 500, argv);
    repeat(test_wide_arithmetic, 150, argv);
    repeat(test_wide_product, 150, argv);
    repeat(test_cumulate, 60, argv);
    CHECK(has_run("<split_reference>"));
    repeat(test_reduce, 150, argv);
    repeat(test_reduce_in_parts, 30, argv);
    repeat(test_arg_reduce, 150, argv);
    repeat(test_softmax, 100, argv);
    repeat(test_norm, 200, argv);
    CHECK(has_run("<pitched pointwise>") && has_run("<reduce>") && has_run("<softmax>"));
    CHECK(has_run("<row_norm>") && has_run("<column_norm>") && has_run("<arg_reduce>"));
    kiln_text_free(&kernels_seen);
    return 0;
}
