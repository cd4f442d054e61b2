/* Turning a segment into steps and slots, at concrete shapes. */
#include "ir/constant.h"
#include "ir/infer.h"
#include "runtime/machine.h"

typedef struct planner {
    kiln_executor *executor;
    kiln_plan *plan;
    kiln_slot **slot_of;
} planner;

static kiln_error *add_slot(planner *p, const kiln_value *value, const kiln_view *view,
                            kiln_storage storage) {
    kiln_slot *slot = KILN_NEW(&p->plan->memory, kiln_slot, 1);
    if (!slot) return kiln_out_of_memory();
    *slot = (kiln_slot){*view, kiln_view_size(view), storage, .external = -1};
    if (storage == KILN_STORAGE_PLANNED) {
        slot->view.data = view->data ? kiln_arena_copy(&p->plan->memory, view->data, slot->size)
                                     : kiln_arena_array(&p->plan->memory, slot->size, 1);
        if (!slot->view.data) return kiln_out_of_memory();
    }
    KILN_TRY_PUSH(&p->plan->memory, &p->plan->slots, slot);
    p->slot_of[value->id] = slot;
    return NULL;
}

static void make_external(kiln_plan *plan, kiln_slot *slot) {
    slot->storage = KILN_STORAGE_EXTERNAL;
    slot->external = plan->external_count++;
}

static kiln_error *add_entering(planner *p, const kiln_crossing *crossing) {
    const kiln_value *value = crossing->value;
    kiln_view view = {value->type.dtype, kiln_register(p->executor, value)->shape};
    if (crossing->is_key) {
        KILN_TRY(kiln_read_value(p->executor, value, &view));
        return add_slot(p, value, &view, KILN_STORAGE_PLANNED);
    }
    KILN_TRY(add_slot(p, value, &view, KILN_STORAGE_ARENA));
    if (crossing->has_data && kiln_view_size(&view)) make_external(p->plan, p->slot_of[value->id]);
    return NULL;
}

static kiln_error *gather_inputs(planner *p, const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (input && !p->slot_of[input->id]) {
            kiln_view view = kiln_constant_view(input);
            KILN_TRY(add_slot(p, input, &view, KILN_STORAGE_CONSTANT));
            p->slot_of[input->id]->constant = input;
            p->slot_of[input->id]->size = input->weight->size;
        }
        p->executor->shaper.inputs[i] = input ? p->slot_of[input->id]->view : (kiln_view){0};
    }
    return NULL;
}

static kiln_error *add_view(planner *p, const kiln_node *node, kiln_view *output) {
    kiln_slot *parent = p->slot_of[node->inputs[0]->id];
    output->data = parent->view.data;
    KILN_TRY(add_slot(p, node->outputs[0], output, KILN_STORAGE_INSIDE));
    p->slot_of[node->outputs[0]->id]->parent = parent;
    parent->use_count++;
    return NULL;
}

static kiln_error *evaluate(planner *p, const kiln_node *node, kiln_view *outputs) {
    for (int i = 0; i < node->output_count; i++) {
        KILN_TRY(add_slot(p, node->outputs[i], &outputs[i], KILN_STORAGE_PLANNED));
        outputs[i] = p->slot_of[node->outputs[i]->id]->view;
    }
    if (!kiln_any_has_elements(outputs, node->output_count)) return NULL;
    kiln_call call = {node->attrs, p->executor->shaper.inputs, node->input_count, outputs};
    return kiln_call_reference(p->executor, node->op, &call);
}

static kiln_error *add_step(planner *p, const kiln_node *node, const kiln_view *outputs) {
    for (int i = 0; i < node->output_count; i++) {
        KILN_TRY(add_slot(p, node->outputs[i], &outputs[i], KILN_STORAGE_ARENA));
    }
    if (!kiln_any_has_elements(outputs, node->output_count)) return NULL;
    kiln_arena *memory = &p->plan->memory;
    kiln_step *step = KILN_NEW(memory, kiln_step, 1);
    if (!step) return kiln_out_of_memory();
    step->node = node;
    step->index = (int)p->plan->steps.count;
    step->inputs = KILN_NEW(memory, kiln_slot *, (size_t)node->input_count);
    step->outputs = KILN_NEW(memory, kiln_slot *, (size_t)node->output_count);
    if (!step->inputs || !step->outputs) return kiln_out_of_memory();
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        kiln_slot *slot = step->inputs[i] = p->slot_of[node->inputs[i]->id];
        slot->use_count++;
    }
    for (int i = 0; i < node->output_count; i++) {
        step->outputs[i] = p->slot_of[node->outputs[i]->id];
        step->outputs[i]->producer = step;
    }
    KILN_TRY_PUSH(memory, &p->plan->steps, step);
    return NULL;
}

static kiln_error *add_node(planner *p, const kiln_node *node) {
    kiln_view outputs[KILN_MAX_OUTPUTS];
    KILN_TRY(gather_inputs(p, node));
    KILN_TRY(kiln_shape_node(&p->executor->shaper, node, outputs));
    if (node->op->traits & KILN_TRAIT_VIEW) return add_view(p, node, outputs);
    bool is_planned = kiln_role_is_planned((kiln_role)p->executor->schedule->roles[node->id]);
    return is_planned ? evaluate(p, node, outputs) : add_step(p, node, outputs);
}

static kiln_error *fill_plan(planner *p, kiln_cached_plan *cached) {
    const kiln_segment *segment = cached->segment;
    kiln_arena *memory = &p->plan->memory;
    cached->entering = KILN_NEW(memory, kiln_slot *, segment->entering.count);
    cached->leaving = KILN_NEW(memory, kiln_slot *, segment->leaving.count);
    if (!cached->entering || !cached->leaving) return kiln_out_of_memory();
    for (size_t i = 0; i < segment->entering.count; i++) {
        KILN_TRY(add_entering(p, &segment->entering.at[i]));
        cached->entering[i] = p->slot_of[segment->entering.at[i].value->id];
    }
    for (size_t i = 0; i < segment->nodes.count; i++) {
        kiln_error *error = add_node(p, segment->nodes.at[i]);
        if (error) return kiln_error_at_node(error, segment->nodes.at[i]);
    }
    for (size_t i = 0; i < segment->leaving.count; i++) {
        kiln_slot *slot = cached->leaving[i] = p->slot_of[segment->leaving.at[i].value->id];
        kiln_slot *root = kiln_slot_root(slot, NULL);
        if (!segment->leaving.at[i].has_data) continue;
        slot->use_count++;
        if (root->storage == KILN_STORAGE_ARENA && root->size) make_external(p->plan, root);
    }
    cached->externals = KILN_NEW(memory, void *, (size_t)p->plan->external_count);
    cached->buffers = KILN_NEW(memory, kiln_buffer *, (size_t)p->plan->external_count);
    cached->offsets = KILN_NEW(memory, size_t, (size_t)p->plan->external_count);
    return cached->externals && cached->buffers && cached->offsets ? NULL : kiln_out_of_memory();
}

static void forget_slots(kiln_slot **slot_of, kiln_value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (values[i]) slot_of[values[i]->id] = NULL;
    }
}

kiln_error *kiln_plan_segment(kiln_executor *executor, kiln_cached_plan *cached) {
    planner p = {executor, &cached->plan, executor->slot_of};
    kiln_error *error = fill_plan(&p, cached);
    for (size_t i = 0; i < cached->segment->nodes.count; i++) {
        const kiln_node *node = cached->segment->nodes.at[i];
        forget_slots(p.slot_of, node->inputs, node->input_count);
        forget_slots(p.slot_of, node->outputs, node->output_count);
    }
    return error;
}
