/* Running an engine. */
#include "kiln/context.h"

#include <stdlib.h>

#include "api/describe_node.h"
#include "api/inputs.h"
#include "base/nvtx.h"
#include "ops/ops.h"

struct kiln_context {
    kiln_engine *engine;
    kiln_arena arena;
    kiln_executor *executor;
    const kiln_schedule *schedule; /* The last run's. */
    kiln_argument *inputs, *outputs;
    kiln_tensor *results;
    bool has_results;
    kiln_profiler_fn *profiler;
    void *profiler_user;
};

static kiln_error *set_up(kiln_context *context) {
    const kiln_engine *engine = context->engine;
    context->inputs = KILN_NEW(&context->arena, kiln_argument, kiln_engine_input_count(engine));
    context->outputs = KILN_NEW(&context->arena, kiln_argument, kiln_engine_output_count(engine));
    context->results = KILN_NEW(&context->arena, kiln_tensor, kiln_engine_output_count(engine));
    if (!context->inputs || !context->outputs || !context->results) return kiln_out_of_memory();
    return kiln_executor_create(engine->schedule, engine->backend, engine->device,
                                engine->allocator, &context->executor);
}

kiln_error *kiln_context_create(kiln_engine *engine, kiln_context **out_context) {
    if (out_context) *out_context = NULL;
    if (!engine || !out_context) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the engine or out_context is NULL");
    }
    kiln_context *context = calloc(1, sizeof *context);
    if (!context) return kiln_out_of_memory();
    context->engine = engine;
    engine->references++;
    kiln_error *error = set_up(context);
    if (error) kiln_context_destroy(context);
    if (!error) *out_context = context;
    return error;
}

void kiln_context_destroy(kiln_context *context) {
    if (!context) return;
    kiln_executor_destroy(context->executor);
    kiln_engine_release(context->engine);
    kiln_arena_free(&context->arena);
    free(context);
}

kiln_executor *kiln_context_executor(kiln_context *context) {
    return context->executor;
}

static kiln_error *report_steps(void *user, kiln_session *session, const kiln_plan *plan,
                                const kiln_bindings *bindings) {
    (void)session, (void)bindings;
    const kiln_context *context = user;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const kiln_step *step = plan->steps.at[i];
        if (step->merged_into) continue;
        kiln_text name = {0};
        for (size_t k = 0; k <= i; k++) {
            const kiln_step *part = plan->steps.at[k];
            if (part == step || part->merged_into == step)
                kiln_node_print_sources(part->node, &name);
        }
        context->profiler(context->profiler_user, kiln_text_string(&name), step->seconds);
        kiln_text_free(&name);
    }
    return NULL;
}

void kiln_context_set_profiler(kiln_context *context, kiln_profiler_fn *report, void *user) {
    context->profiler = report;
    context->profiler_user = user;
    kiln_observer observer = {.times_steps = true, .after_plan = report_steps, .user = context};
    kiln_executor_observe(context->executor, report ? &observer : &(kiln_observer){0});
}

static kiln_error *prepare_output(kiln_context *context, const kiln_run_options *options,
                                  size_t index) {
    const kiln_output_buffer *given = options->outputs ? &options->outputs[index] : NULL;
    kiln_argument *output = &context->outputs[index];
    if (!given || !given->data) {
        output->view.data = NULL;
        return kiln_side_of(context->engine, options->output_memory, &output->side);
    }
    if ((uintptr_t)given->data % kiln_dtype_size(context->engine->outputs[index].dtype)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "its buffer is not aligned to the size of an element");
    }
    output->view.data = given->data;
    output->capacity = given->capacity;
    return kiln_side_of(context->engine, given->memory, &output->side);
}

static kiln_error *prepare(kiln_context *context, const kiln_run_options *options,
                           const kiln_tensor *inputs, size_t input_count, bool needs_data) {
    kiln_engine *engine = context->engine;
    if (options->stream && !engine->backend->has_device_memory) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "a CUDA stream was given, but the engine runs on the CPU");
    }
    if (!(options->time_limit >= 0)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the time limit must be 0 or more seconds");
    }
    KILN_TRY(kiln_executor_select(context->executor, options->wanted, &context->schedule));
    KILN_TRY(kiln_match_inputs(engine, context->schedule, inputs, input_count, needs_data,
                               context->inputs));
    for (size_t i = 0; i < kiln_engine_output_count(engine); i++) {
        KILN_TRY_NOTE(prepare_output(context, options, i), "output '%s'", engine->outputs[i].name);
    }
    return kiln_engine_check_weights(engine);
}

