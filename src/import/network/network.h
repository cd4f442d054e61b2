/* A network is an ONNX model taken apart into its messages, so that the ONNX importer gives every
 * layer its meaning. Building joins the messages again. */
#ifndef KILN_IMPORT_NETWORK_NETWORK_H
#define KILN_IMPORT_NETWORK_NETWORK_H

#include "import/onnx/model.h"
#include "import/onnx/tensor.h"
#include "kiln/network.h"

/* Fields of ModelProto, GraphProto and NodeProto. */
enum {
    KILN_MODEL_IR_VERSION = 1,
    KILN_MODEL_GRAPH = 7,
    KILN_MODEL_OPSET = 8,
    KILN_MODEL_METADATA = 14
};
enum {
    KILN_GRAPH_NODE = 1,
    KILN_GRAPH_WEIGHT = 5,
    KILN_GRAPH_INPUT = 11,
    KILN_GRAPH_OUTPUT = 12,
    KILN_GRAPH_SPARSE_WEIGHT = 15
};
enum { KILN_NODE_INPUT = 1, KILN_NODE_OUTPUT, KILN_NODE_NAME, KILN_NODE_OP, KILN_NODE_ATTRIBUTE };

typedef struct kiln_network_entry {
    kiln_layer layer;
    kiln_bytes message; /* A NodeProto, whose own name, inputs and outputs `layer` overrides. */
    bool is_drafted;
} kiln_network_entry;

struct kiln_network {
    kiln_arena arena;
    const char *path;   /* Of the parsed model, or NULL. */
    kiln_bytes mapping; /* That file. */
    bool has_model;
    kiln_text model_fields; /* Those of a ModelProto but for its graph. */
    KILN_VEC(kiln_network_entry) layers;
    kiln_onnx_value_infos inputs;
    kiln_onnx_names input_names, output_names, weight_names;
    kiln_map weights; /* By name: a kiln_onnx_initializer. */
    struct kiln_network_draft *draft;
};

/* What kiln_network_encode() writes besides the model's own fields. */
enum {
    KILN_ENCODE_INPUTS = 1 << 0,
    KILN_ENCODE_NEW_LAYERS = 1 << 1, /* Those that are not drafted. */
    KILN_ENCODE_REST = 1 << 2,
    KILN_ENCODE_ALL = (1 << 3) - 1
};

/* encode.c. Each appends one message's fields. */
void kiln_network_encode(const kiln_network *network, unsigned parts, kiln_text *out);
void kiln_encode_weights(const char *name, const kiln_view *view, kiln_text *out);
/* Without its name, inputs and outputs. */
KILN_MUST_USE kiln_error *kiln_encode_layer(const char *op, const kiln_attribute *attributes,
                                            size_t count, kiln_text *out);
/* Appends a whole field of a ModelProto. */
void kiln_encode_metadata(const char *key, const char *value, kiln_text *out);
void kiln_encode_field(kiln_text *out, uint32_t number, const void *data, size_t size);
/* TensorProto.DataType; 0 for KILN_DTYPE_NONE. */
int64_t kiln_onnx_code_of(kiln_dtype dtype);

/* network.c */
/* Moves `text` into the network's arena. */
KILN_MUST_USE kiln_error *kiln_network_keep(kiln_network *network, kiln_text *text,
                                            kiln_bytes *out);
/* Keeps the pointers `name` and `stored->message.data`. */
KILN_MUST_USE kiln_error *kiln_network_put_weights(kiln_network *network, const char *name,
                                                   const kiln_onnx_initializer *stored);

/* draft.c. For a change that may alter the types worked out so far. */
void kiln_network_drop_draft(kiln_network *network);

/* weights.c */
/* Zero is a fresh one. What it reads lasts until it is freed. */
typedef struct kiln_weights_reader {
    kiln_arena arena;
    kiln_import_request request;
    kiln_onnx_tensor_reader tensors;
} kiln_weights_reader;

/* For a name that the network has. */
KILN_MUST_USE kiln_error *kiln_network_read_weights(const kiln_network *network,
                                                    kiln_weights_reader *reader, const char *name,
                                                    kiln_view *out_view);
void kiln_weights_reader_free(kiln_weights_reader *reader);
/* The type and shape of weights that the network has, with no data. */
KILN_MUST_USE kiln_error *kiln_network_weights_form(const kiln_network *network, const char *name,
                                                    kiln_view *out_form);
/* Copies in the weights that lie in other files. */
KILN_MUST_USE kiln_error *kiln_network_absorb_weights(kiln_network *network);

#endif
