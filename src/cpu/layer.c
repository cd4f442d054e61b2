#include "cpu/layer.h"

#include <math.h>

/* Measured on Zen 4, whose second-level cache has 1 MiB. */
enum {
    ENCODED_WORDS = 192 << 10, /* That a thread holds, */
    LEAST_ENCODED_ROWS = 54 /* unless that leaves too few rows to pay for fetching the weights. */
};

/* The rows that a thread has made ready. */
typedef struct found_rows {
    int64_t part; /* Counted over products and their rows; -1 if there are none. */
    bool are_listed;
} found_rows;

const kiln_multiplier *kiln_cpu_multiplier_for(const kiln_cpu_job *job, int64_t group_size) {
    if (!kiln_cpu_groups_start_panels(job, group_size)) return NULL;
    if (kiln_is_byte(job->inputs[0].dtype)) return job->machine->bytes;
    bool is_bf16 = job->inputs[1].dtype == KILN_BF16 &&
                   kiln_cpu_packing(job->step->inputs[1]) != KILN_PACKING_PLAIN;
    return is_bf16 ? job->machine->bf16 : NULL;
}

static void reserve_for_words(kiln_cpu_job *job, kiln_cpu_layer *layer) {
    const int64_t words = layer->partition.depth;
    const int64_t block_depth =
        kiln_is_byte(job->inputs[0].dtype) ? words : kiln_min(words, KILN_CPU_BLOCK_DEPTH);
    const int64_t width = kiln_min(kiln_cpu_whole_panels(layer->partition.columns), KILN_STRIP);
    const bool is_in_place =
        kiln_cpu_weight_matrix(job, 1).packing == layer->multiplier->weights_in_place;
    layer->buffer =
        kiln_cpu_reserve_private(job, is_in_place ? 0 : block_depth * width, sizeof(uint32_t));
    if (!layer->encoded_pitch) return;
    layer->encoded =
        kiln_cpu_reserve_private(job, layer->most_rows * layer->encoded_pitch, sizeof(uint32_t));
    layer->encoded_table = kiln_cpu_reserve_private(job, layer->most_rows, sizeof(void *));
}

bool kiln_cpu_prepare_layer(kiln_cpu_job *job, const kiln_program *epilogue,
                            kiln_cpu_layer_sizes sizes, kiln_cpu_layer *out) {
    const kiln_multiplier *multiplier = out->multiplier =
        kiln_cpu_multiplier_for(job, sizes.columns);
    const kiln_dtype dtype = job->inputs[0].dtype;
    if ((kiln_is_byte(dtype) && !multiplier) ||
        !kiln_cpu_prepare_epilogue(job, epilogue, &out->epilogue))
        return false;
    if (kiln_is_byte(dtype)) kiln_cpu_stage_as_is(job, 1, KILN_PACKING_WORDS16);
    out->segments = sizes.segments;
    out->depth = sizes.depth;
    const int64_t words =
        kiln_ceil_div(sizes.segments * sizes.depth, multiplier ? multiplier->word_length : 1);
    int64_t most_rows = KILN_CPU_MOST_ROWS;
    if (multiplier && (multiplier->in_place != dtype || sizes.depth % multiplier->word_length)) {
        out->encoded_pitch = kiln_cpu_skewed(words);
        most_rows = kiln_min(most_rows, kiln_max(ENCODED_WORDS / words, LEAST_ENCODED_ROWS));
        most_rows -= most_rows % KILN_CPU_ROW_GRANULE;
    }
    out->partition =
        kiln_cpu_partition_product(job, sizes.count, sizes.rows, words, sizes.columns, most_rows);
    job->splits_channels = out->partition.column_parts > 1 && out->partition.row_parts == 1;
    out->most_rows = kiln_min(sizes.rows, most_rows);
    out->table = kiln_cpu_reserve_private(job, out->most_rows * sizes.segments, sizeof(void *));
    out->padding =
        kiln_cpu_reserve_private(job, sizes.has_padding ? sizes.depth : 0, kiln_dtype_size(dtype));
    out->padded_share = multiplier ? 0 : sizes.padded_share;
    out->found_rows = kiln_cpu_reserve_private(job, 1, sizeof(found_rows));
    if (multiplier) {
        static const char *const names[][2] = {{"conv_bf16", "conv_int8"},
                                               {"matmul_bf16", "matmul_int8"}};
        job->step->kernel_name =
            names[job->step->node->op->id == KILN_OP_MATMUL][kiln_is_byte(dtype)];
        reserve_for_words(job, out);
    } else {
        out->buffer = kiln_cpu_reserve_buffer(job, words, sizes.columns);
    }
    out->sparse = multiplier && !kiln_is_byte(dtype)
                      ? (kiln_cpu_sparse){0}
                      : kiln_cpu_reserve_sparse(job, &out->partition, out->most_rows,
                                                sizes.segments * sizes.depth);
    return true;
}

static found_rows *found_by(const kiln_cpu_layer_run *run, int thread) {
    return kiln_cpu_private(run->job, thread, run->layer->found_rows);
}

