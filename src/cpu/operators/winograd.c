#include "cpu/operators/winograd.h"

#include <string.h>

#include "cpu/operators/operators.h"

enum { TILE = KILN_WINOGRAD_TILE, SIDE = KILN_WINOGRAD_SIDE, POSITIONS = KILN_WINOGRAD_POSITIONS };
enum { TAPS = 9 }; /* On one plane. */

typedef kiln_cpu_winograd_state winograd;

/* A tile's first output pixel. */
typedef struct corner {
    int64_t plane, y, x; /* Planes are counted over all images. */
} corner;

static int64_t first_cell(const kiln_cpu_axis *axis, int64_t tile) {
    if (axis->dilation == 1) return tile * TILE;
    return tile / axis->dilation * TILE * axis->dilation + tile % axis->dilation;
}

static int cells_inside(const kiln_cpu_axis *axis, int64_t first) {
    int count = TILE;
    while (first + (count - 1) * axis->dilation >= axis->out) count--;
    return count;
}

static corner corner_of(const winograd *w, int64_t tile) {
    const int64_t row = tile / w->tile_columns;
    return (corner){row / w->tile_rows, first_cell(&w->window.y, row % w->tile_rows),
                    first_cell(&w->window.x, tile % w->tile_columns)};
}

/* A tile's inputs on the plane under one of its window's taps along z. */
static void point_at_pixels(const kiln_cpu_job *job, corner at, int64_t tap, const float *zeroes,
                            const float **out) {
    const kiln_cpu_window *window = &((const winograd *)job->state)->window;
    const float *data = job->inputs[0].data;
    const int64_t z = kiln_cpu_cell(&window->z, at.plane % window->z.out, tap);
    const bool has_plane = z >= 0 && z < window->z.in;
    const int64_t plane = at.plane / window->z.out * window->z.in + (has_plane ? z : 0);
    for (int row = 0; row < SIDE; row++) {
        const int64_t y = kiln_cpu_cell(&window->y, at.y, row);
        const bool has_line = has_plane && y >= 0 && y < window->y.in;
        const int64_t line = has_line ? (plane * window->y.in + y) * window->x.in : 0;
        const uint64_t limit = has_line ? (uint64_t)window->x.in : 0;
        for (int column = 0; column < SIDE; column++) {
            const int64_t x = at.x + column * window->x.dilation - window->x.front;
            *out++ = (uint64_t)x < limit ? data + (line + x) * window->x_pitch : zeroes;
        }
    }
}

/* The planes come in order, since each is written in whole vectors and spills into the next. */
static void transform_inputs(const kiln_cpu_job *job, kiln_range tiles, float *out, int thread) {
    const winograd *w = job->state;
    const int64_t channels = w->window.in_channels;
    const float *pixels[POSITIONS];
    float *zeroes = kiln_cpu_private(job, thread, w->zeroes);
    memset(zeroes, 0, (size_t)channels * sizeof(float));
    for (int64_t tile = tiles.first; tile < tiles.end; tile++, out += w->input_pitch) {
        const corner at = corner_of(w, tile);
        for (int64_t tap = 0; tap < w->window.z.kernel; tap++) {
            point_at_pixels(job, at, tap, zeroes, pixels);
            job->machine->kernels->winograd_input(pixels, channels, out + tap * channels,
                                                  w->input_stride);
        }
    }
}

/* Some of a group's input channels, on the plane under one tap along z. */
typedef struct slab {
    int64_t plane;
    kiln_range channels;
} slab;

static const char *stored_weights(const kiln_cpu_job *job, int64_t column, slab s) {
    const kiln_cpu_matrix matrix = kiln_cpu_weight_matrix(job, 1);
    const int64_t depth = s.plane * TAPS * ((const winograd *)job->state)->depth + s.channels.first;
    return kiln_cpu_element(matrix.dtype, matrix.data,
                            kiln_cpu_packed_index(&matrix, column, depth));
}

static void transform_weights(const kiln_cpu_job *job, int64_t column, slab s, int part,
                              float *out) {
    const winograd *w = job->state;
    job->machine->kernels->winograd_weights(
        job->inputs[1].dtype, stored_weights(job, column, s), w->depth * KILN_PANEL,
        s.channels.end - s.channels.first, part, out, w->weight_stride);
}

/* Runs the rest of the epilogue on tiles that lie side by side, or that interleave. */
static void complete_tiles(const winograd *w, const kiln_cpu_target *target, corner first,
                           int64_t count, kiln_range columns) {
    const kiln_cpu_axis *y = &w->window.y, *x = &w->window.x;
    const bool has_gaps = count < x->dilation;
    const int64_t length = has_gaps ? count : TILE * count;
    for (int row = 0, rows = cells_inside(y, first.y); row < rows; row++) {
        const int64_t line = (first.plane * y->out + first.y + row * y->dilation) * x->out;
        for (int run = 0; run < (has_gaps ? cells_inside(x, first.x) : 1); run++) {
            const int64_t start = first.x + run * x->dilation;
            kiln_cpu_complete(target,
                              (kiln_range){line + start, line + kiln_min(start + length, x->out)},
                              columns);
        }
    }
}

