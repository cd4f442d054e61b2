/* Making a model's inputs as the user's --shape and --const ask. */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "import/request.h"

static bool answers_to(const kiln_input_declaration *input, const char *name) {
    for (size_t i = 0; i < input->aliases.count; i++) {
        if (!strcmp(input->aliases.at[i], name)) return true;
    }
    return !strcmp(input->name, name);
}

bool kiln_import_mentions_input(const kiln_import_request *request,
                                const kiln_input_declaration *declaration) {
    for (size_t i = 0; i < request->shapes.count; i++) {
        if (answers_to(declaration, request->shapes.at[i].name)) return true;
    }
    for (size_t i = 0; i < request->constants.count; i++) {
        if (answers_to(declaration, request->constants.at[i].name)) return true;
    }
    return false;
}

static kiln_error *named_twice(const char *flag, const kiln_input_declaration *input) {
    return kiln_errorf(KILN_INVALID_ARGUMENT, "%s is given twice for input '%s'; keep one", flag,
                       input->name);
}

static kiln_error *claim_requests(kiln_import_request *request, const kiln_input_declaration *input,
                                  const kiln_shape_request **out_shape, const char **out_constant) {
    for (size_t i = 0; i < request->shapes.count; i++) {
        if (!answers_to(input, request->shapes.at[i].name)) continue;
        if (*out_shape) return named_twice("--shape", input);
        request->shapes.at[i].is_used = true;
        *out_shape = &request->shapes.at[i];
    }
    for (size_t i = 0; i < request->constants.count; i++) {
        if (!answers_to(input, request->constants.at[i].name)) continue;
        if (*out_constant) return named_twice("--const", input);
        request->constants.at[i].is_used = true;
        *out_constant = request->constants.at[i].value;
    }
    return NULL;
}

static kiln_error *fit_shape(const kiln_shape_request *shape, kiln_type *type,
                             bool *out_rebatches) {
    if (type->rank == KILN_RANK_UNSET) {
        type->rank = shape->rank;
        for (int i = 0; i < type->rank; i++) type->dims[i] = kiln_dim_unknown();
    }
    if (shape->rank != type->rank) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "it has %d sizes, but the input is %s%s",
                           shape->rank, kiln_type_label(type).text,
                           shape->rank == type->rank - 1 ? "; is the batch size missing?" : "");
    }
    for (int i = 0; i < type->rank; i++) {
        kiln_size_range range = shape->sizes[i];
        int64_t fixed = type->dims[i].value;
        if (!kiln_dim_is_constant(type->dims[i]) || (range.min == fixed && range.max == fixed)) {
            continue;
        }
        if (i == 0 && fixed == 1) {
            *out_rebatches = true;
        } else if (range.min >= 0) {
            return kiln_errorf(KILN_INVALID_ARGUMENT,
                               "the input is %s, so axis %d must be %" PRId64 "%s",
                               kiln_type_label(type).text, i, fixed,
                               i ? "" : "; only a batch that is fixed at 1 can be opened");
        }
    }
    return NULL;
}

/* Reads one element and advances past it. */
static bool parse_element(const char **cursor, locale_t locale, kiln_view *into, int64_t index) {
    bool is_true = !strncasecmp(*cursor, "true", 4);
    if (is_true || !strncasecmp(*cursor, "false", 5)) {
        kiln_store_int(into->dtype, into->data, index, is_true);
        *cursor += is_true ? 4 : 5;
        return true;
    }
    char *end;
    bool fits = true;
    errno = 0;
    if (kiln_is_float(into->dtype)) {
        kiln_store_float(into->dtype, into->data, index, strtod_l(*cursor, &end, locale));
    } else {
        int64_t value = strtoll(*cursor, &end, 10);
        kiln_store_int(into->dtype, into->data, index, value);
        fits = !errno && kiln_load_int(into->dtype, into->data, index) == value;
    }
    fits &= end != *cursor;
    *cursor = end;
    return fits;
}

/* `text` is one element, which fills the tensor, or all of them, joined by commas. */
static kiln_error *parse_elements(const char *text, int64_t given, kiln_view *into) {
    locale_t locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!locale) return kiln_out_of_memory();
    const char *cursor = text;
    bool is_valid = true;
    for (int64_t i = 0; is_valid && i < kiln_shape_count(&into->shape); i++) {
        if (given == 1) cursor = text;
        is_valid = parse_element(&cursor, locale, into, i) && (!*cursor || *cursor++ == ',');
    }
    freelocale(locale);
    if (is_valid) return NULL;
    return kiln_errorf(KILN_INVALID_ARGUMENT, "it is no value of the input's type, %s",
                       kiln_dtype_name(into->dtype));
}

