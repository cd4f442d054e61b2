/* Pointwise programs, reductions and norms. */
#include "ops/scalar.h"
#include "sample.h"

static int add_instruction(kiln_program *program, kiln_instruction instruction) {
    ((kiln_instruction *)program->code)[program->length] = instruction;
    return program->operand_count + program->length++;
}

/* One kernel for many functions: a fourth operand says which of them each element takes. Returns
 * the first function that did not fit. */
static kiln_fn expect_functions(sample *s, kiln_value **operands, kiln_fn fn) {
    kiln_dtype dtype = operands[0]->type.dtype;
    kiln_instruction code[KILN_MAX_PROGRAM_LENGTH];
    kiln_pointwise_attrs attrs = {{4, 0, code}};
    kiln_program *p = &attrs.program;
    int result = 0;
    for (int choice = 0; fn < KILN_FN_COUNT && p->length + 5 <= KILN_MAX_PROGRAM_LENGTH; fn++) {
        if (!kiln_fn_accepts(fn, dtype) || fn == KILN_FN_SELECT || fn == KILN_FN_SATURATE) continue;
        int arity = kiln_fn_arity(fn);
        kiln_dtype gives = kiln_fn_gives_bool(fn) ? KILN_BOOL : dtype;
        int value =
            add_instruction(p, (kiln_instruction){fn, gives, {0, arity > 1, arity > 2 ? 2 : 0}});
        if (gives != dtype)
            value = add_instruction(p, (kiln_instruction){KILN_FN_CAST, dtype, {value}});
        int number =
            add_instruction(p, (kiln_instruction){KILN_FN_CONSTANT, KILN_I32, {0}, choice++});
        int is_chosen =
            add_instruction(p, (kiln_instruction){KILN_FN_EQUAL, KILN_BOOL, {3, number}});
        result = add_instruction(
            p, (kiln_instruction){KILN_FN_SELECT, dtype, {is_chosen, value, result}});
    }
    if (p->length) expect_node(s, &kiln_op_pointwise, &attrs, operands, 4);
    return fn;
}

static void expect_all_functions(sample *s, kiln_dtype dtype) {
    kiln_value *operands[4];
    for (int i = 0; i < 3; i++) {
        operands[i] = input(s, dtype, SHAPE(2001));
        add_special_values(s);
    }
    operands[3] = input_in(s, KILN_I32, SHAPE(2001), 0, 15);
    for (kiln_fn fn = KILN_FN_NEG; fn < KILN_FN_COUNT;) fn = expect_functions(s, operands, fn);
}

static void case_float_functions(sample *s) {
    expect_all_functions(s, float_type(s));
}

static void case_integer_functions(sample *s) {
    static const kiln_dtype types[] = {KILN_I64, KILN_I8,  KILN_U64, KILN_I32, KILN_BOOL,
                                       KILN_U8,  KILN_U32, KILN_I16, KILN_U16};
    expect_all_functions(s, types[(size_t)s->seed % KILN_COUNT_OF(types)]);
}

static void case_cast(sample *s) {
    kiln_dtype from = any_type(s), to = any_type(s);
    kiln_value *x =
        input_in(s, from, SHAPE(open_size(s, 4, 9), 48), from == KILN_BOOL ? 0 : -300, 300);
    add_special_values(s);
    expect(s, kiln_emit_cast(s->b, x, to == from ? KILN_U16 : to));
    if (!kiln_is_float(from)) return;
    kiln_instruction saturate = {KILN_FN_SATURATE, ONE_OF(s, KILN_I8, KILN_U8)};
    EXPECT(s, pointwise, &((kiln_pointwise_attrs){{1, 1, &saturate}}), x);
}

static kiln_shape broadcast_part(sample *s, const kiln_shape *whole) {
    kiln_shape part = {(int)pick(s, 0, whole->rank)};
    for (int i = 0; i < part.rank; i++) {
        part.dims[i] = pick(s, 0, 2) ? whole->dims[whole->rank - part.rank + i] : 1;
    }
    return part;
}

static void case_broadcast(sample *s) {
    kiln_dtype dtype = float_type(s), wide = dtype == KILN_F64 ? dtype : KILN_F32;
    kiln_shape shape = random_shape(s, (int)pick(s, 0, 5));
    kiln_instruction code[] = {
        {KILN_FN_MUL, wide, {0, 1}}, {KILN_FN_ADD, wide, {3, 2}}, {KILN_FN_SILU, dtype, {4}}};
    kiln_value *x = input(s, dtype, shape), *scale = input(s, wide, broadcast_part(s, &shape));
    EXPECT(s, pointwise, &((kiln_pointwise_attrs){{3, 3, code}}), x, scale,
           input(s, dtype, broadcast_part(s, &shape)));
}

static kiln_ints some_axes(sample *s, int rank) {
    kiln_ints axes = {0};
    for (int64_t bits = pick(s, 1, (1 << rank) - 1), axis = 0; axis < rank; axis++) {
        if (bits >> axis & 1) axes.at[axes.count++] = axis;
    }
    return axes;
}

