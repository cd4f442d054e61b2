/* RNN. Each step's product is cut the same way, so every thread keeps its weights in its cache. */
#include <string.h>

#include "cpu/operators/operators.h"
#include "cpu/partition.h"
#include "cpu/product.h"
#include "cpu/rows.h"

enum { INPUT, RECURRENCE, BIAS, FIRST_H, FIRST_C, LENGTHS };

typedef struct rnn {
    int64_t steps, batch, hidden, width;
    size_t gates, candidates, reset_state, table;
} rnn;

static bool prepare(kiln_cpu_job *job) {
    const int64_t *dims = job->inputs[INPUT].shape.dims;
    rnn *r = job->state;
    *r = (rnn){dims[0], dims[1], job->inputs[RECURRENCE].shape.dims[1], dims[2]};
    r->gates = kiln_cpu_reserve_shared(job, r->batch * r->width, sizeof(float));
    r->candidates = kiln_cpu_reserve_shared(job, r->batch * r->width, sizeof(float));
    r->reset_state = kiln_cpu_reserve_shared(job, r->batch * r->hidden, sizeof(float));
    r->table = kiln_cpu_reserve_private(job, r->batch, sizeof(float *));
    return job->inputs[INPUT].dtype == KILN_F32 &&
           kiln_cpu_stage_floats(job, RECURRENCE, KILN_PACKING_PANEL16) &&
           kiln_cpu_stage_floats(job, BIAS, KILN_PACKING_PLAIN);
}

typedef struct recurrence {
    const kiln_cpu_job *job;
    const float *state;
    int64_t first_column;
    kiln_cpu_partition partition;
    kiln_cpu_target target;
} recurrence;

/* The product of `state` with the recurrent weights of some gates, plus their bias. */
static recurrence product_for(const kiln_cpu_job *job, const float *state, int first_gate,
                              int end_gate, size_t result) {
    const rnn *r = job->state;
    const int64_t first = first_gate * r->hidden / KILN_PANEL * KILN_PANEL;
    recurrence p = {job, state, first,
                    kiln_cpu_partition_product(job, 1, r->batch, r->hidden,
                                               end_gate * r->hidden - first, KILN_CPU_MOST_ROWS),
                    kiln_cpu_plain_target((float *)(job->shared + result), r->width)};
    p.target.finish.bias = job->inputs[BIAS].data;
    return p;
}

static void multiply_part(const void *argument, int64_t task, int thread) {
    const recurrence *p = argument;
    const rnn *r = p->job->state;
    const kiln_cpu_part part = kiln_cpu_part_of(&p->partition, task);
    const void **table = kiln_cpu_private(p->job, thread, r->table);
    for (int64_t row = part.rows.first; row < part.rows.end; row++)
        table[row - part.rows.first] = p->state + row * r->hidden;
    kiln_cpu_multiply(&(kiln_cpu_product){
        .kernels = p->job->machine->kernels,
        .a = table,
        .segments = 1,
        .depth = r->hidden,
        .b = {p->job->inputs[RECURRENCE].data, KILN_F32, KILN_PACKING_PANEL16, r->hidden, 1},
        .rows = part.rows,
        .columns = {p->first_column + part.columns.first, p->first_column + part.columns.end},
        .target = &p->target});
}

/* One sample at one step. Each block is one row of `hidden` floats. */
typedef struct cell {
    const kiln_cpu_job *job;
    int64_t sample;
    const float *x;
    kiln_cpu_rows h, c;
} cell;

static kiln_cpu_rows scratch_row(const cell *at, size_t scratch, int64_t pitch, int gate) {
    kiln_cpu_rows row = at->h;
    row.data = (float *)(at->job->shared + scratch) + at->sample * pitch + gate * row.columns;
    return row;
}

/* Adds the input to a gate's product, in `scratch`, and applies `fn`. */
static kiln_map_operand activate(const cell *at, size_t scratch, int gate, kiln_fn fn) {
    const kiln_cpu_rows row = scratch_row(at, scratch, ((const rnn *)at->job->state)->width, gate);
    kiln_cpu_update(&row, KILN_FN_ADD, (kiln_map_operand){at->x + gate * row.columns});
    kiln_cpu_unary(&row, fn, kiln_cpu_itself(&row));
    return kiln_cpu_itself(&row);
}

static void step_tanh(const cell *at) {
    kiln_cpu_unary(&at->h, KILN_FN_CAST,
                   activate(at, ((const rnn *)at->job->state)->gates, 0, KILN_FN_TANH));
}

static void step_lstm(const cell *at) {
    enum { IN, OUT, FORGET, CELL };
    const size_t gates = ((const rnn *)at->job->state)->gates;
    kiln_cpu_update(&at->c, KILN_FN_MUL, activate(at, gates, FORGET, KILN_FN_SIGMOID));
    kiln_cpu_ternary(&at->c, KILN_FN_MULTIPLY_ADD, activate(at, gates, IN, KILN_FN_SIGMOID),
                     activate(at, gates, CELL, KILN_FN_TANH), kiln_cpu_itself(&at->c));
    kiln_cpu_unary(&at->h, KILN_FN_TANH, kiln_cpu_itself(&at->c));
    kiln_cpu_update(&at->h, KILN_FN_MUL, activate(at, gates, OUT, KILN_FN_SIGMOID));
}

