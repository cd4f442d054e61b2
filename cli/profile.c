#include "profile.h"

#include <math.h>

#include "api/engine.h"
#include "console.h"

enum { FEWEST_RUNS = 3, LISTED_SOURCES = 2 };

static kiln_error *find_layer(cli_profile *profile, const kiln_step *step, cli_layer **out_layer) {
    cli_layer **layer = &profile->by_node[step->node->id];
    if (!*layer) {
        *layer = KILN_NEW(&profile->arena, cli_layer, 1);
        const char *kernel = kiln_arena_printf(&profile->arena, "%s",
                                               step->kernel_name ? step->kernel_name : "reference");
        if (!*layer || !kernel) return kiln_out_of_memory();
        **layer = (cli_layer){step->node, profile->numbers[step->node->id], kernel,
                              .result = step->outputs[0]->view};
        KILN_TRY_PUSH(&profile->arena, &profile->layers, *layer);
    }
    *out_layer = *layer;
    return NULL;
}

static const kiln_shape *input_shape(const kiln_step *step, int index) {
    static const kiln_shape absent = {0};
    bool is_present = index < step->node->input_count && step->inputs[index];
    return is_present ? &step->inputs[index]->view.shape : &absent;
}

/* What stays inside a kernel moves no bytes. */
static double bytes_moved(kiln_slot *const *slots, int count) {
    double bytes = 0;
    for (int i = 0; i < count; i++) {
        if (slots[i] && slots[i]->first_step >= 0) bytes += (double)slots[i]->size;
    }
    return bytes;
}

static kiln_error *count_work(cli_profile *profile, const kiln_step *step, cli_layer *layer) {
    const kiln_node *node = step->node;
    const kiln_view *result = &step->outputs[0]->view;
    double operations =
        kiln_node_operations(node, input_shape(step, 0), input_shape(step, 1), &result->shape);
    layer->operations += operations;
    if (operations > layer->most_operations) {
        layer->most_operations = operations;
        layer->node = node;
        layer->number = profile->numbers[node->id];
        layer->result = *result;
    }
    layer->bytes += bytes_moved(step->inputs, node->input_count);
    layer->bytes += bytes_moved(step->outputs, node->output_count);
    layer->merged += step->merged_into && !layer->calls;
    layer->calls += !step->merged_into;
    return kiln_node_add_sources(&profile->arena, node, &layer->sources);
}

static void trace_step(cli_profile *profile, const cli_layer *layer, double seconds) {
    kiln_text *trace = &profile->trace;
    kiln_text_puts(trace, ",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": 1, \"name\": ");
    kiln_text_json_string(trace, kiln_node_title(layer->node).text);
    kiln_text_printf(trace,
                     ", \"ts\": %.3f, \"dur\": %.3f, \"args\": {\"layer\": %zu, \"kernel\": ",
                     1e6 * profile->trace_clock, 1e6 * seconds, layer->number);
    kiln_text_json_string(trace, layer->kernel);
    kiln_text_puts(trace, ", \"sources\": ");
    kiln_name_set_print_json(&layer->sources, trace);
    kiln_text_puts(trace, "}}");
    /* Slightly apart, so that rounding cannot make a viewer nest one inside another. */
    profile->trace_clock += seconds + 2e-9;
}

static kiln_error *record_plan(void *user, kiln_session *session, const kiln_plan *plan,
                               const kiln_bindings *bindings) {
    (void)session, (void)bindings;
    cli_profile *profile = user;
    for (size_t i = 0; profile->run >= 0 && i < plan->steps.count; i++) {
        const kiln_step *step = plan->steps.at[i];
        cli_layer *layer;
        KILN_TRY(find_layer(profile, kiln_running_step(step), &layer));
        if (profile->is_last_run) KILN_TRY(count_work(profile, step, layer));
        if (step->merged_into) continue;
        layer->samples[profile->run] += step->seconds;
        if (profile->is_last_run) trace_step(profile, layer, step->seconds);
    }
    return NULL;
}

static kiln_error *time_runs(cli_runner *runner, cli_profile *profile) {
    kiln_observer observer = {.times_steps = true, .after_plan = record_plan, .user = profile};
    kiln_executor_observe(kiln_context_executor(runner->context), &observer);
    double seconds = 0;
    profile->run = -1;
    for (int i = 0; i < 2; i++) KILN_TRY(cli_runner_run(runner, &seconds));
    int runs = (int)fmin(CLI_PROFILE_RUNS, fmax(FEWEST_RUNS, 1 / seconds));
    for (profile->run = 0; profile->run < runs; profile->run++) {
        profile->is_last_run = profile->run == runs - 1;
        KILN_TRY(cli_runner_run(runner, &seconds));
    }
    for (size_t i = 0; i < profile->layers.count; i++) {
        cli_layer *layer = profile->layers.at[i];
        layer->seconds = cli_median(layer->samples, (size_t)runs);
        profile->seconds += layer->seconds;
    }
    return NULL;
}

