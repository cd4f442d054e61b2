#include "cuda/device.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/cache.h"

enum { OLDEST_ARCHITECTURE = 50 };

static const char *const family_names[] = {[KILN_CUDA_GENERIC] = "generic",
                                           [KILN_CUDA_SIMT] = "simt",
                                           [KILN_CUDA_MMA] = "mma",
                                           [KILN_CUDA_WGMMA] = "wgmma"};

static kiln_error *find_gpu(int ordinal, int *out_handle) {
    KILN_TRY(kiln_cuda_load_driver());
    int count = 0;
    KILN_TRY(KILN_CU(cuDeviceGetCount, &count));
    if (ordinal < 0 || ordinal >= count) {
        return kiln_errorf(KILN_DEVICE_ERROR,
                           "there is no cuda:%d: the driver sees %d GPU%s, numbered from 0; check "
                           "nvidia-smi and CUDA_VISIBLE_DEVICES",
                           ordinal, count, count == 1 ? "" : "s");
    }
    return KILN_CU(cuDeviceGet, out_handle, ordinal);
}

static kiln_cuda_family best_family(int architecture, bool has_hopper_calls) {
    if (architecture == 90 && has_hopper_calls) return KILN_CUDA_WGMMA;
    return architecture >= 75 ? KILN_CUDA_MMA : KILN_CUDA_SIMT;
}

static kiln_error *read_target(int handle, kiln_cuda_target *out) {
    int major = 0, minor = 0, raised_shared = 0;
    const struct {
        int id, *value;
    } attributes[] = {{KILN_CU_DEVICE_MAJOR, &major},
                      {KILN_CU_DEVICE_MINOR, &minor},
                      {KILN_CU_DEVICE_MULTIPROCESSORS, &out->multiprocessors},
                      {KILN_CU_DEVICE_SHARED_PER_BLOCK, &out->shared_per_block},
                      {KILN_CU_DEVICE_RAISED_SHARED_PER_BLOCK, &raised_shared},
                      {KILN_CU_DEVICE_SHARED_PER_MULTIPROCESSOR, &out->shared_per_multiprocessor},
                      {KILN_CU_DEVICE_L2_BYTES, &out->l2_bytes}};
    for (size_t i = 0; i < KILN_COUNT_OF(attributes); i++) {
        KILN_TRY(KILN_CU(cuDeviceGetAttribute, attributes[i].value, attributes[i].id, handle));
    }
    if (raised_shared > out->shared_per_block) out->shared_per_block = raised_shared;
    out->architecture = major * 10 + minor;
    out->family = best_family(out->architecture, kiln_cu.has_hopper_calls);
    if (out->architecture >= OLDEST_ARCHITECTURE) return NULL;
    return kiln_errorf(KILN_DEVICE_ERROR,
                       "this GPU is sm_%d, and Kiln needs sm_%d or later; use the device cpu",
                       out->architecture, OLDEST_ARCHITECTURE);
}

kiln_error *kiln_cuda_probe(int ordinal, bool is_building) {
    int handle = 0;
    kiln_cuda_target target = {0};
    KILN_TRY(find_gpu(ordinal, &handle));
    KILN_TRY(read_target(handle, &target));
    kiln_nvrtc nvrtc;
    return is_building ? kiln_nvrtc_open(target.architecture, kiln_cu.version, &nvrtc) : NULL;
}

static kiln_error *limit_family(const char *name, kiln_cuda_target *target) {
    for (size_t family = 0; family < KILN_COUNT_OF(family_names); family++) {
        if (strcmp(name, family_names[family]) != 0) continue;
        if (family > target->family) {
            return kiln_errorf(KILN_INVALID_ARGUMENT,
                               "this GPU (sm_%d) cannot run the %s kernels; its best family is %s",
                               target->architecture, name, family_names[target->family]);
        }
        target->family = (kiln_cuda_family)family;
        return NULL;
    }
    return kiln_errorf(KILN_INVALID_ARGUMENT,
                       "'%s' is no GPU kernel family; use wgmma, mma, simt or generic", name);
}

static kiln_error *adopt_current_context(kiln_device *device) {
    void *current = NULL;
    int owner = -1;
    KILN_TRY(KILN_CU(cuCtxGetCurrent, &current));
    if (current) KILN_TRY(KILN_CU(cuCtxGetDevice, &owner));
    if (owner == device->handle) device->context = current;
    return NULL;
}

