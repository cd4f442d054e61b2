/* Parsing a build's --shape and --const. */
#include "import/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool parse_size(const char **cursor, int64_t *out) {
    if (**cursor < '0' || **cursor > '9') return false;
    char *end;
    errno = 0;
    *out = strtoll(*cursor, &end, 10);
    *cursor = end;
    return !errno && *out <= KILN_MAX_ELEMENTS;
}

/* With no size to tune for, a range is tuned for its greatest. */
static bool parse_range(const char **cursor, kiln_size_range *out) {
    if (**cursor == '?') {
        ++*cursor;
        *out = (kiln_size_range){-1, -1, -1};
        return true;
    }
    int64_t sizes[3];
    int count = 0;
    while (parse_size(cursor, &sizes[count])) {
        if (++count == 3 || strncmp(*cursor, "..", 2) != 0) {
            *out = (kiln_size_range){sizes[0], sizes[count > 1], sizes[count - 1]};
            return out->min <= out->best && out->best <= out->max;
        }
        *cursor += 2;
    }
    return false;
}

static bool parse_spec(kiln_shape_request *shape) {
    const char *cursor = shape->spec;
    if (!*cursor) return true;
    do {
        if (shape->rank == KILN_MAX_RANK) return false;
        if (!parse_range(&cursor, &shape->sizes[shape->rank++])) return false;
    } while (*cursor++ == 'x');
    return !cursor[-1];
}

/* Splits at the last '=', since a name may hold one. `out_name` is NULL if there is no name. */
static kiln_error *split(kiln_import_request *request, const char *text, const char **out_name,
                         const char **out_value) {
    const char *equals = text ? strrchr(text, '=') : NULL;
    if (!equals || equals == text) return NULL;
    *out_name = kiln_arena_string(&request->arena, text, (size_t)(equals - text));
    *out_value = equals + 1;
    return *out_name ? NULL : kiln_out_of_memory();
}

static kiln_error *add_shape(kiln_import_request *request, const char *text) {
    kiln_shape_request shape = {0};
    KILN_TRY(split(request, text, &shape.name, &shape.spec));
    if (!shape.name || !parse_spec(&shape)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "--shape '%s' is malformed: write NAME= and sizes joined by 'x', each "
                           "like 8, 1..32, 1..8..32 or ?, as in input=1..32x3x224x224",
                           text ? text : "");
    }
    KILN_TRY_PUSH(&request->arena, &request->shapes, shape);
    return NULL;
}

static kiln_error *add_constant(kiln_import_request *request, const char *text) {
    kiln_constant_request constant = {0};
    KILN_TRY(split(request, text, &constant.name, &constant.value));
    if (!constant.name || !*constant.value) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "--const '%s' is malformed: write NAME=VALUE, as in is_training=false",
                           text ? text : "");
    }
    KILN_TRY_PUSH(&request->arena, &request->constants, constant);
    return NULL;
}

kiln_error *kiln_import_request_init(kiln_import_request *request,
                                     const kiln_build_options *options) {
    *request = (kiln_import_request){
        .log = {options->log, options->log_user},
        .outputs = options->outputs,
        .cuts = options->cuts,
        .signature = options->signature,
        .tags = options->tags,
        .limits = {options->max_folded, options->max_nodes, options->max_nesting},
    };
    kiln_error *error = NULL;
    if (options->max_nodes < 0)
        error = kiln_errorf(KILN_INVALID_ARGUMENT, "--max-nodes cannot be negative");
    if (options->max_nesting < 0 || options->max_nesting > KILN_MOST_NESTING) {
        error = kiln_error_join(error, kiln_errorf(KILN_INVALID_ARGUMENT,
                                                   "--max-nesting must be from 1 to %d",
                                                   KILN_MOST_NESTING));
    }
    for (size_t i = 0; i < options->shapes.count; i++) {
        error = kiln_error_join(error, add_shape(request, options->shapes.at[i]));
    }
    for (size_t i = 0; i < options->constants.count; i++) {
        error = kiln_error_join(error, add_constant(request, options->constants.at[i]));
    }
    return error;
}

void kiln_import_request_free(kiln_import_request *request) {
    kiln_arena_free(&request->arena);
    *request = (kiln_import_request){0};
}

kiln_error *kiln_import_check_names(const kiln_import_request *request) {
    kiln_error *error = NULL;
    const char *const *names = request->input_names.at;
    size_t count = request->input_names.count;
    for (size_t i = 0; i < request->shapes.count; i++) {
        if (request->shapes.at[i].is_used) continue;
        kiln_error *unknown = kiln_unknown_name("input", request->shapes.at[i].name, names, count);
        error = kiln_error_join(error, kiln_error_note(unknown, "--shape"));
    }
    for (size_t i = 0; i < request->constants.count; i++) {
        if (request->constants.at[i].is_used) continue;
        kiln_error *unknown =
            kiln_unknown_name("input", request->constants.at[i].name, names, count);
        error = kiln_error_join(error, kiln_error_note(unknown, "--const"));
    }
    return error;
}
