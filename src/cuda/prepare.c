/* Giving every argument of a plan's launches its place in memory. */
#include "cuda/run.h"
#include "cuda/select.h"
#include "ir/infer.h"
#include "ops/plugin.h"

typedef struct preparer {
    kiln_session *session;
    kiln_plan *plan;
    kiln_cuda_run *run;
    kiln_text own; /* The first contents of the plan's own memory. */
} preparer;

static bool is_output(const kiln_step *step, const kiln_slot *slot) {
    for (int i = 0; i < step->node->output_count; i++) {
        if (step->outputs[i] == slot) return true;
    }
    return false;
}

bool kiln_cuda_step_writes(const kiln_step *step, const kiln_slot *slot) {
    const kiln_cuda_recipe *recipe = &((const kiln_cuda_choice *)step->kernel)->recipe;
    for (size_t i = 0; i < recipe->merged.count; i++) {
        if (is_output(recipe->merged.at[i], slot)) return true;
    }
    return is_output(step, slot);
}

static kiln_error *place_slot(preparer *p, const kiln_step *step, const kiln_slot *slot,
                              kiln_cuda_place *out) {
    size_t offset = 0;
    const kiln_slot *root = kiln_slot_root(slot, &offset);
    if (root->storage == KILN_STORAGE_CONSTANT) {
        KILN_TRY(
            kiln_cuda_constant_address(p->session->device, root->constant->weight, &out->offset));
    } else if (root->storage == KILN_STORAGE_PLANNED) {
        *out = (kiln_cuda_place){KILN_CUDA_BASE_OWN,
                                 kiln_cuda_append_aligned(&p->own, root->view.data, root->size)};
    } else if (root->storage == KILN_STORAGE_EXTERNAL) {
        kiln_cuda_external *external = &p->run->externals[root->external];
        external->size = root->size;
        external->is_written |= kiln_cuda_step_writes(step, slot);
        out->base = KILN_CUDA_BASE_EXTERNAL + (size_t)root->external;
    } else {
        *out = (kiln_cuda_place){KILN_CUDA_BASE_ARENA, root->offset};
    }
    out->offset += offset;
    return NULL;
}

static kiln_error *place_buffer(preparer *p, const kiln_step *step, size_t counters,
                                const kiln_cuda_buffer *buffer, kiln_cuda_place *out) {
    switch (buffer->kind) {
    case KILN_CUDA_BUFFER_NONE: return NULL;
    case KILN_CUDA_BUFFER_SLOT: KILN_TRY(place_slot(p, step, buffer->slot, out)); break;
    case KILN_CUDA_BUFFER_SCRATCH:
        *out = (kiln_cuda_place){KILN_CUDA_BASE_ARENA, step->scratch_offset};
        break;
    case KILN_CUDA_BUFFER_COUNTERS: *out = (kiln_cuda_place){KILN_CUDA_BASE_OWN, counters}; break;
    case KILN_CUDA_BUFFER_DERIVED:
        KILN_TRY(kiln_cuda_derived_address(p->session->device, buffer->derived, &out->offset));
        break;
    case KILN_CUDA_BUFFER_STATUS: out->offset = p->session->status_address; break;
    }
    out->offset += (uint64_t)buffer->offset;
    return NULL;
}

static kiln_error *prepare_plugin(preparer *p, kiln_step *step) {
    int count = step->node->input_count + step->node->output_count;
    kiln_cuda_command command = {.places =
                                     KILN_NEW(&p->plan->memory, kiln_cuda_place, (size_t)count)};
    if (!command.places) return kiln_out_of_memory();
    for (int i = 0; i < count; i++) {
        const kiln_slot *slot = kiln_cuda_operand(step, i);
        if (slot->size) KILN_TRY(place_slot(p, step, slot, &command.places[i]));
    }
    p->run->has_plugins = true;
    KILN_TRY_PUSH(&p->plan->memory, &p->run->entries, (kiln_cuda_entry){command, step});
    return NULL;
}

static kiln_error *prepare_step(preparer *p, kiln_step *step) {
    if (step->node->op == &kiln_op_plugin) return prepare_plugin(p, step);
    const kiln_cuda_recipe *recipe = &((const kiln_cuda_choice *)step->kernel)->recipe;
    kiln_arena *arena = &p->plan->memory;
    size_t counters =
        kiln_cuda_append_aligned(&p->own, NULL, recipe->counter_count * sizeof(uint32_t));
    for (size_t i = 0; i < recipe->launches.count; i++) {
        const kiln_cuda_launch *launch = &recipe->launches.at[i];
        kiln_cuda_command command;
        KILN_TRY(kiln_cuda_command_create(arena, &p->session->device->library, launch, &command));
        for (size_t a = 0; a < launch->arguments.count; a++) {
            KILN_TRY(place_buffer(p, step, counters, &launch->arguments.at[a].buffer,
                                  &command.places[a]));
        }
        KILN_TRY_PUSH(arena, &p->run->entries, (kiln_cuda_entry){command, step});
    }
    return NULL;
}

static kiln_error *prepare_steps(preparer *p) {
    kiln_session *session = p->session;
    for (size_t s = 0; s < p->plan->steps.count; s++) {
        kiln_step *step = p->plan->steps.at[s];
        if (!step->merged_into) KILN_TRY(kiln_error_at_node(prepare_step(p, step), step->node));
    }
    if (p->own.failed) return kiln_out_of_memory();
    if (!p->own.size) return NULL;
    kiln_cuda_address *own = &p->run->bases[KILN_CUDA_BASE_OWN];
    if (!*own) KILN_TRY(kiln_cuda_allocate(&session->memory, session->stream, p->own.size, own));
    KILN_TRY(kiln_cuda_copy(session, KILN_COPY_TO_DEVICE, kiln_cuda_pointer_to(*own), p->own.data,
                            p->own.size));
    return NULL;
}

kiln_error *kiln_cuda_prepare_run(kiln_session *session, kiln_plan *plan, kiln_cuda_run *run) {
    preparer p = {session, plan, run};
    run->entries.count = 0;
    kiln_error *error = prepare_steps(&p);
    kiln_text_free(&p.own);
    run->is_prepared = !error;
    return error;
}
