#include "cuda/compiler.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "base/map.h"
#include "cuda/disk.h"
#include "cuda/embedded.h"

enum { MAX_THREADS = 32, THREAD_STACK_SIZE = 16 << 20 };

typedef struct job_queue {
    const kiln_nvrtc *nvrtc;
    int architecture;
    kiln_cuda_job *jobs;
    size_t count;
    atomic_size_t next;
} job_queue;

typedef struct compile_options {
    kiln_label target;
    bool makes_cubin;
    const char *at[8];
    int count;
} compile_options;

static void choose_options(const kiln_nvrtc *nvrtc, int architecture, bool is_portable,
                           compile_options *out) {
    int known = nvrtc->architectures[0];
    for (int i = 0; i < nvrtc->architecture_count && !is_portable; i++) {
        if (nvrtc->architectures[i] <= architecture) known = nvrtc->architectures[i];
    }
    *out = (compile_options){.makes_cubin =
                                 !is_portable && known == architecture && nvrtc->nvrtcGetCUBIN};
    bool has_wgmma = out->makes_cubin && architecture == 90 && nvrtc->version >= 12000;
    kiln_label_printf(&out->target, "--gpu-architecture=%s_%d%s",
                      out->makes_cubin ? "sm" : "compute", known, has_wgmma ? "a" : "");
    out->at[out->count++] = out->target.text;
    out->at[out->count++] = nvrtc->version >= 11000 ? "--std=c++17" : "--std=c++14";
    out->at[out->count++] = "--device-as-default-execution-space";
    if (nvrtc->version >= 12040) out->at[out->count++] = "--minimal";
    /* NVRTC's own cache starts the driver, and hides the warning below. */
    if (nvrtc->version >= 12090) out->at[out->count++] = "--no-cache";
    if (out->makes_cubin) out->at[out->count++] = "--ptxas-options=--warn-on-spills";
}

static void read_result(void *program, int (*get_size)(void *, size_t *),
                        int (*get)(void *, char *), kiln_text *out) {
    size_t size = 0;
    char *bytes = get_size(program, &size) ? NULL : malloc(size + 1);
    if (bytes && !get(program, bytes)) {
        kiln_text_append(out, bytes, size);
    } else {
        out->failed = true;
    }
    free(bytes);
}

static kiln_error *run_nvrtc(const kiln_nvrtc *nvrtc, const compile_options *options,
                             const char *source, kiln_cuda_job *job) {
    void *program = NULL;
    int result = nvrtc->nvrtcCreateProgram(&program, source, "kernel.cu", kiln_cuda_file_count,
                                           kiln_cuda_file_texts, kiln_cuda_file_names);
    if (result) {
        return kiln_errorf(KILN_DEVICE_ERROR, "NVRTC failed: %s",
                           nvrtc->nvrtcGetErrorString(result));
    }
    result = nvrtc->nvrtcCompileProgram(program, options->count, options->at);
    kiln_text log = {0};
    read_result(program, nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog, &log);
    job->spills = strstr(kiln_text_string(&log), "spill") != NULL;
    kiln_error *error = NULL;
    if (result) {
        error = kiln_errorf(KILN_DEVICE_ERROR, "NVRTC %d.%d failed with %s: %.2000s",
                            nvrtc->version / 1000, nvrtc->version % 1000 / 10,
                            nvrtc->nvrtcGetErrorString(result), kiln_text_string(&log));
    } else if (options->makes_cubin) {
        read_result(program, nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN, &job->code);
    } else {
        read_result(program, nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX, &job->code);
    }
    kiln_text_free(&log);
    nvrtc->nvrtcDestroyProgram(&program);
    return job->code.failed ? kiln_out_of_memory() : error;
}

static uint64_t disk_key(const kiln_nvrtc *nvrtc, const compile_options *options,
                         const char *source) {
    uint64_t key = kiln_hash(source, strlen(source), (uint64_t)nvrtc->version);
    for (int i = 0; i < options->count; i++) {
        key = kiln_hash(options->at[i], strlen(options->at[i]), key);
    }
    return kiln_hash(kiln_cuda_files_digest, strlen(kiln_cuda_files_digest), key);
}

static void compile_job(const kiln_nvrtc *nvrtc, const compile_options *options, uint64_t key,
                        kiln_cuda_job *job) {
    kiln_text source = {0};
    kiln_text_puts(&source, "#include \"kernels/prelude.cuh\"\n");
    kiln_text_puts(&source, job->source);
    job->error = source.failed ? kiln_out_of_memory() : run_nvrtc(nvrtc, options, source.data, job);
    kiln_text_free(&source);
    if (!job->error) kiln_cuda_disk_write("kernel", key, &job->code);
}

/* Builds that run side by side compile each kernel once between them. */
static void run_job(const job_queue *queue, kiln_cuda_job *job) {
    compile_options options;
    choose_options(queue->nvrtc, queue->architecture, job->is_portable, &options);
    uint64_t key = disk_key(queue->nvrtc, &options, job->source);
    if (kiln_cuda_disk_read("kernel", key, &job->code)) return;
    int lock = kiln_cuda_disk_lock(key);
    if (!kiln_cuda_disk_read("kernel", key, &job->code)) {
        compile_job(queue->nvrtc, &options, key, job);
    }
    kiln_cuda_disk_unlock(lock);
}

static void drain(job_queue *queue, const kiln_log *log) {
    for (size_t i; (i = atomic_fetch_add(&queue->next, 1)) < queue->count;) {
        if (log) {
            kiln_logf(log, KILN_LOG_PROGRESS, "compiling GPU kernels (%zu of %zu)", i + 1,
                      queue->count);
        }
        run_job(queue, &queue->jobs[i]);
    }
}

static void *helper_main(void *queue) {
    drain(queue, NULL);
    return NULL;
}

void kiln_cuda_compile(const kiln_nvrtc *nvrtc, int architecture, kiln_cuda_job *jobs, size_t count,
                       const kiln_log *log) {
    job_queue queue = {nvrtc, architecture, jobs, count, 0};
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    int wanted = (int)kiln_min(kiln_min(cores, MAX_THREADS), (int64_t)count) - 1;

    pthread_t helpers[MAX_THREADS];
    int started = 0;
    pthread_attr_t attributes;
    if (!pthread_attr_init(&attributes)) {
        pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
        while (started < wanted &&
               !pthread_create(&helpers[started], &attributes, helper_main, &queue)) {
            started++;
        }
        pthread_attr_destroy(&attributes);
    }
    drain(&queue, log);
    for (int i = 0; i < started; i++) pthread_join(helpers[i], NULL);
}
