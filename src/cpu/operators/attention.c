/* Attention, a block of queries at a time, so that the scores never leave the cache. */
#include <math.h>
#include <string.h>

#include "cpu/operators/operators.h"
#include "cpu/partition.h"
#include "cpu/product.h"
#include "cpu/rows.h"
#include "ops/walk.h"

enum { QUERIES, KEYS, VALUES, MASK };
enum { MOST_ROWS = 96, SCORE_BUDGET = 32 << 10 /* Floats. */ };

typedef struct attention {
    int64_t queries, keys, heads, groups, depth, width;
    int64_t block_rows, query_parts, score_pitch;
    /* A Slice whose input is read in place of this job's, and its first head there. */
    const kiln_cpu_job *slices[MASK];
    int64_t first_heads[MASK];
    int64_t mask_strides[4];
    bool converts_mask;
    size_t packed_keys, packed_values, scores, mask;
} attention;

static bool prepare(kiln_cpu_job *job) {
    const int64_t *q = job->inputs[QUERIES].shape.dims, *v = job->inputs[VALUES].shape.dims;
    const kiln_view *mask = &job->inputs[MASK];
    attention *a = job->state;
    *a = (attention){q[1], v[1], q[2], v[2], q[3], v[3]};
    a->score_pitch = kiln_cpu_skewed(a->keys);
    const int64_t granules = kiln_max(SCORE_BUDGET / a->score_pitch / KILN_CPU_ROW_GRANULE, 4);
    a->block_rows = kiln_min(kiln_min(granules * KILN_CPU_ROW_GRANULE, MOST_ROWS), a->queries);
    const int64_t wanted = job->machine->threads > 1
                               ? kiln_ceil_div(3 * (int64_t)job->machine->threads, q[0] * a->heads)
                               : 1;
    a->query_parts = kiln_min(wanted, kiln_ceil_div(a->queries, a->block_rows));
    a->packed_keys = kiln_cpu_reserve_private(job, a->score_pitch * a->depth, sizeof(float));
    a->packed_values =
        kiln_cpu_reserve_private(job, a->keys * kiln_cpu_whole_panels(a->width), sizeof(float));
    a->scores = kiln_cpu_reserve_private(job, a->block_rows * a->score_pitch, sizeof(float));
    if (mask->dtype) {
        memcpy(a->mask_strides, kiln_broadcast_strides(&mask->shape, 4).at, sizeof a->mask_strides);
        a->converts_mask = mask->dtype != KILN_F32 || mask->shape.dims[3] != a->keys;
        a->mask = kiln_cpu_reserve_private(job, a->converts_mask ? a->block_rows * a->keys : 0,
                                           sizeof(float));
    }
    return job->inputs[QUERIES].dtype == KILN_F32 && job->inputs[KEYS].dtype == KILN_F32 &&
           job->inputs[VALUES].dtype == KILN_F32;
}

/* Queries, keys and values that one MatMul made together are read where they lie. */
static kiln_error *merge_slices(kiln_cpu_job *job, kiln_arena *memory) {
    (void)memory;
    attention *a = job->state;
    for (int i = QUERIES; i <= VALUES; i++) {
        const kiln_slot *slot = job->step->inputs[i];
        kiln_cpu_job *slice = kiln_cpu_producer(slot);
        int64_t start;
        if (!slice || slice->op != &kiln_cpu_slice || slot->storage != KILN_STORAGE_ARENA ||
            slot->use_count != 1 || slice->step->inputs[0]->pitch ||
            kiln_cpu_sole_cut(slice, &start) != 2) {
            continue;
        }
        kiln_cpu_merge(slice, job);
        a->slices[i] = slice;
        a->first_heads[i] = start;
    }
    return NULL;
}

