/* ConvTranspose over one or two spatial axes. The pixels of an output line that are a stride apart
 * take the same taps, so each such phase is a product over just those taps. */
#include <string.h>

#include "cpu/operators/operators.h"
#include "cpu/product.h"
#include "cpu/window.h"

enum { MOST_ROWS = 96 };

typedef struct conv_transpose {
    kiln_cpu_window window;
    int64_t groups, group_inputs, group_outputs;
    int64_t spans; /* Parts of a line, each with at most MOST_ROWS pixels of every phase. */
    size_t table, starts, zeroes, buffer;
    kiln_cpu_epilogue epilogue;
} conv_transpose;

static bool prepare(kiln_cpu_job *job) {
    const kiln_conv_attrs *attrs = job->attrs;
    conv_transpose *c = job->state;
    c->window = kiln_cpu_window_of(job);
    const kiln_cpu_window *w = &c->window;
    if (job->inputs[0].dtype != KILN_F32 || !kiln_cpu_is_planar(w) ||
        !kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &c->epilogue))
        return false;
    c->groups = attrs->groups;
    c->group_inputs = w->in_channels / c->groups;
    c->group_outputs = w->out_channels / c->groups;
    c->spans = kiln_ceil_div(kiln_ceil_div(w->x.out, w->x.stride), MOST_ROWS);
    const int64_t taps = w->y.kernel * w->x.kernel;
    c->table = kiln_cpu_reserve_private(job, taps * MOST_ROWS, sizeof(float *));
    c->starts = kiln_cpu_reserve_private(job, taps, sizeof(int64_t));
    c->zeroes = kiln_cpu_reserve_private(job, c->group_inputs, sizeof(float));
    c->buffer = kiln_cpu_reserve_buffer(job, c->group_inputs, c->group_outputs);
    return true;
}

/* True if `tap` joins output cell `out` to a whole-numbered input cell, which may be outside. */
static bool source_of(const kiln_cpu_axis *axis, int64_t out, int64_t tap, int64_t *out_cell) {
    const int64_t place = out + axis->front - tap * axis->dilation;
    *out_cell = place / axis->stride;
    return place % axis->stride == 0;
}

/* `count` pixels of an output line, a stride apart from `pixel` on, for one group. */
typedef struct phase {
    int64_t line, pixel, count, group;
} phase;

/* Fills the table and the starts, and returns the number of taps. */
static int64_t point_at_taps(const kiln_cpu_job *job, const phase *p, int thread) {
    const conv_transpose *c = job->state;
    const kiln_cpu_window *w = &c->window;
    const void **table = kiln_cpu_private(job, thread, c->table);
    const float *zeroes = kiln_cpu_private(job, thread, c->zeroes);
    int64_t *starts = kiln_cpu_private(job, thread, c->starts), taps = 0, y, x;
    for (int64_t ky = 0; ky < w->y.kernel; ky++) {
        if (!source_of(&w->y, p->line % w->y.out, ky, &y) || y < 0 || y >= w->y.in) continue;
        const float *line = (const float *)job->inputs[0].data + p->group * c->group_inputs +
                            (p->line / w->y.out * w->y.in + y) * w->x.in * w->x_pitch;
        for (int64_t kx = 0; kx < w->x.kernel; kx++) {
            if (!source_of(&w->x, p->pixel, kx, &x)) continue;
            starts[taps++] = (ky * w->x.kernel + kx) * c->group_inputs;
            for (int64_t i = 0; i < p->count; i++, x++)
                *table++ = x >= 0 && x < w->x.in ? line + x * w->x_pitch : zeroes;
        }
    }
    return taps;
}

static void compute_phase(const kiln_cpu_job *job, const kiln_cpu_target *whole, const phase *p,
                          int thread) {
    const conv_transpose *c = job->state;
    const int64_t row = p->line * c->window.x.out + p->pixel, stride = c->window.x.stride;
    kiln_cpu_target target =
        kiln_cpu_plain_target(whole->sums + row * whole->pitch, whole->pitch * stride);
    target.finish = kiln_cpu_finish_at(whole, row, 0);
    target.finish.residual_pitch *= stride;
    kiln_cpu_multiply(&(kiln_cpu_product){
        .kernels = job->machine->kernels,
        .a = kiln_cpu_private(job, thread, c->table),
        .segments = point_at_taps(job, p, thread),
        .depth = c->group_inputs,
        .segment_starts = kiln_cpu_private(job, thread, c->starts),
        .b = kiln_cpu_weight_matrix(job, 1),
        .rows = {0, p->count},
        .columns = {p->group * c->group_outputs, (p->group + 1) * c->group_outputs},
        .target = &target,
        .buffer = kiln_cpu_private(job, thread, c->buffer)});
}

static void run_spans(const void *argument, kiln_range spans, int thread) {
    const kiln_cpu_job *job = argument;
    const conv_transpose *c = job->state;
    const kiln_cpu_axis *x = &c->window.x;
    const kiln_cpu_target target =
        kiln_cpu_bind_target(job, &c->epilogue, job->outputs[0].data, thread);
    memset(kiln_cpu_private(job, thread, c->zeroes), 0, (size_t)c->group_inputs * sizeof(float));
    for (int64_t span = spans.first; span < spans.end; span++) {
        const kiln_range pixels = kiln_cpu_share(x->out, x->stride, c->spans, span % c->spans);
        phase p = {span / c->spans, pixels.first};
        for (; p.pixel < kiln_min(pixels.first + x->stride, pixels.end); p.pixel++) {
            p.count = kiln_ceil_div(pixels.end - p.pixel, x->stride);
            for (p.group = 0; p.group < c->groups; p.group++)
                compute_phase(job, &target, &p, thread);
        }
        kiln_cpu_complete(
            &target, (kiln_range){p.line * x->out + pixels.first, p.line * x->out + pixels.end},
            (kiln_range){0, c->window.out_channels});
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const conv_transpose *c = job->state;
    const int64_t vectors = kiln_shape_count(&job->outputs[0].shape) / KILN_PANEL;
    kiln_cpu_spread(job, run_spans, job, c->window.batch * c->window.y.out * c->spans,
                    vectors * (c->group_inputs + 8));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_conv_transpose = {.name = "conv_transpose",
                                                   .state_size = sizeof(conv_transpose),
                                                   .prepare = prepare,
                                                   .run = run,
                                                   .takes_pitch = true,
                                                   .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
