/* Which steps the Hopper product takes, and how a variant divides the work and shared memory. */
#include <assert.h>

#include "base/integer.h"
#include "cuda/matrix/groups.h"
#include "cuda/matrix/hopper.h"

const kiln_hopper_tile kiln_hopper_tiles[] = {
    {1, 1, 1, 16}, {1, 1, 1, 32},  {1, 1, 1, 64},  {1, 1, 1, 96},  {1, 1, 1, 128}, {2, 1, 1, 32},
    {2, 1, 1, 64}, {2, 1, 1, 96},  {2, 1, 1, 128}, {2, 1, 1, 192}, {2, 1, 1, 256}, {2, 1, 2, 64},
    {2, 1, 2, 96}, {2, 1, 2, 128}, {3, 1, 1, 128}, {1, 2, 2, 16},  {1, 2, 2, 32},  {1, 2, 2, 64},
    {1, 2, 2, 96}, {1, 2, 2, 128}, {1, 2, 1, 128}, {1, 2, 1, 192}, {1, 2, 1, 256}, {1, 2, 4, 32},
    {1, 2, 4, 64}, {1, 2, 1, 160}, {2, 1, 1, 160}, {1, 2, 1, 64},  {1, 2, 1, 96},  {1, 2, 1, 32},
    {2, 2, 1, 64}, {2, 2, 1, 128},
};
const int kiln_hopper_tile_count = KILN_COUNT_OF(kiln_hopper_tiles);

enum {
    MAX_STAGES = 24, /* As in hopper_tiles.cuh. */
    MAX_RESIDENT_TAPS = 25,
    MAX_PART_COLUMNS = 128,
    MAX_CHAINED_COLUMNS = 256,
    BARRIER_BYTES = 640,
    RESERVED_BYTES = 1024, /* The system's share of each block's shared memory. */
    SPARE_REGISTERS = 40   /* What a thread needs beside its sums. */
};

/* Windows that tile a picture of few channels, as in a vision transformer: each line of a window
 * becomes one pixel, and each band of windows one image. */
static void regard_as_bands(kiln_product *product) {
    kiln_product_axis *y = &product->axes[KILN_AXIS_Y], *x = &product->axes[KILN_AXIS_X];
    for (const kiln_product_axis *axis = y; axis <= x; axis++) {
        if (axis->kernel != axis->stride || axis->dilation != 1 || axis->front ||
            axis->input != axis->output * axis->kernel) {
            return;
        }
    }
    if (product->groups > 1 || product->input->pitch) return;
    product->images *= y->output;
    product->channels *= x->kernel;
    product->input_pitch = product->channels;
    product->taps = y->kernel;
    *x = (kiln_product_axis){x->output, x->output, 1, 1, 1, 0, 0};
    *y = (kiln_product_axis){y->kernel, 1, y->kernel, 1, 1, 0, 0};
}

static int64_t elements_in_16_bytes(const kiln_slot *slot) {
    return 16 / (int64_t)kiln_dtype_size(slot->view.dtype);
}

static bool fits_im2col(const kiln_product_axis *axis) {
    int64_t reach = (axis->kernel - 1) * axis->dilation, upper = axis->back - reach;
    return axis->stride <= 8 && reach <= 127 && axis->front >= 0 && axis->front <= 127 &&
           upper >= -127 && upper <= 127;
}

static bool fits_tma(const kiln_cuda_target *target, const kiln_product *product) {
    int64_t unit = elements_in_16_bytes(product->input);
    bool has_aligned_weights =
        product->groups > 1 ? kiln_slot_is_constant(product->weights) && unit == 8
                            : product->channels % unit == 0 && product->weight_pitch % unit == 0 &&
                                  kiln_cuda_alignment(product->weights) == 16;
    return kiln_product_fits_tensor_cores(product, target) && has_aligned_weights &&
           product->window_rank < 3 && product->batches == 1 && !product->transposes_input &&
           !product->transposes_weights && product->input_pitch % unit == 0 &&
           kiln_cuda_alignment(product->input) == 16 && fits_im2col(&product->axes[KILN_AXIS_Y]) &&
           fits_im2col(&product->axes[KILN_AXIS_X]);
}

