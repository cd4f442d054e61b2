#include "lower/lower.h"

#include "base/sets.h"
#include "ir/constant.h"
#include "lower/program.h"
#include "lower/retype.h"

static bool is_half(const kiln_value *value) {
    return value && (value->type.dtype == KILN_F16 || value->type.dtype == KILN_BF16);
}

static bool is_stored_weight(const kiln_value *constant) {
    enum { MOST_ELEMENTS_WIDENED = 4096 };
    if (kiln_type_count(&constant->type) > MOST_ELEMENTS_WIDENED) return true;
    KILN_EACH_USE (use, constant) {
        if (kiln_input_kind_of(use->node, use->index) == KILN_INPUT_WEIGHT) return true;
    }
    return false;
}

/* A result stays narrow where widening it would only undo a cast or add one. */
static bool needs_widening(const kiln_node *node) {
    const kiln_program *program = kiln_program_of(node);
    if (!program) return true;
    bool rounds = program->length && program->code[program->length - 1].fn == KILN_FN_CAST;
    KILN_EACH_USE (use, node->outputs[0]) {
        if (rounds && use->node->op->id == KILN_OP_POINTWISE) continue;
        if (kiln_input_kind_of(use->node, use->index) != KILN_INPUT_FIXED) return true;
    }
    return false;
}

static bool plan_widening(kiln_retyping *plan, const kiln_node *node) {
    bool any = false;
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (!is_half(input)) continue;
        any = true;
        if (kiln_input_kind_of(node, i) == KILN_INPUT_FACTOR) plan->computed[node->id] = KILN_F32;
        if (kiln_is_constant(input) && !plan->stored[input->id]) {
            plan->stored[input->id] = is_stored_weight(input) ? input->type.dtype : KILN_F32;
        }
    }
    const kiln_value *result = node->output_count ? node->outputs[0] : NULL;
    if (is_half(result) && kiln_can_retype(result) && needs_widening(node)) {
        plan->stored[kiln_sets_find(plan->sets, result->id)] = KILN_F32;
    }
    return any;
}

kiln_error *kiln_widen_arithmetic(kiln_graph *graph) {
    kiln_retyping plan;
    kiln_error *error = kiln_retyping_begin(graph, &plan);
    bool any = false;
    for (size_t n = 0; !error && n < plan.nodes.count; n++) {
        any |= plan_widening(&plan, plan.nodes.at[n]);
    }
    if (any) error = kiln_retyping_apply(graph, &plan);
    kiln_arena_free(&plan.arena);
    return error;
}

kiln_error *kiln_lower_again(kiln_graph *graph, const kiln_target *target) {
    if (!target->computes_fp16) KILN_TRY(kiln_widen_arithmetic(graph));
    return kiln_pack_weights(graph, target);
}
