/* Writing a network as ONNX's protobuf messages. Field numbers are those of onnx.proto. */
#include <string.h>

#include "base/protobuf.h"
#include "base/serial.h"
#include "import/network/network.h"
#include "import/onnx/tensor.h"

enum { IR_VERSION = 10, NODE_DOMAIN = 7, ELEMENT_TYPES = 17 };

static void put_number(kiln_text *out, uint32_t number, uint64_t value) {
    kiln_write_varint(out, (uint64_t)number << 3 | KILN_PB_VARINT);
    kiln_write_varint(out, value);
}

void kiln_encode_field(kiln_text *out, uint32_t number, const void *data, size_t size) {
    kiln_write_varint(out, (uint64_t)number << 3 | KILN_PB_BYTES);
    kiln_write_bytes(out, size ? data : "", size);
}

static void put_string(kiln_text *out, uint32_t number, const char *string) {
    kiln_encode_field(out, number, string, strlen(string));
}

/* Frees `message`. */
static void put_message(kiln_text *out, uint32_t number, kiln_text *message) {
    kiln_encode_field(out, number, message->data, message->size);
    out->failed |= message->failed;
    kiln_text_free(message);
}

int64_t kiln_onnx_code_of(kiln_dtype dtype) {
    for (int64_t code = 0; code < ELEMENT_TYPES; code++) {
        if (kiln_onnx_element_of(code)->dtype == dtype) return code;
    }
    return 0;
}

void kiln_encode_weights(const char *name, const kiln_view *view, kiln_text *out) {
    enum { DIMS = 1, DATA_TYPE = 2, NAME = 8, RAW_DATA = 9 };
    for (int i = 0; i < view->shape.rank; i++) put_number(out, DIMS, (uint64_t)view->shape.dims[i]);
    put_number(out, DATA_TYPE, (uint64_t)kiln_onnx_code_of(view->dtype));
    put_string(out, NAME, name);
    kiln_encode_field(out, RAW_DATA, view->data, kiln_view_size(view));
}

void kiln_encode_metadata(const char *key, const char *value, kiln_text *out) {
    kiln_text entry = {0};
    put_string(&entry, 1, key);
    put_string(&entry, 2, value);
    put_message(out, KILN_MODEL_METADATA, &entry);
}

static void put_declaration(kiln_text *out, uint32_t number, const kiln_onnx_value_info *info) {
    enum { NAME = 1, TYPE = 2, TENSOR = 1, SEQUENCE = 4, ELEMENT = 1, SHAPE = 2, DIM = 1 };
    enum { DIM_VALUE = 1, DIM_PARAM = 2 };
    kiln_text shape = {0}, tensor = {0}, type = {0}, message = {0};
    put_number(&tensor, ELEMENT, (uint64_t)info->element_type);
    for (int axis = 0; axis < info->shape.rank; axis++) {
        kiln_text dim = {0};
        if (info->shape.dims[axis] >= 0)
            put_number(&dim, DIM_VALUE, (uint64_t)info->shape.dims[axis]);
        if (info->dim_names[axis]) put_string(&dim, DIM_PARAM, info->dim_names[axis]);
        put_message(&shape, DIM, &dim);
    }
    if (info->has_shape) put_message(&tensor, SHAPE, &shape);
    put_message(&type, info->container ? SEQUENCE : TENSOR, &tensor);
    put_string(&message, NAME, info->name);
    put_message(&message, TYPE, &type);
    put_message(out, number, &message);
}

static void put_layer(kiln_text *out, const kiln_network_entry *entry) {
    const kiln_layer *layer = &entry->layer;
    kiln_text node = {0};
    kiln_pb_cursor cursor = {entry->message};
    for (kiln_pb_field field; kiln_pb_next(&cursor, &field);) {
        if (field.number < KILN_NODE_OP || field.wire != KILN_PB_BYTES) continue;
        kiln_encode_field(&node, field.number, field.bytes.data, field.bytes.size);
    }
    put_string(&node, KILN_NODE_NAME, layer->name);
    for (size_t i = 0; i < layer->inputs.count; i++)
        put_string(&node, KILN_NODE_INPUT, layer->inputs.at[i]);
    for (size_t i = 0; i < layer->outputs.count; i++)
        put_string(&node, KILN_NODE_OUTPUT, layer->outputs.at[i]);
    put_message(out, KILN_GRAPH_NODE, &node);
}

static void encode_graph(const kiln_network *network, unsigned parts, kiln_text *out) {
    for (size_t i = 0; parts & KILN_ENCODE_INPUTS && i < network->inputs.count; i++) {
        put_declaration(out, KILN_GRAPH_INPUT, &network->inputs.at[i]);
    }
    for (size_t i = 0; i < network->layers.count; i++) {
        const kiln_network_entry *entry = &network->layers.at[i];
        if (parts & (entry->is_drafted ? KILN_ENCODE_REST : KILN_ENCODE_NEW_LAYERS))
            put_layer(out, entry);
    }
    if (!(parts & KILN_ENCODE_REST)) return;
    for (size_t i = 0; i < network->output_names.count; i++) {
        put_declaration(out, KILN_GRAPH_OUTPUT,
                        &(kiln_onnx_value_info){network->output_names.at[i]});
    }
    for (size_t i = 0; i < network->weight_names.count; i++) {
        const char *name = network->weight_names.at[i];
        const kiln_onnx_initializer *stored = kiln_map_get(&network->weights, name, strlen(name));
        kiln_encode_field(out, stored->is_sparse ? KILN_GRAPH_SPARSE_WEIGHT : KILN_GRAPH_WEIGHT,
                          stored->message.data, stored->message.size);
    }
}

