/* GatherElements of four-byte elements, where the indices are as large as the table along every
 * other axis. */
#include <stdatomic.h>
#include <string.h>

#include "cpu/operators/operators.h"
#include "ops/walk.h"

/* The table's lines, and how many elements are taken from each. */
typedef struct gather_elements {
    kiln_lines lines;
    int64_t count;
} gather_elements;

static bool prepare(kiln_cpu_job *job) {
    const int axis = ((const kiln_axis_attrs *)job->attrs)->axis;
    const kiln_lines taken = kiln_lines_along(&job->inputs[1].shape, axis);
    gather_elements *g = job->state;
    *g = (gather_elements){kiln_lines_along(&job->inputs[0].shape, axis), taken.size};
    return kiln_dtype_size(job->inputs[0].dtype) == sizeof(uint32_t) &&
           taken.outer == g->lines.outer && taken.inner == g->lines.inner;
}

typedef struct gathering {
    const kiln_cpu_job *job;
    atomic_bool *has_failed;
} gathering;

static void gather_blocks(const void *argument, kiln_range blocks, int thread) {
    (void)thread;
    const gathering *run = argument;
    const kiln_cpu_job *job = run->job;
    const gather_elements *g = job->state;
    const int64_t size = g->lines.size, inner = g->lines.inner, block_size = g->count * inner;
    const kiln_view indices = job->inputs[1];
    uint32_t *y = job->outputs[0].data;
    for (int64_t block = blocks.first; block < blocks.end; block++) {
        const uint32_t *table = (const uint32_t *)job->inputs[0].data + block * size * inner;
        for (int64_t at = block * block_size, end = at + block_size, line = 0; at < end; at++) {
            int64_t index = indices.dtype == KILN_I32 ? ((const int32_t *)indices.data)[at]
                                                      : ((const int64_t *)indices.data)[at];
            if (index < 0) index += size;
            if ((uint64_t)index >= (uint64_t)size) {
                atomic_store(run->has_failed, true);
                return;
            }
            memcpy(y + at, table + index * inner + line, sizeof *y);
            if (++line == inner) line = 0;
        }
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    atomic_bool has_failed = false;
    kiln_cpu_spread(job, gather_blocks, &(gathering){job, &has_failed},
                    ((const gather_elements *)job->state)->lines.outer,
                    3 * kiln_shape_count(&job->outputs[0].shape));
    /* The reference kernel names the first wrong index. */
    return has_failed ? job->step->node->op->reference(&job->call) : NULL;
}

const kiln_cpu_operator kiln_cpu_gather_elements = {.name = "gather_elements",
                                                    .state_size = sizeof(gather_elements),
                                                    .prepare = prepare,
                                                    .run = run};