/* True if the layer gives bytes, and its epilogue reads at most two floats for each filter. */
static bool can_requantise(const kiln_product *layer) {
    int count = layer->epilogue->operand_count;
    for (int i = 1; i < count; i++) {
        const kiln_slot *slot = kiln_epilogue_operand(layer, i);
        const kiln_shape *shape = &slot->view.shape;
        if (!kiln_slot_is_constant(slot) || slot->view.dtype != KILN_F32 ||
            kiln_shape_count(shape) != layer->filters ||
            shape->dims[shape->rank - 1] != layer->filters) {
            return false;
        }
    }
    return count <= 3 && !layer->bias && kiln_product_writes_bytes(layer) &&
           layer->filters % 16 == 0;
}

/* The layer that computes `slot` for the product alone, if it can be a term of the same kernel. */
static kiln_step *find_term(const kiln_cuda_target *target, const kiln_product *product,
                            const kiln_slot *slot, kiln_product *out) {
    kiln_step *step = kiln_private_producer(slot, product->step->node->op->id);
    bool reads_bytes = kiln_product_reads_bytes(product);
    bool fits =
        step && kiln_quantised_product_of(step, out) && fits_tma(target, out) &&
        kiln_product_has_constant_weights(out) && out->groups == 1 && product->groups == 1 &&
        !product->is_transposed_convolution &&
        out->input->view.dtype == product->input->view.dtype &&
        kiln_product_writes_bytes(product) == reads_bytes &&
        (reads_bytes ? can_requantise(out) && !product->bias : !kiln_product_writes_bytes(out));
    return fits ? step : NULL;
}

static void find_shortcut(const kiln_cuda_target *target, kiln_hopper_problem *problem) {
    const kiln_product *product = &problem->product;
    bool reads_bytes = kiln_product_reads_bytes(product);
    int operand = reads_bytes ? kiln_epilogue_find_residual(&(kiln_epilogue){.product = product})
                              : kiln_epilogue_find_addend(product);
    if (!operand) return;
    kiln_step *step =
        find_term(target, product, kiln_epilogue_operand(product, operand), &problem->shortcut);
    if (step && (reads_bytes || !problem->shortcut.epilogue->length)) problem->shortcut_step = step;
}

static void find_inner(const kiln_cuda_target *target, kiln_hopper_problem *problem) {
    const kiln_product *product = &problem->product;
    kiln_product *inner = &problem->inner;
    kiln_step *step = find_term(target, product, product->input, inner);
    if (step && (kiln_product_reads_bytes(product) || kiln_product_can_be_inner(inner)) &&
        inner->output->view.dtype == inner->input->view.dtype &&
        inner->filters == product->channels && inner->rows == product->rows &&
        !kiln_product_has_window(product) && kiln_product_has_constant_weights(product) &&
        product->filters <= MAX_CHAINED_COLUMNS) {
        problem->inner_step = step;
    }
}

bool kiln_hopper_problem_of(const kiln_cuda_target *target, const kiln_step *step,
                            kiln_hopper_problem *out) {
    if (target->family < KILN_CUDA_WGMMA) return false;
    *out = (kiln_hopper_problem){.cells = KILN_NO_CELLS};
    kiln_product *product = &out->product;
    if (!kiln_quantised_product_of(step, product)) return false;
    if (product->is_transposed_convolution) {
        if (!kiln_regard_as_cells(product, &out->cells)) return false;
    } else if (product->window_rank && product->channels % elements_in_16_bytes(product->input)) {
        regard_as_bands(product);
    }
    if (!fits_tma(target, product)) return false;
    find_shortcut(target, out);
    find_inner(target, out);
    return true;
}

/* Beside its depth, a step costs about as much as 24 channels for its loads, or 4 with patches. */
static int choose_depth(const kiln_hopper_layout *layout) {
    int best = 0;
    int64_t best_cost = INT64_MAX;
    for (int depth = 128 / layout->input_size; depth * layout->input_size >= 32; depth /= 2) {
        int64_t cost = 0;
        for (int i = 0; i < layout->term_count; i++) {
            const kiln_hopper_term *term = &layout->terms[i];
            cost += term->product.taps * kiln_ceil_div(term->width, depth) *
                    (depth * layout->input_size / 2 + (layout->uses_patches ? 4 : 24));
        }
        if (cost < best_cost) {
            best = depth;
            best_cost = cost;
        }
    }
    return best;
}

