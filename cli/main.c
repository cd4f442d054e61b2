/* The `kiln` command: finds the subcommand, and turns its result into an exit status. */
#include <signal.h>
#include <string.h>

#include "base/file.h"
#include "base/spelling.h"
#include "command.h"
#include "console.h"
#include "external.h"
#include "trtexec/trtexec.h"

static const cli_command *const commands[] = {&cli_build_command, &cli_run_command,
                                              &cli_bench_command, &cli_inspect_command,
                                              &cli_diff_command,  &cli_refit_command};

static const struct {
    const char *name, *extra, *purpose;
} python_commands[] = {
    {"verify", "tools",
     "Compare with ONNX Runtime or TensorFlow, and find the layer that departs."},
    {"report", "tools", "Write one web page on a model's graph, size and speed."},
    {"predict", "tools", "Classify pictures, or draw what a detector finds in them."},
    {"calibrate", "tools", "Measure the ranges that INT8 needs on a folder of pictures."},
    {"serve", "serve", "Serve engines over HTTP, to the clients of Triton and KServe."},
    {"batch", "serve", "Run an engine on a folder or on Parquet, with one machine or many."},
    {"convert-to-uff", "tools",
     "Write a frozen TensorFlow graph as UFF, for pipelines that need that."},
};

static void print_overview(FILE *out) {
    fputs("Kiln turns a trained model into one engine file and runs it on a CPU or an NVIDIA GPU.\n"
          "\nUsage: kiln COMMAND [ARGUMENTS]\n\nCommands:\n",
          out);
    for (size_t i = 0; i < KILN_COUNT_OF(commands); i++) {
        fprintf(out, "  %-15s %s\n", commands[i]->name, commands[i]->purpose);
    }
    fputs("  trtexec         Build and time an engine, with the flags and the log of NVIDIA's "
          "trtexec.\n",
          out);
    fputs("\nWith the Python package (pip install 'tensorkiln[tools,serve]'):\n", out);
    for (size_t i = 0; i < KILN_COUNT_OF(python_commands); i++) {
        fprintf(out, "  %-15s %s\n", python_commands[i].name, python_commands[i].purpose);
    }
    fputs(
        "\nExample:\n"
        "  kiln build resnet50.onnx -o resnet50.engine --precision fp16\n"
        "  kiln run resnet50.engine --input input=pictures.npy --save results\n"
        "\n`kiln COMMAND --help` lists a command's options. `kiln --version` prints the version.\n",
        out);
}

static void print_help(const cli_command *command) {
    printf("%s\n\nUsage: kiln %s %s\n\n%s", command->purpose, command->name, command->usage,
           command->help);
    cli_print_flags(stdout, command->flag_groups | CLI_COMMON_FLAGS);
}

static kiln_error *check_file_count(const cli_command *command, const cli_words *files) {
    if (files->count < command->file_count) {
        return CLI_MISTAKE("a file is missing: kiln %s %s", command->name, command->usage);
    }
    kiln_error *mistakes = NULL;
    for (size_t i = command->file_count; i < files->count; i++) {
        mistakes = kiln_error_join(mistakes, CLI_MISTAKE("unexpected argument '%s'", files->at[i]));
    }
    return mistakes;
}

static int fail(const cli_command *command, kiln_error *error) {
    bool is_usage = kiln_error_status(error) == KILN_INVALID_ARGUMENT;
    cli_report(error);
    return is_usage ? CLI_WRONG_USAGE : command->failure_status;
}

static int run_command(const cli_command *command, char **words, int count, cli_options *options) {
    kiln_error *mistakes =
        cli_parse(words, count, command->flag_groups | CLI_COMMON_FLAGS, options);
    if (options->help) {
        kiln_error_free(mistakes);
        print_help(command);
        return 0;
    }
    cli_console_start(options->quiet);
    mistakes = kiln_error_join(mistakes, check_file_count(command, &options->files));
    if (command->check) mistakes = kiln_error_join(mistakes, command->check(options));
    if (mistakes) {
        int status = fail(command, mistakes);
        if (status == CLI_WRONG_USAGE) fprintf(stderr, "See `kiln %s --help`.\n", command->name);
        return status;
    }
    int status = 0;
    kiln_error *error = NULL;
    for (size_t i = 0; !error && i < options->plugins.count; i++) {
        error = kiln_plugin_load(options->plugins.at[i]);
    }
    if (!error) error = command->run(options, &status);
    if (!error && (fflush(stdout) || ferror(stdout))) error = kiln_file_error("write", "stdout");
    return error ? fail(command, error) : status;
}

static kiln_error *unknown_command(const char *name) {
    const char *names[KILN_COUNT_OF(commands) + KILN_COUNT_OF(python_commands) + 1] = {"trtexec"};
    size_t count = 1;
    for (size_t i = 0; i < KILN_COUNT_OF(commands); i++) names[count++] = commands[i]->name;
    for (size_t i = 0; i < KILN_COUNT_OF(python_commands); i++) {
        names[count++] = python_commands[i].name;
        if (strcmp(name, python_commands[i].name) != 0) continue;
        return kiln_errorf(KILN_UNSUPPORTED,
                           "`kiln %s` comes with the Python package: pip install "
                           "'tensorkiln[%s]', or `make %s` in a checkout",
                           name, python_commands[i].extra, python_commands[i].extra);
    }
    const char *nearest = kiln_nearest_word(name + strspn(name, "-"), names, count);
    if (nearest) return CLI_MISTAKE("unknown command '%s'; did you mean '%s'?", name, nearest);
    return CLI_MISTAKE("unknown command '%s'; `kiln --help` lists the commands", name);
}

/* `words` starts with the command's name and ends with NULL. */
static int dispatch(char **words, int count) {
    for (size_t i = 0; i < KILN_COUNT_OF(commands); i++) {
        if (strcmp(words[0], commands[i]->name) != 0) continue;
        cli_options options = {0};
        int status = run_command(commands[i], words + 1, count - 1, &options);
        kiln_arena_free(&options.arena);
        return status;
    }
    kiln_error *error = cli_run_external(words);
    return fail(&(cli_command){.failure_status = CLI_FAILURE},
                error ? error : unknown_command(words[0]));
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* A limit on the size of files is then an error like a full disk. */
    if (argc && !strcmp(basename(argv[0]), "trtexec")) return cli_trtexec(argc, argv, 1);
    if (argc > 1 && !strcmp(argv[1], "trtexec")) return cli_trtexec(argc, argv, 2);
    if (argc < 2) {
        print_overview(stderr);
        return CLI_WRONG_USAGE;
    }
    if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "version")) {
        printf("kiln %s\n", kiln_version());
        return 0;
    }
    if (!strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
        if (argc > 2 && !strcmp(argv[2], "trtexec")) return cli_trtexec(argc, argv, argc);
        if (argc > 2) return dispatch((char *[]){argv[2], "--help", NULL}, 2);
        print_overview(stdout);
        return 0;
    }
    return dispatch(argv + 1, argc - 1);
}
