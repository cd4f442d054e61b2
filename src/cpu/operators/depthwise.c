/* Convolutions whose groups are so narrow that several fit one vector. */
#include "cpu/epilogue.h"
#include "cpu/matrix.h"
#include "cpu/operators/operators.h"
#include "cpu/window.h"

enum { WIDENED_BUDGET = 32 << 10 /* Floats. */ };

/* Bytes are widened, a few lines at a time, and their sums are floats. Those are exact. */
typedef struct depthwise {
    kiln_cpu_window window;
    int group;
    int64_t channel_parts; /* More than 1 if lines are few, or the input was written by channels. */
    int64_t widened_lines; /* The output lines that one widening serves. 0 for floats. */
    size_t widened, sums;
    kiln_cpu_epilogue epilogue;
} depthwise;

static bool prepare_for_bytes(kiln_cpu_job *job) {
    enum { MOST_EXACT_PRODUCTS = (1 << 24) / (UINT8_MAX * -INT8_MIN) };
    depthwise *d = job->state;
    const kiln_cpu_window *w = &d->window;
    const int64_t channels = kiln_cpu_whole_panels(w->in_channels), line = w->x.in * channels;
    d->widened_lines = kiln_min(kiln_max(WIDENED_BUDGET / (line * w->y.stride), 4), w->y.out);
    d->widened = kiln_cpu_reserve_private(
        job, kiln_cpu_most_cells_under(&w->y, d->widened_lines) * line, sizeof(float));
    d->sums = kiln_cpu_reserve_private(job, w->x.out * channels, sizeof(float));
    return w->y.kernel * w->x.kernel * d->group <= MOST_EXACT_PRODUCTS;
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_conv_attrs *attrs = job->attrs;
    depthwise *d = job->state;
    d->window = kiln_cpu_window_of(job);
    const kiln_cpu_window *w = &d->window;
    const int64_t group = w->in_channels / attrs->groups;
    if (w->in_channels != w->out_channels || !kiln_cpu_is_planar(w) || group == KILN_PANEL ||
        job->machine->kernels->lanes % group) {
        return false;
    }
    d->group = (int)group;
    const kiln_cpu_job *producer = kiln_cpu_producer(job->step->inputs[0]);
    const int64_t threads = job->machine->threads;
    const int64_t wanted = producer && producer->splits_channels
                               ? threads
                               : kiln_ceil_div(2 * threads, w->batch * w->y.out);
    d->channel_parts = kiln_min(wanted, kiln_ceil_div(w->out_channels, KILN_PANEL));
    return (!kiln_is_byte(job->inputs[0].dtype) || prepare_for_bytes(job)) &&
           kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &d->epilogue) &&
           kiln_cpu_stage_floats(job, 1, KILN_PACKING_PANEL16);
}

/* Some channels of some output lines, on one thread. */
typedef struct part {
    const kiln_cpu_job *job;
    kiln_cpu_band band;
    kiln_range channels;
    int thread;
} part;

/* `x` and `y` are at the part's first channel; `y` is also at this line. */
static void filter_line(const part *p, const kiln_cpu_window *w, const float *x, int64_t index,
                        float *y, int64_t y_pitch, const kiln_finish *finish) {
    const depthwise *d = p->job->state;
    const int64_t line_weights = w->x.kernel * d->group * KILN_PANEL;
    const int64_t panel_stride = w->y.kernel * line_weights;
    kiln_window_line line;
    const int64_t first_tap = kiln_cpu_describe_line(w, KILN_F32, x, index, &line);
    line.y = y;
    line.y_pitch = y_pitch;
    line.channels = p->channels.end - p->channels.first;
    const float *weights = p->job->inputs[1].data;
    weights += p->channels.first / KILN_PANEL * panel_stride + first_tap * line_weights;
    p->job->machine->kernels->depthwise(&line, weights, panel_stride, d->group, finish);
}

static void filter_floats(const part *p, const kiln_cpu_target *target) {
    const kiln_cpu_window *w = &((const depthwise *)p->job->state)->window;
    const int64_t first = p->channels.first;
    for (int64_t index = p->band.first; index < p->band.end; index++) {
        const int64_t row = index * w->x.out;
        const kiln_finish finish = kiln_cpu_finish_at(target, row, first);
        filter_line(p, w, (const float *)p->band.x + first, index,
                    target->sums + row * target->pitch + first, target->pitch, &finish);
        kiln_cpu_complete(target, (kiln_range){row, row + w->x.out}, p->channels);
    }
}

