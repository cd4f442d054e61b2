#include "sweep.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "console.h"

typedef struct batch_range {
    size_t name_length;
    int64_t min, max;
} batch_range;

static kiln_error *parse_range(const char *text, batch_range *out) {
    const char *sign = strrchr(text, '=');
    char *end = NULL;
    *out = (batch_range){0};
    if (sign) *out = (batch_range){(size_t)(sign - text), strtoll(sign + 1, &end, 10)};
    if (sign && !strncmp(end, "..", 2)) out->max = strtoll(end + 2, &end, 10);
    if (sign && !*end && out->min >= 1 && out->min <= out->max && out->max <= INT32_MAX)
        return NULL;
    return CLI_MISTAKE("--sweep: '%s' is not an input and a range of batches, such as input=1..128",
                       text);
}

kiln_error *cli_check_sweep(const cli_options *options) {
    batch_range range;
    if (options->sweep) return parse_range(options->sweep, &range);
    if (!cli_was_given(options, "--latency-budget")) return NULL;
    return CLI_MISTAKE("--latency-budget needs the batches to try: add --sweep NAME=1..128");
}

static kiln_error *check_batch_is_open(const kiln_engine *engine, const char *text,
                                       const batch_range *range) {
    char *name = strndup(text, range->name_length);
    size_t index = 0;
    kiln_error *error = name ? kiln_engine_find_input(engine, name, &index) : kiln_out_of_memory();
    free(name);
    KILN_TRY(error);
    const kiln_port *port = kiln_engine_input(engine, index);
    if (port->rank && port->shape[0] < 0) return NULL;
    kiln_shape shape = cli_shape_of(port->shape, port->rank);
    return CLI_MISTAKE("input '%s' is %s, with no open batch: build with a range on its first "
                       "size, as in --shape %sx...",
                       port->name, kiln_shape_label(&shape).text, text);
}

static kiln_error *measure(const cli_options *options, kiln_engine *engine,
                           const cli_inputs *inputs, struct cli_sweep_point *point) {
    kiln_logf(&cli_log, KILN_LOG_PROGRESS, "timing batch %lld", (long long)point->batch);
    cli_inputs batched;
    cli_runner runner = {0};
    kiln_error *error = cli_rebatch_inputs(inputs, point->batch, &batched);
    if (!error) error = cli_runner_start(options, engine, &batched, &runner);
    if (!error) error = cli_runner_measure(&runner, options, &point->timing);
    cli_runner_stop(&runner);
    kiln_arena_free(&batched.arena);
    return kiln_error_note(error, "batch %lld", (long long)point->batch);
}

static double throughput(const struct cli_sweep_point *point) {
    return (double)point->batch / point->timing.back_to_back;
}

kiln_error *cli_run_sweep(const cli_options *options, kiln_engine *engine, const cli_inputs *inputs,
                          cli_sweep *out) {
    batch_range range;
    KILN_TRY(parse_range(options->sweep, &range));
    KILN_TRY_NOTE(check_batch_is_open(engine, options->sweep, &range), "--sweep");
    for (int64_t batch = range.min;; batch = kiln_min(2 * batch, range.max)) {
        struct cli_sweep_point *point = &out->points[out->count++];
        point->batch = batch;
        KILN_TRY(measure(options, engine, inputs, point));
        bool fits = 1e3 * point->timing.p99 <= options->latency_budget;
        if (fits && (!out->best || throughput(point) > throughput(out->best))) out->best = point;
        if (batch == range.max) return NULL;
    }
}

static void print_json(const cli_options *options, const cli_sweep *sweep, kiln_text *out) {
    kiln_text_puts(out, ",\n  \"sweep\": [");
    for (size_t i = 0; i < sweep->count; i++) {
        const struct cli_sweep_point *point = &sweep->points[i];
        kiln_text_printf(out,
                         "%s\n    {\"batch\": %lld, \"median_ms\": %.6g, \"p99_ms\": %.6g, "
                         "\"samples_per_second\": %.6g}",
                         i ? "," : "", (long long)point->batch, 1e3 * point->timing.median,
                         1e3 * point->timing.p99, throughput(point));
    }
    kiln_text_puts(out, "]");
    if (sweep->best) {
        kiln_text_printf(out, ",\n  \"best_batch\": %lld", (long long)sweep->best->batch);
    } else if (options->latency_budget > 0) {
        kiln_text_puts(out, ",\n  \"best_batch\": null");
    }
}

void cli_print_sweep(const cli_options *options, const cli_sweep *sweep, kiln_text *out) {
    if (options->json) {
        print_json(options, sweep, out);
        return;
    }
    kiln_text_printf(out, "\n%7s %11s %11s %11s\n", "Batch", "Median ms", "p99 ms", "Samples/s");
    for (size_t i = 0; i < sweep->count; i++) {
        const struct cli_sweep_point *point = &sweep->points[i];
        kiln_text_printf(out, "%7lld %11.3f %11.3f %11.1f\n", (long long)point->batch,
                         1e3 * point->timing.median, 1e3 * point->timing.p99, throughput(point));
    }
    if (sweep->best) {
        kiln_text_printf(out, "Best batch with p99 within %g ms: %lld, at %.1f samples/s\n",
                         options->latency_budget, (long long)sweep->best->batch,
                         throughput(sweep->best));
    } else if (options->latency_budget > 0) {
        kiln_text_printf(out, "No batch has its p99 within %g ms\n", options->latency_budget);
    }
}
