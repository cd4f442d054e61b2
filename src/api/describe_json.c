/* A survey as programs read it. docs/cli.md lists the members, none of which may go or change. */

#include "api/describe_node.h"
#include "api/describe_survey.h"
#include "ir/constant.h"

/* Starts a member that is not its object's first. */
static void key(kiln_text *out, const char *name) {
    kiln_text_printf(out, ", \"%s\": ", name);
}

static void top_key(kiln_text *out, const char *name) {
    kiln_text_printf(out, ",\n  \"%s\": ", name);
}

static void string_or_null(kiln_text *out, const char *string) {
    if (string) {
        kiln_text_json_string(out, string);
    } else {
        kiln_text_puts(out, "null");
    }
}

static void start_item(kiln_text *out, size_t index) {
    kiln_text_puts(out, index ? ",\n    " : "\n    ");
}

static void print_type_members(const kiln_type *type, kiln_text *out) {
    kiln_text_puts(out, "\"type\": ");
    kiln_text_json_string(out, kiln_type_label(type).text);
    kiln_text_printf(out, ", \"dtype\": \"%s\", \"shape\": [", kiln_dtype_name(type->dtype));
    for (int axis = 0; axis < type->rank; axis++) {
        bool is_fixed = kiln_dim_is_constant(type->dims[axis]);
        kiln_text_printf(out, "%s%s", axis ? ", " : "",
                         is_fixed ? kiln_dim_label(type->dims[axis]).text : "null");
    }
    kiln_text_puts(out, "]");
}

static void start_port(const kiln_graph_port *port, const kiln_value *value, kiln_text *out) {
    kiln_text_puts(out, "{\"name\": ");
    kiln_text_json_string(out, port->name);
    kiln_text_puts(out, ", \"aliases\": [");
    for (size_t i = 0; i < port->aliases.count; i++) {
        if (i) kiln_text_puts(out, ", ");
        kiln_text_json_string(out, port->aliases.at[i]);
    }
    kiln_text_puts(out, "], ");
    print_type_members(&value->type, out);
}

/* Where a value comes from. `positions` holds each node's index in "nodes". */
static void print_origin(const kiln_value *value, const size_t *positions, kiln_text *out) {
    if (!value) {
        kiln_text_puts(out, "null");
    } else if (kiln_is_constant(value)) {
        kiln_text_printf(out, "{\"weight\": %u}", value->weight->id);
    } else if (value->producer) {
        kiln_text_printf(out, "{\"node\": %zu, \"output\": %d}", positions[value->producer->id],
                         value->index);
    } else if (value->region->owner) {
        kiln_text_printf(out, "{\"node\": %zu, \"parameter\": %d}",
                         positions[value->region->owner->id], value->index);
    } else {
        kiln_text_printf(out, "{\"input\": %d}", value->index);
    }
}

static void print_origins(const kiln_node *node, const size_t *positions, kiln_text *out) {
    kiln_text_puts(out, "[");
    for (int i = 0; i < node->input_count; i++) {
        if (i) kiln_text_puts(out, ", ");
        print_origin(node->inputs[i], positions, out);
    }
    kiln_text_puts(out, "]");
}

static void print_ports(const kiln_survey *survey, const size_t *positions, kiln_text *out) {
    const kiln_graph *graph = survey->subject.graph;
    top_key(out, "inputs");
    kiln_text_puts(out, "[");
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_value *input = graph->main->params.at[i];
        start_item(out, i);
        start_port(&graph->inputs.at[i], input, out);
        kiln_text_puts(out, ", \"tuning\": [");
        for (int axis = 0; axis < input->type.rank; axis++) {
            const kiln_size_range *range = &graph->inputs.at[i].tuning[axis];
            if (axis) kiln_text_puts(out, ", ");
            kiln_text_printf(out, range->best < 0 ? "null" : "[%lld, %lld, %lld]",
                             (long long)range->min, (long long)range->best, (long long)range->max);
        }
        kiln_text_puts(out, "]}");
    }
    kiln_text_puts(out, "],\n  \"outputs\": [");
    for (size_t i = 0; i < graph->outputs.count && !survey->subject.problem; i++) {
        start_item(out, i);
        start_port(&graph->outputs.at[i], kiln_survey_output(survey, i), out);
        key(out, "from");
        print_origin(kiln_survey_output(survey, i), positions, out);
        kiln_text_puts(out, "}");
    }
    kiln_text_puts(out, "]");
}

