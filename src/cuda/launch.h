/* A recipe's launch with its kernel loaded and its parameters laid out. */
#ifndef KILN_CUDA_LAUNCH_H
#define KILN_CUDA_LAUNCH_H

#include "cuda/driver.h"
#include "cuda/library.h"

/* `offset` bytes from one of the base addresses that a launch is bound to. */
typedef struct kiln_cuda_place {
    size_t base;
    uint64_t offset;
} kiln_cuda_place;

typedef struct kiln_cuda_command {
    const kiln_cuda_launch *launch;
    kiln_cuda_function function;
    /* One of each for every argument. The caller sets the places of those that are not values. */
    kiln_cuda_place *places;
    kiln_cuda_address *addresses;
    void **parameters;
    void *graph_node;
} kiln_cuda_command;

/* Appends counters (NULL `data`: zeroes) or a table to the first contents of a block of GPU memory,
 * and returns where they start. */
size_t kiln_cuda_append_aligned(kiln_text *contents, const void *data, size_t size);

/* False if the driver would refuse the geometry. */
bool kiln_cuda_geometry_is_valid(const kiln_cuda_geometry *geometry, int shared_limit);

KILN_MUST_USE kiln_error *kiln_cuda_command_create(kiln_arena *arena, kiln_cuda_library *library,
                                                   const kiln_cuda_launch *launch,
                                                   kiln_cuda_command *out);
/* Brings the parameters up to date, and sets *changed if any was not. */
KILN_MUST_USE kiln_error *kiln_cuda_command_bind(kiln_cuda_command *command,
                                                 const kiln_cuda_address *bases, bool *changed);
/* With `may_overlap`, the kernel may start while those before it end, if it can wait for them. */
KILN_MUST_USE kiln_error *kiln_cuda_command_launch(const kiln_cuda_command *command, void *stream,
                                                   bool may_overlap);
/* Gives the command's node in an executable graph its current parameters. */
KILN_MUST_USE kiln_error *kiln_cuda_command_update(const kiln_cuda_command *command,
                                                   void *executable);

#endif
