/* Launches the Hopper product: hopper_product.cuh. */
#include "cuda/matrix/hopper.h"

#include <string.h>

#include "base/integer.h"
#include "cuda/matrix/boxes.h"
#include "cuda/matrix/groups.h"
#include "cuda/matrix/source.h"
#include "cuda/scalar.h"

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
    kiln_cuda_divider group_filters, column_tiles;
    kiln_cell_map cells;
    kiln_cuda_divider squares_across, squares_down;
    term_arguments terms[2];
} problem_arguments;

typedef struct byte_filters {
    const int8_t *source;
    int64_t count, size;
} byte_filters;

/* Orders each 16 filters so that a lane's sums in two neighbouring blocks of 8 columns are four
 * consecutive channels, which is one word of the result. */
static void interleave_filters(const void *key, void *out) {
    const byte_filters *w = key;
    for (int64_t column = 0; column < w->count; column++) {
        int64_t filter = column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
        memcpy((char *)out + column * w->size, w->source + filter * w->size, (size_t)w->size);
    }
}

/* In elements. */
static int64_t filter_size(const kiln_hopper_term *term) {
    return kiln_cell_pixels(&term->cells) * term->product.taps * term->width;
}

static int64_t weight_bytes(const kiln_hopper_term *term) {
    int64_t size = (int64_t)kiln_dtype_size(term->product.weights->view.dtype);
    return term->product.filters * filter_size(term) * size;
}

static kiln_cuda_buffer weight_buffer(const kiln_hopper_layout *layout,
                                      const kiln_hopper_term *term, kiln_cuda_recipe *recipe) {
    const kiln_product *product = &term->product;
    if (layout->is_staged && layout->result_size == 1) {
        byte_filters key = {product->weights->view.data, product->filters, product->weight_pitch};
        return kiln_cuda_derive(recipe, interleave_filters, &key, sizeof key,
                                (size_t)weight_bytes(term));
    }
    if (product->groups == 1) return kiln_cell_weights(product, &term->cells, recipe);
    return kiln_widened_weights(product, layout->tile.columns, recipe);
}

static kiln_box_grid picture_grid(int64_t images, int64_t height, int64_t width, int64_t channels,
                                  int64_t pitch) {
    return (kiln_box_grid){
        4, {channels, width, height, images}, {pitch, pitch * width, pitch * width * height}, {0}};
}

static void regard_as_im2col(const kiln_hopper_layout *layout, const kiln_product *product,
                             kiln_cuda_tensor_map *map) {
    map->pixels = (uint32_t)layout->rows;
    map->channels = (uint32_t)layout->depth;
    for (int i = 0; i < 2; i++) {
        const kiln_product_axis *axis = &product->axes[KILN_AXIS_X - i];
        map->element_strides[i + 1] = (uint32_t)axis->stride;
        map->lower_corner[i] = (int32_t)-axis->front;
        map->upper_corner[i] = (int32_t)(axis->back - (axis->kernel - 1) * axis->dilation);
    }
}

static void pass_inputs(const kiln_hopper_layout *layout, const kiln_product *product,
                        kiln_cuda_recipe *recipe) {
    int64_t channels = product->channels * product->groups, pitch = product->input_pitch;
    bool has_window = kiln_product_has_window(product);
    kiln_box_grid grid = {
        3, {channels, product->rows, 1}, {pitch, pitch}, {layout->depth, layout->rows, 1}};
    if (has_window) {
        grid = picture_grid(product->images, product->axes[KILN_AXIS_Y].input,
                            product->axes[KILN_AXIS_X].input, channels, pitch);
        memcpy(grid.box, (int64_t[]){layout->depth, layout->patch[1], layout->patch[0], 1},
               sizeof grid.box);
    }
    kiln_cuda_tensor_map map = kiln_tensor_map_of(product->input->view.dtype, grid);
    if (has_window && !layout->uses_patches) regard_as_im2col(layout, product, &map);
    kiln_cuda_pass_tensor_map(recipe, kiln_cuda_slot(product->input), &map);
}

static void pass_weights(const kiln_hopper_layout *layout, const kiln_hopper_term *term,
                         kiln_cuda_recipe *recipe) {
    const kiln_product *product = &term->product;
    int64_t pitch = product->groups == 1 ? product->weight_pitch : filter_size(term);
    kiln_box_grid grid = {3,
                          {term->width, product->filters, filter_size(term) / term->width},
                          {pitch, term->width},
                          {layout->depth, layout->tile.columns / layout->pair, 1}};
    kiln_cuda_tensor_map map = kiln_tensor_map_of(product->weights->view.dtype, grid);
    kiln_cuda_pass_tensor_map(recipe, weight_buffer(layout, term, recipe), &map);
}

