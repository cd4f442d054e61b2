/* Defining a network layer by layer, or editing a parsed ONNX model, and building it. */
#ifndef KILN_NETWORK_H
#define KILN_NETWORK_H

#include "kiln/builder.h"
#include "kiln/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Inputs, weights, layers and outputs, joined by the names of tensors. Layers may come in any
 * order. It copies all that it is given, and what it gives is valid until it is next changed.
 * One thread at a time. */
typedef struct kiln_network kiln_network;

/* A layer that is added is one of ONNX's operators as this opset defines it, or a plugin. */
enum { KILN_NETWORK_OPSET = 23 };

typedef struct kiln_layer {
    const char *name;             /* For errors and profiles. NULL: its first output's. */
    const char *op;               /* Such as "Conv". */
    kiln_strings inputs, outputs; /* "" for an absent one. */
} kiln_layer;

KILN_API KILN_MUST_USE kiln_error *kiln_network_create(kiln_network **out_network);
/* Accepts NULL. */
KILN_API void kiln_network_destroy(kiln_network *network);

/* Adds all of one ONNX model: the `size` bytes at `data`, or if that is NULL, the file at `path`,
 * which must not be rewritten in place while the network lives. Weights in other files are found
 * beside `path`, which may be NULL if there is `data`. A failure adds nothing. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_parse(kiln_network *network, const char *path,
                                                      const void *data, size_t size);

/* How the caller feeds an input of a UFF model, whatever layout the model computes in. */
typedef struct kiln_uff_input {
    const char *name;
    const int64_t *shape; /* `rank` sizes, without the batch. */
    int32_t rank;
    bool is_channels_last;
} kiln_uff_input;

/* Fills an empty network from a UFF file's bytes. Each input gets an open batch axis; one that is
 * not in `inputs` has the file's shape. No `outputs` means those that the file marks. After a
 * failure the network is only fit to be destroyed. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_parse_uff(kiln_network *network, const void *data,
                                                          size_t size, const kiln_uff_input *inputs,
                                                          size_t input_count, kiln_strings outputs);

/* Replaces the list of inputs. Their `data` is not read, and a size of -1 is open. The inputs of a
 * layer's body need only a name. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_set_inputs(kiln_network *network,
                                                           const kiln_tensor *inputs, size_t count);
/* Replaces the list of outputs. Layers that none of them needs are left out of a build. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_set_outputs(kiln_network *network,
                                                            kiln_strings names);
/* Adds a constant in host memory, or replaces the one of that name. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_set_weights(kiln_network *network,
                                                            const kiln_tensor *weights);
/* Adds a note that the engine keeps, and that kiln_engine_describe() shows. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_add_metadata(kiln_network *network, const char *key,
                                                             const char *value);

/* Its shapes are checked by kiln_network_tensor() and by a build. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_add_layer(kiln_network *network,
                                                          const kiln_layer *layer,
                                                          const kiln_attribute *attributes,
                                                          size_t attribute_count);
/* Gives layer `index` another name, other inputs and other outputs. Its `op` must stay. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_edit_layer(kiln_network *network, size_t index,
                                                           const kiln_layer *layer);

/* NULL past the last. */
KILN_API const kiln_layer *kiln_network_layer(const kiln_network *network, size_t index);
KILN_API kiln_strings kiln_network_inputs(const kiln_network *network);
KILN_API kiln_strings kiln_network_outputs(const kiln_network *network);
KILN_API kiln_strings kiln_network_weights(const kiln_network *network);

/* Works out a tensor's type and shape, with -1 for each open size; `data` is NULL unless it is a
 * constant. Fails, naming the layer, if one that the tensor needs is wrong. `out_tensor` is valid
 * until the next call. Layers are worked out once, for as long as the network only grows. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_tensor(kiln_network *network, const char *name,
                                                       kiln_tensor *out_tensor);

/* True if a layer may have this `op`. */
KILN_API bool kiln_network_supports(const char *op);

/* As kiln_build(). The network can be changed and built again. */
KILN_API KILN_MUST_USE kiln_error *kiln_network_build(const kiln_network *network,
                                                      const kiln_build_options *options,
                                                      kiln_engine **out_engine);

#ifdef __cplusplus
}
#endif
#endif
