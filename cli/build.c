/* kiln build */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "command.h"
#include "console.h"
#include "source.h"

/* Finds out before the build, which may take a while, that its result would have nowhere to go. */
static kiln_error *check_destination(const char *path, const char *model) {
    struct stat file, source;
    bool exists = !stat(path, &file);
    if (path[strlen(path) - 1] == '/' || (exists && S_ISDIR(file.st_mode))) {
        return CLI_MISTAKE("-o: '%s' is a folder; name the engine file", path);
    }
    if (exists && model && !stat(model, &source) && file.st_dev == source.st_dev &&
        file.st_ino == source.st_ino) {
        return CLI_MISTAKE("-o: '%s' is the model itself; name another file", path);
    }
    if (exists && !S_ISREG(file.st_mode)) return NULL;
    char *copy = strdup(path);
    if (!copy) return kiln_out_of_memory();
    kiln_error *error = access(dirname(copy), W_OK) ? kiln_file_error("write", path) : NULL;
    free(copy);
    return error;
}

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
    return kiln_error_join(mistakes, check_destination(options->engine_path, model));
}

static kiln_error *save_and_summarise(const kiln_engine *engine, const char *path, double start) {
    kiln_logf(&cli_log, KILN_LOG_PROGRESS, "writing %s", path);
    KILN_TRY(kiln_engine_save(engine, path));
    char *summary;
    KILN_TRY(kiln_engine_describe(engine, KILN_DESCRIBE_SUMMARY, &summary));
    kiln_text text = {0};
    kiln_text_printf(&text, "Built %s in %.2f s\n%s", path, kiln_seconds() - start, summary);
    kiln_description_free(summary);
    return cli_print_text(&text);
}

static kiln_error *build(const cli_options *options, int *out_status) {
    (void)out_status;
    double start = kiln_seconds();
    kiln_engine *engine;
    KILN_TRY(cli_open_source(options, &engine));
    kiln_error *error = save_and_summarise(engine, options->engine_path, start);
    kiln_engine_release(engine);
    return error;
}

const cli_command cli_build_command = {
    .name = "build",
    .usage = "MODEL -o ENGINE [OPTIONS]",
    .purpose = "Turn a model into one engine file.",
    .help =
        "MODEL is recognised by content: ONNX, a binary or text GraphDef, a SavedModel folder, or\n"
        "a checkpoint's prefix or .meta file. `kiln inspect MODEL` suggests the flags.\n"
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
