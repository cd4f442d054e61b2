/* Writing one UFF node as layers of a network. Values are the names of tensors.
 *
 * A writer keeps its first error. From then on every call does nothing, so that calls can nest. */
#ifndef KILN_IMPORT_UFF_WRITER_H
#define KILN_IMPORT_UFF_WRITER_H

#include "import/network/network.h"
#include "import/uff/model.h"

typedef struct kiln_uff_writer {
    kiln_uff_model *model;
    kiln_network *network;
    kiln_log log;
    kiln_uff_node *node;
    size_t name_count;
    kiln_error *error;
} kiln_uff_writer;

/* Returns "". */
KILN_PRINTF(2, 3) const char *kiln_uff_fail(kiln_uff_writer *w, const char *format, ...);
/* The node's input: of a node with several outputs, the first. */
const char *kiln_uff_input_at(kiln_uff_writer *w, size_t index);
/* -1 for an open size. `data` is NULL unless it is a constant. */
kiln_view kiln_uff_type(kiln_uff_writer *w, const char *x);
const char *kiln_uff_values(kiln_uff_writer *w, const kiln_view *view);
const char *kiln_uff_emit(kiln_uff_writer *w, const char *op, kiln_strings inputs,
                          const kiln_attribute *attributes, size_t attribute_count);
/* Returns `x` if there is nothing to do. */
const char *kiln_uff_transpose(kiln_uff_writer *w, const char *x, const kiln_ints *perm);
/* Makes `x` the node's one output, under the node's name. */
void kiln_uff_conclude(kiln_uff_writer *w, const char *x);

#define UFF_LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define UFF_IN(...) ((kiln_strings){UFF_LIST(const char *, __VA_ARGS__)})
#define UFF_OP(w, op, ...) kiln_uff_emit((w), (op), UFF_IN(__VA_ARGS__), NULL, 0)
#define UFF_OP_WITH(w, op, inputs, ...)                                                            \
    kiln_uff_emit((w), (op), (inputs), UFF_LIST(kiln_attribute, __VA_ARGS__))
#define UFF_INT(name, value) ((kiln_attribute){(name), KILN_ATTRIBUTE_INT, &(int64_t){(value)}, 1})
#define UFF_REAL(name, value) ((kiln_attribute){(name), KILN_ATTRIBUTE_FLOAT, &(float){(value)}, 1})
#define UFF_INTS(name, at, count) ((kiln_attribute){(name), KILN_ATTRIBUTE_INTS, (at), (count)})
#define UFF_VECTOR(w, ...) kiln_uff_vector((w), UFF_LIST(int64_t, __VA_ARGS__))

static inline const char *kiln_uff_vector(kiln_uff_writer *w, const int64_t *values, size_t count) {
    return kiln_uff_values(w, &(kiln_view){KILN_I64, {1, {(int64_t)count}}, (void *)values});
}

static inline const char *kiln_uff_cast(kiln_uff_writer *w, const char *x, kiln_dtype to) {
    return UFF_OP_WITH(w, "Cast", UFF_IN(x), UFF_INT("to", kiln_onnx_code_of(to)));
}

/* Gives the node's value, or NULL if it has set the node's outputs itself. */
typedef const char *kiln_uff_rule_fn(kiln_uff_writer *w);
typedef struct kiln_uff_rule {
    const char *op;
    kiln_uff_rule_fn *write;
} kiln_uff_rule;

/* layers.c and tensors.c. Each ends with a NULL `op`. */
extern const kiln_uff_rule kiln_uff_layer_rules[], kiln_uff_tensor_rules[];
/* plugins.c. Gives the nodes of the configs for TensorRT 4 their plugins' names and fields. */
void kiln_uff_modernise_plugins(kiln_uff_model *model);
kiln_uff_rule_fn kiln_uff_write_plugin;
bool kiln_uff_makes_anchors(const kiln_uff_node *node);
/* inputs.c. `given` is NULL unless the caller registered the input. */
const char *kiln_uff_write_input(kiln_uff_writer *w, const kiln_uff_input *given,
                                 const kiln_shape_request *hint, kiln_tensor *out_port);

#endif
