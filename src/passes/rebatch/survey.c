/* Values only ever vary more and nodes only ever join loops, so sweeping until nothing changes
 * ends. Sweeps run both ways, because a list's users decide how its producer must build it. */
#include "passes/rebatch/survey.h"

#include "passes/rebatch/batcher.h"

const kiln_node *kiln_enclosing_node(const kiln_node *node, const kiln_region *region) {
    while (node->parent != region) node = node->parent->owner;
    return node;
}

static kiln_error *list_operands(kiln_batch_survey *s, const kiln_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        kiln_value *value = node->inputs[i];
        for (const kiln_node *user = node; value; user = user->parent->owner) {
            KILN_TRY_PUSH(s->arena, &s->nodes[user->id].operands, value);
            if (!value->region || value->region == user->parent) break;
        }
    }
    return NULL;
}

static void raise_to(kiln_batch_survey *s, const kiln_value *value, kiln_variation variation) {
    if (s->values[value->id] >= variation) return;
    s->values[value->id] = variation;
    s->changed = true;
}

/* `to` takes its elements from `from`. A tensor can be repeated for each sample where it is needed,
 * but a list must be built that way, unless it has no elements yet. */
static void flow(kiln_batch_survey *s, const kiln_value *from, const kiln_value *to) {
    if (kiln_varies(s, from)) raise_to(s, to, KILN_BATCHED);
    bool has_elements = from->type.is_list && from->type.rank != KILN_RANK_UNSET;
    if (has_elements && to->type.is_list && kiln_varies(s, to)) raise_to(s, from, KILN_BATCHED);
}

static void flow_through(kiln_batch_survey *s, const kiln_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const kiln_value *output = node->outputs[i];
        if (node->op == &kiln_op_if) {
            for (int r = 0; r < 2; r++) flow(s, node->regions[r]->last->inputs[i], output);
        } else if (node->op == &kiln_op_loop) {
            const kiln_value *param = node->regions[0]->params.at[1 + i];
            flow(s, node->inputs[2 + i], param);
            flow(s, node->regions[0]->last->inputs[1 + i], param);
            flow(s, param, output);
            flow(s, output, param);
        } else if (node->op->traits & KILN_TRAIT_RANDOM) {
            raise_to(s, output, KILN_BATCHED);
        } else if (node->op != &kiln_op_dims && node->op != &kiln_op_list_length) {
            for (int j = 0; j < node->input_count; j++) {
                if (node->inputs[j]) flow(s, node->inputs[j], output);
            }
        }
    }
}

static bool any_is_ragged(const kiln_batch_survey *s, kiln_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (s->values[values[i]->id] == KILN_RAGGED) return true;
    }
    return false;
}

static bool must_loop(const kiln_batch_survey *s, const kiln_node *node) {
    const kiln_node_survey *own = &s->nodes[node->id];
    if (any_is_ragged(s, own->operands.at, own->operands.count)) return true;
    if (any_is_ragged(s, node->outputs, (size_t)node->output_count)) return true;
    for (int r = 0; r < node->region_count; r++) {
        const kiln_region *region = node->regions[r];
        if (any_is_ragged(s, region->params.at, region->params.count)) return true;
        if (any_is_ragged(s, region->last->inputs, (size_t)region->last->input_count)) return true;
    }
    return !kiln_can_batch(s, node);
}

static bool is_from_looped_node(const kiln_symbol *symbol, void *survey) {
    const kiln_node *producer = symbol->origin->producer;
    return producer && ((const kiln_batch_survey *)survey)->nodes[producer->id].is_looped;
}

/* Contents count too: outside the loop, what the algebra knows about such sizes would be lost. */
static bool has_own_sizes(kiln_batch_survey *s, const kiln_type *type) {
    for (int i = 0; i < type->rank; i++) {
        if (kiln_dim_any_symbol(type->dims[i], is_from_looped_node, s)) return true;
    }
    for (int64_t i = type->contents ? kiln_type_count(type) : 0; i-- > 0;) {
        if (kiln_dim_any_symbol(type->contents[i], is_from_looped_node, s)) return true;
    }
    return false;
}

static void put_in_loop(kiln_batch_survey *s, const kiln_node *node) {
    kiln_node_survey *own = &s->nodes[node->id];
    s->changed |= !own->is_looped;
    own->is_looped = true;
    for (int i = 0; i < node->output_count; i++) {
        const kiln_type *type = &node->outputs[i]->type;
        raise_to(s, node->outputs[i],
                 type->is_list || has_own_sizes(s, type) ? KILN_RAGGED : KILN_BATCHED);
    }
    for (size_t i = 0; i < own->operands.count; i++) {
        const kiln_value *operand = own->operands.at[i];
        if (operand->type.is_list && kiln_varies(s, operand)) raise_to(s, operand, KILN_RAGGED);
    }
}

