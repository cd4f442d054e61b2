/* Chooses and launches the tiled product: tiled_product.cuh. */
#include <math.h>

#include "base/integer.h"
#include "cuda/matrix/cells.h"
#include "cuda/matrix/epilogue.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/groups.h"
#include "cuda/matrix/source.h"

typedef struct tile {
    int rows, columns, warps_down, warps_across;
    int line_bytes; /* A step's depth. */
    int stages, blocks;
} tile;

static const tile tiles[] = {
    {32, 32, 2, 2, 128, 6, 4},   {64, 16, 4, 1, 64, 3, 4},    {64, 32, 2, 2, 128, 4, 4},
    {64, 64, 2, 2, 64, 3, 4},    {64, 64, 2, 2, 128, 4, 3},   {128, 32, 4, 1, 64, 3, 4},
    {128, 64, 2, 2, 64, 4, 3},   {128, 64, 2, 2, 128, 3, 2},  {128, 128, 2, 4, 64, 3, 1},
    {128, 128, 2, 2, 64, 4, 2},  {128, 128, 2, 2, 128, 3, 2}, {256, 128, 4, 2, 128, 3, 1},
    {128, 128, 2, 4, 128, 4, 1}, {256, 64, 4, 1, 64, 4, 2},   {128, 96, 2, 2, 128, 3, 2},
    {64, 128, 2, 2, 128, 3, 2},
};

enum { MAX_SPLIT = 16, LEAST_GROUP_FILTERS = 16, MOST_JOINED_CHANNELS = 128 };

/* The kernel's `axis` and `problem`. */
typedef struct axis_arguments {
    kiln_cuda_divider output, kernel, stride;
    int32_t input, dilation, front;
} axis_arguments;

typedef struct problem_arguments {
    uint32_t rows, columns, depth;
    kiln_cuda_divider column_tiles, row_tiles, groups, channels;
    uint32_t split, runs_backwards, weights_are_constant;
    int64_t input_pitch, weight_pitch;
    kiln_row_map input_batches, weight_batches;
    axis_arguments axes[KILN_MAX_SPATIAL_RANK];
    kiln_cell_map cells;
} problem_arguments;

/* A step as it is given, and as the kernel computes it. */
typedef struct problem {
    kiln_product given, product;
    kiln_cells cells;
} problem;

typedef struct layout {
    tile tile;
    kiln_dtype element;
    int depth, input_run, weight_run, window_rank, shared_bytes;
    bool is_tracked, copies_alone;
    int64_t columns, row_tiles, column_tiles, tiles, steps;
} layout;

static int threads_of(const tile *t) {
    return 32 * t->warps_down * t->warps_across;
}

/* Operand `index` moves in runs along its last axis, within one group. */
static int run_of(const kiln_product *product, int index, kiln_dtype element) {
    const kiln_slot *slot = product->step->inputs[index];
    int64_t length = slot->view.shape.dims[slot->view.shape.rank - 1];
    if (product->window_rank) length = product->channels * (index ? product->taps : 1);
    return kiln_run_width(slot, product->step->node->inputs[index], length,
                          16 / (int)kiln_dtype_size(element));
}

static const kiln_product_axis *window_axis(const kiln_product *product, const layout *l, int i) {
    return &product->axes[KILN_MAX_SPATIAL_RANK - l->window_rank + i];
}

/* True if the loader of tiled_tracker.cuh can serve. */
static bool can_track(const kiln_product *product, const layout *l) {
    int64_t pixels = product->window_rank ? product->images : product->rows;
    for (int i = 0; i < KILN_MAX_SPATIAL_RANK; i++) {
        const kiln_product_axis *axis = &product->axes[i];
        if (l->window_rank && axis->kernel > 32 / l->window_rank) return false;
        pixels *= axis->input + kiln_max(axis->front, 0) + kiln_max(axis->back, 0);
        if (pixels > INT32_MAX / 2 / product->input_pitch) return false;
    }
    int size = (int)kiln_dtype_size(l->element);
    return !product->is_transposed_convolution && !product->transposes_input &&
           !product->transposes_weights &&
           product->filters * product->weight_pitch < INT32_MAX / 2 && l->input_run * size == 16 &&
           l->weight_run * size == 16 && product->input->view.dtype == l->element &&
           (product->weights->view.dtype == l->element || size == 1);
}

