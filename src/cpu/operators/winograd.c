/* 3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
 *
 * The transformed weights are four times the size of the stored ones. They are made again on every
 * run, in the cache: that is as fast as fetching them from memory, and takes none.
 *
 * - Weights that serve many tiles are transformed once and shared. Each task then takes some tiles
 * all the way.
 * - Else the inputs of a round of tiles are transformed and shared. Each task takes a strip of
 *   output channels, and transforms its weights a slab at a time, just before it multiplies them.
 *   Groups take this way. One that starts or ends inside a panel multiplies all of that panel.
 *
 * The transforms fill in zeroes, so an input with enough of those goes to the direct convolution.
 */
#include <string.h>

#include "cpu/operators/conv.h"
#include "cpu/operators/operators.h"

enum { TILE = KILN_WINOGRAD_TILE, SIDE = KILN_WINOGRAD_SIDE, POSITIONS = KILN_WINOGRAD_POSITIONS };

/* Measured on Zen 4, whose second-level cache has 1 MiB. */
enum {
    /* Input channels times output channels. Transformed, small weights stay near the second-level
     * cache, and a task takes few tiles so that those do too. Larger ones stream past more. */
    SMALL_WEIGHTS = 128 * 128,
    LARGE_WEIGHTS = 512 * 512,
    FEW_OWN_TILES = 18,
    MANY_OWN_TILES = 46,
    SHARED_TILES = 66 /* In a task that transforms its own weights. */
};

/* Input channels whose weights a task transforms at once, which take 3 KiB each. Zen 3, like most
 * processors with narrower vectors, has half the cache, and gains a tenth from the smaller slab. */
static int64_t slab_depth(const kiln_cpu_job *job) {
    return job->machine->kernels->lanes == KILN_PANEL ? 128 : 64;
}

typedef struct winograd {
    kiln_cpu_window window;
    int64_t groups, depth, group_outputs; /* `depth` is a group's inputs. */
    int64_t tile_rows, tile_columns, tiles;
    bool shares_weights;
    int64_t rounds, tile_parts, column_parts; /* The parts of one round of a group. */
    /* The layouts are [position][tile][channel], and [position][panel][depth][KILN_PANEL]. */
    int64_t input_pitch, input_stride, sum_pitch, sum_stride, weight_stride;
    size_t inputs, weights, sums, table, zeroes;
    kiln_cpu_epilogue epilogue;
    double cost; /* As a share of the dense direct convolution's time. */
    bool has_direct;
    kiln_cpu_conv_state direct;
} winograd;

static bool is_three_by_one(const kiln_cpu_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1;
}

/* From the cycles for each panel of output channels. */
static double cost_of(const winograd *w, const kiln_multiplier *direct_multiplier) {
    const kiln_cpu_window *window = &w->window;
    const double in = (double)w->depth, tiles = (double)w->tiles;
    const double inputs = 250 * (double)kiln_cpu_whole_panels(window->in_channels) /
                          (double)kiln_cpu_whole_panels(window->out_channels);
    const double pixels = (double)(window->batch * window->y.out * window->x.out);
    const double direct =
        9 * in * pixels / (direct_multiplier ? direct_multiplier->word_length : 1);
    return (tiles * (POSITIONS * (in + 6) + inputs + 200) + 200 * in) / direct;
}

/* The most columns in the panels that one group touches. */
static int64_t widest_group(const winograd *w) {
    int64_t lane = 0;
    for (int64_t g = 1; g < kiln_min(w->groups, KILN_PANEL); g++)
        lane = kiln_max(lane, g * w->group_outputs % KILN_PANEL);
    return kiln_cpu_whole_panels(lane + w->group_outputs);
}

