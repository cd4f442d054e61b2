/* Resize to float32. Rows are blended down, along all changed axes but the last, then across. */
#include <string.h>

#include "cpu/operators/operators.h"
#include "ops/taps.h"
#include "ops/walk.h"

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
    int first_axis, across;
    int which[KILN_MAX_RANK]; /* Each axis among the attributes'; -1 if it is left as it is. */
    tap_table tables[2];      /* Down and across. */
    size_t line;
} resize;

static bool changes_nothing(const kiln_cpu_job *job, int which) {
    if (job->inputs[0].dtype == KILN_U8) return false;
    const kiln_resize_axis axis = kiln_resize_axis_of(&job->call, which);
    return axis.input_size == axis.output_size && axis.scale == 1 &&
           axis.attrs->coordinates != KILN_COORDINATES_TF_HALF_PIXEL_FOR_NN;
}

/* It has no attributes if it is left as it is. */
static kiln_resize_axis axis_of(const kiln_cpu_job *job, int axis) {
    const int which = ((const resize *)job->state)->which[axis];
    const int64_t size = job->inputs[0].shape.dims[axis];
    return which < 0 ? (kiln_resize_axis){NULL, size, size, .tap_count = 1}
                     : kiln_resize_axis_of(&job->call, which);
}

/* For the axes from `first` up to `end`, as one. False if it would be too large. */
static bool size_table(const kiln_cpu_job *job, int first, int end, tap_table *out) {
    *out = (tap_table){kiln_shape_product(&job->inputs[0].shape, first, end),
                       kiln_shape_product(&job->outputs[0].shape, first, end), 1};
    for (int axis = first; axis < end; axis++) {
        out->most *= axis_of(job, axis).tap_count;
        if (out->most > MOST_TAPS) return false;
    }
    return out->out * out->most <= MOST_ENTRIES;
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_resize_attrs *attrs = job->attrs;
    const kiln_shape *x = &job->inputs[0].shape;
    resize *r = job->state;
    if (job->outputs[0].dtype != KILN_F32 ||
        attrs->coordinates == KILN_COORDINATES_TF_CROP_AND_RESIZE)
        return false;
    r->first_axis = x->rank;
    r->across = -1;
    for (int axis = 0; axis < x->rank; axis++) r->which[axis] = -1;
    for (int i = 0; i < attrs->axes.count; i++) {
        if (changes_nothing(job, i)) continue;
        r->which[attrs->axes.at[i]] = i;
        r->first_axis = (int)kiln_min(r->first_axis, attrs->axes.at[i]);
        r->across = (int)kiln_max(r->across, attrs->axes.at[i]);
    }
    if (r->across < 0 || !size_table(job, r->first_axis, r->across, &r->tables[0]) ||
        !size_table(job, r->across, r->across + 1, &r->tables[1]))
        return false;
    r->outer = kiln_shape_product(x, 0, r->first_axis);
    r->inner = kiln_shape_product(x, r->across + 1, x->rank);
    r->line =
        kiln_cpu_reserve_private(job, x->dims[r->across] * r->inner + PIXEL_LANES, sizeof(float));
    return true;
}

/* Replaces the `count` taps along the earlier axes by their products with a cell's along `axis`. */
static int64_t extend_taps(const kiln_resize_axis *axis, int64_t cell, kiln_tap *taps,
                           int64_t count) {
    kiln_tap own[MOST_TAPS] = {{cell, 1}}, earlier[MOST_TAPS];
    if (axis->attrs) kiln_resize_taps(axis, cell, own);
    memcpy(earlier, taps, (size_t)count * sizeof *taps);
    int64_t made = 0;
    for (int64_t e = 0; e < count; e++) {
        for (int64_t i = 0; i < axis->tap_count; i++) {
            if (own[i].weight != 0)
                taps[made++] = (kiln_tap){earlier[e].index * axis->input_size + own[i].index,
                                          earlier[e].weight * own[i].weight};
        }
    }
    return made;
}

static kiln_error *fill_table(const kiln_cpu_job *job, int first, int end, kiln_arena *memory,
                              tap_table *table) {
    const size_t entries = (size_t)(table->out * table->most);
    table->counts = KILN_NEW(memory, int64_t, (size_t)table->out);
    table->cells = KILN_NEW(memory, int64_t, entries);
    table->weights = KILN_NEW(memory, float, entries);
    if (!table->counts || !table->cells || !table->weights) return kiln_out_of_memory();
    kiln_resize_axis axes[KILN_MAX_RANK];
    for (int axis = first; axis < end; axis++) axes[axis] = axis_of(job, axis);
    int64_t place[KILN_MAX_RANK] = {0};
    for (int64_t cell = 0; cell < table->out; cell++) {
        kiln_tap taps[MOST_TAPS];
        taps[0] = (kiln_tap){0, 1};
        int64_t count = 1;
        for (int axis = first; axis < end; axis++)
            count = extend_taps(&axes[axis], place[axis], taps, count);
        table->counts[cell] = count;
        for (int64_t i = 0; i < count; i++) {
            table->cells[cell * table->most + i] = taps[i].index;
            table->weights[cell * table->most + i] = (float)taps[i].weight;
        }
        kiln_next_index(place + first, job->outputs[0].shape.dims + first, end - first);
    }
    return NULL;
}

static kiln_error *fill_tables(kiln_cpu_job *job, kiln_arena *memory) {
    resize *r = job->state;
    KILN_TRY(fill_table(job, r->first_axis, r->across, memory, &r->tables[0]));
    return fill_table(job, r->across, r->across + 1, memory, &r->tables[1]);
}

static bool is_copy(const tap_table *table, int64_t cell) {
    return table->counts[cell] == 1 && table->weights[cell * table->most] == 1;
}

/* Computes one output cell from input cells of `size` floats each. */
static void blend_cell(const kiln_cpu_kernels *kernels, const tap_table *table, int64_t cell,
                       const float *x, float *y, int64_t size) {
    const int64_t *cells = table->cells + cell * table->most, count = table->counts[cell];
    const float *weights = table->weights + cell * table->most, *sources[MOST_TAPS];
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

/* For cells of one element each, as in a channels-first image. */
static void blend_elements(const tap_table *table, const float *line, float *restrict y) {
    const int64_t *cells = table->cells, most = table->most;
    const float *weights = table->weights;
    for (int64_t cell = 0; cell < table->out; cell++, cells += most, weights += most) {
        const int64_t count = table->counts[cell];
        float sum = count ? weights[0] * line[cells[0]] : 0;
        if (count > 1) sum += weights[1] * line[cells[1]];
        for (int64_t i = 2; i < count; i++) sum += weights[i] * line[cells[i]];
        y[cell] = sum;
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
    if (r->inner == 1) blend_elements(across, line, y);
    for (int64_t cell = 0; r->inner > 1 && cell < across->out; cell++) {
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
    const int64_t size = across->out * r->inner;
    const float *last = NULL;
    for (int64_t index = lines.first; index < lines.end; index++) {
        const float *line = blend_down(job, index / down->out * down->in * line_size,
                                       index % down->out, line_size, blended);
        float *y = (float *)job->outputs[0].data + index * size;
        if (line == last && line != blended) {
            memcpy(y, y - size, (size_t)size * sizeof *y);
        } else {
            blend_across(job, line, y);
        }
        last = line;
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
