#include "lower/fuse.h"

#include <math.h>
#include <stdlib.h>

#include "ir/constant.h"
#include "ir/infer.h"
#include "lower/program.h"
#include "ops/emit.h"

/* Nodes of one shape whose results, but for the first member's, are used only by each other. */
typedef struct group {
    KILN_VEC(kiln_node *) members; /* Last to run first. */
    kiln_node *layer;              /* Whose epilogue they become, or NULL. */
    int length, operand_count;     /* Upper bounds for the program. */
} group;

typedef struct fuser {
    kiln_graph *graph;
    kiln_arena arena;
    KILN_VEC(kiln_node *) nodes; /* In the order of a walk. */
    group **groups;              /* By node id. */
    /* By node id: 1 + the place of the layer whose epilogue the node may join, or 0. Negated if the
     * epilogue has to end there. */
    int *layer_places;
} fuser;

static bool is_fusible(const kiln_node *node) {
    return node->op->id == KILN_OP_ELEMENTWISE && !node->outputs[0]->type.contents;
}

/* True for a scalar that an instruction can hold exactly. */
static bool is_immediate(const kiln_value *value, double *out) {
    if (value->type.rank != 0 || !kiln_constant_scalar(value, out)) return false;
    return kiln_is_float(value->type.dtype) ? !isnan(*out) : fabs(*out) < 0x1p53;
}

static bool runs_alongside(const kiln_node *a, const kiln_node *b) {
    return a->parent == b->parent &&
           kiln_type_same_shape(&a->outputs[0]->type, &b->outputs[0]->type);
}

static bool has_only_fusible_users(const kiln_node *node) {
    KILN_EACH_USE (use, node->outputs[0]) {
        if (!is_fusible(use->node) || !runs_alongside(node, use->node)) return false;
    }
    return true;
}

/* True for bytes that go only to be joined with another tensor, as a shortcut's do. They are worth
 * storing, so their decoding belongs to the reader. */
static bool is_handed_over(const kiln_node *node) {
    if (!is_fusible(node) || kiln_fn_of(node) != KILN_FN_SATURATE) return false;
    for (int step = 0; step < KILN_MAX_PROGRAM_LENGTH; step++) {
        const kiln_value *value = node->outputs[0];
        node = kiln_only_user(value);
        if (!node || !is_fusible(node)) break;
        for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
            if (node->inputs[i] != value && !kiln_is_constant(node->inputs[i])) return true;
        }
    }
    return false;
}

/* Where the chains from two layers meet, the later one goes on. The other keeps its own epilogue.
 */
static void trace_layers(fuser *f) {
    for (size_t place = 0; place < f->nodes.count; place++) {
        const kiln_node *node = f->nodes.at[place];
        const kiln_program *epilogue = kiln_epilogue_of(node);
        if (epilogue && !epilogue->length) f->layer_places[node->id] = (int)place + 1;
        for (int i = 0; is_fusible(node) && i < node->input_count && node->inputs[i]; i++) {
            const kiln_node *source = node->inputs[i]->producer;
            if (source && f->layer_places[source->id] > f->layer_places[node->id]) {
                f->layer_places[node->id] = f->layer_places[source->id];
            }
        }
        if (f->layer_places[node->id] && (!has_only_fusible_users(node) || is_handed_over(node))) {
            f->layer_places[node->id] *= -1;
        }
    }
}

/* The group that holds all the node's users, if it has their shape. */
static group *group_of_users(const fuser *f, const kiln_node *node) {
    group *g = NULL;
    KILN_EACH_USE (use, node->outputs[0]) {
        group *other = is_fusible(use->node) ? f->groups[use->node->id] : NULL;
        if (!other || (g && other != g)) return NULL;
        g = other;
    }
    return g && runs_alongside(node, g->members.at[0]) ? g : NULL;
}

/* A program does not round between steps, but a cast there and back asks for just that. */
static bool rounds_on_purpose(const kiln_node *node) {
    const kiln_value *result = node->outputs[0];
    if (kiln_fn_of(node) != KILN_FN_CAST || !kiln_is_float(result->type.dtype)) return false;
    KILN_EACH_USE (use, result) {
        if (kiln_fn_of(use->node) == KILN_FN_CAST) return kiln_dtype_size(result->type.dtype) == 2;
    }
    return false;
}

static bool is_read_by(const group *g, const kiln_value *value) {
    for (size_t m = 0; m < g->members.count; m++) {
        kiln_value *const *inputs = g->members.at[m]->inputs;
        if (inputs[0] == value || inputs[1] == value || inputs[2] == value) return true;
    }
    return false;
}