/* Turns sums into outputs. Neighbouring tiles have the rest of their epilogue run together. */
static void transform_sums(const kiln_cpu_job *job, const float *sums, kiln_range tiles,
                           kiln_range columns, int thread) {
    const winograd *w = job->state;
    const kiln_cpu_axis *y = &w->window.y, *x = &w->window.x;
    const kiln_cpu_target target =
        kiln_cpu_bind_target(job, &w->epilogue, job->outputs[0].data, thread);
    int64_t waiting = tiles.first;
    for (int64_t index = tiles.first; index < tiles.end; index++, sums += w->sum_pitch) {
        const corner at = corner_of(w, index);
        const int64_t pixel = (at.plane * y->out + at.y) * x->out + at.x;
        const kiln_winograd_tile tile = {.sums = sums,
                                         .position_stride = w->sum_stride,
                                         .channels = columns.end - columns.first,
                                         .y = target.sums + pixel * target.pitch + columns.first,
                                         .y_pitch = target.pitch,
                                         .row_step = y->dilation * x->out,
                                         .column_step = x->dilation,
                                         .height = cells_inside(y, at.y),
                                         .width = cells_inside(x, at.x),
                                         .finish =
                                             kiln_cpu_finish_at(&target, pixel, columns.first)};
        job->machine->kernels->winograd_output(&tile);
        if (!target.rest) continue;
        const int64_t next = (index + 1) % w->tile_columns;
        if (index + 1 < tiles.end && (x->dilation > 1 ? next % x->dilation : next)) continue;
        complete_tiles(w, &target, corner_of(w, waiting), index + 1 - waiting, columns);
        waiting = index + 1;
    }
}

/* What the products of all positions have in common. */
static kiln_gemm_block block_for(const kiln_cpu_job *job, const float *inputs, kiln_range tiles,
                                 kiln_range columns, int thread) {
    const winograd *w = job->state;
    const void **table = kiln_cpu_private(job, thread, w->table);
    for (int64_t t = 0; t < tiles.end - tiles.first; t++) table[t] = inputs + t * w->input_pitch;
    return (kiln_gemm_block){.a = table,
                             .segments = 1,
                             .a_lookahead = w->input_stride,
                             .c_pitch = w->sum_pitch,
                             .rows = tiles.end - tiles.first,
                             .columns = kiln_cpu_whole_panels(columns.end - columns.first),
                             .finish = kiln_cpu_plain_target(NULL, 0).finish};
}

/* ---- With shared weights. ---- */

static void share_weights(const void *argument, int64_t task, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const winograd *w = job->state;
    const int64_t planes = w->window.z.kernel, column = task / KILN_WINOGRAD_PARTS * KILN_PANEL;
    const int part = (int)(task % KILN_WINOGRAD_PARTS);
    float *out = (float *)(job->shared + w->weights) + column * planes * w->depth +
                 w->weight_stride * KILN_WINOGRAD_PART * part;
    for (int64_t plane = 0; plane < planes; plane++, out += w->depth * KILN_PANEL)
        transform_weights(job, column, (slab){plane, {0, w->depth}}, part, out);
}

static void run_tiles(const void *argument, int64_t task, int thread) {
    const kiln_cpu_job *job = argument;
    const winograd *w = job->state;
    const kiln_range tiles = kiln_cpu_share(w->tiles, 1, w->tile_parts, task);
    const int64_t depth = w->window.z.kernel * w->depth, width = w->window.out_channels;
    const int64_t strips = kiln_ceil_div(width, KILN_STRIP);
    float *inputs = kiln_cpu_private(job, thread, w->inputs),
          *sums = kiln_cpu_private(job, thread, w->sums);
    transform_inputs(job, tiles, inputs, thread);
    for (int64_t strip = 0; strip < strips; strip++) {
        const kiln_range columns = kiln_cpu_share(width, KILN_PANEL, strips, strip);
        const float *weights = (const float *)(job->shared + w->weights) + columns.first * depth;
        kiln_gemm_block block = block_for(job, inputs, tiles, columns, thread);
        block.depth = depth;
        block.panel_stride = depth * KILN_PANEL;
        block.lookahead =
            (kiln_lookahead){NULL, block.panel_stride * (int64_t)sizeof(float),
                             (int)(block.columns / KILN_PANEL), KILN_PANEL * sizeof(float)};
        for (int position = 0; position < POSITIONS; position++) {
            block.a_offset = position * w->input_stride;
            block.b = weights + position * w->weight_stride;
            block.c = sums + position * w->sum_stride;
            block.lookahead.start =
                (const char *)(weights + (position + 1) % POSITIONS * w->weight_stride);
            job->machine->kernels->gemm(&block);
        }
        transform_sums(job, sums, tiles, columns, thread);
    }
}

/* ---- With shared inputs. ---- */

typedef struct round_of_tiles {
    const kiln_cpu_job *job;
    int64_t first, count;
    float *inputs;
} round_of_tiles;

