/* Chooses and launches squeeze-and-excite: gate.cuh. */
#include <string.h>

#include "base/integer.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/source.h"
#include "cuda/scalar.h"

enum { THREADS = 256, RUN_BYTES = 16, MOST_ROUNDS = 8, MOST_TENSORS = 3, LARGEST_CLUSTER = 8 };
enum { MOST_BLOCKS = 8, IS_CLUSTERED = 1 };

/* The kernel's `problem`. */
typedef struct problem_arguments {
    uint32_t pixels, part_pixels, parts, input_pitch;
    float share;
} problem_arguments;

/* A Pointwise step of which one operand is the gate, and the others have the result's shape. */
typedef struct gate {
    const kiln_step *step;
    int operand;
    kiln_step *mean, *steps[2];
    kiln_product layers[2];
    int64_t images, pixels, channels, hidden;
    int run;
} gate;

/* A variant's tile is the logarithm of the lanes. */
typedef struct layout {
    int64_t lanes, rounds, part_pixels, parts;
} layout;

/* The producer of a slot that is used once, perhaps through views. */
static kiln_step *private_origin(const kiln_slot *slot) {
    slot = kiln_behind_views(slot);
    return slot->producer ? kiln_private_producer(slot, slot->producer->node->op->id) : NULL;
}

static bool read_layer(const kiln_slot *result, int index, gate *g) {
    kiln_product *layer = &g->layers[index];
    g->steps[index] = private_origin(result);
    return g->steps[index] && kiln_product_of(g->steps[index], layer) && layer->rows == g->images &&
           layer->groups == 1 && layer->batches == 1 && !layer->transposes_input &&
           !kiln_product_has_window(layer) && layer->epilogue->operand_count <= 1 &&
           kiln_product_has_constant_weights(layer);
}

static bool is_picture(const gate *g, const kiln_slot *slot) {
    return kiln_is_float(slot->view.dtype) && slot->view.dtype != KILN_F64 &&
           kiln_shape_equal(&slot->view.shape, &g->step->outputs[0]->view.shape);
}

static bool read_mean(gate *g) {
    g->mean = private_origin(g->layers[0].input);
    if (!g->mean || g->mean->node->op->id != KILN_OP_REDUCE) return false;
    const kiln_reduce_attrs *attrs = g->mean->node->attrs;
    int count = g->mean->inputs[0]->view.shape.rank - 2;
    return attrs->reduction == KILN_REDUCE_MEAN && is_picture(g, g->mean->inputs[0]) &&
           attrs->axes.count == count && attrs->axes.at[0] == 1 &&
           attrs->axes.at[count - 1] == count;
}

static bool is_one_row_an_image(const gate *g, const kiln_shape *shape) {
    return shape->rank == g->step->outputs[0]->view.shape.rank && shape->dims[0] == g->images &&
           shape->dims[shape->rank - 1] == g->channels &&
           kiln_shape_count(shape) == g->images * g->channels;
}

static bool read_step(const kiln_step *step, gate *g) {
    if (step->node->op->id != KILN_OP_POINTWISE) return false;
    const kiln_slot *output = step->outputs[0];
    const kiln_shape *shape = &output->view.shape;
    if (shape->rank < 3 || !output->size || step->node->input_count > MOST_TENSORS + 1)
        return false;
    *g = (gate){.step = step,
                .operand = -1,
                .images = shape->dims[0],
                .pixels = kiln_shape_product(shape, 1, shape->rank - 1),
                .channels = shape->dims[shape->rank - 1]};
    const kiln_value *value = step->node->outputs[0];
    g->run = kiln_run_width(output, value, g->channels,
                            RUN_BYTES / (int)kiln_dtype_size(output->view.dtype));
    for (int i = 0; i < step->node->input_count; i++) {
        if (is_picture(g, step->inputs[i])) {
            g->run = kiln_run_width(step->inputs[i], value, g->channels, g->run);
        } else if (g->operand < 0 && is_one_row_an_image(g, &step->inputs[i]->view.shape)) {
            g->operand = i;
        } else {
            return false;
        }
    }
    if (g->operand < 0 || !is_picture(g, output) || !read_layer(step->inputs[g->operand], 1, g) ||
        !read_layer(g->layers[1].input, 0, g) || !read_mean(g)) {
        return false;
    }
    g->hidden = g->layers[0].filters;
    g->run = kiln_run_width(g->mean->inputs[0], value, g->channels, g->run);
    return g->images * g->pixels <= INT32_MAX && kiln_cuda_pitch(g->mean->inputs[0]) <= INT32_MAX;
}

