/* Chooses and launches a network's first convolution, with its neighbours: stem.cuh and
 * stem_lines.cuh. */
#include "base/integer.h"
#include "cuda/matrix/epilogue.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/picture.h"
#include "cuda/matrix/source.h"

/* A block's pixels before pooling, and how its warps share them. */
typedef struct tile {
    int height, width, warps, slabs;
    bool uses_wgmma, goes_by_lines;
} tile;

static const tile tiles[] = {
    {15, 17, 8, 1, true},      {15, 17, 4, 1, true},       {7, 17, 8, 1, true},
    {7, 9, 4, 1, true},        {15, 17, 8, 2, false},      {7, 17, 4, 2, false},
    {7, 9, 4, 1, false},       {9, 119, 4, 1, true, true}, {15, 61, 4, 1, true, true},
    {5, 61, 4, 1, true, true}, {3, 61, 4, 1, true, true},
};

enum { MAX_CHANNELS = 4, MAX_FILTERS = 64, MAX_STEPS = 32, MAX_LOADS = 16 };
enum { MAX_LINE_STEPS = 14 };

/* The kernel's `problem`. */
typedef struct problem_arguments {
    uint32_t tiles, filters;
    kiln_cuda_divider tiles_across, tiles_down;
    int32_t input_height, input_width, height, width, pooled_height, pooled_width;
    int32_t pad_y, pad_x, pool_pad_y, pool_pad_x;
} problem_arguments;

typedef struct stem {
    kiln_product product;
    kiln_picture picture;
    kiln_step *convolution; /* If the step is the pool after it. */
    const kiln_slot *output;
    kiln_product_axis pool[2];
    int64_t filter_blocks;
} stem;

typedef struct layout {
    tile tile;
    int64_t pooled[2], tiles_along[2], tiles, pixels, patch[2], shared_bytes, blocks;
    int filters; /* Of one block. */
    int64_t steps;
} layout;

typedef struct stem_weights {
    const uint16_t *source;
    int64_t filters, taps, width, channels, block_filters, steps;
} stem_weights;

/* As [block][step][8 filters][channel pair][filter][tap of the step][channel of the pair]: the 8x8
 * matrices that ldmatrix and wgmma both read. */
static void order_for_stem(const void *key, void *out) {
    const stem_weights *w = key;
    uint16_t *to = out;
    int64_t steps = w->steps, per_step = w->block_filters * 16;
    int64_t count = kiln_ceil_div(w->filters, w->block_filters) * steps * per_step;
    for (int64_t i = 0; i < count; i++) {
        int64_t filter =
            i / per_step / steps * w->block_filters + i % per_step / 128 * 8 + i / 8 % 8;
        int64_t tap = i / per_step % steps * 4 + i / 2 % 4, channel = i / 64 % 2 * 2 + i % 2;
        bool is_real = filter < w->filters && tap < w->taps && channel < w->channels;
        to[i] = is_real ? w->source[(filter * w->taps + tap) * w->channels + channel] : 0;
    }
}

/* As [block][step][thread][8]: wgmma's left factor, with neighbouring filters in a lane's two rows.
 */
static void order_for_lines(const void *key, void *out) {
    const stem_weights *w = key;
    uint16_t *to = out;
    int64_t line_steps = kiln_ceil_div(w->width, 4), per_step = w->block_filters * 16;
    int64_t count = kiln_ceil_div(w->filters, w->block_filters) * w->steps * per_step;
    for (int64_t i = 0; i < count; i++) {
        int64_t step = i / per_step % w->steps, term = i / 4 % 2 * 8 + i / 8 % 4 * 2 + i % 2;
        int64_t filter =
            i / per_step / w->steps * w->block_filters + i % per_step / 32 * 2 + i / 2 % 2;
        int64_t x = step % line_steps * 4 + term / 4, channel = term % 4;
        int64_t tap = step / line_steps * w->width + x;
        bool is_real = filter < w->filters && x < w->width && channel < w->channels;
        to[i] = is_real ? w->source[(filter * w->taps + tap) * w->channels + channel] : 0;
    }
}