static bool lay_out(const kiln_cuda_target *target, const problem *p, kiln_variant variant,
                    layout *out) {
    const kiln_product *product = &p->product;
    if (variant.tile >= KILN_COUNT_OF(tiles) || !variant.split || variant.split > MAX_SPLIT) {
        return false;
    }
    const tile *t = &tiles[variant.tile];
    bool uses_tensor_cores = kiln_product_fits_tensor_cores(product, target);
    kiln_dtype element = uses_tensor_cores ? product->input->view.dtype : KILN_F32;
    *out = (layout){
        .tile = *t,
        .element = element,
        .depth = t->line_bytes / (int)kiln_dtype_size(element),
        .input_run = run_of(product, 0, element),
        .weight_run = run_of(product, 1, element),
        .window_rank = kiln_product_has_window(product) ? product->window_rank : 0,
        .columns = product->filters / product->groups,
        .row_tiles = kiln_ceil_div(product->rows, t->rows),
    };
    /* Without asynchronous copies, further stages hide nothing. */
    out->copies_alone = target->architecture >= 80;
    if (!out->copies_alone) out->tile.stages = 2;
    out->is_tracked = can_track(product, out);
    /* The other loader needs more registers, and so do 64 float32 sums with their factors. */
    int sums = t->rows * t->columns / threads_of(t);
    if (!out->is_tracked || (!uses_tensor_cores && sums >= 64))
        out->tile.blocks = (int)kiln_min(t->blocks, 2);
    out->column_tiles = kiln_ceil_div(out->columns, t->columns);
    out->tiles = out->row_tiles * out->column_tiles * product->groups * product->batches *
                 kiln_cell_pixels(&p->cells);
    out->steps = kiln_ceil_div(product->taps * product->channels, out->depth);
    out->shared_bytes = out->tile.stages * (t->rows + t->columns) * t->line_bytes;

    int loads = (t->rows / out->input_run + t->columns / out->weight_run) * out->depth;
    /* A transposed input passes through the registers too. */
    int most_loads = out->is_tracked && !out->copies_alone     ? 8
                     : product->transposes_input && sums >= 64 ? 24
                                                               : 32;
    return out->shared_bytes + 16 * (t->rows + 1) <= target->shared_per_block &&
           out->tiles <= INT32_MAX && out->steps < INT32_MAX / MAX_SPLIT &&
           sums <= (uses_tensor_cores && out->copies_alone && out->is_tracked ? 128 : 64) &&
           loads <= most_loads * threads_of(t) &&
           (variant.split == 1 || (sums <= 64 && variant.split <= out->steps));
}

/* In clocks, from the rates of an H100. */
static double estimate(const kiln_cuda_target *target, const layout *l, int split) {
    const tile *t = &l->tile;
    double area = t->rows * t->columns, depth = l->depth;
    double fragments = (t->rows * t->warps_across + t->columns * t->warps_down) * t->line_bytes;
    double math =
        fmax(area * depth /
                 (l->element == KILN_F32 ? 110 : 2400.0 / (double)kiln_dtype_size(l->element)),
             fragments / 128);
    double copies = ((double)t->rows / l->input_run + (double)t->columns / l->weight_run) * depth;
    double step = math + copies / (l->is_tracked ? 12 : 5);
    double waves = (double)kiln_ceil_div(l->tiles * split, target->multiprocessors);
    double steps = (double)kiln_ceil_div(l->steps, split);
    double latency = steps * (l->is_tracked ? 100 : 200) * ceil(waves / t->blocks);
    return waves * (steps * step + area / 8) + latency + (split > 1 ? 2000 + split * area / 16 : 0);
}

/* Joins narrow groups, so that tensor cores get whole blocks and loads whole runs. */
static void join_groups(const kiln_product *given, kiln_product *out) {
    for (int64_t joined = 1; joined <= given->groups; joined++) {
        int64_t channels = joined * given->channels;
        if (channels > MOST_JOINED_CHANNELS) break;
        if (given->groups % joined || channels % 8 ||
            given->filters / given->groups * joined < LEAST_GROUP_FILTERS) {
            continue;
        }
        out->groups /= joined;
        out->channels = channels;
        if (joined > 1) out->weight_pitch = out->taps * channels;
        break;
    }
}

static bool read_step(const kiln_cuda_target *target, const kiln_step *step, problem *out) {
    const kiln_product *given = &out->given;
    if (!kiln_quantised_product_of(step, &out->given)) return false;
    out->product = *given;
    out->cells = KILN_NO_CELLS;
    if (given->is_transposed_convolution && kiln_regard_as_cells(&out->product, &out->cells)) {
        out->product.is_transposed_convolution = false;
    } else if (kiln_product_fits_tensor_cores(given, target) && !kiln_product_reads_bytes(given) &&
               kiln_slot_is_constant(given->weights)) {
        join_groups(given, &out->product);
    }
    return true;
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    problem p;
    if (!read_step(target, step, &p)) return;
    for (size_t i = 0; i < KILN_COUNT_OF(tiles); i++) {
        for (int split = 1; split <= MAX_SPLIT; split *= 2) {
            kiln_variant variant = {.tile = (uint8_t)i, .split = (uint8_t)split};
            layout l;
            if (!lay_out(target, &p, variant, &l)) break;
            if (split > 1 &&
                (l.tiles * split > 3L * target->multiprocessors || l.steps < 3L * split)) {
                break;
            }
            kiln_shortlist_offer(out, variant, estimate(target, &l, split));
        }
    }
}

