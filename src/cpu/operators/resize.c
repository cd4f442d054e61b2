/* Resize to float32 along one axis or two neighbouring ones: first down, then across. */
#include <string.h>

#include "cpu/operators/operators.h"
#include "ops/taps.h"

/* Tables are made before a run knows that its tensors fit, and count against no limit. */
enum { MOST_TAPS = 64, MOST_ENTRIES = 1 << 22, PIXEL_LANES = 4 };

typedef float pixel __attribute__((vector_size(PIXEL_LANES * sizeof(float))));

/* Each output cell's taps, without those of weight 0. */
typedef struct tap_table {
    int64_t in, out, most;
    int64_t *counts, *cells;
    float *weights;
} tap_table;

/* The input is [outer, down, across, inner]. */
typedef struct resize {
    int64_t outer, inner;
    int which[2]; /* Down and across, among the attributes' axes; -1 for an axis left as it is. */
    tap_table tables[2];
    size_t line;
} resize;

static bool changes_nothing(const kiln_cpu_job *job, int which) {
    if (job->inputs[0].dtype == KILN_U8) return false;
    const kiln_resize_axis axis = kiln_resize_axis_of(&job->call, which);
    return axis.input_size == axis.output_size && axis.scale == 1 &&
           axis.attrs->coordinates != KILN_COORDINATES_TF_HALF_PIXEL_FOR_NN;
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_resize_attrs *attrs = job->attrs;
    const kiln_shape *x = &job->inputs[0].shape;
    resize *r = job->state;
    if (job->outputs[0].dtype != KILN_F32 ||
        attrs->coordinates == KILN_COORDINATES_TF_CROP_AND_RESIZE)
        return false;
    int across = -1;
    for (int i = 0; i < attrs->axes.count; i++) {
        if (!changes_nothing(job, i)) across = (int)kiln_max(across, attrs->axes.at[i]);
    }
    r->which[0] = r->which[1] = -1;
    for (int i = 0; i < attrs->axes.count; i++) {
        if (changes_nothing(job, i)) continue;
        const kiln_resize_axis axis = kiln_resize_axis_of(&job->call, i);
        if (attrs->axes.at[i] < across - 1 || axis.tap_count > MOST_TAPS ||
            axis.output_size * axis.tap_count > MOST_ENTRIES)
            return false;
        r->which[attrs->axes.at[i] == across] = i;
    }
    if (across < 0) return false;
    r->outer = kiln_shape_product(x, 0, across - (r->which[0] >= 0));
    r->inner = kiln_shape_product(x, across + 1, x->rank);
    r->line =
        kiln_cpu_reserve_private(job, x->dims[across] * r->inner + PIXEL_LANES, sizeof(float));
    return true;
}

static kiln_error *fill_table(const kiln_cpu_job *job, int which, kiln_arena *memory,
                              tap_table *table) {
    kiln_resize_axis axis = {.input_size = 1, .output_size = 1, .tap_count = 1};
    if (which >= 0) axis = kiln_resize_axis_of(&job->call, which);
    const size_t cells = (size_t)axis.output_size, entries = cells * (size_t)axis.tap_count;
    *table = (tap_table){axis.input_size,
                         axis.output_size,
                         axis.tap_count,
                         KILN_NEW(memory, int64_t, cells),
                         KILN_NEW(memory, int64_t, entries),
                         KILN_NEW(memory, float, entries)};
    if (!table->counts || !table->cells || !table->weights) return kiln_out_of_memory();
    kiln_tap taps[MOST_TAPS] = {{0, 1}};
    for (int64_t cell = 0; cell < table->out; cell++) {
        if (which >= 0) kiln_resize_taps(&axis, cell, taps);
        for (int64_t i = 0; i < table->most; i++) {
            if (taps[i].weight == 0) continue;
            const int64_t entry = cell * table->most + table->counts[cell]++;
            table->cells[entry] = taps[i].index;
            table->weights[entry] = (float)taps[i].weight;
        }
    }
    return NULL;
}

static kiln_error *fill_tables(kiln_cpu_job *job, kiln_arena *memory) {
    resize *r = job->state;
    KILN_TRY(fill_table(job, r->which[0], memory, &r->tables[0]));
    return fill_table(job, r->which[1], memory, &r->tables[1]);
}

static bool is_copy(const tap_table *table, int64_t cell) {
    return table->counts[cell] == 1 && table->weights[cell * table->most] == 1;
}

