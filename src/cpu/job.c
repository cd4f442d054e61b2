#include "cpu/job.h"

#include "cpu/matrix.h"

/* Handing out a task costs about 300 cycles on Zen 4, and meeting again about 1,000. */
enum { LEAST_TASK_CYCLES = 6000, TASKS_PER_THREAD = 8 };

static size_t reserve(size_t *size, int64_t count, size_t element_size) {
    size_t offset = *size;
    *size += kiln_round_up((size_t)count * element_size, KILN_ALIGNMENT);
    return offset;
}

size_t kiln_cpu_reserve_shared(kiln_cpu_job *job, int64_t count, size_t element_size) {
    return reserve(&job->shared_size, count, element_size);
}

size_t kiln_cpu_reserve_private(kiln_cpu_job *job, int64_t count, size_t element_size) {
    return reserve(&job->private_size, count, element_size);
}

uint64_t kiln_cpu_scratch_size(const kiln_cpu_job *job) {
    return job->shared_size + (uint64_t)job->machine->threads * job->private_size;
}

void kiln_cpu_merge(kiln_cpu_job *job, kiln_cpu_job *host) {
    job->step->merged_into = host->step;
    job->next_merged = host->first_merged;
    host->first_merged = job;
}

static void stage(kiln_cpu_job *job, int input, kiln_dtype dtype, kiln_packing packing) {
    const kiln_slot *slot = job->step->inputs[input];
    if (slot->view.dtype == dtype && kiln_cpu_packing(slot) == packing) return;
    size_t size = kiln_packed_size(packing, dtype, &slot->view.shape);
    size_t offset = kiln_cpu_reserve_shared(job, 1, size);
    job->staging[input] = (kiln_cpu_staging){true, dtype, packing, offset};
}

bool kiln_cpu_stage_floats(kiln_cpu_job *job, int input, kiln_packing packing) {
    const kiln_slot *slot = job->step->inputs[input];
    if (!slot) return true;
    if (!kiln_cpu_is_single(slot->view.dtype) && slot->view.dtype != KILN_I8) return false;
    if (kiln_cpu_packing(slot) != KILN_PACKING_PLAIN && kiln_cpu_packing(slot) != packing)
        return false;
    stage(job, input, KILN_F32, packing);
    return true;
}

void kiln_cpu_stage_as_is(kiln_cpu_job *job, int input, kiln_packing packing) {
    const kiln_slot *slot = job->step->inputs[input];
    if (slot) stage(job, input, slot->view.dtype, packing);
}

void kiln_cpu_strides(const kiln_shape *shape, int64_t pitch, int64_t *out_strides) {
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        out_strides[axis] = stride;
        stride = axis == shape->rank - 1 ? pitch : stride * shape->dims[axis];
    }
}

int64_t kiln_cpu_task_count(const kiln_cpu_job *job, int64_t units, int64_t cycles) {
    int64_t threads = job->machine->threads;
    if (threads == 1) return 1;
    int64_t count =
        kiln_min(kiln_min(cycles / LEAST_TASK_CYCLES, units), threads * TASKS_PER_THREAD);
    return count > threads ? count - count % threads : kiln_max(count, 1);
}

static void convert_input(const kiln_cpu_job *job, int input) {
    const kiln_cpu_staging *staging = &job->staging[input];
    const kiln_slot *slot = job->step->inputs[input];
    kiln_view *view = &job->inputs[input];
    const void *stored = view->data;
    view->data = job->shared + staging->offset;
    if (staging->packing == KILN_PACKING_PANEL16) {
        int64_t depth = kiln_shape_product(&view->shape, 1, view->shape.rank);
        kiln_cpu_matrix matrix = {stored, view->dtype, kiln_cpu_packing(slot), depth, 1};
        kiln_cpu_pack(job->machine->kernels, &matrix, (kiln_range){0, view->shape.dims[0]},
                      (kiln_range){0, depth}, view->data);
    } else if (staging->packing == KILN_PACKING_WORDS16) {
        kiln_pack(staging->packing, &(kiln_view){view->dtype, view->shape, (void *)stored},
                  view->data);
    } else if (kiln_cpu_packing(slot) == KILN_PACKING_PLAIN) {
        job->machine->kernels->widen(view->dtype, stored, view->data,
                                     kiln_shape_count(&view->shape));
    } else {
        kiln_unpack(kiln_cpu_packing(slot), stored, view);
    }
}

static void move_to_sample(kiln_view *view, int64_t bytes) {
    if (bytes) view->data = (char *)view->data + bytes;
}

void kiln_cpu_bind(kiln_cpu_job *job, const kiln_bindings *bindings, int64_t sample) {
    const kiln_step *step = job->step;
    for (kiln_cpu_job *merged = job->first_merged; merged; merged = merged->next_merged) {
        kiln_cpu_bind(merged, bindings, 0);
    }
    job->shared = job->shared_size ? bindings->arena + step->scratch_offset : NULL;
    for (int i = 0; i < job->call.input_count; i++) {
        if (!step->inputs[i]) continue;
        job->inputs[i].data = kiln_slot_address(step->inputs[i], bindings);
        if (sample) move_to_sample(&job->inputs[i], sample * job->sample_strides[i]);
        if (job->staging[i].is_wanted) convert_input(job, i);
    }
    for (int i = 0; i < step->node->output_count; i++) {
        job->outputs[i].data = kiln_slot_address(step->outputs[i], bindings);
    }
    if (sample) move_to_sample(job->outputs, sample * job->sample_strides[job->call.input_count]);
}

typedef struct spread {
    kiln_cpu_range_fn *run;
    const void *argument;
    int64_t units, tasks;
} spread;

static void run_share(const void *argument, int64_t task, int thread) {
    const spread *s = argument;
    s->run(s->argument, kiln_cpu_share(s->units, 1, s->tasks, task), thread);
}

void kiln_cpu_spread(const kiln_cpu_job *job, kiln_cpu_range_fn *run, const void *argument,
                     int64_t units, int64_t cycles) {
    const spread s = {run, argument, units, kiln_cpu_task_count(job, units, cycles)};
    kiln_team_run(job->machine->team, run_share, &s, s.tasks);
}
