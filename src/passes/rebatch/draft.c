#include "passes/rebatch/draft.h"

bool kiln_rule_takes_batched(const kiln_batch_rule *rule, int input) {
    return rule->varying >> (input < 31 ? input : 31) & 1;
}

bool kiln_draft_varies(const kiln_draft *d, int input) {
    return kiln_varies(d->bt->survey, d->node->inputs[input]);
}

const kiln_type *kiln_draft_type(const kiln_draft *d, int input) {
    return &d->node->inputs[input]->type;
}

kiln_dim kiln_draft_rows(const kiln_draft *d, int input) {
    return kiln_batch_sample_type(d->bt, d->node->inputs[input]).dims[0];
}

kiln_value *kiln_draft_stack(kiln_draft *d, int input) {
    return d->inputs[input] = kiln_batch_stacked(d->bt, d->node->inputs[input]);
}

void kiln_draft_join(kiln_draft *d, int input) {
    d->inputs[input] = kiln_batch_joined(d->bt, d->node->inputs[input]);
}

void kiln_draft_emit(kiln_draft *d) {
    uint32_t first_new_id = d->b->graph->node_count;
    kiln_emit_node(d->b, d->node->op, d->attrs, d->inputs, d->node->input_count, d->outputs);
    kiln_node *copy = d->outputs[0]->producer;
    if (copy && copy->id >= first_new_id) kiln_copy_sources(d->b, d->node, copy);
}

void kiln_draft_keep_stacked(kiln_draft *d, int output, kiln_value *value) {
    kiln_value *source = d->node->outputs[output];
    kiln_batch_set_stacked(d->bt, source, value);
    kiln_batch_receive(d->bt, source, kiln_batch_send(d->bt, source, source));
}

void kiln_draft_emit_stacked(kiln_draft *d) {
    kiln_draft_emit(d);
    for (int i = 0; i < d->node->output_count; i++) kiln_draft_keep_stacked(d, i, d->outputs[i]);
}

void kiln_draft_emit_joined(kiln_draft *d, kiln_dim rows) {
    kiln_draft_emit(d);
    for (int i = 0; i < d->node->output_count; i++) {
        kiln_batch_set_joined(d->bt, d->node->outputs[i], d->outputs[i], rows);
    }
}

void kiln_draft_join_all(kiln_draft *d) {
    for (int i = 0; i < d->node->input_count; i++) {
        if (kiln_rule_takes_batched(d->rule, i)) kiln_draft_join(d, i);
    }
    kiln_draft_emit_joined(d, kiln_draft_rows(d, 0));
}

void kiln_draft_stack_all(kiln_draft *d) {
    for (int i = 0; i < d->node->input_count; i++) {
        if (kiln_rule_takes_batched(d->rule, i)) kiln_draft_stack(d, i);
    }
    kiln_draft_emit_stacked(d);
}

/* For an operator with no rule, one under which no input may be batched. */
static const kiln_batch_rule *rule_for(const kiln_node *node) {
    int id = node->op->id;
    if (kiln_row_batch_rules[id].apply) return &kiln_row_batch_rules[id];
    return kiln_axis_batch_rules[id].apply ? &kiln_axis_batch_rules[id]
                                           : &kiln_index_batch_rules[id];
}

bool kiln_can_batch(const kiln_batch_survey *survey, const kiln_node *node) {
    switch (node->op->id) {
    case KILN_OP_DIMS:
    case KILN_OP_LIST_LENGTH: return true;
    case KILN_OP_IF: return !kiln_varies(survey, node->inputs[0]);
    case KILN_OP_LOOP:
        return !kiln_varies(survey, node->inputs[0]) && !kiln_varies(survey, node->inputs[1]) &&
               !kiln_varies(survey, node->regions[0]->last->inputs[0]);
    case KILN_OP_LIST_STACK:
        return !kiln_varies(survey, node->inputs[0]) ||
               !((const kiln_list_stack_attrs *)node->attrs)->concat;
    default: break;
    }
    for (int i = 0; i < node->input_count; i++) {
        if (kiln_varies(survey, node->inputs[i]) && !kiln_rule_takes_batched(rule_for(node), i))
            return false;
    }
    return true;
}

void kiln_batch_node(kiln_batcher *bt, const kiln_node *node) {
    kiln_draft d = {bt, bt->b, node, rule_for(node)};
    d.attrs = kiln_attrs_copy(bt->survey->arena, node->op, node->attrs);
    d.inputs = KILN_NEW(bt->survey->arena, kiln_value *, (size_t)node->input_count);
    if (!d.attrs || !d.inputs) {
        kiln_builder_fail(bt->b, kiln_out_of_memory());
        return;
    }
    for (int i = 0; i < node->input_count; i++) d.inputs[i] = kiln_batch_as_is(bt, node->inputs[i]);
    d.rule->apply(&d);
}
