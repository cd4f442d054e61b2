/* Launches the Hopper product: hopper_product.cuh. */
#include "cuda/matrix/hopper.h"

#include <string.h>

#include "base/integer.h"
#include "cuda/matrix/source.h"

/* The kernel's `term` and `problem`. */
typedef struct term_arguments {
    uint32_t first_step, end_step;
    kiln_cuda_divider steps_per_tap, kernel_width, output_width, output_height;
    int32_t stride_x, stride_y, pad_x, pad_y, dilation_x, dilation_y;
    uint32_t has_window;
} term_arguments;

typedef struct problem_arguments {
    uint32_t rows, columns, tiles, steps, stages;
    uint32_t runs_backwards, weights_are_constant;
    uint32_t prefetch_bytes, prefetch_share;
    uint32_t group_channels;
    kiln_cuda_divider group_filters, column_tiles, cell_size, cell_width, input_width;
    uint32_t cell_height;
    term_arguments terms[2];
} problem_arguments;

/* Grouped weights, widened with zeroes to all the channels that each tile of filters reads. */
typedef struct widened_weights {
    const uint16_t *source;
    int64_t filters, groups, taps, channels, columns, width;
} widened_weights;

static void widen_groups(const void *key, void *out) {
    const widened_weights *w = key;
    uint16_t *to = out;
    int64_t group_filters = w->filters / w->groups;
    memset(to, 0, (size_t)(w->filters * w->taps * w->width) * sizeof *to);
    for (int64_t filter = 0; filter < w->filters; filter++) {
        int64_t first =
            kiln_hopper_first_channel(filter / w->columns * w->columns, group_filters, w->channels);
        int64_t offset = filter / group_filters * w->channels - first;
        for (int64_t line = filter * w->taps; line < (filter + 1) * w->taps; line++) {
            memcpy(to + line * w->width + offset, w->source + line * w->channels,
                   (size_t)w->channels * sizeof *to);
        }
    }
}

static int64_t weight_bytes(const kiln_hopper_term *term) {
    return term->product.filters * term->product.taps * term->width * 2;
}

static kiln_cuda_buffer weight_buffer(const kiln_hopper_layout *layout,
                                      const kiln_hopper_term *term, kiln_cuda_recipe *recipe) {
    const kiln_product *product = &term->product;
    if (product->groups == 1) return kiln_cuda_slot(product->weights);
    widened_weights key = {
        product->weights->view.data, product->filters,     product->groups, product->taps,
        product->channels,           layout->tile.columns, term->width};
    return kiln_cuda_derive(recipe, widen_groups, &key, sizeof key, (size_t)weight_bytes(term));
}

/* [planes][lines][length] 16-bit elements, in boxes of one plane. Pitches are in elements. */
typedef struct box_grid {
    int64_t length, lines, planes, line_pitch, plane_pitch;
    int box_length, box_lines;
} box_grid;

static void pass_boxes(kiln_cuda_recipe *recipe, kiln_cuda_buffer buffer, kiln_dtype dtype,
                       box_grid grid) {
    kiln_cuda_tensor_map map = {
        .dtype = dtype,
        .rank = 3,
        .dims = {(uint64_t)grid.length, (uint64_t)grid.lines, (uint64_t)grid.planes},
        .strides = {(uint64_t)grid.line_pitch * 2, (uint64_t)grid.plane_pitch * 2},
        .box = {(uint32_t)grid.box_length, (uint32_t)grid.box_lines, 1},
        .swizzle = (uint32_t)grid.box_length * 2,
        .l2_promotion = 128,
    };
    kiln_cuda_pass_tensor_map(recipe, buffer, &map);
}