static void share_inputs(const void *argument, kiln_range part, int thread) {
    const round_of_tiles *round = argument;
    const winograd *w = round->job->state;
    transform_inputs(round->job, (kiln_range){round->first + part.first, round->first + part.end},
                     round->inputs + part.first * w->input_pitch, thread);
}

/* Adds one slab of the depth to the sums of every position. There are as many positions as runs of
 * weights in the next slab, nine taps for each of four panels, so each looks ahead at one. */
static void add_slab(const kiln_cpu_job *job, kiln_gemm_block *block, int64_t column, slab s,
                     int thread) {
    const winograd *w = job->state;
    const int64_t planes = w->window.z.kernel, panels = block->columns / KILN_PANEL;
    const int step = KILN_PANEL * (int)kiln_dtype_size(job->inputs[1].dtype);
    const char *next =
        s.channels.end < w->depth ? stored_weights(job, column, (slab){s.plane, {s.channels.end}})
        : s.plane + 1 < planes    ? stored_weights(job, column, (slab){s.plane + 1})
                                  : stored_weights(job, column + block->columns, (slab){0});
    float *weights = kiln_cpu_private(job, thread, w->weights),
          *sums = kiln_cpu_private(job, thread, w->sums);
    const int64_t start = s.plane * w->window.in_channels + s.channels.first;
    block->depth = s.channels.end - s.channels.first;
    block->panel_stride = block->depth * KILN_PANEL;
    block->accumulates = start > 0;
    for (int position = 0; position < POSITIONS; position++) {
        const int within = position % KILN_WINOGRAD_PART;
        for (int64_t panel = 0; within == 0 && panel < panels; panel++) {
            transform_weights(job, column + panel * KILN_PANEL, s, position / KILN_WINOGRAD_PART,
                              weights + panel * block->panel_stride);
        }
        block->a_offset = position * w->input_stride + start;
        block->b = weights + within * w->weight_stride;
        block->c = sums + position * w->sum_stride;
        const int64_t run = position / TAPS * planes * TAPS + position % TAPS;
        block->lookahead =
            (kiln_lookahead){next + run * w->depth * step, 0, position < TAPS * panels, step};
        job->machine->kernels->gemm(block);
    }
}

static void run_strip(const void *argument, int64_t task, int thread) {
    const round_of_tiles *round = argument;
    const kiln_cpu_job *job = round->job;
    const winograd *w = job->state;
    const int64_t row_part = task / w->column_parts, group = row_part / w->tile_parts;
    const kiln_range part =
        kiln_cpu_share(round->count, 1, w->tile_parts, row_part % w->tile_parts);
    const int64_t first = group * w->group_outputs, lane = first % KILN_PANEL;
    const kiln_range strip = kiln_cpu_share(lane + w->group_outputs, KILN_PANEL, w->column_parts,
                                            task % w->column_parts);
    if (part.first == part.end || strip.first == strip.end) return;
    const kiln_range tiles = {round->first + part.first, round->first + part.end};
    const kiln_range columns = {first - lane + strip.first, first - lane + strip.end};
    kiln_gemm_block block =
        block_for(job, round->inputs + part.first * w->input_pitch + group * w->depth, tiles,
                  columns, thread);
    const int64_t slabs = kiln_ceil_div(w->depth, w->slab_depth);
    for (int64_t i = 0; i < w->window.z.kernel * slabs; i++) {
        add_slab(job, &block, columns.first,
                 (slab){i / slabs, kiln_cpu_share(w->depth, 1, slabs, i % slabs)}, thread);
    }
    const kiln_range own = {kiln_max(columns.first, first), columns.end};
    const float *sums = kiln_cpu_private(job, thread, w->sums);
    transform_sums(job, sums + (own.first - columns.first), tiles, own, thread);
}

static kiln_error *run(const kiln_cpu_job *job) {
    winograd *w = job->state;
    kiln_cpu_job direct = *job;
    direct.state = &w->direct;
    if (w->has_direct && kiln_cpu_conv_cost(&direct) < w->cost) return kiln_cpu_conv.run(&direct);
    kiln_team *team = job->machine->team;
    if (w->shares_weights) {
        kiln_team_run(team, share_weights, job,
                      kiln_ceil_div(w->window.out_channels, KILN_PANEL) * KILN_WINOGRAD_PARTS);
        kiln_team_run(team, run_tiles, job, w->tile_parts);
        return NULL;
    }
    for (int64_t index = 0; index < w->rounds; index++) {
        const kiln_range tiles = kiln_cpu_share(w->tiles, 1, w->rounds, index);
        const round_of_tiles round = {job, tiles.first, tiles.end - tiles.first,
                                      (float *)(job->shared + w->inputs)};
        kiln_cpu_spread(job, share_inputs, &round, round.count, round.count * w->input_pitch * 16);
        kiln_team_run(team, run_strip, &round, w->groups * w->tile_parts * w->column_parts);
    }
    return NULL;
}

const kiln_cpu_operator kiln_cpu_winograd = {.name = "winograd",
                                             .state_size = sizeof(winograd),
                                             .prepare = kiln_cpu_plan_winograd,
                                             .run = run,
                                             .takes_pitch = true,
                                             .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
