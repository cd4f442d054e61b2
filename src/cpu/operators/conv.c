/* Any convolution, as a product whose rows point at the pixels under each tap. */
#include "cpu/operators/conv.h"

#include <string.h>

#include "cpu/operators/operators.h"

/* With fewer channels than this, a segment is all the taps along x: one alone is too short. */
enum { FEW_CHANNELS = 32 };

typedef kiln_cpu_conv_state conv;

static bool is_identity(const kiln_cpu_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->front == 0 && axis->in == axis->out;
}

/* The share of an axis's taps that a product has to multiply, if a cell stands for so many rows.
 * Padding is left out only where it fills whole tiles. */
static double multiplied_share(const kiln_cpu_axis *axis, int64_t rows) {
    double padded = 0;
    for (int64_t tap = 0; tap < axis->kernel; tap++) {
        const int64_t before = -kiln_cpu_cell(axis, 0, tap),
                      beyond = kiln_cpu_cell(axis, axis->out - 1, tap) + 1 - axis->in;
        const int64_t cells = kiln_ceil_div(kiln_max(before, 0), axis->stride) +
                              kiln_ceil_div(kiln_max(beyond, 0), axis->stride);
        padded +=
            (double)kiln_max(kiln_min(cells, axis->out) * rows - (KILN_CPU_ROW_GRANULE - 1), 0);
    }
    return 1 - padded / ((double)axis->kernel * (double)axis->out * (double)rows);
}

static double padded_share(const conv *c) {
    const kiln_cpu_window *w = &c->window;
    return 1 - multiplied_share(&w->z, w->y.out * w->x.out) * multiplied_share(&w->y, w->x.out) *
                   (c->run_taps == 1 ? multiplied_share(&w->x, 1) : 1);
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_conv_attrs *attrs = job->attrs;
    conv *c = job->state;
    c->element_size = (int64_t)kiln_dtype_size(job->inputs[0].dtype);
    c->window = kiln_cpu_window_of(job);
    const kiln_cpu_window *w = &c->window;
    c->group_inputs = w->in_channels / attrs->groups;
    c->group_outputs = w->out_channels / attrs->groups;
    c->is_pointwise = is_identity(&w->z) && is_identity(&w->y) && is_identity(&w->x);
    bool taps_adjoin = w->x.dilation == 1 && w->x_pitch == c->group_inputs;
    c->run_taps = taps_adjoin && c->group_inputs < FEW_CHANNELS ? w->x.kernel : 1;
    const kiln_cpu_layer_sizes sizes = {.count = attrs->groups,
                                        .rows = w->batch * w->z.out * w->y.out * w->x.out,
                                        .segments =
                                            w->z.kernel * w->y.kernel * (w->x.kernel / c->run_taps),
                                        .depth = c->run_taps * c->group_inputs,
                                        .columns = c->group_outputs,
                                        .has_padding = !c->is_pointwise,
                                        .padded_share = padded_share(c)};
    if (!kiln_cpu_prepare_layer(job, &attrs->epilogue, sizes, &c->layer)) return false;
    const size_t segment_size = (size_t)(sizes.depth * c->element_size);
    const bool has_edges = c->run_taps > 1 && (w->x.front || w->x.back);
    c->edges = kiln_cpu_reserve_private(job, has_edges ? c->layer.most_rows * sizes.segments : 0,
                                        segment_size);
    return true;
}

/* Fills the table of segments. */
typedef struct pointer_writer {
    const conv *c;
    const char *x, *zeroes;
    char *edges; /* Room for copies of the segments that are partly padding. */
} pointer_writer;

/* For a segment that starts at input cell `start` of `line` and does not lie wholly on it. */
static const char *padded_segment(pointer_writer *writer, const char *line, int64_t start) {
    const conv *c = writer->c;
    const int64_t first = kiln_max(start, 0), end = kiln_min(start + c->run_taps, c->window.x.in);
    if (first >= end) return writer->zeroes;
    const int64_t pixel_size = c->group_inputs * c->element_size;
    char *copy = writer->edges;
    writer->edges += c->run_taps * pixel_size;
    memset(copy, 0, (size_t)(c->run_taps * pixel_size));
    memcpy(copy + (first - start) * pixel_size, line + first * pixel_size,
           (size_t)((end - first) * pixel_size));
    return copy;
}

