/* The engine behind the public handle. */
#ifndef KILN_API_ENGINE_H
#define KILN_API_ENGINE_H

#include <pthread.h>
#include <stdatomic.h>

#include "api/options.h"
#include "engine/file.h"
#include "kiln/context.h"
#include "lower/lower.h"
#include "runtime/executor.h"

struct kiln_engine {
    atomic_int references;
    kiln_arena arena;
    kiln_log log;
    kiln_allocator allocator;
    const char *path;   /* NULL unless it was opened from a file. */
    kiln_bytes mapping; /* The file, if it is mapped. */
    void *copy;         /* The file, if it came from memory. */
    kiln_engine_contents contents;
    kiln_schedule *schedule;
    const kiln_backend *backend;
    kiln_device *device;
    int ordinal;
    kiln_effort effort; /* Of the tuning, if this process compiles its kernels. */
    char device_name[24];
    kiln_port *inputs, *outputs;
    kiln_map inputs_by_name, outputs_by_name;
    kiln_map ranges;     /* See kiln_index_ranges(). */
    kiln_text own_cache; /* What `contents.cache` points to, if this process compiled it. */
    kiln_text calibration_cache;
    kiln_text own_recipe; /* What `contents.recipe` points to, if this process built it. */
    const kiln_engine *predecessor; /* While a refit builds it: the engine that is refitted. */
    const char *kernels;            /* As it was started. */
    int threads;
    pthread_mutex_t weight_check;
    atomic_bool weights_are_checked;
};

/* An engine with one reference and no contents. NULL if memory ran out. */
kiln_engine *kiln_engine_create(kiln_log log);
kiln_target kiln_target_of(const kiln_backend *backend);
/* Makes an engine whose contents are lowered for `device` ready to run. With `is_building`, kernels
 * are compiled and tuned, and become the contents' cache. */
KILN_MUST_USE kiln_error *kiln_engine_start(kiln_engine *engine, kiln_device_choice device,
                                            int threads, const char *kernels, bool is_building);
/* Verifies the weights' checksum, unless that was done or waived. Thread-safe. */
KILN_MUST_USE kiln_error *kiln_engine_check_weights(kiln_engine *engine);

kiln_executor *kiln_context_executor(kiln_context *context);

/* The size of the file that kiln_engine_save() writes, or that the engine was opened from. */
KILN_MUST_USE kiln_error *kiln_engine_file_size(const kiln_engine *engine, uint64_t *out_size);

#endif
