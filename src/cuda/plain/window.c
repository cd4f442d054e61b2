/* Convolutions and pools. */
#include "cuda/plain/map.h"

enum { MAX_UNROLLED_CELLS = 25 };

/* The `window_axis` of kernels/window.cuh. */
typedef struct window_axis {
    int64_t source_size, result_size, kernel, stride, dilation, front, back;
} window_axis;

/* Returns the number of spatial axes, which it also defines in the source. */
static int find_axes(const kiln_cuda_writer *w, const kiln_window *window, const int64_t *kernel,
                     window_axis *out) {
    const kiln_shape *x = kiln_cuda_input_shape(w, 0), *y = kiln_cuda_output_shape(w);
    for (int i = 0; i < x->rank - 2; i++) {
        window_axis *axis = &out[i];
        *axis = (window_axis){x->dims[i + 1], y->dims[i + 1], kernel[i], window->strides.at[i],
                              window->dilations.at[i]};
        if (w->step->node->op->id == KILN_OP_CONV_TRANSPOSE) {
            axis->front = kiln_conv_transpose_front(window, i, kernel[i]);
        } else {
            kiln_window_pads(window, i, axis->source_size, kernel[i], &axis->front, &axis->back);
        }
    }
    kiln_cuda_macro(w, "SPATIAL_RANK", x->rank - 2);
    return x->rank - 2;
}

void kiln_cuda_write_conv(const kiln_cuda_writer *w) {
    const kiln_conv_attrs *attrs = w->step->node->attrs;
    kiln_slot *const *inputs = w->step->inputs;
    const kiln_shape *filters = kiln_cuda_input_shape(w, 1);
    window_axis axes[KILN_MAX_SPATIAL_RANK];
    int rank = find_axes(w, &attrs->window, filters->dims + 1, axes);
    kiln_cuda_typedef(w, "X", inputs[0]);
    kiln_cuda_typedef(w, "W", inputs[1]);
    kiln_cuda_typedef(w, "Bias", inputs[2]);
    kiln_cuda_macro(w, "IS_TRANSPOSED", w->step->node->op->id == KILN_OP_CONV_TRANSPOSE);
    kiln_cuda_printf(w, "#include \"kernels/conv.cuh\"\n");

    kiln_cuda_map map;
    kiln_cuda_map_start(w, &map);
    map.parameters = "const X *x, const W *w, const Bias *bias, window axes, conv_channels c";
    map.first_argument = "conv_sum(position, x, w, bias, axes, c)";
    kiln_cuda_launch_product(w, &map, &attrs->epilogue, "conv");
    kiln_cuda_pass_value(w->recipe, axes, (size_t)rank * sizeof(window_axis));
    KILN_CUDA_PASS_SIZES(w, filters->dims[0], filters->dims[0] / attrs->groups,
                         filters->dims[filters->rank - 1], kiln_cuda_pitch(inputs[0]));
}

static void define_cells(const kiln_cuda_writer *w, const kiln_ints *kernel) {
    int64_t cells = 1;
    for (int i = 0; i < kernel->count; i++) {
        cells *= kiln_min(kernel->at[i], MAX_UNROLLED_CELLS + 1);
    }
    if (w->is_generic || cells > MAX_UNROLLED_CELLS) return;
    kiln_cuda_printf(w, "#define FIXED_KERNEL");
    for (int i = 0; i < kernel->count; i++) kiln_cuda_printf(w, " %d,", (int)kernel->at[i]);
    kiln_cuda_printf(w, "\n");
}

void kiln_cuda_write_pool(const kiln_cuda_writer *w) {
    const kiln_pool_attrs *attrs = w->step->node->attrs;
    const kiln_slot *x = w->step->inputs[0], *y = w->step->outputs[0];
    bool finds_position = w->step->node->op->id == KILN_OP_ARG_MAX_POOL;
    window_axis axes[KILN_MAX_SPATIAL_RANK];
    int rank = find_axes(w, &attrs->window, attrs->kernel.at, axes);
    size_t size = (size_t)kiln_max(2, (int64_t)kiln_cuda_element_size(y));
    int width = kiln_cuda_vector_width(w, y->view.shape.dims[rank + 1], size, x, y);

    kiln_cuda_space results = {y->view.shape, 1};
    kiln_cuda_slot_strides(y, rank + 2, results.strides[0]);
    int64_t reach = kiln_shape_product(&x->view.shape, 0, rank + 1) * kiln_cuda_pitch(x);
    for (int i = 0; i < rank; i++) reach += axes[i].front + axes[i].back + axes[i].stride;
    bool is_wide = kiln_cuda_define_index(w, kiln_max(reach, kiln_cuda_space_reach(&results)));
    kiln_cuda_space_vectorize(&results, width);
    kiln_cuda_typedef(w, "T", x);
    kiln_cuda_typedef(w, "Y", y);
    kiln_cuda_macro(w, "POOLING", finds_position ? KILN_POOL_AVERAGE_PADDED + 1 : attrs->kind);
    kiln_cuda_macro(w, "WIDTH", width);
    define_cells(w, &attrs->kernel);
    kiln_cuda_launch_items(w, "pool", "pool", kiln_shape_count(&results.shape));
    kiln_cuda_pass_space(w, &results, is_wide);
    kiln_cuda_pass_slot(w, y);
    kiln_cuda_pass_slot(w, x);
    kiln_cuda_pass_value(w->recipe, axes, (size_t)rank * sizeof(window_axis));
    KILN_CUDA_PASS_SIZES(w, kiln_cuda_pitch(x));
}
