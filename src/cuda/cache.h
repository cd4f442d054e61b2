/* The tactics and code that an engine file holds. docs/gpu.md gives the layout. */
#ifndef KILN_CUDA_CACHE_H
#define KILN_CUDA_CACHE_H

#include "cuda/device.h"

/* Takes from the setup's cache what serves this GPU, and finds NVRTC if that is not enough. */
KILN_MUST_USE kiln_error *kiln_cuda_load_cache(kiln_device *device);
/* The back end's entry of the same name. */
KILN_MUST_USE kiln_error *kiln_cuda_save_cache(kiln_device *device, kiln_text *out);

#endif