/* One head of one sample: a row for each token. */
static kiln_map_operand head_of(const kiln_cpu_job *job, int input, int64_t sample, int64_t head) {
    const attention *a = job->state;
    const kiln_view *view = a->slices[input] ? &a->slices[input]->inputs[0] : &job->inputs[input];
    const int64_t *dims = view->shape.dims, pitch = dims[2] * dims[3];
    const int64_t first = sample * dims[1] * pitch + (a->first_heads[input] + head) * dims[3];
    return (kiln_map_operand){(const float *)view->data + first, pitch};
}

typedef struct head_task {
    const kiln_cpu_job *job;
    int64_t sample, head;
    float *keys, *values, *scores, *mask;
} head_task;

static void pack_group(const head_task *t, int64_t group) {
    const attention *a = t->job->state;
    const kiln_cpu_kernels *kernels = t->job->machine->kernels;
    const kiln_map_operand k = head_of(t->job, KEYS, t->sample, group),
                           v = head_of(t->job, VALUES, t->sample, group);
    kiln_cpu_pack(kernels, &(kiln_cpu_matrix){k.data, KILN_F32, KILN_PACKING_PLAIN, k.pitch, 1},
                  (kiln_range){0, a->keys}, (kiln_range){0, a->depth}, t->keys);
    kiln_cpu_update(
        &(kiln_cpu_rows){kernels, t->keys, 0, 1, kiln_cpu_whole_panels(a->keys) * a->depth},
        KILN_FN_MUL, kiln_cpu_number(&((const kiln_attention_attrs *)t->job->attrs)->scale));
    kernels->pack(v.data, v.pitch, t->values, a->keys, a->width);
}

/* What is added to the scores of some queries. */
static kiln_map_operand mask_for(const head_task *t, kiln_range rows) {
    static const float open = 0, shut = -INFINITY;
    const attention *a = t->job->state;
    const kiln_view *mask = &t->job->inputs[MASK];
    const int64_t *strides = a->mask_strides, size = (int64_t)kiln_dtype_size(mask->dtype);
    if (!mask->dtype) return (kiln_map_operand){0};
    const char *from =
        (const char *)mask->data +
        (t->sample * strides[0] + t->head * strides[1] + rows.first * strides[2]) * size;
    if (!a->converts_mask) return (kiln_map_operand){(const float *)from, strides[2]};
    const kiln_cpu_rows added = {t->job->machine->kernels, t->mask, a->keys,
                                 strides[2] ? rows.end - rows.first : 1, a->keys};
    for (int64_t r = 0; r < added.rows; r++) {
        float *row = t->mask + r * a->keys;
        added.kernels->widen(mask->dtype, from + r * strides[2] * size, row, mask->shape.dims[3]);
        for (int64_t c = mask->shape.dims[3]; c < a->keys; c++) row[c] = row[0];
    }
    if (mask->dtype == KILN_BOOL) {
        kiln_cpu_ternary(&added, KILN_FN_SELECT, kiln_cpu_itself(&added), kiln_cpu_number(&open),
                         kiln_cpu_number(&shut));
    }
    return (kiln_map_operand){t->mask, strides[2] ? a->keys : 0};
}

/* result = left right + added. The panels of `right` are `panel_depth` deep. */
static void multiply(const kiln_cpu_rows *result, kiln_map_operand left, int64_t depth,
                     const float *right, int64_t panel_depth, kiln_map_operand added) {
    const void *table[MOST_ROWS];
    for (int64_t r = 0; r < result->rows; r++) table[r] = left.data + r * left.pitch;
    for (int64_t column = 0; column < result->columns; column += KILN_STRIP) {
        result->kernels->gemm(
            &(kiln_gemm_block){.a = table,
                               .segments = 1,
                               .depth = depth,
                               .b = right + column * panel_depth,
                               .panel_stride = panel_depth * KILN_PANEL,
                               .c = result->data + column,
                               .c_pitch = result->pitch,
                               .rows = result->rows,
                               .columns = kiln_min(result->columns - column, KILN_STRIP),
                               .finish = {NULL, added.data ? added.data + column : NULL,
                                          added.pitch, -INFINITY, INFINITY}});
    }
}

