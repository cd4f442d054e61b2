/* Writes a chain of pointwise, moving and reducing steps as one kernel: formula.cuh.
 *
 * Each step becomes a function from the coordinates of an element to a run of WIDTH values. Sizes
 * are arguments, so a source depends only on which of them are 1 and which are equal. */
#include <stdio.h>

#include "base/integer.h"
#include "cuda/formula/chain.h"
#include "cuda/matrix/families.h"
#include "cuda/matrix/source.h"
#include "cuda/plain/space.h"

enum { MOST_LEAVES = 48, MOST_NUMBERS = 512, TILE = 32, SHARE = 4, MIN_TURNED_SIZE = 8 };
enum { TURNS = 1, IS_LARGE = 2 }; /* A variant's flags. Its tile is the axis of the lines. */

/* The kernel's `result_shape`. */
typedef struct result_shape {
    uint32_t count, pitch;
    kiln_cuda_divider length, tiles_across, tiles_down;
    uint32_t lines;
} result_shape;

typedef struct writer {
    const kiln_chain *chain;
    kiln_text text;
    const kiln_slot *leaves[MOST_LEAVES];
    uint32_t numbers[MOST_NUMBERS];
    int width, leaf_count, number_count;
    bool is_full;
} writer;

/* An expression for each axis. */
typedef struct coordinates {
    char at[KILN_MAX_RANK][56];
} coordinates;

#define SET(where, axis, ...) snprintf((where)->at[axis], sizeof(where)->at[0], __VA_ARGS__)

/* Returns the number's place in `in.n`. */
static int pass_number(writer *w, int64_t number) {
    w->is_full |= w->number_count == MOST_NUMBERS;
    if (w->is_full) return 0;
    w->numbers[w->number_count] = (uint32_t)number;
    return w->number_count++;
}

static int pass_leaf(writer *w, const kiln_slot *slot) {
    int place = 0;
    while (place < w->leaf_count && w->leaves[place] != slot) place++;
    w->is_full |= place == MOST_LEAVES;
    if (place == w->leaf_count && !w->is_full) w->leaves[w->leaf_count++] = slot;
    return place;
}

static void write_offset(writer *w, const kiln_slot *slot, const coordinates *where) {
    const kiln_shape *shape = &slot->view.shape;
    int64_t strides[KILN_MAX_RANK];
    kiln_cuda_slot_strides(slot, shape->rank, strides);
    kiln_text_puts(&w->text, "0");
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!strides[axis]) continue;
        kiln_text_printf(&w->text, " + (%s)", where->at[axis]);
        if (strides[axis] > 1)
            kiln_text_printf(&w->text, " * in.n[%d]", pass_number(w, strides[axis]));
    }
}

/* The expression for a run of `slot`, in its own type. */
static void write_element(writer *w, const kiln_slot *slot, const coordinates *where) {
    int member = kiln_chain_find(w->chain, slot);
    if (member < 0) {
        kiln_text_printf(&w->text, "%s(in.x%d + (",
                         kiln_last_size(slot) > 1 ? "load<WIDTH>" : "repeat", pass_leaf(w, slot));
        write_offset(w, slot, where);
        kiln_text_puts(&w->text, "))");
        return;
    }
    const kiln_shape *shape = &slot->view.shape;
    const kiln_shape *own = &w->chain->steps[member]->outputs[0]->view.shape;
    int kept[KILN_MAX_RANK], axis = 0, matched = 0;
    for (; matched < own->rank; matched++) {
        while (axis < shape->rank && shape->dims[axis] == 1) axis++;
        if (own->dims[matched] > 1 && own->dims[matched] != shape->dims[axis]) break;
        kept[matched] = own->dims[matched] > 1 ? axis++ : -1;
    }
    if (matched < own->rank) {
        kiln_text_printf(&w->text, "flat%d(in, ", member);
        write_offset(w, slot, where);
    } else {
        kiln_text_printf(&w->text, "step%d(in", member);
        for (int i = 0; i < own->rank; i++) {
            kiln_text_printf(&w->text, ", %s", kept[i] < 0 ? "0" : where->at[kept[i]]);
        }
    }
    kiln_text_puts(&w->text, ")");
}

