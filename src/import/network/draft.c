/* The types of a network's tensors. Its layers are imported into a graph that is never built, each
 * batch of new ones as a scope inside the scope of those before. */
#include <stdlib.h>
#include <string.h>

#include "import/network/network.h"
#include "import/onnx/importer.h"

typedef struct kiln_network_draft {
    kiln_onnx_importer importer;
    kiln_import_request request;
    kiln_onnx_graph *root; /* Holds the inputs, and is given the network's weights. */
    kiln_onnx_scope *scope;
    kiln_shape shape; /* The last answer's. */
} draft;

void kiln_network_drop_draft(kiln_network *network) {
    draft *d = network->draft;
    if (!d) return;
    for (size_t i = 0; i < network->layers.count; i++) network->layers.at[i].is_drafted = false;
    kiln_graph_destroy(d->importer.graph);
    kiln_import_request_free(&d->request);
    kiln_arena_free(&d->importer.arena);
    free(d);
    network->draft = NULL;
}

/* Leaves those parts of the network in the importer's `model`. */
static kiln_error *read_parts(const kiln_network *network, unsigned parts) {
    kiln_onnx_importer *importer = &network->draft->importer;
    kiln_text text = {0};
    kiln_network_encode(network, parts, &text);
    kiln_bytes bytes = {kiln_arena_copy(&importer->arena, text.data, text.size), text.size};
    bool failed = text.failed || !bytes.data;
    kiln_text_free(&text);
    return failed ? kiln_out_of_memory()
                  : kiln_onnx_parse(&importer->arena, bytes, &importer->model);
}

/* A scope inside the draft's, for the importer's `model`. NULL if memory ran out. */
static kiln_onnx_scope *new_scope(draft *d) {
    kiln_onnx_importer *importer = &d->importer;
    kiln_onnx_scope scope = {
        .importer = importer, .parent = d->scope, .opset = importer->model.opset};
    scope.graph = kiln_arena_copy(&importer->arena, &importer->model.graph, sizeof *scope.graph);
    return scope.graph ? kiln_arena_copy(&importer->arena, &scope, sizeof scope) : NULL;
}

static kiln_error *start_draft(kiln_network *network) {
    draft *d = network->draft = calloc(1, sizeof *d);
    if (!d) return kiln_out_of_memory();
    kiln_onnx_importer *importer = &d->importer;
    importer->request = &d->request;
    KILN_TRY(kiln_graph_create(&importer->graph));
    importer->graph->limits = d->request.limits;
    importer->tensors = (kiln_onnx_tensor_reader){&importer->arena, importer->graph, &d->request};
    d->request.path = network->path;
    KILN_TRY(read_parts(network, KILN_ENCODE_INPUTS));
    d->scope = new_scope(d);
    if (!d->scope) return kiln_out_of_memory();
    d->root = (kiln_onnx_graph *)d->scope->graph;
    return kiln_onnx_import_inputs(d->scope);
}

static kiln_error *want_every_output(kiln_onnx_importer *importer) {
    kiln_onnx_graph *graph = &importer->model.graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kiln_onnx_names *outputs = &graph->nodes.at[i].outputs;
        for (size_t k = 0; k < outputs->count; k++) {
            if (*outputs->at[k]) KILN_TRY_PUSH(&importer->arena, &graph->results, outputs->at[k]);
        }
    }
    return NULL;
}

/* Imports the new layers that `name` needs, or with NULL, all. */
static kiln_error *import_new_layers(kiln_network *network, const char *name,
                                     kiln_onnx_scope **out_scope) {
    draft *d = network->draft;
    kiln_onnx_importer *importer = &d->importer;
    kiln_import_request_free(&d->request);
    d->request.path = network->path;
    KILN_TRY(read_parts(network, KILN_ENCODE_NEW_LAYERS));
    if (name) KILN_TRY_PUSH(&importer->arena, &importer->model.graph.results, name);
    if (!name) KILN_TRY(want_every_output(importer));
    KILN_TRY(kiln_onnx_schedule(importer));
    KILN_TRY(kiln_import_check_supported(&d->request));
    kiln_value **results =
        KILN_NEW(&importer->arena, kiln_value *, importer->model.graph.results.count);
    *out_scope = new_scope(d);
    if (!results || !*out_scope) return kiln_out_of_memory();
    kiln_builder b = kiln_builder_at_end(importer->graph->main);
    return kiln_onnx_import_graph(*out_scope, &b, NULL, 0, results);
}

static bool found(kiln_error *error) {
    kiln_error_free(error);
    return !error;
}

static kiln_error *find_value(kiln_network *network, const char *name, kiln_value **out_value) {
    draft *d = network->draft;
    d->root->initializers = network->weights;
    if (found(kiln_onnx_look_up(d->scope, name, out_value))) return NULL;
    kiln_onnx_scope *scope = NULL;
    if (found(import_new_layers(network, NULL, &scope))) {
        for (size_t i = 0; i < network->layers.count; i++) network->layers.at[i].is_drafted = true;
        d->scope = scope;
    } else {
        /* The fault may lie in a layer that this tensor does not need. */
        KILN_TRY(import_new_layers(network, name, &scope));
    }
    return kiln_onnx_look_up(scope, name, out_value);
}

kiln_error *kiln_network_tensor(kiln_network *network, const char *name, kiln_tensor *out_tensor) {
    if (!network || !name || !out_tensor) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the network, the name or out_tensor is NULL");
    }
    kiln_error *error = network->draft ? NULL : start_draft(network);
    if (error) {
        kiln_network_drop_draft(network);
        return error;
    }
    draft *d = network->draft;
    kiln_value *value = NULL;
    KILN_TRY(find_value(network, name, &value));
    if (!value || value->type.is_list || value == &d->importer.empty_optional) {
        return kiln_errorf(KILN_UNSUPPORTED, "'%s' is no tensor", name);
    }
    for (int axis = 0; axis < value->type.rank; axis++) {
        kiln_dim dim = value->type.dims[axis];
        d->shape.dims[axis] = kiln_dim_is_constant(dim) ? dim.value : -1;
    }
    void *data = value->weight ? (void *)value->weight->data : NULL;
    *out_tensor = (kiln_tensor){name, data, d->shape.dims, value->type.rank, value->type.dtype};
    return NULL;
}
