#include "import/tf/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/serial.h"
#include "import/tf/proto.h"
#include "import/tf/text_format.h"
#include "import/tf/tf.h"

enum { SAVED_MODEL_META_GRAPH = 2 };
enum { META_INFO = 1, META_GRAPH_DEF = 2, META_SIGNATURE = 5, INFO_TAG = 4 };
enum {
    SIGNATURE_INPUT = 1,
    SIGNATURE_OUTPUT = 2,
    TENSOR_NAME = 1,
    TENSOR_DTYPE = 2,
    TENSOR_SHAPE = 3
};

typedef enum container { NO_CONTAINER, GRAPH, META_GRAPH, SAVED_MODEL } container;

static const kiln_text_field *const schemas[] = {[GRAPH] = kiln_tf_graph_schema,
                                                 [META_GRAPH] = kiln_tf_meta_graph_schema,
                                                 [SAVED_MODEL] = kiln_tf_saved_model_schema};

/* As kiln_pb_first(), but gives what there is of a field that is cut short. */
static kiln_bytes field_start(kiln_bytes message, uint32_t number) {
    kiln_pb_cursor cursor = {message};
    kiln_pb_field field;
    kiln_bytes rest = message;
    for (; kiln_pb_next(&cursor, &field); rest = cursor.rest) {
        if (field.number == number && field.wire == KILN_PB_BYTES) return field.bytes;
    }
    uint64_t key, length;
    bool is_cut = kiln_read_varint(&rest, &key) && key == (number << 3 | KILN_PB_BYTES) &&
                  kiln_read_varint(&rest, &length);
    return is_cut ? rest : (kiln_bytes){0};
}

static bool starts_graph(kiln_bytes bytes) {
    kiln_bytes node = field_start(bytes, KILN_TF_GRAPH_NODE),
               op = kiln_pb_first(node, KILN_TF_NODE_OP);
    for (size_t i = 0; i < op.size; i++) {
        if (op.data[i] <= ' ' || op.data[i] > '~') return false;
    }
    return op.size && kiln_pb_first(node, KILN_TF_NODE_NAME).size;
}

/* A MetaGraphDef opens with the definitions of its operators, and may be cut within them. */
static bool starts_meta_graph(kiln_bytes bytes) {
    enum { INFO_OP_LIST = 2, LIST_OP = 1 };
    if (starts_graph(field_start(bytes, META_GRAPH_DEF))) return true;
    kiln_bytes op = field_start(field_start(field_start(bytes, META_INFO), INFO_OP_LIST), LIST_OP);
    return !kiln_pb_is_whole(bytes) && kiln_pb_first(op, 1).size;
}

static container text_container(kiln_bytes bytes) {
    for (container kind = GRAPH; kind <= SAVED_MODEL; kind++) {
        if (kiln_text_format_matches(bytes, schemas[kind])) return kind;
    }
    return NO_CONTAINER;
}

static container binary_container(kiln_bytes bytes) {
    if (starts_graph(bytes)) return GRAPH;
    if (starts_meta_graph(bytes)) return META_GRAPH;
    return starts_meta_graph(field_start(bytes, SAVED_MODEL_META_GRAPH)) ? SAVED_MODEL
                                                                         : NO_CONTAINER;
}

bool kiln_tf_recognise(kiln_bytes bytes) {
    return text_container(bytes) || binary_container(bytes);
}

/* ---- Tags. ---- */

static bool is_listed(const char *list, kiln_bytes tag) {
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == tag.size && memcmp(list, tag.data, length) == 0) return true;
    }
    return false;
}

static bool has_exactly(kiln_bytes meta_graph, const char *tags) {
    size_t wanted = *tags != 0;
    for (const char *c = tags; *c; c++) wanted += *c == ',';
    kiln_pb_cursor cursor = {kiln_pb_first(meta_graph, META_INFO)};
    kiln_bytes tag;
    for (; kiln_pb_seek(&cursor, INFO_TAG, &tag); wanted--) {
        if (!is_listed(tags, tag)) return false;
    }
    return wanted == 0;
}

static kiln_error *no_such_tags(kiln_bytes saved_model, const char *tags) {
    kiln_text text = {0};
    kiln_text_printf(&text,
                     "the SavedModel has no graph tagged '%s'; choose one with --tags:", tags);
    kiln_pb_cursor graphs = {saved_model};
    kiln_bytes meta_graph, tag;
    while (kiln_pb_seek(&graphs, SAVED_MODEL_META_GRAPH, &meta_graph)) {
        kiln_pb_cursor cursor = {kiln_pb_first(meta_graph, META_INFO)};
        for (const char *before = " "; kiln_pb_seek(&cursor, INFO_TAG, &tag); before = ",") {
            kiln_text_puts(&text, before);
            kiln_text_append(&text, tag.data, tag.size);
        }
    }
    return kiln_text_to_error(&text, KILN_INVALID_ARGUMENT);
}

static kiln_error *choose_meta_graph(kiln_bytes saved_model, const char *tags, kiln_bytes *out) {
    *out = kiln_pb_first(saved_model, SAVED_MODEL_META_GRAPH);
    if (!tags && !kiln_pb_nth(saved_model, SAVED_MODEL_META_GRAPH, 1).data) return NULL;
    if (!tags) tags = "serve";
    kiln_pb_cursor cursor = {saved_model};
    while (kiln_pb_seek(&cursor, SAVED_MODEL_META_GRAPH, out)) {
        if (has_exactly(*out, tags)) return NULL;
    }
    return no_such_tags(saved_model, tags);
}