/* The coordinates in an input that broadcasts to the result. */
static coordinates aligned(const kiln_step *step, const kiln_slot *input) {
    coordinates where;
    int skipped = step->outputs[0]->view.shape.rank - input->view.shape.rank;
    for (int axis = 0; axis < input->view.shape.rank; axis++)
        SET(&where, axis, "i%d", skipped + axis);
    return where;
}

static void write_return(writer *w, const kiln_slot *slot, const coordinates *where) {
    kiln_text_puts(&w->text, "return ");
    write_element(w, slot, where);
    kiln_text_puts(&w->text, ";\n");
}

static void write_movement(writer *w, const kiln_step *step) {
    const kiln_slot *input = step->inputs[0];
    coordinates where = aligned(step, input);
    if (step->node->op->id == KILN_OP_TRANSPOSE) {
        const kiln_ints *perm = &((const kiln_transpose_attrs *)step->node->attrs)->perm;
        for (int axis = 0; axis < perm->count; axis++) SET(&where, perm->at[axis], "i%d", axis);
    } else if (step->node->op->id == KILN_OP_SLICE) {
        int64_t starts[KILN_MAX_RANK], steps[KILN_MAX_RANK];
        kiln_cuda_slice_bounds(step, starts, steps);
        for (int axis = 0; axis < input->view.shape.rank; axis++) {
            if (!starts[axis] && steps[axis] == 1) continue;
            int start = pass_number(w, starts[axis]);
            SET(&where, axis, "in.n[%d] + i%d * in.n[%d]", start, axis,
                pass_number(w, steps[axis]));
        }
    }
    write_return(w, input, &where);
}

static void write_concat(writer *w, const kiln_step *step) {
    int axis = ((const kiln_axis_attrs *)step->node->attrs)->axis;
    int64_t left = step->outputs[0]->view.shape.dims[axis];
    coordinates where = aligned(step, step->outputs[0]);
    for (kiln_slot *const *part = step->inputs; left; part++) {
        int64_t size = (*part)->view.shape.dims[axis];
        if (!size) continue;
        left -= size;
        int number = left ? pass_number(w, size) : 0;
        if (left) kiln_text_printf(&w->text, "if (i%d < in.n[%d]) ", axis, number);
        write_return(w, *part, &where);
        if (left) kiln_text_printf(&w->text, "i%d -= in.n[%d];\n", axis, number);
    }
}

static void define_program(writer *w, const kiln_step *step, int member) {
    kiln_instruction lone;
    kiln_program program = kiln_cuda_program_of(step, &lone);
    kiln_dtype dtypes[KILN_MAX_PROGRAM_OPERANDS];
    for (int i = 0; i < program.operand_count; i++) dtypes[i] = step->inputs[i]->view.dtype;
    kiln_label name = {{0}};
    kiln_label_printf(&name, "program%d", member);
    kiln_cuda_write_program(&w->text, name.text, &program, dtypes);
}

static void write_pointwise(writer *w, const kiln_step *step, int member, const char *type) {
    for (int i = 0; i < kiln_chain_operand_count(step); i++) {
        coordinates where = aligned(step, step->inputs[i]);
        kiln_text_printf(&w->text, "const auto v%d = ", i);
        write_element(w, step->inputs[i], &where);
        kiln_text_puts(&w->text, ";\n");
    }
    kiln_text_printf(&w->text, "return each<%s>([&](int i) { return program%d(", type, member);
    for (int i = 0; i < kiln_chain_operand_count(step); i++) {
        kiln_text_printf(&w->text, "%swiden(v%d.at[i])", i ? ", " : "", i);
    }
    kiln_text_puts(&w->text, "); });\n");
}

static void write_reduction(writer *w, const kiln_step *step, const char *type) {
    const kiln_slot *input = step->inputs[0];
    coordinates where = aligned(step, input);
    SET(&where, input->view.shape.rank - 1, "column");
    kiln_text_printf(&w->text, "return reduce_row<%s, %d, %d>([&](u32 column) {\n", type,
                     (int)((const kiln_reduce_attrs *)step->node->attrs)->reduction,
                     (int)kiln_last_size(input));
    write_return(w, input, &where);
    kiln_text_puts(&w->text, "});\n");
}

