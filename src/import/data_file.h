/* A file beside a model that holds nothing but its tensors. */
#ifndef KILN_IMPORT_DATA_FILE_H
#define KILN_IMPORT_DATA_FILE_H

#include "ir/constant.h"

/* Starts as its bytes and zeroes. */
typedef struct kiln_data_file {
    kiln_bytes bytes;
    kiln_map claims;
    uint64_t claimed;
} kiln_data_file;

/* Notes that a tensor takes `size` bytes of the file, unless one with the same `identity` has.
 * Tensors that overlap could multiply a file without bound, so what they take beyond its size
 * counts as folded. */
KILN_MUST_USE kiln_error *kiln_data_file_claim(kiln_arena *arena, kiln_graph *graph,
                                               kiln_data_file *file, uint64_t identity,
                                               uint64_t size);

#endif
