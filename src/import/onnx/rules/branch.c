/* If.
 *
 * A value of the core graph has one rank. When the branches disagree on that, or on whether an
 * optional is empty, the nodes after the If are imported into each branch until they agree again.
 * To find that place, both sides are first imported on trial, into regions that are thrown away. */
#include <string.h>

#include "import/onnx/rule.h"

/* The If together with the nodes before position `end`. */
typedef struct fork_plan {
    kiln_onnx_call *c;
    size_t end;
    kiln_onnx_names live; /* What they define that is read later. */
    kiln_value **first_results;
    bool disagrees, has_impossible_side;
} fork_plan;

typedef struct side {
    fork_plan *fork;
    const kiln_onnx_graph *graph;
    kiln_onnx_scope scope;
    size_t position;
} side;

/* Moves the end forward. */
static kiln_error *extend(fork_plan *f, size_t end) {
    const kiln_onnx_graph *graph = f->c->scope->graph;
    for (; f->end < end; f->end++) {
        const kiln_onnx_names *outputs = &graph->order.at[f->end]->outputs;
        for (size_t i = 0; i < outputs->count; i++) {
            KILN_TRY_PUSH(&f->c->scope->importer->arena, &f->live, outputs->at[i]);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < f->live.count; i++) {
        if (kiln_onnx_is_read(graph, f->live.at[i], end)) f->live.at[kept++] = f->live.at[i];
    }
    f->live.count = kept;
    return NULL;
}

static kiln_error *enter(side *s, kiln_builder *b) {
    const kiln_onnx_call *c = s->fork->c;
    kiln_value **results = KILN_NEW(&c->scope->importer->arena, kiln_value *, c->output_count);
    if (!results) return kiln_out_of_memory();
    kiln_onnx_scope branch = kiln_onnx_inner_scope(c->scope, s->graph);
    KILN_TRY(kiln_onnx_import_graph(&branch, b, NULL, 0, results));
    s->scope = kiln_onnx_inner_scope(c->scope, c->scope->graph);
    s->position = c->next;
    for (int i = 0; i < c->output_count; i++) {
        KILN_TRY(kiln_onnx_bind(&s->scope, c->node->outputs.at[i], results[i]));
    }
    return NULL;
}

/* Shapes of different lengths would give their readers different ranks. */
static bool agree(const fork_plan *f, const kiln_value *x, const kiln_value *y) {
    const kiln_onnx_scope *scope = f->c->scope;
    if (x == &scope->importer->empty_optional || y == &scope->importer->empty_optional)
        return false;
    if (x->type.is_list || y->type.is_list) return x->type.is_list == y->type.is_list;
    if (rank_of(x) != rank_of(y)) return false;
    bool are_shapes = rank_of(x) == 1 && kiln_type_tracks_contents(&x->type) &&
                      kiln_type_tracks_contents(&y->type);
    return !are_shapes || f->end == scope->graph->order.count ||
           kiln_type_same_shape(&x->type, &y->type);
}

static bool is_impossible(const fork_plan *f, const kiln_error *error) {
    return kiln_error_status(error) == KILN_INVALID_MODEL && !f->c->scope->importer->has_bad_tensor;
}

static kiln_error *emit_side(kiln_builder *b, void *user, kiln_value *const *params,
                             kiln_value **out_results) {
    (void)params;
    side *s = user;
    fork_plan *f = s->fork;
    kiln_error *error = enter(s, b);
    f->has_impossible_side = is_impossible(f, error);
    KILN_TRY(error);
    while (s->position < f->end) KILN_TRY(kiln_onnx_import_step(&s->scope, b, &s->position));
    for (size_t i = 0; i < f->live.count; i++) {
        KILN_TRY(kiln_onnx_look_up(&s->scope, f->live.at[i], &out_results[i]));
        kiln_value *other = f->first_results[i] ? f->first_results[i] : out_results[i];
        f->first_results[i] = out_results[i];
        f->disagrees = !agree(f, other, out_results[i]);
        if (f->disagrees) {
            return kiln_errorf(KILN_UNSUPPORTED,
                               "tensor '%s' is %s after one branch and %s after the other, but "
                               "an output needs one rank; export the model with fixed sizes, or "
                               "name another tensor with --output",
                               f->live.at[i], kiln_type_label(&other->type).text,
                               kiln_type_label(&out_results[i]->type).text);
        }
    }
    return NULL;
}

static kiln_error *emit_fork(side *sides, kiln_value *condition) {
    fork_plan *f = sides->fork;
    kiln_onnx_call *c = f->c;
    f->first_results = KILN_NEW(&c->scope->importer->arena, kiln_value *, 2 * f->live.count);
    if (!f->first_results) return kiln_out_of_memory();
    kiln_value **values = f->first_results + f->live.count;
    kiln_emit_if(c->b, condition, emit_side, &sides[0], &sides[1], (int)f->live.count, values);
    KILN_TRY(kiln_builder_take_error(c->b));
    for (size_t i = 0; i < f->live.count; i++) {
        KILN_TRY(kiln_onnx_bind(c->scope, f->live.at[i], values[i]));
    }
    c->next = f->end;
    c->has_bound_outputs = true;
    return NULL;
}

static kiln_error *compare_sides(side *sides, bool *out_agree) {
    const fork_plan *f = sides->fork;
    *out_agree = true;
    for (size_t i = 0; i < f->live.count && *out_agree; i++) {
        kiln_value *x, *y;
        KILN_TRY(kiln_onnx_look_up(&sides[0].scope, f->live.at[i], &x));
        KILN_TRY(kiln_onnx_look_up(&sides[1].scope, f->live.at[i], &y));
        *out_agree = agree(f, x, y);
    }
    return NULL;
}

/* Extends the fork until its sides agree or the graph ends. On failure, *out_side is the one that
 * could not be imported. */
static kiln_error *find_join(side *sides, kiln_builder *trials, int *out_side) {
    fork_plan *f = sides->fork;
    for (*out_side = 0; *out_side < 2; ++*out_side) {
        KILN_TRY(enter(&sides[*out_side], &trials[*out_side]));
    }
    for (;;) {
        *out_side = sides[1].position < sides[0].position;
        side *behind = &sides[*out_side];
        if (sides[0].position == sides[1].position) {
            bool have_joined;
            KILN_TRY(extend(f, behind->position));
            KILN_TRY(compare_sides(sides, &have_joined));
            if (have_joined || f->end == f->c->scope->graph->order.count) return NULL;
        }
        KILN_TRY(kiln_onnx_import_step(&behind->scope, &trials[*out_side], &behind->position));
    }
}

static kiln_error *try_sides(side *sides, int *out_side) {
    const kiln_builder *b = sides->fork->c->b;
    kiln_builder trials[2];
    for (int i = 0; i < 2; i++) {
        kiln_region *region = kiln_region_create(b->graph, b->region);
        if (!region) return kiln_out_of_memory();
        trials[i] = kiln_builder_at_end(region);
    }
    kiln_error *error = find_join(sides, trials, out_side);
    for (int i = 0; i < 2; i++) {
        while (trials[i].region->last) kiln_node_remove(trials[i].region->last);
    }
    return error;
}

/* Gives `x`, but fails the run unless `must_hold` does: an index is then out of range. */
static kiln_value *guarded(kiln_builder *b, kiln_value *x, kiln_value *must_hold) {
    kiln_value *index = as_int64(b, kiln_emit_unary(b, KILN_FN_NOT, must_hold));
    return kiln_emit_gather(b, kiln_emit_unsqueeze(b, x, 0), index, 0);
}

/* The other side contradicts the nodes that read it, so a run that takes it fails in any runtime.
 */
static kiln_value *import_only_side(kiln_onnx_call *c, side *s, kiln_value *is_taken) {
    kiln_builder *b = c->b;
    kiln_builder_fail(b, enter(s, b));
    const char *name = kiln_arena_printf(&b->graph->arena, "%s, whose %s branch cannot run",
                                         c->node->name, is_taken == input(c, 0) ? "else" : "then");
    if (!name) kiln_builder_fail(b, kiln_out_of_memory());
    for (int i = 0; i < c->output_count && !b->error; i++) {
        if (!is_wanted(c, i)) continue;
        kiln_builder_fail(b, kiln_onnx_look_up(&s->scope, c->node->outputs.at[i], &c->outputs[i]));
        kiln_value *x = c->outputs[i];
        if (b->error || x->type.is_list || x == &c->scope->importer->empty_optional) continue;
        b->name = name;
        if (!x->type.contents) c->outputs[i] = guarded(b, x, as_scalar(b, is_taken));
    }
    return c->outputs[0];
}

static kiln_value *specialise(kiln_onnx_call *c, side *sides, kiln_value *condition) {
    int failed_side = 0;
    kiln_error *error = try_sides(sides, &failed_side);
    if (!error) return kiln_builder_fail(c->b, emit_fork(sides, condition));
    if (!is_impossible(sides->fork, error)) return kiln_builder_fail(c->b, error);
    kiln_logf(&c->scope->importer->request->log, KILN_LOG_INFO,
              "node '%s' (If): a run that takes its %s branch will fail: %s", c->node->name,
              failed_side ? "else" : "then", kiln_error_message(error));
    kiln_error_free(error);
    if (failed_side) return import_only_side(c, &sides[0], input(c, 0));
    return import_only_side(c, &sides[1], kiln_emit_unary(c->b, KILN_FN_NOT, condition));
}

static kiln_value *import_if(kiln_onnx_call *c) {
    fork_plan f = {.c = c, .end = c->next - 1};
    side sides[] = {{&f, kiln_onnx_graph_attr(c, "then_branch", 0, c->output_count)},
                    {&f, kiln_onnx_graph_attr(c, "else_branch", 0, c->output_count)}};
    kiln_value *condition = as_scalar(c->b, input(c, 0));
    kiln_builder_fail(c->b, extend(&f, c->next));
    if (c->b->error) return failed(c);
    double truth;
    if (kiln_constant_scalar(condition, &truth)) {
        kiln_onnx_scope branch = kiln_onnx_inner_scope(c->scope, sides[truth == 0].graph);
        kiln_builder_fail(c->b, kiln_onnx_import_graph(&branch, c->b, NULL, 0, c->outputs));
        return c->outputs[0];
    }
    kiln_error *error = emit_fork(sides, condition);
    if (!f.disagrees && !f.has_impossible_side) return kiln_builder_fail(c->b, error);
    kiln_error_free(error);
    return specialise(c, sides, condition);
}

const kiln_onnx_rule kiln_onnx_branch_rules[] = {{"If", import_if, 1}, {0}};
