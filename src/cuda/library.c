#include "cuda/library.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "ir/infer.h"

enum { PORTABLE_CLUSTER_SIZE = 8 };

kiln_error *kiln_cuda_library_find_compiler(kiln_cuda_library *library) {
    if (library->nvrtc.version) return NULL;
    kiln_nvrtc nvrtc = {0};
    KILN_TRY(kiln_nvrtc_open(library->architecture, library->driver_version, &nvrtc));
    library->nvrtc = nvrtc;
    return NULL;
}

static kiln_cuda_kernel *find(const kiln_cuda_library *library, uint64_t hash) {
    return kiln_map_get(&library->by_hash, &hash, sizeof hash);
}

kiln_cuda_kernel *kiln_cuda_library_entry(kiln_cuda_library *library, uint64_t hash) {
    void **place = kiln_map_entry(library->arena, &library->by_hash, &hash, sizeof hash);
    if (!place) return NULL;
    if (*place) return *place;
    kiln_cuda_kernel *kernel = KILN_NEW(library->arena, kiln_cuda_kernel, 1);
    if (!kernel || !KILN_PUSH(library->arena, &library->kernels, kernel)) return NULL;
    kernel->hash = hash;
    *place = kernel;
    return kernel;
}

bool kiln_cuda_library_holds(const kiln_cuda_library *library, const kiln_cuda_recipe *recipe) {
    for (size_t i = 0; i < recipe->launches.count; i++) {
        const kiln_cuda_kernel *kernel = find(library, recipe->launches.at[i].source_hash);
        if (!kernel) return false;
        if (!kernel->code[KILN_CUDA_NATIVE].size && !kernel->code[KILN_CUDA_PORTABLE].size) {
            return false;
        }
    }
    return true;
}

bool kiln_cuda_library_rejects(const kiln_cuda_library *library, const kiln_cuda_recipe *recipe) {
    for (size_t i = 0; i < recipe->launches.count; i++) {
        const kiln_cuda_kernel *kernel = find(library, recipe->launches.at[i].source_hash);
        if (kernel && kernel->is_broken) return true;
    }
    return false;
}

kiln_error *kiln_cuda_library_keep(kiln_cuda_library *library, const kiln_cuda_recipe *recipe) {
    for (size_t i = 0; i < recipe->launches.count; i++) {
        kiln_cuda_kernel *kernel =
            kiln_cuda_library_entry(library, recipe->launches.at[i].source_hash);
        if (!kernel) return kiln_out_of_memory();
        kernel->is_kept = true;
    }
    return NULL;
}

kiln_error *kiln_cuda_library_request(kiln_cuda_library *library, const kiln_cuda_recipe *recipe,
                                      const kiln_node *node, kiln_cuda_form form,
                                      bool is_required) {
    for (size_t i = 0; i < recipe->launches.count; i++) {
        const kiln_cuda_launch *launch = &recipe->launches.at[i];
        kiln_cuda_kernel *kernel = kiln_cuda_library_entry(library, launch->source_hash);
        if (!kernel) return kiln_out_of_memory();
        if (kernel->code[form].size || kernel->is_requested[form]) continue;
        const char *source =
            kiln_arena_string(library->arena, launch->source, strlen(launch->source));
        if (!source) return kiln_out_of_memory();
        KILN_TRY_PUSH(library->arena, &library->requests,
                      (kiln_cuda_request){kernel, form, source, node, is_required});
        kernel->is_requested[form] = true;
    }
    return NULL;
}

static kiln_error *take_result(kiln_cuda_library *library, const kiln_cuda_request *request,
                               kiln_cuda_job *job) {
    if (job->error) {
        kiln_error *error = kiln_error_at_node(job->error, request->node);
        job->error = NULL;
        if (request->is_required || kiln_error_status(error) == KILN_OUT_OF_MEMORY) return error;
        kiln_logf(library->log, KILN_LOG_NOTICE, "a GPU kernel is left out: %s",
                  kiln_error_message(error));
        kiln_error_free(error);
        request->kernel->is_broken = true;
        library->failure_count++;
        return NULL;
    }
    if (job->spills) {
        kiln_logf(library->log, KILN_LOG_INFO, "node '%s' (%s): a GPU kernel spills registers",
                  request->node->name, request->node->op->name);
    }
    const uint8_t *code = kiln_arena_copy(library->arena, job->code.data, job->code.size);
    if (!code) return kiln_out_of_memory();
    request->kernel->code[request->form] = (kiln_bytes){code, job->code.size};
    return NULL;
}