static void lay_out_terms(const kiln_hopper_problem *problem, kiln_hopper_layout *out) {
    for (int i = 0; i < out->term_count; i++) {
        kiln_hopper_term *term = &out->terms[i];
        bool is_shortcut = out->term_count > 1 && i == !out->requantises;
        term->product = is_shortcut       ? problem->shortcut
                        : out->is_chained ? problem->inner
                                          : problem->product;
        term->cells = problem->cells;
        term->width = kiln_tile_channels(&term->product, out->tile.columns);
    }
    out->depth = choose_depth(out);
    for (int i = 0; i < out->term_count; i++) {
        kiln_hopper_term *term = &out->terms[i];
        term->steps_per_tap = kiln_ceil_div(term->width, out->depth);
        out->steps += (out->uses_patches ? 1 : term->product.taps) * term->steps_per_tap;
    }
}

bool kiln_hopper_can_stage(const kiln_hopper_problem *problem) {
    const kiln_product *product = &problem->product;
    kiln_dtype result = product->output->view.dtype;
    bool suits_input = kiln_product_reads_bytes(product)
                           ? result != KILN_F32 && kiln_slot_is_constant(product->weights)
                           : result == product->input->view.dtype;
    return suits_input && product->filters % elements_in_16_bytes(product->output) == 0 &&
           kiln_cuda_alignment(product->output) == 16 &&
           (!product->is_transposed_convolution || product->axes[KILN_AXIS_X].output % 16 == 0);
}

static bool lay_out_results(const kiln_hopper_problem *problem, kiln_variant variant,
                            kiln_hopper_layout *out) {
    const kiln_hopper_tile *tile = &out->tile;
    out->epilogue =
        (kiln_epilogue){.product = &problem->product, .output = problem->product.output};
    if (out->requantises && (out->split > 1 || variant.flags & KILN_HOPPER_DIRECT)) return false;
    if (out->term_count > 1 && !out->requantises) {
        out->epilogue.absorbed = kiln_epilogue_find_addend(&problem->product);
    }
    out->box_columns = 128 / out->result_size;
    while (out->part_columns % out->box_columns) out->box_columns /= 2;
    if (out->split > 1) {
        out->result_bytes = out->rows * tile->columns * 4;
        return tile->teams == 1 && tile->slabs == 1 && out->pair == 1 &&
               tile->columns / 8 % out->split == 0 && out->steps >= out->split;
    }
    if (variant.flags & KILN_HOPPER_DIRECT) return true;
    out->is_staged = true;
    out->epilogue.residual = kiln_epilogue_find_residual(&out->epilogue);
    out->result_bytes = tile->teams * out->rows * out->parts * out->part_columns * out->result_size;
    if (out->result_size == 1 && kiln_epilogue_run_width(&out->epilogue, 4) < 4) return false;
    return kiln_hopper_can_stage(problem) && out->box_columns * out->result_size >= 32;
}

static bool lay_out_patches(const kiln_product *product, kiln_variant variant,
                            kiln_hopper_layout *out) {
    out->padded_rows = product->images * 64;
    for (int i = 0; i < 2; i++) {
        const kiln_product_axis *axis = &product->axes[KILN_AXIS_Y + i];
        if (axis->stride != 1) return false;
        out->patch[i] = (int)(8 + (axis->kernel - 1) * axis->dilation);
        out->squares[i] = kiln_ceil_div(axis->output, 8);
        out->padded_rows *= out->squares[i];
    }
    return out->pair == 1 && out->term_count == 1 && variant.split == 1 && product->taps > 1 &&
           product->taps <= MAX_RESIDENT_TAPS && !product->is_transposed_convolution &&
           out->padded_rows < 1 << 30;
}

static int stage_bytes_of(const kiln_hopper_layout *l) {
    size_t line = (size_t)l->input_size * l->depth;
    if (l->uses_patches)
        return l->rows / 64 * (int)kiln_round_up(line * l->patch[0] * l->patch[1], 1024);
    return (int)kiln_round_up((l->rows + l->tile.columns) * line, 1024);
}

/* Each quarter of a multiprocessor has 512 registers for each lane. */
static int most_blocks(const kiln_hopper_layout *l) {
    const kiln_hopper_tile *tile = &l->tile;
    int warps = 4 * tile->warpgroups * tile->teams + 2;
    int registers = tile->slabs * tile->columns / 2 + SPARE_REGISTERS;
    /* Sixteen warps fit only with fewer. */
    if (warps > 16) registers -= 8;
    if (l->is_chained) {
        registers = tile->columns * l->input_size / 8 +
                    (int)kiln_max(registers, l->part_columns / 2 + SPARE_REGISTERS);
    }
    return (int)kiln_min(512 / registers * 4 / warps, tile->warpgroups * tile->teams > 1 ? 2 : 3);
}

