/* The names and numbers of the fields that the importer reads. */
#include <string.h>

#include "import/tf/proto.h"
#include "import/tf/text_format.h"

#define MESSAGE(name, number, fields)                                                              \
    { name, number, KILN_TEXT_MESSAGE, fields }
#define FIELD(name, number, kind)                                                                  \
    { name, number, KILN_TEXT_##kind, NULL }
#define END                                                                                        \
    { NULL, 0, KILN_TEXT_MESSAGE, NULL }

static const kiln_text_field named[] = {FIELD("name", 1, STRING), END};
static const kiln_text_field string_entry[] = {FIELD("key", 1, STRING), FIELD("value", 2, STRING),
                                               END};

static const kiln_text_field dim[] = {FIELD("size", 1, INT), END};
static const kiln_text_field shape[] = {MESSAGE("dim", 2, dim), FIELD("unknown_rank", 3, INT), END};
static const kiln_text_field tensor[] = {FIELD("dtype", 1, DATA_TYPE),
                                         MESSAGE("tensor_shape", 2, shape),
                                         FIELD("tensor_content", 4, STRING),
                                         FIELD("float_val", 5, FLOAT),
                                         FIELD("double_val", 6, DOUBLE),
                                         FIELD("int_val", 7, INT),
                                         FIELD("string_val", 8, STRING),
                                         FIELD("int64_val", 10, INT),
                                         FIELD("bool_val", 11, INT),
                                         FIELD("half_val", 13, INT),
                                         FIELD("uint32_val", 16, INT),
                                         FIELD("uint64_val", 17, INT),
                                         END};

#define ATTR_FIELDS                                                                                \
    FIELD("s", 2, STRING), FIELD("i", 3, INT), FIELD("f", 4, FLOAT), FIELD("b", 5, INT),           \
        FIELD("type", 6, DATA_TYPE), MESSAGE("shape", 7, shape), MESSAGE("tensor", 8, tensor)

static const kiln_text_field attr_list[] = {ATTR_FIELDS, MESSAGE("func", 9, named), END};
static const kiln_text_field attr[] = {ATTR_FIELDS, MESSAGE("list", 1, attr_list),
                                       MESSAGE("func", 10, named), END};
static const kiln_text_field attr_entry[] = {FIELD("key", 1, STRING), MESSAGE("value", 2, attr),
                                             END};
static const kiln_text_field node[] = {FIELD("name", 1, STRING), FIELD("op", 2, STRING),
                                       FIELD("input", 3, STRING), MESSAGE("attr", 5, attr_entry),
                                       END};

static const kiln_text_field op_def[] = {FIELD("name", 1, STRING), MESSAGE("input_arg", 2, named),
                                         MESSAGE("output_arg", 3, named), END};
static const kiln_text_field function[] = {
    MESSAGE("signature", 1, op_def), MESSAGE("node_def", 3, node), MESSAGE("ret", 4, string_entry),
    MESSAGE("control_ret", 6, string_entry), END};
static const kiln_text_field library[] = {MESSAGE("function", 1, function), END};
static const kiln_text_field versions[] = {FIELD("producer", 1, INT), END};

const kiln_text_field kiln_tf_graph_schema[] = {MESSAGE("node", 1, node),
                                                MESSAGE("library", 2, library),
                                                MESSAGE("versions", 4, versions), END};

static const kiln_text_field tensor_info[] = {
    FIELD("name", 1, STRING), FIELD("dtype", 2, DATA_TYPE), MESSAGE("tensor_shape", 3, shape), END};
static const kiln_text_field tensor_entry[] = {FIELD("key", 1, STRING),
                                               MESSAGE("value", 2, tensor_info), END};
static const kiln_text_field signature[] = {MESSAGE("inputs", 1, tensor_entry),
                                            MESSAGE("outputs", 2, tensor_entry), END};
static const kiln_text_field signature_entry[] = {FIELD("key", 1, STRING),
                                                  MESSAGE("value", 2, signature), END};
static const kiln_text_field meta_info[] = {FIELD("tags", 4, STRING),
                                            FIELD("tensorflow_version", 5, STRING), END};

const kiln_text_field kiln_tf_meta_graph_schema[] = {
    MESSAGE("meta_info_def", 1, meta_info), MESSAGE("graph_def", 2, kiln_tf_graph_schema),
    MESSAGE("signature_def", 5, signature_entry), END};

const kiln_text_field kiln_tf_saved_model_schema[] = {
    FIELD("saved_model_schema_version", 1, INT),
    MESSAGE("meta_graphs", 2, kiln_tf_meta_graph_schema), END};

const kiln_text_field kiln_tf_checkpoint_state_schema[] = {
    FIELD("model_checkpoint_path", 1, STRING), END};

int kiln_tf_data_type_by_name(kiln_bytes name) {
    enum { UNKNOWN = 99 };
    static const char *const names[] = {
        "DT_INVALID",    "DT_FLOAT",  "DT_DOUBLE",    "DT_INT32",   "DT_UINT8",   "DT_INT16",
        "DT_INT8",       "DT_STRING", "DT_COMPLEX64", "DT_INT64",   "DT_BOOL",    "DT_QINT8",
        "DT_QUINT8",     "DT_QINT32", "DT_BFLOAT16",  "DT_QINT16",  "DT_QUINT16", "DT_UINT16",
        "DT_COMPLEX128", "DT_HALF",   "DT_RESOURCE",  "DT_VARIANT", "DT_UINT32",  "DT_UINT64"};
    if (name.size > 4 && memcmp(name.data + name.size - 4, "_REF", 4) == 0) name.size -= 4;
    for (size_t i = 0; i < KILN_COUNT_OF(names); i++) {
        if (kiln_tf_bytes_are(name, names[i])) return (int)i;
    }
    return UNKNOWN;
}
