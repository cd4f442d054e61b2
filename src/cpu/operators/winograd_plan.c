/* Whether Winograd's method pays for a layer, and how its work and scratch are divided. */
#include "cpu/operators/operators.h"
#include "cpu/operators/winograd.h"

enum { TILE = KILN_WINOGRAD_TILE, POSITIONS = KILN_WINOGRAD_POSITIONS };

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

typedef kiln_cpu_winograd_state winograd;

static bool is_three_by_one(const kiln_cpu_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation <= axis->out;
}

static int64_t tiles_along(const kiln_cpu_axis *axis) {
    const int64_t block = TILE * axis->dilation;
    return axis->out / block * axis->dilation + kiln_min(axis->out % block, axis->dilation);
}

/* Of one tile at one position. */
static int64_t transformed_channels(const winograd *w) {
    return w->window.z.kernel * kiln_cpu_whole_panels(w->window.in_channels);
}

/* The most columns in the panels that one group touches. */
static int64_t widest_group(const winograd *w) {
    int64_t lane = 0;
    for (int64_t g = 1; g < kiln_min(w->groups, KILN_PANEL); g++)
        lane = kiln_max(lane, g * w->group_outputs % KILN_PANEL);
    return kiln_cpu_whole_panels(lane + w->group_outputs);
}

/* Of a group, among tasks that transform their own weights. */
static int64_t most_column_parts(const winograd *w) {
    const int64_t narrowest = w->tiles < SHARED_TILES / 2 ? KILN_PANEL : 2 * KILN_PANEL;
    return kiln_max(widest_group(w) / narrowest, 1);
}

/* Many threads with few tiles each wait for what the others have transformed. Measured on 16 cores
 * of a Sapphire Rapids. */
static double crowding(const winograd *w, int64_t threads) {
    enum { FEW_THREADS = 2, MANY_THREADS = 16, FEW_TILES = 16 };
    if (threads <= FEW_THREADS || w->tiles >= FEW_TILES * threads) return 1;
    return 1 + 0.5 * (double)(kiln_min(threads, MANY_THREADS) - FEW_THREADS) /
                   (MANY_THREADS - FEW_THREADS);
}

/* From the cycles for each panel of output channels. */
static double cost_of(const winograd *w, int64_t threads,
                      const kiln_multiplier *direct_multiplier) {
    const kiln_cpu_window *window = &w->window;
    const double in = (double)(window->z.kernel * w->depth), tiles = (double)w->tiles;
    const double inputs =
        250 * (double)transformed_channels(w) / (double)kiln_cpu_whole_panels(window->out_channels);
    const double pixels = (double)(kiln_cpu_line_count(window) * window->x.out);
    const double direct =
        9 * in * pixels / (direct_multiplier ? direct_multiplier->word_length : 1);
    /* Threads that have the same columns each transform their weights. */
    const int64_t repeats = kiln_max(threads / (w->groups * most_column_parts(w)), 1);
    return crowding(w, threads) *
           (tiles * (POSITIONS * (in + 6) + inputs + 200) + 200 * in * (double)repeats) / direct;
}

/* False, with nothing reserved, if the workspace is too small. */
static bool reserve(kiln_cpu_job *job, bool shares_weights, int64_t tiles_per_task) {
    winograd *w = job->state;
    const kiln_cpu_job before = *job;
    w->shares_weights = shares_weights;
    const int64_t in = w->window.z.kernel * w->window.in_channels, out = widest_group(w);
    const int64_t threads = kiln_ceil_div(job->machine->threads, w->groups),
                  strips = kiln_ceil_div(out, KILN_STRIP);
    w->rounds = w->column_parts = w->tile_parts = 1;
    if (w->shares_weights) {
        int64_t parts =
            kiln_ceil_div(kiln_ceil_div(w->tiles, tiles_per_task + 2), threads) * threads;
        w->tile_parts = kiln_min(parts, w->tiles);
    } else {
        /* Tasks that differ in their tiles transform the same weights, so columns are cut first. */
        w->column_parts = kiln_min(kiln_ceil_div(strips, threads) * threads, most_column_parts(w));
        w->tile_parts = kiln_min(kiln_ceil_div(threads, w->column_parts), w->tiles);
        w->rounds = kiln_ceil_div(w->tiles, tiles_per_task * w->tile_parts);
    }
    const int64_t round_tiles = kiln_ceil_div(w->tiles, w->rounds);
    const int64_t task_tiles = kiln_ceil_div(round_tiles, w->tile_parts);
    w->input_pitch = kiln_cpu_skewed(transformed_channels(w));
    w->input_stride =
        kiln_cpu_skewed(w->input_pitch * (w->shares_weights ? task_tiles : round_tiles));
    w->sum_pitch = kiln_min(out, KILN_STRIP);
    w->sum_stride = kiln_cpu_skewed(w->sum_pitch * task_tiles);
    if (w->shares_weights) {
        w->weight_stride = kiln_cpu_skewed(out * in);
        w->weights = kiln_cpu_reserve_shared(job, POSITIONS * w->weight_stride, sizeof(float));
        w->inputs = kiln_cpu_reserve_private(job, POSITIONS * w->input_stride, sizeof(float));
    } else {
        w->weight_stride = kiln_cpu_skewed(w->sum_pitch * kiln_min(w->depth, w->slab_depth));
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
    const int64_t weights = w->window.z.kernel * w->depth * w->group_outputs;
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

bool kiln_cpu_plan_winograd(kiln_cpu_job *job) {
    const kiln_conv_attrs *attrs = job->attrs;
    winograd *w = job->state;
    w->window = kiln_cpu_window_of(job);
    const kiln_cpu_window *window = &w->window;
    if (job->inputs[0].dtype != KILN_F32 || !is_three_by_one(&window->y) ||
        !is_three_by_one(&window->x) ||
        kiln_cpu_packing(job->step->inputs[1]) != KILN_PACKING_PANEL16) {
        return false;
    }
    w->groups = attrs->groups;
    w->depth = window->in_channels / w->groups;
    w->group_outputs = window->out_channels / w->groups;
    /* A channel's transformed weights take 3 KiB. Zen 3, like most processors with narrower
     * vectors, has half the cache, and gains a tenth from the smaller slab. */
    w->slab_depth = job->machine->kernels->lanes == KILN_PANEL ? 128 : 64;
    w->tile_rows = tiles_along(&window->y);
    w->tile_columns = tiles_along(&window->x);
    w->tiles = window->batch * window->z.out * w->tile_rows * w->tile_columns;
    const kiln_multiplier *multiplier = kiln_cpu_multiplier_for(job, w->group_outputs);
    w->cost = cost_of(w, job->machine->threads, multiplier);
    if (w->cost >= 1) return false;
    /* Only one of the two runs, so they have the same private scratch. */
    const size_t direct_size = multiplier ? 0 : prepare_direct(job);
    if (!kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &w->epilogue) || !reserve_best(job))
        return false;
    if (job->private_size < direct_size) job->private_size = direct_size;
    return kiln_cpu_scratch_size(job) <= job->machine->workspace;
}
