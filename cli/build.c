/* kiln build and kiln refit */
#include "base/clock.h"
#include "command.h"
#include "console.h"
#include "destination.h"
#include "source.h"

static kiln_error *check_build(const cli_options *options) {
    const char *model = options->files.count ? options->files.at[0] : NULL;
    kiln_error *mistakes = NULL;
    if (!cli_was_given(options, "-o")) {
        mistakes = CLI_MISTAKE("-o ENGINE is missing: name the file to write%s",
                               options->outputs.count ? " (--output names a tensor)" : "");
    }
    if (model && kiln_is_engine_file(model)) {
        return kiln_error_join(mistakes, CLI_MISTAKE("'%s' is an engine already: run it, or build "
                                                     "from the model that it came from",
                                                     model));
    }
    mistakes = kiln_error_join(mistakes, cli_check_source(options, ""));
    if (!options->engine_path) return mistakes;
    return kiln_error_join(
        mistakes, kiln_error_note(cli_check_destination(options->engine_path, model), "-o"));
}

static kiln_error *save_and_summarise(const kiln_engine *engine, const char *verb, const char *path,
                                      double start) {
    kiln_logf(&cli_log, KILN_LOG_PROGRESS, "writing %s", path);
    KILN_TRY(kiln_engine_save(engine, path));
    char *summary;
    KILN_TRY(kiln_engine_describe(engine, KILN_DESCRIBE_SUMMARY, &summary));
    kiln_text text = {0};
    kiln_text_printf(&text, "%s %s in %.2f s\n%s", verb, path, kiln_seconds() - start, summary);
    kiln_description_free(summary);
    return cli_print_text(&text);
}

static kiln_error *build(const cli_options *options, int *out_status) {
    (void)out_status;
    double start = kiln_seconds();
    kiln_engine *engine;
    KILN_TRY(cli_open_source(options, &engine));
    kiln_error *error = save_and_summarise(engine, "Built", options->engine_path, start);
    kiln_engine_release(engine);
    return error;
}

const cli_command cli_build_command = {
    .name = "build",
    .usage = "MODEL -o ENGINE [OPTIONS]",
    .purpose = "Turn a model into one engine file.",
    .help =
        "MODEL is recognised by content: ONNX, a binary or text GraphDef, a SavedModel folder, a\n"
        "checkpoint's prefix or .meta file, or UFF. `kiln inspect MODEL` suggests the flags.\n"
        "\nExamples:\n"
        "  kiln build resnet50.onnx -o resnet50.engine\n"
        "  kiln build frozen.pb -o net.engine --output Softmax --shape input=1..32x299x299x3\n"
        "  kiln build resnet50.onnx -o gpu.engine --device cuda --precision fp16\n",
    .flag_groups = CLI_BUILD_FLAGS | CLI_IMPORT_FLAGS | CLI_OPTIMIZE_FLAGS | CLI_DEVICE_FLAGS,
    .file_count = 1,
    .failure_status = CLI_FAILURE,
    .check = check_build,
    .run = build,
};

static kiln_error *check_refit(const cli_options *options) {
    if (!options->engine_path) return CLI_MISTAKE("-o ENGINE is missing: name the file to write");
    if (options->files.count && !kiln_is_engine_file(options->files.at[0])) {
        KILN_TRY(cli_check_exists(options->files.at[0]));
        return CLI_MISTAKE("'%s' is no Kiln engine: name the engine, then the model",
                           options->files.at[0]);
    }
    const char *model = options->files.count > 1 ? options->files.at[1] : NULL;
    return kiln_error_note(cli_check_destination(options->engine_path, model), "-o");
}

static kiln_error *refit(const cli_options *options, int *out_status) {
    (void)out_status;
    double start = kiln_seconds();
    kiln_engine *old, *engine = NULL;
    KILN_TRY(cli_open_source(options, &old));
    kiln_error *error = kiln_engine_refit_model(old, options->files.at[1], &engine);
    if (!error) error = save_and_summarise(engine, "Refitted", options->engine_path, start);
    kiln_engine_release(engine);
    kiln_engine_release(old);
    return error;
}

const cli_command cli_refit_command = {
    .name = "refit",
    .usage = "ENGINE MODEL -o ENGINE [OPTIONS]",
    .purpose = "Give an engine the weights of its retrained model, without tuning again.",
    .help = "The engine must have been built with --refittable. It keeps that build's options.\n"
            "\nExample:\n"
            "  kiln refit resnet50.engine retrained.onnx -o retrained.engine\n",
    .flag_groups = CLI_BUILD_FLAGS | CLI_DEVICE_FLAGS,
    .file_count = 2,
    .failure_status = CLI_FAILURE,
    .check = check_refit,
    .run = refit,
};