static void sweep(kiln_batch_survey *s, const kiln_region *region, bool is_forward) {
    const kiln_node *node = is_forward ? region->first : region->last->previous;
    for (; node && node != region->last; node = is_forward ? node->next : node->previous) {
        if (!s->nodes[node->id].is_looped) {
            flow_through(s, node);
            for (int r = 0; r < node->region_count; r++) sweep(s, node->regions[r], is_forward);
            if (node->region_count) flow_through(s, node);
        }
        if (s->nodes[node->id].is_looped || must_loop(s, node)) put_in_loop(s, node);
    }
}

static bool all_users_are_looped(const kiln_batch_survey *s, const kiln_value *value) {
    KILN_EACH_USE (use, value) {
        if (!s->nodes[kiln_enclosing_node(use->node, value->region)->id].is_looped) return false;
    }
    return true;
}

/* The later of `last` and the last user of those outputs of `node` that stay inside its loop: the
 * ragged ones must, and those that only looped nodes use had better. */
static const kiln_node *last_bound_user(const kiln_batch_survey *s, const kiln_node *node,
                                        const kiln_node *last) {
    for (int i = 0; i < node->output_count; i++) {
        const kiln_value *output = node->outputs[i];
        if (s->values[output->id] != KILN_RAGGED && !all_users_are_looped(s, output)) continue;
        KILN_EACH_USE (use, output) {
            const kiln_node *user = kiln_enclosing_node(use->node, node->parent);
            bool is_later = s->nodes[user->id].position > s->nodes[last->id].position;
            if (is_later && user->op != &kiln_op_yield) last = user;
        }
    }
    return last;
}

static kiln_node_survey *producer_in(const kiln_batch_survey *s, const kiln_value *value,
                                     const kiln_sample_loop *loop) {
    kiln_node_survey *producer = value->producer ? &s->nodes[value->producer->id] : NULL;
    return producer && producer->loop == loop ? producer : NULL;
}

/* Extends the stretch over all users of its inner values, and over looped neighbours. */
static void stretch(kiln_batch_survey *s, kiln_sample_loop *loop) {
    for (const kiln_node *node = loop->first; node != loop->last->next; node = node->next) {
        kiln_node_survey *own = &s->nodes[node->id];
        own->loop = loop;
        own->follows_loop = own->feeds_loop = own->is_looped;
        for (size_t i = 0; i < own->operands.count; i++) {
            const kiln_node_survey *producer = producer_in(s, own->operands.at[i], loop);
            own->follows_loop |= producer && producer->follows_loop;
        }
        if (own->is_looped) loop->last = last_bound_user(s, node, loop->last);
        if (node == loop->last && s->nodes[node->next->id].is_looped) loop->last = node->next;
    }
}

/* A node on a path from the loop back into it can run neither before it nor after it. */
static void absorb_detours(kiln_batch_survey *s, const kiln_sample_loop *loop) {
    for (const kiln_node *node = loop->last; node != loop->first; node = node->previous) {
        const kiln_node_survey *own = &s->nodes[node->id];
        if (!own->feeds_loop || !own->follows_loop) continue;
        put_in_loop(s, node);
        for (size_t i = 0; i < own->operands.count; i++) {
            kiln_node_survey *producer = producer_in(s, own->operands.at[i], loop);
            if (producer) producer->feeds_loop = true;
        }
    }
}

static kiln_error *form_loops(kiln_batch_survey *s, const kiln_region *region) {
    for (const kiln_node *node = region->first; node; node = node->next) {
        s->nodes[node->id].loop = NULL;
        if (!s->nodes[node->id].is_looped) continue;
        kiln_sample_loop *loop = KILN_NEW(s->arena, kiln_sample_loop, 1);
        if (!loop) return kiln_out_of_memory();
        *loop = (kiln_sample_loop){node, node};
        stretch(s, loop);
        absorb_detours(s, loop);
        node = loop->last;
    }
    KILN_EACH_NODE (node, region) {
        for (int r = 0; r < node->region_count && !s->nodes[node->id].is_looped; r++) {
            KILN_TRY(form_loops(s, node->regions[r]));
        }
    }
    return NULL;
}

static kiln_error *list_nodes(kiln_batch_survey *s, const kiln_region *region) {
    size_t position = 0;
    KILN_EACH_NODE (node, region) {
        s->nodes[node->id].position = position++;
        KILN_TRY(list_operands(s, node));
        for (int r = 0; r < node->region_count; r++) KILN_TRY(list_nodes(s, node->regions[r]));
    }
    return NULL;
}

kiln_error *kiln_survey_batch(kiln_arena *arena, const kiln_region *region, const size_t *params,
                              size_t param_count, kiln_batch_survey *out) {
    const kiln_graph *graph = region->graph;
    *out = (kiln_batch_survey){arena, KILN_NEW(arena, kiln_variation, graph->value_count),
                               KILN_NEW(arena, kiln_node_survey, graph->node_count)};
    if (!out->values || !out->nodes) return kiln_out_of_memory();
    KILN_TRY(list_nodes(out, region));
    for (size_t i = 0; i < param_count; i++)
        raise_to(out, region->params.at[params[i]], KILN_BATCHED);
    do {
        out->changed = false;
        sweep(out, region, true);
        sweep(out, region, false);
        if (!out->changed) KILN_TRY(form_loops(out, region));
    } while (out->changed);
    return NULL;
}
