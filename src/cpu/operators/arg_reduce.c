/* ArgReduce of float32: the extreme is found with vectors, and then looked for. */
#include <math.h>

#include "cpu/operators/operators.h"
#include "ops/walk.h"

static bool prepare(kiln_cpu_job *job) {
    kiln_lines *lines = job->state;
    *lines =
        kiln_lines_along(&job->inputs[0].shape, ((const kiln_arg_reduce_attrs *)job->attrs)->axis);
    return job->inputs[0].dtype == KILN_F32 && lines->size <= INT32_MAX;
}

/* A line that holds a NaN has that for its extreme. */
static int is_extreme(float x, float extreme) {
    return (x == extreme) | (isnan(x) != 0);
}

static int64_t find_in_row(const float *x, int64_t size, float extreme, bool from_end) {
    enum { BLOCK = 32 };
    int64_t first = 0, end = size;
    for (; end - first > BLOCK; from_end ? (end -= BLOCK) : (first += BLOCK)) {
        const float *block = x + (from_end ? end - BLOCK : first);
        int found = 0;
        for (int i = 0; i < BLOCK; i++) found |= is_extreme(block[i], extreme);
        if (found) break;
    }
    int64_t at = from_end ? end - 1 : first;
    while (!is_extreme(x[at], extreme)) at += from_end ? -1 : 1;
    return at;
}

static void find_in_columns(const float *x, const kiln_lines *lines, int64_t width,
                            const float *extremes, bool from_end, int64_t *y) {
    int32_t places[KILN_STRIP] = {0};
    for (int32_t i = 0; i < lines->size; i++) {
        const int32_t row = from_end ? i : (int32_t)lines->size - 1 - i;
        for (int64_t c = 0; c < width; c++)
            places[c] = is_extreme(x[row * lines->inner + c], extremes[c]) ? row : places[c];
    }
    for (int64_t c = 0; c < width; c++) y[c] = places[c];
}

static void reduce_units(const void *argument, kiln_range units, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const kiln_arg_reduce_attrs *attrs = job->attrs;
    const kiln_cpu_kernels *kernels = job->machine->kernels;
    const kiln_lines *lines = job->state;
    const kiln_reduction fold = attrs->smallest ? KILN_REDUCE_MIN : KILN_REDUCE_MAX;
    const int64_t size = lines->size, inner = lines->inner,
                  strips = kiln_ceil_div(inner, KILN_STRIP);
    const float *x = job->inputs[0].data;
    int64_t *y = job->outputs[0].data;
    for (int64_t unit = units.first; unit < units.end; unit++) {
        if (inner == 1) {
            const float *row = x + unit * size;
            y[unit] = find_in_row(row, size, kernels->reduce_row(fold, row, size, NULL),
                                  attrs->last_of_ties);
            continue;
        }
        const int64_t outer = unit / strips, column = unit % strips * KILN_STRIP,
                      width = kiln_min(inner - column, KILN_STRIP);
        const float *strip = x + outer * size * inner + column;
        float extremes[KILN_STRIP];
        kernels->reduce_columns(fold, strip, inner, size, width, NULL, 1, extremes);
        find_in_columns(strip, lines, width, extremes, attrs->last_of_ties,
                        y + outer * inner + column);
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const kiln_lines *lines = job->state;
    const int64_t units = lines->outer * kiln_ceil_div(lines->inner, KILN_STRIP);
    kiln_cpu_spread(job, reduce_units, job, units,
                    units * 60 + kiln_shape_count(&job->inputs[0].shape));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_arg_reduce = {
    .name = "arg_reduce", .state_size = sizeof(kiln_lines), .prepare = prepare, .run = run};
