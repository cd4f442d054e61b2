/* Loading this library registers two ops with TensorFlow. KilnOpenEngine opens an engine, and each
 * KilnEngineOp after it runs the part that gives some of its outputs. Only one node reads the
 * engine's bytes, because Grappler copies a constant for each reader.
 *
 * Saved graphs depend on the definitions, which may only grow. */
#include <stdlib.h>
#include <string.h>

#include "shared_engine.h"
#include "tf_api.h"

typedef struct names {
    char **at;
    int count;
} names;

typedef struct kernel {
    kiln_shared_engine *shared;
    names inputs, outputs; /* Of the engine's ports. */
} kernel;

/* TensorFlow's DataType for each of Kiln's. */
static const int data_types[] = {
    [KILN_F32] = 1,  [KILN_F64] = 2,  [KILN_I32] = 3,   [KILN_U8] = 4,    [KILN_I16] = 5,
    [KILN_I8] = 6,   [KILN_I64] = 9,  [KILN_BOOL] = 10, [KILN_BF16] = 14, [KILN_U16] = 17,
    [KILN_F16] = 19, [KILN_U32] = 22, [KILN_U64] = 23};

static kiln_dtype dtype_of(int data_type) {
    for (size_t i = 0; i < sizeof data_types / sizeof *data_types; i++) {
        if (data_types[i] == data_type) return (kiln_dtype)i;
    }
    return KILN_DTYPE_NONE;
}

/* ---- Errors. Each function with a status returns whether that is still good. ---- */

static bool is_ok(const tf_status *status) {
    return kiln_tf.GetCode(status) == TF_OK;
}

static bool fail(tf_status *status, int code, const char *message) {
    kiln_tf.SetStatus(status, code, message);
    return false;
}

static bool out_of_memory(tf_status *status) {
    return fail(status, TF_RESOURCE_EXHAUSTED, "out of memory");
}

static int code_of(kiln_status status) {
    switch (status) {
    case KILN_INVALID_ARGUMENT: return TF_INVALID_ARGUMENT;
    case KILN_INVALID_ENGINE: return TF_DATA_LOSS;
    case KILN_IO_ERROR: return TF_NOT_FOUND;
    case KILN_UNSUPPORTED: return TF_UNIMPLEMENTED;
    case KILN_OUT_OF_MEMORY:
    case KILN_LIMIT_EXCEEDED: return TF_RESOURCE_EXHAUSTED;
    default: return TF_INTERNAL;
    }
}

/* Takes `error`. */
static bool check(kiln_error *error, tf_status *status) {
    if (!error) return true;
    fail(status, code_of(kiln_error_status(error)), kiln_error_message(error));
    kiln_error_free(error);
    return false;
}

/* ---- Making a kernel. ---- */

static bool read_names(tf_construction *node, const char *attr, names *out, tf_status *status) {
    int32_t count, size;
    kiln_tf.OpKernelConstruction_GetAttrSize(node, attr, &count, &size, status);
    if (!is_ok(status) || count <= 0) return is_ok(status);
    char *text = malloc((size_t)size + 1);
    size_t *lengths = calloc((size_t)count, sizeof *lengths);
    char **starts = (char **)calloc((size_t)count, sizeof *starts);
    out->at = (char **)calloc((size_t)count, sizeof *out->at);
    if (text && lengths && starts && out->at) {
        kiln_tf.OpKernelConstruction_GetAttrStringList(node, attr, starts, lengths, count, text,
                                                       (size_t)size, status);
        for (; out->count < count && is_ok(status); out->count++) {
            out->at[out->count] = strndup(starts[out->count], lengths[out->count]);
            if (!out->at[out->count]) out_of_memory(status);
        }
    } else {
        out_of_memory(status);
    }
    free((void *)starts);
    free(lengths);
    free(text);
    return is_ok(status);
}

static bool find_engine(tf_construction *node, kernel *k, tf_status *status) {
    char id[128] = {0};
    kiln_tf.OpKernelConstruction_GetAttrString(node, "engine_id", id, sizeof id - 1, status);
    if (!is_ok(status)) return false;
    k->shared = kiln_shared_engine_retain(id);
    return k->shared || out_of_memory(status);
}

static kernel *create(tf_construction *node, bool has_ports) {
    tf_status *status = kiln_tf.NewStatus();
    kernel *k = calloc(1, sizeof *k);
    bool is_made = (k || out_of_memory(status)) && find_engine(node, k, status);
    if (is_made && has_ports) {
        is_made = read_names(node, "input_names", &k->inputs, status) &&
                  read_names(node, "output_names", &k->outputs, status);
    }
    if (!is_made) kiln_tf.OpKernelConstruction_Failure(node, status);
    kiln_tf.DeleteStatus(status);
    return k;
}

