/* A whole run: from the caller's inputs to its outputs. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "runtime/machine.h"

static kiln_error *set_up(kiln_executor *executor, kiln_device *device) {
    const kiln_schedule *schedule = executor->schedule;
    kiln_arena *memory = &executor->memory;
    executor->registers = KILN_NEW(memory, kiln_held, schedule->register_count);
    executor->whole_registers = executor->registers;
    executor->outputs = KILN_NEW(memory, kiln_held, schedule->graph->outputs.count);
    executor->slot_of = KILN_NEW(memory, kiln_slot *, schedule->graph->value_count);
    if (!executor->registers || !executor->outputs || !executor->slot_of)
        return kiln_out_of_memory();
    KILN_TRY(kiln_shaper_init(&executor->shaper, memory, schedule->most_inputs));
    KILN_TRY(executor->pool.backend->create_session(device, &executor->pool.session));
    executor->plans.backend = executor->pool.backend;
    executor->plans.session = executor->pool.session;
    executor->plans.least_kept = 4 * schedule->segment_count;
    return NULL;
}

kiln_error *kiln_executor_create(const kiln_schedule *schedule, const kiln_backend *backend,
                                 kiln_device *device, kiln_allocator allocator,
                                 kiln_executor **out_executor) {
    kiln_executor *executor = calloc(1, sizeof *executor);
    *out_executor = NULL;
    if (!executor) return kiln_out_of_memory();
    executor->schedule = executor->whole_schedule = schedule;
    executor->pool.backend = backend;
    executor->pool.allocator = allocator;
    kiln_error *error = set_up(executor, device);
    if (error) {
        kiln_arena_free(&executor->memory);
        free(executor);
        return error;
    }
    *out_executor = executor;
    return NULL;
}

void kiln_executor_observe(kiln_executor *executor, const kiln_observer *observer) {
    executor->observer = *observer;
}

static kiln_error *find_part(kiln_executor *executor, const bool *wanted, kiln_part *out) {
    const kiln_graph *graph = executor->schedule->graph;
    for (size_t i = 0; i < executor->parts.count; i++) {
        *out = executor->parts.at[i];
        if (!memcmp(out->schedule->wanted, wanted, graph->outputs.count * sizeof(bool)))
            return NULL;
    }
    KILN_TRY(kiln_schedule_create_part(graph, wanted, &out->schedule));
    out->registers = KILN_NEW(&executor->memory, kiln_held, out->schedule->register_count);
    if (!out->registers || !KILN_PUSH(&executor->memory, &executor->parts, *out)) {
        kiln_schedule_destroy(out->schedule);
        return kiln_out_of_memory();
    }
    executor->plans.least_kept += 4 * out->schedule->segment_count;
    return NULL;
}

kiln_error *kiln_executor_select(kiln_executor *executor, const bool *wanted,
                                 const kiln_schedule **out_schedule) {
    kiln_part part = {0};
    if (wanted) KILN_TRY(find_part(executor, wanted, &part));
    *out_schedule = executor->schedule = wanted ? part.schedule : executor->whole_schedule;
    executor->registers = wanted ? part.registers : executor->whole_registers;
    return NULL;
}

static kiln_error *enter(kiln_executor *executor, kiln_stream_use use, void *stream) {
    const kiln_backend *backend = executor->pool.backend;
    return backend->enter ? backend->enter(executor->pool.session, use, stream) : NULL;
}

static void leave(kiln_executor *executor) {
    if (executor->pool.backend->leave) executor->pool.backend->leave(executor->pool.session);
}

static kiln_error *wait_for_device(kiln_executor *executor) {
    const kiln_backend *backend = executor->pool.backend;
    return backend->wait ? backend->wait(executor->pool.session) : NULL;
}

/* The caller's last stream may be gone by now, so these two use the session's own. */
kiln_error *kiln_executor_wait(kiln_executor *executor) {
    KILN_TRY(enter(executor, KILN_OWN_STREAM, NULL));
    kiln_error *error = wait_for_device(executor);
    leave(executor);
    return error;
}

void kiln_executor_destroy(kiln_executor *executor) {
    if (!executor) return;
    kiln_error *error = enter(executor, KILN_OWN_STREAM, NULL);
    if (!error) kiln_error_free(wait_for_device(executor));
    for (size_t i = 0; i < executor->schedule->graph->outputs.count; i++) {
        kiln_held_release(executor, &executor->outputs[i]);
    }
    kiln_plan_cache_clear(&executor->plans);
    kiln_release_arena(executor);
    kiln_pool_free(&executor->pool);
    if (!error) leave(executor);
    kiln_error_free(error);
    executor->pool.backend->destroy_session(executor->pool.session);
    kiln_free_lists(executor);
    for (size_t i = 0; i < executor->parts.count; i++) {
        kiln_schedule_destroy(executor->parts.at[i].schedule);
    }
    kiln_text_free(&executor->key);
    kiln_arena_free(&executor->memory);
    free(executor);
}

