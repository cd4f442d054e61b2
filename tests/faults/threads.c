/* faults_threads MODEL|ENGINE...: eight threads share each engine, with a context each. */
#include <pthread.h>

#include "trial.h"

enum { THREADS = 8, WORKERS_EACH = 2, SIZES = 3, ROUNDS = 4 };

typedef struct shared {
    const char *path;
    kiln_engine *engine;
    trial trials[SIZES];
    pthread_barrier_t barrier;
} shared;

static void use_the_engine_itself(kiln_engine *engine) {
    char *description;
    size_t size;
    CHECK_OK(kiln_engine_describe(engine, KILN_DESCRIBE_JSON, &description));
    kiln_description_free(description);
    CHECK_OK(kiln_engine_serialize(engine, NULL, 0, &size));
}

static void open_another(const shared *s) {
    kiln_engine *engine;
    CHECK_OK(open_or_build(s->path, "cpu", 1, &engine));
    check_engine(&s->trials[0], engine);
    kiln_engine_release(engine);
}

static void *work(void *argument) {
    shared *s = argument;
    kiln_context *context;
    CHECK_OK(kiln_context_create(s->engine, &context));
    pthread_barrier_wait(&s->barrier);
    for (int run = 0; run < ROUNDS * SIZES; run++) {
        CHECK_OK(run_trial(&s->trials[run % SIZES], context));
        check_outputs(&s->trials[run % SIZES], context);
        if (run == 0) use_the_engine_itself(s->engine);
        if (run == 1) CHECK_FAILS(kiln_context_run(context, NULL, NULL, 0), "input");
        if (run == 2) open_another(s);
    }
    kiln_context_destroy(context);
    return NULL;
}

/* The threads get an engine that has never run, so they race to check and transform its weights,
 * and the last of them frees it. */
static void share(const char *path) {
    shared s = {path};
    CHECK_OK(open_or_build(path, "cpu", 1, &s.engine));
    for (int i = 0; i < SIZES; i++) s.trials[i] = make_trial(s.engine, 3 + 3 * i);
    kiln_engine_release(s.engine);

    pthread_t threads[THREADS];
    CHECK_OK(open_or_build(path, "cpu", WORKERS_EACH, &s.engine));
    CHECK(!pthread_barrier_init(&s.barrier, NULL, THREADS + 1));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, &s));
    pthread_barrier_wait(&s.barrier);
    kiln_engine_release(s.engine);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    pthread_barrier_destroy(&s.barrier);
    for (int i = 0; i < SIZES; i++) kiln_arena_free(&s.trials[i].arena);
}

int main(int count, char **words) {
    CHECK(count > 1);
    for (int i = 1; i < count; i++) share(words[i]);
    return 0;
}
