/* kiln inspect */
#include "command.h"
#include "console.h"
#include "source.h"

static kiln_error *check_inspect(const cli_options *options) {
    bool has_both = options->json && options->graph;
    return kiln_error_join(has_both ? CLI_MISTAKE("choose one of --json and --graph") : NULL,
                           cli_check_source(options, ""));
}

static kiln_error *inspect(const cli_options *options, int *out_status) {
    (void)out_status;
    const char *path = options->files.at[0];
    kiln_description form = options->json    ? KILN_DESCRIBE_JSON
                            : options->graph ? KILN_DESCRIBE_GRAPH
                                             : KILN_DESCRIBE_DETAILS;
    kiln_build_options build = cli_build_options(options);
    char *text;
    KILN_TRY(kiln_is_engine_file(path) ? kiln_describe_engine_file(path, form, &text)
                                       : kiln_describe_model(path, &build, form, &text));
    cli_print(text);
    kiln_description_free(text);
    return NULL;
}

const cli_command cli_inspect_command = {
    .name = "inspect",
    .usage = "MODEL|ENGINE [OPTIONS]",
    .purpose = "Show a file's inputs, outputs, operators, weights and arithmetic.",
    .help =
        "For a model it also lists what Kiln cannot run, and suggests a `kiln build` line. For an\n"
        "engine it lists the fused layers with their source nodes. It needs no GPU.\n"
        "\nExamples:\n"
        "  kiln inspect frozen.pb\n"
        "  kiln inspect resnet50.engine --json\n",
    .flag_groups = CLI_INSPECT_FLAGS | CLI_IMPORT_FLAGS,
    .file_count = 1,
    .failure_status = CLI_FAILURE,
    .check = check_inspect,
    .run = inspect,
};