/* `lines` are the input's, counted over all images. Returns where line 0 would be. */
static const float *widen_lines(const part *p, kiln_range lines, int64_t pitch) {
    const depthwise *d = p->job->state;
    const kiln_cpu_window *w = &d->window;
    const int64_t first = lines.first * w->x.in, pixels = lines.end * w->x.in - first;
    const int64_t channels = p->channels.end - p->channels.first;
    const int64_t run = pitch == channels && w->x_pitch == channels ? pixels : 1;
    const uint8_t *from = (const uint8_t *)p->band.x + first * w->x_pitch + p->channels.first;
    float *to = kiln_cpu_private(p->job, p->thread, d->widened);
    for (int64_t i = 0; i < pixels; i += run) {
        p->job->machine->kernels->widen(p->job->inputs[0].dtype, from + i * w->x_pitch,
                                        to + i * pitch, run * channels);
    }
    return to - first * pitch;
}

static void rescale_line(const part *p, const kiln_cpu_target *target, int64_t index,
                         const float *sums, int64_t pitch) {
    const int64_t width = ((const depthwise *)p->job->state)->window.x.out;
    for (int64_t pixel = 0; pixel < width; pixel += KILN_CPU_MOST_ROWS) {
        const int64_t row = index * width + pixel,
                      rows = kiln_min(width - pixel, KILN_CPU_MOST_ROWS);
        for (int64_t c = p->channels.first; c < p->channels.end; c += KILN_STRIP) {
            const kiln_rescaling rescaling = kiln_cpu_rescaling_at(target, row, c);
            const kiln_sums block = {sums + pixel * pitch + c - p->channels.first, KILN_F32, pitch,
                                     .rows = rows,
                                     .columns = kiln_min(p->channels.end - c, KILN_STRIP)};
            target->kernels->rescale(&rescaling, &block);
            kiln_cpu_complete(target, (kiln_range){row, row + rows},
                              (kiln_range){c, c + block.columns});
        }
    }
}

static void filter_bytes(const part *p, const kiln_cpu_target *target) {
    const depthwise *d = p->job->state;
    const kiln_finish bare = kiln_cpu_plain_target(NULL, 0).finish;
    float *sums = kiln_cpu_private(p->job, p->thread, d->sums);
    kiln_cpu_window w = d->window;
    w.x_pitch = kiln_cpu_whole_panels(p->channels.end - p->channels.first);
    for (int64_t index = p->band.first; index < p->band.end;) {
        const int64_t image = index / w.y.out, first = index % w.y.out;
        const int64_t count =
            kiln_min(kiln_min(d->widened_lines, w.y.out - first), p->band.end - index);
        const kiln_range under = kiln_cpu_cells_under(&w.y, (kiln_range){first, first + count});
        const float *x = widen_lines(
            p, (kiln_range){image * w.y.in + under.first, image * w.y.in + under.end}, w.x_pitch);
        for (const int64_t end = index + count; index < end; index++) {
            filter_line(p, &w, x, index, sums, w.x_pitch, &bare);
            rescale_line(p, target, index, sums, w.x_pitch);
        }
    }
}

static void filter(const part *p) {
    const depthwise *d = p->job->state;
    const kiln_cpu_target target = kiln_cpu_bind_target(p->job, &d->epilogue, p->band.y, p->thread);
    (d->widened_lines ? filter_bytes : filter_floats)(p, &target);
}

static void run_band(const kiln_cpu_job *job, const kiln_cpu_band *band, int thread) {
    filter(&(part){job, *band, {0, ((const depthwise *)job->state)->window.out_channels}, thread});
}

static void run_units(const void *argument, kiln_range units, int thread) {
    const kiln_cpu_job *job = argument;
    const depthwise *d = job->state;
    const int64_t lines = d->window.batch * d->window.y.out;
    for (int64_t unit = units.first, count; unit < units.end; unit += count) {
        const int64_t first = unit % lines;
        count = kiln_min(units.end - unit, lines - first);
        filter(&(part){
            job,
            {job->inputs[0].data, job->outputs[0].data, first, first + count},
            kiln_cpu_share(d->window.out_channels, KILN_PANEL, d->channel_parts, unit / lines),
            thread});
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const depthwise *d = job->state;
    const kiln_cpu_window *w = &d->window;
    const int64_t vectors = kiln_shape_count(&job->outputs[0].shape) / KILN_PANEL;
    kiln_cpu_spread(job, run_units, job, w->batch * w->y.out * d->channel_parts,
                    vectors * (w->y.kernel * w->x.kernel * d->group + 6));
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
