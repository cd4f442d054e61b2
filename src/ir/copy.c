/* Copying nodes, within a graph or into another. */
#include <stdlib.h>
#include <string.h>

#include "ir/builder.h"

kiln_value *kiln_mapped_value(kiln_builder *b, kiln_value *value, kiln_value *const *map) {
    if (!value) return NULL;
    if (map[value->id]) return map[value->id];
    if (!value->weight || value->weight->graph == b->graph) return value;
    if (b->error) return b->graph->placeholder;
    kiln_view view = kiln_constant_view(value);
    kiln_value *carried = NULL;
    kiln_error *error = kiln_graph_constant(b->graph, &view, value->packing, KILN_BORROW, &carried);
    return error ? kiln_builder_fail(b, error) : carried;
}

/* Remembers constants from another graph, so that a shared one is hashed once. */
static void map_inputs(kiln_builder *b, const kiln_node *node, kiln_value **map, kiln_value **out) {
    for (int i = 0; i < node->input_count; i++) {
        kiln_value *input = node->inputs[i];
        out[i] = kiln_mapped_value(b, input, map);
        if (kiln_is_constant(input) && out[i] != input && !b->error) map[input->id] = out[i];
    }
}

typedef struct region_copy {
    const kiln_region *source;
    kiln_value **map;
} region_copy;

static kiln_error *copy_region(kiln_builder *b, void *user, kiln_value *const *params,
                               kiln_value **out_results) {
    const region_copy *copy = user;
    const kiln_region *source = copy->source;
    for (size_t i = 0; i < source->params.count; i++)
        copy->map[source->params.at[i]->id] = params[i];
    for (const kiln_node *node = source->first; node != source->last; node = node->next) {
        kiln_emit_copy(b, node, copy->map);
    }
    map_inputs(b, source->last, copy->map, out_results);
    return NULL;
}

void kiln_copy_sources(kiln_builder *b, const kiln_node *from, kiln_node *into) {
    for (const kiln_source *source = from->merged; source && !b->error; source = source->next) {
        kiln_builder_set_name(b, source->name, strlen(source->name));
        if (!kiln_node_take_sources(into, &(kiln_node){.name = b->name})) {
            kiln_builder_fail(b, kiln_out_of_memory());
        }
    }
}

static void emit_like(kiln_builder *b, const kiln_node *node, kiln_value **map,
                      kiln_value *const *inputs, kiln_value **outputs) {
    region_copy first = {node->regions[0], map}, second = {node->regions[1], map};
    if (node->op == &kiln_op_if) {
        kiln_emit_if(b, inputs[0], copy_region, &first, &second, node->output_count, outputs);
    } else if (node->op == &kiln_op_loop) {
        kiln_emit_loop(b, inputs[0], inputs[1], inputs + 2, node->output_count, copy_region, &first,
                       outputs);
    } else {
        kiln_emit_node(b, node->op, node->attrs, inputs, node->input_count, outputs);
    }
}

void kiln_emit_copy(kiln_builder *b, const kiln_node *node, kiln_value **map) {
    for (int i = 0; i < node->output_count; i++) map[node->outputs[i]->id] = b->graph->placeholder;
    if (b->error) return;
    kiln_value **inputs =
        calloc((size_t)node->input_count + (size_t)node->output_count + 1, sizeof(kiln_value *));
    if (!inputs) {
        kiln_builder_fail(b, kiln_out_of_memory());
        return;
    }
    kiln_value **outputs = inputs + node->input_count;
    const char *name = b->name;
    uint32_t first_new_id = b->graph->node_count;
    kiln_builder_set_name(b, node->name, strlen(node->name));
    map_inputs(b, node, map, inputs);
    emit_like(b, node, map, inputs, outputs);
    for (int i = 0; i < node->output_count; i++) {
        const kiln_value *output = node->outputs[i];
        map[output->id] = outputs[i];
        if (output->label && !kiln_value_label(outputs[i], output->label)) {
            kiln_builder_fail(b, kiln_out_of_memory());
        }
    }
    kiln_node *copy = node->output_count ? outputs[0]->producer : NULL;
    if (copy && copy->id >= first_new_id) kiln_copy_sources(b, node, copy);
    b->name = name;
    free(inputs);
}

