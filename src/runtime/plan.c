/* What back ends ask of a plan. */
#include "runtime/plan.h"

kiln_slot *kiln_slot_root(const kiln_slot *slot, size_t *out_offset) {
    size_t offset = 0;
    for (; slot->storage == KILN_STORAGE_INSIDE; slot = slot->parent) offset += slot->offset;
    if (out_offset) *out_offset = offset;
    return (kiln_slot *)slot;
}

void *kiln_slot_address(const kiln_slot *slot, const kiln_bindings *bindings) {
    size_t offset;
    const kiln_slot *root = kiln_slot_root(slot, &offset);
    char *base = root->storage == KILN_STORAGE_ARENA      ? bindings->arena + root->offset
                 : root->storage == KILN_STORAGE_EXTERNAL ? bindings->externals[root->external]
                                                          : root->view.data;
    return offset ? base + offset : base;
}

void kiln_slot_embed(kiln_slot *part, kiln_slot *whole, size_t offset, int64_t pitch) {
    part->storage = KILN_STORAGE_INSIDE;
    part->parent = whole;
    part->offset = offset;
    part->pitch = pitch;
}

const kiln_step *kiln_running_step(const kiln_step *step) {
    while (step->merged_into) step = step->merged_into;
    return step;
}

kiln_error *kiln_step_call(kiln_plan *plan, const kiln_step *step, kiln_call *out_call) {
    const kiln_node *node = step->node;
    kiln_view *inputs = KILN_NEW(&plan->memory, kiln_view, (size_t)node->input_count);
    kiln_view *outputs = KILN_NEW(&plan->memory, kiln_view, (size_t)node->output_count);
    if (!inputs || !outputs) return kiln_out_of_memory();
    for (int i = 0; i < node->input_count; i++) {
        if (step->inputs[i]) inputs[i] = step->inputs[i]->view;
    }
    for (int i = 0; i < node->output_count; i++) outputs[i] = step->outputs[i]->view;
    *out_call = (kiln_call){node->attrs, inputs, node->input_count, outputs};
    return NULL;
}