void kiln_network_encode(const kiln_network *network, unsigned parts, kiln_text *out) {
    enum { OPSET_VERSION = 2, LENGTH_BYTES = 9 };
    put_number(out, KILN_MODEL_IR_VERSION, IR_VERSION);
    if (!network->has_model) {
        kiln_text opset = {0};
        put_number(&opset, OPSET_VERSION, KILN_NETWORK_OPSET);
        put_message(out, KILN_MODEL_OPSET, &opset);
    }
    kiln_text_append(out, kiln_text_string(&network->model_fields), network->model_fields.size);
    out->failed |= network->model_fields.failed;

    /* The graph's length is a varint of fixed width, filled in last: the weights are copied once.
     */
    kiln_write_varint(out, KILN_MODEL_GRAPH << 3 | KILN_PB_BYTES);
    kiln_text_append(out, (char[LENGTH_BYTES]){0}, LENGTH_BYTES);
    size_t start = out->size;
    encode_graph(network, parts, out);
    for (int i = 0; !out->failed && i < LENGTH_BYTES; i++) {
        uint64_t bits = (uint64_t)(out->size - start) >> 7 * i & 0x7f;
        out->data[start - LENGTH_BYTES + i] = (char)(bits | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
    }
}

static kiln_error *put_attribute(kiln_text *out, const kiln_attribute *attribute) {
    enum { NAME = 1, F, I, S, T, G, FLOATS, INTS, STRINGS, TYPE = 20 };
    static const kiln_onnx_attribute_kind kinds[] = {
        [KILN_ATTRIBUTE_INT] = KILN_ONNX_INT,       [KILN_ATTRIBUTE_FLOAT] = KILN_ONNX_FLOAT,
        [KILN_ATTRIBUTE_TEXT] = KILN_ONNX_STRING,   [KILN_ATTRIBUTE_INTS] = KILN_ONNX_INTS,
        [KILN_ATTRIBUTE_FLOATS] = KILN_ONNX_FLOATS, [KILN_ATTRIBUTE_NETWORK] = KILN_ONNX_GRAPH,
        [KILN_ATTRIBUTE_TEXTS] = KILN_ONNX_STRINGS};
    kiln_onnx_attribute_kind kind = (unsigned)attribute->kind < KILN_COUNT_OF(kinds)
                                        ? kinds[attribute->kind]
                                        : KILN_ONNX_UNTYPED;
    bool is_single = kind == KILN_ONNX_INT || kind == KILN_ONNX_FLOAT || kind == KILN_ONNX_GRAPH;
    if (!attribute->name || !kind || (!attribute->values && (is_single || attribute->count))) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "an attribute lacks its name, kind or values");
    }
    const int64_t *ints = attribute->values;
    const char *const *texts = attribute->values;
    for (size_t i = 0; kind == KILN_ONNX_STRINGS && i < attribute->count; i++) {
        if (texts[i]) continue;
        return kiln_errorf(KILN_INVALID_ARGUMENT, "a text of attribute '%s' is NULL",
                           attribute->name);
    }
    kiln_text message = {0}, body = {0};
    put_string(&message, NAME, attribute->name);
    put_number(&message, TYPE, kind);
    switch (attribute->kind) {
    case KILN_ATTRIBUTE_INT: put_number(&message, I, (uint64_t)ints[0]); break;
    case KILN_ATTRIBUTE_FLOAT:
        kiln_write_varint(&message, F << 3 | KILN_PB_FIXED32);
        kiln_text_append(&message, attribute->values, sizeof(float));
        break;
    case KILN_ATTRIBUTE_TEXT:
        kiln_encode_field(&message, S, attribute->values, attribute->count);
        break;
    case KILN_ATTRIBUTE_INTS:
        for (size_t i = 0; i < attribute->count; i++) put_number(&message, INTS, (uint64_t)ints[i]);
        break;
    case KILN_ATTRIBUTE_FLOATS:
        kiln_encode_field(&message, FLOATS, attribute->values, attribute->count * sizeof(float));
        break;
    case KILN_ATTRIBUTE_TEXTS:
        for (size_t i = 0; i < attribute->count; i++) put_string(&message, STRINGS, texts[i]);
        break;
    case KILN_ATTRIBUTE_NETWORK:
        encode_graph(attribute->values, KILN_ENCODE_ALL, &body);
        put_message(&message, G, &body);
        break;
    }
    put_message(out, KILN_NODE_ATTRIBUTE, &message);
    return NULL;
}

kiln_error *kiln_encode_layer(const char *op, const kiln_attribute *attributes, size_t count,
                              kiln_text *out) {
    _Static_assert((int)KILN_NETWORK_OPSET == (int)KILN_ONNX_LAYER_OPSET, "the importer's");
    put_string(out, KILN_NODE_OP, op);
    put_string(out, NODE_DOMAIN, KILN_ONNX_LAYER_DOMAIN);
    for (size_t i = 0; i < count; i++) KILN_TRY(put_attribute(out, &attributes[i]));
    return NULL;
}
