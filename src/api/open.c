/* Opening engine files, and lowering again those that were built for another target. */
#include <stdlib.h>
#include <string.h>

#include "api/engine.h"
#include "base/file.h"
#include "ir/constant.h"
#include "ir/infer.h"

bool kiln_is_engine_file(const char *path) {
    kiln_bytes file = {0};
    if (path) kiln_error_free(kiln_file_map(path, &file));
    bool is_engine = kiln_engine_file_has_magic(file);
    kiln_file_unmap(file);
    return is_engine;
}

static kiln_error *lower_again(kiln_engine *engine, const kiln_backend *backend) {
    if (strcmp(engine->contents.backend, backend->name) != 0) {
        kiln_logf(&engine->log, KILN_LOG_NOTICE,
                  "this engine was built for %s, and is being converted for %s; one built with "
                  "--device %s opens at once",
                  engine->contents.backend, backend->name, backend->name);
    } else {
        kiln_logf(&engine->log, KILN_LOG_NOTICE,
                  "this engine's weights were packed by another version of Kiln, and are being "
                  "packed again; build it again to have it open at once");
    }
    kiln_target target = kiln_target_of(backend);
    KILN_TRY(kiln_lower_again(engine->contents.graph, &target));
    kiln_graph_remove_dead_nodes(engine->contents.graph);
    kiln_graph_release_unused_weights(engine->contents.graph);
    return kiln_graph_refresh(engine->contents.graph);
}

static kiln_error *open_bytes(kiln_engine *engine, kiln_bytes file,
                              const kiln_engine_options *options) {
    kiln_engine_contents *contents = &engine->contents;
    kiln_device_choice device;
    KILN_TRY(kiln_engine_file_read(file, contents));
    KILN_TRY(kiln_choose_device(options->device, contents->backend, options->drop_gpu_code,
                                &engine->log, &device));
    kiln_target target = kiln_target_of(device.backend);
    bool is_foreign = strcmp(contents->backend, device.backend->name) != 0 ||
                      kiln_has_foreign_packing(contents->graph, &target);
    bool drops_code = options->drop_gpu_code && device.backend->save_cache;
    if (options->drop_gpu_code && !drops_code) {
        kiln_logf(&engine->log, KILN_LOG_NOTICE, "dropping GPU code has no effect on a CPU");
    }
    bool is_building = is_foreign || drops_code;
    if (is_building && !options->skip_weight_check) {
        KILN_TRY(kiln_engine_file_check_weights(contents));
    }
    engine->weights_are_checked = is_building || options->skip_weight_check;
    if (is_foreign) KILN_TRY(lower_again(engine, device.backend));
    return kiln_engine_start(engine, device, options->threads, options->kernels, is_building);
}

static kiln_error *open_path(kiln_engine *engine, const char *path,
                             const kiln_engine_options *options) {
    engine->path = kiln_arena_string(&engine->arena, path, strlen(path));
    if (!engine->path) return kiln_out_of_memory();
    KILN_TRY((options->private_copy ? kiln_file_read : kiln_file_map)(path, &engine->mapping));
    return kiln_error_note(open_bytes(engine, engine->mapping, options), "%s", path);
}

static kiln_error *open_copy(kiln_engine *engine, kiln_bytes file,
                             const kiln_engine_options *options) {
    engine->copy = kiln_aligned_alloc(file.size);
    if (!engine->copy) return kiln_out_of_memory();
    memcpy(engine->copy, file.data, file.size);
    return open_bytes(engine, (kiln_bytes){engine->copy, file.size}, options);
}

static kiln_error *try_opening(const char *path, kiln_bytes file,
                               const kiln_engine_options *options, kiln_engine **out_engine) {
    kiln_engine *engine = kiln_engine_create((kiln_log){options->log, options->log_user});
    if (!engine) return kiln_out_of_memory();
    engine->allocator =
        (kiln_allocator){options->allocate, options->release, options->allocator_user};
    kiln_error *error = path ? open_path(engine, path, options) : open_copy(engine, file, options);
    if (error) kiln_engine_release(engine);
    if (!error) *out_engine = engine;
    return error;
}

static kiln_error *open_engine(const char *path, kiln_bytes file, const kiln_engine_options *given,
                               kiln_engine **out_engine) {
    if (out_engine) *out_engine = NULL;
    if (!out_engine || (!path && !file.data)) {
        return kiln_errorf(KILN_INVALID_ARGUMENT, "the engine's source or out_engine is NULL");
    }
    kiln_engine_options options;
    KILN_TRY(kiln_read_options(given, "kiln_engine_options", &options, sizeof options));
    if (!options.allocate != !options.release)
        return kiln_errorf(KILN_INVALID_ARGUMENT, "set both allocate and release, or neither");
    kiln_error *error = try_opening(path, file, &options, out_engine);
    if (kiln_error_status(error) != KILN_DEVICE_ERROR || !kiln_is_automatic(options.device))
        return error;
    /* There is a GPU, but it cannot run this engine's code, and nothing can compile other code. */
    kiln_logf(&(kiln_log){options.log, options.log_user}, KILN_LOG_NOTICE,
              "using the CPU, because %s", kiln_error_message(error));
    kiln_error_free(error);
    options.device = "cpu";
    return try_opening(path, file, &options, out_engine);
}

kiln_error *kiln_engine_open(const char *path, const kiln_engine_options *options,
                             kiln_engine **out_engine) {
    return open_engine(path, (kiln_bytes){0}, options, out_engine);
}

kiln_error *kiln_engine_open_memory(const void *data, size_t size,
                                    const kiln_engine_options *options, kiln_engine **out_engine) {
    return open_engine(NULL, (kiln_bytes){data, size}, options, out_engine);
}