/* Counts the node in, in place of the operand that was its result, unless it does not fit. */
static bool make_room(group *g, const kiln_node *node) {
    int length = g->length + 1, operand_count = g->operand_count - (g->members.count > 0);
    for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
        const kiln_value *input = node->inputs[i];
        double ignored;
        if (is_read_by(g, input) || (i > 0 && input == node->inputs[0]) ||
            (i > 1 && input == node->inputs[1])) {
            continue;
        }
        *(is_immediate(input, &ignored) ? &length : &operand_count) += 1;
    }
    if (length > KILN_MAX_PROGRAM_LENGTH || operand_count > KILN_MAX_PROGRAM_OPERANDS) return false;
    g->length = length;
    g->operand_count = operand_count;
    return true;
}

static bool follows_same_layer(const fuser *f, const kiln_node *node, const group *g) {
    int place = f->layer_places[node->id];
    return place <= 0 || place == abs(f->layer_places[g->members.at[0]->id]);
}

/* Goes backwards, so that a node's users have their groups before it does. */
static kiln_error *form_groups(fuser *f) {
    for (size_t place = f->nodes.count; place-- > 0;) {
        kiln_node *node = f->nodes.at[place];
        if (!is_fusible(node)) {
            group *g = f->layer_places[node->id] > 0 ? group_of_users(f, node) : NULL;
            if (g && !g->layer) g->layer = node;
            continue;
        }
        group *g = group_of_users(f, node);
        if (!g || !follows_same_layer(f, node, g) || rounds_on_purpose(node) ||
            is_handed_over(node) || !make_room(g, node)) {
            g = KILN_NEW(&f->arena, group, 1);
            if (!g) return kiln_out_of_memory();
            make_room(g, node);
        }
        KILN_TRY_PUSH(&f->arena, &g->members, node);
        f->groups[node->id] = g;
    }
    return NULL;
}

/* A program being written. Each value that it has met is in `known`, with its register. */
typedef struct writer {
    struct {
        const kiln_value *value;
        int32_t reg;
    } known[KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH];
    int known_count;
    kiln_value *operands[KILN_MAX_PROGRAM_OPERANDS];
    bool follows_first[KILN_MAX_PROGRAM_OPERANDS + KILN_MAX_PROGRAM_LENGTH]; /* By register. */
    kiln_instruction code[KILN_MAX_PROGRAM_LENGTH];
    kiln_program program;
} writer;

static int32_t register_of(const writer *w, const kiln_value *value) {
    for (int i = 0; i < w->known_count; i++) {
        if (w->known[i].value == value) return w->known[i].reg;
    }
    return -1;
}

static int32_t assign_register(writer *w, const kiln_value *value, int32_t reg) {
    w->known[w->known_count].value = value;
    w->known[w->known_count++].reg = reg;
    return reg;
}

static void add_operand(writer *w, kiln_value *value) {
    if (register_of(w, value) >= 0) return;
    w->operands[w->program.operand_count] = value;
    assign_register(w, value, w->program.operand_count++);
}

static int32_t add_instruction(writer *w, const kiln_value *result, kiln_instruction instruction) {
    if (kiln_computes_as_f32(instruction.dtype)) instruction.dtype = KILN_F32;
    int32_t reg = w->program.operand_count + w->program.length;
    for (int i = 0; i < kiln_fn_arity(instruction.fn); i++) {
        w->follows_first[reg] |= w->follows_first[instruction.args[i]];
    }
    w->code[w->program.length++] = instruction;
    return assign_register(w, result, reg);
}

static void write_member(writer *w, const kiln_node *node, bool is_last) {
    const kiln_value *result = node->outputs[0];
    kiln_instruction step = {kiln_fn_of(node), result->type.dtype};
    for (int i = 0; i < kiln_fn_arity(step.fn); i++) {
        const kiln_value *input = node->inputs[i];
        kiln_instruction constant = {KILN_FN_CONSTANT, input->type.dtype};
        step.args[i] = register_of(w, input);
        if (step.args[i] < 0 && is_immediate(input, &constant.constant)) {
            step.args[i] = add_instruction(w, input, constant);
        }
    }
    if (step.fn == KILN_FN_CAST && !is_last && kiln_computes_as_f32(step.dtype) &&
        kiln_computes_as_f32(node->inputs[0]->type.dtype)) {
        assign_register(w, result, step.args[0]);
        return;
    }
    /* One order for back ends to match: what comes from the first operand goes first. */
    if ((step.fn == KILN_FN_ADD || step.fn == KILN_FN_MUL) && !w->follows_first[step.args[0]] &&
        w->follows_first[step.args[1]]) {
        step = (kiln_instruction){step.fn, step.dtype, {step.args[1], step.args[0]}};
    }
    add_instruction(w, result, step);
}