static bool lay_out(const kiln_cuda_target *target, const gate *g, kiln_variant variant,
                    layout *out) {
    if (variant.tile < 1 || variant.tile > 5) return false;
    *out = (layout){.lanes = 1 << variant.tile};
    int64_t lines = THREADS / out->lanes, slices = kiln_ceil_div(g->channels, out->lanes * g->run);
    int64_t ranges = (int64_t)variant.blocks * target->multiprocessors / (g->images * slices);
    bool is_clustered = variant.flags & IS_CLUSTERED;
    /* A lane adds at most eight shares. */
    ranges = kiln_min(ranges, (is_clustered ? LARGEST_CLUSTER : 8 * out->lanes) / slices);
    out->rounds = kiln_ceil_div(g->hidden, lines);
    out->part_pixels = kiln_ceil_div(g->pixels, kiln_max(ranges, 1) * lines) * lines;
    out->parts = slices * kiln_ceil_div(g->pixels, out->part_pixels);
    return out->rounds <= MOST_ROUNDS && g->images * out->parts <= INT32_MAX &&
           (!is_clustered || (target->family >= KILN_CUDA_WGMMA && out->parts <= LARGEST_CLUSTER));
}

/* A block's fixed work and its loads, in a thread's turns. Short runs waste part of each line. */
static double estimate(const kiln_cuda_target *target, const gate *g, const layout *l,
                       bool is_clustered) {
    double waves = (double)kiln_ceil_div(g->images * l->parts, target->multiprocessors);
    double turns = (double)(l->part_pixels * l->lanes) / THREADS * (1 + 1.0 / (double)l->lanes);
    return waves * (turns + 3 + (double)l->rounds) + (is_clustered ? 0 : 6);
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    gate g;
    if (!read_step(step, &g)) return;
    for (int form = 0; form < 2 * 5; form++) {
        kiln_variant variant = {.tile = (uint8_t)(1 + form / 2), .flags = (uint8_t)(form % 2)};
        layout l;
        int64_t parts = 0;
        for (variant.blocks = 1; variant.blocks <= MOST_BLOCKS; variant.blocks *= 2) {
            if (!lay_out(target, &g, variant, &l) || l.parts == parts) continue;
            parts = l.parts;
            kiln_shortlist_offer(out, variant, estimate(target, &g, &l, variant.flags));
        }
    }
}

typedef struct matrix {
    const char *source;
    int64_t rows, columns, element_size;
} matrix;

static void transpose_matrix(const void *key, void *out) {
    const matrix *m = key;
    for (int64_t i = 0; i < m->rows * m->columns; i++) {
        int64_t from = i % m->rows * m->columns + i / m->rows;
        memcpy((char *)out + i * m->element_size, m->source + from * m->element_size,
               (size_t)m->element_size);
    }
}

static kiln_cuda_buffer weights_by_hidden(const gate *g, int index, kiln_cuda_recipe *recipe) {
    const kiln_slot *weights = g->layers[index].weights;
    if (g->layers[index].transposes_weights == (index == 1)) return kiln_cuda_slot(weights);
    matrix key = {weights->view.data, g->channels, g->hidden,
                  (int64_t)kiln_dtype_size(weights->view.dtype)};
    return kiln_cuda_derive(recipe, transpose_matrix, &key, sizeof key, weights->size);
}

/* Defines FOR_TENSORS(X), which is X(i) for each operand but the gate, and the step's program. */
static void write_operands(const gate *g, kiln_text *out) {
    int count = g->step->node->input_count;
    kiln_dtype dtypes[MOST_TENSORS + 1];
    for (int i = 0; i < count; i++) {
        dtypes[i] = g->step->inputs[i]->view.dtype;
        kiln_text_printf(out, "typedef %s operand_type%d;\n", kiln_cuda_type(dtypes[i]), i);
    }
    const kiln_pointwise_attrs *attrs = g->step->node->attrs;
    kiln_cuda_write_program(out, "run_program", &attrs->program, dtypes);
    kiln_text_puts(out, "#define FOR_TENSORS(X)");
    for (int i = 0; i < count; i++) {
        if (i != g->operand) kiln_text_printf(out, " X(%d)", i);
    }
    kiln_text_puts(out, "\n#define PROGRAM_ARGUMENTS(gate, X) ");
    for (int i = 0; i < count; i++) {
        kiln_text_puts(out, i ? ", " : "");
        i == g->operand ? kiln_text_puts(out, "gate") : kiln_text_printf(out, "X(%d)", i);
    }
    kiln_text_puts(out, "\n");
}

