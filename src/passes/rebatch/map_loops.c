/* A loop whose iterations are independent, as map_fn makes, is a batch: iteration i is sample i. */
#include "passes/match.h"
#include "passes/rebatch/batcher.h"
#include "passes/rules.h"

static bool is_index(const kiln_value *value) {
    return value->type.dtype == KILN_I32 || value->type.dtype == KILN_I64;
}

const kiln_value *kiln_index_before_casts(const kiln_value *index) {
    for (const kiln_node *cast; (cast = kiln_producer_if_fn(index, KILN_FN_CAST));) {
        if (!is_index(index) || !is_index(cast->inputs[0])) break;
        index = cast->inputs[0];
    }
    return index;
}

/* What each iteration puts in its own place of carried list `index`, if that is all that the list
 * ever holds and the body does not read it. Else NULL. */
static kiln_value *mapped_element(const kiln_node *loop, int index) {
    const kiln_region *body = loop->regions[0];
    const kiln_node *fresh = kiln_producer_if(loop->inputs[2 + index], KILN_OP_LIST_NEW);
    const kiln_node *write = kiln_only_user(body->params.at[1 + index]);
    const kiln_value *result = body->last->inputs[1 + index];
    if (!fresh || !write || result->producer != write || result->use_count != 1) return NULL;
    const kiln_value *length = fresh->inputs[0];
    if (write->op == &kiln_op_list_insert) {
        return length || write->inputs[2] ? NULL : write->inputs[1];
    }
    if (write->op != &kiln_op_list_set ||
        kiln_index_before_casts(write->inputs[1]) != body->params.at[0]) {
        return NULL;
    }
    bool fills = !length ||
                 kiln_index_before_casts(length) == kiln_index_before_casts(loop->inputs[0]) ||
                 kiln_dim_less_equal(kiln_type_element(&length->type, 0),
                                     kiln_type_element(&loop->inputs[0]->type, 0));
    return fills ? write->inputs[2] : NULL;
}

static bool is_map(const kiln_node *loop) {
    if (!kiln_loop_runs_every_trip(loop)) return false;
    for (int i = 0; i < loop->output_count; i++) {
        if (!mapped_element(loop, i)) return false;
    }
    return true;
}

static bool is_write(const kiln_node *loop, const kiln_node *node) {
    return node->output_count == 1 && node->outputs[0]->type.is_list &&
           kiln_only_user(node->outputs[0]) == loop->regions[0]->last;
}

static bool batches_whole(const kiln_batch_survey *survey, const kiln_node *loop,
                          const kiln_region *region) {
    KILN_EACH_NODE (node, region) {
        if (survey->nodes[node->id].is_looped && !is_write(loop, node)) return false;
        for (int r = 0; r < node->region_count; r++) {
            if (!batches_whole(survey, loop, node->regions[r])) return false;
        }
    }
    return true;
}

/* A list from outside cannot be built again with batched elements. */
static bool changes_outer_list(const kiln_batch_survey *survey, const kiln_node *loop) {
    const kiln_node_survey *own = &survey->nodes[loop->id];
    for (size_t i = 0; i < own->operands.count; i++) {
        if (kiln_varies(survey, own->operands.at[i])) return true;
    }
    return false;
}

/* What the iterations share runs once in a batch, even in an empty one: x[0] would then fail. */
static bool may_fail_when_empty(const kiln_batch_survey *survey, const kiln_node *loop) {
    if (kiln_dim_less(kiln_dim_of(0), kiln_type_element(&loop->inputs[0]->type, 0))) return false;
    KILN_EACH_NODE (node, loop->regions[0]) {
        if (!node->output_count || is_write(loop, node) || kiln_varies(survey, node->outputs[0]))
            continue;
        if (!kiln_cannot_fail(node)) return true;
    }
    return false;
}

/* Some loops exist to keep a huge intermediate result, such as a table of all pairs, in pieces. */
static bool saves_memory(const kiln_batch_survey *survey, const kiln_node *loop) {
    enum { TYPICAL_SIZE = 128, HUGE_COUNT = 1 << 28, HUGE_RATIO = 16 };
    double largest = 0, edges = 0;
    KILN_EACH_NODE (node, loop->regions[0]) {
        const kiln_value *output = node->output_count ? node->outputs[0] : NULL;
        if (!kiln_varies(survey, output)) continue;
        double count = kiln_count_assuming(output->type.dims, output->type.rank, TYPICAL_SIZE);
        bool is_read = node->op == &kiln_op_gather && !kiln_varies(survey, node->inputs[0]);
        if (is_read || is_write(loop, node)) edges += count;
        if (count > largest) largest = count;
    }
    kiln_dim trips = kiln_type_element(&loop->inputs[0]->type, 0);
    return largest > HUGE_RATIO * edges &&
           largest * kiln_count_assuming(&trips, 1, TYPICAL_SIZE) > HUGE_COUNT;
}

