/* Loop and Scan. */
#include "import/onnx/expansions.h"

/* A list's dtype is needed before the step that shows it, so it is guessed, and then corrected. */
typedef struct folder {
    const kiln_onnx_fold *fold;
    kiln_dtype *dtypes;
    bool has_guessed_wrong;
} folder;

static kiln_error *emit_fold_body(kiln_builder *b, void *user, kiln_value *const *params,
                                  kiln_value **out_results) {
    folder *f = user;
    const kiln_onnx_fold *fold = f->fold;
    KILN_TRY(fold->step(b, fold->user, params, out_results));
    KILN_TRY(kiln_builder_take_error(b));
    if (!out_results[0]) out_results[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    for (int i = 0, at = 1 + fold->carried_count; i < fold->collected_count; i++, at++) {
        f->has_guessed_wrong |= f->dtypes[i] != out_results[at]->type.dtype;
        f->dtypes[i] = out_results[at]->type.dtype;
        out_results[at] = KILN_EMIT(b, &kiln_op_list_insert, NULL, params[at], out_results[at]);
    }
    return NULL;
}

/* Stacks a list that a loop filled. If the loop cannot stop early, its length is known. */
static kiln_value *emit_collected(kiln_builder *b, kiln_value *list) {
    kiln_value *all = KILN_EMIT(b, &kiln_op_list_stack, NULL, list);
    if (b->error || !kiln_loop_runs_every_trip(list->producer)) return all;
    kiln_dim trips = kiln_type_element(&list->producer->inputs[0]->type, 0);
    trips = kiln_dim_max(trips, kiln_dim_of(0));
    return kiln_dim_is_unknown(trips) ? all : kiln_emit_splice_dims(b, all, 0, 1, &trips, 1);
}

kiln_value **kiln_onnx_emit_fold(const kiln_onnx_call *c, const kiln_onnx_fold *fold) {
    kiln_builder *b = c->b;
    int carried = fold->carried_count, count = carried + fold->collected_count;
    kiln_value **initial = kiln_onnx_scratch(c, 2 * (size_t)count, sizeof(kiln_value *));
    folder f = {fold, kiln_onnx_scratch(c, (size_t)fold->collected_count, sizeof(kiln_dtype))};
    if (b->error) return NULL;
    kiln_value **results = initial + count;
    for (int i = 0; i < carried; i++) initial[i] = fold->initial[i];
    for (int i = 0; i < fold->collected_count; i++) f.dtypes[i] = KILN_F32;
    for (int attempt = 0; attempt == 0 || (attempt == 1 && f.has_guessed_wrong); attempt++) {
        kiln_error_free(kiln_builder_take_error(b));
        for (int i = 0; i < fold->collected_count; i++) {
            kiln_list_new_attrs attrs = {f.dtypes[i]};
            initial[carried + i] = kiln_emit(b, &kiln_op_list_new, &attrs, NULL, 0);
        }
        kiln_emit_loop(b, fold->trips, fold->condition, initial, count, emit_fold_body, &f,
                       results);
    }
    for (int i = carried; i < count && !fold->keeps_lists; i++) {
        results[i] = emit_collected(b, results[i]);
    }
    return b->error ? NULL : results;
}

/* The graph that a Loop or a Scan repeats. */
typedef struct body {
    const kiln_onnx_call *c;
    const kiln_onnx_graph *graph;
    kiln_value **arguments;
    int carried_count, scanned_count;
    kiln_value **scanned; /* With the axis to scan first, in the order to scan it. */
} body;

static kiln_error *import_body(const body *repeated, kiln_builder *b, int argument_count,
                               kiln_value **out_results) {
    kiln_onnx_scope scope = kiln_onnx_inner_scope(repeated->c->scope, repeated->graph);
    KILN_TRY(kiln_onnx_import_graph(&scope, b, repeated->arguments, (size_t)argument_count,
                                    out_results));
    for (size_t i = 0; i < repeated->graph->results.count; i++) {
        if (out_results[i] != &scope.importer->empty_optional) continue;
        return kiln_errorf(KILN_UNSUPPORTED, "its body gives an empty optional");
    }
    return NULL;
}

/* Some exporters declare the counter and the condition with shape [1]. */
static kiln_value *as_declared(kiln_builder *b, kiln_value *scalar,
                               const kiln_onnx_value_info *info) {
    return info->has_shape && info->shape.rank == 1 ? flatten(b, scalar) : scalar;
}

static kiln_error *loop_step(kiln_builder *b, void *user, kiln_value *const *params,
                             kiln_value **out_results) {
    const body *loop = user;
    const kiln_onnx_value_info *declared = loop->graph->inputs.at;
    loop->arguments[0] = as_declared(b, params[0], &declared[0]);
    loop->arguments[1] = as_declared(b, kiln_emit_scalar(b, KILN_BOOL, 1), &declared[1]);
    for (int i = 0; i < loop->carried_count; i++) loop->arguments[2 + i] = params[1 + i];
    KILN_TRY(import_body(loop, b, 2 + loop->carried_count, out_results));
    out_results[0] = as_scalar(b, out_results[0]);
    return NULL;
}

static kiln_value *import_loop(kiln_onnx_call *c) {
    body loop = {c, .carried_count = c->input_count > 2 ? c->input_count - 2 : 0};
    if (c->output_count < loop.carried_count) {
        return KILN_ONNX_INVALID(c, "it has fewer outputs than carried values");
    }
    loop.graph = kiln_onnx_graph_attr(c, "body", 2 + loop.carried_count, 1 + c->output_count);
    loop.arguments = kiln_onnx_scratch(c, 2 + (size_t)loop.carried_count, sizeof(kiln_value *));
    kiln_onnx_fold fold = {.trips = input(c, 0) ? as_scalar(c->b, input(c, 0)) : NULL,
                           .condition = input(c, 1) ? as_scalar(c->b, input(c, 1)) : NULL,
                           .initial = loop.carried_count ? c->inputs + 2 : NULL,
                           .carried_count = loop.carried_count,
                           .collected_count = c->output_count - loop.carried_count,
                           .step = loop_step,
                           .user = &loop};
    kiln_value **results = kiln_onnx_emit_fold(c, &fold);
    for (int i = 0; results && i < c->output_count; i++) c->outputs[i] = results[i];
    return c->outputs[0];
}

static kiln_error *scan_step(kiln_builder *b, void *user, kiln_value *const *params,
                             kiln_value **out_results) {
    const body *scan = user;
    int states = scan->carried_count;
    for (int i = 0; i < states; i++) scan->arguments[i] = params[1 + i];
    for (int i = 0; i < scan->scanned_count; i++) {
        scan->arguments[states + i] = kiln_emit_gather(b, scan->scanned[i], params[0], 0);
    }
    return import_body(scan, b, states + scan->scanned_count, out_results + 1);
}

/* Element `index` of a list attribute; 0 if there is none. */
static int64_t listed(const kiln_onnx_call *c, const char *name, int index) {
    const kiln_onnx_attribute *list = kiln_onnx_attr(c, name, KILN_ONNX_INTS);
    return list && (size_t)index < list->ints.count ? list->ints.at[index] : 0;
}

static kiln_value *reversed_if(kiln_builder *b, bool is_reversed, kiln_value *x) {
    if (!is_reversed) return x;
    kiln_value *minus_one = kiln_emit_ints(b, (int64_t[]){-1}, 1);
    kiln_value *front = kiln_emit_ints(b, (int64_t[]){INT64_MIN}, 1);
    return KILN_EMIT(b, &kiln_op_slice, &((kiln_slice_attrs){{1, {0}}}), x, minus_one, front,
                     minus_one);
}

/* `operands` are the initial states and then the tensors to scan. */
static void emit_scan(body *scan, kiln_value *const *operands, kiln_value **out_values) {
    const kiln_onnx_call *c = scan->c;
    kiln_builder *b = c->b;
    int states = scan->carried_count;
    const char *directions = c->opset < 9 ? "directions" : "scan_input_directions";
    for (int i = 0; i < scan->scanned_count; i++) {
        kiln_value *x = operands[states + i];
        int axis = kiln_emit_axis(b, listed(c, "scan_input_axes", i), rank_of(x));
        x = kiln_emit_move_axis(b, x, axis, 0);
        scan->scanned[i] = reversed_if(b, listed(c, directions, i), x);
    }
    kiln_dim length = dim_at(scan->scanned[0], 0);
    kiln_onnx_fold fold = {kiln_emit_dim(b, length), NULL,      operands, states,
                           c->output_count - states, scan_step, scan};
    kiln_value **results = kiln_onnx_emit_fold(c, &fold);
    for (int i = 0; i < c->output_count; i++) {
        kiln_value *y = results ? results[i] : failed(c);
        if (i >= states) {
            y = reversed_if(b, listed(c, "scan_output_directions", i - states), y);
            int axis = kiln_emit_axis(b, listed(c, "scan_output_axes", i - states), rank_of(y));
            y = kiln_emit_move_axis(b, y, 0, axis);
        }
        out_values[i] = y;
    }
}

/* In opset 8 every operand has a batch axis in front, and input 0 is the samples' lengths. */
static kiln_error *scan_sample(kiln_builder *b, void *user, kiln_value *const *params,
                               kiln_value **out_results) {
    body *scan = user;
    const kiln_onnx_call *c = scan->c;
    kiln_value **operands = kiln_onnx_scratch(c, (size_t)c->input_count, sizeof(kiln_value *));
    if (!operands) return NULL;
    for (int i = 1; i < c->input_count; i++) {
        operands[i - 1] = kiln_emit_gather(b, input(c, i), params[0], 0);
    }
    emit_scan(scan, operands, out_results + 1);
    return NULL;
}

static kiln_value *import_scan(kiln_onnx_call *c) {
    int first = c->opset < 9, count = c->input_count - first;
    if (first && input(c, 0)) {
        return KILN_ONNX_UNSUPPORTED(c, "it has sequence_lens; export it with opset 9 or later");
    }
    for (int i = first; i < c->input_count; i++) {
        if (!input(c, i)) return KILN_ONNX_INVALID(c, "input %d is missing", i);
    }
    body scan = {c, .scanned_count = kiln_onnx_positive(c, "num_scan_inputs", 0)};
    scan.carried_count = count - scan.scanned_count;
    if (scan.carried_count < 0 || scan.carried_count > c->output_count) {
        return KILN_ONNX_INVALID(c, "'num_scan_inputs' does not fit its inputs and outputs");
    }
    scan.graph = kiln_onnx_graph_attr(c, "body", count, c->output_count);
    scan.arguments = kiln_onnx_scratch(c, (size_t)count, sizeof(kiln_value *));
    scan.scanned = kiln_onnx_scratch(c, (size_t)count, sizeof(kiln_value *));
    if (c->b->error) return failed(c);
    if (!first) {
        emit_scan(&scan, c->inputs, c->outputs);
        return c->outputs[0];
    }
    kiln_onnx_fold batch = {.trips = kiln_emit_dim(c->b, dim_at(input(c, 1), 0)),
                            .collected_count = c->output_count,
                            .step = scan_sample,
                            .user = &scan};
    kiln_value **results = kiln_onnx_emit_fold(c, &batch);
    for (int i = 0; results && i < c->output_count; i++) c->outputs[i] = results[i];
    return c->outputs[0];
}

static kiln_error *map_step(kiln_builder *b, void *user, kiln_value *const *params,
                            kiln_value **out_results) {
    const body *map = user;
    for (int i = 0; i < map->c->input_count; i++) {
        kiln_value *x = input(map->c, i);
        map->arguments[i] =
            x && x->type.is_list ? KILN_EMIT(b, &kiln_op_list_get, NULL, x, params[0]) : x;
    }
    return import_body(map, b, map->c->input_count, out_results + 1);
}

static kiln_value *import_sequence_map(kiln_onnx_call *c) {
    body map = {c, kiln_onnx_graph_attr(c, "body", c->input_count, c->output_count),
                kiln_onnx_scratch(c, (size_t)c->input_count, sizeof(kiln_value *))};
    kiln_onnx_fold fold = {.trips = KILN_EMIT(c->b, &kiln_op_list_length, NULL, input(c, 0)),
                           .collected_count = c->output_count,
                           .step = map_step,
                           .user = &map,
                           .keeps_lists = true};
    kiln_value **results = kiln_onnx_emit_fold(c, &fold);
    for (int i = 0; results && i < c->output_count; i++) c->outputs[i] = results[i];
    return c->outputs[0];
}

const kiln_onnx_rule kiln_onnx_loop_rules[] = {
    {"Loop", import_loop, .takes = KILN_ONNX_SEQUENCES},
    {"Scan", import_scan},
    {"SequenceMap", import_sequence_map, 1, .takes = KILN_ONNX_SEQUENCES},
    {0},
};
