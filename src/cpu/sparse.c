#include "cpu/sparse.h"

#include <stdalign.h>
#include <string.h>

enum { SLAB_GRANULE = 8, MOST_ENTRIES = 256 << 10 };

/* A layer that would not gain at this density does not look at its rows. */
static const double USUAL_DENSITY = 0.4;

static int64_t slab_count(const kiln_cpu_sparse *sparse) {
    return kiln_ceil_div(sparse->depth, sparse->multiplier->depth);
}

static kiln_range slab_at(const kiln_cpu_sparse *sparse, int64_t index) {
    return kiln_cpu_share(sparse->depth, SLAB_GRANULE, slab_count(sparse), index);
}

static int64_t most_entries(const kiln_cpu_sparse *sparse, int64_t rows, int64_t length) {
    return kiln_ceil_div(rows, 2) *
           (length * sparse->multiplier->entries_per_step + KILN_SPARE_ENTRIES);
}

double kiln_cpu_sparse_cost(const kiln_cpu_sparse *sparse, int64_t rows, double density) {
    const kiln_sparse_multiplier *m = sparse->multiplier;
    /* Bringing a weight into the first-level cache takes as long as four rows. */
    return (density + 4 / (double)rows) * m->cost.product +
           m->cost.element / (double)sparse->columns + m->cost.result / (double)sparse->depth;
}

static const kiln_sparse_multiplier *multiplier_for(const kiln_cpu_job *job) {
    const kiln_packing packing = kiln_cpu_packing(job->step->inputs[1]);
    const kiln_dtype dtype = job->inputs[0].dtype;
    if (dtype == KILN_U8 && packing == KILN_PACKING_WORDS16) return job->machine->bytes->sparse;
    return dtype == KILN_F32 && packing == KILN_PACKING_PANEL16 ? job->machine->kernels->sparse
                                                                : NULL;
}

kiln_cpu_sparse kiln_cpu_reserve_sparse(kiln_cpu_job *job, const kiln_cpu_partition *partition,
                                        int64_t rows, int64_t depth) {
    const int64_t listers = kiln_min(partition->column_parts, job->machine->threads);
    kiln_cpu_sparse s = {multiplier_for(job), depth, kiln_ceil_div(partition->columns, listers)};
    if (!s.multiplier || !kiln_cpu_groups_start_panels(job, partition->columns) ||
        depth < 2 * KILN_PANEL || kiln_cpu_sparse_cost(&s, rows, USUAL_DENSITY) >= 1)
        return (kiln_cpu_sparse){0};
    const kiln_cpu_job before = *job;
    const int64_t pairs = kiln_ceil_div(rows, 2), slabs = slab_count(&s);
    s.capacity = kiln_min(slabs * most_entries(&s, rows, s.multiplier->depth), MOST_ENTRIES);
    s.upper = kiln_cpu_reserve_private(job, kiln_cpu_skewed(s.capacity), s.multiplier->value_size);
    s.lower = kiln_cpu_reserve_private(job, s.capacity, s.multiplier->value_size);
    s.steps = kiln_cpu_reserve_private(job, s.capacity, sizeof(uint8_t));
    s.counts = kiln_cpu_reserve_private(job, pairs * slabs, sizeof(uint8_t));
    s.totals = kiln_cpu_reserve_private(job, slabs, sizeof(int64_t));
    s.partial =
        kiln_cpu_reserve_private(job, 2 * pairs * s.multiplier->panels * KILN_PANEL, sizeof(float));
    /* The rest is left for what the job has yet to reserve, and for its chain. */
    if (kiln_cpu_scratch_size(job) <= job->machine->workspace / 2) return s;
    *job = before;
    return (kiln_cpu_sparse){0};
}

static inline int count_steps(kiln_dtype dtype, const void *upper, const void *lower, int64_t first,
                              int64_t length) {
    int count = 0;
    if (dtype == KILN_F32) {
        const float *a = (const float *)upper + first, *b = (const float *)lower + first;
        for (int64_t k = 0; k < length; k++) count += (a[k] != 0) | (b[k] != 0);
    } else {
        const uint8_t *a = (const uint8_t *)upper + first, *b = (const uint8_t *)lower + first;
        for (int64_t k = 0; k < length; k++) count += (a[k] | b[k]) != 0;
    }
    return count;
}

