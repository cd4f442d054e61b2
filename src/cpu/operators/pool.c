/* Pool. */
#include "cpu/operators/operators.h"
#include "cpu/window.h"

typedef struct pool {
    kiln_cpu_window window;
    size_t scales;
} pool;

static bool prepare(kiln_cpu_job *job) {
    pool *p = job->state;
    p->window = kiln_cpu_window_of(job);
    p->scales = kiln_cpu_reserve_private(job, p->window.x.out, sizeof(float));
    const kiln_dtype dtype = job->inputs[0].dtype;
    const bool is_max = ((const kiln_pool_attrs *)job->attrs)->kind == KILN_POOL_MAX;
    return dtype == KILN_F32 || (kiln_is_byte(dtype) && is_max);
}

/* One over the number of cells that count towards an average, along one axis. */
static float share_of_cell(kiln_pool_kind kind, const kiln_cpu_axis *axis, int64_t out) {
    kiln_range taps = kind == KILN_POOL_AVERAGE_PADDED
                          ? kiln_cpu_taps_within(axis, out, -axis->front, axis->in + axis->back)
                          : kiln_cpu_taps_within(axis, out, 0, axis->in);
    return 1 / (float)kiln_max(taps.end - taps.first, 1);
}

static void run_band(const kiln_cpu_job *job, const kiln_cpu_band *band, int thread) {
    const kiln_pool_kind kind = ((const kiln_pool_attrs *)job->attrs)->kind;
    const pool *p = job->state;
    const kiln_cpu_window *w = &p->window;
    const kiln_dtype dtype = job->inputs[0].dtype;
    float *scales = kind == KILN_POOL_MAX ? NULL : kiln_cpu_private(job, thread, p->scales);
    for (int64_t i = 0; scales && i < w->x.out; i++) scales[i] = share_of_cell(kind, &w->x, i);
    for (int64_t index = band->first; index < band->end; index++) {
        kiln_window_line line;
        kiln_cpu_describe_line(w, dtype, band->x, index, &line);
        line.y_pitch = kiln_cpu_pitch(job->step->outputs[0]);
        line.y = kiln_cpu_element(dtype, band->y, index * w->x.out * line.y_pitch);
        if (dtype == KILN_F32) {
            job->machine->kernels->pool(
                &line, scales,
                share_of_cell(kind, &w->y, index % w->y.out) *
                    share_of_cell(kind, &w->z, index / w->y.out % w->z.out));
        } else {
            job->machine->kernels->max_pool_bytes(&line, dtype);
        }
    }
}

static void run_lines(const void *argument, kiln_range lines, int thread) {
    const kiln_cpu_job *job = argument;
    run_band(job,
             &(kiln_cpu_band){job->inputs[0].data, job->outputs[0].data, lines.first, lines.end},
             thread);
}

static kiln_error *run(const kiln_cpu_job *job) {
    const kiln_cpu_window *w = &((const pool *)job->state)->window;
    const int64_t vectors = kiln_shape_count(&job->outputs[0].shape) / KILN_PANEL;
    const int64_t cells = kiln_min(w->z.kernel, w->z.in) * kiln_min(w->y.kernel, w->y.in) *
                          kiln_min(w->x.kernel, w->x.in);
    kiln_cpu_spread(job, run_lines, job, kiln_cpu_line_count(w), vectors * (2 * cells + 4));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_pool = {.name = "pool",
                                         .state_size = sizeof(pool),
                                         .prepare = prepare,
                                         .run = run,
                                         .run_band = run_band,
                                         .takes_pitch = true,
                                         .is_memory_bound = true};