static kiln_error *compile_requests(kiln_cuda_library *library) {
    KILN_TRY(kiln_cuda_library_find_compiler(library));
    const kiln_cuda_request *requests = library->requests.at;
    size_t count = library->requests.count;
    kiln_cuda_job *jobs = calloc(count, sizeof *jobs);
    if (!jobs) return kiln_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        jobs[i].source = requests[i].source;
        jobs[i].is_portable = requests[i].form == KILN_CUDA_PORTABLE;
    }
    kiln_cuda_compile(&library->nvrtc, library->architecture, jobs, count, library->log);
    kiln_error *error = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!error) error = take_result(library, &requests[i], &jobs[i]);
        kiln_error_free(jobs[i].error);
        kiln_text_free(&jobs[i].code);
    }
    free(jobs);
    return error;
}

kiln_error *kiln_cuda_library_compile(kiln_cuda_library *library) {
    if (!library->requests.count) return NULL;
    kiln_error *error = compile_requests(library);
    for (size_t i = 0; i < library->requests.count; i++) {
        const kiln_cuda_request *request = &library->requests.at[i];
        request->kernel->is_requested[request->form] = false;
    }
    library->requests.count = 0;
    return error;
}

static kiln_error *load_module(kiln_cuda_kernel *kernel) {
    bool is_native = kernel->code[KILN_CUDA_NATIVE].size > 0;
    kiln_bytes code = kernel->code[is_native ? KILN_CUDA_NATIVE : KILN_CUDA_PORTABLE];
    /* The driver wants a cubin aligned and PTX terminated, which a mapped file does not promise. */
    kiln_text image = {0};
    kiln_text_append(&image, code.data, code.size);
    if (image.failed) return kiln_out_of_memory();
    kernel->is_cubin = strncmp(kiln_text_string(&image), "\177ELF", 4) == 0;
    kiln_error *error = KILN_CU(cuModuleLoadData, &kernel->module, image.data);
    kiln_text_free(&image);
    if (error) kernel->module = NULL;
    return error;
}

kiln_error *kiln_cuda_library_load(kiln_cuda_library *library, const kiln_cuda_launch *launch,
                                   kiln_cuda_function *out) {
    kiln_cuda_kernel *kernel = find(library, launch->source_hash);
    const kiln_cuda_geometry *geometry = &launch->geometry;
    if (!kernel->module) KILN_TRY(load_module(kernel));
    KILN_TRY(KILN_CU(cuModuleGetFunction, &out->handle, kernel->module, launch->entry));
    out->awaits_inputs =
        kernel->is_cubin && library->architecture >= 90 && kiln_cu.has_hopper_calls;
    /* The limit only rises, since other plans may launch the same function. */
    if (geometry->shared_bytes > kernel->shared_limit)
        kernel->shared_limit = geometry->shared_bytes;
    if (geometry->shared_bytes && library->architecture >= 70) {
        KILN_TRY(KILN_CU(cuFuncSetAttribute, out->handle, KILN_CU_FUNCTION_MAX_DYNAMIC_SHARED,
                         (int)kernel->shared_limit));
        KILN_TRY(KILN_CU(cuFuncSetAttribute, out->handle, KILN_CU_FUNCTION_SHARED_PERCENT, 100));
    }
    const uint32_t *cluster = geometry->cluster;
    if (cluster[0] * cluster[1] * cluster[2] <= PORTABLE_CLUSTER_SIZE) return NULL;
    return KILN_CU(cuFuncSetAttribute, out->handle, KILN_CU_FUNCTION_ALLOW_LARGE_CLUSTERS, 1);
}

void kiln_cuda_library_unload(kiln_cuda_library *library) {
    for (size_t i = 0; i < library->kernels.count; i++) {
        kiln_cuda_kernel *kernel = library->kernels.at[i];
        if (kernel->module) kiln_cu.cuModuleUnload(kernel->module);
        kernel->module = NULL;
        kernel->shared_limit = 0;
    }
}
