#include <stdlib.h>
#include <string.h>

#include "base/serial.h"
#include "engine/graph_codec.h"

typedef struct writer {
    kiln_text *out;
    const uint32_t *weight_numbers;
    uint32_t *numbers; /* By value id, from 1 on, in the order of definition. */
    uint32_t defined;
    const char *last_name;
} writer;

/* Neighbours' names mostly start alike, so only the rest is written. */
static void write_name(writer *w, const char *name) {
    size_t shared = 0;
    while (shared < KILN_MOST_SHARED && name[shared] && name[shared] == w->last_name[shared])
        shared++;
    kiln_write_varint(w->out, shared);
    kiln_write_string(w->out, name + shared);
    w->last_name = name;
}

static void write_sources(writer *w, const kiln_node *node) {
    size_t count = 0;
    for (const kiln_source *source = node->merged; source; source = source->next) count++;
    write_name(w, node->name);
    kiln_write_varint(w->out, count);
    for (const kiln_source *source = node->merged; source; source = source->next) {
        write_name(w, source->name);
    }
}

static void define(writer *w, kiln_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) w->numbers[values[i]->id] = ++w->defined;
}

static void write_constants(writer *w, const kiln_graph *graph) {
    kiln_text table = {0};
    size_t count = 0;
    for (const kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        for (int i = 0; i < node->input_count; i++) {
            const kiln_value *value = node->inputs[i];
            if (!value || !value->weight || w->numbers[value->id]) continue;
            define(w, &node->inputs[i], 1);
            count++;
            kiln_write_varint(&table, w->weight_numbers[value->weight->id]);
            kiln_write_varint(&table, value->packing);
            kiln_write_varint(&table, value->type.dtype);
            kiln_write_varint(&table, (uint64_t)value->type.rank);
            for (int axis = 0; axis < value->type.rank; axis++) {
                kiln_write_varint(&table, (uint64_t)value->type.dims[axis].value);
            }
        }
    }
    kiln_write_varint(w->out, count);
    kiln_text_append(w->out, kiln_text_string(&table), table.size);
    w->out->failed |= table.failed;
    kiln_text_free(&table);
}

static void write_port(kiln_text *out, const kiln_graph_port *port) {
    kiln_write_string(out, port->name);
    kiln_write_varint(out, port->aliases.count);
    for (size_t i = 0; i < port->aliases.count; i++) kiln_write_string(out, port->aliases.at[i]);
}

static void write_range(kiln_text *out, kiln_size_range range) {
    kiln_write_signed(out, range.min);
    kiln_write_signed(out, range.best);
    kiln_write_signed(out, range.max);
}

static void write_input(kiln_text *out, const kiln_graph_port *port, const kiln_type *type) {
    kiln_write_varint(out, type->dtype);
    kiln_write_varint(out, (uint64_t)type->rank);
    for (int axis = 0; axis < type->rank; axis++) {
        const kiln_symbol *symbol = kiln_dim_as_symbol(type->dims[axis]);
        kiln_write_signed(out, symbol ? -1 : type->dims[axis].value);
        if (symbol) kiln_write_string(out, symbol->name ? symbol->name : "");
        write_range(out, port->tuning[axis]);
    }
    for (size_t i = 0; i < port->later_tuning.count; i++)
        write_range(out, port->later_tuning.at[i]);
    write_port(out, port);
}

static void write_notes(kiln_text *out, const kiln_metadata *notes, size_t count) {
    kiln_write_varint(out, count);
    for (size_t i = 0; i < count; i++) {
        kiln_write_string(out, notes[i].key);
        kiln_write_string(out, notes[i].value);
    }
}

static void write_nodes(writer *w, const kiln_region *region) {
    KILN_EACH_NODE (node, region) {
        kiln_write_varint(w->out, (uint64_t)node->op->id);
        kiln_attrs_encode(node->op, node->attrs, w->out);
        kiln_write_varint(w->out, (uint64_t)node->input_count);
        for (int i = 0; i < node->input_count; i++) {
            kiln_write_varint(w->out, node->inputs[i] ? w->numbers[node->inputs[i]->id] : 0);
        }
        kiln_write_varint(w->out, (uint64_t)node->output_count);
        write_sources(w, node);
        kiln_write_varint(w->out, (uint64_t)node->region_count);
        for (int i = 0; i < node->region_count; i++) {
            const kiln_region *inner = node->regions[i];
            kiln_write_varint(w->out, inner->params.count);
            define(w, inner->params.at, inner->params.count);
            write_nodes(w, inner);
        }
        define(w, node->outputs, (size_t)node->output_count);
    }
}

kiln_error *kiln_graph_encode(const kiln_graph *graph, const uint32_t *weight_numbers,
                              kiln_text *out) {
    writer w = {out, weight_numbers, calloc(graph->value_count, sizeof(uint32_t)), 0, ""};
    if (!w.numbers) return kiln_out_of_memory();
    write_notes(out, graph->metadata.at, graph->metadata.count);
    write_notes(out, graph->facts.at, graph->facts.count);
    write_constants(&w, graph);
    kiln_write_varint(out, graph->later_profile_count);
    kiln_write_varint(out, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        write_input(out, &graph->inputs.at[i], &graph->main->params.at[i]->type);
    }
    define(&w, graph->main->params.at, graph->main->params.count);
    write_nodes(&w, graph->main);
    for (size_t i = 0; i < graph->outputs.count; i++) write_port(out, &graph->outputs.at[i]);
    free(w.numbers);
    return out->failed ? kiln_out_of_memory() : NULL;
}
