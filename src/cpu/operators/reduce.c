/* Reduce, over neighbouring axes of float32. */
#include "cpu/operators/operators.h"
#include "ops/walk.h"

typedef struct reduce {
    kiln_lines lines;
    kiln_reduction fold;
    float scale;
} reduce;

static bool prepare(kiln_cpu_job *job) {
    const kiln_reduce_attrs *attrs = job->attrs;
    const kiln_shape *x = &job->inputs[0].shape, *y = &job->outputs[0].shape;
    if (job->inputs[0].dtype != KILN_F32 || attrs->reduction == KILN_REDUCE_PRODUCT) return false;
    int first = 0, end = x->rank;
    while (first < end && x->dims[first] == y->dims[first]) first++;
    while (first < end && x->dims[end - 1] == y->dims[end - 1]) end--;
    reduce *r = job->state;
    r->lines = (kiln_lines){kiln_shape_product(x, 0, first), kiln_shape_product(x, first, end),
                            kiln_shape_product(x, end, x->rank)};
    r->fold = attrs->reduction == KILN_REDUCE_MEAN ? KILN_REDUCE_SUM : attrs->reduction;
    r->scale = attrs->reduction == KILN_REDUCE_MEAN ? 1 / (float)r->lines.size : 1;
    return kiln_shape_product(y, first, end) == 1;
}

static void reduce_units(const void *argument, kiln_range units, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const reduce *r = job->state;
    const int64_t size = r->lines.size, inner = r->lines.inner,
                  strips = kiln_ceil_div(inner, KILN_STRIP);
    const float *x = job->inputs[0].data;
    float *y = job->outputs[0].data;
    for (int64_t unit = units.first; unit < units.end; unit++) {
        if (inner == 1) {
            y[unit] =
                job->machine->kernels->reduce_row(r->fold, x + unit * size, size, NULL) * r->scale;
            continue;
        }
        const int64_t outer = unit / strips, column = unit % strips * KILN_STRIP;
        job->machine->kernels->reduce_columns(r->fold, x + outer * size * inner + column, inner,
                                              size, kiln_min(inner - column, KILN_STRIP), NULL,
                                              r->scale, y + outer * inner + column);
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const kiln_lines *lines = &((const reduce *)job->state)->lines;
    const int64_t units = lines->outer * kiln_ceil_div(lines->inner, KILN_STRIP);
    kiln_cpu_spread(job, reduce_units, job, units,
                    units * 30 + kiln_shape_count(&job->inputs[0].shape) / 6);
    return NULL;
}

const kiln_cpu_operator kiln_cpu_reduce = {
    .name = "reduce", .state_size = sizeof(reduce), .prepare = prepare, .run = run};
