/* Chooses and launches attention: attention.cuh. */
#include "cuda/matrix/attention.h"

#include "base/integer.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/source.h"

typedef struct tile {
    int warps, slabs, stages;
    bool uses_wgmma;
} tile;

static const tile tiles[] = {{2, 1, 4},       {2, 1, 2},      {4, 1, 2},       {8, 1, 2},
                             {4, 2, 2},       {7, 1, 2},      {4, 1, 2, true}, {4, 1, 4, true},
                             {8, 1, 2, true}, {8, 1, 4, true}};

enum { KEYS = KILN_ATTENTION_KEYS, MAX_DEPTH = 256, MAX_TOKENS = 1 << 30 };
enum { NO_MASK, MASK_OF_KEYS, MASK_OF_PAIRS };

typedef kiln_attention_strides strides;
typedef kiln_attention_operand operand;

/* The kernel's `problem`. */
typedef struct problem_arguments {
    int32_t queries, keys;
    kiln_cuda_divider query_tiles, heads, heads_per_group;
    float scale;
    strides q, k, v, output, mask;
} problem_arguments;

typedef struct layout {
    tile tile;
    int64_t query_tiles, blocks, shared_bytes, resident_blocks;
} layout;

static const int64_t *dims_of(const kiln_slot *slot) {
    return slot->view.shape.dims;
}

static operand operand_in_place(const kiln_slot *slot) {
    int64_t head = kiln_cuda_pitch(slot), token = head * dims_of(slot)[2];
    return (operand){kiln_cuda_slot(slot), {token * dims_of(slot)[1], token, head}, NULL};
}

/* Reads a third of a merged projection from the whole, through its Slice and any reshaping. */
static bool look_through_slice(const kiln_slot *slot, operand *out) {
    const kiln_slot *part = kiln_behind_views(slot);
    kiln_step *step = kiln_private_producer(part, KILN_OP_SLICE);
    if (!step || step->inputs[0]->pitch || kiln_cuda_alignment(step->inputs[0]) < 16) return false;
    const kiln_shape *whole = &step->inputs[0]->view.shape, *kept = &part->view.shape;
    int64_t starts[KILN_MAX_RANK], steps[KILN_MAX_RANK];
    kiln_view inputs[4];
    for (int i = 0; i < 4; i++) inputs[i] = step->inputs[i]->view;
    kiln_slice_resolve(&(kiln_call){step->node->attrs, inputs, 4, &part->view, NULL}, starts,
                       steps);
    int cut = -1;
    for (int axis = 0; axis < whole->rank; axis++) {
        if (steps[axis] != 1 || (cut >= 0 && kept->dims[axis] != whole->dims[axis])) return false;
        if (kept->dims[axis] != whole->dims[axis]) cut = axis;
    }
    if (cut < 0) return false;
    int64_t run = kiln_shape_product(kept, cut, kept->rank);
    int64_t period = kiln_shape_product(whole, cut, whole->rank);
    int64_t offset = starts[cut] * kiln_shape_product(whole, cut + 1, whole->rank);
    int64_t heads = dims_of(slot)[2], depth = dims_of(slot)[3];
    if ((run != heads * depth && run != depth) || period % 8 || offset % 8) return false;
    int64_t token = run == depth ? heads * period : period;
    *out = (operand){kiln_cuda_slot(step->inputs[0]),
                     {token * dims_of(slot)[1], token, run == depth ? period : depth},
                     step};
    out->buffer.offset = offset * (int64_t)kiln_dtype_size(slot->view.dtype);
    return true;
}

operand kiln_attention_input(const kiln_step *step, int index) {
    operand sliced;
    return look_through_slice(step->inputs[index], &sliced) ? sliced
                                                            : operand_in_place(step->inputs[index]);
}

bool kiln_attention_fits(const kiln_cuda_target *target, const kiln_step *step) {
    if (step->node->op->id != KILN_OP_ATTENTION) return false;
    kiln_dtype dtype = step->outputs[0]->view.dtype;
    for (int i = 0; i < 4; i++) {
        const kiln_slot *slot = i < 3 ? step->inputs[i] : step->outputs[0];
        if (!slot->size || slot->view.dtype != dtype || kiln_cuda_alignment(slot) < 16 ||
            dims_of(slot)[3] % 8 || dims_of(slot)[3] > MAX_DEPTH || dims_of(slot)[1] > MAX_TOKENS) {
            return false;
        }
    }
    const kiln_attention_attrs *attrs = step->node->attrs;
    return kiln_tensor_cores_take(target, dtype) && attrs->scale > 0;
}

bool kiln_attention_is_swizzled(int64_t depth) {
    return depth == 32 || depth == 64;
}

static int mask_kind(const kiln_step *step) {
    if (!step->inputs[3]) return NO_MASK;
    return kiln_dim_is(step->node->inputs[3]->type.dims[2], 1) ? MASK_OF_KEYS : MASK_OF_PAIRS;
}