static bool is_fed_back(const kiln_executor *executor, const kiln_buffer *buffer) {
    for (size_t i = 0; buffer && i < executor->schedule->graph->inputs.count; i++) {
        if (!kiln_schedule_needs_input(executor->schedule, i)) continue;
        uintptr_t input = (uintptr_t)executor->run->inputs[i].view.data;
        for (int side = 0; side < 2; side++) {
            uintptr_t start = (uintptr_t)buffer->addresses[side];
            if (start && input - start < buffer->size) return true;
        }
    }
    return false;
}

/* The last run's outputs may be this one's inputs; those stay until this run has its own. */
static void release_last_outputs(kiln_executor *executor) {
    for (size_t i = 0; i < executor->schedule->graph->outputs.count; i++) {
        kiln_held *output = &executor->outputs[i];
        if (!is_fed_back(executor, output->buffer)) kiln_held_release(executor, output);
    }
}

static kiln_error *bind_inputs(kiln_executor *executor, bool has_data) {
    const kiln_region *main = executor->schedule->graph->main;
    for (size_t i = 0; i < main->params.count; i++) {
        if (!kiln_schedule_needs_input(executor->schedule, i)) continue;
        const kiln_argument *input = &executor->run->inputs[i];
        kiln_held *held = kiln_register(executor, main->params.at[i]);
        *held = (kiln_held){input->view.shape, .is_set = true};
        KILN_TRY(kiln_buffer_borrow(&executor->pool, input->side, input->view.data,
                                    has_data ? kiln_view_size(&input->view) : 0, &held->buffer));
    }
    return NULL;
}

/* Leaves in `result` what the executor must keep for the output. */
static kiln_error *deliver(kiln_executor *executor, kiln_held *result, kiln_argument *output) {
    kiln_view *view = &output->view;
    view->shape = result->shape;
    if (view->data && kiln_view_size(view) > output->capacity) {
        return kiln_errorf(
            KILN_INVALID_ARGUMENT, "its shape %s needs %zu bytes, but its buffer has only %zu",
            kiln_shape_label(&view->shape).text, kiln_view_size(view), output->capacity);
    }
    bool can_be_lent =
        !result->buffer || kiln_buffer_is_pooled(&executor->pool, result->buffer, output->side);
    if (!view->data && can_be_lent) {
        return kiln_held_address(executor, result, output->side, &view->data);
    }
    kiln_held own = {0};
    kiln_error *error =
        view->data ? NULL : kiln_held_create(executor, &own, output->side, view, &view->data);
    if (!error) error = kiln_held_copy_out(executor, result, view->dtype, output->side, view->data);
    kiln_held_release(executor, result);
    kiln_held_move(result, &own);
    return error;
}

static bool is_all_on(const kiln_executor *executor, const kiln_run *run, kiln_side side) {
    const kiln_graph *graph = executor->schedule->graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        if (!kiln_schedule_needs_input(executor->schedule, i)) continue;
        if (run->inputs[i].side != side) return false;
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (!kiln_schedule_gives_output(executor->schedule, i)) continue;
        if (run->outputs[i].side != side) return false;
    }
    return true;
}

static kiln_error *check_memory(const kiln_backend *backend, const kiln_argument *argument,
                                size_t size) {
    if (!backend->check_memory || !argument->view.data || !size) return NULL;
    return backend->check_memory(argument->view.data, argument->side == KILN_ON_DEVICE);
}

/* A kernel that follows a wrong pointer would end the whole process's use of the GPU. */
static kiln_error *check_arguments(const kiln_executor *executor) {
    const kiln_graph *graph = executor->schedule->graph;
    const kiln_backend *backend = executor->pool.backend;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_argument *input = &executor->run->inputs[i];
        if (!kiln_schedule_needs_input(executor->schedule, i)) continue;
        KILN_TRY_NOTE(check_memory(backend, input, kiln_view_size(&input->view)), "input '%s'",
                      graph->inputs.at[i].name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const kiln_argument *output = &executor->run->outputs[i];
        KILN_TRY_NOTE(check_memory(backend, output, output->capacity), "output '%s'",
                      graph->outputs.at[i].name);
    }
    return NULL;
}

