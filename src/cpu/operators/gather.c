/* Gather, from tables that may be packed for a MatMul, or stored narrow. */
#include <string.h>

#include "cpu/matrix.h"
#include "cpu/operators/operators.h"

/* The table is [outer, size, width]. Each of `batches` runs of `outer` has its own indices. */
typedef struct gather {
    int64_t outer, size, width, batches, per_batch;
    size_t indices;
} gather;

static bool prepare(kiln_cpu_job *job) {
    const kiln_gather_attrs *attrs = job->attrs;
    const kiln_view *x = &job->inputs[0];
    const int64_t count = kiln_shape_count(&job->inputs[1].shape);
    gather *g = job->state;
    g->outer = kiln_shape_product(&x->shape, 0, attrs->axis);
    g->size = x->shape.dims[attrs->axis];
    g->width = kiln_shape_product(&x->shape, attrs->axis + 1, x->shape.rank);
    g->batches = kiln_shape_product(&x->shape, 0, attrs->batch_dims);
    g->per_batch = count / g->batches;
    g->indices = kiln_cpu_reserve_shared(job, count, sizeof(int64_t));
    return job->outputs[0].dtype == x->dtype || job->outputs[0].dtype == KILN_F32;
}

/* Copies `count` elements of the table's dtype to the output, from its element `place` on. */
static void emit(const kiln_cpu_job *job, const char *from, int64_t place, int64_t count,
                 size_t size) {
    const kiln_view *x = &job->inputs[0], *y = &job->outputs[0];
    if (x->dtype != y->dtype) {
        job->machine->kernels->widen(x->dtype, from, (float *)y->data + place, count);
    } else if (count == 1 && size == sizeof(float)) {
        memcpy((float *)y->data + place, from, sizeof(float));
    } else {
        memcpy((char *)y->data + (size_t)place * size, from, (size_t)count * size);
    }
}

static void emit_packed(const kiln_cpu_job *job, int64_t index, int64_t place, size_t size) {
    enum { PIECE = 256 };
    const kiln_cpu_matrix table = kiln_cpu_weight_matrix(job, 0);
    union {
        uint32_t wide[PIECE];
        uint16_t narrow[PIECE];
        uint8_t bytes[PIECE];
    } piece;
    for (int64_t done = 0; done < table.column_stride; done += PIECE) {
        const int64_t count = kiln_min(table.column_stride - done, PIECE);
        for (int64_t i = 0; i < count; i++) {
            const int64_t at = table.packing == KILN_PACKING_WORDS16
                                   ? kiln_cpu_word_index(&table, index, done + i)
                                   : kiln_cpu_packed_index(&table, index, done + i);
            if (size == sizeof(float)) {
                piece.wide[i] = ((const uint32_t *)table.data)[at];
            } else if (size == 1) {
                piece.bytes[i] = ((const uint8_t *)table.data)[at];
            } else {
                piece.narrow[i] = ((const uint16_t *)table.data)[at];
            }
        }
        emit(job, (const char *)&piece, place + done, count, size);
    }
}

static void gather_rows(const void *argument, kiln_range rows, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const gather *g = job->state;
    const size_t size = kiln_dtype_size(job->inputs[0].dtype);
    const bool is_packed = kiln_cpu_packing(job->step->inputs[0]) != KILN_PACKING_PLAIN;
    for (int64_t row = rows.first; row < rows.end;) {
        const int64_t outer = row / g->per_batch, batch = outer / (g->outer / g->batches);
        const int64_t *index =
            (const int64_t *)(job->shared + g->indices) + batch * g->per_batch + row % g->per_batch;
        const char *table =
            (const char *)job->inputs[0].data + (size_t)(outer * g->size * g->width) * size;
        for (int64_t end = kiln_min(rows.end, (outer + 1) * g->per_batch); row < end;
             row++, index++) {
            if (is_packed) {
                emit_packed(job, *index, row * g->width, size);
            } else {
                emit(job, table + (size_t)(*index * g->width) * size, row * g->width, g->width,
                     size);
            }
        }
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const gather *g = job->state;
    int64_t *indices = (int64_t *)(job->shared + g->indices);
    for (int64_t i = 0; i < g->batches * g->per_batch; i++) {
        KILN_TRY(kiln_read_index(&job->inputs[1], i, g->size, &indices[i]));
    }
    const int64_t rows = g->outer * g->per_batch;
    kiln_cpu_spread(job, gather_rows, job, rows, rows * (g->width / 2 + 8));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_gather = {
    .name = "gather", .state_size = sizeof(gather), .prepare = prepare, .run = run};