static kiln_error *fix_input(kiln_graph *graph, kiln_type type, const kiln_shape_request *shape,
                             const char *text, kiln_value **out_value) {
    int64_t given = 1;
    for (const char *at = text; *at; at++) given += *at == ',';
    if (type.rank == KILN_RANK_UNSET) {
        type = (kiln_type){.dtype = type.dtype, .rank = given > 1, .dims = {kiln_dim_of(given)}};
    }
    for (int i = 0; i < type.rank; i++) {
        if (kiln_dim_is_constant(type.dims[i])) continue;
        if (shape && shape->sizes[i].min >= 0 && shape->sizes[i].min == shape->sizes[i].max) {
            type.dims[i] = kiln_dim_of(shape->sizes[i].min);
        } else if (type.rank == 1) {
            type.dims[i] = kiln_dim_of(given);
        }
    }
    int64_t count = kiln_type_count(&type);
    if (count < 0 || (given != 1 && given != count)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the input is %s; %s",
                           kiln_type_label(&type).text,
                           count < 0 ? "give its sizes with --shape as well"
                                     : "give one value, or one for each element");
    }
    kiln_view view = {.dtype = type.dtype};
    kiln_type_is_static(&type, &view.shape);
    KILN_TRY(kiln_graph_allocate_folded(graph, &view));
    kiln_error *error = parse_elements(text, given, &view);
    if (!error) return kiln_graph_constant(graph, &view, KILN_PACKING_PLAIN, KILN_TAKE, out_value);
    free(view.data);
    return error;
}

/* Exporters let users give one name to sizes that differ. Different hints tell them apart. */
static bool contradicts_namesake(const kiln_graph *graph, const char *dim_name,
                                 kiln_size_range range) {
    for (size_t i = 0; dim_name && range.best >= 0 && i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        for (int axis = 0; axis < type->rank; axis++) {
            const kiln_symbol *symbol = kiln_dim_as_symbol(type->dims[axis]);
            kiln_size_range earlier = graph->inputs.at[i].tuning[axis];
            if (symbol && symbol->name && !strcmp(symbol->name, dim_name) && earlier.best >= 0 &&
                memcmp(&earlier, &range, sizeof range) != 0) {
                return true;
            }
        }
    }
    return false;
}

static bool contradicts_earlier_axis(const kiln_input_declaration *declaration,
                                     const kiln_shape_request *shape, int axis) {
    const char *const *names = declaration->dim_names;
    for (int i = 0; names[axis] && shape->sizes[axis].best >= 0 && i < axis; i++) {
        if (names[i] && !strcmp(names[i], names[axis]) && shape->sizes[i].best >= 0 &&
            memcmp(&shape->sizes[i], &shape->sizes[axis], sizeof shape->sizes[i]) != 0) {
            return true;
        }
    }
    return false;
}

kiln_error *kiln_import_input(kiln_import_request *request, kiln_graph *graph,
                              const kiln_input_declaration *declaration, kiln_value **out_value) {
    const char *name =
        kiln_arena_string(&request->arena, declaration->name, strlen(declaration->name));
    if (!name) return kiln_out_of_memory();
    KILN_TRY_PUSH(&request->arena, &request->input_names, name);

    const kiln_shape_request *shape = NULL;
    const char *constant = NULL;
    kiln_type type = declaration->type;
    bool rebatches = false;
    KILN_TRY(claim_requests(request, declaration, &shape, &constant));
    if (shape) {
        KILN_TRY_NOTE(fit_shape(shape, &type, &rebatches), "--shape %s=%s", shape->name,
                      shape->spec);
    }
    if (constant) {
        return kiln_error_note(fix_input(graph, type, shape, constant, out_value), "--const %s=%s",
                               name, constant);
    }
    if (type.rank == KILN_RANK_UNSET) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "the model does not say how many axes input '%s' has; give them with "
                           "--shape, as in --shape '%s=?x?'",
                           name, name);
    }
    const char *dim_names[KILN_MAX_RANK];
    for (int i = 0; i < type.rank; i++) {
        bool is_apart =
            shape && (contradicts_earlier_axis(declaration, shape, i) ||
                      contradicts_namesake(graph, declaration->dim_names[i], shape->sizes[i]));
        dim_names[i] = is_apart ? NULL : declaration->dim_names[i];
    }
    KILN_TRY(kiln_graph_add_input(graph, name, &type, dim_names, out_value));
    size_t index = graph->inputs.count - 1;
    kiln_graph_port *port = &graph->inputs.at[index];
    for (size_t i = 0; i < declaration->aliases.count; i++) {
        KILN_TRY(kiln_graph_add_alias(graph, port, declaration->aliases.at[i]));
    }
    for (int i = 0; shape && i < type.rank; i++) port->tuning[i] = shape->sizes[i];
    if (rebatches) KILN_TRY_PUSH(&request->arena, &request->rebatched_inputs, index);
    return NULL;
}