static void pass_inputs(const kiln_hopper_layout *layout, const kiln_product *product,
                        kiln_cuda_recipe *recipe) {
    kiln_cuda_buffer buffer = kiln_cuda_slot(product->input);
    kiln_dtype dtype = product->input->view.dtype;
    int64_t channels = product->channels * product->groups, pitch = product->input_pitch;
    if (!kiln_product_has_window(product)) {
        pass_boxes(
            recipe, buffer, dtype,
            (box_grid){channels, product->rows, 1, pitch, pitch, layout->depth, layout->rows});
        return;
    }
    kiln_cuda_tensor_map map = {
        .dtype = dtype,
        .rank = 4,
        .dims = {(uint64_t)channels, [3] = (uint64_t)product->images},
        .strides = {(uint64_t)pitch * 2},
        .swizzle = (uint32_t)layout->depth * 2,
        .l2_promotion = 128,
        .pixels = (uint32_t)layout->rows,
        .channels = (uint32_t)layout->depth,
    };
    for (int i = 0; i < 2; i++) {
        const kiln_product_axis *axis = &product->axes[KILN_AXIS_X - i];
        map.dims[i + 1] = (uint64_t)axis->input;
        map.strides[i + 1] = map.strides[i] * (uint64_t)axis->input;
        map.element_strides[i + 1] = (uint32_t)axis->stride;
        map.lower_corner[i] = (int32_t)-axis->front;
        map.upper_corner[i] = (int32_t)(axis->back - (axis->kernel - 1) * axis->dilation);
    }
    kiln_cuda_pass_tensor_map(recipe, buffer, &map);
}

static void pass_weights(const kiln_hopper_layout *layout, const kiln_hopper_term *term,
                         kiln_cuda_recipe *recipe) {
    const kiln_product *product = &term->product;
    int64_t pitch = product->groups == 1 ? product->weight_pitch : product->taps * term->width;
    pass_boxes(recipe, weight_buffer(layout, term, recipe), product->weights->view.dtype,
               (box_grid){term->width, product->filters, product->taps, pitch, term->width,
                          layout->depth, layout->tile.columns / layout->pair});
}

/* The output, or the residual. */
static void pass_results(const kiln_hopper_problem *problem, const kiln_hopper_layout *layout,
                         const kiln_slot *slot, kiln_cuda_recipe *recipe) {
    int64_t pitch = kiln_cuda_pitch(slot), lines = problem->product.rows * problem->cell_height;
    pass_boxes(recipe, kiln_cuda_slot(slot), slot->view.dtype,
               (box_grid){problem->product.filters, lines, problem->cell_width,
                          pitch * problem->cell_width, pitch, layout->box_columns, 16});
}

static term_arguments describe_term(const kiln_hopper_term *term, uint32_t first_step) {
    const kiln_product_axis *y = &term->product.axes[KILN_AXIS_Y];
    const kiln_product_axis *x = &term->product.axes[KILN_AXIS_X];
    return (term_arguments){
        .first_step = first_step,
        .end_step = first_step + (uint32_t)(y->kernel * x->kernel * term->steps_per_tap),
        .steps_per_tap = kiln_cuda_divider_of(term->steps_per_tap),
        .kernel_width = kiln_cuda_divider_of(x->kernel),
        .output_width = kiln_cuda_divider_of(x->output),
        .output_height = kiln_cuda_divider_of(y->output),
        .stride_x = (int32_t)x->stride,
        .stride_y = (int32_t)y->stride,
        .pad_x = (int32_t)x->front,
        .pad_y = (int32_t)y->front,
        .dilation_x = (int32_t)x->dilation,
        .dilation_y = (int32_t)y->dilation,
        .has_window = kiln_product_has_window(&term->product),
    };
}

static void pass_problem(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                         const kiln_hopper_layout *layout, kiln_cuda_recipe *recipe) {
    const kiln_product *product = &problem->product;
    bool is_constant = kiln_product_has_constant_weights(product);
    int64_t prefetched = weight_bytes(&layout->terms[0]);
    if (!is_constant || prefetched > target->l2_bytes / 4) prefetched = 0;
    problem_arguments arguments = {
        .rows = (uint32_t)product->rows,
        .columns = (uint32_t)product->filters,
        .tiles = (uint32_t)layout->tiles,
        .steps = (uint32_t)layout->steps,
        .stages = (uint32_t)layout->stages,
        .runs_backwards = kiln_product_runs_backwards(product),
        .weights_are_constant = is_constant,
        .prefetch_bytes = (uint32_t)prefetched,
        .prefetch_share =
            (uint32_t)kiln_round_up((size_t)kiln_ceil_div(prefetched, 32 * layout->grid), 2048),
        .group_channels = (uint32_t)product->channels,
        .group_filters = kiln_cuda_divider_of(product->filters / product->groups),
        .column_tiles = kiln_cuda_divider_of(layout->column_tiles),
        .cell_size = kiln_cuda_divider_of(problem->cell_height * problem->cell_width),
        .cell_width = kiln_cuda_divider_of(problem->cell_width),
        .input_width = kiln_cuda_divider_of(product->axes[KILN_AXIS_X].input),
        .cell_height = (uint32_t)problem->cell_height,
    };
    for (int i = 0; i < layout->term_count; i++) {
        arguments.terms[i] = describe_term(&layout->terms[i], i ? arguments.terms[0].end_step : 0);
    }
    size_t size = offsetof(problem_arguments, terms) + layout->term_count * sizeof(term_arguments);
    kiln_cuda_pass_value(recipe, &arguments, size);
}