static kiln_error *carry_out(kiln_context *context, const kiln_run_options *given,
                             const kiln_tensor *inputs, size_t input_count, bool needs_data) {
    if (!context) return kiln_errorf(KILN_INVALID_ARGUMENT, "the context is NULL");
    context->has_results = false;
    kiln_run_options options;
    KILN_TRY(kiln_read_options(given, "kiln_run_options", &options, sizeof options));
    KILN_TRY(prepare(context, &options, inputs, input_count, needs_data));
    kiln_run run = {context->inputs,
                    context->outputs,
                    options.stream,
                    options.time_limit,
                    .is_cancelled = options.is_cancelled,
                    .cancel_user = options.cancel_user,
                    .max_memory = options.max_memory};
    KILN_TRY(needs_data ? kiln_executor_run(context->executor, &run)
                        : kiln_executor_infer_shapes(context->executor, &run));
    for (size_t i = 0; i < kiln_engine_output_count(context->engine); i++) {
        const kiln_view *view = &context->outputs[i].view;
        context->results[i] = (kiln_tensor){
            context->engine->outputs[i].name,
            view->data,
            view->shape.dims,
            view->shape.rank,
            view->dtype,
            context->outputs[i].side == KILN_ON_HOST ? KILN_MEMORY_HOST : KILN_MEMORY_CUDA};
    }
    context->has_results = true;
    return NULL;
}

kiln_error *kiln_context_run(kiln_context *context, const kiln_run_options *options,
                             const kiln_tensor *inputs, size_t input_count) {
    kiln_nvtx_begin("kiln_context_run");
    kiln_error *error = carry_out(context, options, inputs, input_count, true);
    kiln_nvtx_end();
    return error;
}

kiln_error *kiln_context_infer_shapes(kiln_context *context, const kiln_tensor *inputs,
                                      size_t input_count) {
    return carry_out(context, NULL, inputs, input_count, false);
}

kiln_error *kiln_context_wait(kiln_context *context) {
    if (!context) return kiln_errorf(KILN_INVALID_ARGUMENT, "the context is NULL");
    return kiln_executor_wait(context->executor);
}

const kiln_tensor *kiln_context_output(const kiln_context *context, size_t index) {
    bool exists = context && context->has_results &&
                  index < kiln_engine_output_count(context->engine) &&
                  kiln_schedule_gives_output(context->schedule, index);
    return exists ? &context->results[index] : NULL;
}

/* Whatever finds a varying number of things gives a padded result, which a Slice then cuts. */
static kiln_dim largest_size(const kiln_symbol *symbol, void *user) {
    const kiln_context *context = user;
    const kiln_value *origin = symbol->origin;
    if (!origin->producer && !origin->region->owner) {
        return kiln_dim_of(context->inputs[origin->index].view.shape.dims[symbol->axis]);
    }
    const kiln_node *slice = kiln_producer_if(origin, KILN_OP_SLICE);
    if (!slice) return kiln_dim_unknown();
    return kiln_dim_substitute(slice->inputs[0]->type.dims[symbol->axis], largest_size, user);
}

size_t kiln_context_output_limit(const kiln_context *context, size_t index) {
    if (!kiln_context_output(context, index)) return SIZE_MAX;
    const kiln_type *type = &context->engine->contents.graph->main->last->inputs[index]->type;
    kiln_dim bytes = kiln_dim_of((int64_t)kiln_dtype_size(type->dtype));
    for (int axis = 0; axis < type->rank; axis++) {
        bytes = kiln_dim_mul(bytes,
                             kiln_dim_substitute(type->dims[axis], largest_size, (void *)context));
    }
    return kiln_dim_is_constant(bytes) && bytes.value >= 0 ? (size_t)bytes.value : SIZE_MAX;
}
