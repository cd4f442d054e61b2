/* kiln run */
#include <math.h>
#include <string.h>

#include "command.h"
#include "console.h"
#include "folder.h"
#include "inputs.h"
#include "layers.h"
#include "npy.h"
#include "source.h"

/* An output to show and save. */
typedef struct result {
    const char *name;
    size_t index;
    char *path; /* NULL without --save. */
} result;

typedef struct job {
    const cli_options *options;
    kiln_engine *engine;
    kiln_context *context;
    cli_inputs inputs;
    KILN_VEC(result) results;
} job;

static kiln_error *add_result(job *j, const char *name, size_t index) {
    result added = {name, index, NULL};
    if (j->options->save) {
        added.path = cli_path_for(&j->inputs.arena, j->options->save, name, ".npy");
        if (!added.path) return kiln_out_of_memory();
    }
    for (size_t i = 0; i < j->results.count; i++) {
        const result *other = &j->results.at[i];
        if (!strcmp(name, other->name)) return NULL;
        if (!added.path || strcmp(added.path, other->path) != 0) continue;
        return CLI_MISTAKE("outputs '%s' and '%s' would both be saved as %s: choose one of them "
                           "with --output",
                           other->name, name, added.path);
    }
    KILN_TRY_PUSH(&j->inputs.arena, &j->results, added);
    return NULL;
}

static kiln_error *choose_results(job *j) {
    const cli_words *asked = &j->options->outputs;
    kiln_error *mistakes = NULL;
    for (size_t i = 0; i < asked->count; i++) {
        size_t index;
        kiln_error *error = kiln_engine_find_output(j->engine, asked->at[i], &index);
        error = error ? kiln_error_note(error, "--output") : add_result(j, asked->at[i], index);
        mistakes = kiln_error_join(mistakes, error);
    }
    for (size_t i = 0; !asked->count && i < kiln_engine_output_count(j->engine); i++) {
        const char *name = kiln_engine_output(j->engine, i)->name;
        mistakes = kiln_error_join(mistakes, add_result(j, name, i));
    }
    return mistakes;
}

static void append_element(kiln_text *text, const kiln_view *array, int64_t index) {
    if (kiln_is_float(array->dtype)) {
        kiln_text_printf(text, "%.6g", kiln_load_float(array->dtype, array->data, index));
        return;
    }
    long long value = kiln_load_int(array->dtype, array->data, index);
    if (array->dtype == KILN_BOOL) {
        kiln_text_puts(text, value ? "true" : "false");
    } else {
        kiln_text_printf(text, array->dtype == KILN_U64 ? "%llu" : "%lld", value);
    }
}

static void append_statistics(kiln_text *text, const kiln_view *array) {
    int64_t count = kiln_shape_count(&array->shape), finite = 0;
    double least = INFINITY, greatest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = kiln_load_float(array->dtype, array->data, i);
        if (!isfinite(value)) continue;
        least = fmin(least, value);
        greatest = fmax(greatest, value);
        sum += value;
        finite++;
    }
    if (finite) {
        kiln_text_printf(text, "  min %.6g, mean %.6g, max %.6g\n", least, sum / (double)finite,
                         greatest);
    }
    if (finite < count) {
        kiln_text_printf(text, "  %lld values are NaN or infinite\n", (long long)(count - finite));
    }
}

static kiln_error *show(const result *r, const kiln_view *array) {
    enum { ALL_UP_TO = 12, ELSE_FIRST = 6 };
    int64_t count = kiln_shape_count(&array->shape);
    int64_t shown = count <= ALL_UP_TO ? count : ELSE_FIRST;
    kiln_text text = {0};
    kiln_text_printf(&text, "%s: %s%s%s%s\n  [", r->name, kiln_dtype_name(array->dtype),
                     kiln_shape_label(&array->shape).text, r->path ? " -> " : "",
                     r->path ? r->path : "");
    for (int64_t i = 0; i < shown; i++) {
        if (i) kiln_text_puts(&text, ", ");
        append_element(&text, array, i);
    }
    kiln_text_puts(&text, shown < count ? ", ...]\n" : "]\n");
    if (shown < count) append_statistics(&text, array);
    return cli_print_text(&text);
}

static kiln_error *run_once(job *j) {
    const cli_options *options = j->options;
    KILN_TRY(kiln_context_create(j->engine, &j->context));
    kiln_run_options run = cli_run_options(options);
    if (options->save_layers) {
        KILN_TRY(cli_invent_inputs(options, &j->inputs));
        return cli_run_and_save_layers(j->context, &run, &j->inputs, options->save_layers);
    }
    const kiln_tensor *tensors = cli_input_tensors(&j->inputs);
    return tensors ? kiln_context_run(j->context, &run, tensors, j->inputs.count)
                   : kiln_out_of_memory();
}

static kiln_error *run_job(job *j) {
    const cli_options *options = j->options;
    KILN_TRY(cli_open_source(options, &j->engine));
    kiln_error *mistakes = cli_read_inputs(options, j->engine, !options->save_layers, &j->inputs);
    KILN_TRY(kiln_error_join(mistakes, choose_results(j)));
    KILN_TRY(run_once(j));
    if (options->save) KILN_TRY(cli_make_folder(options->save));
    for (size_t n = 0; n < j->results.count; n++) {
        const result *r = &j->results.at[n];
        kiln_view array = cli_output_view(j->context, r->index);
        if (r->path) KILN_TRY(cli_npy_write(r->path, &array));
        KILN_TRY(show(r, &array));
    }
    return NULL;
}

static kiln_error *run(const cli_options *options, int *out_status) {
    (void)out_status;
    job j = {.options = options};
    kiln_error *error = run_job(&j);
    kiln_context_destroy(j.context);
    kiln_engine_release(j.engine);
    kiln_arena_free(&j.inputs.arena);
    return error;
}

static kiln_error *check_run(const cli_options *options) {
    kiln_error *mistakes =
        cli_check_source(options, options->save_layers ? "--output --shape" : "--output");
    return kiln_error_join(mistakes, cli_check_input_files(options));
}

const cli_command cli_run_command = {
    .name = "run",
    .usage = "MODEL|ENGINE [--input NAME=FILE.npy]... [--save DIR] [OPTIONS]",
    .purpose = "Run once on .npy files, and show or save the outputs.",
    .help = "A model is built in memory first. For an engine, --output picks among its outputs.\n"
            "\nExamples:\n"
            "  kiln run resnet50.engine --input input=pictures.npy --save results\n"
            "  kiln run bert.onnx --input input_ids=ids.npy --input attention_mask=mask.npy\n",
    .flag_groups =
        CLI_RUN_FLAGS | CLI_IMPORT_FLAGS | CLI_OPTIMIZE_FLAGS | CLI_DEVICE_FLAGS | CLI_OPEN_FLAGS,
    .file_count = 1,
    .failure_status = CLI_FAILURE,
    .check = check_run,
    .run = run,
};
