/* Reference kernels, where ONNX's models cannot reach: TensorFlow's semantics, wrapping integers,
 * empty inputs. The expected values are NumPy's or TensorFlow's. */
#include "ops_cases.h"

#define FN(name) &kiln_op_elementwise, ATTRS(elementwise, KILN_FN_##name)
#define CAST(dtype) &kiln_op_elementwise, ATTRS(elementwise, KILN_FN_CAST, dtype)
#define THREE_BOXES "float32[1,3,1,4]=0,0,2,2,2,3,0,1,5,5,6,6 float32[1,3,1]=0.9,0.8,0.5 "

static const op_case cases[] = {
    {FN(FLOOR_DIV), "int32[5]=7,-7,7,5,-2147483648 int32[5]=2,2,-2,0,-1", "3 -4 -4 0 -2147483648"},
    {FN(DIV), "int64[3]=-7,5,-1e19 int64[3]=2,0,-1", "-3 0 -9223372036854775808"},
    {FN(MOD), "int8[4]=7,-7,7,-128 int8[4]=3,3,-3,-1", "1 2 -2 0"},
    {FN(MOD), "float32[2]=-7.5,7.5 float32[2]=2,-2", "0.5 -0.5"},
    {FN(REM), "int16[2]=-7,7 int16[2]=3,-3", "-1 1"},
    {FN(MUL), "uint8[2]=200,16 uint8[]=17", "72 16"},
    {FN(POW), "int32[4]=3,-1,2,2 int32[4]=4,-3,-1,32", "81 -1 0 0"},
    {FN(SHIFT_RIGHT), "int8[3]=-8,-8,8 int8[3]=1,9,9", "-4 -1 0"},
    {FN(LESS), "uint64[2]=1,1e19 uint64[]=2", "1 0"},
    {FN(MAX), "float32[2]=nan,1 float32[2]=0,nan", "nan nan"},
    {FN(ROUND), "float16[4]=0.5,1.5,2.5,-1.5", "0 2 2 -2"},
    {FN(SOFTPLUS), "float32[3]=-30,0,1000", "9.3576e-14 0.69315 1000"},
    {FN(GELU), "float32[2]=-1,2", "-0.15866 1.9545"},
    {FN(GELU_TANH), "float32[2]=-1,2", "-0.15881 1.9546"},
    {CAST(KILN_BOOL), "float32[3]=0,0.25,nan", "0 1 1"},
    {CAST(KILN_I8), "float32[3]=-1.9,130,nan", "-1 -126 0"},
    {CAST(KILN_F16), "int32[2]=2049,70000", "2048 inf"},
    {&kiln_op_pointwise, ATTRS(pointwise, ADD_THEN_NARROW), "float16[2,1]=1,5 float32[2]=0.5,2",
     "1.5 3 5.5 6"},
    {&kiln_op_pad, ATTRS(pad, KILN_PAD_SYMMETRIC), "int32[3]=1,2,3 int64[2]=4,2",
     "3 3 2 1 1 2 3 3 2"},
    {&kiln_op_pad, ATTRS(pad, KILN_PAD_REFLECT), "int32[3]=1,2,3 int64[2]=4,2",
     "1 2 3 2 1 2 3 2 1"},
    {&kiln_op_pad, NULL, "int32[0,2]= int64[4]=1,0,0,1 int32[]=7", "7 7 7"},
    {&kiln_op_gather, ATTRS(gather, 1, 1), "int8[2,3]=1,2,3,4,5,6 int32[2,2]=2,0,1,-1", "3 1 5 6"},
    {&kiln_op_gather_nd, NULL, "int8[2]=1,2 int32[2,0]=", "1 2 1 2"},
    {&kiln_op_scatter_nd, ATTRS(scatter, 0, KILN_REDUCE_SUM),
     "int32[2]=0,0 int32[3,1]=1,1,0 int32[3]=2,3,4", "4 5"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_MAX, {1, {1}}), "float32[2,0]=", "-inf -inf"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_MIN, {1}), "int16[0]=", "32767"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_MIN, {1}), "bool[0]=", "1"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_PRODUCT, {1}), "float16[0]=", "1"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_MEAN, {1}), "int8[3]=-100,-100,-101", "-100"},
    {&kiln_op_arg_reduce, ATTRS(arg_reduce, 0, true), "float32[4]=1,nan,-inf,nan", "1"},
    {&kiln_op_cumulate, ATTRS(cumulate, KILN_REDUCE_PRODUCT, 0, true, true), "int32[3]=2,3,4",
     "12 4 1"},
    {&kiln_op_matmul, NULL, "float32[1,0]= float32[0,2]= float32[2]=3,4", "3 4"},
    {&kiln_op_matmul, NULL, "int64[1,2]=3e9,1 int64[2,1]=3e9,1", "9000000000000000001"},
    {&kiln_op_conv, ATTRS(conv, WINDOW_1D(1, 1, 1, 1), 1),
     "float32[1,0,1]= float32[1,1,1]=5 float32[1]=2", "2 2"},
    {&kiln_op_conv_transpose, ATTRS(conv, SAME_2D(2), 1),
     "float32[1,1,2,1]=1,10 float32[1,1,3,1]=1,2,3", "1 2 13 20 0 0 0 0"},
    {&kiln_op_attention, ATTRS(attention, 1, true),
     "float32[1,3,1,1]=1,1,1 float32[1,2,1,1]=0,0 float32[1,2,1,1]=2,4", "0 2 3"},
    {&kiln_op_resize, ATTRS(resize, {1}, KILN_LINEAR, KILN_COORDINATES_ASYMMETRIC, .by_step = true),
     "float32[2]=0,4 int32[1]=4", "0 2 4 4"},
    {&kiln_op_crop_and_resize, ATTRS(crop_and_resize, KILN_LINEAR, -1),
     "uint8[1,2,2,1]=0,2,4,6 float32[1,4]=0.5,0,0.5,1.5 int32[1]=0 int32[2]=1,4", "2 3 4 -1"},
    {&kiln_op_top_k, NULL, "float32[5]=1,3,-0,3,0 int32[]=4", "3 3 1 -0 | 1 3 0 2"},
    {&kiln_op_nms, NULL, THREE_BOXES "int32[]=3 float32[]=0.3", "0 2 0 | 0.9 0.5 0 | 2"},
    {&kiln_op_nms, NULL, THREE_BOXES "int32[]=3 float32[]=0.4 float32[]=0.5",
     "0 1 0 | 0.9 0.8 0 | 2"},
    {&kiln_op_nms, NULL, THREE_BOXES "int32[]=3 float32[]=0.3 float32[]=0 float32[]=0.1",
     "0 2 1 | 0.9 0.5 0.459 | 3"},
    {&kiln_op_nms, NULL, "float32[1,0,1,4]= float32[1,0,2]= int32[]=3 float32[]=0.5", "| | 0 0"},
    {&kiln_op_non_zero, NULL, "float32[2,2]=0,nan,-0,1", "0 1 1 1 0 0 0 0 | 2"},
};