/* False, with nothing reserved, if the workspace is too small. */
static bool reserve(kiln_cpu_job *job, bool shares_weights, int64_t tiles_per_task) {
    winograd *w = job->state;
    const kiln_cpu_job before = *job;
    w->shares_weights = shares_weights;
    const int64_t in = w->window.in_channels, out = widest_group(w);
    const int64_t threads = kiln_ceil_div(job->machine->threads, w->groups),
                  strips = kiln_ceil_div(out, KILN_STRIP);
    w->rounds = w->column_parts = w->tile_parts = 1;
    if (w->shares_weights) {
        int64_t parts =
            kiln_ceil_div(kiln_ceil_div(w->tiles, tiles_per_task + 2), threads) * threads;
        w->tile_parts = kiln_min(parts, w->tiles);
    } else {
        /* Tasks that differ in their tiles transform the same weights, so columns are cut first. */
        const int64_t narrowest = w->tiles < SHARED_TILES / 2 ? KILN_PANEL : 2 * KILN_PANEL;
        w->column_parts =
            kiln_max(kiln_min(kiln_ceil_div(strips, threads) * threads, out / narrowest), 1);
        w->tile_parts = kiln_min(kiln_ceil_div(threads, w->column_parts), w->tiles);
        w->rounds = kiln_ceil_div(w->tiles, tiles_per_task * w->tile_parts);
    }
    const int64_t round_tiles = kiln_ceil_div(w->tiles, w->rounds);
    const int64_t task_tiles = kiln_ceil_div(round_tiles, w->tile_parts);
    w->input_pitch = kiln_cpu_skewed(in);
    w->input_stride =
        kiln_cpu_skewed(w->input_pitch * (w->shares_weights ? task_tiles : round_tiles));
    w->sum_pitch = kiln_min(out, KILN_STRIP);
    w->sum_stride = kiln_cpu_skewed(w->sum_pitch * task_tiles);
    if (w->shares_weights) {
        w->weight_stride = kiln_cpu_skewed(out * in);
        w->weights = kiln_cpu_reserve_shared(job, POSITIONS * w->weight_stride, sizeof(float));
        w->inputs = kiln_cpu_reserve_private(job, POSITIONS * w->input_stride, sizeof(float));
    } else {
        w->weight_stride = kiln_cpu_skewed(w->sum_pitch * kiln_min(w->depth, slab_depth(job)));
        w->weights =
            kiln_cpu_reserve_private(job, KILN_WINOGRAD_PART * w->weight_stride, sizeof(float));
        w->inputs = kiln_cpu_reserve_shared(job, POSITIONS * w->input_stride, sizeof(float));
    }
    /* A group's sums are read in whole vectors, from wherever they start. */
    w->sums = kiln_cpu_reserve_private(job, POSITIONS * w->sum_stride + KILN_PANEL, sizeof(float));
    w->table = kiln_cpu_reserve_private(job, task_tiles, sizeof(float *));
    w->zeroes = kiln_cpu_reserve_private(job, in, sizeof(float));
    if (kiln_cpu_scratch_size(job) <= job->machine->workspace) return true;
    *job = before;
    return false;
}

static bool reserve_best(kiln_cpu_job *job) {
    const winograd *w = job->state;
    if (w->groups > 1) return reserve(job, false, SHARED_TILES);
    const int64_t weights = w->window.in_channels * w->window.out_channels;
    const int64_t many_tiles = MANY_OWN_TILES * kiln_max(job->machine->threads, 4);
    if (weights <= SMALL_WEIGHTS && w->tiles > SHARED_TILES && reserve(job, true, FEW_OWN_TILES))
        return true;
    if (weights <= LARGE_WEIGHTS && w->tiles >= many_tiles && reserve(job, true, MANY_OWN_TILES))
        return true;
    return reserve(job, false, SHARED_TILES);
}

