#include "cuda/plain/reduce.h"

/* Enough blocks to fill the card, but no thread with less than this many loads to do. */
enum { BLOCKS_PER_MULTIPROCESSOR = 4, LOADS_PER_THREAD = 4, MAX_SPLITS = 256, MIN_COLUMNS = 4 };
enum { MOST_STATE_BYTES = 96 };

const char *kiln_cuda_combiner(kiln_reduction reduction) {
    switch (reduction) {
    case KILN_REDUCE_PRODUCT: return "fn_mul";
    case KILN_REDUCE_MIN: return "fn_min";
    case KILN_REDUCE_MAX: return "fn_max";
    default: return "fn_add";
    }
}

/* A block's threads form `lanes` x `columns`; each column works on one position of `kept`. */
typedef struct reduction_layout {
    kiln_cuda_space kept;    /* Of the input and the result. */
    kiln_cuda_space reduced; /* Of the input. */
    bool runs_along;         /* Neighbours in memory belong to the same result. */
    int width, lanes;
    int64_t blocks, splits;
} reduction_layout;

static void divide_axes(const kiln_cuda_writer *w, const kiln_cuda_reduction *reduction,
                        reduction_layout *out) {
    const kiln_shape *shape = kiln_cuda_input_shape(w, 0);
    int64_t strides[KILN_MAX_RANK];
    kiln_cuda_slot_strides(w->step->inputs[0], shape->rank, strides);
    *out = (reduction_layout){.kept.operand_count = 2, .reduced.operand_count = 1};
    for (int axis = 0, next = 0; axis < shape->rank; axis++) {
        bool is_reduced = next < reduction->axes->count && reduction->axes->at[next] == axis;
        kiln_cuda_space *space = is_reduced ? &out->reduced : &out->kept;
        int at = space->shape.rank++;
        space->shape.dims[at] = shape->dims[axis];
        space->strides[0][at] = strides[axis];
        space->strides[1][at] = reduction->strides[axis];
        next += is_reduced;
        if (shape->dims[axis] > 1) out->runs_along = is_reduced;
    }
    kiln_cuda_space_simplify(w, &out->kept);
    kiln_cuda_space_simplify(w, &out->reduced);
}

static bool steps_by_multiples(const kiln_cuda_space *space, int width) {
    for (int axis = 0; axis < space->shape.rank; axis++) {
        if (space->strides[0][axis] % width) return false;
    }
    return true;
}

static void choose_width(const kiln_cuda_writer *w, size_t state_size, reduction_layout *layout) {
    const kiln_slot *x = w->step->inputs[0];
    kiln_cuda_space *inner = layout->runs_along ? &layout->reduced : &layout->kept;
    const kiln_cuda_space *outer = layout->runs_along ? &layout->kept : &layout->reduced;
    int width = kiln_cuda_vector_width(w, 0, kiln_cuda_element_size(x), x, x);
    while (width > 1 &&
           (!kiln_cuda_space_has_vectors(inner, 0, width) || !steps_by_multiples(outer, width) ||
            (size_t)width * state_size > MOST_STATE_BYTES)) {
        width /= 2;
    }
    kiln_cuda_space_vectorize(inner, width);
    layout->width = width;
}

static void choose_threads(const kiln_cuda_writer *w, reduction_layout *layout) {
    int64_t results = kiln_shape_count(&layout->kept.shape);
    int64_t loads = kiln_shape_count(&layout->reduced.shape);
    int64_t blocks_wanted = (int64_t)w->target->multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    int64_t lanes_wanted = kiln_ceil_div(blocks_wanted * KILN_CUDA_BLOCK, kiln_max(1, results));
    int64_t useful_lanes = kiln_ceil_div(loads, LOADS_PER_THREAD);
    int most_lanes = KILN_CUDA_BLOCK / kiln_cuda_power_of_two(results, MIN_COLUMNS);
    if (layout->runs_along) {
        lanes_wanted = kiln_max(lanes_wanted, 32);
        most_lanes = KILN_CUDA_BLOCK;
    }
    layout->lanes = kiln_cuda_power_of_two(kiln_min(lanes_wanted, useful_lanes), most_lanes);
    layout->blocks = kiln_ceil_div(results, KILN_CUDA_BLOCK / layout->lanes);
    /* A split costs a second round through memory, so it must take more work off each thread. */
    int64_t splits = kiln_min(lanes_wanted, useful_lanes / 2) / layout->lanes;
    layout->splits = kiln_max(1, kiln_min(splits, MAX_SPLITS));
}