static void print_tallies(const char *name, const kiln_tallies *tallies, kiln_text *out) {
    top_key(out, name);
    kiln_text_puts(out, "{");
    for (size_t i = 0; i < tallies->count; i++) {
        if (i) kiln_text_puts(out, ", ");
        kiln_text_json_string(out, tallies->at[i].name);
        kiln_text_printf(out, ": %zu", tallies->at[i].count);
    }
    kiln_text_puts(out, "}");
}

static void print_pairs(const kiln_metadata *pairs, size_t count, kiln_text *out) {
    kiln_text_puts(out, "{");
    for (size_t i = 0; i < count; i++) {
        if (i) kiln_text_puts(out, ", ");
        kiln_text_json_string(out, pairs[i].key);
        kiln_text_puts(out, ": ");
        kiln_text_json_string(out, pairs[i].value);
    }
    kiln_text_puts(out, "}");
}

static void print_source_edge(kiln_outline_edge edge, kiln_text *out) {
    if (!edge.node) {
        kiln_text_puts(out, "null");
    } else if (edge.node->role != KILN_OUTLINE_CONSTANT) {
        kiln_text_printf(out, "{\"node\": %zu, \"output\": %d}", edge.node->id, edge.output);
    } else {
        kiln_text_puts(out, "{\"constant\": ");
        kiln_text_json_string(out, edge.node->name);
        key(out, "value");
        kiln_text_json_string(out, kiln_outline_constant_label(edge.node).text);
        kiln_text_puts(out, "}");
    }
}

static void print_source_nodes(const kiln_outline *outline, kiln_text *out) {
    kiln_text_puts(out, ",\n  \"source_nodes\": [");
    for (size_t i = 0; outline && i < outline->nodes.count; i++) {
        const kiln_outline_node *node = outline->nodes.at[i];
        start_item(out, i);
        kiln_text_puts(out, "{\"operator\": ");
        kiln_text_json_string(out, node->op);
        key(out, "name");
        kiln_text_json_string(out, node->name);
        key(out, "attributes");
        print_pairs(node->attributes.at, node->attributes.count, out);
        kiln_text_puts(out, ", \"inputs\": [");
        for (size_t input = 0; input < node->inputs.count; input++) {
            if (input) kiln_text_puts(out, ", ");
            print_source_edge(node->inputs.at[input], out);
        }
        kiln_text_puts(out, "]}");
    }
    kiln_text_puts(out, "]");
}

static void print_model(const kiln_survey *survey, kiln_text *out) {
    print_tallies("source_operators", &survey->source_operators, out);
    top_key(out, "unsupported");
    kiln_text_puts(out, "[");
    for (size_t i = 0, listed = 0; i < survey->source_operators.count; i++) {
        const kiln_operator_tally *tally = &survey->source_operators.at[i];
        if (!tally->unsupported_node) continue;
        start_item(out, listed++);
        kiln_text_puts(out, "{\"operator\": ");
        kiln_text_json_string(out, tally->name);
        kiln_text_printf(out, ", \"count\": %zu, \"node\": ", tally->count);
        kiln_text_json_string(out, tally->unsupported_node);
        kiln_text_puts(out, "}");
    }
    kiln_text_puts(out, "]");
    top_key(out, "problem");
    string_or_null(out, survey->subject.problem);
    top_key(out, "suggested_build");
    string_or_null(out, survey->subject.suggestion);
    print_source_nodes(survey->subject.outline, out);
}

static void print_engine(const kiln_subject *subject, kiln_text *out) {
    const kiln_engine_contents *engine = subject->engine;
    top_key(out, "device");
    kiln_text_json_string(out, engine->backend);
    top_key(out, "target");
    string_or_null(out, kiln_graph_fact(subject->graph, "target"));
    top_key(out, "precision");
    kiln_text_json_string(out, kiln_precision_name(engine->precision));
    kiln_text_printf(out, ",\n  \"file_bytes\": %llu,\n  \"code_bytes\": %zu",
                     (unsigned long long)subject->size, engine->cache.size);
    kiln_text_printf(out, ",\n  \"workspace_bytes\": %llu,\n  \"segments\": %zu",
                     (unsigned long long)engine->workspace,
                     kiln_schedule_segment_count(subject->schedule));
}

