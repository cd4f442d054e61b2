/* MatMul. */
#include "cpu/operators/operators.h"
#include "cpu/product.h"

typedef struct matmul {
    int64_t a_pitch;
    /* For each leading axis of the output: the step to the next matrix of a and of b. */
    int batch_rank;
    int64_t batch_strides[2][KILN_MAX_RANK];
    kiln_cpu_partition partition;
    size_t table, transposed, buffer;
    kiln_cpu_epilogue epilogue;
} matmul;

static void find_batch_strides(const kiln_slot *slot, int batch_rank, int64_t *out) {
    const kiln_shape *shape = &slot->view.shape;
    int64_t strides[KILN_MAX_RANK];
    kiln_cpu_strides(shape, kiln_cpu_pitch(slot), strides);
    for (int axis = 0; axis < batch_rank; axis++) {
        int own = axis - (batch_rank + 2 - shape->rank);
        out[axis] = own >= 0 && shape->dims[own] > 1 ? strides[own] : 0;
    }
}

static bool prepare(kiln_cpu_job *job) {
    const kiln_matmul_attrs *attrs = job->attrs;
    const kiln_shape *a = &job->inputs[0].shape, *b = &job->inputs[1].shape,
                     *y = &job->outputs[0].shape;
    matmul *m = job->state;
    if (!kiln_cpu_prepare_epilogue(job, &attrs->epilogue, &m->epilogue)) return false;
    /* Against a single b, the matrices of a are one tall matrix. */
    bool is_one_product = kiln_shape_product(b, 0, b->rank - 2) == 1 && !attrs->transpose_a;
    m->batch_rank = is_one_product ? 0 : y->rank - 2;
    m->a_pitch = kiln_cpu_pitch(job->step->inputs[0]);
    for (int i = 0; i < 2; i++)
        find_batch_strides(job->step->inputs[i], m->batch_rank, m->batch_strides[i]);

    const int64_t depth = a->dims[a->rank - (attrs->transpose_a ? 2 : 1)],
                  columns = kiln_cpu_last_size(y);
    m->partition = kiln_cpu_partition_product(job, kiln_shape_product(y, 0, m->batch_rank),
                                              kiln_shape_product(y, m->batch_rank, y->rank - 1),
                                              depth, columns);
    const int64_t rows = m->partition.most_rows;
    m->table = kiln_cpu_reserve_private(job, rows, sizeof(float *));
    m->transposed =
        kiln_cpu_reserve_private(job, attrs->transpose_a ? rows * depth : 0, sizeof(float));
    m->buffer = kiln_cpu_reserve_buffer(job, depth, columns);
    return true;
}

static int64_t matrix_offset(const kiln_cpu_job *job, int input, int64_t product) {
    const matmul *m = job->state;
    int64_t offset = 0;
    for (int axis = m->batch_rank - 1; axis >= 0; axis--) {
        int64_t size = job->outputs[0].shape.dims[axis];
        offset += product % size * m->batch_strides[input][axis];
        product /= size;
    }
    return offset;
}

static const float *const *point_at_rows(const kiln_cpu_job *job, const kiln_cpu_part *part,
                                         int thread) {
    const kiln_matmul_attrs *attrs = job->attrs;
    const matmul *m = job->state;
    const int64_t rows = part->rows.end - part->rows.first, depth = m->partition.depth;
    const float *a = (const float *)job->inputs[0].data + matrix_offset(job, 0, part->product);
    int64_t pitch = m->a_pitch;
    if (attrs->transpose_a) {
        float *copy = kiln_cpu_private(job, thread, m->transposed);
        job->machine->kernels->transpose(a + part->rows.first, pitch, copy, depth, depth, rows);
        a = copy;
        pitch = depth;
    } else {
        a += part->rows.first * pitch;
    }
    const float **table = kiln_cpu_private(job, thread, m->table);
    for (int64_t r = 0; r < rows; r++) table[r] = a + r * pitch;
    return table;
}

static void run_task(const void *argument, int64_t task, int thread) {
    const kiln_cpu_job *job = argument;
    const kiln_matmul_attrs *attrs = job->attrs;
    const matmul *m = job->state;
    const kiln_cpu_partition *sizes = &m->partition;
    const kiln_cpu_part part = kiln_cpu_part_of(sizes, task);
    const kiln_cpu_target target = kiln_cpu_bind_target(job, &m->epilogue, job->outputs[0].data);
    const kiln_view *b = &job->inputs[1];
    const int64_t first_row = part.product * sizes->rows;
    kiln_cpu_multiply(&(kiln_cpu_product){
        .kernels = job->machine->kernels,
        .a = point_at_rows(job, &part, thread),
        .segments = 1,
        .depth = sizes->depth,
        .b = {.data = kiln_cpu_float_at(b->dtype, b->data, matrix_offset(job, 1, part.product)),
              .dtype = b->dtype,
              .packing = kiln_cpu_packing(job->step->inputs[1]),
              .column_stride = attrs->transpose_b ? sizes->depth : 1,
              .depth_stride = attrs->transpose_b ? 1 : sizes->columns},
        .rows = {first_row + part.rows.first, first_row + part.rows.end},
        .columns = part.columns,
        .target = &target,
        .buffer = kiln_cpu_private(job, thread, m->buffer)});
}

static kiln_error *run(const kiln_cpu_job *job) {
    const matmul *m = job->state;
    kiln_team_run(job->machine->team, run_task, job, kiln_cpu_part_count(&m->partition));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_matmul = {.name = "matmul",
                                           .state_size = sizeof(matmul),
                                           .prepare = prepare,
                                           .run = run,
                                           .takes_pitch = true,
                                           .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
