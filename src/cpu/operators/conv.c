/* Any convolution, as a product whose rows point at the pixels under each tap. */
#include <string.h>

#include "cpu/operators/operators.h"
#include "cpu/product.h"
#include "cpu/window.h"

/* With fewer channels than this, a segment is all the taps along x: one alone is too short. */
enum { FEW_CHANNELS = 32, BAND_ROWS = 96 };

typedef struct conv {
    kiln_cpu_window window;
    int64_t group_inputs, group_outputs;
    bool is_pointwise; /* Output pixel i reads input pixel i alone. */
    int64_t run_taps;  /* Taps along x in one segment. */
    int64_t segments, depth;
    kiln_cpu_partition partition;
    size_t table, zeroes, edges, buffer;
    kiln_cpu_epilogue epilogue;
} conv;

static bool is_identity(const kiln_cpu_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->front == 0 && axis->in == axis->out;
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_conv_attrs *attrs = job->attrs;
    conv *c = job->state;
    if (!kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &c->epilogue)) return false;
    c->window = kiln_cpu_window_of(job);
    const kiln_cpu_window *w = &c->window;
    c->group_inputs = w->in_channels / attrs->groups;
    c->group_outputs = w->out_channels / attrs->groups;
    c->is_pointwise = is_identity(&w->z) && is_identity(&w->y) && is_identity(&w->x);
    bool taps_adjoin = w->x.dilation == 1 && w->x_pitch == c->group_inputs;
    c->run_taps = taps_adjoin && c->group_inputs < FEW_CHANNELS ? w->x.kernel : 1;
    c->segments = w->z.kernel * w->y.kernel * (w->x.kernel / c->run_taps);
    c->depth = c->run_taps * c->group_inputs;

    const int64_t pixels = w->batch * w->z.out * w->y.out * w->x.out;
    c->partition = kiln_cpu_partition_product(job, attrs->groups, pixels, c->segments * c->depth,
                                              c->group_outputs);
    const int64_t entries =
        kiln_max(c->partition.most_rows, kiln_min(pixels, BAND_ROWS)) * c->segments;
    c->table = kiln_cpu_reserve_private(job, entries, sizeof(float *));
    c->zeroes = kiln_cpu_reserve_private(job, c->is_pointwise ? 0 : c->depth, sizeof(float));
    bool has_edges = c->run_taps > 1 && (w->x.front || w->x.back);
    c->edges = kiln_cpu_reserve_private(job, has_edges ? entries * c->depth : 0, sizeof(float));
    c->buffer = kiln_cpu_reserve_buffer(job, c->segments * c->depth, c->group_outputs);
    return true;
}

/* Fills the table of segments. */
typedef struct pointer_writer {
    const conv *c;
    const float *x, *zeroes;
    float *edges; /* Room for copies of the segments that are partly padding. */
} pointer_writer;

/* For a segment that starts at input cell `start` of `line` and does not lie wholly on it. */
static const float *padded_segment(pointer_writer *writer, const float *line, int64_t start) {
    const conv *c = writer->c;
    const int64_t first = kiln_max(start, 0), end = kiln_min(start + c->run_taps, c->window.x.in);
    if (first >= end) return writer->zeroes;
    float *copy = writer->edges;
    writer->edges += c->depth;
    memset(copy, 0, (size_t)c->depth * sizeof(float));
    memcpy(copy + (first - start) * c->group_inputs, line + first * c->group_inputs,
           (size_t)((end - first) * c->group_inputs) * sizeof(float));
    return copy;
}

/* One segment for some `pixels` of an output line. `line` is the input's, NULL if it is padding. */
static void point_at_line(pointer_writer *writer, const float *line, int64_t tap, kiln_range pixels,
                          const float **out) {
    const kiln_cpu_window *w = &writer->c->window;
    const int64_t last_start = w->x.in - writer->c->run_taps, stride = w->x.stride,
                  pitch = w->x_pitch;
    int64_t start = kiln_cpu_cell(&w->x, pixels.first, tap);
    for (int64_t i = 0; i < pixels.end - pixels.first; i++, start += stride) {
        if (!line) {
            out[i] = writer->zeroes;
        } else if (start >= 0 && start <= last_start) {
            out[i] = line + start * pitch;
        } else {
            out[i] = padded_segment(writer, line, start);
        }
    }
}

