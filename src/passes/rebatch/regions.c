/* Walking a region, and If and Loop whose control is the same for every sample. */
#include <string.h>

#include "ir/infer.h"
#include "passes/rebatch/batcher.h"

typedef struct region_job {
    kiln_batcher *bt;
    const kiln_region *region;
} region_job;

static kiln_error *emit_region(kiln_builder *b, void *user, kiln_value *const *params,
                               kiln_value **out_results) {
    (void)b; /* It is the batcher's. */
    const region_job *job = user;
    const kiln_region *region = job->region;
    for (size_t i = 0; i < region->params.count; i++) {
        kiln_batch_receive(job->bt, region->params.at[i], params[i]);
    }
    kiln_batch_region(job->bt, region);
    /* A loop's condition is paired with its iteration number, and both are shared. */
    kiln_value *const *receivers =
        region->params.count ? region->params.at : region->owner->outputs;
    for (int i = 0; i < region->last->input_count; i++) {
        out_results[i] = kiln_batch_send(job->bt, region->last->inputs[i], receivers[i]);
    }
    return NULL;
}

static void batch_control(kiln_batcher *bt, const kiln_node *node) {
    int count = node->output_count;
    kiln_value **initial = KILN_NEW(bt->survey->arena, kiln_value *, 2 * (size_t)count);
    if (!initial) {
        kiln_builder_fail(bt->b, kiln_out_of_memory());
        return;
    }
    kiln_value **results = initial + count, *control = kiln_batch_as_is(bt, node->inputs[0]);
    region_job first = {bt, node->regions[0]}, second = {bt, node->regions[1]};
    if (node->op == &kiln_op_if) {
        kiln_emit_if(bt->b, control, emit_region, &first, &second, count, results);
    } else {
        for (int i = 0; i < count; i++) {
            initial[i] = kiln_batch_send(bt, node->inputs[2 + i], first.region->params.at[1 + i]);
        }
        kiln_emit_loop(bt->b, control, kiln_batch_as_is(bt, node->inputs[1]), initial, count,
                       emit_region, &first, results);
    }
    for (int i = 0; i < count; i++) kiln_batch_receive(bt, node->outputs[i], results[i]);
}

/* Sizes are those of one sample, and the same for all. */
static void batch_dims(kiln_batcher *bt, const kiln_node *node) {
    const kiln_type *type = &node->outputs[0]->type;
    kiln_dim sizes[KILN_SMALL_COUNT];
    int count = (int)kiln_type_count(type);
    for (int i = 0; i < count; i++) sizes[i] = kiln_batch_dim(bt, kiln_type_element(type, i));
    kiln_value *all = kiln_emit_cast(bt->b, kiln_emit_dims(bt->b, sizes, count), type->dtype);
    bt->values[node->outputs[0]->id] = kiln_emit_reshape(bt->b, all, type->dims, type->rank);
}

void kiln_batch_any_node(kiln_batcher *bt, const kiln_node *node) {
    if (bt->b->error) return;
    kiln_builder_set_name(bt->b, node->name, strlen(node->name));
    if (node->region_count) {
        batch_control(bt, node);
    } else if (node->op == &kiln_op_dims) {
        batch_dims(bt, node);
    } else if (kiln_varies(bt->survey, node->outputs[0])) {
        kiln_batch_node(bt, node);
    } else {
        kiln_emit_copy(bt->b, node, bt->values);
    }
    bt->b->error = kiln_error_at_node(bt->b->error, node);
}

static void batch_around_loop(kiln_batcher *bt, const kiln_sample_loop *loop, bool is_after) {
    for (const kiln_node *node = loop->first; node != loop->last->next; node = node->next) {
        const kiln_node_survey *own = &bt->survey->nodes[node->id];
        if (!own->is_looped && own->follows_loop == is_after) kiln_batch_any_node(bt, node);
    }
}

void kiln_batch_region(kiln_batcher *bt, const kiln_region *region) {
    for (const kiln_node *node = region->first; node != region->last; node = node->next) {
        const kiln_sample_loop *loop = bt->survey->nodes[node->id].loop;
        if (!loop) {
            kiln_batch_any_node(bt, node);
            continue;
        }
        batch_around_loop(bt, loop, false);
        if (!bt->b->error) kiln_batch_in_loop(bt, loop);
        batch_around_loop(bt, loop, true);
        node = loop->last;
    }
}
