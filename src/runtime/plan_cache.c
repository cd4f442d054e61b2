#include "runtime/plan_cache.h"

#include <stdlib.h>
#include <string.h>

/* A plan of BERT weighs 130 KiB. Making it again takes a CPU half a millisecond, so few are kept.
 * A GPU has to capture its graph again too, beside a much shorter run. */
enum { MOST_HOST_WEIGHT = 4 << 20, MOST_DEVICE_WEIGHT = 32 << 20 };

static uint64_t hash_of(const kiln_segment *segment, kiln_bytes key) {
    return kiln_hash(key.data, key.size, segment->index);
}

static void unlink_by_age(kiln_plan_cache *cache, kiln_cached_plan *cached) {
    *(cached->newer ? &cached->newer->older : &cache->newest) = cached->older;
    *(cached->older ? &cached->older->newer : &cache->oldest) = cached->newer;
}

static void link_as_newest(kiln_plan_cache *cache, kiln_cached_plan *cached) {
    cached->newer = NULL;
    cached->older = cache->newest;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = cached;
    cache->newest = cached;
}

kiln_cached_plan *kiln_plan_cache_find(kiln_plan_cache *cache, const kiln_segment *segment,
                                       kiln_bytes key) {
    uint64_t hash = hash_of(segment, key);
    kiln_cached_plan *cached = cache->buckets[hash % KILN_PLAN_BUCKET_COUNT];
    while (cached &&
           !(cached->hash == hash && cached->segment == segment && cached->key.size == key.size &&
             !memcmp(cached->key.data, key.data, key.size))) {
        cached = cached->next_in_bucket;
    }
    if (!cached) return NULL;
    unlink_by_age(cache, cached);
    link_as_newest(cache, cached);
    return cached;
}

kiln_cached_plan *kiln_plan_cache_start(const kiln_segment *segment, kiln_bytes key) {
    kiln_cached_plan *cached = calloc(1, sizeof *cached + key.size);
    if (!cached) return NULL;
    cached->segment = segment;
    cached->key = (kiln_bytes){memcpy(cached + 1, key.data, key.size), key.size};
    cached->hash = hash_of(segment, key);
    return cached;
}

void kiln_plan_cache_discard(kiln_plan_cache *cache, kiln_cached_plan *cached) {
    if (cached->was_selected && cache->backend->release_plan) {
        cache->backend->release_plan(cache->session, &cached->plan);
    }
    kiln_arena_free(&cached->plan.memory);
    free(cached);
}

static void evict_oldest(kiln_plan_cache *cache) {
    kiln_cached_plan *cached = cache->oldest;
    kiln_cached_plan **link = &cache->buckets[cached->hash % KILN_PLAN_BUCKET_COUNT];
    while (*link != cached) link = &(*link)->next_in_bucket;
    *link = cached->next_in_bucket;
    cache->oldest = cached->newer;
    *(cached->newer ? &cached->newer->older : &cache->newest) = NULL;
    cache->count--;
    cache->weight -= cached->weight;
    kiln_plan_cache_discard(cache, cached);
}

void kiln_plan_cache_add(kiln_plan_cache *cache, kiln_cached_plan *cached) {
    cached->weight = sizeof *cached + cached->plan.memory.total;
    size_t most = cache->backend->has_device_memory ? MOST_DEVICE_WEIGHT : MOST_HOST_WEIGHT;
    while (cache->count > cache->least_kept && cache->weight + cached->weight > most) {
        evict_oldest(cache);
    }
    kiln_cached_plan **bucket = &cache->buckets[cached->hash % KILN_PLAN_BUCKET_COUNT];
    cached->next_in_bucket = *bucket;
    *bucket = cached;
    link_as_newest(cache, cached);
    cache->count++;
    cache->weight += cached->weight;
}

void kiln_plan_cache_clear(kiln_plan_cache *cache) {
    while (cache->oldest) evict_oldest(cache);
}