static void find_rows(const kiln_cpu_layer_run *run, const kiln_cpu_part *part, int thread,
                      bool is_band) {
    const kiln_cpu_job *job = run->job;
    const kiln_cpu_layer *layer = run->layer;
    const void **table = kiln_cpu_private(job, thread, layer->table);
    run->point_at_rows(job, run->x, part, table, thread);
    const kiln_row_runs runs = {table, job->inputs[0].dtype, part->rows.end - part->rows.first,
                                layer->segments, layer->depth};
    found_rows *found = found_by(run, thread);
    /* A band's rows depend on which thread took the last one, and so would the choice. That must
     * not change the result, but a deeper dense product rounds in another order. */
    const bool may_list =
        !is_band || kiln_is_byte(runs.dtype) || layer->partition.depth <= KILN_CPU_BLOCK_DEPTH;
    found->are_listed =
        may_list && kiln_cpu_list_rows(job, &layer->sparse, &runs, 1 - layer->padded_share, thread);
    if (found->are_listed || !layer->encoded_pitch) return;
    uint32_t *encoded = kiln_cpu_private(job, thread, layer->encoded);
    layer->multiplier->encode_rows(&runs, encoded, layer->encoded_pitch);
    table = kiln_cpu_private(job, thread, layer->encoded_table);
    for (int64_t r = 0; r < runs.rows; r++) table[r] = encoded + r * layer->encoded_pitch;
}

static void multiply_rows(const kiln_cpu_layer_run *run, const kiln_cpu_part *part, int thread,
                          bool is_band) {
    const kiln_cpu_job *job = run->job;
    const kiln_cpu_layer *layer = run->layer;
    const kiln_cpu_target target = kiln_cpu_bind_target(job, &layer->epilogue, run->y, thread);
    const int64_t segments = layer->encoded_pitch ? 1 : layer->segments;
    const bool are_listed = found_by(run, thread)->are_listed;
    kiln_cpu_product product = {
        .kernels = job->machine->kernels,
        .a = kiln_cpu_private(job, thread,
                              layer->encoded_pitch ? layer->encoded_table : layer->table),
        .segments = segments,
        .depth = layer->partition.depth / segments,
        .padding = layer->padded_share > 0 ? kiln_cpu_private(job, thread, layer->padding) : NULL,
        .rows = part->rows,
        .columns = part->columns,
        .target = &target,
        .buffer = kiln_cpu_private(job, thread, layer->buffer),
        .multiplier = are_listed ? NULL : layer->multiplier,
        .a_dtype = job->inputs[0].dtype,
        .has_b_cached = is_band};
    run->place(job, part->product, &product);
    if (are_listed) {
        kiln_cpu_multiply_listed(job, &layer->sparse, &product, thread);
    } else {
        kiln_cpu_multiply(&product);
    }
}

/* A thread's tasks in a row often differ only in their columns, and then share their rows. */
static void run_task(const void *argument, int64_t task, int thread) {
    const kiln_cpu_layer_run *run = argument;
    const kiln_cpu_partition *partition = &run->layer->partition;
    const kiln_cpu_part part = kiln_cpu_part_of(partition, task);
    found_rows *found = found_by(run, thread);
    if (partition->column_parts == 1 || found->part != task / partition->column_parts)
        find_rows(run, &part, thread, false);
    found->part = task / partition->column_parts;
    multiply_rows(run, &part, thread, false);
}

double kiln_cpu_layer_cost(const kiln_cpu_layer_run *run) {
    enum { PLACES = 4, ROWS = 18 };
    const kiln_cpu_layer *layer = run->layer;
    const double dense = 1 - layer->padded_share;
    if (!layer->sparse.multiplier) return dense;
    const int64_t rows = kiln_min(layer->most_rows, ROWS);
    const void **table = kiln_cpu_private(run->job, 0, layer->table);
    double density = 0;
    for (int i = 0; i < PLACES; i++) {
        const int64_t first = (layer->partition.rows - rows) * (2 * i + 1) / (2 * PLACES);
        run->point_at_rows(run->job, run->x, &(kiln_cpu_part){0, {first, first + rows}}, table, 0);
        density += kiln_cpu_sample_density(
            &(kiln_row_runs){table, KILN_F32, rows, layer->segments, layer->depth});
    }
    return fmin(dense,
                kiln_cpu_sparse_cost(&layer->sparse, layer->partition.most_rows, density / PLACES));
}

void kiln_cpu_run_layer(const kiln_cpu_layer_run *run) {
    const kiln_cpu_partition *partition = &run->layer->partition;
    for (int thread = 0; partition->column_parts > 1 && thread < run->job->machine->threads;
         thread++) {
        found_by(run, thread)->part = -1;
    }
    kiln_team_run(run->job->machine->team, run_task, run, kiln_cpu_part_count(partition));
}

void kiln_cpu_run_layer_rows(const kiln_cpu_layer_run *run, kiln_range rows, int thread) {
    const kiln_cpu_partition *sizes = &run->layer->partition;
    const int64_t count = rows.end - rows.first,
                  parts = kiln_ceil_div(count, run->layer->most_rows);
    for (int64_t i = 0; i < parts; i++) {
        const kiln_range share = kiln_cpu_share(count, KILN_CPU_ROW_GRANULE, parts, i);
        kiln_cpu_part part = {
            0, {rows.first + share.first, rows.first + share.end}, {0, sizes->columns}};
        for (; part.product < sizes->count; part.product++) {
            find_rows(run, &part, thread, true);
            multiply_rows(run, &part, thread, true);
        }
    }
}