static bool lay_out_stages(const kiln_cuda_target *target, int blocks, kiln_hopper_layout *out) {
    int cluster = out->split * out->pair;
    int64_t places = (int64_t)target->multiprocessors * blocks / cluster;
    int64_t fixed_bytes = out->result_bytes + BARRIER_BYTES;
    if (out->is_chained)
        fixed_bytes +=
            (int64_t)out->input_size * out->parts * out->part_columns * out->tile.columns;
    if (out->uses_patches) {
        places = kiln_max(places / out->column_tiles, 1) * out->column_tiles;
        fixed_bytes += out->steps * out->terms[0].product.taps * out->tile.columns *
                       out->input_size * out->depth;
    }
    int64_t clusters = out->split > 1 ? out->tiles : kiln_min(out->tiles, kiln_max(places, 1));
    out->grid = clusters * cluster;
    int64_t steps = kiln_ceil_div(out->steps, out->split) * kiln_ceil_div(out->tiles, clusters);
    int64_t budget = kiln_min(target->shared_per_multiprocessor / blocks - RESERVED_BYTES,
                              target->shared_per_block);
    assert(stage_bytes_of(out) > 0);
    int64_t room = (budget - fixed_bytes) / stage_bytes_of(out);
    if (room < kiln_min(steps, out->steps > 2 && !out->uses_patches ? 3 : 2)) return false;
    out->stages = (int)kiln_min(kiln_min(room, steps), MAX_STAGES);
    out->shared_bytes = out->stages * stage_bytes_of(out) + (int)fixed_bytes;
    return out->grid < 1 << 26;
}

/* One tile has all the inner layer's filters, and multiplies them by the last one's in parts. */
static bool lay_out_chain(const kiln_hopper_problem *problem, kiln_hopper_layout *out) {
    int64_t filters = problem->product.filters;
    out->column_tiles = 1;
    out->parts = (int)kiln_ceil_div(filters, MAX_PART_COLUMNS);
    out->part_columns = (int)kiln_ceil_div(filters, 16L * out->parts) * 16;
    return problem->inner_step && problem->inner.filters == out->tile.columns &&
           out->tile.columns % 32 == 0 && out->tile.slabs == 1 &&
           out->term_count * out->split * out->pair == 1;
}

bool kiln_hopper_lay_out(const kiln_cuda_target *target, const kiln_hopper_problem *problem,
                         kiln_variant variant, kiln_hopper_layout *out) {
    bool folds = variant.flags & KILN_HOPPER_FOLD;
    if (variant.tile >= kiln_hopper_tile_count || variant.split < 1 || variant.split > 8 ||
        (folds && !problem->shortcut_step)) {
        return false;
    }
    const kiln_hopper_tile *tile = &kiln_hopper_tiles[variant.tile];
    *out = (kiln_hopper_layout){
        .tile = *tile,
        .term_count = folds ? 2 : 1,
        .rows = 64 * tile->warpgroups * tile->slabs,
        .split = variant.split,
        .pair = variant.flags & KILN_HOPPER_PAIR ? 2 : 1,
        .input_size = (int)kiln_dtype_size(problem->product.input->view.dtype),
        .result_size = (int)kiln_dtype_size(problem->product.output->view.dtype),
        .parts = 1,
        .part_columns = tile->columns,
        .is_chained = variant.flags & KILN_HOPPER_CHAIN,
        .uses_patches = variant.flags & KILN_HOPPER_PATCHES,
        .padded_rows = problem->product.rows,
        .column_tiles = kiln_ceil_div(problem->product.filters, tile->columns),
    };
    out->requantises = out->input_size == 1 && (folds || out->is_chained);
    if (out->is_chained && !lay_out_chain(problem, out)) return false;
    out->most_blocks = most_blocks(out);
    if (variant.blocks < 1 || variant.blocks > out->most_blocks) return false;
    const kiln_product *first = out->is_chained ? &problem->inner : &problem->product;
    if (out->uses_patches && !lay_out_patches(first, variant, out)) return false;
    out->tiles = kiln_ceil_div(out->padded_rows, (int64_t)out->rows * out->pair) *
                 out->column_tiles * kiln_cell_pixels(&problem->cells);
    if (out->tiles > 1 << 30) return false;
    lay_out_terms(problem, out);
    return lay_out_results(problem, variant, out) && lay_out_stages(target, variant.blocks, out);
}
