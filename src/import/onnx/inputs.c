/* The graph's inputs: those that the model declares, and the tensors that it is cut at. */
#include <string.h>

#include "import/onnx/importer.h"
#include "import/onnx/onnx.h"

static bool contains(kiln_strings names, const char *name) {
    for (size_t i = 0; i < names.count; i++) {
        if (strcmp(names.at[i], name) == 0) return true;
    }
    return false;
}

static const kiln_onnx_value_info *find_info(const kiln_onnx_value_infos *infos, const char *name) {
    for (size_t i = 0; i < infos->count; i++) {
        if (strcmp(infos->at[i].name, name) == 0) return &infos->at[i];
    }
    return NULL;
}

/* Converters write these for any open size, without meaning that the sizes are equal. */
static bool is_anonymous(const char *dim_name) {
    static const char *const names[] = {"", "?", "*", "-1", "None", "none", "unk", "dynamic"};
    return !dim_name || contains((kiln_strings){names, KILN_COUNT_OF(names)}, dim_name);
}

static kiln_error *declare(const kiln_onnx_value_info *info, kiln_input_declaration *out) {
    if (info->has_too_many_axes) {
        return kiln_too_many_axes();
    }
    if (info->container) {
        return kiln_errorf(KILN_UNSUPPORTED,
                           "it is a %s, and an engine takes plain tensors; name tensors after it "
                           "with --cut",
                           info->container);
    }
    KILN_TRY(kiln_onnx_dtype(info->element_type, &out->type.dtype));
    out->type.rank = info->has_shape ? info->shape.rank : KILN_RANK_UNSET;
    for (int axis = 0; axis < out->type.rank; axis++) {
        int64_t size = info->shape.dims[axis];
        out->type.dims[axis] = size < 0 ? kiln_dim_unknown() : kiln_dim_of(size);
        if (size < 0 && !is_anonymous(info->dim_names[axis])) {
            out->dim_names[axis] = info->dim_names[axis];
        }
    }
    return NULL;
}

static kiln_error *add_input(kiln_onnx_scope *scope, const kiln_input_declaration *declaration) {
    kiln_value *value;
    KILN_TRY(
        kiln_import_input(scope->importer->request, scope->importer->graph, declaration, &value));
    return kiln_onnx_bind(scope, declaration->name, value);
}

/* Imports the model up to `name`, into a graph that is thrown away. False if that fails. */
static bool infer_type(const kiln_import_request *request, const char *name, kiln_type *out) {
    kiln_import_request upstream = {.path = request->path,
                                    .bytes = request->bytes,
                                    .outputs = {&name, 1},
                                    .limits = request->limits};
    kiln_graph *graph = NULL;
    kiln_error *error = kiln_graph_create(&graph);
    if (!error) graph->limits = request->limits;
    if (!error) error = kiln_onnx_import(&upstream, graph);
    bool is_inferred = !error;
    if (is_inferred) {
        const kiln_type *found = &graph->main->last->inputs[0]->type;
        *out = (kiln_type){.dtype = found->dtype, .rank = found->rank};
        for (int axis = 0; axis < found->rank; axis++) {
            kiln_dim dim = found->dims[axis];
            out->dims[axis] = kiln_dim_is_constant(dim) ? dim : kiln_dim_unknown();
        }
    }
    kiln_error_free(error);
    kiln_graph_destroy(graph);
    kiln_import_request_free(&upstream);
    return is_inferred;
}

static kiln_error *add_cut(kiln_onnx_scope *scope, const char *name) {
    const kiln_import_request *request = scope->importer->request;
    const kiln_onnx_graph *graph = scope->graph;
    if (!kiln_onnx_is_read(graph, name, 0)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "no output depends on it");
    }
    const kiln_onnx_value_info *info = find_info(&graph->annotations, name);
    if (!info) info = find_info(&graph->outputs, name);
    kiln_input_declaration declaration = {name, .type = {KILN_F32, .rank = KILN_RANK_UNSET}};
    if (infer_type(request, name, &declaration.type)) return add_input(scope, &declaration);
    if (info && info->element_type) {
        KILN_TRY(declare(info, &declaration));
    } else {
        kiln_logf(&request->log, KILN_LOG_NOTICE,
                  "the model does not give the type of '%s'; it is taken to be float32", name);
    }
    return add_input(scope, &declaration);
}

static bool keeps_whole_model(const kiln_onnx_scope *scope) {
    const kiln_onnx_graph *graph = scope->graph;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (!kiln_onnx_is_result(graph, graph->outputs.at[i].name)) return false;
    }
    return scope->importer->request->cuts.count == 0;
}

kiln_error *kiln_onnx_import_inputs(kiln_onnx_scope *scope) {
    const kiln_import_request *request = scope->importer->request;
    const kiln_onnx_graph *graph = scope->graph;
    /* Callers feed a whole model all that it declares, used or not. */
    bool keeps_unused = keeps_whole_model(scope);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_onnx_value_info *info = &graph->inputs.at[i];
        kiln_input_declaration declaration = {.name = info->name};
        size_t length = strlen(info->name);
        bool has_default = kiln_map_get(&graph->initializers, info->name, length) != NULL;
        bool is_needed = !has_default && (keeps_unused || kiln_onnx_is_read(graph, info->name, 0));
        if (!is_needed && !kiln_import_mentions_input(request, &declaration) &&
            !contains(request->cuts, info->name)) {
            continue;
        }
        if (kiln_map_get(&scope->values, info->name, length)) {
            return kiln_errorf(KILN_INVALID_MODEL, "input '%s' is declared twice", info->name);
        }
        KILN_TRY_NOTE(declare(info, &declaration), "input '%s'", info->name);
        KILN_TRY(add_input(scope, &declaration));
    }
    for (size_t i = 0; i < request->cuts.count; i++) {
        const char *name = request->cuts.at[i];
        if (kiln_map_get(&scope->values, name, strlen(name))) continue;
        KILN_TRY_NOTE(add_cut(scope, name), "--cut '%s'", name);
    }
    return kiln_import_check_names(request);
}
