/* Copies between the GPU and host memory that is not pinned.
 *
 * The card reads and writes only pinned memory, so a large copy passes through a ring of pinned
 * chunks. A few threads fill or empty one chunk while the card moves another. */
#ifndef KILN_CUDA_TRANSFER_H
#define KILN_CUDA_TRANSFER_H

#include "base/threads.h"
#include "cuda/driver.h"

enum { KILN_CUDA_CHUNK_BYTES = 1 << 20, KILN_CUDA_RING_CHUNKS = 4 };

/* Zero, but for `threads`, is a ring that nothing has needed yet. */
typedef struct kiln_cuda_ring {
    int threads; /* 0: a default. */
    char *chunks;
    void *moved[KILN_CUDA_RING_CHUNKS]; /* Events after the card's last use of each chunk. */
    kiln_team *team;
} kiln_cuda_ring;

/* Only pinned memory is still read after the return. */
KILN_MUST_USE kiln_error *kiln_cuda_upload(kiln_cuda_ring *ring, void *stream, kiln_cuda_address to,
                                           const void *from, size_t size);
/* Complete on return. */
KILN_MUST_USE kiln_error *kiln_cuda_download(kiln_cuda_ring *ring, void *stream, void *to,
                                             kiln_cuda_address from, size_t size);
/* No enqueued work may need it. */
void kiln_cuda_ring_free(kiln_cuda_ring *ring);

/* Its type is 0 for memory that the driver does not know. */
KILN_MUST_USE kiln_error *kiln_cuda_memory_type(const void *memory, unsigned *out_type,
                                                bool *out_is_managed);

#endif
