/* Softmax and Norm: in one pass where a row fits in registers, else as a reduction and a map. */
#include <string.h>

#include "cuda/plain/map.h"
#include "cuda/plain/reduce.h"

enum { MAX_LANES = 512, MIN_THREADS = 128, ELEMENTS_PER_THREAD = 32, MAX_LOADS = 8 };

typedef struct row_layout {
    int64_t rows, length;
    int width, loads, lanes;
} row_layout;

static bool is_dense_row(const kiln_slot *slot, const kiln_shape *x, int first_axis) {
    if (!slot) return true;
    const kiln_shape *shape = &slot->view.shape;
    int start = (int)kiln_max(0, shape->rank - (x->rank - first_axis));
    return kiln_cuda_alignment(slot) == 16 && kiln_shape_product(shape, 0, start) == 1 &&
           kiln_shape_count(shape) == kiln_shape_product(x, first_axis, x->rank);
}

static bool fit_rows(const kiln_cuda_writer *w, const kiln_ints *axes, row_layout *out) {
    const kiln_slot *x = w->step->inputs[0];
    const kiln_shape *shape = &x->view.shape;
    if (w->is_generic || !axes->count) return false;
    int64_t length = 1;
    for (int i = 0; i < axes->count; i++) length *= shape->dims[axes->at[i]];
    int first_axis = (int)axes->at[0];
    if (length != kiln_shape_product(shape, first_axis, shape->rank)) return false;
    for (int i = 1; i < w->step->node->input_count; i++) {
        if (!is_dense_row(w->step->inputs[i], shape, first_axis)) return false;
    }
    out->rows = kiln_shape_product(shape, 0, first_axis);
    out->length = length;
    out->width =
        kiln_cuda_vector_width(w, length, kiln_cuda_element_size(x), x, w->step->outputs[0]);
    out->loads = (int)kiln_min(ELEMENTS_PER_THREAD / out->width, MAX_LOADS);
    /* Few rows are spread over more threads each, so that they fill the card. */
    int64_t vectors = length / out->width;
    int64_t spread = (int64_t)w->target->multiprocessors * MAX_LANES / out->rows;
    int64_t lanes = kiln_max(kiln_ceil_div(vectors, out->loads), kiln_min(vectors, spread));
    out->lanes = kiln_cuda_power_of_two(lanes, MAX_LANES);
    return vectors <= (int64_t)out->lanes * out->loads;
}

static void launch_rows(const kiln_cuda_writer *w, const row_layout *layout, const char *entry) {
    int threads = (int)kiln_max(layout->lanes, MIN_THREADS);
    kiln_cuda_typedef(w, "T", w->step->inputs[0]);
    kiln_cuda_macro(w, "WIDTH", layout->width);
    kiln_cuda_macro(w, "LOADS", layout->loads);
    kiln_cuda_launch_blocks(w, entry, entry, kiln_ceil_div(layout->rows, threads / layout->lanes),
                            threads);
    KILN_CUDA_PASS_SIZES(w, layout->rows, layout->length, layout->lanes);
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    kiln_cuda_pass_slot(w, w->step->inputs[0]);
}

/* Starts a map whose operands are x and the two results of `reducer`. */
static void reduce_for_map(const kiln_cuda_writer *w, const kiln_ints *axes, const char *reducer,
                           kiln_cuda_map *map) {
    const kiln_slot *x = w->step->inputs[0];
    kiln_slot statistics = {.view = {kiln_cuda_sum_type(x), x->view.shape}};
    for (int i = 0; i < axes->count; i++) statistics.view.shape.dims[axes->at[i]] = 1;
    size_t element = kiln_cuda_element_size(&statistics);
    size_t plane_size = kiln_round_up(kiln_view_size(&statistics.view), 16);
    kiln_cuda_reduction reduction = {.axes = axes,
                                     .state_size = 3 * element,
                                     .result = kiln_cuda_scratch(w->recipe, 2 * plane_size),
                                     .plane = (int64_t)(plane_size / element)};
    kiln_label_printf(&reduction.reducer, "%s", reducer);
    kiln_cuda_slot_strides(&statistics, x->view.shape.rank, reduction.strides);
    kiln_cuda_launch_reduction(w, &reduction);

    kiln_cuda_map_start(w, map);
    kiln_cuda_map_add(map, x);
    for (size_t plane = 0; plane < 2; plane++) {
        kiln_cuda_map_add(map, &statistics);
        kiln_cuda_buffer *buffer = &map->operands[map->space.operand_count - 1].buffer;
        *buffer = reduction.result;
        buffer->offset += (int64_t)(plane * plane_size);
    }
    kiln_cuda_printf(w, "#include \"kernels/functions.cuh\"\ntypedef %s R;\n",
                     kiln_cuda_type(statistics.view.dtype));
}

void kiln_cuda_write_softmax(const kiln_cuda_writer *w) {
    const kiln_softmax_attrs *attrs = w->step->node->attrs;
    kiln_ints axes = {1, {attrs->axis}};
    row_layout layout;
    if (fit_rows(w, &axes, &layout)) {
        kiln_cuda_macro(w, "IS_LOG", attrs->log);
        launch_rows(w, &layout, "softmax_rows");
        return;
    }
    kiln_cuda_map map;
    reduce_for_map(w, &axes, "exponentials<T>", &map);
    kiln_cuda_printf(w, "DEVICE R compute(R x, R peak, R sum) { return %s; }\n",
                     attrs->log ? "x - peak - fn_log(sum)" : "fn_exp(x - peak) / sum");
    kiln_cuda_launch_map(w, &map, "softmax");
}

void kiln_cuda_write_norm(const kiln_cuda_writer *w) {
    const kiln_norm_attrs *attrs = w->step->node->attrs;
    const kiln_slot *scale = w->step->inputs[1], *bias = w->step->inputs[2];
    row_layout layout;
    if (fit_rows(w, &attrs->axes, &layout)) {
        kiln_cuda_typedef(w, "Scale", scale);
        kiln_cuda_typedef(w, "Bias", bias);
        kiln_cuda_macro(w, "IS_RMS", attrs->rms);
        launch_rows(w, &layout, "norm_rows");
        kiln_cuda_pass_slot(w, scale);
        kiln_cuda_pass_slot(w, bias);
        KILN_CUDA_PASS(w->recipe, float, attrs->epsilon);
        return;
    }
    kiln_cuda_map map;
    reduce_for_map(w, &attrs->axes, attrs->rms ? "moments<T, true>" : "moments<T, false>", &map);
    if (scale) kiln_cuda_map_add(&map, scale);
    if (bias) kiln_cuda_map_add(&map, bias);
    uint32_t epsilon;
    memcpy(&epsilon, &attrs->epsilon, sizeof epsilon);
    kiln_cuda_printf(w,
                     "DEVICE R compute(R x, R mean, R variance%s%s) {\n"
                     "return (x - mean) * fn_rsqrt(variance + bit_cast<f32>(%uu))%s%s;\n}\n",
                     scale ? ", R scale" : "", bias ? ", R bias" : "", (unsigned)epsilon,
                     scale ? " * scale" : "", bias ? " + bias" : "");
    kiln_cuda_launch_map(w, &map, "norm_elements");
}