/* Computes one output cell from input cells of `size` floats each. */
static void blend_cell(const kiln_cpu_kernels *kernels, const tap_table *table, int64_t cell,
                       const float *x, float *y, int64_t size) {
    const int64_t *cells = table->cells + cell * table->most, count = table->counts[cell];
    const float *weights = table->weights + cell * table->most, *sources[MOST_TAPS];
    if (size == 1) {
        float sum = 0;
        for (int64_t i = 0; i < count; i++) sum += weights[i] * x[cells[i]];
        *y = sum;
        return;
    }
    for (int64_t i = 0; i < count; i++) sources[i] = x + cells[i] * size;
    kernels->blend(sources, weights, count, y, size);
}

/* Output row `row` of the image that starts at element `first`, before it is resized across. */
static const float *blend_down(const kiln_cpu_job *job, int64_t first, int64_t row, int64_t size,
                               float *blended) {
    const tap_table *down = &((const resize *)job->state)->tables[0];
    const int64_t *cells = down->cells + row * down->most;
    if (job->inputs[0].dtype == KILN_U8) {
        const uint8_t *image = (const uint8_t *)job->inputs[0].data + first, *sources[MOST_TAPS];
        for (int64_t i = 0; i < down->counts[row]; i++) sources[i] = image + cells[i] * size;
        job->machine->kernels->blend_bytes(sources, down->weights + row * down->most,
                                           down->counts[row], blended, size);
        return blended;
    }
    const float *image = (const float *)job->inputs[0].data + first;
    if (is_copy(down, row)) return image + cells[0] * size;
    blend_cell(job->machine->kernels, down, row, image, blended, size);
    return blended;
}

/* A picture's few channels are one short vector. Its spare lanes read past the cell, and spill into
 * the next one, which is written later. */
static void blend_pixels(const tap_table *table, const float *line, float *y, int64_t channels,
                         float gain, float offset) {
    const float *end = y + table->out * channels;
    for (int64_t cell = 0; cell < table->out; cell++, y += channels) {
        pixel sum = {0}, source;
        for (int64_t i = cell * table->most; i < cell * table->most + table->counts[cell]; i++) {
            memcpy(&source, line + table->cells[i] * channels, sizeof source);
            sum += source * table->weights[i];
        }
        sum = sum * gain + offset;
        if (end - y >= PIXEL_LANES) {
            memcpy(y, &sum, sizeof sum);
        } else {
            for (int64_t c = 0; c < channels; c++) y[c] = sum[c];
        }
    }
}

static void blend_across(const kiln_cpu_job *job, const float *line, float *y) {
    const kiln_resize_attrs *attrs = job->attrs;
    const resize *r = job->state;
    const tap_table *across = &r->tables[1];
    if (job->inputs[0].dtype == KILN_U8 && r->inner <= PIXEL_LANES) {
        blend_pixels(across, line, y, r->inner, attrs->normalises ? attrs->gain : 1,
                     attrs->normalises ? attrs->offset : 0);
        return;
    }
    for (int64_t cell = 0; cell < across->out; cell++) {
        blend_cell(job->machine->kernels, across, cell, line, y + cell * r->inner, r->inner);
    }
    for (int64_t i = 0; attrs->normalises && i < across->out * r->inner; i++) {
        y[i] = y[i] * attrs->gain + attrs->offset;
    }
}

static void resize_lines(const void *argument, kiln_range lines, int thread) {
    const kiln_cpu_job *job = argument;
    const resize *r = job->state;
    const tap_table *down = &r->tables[0], *across = &r->tables[1];
    const int64_t line_size = across->in * r->inner;
    float *blended = kiln_cpu_private(job, thread, r->line);
    memset(blended + line_size, 0, sizeof(pixel));
    for (int64_t index = lines.first; index < lines.end; index++) {
        const float *line = blend_down(job, index / down->out * down->in * line_size,
                                       index % down->out, line_size, blended);
        blend_across(job, line, (float *)job->outputs[0].data + index * across->out * r->inner);
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const resize *r = job->state;
    const int64_t lines = r->outer * r->tables[0].out;
    kiln_cpu_spread(job, resize_lines, job, lines, lines * r->tables[1].out * (10 + r->inner / 4));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_resize = {.name = "resize",
                                           .state_size = sizeof(resize),
                                           .prepare = prepare,
                                           .settle = fill_tables,
                                           .run = run};
