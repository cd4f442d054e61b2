/* The performance summary, and --exportTimes. */
#include <math.h>
#include <stdlib.h>

#include "console.h"
#include "runner.h"
#include "trtexec/log.h"
#include "trtexec/timing.h"

enum { LATENCY = TRT_STAGES };

kiln_error *trt_read_percentiles(const trt_arguments *arguments, double *out, int *out_count) {
    const char *text = trt_value(arguments, "percentile");
    char *end = NULL;
    *out_count = 0;
    for (const char *at = text ? text : "90,95,99"; *out_count < TRT_MOST_PERCENTILES;
         at = end + 1) {
        double value = out[(*out_count)++] = strtod(at, &end);
        if (end == at || !(value >= 0 && value <= 100) || (*end && *end != ',')) break;
        if (!*end) return NULL;
    }
    return CLI_MISTAKE("--percentile=%s: give up to %d numbers from 0 to 100, as in 90,95,99", text,
                       TRT_MOST_PERCENTILES);
}

static double time_of(const trt_query *query, int stage) {
    if (stage != LATENCY) return query->end[stage] - query->start[stage];
    return time_of(query, TRT_H2D) + time_of(query, TRT_COMPUTE) + time_of(query, TRT_D2H);
}

static double total(const trt_query *queries, size_t count, int stage) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += time_of(&queries[i], stage);
    return sum;
}

static kiln_error *print_statistics(trt_arguments *arguments, const trt_trace *trace, int stage,
                                    const char *title) {
    size_t count = trace->queries.count;
    double percentiles[TRT_MOST_PERCENTILES], *times = KILN_NEW(&arguments->arena, double, count);
    int percentile_count;
    if (!times) return kiln_out_of_memory();
    KILN_TRY(trt_read_percentiles(arguments, percentiles, &percentile_count));
    for (size_t i = 0; i < count; i++) times[i] = time_of(&trace->queries.at[i], stage);
    double median = cli_median(times, count);
    kiln_text line = {0};
    kiln_text_printf(&line, "min = %g ms, max = %g ms, mean = %g ms, median = %g ms", times[0],
                     times[count - 1], total(trace->queries.at, count, stage) / (double)count,
                     median);
    for (int i = 0; i < percentile_count; i++) {
        size_t above = (size_t)((100 - percentiles[i]) * (double)count / 100);
        kiln_text_printf(&line, ", percentile(%g%%) = %g ms", percentiles[i],
                         times[above < count ? count - 1 - above : 0]);
    }
    trt_log('I', "%s: %s", title, kiln_text_string(&line));
    kiln_text_free(&line);
    return NULL;
}

static void print_averages(const trt_trace *trace, size_t runs) {
    trt_log('I', "\n=== Trace details ===\nTrace averages of %zu runs:", runs);
    for (size_t i = 0; i + runs <= trace->queries.count; i += runs) {
        const trt_query *first = &trace->queries.at[i];
        trt_log('I',
                "Average on %zu runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)",
                runs, total(first, runs, TRT_COMPUTE) / (double)runs,
                total(first, runs, LATENCY) / (double)runs,
                total(first, runs, TRT_ENQUEUE) / (double)runs);
    }
}

static kiln_error *export_times(const trt_trace *trace, const char *path) {
    static const char *const stages[] = {"Enq", "H2d", "Compute", "D2h"};
    kiln_text json = {0};
    for (size_t i = 0; i < trace->queries.count; i++) {
        const trt_query *q = &trace->queries.at[i];
        kiln_text_puts(&json, i ? ",\n  {" : "[\n  {");
        for (int stage = 0; stage < TRT_STAGES; stage++) {
            kiln_text_printf(&json, "\"start%sMs\": %.4f, \"end%sMs\": %.4f, ", stages[stage],
                             q->start[stage], stages[stage], q->end[stage]);
        }
        kiln_text_printf(
            &json, "\"h2dMs\": %g, \"computeMs\": %g, \"d2hMs\": %g, \"latencyMs\": %g}",
            time_of(q, TRT_H2D), time_of(q, TRT_COMPUTE), time_of(q, TRT_D2H), time_of(q, LATENCY));
    }
    kiln_text_puts(&json, "\n]\n");
    return cli_save_text(&json, path);
}

kiln_error *trt_report_times(trt_arguments *arguments, const trt_trace *trace) {
    static const char *const titles[] = {"Enqueue Time", "H2D Latency", "GPU Compute Time",
                                         "D2H Latency", "Latency"};
    const trt_query *queries = trace->queries.at;
    size_t count = trace->queries.count;
    double end = 0, batch = trt_number(arguments, "batch", 1);
    for (size_t i = 0; i < count; i++) end = fmax(end, queries[i].end[TRT_D2H]);
    double seconds = (end - queries->start[TRT_H2D]) / 1e3;
    trt_log('I', "Warmup completed %.0f queries over %g ms", (double)trace->warm_up_count * batch,
            trt_number(arguments, "warmUp", 200));
    trt_log('I', "Timing trace has %.0f queries over %g s", (double)count * batch, seconds);
    print_averages(trace, (size_t)trt_number(arguments, "avgRuns", 10));
    trt_log('I', "\n=== Performance summary ===\nThroughput: %g qps",
            (double)count * batch / seconds);
    KILN_TRY(print_statistics(arguments, trace, LATENCY, titles[LATENCY]));
    for (int stage = 0; stage < TRT_STAGES; stage++) {
        KILN_TRY(print_statistics(arguments, trace, stage, titles[stage]));
    }
    trt_log('I', "Total Host Walltime: %g s\nTotal GPU Compute Time: %g s", seconds,
            total(queries, count, TRT_COMPUTE) / 1e3);
    const char *path = trt_value(arguments, "exportTimes");
    return path ? export_times(trace, path) : NULL;
}
