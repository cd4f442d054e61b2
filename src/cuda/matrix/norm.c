/* Chooses and launches norms of short rows: norm.cuh. */
#include "base/integer.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/source.h"

enum { THREADS = 128, MOST_RUNS = 4, MOST_BLOCKS = 16, RUN_BYTES = 16 };

/* A variant's tile is the runs of each lane. */
typedef struct layout {
    int64_t rows, length, width, lanes, blocks;
} layout;

static bool is_constant_row(const kiln_slot *slot, int64_t length) {
    if (!slot) return true;
    const kiln_shape *shape = &slot->view.shape;
    return kiln_slot_is_constant(slot) && slot->view.dtype != KILN_F64 &&
           kiln_shape_count(shape) == length && shape->dims[shape->rank - 1] == length;
}

static bool lay_out(const kiln_step *step, kiln_variant variant, layout *out) {
    if (step->node->op->id != KILN_OP_NORM || !variant.tile || variant.tile > MOST_RUNS ||
        !variant.blocks) {
        return false;
    }
    const kiln_ints *axes = &((const kiln_norm_attrs *)step->node->attrs)->axes;
    const kiln_slot *x = step->inputs[0], *y = step->outputs[0];
    int last = x->view.shape.rank - 1;
    if (axes->count != 1 || axes->at[0] != last || x->view.dtype == KILN_F64 ||
        x->view.dtype != y->view.dtype || x->pitch || y->pitch) {
        return false;
    }
    *out = (layout){kiln_shape_product(&x->view.shape, 0, last), x->view.shape.dims[last],
                    RUN_BYTES / (int64_t)kiln_dtype_size(x->view.dtype), 1};
    const kiln_value *value = step->node->inputs[0];
    if (kiln_run_width(x, value, out->length, (int)out->width) < out->width ||
        kiln_run_width(y, value, out->length, (int)out->width) < out->width) {
        return false;
    }
    while (out->lanes * variant.tile * out->width < out->length) out->lanes *= 2;
    out->blocks = kiln_ceil_div(out->rows * out->lanes, THREADS);
    return out->lanes <= 32 && out->lanes * (variant.tile - 1) * out->width < out->length &&
           out->rows <= INT32_MAX && is_constant_row(step->inputs[1], out->length) &&
           is_constant_row(step->inputs[2], out->length);
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    for (int runs = 1; runs <= MOST_RUNS; runs++) {
        for (int blocks = 2; blocks <= MOST_BLOCKS / runs; blocks *= 2) {
            kiln_variant variant = {.tile = (uint8_t)runs, .blocks = (uint8_t)blocks};
            layout l;
            if (!lay_out(step, variant, &l)) break;
            int64_t turns = kiln_ceil_div(l.blocks, (int64_t)blocks * target->multiprocessors);
            kiln_shortlist_offer(out, variant, (double)(turns * (runs + 1) * (blocks + 4)));
            if (turns == 1) break;
        }
    }
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    layout l;
    if (!lay_out(step, variant, &l)) return false;
    const kiln_norm_attrs *attrs = step->node->attrs;
    kiln_text *out = &recipe->source;
    KILN_DEFINE(out, {"THREADS", THREADS}, {"LENGTH", l.length}, {"RUN", l.width},
                {"LANES", l.lanes}, {"RUNS", variant.tile}, {"IS_RMS", attrs->rms},
                {"HAS_SCALE", step->inputs[1] != NULL});
    kiln_define_type(out, "T", step->inputs[0]->view.dtype);
    kiln_text_puts(out, "#include \"matrix/operands.cuh\"\n");
    kiln_define_bias(out, "scale_type", step->inputs[1]);
    kiln_define_bias(out, "bias_type", step->inputs[2]);
    kiln_text_puts(out, "#include \"matrix/norm.cuh\"\n");
    int64_t turns = kiln_ceil_div(l.blocks, (int64_t)variant.blocks * target->multiprocessors);
    kiln_cuda_geometry geometry = {{(uint32_t)kiln_ceil_div(l.blocks, turns)}, {THREADS}};
    kiln_cuda_add_launch(recipe, "row_norm", &geometry);
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(step->outputs[0]));
    for (int i = 0; i < 3; i++) kiln_cuda_pass_address(recipe, kiln_cuda_slot(step->inputs[i]));
    KILN_CUDA_PASS(recipe, uint32_t, (uint32_t)l.rows);
    KILN_CUDA_PASS(recipe, float, attrs->epsilon);
    return true;
}

const kiln_matrix_family kiln_norm_family = {list, describe, 4};
