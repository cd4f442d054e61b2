/* ConvTranspose. The pixels of an output line that are a stride apart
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
    bool is_depthwise;
    size_t taps, table, starts, zeroes, buffer;
    kiln_cpu_epilogue epilogue;
} conv_transpose;

/* Where a tap reads for the first pixel of a phase. The cell may lie outside the line. */
typedef struct source {
    const float *line;
    int64_t cell, tap;
} source;

static bool prepare(kiln_cpu_job *job) {
    const kiln_conv_attrs *attrs = job->attrs;
    conv_transpose *c = job->state;
    c->window = kiln_cpu_window_of(job);
    const kiln_cpu_window *w = &c->window;
    if (job->inputs[0].dtype != KILN_F32 ||
        !kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &c->epilogue))
        return false;
    c->groups = attrs->groups;
    c->group_inputs = w->in_channels / c->groups;
    c->group_outputs = w->out_channels / c->groups;
    c->spans = kiln_ceil_div(kiln_ceil_div(w->x.out, w->x.stride), MOST_ROWS);
    const int64_t taps = w->z.kernel * w->y.kernel * w->x.kernel;
    c->taps = kiln_cpu_reserve_private(job, taps, sizeof(source));
    c->is_depthwise = c->group_inputs == 1 && c->group_outputs == 1;
    if (c->is_depthwise) return kiln_cpu_stage_floats(job, 1, KILN_PACKING_PANEL16);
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

/* `count` pixels of an output line, a stride apart from `pixel` on. */
typedef struct phase {
    int64_t line, pixel, count;
    source *sources;
    int64_t source_count;
    kiln_cpu_target target; /* Its rows are these pixels. */
} phase;

static bool reads_inside(const kiln_cpu_axis *axis, int64_t out, int64_t tap, int64_t *out_cell) {
    return source_of(axis, out, tap, out_cell) && *out_cell >= 0 && *out_cell < axis->in;
}

static void find_sources(const kiln_cpu_job *job, phase *p) {
    const kiln_cpu_window *w = &((const conv_transpose *)job->state)->window;
    const int64_t sheet = p->line / w->y.out;
    p->source_count = 0;
    for (int64_t kz = 0, z, y, x; kz < w->z.kernel; kz++) {
        if (!reads_inside(&w->z, sheet % w->z.out, kz, &z)) continue;
        for (int64_t ky = 0; ky < w->y.kernel; ky++) {
            if (!reads_inside(&w->y, p->line % w->y.out, ky, &y)) continue;
            const float *line =
                (const float *)job->inputs[0].data +
                ((sheet / w->z.out * w->z.in + z) * w->y.in + y) * w->x.in * w->x_pitch;
            for (int64_t kx = 0; kx < w->x.kernel; kx++) {
                if (source_of(&w->x, p->pixel, kx, &x))
                    p->sources[p->source_count++] =
                        (source){line, x, (kz * w->y.kernel + ky) * w->x.kernel + kx};
            }
        }
    }
}

static void multiply_group(const kiln_cpu_job *job, const phase *p, int64_t group, int thread) {
    const conv_transpose *c = job->state;
    const kiln_cpu_window *w = &c->window;
    const void **table = kiln_cpu_private(job, thread, c->table);
    const float *zeroes = kiln_cpu_private(job, thread, c->zeroes);
    int64_t *starts = kiln_cpu_private(job, thread, c->starts);
    for (int64_t s = 0; s < p->source_count; s++) {
        const source from = p->sources[s];
        const float *line = from.line + group * c->group_inputs;
        starts[s] = from.tap * c->group_inputs;
        for (int64_t i = 0, x = from.cell; i < p->count; i++, x++)
            table[s * p->count + i] = x >= 0 && x < w->x.in ? line + x * w->x_pitch : zeroes;
    }
    kiln_cpu_multiply(
        &(kiln_cpu_product){.kernels = job->machine->kernels,
                            .a = table,
                            .segments = p->source_count,
                            .depth = c->group_inputs,
                            .segment_starts = starts,
                            .b = kiln_cpu_weight_matrix(job, 1),
                            .rows = {0, p->count},
                            .columns = {group * c->group_outputs, (group + 1) * c->group_outputs},
                            .target = &p->target,
                            .buffer = kiln_cpu_private(job, thread, c->buffer)});
}

/* A pass for each tap. */
static void filter_phase(const kiln_cpu_job *job, const phase *p) {
    const kiln_cpu_window *w = &((const conv_transpose *)job->state)->window;
    const int64_t panel_stride = w->z.kernel * w->y.kernel * w->x.kernel * KILN_PANEL;
    const int64_t passes = kiln_max(p->source_count, 1);
    for (int64_t s = 0; s < passes; s++) {
        const source from = p->source_count ? p->sources[s] : (source){0};
        const kiln_window_line line = {.x = from.line,
                                       .lines = p->source_count > 0,
                                       .x_pitch = w->x_pitch,
                                       .x_width = w->x.in,
                                       .kernel = 1,
                                       .stride = 1,
                                       .dilation = 1,
                                       .front = -from.cell,
                                       .y = p->target.sums,
                                       .y_pitch = p->target.pitch,
                                       .y_width = p->count,
                                       .channels = w->out_channels};
        const kiln_finish pass = kiln_cpu_finish_of_pass(p->target.finish, line.y, line.y_pitch,
                                                         s == 0, s == passes - 1);
        job->machine->kernels->depthwise(&line,
                                         (const float *)job->inputs[1].data + from.tap * KILN_PANEL,
                                         panel_stride, 1, &pass);
    }
}

static void compute_phase(const kiln_cpu_job *job, const kiln_cpu_target *whole, phase *p,
                          int thread) {
    const conv_transpose *c = job->state;
    const int64_t row = p->line * c->window.x.out + p->pixel, stride = c->window.x.stride;
    p->target = kiln_cpu_plain_target(whole->sums + row * whole->pitch, whole->pitch * stride);
    p->target.finish = kiln_cpu_finish_at(whole, row, 0);
    p->target.finish.residual_pitch *= stride;
    find_sources(job, p);
    if (c->is_depthwise) {
        filter_phase(job, p);
    } else {
        for (int64_t group = 0; group < c->groups; group++) multiply_group(job, p, group, thread);
    }
}

static void run_spans(const void *argument, kiln_range spans, int thread) {
    const kiln_cpu_job *job = argument;
    const conv_transpose *c = job->state;
    const kiln_cpu_axis *x = &c->window.x;
    const kiln_cpu_target target =
        kiln_cpu_bind_target(job, &c->epilogue, job->outputs[0].data, thread);
    if (!c->is_depthwise)
        memset(kiln_cpu_private(job, thread, c->zeroes), 0,
               (size_t)c->group_inputs * sizeof(float));
    for (int64_t span = spans.first; span < spans.end; span++) {
        const kiln_range pixels = kiln_cpu_share(x->out, x->stride, c->spans, span % c->spans);
        phase p = {span / c->spans, pixels.first,
                   .sources = kiln_cpu_private(job, thread, c->taps)};
        for (; p.pixel < kiln_min(pixels.first + x->stride, pixels.end); p.pixel++) {
            p.count = kiln_ceil_div(pixels.end - p.pixel, x->stride);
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
    kiln_cpu_spread(job, run_spans, job, kiln_cpu_line_count(&c->window) * c->spans,
                    vectors * (c->group_inputs + 8));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_conv_transpose = {.name = "conv_transpose",
                                                   .state_size = sizeof(conv_transpose),
                                                   .prepare = prepare,
                                                   .run = run,
                                                   .takes_pitch = true,
                                                   .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
