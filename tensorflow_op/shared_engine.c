#include "shared_engine.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct kiln_shared_engine {
    kiln_shared_engine *next;
    size_t references;
    pthread_mutex_t mutex; /* For `engine` and `idle`. */
    kiln_engine *engine;
    /* Last in, first out: segments that follow each other use one set of threads and memory. */
    kiln_lease *idle;
    char id[];
};

static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;
static kiln_shared_engine *registry;

kiln_shared_engine *kiln_shared_engine_retain(const char *id) {
    pthread_mutex_lock(&registry_mutex);
    kiln_shared_engine *shared = registry;
    while (shared && strcmp(shared->id, id) != 0) shared = shared->next;
    if (!shared) {
        size_t id_size = strlen(id) + 1;
        shared = calloc(1, sizeof *shared + id_size);
        if (shared) {
            memcpy(shared->id, id, id_size);
            pthread_mutex_init(&shared->mutex, NULL);
            shared->next = registry;
            registry = shared;
        }
    }
    if (shared) shared->references++;
    pthread_mutex_unlock(&registry_mutex);
    return shared;
}

void kiln_shared_engine_release(kiln_shared_engine *shared) {
    if (!shared) return;
    pthread_mutex_lock(&registry_mutex);
    bool is_last = --shared->references == 0;
    kiln_shared_engine **link = &registry;
    while (*link != shared) link = &(*link)->next;
    if (is_last) *link = shared->next;
    pthread_mutex_unlock(&registry_mutex);
    if (!is_last) return;

    while (shared->idle) {
        kiln_lease *lease = shared->idle;
        shared->idle = lease->next_idle;
        kiln_context_destroy(lease->context);
        free(lease);
    }
    kiln_engine_release(shared->engine);
    pthread_mutex_destroy(&shared->mutex);
    free(shared);
}

/* TensorFlow logs to stderr, and does not export its logger. */
static void log_notice(void *user, kiln_log_level level, const char *message) {
    (void)user;
    if (level == KILN_LOG_NOTICE) fprintf(stderr, "KilnEngineOp: %s\n", message);
}

/* TensorFlow's own variable for the threads within one op. */
static int32_t thread_count(void) {
    const char *text = getenv("TF_NUM_INTRAOP_THREADS");
    long count = text ? strtol(text, NULL, 10) : 0;
    return count > 0 && count <= INT32_MAX ? (int32_t)count : 0;
}

static kiln_error *open_engine(kiln_engine_source source, kiln_engine **out_engine) {
    kiln_engine_options options = {sizeof options, .device = getenv("KILN_TF_DEVICE"),
                                   .log = log_notice, .threads = thread_count()};
    return source.path ? kiln_engine_open(source.path, &options, out_engine)
                       : kiln_engine_open_memory(source.data, source.size, &options, out_engine);
}

kiln_error *kiln_shared_engine_open(kiln_shared_engine *shared, kiln_engine_source source) {
    pthread_mutex_lock(&shared->mutex);
    kiln_error *error = shared->engine ? NULL : open_engine(source, &shared->engine);
    pthread_mutex_unlock(&shared->mutex);
    return error;
}

bool kiln_shared_engine_is_open(kiln_shared_engine *shared) {
    pthread_mutex_lock(&shared->mutex);
    bool is_open = shared->engine;
    pthread_mutex_unlock(&shared->mutex);
    return is_open;
}

kiln_error *kiln_shared_engine_lease(kiln_shared_engine *shared, kiln_lease **out_lease) {
    pthread_mutex_lock(&shared->mutex);
    kiln_lease *lease = *out_lease = shared->idle;
    if (lease) shared->idle = lease->next_idle;
    pthread_mutex_unlock(&shared->mutex);
    if (lease) return NULL;

    lease = calloc(1, sizeof *lease);
    if (!lease) return NULL;
    lease->engine = shared->engine;
    kiln_error *error = kiln_context_create(lease->engine, &lease->context);
    if (error) free(lease);
    if (!error) *out_lease = lease;
    return error;
}

void kiln_shared_engine_give_back(kiln_shared_engine *shared, kiln_lease *lease) {
    pthread_mutex_lock(&shared->mutex);
    lease->next_idle = shared->idle;
    shared->idle = lease;
    pthread_mutex_unlock(&shared->mutex);
}
