#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

kiln_cuda_driver kiln_cu;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static char load_failure[512];

typedef struct driver_symbol {
    const char *name;
    size_t offset;
} driver_symbol;

#define SYMBOL(name, suffix, parameters) {#name #suffix, offsetof(kiln_cuda_driver, name)},
static const driver_symbol required_symbols[] = {KILN_CU_REQUIRED(SYMBOL)};
static const driver_symbol graph_symbols[] = {KILN_CU_GRAPHS(SYMBOL)};
static const driver_symbol hopper_symbols[] = {KILN_CU_HOPPER(SYMBOL)};

/* Returns the name of the first symbol that is missing, or NULL. */
static const char *bind_symbols(void *library, const driver_symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) return symbols[i].name;
        memcpy((char *)&kiln_cu + symbols[i].offset, &address, sizeof address);
    }
    return NULL;
}

static kiln_error *open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return kiln_errorf(KILN_DEVICE_ERROR,
                           "no NVIDIA driver was found (%s); install one, start a container with "
                           "--gpus all, or use the device cpu",
                           dlerror());
    }
    const char *missing = bind_symbols(library, required_symbols, KILN_COUNT_OF(required_symbols));
    if (missing) {
        return kiln_errorf(KILN_DEVICE_ERROR,
                           "the NVIDIA driver lacks %s; install one for CUDA 10.2 or later",
                           missing);
    }
    kiln_cu.has_graphs = !bind_symbols(library, graph_symbols, KILN_COUNT_OF(graph_symbols));
    kiln_cu.has_hopper_calls =
        !bind_symbols(library, hopper_symbols, KILN_COUNT_OF(hopper_symbols));

    int result = kiln_cu.cuInit(0);
    if (result == KILN_CU_NO_DEVICE) {
        return kiln_errorf(KILN_DEVICE_ERROR, "the NVIDIA driver sees no GPU; check nvidia-smi and "
                                              "CUDA_VISIBLE_DEVICES, or use the device cpu");
    }
    KILN_TRY_NOTE(kiln_cuda_check(result, "cuInit"),
                  "the NVIDIA driver does not start (check nvidia-smi, restart after a driver "
                  "update, or use the device cpu)");
    return KILN_CU(cuDriverGetVersion, &kiln_cu.version);
}

static void load(void) {
    kiln_error *error = open_driver();
    strncpy(load_failure, kiln_error_message(error), sizeof load_failure - 1);
    kiln_error_free(error);
}

kiln_error *kiln_cuda_load_driver(void) {
    pthread_once(&load_once, load);
    return load_failure[0] ? kiln_errorf(KILN_DEVICE_ERROR, "%s", load_failure) : NULL;
}

kiln_error *kiln_cuda_check(int result, const char *call) {
    if (!result) return NULL;
    if (result == KILN_CU_OUT_OF_MEMORY) {
        return kiln_errorf(KILN_OUT_OF_MEMORY,
                           "the GPU is out of memory (%s); use a smaller batch, or free what other "
                           "programs hold (see nvidia-smi)",
                           call);
    }
    if (result == KILN_CU_UNSUPPORTED_PTX_VERSION) {
        return kiln_errorf(KILN_DEVICE_ERROR,
                           "the NVIDIA driver (CUDA %d.%d) is older than the NVRTC that compiled "
                           "these kernels; update it, or build the engine on this machine",
                           kiln_cu.version / 1000, kiln_cu.version % 1000 / 10);
    }
    const char *name = NULL, *text = NULL;
    kiln_cu.cuGetErrorName(result, &name);
    kiln_cu.cuGetErrorString(result, &text);
    return kiln_errorf(KILN_DEVICE_ERROR, "%s failed with %s (%d): %s", call,
                       name ? name : "an unknown error", result, text ? text : "no description");
}