static int64_t keys_seen_by(const kiln_cpu_job *job, int64_t query) {
    const attention *a = job->state;
    if (!((const kiln_attention_attrs *)job->attrs)->causal) return a->keys;
    return kiln_max(query + 1 + a->keys - a->queries, 0);
}

static void attend(const head_task *t, kiln_range rows) {
    const kiln_cpu_job *job = t->job;
    const attention *a = job->state;
    const int64_t count = rows.end - rows.first,
                  keys = kiln_max(keys_seen_by(job, rows.end - 1), 1);
    const kiln_cpu_rows scores = {job->machine->kernels, t->scores, a->score_pitch, count, keys};
    kiln_map_operand queries = head_of(job, QUERIES, t->sample, t->head);
    queries.data += rows.first * queries.pitch;
    multiply(&scores, queries, a->depth, t->keys, a->depth, mask_for(t, rows));

    float tops[MOST_ROWS], scales[MOST_ROWS];
    for (int64_t r = 0; r < count; r++) {
        for (int64_t c = keys_seen_by(job, rows.first + r); c < keys; c++)
            t->scores[r * a->score_pitch + c] = -INFINITY;
    }
    scores.kernels->exponentiate(
        &(kiln_exponentials){t->scores, t->scores, a->score_pitch, count, keys, tops, scales});
    for (int64_t r = 0; r < count; r++) {
        scales[r] = tops[r] == -INFINITY ? 0 : 1 / scales[r];
        if (tops[r] == -INFINITY)
            memset(t->scores + r * a->score_pitch, 0, (size_t)keys * sizeof(float));
    }

    float *y = (float *)job->outputs[0].data +
               ((t->sample * a->queries + rows.first) * a->heads + t->head) * a->width;
    const kiln_cpu_rows result = {scores.kernels, y, a->heads * a->width, count, a->width};
    multiply(&result, kiln_cpu_itself(&scores), keys, t->values, a->keys, (kiln_map_operand){0});
    kiln_cpu_update(&result, KILN_FN_MUL, (kiln_map_operand){scales, 1, true});
}

static void run_units(const void *argument, kiln_range units, int thread) {
    const kiln_cpu_job *job = argument;
    const attention *a = job->state;
    head_task t = {.job = job,
                   .keys = kiln_cpu_private(job, thread, a->packed_keys),
                   .values = kiln_cpu_private(job, thread, a->packed_values),
                   .scores = kiln_cpu_private(job, thread, a->scores),
                   .mask = kiln_cpu_private(job, thread, a->mask)};
    const int64_t units_per_group = a->query_parts * (a->heads / a->groups);
    const int64_t blocks = kiln_ceil_div(a->queries, a->block_rows);
    for (int64_t unit = units.first; unit < units.end; unit++) {
        t.sample = unit / a->query_parts / a->heads;
        t.head = unit / a->query_parts % a->heads;
        if (unit == units.first || unit % units_per_group == 0)
            pack_group(&t, unit / units_per_group % a->groups);
        /* Parts take turns at the blocks, since under a causal mask the later ones take longer. */
        for (int64_t block = unit % a->query_parts; block < blocks; block += a->query_parts) {
            attend(&t, kiln_cpu_share(a->queries, KILN_CPU_ROW_GRANULE, blocks, block));
        }
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const attention *a = job->state;
    const int64_t heads = job->outputs[0].shape.dims[0] * a->heads;
    const double cycles = (double)(heads * (a->queries + 8)) *
                          (double)(a->keys * (a->depth + a->width + 16)) / KILN_PANEL;
    kiln_cpu_spread(job, run_units, job, heads * a->query_parts, (int64_t)fmin(cycles, 1e15));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_attention = {.name = "attention",
                                              .state_size = sizeof(attention),
                                              .prepare = prepare,
                                              .settle = merge_slices,
                                              .run = run};
