/* Convolutions whose groups are so narrow that several fit one vector. */
#include "cpu/operators/depthwise.h"

#include "cpu/matrix.h"
#include "cpu/operators/operators.h"

/* Products of bytes are summed as floats, which hold this many exactly. */
enum { MOST_EXACT_PRODUCTS = (1 << 24) / (UINT8_MAX * -INT8_MIN) };

typedef kiln_cpu_filter depthwise;

bool kiln_cpu_prepare_filter(kiln_cpu_job *job, const kiln_cpu_window *window, int64_t group) {
    const kiln_conv_attrs *attrs = job->attrs;
    depthwise *d = job->state;
    d->window = *window;
    const kiln_cpu_window *w = &d->window;
    if (group == KILN_PANEL || job->machine->kernels->lanes % group) return false;
    const int64_t products = w->z.kernel * w->y.kernel * w->x.kernel * group;
    d->group = (int)group;
    d->panel_stride = products * KILN_PANEL;
    const kiln_cpu_job *producer = kiln_cpu_producer(job->step->inputs[0]);
    const int64_t threads = job->machine->threads;
    const int64_t wanted = producer && producer->splits_channels
                               ? threads
                               : kiln_ceil_div(2 * threads, kiln_cpu_line_count(w));
    d->channel_parts = kiln_min(wanted, kiln_ceil_div(w->out_channels, KILN_PANEL));
    return (!kiln_is_byte(job->inputs[0].dtype) ||
            (products <= MOST_EXACT_PRODUCTS && kiln_cpu_is_planar(w))) &&
           kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &d->epilogue) &&
           kiln_cpu_stage_floats(job, 1, KILN_PACKING_PANEL16);
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_cpu_window w = kiln_cpu_window_of(job);
    const int64_t groups = ((const kiln_conv_attrs *)job->attrs)->groups;
    return w.in_channels == w.out_channels &&
           kiln_cpu_prepare_filter(job, &w, w.in_channels / groups);
}

/* Some channels of some output lines, on one thread. */
typedef struct part {
    const kiln_cpu_job *job;
    kiln_cpu_band band;
    kiln_range channels;
    int thread;
} part;

/* Output line `index`, but for its `y`. Returns the weights of its first tap that is no padding. */
static const float *describe_line(const part *p, kiln_range channels, int64_t index,
                                  kiln_window_line *out) {
    const depthwise *d = p->job->state;
    const kiln_dtype dtype = p->job->inputs[0].dtype;
    const int64_t first_tap = kiln_cpu_describe_line(
        &d->window, dtype, kiln_cpu_element(dtype, p->band.x, channels.first), index, out);
    out->channels = channels.end - channels.first;
    return (const float *)p->job->inputs[1].data + channels.first / KILN_PANEL * d->panel_stride +
           first_tap * d->window.x.kernel * d->group * KILN_PANEL;
}

static void filter_floats(const part *p, const kiln_cpu_target *target, int64_t index) {
    const depthwise *d = p->job->state;
    const int64_t row = index * d->window.x.out;
    const kiln_finish finish = kiln_cpu_finish_at(target, row, p->channels.first);
    kiln_window_line line;
    const float *weights = describe_line(p, p->channels, index, &line);
    line.y = target->sums + row * target->pitch + p->channels.first;
    line.y_pitch = target->pitch;
    const float *x = line.x;
    for (int64_t plane = 0; plane < line.planes; plane++) {
        line.x = x + plane * line.plane_pitch;
        const kiln_finish pass = kiln_cpu_finish_of_pass(finish, line.y, line.y_pitch, plane == 0,
                                                         plane == line.planes - 1);
        target->kernels->depthwise(&line, weights + plane * (d->panel_stride / d->window.z.kernel),
                                   d->panel_stride, d->group, &pass);
    }
    kiln_cpu_complete(target, (kiln_range){row, row + line.y_width}, p->channels);
}

/* In pieces that fit the target's strip, if it has one. */
static void filter_bytes(const part *p, const kiln_cpu_target *target, int64_t index) {
    const depthwise *d = p->job->state;
    const int64_t width = d->window.x.out, step = target->strip ? KILN_STRIP : p->channels.end;
    for (int64_t c = p->channels.first; c < p->channels.end; c += step) {
        const kiln_range channels = {c, kiln_min(c + step, p->channels.end)};
        kiln_window_line line;
        const float *weights = describe_line(p, channels, index, &line);
        for (int64_t pixel = 0; pixel < width; pixel += line.y_width) {
            const int64_t row = index * width + pixel;
            const kiln_rescaling rescaling = kiln_cpu_rescaling_at(target, row, c);
            line.front = d->window.x.front - pixel * line.stride;
            line.y_width = kiln_min(width - pixel, KILN_CPU_MOST_ROWS);
            target->kernels->depthwise_bytes(&line, p->job->inputs[0].dtype, weights,
                                             d->panel_stride, d->group, &rescaling);
            kiln_cpu_complete(target, (kiln_range){row, row + line.y_width}, channels);
        }
    }
}

static void filter(const part *p) {
    const depthwise *d = p->job->state;
    const kiln_cpu_target target = kiln_cpu_bind_target(p->job, &d->epilogue, p->band.y, p->thread);
    for (int64_t index = p->band.first; index < p->band.end; index++)
        (kiln_is_byte(p->job->inputs[0].dtype) ? filter_bytes : filter_floats)(p, &target, index);
}

static void run_band(const kiln_cpu_job *job, const kiln_cpu_band *band, int thread) {
    filter(&(part){job, *band, {0, ((const depthwise *)job->state)->window.out_channels}, thread});
}

static void run_units(const void *argument, kiln_range units, int thread) {
    const part *whole = argument;
    const kiln_cpu_job *job = whole->job;
    const depthwise *d = job->state;
    const int64_t lines = kiln_cpu_line_count(&d->window);
    for (int64_t unit = units.first, count; unit < units.end; unit += count) {
        const int64_t first = unit % lines;
        count = kiln_min(units.end - unit, lines - first);
        filter(&(part){
            job,
            {whole->band.x, whole->band.y, first, first + count},
            kiln_cpu_share(d->window.out_channels, KILN_PANEL, d->channel_parts, unit / lines),
            thread});
    }
}

void kiln_cpu_run_filter(const kiln_cpu_job *job, const void *x) {
    const depthwise *d = job->state;
    const int64_t vectors = kiln_shape_count(&job->outputs[0].shape) / KILN_PANEL;
    kiln_cpu_spread(job, run_units, &(part){job, {x, job->outputs[0].data}},
                    kiln_cpu_line_count(&d->window) * d->channel_parts,
                    vectors * (d->panel_stride / KILN_PANEL + 6));
}

static kiln_error *run(const kiln_cpu_job *job) {
    kiln_cpu_run_filter(job, job->inputs[0].data);
    return NULL;
}

const kiln_cpu_operator kiln_cpu_depthwise = {.name = "depthwise",
                                              .state_size = sizeof(depthwise),
                                              .prepare = prepare,
                                              .run = run,
                                              .run_band = run_band,
                                              .takes_pitch = true,
                                              .dense_inputs = KILN_CPU_WEIGHT_INPUTS,
                                              .is_memory_bound = true};
