/* The importer's stages, from bytes to a finished graph. */
#include <inttypes.h>
#include <string.h>

#include "base/spelling.h"
#include "import/onnx/importer.h"
#include "import/onnx/onnx.h"

enum { MAX_LISTED_OUTPUTS = 12 };

static kiln_error *list_tensors(kiln_onnx_importer *importer, kiln_onnx_names *out) {
    const kiln_onnx_graph *graph = &importer->model.graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        KILN_TRY_PUSH(&importer->arena, out, graph->inputs.at[i].name);
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kiln_onnx_names *outputs = &graph->nodes.at[i].outputs;
        for (size_t k = 0; k < outputs->count; k++) {
            if (*outputs->at[k]) KILN_TRY_PUSH(&importer->arena, out, outputs->at[k]);
        }
    }
    return NULL;
}

/* A node's name in place of its output's is the usual mistake. */
static const char *suggest_tensor(const kiln_onnx_graph *graph, const kiln_onnx_names *tensors,
                                  const char *name) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kiln_onnx_node *node = &graph->nodes.at[i];
        if (node->outputs.count && strcmp(node->name, name) == 0) return node->outputs.at[0];
    }
    return kiln_nearest_word(name, tensors->at, tensors->count);
}

static kiln_error *check_tensor(const kiln_onnx_graph *graph, const kiln_onnx_names *tensors,
                                const char *flag, const char *name) {
    if (kiln_map_get(&graph->initializers, name, strlen(name))) return NULL;
    for (size_t i = 0; i < tensors->count; i++) {
        if (strcmp(tensors->at[i], name) == 0) return NULL;
    }
    kiln_text text = {0};
    kiln_text_printf(&text, "%s: the model has no tensor '%s'", flag, name);
    const char *suggestion = suggest_tensor(graph, tensors, name);
    if (suggestion) kiln_text_printf(&text, " (did you mean '%s'?)", suggestion);
    for (size_t i = 0; i < graph->outputs.count && i < MAX_LISTED_OUTPUTS; i++) {
        kiln_text_printf(&text, "%s'%s'", i ? ", " : "; its outputs are ",
                         graph->outputs.at[i].name);
    }
    if (graph->outputs.count > MAX_LISTED_OUTPUTS) kiln_text_puts(&text, " and more");
    return kiln_text_to_error(&text, KILN_INVALID_ARGUMENT);
}

static kiln_error *check_requested_tensors(kiln_onnx_importer *importer) {
    const kiln_import_request *request = importer->request;
    const kiln_onnx_graph *graph = &importer->model.graph;
    kiln_onnx_names tensors = {0};
    KILN_TRY(list_tensors(importer, &tensors));
    kiln_error *error = NULL;
    for (size_t i = 0; i < request->outputs.count; i++) {
        const char *name = request->outputs.at[i];
        error = kiln_error_join(error, check_tensor(graph, &tensors, "--output", name));
    }
    for (size_t i = 0; i < request->cuts.count; i++) {
        error = kiln_error_join(error, check_tensor(graph, &tensors, "--cut", request->cuts.at[i]));
    }
    return error;
}

static kiln_error *choose_results(kiln_onnx_importer *importer) {
    kiln_strings asked = importer->request->outputs;
    kiln_onnx_graph *graph = &importer->model.graph;
    kiln_map seen = {0};
    for (size_t i = 0; i < (asked.count ? asked.count : graph->outputs.count); i++) {
        const char *name = asked.count ? asked.at[i] : graph->outputs.at[i].name;
        if (kiln_map_get(&seen, name, strlen(name))) continue;
        KILN_TRY(kiln_map_put(&importer->arena, &seen, name, strlen(name), graph));
        KILN_TRY_PUSH(&importer->arena, &graph->results, name);
    }
    if (graph->results.count) return NULL;
    return kiln_errorf(KILN_INVALID_MODEL, "the model has no outputs; name some with --output");
}