/* Takes max pools whose every window holds a pixel. */
static bool read_pool(const kiln_step *step, stem *out) {
    const kiln_pool_attrs *attrs = step->node->attrs;
    if (attrs->kind != KILN_POOL_MAX) return false;
    for (int i = 0; i < 2; i++) {
        kiln_product_axis *axis = &out->pool[i];
        axis->output = step->outputs[0]->view.shape.dims[i + 1];
        axis->kernel = attrs->kernel.at[i];
        axis->stride = attrs->window.strides.at[i];
        kiln_window_pads(&attrs->window, i, axis->input, axis->kernel, &axis->front, &axis->back);
        if (attrs->window.dilations.at[i] != 1 || axis->kernel > 3 || axis->stride > axis->kernel ||
            axis->front < 0 || axis->front >= axis->kernel ||
            (axis->output - 1) * axis->stride - axis->front >= axis->input) {
            return false;
        }
    }
    return true;
}

static bool read_step(const kiln_cuda_target *target, const kiln_step *step, stem *out) {
    *out = (stem){.output = step->outputs[0]};
    if (step->node->op->id == KILN_OP_POOL) {
        out->convolution = kiln_private_producer(step->inputs[0], KILN_OP_CONV);
    }
    kiln_product *product = &out->product;
    if (!kiln_quantised_product_of(out->convolution ? out->convolution : step, product) ||
        product->window_rank != 2 || product->is_transposed_convolution || product->groups > 1 ||
        product->channels > MAX_CHANNELS || !kiln_product_fits_tensor_cores(product, target) ||
        !kiln_product_has_constant_weights(product) || kiln_product_reads_bytes(product)) {
        return false;
    }
    /* Float16 holds a byte's value to a sixteenth of a step while it is pooled. */
    kiln_dtype pooled = kiln_product_writes_bytes(product) ? KILN_F16 : product->output->view.dtype;
    if (pooled != product->input->view.dtype) return false;
    for (int i = 0; i < 2; i++) {
        int64_t size = product->axes[KILN_AXIS_Y + i].output;
        out->pool[i] = (kiln_product_axis){size, size, 1, 1, 1, 0, 0};
    }
    out->filter_blocks = kiln_ceil_div(product->filters, MAX_FILTERS);
    kiln_epilogue epilogue = {.product = product, .output = out->output};
    return product->taps <= 4L * MAX_STEPS && out->filter_blocks < 1024 && out->output->size &&
           kiln_epilogue_run_width(&epilogue, 8) == 8 &&
           (!out->convolution || read_pool(step, out)) &&
           kiln_picture_of(product->input, true, &out->picture);
}

static bool lay_out_lines(const kiln_cuda_target *target, const stem *s, layout *out) {
    const kiln_product_axis *x = &s->product.axes[KILN_AXIS_X];
    int64_t line_steps = kiln_ceil_div(x->kernel, 4);
    out->filters = MAX_FILTERS;
    out->steps = s->product.axes[KILN_AXIS_Y].kernel * line_steps;
    /* A thread keeps to its columns. The last line's matrix needs room as if it were dense, since
     * compute-sanitizer takes it to be. */
    out->patch[1] = out->tile.width < 64 ? 128 : 256;
    out->shared_bytes = ((out->patch[0] + 1) * out->patch[1] + 8) * 8;
    int64_t most_blocks = out->tile.width < 64 ? 4 : 3; /* For their registers. */
    out->blocks =
        kiln_min(target->shared_per_multiprocessor / (out->shared_bytes + 1024), most_blocks);
    for (int i = 0; i < 2; i++) {
        if (s->pool[i].kernel != 3 || s->pool[i].stride != 2) return false;
    }
    return x->stride == 2 && x->dilation == 1 && line_steps <= 2 && out->steps <= MAX_LINE_STEPS &&
           out->tiles <= INT32_MAX;
}

