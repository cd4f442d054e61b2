#include "runtime/allocator.h"

#include <stdlib.h>

#include "base/text.h"
#include "runtime/placement.h"

kiln_error *kiln_allocator_take(const kiln_allocator *allocator, kiln_memory kind, size_t size,
                                void **out_memory) {
    void *memory = allocator->allocate ? allocator->allocate(allocator->user, kind, size ? size : 1,
                                                             KILN_SLOT_ALIGNMENT)
                                       : kiln_working_alloc(size, KILN_SLOT_ALIGNMENT);
    if (!memory) {
        return kiln_errorf(KILN_OUT_OF_MEMORY, "%s %s; try a smaller batch",
                           allocator->allocate ? "the allocator refused" : "cannot allocate",
                           kiln_size_label(size).text);
    }
    if ((uintptr_t)memory % KILN_SLOT_ALIGNMENT) {
        kiln_allocator_give_back(allocator, kind, memory);
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "the allocator gave memory that is not aligned to %d bytes",
                           KILN_SLOT_ALIGNMENT);
    }
    *out_memory = memory;
    return NULL;
}

void kiln_allocator_give_back(const kiln_allocator *allocator, kiln_memory kind, void *memory) {
    if (!allocator->release) {
        free(memory);
    } else if (memory) {
        allocator->release(allocator->user, kind, memory);
    }
}