/* A chain's last weights stay in shared memory, in boxes whose lines have this many bytes. */
static int chained_line(const kiln_hopper_layout *layout) {
    int bytes = layout->tile.columns * layout->input_size;
    return (int)kiln_min(bytes & -bytes, 128);
}

static void pass_chained_weights(const kiln_product *product, const kiln_hopper_layout *layout,
                                 kiln_cuda_recipe *recipe) {
    kiln_box_grid grid = {3,
                          {product->channels, product->filters, 1},
                          {product->weight_pitch, product->weight_pitch},
                          {chained_line(layout) / layout->input_size,
                           (int64_t)layout->parts * layout->part_columns, 1}};
    kiln_cuda_tensor_map map = kiln_tensor_map_of(product->weights->view.dtype, grid);
    kiln_hopper_term term = {*product, KILN_NO_CELLS, product->channels};
    kiln_cuda_pass_tensor_map(recipe, weight_buffer(layout, &term, recipe), &map);
}

/* The output or the residual, as the kernel's `output_place` addresses it. */
static void pass_results(const kiln_hopper_problem *problem, const kiln_hopper_layout *layout,
                         const kiln_slot *slot, kiln_cuda_recipe *recipe) {
    const kiln_product *product = &problem->product;
    int64_t pitch = kiln_cuda_pitch(slot), lines = product->rows * problem->cells.size[0];
    kiln_box_grid grid = {4,
                          {product->filters, lines, problem->cells.size[1], 1},
                          {pitch * problem->cells.size[1], pitch, pitch},
                          {layout->box_columns, 16, 1, 1}};
    if (layout->uses_patches) {
        grid = picture_grid(product->images, product->axes[KILN_AXIS_Y].output,
                            product->axes[KILN_AXIS_X].output, product->filters, pitch);
        memcpy(grid.box, (int64_t[]){layout->box_columns, 8, 2, 1}, sizeof grid.box);
    }
    kiln_cuda_tensor_map map = kiln_tensor_map_of(slot->view.dtype, grid);
    kiln_cuda_pass_tensor_map(recipe, kiln_cuda_slot(slot), &map);
}

static term_arguments describe_term(const kiln_hopper_term *term, int64_t first_step,
                                    int64_t end_step) {
    const kiln_product_axis *y = &term->product.axes[KILN_AXIS_Y];
    const kiln_product_axis *x = &term->product.axes[KILN_AXIS_X];
    return (term_arguments){
        .first_step = (uint32_t)first_step,
        .end_step = (uint32_t)end_step,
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
        .rows = (uint32_t)layout->padded_rows,
        .columns = (uint32_t)product->filters,
        .tiles = (uint32_t)layout->tiles,
        .steps = (uint32_t)layout->steps,
        .stages = (uint32_t)layout->stages,
        .runs_backwards = kiln_product_runs_backwards(&layout->terms[0].product),
        .weights_are_constant = is_constant,
        .prefetch_bytes = (uint32_t)prefetched,
        .prefetch_share =
            (uint32_t)kiln_round_up((size_t)kiln_ceil_div(prefetched, 32 * layout->grid), 2048),
        .group_channels = (uint32_t)product->channels,
        .group_filters = kiln_cuda_divider_of(product->filters / product->groups),
        .column_tiles = kiln_cuda_divider_of(layout->column_tiles),
        .cells = kiln_cell_map_of(product, &problem->cells),
        .squares_across = kiln_cuda_divider_of(kiln_max(layout->squares[1], 1)),
        .squares_down = kiln_cuda_divider_of(kiln_max(layout->squares[0], 1)),
    };
    int64_t boundary = layout->steps;
    if (layout->term_count > 1) {
        boundary -= layout->terms[1].product.taps * layout->terms[1].steps_per_tap;
        arguments.terms[1] = describe_term(&layout->terms[1], boundary, layout->steps);
    }
    arguments.terms[0] = describe_term(&layout->terms[0], 0, boundary);
    size_t size = offsetof(problem_arguments, terms) + layout->term_count * sizeof(term_arguments);
    kiln_cuda_pass_value(recipe, &arguments, size);
}

static const kiln_slot *second_bias(const kiln_hopper_layout *layout) {
    if (layout->is_chained) return layout->terms[0].product.bias;
    return layout->term_count > 1 ? layout->terms[1].product.bias : NULL;
}

static void write_requantiser(const kiln_product *layer, kiln_text *out) {
    KILN_DEFINE(out, {"INNER_OPERANDS", layer->epilogue->operand_count - 1});
    kiln_define_type(out, "inner_type", layer->output->view.dtype);
    kiln_cuda_write_unsaturated(out, "activate_inner", layer->epilogue,
                                (kiln_dtype[]){KILN_F32, KILN_F32, KILN_F32});
}