static void point_at_windows(pointer_writer *writer, int64_t line, kiln_range pixels,
                             const float **out, int64_t table_stride) {
    const kiln_cpu_window *w = &writer->c->window;
    const int64_t row = line % w->y.out, plane = line / w->y.out % w->z.out;
    const int64_t image = line / w->y.out / w->z.out;
    for (int64_t kz = 0; kz < w->z.kernel; kz++) {
        for (int64_t ky = 0; ky < w->y.kernel; ky++) {
            int64_t z = kiln_cpu_cell(&w->z, plane, kz), y = kiln_cpu_cell(&w->y, row, ky);
            const float *source = NULL;
            if (z >= 0 && z < w->z.in && y >= 0 && y < w->y.in) {
                source = writer->x + ((image * w->z.in + z) * w->y.in + y) * w->x.in * w->x_pitch;
            }
            for (int64_t kx = 0; kx < w->x.kernel; kx += writer->c->run_taps, out += table_stride) {
                point_at_line(writer, source, kx, pixels, out);
            }
        }
    }
}

static const float *const *point_at_rows(const kiln_cpu_job *job, const float *x, kiln_range rows,
                                         int thread) {
    const conv *c = job->state;
    const float **table = kiln_cpu_private(job, thread, c->table);
    if (c->is_pointwise) {
        const int64_t pitch = c->window.x_pitch;
        for (int64_t r = rows.first; r < rows.end; r++) table[r - rows.first] = x + r * pitch;
        return table;
    }
    float *zeroes = kiln_cpu_private(job, thread, c->zeroes);
    memset(zeroes, 0, (size_t)c->depth * sizeof(float));
    pointer_writer writer = {c, x, zeroes, kiln_cpu_private(job, thread, c->edges)};
    const int64_t width = c->window.x.out;
    for (int64_t r = rows.first; r < rows.end;) {
        kiln_range pixels = {r % width, kiln_min(width, r % width + rows.end - r)};
        point_at_windows(&writer, r / width, pixels, table + (r - rows.first),
                         rows.end - rows.first);
        r += pixels.end - pixels.first;
    }
    return table;
}

static void compute_part(const kiln_cpu_job *job, const float *x, const kiln_cpu_target *target,
                         kiln_cpu_part part, int thread) {
    const conv *c = job->state;
    const int64_t first = part.product * c->group_outputs;
    kiln_cpu_multiply(&(kiln_cpu_product){
        .kernels = job->machine->kernels,
        .a = point_at_rows(job, x + part.product * c->group_inputs, part.rows, thread),
        .segments = c->segments,
        .depth = c->depth,
        .b = kiln_cpu_weight_matrix(job, 1),
        .rows = part.rows,
        .columns = {first + part.columns.first, first + part.columns.end},
        .target = target,
        .buffer = kiln_cpu_private(job, thread, c->buffer)});
}

static void run_task(const void *argument, int64_t task, int thread) {
    const kiln_cpu_job *job = argument;
    const conv *c = job->state;
    const kiln_cpu_target target = kiln_cpu_bind_target(job, &c->epilogue, job->outputs[0].data);
    compute_part(job, job->inputs[0].data, &target, kiln_cpu_part_of(&c->partition, task), thread);
}

static kiln_error *run(const kiln_cpu_job *job) {
    const conv *c = job->state;
    kiln_team_run(job->machine->team, run_task, job, kiln_cpu_part_count(&c->partition));
    return NULL;
}

static void run_band(const kiln_cpu_job *job, const kiln_cpu_band *band, int thread) {
    const conv *c = job->state;
    const kiln_cpu_target target = kiln_cpu_bind_target(job, &c->epilogue, band->y);
    const int64_t first = band->first * c->window.x.out,
                  count = band->end * c->window.x.out - first;
    const int64_t parts = kiln_ceil_div(count, BAND_ROWS);
    for (int64_t i = 0; i < parts; i++) {
        kiln_range rows = kiln_cpu_share(count, KILN_CPU_ROW_GRANULE, parts, i);
        kiln_cpu_part part = {0, {first + rows.first, first + rows.end}, {0, c->group_outputs}};
        for (; part.product < c->partition.count; part.product++) {
            compute_part(job, band->x, &target, part, thread);
        }
    }
}

const kiln_cpu_operator kiln_cpu_conv = {.name = "conv",
                                         .state_size = sizeof(conv),
                                         .prepare = prepare,
                                         .run = run,
                                         .run_band = run_band,
                                         .takes_pitch = true,
                                         .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
