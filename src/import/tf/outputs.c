/* Choosing and naming the graph's outputs. */
#include <string.h>

#include "import/tf/importer.h"

static kiln_error *add_asked(kiln_tf_importer *im, const char *name, kiln_tf_outputs *out) {
    const kiln_tf_ports *ports = &im->model->outputs;
    const char *tensor_name = name;
    for (size_t i = 0; i < ports->count; i++) {
        if (strcmp(ports->at[i].key, name) == 0) tensor_name = ports->at[i].tensor;
    }
    kiln_tf_tensor tensor = kiln_tf_graph_find(im->source, tensor_name);
    if (!tensor.node) return kiln_tf_graph_unknown_name(im->source, "--output", tensor_name);
    for (size_t i = 0; i < out->count; i++) {
        if (strcmp(out->at[i].name, name) == 0) return NULL;
    }
    KILN_TRY_PUSH(im->arena, out, (kiln_tf_output){name, tensor});
    return NULL;
}

static kiln_error *list_signature_outputs(const kiln_tf_model *model) {
    kiln_text text = {0};
    kiln_text_printf(&text, "the outputs of the signature '%s' are:", model->signature);
    for (size_t i = 0; i < model->outputs.count; i++) {
        kiln_text_printf(&text, "%s '%s'", i ? "," : "", model->outputs.at[i].key);
    }
    return kiln_text_to_error(&text, KILN_INVALID_ARGUMENT);
}

static kiln_error *add_signature_outputs(kiln_tf_importer *im, kiln_tf_outputs *out) {
    const kiln_tf_model *model = im->model;
    for (size_t i = 0; i < model->outputs.count; i++) {
        const kiln_tf_port *port = &model->outputs.at[i];
        if (port->data_type == KILN_TF_STRING && model->outputs.count > 1) {
            kiln_logf(&im->request->log, KILN_LOG_NOTICE,
                      "the output '%s' is left out: it is a string", port->key);
            continue;
        }
        kiln_tf_tensor tensor = kiln_tf_graph_find(im->source, port->tensor);
        if (!tensor.node) {
            return kiln_errorf(KILN_INVALID_MODEL,
                               "the signature's output '%s' is not in the graph", port->key);
        }
        KILN_TRY_PUSH(im->arena, out, (kiln_tf_output){port->key, tensor});
    }
    kiln_logf(&im->request->log, KILN_LOG_INFO, "using the signature '%s'", model->signature);
    return out->count ? NULL
                      : kiln_errorf(KILN_UNSUPPORTED, "all of the signature's outputs are strings");
}

kiln_error *kiln_tf_choose_outputs(kiln_tf_importer *im, kiln_tf_outputs *out) {
    kiln_strings asked = im->request->outputs;
    bool has_signature = im->model->outputs.count > 0;
    if (!asked.count)
        return has_signature ? add_signature_outputs(im, out) : kiln_tf_guess_outputs(im, out);
    kiln_error *error = NULL;
    for (size_t i = 0; i < asked.count; i++)
        error = kiln_error_join(error, add_asked(im, asked.at[i], out));
    return error && has_signature ? kiln_error_join(error, list_signature_outputs(im->model))
                                  : error;
}

static kiln_error *add_alias(kiln_graph *graph, kiln_graph_port *port, const char *alias) {
    if (!alias) return kiln_out_of_memory();
    return strcmp(alias, port->name) == 0 ? NULL : kiln_graph_add_alias(graph, port, alias);
}

static kiln_error *add_aliases(kiln_tf_importer *im, kiln_graph_port *port, kiln_tf_tensor tensor) {
    kiln_graph *graph = im->builder.graph;
    if (tensor.index == 0) KILN_TRY(add_alias(graph, port, tensor.node->name));
    KILN_TRY(add_alias(graph, port,
                       kiln_arena_printf(im->arena, "%s:%d", tensor.node->name, tensor.index)));
    for (size_t i = 0; i < im->model->outputs.count; i++) {
        const kiln_tf_port *entry = &im->model->outputs.at[i];
        if (kiln_tf_same(kiln_tf_graph_find(im->source, entry->tensor), tensor)) {
            KILN_TRY(add_alias(graph, port, entry->key));
        }
    }
    return NULL;
}

kiln_error *kiln_tf_finish_outputs(kiln_tf_importer *im, const kiln_tf_outputs *outputs,
                                   kiln_value *const *values) {
    kiln_graph *graph = im->builder.graph;
    const char **names = KILN_NEW(im->arena, const char *, outputs->count);
    if (!names) return kiln_out_of_memory();
    for (size_t i = 0; i < outputs->count; i++) names[i] = outputs->at[i].name;
    KILN_TRY(kiln_graph_set_outputs(graph, names, values, outputs->count));
    for (size_t i = 0; i < outputs->count; i++) {
        KILN_TRY(add_aliases(im, &graph->outputs.at[i], outputs->at[i].tensor));
    }
    return NULL;
}
