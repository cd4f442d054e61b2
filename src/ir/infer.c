#include "ir/infer.h"

#include <stdlib.h>

kiln_error *kiln_error_at_node(kiln_error *error, const kiln_node *node) {
    return kiln_error_note(error, "node '%s' (%s)", node->name, node->op->name);
}

void kiln_value_set_type(kiln_value *value, const kiln_type *type) {
    value->type = *type;
    for (int i = 0; i < type->rank && !type->is_list; i++) {
        if (kiln_dim_is_unknown(type->dims[i])) {
            value->type.dims[i] = kiln_dim_symbol(&value->region->graph->dims, value, i, NULL);
        }
    }
}

kiln_error *kiln_infer_vector(const kiln_type *input, const char *what, int capacity, kiln_dim *out,
                              int *out_count) {
    int64_t count = kiln_type_count(input);
    if ((input->dtype != KILN_I32 && input->dtype != KILN_I64) || input->rank != 1 || count < 0 ||
        count > capacity) {
        return kiln_errorf(count < 0 || count > capacity ? KILN_UNSUPPORTED : KILN_INVALID_MODEL,
                           "%s is %s, but must be a vector of integers with a fixed length of at "
                           "most %d",
                           what, kiln_type_label(input).text, capacity);
    }
    for (int i = 0; i < count; i++) out[i] = kiln_type_element(input, i);
    *out_count = (int)count;
    return NULL;
}

kiln_error *kiln_infer_outputs(const kiln_op_def *op, const kiln_inference *in) {
    for (int i = 0; i < op->output_count; i++) in->outputs[i] = (kiln_type){0};
    KILN_TRY(op->infer(in));
    for (int i = 0; i < op->output_count; i++) {
        in->outputs[i].contents = NULL;
        KILN_TRY_NOTE(kiln_type_check_sizes(&in->outputs[i]), "its result");
    }
    return NULL;
}

static kiln_error *check_input(const kiln_node *node, int index) {
    const kiln_op_def *op = node->op;
    const kiln_value *input = node->inputs[index];
    if (!input) {
        bool is_needed = index < op->inputs.min ||
                         (op->inputs.max == KILN_ANY_COUNT && index >= op->inputs.fixed);
        return is_needed ? kiln_errorf(KILN_INVALID_MODEL, "input %d is missing", index) : NULL;
    }
    bool only_passes_on = !op->infer || (op->traits & KILN_TRAIT_LIST);
    if (input->type.is_list && !only_passes_on) {
        return kiln_errorf(KILN_INVALID_MODEL, "input %d is a list, but must be a tensor", index);
    }
    bool is_planned = index < 32 && (op->planned_inputs >> index & 1);
    if (input->packing != KILN_PACKING_PLAIN &&
        (only_passes_on || is_planned || (op->traits & KILN_TRAIT_VIEW))) {
        return kiln_errorf(KILN_INVALID_MODEL, "input %d cannot be a packed weight", index);
    }
    return NULL;
}

kiln_error *kiln_node_check_inputs(const kiln_node *node) {
    if (node->input_count < node->op->inputs.min || node->input_count > node->op->inputs.max) {
        return kiln_errorf(KILN_INVALID_MODEL, "it cannot have %d inputs", node->input_count);
    }
    for (int i = 0; i < node->input_count; i++) KILN_TRY(check_input(node, i));
    return NULL;
}

/* Sets output 0's contents, in the memory of `old_type`'s if they are the same. */
static kiln_error *infer_contents(const kiln_node *node, const kiln_inference *in,
                                  const kiln_type *old_type) {
    kiln_dim contents[KILN_SMALL_COUNT];
    int64_t count = kiln_type_count(&in->outputs[0]);
    for (int i = 0; i < count; i++) contents[i] = kiln_dim_unknown();
    node->op->contents(in, contents);
    bool any_is_known = false, is_same = old_type->contents && kiln_type_count(old_type) == count;
    for (int i = 0; i < count; i++) {
        any_is_known |= !kiln_dim_is_unknown(contents[i]);
        is_same = is_same && contents[i].value == old_type->contents[i].value &&
                  contents[i].expr == old_type->contents[i].expr;
    }
    if (!any_is_known) return NULL;
    in->outputs[0].contents = is_same ? old_type->contents
                                      : kiln_arena_copy(&node->parent->graph->arena, contents,
                                                        (size_t)count * sizeof *contents);
    return in->outputs[0].contents ? NULL : kiln_out_of_memory();
}

static kiln_error *apply_shape_rule(kiln_node *node, const kiln_type **inputs) {
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i] ? &node->inputs[i]->type : NULL;
    }
    kiln_type outputs[KILN_MAX_OUTPUTS];
    kiln_inference in = {node->attrs, inputs, node->input_count, outputs};
    KILN_TRY(kiln_infer_outputs(node->op, &in));
    if (node->op->contents && kiln_type_tracks_contents(&outputs[0])) {
        KILN_TRY(infer_contents(node, &in, &node->outputs[0]->type));
    }
    for (int i = 0; i < node->output_count; i++) kiln_value_set_type(node->outputs[i], &outputs[i]);
    return NULL;
}

static kiln_error *infer_plain_node(kiln_node *node) {
    const kiln_type *few[16];
    if ((size_t)node->input_count <= KILN_COUNT_OF(few)) return apply_shape_rule(node, few);
    const kiln_type **many = calloc((size_t)node->input_count, sizeof(const kiln_type *));
    kiln_error *error = many ? apply_shape_rule(node, many) : kiln_out_of_memory();
    free(many);
    return error;
}

static kiln_error *infer_region(kiln_region *region) {
    KILN_EACH_NODE (node, region) {
        kiln_error *error = kiln_node_infer(node);
        if (error) return kiln_error_at_node(error, node);
    }
    return NULL;
}

static kiln_error *infer_loop_body(void *body, const kiln_type *carried, kiln_region **out_body) {
    *out_body = body;
    kiln_loop_type_params(body, carried);
    return infer_region(body);
}

static bool has_form(const kiln_region *region, int param_count, int result_count) {
    return region->params.count == (size_t)param_count && region->last &&
           region->last->op == &kiln_op_yield && region->last->input_count == result_count;
}

static bool has_right_parts(const kiln_node *node) {
    int count = node->output_count;
    if (node->op == &kiln_op_if) {
        return node->region_count == 2 && has_form(node->regions[0], 0, count) &&
               has_form(node->regions[1], 0, count);
    }
    if (node->op == &kiln_op_loop) {
        return node->region_count == 1 && node->input_count == count + 2 &&
               has_form(node->regions[0], count + 1, count + 1);
    }
    return !node->region_count && count == node->op->output_count;
}

kiln_error *kiln_node_infer(kiln_node *node) {
    if (!has_right_parts(node)) {
        return kiln_errorf(KILN_INVALID_MODEL, "its outputs do not match its regions or operator");
    }
    KILN_TRY(kiln_node_check_inputs(node));
    if (node->op == &kiln_op_if) {
        KILN_TRY(infer_region(node->regions[0]));
        KILN_TRY(infer_region(node->regions[1]));
        KILN_TRY(kiln_if_join_branches(node));
    } else if (node->op == &kiln_op_loop) {
        KILN_TRY(kiln_loop_settle(node, infer_loop_body, node->regions[0]));
    } else if (node->op->infer) {
        KILN_TRY(infer_plain_node(node));
    }
    return node->parent->graph->dims.failed ? kiln_out_of_memory() : NULL;
}

kiln_error *kiln_graph_refresh(kiln_graph *graph) {
    return infer_region(graph->main);
}
