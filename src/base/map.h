/* A hash table from byte strings to pointers. */
#ifndef KILN_BASE_MAP_H
#define KILN_BASE_MAP_H

#include <stdint.h>

#include "base/arena.h"

/* Zero is empty. It lives in the arena that is passed to kiln_map_entry(), as do its keys. */
typedef struct kiln_map {
    struct kiln_map_item *items;
    size_t count, capacity;
} kiln_map;

/* NULL if the key is absent. */
void *kiln_map_get(const kiln_map *map, const void *key, size_t key_size);
/* The place of the key's value, which is NULL in a new entry. Valid until the next new entry.
 * Returns NULL if memory ran out. */
void **kiln_map_entry(kiln_arena *arena, kiln_map *map, const void *key, size_t key_size);
KILN_MUST_USE kiln_error *kiln_map_put(kiln_arena *arena, kiln_map *map, const void *key,
                                       size_t key_size, void *value);

/* Fast, well mixed and the same on every machine; not cryptographic. */
uint64_t kiln_hash(const void *data, size_t size, uint64_t seed);

#endif
