#include "base/nvtx.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static int (*push)(const char *name), (*pop)(void);

static void find_library(void) {
    if (!getenv("NVTX_INJECTION64_PATH")) return; /* A profiler sets it. */
    void *library = dlopen("libnvtx3interop.so.1", RTLD_NOW);
    if (!library) library = dlopen("libnvToolsExt.so.1", RTLD_NOW); /* Its name up to CUDA 12.8. */
    if (!library) return;
    *(void **)&pop = dlsym(library, "nvtxRangePop");
    if (pop) *(void **)&push = dlsym(library, "nvtxRangePushA");
}

void kiln_nvtx_begin(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_library);
    if (push) push(name);
}

void kiln_nvtx_end(void) {
    if (push) pop();
}
