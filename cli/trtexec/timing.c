/* The timing loop: a thread and a context for each of --infStreams. */
#include "trtexec/timing.h"

#include <math.h>
#include <stdlib.h>

#include "api/engine.h"
#include "base/clock.h"
#include "base/threads.h"

typedef struct lane {
    const trt_arguments *arguments;
    kiln_engine *engine;
    const trt_bindings *bindings;
    double origin;
    pthread_t thread;
    kiln_context *context;
    trt_gpu_lane *gpu; /* NULL on a CPU. */
    kiln_arena arena;
    trt_trace trace;
    kiln_error *error;
} lane;

static double now_ms(const lane *l) {
    return 1e3 * (kiln_seconds() - l->origin);
}

static void sleep_ms(double ms) {
    if (ms > 0)
        nanosleep(&(struct timespec){(time_t)(ms / 1e3), (long)(fmod(ms, 1e3) * 1e6)}, NULL);
}

static kiln_error *start_query(lane *l, int slot, trt_query *query) {
    const trt_bindings *b = l->bindings;
    double start = now_ms(l);
    KILN_TRY(l->gpu ? trt_gpu_enqueue(l->gpu, l->context, slot)
                    : kiln_context_run(l->context, NULL, b->inputs, b->input_count));
    double end = now_ms(l);
    *query = (trt_query){{start, start, start, end}, {end, start, end, end}};
    return NULL;
}

/* The first query makes the context's plans, and belongs to neither phase. */
static kiln_error *run_queries(lane *l) {
    const trt_arguments *arguments = l->arguments;
    double duration = 1e3 * trt_number(arguments, "duration", 3);
    double idle = trt_number(arguments, "idleTime", 0), timed_from = INFINITY;
    size_t fewest = (size_t)fmax(1, trt_number(arguments, "iterations", 10)), timed = 0;
    size_t lag = l->gpu && !trt_value(arguments, "exposeDMA") && idle == 0;
    trt_query queries[2];
    KILN_TRY(start_query(l, 0, queries));
    if (l->gpu) KILN_TRY(trt_gpu_finish(l->gpu, 0, queries));
    sleep_ms(trt_number(arguments, "sleepTime", 0));

    double warm_at = now_ms(l) + trt_number(arguments, "warmUp", 200);
    for (size_t started = 0, finished = 0;;) {
        double now = now_ms(l);
        bool goes_on = duration < 0 || timed < fewest || now < timed_from + duration;
        if (goes_on) {
            if (now >= warm_at && !timed++) timed_from = now;
            KILN_TRY(start_query(l, started % 2, &queries[started % 2]));
            if (++started - finished <= lag) continue;
        } else if (finished == started) {
            return kiln_context_wait(l->context);
        }
        trt_query *query = &queries[finished % 2];
        if (l->gpu) KILN_TRY(trt_gpu_finish(l->gpu, finished % 2, query));
        finished++;
        if (query->start[TRT_ENQUEUE] < timed_from) {
            l->trace.warm_up_count++;
        } else if (duration >= 0) {
            KILN_TRY_PUSH(&l->arena, &l->trace.queries, *query);
        }
        sleep_ms(idle);
    }
}

static void *run_lane(void *argument) {
    lane *l = argument;
    l->error = kiln_context_create(l->engine, &l->context);
    if (!l->error && l->engine->backend->has_device_memory) {
        bool transfers = !trt_value(l->arguments, "noDataTransfers");
        l->error = trt_gpu_open(l->engine, l->bindings, transfers, l->origin, &l->gpu);
    }
    if (!l->error) l->error = run_queries(l);
    kiln_context_destroy(l->context);
    trt_gpu_close(l->gpu);
    return NULL;
}

static int by_start(const void *a, const void *b) {
    double x = ((const trt_query *)a)->start[TRT_H2D], y = ((const trt_query *)b)->start[TRT_H2D];
    return (x > y) - (x < y);
}

static kiln_error *merge(kiln_arena *arena, const trt_trace *part, trt_trace *out) {
    out->warm_up_count += part->warm_up_count;
    for (size_t i = 0; i < part->queries.count; i++) {
        KILN_TRY_PUSH(arena, &out->queries, part->queries.at[i]);
    }
    return NULL;
}

kiln_error *trt_measure(trt_arguments *arguments, kiln_engine *engine, const trt_bindings *bindings,
                        trt_trace *out) {
    size_t count = (size_t)trt_number(arguments, "infStreams", 1), started = 0;
    if (count > KILN_MAX_THREADS)
        return CLI_MISTAKE("--infStreams is at most %d", KILN_MAX_THREADS);
    lane *lanes = KILN_NEW(&arguments->arena, lane, count);
    if (!lanes) return kiln_out_of_memory();
    for (double origin = kiln_seconds(); started < count; started++) {
        lanes[started] = (lane){arguments, engine, bindings, origin};
        if (pthread_create(&lanes[started].thread, NULL, run_lane, &lanes[started])) break;
    }
    kiln_error *error = started < count ? kiln_out_of_memory() : NULL;
    for (lane *l = lanes; l < lanes + started; l++) {
        pthread_join(l->thread, NULL);
        if (error) kiln_error_free(l->error);
        if (!error) error = l->error ? l->error : merge(&arguments->arena, &l->trace, out);
        kiln_arena_free(&l->arena);
    }
    if (!error && out->queries.count) {
        qsort(out->queries.at, out->queries.count, sizeof *out->queries.at, by_start);
    }
    return error;
}
