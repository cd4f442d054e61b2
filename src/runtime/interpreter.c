/* Carrying out a region's tasks: control flow and small arithmetic here, the rest elsewhere. */
#include "base/clock.h"
#include "ir/infer.h"
#include "runtime/machine.h"

kiln_error *kiln_call_reference(kiln_executor *executor, const kiln_op_def *op, kiln_call *call) {
    kiln_buffer *scratch;
    size_t size = op->scratch_size ? op->scratch_size(call) : 0;
    KILN_TRY(kiln_buffer_create(&executor->pool, KILN_ON_HOST, size, &scratch));
    call->scratch = scratch ? scratch->addresses[KILN_ON_HOST] : NULL;
    kiln_error *error = op->reference(call);
    kiln_buffer_release(&executor->pool, scratch);
    return error;
}

static kiln_error *run_arithmetic(kiln_executor *executor, const kiln_node *node) {
    kiln_view *inputs = executor->shaper.inputs, outputs[KILN_MAX_OUTPUTS];
    for (int i = 0; i < node->input_count; i++) {
        const kiln_value *input = node->inputs[i];
        if (!input) {
            inputs[i] = (kiln_view){0};
        } else if (kiln_reads_only_shapes(node) && !input->weight) {
            inputs[i] = (kiln_view){input->type.dtype, kiln_register(executor, input)->shape};
        } else {
            KILN_TRY(kiln_read_value(executor, input, &inputs[i]));
        }
    }
    KILN_TRY(kiln_shape_node(&executor->shaper, node, outputs));
    if (node->op->traits & KILN_TRAIT_VIEW) {
        kiln_held *result = kiln_register(executor, node->outputs[0]);
        KILN_TRY(kiln_held_from_value(executor, result, node->inputs[0]));
        result->shape = outputs[0].shape;
        return NULL;
    }
    for (int i = 0; i < node->output_count; i++) {
        KILN_TRY(kiln_held_create(executor, kiln_register(executor, node->outputs[i]), KILN_ON_HOST,
                                  &outputs[i], &outputs[i].data));
    }
    if (!kiln_any_has_elements(outputs, node->output_count)) return NULL;
    kiln_call call = {node->attrs, inputs, node->input_count, outputs};
    return kiln_call_reference(executor, node->op, &call);
}

static kiln_error *share_values(kiln_executor *executor, kiln_held *to, kiln_value *const *values,
                                int count) {
    for (int i = 0; i < count; i++) KILN_TRY(kiln_held_from_value(executor, &to[i], values[i]));
    return NULL;
}

static void move_into(kiln_executor *executor, kiln_value *const *values, kiln_held *from,
                      int count) {
    for (int i = 0; i < count; i++) kiln_held_move(kiln_register(executor, values[i]), &from[i]);
}

static kiln_error *run_if(kiln_executor *executor, const kiln_task *task) {
    int64_t condition;
    KILN_TRY(kiln_read_int(executor, task->node->inputs[0], &condition));
    const kiln_task_list *branch = task->regions[!condition];
    KILN_TRY(kiln_run_tasks(executor, branch));
    move_into(executor, task->node->outputs, &executor->registers[branch->first_result],
              task->node->output_count);
    return NULL;
}

static kiln_error *check_interruptions(kiln_executor *executor) {
    /* Asking may be slow: a Python caller takes the interpreter's lock. */
    static const double seconds_between_checks = 0.01;
    const kiln_run *run = executor->run;
    if (executor->deadline == 0 && !run->is_cancelled) return NULL;
    double now = kiln_seconds();
    if (executor->deadline > 0 && now > executor->deadline) {
        return kiln_errorf(KILN_CANCELLED, "the run passed its time limit of %g s",
                           run->time_limit);
    }
    if (!run->is_cancelled || now < executor->next_cancel_check) return NULL;
    bool is_cancelled = executor->next_cancel_check > 0 && run->is_cancelled(run->cancel_user);
    executor->next_cancel_check = kiln_seconds() + seconds_between_checks;
    return is_cancelled ? kiln_errorf(KILN_CANCELLED, "the run was cancelled") : NULL;
}

