/* The CUDA driver, opened at run time so that Kiln builds and loads without one. */
#ifndef KILN_CUDA_DRIVER_H
#define KILN_CUDA_DRIVER_H

#include "base/text.h"

/* An address on the GPU. Contexts, streams and the driver's other handles are `void *`. */
typedef uint64_t kiln_cuda_address;

/* The driver's own numbers, from its documented binary interface. */
enum {
    KILN_CU_OUT_OF_MEMORY = 2,
    KILN_CU_NO_DEVICE = 100,
    KILN_CU_UNSUPPORTED_PTX_VERSION = 222,

    KILN_CU_DEVICE_SHARED_PER_BLOCK = 8,
    KILN_CU_DEVICE_MULTIPROCESSORS = 16,
    KILN_CU_DEVICE_L2_BYTES = 38,
    KILN_CU_DEVICE_MAJOR = 75,
    KILN_CU_DEVICE_MINOR = 76,
    KILN_CU_DEVICE_SHARED_PER_MULTIPROCESSOR = 81,
    KILN_CU_DEVICE_RAISED_SHARED_PER_BLOCK = 97,

    KILN_CU_FUNCTION_MAX_DYNAMIC_SHARED = 8,
    KILN_CU_FUNCTION_SHARED_PERCENT = 9,
    KILN_CU_FUNCTION_ALLOW_LARGE_CLUSTERS = 14,
    KILN_CU_LAUNCH_CLUSTER = 4,
    KILN_CU_LAUNCH_DEPENDENT = 6,

    KILN_CU_STREAM_NON_BLOCKING = 1,
    KILN_CU_EVENT_WITHOUT_TIMING = 2,
    KILN_CU_HOST_MAPPED = 2,
    KILN_CU_CAPTURE_RELAXED = 2,
    KILN_CU_REPLACE_DEPENDENCIES = 1,
    KILN_CU_POINTER_MEMORY_TYPE = 2,
    KILN_CU_POINTER_IS_MANAGED = 8,
    KILN_CU_DEVICE_MEMORY = 2,
};

typedef struct kiln_cu_launch_attribute {
    int id;
    union {
        uint32_t words[16];
        uint64_t alignment;
    } value;
} kiln_cu_launch_attribute;

typedef struct kiln_cu_launch_config {
    uint32_t grid[3], block[3], shared_bytes;
    void *stream;
    kiln_cu_launch_attribute *attributes;
    unsigned attribute_count;
} kiln_cu_launch_config;

typedef struct kiln_cu_kernel_node {
    void *function;
    uint32_t grid[3], block[3], shared_bytes;
    void **parameters, **extra;
} kiln_cu_kernel_node;

/* Each row is a name, the version suffix of its symbol, and its parameters. These exist from CUDA
 * 10.2 on. */
