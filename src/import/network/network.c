/* Making and changing a network. */
#include "import/network/network.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "import/onnx/onnx.h"

static kiln_error *is_null(const char *what) {
    return kiln_errorf(KILN_INVALID_ARGUMENT, "%s is NULL", what);
}

kiln_error *kiln_network_create(kiln_network **out_network) {
    if (!out_network) return is_null("out_network");
    *out_network = calloc(1, sizeof **out_network);
    return *out_network ? NULL : kiln_out_of_memory();
}

void kiln_network_destroy(kiln_network *network) {
    if (!network) return;
    kiln_network_drop_draft(network);
    kiln_text_free(&network->model_fields);
    kiln_file_unmap(network->mapping);
    kiln_arena_free(&network->arena);
    free(network);
}

kiln_error *kiln_network_keep(kiln_network *network, kiln_text *text, kiln_bytes *out) {
    *out = (kiln_bytes){kiln_arena_copy(&network->arena, text->data, text->size), text->size};
    bool failed = text->failed || !out->data;
    kiln_text_free(text);
    return failed ? kiln_out_of_memory() : NULL;
}

static kiln_error *keep_name(kiln_network *network, const char *name, const char **out) {
    if (!name) return is_null("a name");
    *out = kiln_arena_string(&network->arena, name, strlen(name));
    return *out ? NULL : kiln_out_of_memory();
}

static kiln_error *keep_names(kiln_network *network, kiln_strings names, kiln_onnx_names *out) {
    if (names.count && !names.at) return is_null("a list of names");
    *out = (kiln_onnx_names){0};
    for (size_t i = 0; i < names.count; i++) {
        const char *name = NULL;
        KILN_TRY(keep_name(network, names.at[i], &name));
        KILN_TRY_PUSH(&network->arena, out, name);
    }
    return NULL;
}

static kiln_strings strings_of(const kiln_onnx_names *names) {
    return (kiln_strings){names->at, names->count};
}

static kiln_error *read_shape(const kiln_tensor *tensor, int64_t least, kiln_shape *out) {
    bool is_valid =
        tensor->rank >= 0 && tensor->rank <= KILN_MAX_RANK && (tensor->shape || !tensor->rank);
    kiln_shape known = {.rank = is_valid ? tensor->rank : 0};
    *out = known;
    for (int axis = 0; axis < out->rank; axis++) {
        out->dims[axis] = tensor->shape[axis];
        known.dims[axis] = out->dims[axis] < 0 && out->dims[axis] >= least ? 1 : out->dims[axis];
    }
    if (is_valid && kiln_shape_is_valid(&known)) return NULL;
    return kiln_errorf(
        KILN_INVALID_ARGUMENT,
        "it needs a shape of at most %d sizes, none below %d and not too large together",
        KILN_MAX_RANK, (int)least);
}

/* An open size keeps the name that a parsed model gave it, by which sizes are known to be equal. */
static kiln_error *declare_input(kiln_network *network, const kiln_tensor *input,
                                 kiln_onnx_value_info *out) {
    *out =
        (kiln_onnx_value_info){.element_type = kiln_onnx_code_of(input->dtype), .has_shape = true};
    KILN_TRY(keep_name(network, input->name, &out->name));
    KILN_TRY_NOTE(read_shape(input, -1, &out->shape), "input '%s'", input->name);
    for (size_t i = 0; i < network->inputs.count; i++) {
        const kiln_onnx_value_info *old = &network->inputs.at[i];
        if (strcmp(old->name, out->name) != 0 || old->shape.rank != out->shape.rank) continue;
        for (int axis = 0; axis < out->shape.rank; axis++) {
            if (out->shape.dims[axis] < 0) out->dim_names[axis] = old->dim_names[axis];
        }
    }
    return NULL;
}

kiln_error *kiln_network_set_inputs(kiln_network *network, const kiln_tensor *inputs,
                                    size_t count) {
    if (!network || (count && !inputs)) return is_null("the network or its inputs");
    kiln_onnx_value_infos infos = {0};
    kiln_onnx_names names = {0};
    for (size_t i = 0; i < count; i++) {
        kiln_onnx_value_info info;
        KILN_TRY(declare_input(network, &inputs[i], &info));
        KILN_TRY_PUSH(&network->arena, &infos, info);
        KILN_TRY_PUSH(&network->arena, &names, info.name);
    }
    kiln_network_drop_draft(network);
    network->inputs = infos;
    network->input_names = names;
    return NULL;
}

kiln_error *kiln_network_set_outputs(kiln_network *network, kiln_strings names) {
    if (!network) return is_null("the network");
    kiln_onnx_names kept;
    KILN_TRY(keep_names(network, names, &kept));
    network->output_names = kept;
    return NULL;
}

