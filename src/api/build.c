/* From a model to an engine. */
#include "api/build.h"

#include "api/build_precision.h"
#include "import/import.h"
#include "ir/infer.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/preprocess/preprocess.h"
#include "passes/rebatch/rebatch.h"

static kiln_error *record_source(const kiln_import_request *request, kiln_graph *graph) {
    size_t operators = 0, bytes = 0;
    for (size_t i = 0; i < request->operators.count; i++)
        operators += request->operators.at[i].count;
    for (size_t i = 0; i < graph->mappings.count; i++) bytes += graph->mappings.at[i].size;
    if (!graph->mappings.count) bytes += request->bytes.size;
    if (request->format) KILN_TRY(kiln_graph_add_fact(graph, "format", "%s", request->format));
    KILN_TRY(kiln_graph_add_fact(graph, "source_operators", "%zu", operators));
    return kiln_graph_add_fact(graph, "source_bytes", "%zu", bytes);
}

static kiln_error *import(kiln_import_request *request, kiln_graph **out_graph) {
    KILN_TRY(kiln_graph_create(out_graph));
    kiln_logf(&request->log, KILN_LOG_PROGRESS, "reading the model");
    KILN_TRY(kiln_import(request, *out_graph));
    KILN_TRY(kiln_import_check_names(request));
    kiln_graph_remove_dead_nodes(*out_graph);
    return record_source(request, *out_graph);
}

/* The system's own errors name their file already. */
static kiln_error *in_model(kiln_error *error, const char *path) {
    if (!path || kiln_error_status(error) == KILN_IO_ERROR) return error;
    return kiln_error_note(error, "%s", path);
}

kiln_error *kiln_import_model(const char *path, const kiln_build_options *given,
                              kiln_import_request *request, kiln_graph **out_graph) {
    *request = (kiln_import_request){0};
    *out_graph = NULL;
    kiln_build_options options;
    if (!path) return kiln_errorf(KILN_INVALID_ARGUMENT, "the model's path is NULL");
    KILN_TRY(kiln_read_options(given, "kiln_build_options", &options, sizeof options));
    KILN_TRY(kiln_import_request_init(request, &options));
    request->path = path;
    return in_model(import(request, out_graph), path);
}

/* Takes `successor`, which borrows the engine's weights, and keeps it unless there is an error. */
static kiln_error *replace_graph(kiln_engine *engine, kiln_graph *successor, kiln_error *error) {
    if (!error) kiln_graph_release_unused_weights(successor);
    if (!error) error = kiln_graph_own_weights(successor);
    kiln_graph_destroy(error ? successor : engine->contents.graph);
    if (!error) engine->contents.graph = successor;
    return error;
}

static kiln_error *rebatch(kiln_engine *engine, const kiln_import_request *request,
                           bool simplifies) {
    kiln_graph *single = engine->contents.graph, *batched = NULL;
    kiln_logf(&engine->log, KILN_LOG_PROGRESS, "opening the batch");
    kiln_error *error = kiln_rebatch(single, request->rebatched_inputs.at,
                                     request->rebatched_inputs.count, &engine->log, &batched);
    if (!error && simplifies) error = kiln_simplify(batched, &engine->log);
    if (!error) error = kiln_check_rebatching(single, batched, &engine->log);
    return replace_graph(engine, batched, error);
}

static kiln_error *preprocess(kiln_engine *engine, const kiln_picture_recipes *recipes,
                              bool simplifies) {
    kiln_graph *graph;
    kiln_error *error = kiln_preprocess(engine->contents.graph, recipes, &graph);
    if (!error && simplifies) error = kiln_simplify(graph, &engine->log);
    return replace_graph(engine, graph, error);
}

static kiln_error *optimise(kiln_guard *guard) {
    kiln_engine *engine = guard->engine;
    kiln_target target = kiln_target_of(guard->device.backend);
    kiln_precisions precisions;
    KILN_TRY(kiln_arrange(engine->contents.graph));
    KILN_TRY(kiln_settle_precisions(guard, &precisions));
    kiln_logf(&engine->log, KILN_LOG_PROGRESS, "fusing operators and packing weights");
    return kiln_specialize(engine->contents.graph, &target, &precisions);
}

