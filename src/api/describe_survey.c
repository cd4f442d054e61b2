#include "api/describe_survey.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "api/describe_node.h"
#include "base/integer.h"
#include "ir/constant.h"
#include "ir/print.h"

const char *kiln_survey_device(const kiln_survey *survey, const kiln_node *node) {
    const kiln_subject *subject = &survey->subject;
    if (node->op->traits & KILN_TRAIT_VIEW) return subject->backend->name;
    bool is_on_host = !kiln_schedule_needs_kernel(subject->schedule, node) ||
                      (subject->backend->runs_on_host && subject->backend->runs_on_host(node));
    return is_on_host ? "cpu" : subject->backend->name;
}

const kiln_value *kiln_survey_output(const kiln_survey *survey, size_t index) {
    const kiln_node *last = survey->subject.graph->main->last;
    return last && last->op->id == KILN_OP_YIELD ? last->inputs[index] : NULL;
}

static int64_t tuned_size(const kiln_graph *graph, const kiln_value *value, int axis) {
    bool is_input = !value->producer && value->region == graph->main;
    return is_input ? graph->inputs.at[value->index].tuning[axis].best : -1;
}

static kiln_dim assume_size(const kiln_symbol *symbol, void *graph) {
    int64_t size = tuned_size(graph, symbol->origin, symbol->axis);
    return kiln_dim_of(size < 0 ? 1 : size);
}

kiln_shape kiln_survey_shape(const kiln_survey *survey, const kiln_value *value) {
    kiln_shape shape = {0};
    if (!value || value->type.is_list) return shape;
    for (; shape.rank < value->type.rank; shape.rank++) {
        kiln_dim size = kiln_dim_substitute(value->type.dims[shape.rank], assume_size,
                                            (void *)survey->subject.graph);
        shape.dims[shape.rank] = kiln_dim_is_constant(size) ? kiln_max(size.value, 0) : 1;
    }
    return shape;
}

static bool has_guessed_sizes(const kiln_graph *graph) {
    for (size_t i = 0; i < graph->main->params.count; i++) {
        const kiln_value *input = graph->main->params.at[i];
        for (int axis = 1; axis < input->type.rank; axis++) {
            const kiln_symbol *symbol = kiln_dim_as_symbol(input->type.dims[axis]);
            if (symbol && symbol->axis && tuned_size(graph, symbol->origin, symbol->axis) < 0) {
                return true;
            }
        }
    }
    return false;
}

static kiln_error *count_operator(kiln_survey *survey, const char *name) {
    size_t i = 0;
    while (i < survey->operators.count && survey->operators.at[i].name != name) i++;
    if (i == survey->operators.count) {
        KILN_TRY_PUSH(&survey->arena, &survey->operators, (kiln_operator_tally){name});
    }
    survey->operators.at[i].count++;
    return NULL;
}

static kiln_error *survey_node(kiln_survey *survey, const kiln_node *node) {
    kiln_shape first = kiln_survey_shape(survey, node->input_count > 0 ? node->inputs[0] : NULL);
    kiln_shape second = kiln_survey_shape(survey, node->input_count > 1 ? node->inputs[1] : NULL);
    kiln_shape output = kiln_survey_shape(survey, node->output_count ? node->outputs[0] : NULL);
    kiln_surveyed_node entry = {node, kiln_node_operations(node, &first, &second, &output)};
    survey->operations += entry.operations;
    KILN_TRY_PUSH(&survey->arena, &survey->nodes, entry);
    return count_operator(survey, node->op->name);
}

static kiln_error *survey_weights_of(kiln_survey *survey, const kiln_node *node, bool *is_seen) {
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *value = node->inputs[i];
        if (!kiln_is_constant(value) || is_seen[value->weight->id]) continue;
        is_seen[value->weight->id] = true;
        survey->weight_bytes += value->weight->size;
        survey->weight_bytes_by_dtype[value->type.dtype] += value->weight->size;
        kiln_surveyed_weight entry = {value, node, kiln_weight_use_count(value->weight)};
        KILN_TRY_PUSH(&survey->arena, &survey->weights, entry);
    }
    return NULL;
}

static double bytes_of(const kiln_survey *survey, const kiln_value *value) {
    kiln_shape shape = kiln_survey_shape(survey, value);
    double bytes = (double)kiln_dtype_size(value->type.dtype);
    for (int axis = 0; axis < shape.rank; axis++) bytes *= (double)shape.dims[axis];
    return bytes;
}

