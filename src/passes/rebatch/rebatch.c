/* The batched graph's inputs, outputs and report. */
#include "passes/rebatch/rebatch.h"

#include <string.h>

#include "passes/rebatch/batcher.h"

/* Sizes with one name are one size, so the batch needs a name that the model does not use. */
static kiln_label batch_name(const kiln_graph *source) {
    kiln_label name = {"batch"};
    for (int i = 2; kiln_map_get(&source->symbols_by_name, name.text, strlen(name.text)); i++) {
        name = (kiln_label){""};
        kiln_label_printf(&name, "batch%d", i);
    }
    return name;
}

static kiln_error *add_input(kiln_batcher *bt, const kiln_graph *source, size_t index) {
    kiln_graph *graph = bt->b->graph;
    const kiln_value *param = source->main->params.at[index];
    const kiln_graph_port *port = &source->inputs.at[index];
    kiln_type type = param->type;
    kiln_label batch = batch_name(source);
    const char *names[KILN_MAX_RANK] = {NULL};
    for (int i = 0; i < type.rank; i++) {
        const kiln_symbol *symbol = kiln_dim_as_symbol(type.dims[i]);
        if (!symbol) continue;
        names[i] = symbol->name;
        type.dims[i] = kiln_dim_unknown();
    }
    bool is_batched = kiln_varies(bt->survey, param);
    if (is_batched && !kiln_batch_has_one_row(&type)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "input '%s' is %s, so it has no batch of 1 to open", port->name,
                           kiln_type_label(&param->type).text);
    }
    if (is_batched) {
        names[0] = batch.text;
        type.dims[0] = kiln_dim_unknown();
    }
    kiln_value *value = NULL;
    KILN_TRY(kiln_graph_add_input(graph, port->name, &type, names, &value));
    if (is_batched) bt->samples = value->type.dims[0];
    kiln_batch_receive(bt, param, value);
    return kiln_copy_port(graph, port, &graph->inputs.at[index]);
}

static kiln_error *add_outputs(kiln_batcher *bt, const kiln_graph *source) {
    kiln_graph *graph = bt->b->graph;
    size_t count = source->outputs.count;
    const char **names = KILN_NEW(bt->survey->arena, const char *, count);
    kiln_value **values = KILN_NEW(bt->survey->arena, kiln_value *, count);
    if (!names || !values) return kiln_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        kiln_value *result = source->main->last->inputs[i];
        names[i] = source->outputs.at[i].name;
        kiln_builder_set_name(bt->b, names[i], strlen(names[i]));
        values[i] = kiln_batch_has_one_row(&result->type) ? kiln_batch_joined(bt, result)
                                                          : kiln_batch_stacked(bt, result);
        KILN_TRY_NOTE(kiln_builder_take_error(bt->b), "output '%s'", names[i]);
    }
    KILN_TRY(kiln_graph_set_outputs(graph, names, values, count));
    for (size_t i = 0; i < count; i++) {
        KILN_TRY(kiln_copy_port(graph, &source->outputs.at[i], &graph->outputs.at[i]));
    }
    return NULL;
}

enum { MOST_LOOPS_NAMED = 8 };

static void describe_loop(const kiln_batch_survey *survey, const kiln_sample_loop *loop,
                          kiln_text *out) {
    size_t others = 0;
    for (const kiln_node *node = loop->last; node != loop->first; node = node->previous) {
        others += survey->nodes[node->id].is_looped;
    }
    kiln_text_printf(out, "'%s' (%s)", loop->first->name, loop->first->op->name);
    if (others) kiln_text_printf(out, " and %zu node%s after it", others, others > 1 ? "s" : "");
}

static void describe_loops(const kiln_batch_survey *survey, const kiln_region *region,
                           size_t *count, kiln_text *out) {
    KILN_EACH_NODE (node, region) {
        const kiln_node_survey *own = &survey->nodes[node->id];
        if (own->loop && own->loop->first == node && ++*count <= MOST_LOOPS_NAMED) {
            kiln_text_puts(out, *count > 1 ? "; " : "these run one sample at a time: ");
            describe_loop(survey, own->loop, out);
        }
        for (int r = 0; r < node->region_count && !own->is_looped; r++) {
            describe_loops(survey, node->regions[r], count, out);
        }
    }
}

static kiln_error *report(const kiln_batch_survey *survey, const kiln_graph *source,
                          kiln_graph *graph, const kiln_log *log) {
    kiln_text text = {0};
    size_t count = 0;
    describe_loops(survey, source->main, &count, &text);
    if (count > MOST_LOOPS_NAMED) kiln_text_printf(&text, "; %zu more", count - MOST_LOOPS_NAMED);
    if (!count) kiln_text_puts(&text, "every node runs on the whole batch");
    kiln_error *error = text.failed ? kiln_out_of_memory()
                                    : kiln_graph_add_fact(graph, "rebatching", "%s", text.data);
    if (count && !error) kiln_logf(log, KILN_LOG_NOTICE, "rebatching: %s", text.data);
    kiln_text_free(&text);
    return error;
}

static kiln_error *fill_graph(const kiln_graph *source, const kiln_batch_survey *survey,
                              kiln_graph *graph) {
    kiln_builder b = kiln_builder_at_end(graph->main);
    kiln_batcher bt;
    KILN_TRY(kiln_batcher_init(&bt, &b, survey, source));
    for (size_t i = 0; i < source->inputs.count; i++) KILN_TRY(add_input(&bt, source, i));
    kiln_batch_region(&bt, source->main);
    KILN_TRY(kiln_builder_take_error(&b));
    KILN_TRY(add_outputs(&bt, source));
    kiln_graph_remove_dead_nodes(graph);
    return kiln_copy_notes(source, graph);
}

kiln_error *kiln_rebatch(const kiln_graph *source, const size_t *inputs, size_t input_count,
                         const kiln_log *log, kiln_graph **out_graph) {
    *out_graph = NULL;
    if (!input_count) return kiln_errorf(KILN_INVALID_ARGUMENT, "no input has a batch to open");
    kiln_arena arena = {0};
    kiln_batch_survey survey;
    kiln_graph *graph = NULL;
    kiln_error *error = kiln_survey_batch(&arena, source->main, inputs, input_count, &survey);
    if (!error) error = kiln_graph_create(&graph);
    if (!error) error = fill_graph(source, &survey, graph);
    if (!error) error = report(&survey, source, graph, log);
    kiln_arena_free(&arena);
    if (error) {
        kiln_graph_destroy(graph);
        return kiln_error_note(error, "opening the batch size");
    }
    *out_graph = graph;
    return NULL;
}
