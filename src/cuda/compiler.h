/* Compiling kernel sources, in parallel and through the disk cache. */
#ifndef KILN_CUDA_COMPILER_H
#define KILN_CUDA_COMPILER_H

#include "cuda/nvrtc.h"

typedef struct kiln_cuda_job {
    const char *source;
    /* Asks for PTX for the oldest card that this NVRTC knows. Otherwise the code is a cubin, or
     * PTX if NVRTC cannot make one for the card. */
    bool is_portable;
    /* The results, which the caller frees. */
    kiln_text code;
    kiln_error *error;
    bool spills; /* Registers did not suffice. Not known for code from the disk cache. */
} kiln_cuda_job;

/* Reports progress to `log`, from the calling thread. */
void kiln_cuda_compile(const kiln_nvrtc *nvrtc, int architecture, kiln_cuda_job *jobs, size_t count,
                       const kiln_log *log);

#endif