/* Returns the private scratch that it needs. */
static size_t prepare_direct(kiln_cpu_job *job) {
    winograd *w = job->state;
    kiln_cpu_job direct = *job;
    direct.state = &w->direct;
    w->has_direct = kiln_cpu_conv.prepare(&direct);
    job->shared_size = direct.shared_size;
    return direct.private_size;
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_conv_attrs *attrs = job->attrs;
    winograd *w = job->state;
    w->window = kiln_cpu_window_of(job);
    const kiln_cpu_window *window = &w->window;
    w->groups = attrs->groups;
    w->depth = window->in_channels / w->groups;
    w->group_outputs = window->out_channels / w->groups;
    w->tile_rows = kiln_ceil_div(window->y.out, TILE);
    w->tile_columns = kiln_ceil_div(window->x.out, TILE);
    w->tiles = window->batch * w->tile_rows * w->tile_columns;
    if (job->inputs[0].dtype != KILN_F32 || !kiln_cpu_is_planar(window) ||
        !is_three_by_one(&window->y) || !is_three_by_one(&window->x) ||
        kiln_cpu_packing(job->step->inputs[1]) != KILN_PACKING_PANEL16) {
        return false;
    }
    const kiln_multiplier *multiplier = kiln_cpu_multiplier_for(job, w->group_outputs);
    w->cost = cost_of(w, multiplier);
    if (w->cost >= 1) return false;
    /* Only one of the two runs, so they have the same private scratch. */
    const size_t direct_size = multiplier ? 0 : prepare_direct(job);
    if (!kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &w->epilogue) || !reserve_best(job))
        return false;
    if (job->private_size < direct_size) job->private_size = direct_size;
    return kiln_cpu_scratch_size(job) <= job->machine->workspace;
}

/* A tile's first output pixel. */
typedef struct corner {
    int64_t image, y, x;
} corner;

static corner corner_of(const winograd *w, int64_t tile) {
    const int64_t row = tile / w->tile_columns;
    return (corner){row / w->tile_rows, row % w->tile_rows * TILE, tile % w->tile_columns * TILE};
}

static void transform_inputs(const kiln_cpu_job *job, kiln_range tiles, float *out, int thread) {
    const winograd *w = job->state;
    const kiln_cpu_window *window = &w->window;
    const float *data = job->inputs[0].data, *pixels[POSITIONS];
    float *zeroes = kiln_cpu_private(job, thread, w->zeroes);
    memset(zeroes, 0, (size_t)window->in_channels * sizeof(float));
    for (int64_t tile = tiles.first; tile < tiles.end; tile++, out += w->input_pitch) {
        const corner at = corner_of(w, tile);
        for (int row = 0; row < SIDE; row++) {
            const int64_t y = at.y + row - window->y.front, width = window->x.in;
            const int64_t line = (at.image * window->y.in + y) * width;
            const uint64_t limit = y >= 0 && y < window->y.in ? (uint64_t)width : 0;
            for (int column = 0; column < SIDE; column++) {
                const int64_t x = at.x + column - window->x.front;
                pixels[row * SIDE + column] =
                    (uint64_t)x < limit ? data + (line + x) * window->x_pitch : zeroes;
            }
        }
        job->machine->kernels->winograd_input(pixels, window->in_channels, out, w->input_stride);
    }
}

static const char *stored_weights(const kiln_cpu_job *job, int64_t column, int64_t depth) {
    const kiln_cpu_matrix matrix = kiln_cpu_weight_matrix(job, 1);
    return kiln_cpu_element(matrix.dtype, matrix.data,
                            kiln_cpu_packed_index(&matrix, column, depth));
}

static void transform_weights(const kiln_cpu_job *job, int64_t column, kiln_range depth, int part,
                              float *out) {
    const winograd *w = job->state;
    job->machine->kernels->winograd_weights(
        job->inputs[1].dtype, stored_weights(job, column, depth.first), w->depth * KILN_PANEL,
        depth.end - depth.first, part, out, w->weight_stride);
}

