/* Disjoint sets of ids. */
#ifndef KILN_BASE_SETS_H
#define KILN_BASE_SETS_H

#include <stdint.h>

#include "base/arena.h"

/* `count` sets of one id each. NULL if memory ran out. */
static inline uint32_t *kiln_sets_create(kiln_arena *arena, uint32_t count) {
    uint32_t *sets = KILN_NEW(arena, uint32_t, count);
    for (uint32_t id = 0; sets && id < count; id++) sets[id] = id;
    return sets;
}

/* The id that stands for the set of `id`. */
static inline uint32_t kiln_sets_find(uint32_t *sets, uint32_t id) {
    while (sets[id] != id) {
        sets[id] = sets[sets[id]];
        id = sets[id];
    }
    return id;
}

static inline void kiln_sets_join(uint32_t *sets, uint32_t a, uint32_t b) {
    a = kiln_sets_find(sets, a);
    b = kiln_sets_find(sets, b);
    sets[a > b ? a : b] = a > b ? b : a;
}

#endif
