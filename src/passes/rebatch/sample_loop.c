/* Running nodes one sample at a time. Their results are gathered in lists, then stacked. */
#include <string.h>

#include "ir/infer.h"
#include "passes/rebatch/batcher.h"

typedef struct loop_job {
    kiln_batcher *bt;
    const kiln_sample_loop *loop;
    KILN_VEC(const kiln_node *) nodes;
    KILN_VEC(kiln_value *) entering, leaving;
} loop_job;

static bool is_inside(const loop_job *job, const kiln_node *node) {
    const kiln_node_survey *own = node ? &job->bt->survey->nodes[node->id] : NULL;
    return own && own->loop == job->loop && own->is_looped;
}

static bool is_used_outside(const loop_job *job, const kiln_value *value) {
    KILN_EACH_USE (use, value) {
        if (!is_inside(job, kiln_enclosing_node(use->node, value->region))) return true;
    }
    return false;
}

static kiln_error *find_edges(loop_job *job) {
    const kiln_batch_survey *survey = job->bt->survey;
    for (const kiln_node *node = job->loop->first; node != job->loop->last->next;
         node = node->next) {
        const kiln_node_survey *own = &survey->nodes[node->id];
        if (!own->is_looped) continue;
        KILN_TRY_PUSH(survey->arena, &job->nodes, node);
        for (size_t i = 0; i < own->operands.count; i++) {
            if (is_inside(job, own->operands.at[i]->producer)) continue;
            KILN_TRY_PUSH(survey->arena, &job->entering, own->operands.at[i]);
        }
        for (int i = 0; i < node->output_count; i++) {
            if (!is_used_outside(job, node->outputs[i])) continue;
            KILN_TRY_PUSH(survey->arena, &job->leaving, node->outputs[i]);
        }
    }
    return NULL;
}

/* In a batch, the known elements of a shape such as [count, 4] went out of the algebra's sight. */
static kiln_value *restore_contents(kiln_batcher *bt, const kiln_type *type, kiln_value *sample) {
    uint8_t is_known[KILN_SMALL_COUNT];
    kiln_dim known[KILN_SMALL_COUNT];
    kiln_view mask = {.dtype = KILN_BOOL, .data = is_known};
    kiln_type_is_static(type, &mask.shape);
    int count = (int)kiln_shape_count(&mask.shape);
    for (int i = 0; i < count; i++) {
        is_known[i] = !kiln_dim_is_unknown(type->contents[i]);
        known[i] = is_known[i] ? kiln_batch_dim(bt, type->contents[i]) : kiln_dim_of(0);
    }
    kiln_value *values = kiln_emit_cast(bt->b, kiln_emit_dims(bt->b, known, count), type->dtype);
    values = kiln_emit_reshape(bt->b, values, type->dims, type->rank);
    return kiln_emit_select(bt->b, kiln_emit_constant(bt->b, &mask, KILN_COPY), values, sample);
}

static kiln_value *one_sample(kiln_batcher *bt, kiln_value *source, kiln_value *number) {
    if (!kiln_varies(bt->survey, source)) return kiln_batch_as_is(bt, source);
    kiln_value *sample = kiln_emit_gather(bt->b, kiln_batch_stacked(bt, source), number, 0);
    return source->type.contents ? restore_contents(bt, &source->type, sample) : sample;
}

static kiln_error *emit_body(kiln_builder *b, void *user, kiln_value *const *params,
                             kiln_value **out_results) {
    const loop_job *job = user;
    kiln_value **map = job->bt->in_loop;
    for (size_t i = 0; i < job->entering.count; i++) map[job->entering.at[i]->id] = NULL;
    for (size_t i = 0; i < job->entering.count; i++) {
        kiln_value *source = job->entering.at[i];
        if (!map[source->id]) map[source->id] = one_sample(job->bt, source, params[0]);
    }
    for (size_t i = 0; i < job->nodes.count; i++) {
        kiln_emit_copy(b, job->nodes.at[i], map);
        if (b->error) return kiln_error_at_node(kiln_builder_take_error(b), job->nodes.at[i]);
    }
    out_results[0] = kiln_emit_scalar(b, KILN_BOOL, 1);
    for (size_t i = 0; i < job->leaving.count; i++) {
        out_results[1 + i] =
            KILN_EMIT(b, &kiln_op_list_insert, NULL, params[1 + i], map[job->leaving.at[i]->id]);
    }
    return NULL;
}

/* A ragged value leaves only as an output of the graph; the run fails if its samples' shapes do
 * differ. Any other gets back the sizes that the source graph knew. */
static void stack_results(kiln_batcher *bt, kiln_value *source, kiln_value *list) {
    kiln_value *all = KILN_EMIT(bt->b, &kiln_op_list_stack, NULL, list);
    kiln_type sample = {.rank = source->type.rank};
    bool is_ragged = bt->survey->values[source->id] == KILN_RAGGED;
    for (int i = 0; i < sample.rank && !bt->b->error; i++) {
        kiln_dim size = source->type.dims[i];
        sample.dims[i] = is_ragged && size.expr ? all->type.dims[1 + i] : kiln_batch_dim(bt, size);
    }
    bool is_joined = kiln_batch_has_one_row(&source->type);
    kiln_batch_receive(bt, source, kiln_batch_reshape(bt, all, &sample, is_joined));
}

void kiln_batch_in_loop(kiln_batcher *bt, const kiln_sample_loop *loop) {
    kiln_builder *b = bt->b;
    loop_job job = {bt, loop};
    kiln_builder_fail(b, find_edges(&job));
    size_t count = job.leaving.count;
    kiln_value **lists = KILN_NEW(bt->survey->arena, kiln_value *, 2 * count);
    if (!lists) {
        kiln_builder_fail(b, kiln_out_of_memory());
        return;
    }
    kiln_builder_set_name(b, loop->first->name, strlen(loop->first->name));
    for (size_t i = 0; i < count; i++) {
        const kiln_list_new_attrs attrs = {job.leaving.at[i]->type.dtype};
        lists[i] = kiln_emit(b, &kiln_op_list_new, &attrs, NULL, 0);
    }
    kiln_emit_loop(b, kiln_emit_dim(b, bt->samples), NULL, lists, (int)count, emit_body, &job,
                   lists + count);
    for (size_t i = 0; i < count; i++) {
        const char *name = job.leaving.at[i]->producer->name;
        kiln_builder_set_name(b, name, strlen(name));
        stack_results(bt, job.leaving.at[i], lists[count + i]);
    }
}
