/* What trtexec says about an engine's layers: their list, their weights and their times. */
#include <math.h>
#include <string.h>

#include "api/describe_node.h"
#include "api/engine.h"
#include "console.h"
#include "runner.h"
#include "trtexec/log.h"
#include "trtexec/timing.h"

enum { MOST_PROFILED_RUNS = 100 };

static kiln_error *dump_weights(const kiln_engine *engine) {
    kiln_network *network;
    KILN_TRY_NOTE(kiln_engine_network(engine, &network), "--dumpRefit");
    kiln_strings names = kiln_network_weights(network);
    trt_log('I', "Refittable weights:");
    for (size_t i = 0; i < names.count; i++) trt_log('I', "%s", names.at[i]);
    kiln_network_destroy(network);
    return NULL;
}

static void list_layer(const kiln_node *node, bool dumps, kiln_text *json) {
    kiln_text name = {0};
    kiln_node_print_sources(node, &name);
    kiln_label title = kiln_node_title(node);
    if (dumps) trt_log('I', "Name: %s, LayerType: %s", kiln_text_string(&name), title.text);
    kiln_text_puts(json, "\n  {\"Name\": ");
    kiln_text_json_string(json, kiln_text_string(&name));
    kiln_text_printf(json, ", \"LayerType\": \"%s\", \"ParameterType\": ", node->op->name);
    kiln_text_json_string(json, title.text);
    kiln_text_puts(json, "}");
    kiln_text_free(&name);
}

kiln_error *trt_report_layers(trt_arguments *arguments, const kiln_engine *engine) {
    if (trt_value(arguments, "dumpRefit")) KILN_TRY(dump_weights(engine));
    const char *path = trt_value(arguments, "exportLayerInfo"), *separator = "";
    bool dumps = trt_value(arguments, "dumpLayerInfo");
    if (!path && !dumps) return NULL;
    kiln_text json = {0};
    if (dumps) trt_log('I', "Layer Information:");
    kiln_text_puts(&json, "{\"Layers\": [");
    for (const kiln_node *node = engine->contents.graph->main->first; node;
         node = kiln_graph_walk_next(node)) {
        if (node->op->id == KILN_OP_YIELD) continue;
        kiln_text_puts(&json, separator);
        list_layer(node, dumps, &json);
        separator = ",";
    }
    kiln_text_puts(&json, "\n], \"Bindings\": [");
    size_t inputs = kiln_engine_input_count(engine);
    for (size_t i = 0; i < inputs + kiln_engine_output_count(engine); i++) {
        if (i) kiln_text_puts(&json, ", ");
        kiln_text_json_string(&json, i < inputs ? kiln_engine_input(engine, i)->name
                                                : kiln_engine_output(engine, i - inputs)->name);
    }
    kiln_text_puts(&json, "]}\n");
    if (path) return cli_save_text(&json, path);
    kiln_text_free(&json);
    return NULL;
}

typedef struct layer {
    const char *name;
    double total, times[MOST_PROFILED_RUNS]; /* Milliseconds. */
} layer;

typedef struct profile {
    kiln_arena *arena;
    KILN_VEC(layer *) layers;
    kiln_map by_name;
    size_t runs; /* That are complete. */
    bool is_warm, failed;
    layer all;
} profile;

static void add_time(layer *to, size_t run, double seconds) {
    to->total += 1e3 * seconds;
    to->times[run] += 1e3 * seconds;
}

static void record(void *user, const char *name, double seconds) {
    profile *p = user;
    if (!p->is_warm || p->failed) return;
    layer *found = kiln_map_get(&p->by_name, name, strlen(name));
    if (!found) {
        found = kiln_arena_copy(p->arena, &(layer){kiln_arena_printf(p->arena, "%s", name)},
                                sizeof *found);
        void **entry = found && found->name
                           ? kiln_map_entry(p->arena, &p->by_name, found->name, strlen(name))
                           : NULL;
        p->failed = !entry || !KILN_PUSH(p->arena, &p->layers, found);
        if (p->failed) return;
        *entry = found;
    }
    add_time(found, p->runs, seconds);
    add_time(&p->all, p->runs, seconds);
}

static kiln_error *time_layers(kiln_engine *engine, const trt_bindings *b, size_t runs,
                               profile *p) {
    kiln_context *context;
    KILN_TRY(kiln_context_create(engine, &context));
    kiln_context_set_profiler(context, record, p);
    kiln_error *error = kiln_context_run(context, NULL, b->inputs, b->input_count);
    for (p->is_warm = true; !error && p->runs < runs; p->runs++) {
        error = kiln_context_run(context, NULL, b->inputs, b->input_count);
    }
    kiln_context_destroy(context);
    return error || !p->failed ? error : kiln_out_of_memory();
}

kiln_error *trt_report_profile(trt_arguments *arguments, kiln_engine *engine,
                               const trt_bindings *bindings) {
    const char *path = trt_value(arguments, "exportProfile");
    bool dumps = trt_value(arguments, "dumpProfile");
    if (!path && !dumps) return NULL;
    profile p = {&arguments->arena, .all.name = "Total"};
    double runs = fmin(fmax(trt_number(arguments, "iterations", 10), 1), MOST_PROFILED_RUNS);
    KILN_TRY(time_layers(engine, bindings, (size_t)runs, &p));
    if (dumps) {
        trt_log('I', "\n=== Profile (%zu iterations ) ===\n%11s %12s %12s %9s   Layer", p.runs,
                "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
    }
    kiln_text json = {0};
    kiln_text_printf(&json, "[\n  {\"count\": %zu}", p.runs);
    for (size_t i = 0; i <= p.layers.count; i++) {
        layer *l = i < p.layers.count ? p.layers.at[i] : &p.all;
        double mean = l->total / (double)p.runs, median = cli_median(l->times, p.runs);
        double share = p.all.total > 0 ? 100 * l->total / p.all.total : 0;
        if (dumps)
            trt_log('I', "%11.2f %12.4f %12.4f %9.1f   %s", l->total, mean, median, share, l->name);
        if (l == &p.all) break;
        kiln_text_puts(&json, ",\n  {\"name\": ");
        kiln_text_json_string(&json, l->name);
        kiln_text_printf(
            &json, ", \"timeMs\": %g, \"averageMs\": %g, \"medianMs\": %g, \"percentage\": %g}",
            l->total, mean, median, share);
    }
    kiln_text_puts(&json, "\n]\n");
    if (path) return cli_save_text(&json, path);
    kiln_text_free(&json);
    return NULL;
}
