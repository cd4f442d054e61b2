#include "source.h"

#include <unistd.h>

#include "api/engine.h"
#include "base/file.h"
#include "console.h"
#include "import/request.h"
#include "passes/preprocess/recipe.h"
#include "samples.h"

kiln_build_options cli_build_options(const cli_options *options) {
    return (kiln_build_options){
        .struct_size = sizeof(kiln_build_options),
        .device = options->device,
        .kernels = options->kernels,
        .log = cli_write_log,
        .outputs = cli_strings(&options->outputs),
        .shapes = cli_strings(&options->shapes),
        .constants = cli_strings(&options->constants),
        .cuts = cli_strings(&options->cuts),
        .preprocess = cli_strings(&options->preprocess),
        .signature = options->signature,
        .tags = options->tags,
        .workspace = options->workspace,
        .precision = options->precision,
        .effort = options->effort,
        .threads = options->threads,
        .unoptimized = options->unoptimized,
        .refittable = options->refittable,
        .calibration_method = options->calibration_method,
        .percentile = options->percentile,
        .tolerance = options->tolerance,
        .layer_precisions = cli_strings(&options->layer_precisions),
        .max_folded = options->max_folded,
        .max_nodes = options->max_nodes,
        .max_nesting = options->max_nesting,
    };
}

kiln_run_options cli_run_options(const cli_options *options) {
    return (kiln_run_options){.struct_size = sizeof(kiln_run_options),
                              .time_limit = options->time_limit,
                              .max_memory = options->max_memory};
}

kiln_error *cli_check_exists(const char *path) {
    if (!access(path, R_OK)) return NULL;
    kiln_error *error = kiln_file_error("open", path);
    static const char *const endings[] = {".meta", ".index"};
    for (size_t i = 0; error && i < KILN_COUNT_OF(endings); i++) {
        kiln_text file = {0};
        kiln_text_printf(&file, "%s%s", path, endings[i]);
        if (!access(kiln_text_string(&file), F_OK)) {
            kiln_error_free(error);
            error = NULL;
        }
        kiln_text_free(&file);
    }
    return error;
}

kiln_error *cli_check_import_flags(const cli_options *options) {
    kiln_build_options build = cli_build_options(options);
    kiln_import_request request = {0};
    kiln_error *mistakes = kiln_import_request_init(&request, &build);
    kiln_picture_recipes recipes;
    mistakes = kiln_error_join(
        mistakes, kiln_parse_picture_recipes(&request.arena, build.preprocess, &recipes));
    kiln_import_request_free(&request);
    return mistakes;
}

kiln_error *cli_check_source(const cli_options *options, const char *engine_flags) {
    kiln_error *mistakes = cli_check_import_flags(options);
    if (!options->files.count) return mistakes;
    const char *path = options->files.at[0];
    kiln_error *missing = cli_check_exists(path);
    if (missing) return kiln_error_join(mistakes, missing);
    if (!kiln_is_engine_file(path)) {
        mistakes = kiln_error_join(mistakes, cli_check_samples(options));
        const char *reason = "applies to an engine file, and this is none";
        return kiln_error_join(mistakes, cli_refuse_flags(options, CLI_OPEN_FLAGS, "", reason));
    }
    const char *reason = "applies to a model, and this is an engine: give it to `kiln build`";
    mistakes = kiln_error_join(mistakes,
                               cli_refuse_flags(options, CLI_IMPORT_FLAGS, engine_flags, reason));
    return kiln_error_join(mistakes,
                           cli_refuse_flags(options, CLI_OPTIMIZE_FLAGS, "--precision", reason));
}

kiln_error *cli_open_source(const cli_options *options, kiln_engine **out_engine) {
    const char *path = options->files.at[0];
    if (!kiln_is_engine_file(path)) {
        return cli_build_with_samples(path, options, out_engine);
    }
    kiln_engine_options open = {
        .struct_size = sizeof open,
        .device = options->device,
        .kernels = options->kernels,
        .log = cli_write_log,
        .threads = options->threads,
        .skip_weight_check = options->skip_weight_check,
        .drop_gpu_code = options->drop_gpu_code,
        .private_copy = options->private_copy,
    };
    KILN_TRY(kiln_engine_open(path, &open, out_engine));
    if (!cli_was_given(options, "--precision")) return NULL;
    if (options->precision == (*out_engine)->contents.precision) return NULL;
    kiln_engine_release(*out_engine);
    *out_engine = NULL;
    return CLI_MISTAKE("--precision: '%s' was built with another precision; build it again", path);
}