static bool lay_out(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                    layout *out) {
    if (variant.tile >= KILN_COUNT_OF(tiles)) return false;
    const tile *t = &tiles[variant.tile];
    const int64_t *q = dims_of(step->inputs[0]);
    int64_t key_depth = kiln_ceil_div(q[3], 16) * 16;
    int64_t value_depth = kiln_ceil_div(dims_of(step->inputs[2])[3], 16) * 16;
    int64_t queries = 16L * t->warps * t->slabs;
    *out = (layout){.tile = *t, .query_tiles = kiln_ceil_div(q[1], queries)};
    out->blocks = out->query_tiles * q[0] * q[2];
    out->shared_bytes =
        2 * (queries * (kiln_max(key_depth, value_depth) + 8) +
             (int64_t)t->stages * KEYS * (key_depth + value_depth + (t->uses_wgmma ? 0 : 16)));
    if (t->uses_wgmma &&
        (target->family < KILN_CUDA_WGMMA || !kiln_attention_is_swizzled(key_depth) ||
         !kiln_attention_is_swizzled(value_depth))) {
        return false;
    }
    int64_t spare = t->uses_wgmma && mask_kind(step) != MASK_OF_PAIRS ? 44 : 60;
    int64_t registers = spare + t->slabs * (key_depth / 4 + value_depth / 2 + KEYS / 2 + 4);
    out->resident_blocks = kiln_max(1, kiln_min(2048 / t->warps / registers, 4));
    return out->shared_bytes <= target->shared_per_block && out->blocks <= INT32_MAX &&
           (registers <= 255 || t->slabs == 1);
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    if (!kiln_attention_fits(target, step)) return;
    for (size_t i = 0; i < KILN_COUNT_OF(tiles); i++) {
        kiln_variant variant = {.tile = (uint8_t)i};
        layout l;
        if (!lay_out(target, step, variant, &l)) continue;
        double waves = (double)kiln_ceil_div(l.blocks, target->multiprocessors);
        double work = l.tile.warps * l.tile.slabs * (l.tile.uses_wgmma ? 0.5 : 1);
        kiln_shortlist_offer(out, variant, waves * (work + 1.5 + 1.0 / l.tile.stages));
    }
}

void kiln_attention_write(const kiln_step *step, int warps, int slabs, bool uses_wgmma,
                          kiln_text *out) {
    const kiln_attention_attrs *attrs = step->node->attrs;
    const kiln_slot *mask = step->inputs[3];
    bool spans_keys = mask && dims_of(mask)[3] == dims_of(step->inputs[1])[1];
    KILN_DEFINE(out, {"WARPS", warps}, {"SLABS", slabs}, {"USES_WGMMA", uses_wgmma},
                {"KEY_DEPTH", dims_of(step->inputs[0])[3]},
                {"VALUE_DEPTH", dims_of(step->inputs[2])[3]}, {"IS_CAUSAL", attrs->causal},
                {"MASK", mask_kind(step)}, {"MASK_SPANS_KEYS", spans_keys});
    kiln_define_element(out, step->outputs[0]->view.dtype);
    kiln_define_type(out, "mask_type", mask ? mask->view.dtype : KILN_BOOL);
    if (uses_wgmma) {
        int value_depth = (int)kiln_round_up((size_t)dims_of(step->inputs[2])[3], 16);
        kiln_define_wgmma(out, KEYS, KILN_WGMMA_FROM_REGISTERS);
        kiln_define_wgmma(out, 16, KILN_WGMMA_FROM_REGISTERS);
        kiln_define_wgmma(out, value_depth, KILN_WGMMA_BY_TRANSPOSED);
    }
}

static strides mask_strides(const kiln_slot *mask) {
    if (!mask) return (strides){0};
    const int64_t *dims = dims_of(mask);
    int64_t token = kiln_cuda_pitch(mask), head = token * dims[2], batch = head * dims[1];
    return (strides){dims[0] > 1 ? batch : 0, dims[2] > 1 ? token : 0, dims[1] > 1 ? head : 0};
}

void kiln_attention_pass(const kiln_step *step, int64_t query_tiles, kiln_cuda_recipe *recipe) {
    operand inputs[3];
    for (int i = 0; i < 3; i++) {
        inputs[i] = kiln_attention_input(step, i);
        if (inputs[i].slice) kiln_cuda_merge(recipe, inputs[i].slice);
    }
    operand output = operand_in_place(step->outputs[0]);
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(step->inputs[3]));
    kiln_cuda_pass_address(recipe, output.buffer);
    const kiln_attention_attrs *attrs = step->node->attrs;
    const int64_t *q = dims_of(step->inputs[0]), *k = dims_of(step->inputs[1]);
    KILN_CUDA_PASS(recipe, problem_arguments, .queries = (int32_t)q[1], .keys = (int32_t)k[1],
                   .query_tiles = kiln_cuda_divider_of(query_tiles),
                   .heads = kiln_cuda_divider_of(q[2]),
                   .heads_per_group = kiln_cuda_divider_of(q[2] / k[2]), .scale = attrs->scale,
                   .q = inputs[0].strides, .k = inputs[1].strides, .v = inputs[2].strides,
                   .output = output.strides, .mask = mask_strides(step->inputs[3]));
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    layout l;
    if (!kiln_attention_fits(target, step) || !lay_out(target, step, variant, &l)) return false;
    kiln_attention_write(step, l.tile.warps, l.tile.slabs, l.tile.uses_wgmma, &recipe->source);
    KILN_DEFINE(&recipe->source, {"STAGES", l.tile.stages},
                {"BLOCKS_PER_MULTIPROCESSOR", l.resident_blocks});
    kiln_text_puts(&recipe->source, "#include \"matrix/attention.cuh\"\n");
    kiln_cuda_geometry geometry = {.grid = {(uint32_t)l.blocks},
                                   .block = {32 * (uint32_t)l.tile.warps},
                                   .shared_bytes = (uint32_t)l.shared_bytes};
    kiln_cuda_add_launch(recipe, "attention", &geometry);
    for (int i = 0; i < 3; i++)
        kiln_cuda_pass_address(recipe, kiln_attention_input(step, i).buffer);
    kiln_attention_pass(step, l.query_tiles, recipe);
    return true;
}

const kiln_matrix_family kiln_attention_family = {list, describe, 6};
