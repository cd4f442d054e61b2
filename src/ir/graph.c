/* A graph's lifetime, ports and notes. */
#include "ir/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/spelling.h"
#include "ir/infer.h"

kiln_error *kiln_graph_create(kiln_graph **out_graph) {
    kiln_graph *graph = calloc(1, sizeof *graph);
    *out_graph = NULL;
    if (!graph) return kiln_out_of_memory();
    graph->main = kiln_region_create(graph, NULL);
    graph->placeholder = kiln_value_create(graph);
    if (!graph->main || !graph->placeholder) {
        kiln_graph_destroy(graph);
        return kiln_out_of_memory();
    }
    graph->limits = (kiln_limits){.nodes = INT32_MAX, .nesting = KILN_MOST_NESTING};
    graph->placeholder->type.dtype = KILN_F32;
    *out_graph = graph;
    return NULL;
}

void kiln_graph_destroy(kiln_graph *graph) {
    if (!graph) return;
    for (kiln_weight *weight = graph->weights; weight; weight = weight->next) {
        if (weight->is_owned) free((void *)weight->data);
    }
    for (size_t i = 0; i < graph->mappings.count; i++) kiln_file_unmap(graph->mappings.at[i]);
    kiln_arena_free(&graph->dims.arena);
    kiln_arena_free(&graph->arena);
    free(graph);
}

kiln_error *kiln_graph_map_file(kiln_graph *graph, const char *path, kiln_bytes *out_bytes) {
    KILN_TRY(kiln_file_map(path, out_bytes));
    if (KILN_PUSH(&graph->arena, &graph->mappings, *out_bytes)) return NULL;
    kiln_file_unmap(*out_bytes);
    *out_bytes = (kiln_bytes){0};
    return kiln_out_of_memory();
}

static const char *keep(kiln_graph *graph, const char *string) {
    return kiln_arena_string(&graph->arena, string, strlen(string));
}

static kiln_graph_port untuned_port(const char *name) {
    kiln_graph_port port = {.name = name};
    for (int i = 0; i < KILN_MAX_RANK; i++) port.tuning[i] = (kiln_size_range){-1, -1, -1};
    return port;
}

static kiln_error *name_axis(kiln_graph *graph, kiln_value *input, int axis, const char *name) {
    void **entry = kiln_map_entry(&graph->arena, &graph->symbols_by_name, name, strlen(name));
    if (!entry) return kiln_out_of_memory();
    if (!*entry) {
        const char *kept = keep(graph, name);
        kiln_dim symbol = kiln_dim_symbol(&graph->dims, input, axis, kept);
        *entry = kiln_arena_copy(&graph->arena, &symbol, sizeof symbol);
        if (!kept || !*entry) return kiln_out_of_memory();
    }
    input->type.dims[axis] = *(const kiln_dim *)*entry;
    return NULL;
}

static kiln_error *check_input_type(const kiln_type *type) {
    if (type->is_list || !kiln_dtype_size(type->dtype) || type->rank < 0 ||
        type->rank > KILN_MAX_RANK) {
        return kiln_errorf(KILN_UNSUPPORTED, "it must be a tensor of numbers with at most %d axes",
                           KILN_MAX_RANK);
    }
    return kiln_type_check_sizes(type);
}

kiln_error *kiln_graph_add_input(kiln_graph *graph, const char *name, const kiln_type *type,
                                 const char *const *dim_names, kiln_value **out_value) {
    KILN_TRY_NOTE(check_input_type(type), "input '%s'", name);
    kiln_graph_port port = untuned_port(keep(graph, name));
    kiln_value *input = kiln_region_add_param(graph->main);
    if (!port.name || !input) return kiln_out_of_memory();
    KILN_TRY_PUSH(&graph->arena, &graph->inputs, port);
    input->type = (kiln_type){.dtype = type->dtype, .rank = type->rank};
    for (int i = 0; i < type->rank; i++) {
        if (kiln_dim_is_constant(type->dims[i])) {
            input->type.dims[i] = type->dims[i];
        } else if (dim_names && dim_names[i] && *dim_names[i]) {
            KILN_TRY(name_axis(graph, input, i, dim_names[i]));
        } else {
            input->type.dims[i] = kiln_dim_symbol(&graph->dims, input, i, NULL);
        }
    }
    *out_value = input;
    return graph->dims.failed ? kiln_out_of_memory() : NULL;
}

