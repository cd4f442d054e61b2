#include "cpu/in_place.h"

#include "base/map.h"
#include "cpu/operators/operators.h"

/* A count for each slot. */
typedef struct tally {
    kiln_arena arena;
    kiln_map counts;
} tally;

static kiln_error *count_use(tally *t, const kiln_slot *slot) {
    void **count = kiln_map_entry(&t->arena, &t->counts, &slot, sizeof(void *));
    if (count && !*count) *count = KILN_NEW(&t->arena, int, 1);
    if (!count || !*count) return kiln_out_of_memory();
    ++*(int *)*count;
    return NULL;
}

static int count_of(const tally *t, const kiln_slot *slot) {
    const int *count = kiln_map_get(&t->counts, &slot, sizeof(void *));
    return count ? *count : 0;
}

/* The uses by operators that take a pitch. */
static kiln_error *count_tolerant_uses(const kiln_plan *plan, tally *t) {
    for (size_t s = 0; s < plan->steps.count; s++) {
        const kiln_step *step = plan->steps.at[s];
        const kiln_cpu_operator *op = ((const kiln_cpu_job *)step->kernel)->op;
        for (int i = 0; op->takes_pitch && i < step->node->input_count; i++) {
            if (step->inputs[i] && !kiln_cpu_is_dense_input(op, i))
                KILN_TRY(count_use(t, step->inputs[i]));
        }
    }
    return NULL;
}

/* Puts `part` at index `start` along `axis` of `whole`, from which it differs on that axis alone,
 * if its elements would then be dense or evenly pitched and all its kernels can cope. */
static void try_embed(const tally *t, kiln_slot *part, kiln_slot *whole, int axis, int64_t start) {
    const kiln_shape *shape = &part->view.shape;
    const kiln_cpu_job *producer = kiln_cpu_producer(part);
    if (part->storage != KILN_STORAGE_ARENA || !part->size || !producer) return;
    if (axis < shape->rank - 1 && kiln_shape_product(shape, 0, axis) != 1) return;
    int64_t pitch = kiln_cpu_pitch(whole), strides[KILN_MAX_RANK];
    kiln_cpu_strides(&whole->view.shape, pitch, strides);
    if (pitch == kiln_cpu_last_size(shape) || kiln_shape_product(shape, 0, shape->rank - 1) == 1)
        pitch = 0;
    if (pitch && (!producer->op->takes_pitch || count_of(t, part) != part->use_count)) return;
    kiln_slot_embed(part, whole,
                    (size_t)(start * strides[axis]) * kiln_dtype_size(part->view.dtype), pitch);
}

static void embed_parts(const tally *t, const kiln_cpu_job *concat) {
    const int axis = ((const kiln_axis_attrs *)concat->attrs)->axis;
    int64_t start = 0;
    for (int i = 0; i < concat->call.input_count; i++) {
        try_embed(t, concat->step->inputs[i], concat->step->outputs[0], axis, start);
        start += concat->inputs[i].shape.dims[axis];
    }
}

static void embed_slice(const tally *t, const kiln_cpu_job *slice) {
    kiln_slot *whole = slice->step->inputs[0];
    const kiln_storage storage = kiln_slot_root(whole, NULL)->storage;
    if (storage != KILN_STORAGE_ARENA && storage != KILN_STORAGE_EXTERNAL) return;
    int64_t start;
    const int axis = kiln_cpu_sole_cut(slice, &start);
    if (axis >= 0) try_embed(t, slice->step->outputs[0], whole, axis, start);
}

kiln_error *kiln_cpu_embed_slots(kiln_plan *plan) {
    tally t = {0};
    kiln_error *error = count_tolerant_uses(plan, &t);
    /* In both loops a whole has its final pitch before its parts take it over. */
    for (size_t s = plan->steps.count; !error && s-- > 0;) {
        const kiln_cpu_job *job = plan->steps.at[s]->kernel;
        if (job->op == &kiln_cpu_concat) embed_parts(&t, job);
    }
    for (size_t s = 0; !error && s < plan->steps.count; s++) {
        const kiln_cpu_job *job = plan->steps.at[s]->kernel;
        if (job->op == &kiln_cpu_slice) embed_slice(&t, job);
    }
    kiln_arena_free(&t.arena);
    return error;
}

/* ---- Results in the place of inputs. ---- */

/* The reads by a job that has run, and by those merged into it. A Slice may have left its result
 * in its input, so that its read is never over. */
static kiln_error *count_reads(tally *t, const kiln_cpu_job *job) {
    for (const kiln_cpu_job *merged = job->first_merged; merged; merged = merged->next_merged) {
        KILN_TRY(count_reads(t, merged));
    }
    for (int i = 0; job->op != &kiln_cpu_slice && i < job->call.input_count; i++) {
        if (job->step->inputs[i]) KILN_TRY(count_use(t, job->step->inputs[i]));
    }
    return NULL;
}

static void try_overwrite(const tally *reads, kiln_cpu_job *job) {
    kiln_slot *input = job->step->inputs[job->spent_input], *output = job->step->outputs[0];
    const kiln_cpu_job *producer = kiln_cpu_producer(input);
    const bool follows_another = producer && producer->has_overwritten;
    const bool has_own_memory =
        input->storage == KILN_STORAGE_ARENA && producer && producer->op != &kiln_cpu_concat;
    if (!(has_own_memory || follows_another) || count_of(reads, input) != input->use_count - 1 ||
        output->storage != KILN_STORAGE_ARENA || output->view.dtype != input->view.dtype) {
        return;
    }
    kiln_slot_embed(output, kiln_slot_root(input, NULL), 0, 0);
    job->has_overwritten = true;
}

kiln_error *kiln_cpu_overwrite_inputs(kiln_plan *plan) {
    tally reads = {0};
    kiln_error *error = NULL;
    for (size_t s = 0; !error && s < plan->steps.count; s++) {
        kiln_cpu_job *job = plan->steps.at[s]->kernel;
        if (job->step->merged_into) continue;
        if (job->spent_input) try_overwrite(&reads, job);
        error = count_reads(&reads, job);
    }
    kiln_arena_free(&reads.arena);
    return error;
}
