#include "base/map.h"

#include <string.h>

struct kiln_map_item {
    const void *key; /* NULL in a free item. */
    size_t key_size;
    uint64_t hash;
    void *value;
};

static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    return state ^ (state >> 29);
}

static uint64_t load_word(const uint8_t *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

uint64_t kiln_hash(const void *data, size_t size, uint64_t seed) {
    const uint8_t *bytes = data;
    uint64_t state = mix(seed + 1, size);
    size_t at = 0;
    if (size >= 32) {
        /* Four independent chains keep the multiplier busy on large weights. */
        uint64_t a = state, b = state + 1, c = state + 2, d = state + 3;
        for (; at + 32 <= size; at += 32) {
            a = mix(a, load_word(bytes + at, 8));
            b = mix(b, load_word(bytes + at + 8, 8));
            c = mix(c, load_word(bytes + at + 16, 8));
            d = mix(d, load_word(bytes + at + 24, 8));
        }
        state = mix(mix(mix(mix(state, a), b), c), d);
    }
    for (; at + 8 <= size; at += 8) state = mix(state, load_word(bytes + at, 8));
    if (at < size) state = mix(state, load_word(bytes + at, size - at));
    return mix(mix(state, state >> 32), 0);
}

/* The item that holds the key, or the free one where it belongs. */
static struct kiln_map_item *find(const kiln_map *map, const void *key, size_t key_size,
                                  uint64_t hash) {
    for (size_t i = hash;; i++) {
        struct kiln_map_item *item = &map->items[i & (map->capacity - 1)];
        if (!item->key) return item;
        if (item->hash == hash && item->key_size == key_size &&
            (!key_size || !memcmp(item->key, key, key_size))) {
            return item;
        }
    }
}

static bool grow(kiln_arena *arena, kiln_map *map) {
    kiln_map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    larger.items = KILN_NEW(arena, struct kiln_map_item, larger.capacity);
    if (!larger.items) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct kiln_map_item *item = &map->items[i];
        if (item->key) *find(&larger, item->key, item->key_size, item->hash) = *item;
    }
    *map = larger;
    return true;
}

void *kiln_map_get(const kiln_map *map, const void *key, size_t key_size) {
    return map->count ? find(map, key, key_size, kiln_hash(key, key_size, 0))->value : NULL;
}

void **kiln_map_entry(kiln_arena *arena, kiln_map *map, const void *key, size_t key_size) {
    uint64_t hash = kiln_hash(key, key_size, 0);
    struct kiln_map_item *item = map->capacity ? find(map, key, key_size, hash) : NULL;
    if (item && item->key) return &item->value;
    if (!item || 3 * map->count >= 2 * map->capacity) {
        if (!grow(arena, map)) return NULL;
        item = find(map, key, key_size, hash);
    }
    const void *copy = kiln_arena_copy(arena, key, key_size);
    if (!copy) return NULL;
    *item = (struct kiln_map_item){copy, key_size, hash, NULL};
    map->count++;
    return &item->value;
}

kiln_error *kiln_map_put(kiln_arena *arena, kiln_map *map, const void *key, size_t key_size,
                         void *value) {
    void **entry = kiln_map_entry(arena, map, key, key_size);
    if (!entry) return kiln_out_of_memory();
    *entry = value;
    return NULL;
}
