/* Reading the small messages of TensorFlow's files: attributes, shapes and tensors. */
#ifndef KILN_IMPORT_TF_PROTO_H
#define KILN_IMPORT_TF_PROTO_H

#include "base/protobuf.h"
#include "ir/builder.h"

/* The DataTypes that are not numbers but need telling apart. */
enum { KILN_TF_STRING = 7, KILN_TF_RESOURCE = 20, KILN_TF_VARIANT = 21 };

enum { KILN_TF_GRAPH_NODE = 1, KILN_TF_FUNCTION_NODE = 3 };
enum { KILN_TF_NODE_NAME = 1, KILN_TF_NODE_OP = 2, KILN_TF_NODE_INPUT = 3, KILN_TF_NODE_ATTR = 5 };
enum { KILN_TF_ENTRY_KEY = 1, KILN_TF_ENTRY_VALUE = 2 };

/* The fields of an AttrValue, and of its list. */
typedef enum kiln_tf_attr_kind {
    KILN_TF_ATTR_LIST = 1,
    KILN_TF_ATTR_STRING = 2,
    KILN_TF_ATTR_INT = 3,
    KILN_TF_ATTR_FLOAT = 4,
    KILN_TF_ATTR_BOOL = 5,
    KILN_TF_ATTR_TYPE = 6,
    KILN_TF_ATTR_SHAPE = 7,
    KILN_TF_ATTR_TENSOR = 8,
    KILN_TF_ATTR_FUNCTIONS = 9,
    KILN_TF_ATTR_FUNCTION = 10
} kiln_tf_attr_kind;

bool kiln_tf_bytes_are(kiln_bytes bytes, const char *text);
char *kiln_tf_string(kiln_arena *arena, kiln_bytes bytes);
KILN_MUST_USE KILN_NEVER_NULL kiln_error *kiln_tf_damaged(const char *what);

/* One field of a NodeDef's attribute. Its `data` is NULL if there is none. */
kiln_bytes kiln_tf_attr(kiln_bytes node, const char *name, kiln_tf_attr_kind kind);
/* An int, a bool or a type. */
int64_t kiln_tf_attr_int(kiln_bytes node, const char *name, int64_t absent);
float kiln_tf_attr_float(kiln_bytes node, const char *name, float absent);
bool kiln_tf_attr_is(kiln_bytes node, const char *name, const char *text);
/* A list of ints, empty if absent. False if it is damaged or too long. */
bool kiln_tf_attr_ints(kiln_bytes node, const char *name, kiln_ints *out);

/* Kiln's type for a DataType. Reference and quantized types count as their storage. */
KILN_MUST_USE kiln_error *kiln_tf_dtype(int64_t data_type, kiln_dtype *out);
/* A TensorShapeProto. Open sizes are -1, and so is an unknown or absent rank. */
KILN_MUST_USE kiln_error *kiln_tf_shape(kiln_bytes proto, kiln_shape *out);

/* The value of a TensorProto. `is_mapped`: it lies in a file that the graph keeps mapped. */
kiln_value *kiln_tf_emit_tensor(kiln_builder *b, kiln_bytes proto, bool is_mapped);
/* A constant from raw elements, with `is_mapped` as above. */
kiln_value *kiln_tf_emit_stored(kiln_builder *b, const kiln_view *view, bool is_mapped);

#endif
