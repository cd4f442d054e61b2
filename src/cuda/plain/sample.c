/* Operators that interpolate. */
#include <stdlib.h>

#include "cuda/plain/space.h"
#include "ops/taps.h"

enum { RESULT, SOURCE, FIRST_TABLE };

/* The `tap` of kernels/resize.cuh. */
typedef struct resize_tap {
    int64_t offset; /* In the source; -1 for the extrapolation value. */
    union {
        float narrow;
        double wide;
    } weight;
} resize_tap;

/* The taps are worked out on the host, by the reference kernel's own code. */
typedef struct resize_layout {
    kiln_cuda_space space;
    kiln_text taps;
    int64_t tables[KILN_MAX_RANK][2]; /* For each resized axis: its first tap, and taps a cell. */
} resize_layout;

/* Returns true if the axis stays as it is. */
static bool append_taps(const kiln_cuda_writer *w, const kiln_resize_axis *axis, int64_t stride,
                        kiln_text *out) {
    kiln_tap *taps = calloc((size_t)axis->tap_count, sizeof *taps);
    bool is_kept = axis->input_size == axis->output_size;
    out->failed |= !taps;
    for (int64_t cell = 0; taps && !out->failed && cell < axis->output_size; cell++) {
        bool is_inside = kiln_resize_taps(axis, cell, taps);
        double own_weight = 0;
        for (const kiln_tap *from = taps; from < taps + axis->tap_count; from++) {
            resize_tap tap = {is_inside ? from->index * stride : -1, {.wide = from->weight}};
            if (w->step->inputs[0]->view.dtype != KILN_F64) tap.weight.narrow = (float)from->weight;
            kiln_text_append(out, &tap, sizeof tap);
            own_weight += from->weight;
            is_kept &= is_inside && (from->index == cell || from->weight == 0);
        }
        is_kept &= own_weight == 1;
    }
    free(taps);
    return is_kept;
}

static void lay_out_resize(const kiln_cuda_writer *w, resize_layout *out) {
    const kiln_resize_attrs *attrs = w->step->node->attrs;
    kiln_view inputs[4] = {0};
    for (size_t i = 0; i < KILN_COUNT_OF(inputs); i++) {
        if (w->step->inputs[i]) inputs[i] = w->step->inputs[i]->view;
    }
    kiln_call call = {attrs, inputs, KILN_COUNT_OF(inputs), &w->step->outputs[0]->view};
    kiln_cuda_space *space = &out->space;
    *out = (resize_layout){.space = {*kiln_cuda_output_shape(w), FIRST_TABLE}};
    kiln_cuda_slot_strides(w->step->outputs[0], space->shape.rank, space->strides[RESULT]);
    kiln_cuda_slot_strides(w->step->inputs[0], space->shape.rank, space->strides[SOURCE]);
    for (int i = 0; i < attrs->axes.count; i++) {
        kiln_resize_axis axis = kiln_resize_axis_of(&call, i);
        int64_t *stride = &space->strides[SOURCE][attrs->axes.at[i]];
        size_t start = out->taps.size;
        if (append_taps(w, &axis, *stride, &out->taps) && !w->is_generic) continue;
        int64_t *table = out->tables[space->operand_count - FIRST_TABLE];
        table[0] = (int64_t)(start / sizeof(resize_tap));
        table[1] = space->strides[space->operand_count++][attrs->axes.at[i]] = axis.tap_count;
        *stride = 0;
    }
    kiln_cuda_space_simplify(w, space);
}

/* Vectors need a last axis that is not resized, and taps that keep them aligned. */
static int resize_width(const kiln_cuda_writer *w, const kiln_cuda_space *space) {
    const kiln_slot *x = w->step->inputs[0];
    int last = space->shape.rank - 1;
    bool is_pixel = x->view.dtype == KILN_U8 && space->shape.dims[last] == 3;
    for (int i = 0; i < space->operand_count; i++) {
        is_pixel &= space->strides[i][last] == (i < FIRST_TABLE);
    }
    if (is_pixel) return 3;
    int width =
        kiln_cuda_vector_width(w, space->shape.dims[last],
                               kiln_cuda_element_size(w->step->outputs[0]), x, w->step->outputs[0]);
    bool fits = kiln_cuda_space_has_vectors(space, RESULT, width) &&
                kiln_cuda_space_has_vectors(space, SOURCE, width);
    return fits ? width : 1;
}

