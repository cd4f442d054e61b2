/* MatMul. */
#include "cpu/layer.h"
#include "cpu/operators/operators.h"

typedef struct matmul {
    int64_t a_pitch;
    /* For each leading axis of the output: the step to the next matrix of a and of b. */
    int batch_rank;
    int64_t batch_strides[2][KILN_MAX_RANK];
    size_t transposed;
    kiln_cpu_layer layer;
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
    const bool has_plain_weights = b->rank == 2 && attrs->transpose_b && !attrs->transpose_a;
    if (kiln_is_byte(job->inputs[0].dtype) && !has_plain_weights) return false;
    /* Against a single b, the matrices of a are one tall matrix. */
    bool is_one_product = kiln_shape_product(b, 0, b->rank - 2) == 1 && !attrs->transpose_a;
    m->batch_rank = is_one_product ? 0 : y->rank - 2;
    m->a_pitch = kiln_cpu_pitch(job->step->inputs[0]);
    for (int i = 0; i < 2; i++)
        find_batch_strides(job->step->inputs[i], m->batch_rank, m->batch_strides[i]);

    const kiln_cpu_layer_sizes sizes = {.count = kiln_shape_product(y, 0, m->batch_rank),
                                        .rows = kiln_shape_product(y, m->batch_rank, y->rank - 1),
                                        .segments = 1,
                                        .depth = a->dims[a->rank - (attrs->transpose_a ? 2 : 1)],
                                        .columns = kiln_cpu_last_size(y)};
    if (!kiln_cpu_prepare_layer(job, &attrs->epilogue, sizes, &m->layer)) return false;
    m->transposed = kiln_cpu_reserve_private(
        job, attrs->transpose_a ? m->layer.most_rows * sizes.depth : 0, sizeof(float));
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

static void point_at_rows(const kiln_cpu_job *job, const void *x, const kiln_cpu_part *part,
                          const void **table, int thread) {
    const kiln_matmul_attrs *attrs = job->attrs;
    const matmul *m = job->state;
    const int64_t rows = part->rows.end - part->rows.first, depth = m->layer.depth;
    const int64_t size = (int64_t)kiln_dtype_size(job->inputs[0].dtype);
    const char *a = (const char *)x + matrix_offset(job, 0, part->product) * size;
    int64_t pitch = m->a_pitch;
    if (attrs->transpose_a) {
        float *copy = kiln_cpu_private(job, thread, m->transposed);
        job->machine->kernels->transpose((const float *)a + part->rows.first, pitch, copy, depth,
                                         depth, rows);
        a = (const char *)copy;
        pitch = depth;
    } else {
        a += part->rows.first * pitch * size;
    }
    for (int64_t r = 0; r < rows; r++) table[r] = a + r * pitch * size;
}

static void place(const kiln_cpu_job *job, int64_t index, kiln_cpu_product *product) {
    const kiln_cpu_layer *layer = &((const matmul *)job->state)->layer;
    const bool is_transposed = ((const kiln_matmul_attrs *)job->attrs)->transpose_b;
    kiln_cpu_matrix *b = &product->b;
    *b = kiln_cpu_weight_matrix(job, 1);
    b->data = kiln_cpu_element(b->dtype, b->data, matrix_offset(job, 1, index));
    b->column_stride = is_transposed ? layer->depth : 1;
    b->depth_stride = is_transposed ? 1 : layer->partition.columns;
    product->rows.first += index * layer->partition.rows;
    product->rows.end += index * layer->partition.rows;
}

static kiln_error *run(const kiln_cpu_job *job) {
    const matmul *m = job->state;
    kiln_cpu_run_layer(&(kiln_cpu_layer_run){job, &m->layer, job->inputs[0].data,
                                             job->outputs[0].data, point_at_rows, place});
    return NULL;
}

const kiln_cpu_operator kiln_cpu_matmul = {.name = "matmul",
                                           .state_size = sizeof(matmul),
                                           .prepare = prepare,
                                           .run = run,
                                           .takes_pitch = true,
                                           .dense_inputs = KILN_CPU_WEIGHT_INPUTS};