/* flatN() takes a row-major position in place of stepN()'s coordinates. */
static void define_flat(writer *w, const kiln_shape *shape, int member, const char *type) {
    kiln_text_printf(&w->text, "DEVICE run<%s> flat%d(const operands &in, u32 at) {\n", type,
                     member);
    for (int axis = shape->rank; axis-- > 0;) {
        kiln_text_printf(&w->text, "const u32 i%d = ", axis);
        if (shape->dims[axis] == 1 || !axis) {
            kiln_text_puts(&w->text, axis ? "0;\n" : "at;\n");
            continue;
        }
        kiln_cuda_divider by = kiln_cuda_divider_of(shape->dims[axis]);
        kiln_text_printf(&w->text, "split_off(at, in.n + %d);\n", pass_number(w, by.divisor));
        pass_number(w, by.multiplier);
        pass_number(w, by.shift);
    }
    kiln_text_printf(&w->text, "return step%d(in", member);
    for (int axis = 0; axis < shape->rank; axis++) kiln_text_printf(&w->text, ", i%d", axis);
    kiln_text_puts(&w->text, ");\n}\n");
}

static bool is_viewed(const kiln_chain *chain, int member) {
    for (int s = 0; s < member; s++) {
        for (int i = 0; i < kiln_chain_operand_count(chain->steps[s]); i++) {
            const kiln_slot *input = chain->steps[s]->inputs[i];
            if (!input->producer && kiln_chain_find(chain, input) == member) return true;
        }
    }
    return false;
}

static void define_step(writer *w, int member) {
    const kiln_step *step = w->chain->steps[member];
    const kiln_view *result = &step->outputs[0]->view;
    const char *type = kiln_cuda_type(result->dtype);
    int id = step->node->op->id;
    bool is_pointwise = id == KILN_OP_POINTWISE || id == KILN_OP_ELEMENTWISE;
    if (is_pointwise) define_program(w, step, member);
    kiln_text_printf(&w->text, "DEVICE run<%s> step%d(const operands &in", type, member);
    for (int axis = 0; axis < result->shape.rank; axis++)
        kiln_text_printf(&w->text, ", u32 i%d", axis);
    kiln_text_puts(&w->text, ") {\n");
    if (is_pointwise) {
        write_pointwise(w, step, member, type);
    } else if (id == KILN_OP_CONCAT) {
        write_concat(w, step);
    } else if (id == KILN_OP_REDUCE) {
        write_reduction(w, step, type);
    } else if (id == KILN_OP_IOTA) {
        kiln_text_printf(&w->text, "return each<%s>([&](int i) { return (i64)i0 + i; });\n", type);
    } else {
        write_movement(w, step);
    }
    kiln_text_puts(&w->text, "}\n");
    if (!member || is_viewed(w->chain, member)) define_flat(w, &result->shape, member, type);
}

static void write_leaves(const writer *w, const char *separator, bool has_types, kiln_text *out) {
    for (int i = 0; i < w->leaf_count; i++) {
        kiln_text_puts(out, separator);
        if (has_types)
            kiln_text_printf(out, "const %s *", kiln_cuda_type(w->leaves[i]->view.dtype));
        kiln_text_printf(out, "x%d", i);
    }
}

static void write_source(writer *w, kiln_variant variant, kiln_text *out) {
    for (int member = w->chain->count; member-- > 0;) define_step(w, member);
    pass_number(w, 0); /* So that there is one. */
    KILN_DEFINE(out, {"TURNS", variant.flags & TURNS}, {"IS_LARGE", variant.flags & IS_LARGE},
                {"WIDTH", w->width}, {"NUMBERS", w->number_count});
    kiln_define_type(out, "T", w->chain->steps[0]->outputs[0]->view.dtype);
    kiln_text_puts(out, "#include \"formula/terms.cuh\"\nstruct operands {\nconst u32 *n");
    write_leaves(w, "; ", true, out);
    kiln_text_puts(out, ";\n};\n#define OPERAND_PARAMETERS const numbers sizes");
    write_leaves(w, ", ", true, out);
    kiln_text_puts(out, "\n#define OPERAND_ARGUMENTS sizes.at");
    write_leaves(w, ", ", false, out);
    kiln_text_printf(out, "\n%s#define run_at flat0\n#include \"formula/formula.cuh\"\n",
                     kiln_text_string(&w->text));
    out->failed |= w->text.failed;
    kiln_text_free(&w->text);
}

