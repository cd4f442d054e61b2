/* A survey as people read it. */
#include <string.h>

#include "api/describe_node.h"
#include "api/describe_survey.h"

enum { LABEL_WIDTH = 12, LINE_WIDTH = 100, LISTED_WEIGHTS = 5, LISTED_SOURCES = 3 };
enum { SHARED_WEIGHT_FLOOR = 1024, LONGEST_METADATA = 70 };

static void start_line(kiln_text *out, const char *label) {
    kiln_text_printf(out, "%-*s", LABEL_WIDTH, label);
}

static void print_paragraph(kiln_text *out, const char *label, const char *text) {
    for (; text && *text; label = "") {
        int length = (int)strcspn(text, "\n");
        start_line(out, label);
        kiln_text_printf(out, "%.*s\n", length, text);
        text += length + (text[length] == '\n');
    }
}

static void print_heading(const kiln_survey *survey, kiln_text *out) {
    const kiln_subject *subject = &survey->subject;
    print_paragraph(out, "Model", subject->format);
    if (!subject->engine) return;
    const char *target = kiln_graph_fact(subject->graph, "target");
    start_line(out, "Engine");
    kiln_text_printf(out, "%s, %s, for %s", kiln_size_label(subject->size).text,
                     kiln_precision_name(subject->engine->precision), subject->engine->backend);
    if (target) kiln_text_printf(out, ": %s", target);
    if (subject->engine->workspace) {
        kiln_text_printf(out, ", workspace %s", kiln_size_label(subject->engine->workspace).text);
    }
    kiln_text_puts(out, "\n");
}

static void print_tuning(const kiln_graph_port *port, const kiln_type *type, kiln_text *out) {
    bool is_tuned = false;
    for (int axis = 0; axis < type->rank; axis++) {
        is_tuned |= port->tuning[axis].best >= 0 && !kiln_dim_is_constant(type->dims[axis]);
    }
    for (int axis = 0; is_tuned && axis < type->rank; axis++) {
        const kiln_size_range *range = &port->tuning[axis];
        kiln_text_puts(out, axis ? "x" : ", tuned for ");
        if (range->best < 0) {
            bool is_fixed = kiln_dim_is_constant(type->dims[axis]);
            kiln_text_puts(out, is_fixed ? kiln_dim_label(type->dims[axis]).text : "?");
        } else if (range->min == range->max) {
            kiln_text_printf(out, "%lld", (long long)range->best);
        } else {
            kiln_text_printf(out, "%lld..%lld..%lld", (long long)range->min, (long long)range->best,
                             (long long)range->max);
        }
    }
}

static void print_port(const char *label, const kiln_graph_port *port, const kiln_type *type,
                       kiln_text *out) {
    start_line(out, label);
    kiln_text_printf(out, "%s  %s", port->name, kiln_type_label(type).text);
    size_t length = strlen(port->name);
    for (size_t i = 0; i < port->aliases.count; i++) {
        const char *alias = port->aliases.at[i];
        bool is_obvious = !strncmp(alias, port->name, length) || strstr(port->name, alias) ||
                          (i && strstr(alias, port->aliases.at[i - 1]) == alias);
        if (!is_obvious) kiln_text_printf(out, ", also called %s", alias);
    }
}

/* As the file declares them, for a model that could not be imported. */
static void print_source_ports(const kiln_outline *outline, kiln_outline_role role,
                               const char *label, kiln_text *out) {
    for (size_t i = 0; i < outline->nodes.count; i++) {
        const kiln_outline_node *node = outline->nodes.at[i];
        if (node->role != role) continue;
        const char *type = kiln_outline_attribute(node, "type");
        start_line(out, label);
        kiln_text_printf(out, "%s%s%s\n", node->name, type ? "  " : "", type ? type : "");
        label = "";
    }
}

static void print_ports(const kiln_survey *survey, kiln_text *out) {
    if (survey->subject.problem && survey->subject.outline) {
        print_source_ports(survey->subject.outline, KILN_OUTLINE_INPUT, "Inputs", out);
        print_source_ports(survey->subject.outline, KILN_OUTLINE_OUTPUT, "Outputs", out);
        return;
    }
    const kiln_graph *graph = survey->subject.graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        print_port(i ? "" : "Inputs", &graph->inputs.at[i], type, out);
        print_tuning(&graph->inputs.at[i], type, out);
        kiln_text_puts(out, "\n");
    }
    for (size_t i = 0; i < graph->outputs.count && kiln_survey_output(survey, i); i++) {
        print_port(i ? "" : "Outputs", &graph->outputs.at[i], &kiln_survey_output(survey, i)->type,
                   out);
        kiln_text_puts(out, "\n");
    }
}

static void print_tallies(const kiln_tallies *tallies, kiln_text *out) {
    size_t line_start = out->size;
    for (size_t i = 0; i < tallies->count; i++) {
        const kiln_operator_tally *tally = &tallies->at[i];
        if (i && out->size - line_start + strlen(tally->name) + 8 > LINE_WIDTH) {
            kiln_text_puts(out, ",\n");
            line_start = out->size;
        }
        kiln_text_printf(out, "%-*s%zu %s", out->size == line_start ? LABEL_WIDTH : 0,
                         out->size == line_start ? "" : ", ", tally->count, tally->name);
    }
    if (tallies->count) kiln_text_puts(out, "\n");
}

static void print_operators(const kiln_survey *survey, kiln_text *out) {
    start_line(out, "Operators");
    kiln_text_printf(out, "%llu", (unsigned long long)survey->source_operator_count);
    if (survey->subject.engine) {
        kiln_text_printf(out, " in the model, %zu in the engine", survey->nodes.count);
    }
    kiln_text_puts(out, "\n");
    print_tallies(survey->subject.engine ? &survey->operators : &survey->source_operators, out);
}