static kiln_error *find_present_gpu(kiln_device *device) {
    kiln_cuda_target *target = &device->target;
    KILN_TRY(find_gpu(device->setup.ordinal, &device->handle));
    KILN_TRY(read_target(device->handle, target));
    target->effort = device->setup.effort;
    device->library.driver_version = kiln_cu.version;
    char model[128] = "";
    KILN_TRY(KILN_CU(cuDeviceGetName, model, sizeof model - 1, device->handle));
    kiln_label_printf(&device->name, "%s (sm_%d)", model, target->architecture);
    return adopt_current_context(device);
}

static kiln_error *assume_absent_gpu(kiln_device *device) {
    kiln_cuda_target *target = &device->target;
    KILN_TRY(kiln_cuda_typical_target(device->setup.ordinal, target));
    target->family = best_family(target->architecture, true);
    kiln_label_printf(&device->name, "any sm_%d", target->architecture);
    if (!device->setup.effort) return NULL;
    kiln_logf(&device->setup.log, KILN_LOG_NOTICE,
              "without the GPU nothing can be timed, so this build is as with --effort 0");
    return NULL;
}

static kiln_error *start_device(kiln_device *device) {
    const kiln_device_setup *setup = &device->setup;
    if (setup->kernels) KILN_TRY(limit_family(setup->kernels, &device->target));
    device->library.architecture = device->target.architecture;
    KILN_TRY(kiln_cuda_tactics_start(&device->tactics, &device->arena, setup->graph));
    if (!setup->is_building) return kiln_cuda_load_cache(device);
    device->may_compile = true;
    return kiln_cuda_library_find_compiler(&device->library);
}

static kiln_error *open_device(const kiln_device_setup *setup,
                               kiln_error *(*identify)(kiln_device *), kiln_device **out_device) {
    *out_device = NULL;
    kiln_device *device = calloc(1, sizeof *device);
    if (!device) return kiln_out_of_memory();
    device->setup = *setup;
    device->provider = &kiln_cuda_matrix_provider;
    device->library = (kiln_cuda_library){.arena = &device->arena, .log = &device->setup.log};
    pthread_mutex_init(&device->lock, NULL);
    kiln_error *error = identify(device);
    if (!error) error = start_device(device);
    if (error) {
        kiln_cuda_close(device);
        return error;
    }
    *out_device = device;
    return NULL;
}

kiln_error *kiln_cuda_open(const kiln_device_setup *setup, kiln_device **out_device) {
    return open_device(setup, find_present_gpu, out_device);
}

kiln_error *kiln_cuda_open_absent(const kiln_device_setup *setup, kiln_device **out_device) {
    return open_device(setup, assume_absent_gpu, out_device);
}

const char *kiln_cuda_target_name(const kiln_device *device) {
    return device->name.text;
}

void kiln_cuda_close(kiln_device *device) {
    if (device->upload_stream && !kiln_cu.cuCtxPushCurrent(device->context)) {
        kiln_cuda_library_unload(&device->library);
        kiln_cuda_free_weights(device);
        kiln_cu.cuStreamDestroy(device->upload_stream);
        kiln_cuda_pop_context();
    }
    pthread_mutex_destroy(&device->lock);
    kiln_arena_free(&device->arena);
    free(device);
}

kiln_error *kiln_cuda_push_context(kiln_device *device) {
    if (!device->context) {
        /* It is never released, as with NVIDIA's runtime: the next engine would have to wait some
         * hundred milliseconds for a new one. */
        KILN_TRY(KILN_CU(cuDevicePrimaryCtxRetain, &device->context, device->handle));
    }
    KILN_TRY(KILN_CU(cuCtxPushCurrent, device->context));
    if (device->upload_stream) return NULL;
    kiln_error *error =
        KILN_CU(cuStreamCreate, &device->upload_stream, KILN_CU_STREAM_NON_BLOCKING);
    if (error) kiln_cuda_pop_context();
    return error;
}

void kiln_cuda_pop_context(void) {
    void *popped;
    kiln_cu.cuCtxPopCurrent(&popped);
}
