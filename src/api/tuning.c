#include "api/tuning.h"

#include <stdlib.h>

#include "base/integer.h"
#include "runtime/executor.h"

/* For a loop that only a huge count ends. */
static const double longest_tuning_run = 120;
enum { MOST_POINTS = 8 };

typedef struct range_key {
    uint64_t profile;
    kiln_dim dim;
} range_key;

static kiln_error *index_input(kiln_graph_port *port, const kiln_type *type, size_t profile,
                               kiln_arena *arena, kiln_map *ranges) {
    for (int axis = 0; axis < type->rank; axis++) {
        const range_key key = {profile, type->dims[axis]};
        kiln_size_range *range =
            profile ? &port->later_tuning.at[(profile - 1) * (size_t)type->rank + (size_t)axis]
                    : &port->tuning[axis];
        if (range->best < 0 || kiln_map_get(ranges, &key, sizeof key)) continue;
        const range_key *kept = kiln_arena_copy(arena, &key, sizeof key);
        if (!kept) return kiln_out_of_memory();
        KILN_TRY(kiln_map_put(arena, ranges, kept, sizeof key, range));
    }
    return NULL;
}

kiln_error *kiln_index_ranges(const kiln_graph *graph, kiln_arena *arena, kiln_map *out_ranges) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        for (size_t profile = 0; type->rank && profile <= graph->later_profile_count; profile++)
            KILN_TRY(index_input(&graph->inputs.at[i], type, profile, arena, out_ranges));
    }
    return NULL;
}

kiln_size_range kiln_tuning_range(const kiln_map *ranges, size_t profile, kiln_dim dim) {
    if (kiln_dim_is_constant(dim)) return (kiln_size_range){dim.value, dim.value, dim.value};
    const range_key key = {profile, dim};
    const kiln_size_range *range = kiln_map_get(ranges, &key, sizeof key);
    return range ? *range : (kiln_size_range){-1, -1, -1};
}

/* One sample; 224 pixels a side; 128 tokens. */
static int64_t common_size(const kiln_symbol *symbol) {
    return symbol->axis == 0 ? 1 : symbol->origin->type.rank >= 4 ? 224 : 128;
}

static int64_t size_at(kiln_size_range range, kiln_range_point point) {
    if (point < KILN_AT_MOST) return point == KILN_AT_BEST ? range.best : range.min;
    return kiln_max(range.max >> 2 * (point - KILN_AT_MOST), kiln_max(range.min, 1));
}

/* Points count on through the profiles. */
kiln_shape kiln_sample_shape(const kiln_map *ranges, const kiln_type *type,
                             kiln_range_point point) {
    kiln_shape shape = {.rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        kiln_size_range range = kiln_tuning_range(ranges, point / MOST_POINTS, type->dims[axis]);
        shape.dims[axis] = range.best < 0 ? common_size(kiln_dim_as_symbol(type->dims[axis]))
                           : range.max    ? size_at(range, point % MOST_POINTS)
                                          : 0;
    }
    return shape;
}

static bool have_same_shapes(const kiln_engine *engine, kiln_range_point a, kiln_range_point b) {
    const kiln_graph *graph = engine->contents.graph;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kiln_type *type = &graph->main->params.at[i]->type;
        kiln_shape at_a = kiln_sample_shape(&engine->ranges, type, a),
                   at_b = kiln_sample_shape(&engine->ranges, type, b);
        if (!kiln_shape_equal(&at_a, &at_b)) return false;
    }
    return true;
}

static bool is_new_point(const kiln_engine *engine, kiln_range_point point) {
    for (kiln_range_point earlier = KILN_AT_BEST; earlier < point; earlier++) {
        if (have_same_shapes(engine, earlier, point)) return false;
    }
    return true;
}

static kiln_error *run_on_zeroes(const kiln_engine *engine, kiln_executor *executor,
                                 kiln_range_point point, kiln_arena *arena) {
    const kiln_graph *graph = engine->contents.graph;
    kiln_argument *inputs = KILN_NEW(arena, kiln_argument, graph->inputs.count);
    kiln_argument *outputs = KILN_NEW(arena, kiln_argument, graph->outputs.count);
    if (!inputs || !outputs) return kiln_out_of_memory();
    for (size_t i = 0; i < graph->inputs.count; i++) {
        kiln_view *view = &inputs[i].view;
        const kiln_type *type = &graph->main->params.at[i]->type;
        *view = (kiln_view){type->dtype, kiln_sample_shape(&engine->ranges, type, point)};
        if (!kiln_shape_is_valid(&view->shape)) return kiln_out_of_memory();
        view->data = kiln_arena_array(arena, kiln_view_size(view), 1);
        if (!view->data) return kiln_out_of_memory();
    }
    kiln_run run = {inputs, outputs, .time_limit = longest_tuning_run, .is_tuning = true};
    return kiln_executor_run(executor, &run);
}

static kiln_error *tune_at(kiln_engine *engine, kiln_executor *executor, kiln_range_point point) {
    kiln_arena arena = {0};
    kiln_error *error = run_on_zeroes(engine, executor, point, &arena);
    kiln_arena_free(&arena);
    kiln_status status = kiln_error_status(error);
    if (status != KILN_INVALID_ARGUMENT && status != KILN_CANCELLED &&
        status != KILN_OUT_OF_MEMORY) {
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
    KILN_TRY(kiln_executor_create(engine->schedule, engine->backend, engine->device,
                                  engine->allocator, &executor));
    kiln_error *error = NULL;
    size_t point_count = MOST_POINTS * kiln_engine_profile_count(engine);
    for (kiln_range_point point = KILN_AT_BEST; point < point_count && !error; point++) {
        if (!is_new_point(engine, point)) continue;
        kiln_logf(&engine->log, KILN_LOG_PROGRESS, "tuning kernels");
        error = tune_at(engine, executor, point);
    }
    kiln_executor_destroy(executor);
    return error;
}