static void print_weights(const kiln_survey *survey, kiln_text *out) {
    kiln_text_printf(out, ",\n  \"weight_bytes\": %llu,\n  \"weights\": [",
                     (unsigned long long)survey->weight_bytes);
    for (size_t i = 0; i < survey->weights.count; i++) {
        const kiln_surveyed_weight *weight = &survey->weights.at[i];
        start_item(out, i);
        kiln_text_printf(out, "{\"id\": %u, \"bytes\": %zu, \"uses\": %zu, ",
                         weight->value->weight->id, weight->value->weight->size, weight->uses);
        print_type_members(&weight->value->type, out);
        key(out, "node");
        kiln_text_json_string(out, weight->first_user->name);
        kiln_text_puts(out, "}");
    }
    kiln_text_puts(out, "]");
}

static void print_connections(const kiln_node *node, const size_t *positions, kiln_text *out) {
    key(out, "inputs");
    print_origins(node, positions, out);
    kiln_text_puts(out, ", \"outputs\": [");
    for (int i = 0; i < node->output_count; i++) {
        kiln_text_puts(out, i ? ", {" : "{");
        print_type_members(&node->outputs[i]->type, out);
        kiln_text_puts(out, "}");
    }
    kiln_text_puts(out, "]");
    for (int i = 0; i < node->region_count; i++) {
        kiln_text_puts(out, i ? ", " : ", \"region_results\": [");
        print_origins(node->regions[i]->last, positions, out);
    }
    if (node->region_count) kiln_text_puts(out, "]");
    const kiln_node *owner = node->parent->owner;
    if (owner) kiln_text_printf(out, ", \"inside\": %zu", positions[owner->id]);
}

static kiln_error *print_node(kiln_survey *survey, const kiln_surveyed_node *entry,
                              const size_t *positions, kiln_text *out) {
    const kiln_node *node = entry->node;
    kiln_name_set sources = {0};
    KILN_TRY(kiln_node_add_sources(&survey->arena, node, &sources));
    kiln_text_printf(out, "{\"operator\": \"%s\", \"title\": ", node->op->name);
    kiln_text_json_string(out, kiln_node_title(node).text);
    key(out, "name");
    kiln_text_json_string(out, node->name);
    if (survey->subject.engine) {
        kiln_text_printf(out, ", \"device\": \"%s\"", kiln_survey_device(survey, node));
    }
    kiln_text_printf(out, ", \"flop\": %.0f, \"sources\": ", entry->operations);
    kiln_name_set_print_json(&sources, out);
    print_connections(node, positions, out);
    kiln_text_puts(out, "}");
    return NULL;
}

kiln_error *kiln_survey_print_json(kiln_survey *survey, kiln_text *out) {
    const kiln_subject *subject = &survey->subject;
    const kiln_graph *graph = subject->graph;
    size_t *positions = kiln_number_nodes(&survey->arena, graph);
    if (!positions) return kiln_out_of_memory();

    kiln_text_printf(out, "{\n  \"kind\": \"%s\"", subject->engine ? "engine" : "model");
    top_key(out, "format");
    string_or_null(out, subject->format);
    if (subject->engine) {
        print_engine(subject, out);
    } else {
        print_model(survey, out);
    }
    print_ports(survey, positions, out);
    kiln_text_printf(out, ",\n  \"source_operator_count\": %llu",
                     (unsigned long long)survey->source_operator_count);
    print_tallies("operators", &survey->operators, out);
    bool has_cost = !subject->problem && !survey->has_guessed_sizes;
    kiln_text_printf(out,
                     has_cost ? ",\n  \"flop\": %.0f,\n  \"live_tensor_bytes\": %.0f"
                              : ",\n  \"flop\": null,\n  \"live_tensor_bytes\": null",
                     survey->operations, survey->activation_bytes);
    top_key(out, "metadata");
    print_pairs(graph->metadata.at, graph->metadata.count, out);
    top_key(out, "facts");
    print_pairs(graph->facts.at, graph->facts.count, out);
    print_weights(survey, out);
    kiln_text_puts(out, ",\n  \"nodes\": [");
    for (size_t i = 0; i < survey->nodes.count; i++) {
        start_item(out, i);
        KILN_TRY(print_node(survey, &survey->nodes.at[i], positions, out));
    }
    kiln_text_puts(out, "]\n}\n");
    return NULL;
}