static kiln_error *run_graph(kiln_executor *executor) {
    const kiln_graph *graph = executor->schedule->graph;
    kiln_held *results = &executor->registers[executor->schedule->main->first_result];
    KILN_TRY(check_arguments(executor));
    release_last_outputs(executor);
    kiln_rewind_lists(executor);
    KILN_TRY(bind_inputs(executor, true));
    KILN_TRY(kiln_run_tasks(executor, executor->schedule->main));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (!kiln_schedule_gives_output(executor->schedule, i)) continue;
        executor->run->outputs[i].view.dtype = graph->main->last->inputs[i]->type.dtype;
        KILN_TRY_NOTE(deliver(executor, &results[i], &executor->run->outputs[i]), "output '%s'",
                      graph->outputs.at[i].name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        kiln_held_release(executor, &executor->outputs[i]);
        kiln_held_move(&executor->outputs[i], &results[i]);
    }
    return is_all_on(executor, executor->run, KILN_ON_DEVICE) ? NULL : wait_for_device(executor);
}

/* The first segment, if the shapes of the graph's inputs are all that its plan depends on. */
static const kiln_segment *segment_known_from_shapes(const kiln_schedule *schedule) {
    for (size_t t = 0; t < schedule->main->tasks.count; t++) {
        const kiln_segment *segment = schedule->main->tasks.at[t].segment;
        if (!segment) continue;
        for (size_t i = 0; i < segment->entering.count; i++) {
            const kiln_crossing *crossing = &segment->entering.at[i];
            if (crossing->is_key || crossing->value->producer) return NULL;
        }
        return segment;
    }
    return NULL;
}

static kiln_error *shape_graph(kiln_executor *executor) {
    const kiln_schedule *schedule = executor->schedule;
    for (uint32_t i = 0; i < schedule->register_count; i++) executor->registers[i].is_set = false;
    KILN_TRY(bind_inputs(executor, false));
    const kiln_segment *segment = segment_known_from_shapes(schedule);
    if (segment) KILN_TRY(kiln_run_segment(executor, segment, true));
    for (size_t i = 0; i < schedule->graph->outputs.count; i++) {
        const kiln_type *type = &schedule->graph->main->last->inputs[i]->type;
        kiln_view *view = &executor->run->outputs[i].view;
        *view = (kiln_view){type->dtype, {type->rank}};
        for (int axis = 0; axis < type->rank; axis++) {
            view->shape.dims[axis] = kiln_evaluate_dim(executor, type->dims[axis]);
        }
    }
    return NULL;
}

/* What a run took before it ran out would else starve a smaller one, and other contexts. */
static void give_memory_back(kiln_executor *executor) {
    kiln_pool *pool = &executor->pool;
    kiln_release_arena(executor);
    kiln_pool_trim(pool);
    if (pool->backend->trim) kiln_error_free(pool->backend->trim(pool->session));
}

/* A fault on the device, such as an index out of range, may be what led to `error`. */
static kiln_error *recover(kiln_executor *executor, kiln_error *error) {
    for (uint32_t i = 0; i < executor->schedule->register_count; i++) {
        kiln_held_release(executor, &executor->registers[i]);
    }
    kiln_error *fault = wait_for_device(executor);
    if (kiln_error_status(error) == KILN_OUT_OF_MEMORY) give_memory_back(executor);
    bool fault_came_first = fault && kiln_error_status(error) == KILN_INVALID_ARGUMENT;
    kiln_error_free(fault_came_first ? error : fault);
    return fault_came_first ? fault : error;
}

static kiln_error *carry_out(kiln_executor *executor, const kiln_run *run, kiln_stream_use use,
                             kiln_error *(*work)(kiln_executor *)) {
    KILN_TRY(enter(executor, use, run->stream));
    executor->run = run;
    executor->deadline = run->time_limit > 0 ? kiln_seconds() + run->time_limit : 0;
    executor->next_cancel_check = 0;
    executor->pool.most_bytes = run->max_memory;
    executor->pool.run++;
    kiln_error *error = work(executor);
    if (error) error = recover(executor, error);
    executor->run = NULL;
    leave(executor);
    return error;
}

kiln_error *kiln_executor_run(kiln_executor *executor, const kiln_run *run) {
    bool needs_no_data = run->is_tuning && executor->schedule->segment_count == 1 &&
                         segment_known_from_shapes(executor->schedule);
    bool is_private = !run->stream && is_all_on(executor, run, KILN_ON_HOST);
    return carry_out(executor, run, is_private ? KILN_OWN_STREAM : KILN_CALLERS_STREAM,
                     needs_no_data ? shape_graph : run_graph);
}

kiln_error *kiln_executor_infer_shapes(kiln_executor *executor, const kiln_run *run) {
    return carry_out(executor, run, KILN_NO_STREAM, shape_graph);
}