static bool can_turn(const kiln_slot *result, int axis) {
    const kiln_shape *shape = &result->view.shape;
    return !result->pitch && axis >= 0 && axis < shape->rank &&
           shape->dims[axis] >= MIN_TURNED_SIZE &&
           kiln_shape_product(shape, axis + 1, shape->rank) >= MIN_TURNED_SIZE;
}

static void list(const kiln_cuda_target *target, const kiln_step *step, kiln_shortlist *out) {
    kiln_chain chain;
    if (!kiln_chain_of(step, &chain)) return;
    const kiln_slot *result = step->outputs[0];
    int64_t count = kiln_shape_count(&result->view.shape);
    bool is_large = count / kiln_chain_width(&chain) >
                    (int64_t)target->multiprocessors * SHARE * KILN_CUDA_BLOCK;
    kiln_shortlist_offer(out, (kiln_variant){.flags = is_large ? IS_LARGE : 0}, 1);
    if (!kiln_chain_allows_width(&chain, 1)) return;
    for (int s = 0; s < chain.count; s++) {
        const kiln_step *member = chain.steps[s];
        if (member->node->op->id != KILN_OP_TRANSPOSE) continue;
        const kiln_ints *perm = &((const kiln_transpose_attrs *)member->node->attrs)->perm;
        for (int i = 0; i < perm->count; i++) {
            int axis = i + result->view.shape.rank - perm->count;
            if (perm->at[i] != perm->count - 1 || !can_turn(result, axis)) continue;
            kiln_shortlist_offer(out, (kiln_variant){.tile = (uint8_t)axis, .flags = TURNS},
                                 is_large ? 0 : 2);
            return;
        }
    }
}

static int64_t lay_out(const kiln_slot *result, kiln_variant variant, int width,
                       result_shape *out) {
    const kiln_shape *shape = &result->view.shape;
    int64_t count = kiln_shape_count(shape), length = kiln_last_size(result);
    *out = (result_shape){(uint32_t)count, (uint32_t)kiln_cuda_pitch(result),
                          kiln_cuda_divider_of(length)};
    if (!(variant.flags & TURNS)) {
        return kiln_ceil_div(count / width,
                             (int64_t)KILN_CUDA_BLOCK * (variant.flags & IS_LARGE ? SHARE : 1));
    }
    length = kiln_shape_product(shape, variant.tile + 1, shape->rank);
    out->lines = (uint32_t)shape->dims[variant.tile];
    out->length = kiln_cuda_divider_of(length);
    out->tiles_across = kiln_cuda_divider_of(kiln_ceil_div(length, TILE));
    out->tiles_down = kiln_cuda_divider_of(kiln_ceil_div(out->lines, TILE));
    return kiln_shape_product(shape, 0, variant.tile) * out->tiles_across.divisor *
           out->tiles_down.divisor;
}

static bool describe(const kiln_cuda_target *target, const kiln_step *step, kiln_variant variant,
                     kiln_cuda_recipe *recipe) {
    (void)target;
    kiln_chain chain;
    const kiln_slot *result = step->outputs[0];
    if (!kiln_chain_of(step, &chain)) return false;
    if (variant.flags & TURNS && !can_turn(result, variant.tile)) return false;
    writer w = {.chain = &chain, .width = variant.flags & TURNS ? 1 : kiln_chain_width(&chain)};
    if (!kiln_chain_allows_width(&chain, w.width)) return false;
    write_source(&w, variant, &recipe->source);
    result_shape shape;
    kiln_cuda_geometry geometry = {{(uint32_t)lay_out(result, variant, w.width, &shape)},
                                   {KILN_CUDA_BLOCK}};
    kiln_cuda_add_launch(recipe, "formula", &geometry);
    kiln_cuda_pass_address(recipe, kiln_cuda_slot(result));
    kiln_cuda_pass_value(recipe, &shape, sizeof shape);
    kiln_cuda_pass_value(recipe, w.numbers, (size_t)w.number_count * sizeof w.numbers[0]);
    for (int i = 0; i < w.leaf_count; i++)
        kiln_cuda_pass_address(recipe, kiln_cuda_slot(w.leaves[i]));
    for (int s = 1; s < chain.count; s++) kiln_cuda_merge(recipe, (kiln_step *)chain.steps[s]);
    return !w.is_full;
}

const kiln_matrix_family kiln_formula_family = {list, describe, 2};
