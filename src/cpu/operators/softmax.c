/* Softmax of float32, along any axis. */
#include <math.h>

#include "cpu/operators/operators.h"
#include "cpu/rows.h"
#include "ops/walk.h"

enum { CACHED_FLOATS = 2048 };

static bool prepare(kiln_cpu_job *job) {
    const int axis = ((const kiln_softmax_attrs *)job->attrs)->axis;
    *(kiln_lines *)job->state = kiln_lines_along(&job->inputs[0].shape, axis);
    return job->inputs[0].dtype == KILN_F32;
}

static void softmax_rows(const kiln_cpu_rows *y, const float *x, bool is_log) {
    float tops[KILN_STRIP], sums[KILN_STRIP];
    y->kernels->exponentiate(
        &(kiln_exponentials){x, y->data, y->pitch, y->rows, y->columns, tops, sums});
    for (int64_t r = 0; r < y->rows; r++) sums[r] = is_log ? logf(sums[r]) : 1 / sums[r];
    if (is_log)
        kiln_cpu_binary(y, KILN_FN_SUB, (kiln_map_operand){x, y->pitch},
                        (kiln_map_operand){tops, 1, true});
    kiln_cpu_update(y, is_log ? KILN_FN_SUB : KILN_FN_MUL, (kiln_map_operand){sums, 1, true});
}

static void softmax_columns(const kiln_cpu_rows *y, const float *x, bool is_log) {
    float tops[KILN_STRIP], sums[KILN_STRIP];
    const kiln_map_operand input = {x, y->pitch};
    y->kernels->reduce_columns(KILN_REDUCE_MAX, x, y->pitch, y->rows, y->columns, NULL, 1, tops);
    kiln_cpu_binary(y, KILN_FN_SUB, input, (kiln_map_operand){tops});
    kiln_cpu_unary(y, KILN_FN_EXP, kiln_cpu_itself(y));
    y->kernels->reduce_columns(KILN_REDUCE_SUM, y->data, y->pitch, y->rows, y->columns, NULL, 1,
                               sums);
    for (int64_t c = 0; c < y->columns; c++) sums[c] = is_log ? logf(sums[c]) : 1 / sums[c];
    if (is_log) kiln_cpu_binary(y, KILN_FN_SUB, input, (kiln_map_operand){tops});
    kiln_cpu_update(y, is_log ? KILN_FN_SUB : KILN_FN_MUL, (kiln_map_operand){sums});
}

static void softmax_units(const void *argument, kiln_range units, int thread) {
    (void)thread;
    const kiln_cpu_job *job = argument;
    const kiln_cpu_kernels *kernels = job->machine->kernels;
    const kiln_lines *lines = job->state;
    const bool is_log = ((const kiln_softmax_attrs *)job->attrs)->log;
    const int64_t size = lines->size, inner = lines->inner,
                  strips = kiln_ceil_div(inner, KILN_STRIP);
    const float *x = job->inputs[0].data;
    float *y = job->outputs[0].data;
    if (inner == 1) {
        const int64_t most = kiln_min(kiln_ceil_div(CACHED_FLOATS, size), KILN_STRIP);
        for (int64_t row = units.first; row < units.end; row += most) {
            softmax_rows(&(kiln_cpu_rows){kernels, y + row * size, size,
                                          kiln_min(units.end - row, most), size},
                         x + row * size, is_log);
        }
        return;
    }
    for (int64_t unit = units.first; unit < units.end; unit++) {
        const int64_t column = unit % strips * KILN_STRIP,
                      first = unit / strips * size * inner + column;
        softmax_columns(
            &(kiln_cpu_rows){kernels, y + first, inner, size, kiln_min(inner - column, KILN_STRIP)},
            x + first, is_log);
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    const kiln_lines *lines = job->state;
    const int64_t units = lines->outer * kiln_ceil_div(lines->inner, KILN_STRIP);
    kiln_cpu_spread(job, softmax_units, job, units,
                    units * 100 + kiln_shape_count(&job->inputs[0].shape));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_softmax = {
    .name = "softmax", .state_size = sizeof(kiln_lines), .prepare = prepare, .run = run};
