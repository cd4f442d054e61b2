/* The commands that are built in. */
#ifndef KILN_CLI_COMMAND_H
#define KILN_CLI_COMMAND_H

#include "options.h"

enum { CLI_FAILURE = 1, CLI_WRONG_USAGE = 2 };

typedef struct cli_command {
    const char *name, *usage;
    const char *purpose; /* One line. */
    const char *help;    /* Details and examples. */
    unsigned flag_groups;
    size_t file_count;
    int failure_status; /* The exit status for an error that is not wrong usage. */
    /* Optional. The mistakes that show without doing any work. `options` may hold any number of
     * files, and lacks the values that could not be parsed. */
    kiln_error *(*check)(const cli_options *options);
    /* May set *out_status, which is the exit status if there is no error. */
    kiln_error *(*run)(const cli_options *options, int *out_status);
} cli_command;

extern const cli_command cli_build_command, cli_run_command, cli_bench_command;
extern const cli_command cli_inspect_command, cli_diff_command, cli_refit_command;

#endif