static void pass_requantiser(const kiln_product *layer, kiln_cuda_recipe *recipe) {
    for (int i = 1; i <= 2; i++) {
        int operand = i < layer->epilogue->operand_count ? i : 0;
        kiln_cuda_pass_address(recipe, kiln_cuda_slot(kiln_epilogue_operand(layer, operand)));
    }
}

static void write_source(const kiln_hopper_problem *problem, const kiln_hopper_layout *layout,
                         kiln_cuda_recipe *recipe) {
    const kiln_hopper_tile *tile = &layout->tile;
    kiln_text *out = &recipe->source;
    KILN_DEFINE(
        out, {"WARPGROUPS", tile->warpgroups}, {"TEAMS", tile->teams}, {"SLABS", tile->slabs},
        {"COLUMNS", tile->columns}, {"DEPTH", layout->depth}, {"INPUT_SIZE", layout->input_size},
        {"RESULT_SIZE", layout->result_size}, {"SPLIT", layout->split}, {"PAIR", layout->pair},
        {"TERMS", layout->term_count}, {"SPREADS", problem->product.is_transposed_convolution},
        {"USES_PATCHES", layout->uses_patches}, {"IS_STAGED", layout->is_staged},
        {"HAS_RESIDUAL", layout->epilogue.residual != 0}, {"IS_CHAINED", layout->is_chained},
        {"CHAINED_LINE", chained_line(layout)}, {"REQUANTISES", layout->requantises},
        {"PARTS", layout->parts}, {"PART_COLUMNS", layout->part_columns},
        {"BOX_COLUMNS", layout->box_columns}, {"RESULT_BYTES", layout->result_bytes},
        {"RUN", kiln_epilogue_run_width(&layout->epilogue, 2)},
        {"BLOCKS_PER_MULTIPROCESSOR", layout->most_blocks});
    if (layout->uses_patches) kiln_define_window(out, &layout->terms[0].product);
    kiln_dtype input = problem->product.input->view.dtype,
               result = problem->product.output->view.dtype;
    const kiln_slot *residual = kiln_epilogue_operand(&problem->product, layout->epilogue.residual);
    bool reads_bytes = kiln_is_byte(input);
    if (reads_bytes) kiln_define_byte_factors(out, input);
    /* With bytes for factors, `element` is the type of results that have 16 bits. */
    kiln_define_element(out, !reads_bytes ? input : result == KILN_BF16 ? result : KILN_F16);
    kiln_define_type(out, "residual_type", residual ? residual->view.dtype : result);
    kiln_epilogue_write(&layout->epilogue, recipe);
    kiln_define_bias(out, "bias1_type", second_bias(layout));
    kiln_define_wgmma(out, tile->columns,
                      reads_bytes ? KILN_WGMMA_BYTES_FROM_SHARED : KILN_WGMMA_FROM_SHARED);
    if (layout->requantises) {
        write_requantiser(&layout->terms[0].product, out);
    } else if (layout->is_chained) {
        kiln_cuda_write_program(out, "activate_inner", problem->inner.epilogue, &input);
    }
    if (layout->is_chained) {
        kiln_define_wgmma(out, layout->part_columns,
                          reads_bytes ? KILN_WGMMA_BYTES_FROM_REGISTERS
                                      : KILN_WGMMA_FROM_REGISTERS);
    }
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
    if (layout.is_chained) pass_chained_weights(product, &layout, recipe);
    const kiln_slot *residual = kiln_epilogue_operand(product, layout.epilogue.residual);
    if (layout.is_staged) pass_results(&problem, &layout, product->output, recipe);
    bool computes_residual = layout.requantises && layout.term_count > 1;
    if (residual && !computes_residual) pass_results(&problem, &layout, residual, recipe);
    if (layout.requantises) pass_requantiser(&layout.terms[0].product, recipe);
    kiln_cuda_pass_address(recipe, weight_buffer(&layout, &layout.terms[0], recipe));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(product->bias));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(second_bias(&layout)));
    pass_problem(target, &problem, &layout, recipe);
    kiln_epilogue_pass(&layout.epilogue, recipe);
    recipe->saves_power = layout.pair > 1;
    if (layout.term_count > 1) kiln_cuda_merge(recipe, problem.shortcut_step);
    if (layout.is_chained) kiln_cuda_merge(recipe, problem.inner_step);
    return true;
}

const kiln_matrix_family kiln_hopper_family = {kiln_hopper_list, describe, 8};
const kiln_matrix_family kiln_hopper_chain_family = {kiln_hopper_list_chained, describe, 4};
const kiln_matrix_family kiln_hopper_byte_fold_family = {kiln_hopper_list_folded_bytes, describe,
                                                         4};
