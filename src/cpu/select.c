#include "cpu/select.h"

#include <assert.h>
#include <string.h>

#include "cpu/chain.h"
#include "cpu/in_place.h"
#include "cpu/operators/operators.h"
#include "cpu/packing.h"
#include "cpu/slices.h"

enum { MOST_CANDIDATES = 4 };

/* Best first. The reference kernel takes what they all decline. */
static const kiln_cpu_operator *const candidates[KILN_OP_ID_LIMIT][MOST_CANDIDATES] = {
    [KILN_OP_ELEMENTWISE] = {&kiln_cpu_pointwise, &kiln_cpu_split_reference},
    [KILN_OP_POINTWISE] = {&kiln_cpu_pointwise, &kiln_cpu_split_reference},
    [KILN_OP_TRANSPOSE] = {&kiln_cpu_transpose},
    [KILN_OP_EXPAND] = {&kiln_cpu_expand},
    [KILN_OP_CONCAT] = {&kiln_cpu_concat},
    [KILN_OP_SLICE] = {&kiln_cpu_slice},
    [KILN_OP_PAD] = {&kiln_cpu_pad},
    [KILN_OP_GATHER] = {&kiln_cpu_gather},
    [KILN_OP_GATHER_ELEMENTS] = {&kiln_cpu_gather_elements},
    [KILN_OP_REDUCE] = {&kiln_cpu_reduce},
    [KILN_OP_ARG_REDUCE] = {&kiln_cpu_arg_reduce, &kiln_cpu_split_reference},
    [KILN_OP_CUMULATE] = {&kiln_cpu_split_reference},
    [KILN_OP_SOFTMAX] = {&kiln_cpu_softmax},
    [KILN_OP_NORM] = {&kiln_cpu_row_norm, &kiln_cpu_column_norm},
    [KILN_OP_CONV] = {&kiln_cpu_depthwise, &kiln_cpu_uneven_groups, &kiln_cpu_winograd,
                      &kiln_cpu_conv},
    [KILN_OP_CONV_TRANSPOSE] = {&kiln_cpu_conv_transpose},
    [KILN_OP_POOL] = {&kiln_cpu_pool},
    [KILN_OP_MATMUL] = {&kiln_cpu_matmul, &kiln_cpu_split_reference},
    [KILN_OP_ATTENTION] = {&kiln_cpu_attention},
    [KILN_OP_RNN] = {&kiln_cpu_rnn},
    [KILN_OP_RESIZE] = {&kiln_cpu_resize},
    [KILN_OP_GRID_SAMPLE] = {&kiln_cpu_grid_sample},
    [KILN_OP_ROI_ALIGN] = {&kiln_cpu_split_reference},
    [KILN_OP_CROP_AND_RESIZE] = {&kiln_cpu_split_reference},
    [KILN_OP_TOP_K] = {&kiln_cpu_top_k, &kiln_cpu_split_reference},
    [KILN_OP_DETECT] = {&kiln_cpu_detect},
    [KILN_OP_NMS] = {&kiln_cpu_nms}};

static bool suits_inputs(const kiln_cpu_operator *op, const kiln_step *step) {
    for (int i = 0; i < step->node->input_count; i++) {
        const kiln_slot *slot = step->inputs[i];
        if (!slot) continue;
        const kiln_packing packing = kiln_cpu_packing(slot);
        if (!kiln_shape_count(&slot->view.shape) && !op->takes_empty) return false;
        if (!kiln_cpu_can_read(step->node, i, packing)) return false;
    }
    return true;
}

static bool prepare(kiln_cpu_job *job) {
    memset(job->state, 0, job->op->state_size);
    memset(job->staging, 0, (size_t)job->call.input_count * sizeof *job->staging);
    job->shared_size = job->private_size = 0;
    job->spent_input = 0;
    job->splits_channels = false;
    job->step->kernel_name = job->op->name;
    return job->op->prepare(job);
}

static kiln_error *choose_operator(kiln_plan *plan, kiln_cpu_job *job) {
    size_t room = 0;
    for (int i = 0; i <= MOST_CANDIDATES; i++) {
        job->op =
            i < MOST_CANDIDATES ? candidates[job->step->node->op->id][i] : &kiln_cpu_reference;
        if (i < MOST_CANDIDATES &&
            (!job->op || !job->machine->kernels || !suits_inputs(job->op, job->step))) {
            continue;
        }
        if (room <= job->op->state_size) {
            room = job->op->state_size + 1;
            job->state = kiln_arena_array(&plan->memory, 1, room);
            if (!job->state) return kiln_out_of_memory();
        }
        if (prepare(job)) break;
    }
    return NULL;
}

static kiln_error *create_job(const kiln_cpu_machine *machine, kiln_plan *plan, kiln_step *step) {
    kiln_cpu_job *job = step->kernel = KILN_NEW(&plan->memory, kiln_cpu_job, 1);
    if (!job) return kiln_out_of_memory();
    KILN_TRY(kiln_step_call(plan, step, &job->call));
    job->machine = machine;
    job->step = step;
    job->attrs = job->call.attrs;
    job->inputs = (kiln_view *)job->call.inputs;
    job->outputs = (kiln_view *)job->call.outputs;
    job->staging = KILN_NEW(&plan->memory, kiln_cpu_staging, (size_t)job->call.input_count);
    return job->staging ? choose_operator(plan, job) : kiln_out_of_memory();
}

static bool has_pitch(const kiln_step *step) {
    for (int i = 0; i < step->node->input_count; i++) {
        if (step->inputs[i] && step->inputs[i]->pitch) return true;
    }
    return step->outputs[0]->pitch != 0;
}

/* The savings that leave no whole copy of some results. */
static kiln_error *keep_in_cache(kiln_plan *plan) {
    KILN_TRY(kiln_cpu_slice_batches(plan));
    for (size_t s = 0; s < plan->steps.count; s++) {
        kiln_cpu_job *job = plan->steps.at[s]->kernel;
        if (!job->samples || kiln_cpu_only_moves(job)) continue;
        KILN_TRY(choose_operator(plan, job));
        job->step->scratch_size = job->shared_size;
    }
    KILN_TRY(kiln_cpu_overwrite_inputs(plan));
    kiln_cpu_shrink_sliced_slots(plan);
    return NULL;
}

kiln_error *kiln_cpu_select(const kiln_cpu_machine *machine, kiln_plan *plan) {
    for (size_t s = 0; s < plan->steps.count; s++)
        KILN_TRY(create_job(machine, plan, plan->steps.at[s]));
    KILN_TRY(kiln_cpu_embed_slots(plan));
    for (size_t s = 0; s < plan->steps.count; s++) {
        kiln_cpu_job *job = plan->steps.at[s]->kernel;
        bool is_ready = !has_pitch(job->step) || prepare(job);
        assert(is_ready);
        (void)is_ready;
        if (job->op->settle) KILN_TRY(job->op->settle(job, &plan->memory));
        job->step->scratch_size = job->shared_size;
    }
    KILN_TRY(kiln_cpu_form_chains(plan));
    return plan->keeps_results ? NULL : keep_in_cache(plan);
}