/* Turns sums into outputs. Neighbouring tiles have the rest of their epilogue run together. */
static void transform_sums(const kiln_cpu_job *job, const float *sums, kiln_range tiles,
                           kiln_range columns, int thread) {
    const winograd *w = job->state;
    const int64_t height = w->window.y.out, width = w->window.x.out;
    const kiln_cpu_target target =
        kiln_cpu_bind_target(job, &w->epilogue, job->outputs[0].data, thread);
    int64_t run = 0; /* Pixels to the left that wait for it. */
    for (int64_t index = tiles.first; index < tiles.end; index++, sums += w->sum_pitch) {
        const corner at = corner_of(w, index);
        const int64_t pixel = (at.image * height + at.y) * width + at.x;
        const kiln_winograd_tile tile = {.sums = sums,
                                         .position_stride = w->sum_stride,
                                         .channels = columns.end - columns.first,
                                         .y = target.sums + pixel * target.pitch + columns.first,
                                         .y_pitch = target.pitch,
                                         .y_width = width,
                                         .height = (int)kiln_min(height - at.y, TILE),
                                         .width = (int)kiln_min(width - at.x, TILE),
                                         .finish =
                                             kiln_cpu_finish_at(&target, pixel, columns.first)};
        job->machine->kernels->winograd_output(&tile);
        run += tile.width;
        if (at.x + TILE < width && index + 1 < tiles.end) continue;
        for (int64_t y = 0, end = pixel + tile.width; y < tile.height; y++, end += width) {
            kiln_cpu_complete(&target, (kiln_range){end - run, end}, columns);
        }
        run = 0;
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
    const int64_t depth = w->window.in_channels, column = task / KILN_WINOGRAD_PARTS * KILN_PANEL;
    const int part = (int)(task % KILN_WINOGRAD_PARTS);
    float *out = (float *)(job->shared + w->weights) + column * depth;
    transform_weights(job, column, (kiln_range){0, depth}, part,
                      out + w->weight_stride * KILN_WINOGRAD_PART * part);
}

static void run_tiles(const void *argument, int64_t task, int thread) {
    const kiln_cpu_job *job = argument;
    const winograd *w = job->state;
    const kiln_range tiles = kiln_cpu_share(w->tiles, 1, w->tile_parts, task);
    const int64_t depth = w->window.in_channels, width = w->window.out_channels;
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
static void add_slab(const kiln_cpu_job *job, kiln_gemm_block *block, int64_t column,
                     kiln_range depth, int thread) {
    const winograd *w = job->state;
    const int64_t in = w->depth, panels = block->columns / KILN_PANEL;
    const int step = KILN_PANEL * (int)kiln_dtype_size(job->inputs[1].dtype);
    const char *next = depth.end < in ? stored_weights(job, column, depth.end)
                                      : stored_weights(job, column + block->columns, 0);
    float *weights = kiln_cpu_private(job, thread, w->weights),
          *sums = kiln_cpu_private(job, thread, w->sums);
    block->depth = depth.end - depth.first;
    block->panel_stride = block->depth * KILN_PANEL;
    block->accumulates = depth.first > 0;
    for (int position = 0; position < POSITIONS; position++) {
        const int within = position % KILN_WINOGRAD_PART;
        for (int64_t panel = 0; within == 0 && panel < panels; panel++) {
            transform_weights(job, column + panel * KILN_PANEL, depth,
                              position / KILN_WINOGRAD_PART, weights + panel * block->panel_stride);
        }
        block->a_offset = position * w->input_stride + depth.first;
        block->b = weights + within * w->weight_stride;
        block->c = sums + position * w->sum_stride;
        block->lookahead =
            (kiln_lookahead){next + position * in * step, 0, position < 9 * panels, step};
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
    const int64_t in = w->depth, slabs = kiln_ceil_div(in, slab_depth(job));
    for (int64_t slab = 0; slab < slabs; slab++) {
        add_slab(job, &block, columns.first, kiln_cpu_share(in, 1, slabs, slab), thread);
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
                                             .prepare = prepare,
                                             .run = run,
                                             .takes_pitch = true,
                                             .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
