/* Tensors as callers pass and receive them. */
#ifndef KILN_TENSOR_H
#define KILN_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#include "kiln/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Stored in engine files: never renumbered or reused. */
typedef enum kiln_dtype {
    KILN_DTYPE_NONE = 0,
    KILN_F32 = 1,
    KILN_F16 = 2,
    KILN_BF16 = 3,
    KILN_F64 = 4,
    KILN_I8 = 5,
    KILN_I16 = 6,
    KILN_I32 = 7,
    KILN_I64 = 8,
    KILN_U8 = 9,
    KILN_U16 = 10,
    KILN_U32 = 11,
    KILN_U64 = 12,
    KILN_BOOL = 13 /* One byte, 0 or 1. */
} kiln_dtype;

/* Bytes per element; 0 for a value that is no type. */
KILN_API size_t kiln_dtype_size(kiln_dtype dtype);
/* NumPy's name for the type, such as "float32". */
KILN_API const char *kiln_dtype_name(kiln_dtype dtype);

typedef enum kiln_memory { KILN_MEMORY_HOST = 0, KILN_MEMORY_CUDA = 1 } kiln_memory;

/* A dense, row-major array. It owns nothing. */
typedef struct kiln_tensor {
    const char *name;     /* For an input, NULL means the engine's input at the same position. */
    void *data;           /* Aligned to its element size. May be NULL if there are no elements. */
    const int64_t *shape; /* `rank` sizes. */
    int32_t rank;
    kiln_dtype dtype;
    kiln_memory memory;
} kiln_tensor;

#ifdef __cplusplus
}
#endif
#endif
