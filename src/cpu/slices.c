#include "cpu/slices.h"

#include "cpu/operators/operators.h"
#include "runtime/placement.h"

/* Bytes of one sample's input and output, for each thread. With less, the threads would have too
 * little to share out, and the weights too little use. Measured on Zen 4. */
enum { LARGE_SAMPLE = 512 << 10 };

static bool has_samples(const kiln_cpu_job *job, int input) {
    const kiln_shape *shape = &job->inputs[input].shape, *y = &job->outputs[0].shape;
    if (!job->step->inputs[input] || kiln_cpu_is_dense_input(job->op, input)) return false;
    return shape->rank == y->rank && shape->dims[0] == y->dims[0];
}

/* An input that all samples share must be whole before the first of them. */
static bool shares_only_constants(const kiln_cpu_job *job) {
    for (int i = 0; i < job->call.input_count; i++) {
        if (!job->step->inputs[i] || has_samples(job, i)) continue;
        const kiln_storage storage = kiln_slot_root(job->step->inputs[i], NULL)->storage;
        if (storage != KILN_STORAGE_CONSTANT && storage != KILN_STORAGE_PLANNED) return false;
    }
    return true;
}

/* The size of the batch if the job can run on its samples one by one, and either gains by that or
 * only moves data; else 0. */
static int64_t batch_of(const kiln_cpu_job *job) {
    const kiln_step *step = job->step;
    const kiln_shape *y = &job->outputs[0].shape;
    if (step->merged_into || job->first_merged || y->rank < 3 || y->dims[0] < 2 ||
        !shares_only_constants(job))
        return 0;
    int64_t start;
    if (job->op == &kiln_cpu_slice) return kiln_cpu_sole_cut(job, &start) > 0 ? y->dims[0] : 0;
    if (job->op == &kiln_cpu_concat)
        return ((const kiln_axis_attrs *)job->attrs)->axis ? y->dims[0] : 0;
    const size_t sample =
        (kiln_view_size(&job->inputs[0]) + kiln_view_size(&job->outputs[0])) / (size_t)y->dims[0];
    const bool is_large = sample / (size_t)kiln_max(job->machine->threads, 2) >= LARGE_SAMPLE;
    const int id = step->node->op->id;
    const bool is_window = id == KILN_OP_CONV || id == KILN_OP_CONV_TRANSPOSE || id == KILN_OP_POOL;
    return is_window && job->op->takes_pitch && is_large ? y->dims[0] : 0;
}

static int64_t sample_stride(const kiln_slot *slot) {
    const kiln_shape *shape = &slot->view.shape;
    return kiln_shape_product(shape, 1, shape->rank - 1) * kiln_cpu_pitch(slot) *
           (int64_t)kiln_dtype_size(slot->view.dtype);
}

/* The output comes after the inputs. */
static kiln_slot *slot_at(const kiln_cpu_job *job, int index) {
    return index < job->call.input_count ? job->step->inputs[index] : job->step->outputs[0];
}

static kiln_error *slice_job(kiln_plan *plan, kiln_cpu_job *job) {
    const int count = job->call.input_count;
    job->samples = job->outputs[0].shape.dims[0];
    job->sample_strides = KILN_NEW(&plan->memory, int64_t, (size_t)count + 1);
    if (!job->sample_strides) return kiln_out_of_memory();
    for (int i = 0; i <= count; i++) {
        if (i < count && !has_samples(job, i)) continue;
        job->sample_strides[i] = sample_stride(slot_at(job, i));
        (i < count ? &job->inputs[i] : job->outputs)->shape.dims[0] = 1;
    }
    return NULL;
}

kiln_error *kiln_cpu_slice_batches(kiln_plan *plan) {
    kiln_step *const *steps = plan->steps.at;
    for (size_t first = 0, end; first < plan->steps.count; first = end) {
        const int64_t batch = batch_of(steps[first]->kernel);
        bool pays = !kiln_cpu_only_moves(steps[first]->kernel);
        for (end = first + 1;
             batch && end < plan->steps.count && batch_of(steps[end]->kernel) == batch; end++)
            pays |= !kiln_cpu_only_moves(steps[end]->kernel);
        for (size_t s = first; pays && end - first > 1 && s < end; s++) {
            steps[s]->loop_first = steps[first];
            steps[s]->loop_last = steps[end - 1];
            KILN_TRY(slice_job(plan, steps[s]->kernel));
        }
    }
    return NULL;
}

void kiln_cpu_shrink_sliced_slots(kiln_plan *plan) {
    kiln_plan_find_lifetimes(plan);
    for (size_t s = 0; s < plan->steps.count; s++) {
        const kiln_step *step = plan->steps.at[s];
        const kiln_cpu_job *job = step->kernel;
        for (int i = 0; step->loop_first && i <= job->call.input_count; i++) {
            kiln_slot *root = job->sample_strides[i] ? kiln_slot_root(slot_at(job, i), NULL) : NULL;
            if (!root || root->storage != KILN_STORAGE_ARENA ||
                root->first_step < step->loop_first->index ||
                root->last_step > step->loop_last->index)
                continue;
            if (!root->is_per_round) root->size /= (size_t)job->samples;
            root->is_per_round = true;
            job->sample_strides[i] = 0;
        }
    }
}