static void write_source(const gate *g, const layout *l, kiln_text *out) {
    KILN_DEFINE(out, {"THREADS", THREADS}, {"LANES", l->lanes}, {"RUN", g->run},
                {"CHANNELS", g->channels}, {"HIDDEN", g->hidden});
    kiln_text_puts(out, "#include \"matrix/operands.cuh\"\n");
    kiln_define_type(out, "input_type", g->mean->inputs[0]->view.dtype);
    kiln_define_type(out, "output_type", g->step->outputs[0]->view.dtype);
    for (int i = 0; i < 2; i++) {
        const kiln_product *layer = &g->layers[i];
        kiln_define_type(out, i ? "weights1_type" : "weights0_type", layer->weights->view.dtype);
        kiln_define_bias(out, i ? "bias1_type" : "bias0_type", layer->bias);
        kiln_cuda_write_program(out, i ? "activate1" : "activate0", layer->epilogue,
                                &layer->input->view.dtype);
    }
    write_operands(g, out);
    kiln_text_puts(out, "#include \"matrix/gate.cuh\"\n");
}

static void pass_tensor(const kiln_slot *slot, kiln_cuda_recipe *recipe) {
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(slot));
    KILN_CUDA_PASS(recipe, int64_t, kiln_cuda_pitch(slot));
}

enum { SQUEEZES = 1, EXCITES = 2 };

static void launch(const gate *g, const layout *l, int phases, kiln_cuda_buffer shares,
                   kiln_cuda_recipe *recipe) {
    const char *entry = phases & EXCITES ? "gate" : "gate_means";
    bool is_clustered = phases == (SQUEEZES | EXCITES);
    KILN_DEFINE(&recipe->source, {"SQUEEZES", phases & SQUEEZES}, {"EXCITES", phases & EXCITES});
    if (is_clustered) kiln_define_element(&recipe->source, KILN_F16); /* For hopper.cuh. */
    kiln_text_printf(&recipe->source, "#define ENTRY %s\n", entry);
    write_source(g, l, &recipe->source);
    kiln_cuda_geometry geometry = {
        .grid = {(uint32_t)(g->images * l->parts)},
        .block = {THREADS},
        .cluster = {is_clustered && l->parts > 1 ? (uint32_t)l->parts : 0},
        .shared_bytes = (uint32_t)(THREADS / 32 * l->lanes * g->run * sizeof(float)),
    };
    kiln_cuda_add_launch(recipe, entry, &geometry);
    const kiln_slot *input = g->mean->inputs[0];
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(input));
    for (int i = 0; i < 2; i++) {
        kiln_cuda_pass_address(recipe, weights_by_hidden(g, i, recipe));
        kiln_cuda_pass_address(recipe, kiln_cuda_slot(g->layers[i].bias));
    }
    kiln_cuda_pass_address(recipe, shares);
    KILN_CUDA_PASS(recipe, problem_arguments, (uint32_t)g->pixels, (uint32_t)l->part_pixels,
                   (uint32_t)l->parts, (uint32_t)kiln_cuda_pitch(input), 1 / (float)g->pixels);
    for (int i = 0; i < g->step->node->input_count; i++) {
        if (i != g->operand) pass_tensor(g->step->inputs[i], recipe);
    }
    pass_tensor(g->step->outputs[0], recipe);
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    gate g;
    layout l;
    if (!read_step(step, &g) || !lay_out(target, &g, variant, &l)) return false;
    kiln_cuda_buffer shares =
        kiln_cuda_scratch(recipe, (size_t)(g.images * l.parts * g.hidden) * sizeof(float));
    if (variant.flags & IS_CLUSTERED) {
        launch(&g, &l, SQUEEZES | EXCITES, shares, recipe);
    } else {
        launch(&g, &l, SQUEEZES, shares, recipe);
        launch(&g, &l, EXCITES, shares, recipe);
    }
    kiln_cuda_merge(recipe, g.mean);
    for (int i = 0; i < 2; i++) kiln_cuda_merge(recipe, g.steps[i]);
    return true;
}

const kiln_matrix_family kiln_gate_family = {list, describe, 6};