kiln_error *kiln_copy_port(kiln_graph *graph, const kiln_graph_port *from, kiln_graph_port *to) {
    memcpy(to->tuning, from->tuning, sizeof to->tuning);
    for (size_t i = 0; i < from->aliases.count; i++) {
        KILN_TRY(kiln_graph_add_alias(graph, to, from->aliases.at[i]));
    }
    return NULL;
}

kiln_error *kiln_copy_notes(const kiln_graph *source, kiln_graph *graph) {
    for (size_t i = 0; i < source->metadata.count; i++) {
        const kiln_metadata *entry = &source->metadata.at[i];
        KILN_TRY(kiln_graph_add_metadata(graph, entry->key, entry->value));
    }
    for (size_t i = 0; i < source->facts.count; i++) {
        KILN_TRY(
            kiln_graph_add_fact(graph, source->facts.at[i].key, "%s", source->facts.at[i].value));
    }
    return NULL;
}

static kiln_error *copy_input(const kiln_graph *source, size_t index, kiln_graph *graph,
                              kiln_value **out_value) {
    const kiln_graph_port *port = &source->inputs.at[index];
    const kiln_type *type = &source->main->params.at[index]->type;
    const char *dim_names[KILN_MAX_RANK] = {0};
    for (int axis = 0; axis < type->rank; axis++) {
        const kiln_symbol *symbol = kiln_dim_as_symbol(type->dims[axis]);
        if (symbol) dim_names[axis] = symbol->name;
    }
    KILN_TRY(kiln_graph_add_input(graph, port->name, type, dim_names, out_value));
    return kiln_copy_port(graph, port, &graph->inputs.at[index]);
}

static kiln_error *clone_into(const kiln_graph *source, kiln_input_fn *add_input, void *user,
                              kiln_graph *graph, kiln_arena *arena) {
    kiln_value **map = KILN_NEW(arena, kiln_value *, source->value_count);
    kiln_value **inputs = KILN_NEW(arena, kiln_value *, source->inputs.count);
    kiln_value **results = KILN_NEW(arena, kiln_value *, source->outputs.count);
    const char **names = KILN_NEW(arena, const char *, source->outputs.count);
    if (!map || !inputs || !results || !names) return kiln_out_of_memory();
    kiln_builder b = kiln_builder_at_end(graph->main);
    for (size_t i = 0; i < source->inputs.count; i++) {
        if (add_input) KILN_TRY(add_input(&b, user, i, &inputs[i]));
        if (!inputs[i]) KILN_TRY(copy_input(source, i, graph, &inputs[i]));
    }
    KILN_TRY(copy_region(&b, &(region_copy){source->main, map}, inputs, results));
    KILN_TRY(kiln_builder_take_error(&b));
    for (size_t i = 0; i < source->outputs.count; i++) names[i] = source->outputs.at[i].name;
    KILN_TRY(kiln_graph_set_outputs(graph, names, results, source->outputs.count));
    for (size_t i = 0; i < source->outputs.count; i++) {
        KILN_TRY(kiln_copy_port(graph, &source->outputs.at[i], &graph->outputs.at[i]));
    }
    return kiln_copy_notes(source, graph);
}

kiln_error *kiln_graph_clone_with_inputs(const kiln_graph *source, kiln_input_fn *add_input,
                                         void *user, kiln_graph **out_graph) {
    KILN_TRY(kiln_graph_create(out_graph));
    kiln_arena arena = {0};
    kiln_error *error = clone_into(source, add_input, user, *out_graph, &arena);
    kiln_arena_free(&arena);
    return error;
}

kiln_error *kiln_graph_clone(const kiln_graph *source, kiln_graph **out_graph) {
    return kiln_graph_clone_with_inputs(source, NULL, NULL, out_graph);
}