kiln_error *kiln_network_put_weights(kiln_network *network, const char *name,
                                     const kiln_onnx_initializer *stored) {
    kiln_onnx_initializer *known = kiln_map_get(&network->weights, name, strlen(name));
    if (known) {
        kiln_network_drop_draft(network);
        *known = *stored;
        return NULL;
    }
    known = kiln_arena_copy(&network->arena, stored, sizeof *stored);
    if (!known) return kiln_out_of_memory();
    KILN_TRY(kiln_map_put(&network->arena, &network->weights, name, strlen(name), known));
    KILN_TRY_PUSH(&network->arena, &network->weight_names, name);
    return NULL;
}

kiln_error *kiln_network_set_weights(kiln_network *network, const kiln_tensor *weights) {
    if (!network || !weights) return is_null("the network or its weights");
    const char *name = NULL;
    kiln_view view = {weights->dtype, .data = weights->data};
    KILN_TRY(keep_name(network, weights->name, &name));
    KILN_TRY_NOTE(read_shape(weights, 0, &view.shape), "weights '%s'", name);
    if (!kiln_dtype_size(view.dtype) || weights->memory != KILN_MEMORY_HOST ||
        (!view.data && kiln_view_size(&view))) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "weights '%s' need a type, and data on the host",
                           name);
    }
    kiln_text message = {0};
    kiln_onnx_initializer stored = {0};
    kiln_encode_weights(name, &view, &message);
    KILN_TRY(kiln_network_keep(network, &message, &stored.message));
    return kiln_network_put_weights(network, name, &stored);
}

kiln_error *kiln_network_add_metadata(kiln_network *network, const char *key, const char *value) {
    if (!network || !key || !value) return is_null("the network, the key or the value");
    kiln_encode_metadata(key, value, &network->model_fields);
    return network->model_fields.failed ? kiln_out_of_memory() : NULL;
}

static kiln_error *keep_layer(kiln_network *network, const kiln_layer *layer, kiln_layer *out) {
    kiln_onnx_names inputs, outputs;
    KILN_TRY(keep_names(network, layer->inputs, &inputs));
    KILN_TRY(keep_names(network, layer->outputs, &outputs));
    if (!outputs.count) return kiln_errorf(KILN_INVALID_ARGUMENT, "a layer needs an output");
    *out = (kiln_layer){.inputs = strings_of(&inputs), .outputs = strings_of(&outputs)};
    KILN_TRY(keep_name(network, layer->op, &out->op));
    return keep_name(network, layer->name ? layer->name : outputs.at[0], &out->name);
}

kiln_error *kiln_network_add_layer(kiln_network *network, const kiln_layer *layer,
                                   const kiln_attribute *attributes, size_t attribute_count) {
    if (!network || !layer || (attribute_count && !attributes)) {
        return is_null("the network, the layer or its attributes");
    }
    kiln_network_entry entry = {0};
    KILN_TRY(keep_layer(network, layer, &entry.layer));
    kiln_text message = {0};
    kiln_error *error = kiln_encode_layer(layer->op, attributes, attribute_count, &message);
    error = kiln_error_join(error, kiln_network_keep(network, &message, &entry.message));
    KILN_TRY_NOTE(error, "layer '%s'", entry.layer.name);
    KILN_TRY_PUSH(&network->arena, &network->layers, entry);
    return NULL;
}

kiln_error *kiln_network_edit_layer(kiln_network *network, size_t index, const kiln_layer *layer) {
    if (!network || !layer) return is_null("the network or the layer");
    const kiln_layer *old = kiln_network_layer(network, index);
    if (!old || !layer->op || strcmp(old->op, layer->op) != 0) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the network has no layer %zu with the op '%s'",
                           index, layer->op ? layer->op : "");
    }
    kiln_layer kept;
    KILN_TRY(keep_layer(network, layer, &kept));
    if (network->layers.at[index].is_drafted) kiln_network_drop_draft(network);
    network->layers.at[index].layer = kept;
    return NULL;
}

const kiln_layer *kiln_network_layer(const kiln_network *network, size_t index) {
    return index < network->layers.count ? &network->layers.at[index].layer : NULL;
}

kiln_strings kiln_network_inputs(const kiln_network *network) {
    return strings_of(&network->input_names);
}

kiln_strings kiln_network_outputs(const kiln_network *network) {
    return strings_of(&network->output_names);
}

kiln_strings kiln_network_weights(const kiln_network *network) {
    return strings_of(&network->weight_names);
}

bool kiln_network_supports(const char *op) {
    return op && kiln_onnx_supports(op);
}