static kiln_error *check_results(const kiln_onnx_importer *importer, kiln_value *const *values) {
    const kiln_onnx_graph *graph = &importer->model.graph;
    for (size_t i = 0; i < graph->results.count; i++) {
        bool is_list = values[i]->type.is_list;
        if (!is_list && values[i] != &importer->empty_optional) continue;
        return kiln_errorf(
            KILN_UNSUPPORTED,
            "output '%s': it is %s, and an engine gives tensors; name others with --output",
            graph->results.at[i], is_list ? "a sequence" : "an empty optional");
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const kiln_onnx_value_info *info = &graph->outputs.at[i];
        if (!info->element_type || !kiln_onnx_is_result(graph, info->name)) continue;
        KILN_TRY_NOTE(kiln_onnx_dtype(info->element_type, &(kiln_dtype){0}), "output '%s'",
                      info->name);
    }
    return NULL;
}

static kiln_error *import_main_graph(kiln_onnx_importer *importer) {
    const kiln_onnx_graph *source = &importer->model.graph;
    kiln_onnx_scope scope = {.importer = importer, .graph = source, .opset = importer->model.opset};
    KILN_TRY(kiln_onnx_import_inputs(&scope));
    kiln_value **results = KILN_NEW(&importer->arena, kiln_value *, source->results.count);
    if (!results) return kiln_out_of_memory();
    kiln_builder b = kiln_builder_at_end(importer->graph->main);
    KILN_TRY(kiln_onnx_import_graph(&scope, &b, NULL, 0, results));
    KILN_TRY(check_results(importer, results));
    return kiln_graph_set_outputs(importer->graph, source->results.at, results,
                                  source->results.count);
}

static kiln_error *describe_model(const kiln_onnx_importer *importer) {
    kiln_import_request *request = importer->request;
    const kiln_onnx_model *model = &importer->model;
    request->format = kiln_arena_printf(&request->arena, "ONNX (opset %" PRId64 ")", model->opset);
    if (!request->format) return kiln_out_of_memory();
    if (model->opset > KILN_ONNX_NEWEST_OPSET) {
        kiln_logf(&request->log, KILN_LOG_NOTICE,
                  "the model uses opset %" PRId64 "; its operators are read as opset %d defines "
                  "them, so check the results",
                  model->opset, KILN_ONNX_NEWEST_OPSET);
    }
    for (size_t i = 0; i < model->metadata.count; i++) {
        const kiln_onnx_entry *entry = &model->metadata.at[i];
        if (!strcmp(entry->key, KILN_ONNX_FORMAT_KEY)) {
            request->format = kiln_arena_printf(&request->arena, "%s", entry->value);
        } else {
            KILN_TRY(kiln_graph_add_metadata(importer->graph, entry->key, entry->value));
        }
    }
    return request->format ? NULL : kiln_out_of_memory();
}

static kiln_error *import_model(kiln_onnx_importer *importer) {
    kiln_import_request *request = importer->request;
    if (request->signature || request->tags) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "%s chooses a part of a SavedModel, but this is an ONNX model",
                           request->signature ? "--signature" : "--tags");
    }
    KILN_TRY(kiln_onnx_parse(&importer->arena, request->bytes, &importer->model));
    KILN_TRY(describe_model(importer));
    KILN_TRY(check_requested_tensors(importer));
    KILN_TRY(choose_results(importer));
    if (request->outline) return kiln_onnx_outline(importer);
    KILN_TRY(kiln_onnx_schedule(importer));
    KILN_TRY(kiln_import_check_supported(request));
    return import_main_graph(importer);
}

kiln_error *kiln_onnx_import(kiln_import_request *request, kiln_graph *graph) {
    kiln_onnx_importer importer = {.request = request, .graph = graph};
    importer.tensors = (kiln_onnx_tensor_reader){&importer.arena, graph, request};
    kiln_error *error = import_model(&importer);
    kiln_arena_free(&importer.arena);
    return error;
}
