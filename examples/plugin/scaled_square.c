/* A plugin: the operator ScaledSquare, y = scale * x * x, for float32 tensors of any shape.
 *
 *   cc -shared -fPIC -Iinclude examples/plugin/scaled_square.c -o scaled_square.so -ldl -pthread
 *   kiln build model.onnx -o model.engine --plugin ./scaled_square.so
 *
 * Its GPU kernel is PTX for the driver of CUDA 12 or later, so that it builds without a toolkit.
 * With nvcc, `launch_cuda` is just kernel<<<blocks, threads, 0, (cudaStream_t)call->stream>>>(). */
#include <dlfcn.h>
#include <kiln/plugin.h>
#include <pthread.h>
#include <string.h>

static float scale_of(const kiln_plugin_call *call) {
    for (size_t i = 0; i < call->attribute_count; i++) {
        const kiln_attribute *a = &call->attributes[i];
        if (a->kind == KILN_ATTRIBUTE_FLOAT && !strcmp(a->name, "scale")) {
            return *(const float *)a->values;
        }
    }
    return 1;
}

static int64_t count_of(const kiln_tensor *x) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++) count *= x->shape[axis];
    return count;
}

static const char *infer(const kiln_plugin_call *call, kiln_plugin_type *out_types) {
    const kiln_tensor *x = call->inputs;
    if (call->input_count != 1 || x->dtype != KILN_F32) return "it takes one float32 tensor";
    *out_types = (kiln_plugin_type){.dtype = KILN_F32, .rank = x->rank};
    for (int axis = 0; axis < x->rank; axis++) out_types->shape[axis] = x->shape[axis];
    return NULL;
}

static const char *run_cpu(const kiln_plugin_call *call) {
    const float *x = call->inputs->data;
    float *y = call->outputs->data, scale = scale_of(call);
    for (int64_t i = 0, count = count_of(call->inputs); i < count; i++) y[i] = scale * x[i] * x[i];
    return NULL;
}

static const char ptx[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry run(.param .u64 from, .param .u64 to, .param .u64 count, .param .f32 scale) "
    "{\n"
    "  .reg .u32 block, thread; .reg .u64 i, n, at; .reg .f32 x, y; .reg .pred is_past;\n"
    "  mov.u32 block, %ctaid.x; mov.u32 thread, %tid.x; cvt.u64.u32 i, thread;\n"
    "  mad.wide.u32 i, block, 256, i; ld.param.u64 n, [count];\n"
    "  setp.ge.u64 is_past, i, n; @is_past ret;\n"
    "  ld.param.u64 at, [from]; mad.lo.u64 at, i, 4, at; ld.f32 x, [at];\n"
    "  ld.param.f32 y, [scale]; mul.f32 y, y, x; mul.f32 y, y, x;\n"
    "  ld.param.u64 at, [to]; mad.lo.u64 at, i, 4, at; st.f32 [at], y; ret;\n"
    "}\n";
enum { THREADS = 256 };

static void *kernel;
static int (*launch_kernel)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                            unsigned, void *, void **, void **);

static void load_kernel(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *library = NULL;
    if (!driver) return;
    int (*load)(void **, const void *, void *, void *, unsigned, void *, void *, unsigned) =
        dlsym(driver, "cuLibraryLoadData");
    int (*find)(void **, void *, const char *) = dlsym(driver, "cuLibraryGetKernel");
    launch_kernel = dlsym(driver, "cuLaunchKernel");
    if (load && find && !load(&library, ptx, NULL, NULL, 0, NULL, NULL, 0))
        find(&kernel, library, "run");
}

static const char *launch_cuda(const kiln_plugin_call *call) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_kernel);
    if (!kernel) return "its kernel needs the driver of CUDA 12 or later";
    void *from = call->inputs->data, *to = call->outputs->data;
    int64_t count = count_of(call->inputs);
    float scale = scale_of(call);
    void *arguments[] = {&from, &to, &count, &scale};
    unsigned blocks = (unsigned)(count / THREADS + 1);
    int status =
        launch_kernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, call->stream, arguments, NULL);
    return status ? "its kernel did not launch" : NULL;
}

KILN_API kiln_plugin_entry_fn kiln_plugin_entry;

const kiln_plugin *kiln_plugin_entry(size_t index) {
    static const kiln_plugin plugin = {.interface_version = KILN_PLUGIN_INTERFACE,
                                       .name = "ScaledSquare",
                                       .version = 1,
                                       .output_count = 1,
                                       .infer = infer,
                                       .run_cpu = run_cpu,
                                       .launch_cuda = launch_cuda};
    return index == 0 ? &plugin : NULL;
}
