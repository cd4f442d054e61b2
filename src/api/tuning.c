#include "api/tuning.h"

#include <stdlib.h>

#include "runtime/executor.h"

/* A model with control flow runs on zeroes, on which a loop need never end. */
static const double longest_tuning_run = 120;

kiln_size_range kiln_tuning_range(const kiln_graph *graph, kiln_dim dim) {
    if (kiln_dim_is_constant(dim)) return (kiln_size_range){dim.value, dim.value, dim.value};
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        for (int axis = 0; axis < type->rank; axis++) {
            kiln_size_range range = graph->inputs.at[i].tuning[axis];
            if (range.best >= 0 && kiln_dim_equal(type->dims[axis], dim)) return range;
        }
    }
    return (kiln_size_range){-1, -1, -1};
}

/* One sample; 224 pixels a side; 128 tokens. */
static int64_t common_size(const kiln_symbol *symbol) {
    return symbol->axis == 0 ? 1 : symbol->origin->type.rank >= 4 ? 224 : 128;
}

kiln_shape kiln_sample_shape(const kiln_graph *graph, size_t index, kiln_range_end end) {
    const kiln_type *type = &graph->main->params.at[index]->type;
    kiln_shape shape = {.rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        kiln_size_range range = kiln_tuning_range(graph, type->dims[axis]);
        shape.dims[axis] = range.best < 0         ? common_size(kiln_dim_as_symbol(type->dims[axis]))
                           : end == KILN_AT_LEAST ? range.min
                           : end == KILN_AT_MOST  ? range.max
                                                  : range.best;
    }
    return shape;
}

static bool differs_from_best(const kiln_graph *graph, kiln_range_end end) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        kiln_shape best = kiln_sample_shape(graph, i, KILN_AT_BEST);
        kiln_shape other = kiln_sample_shape(graph, i, end);
        if (!kiln_shape_equal(&best, &other)) return true;
    }
    return false;
}

static kiln_error *run_on_zeroes(const kiln_graph *graph, kiln_executor *executor,
                                 kiln_range_end end, kiln_arena *arena) {
    kiln_argument *inputs = KILN_NEW(arena, kiln_argument, graph->inputs.count);
    kiln_argument *outputs = KILN_NEW(arena, kiln_argument, graph->outputs.count);
    if (!inputs || !outputs) return kiln_out_of_memory();
    for (size_t i = 0; i < graph->inputs.count; i++) {
        kiln_view *view = &inputs[i].view;
        *view = (kiln_view){graph->main->params.at[i]->type.dtype, kiln_sample_shape(graph, i, end)};
        if (!kiln_shape_is_valid(&view->shape)) return kiln_out_of_memory();
        view->data = kiln_arena_array(arena, kiln_view_size(view), 1);
        if (!view->data) return kiln_out_of_memory();
    }
    kiln_run run = {inputs, outputs, .time_limit = longest_tuning_run, .is_tuning = true};
    return kiln_executor_run(executor, &run);
}

static kiln_error *tune_at(kiln_engine *engine, kiln_executor *executor, kiln_range_end end) {
    kiln_arena arena = {0};
    kiln_error *error = run_on_zeroes(engine->contents.graph, executor, end, &arena);
    kiln_arena_free(&arena);
    kiln_status status = kiln_error_status(error);
    if (status != KILN_INVALID_ARGUMENT && status != KILN_CANCELLED && status != KILN_OUT_OF_MEMORY) {
        return error;
    }
    kiln_logf(&engine->log, KILN_LOG_NOTICE,
              "some kernels are untuned, since the model did not run on sample inputs (%s); give "
              "its usual sizes with --shape",
              kiln_error_message(error));
    kiln_error_free(error);
    return NULL;
}

kiln_error *kiln_engine_tune(kiln_engine *engine) {
    kiln_executor *executor;
    KILN_TRY(kiln_executor_create(engine->schedule, engine->backend, engine->device, &executor));
    kiln_error *error = NULL;
    for (kiln_range_end end = KILN_AT_BEST; end <= KILN_AT_MOST && !error; end++) {
        if (end != KILN_AT_BEST && !differs_from_best(engine->contents.graph, end)) continue;
        kiln_logf(&engine->log, KILN_LOG_PROGRESS, "tuning kernels");
        error = tune_at(engine, executor, end);
    }
    kiln_executor_destroy(executor);
    return error;
}