void kiln_cuda_write_resize(const kiln_cuda_writer *w) {
    const kiln_resize_attrs *attrs = w->step->node->attrs;
    const kiln_slot *x = w->step->inputs[0];
    resize_layout layout;
    lay_out_resize(w, &layout);
    kiln_cuda_space *space = &layout.space;
    int width = resize_width(w, space), axes = space->operand_count - FIRST_TABLE;
    int64_t reach =
        kiln_shape_product(&x->view.shape, 0, x->view.shape.rank - 1) * kiln_cuda_pitch(x);
    bool is_wide = kiln_cuda_define_index(w, kiln_max(reach, kiln_cuda_space_reach(space)));
    kiln_cuda_space_vectorize(space, width);
    kiln_cuda_typedef(w, "T", x);
    kiln_cuda_typedef(w, "RESULT", w->step->outputs[0]);
    kiln_cuda_define_space(w, "resize_space", space);
    kiln_cuda_macro(w, "AXES", axes);
    kiln_cuda_macro(w, "WIDTH", width);
    kiln_cuda_macro(w, "IS_NEAREST", attrs->interpolation == KILN_NEAREST);
    kiln_cuda_macro(w, "HAS_TWO_TAPS",
                    attrs->interpolation == KILN_LINEAR && !attrs->antialias && axes <= 3);
    kiln_cuda_launch_items(w, "resize", "resize", kiln_shape_count(&space->shape));
    kiln_cuda_pass_space(w, space, is_wide);
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    kiln_cuda_pass_slot(w, x);
    w->recipe->failed |= layout.taps.failed;
    kiln_cuda_pass_address(w->recipe,
                           kiln_cuda_table(w->recipe, layout.taps.data, layout.taps.size));
    kiln_cuda_pass_value(w->recipe, layout.tables,
                         (size_t)kiln_max(axes, 1) * sizeof layout.tables[0]);
    KILN_CUDA_PASS(w->recipe, float, attrs->extrapolation);
    KILN_CUDA_PASS(w->recipe, float, attrs->normalises ? attrs->gain : 1);
    KILN_CUDA_PASS(w->recipe, float, attrs->normalises ? attrs->offset : 0);
    kiln_text_free(&layout.taps);
}

/* Launches one thread for each vector of channels, and passes the result and the first inputs. */
static void launch_sampler(const kiln_cuda_writer *w, const char *entry, int input_count) {
    const kiln_slot *x = w->step->inputs[0], *y = w->step->outputs[0];
    const kiln_shape *shape = &y->view.shape;
    int64_t channels = shape->dims[shape->rank - 1];
    size_t size =
        (size_t)kiln_max((int64_t)kiln_cuda_element_size(x), (int64_t)kiln_cuda_element_size(y));
    int width = kiln_cuda_vector_width(w, channels, size, x, y);
    kiln_cuda_typedef(w, "T", x);
    kiln_cuda_typedef(w, "Y", y);
    kiln_cuda_typedef(w, "Place", w->step->inputs[1]);
    kiln_cuda_macro(w, "WIDTH", width);
    kiln_cuda_launch_items(w, entry, entry, kiln_shape_count(shape) / width);
    kiln_cuda_pass_slot(w, y);
    for (int i = 0; i < input_count; i++) kiln_cuda_pass_slot(w, w->step->inputs[i]);
}

void kiln_cuda_write_grid_sample(const kiln_cuda_writer *w) {
    const kiln_grid_sample_attrs *attrs = w->step->node->attrs;
    const kiln_shape *x = kiln_cuda_input_shape(w, 0), *y = kiln_cuda_output_shape(w);
    kiln_pad_mode mirror = attrs->align_corners ? KILN_PAD_REFLECT : KILN_PAD_SYMMETRIC;
    kiln_cuda_macro(w, "AXES", x->rank - 2);
    kiln_cuda_macro(w, "TAPS", 1 << attrs->interpolation);
    kiln_cuda_macro(w, "ALIGNS_CORNERS", attrs->align_corners);
    kiln_cuda_macro(w, "MODE",
                    attrs->border == KILN_BORDER_ZEROS  ? KILN_PAD_CONSTANT
                    : attrs->border == KILN_BORDER_EDGE ? KILN_PAD_EDGE
                                                        : mirror);
    launch_sampler(w, "grid_sample", 2);
    kiln_cuda_pass_value(w->recipe, x->dims, (size_t)x->rank * sizeof(int64_t));
    KILN_CUDA_PASS_SIZES(w, kiln_shape_product(y, 1, y->rank - 1));
}

static void launch_crops(const kiln_cuda_writer *w, const char *entry) {
    const int64_t *x = kiln_cuda_input_shape(w, 0)->dims, *y = kiln_cuda_output_shape(w)->dims;
    kiln_cuda_typedef(w, "Index", w->step->inputs[2]);
    launch_sampler(w, entry, 3);
    KILN_CUDA_PASS_SIZES(w, x[0], x[1], x[2], x[3], y[0], y[1], y[2]);
}

void kiln_cuda_write_roi_align(const kiln_cuda_writer *w) {
    const kiln_roi_align_attrs *attrs = w->step->node->attrs;
    kiln_cuda_macro(w, "TAKES_MAX", attrs->take_max);
    kiln_cuda_macro(w, "HALF_PIXEL", attrs->half_pixel);
    launch_crops(w, "roi_align");
    KILN_CUDA_PASS(w->recipe, float, attrs->spatial_scale);
    KILN_CUDA_PASS(w->recipe, int32_t, attrs->sampling_ratio);
    kiln_cuda_pass_fault_report(w);
}

void kiln_cuda_write_crop_and_resize(const kiln_cuda_writer *w) {
    const kiln_crop_and_resize_attrs *attrs = w->step->node->attrs;
    kiln_cuda_macro(w, "IS_NEAREST", attrs->interpolation == KILN_NEAREST);
    launch_crops(w, "crop_and_resize");
    KILN_CUDA_PASS(w->recipe, float, attrs->extrapolation);
    kiln_cuda_pass_fault_report(w);
}
