/* Chooses and launches a depthwise convolution with its 1x1 neighbours: bottleneck.cuh. */
#include <string.h>

#include "base/integer.h"
#include "cuda/matrix/epilogue.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/source.h"
#include "cuda/scalar.h"

/* The most pixels down and across. A tile is then evened out over the picture. */
static const int tile_limits[][2] = {{14, 14}, {8, 14}, {8, 7}, {4, 14}, {16, 7}};

enum { CHUNK = 32, HIDDEN_PIXEL = CHUNK + 8, STAGES = 3 }; /* As in the kernel. */
enum { MAX_STRIP_WIDTH = 7, MAX_WARPS = 8, MAX_INPUTS = 256, MAX_KERNEL = 5, MAX_SUMS = 96 };

/* The kernel's `problem`. */
typedef struct problem_arguments {
    uint32_t runs_backwards;
    kiln_cuda_divider tiles_across, tiles_down;
    int32_t input_height, input_width, output_height, output_width, pad_y, pad_x;
    int64_t input_pitch;
} problem_arguments;

/* The step of an absent neighbour is NULL. */
typedef struct bottleneck {
    kiln_product expansion, filter, projection;
    kiln_step *merged[2];
} bottleneck;

typedef struct layout {
    int64_t tile[2], strip[2], tiles_along[2];
    int64_t warps, tiles, patch, shared_bytes, blocks;
} layout;

/* The graph's constants, NULL where absent. */
typedef struct packing {
    const kiln_value *expansion, *expansion_bias, *taps, *bias, *projection;
    int64_t inputs, hidden, outputs, tap_count;
} packing;

static int64_t padded(int64_t channels) {
    return kiln_ceil_div(channels, 16) * 16;
}

static int64_t stage_bytes(const packing *p) {
    return (p->tap_count + 1) * CHUNK * 4 +
           (p->expansion ? CHUNK * (4 + 2 * (padded(p->inputs) + 8)) : 0) +
           (p->projection ? padded(p->outputs) * HIDDEN_PIXEL * 2 : 0);
}

static int64_t pass_count(const packing *p) {
    return kiln_ceil_div(p->hidden, CHUNK) + (p->projection != NULL);
}

/* Element `offset` of each of a chunk's channels, as floats. Returns the end. */
static char *pack_floats(const packing *p, const kiln_value *from, int64_t first, int64_t stride,
                         int64_t offset, char *out) {
    float values[CHUNK] = {0};
    for (int64_t i = 0; from && i < CHUNK && first + i < p->hidden; i++) {
        values[i] = (float)kiln_load_float(from->type.dtype, from->weight->data,
                                           (first + i) * stride + offset);
    }
    memcpy(out, values, sizeof values);
    return out + sizeof values;
}

static void copy_lines(const kiln_value *from, int64_t start, int64_t lines, int64_t length,
                       int64_t from_pitch, int64_t to_pitch, char *out) {
    for (int64_t i = 0; i < lines; i++) {
        memcpy(out + 2 * i * to_pitch,
               (const char *)from->weight->data + 2 * (start + i * from_pitch), 2 * (size_t)length);
    }
}

static void pack_stages(const void *key, void *stages) {
    const packing *p = key;
    memset(stages, 0, (size_t)(pass_count(p) * stage_bytes(p)));
    for (int64_t pass = 0; pass < pass_count(p); pass++) {
        char *out = (char *)stages + pass * stage_bytes(p);
        int64_t first = pass * CHUNK;
        for (int64_t tap = 0; tap < p->tap_count; tap++) {
            out = pack_floats(p, p->taps, first, p->tap_count, tap, out);
        }
        out = pack_floats(p, p->bias, first, 1, 0, out);
        if (p->expansion) {
            int64_t pitch = padded(p->inputs) + 8;
            out = pack_floats(p, p->expansion_bias, first, 1, 0, out);
            copy_lines(p->expansion, first * p->inputs, kiln_min(CHUNK, p->hidden - first),
                       p->inputs, p->inputs, pitch, out);
            out += pitch * CHUNK * 2;
        }
        if (p->projection && pass) {
            first -= CHUNK;
            copy_lines(p->projection, first, p->outputs, kiln_min(CHUNK, p->hidden - first),
                       p->hidden, HIDDEN_PIXEL, out);
        }
    }
}

static const kiln_value *constant_of(const kiln_slot *slot) {
    return slot ? slot->constant : NULL;
}

static packing packing_of(const bottleneck *b) {
    return (packing){constant_of(b->expansion.weights),
                     constant_of(b->expansion.bias),
                     constant_of(b->filter.weights),
                     constant_of(b->filter.bias),
                     constant_of(b->projection.weights),
                     b->expansion.channels,
                     b->filter.filters,
                     b->projection.step ? b->projection.filters : 8,
                     b->filter.taps};
}