static void print_weight_total(const kiln_survey *survey, kiln_text *out) {
    start_line(out, "Weights");
    kiln_text_printf(out, "%s in %zu tensor%s", kiln_size_label(survey->weight_bytes).text,
                     survey->weights.count, survey->weights.count == 1 ? "" : "s");
    const char *before = ": ";
    for (int dtype = 0; dtype < KILN_DTYPE_COUNT; dtype++) {
        uint64_t bytes = survey->weight_bytes_by_dtype[dtype];
        if (!bytes) continue;
        kiln_text_printf(out, "%s%s %s", before, kiln_size_label(bytes).text,
                         kiln_dtype_name((kiln_dtype)dtype));
        before = ", ";
    }
    kiln_text_puts(out, "\n");
}

static void print_weights(const kiln_survey *survey, bool only_shared, kiln_text *out) {
    size_t shown = 0;
    for (size_t i = 0; i < survey->weights.count && shown < LISTED_WEIGHTS; i++) {
        const kiln_surveyed_weight *weight = &survey->weights.at[i];
        size_t size = weight->value->weight->size;
        if (only_shared && (weight->uses < 2 || size < SHARED_WEIGHT_FLOOR)) continue;
        start_line(out, shown++ ? "" : only_shared ? "Duplicated" : "Largest");
        kiln_text_printf(out, "%9s  %s of %s", kiln_size_label(size).text,
                         kiln_type_label(&weight->value->type).text,
                         *weight->first_user->name ? weight->first_user->name : "an output");
        if (only_shared) kiln_text_printf(out, ": %zu uses, stored once", weight->uses);
        kiln_text_puts(out, "\n");
    }
}

static void print_cost(const kiln_survey *survey, kiln_text *out) {
    start_line(out, "Cost");
    if (survey->has_guessed_sizes) {
        kiln_text_puts(out, "depends on the open sizes, which --shape can give\n");
        return;
    }
    kiln_text_printf(out, "%sFLOP and %s of live tensors",
                     kiln_count_label(survey->operations).text,
                     kiln_size_label((uint64_t)survey->activation_bytes).text);
    const kiln_graph *graph = survey->subject.graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        kiln_shape shape = kiln_survey_shape(survey, graph->main->params.at[i]);
        kiln_text_printf(out, "%s%s", i ? ", " : " at ", kiln_shape_label(&shape).text);
    }
    for (size_t i = 0; i < survey->operators.count; i++) {
        if (survey->operators.at[i].name != kiln_op_loop.name) continue;
        kiln_text_puts(out, ", with each loop run once");
    }
    kiln_text_puts(out, "\n");
}

static void print_metadata(const kiln_graph *graph, kiln_text *out) {
    for (size_t i = 0; i < graph->metadata.count; i++) {
        const char *value = graph->metadata.at[i].value;
        size_t length = strcspn(value, "\n");
        if (length > LONGEST_METADATA) length = LONGEST_METADATA;
        while (length && (value[length] & 0xc0) == 0x80) length--; /* Whole characters only. */
        start_line(out, i ? "" : "Metadata");
        kiln_text_printf(out, "%s: %.*s%s\n", graph->metadata.at[i].key, (int)length, value,
                         value[length] ? "..." : "");
    }
}

static kiln_error *print_layers(kiln_survey *survey, kiln_text *out) {
    if (survey->nodes.count) kiln_text_puts(out, "\nLayers, with their source nodes\n");
    for (size_t i = 0; i < survey->nodes.count; i++) {
        const kiln_node *node = survey->nodes.at[i].node;
        kiln_name_set sources = {0};
        KILN_TRY(kiln_node_add_sources(&survey->arena, node, &sources));
        kiln_label title = {{0}};
        kiln_label_printf(&title, "%*s%s", 2 * node->parent->depth, "", kiln_node_title(node).text);
        kiln_text_printf(out, "%5zu  %-32s %-4s %-28s ", i, title.text,
                         kiln_survey_device(survey, node),
                         node->output_count ? kiln_type_label(&node->outputs[0]->type).text : "");
        kiln_name_set_print(&sources, LISTED_SOURCES, out);
        kiln_text_puts(out, "\n");
    }
    return NULL;
}

kiln_error *kiln_survey_print(kiln_survey *survey, bool in_detail, kiln_text *out) {
    const kiln_subject *subject = &survey->subject;
    print_heading(survey, out);
    print_ports(survey, out);
    print_operators(survey, out);
    print_paragraph(out, "Preprocess", kiln_graph_fact(subject->graph, "preprocess"));
    print_paragraph(out, "Rebatching", kiln_graph_fact(subject->graph, "rebatching"));
    print_paragraph(out, "Detector", kiln_graph_fact(subject->graph, "detector"));
    print_paragraph(out, "Warning", kiln_graph_fact(subject->graph, "invented_ranges"));
    print_paragraph(out, "Raised", kiln_graph_fact(subject->graph, "raised"));
    print_paragraph(out, "Accuracy", kiln_graph_fact(subject->graph, "accuracy"));
    print_paragraph(out, "Problem", subject->problem);
    if (!subject->problem) print_weight_total(survey, out);
    if (!in_detail) return NULL;
    print_weights(survey, false, out);
    print_weights(survey, true, out);
    if (!subject->problem) print_cost(survey, out);
    print_metadata(subject->graph, out);
    print_paragraph(out, "Build with", subject->suggestion);
    print_paragraph(out, "", subject->advice);
    return subject->engine ? print_layers(survey, out) : NULL;
}
