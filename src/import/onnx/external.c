/* Tensors that are stored in files beside the model. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/protobuf.h"
#include "import/data_file.h"
#include "import/onnx/model.h"
#include "import/onnx/tensor.h"

typedef struct reference {
    const char *location;
    uint64_t offset, length; /* A length of 0 is one that was not given. */
} reference;

static kiln_error *parse_size(const kiln_onnx_entry *entry, uint64_t *out) {
    char *end;
    errno = 0;
    *out = strtoull(entry->value, &end, 10);
    if (!errno && !*end && entry->value[0] != '-') return NULL;
    return kiln_errorf(KILN_INVALID_MODEL, "its external data has the %s '%s', which is no size",
                       entry->key, entry->value);
}

static kiln_error *parse_reference(kiln_arena *arena, kiln_bytes message, reference *out) {
    enum { EXTERNAL_DATA = 13 };
    *out = (reference){.location = ""};
    kiln_pb_cursor cursor = {message};
    for (kiln_bytes bytes; kiln_pb_seek(&cursor, EXTERNAL_DATA, &bytes);) {
        kiln_onnx_entry entry;
        KILN_TRY(kiln_onnx_parse_entry(arena, bytes, &entry));
        if (strcmp(entry.key, "location") == 0) out->location = entry.value;
        if (strcmp(entry.key, "offset") == 0) KILN_TRY(parse_size(&entry, &out->offset));
        if (strcmp(entry.key, "length") == 0) KILN_TRY(parse_size(&entry, &out->length));
    }
    return NULL;
}

/* The length of `path` up to and including its last slash. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

static bool climbs_or_is_absolute(const char *location) {
    if (location[0] == '/') return true;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0) return true;
        part += length;
    }
    return false;
}

/* Links may lead into the model's folder, or into the folder of the file that the model is itself
 * a link to, which is how download caches are laid out. */
static bool is_near_model(const char *real_path, const char *folder, const char *model_path) {
    char real[PATH_MAX];
    if (realpath(folder, real)) {
        size_t length = strlen(real);
        bool is_root = length == 1;
        if (strncmp(real_path, real, length) == 0 && (is_root || real_path[length] == '/')) {
            return true;
        }
    }
    return realpath(model_path, real) && strncmp(real_path, real, folder_length(real)) == 0;
}

static kiln_error *outside_folder(const char *location) {
    return kiln_errorf(KILN_INVALID_MODEL,
                       "its data file '%s' lies outside the model's folder, where Kiln does not "
                       "read; save the model and its data in one folder",
                       location);
}

static kiln_error *resolve(kiln_onnx_tensor_reader *reader, const char *location,
                           char real_path[PATH_MAX]) {
    const char *model = reader->request->path;
    if (!model) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "its data is in the file '%s', which a model in memory cannot reach; "
                           "build from the model's path",
                           location);
    }
    if (climbs_or_is_absolute(location)) return outside_folder(location);
    int length = (int)folder_length(model);
    const char *folder = kiln_arena_printf(reader->arena, "%.*s.", length, model);
    const char *path = kiln_arena_printf(reader->arena, "%.*s%s", length, model, location);
    if (!folder || !path) return kiln_out_of_memory();
    if (!realpath(path, real_path)) {
        return kiln_error_note(kiln_file_error("open", path),
                               "its data is in a separate file, which must stay beside the model");
    }
    return is_near_model(real_path, folder, model) ? NULL : outside_folder(location);
}

/* A file is mapped once, however its location is spelt. */
static kiln_error *find_file(kiln_onnx_tensor_reader *reader, const char *location,
                             kiln_data_file **out_file) {
    *out_file = kiln_map_get(&reader->by_location, location, strlen(location));
    if (*out_file) return NULL;
    char real_path[PATH_MAX] = "";
    KILN_TRY(resolve(reader, location, real_path));
    *out_file = kiln_map_get(&reader->by_path, real_path, strlen(real_path));
    if (!*out_file) {
        *out_file = KILN_NEW(reader->arena, kiln_data_file, 1);
        if (!*out_file) return kiln_out_of_memory();
        KILN_TRY(kiln_graph_map_file(reader->graph, real_path, &(*out_file)->bytes));
        KILN_TRY(
            kiln_map_put(reader->arena, &reader->by_path, real_path, strlen(real_path), *out_file));
    }
    return kiln_map_put(reader->arena, &reader->by_location, location, strlen(location), *out_file);
}

kiln_error *kiln_onnx_external_data(kiln_onnx_tensor_reader *reader, kiln_bytes message,
                                    size_t size, kiln_bytes *out_bytes) {
    reference wanted;
    KILN_TRY(parse_reference(reader->arena, message, &wanted));
    if (!*wanted.location) return kiln_errorf(KILN_INVALID_MODEL, "it names no data file");
    if (wanted.length && wanted.length != size) {
        return kiln_errorf(KILN_INVALID_MODEL,
                           "its shape needs %zu bytes, but its external data has %" PRIu64, size,
                           wanted.length);
    }
    kiln_data_file *found;
    KILN_TRY(find_file(reader, wanted.location, &found));
    const kiln_bytes file = found->bytes;
    if (wanted.offset > file.size || size > file.size - wanted.offset) {
        return kiln_errorf(KILN_INVALID_MODEL,
                           "it needs %zu bytes at offset %" PRIu64 " of '%s', which has only %zu; "
                           "that file is cut short or belongs to another model",
                           size, wanted.offset, wanted.location, file.size);
    }
    *out_bytes = (kiln_bytes){size ? file.data + wanted.offset : NULL, size};
    return kiln_data_file_claim(reader->arena, reader->graph, found, wanted.offset, size);
}