static bool read_convolution(const kiln_cuda_target *target, const kiln_step *step,
                             kiln_product *out) {
    return step && step->node->op->id == KILN_OP_CONV && kiln_product_of(step, out) &&
           out->window_rank == 2 && kiln_product_fits_tensor_cores(out, target) &&
           kiln_product_has_constant_weights(out) && out->filters % 8 == 0 &&
           kiln_cuda_alignment(out->input) == 16 && out->input_pitch % 8 == 0;
}

static bool is_pointwise(const kiln_product *product) {
    return product->groups == 1 && !kiln_product_has_window(product);
}

static bool is_filter(const kiln_product *product) {
    for (int i = KILN_AXIS_Y; i <= KILN_AXIS_X; i++) {
        const kiln_product_axis *axis = &product->axes[i];
        if (axis->kernel > MAX_KERNEL || axis->stride > 2 || axis->dilation != 1) return false;
    }
    return kiln_product_is_depthwise(product);
}

static const kiln_product *last_of(const bottleneck *b) {
    return b->projection.step ? &b->projection : &b->filter;
}

static bool read_step(const kiln_cuda_target *target, const kiln_step *step, bottleneck *out) {
    *out = (bottleneck){0};
    kiln_product product;
    if (!read_convolution(target, step, &product)) return false;
    if (is_pointwise(&product)) {
        out->projection = product;
        out->merged[0] = kiln_private_producer(product.input, KILN_OP_CONV);
        if (!read_convolution(target, out->merged[0], &product) ||
            !kiln_product_can_be_inner(&product))
            return false;
    }
    if (!is_filter(&product)) return false;
    out->filter = product;
    kiln_step *before = kiln_private_producer(product.input, KILN_OP_CONV);
    if (read_convolution(target, before, &product) && is_pointwise(&product) &&
        kiln_product_can_be_inner(&product) && product.channels <= MAX_INPUTS &&
        product.channels % 8 == 0) {
        out->expansion = product;
        out->merged[1] = before;
    }
    kiln_epilogue epilogue = {.product = last_of(out), .output = step->outputs[0]};
    return (out->merged[0] || out->merged[1]) && kiln_epilogue_run_width(&epilogue, 2) == 2;
}

static int64_t even_share(int64_t total, int64_t limit) {
    return kiln_ceil_div(total, kiln_ceil_div(total, limit));
}

static bool lay_out(const kiln_cuda_target *target, const bottleneck *b, kiln_variant variant,
                    layout *out) {
    if (variant.tile >= KILN_COUNT_OF(tile_limits)) return false;
    *out = (layout){.tiles = b->filter.images};
    int64_t patch[2], strips = 1;
    for (int i = 0; i < 2; i++) {
        const kiln_product_axis *axis = &b->filter.axes[KILN_AXIS_Y + i];
        int64_t size = even_share(axis->output, tile_limits[variant.tile][i]);
        out->strip[i] = i ? even_share(size, MAX_STRIP_WIDTH) : 2 / axis->stride;
        strips *= kiln_ceil_div(size, out->strip[i]);
        out->tile[i] = kiln_ceil_div(size, out->strip[i]) * out->strip[i];
        out->tiles_along[i] = kiln_ceil_div(axis->output, out->tile[i]);
        out->tiles *= out->tiles_along[i];
        patch[i] = (out->tile[i] - 1) * axis->stride + axis->kernel;
    }
    packing p = packing_of(b);
    int64_t pixels = out->tile[0] * out->tile[1];
    int64_t hidden_line = (patch[1] * HIDDEN_PIXEL + 15) / 32 * 32 + 16;
    out->patch = patch[0] * patch[1];
    out->warps = kiln_max(kiln_ceil_div(strips, 2), 4);
    out->shared_bytes = STAGES * stage_bytes(&p) + 2 * patch[0] * hidden_line +
                        (p.expansion ? 2 * out->patch * (padded(p.inputs) + 8) : 0) +
                        (p.projection ? 2 * pixels * HIDDEN_PIXEL : 0);
    int64_t patch_slabs = p.expansion ? kiln_ceil_div(out->patch, 16 * out->warps) : 0;
    int64_t sums =
        p.projection ? kiln_ceil_div(pixels, 16 * out->warps) * padded(p.outputs) / 2 : 0;
    int64_t registers =
        32 + sums + 3 * patch_slabs + kiln_max(20 * patch_slabs, 50 + 2 * p.tap_count);
    out->blocks = kiln_min(target->shared_per_multiprocessor / (out->shared_bytes + 1024),
                           512 / registers * 4 / out->warps);
    return out->warps <= MAX_WARPS && sums <= MAX_SUMS && out->blocks &&
           out->shared_bytes <= target->shared_per_block;
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    bottleneck b;
    if (!read_step(target, step, &b)) return;
    layout listed[KILN_COUNT_OF(tile_limits)];
    for (size_t i = 0; i < KILN_COUNT_OF(tile_limits); i++) {
        kiln_variant variant = {.tile = (uint8_t)i};
        layout *l = &listed[out->count];
        /* With few tiles, the separate kernels use more of the card. */
        if (!lay_out(target, &b, variant, l) || 5 * l->tiles < target->multiprocessors) continue;
        const layout *same = listed;
        while (memcmp(same, l, sizeof *l) != 0) same++;
        if (same != l) continue;
        double waves = (double)kiln_ceil_div(l->tiles, target->multiprocessors);
        double work = (double)(l->patch + 3 * l->tile[0] * l->tile[1] + 50);
        kiln_shortlist_offer(out, variant,
                             waves * work * (1 + 6.0 / (double)(l->blocks * l->warps)));
    }
}

