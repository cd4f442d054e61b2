/* Convolutions whose narrow groups do not line up with a vector's lanes, as with a depth
 * multiplier. Each pixel is first spread over as many pixels as a group has inputs, with a copy of
 * the input for every output channel. What is left is a depthwise convolution of a wider window. */
#include "cpu/operators/depthwise.h"
#include "cpu/operators/operators.h"

/* Wider groups are faster as products. */
enum { WIDEST_GROUP = 8 };

typedef struct uneven_groups {
    kiln_cpu_filter filter;
    int64_t groups, inputs, outputs; /* The last two are a group's. */
    size_t spread;
} uneven_groups;

static int64_t pixel_count(const kiln_cpu_job *job) {
    const kiln_shape *x = &job->inputs[0].shape;
    return kiln_shape_product(x, 0, x->rank - 1);
}

static bool prepare(kiln_cpu_job *job) {
    uneven_groups *u = job->state;
    kiln_cpu_window w = kiln_cpu_window_of(job);
    u->groups = ((const kiln_conv_attrs *)job->attrs)->groups;
    u->inputs = w.in_channels / u->groups;
    u->outputs = w.out_channels / u->groups;
    if (job->inputs[0].dtype != KILN_F32 || u->groups == 1 || u->inputs > WIDEST_GROUP ||
        u->outputs > WIDEST_GROUP || (u->inputs > 1 && w.x.dilation > 1))
        return false;
    w.x_pitch = w.in_channels = w.out_channels;
    w.x.in *= u->inputs;
    w.x.kernel *= u->inputs;
    w.x.stride *= u->inputs;
    w.x.front *= u->inputs;
    u->spread =
        kiln_cpu_reserve_shared(job, pixel_count(job) * u->inputs * w.out_channels, sizeof(float));
    return kiln_cpu_prepare_filter(job, &w, 1) &&
           kiln_cpu_scratch_size(job) <= job->machine->workspace;
}

static void spread_pixels(const void *argument, kiln_range pixels, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const uneven_groups *u = job->state;
    const int64_t groups = u->groups, inputs = u->inputs, outputs = u->outputs,
                  pitch = kiln_cpu_pitch(job->step->inputs[0]);
    for (int64_t cell = pixels.first * inputs; cell < pixels.end * inputs; cell++) {
        const float *x = (const float *)job->inputs[0].data + cell / inputs * pitch + cell % inputs;
        float *to = (float *)(job->shared + u->spread) + cell * groups * outputs;
        for (int64_t copy = 0; copy < outputs; copy++) {
            for (int64_t g = 0; g < groups; g++) to[g * outputs + copy] = x[g * inputs];
        }
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const uneven_groups *u = job->state;
    kiln_cpu_spread(job, spread_pixels, job, pixel_count(job),
                    kiln_shape_count(&job->inputs[0].shape) * u->outputs);
    kiln_cpu_run_filter(job, job->shared + u->spread);
    return NULL;
}

const kiln_cpu_operator kiln_cpu_uneven_groups = {.name = "uneven_groups",
                                                  .state_size = sizeof(uneven_groups),
                                                  .prepare = prepare,
                                                  .run = run,
                                                  .takes_pitch = true,
                                                  .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
