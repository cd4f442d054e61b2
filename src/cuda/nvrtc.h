/* Finding and opening NVRTC, NVIDIA's run-time compiler. */
#ifndef KILN_CUDA_NVRTC_H
#define KILN_CUDA_NVRTC_H

#include "base/text.h"

typedef struct kiln_nvrtc {
    int (*nvrtcVersion)(int *, int *);
    const char *(*nvrtcGetErrorString)(int);
    int (*nvrtcCreateProgram)(void **, const char *, const char *, int, const char *const *,
                              const char *const *);
    int (*nvrtcDestroyProgram)(void **);
    int (*nvrtcCompileProgram)(void *, int, const char *const *);
    int (*nvrtcGetProgramLogSize)(void *, size_t *);
    int (*nvrtcGetProgramLog)(void *, char *);
    int (*nvrtcGetPTXSize)(void *, size_t *);
    int (*nvrtcGetPTX)(void *, char *);
    int (*nvrtcGetCUBINSize)(void *, size_t *); /* NULL before 11.1, as is the next. */
    int (*nvrtcGetCUBIN)(void *, char *);
    int version;           /* Such as 13000 for 13.0. */
    int architectures[64]; /* Ascending. */
    int architecture_count;
} kiln_nvrtc;

/* Opens an NVRTC that can compile for `architecture` (such as 90) and whose code a driver of
 * `driver_version` can load; 0 stands for any driver. The error gives the fix. Thread-safe. */
KILN_MUST_USE kiln_error *kiln_nvrtc_open(int architecture, int driver_version, kiln_nvrtc *out);

#endif