static void write_source(const bottleneck *b, const layout *l, const kiln_epilogue *epilogue,
                         kiln_cuda_recipe *recipe) {
    kiln_text *out = &recipe->source;
    packing p = packing_of(b);
    kiln_dtype dtype = b->filter.input->view.dtype;
    KILN_DEFINE(out, {"WARPS", l->warps}, {"BLOCKS_PER_MULTIPROCESSOR", l->blocks},
                {"EXPANDS", p.expansion != NULL}, {"PROJECTS", p.projection != NULL},
                {"INPUTS", p.inputs}, {"HIDDEN", p.hidden}, {"OUTPUTS", p.outputs},
                {"TILE_HEIGHT", l->tile[0]}, {"TILE_WIDTH", l->tile[1]},
                {"STRIP_HEIGHT", l->strip[0]}, {"STRIP_WIDTH", l->strip[1]},
                {"STAGE_BYTES", stage_bytes(&p)}, {"SHARED_BYTES", l->shared_bytes});
    kiln_define_window(out, &b->filter);
    kiln_define_element(out, dtype);
    kiln_epilogue_write(epilogue, recipe);
    if (p.expansion) kiln_cuda_write_program(out, "after_expansion", b->expansion.epilogue, &dtype);
    if (p.projection) kiln_cuda_write_program(out, "after_filter", b->filter.epilogue, &dtype);
    kiln_text_puts(out, "#include \"matrix/bottleneck.cuh\"\n");
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    bottleneck b;
    layout l;
    if (!read_step(target, step, &b) || !lay_out(target, &b, variant, &l)) return false;
    kiln_epilogue epilogue = {.product = last_of(&b), .output = step->outputs[0]};
    write_source(&b, &l, &epilogue, recipe);
    kiln_cuda_geometry geometry = {.grid = {(uint32_t)l.tiles},
                                   .block = {32 * (uint32_t)l.warps},
                                   .shared_bytes = (uint32_t)l.shared_bytes};
    kiln_cuda_add_launch(recipe, "bottleneck", &geometry);

    const kiln_product *first = b.expansion.step ? &b.expansion : &b.filter;
    const kiln_product_axis *y = &b.filter.axes[KILN_AXIS_Y], *x = &b.filter.axes[KILN_AXIS_X];
    packing key = packing_of(&b);
    size_t size = (size_t)(pass_count(&key) * stage_bytes(&key));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(first->input));
    kiln_cuda_pass_address(recipe, kiln_cuda_derive(recipe, pack_stages, &key, sizeof key, size));
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(b.projection.bias));
    KILN_CUDA_PASS(recipe, problem_arguments, .runs_backwards = kiln_product_runs_backwards(first),
                   .tiles_across = kiln_cuda_divider_of(l.tiles_along[1]),
                   .tiles_down = kiln_cuda_divider_of(l.tiles_along[0]),
                   .input_height = (int32_t)y->input, .input_width = (int32_t)x->input,
                   .output_height = (int32_t)y->output, .output_width = (int32_t)x->output,
                   .pad_y = (int32_t)y->front, .pad_x = (int32_t)x->front,
                   .input_pitch = first->input_pitch);
    kiln_epilogue_pass(&epilogue, recipe);
    for (int i = 0; i < 2; i++) {
        if (b.merged[i]) kiln_cuda_merge(recipe, b.merged[i]);
    }
    return true;
}

const kiln_matrix_family kiln_bottleneck_family = {list, describe, 3};