static kiln_error *emit_map(kiln_batcher *bt, const kiln_node *loop, kiln_value **out_lists) {
    const kiln_region *body = loop->regions[0];
    kiln_value *numbers = KILN_EMIT(bt->b, &kiln_op_iota, NULL, loop->inputs[0]);
    bt->samples = numbers->type.dims[0];
    kiln_batch_set_stacked(bt, body->params.at[0], numbers);
    for (const kiln_node *node = body->first; node != body->last; node = node->next) {
        if (!is_write(loop, node)) kiln_batch_any_node(bt, node);
    }
    bt->b->name = loop->name;
    for (int i = 0; i < loop->output_count; i++) {
        kiln_value *all = kiln_batch_stacked(bt, mapped_element(loop, i));
        out_lists[i] = KILN_EMIT(bt->b, &kiln_op_list_unstack, NULL, all);
    }
    return kiln_builder_take_error(bt->b);
}

static kiln_error *replace_map(kiln_patch *patch, kiln_node *loop, kiln_arena *arena) {
    const size_t iteration = 0;
    kiln_batch_survey survey;
    KILN_TRY(kiln_survey_batch(arena, loop->regions[0], &iteration, 1, &survey));
    if (!batches_whole(&survey, loop, loop->regions[0]) || changes_outer_list(&survey, loop) ||
        may_fail_when_empty(&survey, loop) || saves_memory(&survey, loop)) {
        return NULL;
    }
    kiln_batcher bt;
    KILN_TRY(kiln_batcher_init(&bt, patch->builder, &survey, loop->parent->graph));
    kiln_value **lists = KILN_NEW(arena, kiln_value *, (size_t)loop->output_count);
    if (!lists) return kiln_out_of_memory();
    kiln_error *error = emit_map(&bt, loop, lists);
    if (kiln_error_status(error) == KILN_OUT_OF_MEMORY) return error;
    if (error) { /* As when there is no room for another axis. The loop still works. */
        kiln_error_free(error);
        return NULL;
    }
    for (int i = 0; i < loop->output_count; i++) {
        KILN_TRY(kiln_patch_replace(patch, loop->outputs[i], lists[i]));
    }
    return NULL;
}

static kiln_error *batch_map_loop(kiln_patch *patch, kiln_node *loop) {
    if (!loop->output_count || !is_map(loop)) return NULL;
    kiln_arena arena = {0};
    kiln_error *error = replace_map(patch, loop, &arena);
    kiln_arena_free(&arena);
    return error;
}

const kiln_rule kiln_rule_batch_map_loop = {"batch-map-loop", KILN_OP_LOOP, batch_map_loop};

/* Reading a list that was cut from a tensor is reading that tensor. */
static kiln_error *read_unstacked(kiln_patch *patch, kiln_node *node) {
    if (!(node->op->traits & KILN_TRAIT_LIST)) return NULL;
    const kiln_node *unstack = kiln_producer_if(node->inputs[0], KILN_OP_LIST_UNSTACK);
    if (!unstack) return NULL;
    kiln_builder *b = patch->builder;
    kiln_value *x = unstack->inputs[0];
    switch (node->op->id) {
    case KILN_OP_LIST_LENGTH: x = kiln_emit_dim(b, x->type.dims[0]); break;
    case KILN_OP_LIST_GET: x = kiln_emit_gather(b, x, node->inputs[1], 0); break;
    case KILN_OP_LIST_STACK:
        if (((const kiln_list_stack_attrs *)node->attrs)->concat) {
            const kiln_dim rows = kiln_dim_product(x->type.dims, 2);
            x = kiln_emit_splice_dims(b, x, 0, 2, &rows, 1);
        }
        break;
    default: return NULL;
    }
    return kiln_replace_root(patch, node, x);
}

const kiln_rule kiln_rule_read_unstacked = {"read-unstacked", KILN_ANY_OP, read_unstacked};
