/* Running the same inputs again and again, and timing it. */
#ifndef KILN_CLI_RUNNER_H
#define KILN_CLI_RUNNER_H

#include "inputs.h"
#include "runtime/backend.h"

/* On a GPU the inputs are copied there once and the outputs stay there. */
typedef struct cli_runner {
    kiln_engine *engine;
    kiln_context *context;
    kiln_run_options options;
    kiln_session *session; /* Owns the inputs' device memory. NULL on a CPU. */
    kiln_tensor *tensors;
    size_t tensor_count;
    double context_seconds; /* What creating the context took. */
} cli_runner;

/* `inputs` outlive the runner, which the caller stops on failure too. */
KILN_MUST_USE kiln_error *cli_runner_start(const cli_options *options, kiln_engine *engine,
                                           cli_inputs *inputs, cli_runner *out);
void cli_runner_stop(cli_runner *runner);

/* One run, until its results are ready. */
KILN_MUST_USE kiln_error *cli_runner_run(cli_runner *runner, double *out_seconds);

typedef struct cli_timing {
    size_t runs;
    double min, median, mean, p99, max; /* Seconds. */
    double back_to_back; /* For each run, when the next is enqueued without waiting. */
} cli_timing;

/* Warms up, then measures for --duration or --runs. */
KILN_MUST_USE kiln_error *cli_runner_measure(cli_runner *runner, const cli_options *options,
                                             cli_timing *out);

/* Sorts `values`, of which there is at least one. */
double cli_median(double *values, size_t count);

#endif