static void *create_opener(tf_construction *node) {
    return create(node, false);
}

static void *create_runner(tf_construction *node) {
    return create(node, true);
}

static void free_names(names list) {
    for (int i = 0; i < list.count; i++) free(list.at[i]);
    free((void *)list.at);
}

static void destroy(void *argument) {
    kernel *k = argument;
    if (!k) return;
    kiln_shared_engine_release(k->shared);
    free_names(k->inputs);
    free_names(k->outputs);
    free(k);
}

/* ---- KilnOpenEngine. ---- */

static bool open_from(const kernel *k, const tf_tensor *engine, tf_status *status) {
    const void *data = kiln_tf.TensorData(engine);
    bool is_path = kiln_tf.TensorType(engine) == TF_STRING;
    if (kiln_tf.NumDims(engine) != (is_path ? 0 : 1)) {
        return fail(status, TF_INVALID_ARGUMENT,
                    "the engine must be one path, or a vector of bytes");
    }
    if (!is_path) {
        kiln_engine_source bytes = {NULL, data, (size_t)kiln_tf.Dim(engine, 0)};
        return check(kiln_shared_engine_open(k->shared, bytes), status);
    }
    char *path = strndup(kiln_tf.StringGetDataPointer(data), kiln_tf.StringGetSize(data));
    if (!path) return out_of_memory(status);
    kiln_error *error = kiln_shared_engine_open(k->shared, (kiln_engine_source){path});
    free(path);
    return check(error, status);
}

static void open_engine(void *argument, tf_call *call) {
    tf_status *status = kiln_tf.NewStatus();
    tf_tensor *engine = NULL;
    kiln_tf.GetInput(call, 0, &engine, status);
    if (!is_ok(status) || !open_from(argument, engine, status))
        kiln_tf.OpKernelContext_Failure(call, status);
    if (engine) kiln_tf.DeleteTensor(engine);
    kiln_tf.DeleteStatus(status);
}

/* ---- KilnEngineOp. TensorFlow may run one kernel on several threads at once. ---- */

typedef struct operand {
    tf_tensor *handle;
    int64_t *shape;
} operand;

/* What one run owns. */
typedef struct run {
    const kernel *kernel;
    tf_call *call;
    tf_status *status;
    kiln_lease *lease;
    operand *operands;
    kiln_tensor *inputs;
    size_t *output_indices;
    bool *wanted;
} run;

static bool lease_context(run *r) {
    if (!kiln_shared_engine_is_open(r->kernel->shared)) {
        return fail(r->status, TF_FAILED_PRECONDITION,
                    "it needs a control edge from its KilnOpenEngine node");
    }
    return check(kiln_shared_engine_lease(r->kernel->shared, &r->lease), r->status) &&
           (r->lease || out_of_memory(r->status));
}

static bool read_input(run *r, int index) {
    operand *o = &r->operands[index];
    kiln_tf.GetInput(r->call, index, &o->handle, r->status);
    if (!is_ok(r->status)) return false;
    int rank = kiln_tf.NumDims(o->handle);
    o->shape = calloc((size_t)rank + 1, sizeof *o->shape);
    if (!o->shape) return out_of_memory(r->status);
    for (int axis = 0; axis < rank; axis++) o->shape[axis] = kiln_tf.Dim(o->handle, axis);
    r->inputs[index] = (kiln_tensor){r->kernel->inputs.at[index], kiln_tf.TensorData(o->handle),
                                     o->shape, rank, dtype_of(kiln_tf.TensorType(o->handle))};
    return true;
}

static bool want_output(run *r, int index) {
    size_t *found = &r->output_indices[index];
    const char *name = r->kernel->outputs.at[index];
    if (!check(kiln_engine_find_output(r->lease->engine, name, found), r->status)) return false;
    r->wanted[*found] = true;
    return true;
}

static bool write_output(run *r, int index) {
    const kiln_tensor *result = kiln_context_output(r->lease->context, r->output_indices[index]);
    int data_type = kiln_tf.ExpectedOutputDataType(r->call, index);
    if (dtype_of(data_type) != result->dtype) {
        return fail(r->status, TF_INVALID_ARGUMENT, "OutT differs from the engine's output types");
    }
    size_t size = kiln_dtype_size(result->dtype);
    for (int axis = 0; axis < result->rank; axis++) size *= (size_t)result->shape[axis];
    tf_tensor *output = kiln_tf.AllocateOutput(r->call, index, data_type, result->shape,
                                               result->rank, size, r->status);
    if (!output) return false;
    if (size) memcpy(kiln_tf.TensorData(output), result->data, size);
    kiln_tf.DeleteTensor(output);
    return true;
}

