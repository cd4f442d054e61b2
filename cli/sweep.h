/* kiln bench --sweep: latency and throughput by batch. */
#ifndef KILN_CLI_SWEEP_H
#define KILN_CLI_SWEEP_H

#include "runner.h"

typedef struct cli_sweep {
    size_t count;
    struct cli_sweep_point {
        int64_t batch;
        cli_timing timing;
    } points[64];
    const struct cli_sweep_point *best; /* Within --latency-budget. NULL if none is. */
} cli_sweep;

KILN_MUST_USE kiln_error *cli_check_sweep(const cli_options *options);
KILN_MUST_USE kiln_error *cli_run_sweep(const cli_options *options, kiln_engine *engine,
                                        const cli_inputs *inputs, cli_sweep *out);
/* As a table, or with --json as members that follow others in an object. */
void cli_print_sweep(const cli_options *options, const cli_sweep *sweep, kiln_text *out);

#endif