static void case_reduce(sample *s) {
    kiln_dtype dtype = any_type(s);
    kiln_shape shape = random_shape(s, (int)pick(s, 1, 4));
    kiln_reduce_attrs attrs = {(kiln_reduction)pick(s, KILN_REDUCE_SUM, KILN_REDUCE_MEAN),
                               some_axes(s, shape.rank)};
    if (dtype == KILN_BOOL)
        attrs.reduction = (kiln_reduction)pick(s, KILN_REDUCE_MIN, KILN_REDUCE_MAX);
    if (!pick(s, 0, 5)) shape.dims[attrs.axes.at[0]] = open_size(s, 0, 1);
    bool is_product = attrs.reduction == KILN_REDUCE_PRODUCT && kiln_is_float(dtype);
    kiln_value *x = is_product ? input_in(s, dtype, shape, 0.9, 1.1) : input(s, dtype, shape);
    if (!pick(s, 0, 3)) add_special_values(s);
    EXPECT(s, reduce, &attrs, x);
}

static void case_reduce_in_splits(sample *s) {
    kiln_shape shape = SHAPE(open_size(s, 1, 2), open_size(s, 2000, 5000), ONE_OF(s, 1, 3, 16));
    kiln_reduce_attrs attrs = {KILN_REDUCE_MEAN, pick(s, 0, 1) ? INTS(1) : INTS(1, 2)};
    EXPECT(s, reduce, &attrs, input_in(s, float_type(s), shape, 0, 2));
}

static void case_arg_reduce(sample *s) {
    kiln_shape shape = random_shape(s, (int)pick(s, 1, 3));
    kiln_arg_reduce_attrs attrs = {(int)pick(s, 0, shape.rank - 1), pick(s, 0, 1), pick(s, 0, 1)};
    if (pick(s, 0, 1)) shape.dims[attrs.axis] = ONE_OF(s, 91, 1000, 4096);
    kiln_value *x = input(s, number_type(s), shape);
    if (!pick(s, 0, 3)) add_special_values(s);
    EXPECT(s, arg_reduce, &attrs, x);
}

static void case_cumulate(sample *s) {
    kiln_dtype dtype = number_type(s);
    kiln_shape shape = random_shape(s, (int)pick(s, 1, 3));
    kiln_cumulate_attrs attrs = {(kiln_reduction)pick(s, KILN_REDUCE_SUM, KILN_REDUCE_PRODUCT),
                                 (int)pick(s, 0, shape.rank - 1), pick(s, 0, 1), pick(s, 0, 1)};
    if (pick(s, 0, 1)) shape.dims[attrs.axis] = open_size(s, 50, 700);
    EXPECT(s, cumulate, &attrs,
           kiln_is_float(dtype) ? input_in(s, dtype, shape, 0.95, 1.05) : input(s, dtype, shape));
}

static void case_softmax(sample *s) {
    kiln_shape shape = random_shape(s, (int)pick(s, 2, 4));
    kiln_softmax_attrs attrs = {(int)pick(s, 0, shape.rank - 2), pick(s, 0, 1)};
    kiln_value *x = input(s, float_type(s), shape);
    if (pick(s, 0, 1)) add_special_values(s);
    EXPECT(s, softmax, &attrs, x);
}

static void case_softmax_rows(sample *s) {
    kiln_shape shape = SHAPE(open_size(s, 1, 9), ONE_OF(s, 1, 2, 91, 128, 1000, 1001, 9000));
    kiln_value *x = input(s, float_type(s), shape);
    if (!pick(s, 0, 3)) add_special_values(s);
    EXPECT(s, softmax, &((kiln_softmax_attrs){1, pick(s, 0, 1)}), x);
}

static void case_group_norm(sample *s) {
    kiln_dtype dtype = float_type(s);
    int64_t groups = pick(s, 1, 4), channels = ONE_OF(s, 1, 3, 8);
    kiln_shape shape = SHAPE(open_size(s, 1, 3), open_size(s, 5, 900), groups, channels);
    kiln_norm_attrs attrs = {pick(s, 0, 1) ? INTS(1, 3) : INTS(1), 1e-5f, !pick(s, 0, 3)};
    kiln_value *x = input_in(s, dtype, shape, 8, 12);
    EXPECT(s, norm, &attrs, x, weights(s, KILN_F32, SHAPE(groups, channels)),
           pick(s, 0, 1) ? weights(s, dtype, SHAPE(groups, 1)) : NULL);
}

static void case_layer_norm(sample *s) {
    kiln_dtype dtype = float_type(s);
    int64_t width = ONE_OF(s, 7, 64, 768, 1002);
    kiln_value *x = input_in(s, dtype, SHAPE(open_size(s, 1, 3), open_size(s, 1, 9), width), 0, 4);
    kiln_value *scale = pick(s, 0, 3) ? weights(s, KILN_F32, SHAPE(width)) : NULL;
    kiln_norm_attrs attrs = {INTS(2), 1e-5f, !pick(s, 0, 2)};
    EXPECT(s, norm, &attrs, x, scale, pick(s, 0, 3) ? weights(s, dtype, SHAPE(1, width)) : NULL);
}

const test_case arithmetic_cases[] = {CASE(float_functions),
                                      CASE(integer_functions),
                                      CASE(cast),
                                      CASE(broadcast),
                                      CASE(reduce),
                                      CASE(reduce_in_splits),
                                      CASE(arg_reduce),
                                      CASE(cumulate),
                                      CASE(softmax),
                                      CASE(softmax_rows),
                                      CASE(group_norm),
                                      CASE(layer_norm),
                                      {NULL}};
