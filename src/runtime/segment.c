/* Running one segment: finding its plan, and binding that to the registers. */
#include <string.h>

#include "runtime/machine.h"
#include "runtime/placement.h"

static kiln_error *write_key(kiln_executor *executor, const kiln_segment *segment) {
    kiln_text *key = &executor->key;
    key->size = 0;
    key->failed = false;
    kiln_text_append(key, &executor->run->is_tuning, sizeof(bool));
    for (size_t i = 0; i < segment->entering.count; i++) {
        const kiln_value *value = segment->entering.at[i].value;
        const kiln_shape *shape = &kiln_register(executor, value)->shape;
        kiln_text_append(key, shape->dims, (size_t)shape->rank * sizeof(int64_t));
        if (!segment->entering.at[i].is_key) continue;
        kiln_view view;
        KILN_TRY(kiln_read_value(executor, value, &view));
        if (view.data) kiln_text_append(key, view.data, kiln_view_size(&view));
    }
    return key->failed ? kiln_out_of_memory() : NULL;
}

static kiln_error *make_plan(kiln_executor *executor, kiln_cached_plan *cached) {
    cached->plan.is_tuning = executor->run->is_tuning;
    KILN_TRY(kiln_plan_segment(executor, cached));
    if (!cached->plan.steps.count) return NULL;
    cached->was_selected = true;
    cached->plan.keeps_results = executor->observer.keeps_results;
    KILN_TRY(executor->pool.backend->select(executor->pool.session, &cached->plan));
    if (cached->plan.keeps_results) cached->plan.reuse_delay = (int)cached->plan.steps.count;
    return kiln_plan_place(&cached->plan);
}

static kiln_error *find_plan(kiln_executor *executor, const kiln_segment *segment,
                             kiln_cached_plan **out_cached) {
    KILN_TRY(write_key(executor, segment));
    kiln_bytes key = {(const uint8_t *)executor->key.data, executor->key.size};
    *out_cached = kiln_plan_cache_find(&executor->plans, segment, key);
    if (*out_cached) return NULL;
    kiln_cached_plan *cached = kiln_plan_cache_start(segment, key);
    if (!cached) return kiln_out_of_memory();
    kiln_error *error = make_plan(executor, cached);
    if (error) {
        kiln_plan_cache_discard(&executor->plans, cached);
        return error;
    }
    kiln_plan_cache_add(&executor->plans, cached);
    *out_cached = cached;
    return NULL;
}

void kiln_release_arena(kiln_executor *executor) {
    kiln_pool_release(&executor->pool, KILN_ON_DEVICE, executor->arena, executor->arena_size);
    executor->arena = NULL;
    executor->arena_size = 0;
}

static kiln_error *reserve_arena(kiln_executor *executor, size_t size) {
    if (executor->arena && size <= executor->arena_size) return NULL;
    /* Sizes that creep up, as in a loop, must not move the arena each time. */
    size_t roomy = executor->arena_size + executor->arena_size / 4 + KILN_SLOT_ALIGNMENT;
    if (size < roomy && (!size || !executor->pool.most_bytes)) size = roomy;
    kiln_release_arena(executor);
    KILN_TRY(kiln_pool_allocate(&executor->pool, KILN_ON_DEVICE, size, &executor->arena));
    executor->arena_size = size;
    return NULL;
}

static kiln_error *bind(kiln_executor *executor, kiln_cached_plan *cached, int external,
                        const kiln_held *held) {
    cached->buffers[external] = held->buffer;
    cached->offsets[external] = held->offset;
    if (!cached->was_selected) return NULL;
    return kiln_held_address(executor, held, KILN_ON_DEVICE, &cached->externals[external]);
}

/* A graph output goes straight to the caller's memory, if kernels can write there. */
static kiln_error *create_result(kiln_executor *executor, const kiln_crossing *crossing,
                                 size_t size, kiln_buffer **out_buffer) {
    kiln_pool *pool = &executor->pool;
    if (crossing->output >= 0) {
        const kiln_argument *output = &executor->run->outputs[crossing->output];
        bool is_in_reach = output->side == KILN_ON_DEVICE || !pool->backend->has_device_memory;
        if (output->view.data && output->capacity >= size && is_in_reach) {
            return kiln_buffer_borrow(pool, KILN_ON_DEVICE, output->view.data, size, out_buffer);
        }
    }
    return kiln_buffer_create(pool, KILN_ON_DEVICE, size, out_buffer);
}

static kiln_error *bind_leaving(kiln_executor *executor, kiln_cached_plan *cached, size_t index) {
    const kiln_crossing *crossing = &cached->segment->leaving.at[index];
    const kiln_slot *slot = cached->leaving[index], *root = kiln_slot_root(slot, NULL);
    kiln_held *held = kiln_register(executor, crossing->value);
    *held = (kiln_held){slot->view.shape, .is_set = true};
    if (!crossing->has_data || !slot->size) return NULL;
    if (root->storage == KILN_STORAGE_CONSTANT) {
        KILN_TRY(kiln_held_from_value(executor, held, root->constant));
        held->shape = slot->view.shape;
    } else if (root->storage == KILN_STORAGE_PLANNED) {
        void *data;
        KILN_TRY(kiln_held_create(executor, held, KILN_ON_HOST, &slot->view, &data));
        memcpy(data, root->view.data, slot->size);
    } else if (cached->buffers[root->external]) {
        held->buffer = cached->buffers[root->external];
        held->offset = cached->offsets[root->external];
        held->buffer->references++;
    } else {
        KILN_TRY(create_result(executor, crossing, slot->size, &held->buffer));
        KILN_TRY(bind(executor, cached, root->external, held));
    }
    return NULL;
}

kiln_error *kiln_run_segment(kiln_executor *executor, const kiln_segment *segment,
                             bool only_shapes) {
    kiln_cached_plan *cached;
    KILN_TRY(find_plan(executor, segment, &cached));
    if (only_shapes) {
        for (size_t i = 0; i < segment->leaving.count; i++) {
            *kiln_register(executor, segment->leaving.at[i].value) =
                (kiln_held){cached->leaving[i]->view.shape, .is_set = true};
        }
        return NULL;
    }
    for (int i = 0; i < cached->plan.external_count; i++) cached->buffers[i] = NULL;
    for (size_t i = 0; i < segment->entering.count; i++) {
        if (cached->entering[i]->storage != KILN_STORAGE_EXTERNAL) continue;
        KILN_TRY(bind(executor, cached, cached->entering[i]->external,
                      kiln_register(executor, segment->entering.at[i].value)));
    }
    for (size_t i = 0; i < segment->leaving.count; i++) KILN_TRY(bind_leaving(executor, cached, i));
    if (!cached->was_selected) return NULL;
    KILN_TRY(reserve_arena(executor, cached->plan.arena_size));
    KILN_TRY(kiln_pool_check_room(&executor->pool, KILN_ON_DEVICE, cached->plan.session_scratch));
    const kiln_observer *observer = &executor->observer;
    kiln_bindings bindings = {executor->arena, cached->externals, observer->times_steps};
    KILN_TRY(executor->pool.backend->execute(executor->pool.session, &cached->plan, &bindings));
    if (!observer->after_plan) return NULL;
    return observer->after_plan(observer->user, executor->pool.session, &cached->plan, &bindings);
}