static kiln_error *start_iteration(kiln_executor *executor, const kiln_value *counter,
                                   int64_t iteration) {
    KILN_TRY(check_interruptions(executor));
    if (!counter->use_count) return NULL;
    void *data;
    KILN_TRY(kiln_held_create(executor, kiln_register(executor, counter), KILN_ON_HOST,
                              &(kiln_view){KILN_I64}, &data));
    kiln_store_int(KILN_I64, data, 0, iteration);
    return NULL;
}

/* On made-up inputs a loop may wait for ever on its data. Ending it as if its condition had failed
 * takes a path that real inputs could, so what follows is tuned too. */
static bool ends_for_tuning(const kiln_executor *executor, const kiln_node *loop,
                            int64_t iteration) {
    enum { MOST_TUNING_ITERATIONS = 256 };
    return executor->run->is_tuning && iteration + 1 >= MOST_TUNING_ITERATIONS &&
           !loop->regions[0]->last->inputs[0]->weight;
}

static kiln_error *run_loop(kiln_executor *executor, const kiln_task *task) {
    const kiln_node *node = task->node;
    kiln_value *const *params = node->regions[0]->params.at;
    kiln_held *condition = &executor->registers[task->regions[0]->first_result];
    kiln_held *carried = condition + 1;
    int64_t limit = INT64_MAX, goes_on = 1;
    if (node->inputs[0]) KILN_TRY(kiln_read_int(executor, node->inputs[0], &limit));
    if (node->inputs[1]) KILN_TRY(kiln_read_int(executor, node->inputs[1], &goes_on));
    KILN_TRY(share_values(executor, carried, node->inputs + 2, node->output_count));
    for (int64_t iteration = 0; iteration < limit && goes_on; iteration++) {
        KILN_TRY(start_iteration(executor, params[0], iteration));
        move_into(executor, params + 1, carried, node->output_count);
        KILN_TRY(kiln_run_tasks(executor, task->regions[0]));
        void *flag;
        KILN_TRY(kiln_held_address(executor, condition, KILN_ON_HOST, &flag));
        goes_on = kiln_load_int(KILN_BOOL, flag, 0) && !ends_for_tuning(executor, node, iteration);
        kiln_held_release(executor, condition);
    }
    move_into(executor, node->outputs, carried, node->output_count);
    return NULL;
}

static kiln_error *run_yield(kiln_executor *executor, const kiln_task_list *list,
                             const kiln_node *node) {
    const kiln_schedule *schedule = executor->schedule;
    kiln_held *results = &executor->registers[list->first_result];
    for (int i = 0; i < node->input_count; i++) {
        if (list == schedule->main && !kiln_schedule_gives_output(schedule, (size_t)i)) continue;
        KILN_TRY(kiln_held_from_value(executor, &results[i], node->inputs[i]));
    }
    return NULL;
}

static kiln_error *run_node(kiln_executor *executor, const kiln_task_list *list,
                            const kiln_task *task) {
    const kiln_node *node = task->node;
    switch (node->op->id) {
    case KILN_OP_YIELD: return run_yield(executor, list, node);
    case KILN_OP_IF: return run_if(executor, task);
    case KILN_OP_LOOP: return run_loop(executor, task);
    default:
        return node->op->traits & KILN_TRAIT_LIST ? kiln_run_list_node(executor, task)
                                                  : run_arithmetic(executor, node);
    }
}

kiln_error *kiln_run_tasks(kiln_executor *executor, const kiln_task_list *list) {
    for (size_t t = 0; t < list->tasks.count; t++) {
        const kiln_task *task = &list->tasks.at[t];
        if (task->segment) {
            KILN_TRY(kiln_run_segment(executor, task->segment, false));
        } else {
            kiln_error *error = run_node(executor, list, task);
            if (error) return kiln_error_at_node(error, task->node);
        }
        for (size_t i = 0; i < task->releases.count; i++) {
            kiln_held_release(executor, &executor->registers[task->releases.at[i]]);
        }
    }
    return NULL;
}