#define KILN_CU_REQUIRED(X)                                                                        \
    X(cuInit, , (unsigned))                                                                        \
    X(cuDriverGetVersion, , (int *))                                                               \
    X(cuGetErrorName, , (int, const char **))                                                      \
    X(cuGetErrorString, , (int, const char **))                                                    \
    X(cuDeviceGetCount, , (int *))                                                                 \
    X(cuDeviceGet, , (int *, int))                                                                 \
    X(cuDeviceGetName, , (char *, int, int))                                                       \
    X(cuDeviceGetAttribute, , (int *, int, int))                                                   \
    X(cuDevicePrimaryCtxRetain, , (void **, int))                                                  \
    X(cuDevicePrimaryCtxRelease, , (int))                                                          \
    X(cuCtxGetCurrent, , (void **))                                                                \
    X(cuCtxGetDevice, , (int *))                                                                   \
    X(cuCtxPushCurrent, _v2, (void *))                                                             \
    X(cuCtxPopCurrent, _v2, (void **))                                                             \
    X(cuMemAlloc, _v2, (kiln_cuda_address *, size_t))                                              \
    X(cuMemFree, _v2, (kiln_cuda_address))                                                         \
    X(cuMemHostAlloc, , (void **, size_t, unsigned))                                               \
    X(cuMemHostGetDevicePointer, _v2, (kiln_cuda_address *, void *, unsigned))                     \
    X(cuMemFreeHost, , (void *))                                                                   \
    X(cuPointerGetAttributes, , (unsigned, int *, void **, kiln_cuda_address))                     \
    X(cuMemcpyHtoDAsync, _v2, (kiln_cuda_address, const void *, size_t, void *))                   \
    X(cuMemcpyDtoHAsync, _v2, (void *, kiln_cuda_address, size_t, void *))                         \
    X(cuMemcpyDtoDAsync, _v2, (kiln_cuda_address, kiln_cuda_address, size_t, void *))              \
    X(cuMemsetD32Async, , (kiln_cuda_address, unsigned, size_t, void *))                           \
    X(cuStreamCreate, , (void **, unsigned))                                                       \
    X(cuStreamDestroy, _v2, (void *))                                                              \
    X(cuStreamSynchronize, , (void *))                                                             \
    X(cuStreamWaitEvent, , (void *, void *, unsigned))                                             \
    X(cuStreamIsCapturing, , (void *, int *))                                                      \
    X(cuEventCreate, , (void **, unsigned))                                                        \
    X(cuEventDestroy, _v2, (void *))                                                               \
    X(cuEventRecord, , (void *, void *))                                                           \
    X(cuEventSynchronize, , (void *))                                                              \
    X(cuEventElapsedTime, , (float *, void *, void *))                                             \
    X(cuModuleLoadData, , (void **, const void *))                                                 \
    X(cuModuleUnload, , (void *))                                                                  \
    X(cuModuleGetFunction, , (void **, void *, const char *))                                      \
    X(cuFuncSetAttribute, , (void *, int, int))                                                    \
    X(cuLaunchKernel, ,                                                                            \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))

/* From CUDA 11.4 on. Without all of them, kernels are launched one by one. */
#define KILN_CU_GRAPHS(X)                                                                          \
    X(cuStreamBeginCapture, _v2, (void *, int))                                                    \
    X(cuStreamEndCapture, , (void *, void **))                                                     \
    X(cuStreamGetCaptureInfo, _v2, (void *, int *, uint64_t *, void **, void ***, size_t *))       \
    X(cuStreamUpdateCaptureDependencies, , (void *, void **, size_t, unsigned))                    \
    X(cuGraphInstantiateWithFlags, , (void **, void *, unsigned long long))                        \
    X(cuGraphExecKernelNodeSetParams, , (void *, void *, const kiln_cu_kernel_node *))             \
    X(cuGraphLaunch, , (void *, void *))                                                           \
    X(cuGraphExecDestroy, , (void *))                                                              \
    X(cuGraphDestroy, , (void *))

/* From CUDA 12.0 on: clusters, dependent launch and tensor maps. */
#define KILN_CU_HOPPER(X)                                                                          \
    X(cuLaunchKernelEx, , (const kiln_cu_launch_config *, void *, void **, void **))               \
    X(cuTensorMapEncodeTiled, ,                                                                    \
      (void *, int, uint32_t, kiln_cuda_address, const uint64_t *, const uint64_t *,               \
       const uint32_t *, const uint32_t *, int, int, int, int))                                    \
    X(cuTensorMapEncodeIm2col, ,                                                                   \
      (void *, int, uint32_t, kiln_cuda_address, const uint64_t *, const uint64_t *, const int *,  \
       const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int))

typedef struct kiln_cuda_driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define KILN_CU_FIELD(name, suffix, parameters) int(*name) parameters;
    KILN_CU_REQUIRED(KILN_CU_FIELD)
    KILN_CU_GRAPHS(KILN_CU_FIELD)
    KILN_CU_HOPPER(KILN_CU_FIELD)
#undef KILN_CU_FIELD
    int version; /* Such as 13000 for CUDA 13.0. */
    bool has_graphs, has_hopper_calls;
} kiln_cuda_driver;

/* Constant once kiln_cuda_load_driver() has succeeded. */
extern kiln_cuda_driver kiln_cu;

/* Opens and starts the driver, once for the process. The error gives the fix. Thread-safe. */
KILN_MUST_USE kiln_error *kiln_cuda_load_driver(void);

/* NULL for a `result` of 0, else an error that names `call`. */
KILN_MUST_USE kiln_error *kiln_cuda_check(int result, const char *call);
#define KILN_CU(name, ...) kiln_cuda_check(kiln_cu.name(__VA_ARGS__), #name)

#endif
