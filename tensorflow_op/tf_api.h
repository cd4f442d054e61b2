/* The part of TensorFlow's C API that the op uses. It is looked up in the process that loads the
 * op, so building needs neither TensorFlow's headers nor its library. */
#ifndef KILN_TENSORFLOW_OP_TF_API_H
#define KILN_TENSORFLOW_OP_TF_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tf_status tf_status;
typedef struct tf_tensor tf_tensor;
typedef struct tf_string tf_string;
typedef struct tf_op_builder tf_op_builder;
typedef struct tf_kernel_builder tf_kernel_builder;
typedef struct tf_construction tf_construction;
typedef struct tf_call tf_call;
typedef struct tf_shape_context tf_shape_context;

typedef void tf_shape_fn(tf_shape_context *context, tf_status *status);
typedef void *tf_create_fn(tf_construction *construction);
typedef void tf_compute_fn(void *kernel, tf_call *call);
typedef void tf_destroy_fn(void *kernel);

enum { TF_STRING = 7 };
enum {
    TF_OK = 0,
    TF_INVALID_ARGUMENT = 3,
    TF_NOT_FOUND = 5,
    TF_RESOURCE_EXHAUSTED = 8,
    TF_FAILED_PRECONDITION = 9,
    TF_UNIMPLEMENTED = 12,
    TF_INTERNAL = 13,
    TF_DATA_LOSS = 15
};

/* X(result, name after "TF_", parameters) */
#define KILN_TF_API(X)                                                                             \
    X(tf_status *, NewStatus, (void))                                                              \
    X(void, DeleteStatus, (tf_status *))                                                           \
    X(void, SetStatus, (tf_status *, int, const char *))                                           \
    X(int, GetCode, (const tf_status *))                                                           \
    X(tf_op_builder *, NewOpDefinitionBuilder, (const char *))                                     \
    X(void, OpDefinitionBuilderAddInput, (tf_op_builder *, const char *))                          \
    X(void, OpDefinitionBuilderAddOutput, (tf_op_builder *, const char *))                         \
    X(void, OpDefinitionBuilderAddAttr, (tf_op_builder *, const char *))                           \
    X(void, OpDefinitionBuilderSetIsStateful, (tf_op_builder *, bool))                             \
    X(void, OpDefinitionBuilderSetShapeInferenceFunction, (tf_op_builder *, tf_shape_fn *))        \
    X(void, ShapeInferenceContextSetUnknownShape, (tf_shape_context *, tf_status *))               \
    X(void, RegisterOpDefinition, (tf_op_builder *, tf_status *))                                  \
    X(tf_kernel_builder *, NewKernelBuilder,                                                       \
      (const char *, const char *, tf_create_fn *, tf_compute_fn *, tf_destroy_fn *))              \
    X(void, RegisterKernelBuilder, (const char *, tf_kernel_builder *, tf_status *))               \
    X(void, OpKernelConstruction_GetAttrSize,                                                      \
      (tf_construction *, const char *, int32_t *, int32_t *, tf_status *))                        \
    X(void, OpKernelConstruction_GetAttrString,                                                    \
      (tf_construction *, const char *, char *, size_t, tf_status *))                              \
    X(void, OpKernelConstruction_GetAttrStringList,                                                \
      (tf_construction *, const char *, char **, size_t *, int, void *, size_t, tf_status *))      \
    X(void, OpKernelConstruction_Failure, (tf_construction *, tf_status *))                        \
    X(void, OpKernelContext_Failure, (tf_call *, tf_status *))                                     \
    X(int, NumInputs, (tf_call *))                                                                 \
    X(int, NumOutputs, (tf_call *))                                                                \
    X(void, GetInput, (tf_call *, int, tf_tensor **, tf_status *))                                 \
    X(int, ExpectedOutputDataType, (tf_call *, int))                                               \
    X(tf_tensor *, AllocateOutput,                                                                 \
      (tf_call *, int, int, const int64_t *, int, size_t, tf_status *))                            \
    X(int, TensorType, (const tf_tensor *))                                                        \
    X(int, NumDims, (const tf_tensor *))                                                           \
    X(int64_t, Dim, (const tf_tensor *, int))                                                      \
    X(void *, TensorData, (const tf_tensor *))                                                     \
    X(void, DeleteTensor, (tf_tensor *))                                                           \
    X(const char *, StringGetDataPointer, (const tf_string *))                                     \
    X(size_t, StringGetSize, (const tf_string *))

typedef struct kiln_tf_api {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define KILN_TF_FIELD(result, name, parameters) result(*name) parameters;
    KILN_TF_API(KILN_TF_FIELD)
#undef KILN_TF_FIELD
} kiln_tf_api;

/* Constant once kiln_tf_find_api() has succeeded. */
extern kiln_tf_api kiln_tf;

/* False unless this process has a TensorFlow with all of the functions. */
bool kiln_tf_find_api(void);

#endif
