/* Chooses and launches depthwise convolutions and pools: depthwise.cuh. */
#include <math.h>

#include "base/integer.h"
#include "cuda/matrix/epilogue.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/source.h"

/* One thread's pixels and channels. */
typedef struct tile {
    int height, width, run;
} tile;

static const tile tiles[] = {{1, 1, 4}, {1, 2, 4}, {2, 2, 4}, {4, 2, 4}, {4, 4, 4},
                             {7, 2, 4}, {4, 4, 2}, {1, 1, 8}, {2, 2, 8}};

enum { THREADS = 128, MAX_TAPS = 121, MAX_LINE_REGISTERS = 64 };

/* The kernel's `problem`. */
typedef struct problem_arguments {
    uint32_t threads, runs_backwards;
    kiln_cuda_divider tiles_across, tiles_down;
    int32_t input_height, input_width, output_height, output_width, pad_y, pad_x, back_y, back_x;
} problem_arguments;

typedef struct layout {
    tile tile;
    int64_t patch_height, patch_width, tiles_down, tiles_across, threads;
} layout;

typedef struct depthwise_weights {
    const void *source;
    int64_t dtype, channels, taps;
} depthwise_weights;

static void order_by_tap(const void *key, void *out) {
    const depthwise_weights *w = key;
    float *to = out;
    for (int64_t tap = 0; tap < w->taps; tap++) {
        for (int64_t channel = 0; channel < w->channels; channel++) {
            *to++ =
                (float)kiln_load_float((kiln_dtype)w->dtype, w->source, channel * w->taps + tap);
        }
    }
}

static bool read_step(const kiln_step *step, kiln_product *out) {
    if (kiln_product_of_pool(step, out)) {
        return out->window_rank < 3 && out->taps <= MAX_TAPS &&
               out->axes[KILN_AXIS_Y].dilation == 1 && out->axes[KILN_AXIS_X].dilation == 1;
    }
    return kiln_product_of(step, out) && kiln_product_is_depthwise(out) && out->window_rank < 3 &&
           out->taps <= MAX_TAPS && kiln_product_has_constant_weights(out);
}

