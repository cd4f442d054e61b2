/* Reading the weights that a network holds as messages. */
#include <string.h>

#include "base/protobuf.h"
#include "import/network/network.h"

kiln_error *kiln_network_read_weights(const kiln_network *network, kiln_weights_reader *reader,
                                      const char *name, kiln_view *out_view) {
    kiln_onnx_tensor_reader *tensors = &reader->tensors;
    if (!tensors->graph) {
        reader->request.path = network->path;
        *tensors = (kiln_onnx_tensor_reader){&reader->arena, .request = &reader->request};
        KILN_TRY(kiln_graph_create(&tensors->graph));
    }
    const kiln_onnx_initializer *stored = kiln_map_get(&network->weights, name, strlen(name));
    kiln_value *value;
    KILN_TRY_NOTE(kiln_onnx_read_tensor(tensors, stored->message, stored->is_sparse, &value),
                  "initializer '%s'", name);
    *out_view = kiln_constant_view(value);
    return NULL;
}

void kiln_weights_reader_free(kiln_weights_reader *reader) {
    kiln_graph_destroy(reader->tensors.graph);
    kiln_arena_free(&reader->arena);
}

kiln_error *kiln_network_weights_form(const kiln_network *network, const char *name,
                                      kiln_view *out_form) {
    kiln_weights_reader reader = {0};
    kiln_error *error = kiln_network_read_weights(network, &reader, name, out_form);
    out_form->data = NULL;
    kiln_weights_reader_free(&reader);
    return error;
}

static kiln_error *absorb(kiln_network *network, kiln_weights_reader *reader, const char *name) {
    enum { EXTERNAL_DATA = 13 };
    kiln_onnx_initializer *stored = kiln_map_get(&network->weights, name, strlen(name));
    if (stored->is_sparse || !kiln_pb_last(stored->message, EXTERNAL_DATA).size) return NULL;
    kiln_view view;
    KILN_TRY(kiln_network_read_weights(network, reader, name, &view));
    kiln_text message = {0};
    kiln_encode_weights(name, &view, &message);
    return kiln_network_keep(network, &message, &stored->message);
}

/* One reader serves them all, so that data which overlaps counts against the limit. */
kiln_error *kiln_network_absorb_weights(kiln_network *network) {
    kiln_weights_reader reader = {0};
    kiln_error *error = NULL;
    for (size_t i = 0; !error && i < network->weight_names.count; i++) {
        error = absorb(network, &reader, network->weight_names.at[i]);
    }
    kiln_weights_reader_free(&reader);
    return error;
}