/* One segment for some `pixels` of an output line. `line` is the input's, NULL if it is padding. */
static void point_at_line(pointer_writer *writer, const char *line, int64_t tap, kiln_range pixels,
                          const void **out) {
    const kiln_cpu_window *w = &writer->c->window;
    const int64_t last_start = w->x.in - writer->c->run_taps, stride = w->x.stride,
                  pitch = w->x_pitch * writer->c->element_size;
    int64_t start = kiln_cpu_cell(&w->x, pixels.first, tap);
    const void **end = out + (pixels.end - pixels.first);
    if (line) {
        for (; out < end && start < 0; start += stride)
            *out++ = padded_segment(writer, line, start);
        for (; out < end && start <= last_start; start += stride) *out++ = line + start * pitch;
        for (; out < end; start += stride) *out++ = padded_segment(writer, line, start);
    }
    while (out < end) *out++ = writer->zeroes;
}

static void point_at_windows(pointer_writer *writer, int64_t line, kiln_range pixels,
                             const void **out, int64_t table_stride) {
    const kiln_cpu_window *w = &writer->c->window;
    const int64_t row = line % w->y.out, plane = line / w->y.out % w->z.out;
    const int64_t image = line / w->y.out / w->z.out;
    for (int64_t kz = 0; kz < w->z.kernel; kz++) {
        for (int64_t ky = 0; ky < w->y.kernel; ky++) {
            int64_t z = kiln_cpu_cell(&w->z, plane, kz), y = kiln_cpu_cell(&w->y, row, ky);
            const char *source = NULL;
            if (z >= 0 && z < w->z.in && y >= 0 && y < w->y.in) {
                source = writer->x + ((image * w->z.in + z) * w->y.in + y) * w->x.in * w->x_pitch *
                                         writer->c->element_size;
            }
            for (int64_t kx = 0; kx < w->x.kernel; kx += writer->c->run_taps, out += table_stride) {
                point_at_line(writer, source, kx, pixels, out);
            }
        }
    }
}

static void point_at_rows(const kiln_cpu_job *job, const void *input, const kiln_cpu_part *part,
                          const void **table, int thread) {
    const conv *c = job->state;
    const kiln_range rows = part->rows;
    const char *x = (const char *)input + part->product * c->group_inputs * c->element_size;
    if (c->is_pointwise) {
        const int64_t pitch = c->window.x_pitch * c->element_size;
        for (int64_t r = rows.first; r < rows.end; r++) table[r - rows.first] = x + r * pitch;
        return;
    }
    char *zeroes = kiln_cpu_private(job, thread, c->layer.padding);
    memset(zeroes, 0, (size_t)(c->layer.depth * c->element_size));
    pointer_writer writer = {c, x, zeroes, kiln_cpu_private(job, thread, c->edges)};
    const int64_t width = c->window.x.out;
    for (int64_t r = rows.first; r < rows.end;) {
        kiln_range pixels = {r % width, kiln_min(width, r % width + rows.end - r)};
        point_at_windows(&writer, r / width, pixels, table + (r - rows.first),
                         rows.end - rows.first);
        r += pixels.end - pixels.first;
    }
}

static void place(const kiln_cpu_job *job, int64_t group, kiln_cpu_product *product) {
    const int64_t first = group * ((const conv *)job->state)->group_outputs;
    product->b = kiln_cpu_weight_matrix(job, 1);
    product->columns.first += first;
    product->columns.end += first;
}

static kiln_cpu_layer_run run_between(const kiln_cpu_job *job, const void *x, void *y) {
    return (kiln_cpu_layer_run){job,  &((const conv *)job->state)->layer, x, y, point_at_rows,
                                place};
}

double kiln_cpu_conv_cost(const kiln_cpu_job *job) {
    const kiln_cpu_layer_run whole = run_between(job, job->inputs[0].data, NULL);
    return kiln_cpu_layer_cost(&whole);
}

static kiln_error *run(const kiln_cpu_job *job) {
    const kiln_cpu_layer_run whole = run_between(job, job->inputs[0].data, job->outputs[0].data);
    kiln_cpu_run_layer(&whole);
    return NULL;
}

static void run_band(const kiln_cpu_job *job, const kiln_cpu_band *band, int thread) {
    const kiln_cpu_layer_run part = run_between(job, band->x, band->y);
    const int64_t width = ((const conv *)job->state)->window.x.out;
    kiln_cpu_run_layer_rows(&part, (kiln_range){band->first * width, band->end * width}, thread);
}

const kiln_cpu_operator kiln_cpu_conv = {.name = "conv",
                                         .state_size = sizeof(conv),
                                         .prepare = prepare,
                                         .run = run,
                                         .run_band = run_band,
                                         .takes_pitch = true,
                                         .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