static const kiln_slot *second_bias(const kiln_hopper_layout *layout) {
    return layout->term_count > 1 ? layout->terms[1].product.bias : NULL;
}

static void write_source(const kiln_hopper_problem *problem, const kiln_hopper_layout *layout,
                         kiln_cuda_recipe *recipe) {
    const kiln_hopper_tile *tile = &layout->tile;
    kiln_text *out = &recipe->source;
    KILN_DEFINE(out, {"WARPGROUPS", tile->warpgroups}, {"TEAMS", tile->teams},
                {"SLABS", tile->slabs}, {"COLUMNS", tile->columns}, {"DEPTH", layout->depth},
                {"SPLIT", layout->split}, {"PAIR", layout->pair}, {"TERMS", layout->term_count},
                {"SPREADS", problem->product.is_transposed_convolution},
                {"IS_STAGED", layout->is_staged}, {"HAS_RESIDUAL", layout->epilogue.residual != 0},
                {"BOX_COLUMNS", layout->box_columns}, {"RESULT_BYTES", layout->result_bytes},
                {"RUN", kiln_epilogue_run_width(&layout->epilogue, 2)},
                {"BLOCKS_PER_MULTIPROCESSOR", layout->most_blocks});
    kiln_define_element(out, problem->product.input->view.dtype);
    kiln_epilogue_write(&layout->epilogue, recipe);
    kiln_define_bias(out, "bias1_type", second_bias(layout));
    kiln_define_wgmma(out, tile->columns, KILN_WGMMA_FROM_SHARED);
    kiln_text_puts(out, "#include \"matrix/hopper_product.cuh\"\n");
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    kiln_hopper_problem problem;
    kiln_hopper_layout layout;
    if (!kiln_hopper_problem_of(target, step, &problem) ||
        !kiln_hopper_lay_out(target, &problem, variant, &layout)) {
        return false;
    }
    const kiln_product *product = &problem.product;
    uint32_t cluster = (uint32_t)(layout.split * layout.pair);
    write_source(&problem, &layout, recipe);
    kiln_cuda_geometry geometry = {
        .grid = {(uint32_t)layout.grid},
        .block = {(uint32_t)(128 * layout.tile.warpgroups * layout.tile.teams + 64)},
        .cluster = {cluster > 1 ? cluster : 0},
        .shared_bytes = (uint32_t)layout.shared_bytes,
    };
    kiln_cuda_add_launch(recipe, "hopper_product", &geometry);
    for (int i = 0; i < layout.term_count; i++) {
        pass_inputs(&layout, &layout.terms[i].product, recipe);
        pass_weights(&layout, &layout.terms[i], recipe);
    }
    const kiln_slot *residual = kiln_epilogue_operand(product, layout.epilogue.residual);
    if (layout.is_staged) pass_results(&problem, &layout, product->output, recipe);
    if (residual) pass_results(&problem, &layout, residual, recipe);
    kiln_cuda_pass_address(recipe, weight_buffer(&layout, &layout.terms[0], recipe));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(product->bias));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(second_bias(&layout)));
    pass_problem(target, &problem, &layout, recipe);
    kiln_epilogue_pass(&layout.epilogue, recipe);
    if (layout.term_count > 1) kiln_cuda_merge(recipe, problem.shortcut_step);
    return true;
}

const kiln_matrix_family kiln_hopper_family = {kiln_hopper_list, describe, 12};