double kiln_cpu_sample_density(const kiln_row_runs *rows) {
    enum { SAMPLES = 18, LENGTH = 16, ENOUGH_IF_FULL = 3 };
    const int64_t length = kiln_min(rows->depth, LENGTH);
    int count = 0;
    for (int64_t i = 0, segment = 0; i < SAMPLES; i++) {
        const int64_t row = i * rows->rows / SAMPLES,
                      first = (rows->depth - length) * i / (SAMPLES - 1);
        const void *const *runs = rows->runs + segment * rows->rows + row;
        const void *lower = runs[row + 1 < rows->rows];
        /* The compiler vectorises a constant length. */
        count += length == LENGTH ? count_steps(rows->dtype, runs[0], lower, first, LENGTH)
                                  : count_steps(rows->dtype, runs[0], lower, first, length);
        if (i + 1 == ENOUGH_IF_FULL && count == ENOUGH_IF_FULL * length) return 1;
        if (++segment == rows->segments) segment = 0;
    }
    return count / (double)(SAMPLES * length);
}

static kiln_nonzeros lists_of(const kiln_cpu_job *job, const kiln_cpu_sparse *sparse, int thread) {
    return (kiln_nonzeros){kiln_cpu_private(job, thread, sparse->upper),
                           kiln_cpu_private(job, thread, sparse->lower),
                           kiln_cpu_private(job, thread, sparse->steps),
                           kiln_cpu_private(job, thread, sparse->counts)};
}

static kiln_nonzeros next_slab(const kiln_cpu_sparse *sparse, kiln_nonzeros lists, int64_t entries,
                               int64_t rows) {
    const size_t size = (size_t)entries * sparse->multiplier->value_size;
    return (kiln_nonzeros){(char *)lists.upper + size, (char *)lists.lower + size,
                           lists.steps + entries, lists.counts + kiln_ceil_div(rows, 2)};
}

bool kiln_cpu_list_rows(const kiln_cpu_job *job, const kiln_cpu_sparse *sparse,
                        const kiln_row_runs *rows, double dense_cost, int thread) {
    if (!sparse->multiplier ||
        kiln_cpu_sparse_cost(sparse, rows->rows, kiln_cpu_sample_density(rows)) >= dense_cost)
        return false;
    int64_t *totals = kiln_cpu_private(job, thread, sparse->totals), room = sparse->capacity;
    kiln_nonzeros lists = lists_of(job, sparse, thread);
    for (int64_t i = 0, count = slab_count(sparse); i < count; i++) {
        const kiln_range slab = slab_at(sparse, i);
        const int64_t length = slab.end - slab.first;
        if (most_entries(sparse, rows->rows, length) > room) return false;
        totals[i] = sparse->multiplier->list(rows, slab.first, length, lists);
        lists = next_slab(sparse, lists, totals[i], rows->rows);
        room -= totals[i];
    }
    return true;
}

static void multiply_strip(const kiln_cpu_sparse *sparse, const kiln_cpu_product *p,
                           kiln_sparse_block block, const int64_t *totals, kiln_range columns) {
    alignas(KILN_ALIGNMENT) float starts[KILN_STRIP] = {0};
    kiln_cpu_results to;
    kiln_cpu_find_results(p, columns.first, &to);
    block.columns = columns.end - columns.first;
    block.starts = starts;
    block.c = to.sums;
    block.finish = to.finish;
    block.rescaling = &to.rescaling;
    if (to.sums && to.finish.bias)
        memcpy(starts, to.finish.bias, (size_t)block.columns * sizeof(float));
    const int panels = (int)kiln_ceil_div(block.columns, KILN_PANEL);
    for (int64_t i = 0, count = slab_count(sparse); i < count; i++) {
        const kiln_range slab = slab_at(sparse, i);
        block.is_first = i == 0;
        block.is_last = i == count - 1;
        block.depth = slab.end - slab.first;
        block.b = kiln_cpu_panels_of(p, columns, slab, &block.panel_stride);
        if (!p->has_b_cached) {
            block.lookahead = block.is_last ? kiln_cpu_look_at(p, columns.end, 0, panels)
                                            : kiln_cpu_look_at(p, columns.first, slab.end, panels);
        }
        sparse->multiplier->gemm(&block);
        block.a = next_slab(sparse, block.a, totals[i], block.rows);
    }
    kiln_cpu_complete(p->target, p->rows, columns);
}

void kiln_cpu_multiply_listed(const kiln_cpu_job *job, const kiln_cpu_sparse *sparse,
                              const kiln_cpu_product *p, int thread) {
    const kiln_sparse_block block = {.a = lists_of(job, sparse, thread),
                                     .partial = kiln_cpu_private(job, thread, sparse->partial),
                                     .c_pitch = p->target->pitch,
                                     .rows = p->rows.end - p->rows.first};
    const int64_t strips = kiln_ceil_div(p->columns.end - p->columns.first,
                                         (int64_t)sparse->multiplier->panels * KILN_PANEL);
    for (int64_t i = 0; i < strips; i++) {
        multiply_strip(sparse, p, block, kiln_cpu_private(job, thread, sparse->totals),
                       kiln_cpu_strip_at(p->columns, strips, i));
    }
}
