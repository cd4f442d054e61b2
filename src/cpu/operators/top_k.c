/* TopK along long rows of float32. A row is folded into a matrix, whose columns' extremes are found
 * with vectors. No column whose extreme is worse than those of k others holds a result. */
#include <math.h>

#include "cpu/matrix.h"
#include "cpu/operators/operators.h"
#include "ops/heap.h"
#include "ops/lanes.h"
#include "ops/walk.h"

enum { LEAST_FOLDS = 3 };

typedef struct top_k {
    int64_t rows, length, k, columns;
    size_t extremes, heap;
} top_k;

static bool prepare(kiln_cpu_job *job) {
    const int axis = ((const kiln_top_k_attrs *)job->attrs)->axis;
    const kiln_lines lines = kiln_lines_along(&job->inputs[0].shape, axis);
    top_k *t = job->state;
    *t = (top_k){lines.outer, lines.size, job->outputs[0].shape.dims[axis]};
    /* There are about as many columns to rank as there are elements in the best k of them. */
    t->columns = kiln_cpu_whole_panels((int64_t)sqrt((double)t->length * (double)t->k));
    if (job->inputs[0].dtype != KILN_F32 || lines.inner != 1 || !t->k ||
        t->length < LEAST_FOLDS * t->columns)
        return false;
    t->extremes = kiln_cpu_reserve_private(job, t->columns, sizeof(float));
    t->heap = kiln_cpu_reserve_private(job, t->k, sizeof(kiln_ranked));
    return kiln_cpu_scratch_size(job) <= job->machine->workspace;
}

/* The best entries so far. Once there are k, they are a heap with the worst on top. */
typedef struct selection {
    kiln_ranked *heap;
    int64_t count, k;
    float sign;  /* 1 if the greatest are best, else -1. */
    float least; /* No result is less than this, once multiplied by the sign. */
} selection;

static void admit(selection *s, const float *x, int64_t index) {
    const int64_t rank = kiln_lane_rank(KILN_F32, (kiln_lane){.f = x[index]});
    const kiln_ranked entry = {s->sign < 0 ? ~rank : rank, index};
    if (s->count < s->k) {
        s->heap[s->count++] = entry;
        if (s->count < s->k) return;
        kiln_heap_build(s->heap, s->k, true);
    } else if (kiln_comes_first(entry, *s->heap)) {
        *s->heap = entry;
        kiln_heap_sink(s->heap, s->k, 0, true);
    }
    s->least = s->sign * x[s->heap->index];
}

/* A NaN is never ruled out here, and rules nothing out. */
static bool is_ruled_out(const selection *s, float x) {
    return s->sign * x < s->least;
}

static void offer(selection *s, const float *x, int64_t first, int64_t end, int64_t stride) {
    for (int64_t i = first; i < end; i += stride) {
        if (!is_ruled_out(s, x[i])) admit(s, x, i);
    }
}

static void select_rows(const void *argument, kiln_range rows, int thread) {
    const kiln_cpu_job *job = argument;
    const top_k *t = job->state;
    const bool smallest = ((const kiln_top_k_attrs *)job->attrs)->smallest;
    const int64_t folds = t->length / t->columns, folded = folds * t->columns;
    float *extremes = kiln_cpu_private(job, thread, t->extremes);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *x = (const float *)job->inputs[0].data + row * t->length;
        job->machine->kernels->reduce_columns(smallest ? KILN_REDUCE_MIN : KILN_REDUCE_MAX, x,
                                              t->columns, folds, t->columns, NULL, 1, extremes);
        selection s = {kiln_cpu_private(job, thread, t->heap), 0, t->k, smallest ? -1 : 1,
                       -INFINITY};
        offer(&s, extremes, 0, t->columns, 1);
        s.count = 0; /* The columns leave only their bound. */
        for (int64_t column = 0; column < t->columns; column++) {
            if (!is_ruled_out(&s, extremes[column])) offer(&s, x, column, folded, t->columns);
        }
        offer(&s, x, folded, t->length, 1);
        for (; s.count; kiln_heap_pop(s.heap, s.count--, true)) {
            const int64_t place = row * t->k + s.count - 1;
            ((float *)job->outputs[0].data)[place] = x[s.heap->index];
            ((int64_t *)job->outputs[1].data)[place] = s.heap->index;
        }
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const top_k *t = job->state;
    kiln_cpu_spread(job, select_rows, job, t->rows,
                    t->rows * (t->length / 4 + 8 * t->columns + 200 * t->k));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_top_k = {
    .name = "top_k", .state_size = sizeof(top_k), .prepare = prepare, .run = run};
