/* A context's plans, found by segment and key. The least recently used ones make room. */
#ifndef KILN_RUNTIME_PLAN_CACHE_H
#define KILN_RUNTIME_PLAN_CACHE_H

#include "runtime/tasks.h"

typedef struct kiln_cached_plan {
    kiln_plan plan;
    const kiln_segment *segment;
    kiln_slot **entering, **leaving; /* One for each of the segment's crossings. */
    /* For each external slot, during a run: its address, and the buffer that it lies in. */
    void **externals;
    struct kiln_buffer **buffers;
    size_t *offsets;
    bool was_selected;

    kiln_bytes key;
    uint64_t hash;
    size_t weight;
    struct kiln_cached_plan *next_in_bucket, *newer, *older;
} kiln_cached_plan;

enum { KILN_PLAN_BUCKET_COUNT = 1024 };

/* Zero, but for the back end and its session, is an empty cache. */
typedef struct kiln_plan_cache {
    const kiln_backend *backend;
    kiln_session *session;
    kiln_cached_plan *buckets[KILN_PLAN_BUCKET_COUNT];
    kiln_cached_plan *newest, *oldest;
    size_t count, weight;
    size_t least_kept; /* So many plans are kept whatever they weigh. */
} kiln_plan_cache;

/* NULL if there is none. */
kiln_cached_plan *kiln_plan_cache_find(kiln_plan_cache *cache, const kiln_segment *segment,
                                       kiln_bytes key);
/* An empty plan, to be added or discarded. NULL if memory ran out. */
kiln_cached_plan *kiln_plan_cache_start(const kiln_segment *segment, kiln_bytes key);
void kiln_plan_cache_add(kiln_plan_cache *cache, kiln_cached_plan *cached);
void kiln_plan_cache_discard(kiln_plan_cache *cache, kiln_cached_plan *cached);
void kiln_plan_cache_clear(kiln_plan_cache *cache);

#endif
