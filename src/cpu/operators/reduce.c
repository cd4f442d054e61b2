/* Reduce, over neighbouring axes of float32. */
#include "cpu/operators/operators.h"
#include "ops/walk.h"

/* Fetching a row from another core, against adding it. */
enum { FETCH_COST = 4 };

typedef struct reduce {
    kiln_lines lines;
    kiln_reduction fold;
    float scale;
    int64_t parts;
    size_t partial_results;
} reduce;

static int64_t cycles_for(const kiln_lines *lines) {
    return lines->outer * lines->size * lines->inner / 6;
}

/* Where there are fewer samples than threads, each thread reduces the rows that it has most likely
 * just written. */
static int64_t count_parts(const kiln_cpu_job *job, const kiln_lines *lines) {
    enum { FEW_ROWS = 32 };
    const kiln_cpu_job *producer = kiln_cpu_producer(job->step->inputs[0]);
    const int64_t threads = job->machine->threads;
    const uint64_t scratch = (uint64_t)(threads * lines->inner) * sizeof(float) + KILN_ALIGNMENT;
    if ((producer && producer->splits_channels) || scratch > job->machine->workspace) return 1;
    const int64_t worth = kiln_cpu_task_count(job, INT32_MAX, FETCH_COST * cycles_for(lines));
    return kiln_max(kiln_min(kiln_min(threads, worth) / lines->outer, lines->size / FEW_ROWS), 1);
}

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
    r->parts = count_parts(job, &r->lines);
    r->partial_results = kiln_cpu_reserve_shared(
        job, r->parts > 1 ? r->lines.outer * r->parts * r->lines.inner : 0, sizeof(float));
    return kiln_shape_product(y, first, end) == 1;
}

/* Each of the `parts` of a line gives one result. */
typedef struct pass {
    const kiln_cpu_job *job;
    kiln_lines lines;
    int64_t parts;
    float scale;
    const float *x;
    float *y;
} pass;

/* The rows of the input that make up one row of results. */
static kiln_range rows_of(const pass *p, int64_t result) {
    const int64_t size = p->lines.size;
    if (p->parts < 2) return (kiln_range){result * size, (result + 1) * size};
    const kiln_range part = kiln_cpu_share(size, 1, p->parts, result % p->parts);
    const int64_t start = result / p->parts * size;
    return (kiln_range){start + part.first, start + part.end};
}

static void reduce_units(const void *argument, kiln_range units, int thread) {
    (void)thread;
    const pass *p = argument;
    const kiln_cpu_kernels *kernels = p->job->machine->kernels;
    const kiln_reduction fold = ((const reduce *)p->job->state)->fold;
    const int64_t inner = p->lines.inner, strips = kiln_ceil_div(inner, KILN_STRIP);
    for (int64_t unit = units.first; unit < units.end; unit++) {
        if (inner == 1) {
            const kiln_range row = rows_of(p, unit);
            p->y[unit] =
                kernels->reduce_row(fold, p->x + row.first, row.end - row.first, NULL) * p->scale;
            continue;
        }
        const int64_t result = unit / strips, column = unit % strips * KILN_STRIP;
        const kiln_range rows = rows_of(p, result);
        kernels->reduce_columns(fold, p->x + rows.first * inner + column, inner,
                                rows.end - rows.first, kiln_min(inner - column, KILN_STRIP), NULL,
                                p->scale, p->y + result * inner + column);
    }
}

static void run_pass(const pass *p) {
    const int64_t units = p->lines.outer * p->parts * kiln_ceil_div(p->lines.inner, KILN_STRIP);
    const int64_t cycles = units * 30 + cycles_for(&p->lines) * (p->parts > 1 ? FETCH_COST : 1);
    kiln_cpu_spread(p->job, reduce_units, p, units, cycles);
}

static kiln_error *run(const kiln_cpu_job *job) {
    const reduce *r = job->state;
    pass last = {job, r->lines, 1, r->scale, job->inputs[0].data, job->outputs[0].data};
    if (r->parts > 1) {
        float *partial = (float *)(job->shared + r->partial_results);
        run_pass(&(pass){job, r->lines, r->parts, 1, last.x, partial});
        last.x = partial;
        last.lines.size = r->parts;
    }
    run_pass(&last);
    return NULL;
}

const kiln_cpu_operator kiln_cpu_reduce = {
    .name = "reduce", .state_size = sizeof(reduce), .prepare = prepare, .run = run};