/* ---- Signatures. ---- */

static int compare_ports(const void *a, const void *b) {
    return strcmp(((const kiln_tf_port *)a)->key, ((const kiln_tf_port *)b)->key);
}

static kiln_error *read_ports(kiln_arena *arena, kiln_bytes signature, uint32_t number,
                              kiln_tf_ports *out) {
    kiln_pb_cursor cursor = {signature};
    kiln_bytes entry;
    while (kiln_pb_seek(&cursor, number, &entry)) {
        kiln_bytes info = kiln_pb_first(entry, KILN_TF_ENTRY_VALUE);
        kiln_tf_port port = {kiln_tf_string(arena, kiln_pb_first(entry, KILN_TF_ENTRY_KEY)),
                             kiln_tf_string(arena, kiln_pb_first(info, TENSOR_NAME)),
                             (int64_t)kiln_pb_scalar(info, TENSOR_DTYPE),
                             kiln_pb_first(info, TENSOR_SHAPE)};
        if (!port.key || !port.tensor) return kiln_out_of_memory();
        if (!*port.tensor) {
            return kiln_errorf(KILN_UNSUPPORTED,
                               "the signature's '%s' is a sparse or ragged tensor", port.key);
        }
        KILN_TRY_PUSH(arena, out, port);
    }
    if (out->count) qsort(out->at, out->count, sizeof *out->at, compare_ports);
    return cursor.damaged ? kiln_tf_damaged("the signature") : NULL;
}

static kiln_error *choose_signature(kiln_import_request *request, kiln_bytes meta_graph,
                                    kiln_tf_model *model) {
    kiln_arena *arena = &request->arena;
    const char *wanted = request->signature ? request->signature : "serving_default";
    KILN_VEC(const char *) keys = {0};
    kiln_pb_cursor cursor = {meta_graph};
    kiln_bytes entry, chosen = {0};
    bool is_found = false;
    while (!is_found && kiln_pb_seek(&cursor, META_SIGNATURE, &entry)) {
        const char *key = kiln_tf_string(arena, kiln_pb_first(entry, KILN_TF_ENTRY_KEY));
        if (!key) return kiln_out_of_memory();
        if (strncmp(key, "__saved_model_", strlen("__saved_model_")) == 0) continue;
        KILN_TRY_PUSH(arena, &keys, key);
        chosen = kiln_pb_first(entry, KILN_TF_ENTRY_VALUE);
        is_found = strcmp(key, wanted) == 0;
    }
    if (!is_found && request->signature) {
        return kiln_error_note(kiln_unknown_name("signature", wanted, keys.at, keys.count),
                               "--signature");
    }
    if (!is_found && keys.count != 1) {
        if (!keys.count || request->outputs.count) return NULL;
        return kiln_error_note(kiln_unknown_name("signature", wanted, keys.at, keys.count),
                               "choose a signature with --signature");
    }
    model->signature = keys.at[keys.count - 1];
    KILN_TRY(read_ports(arena, chosen, SIGNATURE_INPUT, &model->inputs));
    return read_ports(arena, chosen, SIGNATURE_OUTPUT, &model->outputs);
}

static const char *bundle_prefix(kiln_arena *arena, container kind, const char *file) {
    if (!file || kind == GRAPH) return NULL;
    const char *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;
    if (kind == SAVED_MODEL) {
        return kiln_arena_printf(arena, "%.*svariables/variables", (int)(name - file), file);
    }
    const char *dot = strrchr(name, '.');
    return dot ? kiln_arena_string(arena, file, (size_t)(dot - file)) : file;
}

kiln_error *kiln_tf_model_open(kiln_import_request *request, kiln_tf_model *model) {
    static const char *const formats[] = {[GRAPH] = "TensorFlow GraphDef",
                                          [META_GRAPH] = "TensorFlow checkpoint",
                                          [SAVED_MODEL] = "TensorFlow SavedModel"};
    kiln_bytes bytes = request->bytes;
    container text_kind = text_container(bytes),
              kind = text_kind ? text_kind : binary_container(bytes);
    request->format = formats[kind];
    if (text_kind) {
        KILN_TRY(kiln_text_format_convert(bytes, schemas[kind], &model->converted));
        bytes = (kiln_bytes){(const uint8_t *)model->converted.data, model->converted.size};
    }
    if (!kiln_pb_is_whole(bytes)) return kiln_tf_damaged("the file");
    if (request->tags && kind != SAVED_MODEL) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "--tags is for SavedModels, but this is a %s",
                           request->format);
    }
    if (request->signature && kind == GRAPH) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "--signature is for SavedModels, but this is a %s", request->format);
    }
    model->bundle_prefix = bundle_prefix(&request->arena, kind, request->path);
    model->graph_def = bytes;
    if (kind == GRAPH) return NULL;
    if (kind == SAVED_MODEL) KILN_TRY(choose_meta_graph(bytes, request->tags, &bytes));
    if (!kiln_pb_is_whole(bytes)) return kiln_tf_damaged("the file");
    model->graph_def = kiln_pb_first(bytes, META_GRAPH_DEF);
    return choose_signature(request, bytes, model);
}