kiln_error *kiln_graph_set_outputs(kiln_graph *graph, const char *const *names,
                                   kiln_value *const *values, size_t count) {
    if (count > KILN_ANY_COUNT) return kiln_errorf(KILN_UNSUPPORTED, "there are too many outputs");
    for (size_t i = 0; i < count; i++) {
        if (values[i]->type.is_list) {
            return kiln_errorf(KILN_UNSUPPORTED,
                               "output '%s' is a list of tensors; choose a tensor with --output",
                               names[i]);
        }
        kiln_graph_port port = untuned_port(keep(graph, names[i]));
        if (!port.name) return kiln_out_of_memory();
        KILN_TRY_PUSH(&graph->arena, &graph->outputs, port);
    }
    return kiln_node_create(graph->main, NULL, &kiln_op_yield, NULL, values, (int)count, 0, "")
               ? NULL
               : kiln_out_of_memory();
}

kiln_error *kiln_graph_add_alias(kiln_graph *graph, kiln_graph_port *port, const char *alias) {
    const char *kept = keep(graph, alias);
    return kept && KILN_PUSH(&graph->arena, &port->aliases, kept) ? NULL : kiln_out_of_memory();
}

kiln_error *kiln_graph_add_metadata(kiln_graph *graph, const char *key, const char *value) {
    kiln_metadata entry = {keep(graph, key), keep(graph, value)};
    if (!entry.key || !entry.value) return kiln_out_of_memory();
    KILN_TRY_PUSH(&graph->arena, &graph->metadata, entry);
    return NULL;
}

kiln_error *kiln_graph_add_fact(kiln_graph *graph, const char *key, const char *format, ...) {
    kiln_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(&text, format, arguments);
    va_end(arguments);
    kiln_metadata fact = {keep(graph, key),
                          text.failed ? NULL : keep(graph, kiln_text_string(&text))};
    kiln_text_free(&text);
    if (!fact.key || !fact.value) return kiln_out_of_memory();
    KILN_TRY_PUSH(&graph->arena, &graph->facts, fact);
    return NULL;
}

const char *kiln_graph_fact(const kiln_graph *graph, const char *key) {
    for (size_t i = graph->facts.count; i-- > 0;) {
        if (!strcmp(graph->facts.at[i].key, key)) return graph->facts.at[i].value;
    }
    return NULL;
}

static bool has_alias(const kiln_graph_port *port, const char *name) {
    for (size_t i = 0; i < port->aliases.count; i++) {
        if (!strcmp(port->aliases.at[i], name)) return true;
    }
    return false;
}

kiln_error *kiln_unknown_name(const char *kind, const char *name, const char *const *names,
                              size_t count) {
    enum { MOST_LISTED = 40 };
    kiln_text text = {0};
    kiln_text_printf(&text, "there is no %s named '%s'", kind, name);
    const char *nearest = kiln_nearest_word(name, names, count);
    if (nearest) kiln_text_printf(&text, " (did you mean '%s'?)", nearest);
    if (!count) kiln_text_printf(&text, "; the model has no %ss", kind);
    if (count) kiln_text_printf(&text, "; the %s%s ", kind, count == 1 ? " is" : "s are");
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        kiln_text_printf(&text, "%s'%s'", i ? ", " : "", names[i]);
    }
    if (count > MOST_LISTED) kiln_text_printf(&text, " and %zu more", count - MOST_LISTED);
    return kiln_text_to_error(&text, KILN_INVALID_ARGUMENT);
}

kiln_error *kiln_find_port(const kiln_graph_port *ports, size_t count, const char *kind,
                           const char *name, size_t *out_index) {
    for (*out_index = 0; *out_index < count; ++*out_index) {
        if (!strcmp(ports[*out_index].name, name)) return NULL;
    }
    for (*out_index = 0; *out_index < count; ++*out_index) {
        if (has_alias(&ports[*out_index], name)) return NULL;
    }
    const char **names = calloc(count + 1, sizeof *names);
    if (!names) return kiln_out_of_memory();
    for (size_t i = 0; i < count; i++) names[i] = ports[i].name;
    kiln_error *error = kiln_unknown_name(kind, name, names, count);
    free(names);
    return error;
}
