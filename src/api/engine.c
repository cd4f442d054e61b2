/* An engine's lifetime and ports. */
#include "api/engine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/tuning.h"
#include "base/file.h"
#include "kiln/kiln.h"

const char *kiln_version(void) {
    return KILN_VERSION;
}

kiln_engine *kiln_engine_create(kiln_log log) {
    kiln_engine *engine = calloc(1, sizeof *engine);
    if (!engine) return NULL;
    engine->references = 1;
    engine->log = log;
    pthread_mutex_init(&engine->weight_check, NULL);
    return engine;
}

void kiln_engine_release(kiln_engine *engine) {
    if (!engine || --engine->references) return;
    if (engine->device) engine->backend->close(engine->device);
    kiln_schedule_destroy(engine->schedule);
    kiln_graph_destroy(engine->contents.graph);
    kiln_text_free(&engine->own_cache);
    kiln_text_free(&engine->calibration_cache);
    kiln_text_free(&engine->own_recipe);
    kiln_file_unmap(engine->mapping);
    free(engine->copy);
    kiln_arena_free(&engine->arena);
    pthread_mutex_destroy(&engine->weight_check);
    free(engine);
}

kiln_target kiln_target_of(const kiln_backend *backend) {
    return (kiln_target){.computes_fp16 = backend->has_device_memory, .packing = backend->packing};
}

static kiln_error *describe_port(kiln_engine *engine, const kiln_graph_port *named,
                                 const kiln_type *type, bool is_input, kiln_port *out) {
    int64_t *shape = KILN_NEW(&engine->arena, int64_t, 2 * (size_t)type->rank);
    if (!shape) return kiln_out_of_memory();
    int64_t *tuned = shape + type->rank;
    for (int i = 0; i < type->rank; i++) {
        tuned[i] = shape[i] = kiln_dim_is_constant(type->dims[i]) ? type->dims[i].value : -1;
        if (is_input) tuned[i] = kiln_tuning_range(&engine->ranges, 0, type->dims[i]).best;
    }
    *out = (kiln_port){named->name, shape, tuned, type->rank, type->dtype};
    kiln_map *by_name = is_input ? &engine->inputs_by_name : &engine->outputs_by_name;
    void **entry = kiln_map_entry(&engine->arena, by_name, out->name, strlen(out->name));
    if (!entry) return kiln_out_of_memory();
    if (!*entry) *entry = out;
    return NULL;
}

static kiln_error *describe_ports(kiln_engine *engine) {
    const kiln_graph *graph = engine->contents.graph;
    engine->inputs = KILN_NEW(&engine->arena, kiln_port, graph->inputs.count);
    engine->outputs = KILN_NEW(&engine->arena, kiln_port, graph->outputs.count);
    if (!engine->inputs || !engine->outputs) return kiln_out_of_memory();
    KILN_TRY(kiln_index_ranges(graph, &engine->arena, &engine->ranges));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        KILN_TRY(describe_port(engine, &graph->inputs.at[i], &graph->main->params.at[i]->type, true,
                               &engine->inputs[i]));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        KILN_TRY(describe_port(engine, &graph->outputs.at[i], &graph->main->last->inputs[i]->type,
                               false, &engine->outputs[i]));
    }
    return NULL;
}

static kiln_error *compile(kiln_engine *engine) {
    KILN_TRY(kiln_engine_tune(engine));
    KILN_TRY(engine->backend->save_cache(engine->device, &engine->own_cache));
    engine->contents.cache =
        (kiln_bytes){(const uint8_t *)engine->own_cache.data, engine->own_cache.size};
    return engine->own_cache.failed ? kiln_out_of_memory() : NULL;
}

kiln_error *kiln_engine_start(kiln_engine *engine, kiln_device_choice device, int threads,
                              const char *kernels, bool is_building) {
    const kiln_backend *backend = engine->backend = device.backend;
    if (threads < 0) return kiln_errorf(KILN_INVALID_ARGUMENT, "--threads cannot be negative");
    if ((unsigned)engine->effort > KILN_EFFORT_HIGH) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "%d is no kiln_effort", (int)engine->effort);
    }
    if (engine->effort && !backend->save_cache) {
        kiln_logf(&engine->log, KILN_LOG_NOTICE, "--effort has no effect on a CPU");
    }
    engine->ordinal = device.ordinal;
    engine->threads = threads;
    if (kernels) engine->kernels = kiln_arena_printf(&engine->arena, "%s", kernels);
    if (kernels && !engine->kernels) return kiln_out_of_memory();
    snprintf(engine->device_name, sizeof engine->device_name,
             device.is_absent             ? "%s:sm_%d"
             : backend->has_device_memory ? "%s:%d"
                                          : "%s",
             backend->name, device.ordinal);
    if (is_building) engine->contents.cache = (kiln_bytes){0};
    engine->contents.backend = backend->name;
    KILN_TRY(describe_ports(engine));
    KILN_TRY(kiln_schedule_create(engine->contents.graph, &engine->schedule));
    kiln_device_setup setup = {
        .graph = engine->contents.graph,
        .log = engine->log,
        .allocator = engine->allocator,
        .ordinal = device.ordinal,
        .threads = threads,
        .kernels = kernels,
        .workspace = engine->contents.workspace,
        .cache = engine->contents.cache,
        .effort = (int)(engine->effort ? engine->effort : KILN_EFFORT_NORMAL) - KILN_EFFORT_NONE,
        .is_building = is_building,
        .allows_bf16 = engine->contents.precision == KILN_PRECISION_BF16,
    };
    kiln_device *opened = NULL;
    KILN_TRY(backend->open(&setup, &opened));
    engine->device = opened;
    return is_building && backend->save_cache ? compile(engine) : NULL;
}

