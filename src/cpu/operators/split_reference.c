/* Operators that compare and branch more than they compute, and arithmetic on integers and doubles:
 * their reference kernels, each thread on its own rows, boxes or classes. */
#include <stdatomic.h>

#include "cpu/operators/operators.h"

enum { MOST_INPUTS = KILN_FIRST_EPILOGUE_INPUT + KILN_MAX_PROGRAM_OPERANDS };

typedef struct split {
    int64_t units;
    int axes;                    /* The outputs' leading axes that make up the units, */
    int input_axes[MOST_INPUTS]; /* and each input's, or 0 if every unit reads all of it. */
    int64_t steps;               /* For each element. */
    size_t scratch;
} split;

static bool reserve_scratch(kiln_cpu_job *job) {
    const kiln_op_def *op = job->step->node->op;
    split *s = job->state;
    s->scratch =
        kiln_cpu_reserve_private(job, 1, op->scratch_size ? op->scratch_size(&job->call) : 0);
    return s->units > 1 && kiln_cpu_scratch_size(job) <= job->machine->workspace;
}

static void split_before(split *s, int axis) {
    s->axes = s->input_axes[0] = axis;
}

/* Along the result's first axis that has several places. */
static void split_broadcast(const kiln_cpu_job *job, split *s) {
    const kiln_shape *result = &job->outputs[0].shape;
    while (s->axes < result->rank && kiln_shape_product(result, 0, s->axes) == 1) s->axes++;
    for (int i = 0; i < job->call.input_count; i++) {
        const kiln_shape *shape = &job->inputs[i].shape;
        const int axes = s->axes - (result->rank - shape->rank);
        if (job->inputs[i].dtype && axes > 0 && shape->dims[axes - 1] > 1) s->input_axes[i] = axes;
    }
}

static bool split_product(const kiln_cpu_job *job, split *s) {
    const kiln_shape *a = &job->inputs[0].shape;
    const int rank = job->outputs[0].shape.rank;
    split_broadcast(job, s);
    s->steps += a->dims[a->rank - 1];
    if (s->axes == rank - 1) s->input_axes[1] = 0; /* The units are rows of one matrix. */
    return kiln_cpu_packing(job->step->inputs[1]) == KILN_PACKING_PLAIN &&
           s->axes < rank - ((const kiln_matmul_attrs *)job->attrs)->transpose_a;
}

static bool prepare(kiln_cpu_job *job) {
    split *s = job->state;
    s->steps = 4;
    switch (job->step->node->op->id) {
    case KILN_OP_TOP_K: split_before(s, ((const kiln_top_k_attrs *)job->attrs)->axis); break;
    case KILN_OP_ARG_REDUCE:
        split_before(s, ((const kiln_arg_reduce_attrs *)job->attrs)->axis);
        break;
    case KILN_OP_CUMULATE: split_before(s, ((const kiln_cumulate_attrs *)job->attrs)->axis); break;
    case KILN_OP_ELEMENTWISE:
    case KILN_OP_POINTWISE: split_broadcast(job, s); break;
    case KILN_OP_MATMUL:
        if (!split_product(job, s)) return false;
        break;
    default: s->axes = s->input_axes[1] = s->input_axes[2] = 1; /* Boxes, and their images. */
    }
    s->units = kiln_shape_product(&job->outputs[0].shape, 0, s->axes);
    return reserve_scratch(job);
}

static kiln_view part_of(kiln_view view, int axes, kiln_range units) {
    const size_t unit_size = (size_t)kiln_shape_product(&view.shape, axes, view.shape.rank) *
                             kiln_dtype_size(view.dtype);
    view.data = (char *)view.data + (size_t)units.first * unit_size;
    for (int axis = 0; axis < axes; axis++)
        view.shape.dims[axis] = axis < axes - 1 ? 1 : units.end - units.first;
    return view;
}

typedef struct split_run {
    const kiln_cpu_job *job;
    _Atomic(kiln_error *) *error; /* The first. */
} split_run;

static void run_units(const void *argument, kiln_range units, int thread) {
    const split_run *r = argument;
    const kiln_cpu_job *job = r->job;
    const split *s = job->state;
    kiln_view inputs[MOST_INPUTS], outputs[KILN_MAX_OUTPUTS];
    for (int i = 0; i < job->call.input_count; i++) {
        inputs[i] =
            s->input_axes[i] ? part_of(job->inputs[i], s->input_axes[i], units) : job->inputs[i];
    }
    for (int i = 0; i < job->step->node->output_count; i++)
        outputs[i] = part_of(job->outputs[i], s->axes, units);
    const kiln_call call = {job->attrs, inputs, job->call.input_count, outputs,
                            job->private_size ? kiln_cpu_private(job, thread, s->scratch) : NULL};
    kiln_error *error = job->step->node->op->reference(&call), *none = NULL;
    if (error && !atomic_compare_exchange_strong(r->error, &none, error)) kiln_error_free(error);
}

static kiln_error *run(const kiln_cpu_job *job) {
    _Atomic(kiln_error *) error = NULL;
    const int64_t elements =
        kiln_shape_count(&job->inputs[0].shape) + kiln_shape_count(&job->outputs[0].shape);
    const split *s = job->state;
    kiln_cpu_spread(job, run_units, &(split_run){job, &error}, s->units, elements * s->steps);
    return error;
}

/* ---- NMS by classes and Detect by images, for which the operators have entry points. ---- */

static bool is_nms(const kiln_cpu_job *job) {
    return job->step->node->op->id == KILN_OP_NMS;
}

static bool prepare_suppression(kiln_cpu_job *job) {
    ((split *)job->state)->units =
        is_nms(job) ? kiln_shape_count(&job->outputs[2].shape) : job->outputs[3].shape.dims[0];
    return reserve_scratch(job);
}

static void suppress_units(const void *argument, kiln_range units, int thread) {
    const kiln_cpu_job *job = argument;
    void *scratch = kiln_cpu_private(job, thread, ((const split *)job->state)->scratch);
    for (int64_t unit = units.first; unit < units.end; unit++)
        (is_nms(job) ? kiln_nms_class : kiln_detect_image)(&job->call, unit, scratch);
}

static kiln_error *run_suppression(const kiln_cpu_job *job) {
    kiln_cpu_spread(job, suppress_units, job, ((const split *)job->state)->units,
                    kiln_shape_count(&job->inputs[1].shape) * (is_nms(job) ? 20 : 4));
    return NULL;
}

const kiln_cpu_operator kiln_cpu_detect = {.name = "detect",
                                           .state_size = sizeof(split),
                                           .prepare = prepare_suppression,
                                           .run = run_suppression};
const kiln_cpu_operator kiln_cpu_split_reference = {
    .name = "split_reference", .state_size = sizeof(split), .prepare = prepare, .run = run};
const kiln_cpu_operator kiln_cpu_nms = {.name = "nms",
                                        .state_size = sizeof(split),
                                        .prepare = prepare_suppression,
                                        .run = run_suppression};