enum { UPDATE, RESET, CANDIDATE };

/* h = candidate + update * (h - candidate) */
static void update_gru(const cell *at, size_t candidates) {
    const kiln_map_operand candidate = activate(at, candidates, CANDIDATE, KILN_FN_TANH);
    const kiln_map_operand update =
        activate(at, ((const rnn *)at->job->state)->gates, UPDATE, KILN_FN_SIGMOID);
    kiln_cpu_update(&at->h, KILN_FN_SUB, candidate);
    kiln_cpu_ternary(&at->h, KILN_FN_MULTIPLY_ADD, kiln_cpu_itself(&at->h), update, candidate);
}

static void step_gru_resetting_after(const cell *at) {
    const rnn *r = at->job->state;
    const kiln_cpu_rows product = scratch_row(at, r->gates, r->width, CANDIDATE);
    kiln_cpu_update(&product, KILN_FN_MUL, activate(at, r->gates, RESET, KILN_FN_SIGMOID));
    update_gru(at, r->gates);
}

static void reset_gru(const cell *at) {
    const rnn *r = at->job->state;
    const kiln_cpu_rows state = scratch_row(at, r->reset_state, r->hidden, 0);
    kiln_cpu_binary(&state, KILN_FN_MUL, kiln_cpu_itself(&at->h),
                    activate(at, r->gates, RESET, KILN_FN_SIGMOID));
}

static void step_gru(const cell *at) {
    update_gru(at, ((const rnn *)at->job->state)->candidates);
}

typedef struct pass {
    const kiln_cpu_job *job;
    int64_t step;
    void (*apply)(const cell *at);
} pass;

static void apply_to_samples(const void *argument, kiln_range samples, int thread) {
    (void)thread;
    const pass *p = argument;
    const kiln_cpu_job *job = p->job;
    const rnn *r = job->state;
    const kiln_view *lengths = &job->inputs[LENGTHS];
    const size_t row_size = (size_t)r->hidden * sizeof(float);
    for (int64_t sample = samples.first; sample < samples.end; sample++) {
        const int64_t length =
            lengths->dtype
                ? kiln_min(kiln_max(kiln_load_int(lengths->dtype, lengths->data, sample), 0),
                           r->steps)
                : r->steps;
        const bool is_over = p->step >= length,
                   reverses = !is_over && ((const kiln_rnn_attrs *)job->attrs)->reverse;
        const int64_t row = (reverses ? length - 1 - p->step : p->step) * r->batch + sample;
        float *y = (float *)job->outputs[0].data + row * r->hidden;
        if (is_over) {
            memset(y, 0, row_size);
            continue;
        }
        cell at = {job, sample, (const float *)job->inputs[INPUT].data + row * r->width};
        at.c = at.h =
            (kiln_cpu_rows){job->machine->kernels,
                            (float *)job->outputs[1].data + sample * r->hidden, 0, 1, r->hidden};
        at.c.data = (float *)job->outputs[2].data + sample * r->hidden;
        p->apply(&at);
        memcpy(y, at.h.data, row_size);
    }
}

static void run_pass(const recurrence *product, int64_t step, void (*apply)(const cell *at)) {
    const kiln_cpu_job *job = product->job;
    const rnn *r = job->state;
    kiln_team_run(job->machine->team, multiply_part, product,
                  kiln_cpu_part_count(&product->partition));
    kiln_cpu_spread(job, apply_to_samples, &(pass){job, step, apply}, r->batch,
                    r->batch * (r->width * 2 + 300));
}

static void start_state(void *state, const void *first, size_t size) {
    if (first) {
        memcpy(state, first, size);
    } else {
        memset(state, 0, size);
    }
}

static kiln_error *run(const kiln_cpu_job *job) {
    static void (*const first_passes[])(const cell *) = {[KILN_RNN_TANH] = step_tanh,
                                                         [KILN_RNN_LSTM] = step_lstm,
                                                         [KILN_RNN_GRU] = reset_gru,
                                                         [KILN_RNN_GRU_RESET_AFTER] =
                                                             step_gru_resetting_after};
    const kiln_rnn_cell kind = ((const kiln_rnn_attrs *)job->attrs)->cell;
    const rnn *r = job->state;
    const size_t size = kiln_view_size(&job->outputs[1]);
    float *reset_state = (float *)(job->shared + r->reset_state);
    start_state(job->outputs[1].data, job->inputs[FIRST_H].data, size);
    start_state(job->outputs[2].data, kind == KILN_RNN_LSTM ? job->inputs[FIRST_C].data : NULL,
                size);
    start_state(reset_state, NULL, size);
    const int gates = kiln_rnn_gate_count(kind);
    const recurrence first = product_for(job, job->outputs[1].data, 0,
                                         kind == KILN_RNN_GRU ? CANDIDATE : gates, r->gates);
    const recurrence second = product_for(job, reset_state, gates - 1, gates, r->candidates);
    for (int64_t step = 0; step < r->steps; step++) {
        run_pass(&first, step, first_passes[kind]);
        if (kind == KILN_RNN_GRU) run_pass(&second, step, step_gru);
    }
    return NULL;
}

const kiln_cpu_operator kiln_cpu_rnn = {
    .name = "rnn", .state_size = sizeof(rnn), .prepare = prepare, .run = run};
