/* The kernel that computes each element of a result from one element of each operand. */
#ifndef KILN_CUDA_PLAIN_MAP_H
#define KILN_CUDA_PLAIN_MAP_H

#include "cuda/plain/space.h"

typedef struct kiln_cuda_operand {
    kiln_cuda_buffer buffer;
    kiln_dtype dtype;
} kiln_cuda_operand;

/* Operand 0 is the result. */
typedef struct kiln_cuda_map {
    kiln_cuda_space space;
    kiln_cuda_operand operands[KILN_CUDA_MAX_OPERANDS];
    /* Optional: more parameters, which the caller passes afterwards, and an expression of them and
     * of the element's row-major `position` that becomes the first argument of `compute`. */
    const char *parameters, *first_argument;
} kiln_cuda_map;

/* A map over the step's first output, with that as its only operand so far. */
void kiln_cuda_map_start(const kiln_cuda_writer *w, kiln_cuda_map *out);
/* Adds an operand, and returns its strides: those of `slot` broadcast to the result. */
int64_t *kiln_cuda_map_add(kiln_cuda_map *map, const kiln_slot *slot);
/* Appends `program` as the function `compute`. Its first operand has the dtype `first`, unless that
 * is KILN_DTYPE_NONE; the others are the map's. */
void kiln_cuda_map_program(const kiln_cuda_writer *w, const kiln_cuda_map *map,
                           const kiln_program *program, kiln_dtype first);
/* Launches the map as `entry`. The source so far must define `compute`. */
void kiln_cuda_launch_map(const kiln_cuda_writer *w, kiln_cuda_map *map, const char *entry);
/* Launches a product whose sum is `map->first_argument`, with the step's epilogue, and passes its
 * first three inputs. The kernel is always the generic one. */
void kiln_cuda_launch_product(const kiln_cuda_writer *w, kiln_cuda_map *map,
                              const kiln_program *epilogue, const char *entry);

#endif