static bool lay_out_squares(const kiln_cuda_target *target, const stem *s, layout *out) {
    const tile *t = &out->tile;
    int64_t patch = out->patch[0] * out->patch[1];
    out->filters = (int)kiln_ceil_div(s->product.filters, s->filter_blocks * 16) * 16;
    out->steps = kiln_ceil_div(s->product.taps, 4);
    out->shared_bytes = (out->steps * 32 + 4) * out->filters +
                        kiln_ceil_div(out->pixels, 16) * 16 * (2 * out->filters + 16) +
                        kiln_ceil_div(patch, 2) * 16;
    int64_t loads = kiln_ceil_div(patch, 32L * t->warps);
    int64_t registers = 16 + t->slabs * out->filters / 2 + loads * s->product.channels +
                        (t->uses_wgmma ? 48 : 24 + t->slabs * (8L + out->filters / 3));
    out->blocks = kiln_min(target->shared_per_multiprocessor / (out->shared_bytes + 1024),
                           kiln_max(2048 / t->warps / kiln_max(registers, 128), 1));
    return loads <= MAX_LOADS;
}

static bool lay_out(const kiln_cuda_target *target, const stem *s, kiln_variant variant,
                    layout *out) {
    if (variant.tile >= KILN_COUNT_OF(tiles)) return false;
    const tile *t = &tiles[variant.tile];
    if (t->uses_wgmma && target->family < KILN_CUDA_WGMMA) return false;
    *out = (layout){.tile = *t, .tiles = s->product.images, .pixels = 1};
    for (int i = 0; i < 2; i++) {
        const kiln_product_axis *pool = &s->pool[i], *axis = &s->product.axes[KILN_AXIS_Y + i];
        int64_t size = i ? t->width : t->height;
        /* The odd sizes suit overlapping windows; others get the powers of two beside them. */
        if (pool->kernel < 3) size += i ? -1 : 1;
        out->pooled[i] = (size - pool->kernel) / pool->stride + 1;
        size = (out->pooled[i] - 1) * pool->stride + pool->kernel;
        out->tiles_along[i] = kiln_ceil_div(pool->output, out->pooled[i]);
        out->tiles *= out->tiles_along[i];
        out->pixels *= size;
        out->patch[i] =
            kiln_min((size - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1, 1 << 16);
    }
    return (t->goes_by_lines ? lay_out_lines(target, s, out) : lay_out_squares(target, s, out)) &&
           out->shared_bytes <= target->shared_per_block && out->blocks;
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    stem s;
    if (!read_step(target, step, &s)) return;
    for (size_t i = 0; i < KILN_COUNT_OF(tiles); i++) {
        kiln_variant variant = {.tile = (uint8_t)i};
        layout l;
        if (!lay_out(target, &s, variant, &l)) continue;
        double waves = (double)kiln_ceil_div(l.tiles, target->multiprocessors);
        double rate = l.tile.goes_by_lines ? 0.45 : l.tile.uses_wgmma ? 1 : 1.5;
        kiln_shortlist_offer(out, variant, waves * ((double)l.pixels * rate + 40));
    }
}

static const char *entry_of(const layout *l) {
    return l->tile.goes_by_lines ? "stem_lines" : "stem";
}

static void write_source(const stem *s, const layout *l, const kiln_epilogue *epilogue,
                         kiln_cuda_recipe *recipe) {
    kiln_text *out = &recipe->source;
    KILN_DEFINE(
        out, {"WARPS", l->tile.warps}, {"SLABS", l->tile.slabs}, {"USES_WGMMA", l->tile.uses_wgmma},
        {"BLOCKS_PER_MULTIPROCESSOR", l->blocks}, {"CHANNELS", s->product.channels},
        {"FILTERS", l->filters}, {"PATCH_HEIGHT", l->patch[0]}, {"PATCH_WIDTH", l->patch[1]},
        {"MOST_LOADS", MAX_LOADS}, {"POOLED_HEIGHT", l->pooled[0]}, {"POOLED_WIDTH", l->pooled[1]},
        {"POOL_HEIGHT", s->pool[0].kernel}, {"POOL_WIDTH", s->pool[1].kernel},
        {"POOL_STRIDE_Y", s->pool[0].stride}, {"POOL_STRIDE_X", s->pool[1].stride});
    kiln_define_window(out, &s->product);
    kiln_define_element(out, s->product.input->view.dtype);
    kiln_epilogue_write(epilogue, recipe);
    kiln_picture_write(&s->picture, out);
    if (l->tile.uses_wgmma) {
        kiln_define_wgmma(out, l->tile.goes_by_lines ? (l->tile.width + 7) / 8 * 8 : l->filters,
                          KILN_WGMMA_FROM_REGISTERS);
    }
    kiln_text_printf(out, "#include \"matrix/%s.cuh\"\n", entry_of(l));
}

static void pass_problem(const stem *s, const layout *l, kiln_cuda_recipe *recipe) {
    const kiln_product_axis *y = &s->product.axes[KILN_AXIS_Y], *x = &s->product.axes[KILN_AXIS_X];
    KILN_CUDA_PASS(
        recipe, problem_arguments, .tiles = (uint32_t)l->tiles,
        .filters = (uint32_t)s->product.filters,
        .tiles_across = kiln_cuda_divider_of(l->tiles_along[1]),
        .tiles_down = kiln_cuda_divider_of(l->tiles_along[0]), .input_height = (int32_t)y->input,
        .input_width = (int32_t)x->input, .height = (int32_t)y->output, .width = (int32_t)x->output,
        .pooled_height = (int32_t)s->pool[0].output, .pooled_width = (int32_t)s->pool[1].output,
        .pad_y = (int32_t)y->front, .pad_x = (int32_t)x->front,
        .pool_pad_y = (int32_t)s->pool[0].front, .pool_pad_x = (int32_t)s->pool[1].front);
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    stem s;
    layout l;
    if (!read_step(target, step, &s) || !lay_out(target, &s, variant, &l)) return false;
    const kiln_product *product = &s.product;
    kiln_epilogue epilogue = {.product = product, .output = s.output};
    write_source(&s, &l, &epilogue, recipe);
    int64_t places = kiln_max(target->multiprocessors * l.blocks / s.filter_blocks, 1);
    kiln_cuda_geometry geometry = {
        .grid = {(uint32_t)(l.tile.goes_by_lines ? l.tiles : kiln_min(l.tiles, places)),
                 (uint32_t)s.filter_blocks},
        .block = {32 * (uint32_t)l.tile.warps},
        .shared_bytes = (uint32_t)l.shared_bytes,
    };
    kiln_cuda_add_launch(recipe, entry_of(&l), &geometry);

    stem_weights key = {product->weights->view.data,
                        product->filters,
                        product->taps,
                        product->axes[KILN_AXIS_X].kernel,
                        product->channels,
                        l.filters,
                        l.steps};
    size_t size = (size_t)(s.filter_blocks * l.steps * l.filters * 32);
    kiln_cuda_pass_address(
        recipe, kiln_cuda_derive(recipe, l.tile.goes_by_lines ? order_for_lines : order_for_stem,
                                 &key, sizeof key, size));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(product->bias));
    pass_problem(&s, &l, recipe);
    kiln_picture_pass(&s.picture, recipe);
    kiln_epilogue_pass(&epilogue, recipe);
    if (s.convolution) kiln_cuda_merge(recipe, s.convolution);
    return true;
}

const kiln_matrix_family kiln_stem_family = {list, describe, 4};