kiln_error *cli_run_profile(const cli_options *options, kiln_engine *engine, cli_inputs *inputs,
                            cli_profile *profile) {
    const kiln_graph *graph = engine->contents.graph;
    profile->by_node = KILN_NEW(&profile->arena, cli_layer *, graph->node_count);
    profile->numbers = kiln_number_nodes(&profile->arena, graph);
    if (!profile->by_node || !profile->numbers) return kiln_out_of_memory();
    kiln_text_printf(&profile->trace,
                     "{\"traceEvents\": [\n{\"ph\": \"M\", \"pid\": 1, \"name\": \"process_name\", "
                     "\"args\": {\"name\": \"Kiln on %s\"}}",
                     kiln_engine_device(engine));
    kiln_logf(&cli_log, KILN_LOG_PROGRESS, "timing each layer");
    cli_runner runner;
    kiln_error *error = cli_runner_start(options, engine, inputs, &runner);
    if (!error) error = time_runs(&runner, profile);
    cli_runner_stop(&runner);
    kiln_text_puts(&profile->trace, "\n]}\n");
    return error || !options->trace ? error : cli_save_text(&profile->trace, options->trace);
}

static double billions_per_second(double count, const cli_layer *layer) {
    return layer->seconds > 0 ? 1e-9 * count / layer->seconds : 0;
}

static void print_layer_json(const cli_layer *layer, kiln_text *out) {
    kiln_text_printf(out,
                     "\n    {\"number\": %zu, \"operator\": \"%s\", \"title\": ", layer->number,
                     layer->node->op->name);
    kiln_text_json_string(out, kiln_node_title(layer->node).text);
    kiln_text_puts(out, ", \"kernel\": ");
    kiln_text_json_string(out, layer->kernel);
    kiln_text_printf(out,
                     ", \"ms\": %.6g, \"calls\": %zu, \"merged_layers\": %zu, \"shape\": %s, "
                     "\"gflop_per_second\": %.4g, \"gb_per_second\": %.4g, \"sources\": ",
                     1e3 * layer->seconds, layer->calls, layer->merged,
                     kiln_shape_label(&layer->result.shape).text,
                     billions_per_second(layer->operations, layer),
                     billions_per_second(layer->bytes, layer));
    kiln_name_set_print_json(&layer->sources, out);
    kiln_text_puts(out, "}");
}

static void print_layer_row(const cli_profile *profile, const cli_layer *layer, kiln_text *out) {
    kiln_label title = kiln_node_title(layer->node);
    if (layer->merged) kiln_label_printf(&title, " (+%zu)", layer->merged);
    if (layer->calls > 1) kiln_label_printf(&title, ", %zu times", layer->calls);
    kiln_text_printf(out, "%5zu %8.3f %5.1f%% %8.1f %7.1f  %-30s %-18s %-24s ", layer->number,
                     1e3 * layer->seconds, 100 * layer->seconds / fmax(profile->seconds, 1e-12),
                     billions_per_second(layer->operations, layer),
                     billions_per_second(layer->bytes, layer), title.text,
                     kiln_shape_label(&layer->result.shape).text, layer->kernel);
    kiln_name_set_print(&layer->sources, LISTED_SOURCES, out);
    kiln_text_puts(out, "\n");
}

void cli_print_profile(const cli_options *options, const cli_profile *profile, kiln_text *out) {
    if (options->json) {
        kiln_text_puts(out, ",\n  \"layers\": [");
        for (size_t i = 0; i < profile->layers.count; i++) {
            if (i) kiln_text_puts(out, ",");
            print_layer_json(profile->layers.at[i], out);
        }
        kiln_text_puts(out, "]");
        return;
    }
    kiln_text_printf(out, "\n%5s %8s %6s %8s %7s  %-30s %-18s %-24s %s\n", "Layer", "ms", "Share",
                     "GFLOP/s", "GB/s", "Operator", "Output", "Kernel", "Source nodes");
    for (size_t i = 0; i < profile->layers.count; i++) {
        print_layer_row(profile, profile->layers.at[i], out);
    }
    kiln_text_printf(out, "%5s %8.3f  with each layer timed by itself\n", "All",
                     1e3 * profile->seconds);
}

void cli_profile_free(cli_profile *profile) {
    kiln_text_free(&profile->trace);
    kiln_arena_free(&profile->arena);
}
