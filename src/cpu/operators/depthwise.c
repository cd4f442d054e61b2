/* Convolutions whose groups are so narrow that several fit one vector. */
#include "cpu/epilogue.h"
#include "cpu/matrix.h"
#include "cpu/operators/operators.h"
#include "cpu/window.h"

typedef struct depthwise {
    kiln_cpu_window window;
    int group;
    int64_t channel_parts; /* More than 1 only if there are too few lines to go round. */
    kiln_cpu_epilogue epilogue;
} depthwise;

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
    const int64_t wanted = kiln_ceil_div(2 * (int64_t)job->machine->threads, w->batch * w->y.out);
    d->channel_parts = kiln_min(wanted, kiln_ceil_div(w->out_channels, KILN_PANEL));
    return kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &d->epilogue) &&
           kiln_cpu_stage_floats(job, 1, KILN_PACKING_PANEL16);
}

static void filter_line(const kiln_cpu_job *job, const float *x, const kiln_cpu_target *target,
                        int64_t index, kiln_range channels) {
    const depthwise *d = job->state;
    const kiln_cpu_window *w = &d->window;
    const int64_t row = index * w->x.out, line_weights = w->x.kernel * d->group * KILN_PANEL;
    const int64_t panel_stride = w->y.kernel * line_weights;
    kiln_window_line line;
    const int64_t first_tap = kiln_cpu_describe_line(w, x + channels.first, index, &line);
    line.y = target->sums + row * target->pitch + channels.first;
    line.y_pitch = target->pitch;
    line.channels = channels.end - channels.first;
    const float *weights = job->inputs[1].data;
    weights += channels.first / KILN_PANEL * panel_stride + first_tap * line_weights;
    const kiln_finish finish = kiln_cpu_finish_at(target, row, channels.first);
    job->machine->kernels->depthwise(&line, weights, panel_stride, d->group, &finish);
    kiln_cpu_complete(target, (kiln_range){row, row + w->x.out}, channels);
}

static void run_band(const kiln_cpu_job *job, const kiln_cpu_band *band, int thread) {
    (void)thread;
    const depthwise *d = job->state;
    const kiln_cpu_target target = kiln_cpu_bind_target(job, &d->epilogue, band->y);
    for (int64_t line = band->first; line < band->end; line++) {
        filter_line(job, band->x, &target, line, (kiln_range){0, d->window.out_channels});
    }
}

static void run_units(const void *argument, kiln_range units, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const depthwise *d = job->state;
    const kiln_cpu_target target = kiln_cpu_bind_target(job, &d->epilogue, job->outputs[0].data);
    const int64_t lines = d->window.batch * d->window.y.out;
    for (int64_t unit = units.first; unit < units.end; unit++) {
        filter_line(
            job, job->inputs[0].data, &target, unit % lines,
            kiln_cpu_share(d->window.out_channels, KILN_PANEL, d->channel_parts, unit / lines));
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
