/* From the path that a user gives to the file that holds the graph. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "import/tf/proto.h"
#include "import/tf/text_format.h"
#include "import/tf/tf.h"

static bool is_kind(const char *path, mode_t kind) {
    struct stat status;
    return path && stat(path, &status) == 0 && (status.st_mode & S_IFMT) == kind;
}

/* The joined path if it is a file, else NULL. */
static const char *file_at(kiln_arena *arena, const char *start, const char *end) {
    const char *path = start ? kiln_arena_printf(arena, "%s%s", start, end) : NULL;
    return is_kind(path, S_IFREG) ? path : NULL;
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool ends_with(const char *text, const char *end) {
    size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

static const char *saved_model_in(kiln_arena *arena, const char *folder) {
    const char *file = file_at(arena, folder, "/saved_model.pb");
    return file ? file : file_at(arena, folder, "/saved_model.pbtxt");
}

/* The prefix that a folder's "checkpoint" file names, or NULL. Only its last part is used, since
 * the file often holds a path on the machine that wrote it. */
static const char *latest_checkpoint(kiln_arena *arena, const char *folder) {
    const char *path = file_at(arena, folder, "/checkpoint"), *name = NULL;
    kiln_bytes text = {0};
    kiln_text state = {0};
    kiln_error *error = path ? kiln_file_map(path, &text) : NULL;
    if (text.size) error = kiln_text_format_convert(text, kiln_tf_checkpoint_state_schema, &state);
    if (!error && state.size) {
        name = kiln_tf_string(arena,
                              kiln_pb_first((kiln_bytes){(uint8_t *)state.data, state.size}, 1));
    }
    kiln_error_free(error);
    kiln_text_free(&state);
    kiln_file_unmap(text);
    return name ? kiln_arena_printf(arena, "%s/%s", folder, base_name(name)) : NULL;
}

typedef struct listing {
    const char *meta, *model, *newest_version;
    int meta_count, model_count;
    long version;
    bool has_index;
} listing;

static void list_entry(kiln_arena *arena, const char *folder, const char *name, listing *found) {
    const char *path = kiln_arena_printf(arena, "%s/%s", folder, name);
    char *end;
    long version = strtol(name, &end, 10);
    if (!*end && version >= found->version && saved_model_in(arena, path)) {
        found->newest_version = saved_model_in(arena, path);
        found->version = version;
    } else if (ends_with(name, ".meta")) {
        found->meta = path;
        found->meta_count++;
    } else if (ends_with(name, ".pb") || ends_with(name, ".onnx")) {
        found->model = path;
        found->model_count++;
    }
    found->has_index |= ends_with(name, ".index");
}

static kiln_error *weights_only(void) {
    return kiln_errorf(KILN_INVALID_MODEL,
                       "this checkpoint has weights but no graph (no .meta file); load it into its "
                       "model and export a SavedModel");
}

static kiln_error *locate_in_folder(kiln_arena *arena, const char *folder, const char **out_file) {
    *out_file = saved_model_in(arena, folder);
    if (!*out_file)
        *out_file = saved_model_in(arena, kiln_arena_printf(arena, "%s/saved_model", folder));
    if (!*out_file) *out_file = file_at(arena, latest_checkpoint(arena, folder), ".meta");
    if (*out_file) return NULL;

    DIR *directory = opendir(folder);
    if (!directory) return kiln_file_error("read", folder);
    listing found = {0};
    for (const struct dirent *entry; (entry = readdir(directory));) {
        list_entry(arena, folder, entry->d_name, &found);
    }
    closedir(directory);
    *out_file = found.newest_version;
    if (!*out_file && found.meta_count + found.model_count == 1) {
        *out_file = found.meta ? found.meta : found.model;
    }
    if (*out_file) return NULL;
    if (found.meta || found.model) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "this folder holds several models; name one, such as '%s'",
                           found.model ? found.model : found.meta);
    }
    if (found.has_index) return weights_only();
    return kiln_errorf(
        KILN_INVALID_MODEL,
        "this folder holds no model: it has neither saved_model.pb nor a checkpoint");
}

/* The length of the checkpoint prefix if `path` is an index or a shard, else 0. */
static size_t prefix_length(const char *path) {
    if (ends_with(path, ".index")) return strlen(path) - strlen(".index");
    const char *dot = strrchr(base_name(path), '.');
    return dot && strncmp(dot, ".data-", 6) == 0 && strstr(dot, "-of-") ? (size_t)(dot - path) : 0;
}

static kiln_error *locate_for_prefix(kiln_arena *arena, const char *prefix, const char **out_file) {
    if (!prefix) return kiln_out_of_memory();
    *out_file = file_at(arena, prefix, ".meta");
    if (!*out_file) {
        int length = (int)(base_name(prefix) - prefix);
        bool is_saved_model = strcmp(prefix + length, "variables") == 0;
        if (is_saved_model)
            *out_file = saved_model_in(arena, kiln_arena_printf(arena, "%.*s..", length, prefix));
    }
    return *out_file ? NULL : weights_only();
}

kiln_error *kiln_tf_locate(kiln_arena *arena, const char *path, const char **out_file) {
    if (is_kind(path, S_IFDIR)) return locate_in_folder(arena, path, out_file);
    if (file_at(arena, path, ".meta") || file_at(arena, path, ".index")) {
        if (!is_kind(path, S_IFREG)) return locate_for_prefix(arena, path, out_file);
    }
    *out_file = path;
    if (!is_kind(path, S_IFREG)) return NULL;
    size_t length = prefix_length(path);
    if (length) return locate_for_prefix(arena, kiln_arena_string(arena, path, length), out_file);
    const char *name = base_name(path);
    if (strcmp(name, "checkpoint") != 0 && strcmp(name, "keras_metadata.pb") != 0 &&
        strcmp(name, "fingerprint.pb") != 0) {
        return NULL;
    }
    const char *folder = name == path ? "." : kiln_arena_string(arena, path, (size_t)(name - path));
    return folder ? locate_in_folder(arena, folder, out_file) : kiln_out_of_memory();
}
