#include "runner.h"

#include <math.h>
#include <stdlib.h>

#include "api/engine.h"
#include "base/clock.h"
#include "source.h"

static kiln_error *upload(cli_runner *runner, const cli_inputs *inputs) {
    const kiln_backend *backend = runner->engine->backend;
    for (size_t i = 0; i < inputs->count; i++) {
        size_t size = kiln_view_size(&inputs->arrays[i]);
        kiln_tensor *tensor = &runner->tensors[i];
        void *memory;
        KILN_TRY(backend->allocate(runner->session, size + !size, &memory));
        tensor->data = memory;
        tensor->memory = KILN_MEMORY_CUDA;
        if (!size) continue;
        KILN_TRY(backend->copy(runner->session, KILN_COPY_TO_DEVICE, memory, inputs->arrays[i].data,
                               size));
    }
    return backend->wait(runner->session);
}

kiln_error *cli_runner_start(const cli_options *options, kiln_engine *engine, cli_inputs *inputs,
                             cli_runner *out) {
    *out = (cli_runner){.engine = engine,
                        .options = cli_run_options(options),
                        .tensors = cli_input_tensors(inputs)};
    if (!out->tensors) return kiln_out_of_memory();
    out->tensor_count = inputs->count;
    double start = kiln_seconds();
    KILN_TRY(kiln_context_create(engine, &out->context));
    out->context_seconds = kiln_seconds() - start;

    const kiln_backend *backend = engine->backend;
    if (!backend->has_device_memory) return NULL;
    out->options.output_memory = KILN_MEMORY_CUDA;
    KILN_TRY(backend->create_session(engine->device, &out->session));
    KILN_TRY(backend->enter(out->session, KILN_CALLERS_STREAM, NULL));
    kiln_error *error = upload(out, inputs);
    backend->leave(out->session);
    return error;
}

void cli_runner_stop(cli_runner *runner) {
    kiln_context_destroy(runner->context);
    if (!runner->session) return;
    const kiln_backend *backend = runner->engine->backend;
    kiln_error *error = backend->enter(runner->session, KILN_CALLERS_STREAM, NULL);
    for (size_t i = 0; !error && i < runner->tensor_count; i++) {
        const kiln_tensor *tensor = &runner->tensors[i];
        if (tensor->memory == KILN_MEMORY_CUDA) backend->release(runner->session, tensor->data);
    }
    if (!error) backend->leave(runner->session);
    kiln_error_free(error);
    backend->destroy_session(runner->session);
}

static kiln_error *run_and_wait(cli_runner *runner, size_t runs, double *out_seconds) {
    double start = kiln_seconds();
    for (size_t i = 0; i < runs; i++) {
        KILN_TRY(kiln_context_run(runner->context, &runner->options, runner->tensors,
                                  runner->tensor_count));
    }
    if (runner->session) KILN_TRY(kiln_context_wait(runner->context));
    *out_seconds = (kiln_seconds() - start) / (double)runs;
    return NULL;
}

kiln_error *cli_runner_run(cli_runner *runner, double *out_seconds) {
    return run_and_wait(runner, 1, out_seconds);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double cli_median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

/* The cap keeps a tiny model's samples from showing in the process's peak memory. */
enum { FEWEST_RUNS = 10, MOST_KEPT_RUNS = 100000 };

static kiln_error *collect(cli_runner *runner, const cli_options *options, double *kept,
                           cli_timing *out) {
    double duration = options->duration > 0 ? options->duration : 1, seconds = 0;
    double warm_at = kiln_seconds() + (options->runs ? 0 : fmin(duration / 5, 0.5));
    do {
        KILN_TRY(cli_runner_run(runner, &seconds));
    } while (kiln_seconds() < warm_at);

    double end = kiln_seconds() + duration;
    size_t fewest = options->runs ? (size_t)options->runs : options->duration > 0 ? 1 : FEWEST_RUNS;
    *out = (cli_timing){.min = INFINITY};
    while (out->runs < fewest || (!options->runs && kiln_seconds() < end)) {
        KILN_TRY(cli_runner_run(runner, &seconds));
        /* Past the cap, the kept runs are an even sample of all. */
        size_t place = out->runs < MOST_KEPT_RUNS
                           ? out->runs
                           : kiln_hash(&out->runs, sizeof out->runs, 0) % (out->runs + 1);
        if (place < MOST_KEPT_RUNS) kept[place] = seconds;
        out->min = fmin(out->min, seconds);
        out->max = fmax(out->max, seconds);
        out->mean += (seconds - out->mean) / (double)++out->runs;
    }
    size_t count = out->runs < MOST_KEPT_RUNS ? out->runs : MOST_KEPT_RUNS;
    out->median = cli_median(kept, count);
    out->p99 = kept[(count * 99 + 99) / 100 - 1];
    out->back_to_back = out->mean;
    return runner->session ? run_and_wait(runner, count / 4 + 1, &out->back_to_back) : NULL;
}

kiln_error *cli_runner_measure(cli_runner *runner, const cli_options *options, cli_timing *out) {
    double *kept = malloc(MOST_KEPT_RUNS * sizeof *kept);
    if (!kept) return kiln_out_of_memory();
    kiln_error *error = collect(runner, options, kept, out);
    free(kept);
    return error;
}
