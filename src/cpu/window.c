#include "cpu/window.h"

static kiln_cpu_axis axis_of(const kiln_cpu_job *job, int axis) {
    if (axis < 0) return (kiln_cpu_axis){1, 1, 1, 1, 1, 0, 0};
    const int op = job->step->node->op->id;
    const kiln_pool_attrs *pool = job->attrs;
    const kiln_conv_attrs *conv = job->attrs;
    const kiln_window *window = op == KILN_OP_POOL ? &pool->window : &conv->window;
    kiln_cpu_axis out = {.in = job->inputs[0].shape.dims[axis + 1],
                         .out = job->outputs[0].shape.dims[axis + 1],
                         .kernel = op == KILN_OP_POOL ? pool->kernel.at[axis]
                                                      : job->inputs[1].shape.dims[axis + 1],
                         .stride = window->strides.at[axis],
                         .dilation = window->dilations.at[axis]};
    if (op == KILN_OP_CONV_TRANSPOSE) {
        out.front = kiln_conv_transpose_front(window, axis, out.kernel);
    } else {
        kiln_window_pads(window, axis, out.in, out.kernel, &out.front, &out.back);
    }
    return out;
}

kiln_cpu_window kiln_cpu_window_of(const kiln_cpu_job *job) {
    const kiln_shape *x = &job->inputs[0].shape;
    const int last = x->rank - 3;
    return (kiln_cpu_window){.z = axis_of(job, last - 2),
                             .y = axis_of(job, last - 1),
                             .x = axis_of(job, last),
                             .batch = x->dims[0],
                             .in_channels = kiln_cpu_last_size(x),
                             .out_channels = kiln_cpu_last_size(&job->outputs[0].shape),
                             .x_pitch = kiln_cpu_pitch(job->step->inputs[0])};
}

kiln_range kiln_cpu_taps_within(const kiln_cpu_axis *axis, int64_t out, int64_t low, int64_t high) {
    const int64_t start = kiln_cpu_cell(axis, out, 0);
    int64_t first = start >= low ? 0 : kiln_ceil_div(low - start, axis->dilation);
    int64_t end =
        start >= high ? 0 : kiln_min(kiln_ceil_div(high - start, axis->dilation), axis->kernel);
    return first < end ? (kiln_range){first, end} : (kiln_range){0, 0};
}

kiln_range kiln_cpu_cells_under(const kiln_cpu_axis *axis, kiln_range out) {
    const int64_t first = kiln_min(kiln_max(kiln_cpu_cell(axis, out.first, 0), 0), axis->in);
    const int64_t end = kiln_min(kiln_cpu_cell(axis, out.end - 1, axis->kernel - 1) + 1, axis->in);
    return (kiln_range){first, kiln_max(first, end)};
}

int64_t kiln_cpu_most_cells_under(const kiln_cpu_axis *axis, int64_t count) {
    return kiln_min((count - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1, axis->in);
}

int64_t kiln_cpu_describe_line(const kiln_cpu_window *window, kiln_dtype dtype, const void *x,
                               int64_t line, kiln_window_line *out) {
    const kiln_cpu_axis *y = &window->y, *z = &window->z;
    const int64_t sheet = line / y->out, row = line % y->out;
    const int64_t line_pitch = window->x.in * window->x_pitch;
    kiln_range taps = kiln_cpu_taps_within(y, row, 0, y->in), planes = {0, 1};
    int64_t first_plane = sheet;
    if (!kiln_cpu_is_planar(window)) {
        planes = kiln_cpu_taps_within(z, sheet % z->out, 0, z->in);
        if (!planes.end) taps = planes;
        first_plane = sheet / z->out * z->in +
                      (planes.end ? kiln_cpu_cell(z, sheet % z->out, planes.first) : 0);
    }
    const int64_t first = first_plane * y->in + (taps.end ? kiln_cpu_cell(y, row, taps.first) : 0);
    *out = (kiln_window_line){.x = kiln_cpu_element(dtype, x, first * line_pitch),
                              .lines = taps.end - taps.first,
                              .line_pitch = line_pitch * y->dilation,
                              .planes = kiln_max(planes.end - planes.first, 1),
                              .plane_pitch = line_pitch * y->in * z->dilation,
                              .x_pitch = window->x_pitch,
                              .x_width = window->x.in,
                              .kernel = window->x.kernel,
                              .stride = window->x.stride,
                              .dilation = window->x.dilation,
                              .front = window->x.front,
                              .y_width = window->x.out,
                              .channels = window->out_channels};
    return planes.first * y->kernel + taps.first;
}