static void write_source(const problem *p, const kiln_epilogue *epilogue, const layout *l,
                         kiln_cuda_recipe *recipe) {
    const kiln_product *product = epilogue->product;
    const tile *t = &l->tile;
    kiln_text *out = &recipe->source;
    int run = kiln_epilogue_run_width(epilogue, 8);
    while (l->columns % run || t->columns / t->warps_across % (4 * run)) run /= 2;
    KILN_DEFINE(out, {"ROWS", t->rows}, {"COLUMNS", t->columns}, {"DEPTH", l->depth},
                {"WARPS_DOWN", t->warps_down}, {"WARPS_ACROSS", t->warps_across},
                {"STAGES", t->stages}, {"BLOCKS_PER_MULTIPROCESSOR", t->blocks},
                {"USES_TENSOR_CORES", l->element != KILN_F32}, {"WINDOW_RANK", l->window_rank},
                {"SPREADS", kiln_cell_pixels(&p->cells) > 1},
                {"IS_TRANSPOSED_CONVOLUTION", product->is_transposed_convolution},
                {"TRANSPOSES_INPUT", product->transposes_input},
                {"TRANSPOSES_WEIGHTS", product->transposes_weights}, {"INPUT_RUN", l->input_run},
                {"WEIGHT_RUN", l->weight_run}, {"RUN", run}, {"IS_TRACKED", l->is_tracked},
                {"COPIES_ALONE", l->copies_alone},
                {"MAY_SPLIT", t->rows * t->columns <= 64 * threads_of(t)});
    kiln_text_puts(out, "#define KERNEL_SIZES");
    for (int i = 0; l->is_tracked && i < l->window_rank; i++) {
        kiln_text_printf(out, " %d,", (int)window_axis(product, l, i)->kernel);
    }
    kiln_text_puts(out, " 1\n");
    kiln_define_element(out, l->element);
    kiln_define_type(out, "input_type", product->input->view.dtype);
    /* Bytes are only moved, so the weights may pass for the input's type. */
    kiln_define_type(out, "weight_type",
                     kiln_is_byte(l->element) ? l->element : product->weights->view.dtype);
    kiln_epilogue_write(epilogue, recipe);
    kiln_text_puts(out, "#include \"matrix/tiled_product.cuh\"\n");
}

static void pass_problem(const problem *p, const layout *l, int split, kiln_cuda_recipe *recipe) {
    const kiln_product *product = &p->product;
    problem_arguments arguments = {
        .rows = (uint32_t)product->rows,
        .columns = (uint32_t)l->columns,
        .depth = (uint32_t)(product->taps * product->channels),
        .column_tiles = kiln_cuda_divider_of(l->column_tiles),
        .row_tiles = kiln_cuda_divider_of(l->row_tiles),
        .groups = kiln_cuda_divider_of(product->groups),
        .channels = kiln_cuda_divider_of(product->channels),
        .split = (uint32_t)split,
        .runs_backwards = kiln_product_runs_backwards(product),
        .weights_are_constant = kiln_slot_is_constant(product->weights),
        .input_pitch = product->input_pitch,
        .weight_pitch = product->weight_pitch,
        .input_batches = product->input_batches,
        .weight_batches = product->weight_batches,
        .cells = kiln_cell_map_of(product, &p->cells),
    };
    for (int i = 0; i < l->window_rank; i++) {
        const kiln_product_axis *axis = window_axis(product, l, i);
        arguments.axes[i] = (axis_arguments){kiln_cuda_divider_of(axis->output),
                                             kiln_cuda_divider_of(axis->kernel),
                                             kiln_cuda_divider_of(axis->stride),
                                             (int32_t)axis->input,
                                             (int32_t)axis->dilation,
                                             (int32_t)axis->front};
    }
    kiln_cuda_pass_value(recipe, &arguments, sizeof arguments);
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    problem p;
    layout l;
    if (!read_step(target, step, &p) || !lay_out(target, &p, variant, &l)) return false;
    /* Partial sums take memory, and gain nothing once the tiles alone fill the card. */
    int split = l.tiles > 2L * target->multiprocessors ? 1 : variant.split;
    kiln_epilogue epilogue = {.product = &p.product, .output = p.product.output};
    write_source(&p, &epilogue, &l, recipe);
    kiln_cuda_geometry geometry = {.grid = {(uint32_t)l.tiles, (uint32_t)split},
                                   .block = {(uint32_t)threads_of(&l.tile)},
                                   .shared_bytes = (uint32_t)l.shared_bytes};
    kiln_cuda_add_launch(recipe, "tiled_product", &geometry);
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(p.product.input));
    kiln_cuda_pass_address(recipe, p.product.groups == p.given.groups
                                       ? kiln_cell_weights(&p.product, &p.cells, recipe)
                                       : kiln_widened_weights(&p.given, l.columns, recipe));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(p.product.bias));
    kiln_cuda_buffer partials = {0}, arrivals = {0};
    if (split > 1) {
        partials =
            kiln_cuda_scratch(recipe, (size_t)l.tiles * split * l.tile.rows * l.tile.columns * 4);
        arrivals = kiln_cuda_counters(recipe, (size_t)l.tiles);
    }
    kiln_cuda_pass_address(recipe, partials);
    kiln_cuda_pass_address(recipe, arrivals);
    pass_problem(&p, &l, split, recipe);
    kiln_epilogue_pass(&epilogue, recipe);
    return true;
}

const kiln_matrix_family kiln_tiled_family = {list, describe, 8};