static int64_t patch_size(const kiln_product_axis *axis, int outputs) {
    return (outputs - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

static bool lay_out(const kiln_product *product, kiln_variant variant, layout *out) {
    if (variant.tile >= KILN_COUNT_OF(tiles)) return false;
    const kiln_product_axis *y = &product->axes[KILN_AXIS_Y], *x = &product->axes[KILN_AXIS_X];
    tile t = tiles[variant.tile];
    if (t.run > 4 && product->weights) return false;
    kiln_epilogue epilogue = {.product = product, .output = product->output};
    t.run = kiln_run_width(product->input, product->step->node->inputs[0], product->filters,
                           kiln_epilogue_run_width(&epilogue, t.run));
    *out = (layout){
        .tile = t,
        .patch_height = patch_size(y, t.height),
        .patch_width = patch_size(x, t.width),
        .tiles_down = kiln_ceil_div(y->output, t.height),
        .tiles_across = kiln_ceil_div(x->output, t.width),
    };
    out->threads = product->images * out->tiles_down * out->tiles_across * product->filters / t.run;
    /* Only the cells that a tap reaches take registers, but the loops are unrolled over all. */
    int64_t cells = kiln_min(out->patch_width, x->kernel * t.width);
    return out->threads <= INT32_MAX && cells * t.run <= MAX_LINE_REGISTERS &&
           out->patch_height <= 128 && out->patch_width <= 128 &&
           out->patch_height * out->patch_width <= (t.height * t.width > 1 ? 400 : 8192) &&
           (out->patch_height + 1) * (x->input + out->patch_width) * product->input_pitch <=
               INT32_MAX;
}

/* Instructions issued, and the latency of one thread's. */
static double estimate(const kiln_cuda_target *target, const kiln_product *product,
                       const layout *l) {
    const tile *t = &l->tile;
    double cells = (double)(l->patch_height * l->patch_width), taps = (double)product->taps;
    if (!product->weights) taps = 2 * sqrt(taps);
    double work = 60 + cells * (t->run + 8) + taps * 4 + t->height * t->width * t->run * (taps + 5);
    return work * ((double)l->threads / 128 / target->multiprocessors + 4);
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    kiln_product product;
    if (!read_step(step, &product)) return;
    for (size_t i = 0; i < KILN_COUNT_OF(tiles); i++) {
        kiln_variant variant = {.tile = (uint8_t)i};
        layout l;
        if (lay_out(&product, variant, &l)) {
            kiln_shortlist_offer(out, variant, estimate(target, &product, &l));
        }
    }
}

static void pass_problem(const kiln_product *product, const layout *l, kiln_cuda_recipe *recipe) {
    const kiln_product_axis *y = &product->axes[KILN_AXIS_Y], *x = &product->axes[KILN_AXIS_X];
    KILN_CUDA_PASS(recipe, problem_arguments, .threads = (uint32_t)l->threads,
                   .runs_backwards = kiln_product_runs_backwards(product),
                   .tiles_across = kiln_cuda_divider_of(l->tiles_across),
                   .tiles_down = kiln_cuda_divider_of(l->tiles_down),
                   .input_height = (int32_t)y->input, .input_width = (int32_t)x->input,
                   .output_height = (int32_t)y->output, .output_width = (int32_t)x->output,
                   .pad_y = (int32_t)y->front, .pad_x = (int32_t)x->front,
                   .back_y = (int32_t)y->back, .back_x = (int32_t)x->back);
}

static kiln_cuda_buffer weights_by_tap(const kiln_product *product, kiln_cuda_recipe *recipe) {
    if (!product->weights) return kiln_cuda_slot(NULL);
    depthwise_weights key = {product->weights->view.data, product->weights->view.dtype,
                             product->filters, product->taps};
    size_t size = (size_t)(product->filters * product->taps) * sizeof(float);
    return kiln_cuda_derive(recipe, order_by_tap, &key, sizeof key, size);
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    (void)target;
    kiln_product product;
    layout l;
    if (!read_step(step, &product) || !lay_out(&product, variant, &l)) return false;
    kiln_epilogue epilogue = {.product = &product, .output = product.output};
    const char *entry = product.weights ? "depthwise" : "tiled_pool";
    kiln_text *out = &recipe->source;
    KILN_DEFINE(out, {"THREADS", THREADS}, {"TILE_HEIGHT", l.tile.height},
                {"TILE_WIDTH", l.tile.width}, {"RUN", l.tile.run}, {"CHANNELS", product.filters},
                {"INPUT_PITCH", product.input_pitch},
                {"POOLING",
                 product.weights ? -1 : (int)((const kiln_pool_attrs *)step->node->attrs)->kind});
    kiln_text_printf(out, "#define ENTRY %s\n", entry);
    kiln_define_window(out, &product);
    kiln_define_type(out, "input_type", product.input->view.dtype);
    kiln_epilogue_write(&epilogue, recipe);
    kiln_text_puts(out, "#include \"matrix/depthwise.cuh\"\n");
    kiln_cuda_geometry geometry = {.grid = {(uint32_t)kiln_ceil_div(l.threads, THREADS)},
                                   .block = {THREADS}};
    kiln_cuda_add_launch(recipe, entry, &geometry);

    kiln_cuda_pass_address(recipe, kiln_cuda_slot(product.input));
    kiln_cuda_pass_address(recipe, weights_by_tap(&product, recipe));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(product.bias));
    pass_problem(&product, &l, recipe);
    kiln_epilogue_pass(&epilogue, recipe);
    return true;
}

const kiln_matrix_family kiln_depthwise_family = {list, describe, 4};
