#include "shim.h"

#include "check.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration. */
#define DECLARE(result, name, parameters) KILN_API result TF_##name parameters;
KILN_TF_API(DECLARE)

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

tf_kernel_builder shim_opener, shim_runner;

tf_status *TF_NewStatus(void) {
    return calloc(1, sizeof(tf_status));
}

void TF_DeleteStatus(tf_status *status) {
    free(status);
}

void TF_SetStatus(tf_status *status, int code, const char *message) {
    status->code = code;
    snprintf(status->message, sizeof status->message, "%s", message);
}

int TF_GetCode(const tf_status *status) {
    return status->code;
}

/* TensorFlow itself checks the definition, in tests/python/test_tftrt.py. */
tf_op_builder *TF_NewOpDefinitionBuilder(const char *name) {
    return NULL;
}
void TF_OpDefinitionBuilderAddInput(tf_op_builder *op, const char *spec) {
}
void TF_OpDefinitionBuilderAddOutput(tf_op_builder *op, const char *spec) {
}
void TF_OpDefinitionBuilderAddAttr(tf_op_builder *op, const char *spec) {
}
void TF_OpDefinitionBuilderSetIsStateful(tf_op_builder *op, bool is_stateful) {
}
void TF_OpDefinitionBuilderSetShapeInferenceFunction(tf_op_builder *op, tf_shape_fn *infer) {
}
void TF_ShapeInferenceContextSetUnknownShape(tf_shape_context *context, tf_status *status) {
}
void TF_RegisterOpDefinition(tf_op_builder *op, tf_status *status) {
}
void TF_RegisterKernelBuilder(const char *name, tf_kernel_builder *kernel, tf_status *status) {
}

tf_kernel_builder *TF_NewKernelBuilder(const char *op, const char *device, tf_create_fn *create,
                                       tf_compute_fn *compute, tf_destroy_fn *destroy) {
    tf_kernel_builder *kernel = strcmp(op, "KilnEngineOp") == 0 ? &shim_runner : &shim_opener;
    *kernel = (tf_kernel_builder){create, compute, destroy};
    return kernel;
}

static const char *const *names_of(const tf_construction *node, const char *attr,
                                   int32_t *out_count) {
    bool is_input = strcmp(attr, "input_names") == 0;
    *out_count = is_input ? 1 : node->output_count;
    return is_input ? &node->input_name : node->output_names;
}

void TF_OpKernelConstruction_GetAttrSize(tf_construction *node, const char *attr,
                                         int32_t *out_count, int32_t *out_size, tf_status *status) {
    const char *const *names = names_of(node, attr, out_count);
    *out_size = 0;
    for (int i = 0; i < *out_count; i++) *out_size += (int32_t)strlen(names[i]);
}

void TF_OpKernelConstruction_GetAttrString(tf_construction *node, const char *attr, char *out,
                                           size_t size, tf_status *status) {
    memcpy(out, node->engine_id, strnlen(node->engine_id, size));
}

void TF_OpKernelConstruction_GetAttrStringList(tf_construction *node, const char *attr,
                                               char **starts, size_t *lengths, int most,
                                               void *storage, size_t size, tf_status *status) {
    int32_t count;
    const char *const *names = names_of(node, attr, &count);
    for (int i = 0; i < count; i++) {
        starts[i] = i ? starts[i - 1] + lengths[i - 1] : storage;
        lengths[i] = strlen(names[i]);
        memcpy(starts[i], names[i], lengths[i]);
    }
}

void TF_OpKernelConstruction_Failure(tf_construction *node, tf_status *status) {
    check_at(false, __FILE__, __LINE__, status->message);
}

void TF_OpKernelContext_Failure(tf_call *call, tf_status *status) {
    call->failure = *status;
}

int TF_NumInputs(tf_call *call) {
    return 1;
}

int TF_NumOutputs(tf_call *call) {
    return call->node->output_count;
}

/* A handle is a copy that the op must delete. */
typedef struct handle {
    tf_tensor tensor;
    tf_call *call;
} handle;

static tf_tensor *open_handle(tf_call *call, const tf_tensor *tensor) {
    handle *opened = malloc(sizeof *opened);
    CHECK(opened);
    *opened = (handle){*tensor, call};
    call->open_handles++;
    return &opened->tensor;
}

void TF_DeleteTensor(tf_tensor *tensor) {
    ((handle *)tensor)->call->open_handles--;
    free(tensor);
}

void TF_GetInput(tf_call *call, int index, tf_tensor **out, tf_status *status) {
    *out = open_handle(call, &call->input);
}

int TF_ExpectedOutputDataType(tf_call *call, int index) {
    return call->node->output_types[index];
}

tf_tensor *TF_AllocateOutput(tf_call *call, int index, int data_type, const int64_t *dims, int rank,
                             size_t size, tf_status *status) {
    tf_tensor *output = &call->outputs[index];
    *output = (tf_tensor){data_type, rank, .data = size ? malloc(size) : NULL};
    memcpy(output->dims, dims, (size_t)rank * sizeof *dims);
    return open_handle(call, output);
}

int TF_TensorType(const tf_tensor *tensor) {
    return tensor->data_type;
}

int TF_NumDims(const tf_tensor *tensor) {
    return tensor->rank;
}

int64_t TF_Dim(const tf_tensor *tensor, int axis) {
    return tensor->dims[axis];
}

void *TF_TensorData(const tf_tensor *tensor) {
    return tensor->data;
}

const char *TF_StringGetDataPointer(const tf_string *string) {
    return string->data;
}

size_t TF_StringGetSize(const tf_string *string) {
    return string->size;
}

/* NOLINTEND(misc-unused-parameters) */
