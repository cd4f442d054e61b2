/* Matrix products, attention and recurrent layers. */
#include "cuda/plain/map.h"

enum { WARP = 32, RNN_THREADS = 512 };

void kiln_cuda_write_matmul(const kiln_cuda_writer *w) {
    const kiln_matmul_attrs *attrs = w->step->node->attrs;
    kiln_slot *const *inputs = w->step->inputs;
    kiln_cuda_space factors = {*kiln_cuda_output_shape(w), 2};
    int rank = factors.shape.rank, rows = rank - 2, columns = rank - 1;
    int64_t *a = factors.strides[0], *b = factors.strides[1];
    kiln_cuda_slot_strides(inputs[0], rank, a);
    kiln_cuda_slot_strides(inputs[1], rank, b);
    int64_t a_step = a[attrs->transpose_a ? rows : columns];
    int64_t b_step = b[attrs->transpose_b ? columns : rows];
    if (attrs->transpose_a) a[rows] = a[columns];
    if (attrs->transpose_b) b[columns] = b[rows];
    a[columns] = b[rows] = 0;
    const kiln_shape *a_shape = kiln_cuda_input_shape(w, 0);
    int64_t depth = a_shape->dims[a_shape->rank - (attrs->transpose_a ? 2 : 1)];

    kiln_cuda_define_index(w, INT64_MAX);
    kiln_cuda_define_space(w, "factor_space", &factors);
    kiln_cuda_typedef(w, "A", inputs[0]);
    kiln_cuda_typedef(w, "B", inputs[1]);
    kiln_cuda_typedef(w, "Bias", inputs[2]);
    kiln_cuda_printf(w, "#include \"kernels/matmul.cuh\"\n");
    kiln_cuda_map map;
    kiln_cuda_map_start(w, &map);
    map.parameters = "const A *a, const B *b, const Bias *bias, factor_space f, product_shape p";
    map.first_argument = "product_sum(position, a, b, bias, f, p)";
    kiln_cuda_launch_product(w, &map, &attrs->epilogue, "matmul");
    kiln_cuda_pass_space(w, &factors, true);
    KILN_CUDA_PASS_SIZES(w, factors.shape.dims[columns], depth, a_step, b_step);
}

void kiln_cuda_write_attention(const kiln_cuda_writer *w) {
    const kiln_attention_attrs *attrs = w->step->node->attrs;
    const kiln_slot *mask = w->step->inputs[3];
    const int64_t *q = kiln_cuda_input_shape(w, 0)->dims, *v = kiln_cuda_input_shape(w, 2)->dims;
    int64_t mask_strides[4] = {0};
    if (mask) kiln_cuda_slot_strides(mask, 4, mask_strides);
    kiln_cuda_typedef(w, "T", w->step->inputs[0]);
    kiln_cuda_typedef(w, "Mask", mask);
    kiln_cuda_launch_items(w, "attention", "attention", q[0] * q[1] * q[2] * WARP);
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    for (int i = 0; i < 4; i++) kiln_cuda_pass_slot(w, w->step->inputs[i]);
    KILN_CUDA_PASS_SIZES(w, q[0], q[1], q[2], q[3], v[1], v[2], v[3], attrs->causal,
                         mask_strides[0], mask_strides[1], mask_strides[2], mask_strides[3]);
    KILN_CUDA_PASS(w->recipe, float, attrs->scale);
}

void kiln_cuda_write_rnn(const kiln_cuda_writer *w) {
    static const char *const type_names[] = {"T", "Weight", "Bias", "H0", "C0", "Length"};
    const kiln_rnn_attrs *attrs = w->step->node->attrs;
    kiln_slot *const *inputs = w->step->inputs;
    const int64_t *x = kiln_cuda_input_shape(w, 0)->dims;
    int64_t batch = x[1], hidden = kiln_cuda_input_shape(w, 1)->dims[1];
    size_t sum_size = kiln_dtype_size(kiln_cuda_sum_type(inputs[0]));
    for (size_t i = 0; i < KILN_COUNT_OF(type_names); i++) {
        kiln_cuda_typedef(w, type_names[i], inputs[i]);
    }
    kiln_cuda_macro(w, "CELL", attrs->cell);
    kiln_cuda_launch_blocks(w, "rnn", "rnn", batch, RNN_THREADS);
    for (int i = 0; i < 3; i++) kiln_cuda_pass_slot(w, w->step->outputs[i]);
    for (size_t i = 0; i < KILN_COUNT_OF(type_names); i++) kiln_cuda_pass_slot(w, inputs[i]);
    kiln_cuda_pass_address(
        w->recipe, kiln_cuda_scratch(w->recipe, (size_t)(batch * (x[2] + 2 * hidden)) * sum_size));
    KILN_CUDA_PASS_SIZES(w, x[0], batch, hidden, attrs->reverse);
}