/* The most bytes of computed tensors that are in use at once. */
static kiln_error *survey_activations(kiln_survey *survey) {
    size_t *uses_seen = KILN_NEW(&survey->arena, size_t, survey->subject.graph->value_count);
    if (!uses_seen) return kiln_out_of_memory();
    double live = 0;
    for (kiln_node *node = survey->subject.graph->main->first; node;
         node = kiln_graph_walk_next(node)) {
        for (int i = 0; i < node->output_count; i++) {
            if (node->outputs[i]->use_count) live += bytes_of(survey, node->outputs[i]);
        }
        if (!(node->op->traits & KILN_TRAIT_VIEW)) {
            survey->activation_bytes = fmax(survey->activation_bytes, live);
        }
        for (int i = 0; i < node->input_count; i++) {
            const kiln_value *value = node->inputs[i];
            if (value && value->producer && ++uses_seen[value->id] == value->use_count) {
                live -= bytes_of(survey, value);
            }
        }
    }
    survey->activation_bytes = fmin(survey->activation_bytes, 0x1p62);
    return NULL;
}

static int most_used_first(const void *a, const void *b) {
    const kiln_operator_tally *x = a, *y = b;
    return x->count == y->count ? strcmp(x->name, y->name) : x->count < y->count ? 1 : -1;
}

static int largest_first(const void *a, const void *b) {
    const kiln_weight *x = ((const kiln_surveyed_weight *)a)->value->weight;
    const kiln_weight *y = ((const kiln_surveyed_weight *)b)->value->weight;
    return (x->size == y->size ? x->id > y->id : x->size < y->size) ? 1 : -1;
}

static void sort(void *items, size_t count, size_t size, int (*order)(const void *, const void *)) {
    if (count) qsort(items, count, size, order);
}

static kiln_error *survey_source(kiln_survey *survey) {
    const kiln_import_request *request = survey->subject.request;
    const char *recorded = kiln_graph_fact(survey->subject.graph, "source_operators");
    if (!request && recorded) survey->source_operator_count = strtoull(recorded, NULL, 10);
    for (size_t i = 0; request && i < request->operators.count; i++) {
        KILN_TRY_PUSH(&survey->arena, &survey->source_operators, request->operators.at[i]);
        survey->source_operator_count += request->operators.at[i].count;
    }
    sort(survey->source_operators.at, survey->source_operators.count, sizeof(kiln_operator_tally),
         most_used_first);
    return NULL;
}

static kiln_error *take_survey(kiln_survey *survey) {
    const kiln_graph *graph = survey->subject.graph;
    KILN_TRY(survey_source(survey));
    if (survey->subject.problem) return NULL;
    bool *is_seen = KILN_NEW(&survey->arena, bool, graph->weight_count);
    if (!is_seen) return kiln_out_of_memory();
    for (kiln_node *node = graph->main->first; node; node = kiln_graph_walk_next(node)) {
        if (node->op->id != KILN_OP_YIELD) KILN_TRY(survey_node(survey, node));
        KILN_TRY(survey_weights_of(survey, node, is_seen));
    }
    sort(survey->operators.at, survey->operators.count, sizeof(kiln_operator_tally),
         most_used_first);
    sort(survey->weights.at, survey->weights.count, sizeof(kiln_surveyed_weight), largest_first);
    survey->has_guessed_sizes = has_guessed_sizes(graph);
    return survey_activations(survey);
}

static kiln_error *write_description(kiln_survey *survey, kiln_description form, kiln_text *out) {
    switch (form) {
    case KILN_DESCRIBE_GRAPH:
        if (survey->subject.problem) {
            return kiln_errorf(KILN_UNSUPPORTED, "%s", survey->subject.problem);
        }
        kiln_graph_print(survey->subject.graph, out);
        return NULL;
    case KILN_DESCRIBE_SUMMARY:
    case KILN_DESCRIBE_DETAILS:
        KILN_TRY(take_survey(survey));
        return kiln_survey_print(survey, form == KILN_DESCRIBE_DETAILS, out);
    case KILN_DESCRIBE_JSON:
        KILN_TRY(take_survey(survey));
        return kiln_survey_print_json(survey, out);
    }
    return kiln_errorf(KILN_INVALID_ARGUMENT, "%d is no kiln_description", (int)form);
}

kiln_error *kiln_describe_subject(const kiln_subject *subject, kiln_description form,
                                  char **out_text) {
    kiln_survey survey = {.subject = *subject};
    kiln_text text = {0};
    kiln_error *error = write_description(&survey, form, &text);
    kiln_arena_free(&survey.arena);
    if (!error && text.failed) error = kiln_out_of_memory();
    if (error) kiln_text_free(&text);
    *out_text = text.data;
    return error;
}