static kiln_error *check_weights(const kiln_engine *engine) {
    kiln_error *error = kiln_engine_file_check_weights(&engine->contents);
    return engine->path ? kiln_error_note(error, "%s", engine->path) : error;
}

kiln_error *kiln_engine_check_weights(kiln_engine *engine) {
    if (engine->weights_are_checked) return NULL;
    pthread_mutex_lock(&engine->weight_check);
    kiln_error *error = engine->weights_are_checked ? NULL : check_weights(engine);
    engine->weights_are_checked = !error;
    pthread_mutex_unlock(&engine->weight_check);
    return error;
}

kiln_error *kiln_engine_save(const kiln_engine *engine, const char *path) {
    if (!engine || !path) return kiln_errorf(KILN_INVALID_ARGUMENT, "the engine or path is NULL");
    /* Damaged weights must not get a fresh checksum, even where runs skip the check. */
    if (engine->contents.weights.data) KILN_TRY(check_weights(engine));
    return kiln_engine_file_write(&engine->contents, path, NULL);
}

kiln_error *kiln_engine_serialize(const kiln_engine *engine, void *buffer, size_t capacity,
                                  size_t *out_size) {
    if (!engine || !out_size)
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the engine or out_size is NULL");
    uint64_t size = 0;
    KILN_TRY(kiln_engine_file_write(&engine->contents, NULL, &size));
    *out_size = size;
    if (!buffer) return NULL;
    if (size > capacity) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "the engine has %zu bytes, but the buffer only %zu", *out_size,
                           capacity);
    }
    if (engine->contents.weights.data) KILN_TRY(check_weights(engine));
    return kiln_engine_file_copy(&engine->contents, buffer);
}

kiln_error *kiln_engine_file_size(const kiln_engine *engine, uint64_t *out_size) {
    *out_size = engine->mapping.size;
    return *out_size ? NULL : kiln_engine_file_write(&engine->contents, NULL, out_size);
}

const char *kiln_engine_device(const kiln_engine *engine) {
    return engine->device_name;
}

size_t kiln_engine_input_count(const kiln_engine *engine) {
    return engine->contents.graph->inputs.count;
}

size_t kiln_engine_output_count(const kiln_engine *engine) {
    return engine->contents.graph->outputs.count;
}

const kiln_port *kiln_engine_input(const kiln_engine *engine, size_t index) {
    return index < kiln_engine_input_count(engine) ? &engine->inputs[index] : NULL;
}

const kiln_port *kiln_engine_output(const kiln_engine *engine, size_t index) {
    return index < kiln_engine_output_count(engine) ? &engine->outputs[index] : NULL;
}

size_t kiln_engine_profile_count(const kiln_engine *engine) {
    return 1 + engine->contents.graph->later_profile_count;
}

bool kiln_engine_profile(const kiln_engine *engine, size_t profile, size_t input, int64_t *out_min,
                         int64_t *out_best, int64_t *out_max) {
    if (profile >= kiln_engine_profile_count(engine) || !kiln_engine_input(engine, input))
        return false;
    const kiln_graph *graph = engine->contents.graph;
    const kiln_type *type = &graph->main->params.at[input]->type;
    for (int axis = 0; axis < type->rank; axis++) {
        kiln_size_range range = kiln_tuning_range(&engine->ranges, profile, type->dims[axis]);
        out_min[axis] = range.min;
        out_best[axis] = range.best;
        out_max[axis] = range.max;
    }
    return true;
}

/* Each run looks its inputs up, and an engine that holds many segments has thousands. */
static bool is_indexed(const kiln_map *by_name, const kiln_port *ports, const char *name,
                       size_t *out_index) {
    const kiln_port *port = name ? kiln_map_get(by_name, name, strlen(name)) : NULL;
    if (port) *out_index = (size_t)(port - ports);
    return port;
}

kiln_error *kiln_engine_find_input(const kiln_engine *engine, const char *name, size_t *out_index) {
    if (is_indexed(&engine->inputs_by_name, engine->inputs, name, out_index)) return NULL;
    const kiln_graph *graph = engine->contents.graph;
    return kiln_find_port(graph->inputs.at, graph->inputs.count, "input", name ? name : "",
                          out_index);
}

kiln_error *kiln_engine_find_output(const kiln_engine *engine, const char *name,
                                    size_t *out_index) {
    if (is_indexed(&engine->outputs_by_name, engine->outputs, name, out_index)) return NULL;
    const kiln_graph *graph = engine->contents.graph;
    return kiln_find_port(graph->outputs.at, graph->outputs.count, "output", name ? name : "",
                          out_index);
}