void kiln_cuda_launch_reduction(const kiln_cuda_writer *w, const kiln_cuda_reduction *reduction) {
    reduction_layout layout;
    divide_axes(w, reduction, &layout);
    bool is_wide = kiln_cuda_define_index(w, kiln_cuda_space_reach(&layout.kept) +
                                                 kiln_cuda_space_reach(&layout.reduced));
    choose_width(w, reduction->state_size, &layout);
    choose_threads(w, &layout);
    int states = layout.runs_along ? 1 : layout.width;
    kiln_cuda_typedef(w, "T", w->step->inputs[0]);
    kiln_cuda_printf(w, "#define REDUCER %s\n", reduction->reducer.text);
    kiln_cuda_macro(w, "WIDTH", layout.width);
    kiln_cuda_macro(w, "STATES", states);
    kiln_cuda_define_space(w, "kept_space", &layout.kept);
    kiln_cuda_define_space(w, "reduced_space", &layout.reduced);
    kiln_cuda_launch_blocks(w, "reduce", "reduce", layout.blocks * layout.splits, KILN_CUDA_BLOCK);
    kiln_cuda_pass_space(w, &layout.kept, is_wide);
    kiln_cuda_pass_space(w, &layout.reduced, is_wide);
    kiln_cuda_pass_address(w->recipe, reduction->result);
    kiln_cuda_pass_slot(w, w->step->inputs[0]);
    KILN_CUDA_PASS_SIZES(w, layout.lanes, layout.runs_along, layout.splits, reduction->plane);

    kiln_cuda_buffer partials = {0}, arrivals = {0};
    if (layout.splits > 1) {
        int64_t count = layout.blocks * layout.splits * (KILN_CUDA_BLOCK / layout.lanes) * states;
        partials = kiln_cuda_scratch(w->recipe, (size_t)count * reduction->state_size);
        arrivals = kiln_cuda_counters(w->recipe, (size_t)layout.blocks);
    }
    kiln_cuda_pass_address(w->recipe, partials);
    kiln_cuda_pass_address(w->recipe, arrivals);
}

static kiln_cuda_reduction reduction_to_output(const kiln_cuda_writer *w, const kiln_ints *axes) {
    const kiln_slot *y = w->step->outputs[0];
    kiln_cuda_reduction reduction = {.axes = axes, .result = kiln_cuda_slot(y)};
    kiln_cuda_slot_strides(y, y->view.shape.rank, reduction.strides);
    return reduction;
}

void kiln_cuda_write_reduce(const kiln_cuda_writer *w) {
    const kiln_reduce_attrs *attrs = w->step->node->attrs;
    kiln_dtype dtype = w->step->inputs[0]->view.dtype;
    kiln_cuda_reduction reduction = reduction_to_output(w, &attrs->axes);
    reduction.state_size = kiln_is_float(dtype) && dtype != KILN_F64 ? 4 : 8;
    kiln_label_printf(&reduction.reducer, "fold<T, %d>", (int)attrs->reduction);
    kiln_cuda_launch_reduction(w, &reduction);
}

void kiln_cuda_write_arg_reduce(const kiln_cuda_writer *w) {
    const kiln_arg_reduce_attrs *attrs = w->step->node->attrs;
    kiln_ints axes = {1, {attrs->axis}};
    kiln_cuda_reduction reduction = reduction_to_output(w, &axes);
    reduction.state_size = 16;
    kiln_label_printf(&reduction.reducer, "extreme<T, %d, %d>", attrs->smallest,
                      attrs->last_of_ties);
    kiln_cuda_launch_reduction(w, &reduction);
}

void kiln_cuda_write_cumulate(const kiln_cuda_writer *w) {
    enum { ELEMENTS_PER_LANE = 8 };
    const kiln_cumulate_attrs *attrs = w->step->node->attrs;
    const kiln_shape *shape = kiln_cuda_output_shape(w);
    int64_t length = shape->dims[attrs->axis], lines = kiln_shape_count(shape) / length;
    int64_t threads = (int64_t)w->target->multiprocessors * KILN_CUDA_BLOCK;
    int lanes = kiln_cuda_power_of_two(kiln_min(threads / lines, length / ELEMENTS_PER_LANE),
                                       KILN_CUDA_BLOCK);
    kiln_cuda_typedef(w, "T", w->step->inputs[0]);
    kiln_cuda_macro(w, "OPERATION", attrs->reduction);
    kiln_cuda_launch_items(w, "cumulate", "cumulate", lines * lanes);
    kiln_cuda_pass_slot(w, w->step->outputs[0]);
    kiln_cuda_pass_slot(w, w->step->inputs[0]);
    KILN_CUDA_PASS_SIZES(w, lines, length, kiln_shape_product(shape, attrs->axis + 1, shape->rank),
                         lanes, attrs->exclusive, attrs->reverse);
}
