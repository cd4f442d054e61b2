#include "cpu/select.h"

#include <assert.h>
#include <string.h>

#include "cpu/chain.h"
#include "cpu/in_place.h"
#include "cpu/operators/operators.h"
#include "cpu/slices.h"

enum { MOST_CANDIDATES = 3 };

/* Best first. The reference kernel takes what they all decline. */
static const kiln_cpu_operator *const candidates[KILN_OP_ID_LIMIT][MOST_CANDIDATES] = {
    [KILN_OP_ELEMENTWISE] = {&kiln_cpu_pointwise},
    [KILN_OP_POINTWISE] = {&kiln_cpu_pointwise},
    [KILN_OP_TRANSPOSE] = {&kiln_cpu_transpose},
    [KILN_OP_EXPAND] = {&kiln_cpu_expand},
    [KILN_OP_CONCAT] = {&kiln_cpu_concat},
    [KILN_OP_SLICE] = {&kiln_cpu_slice},
    [KILN_OP_PAD] = {&kiln_cpu_pad},
    [KILN_OP_GATHER] = {&kiln_cpu_gather},
    [KILN_OP_REDUCE] = {&kiln_cpu_reduce},
    [KILN_OP_ARG_REDUCE] = {&kiln_cpu_split_reference},
    [KILN_OP_SOFTMAX] = {&kiln_cpu_softmax},
    [KILN_OP_NORM] = {&kiln_cpu_row_norm, &kiln_cpu_column_norm},
    [KILN_OP_CONV] = {&kiln_cpu_depthwise, &kiln_cpu_winograd, &kiln_cpu_conv},
    [KILN_OP_CONV_TRANSPOSE] = {&kiln_cpu_conv_transpose},
    [KILN_OP_POOL] = {&kiln_cpu_pool},
    [KILN_OP_MATMUL] = {&kiln_cpu_matmul},
    [KILN_OP_ATTENTION] = {&kiln_cpu_attention},
    [KILN_OP_RNN] = {&kiln_cpu_rnn},
    [KILN_OP_RESIZE] = {&kiln_cpu_resize},
    [KILN_OP_ROI_ALIGN] = {&kiln_cpu_split_reference},
    [KILN_OP_CROP_AND_RESIZE] = {&kiln_cpu_split_reference},
    [KILN_OP_TOP_K] = {&kiln_cpu_split_reference},
    [KILN_OP_DETECT] = {&kiln_cpu_detect},
    [KILN_OP_NMS] = {&kiln_cpu_nms}};

/* True for an input whose first axis the kernels take as the columns of a product. */
static bool is_weights(const kiln_node *node, int index) {
    const kiln_type *type = &node->inputs[index]->type;
    const kiln_matmul_attrs *matmul = node->attrs;
    const kiln_gather_attrs *gather = node->attrs;
    switch (node->op->id) {
    case KILN_OP_CONV:
    case KILN_OP_CONV_TRANSPOSE:
    case KILN_OP_RNN: return index == 1;
    case KILN_OP_MATMUL: return index == 1 && type->rank == 2 && matmul->transpose_b;
    case KILN_OP_GATHER: return index == 0 && type->rank == 2 && gather->axis == 0;
    default: return false;
    }
}

/* Winograd's transform and the kernels for groups read weights from panels. */
static bool is_plain_product(const kiln_node *node) {
    if (node->op->id != KILN_OP_CONV)
        return node->op->id == KILN_OP_MATMUL || node->op->id == KILN_OP_GATHER;
    const kiln_conv_attrs *conv = node->attrs;
    const kiln_type *weights = &node->inputs[1]->type;
    const bool may_suit_winograd = weights->rank == 4 && weights->dims[1].value == 3 &&
                                   weights->dims[2].value == 3 && conv->window.strides.at[0] == 1;
    return conv->groups == 1 && !may_suit_winograd;
}

static bool is_depthwise(const kiln_node *node) {
    const kiln_type *weights = &node->inputs[1]->type;
    const int64_t groups =
        node->op->id == KILN_OP_CONV ? ((const kiln_conv_attrs *)node->attrs)->groups : 1;
    return groups > 1 && weights->dims[0].value == groups &&
           weights->dims[weights->rank - 1].value == 1;
}

/* The packing in which the node's fast operators read that input best. They can all read it plain,
 * and floats from panels too. */
static kiln_packing best_packing(const kiln_node *node, int index) {
    const kiln_dtype dtype = node->inputs[index]->type.dtype;
    if (!is_weights(node, index)) return KILN_PACKING_PLAIN;
    if (dtype == KILN_I8) return is_depthwise(node) ? KILN_PACKING_PANEL16 : KILN_PACKING_WORDS16;
    if (dtype == KILN_BF16 && is_plain_product(node)) return KILN_PACKING_WORDS16;
    return kiln_cpu_is_single(dtype) ? KILN_PACKING_PANEL16 : KILN_PACKING_PLAIN;
}

static bool can_read(const kiln_node *node, int index, kiln_packing packing) {
    if (packing == KILN_PACKING_PLAIN || packing == best_packing(node, index)) return true;
    return packing == KILN_PACKING_PANEL16 && is_weights(node, index) &&
           kiln_cpu_is_single(node->inputs[index]->type.dtype);
}

/* A table is packed only for the sake of a MatMul that shares it. */
static bool feeds_matmul(const kiln_value *table) {
    KILN_EACH_USE (use, table) {
        if (use->node->op->id == KILN_OP_MATMUL && best_packing(use->node, use->index)) return true;
    }
    return false;
}

kiln_packing kiln_cpu_wanted_packing(const kiln_node *node, int index) {
    const kiln_packing packing = best_packing(node, index);
    return node->op->id != KILN_OP_GATHER || feeds_matmul(node->inputs[0]) ? packing
                                                                           : KILN_PACKING_PLAIN;
}

static bool suits_inputs(const kiln_cpu_operator *op, const kiln_step *step) {
    for (int i = 0; i < step->node->input_count; i++) {
        const kiln_slot *slot = step->inputs[i];
        if (!slot) continue;
        const kiln_packing packing = kiln_cpu_packing(slot);
        if (!kiln_shape_count(&slot->view.shape) && !op->takes_empty) return false;
        if (!can_read(step->node, i, packing)) return false;
    }
    return true;
}

static bool prepare(kiln_cpu_job *job) {
    memset(job->state, 0, job->op->state_size);
    memset(job->staging, 0, (size_t)job->call.input_count * sizeof *job->staging);
    job->shared_size = job->private_size = 0;
    job->spent_input = 0;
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
        if (!job->samples || job->op == &kiln_cpu_slice || job->op == &kiln_cpu_concat) continue;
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
