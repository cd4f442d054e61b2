/* Where an engine's large buffers come from. */
#ifndef KILN_RUNTIME_ALLOCATOR_H
#define KILN_RUNTIME_ALLOCATOR_H

#include "base/error.h"
#include "kiln/engine.h"

/* The caller's functions. Zero is the C library, for host memory only. */
typedef struct kiln_allocator {
    kiln_allocate_fn *allocate;
    kiln_release_fn *release;
    void *user;
} kiln_allocator;

/* Uninitialised, and aligned to KILN_SLOT_ALIGNMENT. `size` may be 0. */
KILN_MUST_USE kiln_error *kiln_allocator_take(const kiln_allocator *allocator, kiln_memory kind,
                                              size_t size, void **out_memory);
/* Accepts NULL. */
void kiln_allocator_give_back(const kiln_allocator *allocator, kiln_memory kind, void *memory);

#endif
