/* Names, and the walk that imports a graph's nodes one by one. */
#include <string.h>

#include "import/onnx/rule.h"

kiln_onnx_scope kiln_onnx_inner_scope(kiln_onnx_scope *parent, const kiln_onnx_graph *graph) {
    return (kiln_onnx_scope){.importer = parent->importer,
                             .graph = graph,
                             .parent = parent,
                             .caller = parent->caller,
                             .opset = parent->opset};
}

/* The map cannot hold NULL, so an absent value is bound to the importer's address. */
kiln_error *kiln_onnx_bind(kiln_onnx_scope *scope, const char *name, kiln_value *value) {
    void *bound = value ? (void *)value : scope->importer;
    return kiln_map_put(&scope->importer->arena, &scope->values, name, strlen(name), bound);
}

kiln_error *kiln_onnx_look_up(kiln_onnx_scope *scope, const char *name, kiln_value **out_value) {
    *out_value = NULL;
    if (!*name) return NULL;
    for (size_t length = strlen(name); scope; scope = scope->parent) {
        void *bound = kiln_map_get(&scope->values, name, length);
        if (bound) {
            if (bound != scope->importer) *out_value = bound;
            return NULL;
        }
        if (scope->parent && scope->parent->graph == scope->graph) continue;
        const kiln_onnx_initializer *stored =
            kiln_map_get(&scope->graph->initializers, name, length);
        if (!stored) continue;
        kiln_error *error = kiln_onnx_read_tensor(&scope->importer->tensors, stored->message,
                                                  stored->is_sparse, out_value);
        if (error) scope->importer->has_bad_tensor = true;
        KILN_TRY_NOTE(error, "initializer '%s'", name);
        return kiln_onnx_bind(scope, name, *out_value);
    }
    return kiln_errorf(KILN_INVALID_MODEL, "no node, input or initializer gives tensor '%s'", name);
}

static kiln_error *call_function(const kiln_onnx_call *c) {
    const kiln_onnx_function *function = c->node->function;
    const kiln_onnx_graph *body = &function->body;
    if (c->node->inputs.count > body->inputs.count ||
        c->node->outputs.count > body->results.count) {
        return kiln_errorf(KILN_INVALID_MODEL, "it has more inputs or outputs than its function");
    }
    kiln_onnx_scope scope = {.importer = c->scope->importer,
                             .graph = body,
                             .caller = c,
                             .opset = function->opset > 0 ? function->opset : c->opset};
    for (size_t i = c->node->inputs.count; i < body->inputs.count; i++) {
        KILN_TRY(kiln_onnx_bind(&scope, body->inputs.at[i].name, NULL));
    }
    kiln_value **results = KILN_NEW(&scope.importer->arena, kiln_value *, body->results.count);
    if (!results) return kiln_out_of_memory();
    KILN_TRY(kiln_onnx_import_graph(&scope, c->b, c->inputs, c->node->inputs.count, results));
    for (int i = 0; i < c->output_count; i++) c->outputs[i] = results[i];
    return NULL;
}

static kiln_error *check_inputs(const kiln_onnx_call *c, const kiln_onnx_rule *rule) {
    for (int i = 0; i < rule->required_inputs; i++) {
        if (!input(c, i)) return kiln_errorf(KILN_INVALID_MODEL, "input %d is missing", i);
    }
    for (int i = 0; i < c->input_count; i++) {
        if (!c->inputs[i]) continue;
        if (c->inputs[i] == &c->scope->importer->empty_optional) {
            if (rule->takes == KILN_ONNX_OPTIONALS) continue;
            return kiln_errorf(KILN_INVALID_MODEL, "input %d is an empty optional", i);
        }
        if (c->inputs[i]->type.is_list && rule->takes == KILN_ONNX_TENSORS) {
            return kiln_errorf(KILN_INVALID_MODEL, "input %d is a sequence, not a tensor", i);
        }
    }
    return NULL;
}

