/* The command line, parsed. */
#ifndef KILN_CLI_OPTIONS_H
#define KILN_CLI_OPTIONS_H

#include <stdio.h>

#include "base/arena.h"
#include "kiln/kiln.h"

typedef KILN_VEC(const char *) cli_words;

/* A flag belongs to one or more groups, and a command takes the flags of its groups. */
enum {
    CLI_IMPORT_FLAGS = 1 << 0,   /* How a model is read. */
    CLI_OPTIMIZE_FLAGS = 1 << 1, /* How it becomes an engine. */
    CLI_DEVICE_FLAGS = 1 << 2,
    CLI_OPEN_FLAGS = 1 << 3, /* How an engine file is opened. */
    CLI_BUILD_FLAGS = 1 << 4,
    CLI_RUN_FLAGS = 1 << 5,
    CLI_BENCH_FLAGS = 1 << 6,
    CLI_INSPECT_FLAGS = 1 << 7,
    CLI_DIFF_FLAGS = 1 << 8,
    CLI_COMMON_FLAGS = 1 << 9,
    CLI_SELECT_FLAGS = 1 << 10 /* Import flags that choose a part of a model, or limit it. */
};

/* Zero is every default. The strings are borrowed from argv. */
typedef struct cli_options {
    kiln_arena arena;
    uint64_t given; /* A bit for each flag. */
    cli_words files;
    cli_words outputs, shapes, constants, cuts, preprocess, inputs, plugins, layer_precisions;
    const char *engine_path, *device, *kernels, *signature, *tags;
    const char *save, *save_layers, *calibration, *calibration_cache, *trace, *sweep;
    kiln_precision precision;
    kiln_calibration_method calibration_method;
    kiln_effort effort;
    uint64_t workspace, max_memory, max_folded;
    int32_t threads, runs, max_nodes, max_nesting;
    bool unoptimized, refittable, skip_weight_check, drop_gpu_code, private_copy;
    double time_limit, duration, latency_budget, percentile, tolerance;
    bool json, graph, all, profile, quiet, help;
} cli_options;

/* Reads `words` as flags of `groups` and as files. Goes on after a mistake, and reports them all.
 */
KILN_MUST_USE kiln_error *cli_parse(char *const *words, int count, unsigned groups,
                                    cli_options *out);

bool cli_was_given(const cli_options *options, const char *flag_name);
/* Fails with "<flag> <reason>" for each given flag of `groups` that `exceptions` does not name. */
KILN_MUST_USE kiln_error *cli_refuse_flags(const cli_options *options, unsigned groups,
                                           const char *exceptions, const char *reason);

/* Ends a line of help that has `column` characters so far. */
void cli_print_wrapped(FILE *out, int column, const char *text);
/* The help for the flags of `groups`, under their headings. */
void cli_print_flags(FILE *out, unsigned groups);

static inline kiln_strings cli_strings(const cli_words *words) {
    return (kiln_strings){words->at, words->count};
}

#define CLI_MISTAKE(...) kiln_errorf(KILN_INVALID_ARGUMENT, __VA_ARGS__)

#endif