static kiln_error *start(kiln_engine *engine, kiln_device_choice device,
                         const kiln_build_options *options) {
    kiln_graph *graph = engine->contents.graph;
    kiln_graph_remove_dead_nodes(graph);
    kiln_graph_release_unused_weights(graph);
    KILN_TRY(kiln_graph_verify(graph));
    KILN_TRY(kiln_graph_refresh(graph));
    KILN_TRY(kiln_graph_own_weights(graph));
    engine->contents.precision = options->precision;
    engine->contents.workspace = options->workspace;
    engine->effort = options->effort;
    engine->weights_are_checked = true;
    KILN_TRY(kiln_add_profiles(graph, options));
    bool chooses_kernels = !kiln_engine_take_over_kernels(engine);
    KILN_TRY(
        kiln_engine_start(engine, device, options->threads, options->kernels, chooses_kernels));
    return kiln_graph_add_fact(graph, "target", "%s", device.backend->target_name(engine->device));
}

kiln_error *kiln_engine_finish(kiln_engine *engine, kiln_device_choice device,
                               const kiln_build_options *options) {
    kiln_arena arena = {0};
    kiln_guard guard = {&arena, engine, device, options};
    kiln_error *error = options->unoptimized ? NULL : optimise(&guard);
    if (!error) error = start(engine, device, options);
    if (!error) error = kiln_guard_report(&guard);
    kiln_arena_free(&arena);
    return error;
}

static kiln_error *compile(kiln_engine *engine, kiln_import_request *request,
                           const kiln_picture_recipes *recipes, kiln_device_choice device,
                           const kiln_build_options *options) {
    KILN_TRY(import(request, &engine->contents.graph));
    if (!options->unoptimized) KILN_TRY(kiln_simplify(engine->contents.graph, &engine->log));
    if (request->rebatched_inputs.count) KILN_TRY(rebatch(engine, request, !options->unoptimized));
    if (recipes->count) KILN_TRY(preprocess(engine, recipes, !options->unoptimized));
    return kiln_engine_finish(engine, device, options);
}

kiln_error *kiln_build_source(const char *path, kiln_bytes bytes, const kiln_build_options *given,
                              const kiln_engine *predecessor, kiln_engine **out_engine) {
    if (out_engine) *out_engine = NULL;
    if (!out_engine || (!path && !bytes.data)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the model or out_engine is NULL");
    }
    kiln_build_options options;
    KILN_TRY(kiln_read_options(given, "kiln_build_options", &options, sizeof options));
    kiln_engine *engine = kiln_engine_create((kiln_log){options.log, options.log_user});
    if (!engine) return kiln_out_of_memory();

    kiln_import_request request;
    kiln_device_choice device;
    kiln_error *error = kiln_import_request_init(&request, &options);
    engine->predecessor = predecessor;
    if (predecessor) engine->allocator = predecessor->allocator;
    request.path = path;
    request.bytes = bytes;
    kiln_picture_recipes recipes;
    error = kiln_error_join(
        error, kiln_parse_picture_recipes(&request.arena, options.preprocess, &recipes));
    error = kiln_error_join(error, kiln_check_precision_options(&options));
    error = kiln_error_join(error,
                            kiln_choose_device(options.device, NULL, false, &engine->log, &device));
    if (!error) error = in_model(compile(engine, &request, &recipes, device, &options), path);
    if (!error && options.refittable)
        error = kiln_engine_keep_recipe(engine, path, bytes, &options);
    engine->predecessor = NULL;
    kiln_import_request_free(&request);
    if (error) kiln_engine_release(engine);
    if (!error) *out_engine = engine;
    return error;
}

kiln_error *kiln_build(const char *path, const kiln_build_options *options,
                       kiln_engine **out_engine) {
    return kiln_build_source(path, (kiln_bytes){0}, options, NULL, out_engine);
}

kiln_error *kiln_build_memory(const void *data, size_t size, const kiln_build_options *options,
                              kiln_engine **out_engine) {
    return kiln_build_source(NULL, (kiln_bytes){data, size}, options, NULL, out_engine);
}

const char *kiln_engine_calibration_cache(const kiln_engine *engine) {
    return engine->calibration_cache.data;
}