static kiln_error *apply_rule(kiln_onnx_call *c) {
    const kiln_onnx_rule *rule = c->node->rule;
    KILN_TRY(check_inputs(c, rule));
    c->variant = rule->variant;
    kiln_builder_set_name(c->b, c->node->name, strlen(c->node->name));
    c->outputs[0] = rule->import(c);
    return kiln_builder_take_error(c->b);
}

static kiln_error *bind_outputs(const kiln_onnx_call *c) {
    for (int i = 0; i < c->output_count; i++) {
        const char *name = c->node->outputs.at[i];
        bool is_cut = kiln_map_get(&c->scope->values, name, strlen(name)) != NULL;
        if (is_cut || !is_wanted(c, i)) continue;
        if (!c->outputs[i]) {
            return kiln_errorf(KILN_UNSUPPORTED, "Kiln cannot give its output %d, '%s'", i, name);
        }
        if (!kiln_value_label(c->outputs[i], name)) return kiln_out_of_memory();
        KILN_TRY(kiln_onnx_bind(c->scope, name, c->outputs[i]));
    }
    return NULL;
}

static kiln_error *import_call(kiln_onnx_call *c) {
    const kiln_onnx_node *node = c->node;
    kiln_onnx_importer *importer = c->scope->importer;
    KILN_TRY(kiln_check_growth(&importer->request->limits, importer->graph->model_nodes,
                               ++importer->steps));
    KILN_TRY(kiln_check_nesting(&importer->request->limits, importer->depth));
    if (node->inputs.count >= KILN_ANY_COUNT || node->outputs.count >= KILN_ANY_COUNT) {
        return kiln_errorf(KILN_UNSUPPORTED, "it has %d or more inputs or outputs", KILN_ANY_COUNT);
    }
    c->input_count = (int)node->inputs.count;
    c->output_count = (int)node->outputs.count;
    c->inputs = KILN_NEW(&importer->arena, kiln_value *, node->inputs.count + node->outputs.count);
    if (!c->inputs) return kiln_out_of_memory();
    c->outputs = c->inputs + c->input_count;
    for (int i = 0; i < c->input_count; i++) {
        KILN_TRY(kiln_onnx_look_up(c->scope, node->inputs.at[i], &c->inputs[i]));
    }
    importer->depth++;
    kiln_error *error = node->function ? call_function(c) : apply_rule(c);
    importer->depth--;
    return error || c->has_bound_outputs ? error : bind_outputs(c);
}

kiln_error *kiln_onnx_import_step(kiln_onnx_scope *scope, kiln_builder *b, size_t *position) {
    const kiln_onnx_node *node = scope->graph->order.at[*position];
    kiln_onnx_call call = {.scope = scope,
                           .node = node,
                           .b = b,
                           .opset = node->opset ? node->opset : scope->opset,
                           .next = *position + 1};
    KILN_TRY_NOTE(import_call(&call), "node '%s' (%s)", node->name, node->op);
    *position = call.next;
    return NULL;
}

kiln_error *kiln_onnx_import_graph(kiln_onnx_scope *scope, kiln_builder *b,
                                   kiln_value *const *arguments, size_t argument_count,
                                   kiln_value **out_results) {
    const kiln_onnx_graph *graph = scope->graph;
    KILN_TRY(kiln_builder_take_error(b));
    for (size_t i = 0; i < argument_count; i++) {
        KILN_TRY(kiln_onnx_bind(scope, graph->inputs.at[i].name, arguments[i]));
    }
    const char *outer_name = b->name;
    for (size_t position = 0; position < graph->order.count;) {
        KILN_TRY(kiln_onnx_import_step(scope, b, &position));
    }
    b->name = outer_name;
    for (size_t i = 0; i < graph->results.count; i++) {
        KILN_TRY(kiln_onnx_look_up(scope, graph->results.at[i], &out_results[i]));
        if (!out_results[i]) return kiln_errorf(KILN_INVALID_MODEL, "output %zu is missing", i);
    }
    return NULL;
}