static bool for_each(run *r, names list, bool (*step)(run *, int)) {
    for (int i = 0; i < list.count; i++) {
        if (!step(r, i)) return false;
    }
    return true;
}

static bool carry_out(run *r) {
    const names inputs = r->kernel->inputs, outputs = r->kernel->outputs;
    if (kiln_tf.NumInputs(r->call) != inputs.count ||
        kiln_tf.NumOutputs(r->call) != outputs.count) {
        return fail(r->status, TF_INVALID_ARGUMENT, "it needs one name for each input and output");
    }
    if (!lease_context(r)) return false;
    r->operands = calloc((size_t)inputs.count + 1, sizeof *r->operands);
    r->inputs = calloc((size_t)inputs.count + 1, sizeof *r->inputs);
    r->output_indices = calloc((size_t)outputs.count + 1, sizeof *r->output_indices);
    r->wanted = calloc(kiln_engine_output_count(r->lease->engine) + 1, sizeof *r->wanted);
    if (!r->operands || !r->inputs || !r->output_indices || !r->wanted)
        return out_of_memory(r->status);
    kiln_run_options options = {sizeof options, .wanted = r->wanted};
    return for_each(r, inputs, read_input) && for_each(r, outputs, want_output) &&
           check(kiln_context_run(r->lease->context, &options, r->inputs, (size_t)inputs.count),
                 r->status) &&
           for_each(r, outputs, write_output);
}

static void run_segment(void *argument, tf_call *call) {
    run r = {argument, call, kiln_tf.NewStatus()};
    if (!carry_out(&r)) kiln_tf.OpKernelContext_Failure(call, r.status);
    if (r.lease) kiln_shared_engine_give_back(r.kernel->shared, r.lease);
    for (int i = 0; r.operands && i < r.kernel->inputs.count; i++) {
        if (r.operands[i].handle) kiln_tf.DeleteTensor(r.operands[i].handle);
        free(r.operands[i].shape);
    }
    free(r.operands);
    free(r.inputs);
    free(r.output_indices);
    free(r.wanted);
    kiln_tf.DeleteStatus(r.status);
}

/* ---- Registering. ---- */

typedef struct definition {
    const char *name, *input, *output, *attrs[6];
    tf_create_fn *create;
    tf_compute_fn *compute;
} definition;

static const definition definitions[] = {
    {"KilnOpenEngine",
     "engine: T",
     NULL,
     {"engine_id: string", "T: {string, uint8}"},
     create_opener,
     open_engine},
    {"KilnEngineOp",
     "inputs: InT",
     "outputs: OutT",
     {"engine_id: string", "InT: list(type) >= 0", "OutT: list(type) >= 1",
      "input_names: list(string)", "output_names: list(string)"},
     create_runner,
     run_segment}};

/* The kernels are CPU ones, wherever the engine runs: tensors come and go in host memory. */
static void register_op(const definition *d, tf_status *status) {
    tf_op_builder *op = kiln_tf.NewOpDefinitionBuilder(d->name);
    kiln_tf.OpDefinitionBuilderAddInput(op, d->input);
    if (d->output) kiln_tf.OpDefinitionBuilderAddOutput(op, d->output);
    for (const char *const *attr = d->attrs; *attr; attr++)
        kiln_tf.OpDefinitionBuilderAddAttr(op, *attr);
    /* Neither may be folded or merged: one has an effect, and the other may draw random numbers. */
    kiln_tf.OpDefinitionBuilderSetIsStateful(op, true);
    kiln_tf.OpDefinitionBuilderSetShapeInferenceFunction(
        op, kiln_tf.ShapeInferenceContextSetUnknownShape);
    kiln_tf.RegisterOpDefinition(op, status);
    if (!is_ok(status)) return;
    kiln_tf.RegisterKernelBuilder(
        d->name, kiln_tf.NewKernelBuilder(d->name, "CPU", d->create, d->compute, destroy), status);
}

/* A failure here shows as an op that is not registered. */
__attribute__((constructor)) static void register_ops(void) {
    if (!kiln_tf_find_api()) return;
    tf_status *status = kiln_tf.NewStatus();
    for (size_t i = 0; i < sizeof definitions / sizeof *definitions; i++)
        register_op(&definitions[i], status);
    kiln_tf.DeleteStatus(status);
}
