/* Taking an ONNX model apart into a network. */
#include <string.h>

#include "base/file.h"
#include "base/protobuf.h"
#include "import/foreign.h"
#include "import/network/network.h"
#include "import/onnx/onnx.h"

static kiln_error *add_weights(kiln_network *network, kiln_bytes message, bool is_sparse) {
    enum { SPARSE_VALUES = 1, TENSOR_NAME = 8 };
    kiln_bytes name =
        kiln_pb_last(is_sparse ? kiln_pb_last(message, SPARSE_VALUES) : message, TENSOR_NAME);
    const char *kept = kiln_arena_string(&network->arena, (const char *)name.data, name.size);
    if (!kept) return kiln_out_of_memory();
    return kiln_network_put_weights(network, kept, &(kiln_onnx_initializer){message, is_sparse});
}

/* `*next_node` is the parsed form of the first node in `message`. */
static kiln_error *add_graph_fields(kiln_network *network, kiln_bytes message,
                                    const kiln_onnx_node **next_node) {
    kiln_pb_cursor cursor = {message};
    for (kiln_pb_field field; kiln_pb_next(&cursor, &field);) {
        if (field.number == KILN_GRAPH_NODE) {
            const kiln_onnx_node *node = (*next_node)++;
            kiln_layer layer = {node->name,
                                node->op,
                                {node->inputs.at, node->inputs.count},
                                {node->outputs.at, node->outputs.count}};
            KILN_TRY_PUSH(&network->arena, &network->layers,
                          (kiln_network_entry){layer, field.bytes});
        } else if (field.number == KILN_GRAPH_WEIGHT || field.number == KILN_GRAPH_SPARSE_WEIGHT) {
            KILN_TRY(add_weights(network, field.bytes, field.number == KILN_GRAPH_SPARSE_WEIGHT));
        }
    }
    return NULL;
}

/* Old files list their weights among the inputs too. */
static kiln_error *add_ports(kiln_network *network, const kiln_onnx_graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_onnx_value_info *info = &graph->inputs.at[i];
        if (kiln_map_get(&graph->initializers, info->name, strlen(info->name))) continue;
        if (info->has_too_many_axes)
            return kiln_error_note(kiln_too_many_axes(), "input '%s'", info->name);
        KILN_TRY_PUSH(&network->arena, &network->inputs, *info);
        KILN_TRY_PUSH(&network->arena, &network->input_names, info->name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        KILN_TRY_PUSH(&network->arena, &network->output_names, graph->outputs.at[i].name);
    }
    return NULL;
}

static kiln_error *add_model(kiln_network *network, kiln_bytes bytes) {
    if (!bytes.size) return kiln_errorf(KILN_INVALID_MODEL, "the model is empty");
    if (!kiln_onnx_recognise(bytes)) {
        KILN_TRY(kiln_refuse_foreign_file(bytes));
        return kiln_errorf(
            KILN_INVALID_MODEL,
            "this is no ONNX model; 'kiln build' takes TensorFlow and UFF models too");
    }
    kiln_onnx_model model;
    KILN_TRY(kiln_onnx_parse(&network->arena, bytes, &model));
    kiln_network_drop_draft(network);
    network->has_model = true;
    /* The oldest files name no opset, and an import that follows this one overrides it. */
    kiln_encode_field(&network->model_fields, KILN_MODEL_OPSET, "\x10\x01", 2);
    const kiln_onnx_node *next_node = model.graph.nodes.at;
    kiln_pb_cursor cursor = {bytes};
    for (kiln_pb_field field; kiln_pb_next(&cursor, &field);) {
        if (field.number == KILN_MODEL_GRAPH) {
            KILN_TRY(add_graph_fields(network, field.bytes, &next_node));
        } else if (field.wire == KILN_PB_BYTES) {
            kiln_encode_field(&network->model_fields, field.number, field.bytes.data,
                              field.bytes.size);
        }
    }
    return add_ports(network, &model.graph);
}

kiln_error *kiln_network_parse(kiln_network *network, const char *path, const void *data,
                               size_t size) {
    if (!network || (!path && !data)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the network or the model is NULL");
    }
    if (network->has_model) {
        return kiln_errorf(KILN_UNSUPPORTED, "the network holds a model already; create another");
    }
    const char *kept_path = path ? kiln_arena_string(&network->arena, path, strlen(path)) : NULL;
    kiln_bytes bytes = {data ? kiln_arena_copy(&network->arena, data, size) : NULL, size};
    if ((path && !kept_path) || (data && !bytes.data)) return kiln_out_of_memory();
    if (!data) KILN_TRY(kiln_file_map(path, &bytes));
    kiln_error *error = add_model(network, bytes);
    if (network->has_model) {
        network->path = kept_path;
        if (!data) network->mapping = bytes;
    } else if (!data) {
        kiln_file_unmap(bytes);
    }
    return path ? kiln_error_note(error, "%s", path) : error;
}