static void print_elements(const kiln_value *constant, kiln_label *out) {
    CHECK(kiln_is_constant(constant));
    kiln_view view = kiln_constant_view(constant);
    for (int64_t i = 0; i < kiln_shape_count(&view.shape); i++) {
        if (kiln_is_float(view.dtype)) {
            kiln_label_printf(out, " %.5g", kiln_load_float(view.dtype, view.data, i));
        } else {
            kiln_label_printf(out, " %lld", (long long)kiln_load_int(view.dtype, view.data, i));
        }
    }
}

static void test_kernels(void) {
    for (const op_case *c = cases; c < cases + KILN_COUNT_OF(cases); c++) {
        kiln_builder b = new_builder();
        kiln_value *outputs[KILN_MAX_OUTPUTS];
        emit_case(&b, c, outputs);
        CHECK_OK(kiln_builder_take_error(&b));
        kiln_label got = {""};
        for (int i = 0; i < c->op->output_count; i++) {
            if (i) kiln_label_printf(&got, " |");
            print_elements(outputs[i], &got);
        }
        check_text(got.text + 1, c->expected, c->operands);
        kiln_graph_destroy(b.graph);
    }
}

static void check_value(kiln_builder *b, const kiln_value *value, const char *expected) {
    CHECK_OK(kiln_builder_take_error(b));
    kiln_label got = kiln_type_label(&value->type);
    print_elements(value, &got);
    check_text(got.text, expected, "a shorthand");
}

static void test_einsum(kiln_builder *b) {
    kiln_value *matrix = operand(b, "int32[2,2]=1,2,3,4"), *vector = operand(b, "int32[2]=5,6");
    kiln_value *const all[] = {vector, matrix, matrix, operand(b, "int32[1]=2")};
    check_value(b, kiln_emit_einsum(b, "ii", all + 1, 1), "int32[] 5");
    check_value(b, kiln_emit_einsum(b, "ba", all + 1, 1), "int32[2,2] 1 3 2 4");
    check_value(b, kiln_emit_einsum(b, "i, ij, kj -> k", all, 3), "int32[2] 91 205");
    check_value(b, kiln_emit_einsum(b, "...,...i", all, 2), "int32[2,2] 5 10 18 24");
    check_value(b, kiln_emit_einsum(b, "ij,j", all + 2, 2), "int32[2] 6 14");
    kiln_emit_einsum(b, "ij,jk", all, 2);
    CHECK_FAILS(kiln_builder_take_error(b), "term 1 does not fit int32[2]");
    kiln_emit_einsum(b, "i->j", all, 1);
    CHECK_FAILS(kiln_builder_take_error(b), "each letter of the output");
}

static void test_shorthands(kiln_builder *b) {
    kiln_value *matrix = operand(b, "uint8[2,2]=1,2,3,200"), *vector = operand(b, "uint8[2]=5,6");
    check_value(b, kiln_emit_matmul(b, matrix, vector), "uint8[2] 17 191");
    check_value(b, kiln_emit_matmul(b, vector, vector), "uint8[] 61");
    check_value(b, kiln_emit_tile(b, matrix, operand(b, "int32[2]=2,2")),
                "uint8[4,4] 1 2 1 2 3 200 3 200 1 2 1 2 3 200 3 200");
    check_value(b, kiln_emit_argwhere(b, operand(b, "bool[3]=0,1,1")), "int64[2,1] 1 2");
    kiln_value *ten = operand(b, "int32[]=10"), *three = operand(b, "int32[]=3");
    check_value(b, kiln_emit_range(b, ten, three, operand(b, "int32[]=-3")), "int32[3] 10 7 4");
    check_value(b, kiln_emit_range(b, ten, three, three), "int32[0]");
    kiln_emit_squeeze(b, vector, 0);
    CHECK_FAILS(kiln_builder_take_error(b), "its size is not 1");
    kiln_emit_unsqueeze(b, vector, -3);
    CHECK_FAILS(kiln_builder_take_error(b), "axis -3 is out of range");
}

int main(void) {
    test_kernels();
    kiln_builder b = new_builder();
    test_einsum(&b);
    test_shorthands(&b);
    kiln_graph_destroy(b.graph);
    return 0;
}
