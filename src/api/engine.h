/* The engine behind the public handle. */
#ifndef KILN_API_ENGINE_H
#define KILN_API_ENGINE_H

#include <pthread.h>
#include <stdatomic.h>

#include "engine/file.h"
#include "kiln/engine.h"
#include "runtime/schedule.h"

struct kiln_engine {
    atomic_int references;
    kiln_arena arena;
    kiln_log log;
    const char *path;   /* NULL unless it was opened from a file. */
    kiln_bytes mapping; /* The file, if it is mapped. */
    void *copy;         /* The file, if it came from memory. */
    kiln_engine_contents contents;
    kiln_schedule *schedule;
    const kiln_backend *backend;
    kiln_device *device;
    int ordinal;
    char device_name[24];
    kiln_port *inputs, *outputs;
    bool was_refitted; /* It was built for another kind of device. */
    pthread_mutex_t weight_check;
    atomic_bool weights_are_checked;
};

/* The size of the file that kiln_engine_save() writes, or that the engine was opened from. */
KILN_MUST_USE kiln_error *kiln_engine_file_size(const kiln_engine *engine, uint64_t *out_size);

#endif
