/* kiln bench */
#include <stdlib.h>
#include <string.h>

#include "api/engine.h"
#include "base/clock.h"
#include "command.h"
#include "console.h"
#include "profile.h"
#include "source.h"
#include "sweep.h"

typedef struct benchmark {
    const cli_options *options;
    kiln_engine *engine;
    cli_inputs inputs;
    cli_runner runner;
    double open_seconds, first_result_seconds;
    cli_timing timing;
    uint64_t peak_memory;
    cli_profile profile;
    cli_sweep sweep;
} benchmark;

/* The most that has been resident. getrusage() would count the parent's memory from before exec. */
static uint64_t peak_memory(void) {
    FILE *status = fopen("/proc/self/status", "re");
    uint64_t kibibytes = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);) {
        if (!strncmp(line, "VmHWM:", 6)) kibibytes = strtoull(line + 6, NULL, 10);
    }
    if (status) fclose(status);
    return kibibytes * 1024;
}

static const char *target_of(const kiln_engine *engine) {
    return engine->backend->target_name(engine->device);
}

static void print_json(const benchmark *b, kiln_text *out) {
    kiln_text_printf(out,
                     "{\n  \"device\": \"%s\",\n  \"target\": ", kiln_engine_device(b->engine));
    kiln_text_json_string(out, target_of(b->engine));
    kiln_text_puts(out, ",\n  \"shapes\": {");
    for (size_t i = 0; i < b->inputs.count; i++) {
        if (i) kiln_text_puts(out, ", ");
        kiln_text_json_string(out, kiln_engine_input(b->engine, i)->name);
        kiln_text_printf(out, ": %s", kiln_shape_label(&b->inputs.arrays[i].shape).text);
    }
    kiln_text_printf(out, "},\n  \"runs\": %zu,\n  \"peak_memory_bytes\": %llu", b->timing.runs,
                     (unsigned long long)b->peak_memory);
    const struct {
        const char *name;
        double seconds;
    } times[] = {
        {"open", b->open_seconds}, {"first_result", b->first_result_seconds},
        {"min", b->timing.min},    {"median", b->timing.median},
        {"mean", b->timing.mean},  {"p99", b->timing.p99},
        {"max", b->timing.max},    {"back_to_back", b->timing.back_to_back},
    };
    for (size_t i = 0; i < KILN_COUNT_OF(times); i++) {
        kiln_text_printf(out, ",\n  \"%s_ms\": %.6g", times[i].name, 1e3 * times[i].seconds);
    }
}

static void print_table(const benchmark *b, kiln_text *out) {
    const cli_timing *timing = &b->timing;
    kiln_text_printf(out, "Device        %s: %s%s\n", kiln_engine_device(b->engine),
                     target_of(b->engine), b->runner.session ? ", with tensors on the GPU" : "");
    for (size_t i = 0; i < b->inputs.count; i++) {
        const kiln_view *array = &b->inputs.arrays[i];
        kiln_text_printf(out, "%-14s%s  %s%s\n", i ? "" : "Inputs",
                         kiln_engine_input(b->engine, i)->name, kiln_dtype_name(array->dtype),
                         kiln_shape_label(&array->shape).text);
    }
    kiln_text_printf(out, "%-14s%.3f ms\n", b->engine->path ? "Open" : "Build",
                     1e3 * b->open_seconds);
    kiln_text_printf(out, "First result  %.3f ms\n", 1e3 * b->first_result_seconds);
    kiln_text_printf(out, "Latency       median %.3f ms, p99 %.3f ms, min %.3f ms, over %zu runs\n",
                     1e3 * timing->median, 1e3 * timing->p99, 1e3 * timing->min, timing->runs);
    kiln_text_printf(out, "Throughput    %.1f runs/s\n", 1 / timing->back_to_back);
    kiln_text_printf(out, "Peak memory   %s\n", kiln_size_label(b->peak_memory).text);
}

static kiln_error *measure(benchmark *b) {
    const cli_options *options = b->options;
    double start = kiln_seconds();
    KILN_TRY(cli_open_source(options, &b->engine));
    b->open_seconds = kiln_seconds() - start;
    kiln_error *mistakes = cli_read_inputs(options, b->engine, false, &b->inputs);
    if (!b->inputs.arrays) return mistakes;
    KILN_TRY(kiln_error_join(mistakes, cli_invent_inputs(options, &b->inputs)));

    kiln_logf(&cli_log, KILN_LOG_PROGRESS, "timing");
    KILN_TRY(cli_runner_start(options, b->engine, &b->inputs, &b->runner));
    kiln_error *error = cli_runner_run(&b->runner, &b->first_result_seconds);
    if (error && options->inputs.count < b->inputs.count) {
        return kiln_error_note(error, "on made-up inputs (--shape and --input give others)");
    }
    KILN_TRY(error);
    b->first_result_seconds += b->runner.context_seconds;
    KILN_TRY(cli_runner_measure(&b->runner, options, &b->timing));
    b->peak_memory = peak_memory();
    if (options->profile || options->trace) {
        KILN_TRY(cli_run_profile(options, b->engine, &b->inputs, &b->profile));
    }
    return options->sweep ? cli_run_sweep(options, b->engine, &b->inputs, &b->sweep) : NULL;
}

static kiln_error *report(const benchmark *b) {
    kiln_text text = {0};
    (b->options->json ? print_json : print_table)(b, &text);
    if (b->options->profile) cli_print_profile(b->options, &b->profile, &text);
    if (b->options->sweep) cli_print_sweep(b->options, &b->sweep, &text);
    if (b->options->json) kiln_text_puts(&text, "\n}\n");
    return cli_print_text(&text);
}

static kiln_error *bench(const cli_options *options, int *out_status) {
    (void)out_status;
    benchmark b = {.options = options};
    kiln_error *error = measure(&b);
    if (!error) error = report(&b);
    cli_runner_stop(&b.runner);
    cli_profile_free(&b.profile);
    kiln_engine_release(b.engine);
    kiln_arena_free(&b.inputs.arena);
    return error;
}

static kiln_error *check_bench(const cli_options *options) {
    bool has_both = options->runs && options->duration > 0;
    kiln_error *mistakes = has_both ? CLI_MISTAKE("choose one of --runs and --duration") : NULL;
    mistakes = kiln_error_join(mistakes, cli_check_sweep(options));
    mistakes = kiln_error_join(mistakes, cli_check_source(options, "--shape"));
    return kiln_error_join(mistakes, cli_check_input_files(options));
}

const cli_command cli_bench_command = {
    .name = "bench",
    .usage = "MODEL|ENGINE [--shape NAME=DIMS]... [OPTIONS]",
    .purpose = "Time opening, the first result and steady runs.",
    .help =
        "Inputs without a file get seeded data, at their --shape or else the size that they were\n"
        "tuned for. On a GPU, inputs and outputs stay in its memory.\n"
        "\nExamples:\n"
        "  kiln bench resnet50.engine --shape input=8x3x224x224 --threads 4\n"
        "  kiln bench resnet50.engine --profile --trace trace.json\n"
        "  kiln bench resnet50.engine --sweep input=1..128 --latency-budget 20\n",
    .flag_groups =
        CLI_BENCH_FLAGS | CLI_IMPORT_FLAGS | CLI_OPTIMIZE_FLAGS | CLI_DEVICE_FLAGS | CLI_OPEN_FLAGS,
    .file_count = 1,
    .failure_status = CLI_FAILURE,
    .check = check_bench,
    .run = bench,
};