static void write_program(const fuser *f, const group *g, writer *w) {
    const kiln_type *type = &g->members.at[0]->outputs[0]->type;
    if (g->layer) add_operand(w, g->layer->outputs[0]);
    /* Operands of the full shape come first. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t m = g->members.count; m-- > 0;) {
            const kiln_node *node = g->members.at[m];
            for (int i = 0; i < node->input_count && node->inputs[i]; i++) {
                kiln_value *input = node->inputs[i];
                double ignored;
                if (input->producer && f->groups[input->producer->id] == g) continue;
                if (is_immediate(input, &ignored)) continue;
                if (pass || kiln_type_same_shape(&input->type, type)) add_operand(w, input);
            }
        }
    }
    /* A node needs an operand, even one of constants that could not be folded. */
    if (!w->program.operand_count) add_operand(w, g->members.at[g->members.count - 1]->inputs[0]);
    w->follows_first[0] = true;
    for (size_t m = g->members.count; m-- > 0;) write_member(w, g->members.at[m], m == 0);
    w->code[w->program.length - 1].dtype = type->dtype;
    w->program.code = w->code;
}

static kiln_node *create_fused(const group *g, const writer *w) {
    kiln_node *root = g->members.at[0];
    kiln_value *inputs[KILN_FIRST_EPILOGUE_INPUT + KILN_MAX_PROGRAM_OPERANDS];
    int count = 0;
    for (; g->layer && count < KILN_FIRST_EPILOGUE_INPUT; count++) {
        inputs[count] = g->layer->inputs[count];
    }
    for (int i = g->layer != NULL; i < w->program.operand_count; i++) {
        inputs[count++] = w->operands[i];
    }
    const void *attrs = g->layer ? kiln_attrs_with_program(g->layer, &w->program)
                                 : kiln_attrs_copy(&root->parent->graph->arena, &kiln_op_pointwise,
                                                   &(kiln_pointwise_attrs){w->program});
    if (!attrs) return NULL;
    return kiln_node_create(root->parent, root, g->layer ? g->layer->op : &kiln_op_pointwise, attrs,
                            inputs, count, 1, g->layer ? g->layer->name : root->name);
}

static kiln_error *replace_group(fuser *f, const group *g) {
    writer w = {0};
    write_program(f, g, &w);
    kiln_node *fused = create_fused(g, &w);
    if (!fused) return kiln_out_of_memory();
    kiln_value *result = g->members.at[0]->outputs[0];
    kiln_value_replace_uses(result, fused->outputs[0]);
    if (g->layer && !kiln_node_take_sources(fused, g->layer)) return kiln_out_of_memory();
    for (size_t m = g->members.count; m-- > 0;) {
        if (!kiln_node_take_sources(fused, g->members.at[m])) return kiln_out_of_memory();
    }
    for (size_t m = 0; m < g->members.count; m++) kiln_node_remove(g->members.at[m]);
    if (g->layer) kiln_node_remove(g->layer);
    return NULL;
}

static kiln_error *fuse(fuser *f) {
    for (kiln_node *node = f->graph->main->first; node; node = kiln_graph_walk_next(node)) {
        KILN_TRY_PUSH(&f->arena, &f->nodes, node);
    }
    f->groups = KILN_NEW(&f->arena, group *, f->graph->node_count);
    f->layer_places = KILN_NEW(&f->arena, int, f->graph->node_count);
    if (!f->groups || !f->layer_places) return kiln_out_of_memory();
    trace_layers(f);
    KILN_TRY(form_groups(f));
    /* Backwards again, so that a group's operands are still the old values, which have types. */
    for (size_t place = f->nodes.count; place-- > 0;) {
        const group *g = f->groups[f->nodes.at[place]->id];
        if (g && g->members.at[0] == f->nodes.at[place]) KILN_TRY(replace_group(f, g));
    }
    kiln_graph_release_unused_weights(f->graph);
    return kiln_graph_refresh(f->graph);
}

kiln_error *kiln_fuse(kiln_graph *graph) {
    fuser f = {graph};
    kiln_error *error = fuse(&f);
    kiln_arena_free(&f.arena);
    return error;
}
