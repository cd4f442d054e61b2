/* Chooses and launches self-attention with its projection: projected_attention.cuh. */
#include "base/integer.h"
#include "cuda/matrix/attention.h"
#include "cuda/matrix/boxes.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/source.h"

enum { PARTS = 3, DEPTH = 64, LINE_BYTES = 2 * DEPTH, MOST_TOKENS = 128, MOST_STAGES = 8 };
enum { IS_PAIRED = 1 }; /* A variant's flags. */

/* The kernel's `projection`. */
typedef struct projection_arguments {
    uint32_t sequences, tiles, steps;
    uint32_t first_filters[PARTS], head_filters;
} projection_arguments;

typedef struct projection {
    kiln_step *step;
    kiln_product product;
    kiln_attention_operand parts[PARTS];
    int64_t sequences, tokens, heads, head_depth;
} projection;

/* The MatMul whose result nothing but the three slices reads. */
static kiln_step *find_projection(const kiln_attention_operand *parts) {
    const kiln_slot *whole = parts[0].buffer.slot;
    for (int i = 0; i < PARTS; i++) {
        if (!parts[i].slice || parts[i].buffer.slot != whole ||
            parts[i].strides.head != parts[0].strides.head)
            return NULL;
    }
    if (whole->use_count != PARTS) return NULL;
    while (!whole->producer && whole->parent && whole->parent->use_count == 1 &&
           whole->parent->size == whole->size) {
        whole = whole->parent;
    }
    kiln_step *step = whole->producer;
    return step && whole->storage == KILN_STORAGE_ARENA && step->node->op->id == KILN_OP_MATMUL
               ? step
               : NULL;
}

static bool is_plain_layer(const kiln_cuda_target *target, const kiln_product *layer) {
    return kiln_product_fits_tensor_cores(layer, target) &&
           kiln_product_has_constant_weights(layer) && !layer->epilogue->length &&
           layer->batches == 1 && !layer->transposes_input && !layer->transposes_weights &&
           layer->input_pitch % 8 == 0 && layer->weight_pitch % 8 == 0 &&
           kiln_cuda_alignment(layer->input) == 16 && kiln_cuda_alignment(layer->weights) == 16 &&
           (!layer->bias || (kiln_cuda_alignment(layer->bias) == 16 &&
                             kiln_shape_count(&layer->bias->view.shape) == layer->filters));
}

static bool read_step(const kiln_cuda_target *target, const kiln_step *step, projection *out) {
    if (target->family < KILN_CUDA_WGMMA || !kiln_attention_fits(target, step)) return false;
    const kiln_shape *shape = &step->inputs[0]->view.shape;
    *out = (projection){.sequences = shape->dims[0],
                        .tokens = shape->dims[1],
                        .heads = shape->dims[2],
                        .head_depth = shape->dims[3]};
    for (int i = 0; i < PARTS; i++) {
        out->parts[i] = kiln_attention_input(step, i);
        if (!kiln_shape_equal(&step->inputs[i]->view.shape, shape)) return false;
    }
    out->step = find_projection(out->parts);
    return out->step && kiln_product_of(out->step, &out->product) &&
           is_plain_layer(target, &out->product) &&
           out->product.filters == out->parts[0].strides.token && out->tokens <= MOST_TOKENS &&
           kiln_attention_is_swizzled(out->head_depth) && out->sequences * out->heads < 1 << 30;
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    projection p;
    /* With few heads, the separate kernels use more of the card. */
    if (!read_step(target, step, &p) || 4 * p.sequences * p.heads < target->multiprocessors) return;
    kiln_shortlist_offer(out, (kiln_variant){0}, 1);
    if (p.sequences > 1) kiln_shortlist_offer(out, (kiln_variant){.flags = IS_PAIRED}, 0);
}

/* Matrices of `lines` lines, one after another. */
static void pass_matrices(const kiln_slot *slot, int64_t count, int64_t lines, int64_t box_lines,
                          kiln_cuda_recipe *recipe) {
    const kiln_shape *shape = &slot->view.shape;
    int64_t pitch = kiln_cuda_pitch(slot);
    kiln_box_grid grid = {3,
                          {shape->dims[shape->rank - 1], lines, count},
                          {pitch, pitch * lines},
                          {DEPTH, box_lines, 1}};
    kiln_cuda_tensor_map map = kiln_tensor_map_of(slot->view.dtype, grid);
    kiln_cuda_pass_tensor_map(recipe, kiln_cuda_slot(slot), &map);
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    projection p;
    if (!read_step(target, step, &p)) return false;
    int64_t pair = variant.flags & IS_PAIRED ? 2 : 1,
            tiles = kiln_ceil_div(p.sequences, pair) * p.heads;
    int64_t rows = kiln_ceil_div(p.tokens, KILN_ATTENTION_KEYS) * KILN_ATTENTION_KEYS;
    /* Each stage has two barriers. The rest is the keys, the values and the padded results. */
    int64_t stage_bytes = (rows + PARTS * p.head_depth) * LINE_BYTES + 16;
    int64_t other_bytes = 2 * rows * (PARTS * p.head_depth + 8);
    int64_t stages = kiln_min((target->shared_per_block - other_bytes) / stage_bytes, MOST_STAGES);

    kiln_text *out = &recipe->source;
    kiln_attention_write(step, (int)rows / 16, 1, true, out);
    KILN_DEFINE(out, {"STAGES", stages}, {"PAIR", pair});
    kiln_text_puts(out, "#include \"matrix/operands.cuh\"\n");
    kiln_define_bias(out, "bias_type", p.product.bias);
    kiln_define_wgmma(out, (int)(PARTS * p.head_depth), KILN_WGMMA_FROM_SHARED);
    kiln_text_puts(out, "#include \"matrix/projected_attention.cuh\"\n");
    kiln_cuda_geometry geometry = {
        .grid = {(uint32_t)(kiln_min(tiles, kiln_max(target->multiprocessors / pair, 1)) * pair)},
        .block = {(uint32_t)(2 * rows + 32)},
        .cluster = {pair > 1 ? 2 : 0},
        .shared_bytes = (uint32_t)(stages * stage_bytes + other_bytes),
    };
    kiln_cuda_add_launch(recipe, "projected_attention", &geometry);

    pass_matrices(p.product.input, p.sequences, p.tokens, rows, recipe);
    pass_matrices(p.product.weights, 1, p.product.filters, p.head_depth / pair, recipe);
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(p.product.bias));
    kiln_attention_pass(step, 1, recipe);
    projection_arguments arguments = {.sequences = (uint32_t)p.sequences,
                                      .tiles = (uint32_t)tiles,
                                      .steps = (uint32_t)kiln_ceil_div(p.product.channels, DEPTH),
                                      .head_filters = (uint32_t)p.parts[0].strides.head};
    for (int i = 0; i < PARTS; i++)
        arguments.first_filters[i] = (uint32_t)(p.parts[i].buffer.offset / 2);
    kiln_cuda_pass_value(recipe, &arguments, sizeof arguments);
    kiln_cuda_merge(recipe, p.step);
    recipe->saves_power = pair > 1;
    return true;
}

const kiln_matrix_family kiln_projected_attention_family = {list, describe, 2};
