/* kiln bench --profile and --trace: where a run's time goes. */
#ifndef KILN_CLI_PROFILE_H
#define KILN_CLI_PROFILE_H

#include "api/describe_node.h"
#include "runner.h"

enum { CLI_PROFILE_RUNS = 15 };

/* One kernel's work in one run, added up over a loop's iterations. */
typedef struct cli_layer {
    const kiln_node
        *node;     /* Of those that the kernel computes, the one with the most arithmetic. */
    size_t number; /* As `kiln inspect` lists it. */
    const char *kernel;
    kiln_name_set sources;
    size_t merged; /* Other layers whose work the kernel does too. */
    kiln_view result;
    size_t calls;
    double operations, most_operations, bytes;
    double seconds; /* The median of `samples`. */
    double samples[CLI_PROFILE_RUNS];
} cli_layer;

/* Zero is empty. */
typedef struct cli_profile {
    kiln_arena arena;
    KILN_VEC(cli_layer *) layers; /* In the order in which they first ran. */
    cli_layer **by_node;
    size_t *numbers;
    int run; /* The one being timed; -1 while warming up. */
    bool is_last_run;
    double seconds;
    kiln_text trace;
    double trace_clock;
} cli_profile;

/* Also writes --trace. */
KILN_MUST_USE kiln_error *cli_run_profile(const cli_options *options, kiln_engine *engine,
                                          cli_inputs *inputs, cli_profile *profile);
/* As a table, or with --json as members that follow others in an object. */
void cli_print_profile(const cli_options *options, const cli_profile *profile, kiln_text *out);
void cli_profile_free(cli_profile *profile);

#endif
