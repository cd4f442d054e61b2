/* One or more valid uses of each operator, with the types that they must give. */
#ifndef KILN_TESTS_OPS_CASES_H
#define KILN_TESTS_OPS_CASES_H

#include <ctype.h>

#include "check.h"
#include "ops/emit.h"

/* Operands are written as "float32[n,3]", which is an input; as "int64[2]=4,-1", which is a
 * constant; or as "-", which is an absent one. */
typedef struct op_case {
    const kiln_op_def *op;
    const void *attrs;
    const char *operands;
    const char *expected; /* The outputs' types, or a part of the error. */
} op_case;

typedef struct written_operand {
    kiln_view view; /* A named size is -1. */
    char names[KILN_MAX_RANK][2];
    bool is_constant;
    double values[KILN_SMALL_COUNT];
} written_operand;

static inline const char *parse_operand(const char *text, written_operand *out) {
    *out = (written_operand){0};
    if (*text == '-') return text + 1;
    size_t length = strcspn(text, "[");
    for (kiln_dtype dtype = KILN_F32; dtype <= KILN_BOOL; dtype++) {
        if (!strncmp(text, kiln_dtype_name(dtype), length)) out->view.dtype = dtype;
    }
    CHECK(out->view.dtype);
    char *next = (char *)text + length + 1;
    for (kiln_shape *shape = &out->view.shape; *next != ']'; next += *next == ',') {
        if (isalpha((unsigned char)*next)) {
            out->names[shape->rank][0] = *next++;
            shape->dims[shape->rank++] = -1;
        } else {
            shape->dims[shape->rank++] = strtoll(next, &next, 10);
        }
    }
    out->is_constant = *++next == '=';
    next += out->is_constant;
    for (int i = 0; *next && *next != ' '; next += *next == ',')
        out->values[i++] = strtod(next, &next);
    return next;
}

enum { MOST_OPERANDS = 6 };

static inline int parse_operands(const char *text, written_operand *out) {
    int count = 0;
    for (; *text; text += *text == ' ') text = parse_operand(text, &out[count++]);
    return count;
}

static inline kiln_value *emit_operand(kiln_builder *b, const written_operand *operand) {
    kiln_view view = operand->view;
    if (!view.dtype) return NULL;
    if (operand->is_constant) {
        view.data = kiln_aligned_alloc(kiln_view_size(&view));
        for (int64_t i = 0; i < kiln_shape_count(&view.shape); i++) {
            kiln_store_float(view.dtype, view.data, i, operand->values[i]);
        }
        return kiln_emit_constant(b, &view, KILN_TAKE);
    }
    kiln_type type = kiln_type_of(view.dtype, &view.shape);
    const char *names[KILN_MAX_RANK] = {NULL};
    for (int i = 0; i < type.rank; i++) {
        if (view.shape.dims[i] >= 0) continue;
        type.dims[i] = kiln_dim_unknown();
        names[i] = operand->names[i];
    }
    kiln_label name = {"x"};
    kiln_label_printf(&name, "%zu", b->graph->inputs.count);
    kiln_value *value = NULL;
    CHECK_OK(kiln_graph_add_input(b->graph, name.text, &type, names, &value));
    return value;
}

static inline kiln_value *operand(kiln_builder *b, const char *text) {
    written_operand parsed;
    parse_operand(text, &parsed);
    return emit_operand(b, &parsed);
}

static inline kiln_builder new_builder(void) {
    kiln_graph *graph = NULL;
    CHECK_OK(kiln_graph_create(&graph));
    return kiln_builder_at_end(graph->main);
}

static inline void emit_case(kiln_builder *b, const op_case *c, kiln_value **out_values) {
    written_operand operands[MOST_OPERANDS];
    kiln_value *inputs[MOST_OPERANDS];
    int count = parse_operands(c->operands, operands);
    for (int i = 0; i < count; i++) inputs[i] = emit_operand(b, &operands[i]);
    kiln_emit_node(b, c->op, c->attrs, inputs, count, out_values);
}

static inline void check_text(const char *got, const char *expected, const char *subject) {
    if (!strcmp(got, expected)) return;
    fprintf(stderr, "%s: got '%s', expected '%s'\n", subject, got, expected);
    exit(1);
}

#define ATTRS(name, ...) (&(const kiln_##name##_attrs){__VA_ARGS__})
#define WINDOW_1D(stride, dilation, front, back)                                                   \
    { {1, {stride}}, {1, {dilation}}, {2, {front, back}}, KILN_PADDING_EXPLICIT }
