/* The CPU back end's entry points. */
#include "cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/integer.h"

struct kiln_device {
    const char *kernels;
};

struct kiln_session {
    kiln_device *device;
};

static kiln_error *open_device(const kiln_device_setup *setup, kiln_device **out_device) {
    if (setup->kernels && strcmp(setup->kernels, "reference") != 0) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "'%s' is no CPU kernel family; use reference",
                           setup->kernels);
    }
    *out_device = calloc(1, sizeof(kiln_device));
    if (!*out_device) return kiln_out_of_memory();
    (*out_device)->kernels = "reference";
    return NULL;
}

static void close_device(kiln_device *device) {
    free(device);
}

static const char *target_name(const kiln_device *device) {
    return device->kernels;
}

static kiln_error *create_session(kiln_device *device, kiln_session **out_session) {
    *out_session = calloc(1, sizeof(kiln_session));
    if (!*out_session) return kiln_out_of_memory();
    (*out_session)->device = device;
    return NULL;
}

static void destroy_session(kiln_session *session) {
    free(session);
}

static kiln_packing packing_of(const kiln_slot *slot) {
    return slot && slot->constant ? slot->constant->packing : KILN_PACKING_PLAIN;
}

static size_t unpacked_size(const kiln_slot *slot) {
    if (packing_of(slot) == KILN_PACKING_PLAIN) return 0;
    return kiln_round_up(kiln_view_size(&slot->view), KILN_ALIGNMENT);
}

static kiln_error *select_kernels(kiln_session *session, kiln_plan *plan) {
    (void)session;
    for (size_t s = 0; s < plan->steps.count; s++) {
        kiln_step *step = plan->steps.at[s];
        kiln_call *call = KILN_NEW(&plan->memory, kiln_call, 1);
        if (!call) return kiln_out_of_memory();
        KILN_TRY(kiln_step_call(plan, step, call));
        const kiln_op_def *op = step->node->op;
        step->kernel = call;
        step->scratch_size = op->scratch_size ? op->scratch_size(call) : 0;
        for (int i = 0; i < call->input_count; i++) {
            step->scratch_size += unpacked_size(step->inputs[i]);
        }
    }
    return NULL;
}

static kiln_error *run_step(const kiln_step *step, const kiln_bindings *bindings) {
    kiln_call *call = step->kernel;
    kiln_view *inputs = (kiln_view *)call->inputs, *outputs = (kiln_view *)call->outputs;
    char *scratch = bindings->arena + step->scratch_offset;
    for (int i = 0; i < call->input_count; i++) {
        const kiln_slot *slot = step->inputs[i];
        if (!slot) continue;
        inputs[i].data = kiln_slot_address(slot, bindings);
        if (packing_of(slot) == KILN_PACKING_PLAIN) continue;
        const void *packed = inputs[i].data;
        inputs[i].data = scratch;
        kiln_unpack(packing_of(slot), packed, &inputs[i]);
        scratch += unpacked_size(slot);
    }
    for (int i = 0; i < step->node->output_count; i++) {
        outputs[i].data = kiln_slot_address(step->outputs[i], bindings);
    }
    call->scratch = scratch;
    return step->node->op->reference(call);
}

static kiln_error *execute(kiln_session *session, kiln_plan *plan, const kiln_bindings *bindings) {
    (void)session;
    for (size_t s = 0; s < plan->steps.count; s++) {
        const kiln_step *step = plan->steps.at[s];
        KILN_TRY_NOTE(run_step(step, bindings), "node '%s' (%s)", step->node->name,
                      step->node->op->name);
    }
    return NULL;
}

const kiln_backend kiln_cpu_backend = {
    .name = "cpu",
    .open = open_device,
    .close = close_device,
    .target_name = target_name,
    .create_session = create_session,
    .destroy_session = destroy_session,
    .select = select_kernels,
    .execute = execute,
};