#define SAME_2D(stride)                                                                            \
    { {2, {stride, stride}}, {2, {1, 1}}, {4}, KILN_PADDING_SAME_UPPER }

static const kiln_instruction add_then_narrow[] = {{KILN_FN_ADD, KILN_F32, {0, 1}},
                                                   {KILN_FN_CONSTANT, KILN_F32, {0}, 6},
                                                   {KILN_FN_MIN, KILN_F16, {2, 3}}};
#define ADD_THEN_NARROW                                                                            \
    { 2, 3, add_then_narrow }

static const op_case valid_cases[] = {
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_LESS), "int32[n,1,3] int32[m,1]",
     "bool[n,m,3]"},
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_SELECT), "bool[n] float16[] float16[2,1]",
     "float16[2,n]"},
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_CAST, KILN_U8), "float32[n]", "uint8[n]"},
    {&kiln_op_elementwise, ATTRS(elementwise, KILN_FN_EXP), "float64[n]", "float64[n]"},
    {&kiln_op_pointwise, ATTRS(pointwise, ADD_THEN_NARROW), "float16[n,3] float32[3]",
     "float16[n,3]"},
    {&kiln_op_reshape, NULL, "float32[n,4,6] int32[2]=-1,8", "float32[3*n,8]"},
    {&kiln_op_reshape, NULL, "float32[0,4,6] int64[3]=0,-1,3", "float32[0,8,3]"},
    {&kiln_op_bitcast, ATTRS(bitcast, KILN_I32), "float32[n]", "int32[n]"},
    {&kiln_op_transpose, ATTRS(transpose, {3, {2, 0, 1}}), "uint8[n,m,3]", "uint8[3,n,m]"},
    {&kiln_op_expand, NULL, "int16[n,1] int64[3]=2,1,5", "int16[2,n,5]"},
    {&kiln_op_concat, ATTRS(axis, 1), "float32[n,m] float32[3,2] float32[n,m]", "float32[3,2*m+2]"},
    {&kiln_op_slice, ATTRS(slice, {2, {1, 0}}),
     "float32[n,m] int64[2]=0,-1 int64[2]=1e19,-1e19 int64[2]=1,-1", "float32[n,m]"},
    {&kiln_op_slice, ATTRS(slice, {1, {1}}), "float32[n,7] int32[1]=-2 int32[1]=0 int32[1]=-2",
     "float32[n,3]"},
    {&kiln_op_pad, ATTRS(pad, KILN_PAD_REFLECT), "float32[n,4] int64[4]=1,2,2,-1",
     "float32[n+3,5]"},
    {&kiln_op_pad, NULL, "int8[n,4] int64[4]=1,0,2,0 int8[]", "int8[n+3,4]"},
    {&kiln_op_gather, ATTRS(gather, 2, 1, KILN_F32), "float16[n,2,4,3] int32[n,m]",
     "float32[n,2,m,3]"},
    {&kiln_op_gather_elements, ATTRS(axis, 1), "int8[n,4] int64[n,7]", "int8[n,7]"},
    {&kiln_op_gather_nd, ATTRS(gather_nd, 1), "float32[n,4,5,3] int64[n,m,2]", "float32[n,m,3]"},
    {&kiln_op_scatter_elements, ATTRS(scatter, 1, KILN_REDUCE_SUM),
     "float32[n,4] int64[n,2] float32[n,2]", "float32[n,4]"},
    {&kiln_op_scatter_nd, NULL, "int32[n,4] int32[m,1] int32[m,4]", "int32[n,4]"},
    {&kiln_op_iota, NULL, "int32[]=5", "int64[5]"},
    {&kiln_op_random, NULL, "int64[2]=2,3", "float32[2,3]"},
    {&kiln_op_reduce, ATTRS(reduce, KILN_REDUCE_MEAN, {2, {0, 2}}), "int32[n,m,3]", "int32[1,m,1]"},
    {&kiln_op_arg_reduce, ATTRS(arg_reduce, 1), "float32[n,m]", "int64[n,1]"},
    {&kiln_op_cumulate, ATTRS(cumulate, KILN_REDUCE_SUM, 1), "float32[n,m]", "float32[n,m]"},
    {&kiln_op_softmax, ATTRS(softmax, 1), "bfloat16[n,m,2]", "bfloat16[n,m,2]"},
    {&kiln_op_norm, ATTRS(norm, {1, {1}}, 1e-5f), "float16[n,m,4] float32[4] float32[m,1]",
     "float16[n,m,4]"},
    {&kiln_op_conv, ATTRS(conv, WINDOW_1D(1, 2, 2, 1), 2), "float32[n,w,4] float16[6,3,2]",
     "float32[n,w-1,6]"},
    {&kiln_op_conv, ATTRS(conv, SAME_2D(2), 1, ADD_THEN_NARROW),
     "float32[n,7,8,3] float32[5,3,3,3] float32[5] float32[n,1,1,5]", "float16[n,4,4,5]"},
    {&kiln_op_conv_transpose, ATTRS(conv, WINDOW_1D(2, 1, 1, -1), 1), "int32[n,w,4] int32[6,3,4]",
     "int32[n,2*w+1,6]"},
    {&kiln_op_conv_transpose, ATTRS(conv, SAME_2D(2), 1), "float32[n,h,3,2] float32[1,3,3,2]",
     "float32[n,2*h,6,1]"},
    {&kiln_op_pool, ATTRS(pool, KILN_POOL_AVERAGE, {1, {3}}, WINDOW_1D(2, 1, 0, 0), true),
     "float32[n,6,c]", "float32[n,3,c]"},
    {&kiln_op_pool, ATTRS(pool, KILN_POOL_MAX, {1, {2}}, WINDOW_1D(2, 1, 1, 1), true),
     "uint8[n,5,c]", "uint8[n,3,c]"},
    {&kiln_op_arg_max_pool, ATTRS(pool, KILN_POOL_MAX, {2, {2, 2}}, SAME_2D(1)), "float32[n,h,w,2]",
     "int64[n,h,w,2]"},
    {&kiln_op_matmul, ATTRS(matmul, true, true), "float32[n,1,k,m] float16[3,5,k] float32[5]",
     "float32[n,3,m,5]"},
    {&kiln_op_matmul, ATTRS(matmul, false, false, ADD_THEN_NARROW),
     "float32[m,k] float32[k,5] - float32[m,1]", "float16[m,5]"},
    {&kiln_op_attention, ATTRS(attention, 0.5f, true),
     "float32[n,s,4,3] float32[n,t,2,3] float32[n,t,2,5] bool[n,1,1,t]", "float32[n,s,4,5]"},
    {&kiln_op_rnn, ATTRS(rnn, KILN_RNN_LSTM),
     "float32[t,n,8] float16[8,2] float32[8] float32[n,2] float32[n,2] int32[n]",
     "float32[t,n,2] float32[n,2] float32[n,2]"},
    {&kiln_op_rnn, ATTRS(rnn, KILN_RNN_GRU, true), "float32[t,n,3] float32[3,1]",
     "float32[t,n,1] float32[n,1] float32[n,1]"},
    {&kiln_op_resize, ATTRS(resize, {2, {2, 1}}, KILN_CUBIC, .antialias = true),
     "float32[n,h,w,3] int64[2]=5,2 float32[2] float32[4]", "float32[n,2,5,3]"},
    {&kiln_op_resize, ATTRS(resize, {1, {0}}), "int64[n,2] int64[1]=5", "int64[5,2]"},
    {&kiln_op_grid_sample, ATTRS(grid_sample, KILN_CUBIC, KILN_BORDER_REFLECT),
     "float32[n,h,w,3] float32[n,4,5,2]", "float32[n,4,5,3]"},
    {&kiln_op_roi_align, ATTRS(roi_align, 2, 3, 0, 1), "float32[n,h,w,c] float32[r,4] int64[r]",
     "float32[r,2,3,c]"},
    {&kiln_op_crop_and_resize, ATTRS(crop_and_resize, KILN_LINEAR),
     "uint8[n,h,w,c] float32[r,4] int32[r] int32[2]=2,3", "float32[r,2,3,c]"},
    {&kiln_op_top_k, ATTRS(top_k, 1), "float32[n,m,2] int64[]=3", "float32[n,3,2] int64[n,3,2]"},
    {&kiln_op_nms, NULL, "float32[n,5,1,4] float32[n,5,c] int64[]=9 float32[] float32[] float32[]",
     "int64[n,c,5] float32[n,c,5] int64[n,c]"},
    {&kiln_op_detect, ATTRS(detect, 4, 2, 0.5F), "float32[n,5,1,4] float32[n,5,c] bool[1,5,1]",
     "int64[n,4] int64[n,4] float32[n,4] int64[n]"},
    {&kiln_op_non_zero, NULL, "bool[n,3]", "int64[3*n,2] int64[]"},
};

#endif
