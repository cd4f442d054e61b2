/* The CPU back end's entry points. */
#include "cpu/cpu.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/allowance.h"
#include "base/clock.h"
#include "base/cpu_features.h"
#include "base/nvtx.h"
#include "cpu/chain.h"
#include "cpu/packing.h"
#include "cpu/select.h"

const kiln_cpu_family kiln_cpu_families[] = {
#if defined(__x86_64__)
    {"avx512_bf16", KILN_ISA_AVX512_VNNI | KILN_ISA_AVX512_BF16, &kiln_f32_kernels_avx512,
     &kiln_i8_multiplier_avx512_vnni, &kiln_bf16_multiplier_avx512},
    {"avx512_vnni", KILN_ISA_AVX512_VNNI, &kiln_f32_kernels_avx512,
     &kiln_i8_multiplier_avx512_vnni},
    {"avx512", KILN_ISA_AVX512, &kiln_f32_kernels_avx512, &kiln_i8_multiplier_avx512},
    {"avx2", KILN_ISA_AVX2, &kiln_f32_kernels_avx2, &kiln_i8_multiplier_avx2},
#elif defined(__aarch64__)
    {"neon_dot", KILN_ISA_NEON_DOT, &kiln_f32_kernels_neon, &kiln_i8_multiplier_neon_dot},
    {"neon", KILN_ISA_NEON, &kiln_f32_kernels_neon, &kiln_i8_multiplier_neon},
#endif
    {"scalar", 0, &kiln_f32_kernels_scalar, &kiln_i8_multiplier_scalar},
    {"reference", 0, NULL},
    {NULL}};

struct kiln_device {
    const kiln_cpu_family *family;
    kiln_log log;
    kiln_allocator allocator;
    int threads;
    uint64_t workspace;
    bool allows_bf16;
    atomic_bool has_reported_workspace;
};

struct kiln_session {
    kiln_device *device;
    kiln_cpu_machine machine;
};

static kiln_error *find_family(const char *name, const kiln_cpu_family **out_family) {
    const char *usable[KILN_COUNT_OF(kiln_cpu_families)];
    size_t count = 0;
    for (const kiln_cpu_family *family = kiln_cpu_families; family->name; family++) {
        if (family->needs & ~kiln_cpu_features()) continue;
        *out_family = family;
        if (!name || strcmp(name, family->name) == 0) return NULL;
        usable[count++] = family->name;
    }
    return kiln_error_note(kiln_unknown_name("kernel family", name, usable, count),
                           "on this processor");
}

static kiln_error *open_device(const kiln_device_setup *setup, kiln_device **out_device) {
    const kiln_cpu_family *family = NULL;
    KILN_TRY(find_family(setup->kernels, &family));
    assert(family);
    if (setup->threads < 0 || setup->threads > KILN_MAX_THREADS) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "cannot run on %d threads; give 1 to %d, or 0 for all", setup->threads,
                           KILN_MAX_THREADS);
    }
    kiln_device *device = *out_device = calloc(1, sizeof *device);
    if (!device) return kiln_out_of_memory();
    device->family = family;
    device->log = setup->log;
    device->allocator = setup->allocator;
    device->allows_bf16 = setup->allows_bf16;
    device->threads =
        setup->threads ? setup->threads : (int)kiln_min(kiln_available_threads(), KILN_MAX_THREADS);
    if (!family->kernels) device->threads = 1;
    device->workspace = setup->workspace ? setup->workspace : UINT64_MAX;
    return NULL;
}

static void close_device(kiln_device *device) {
    free(device);
}

static const char *target_name(const kiln_device *device) {
    return device->family->name;
}

static void destroy_session(kiln_session *session) {
    if (!session) return;
    kiln_team_destroy(session->machine.team);
    kiln_allocator_give_back(&session->device->allocator, KILN_MEMORY_HOST,
                             session->machine.private_memory);
    free(session);
}

static kiln_error *create_session(kiln_device *device, kiln_session **out_session) {
    kiln_team *team;
    KILN_TRY(kiln_team_create(device->threads, &team));
    kiln_session *session = *out_session = malloc(sizeof *session);
    if (!session) {
        kiln_team_destroy(team);
        return kiln_out_of_memory();
    }
    const kiln_cpu_family *family = device->family;
    *session =
        (kiln_session){device,
                       {family->kernels, family->bytes, device->allows_bf16 ? family->bf16 : NULL,
                        team, device->threads, device->workspace}};
    return NULL;
}

static kiln_error *grow_private_memory(kiln_session *session, size_t total) {
    kiln_cpu_machine *machine = &session->machine;
    if (total <= machine->private_size * (size_t)machine->threads) return NULL;
    void *memory = NULL;
    KILN_TRY(kiln_allocator_take(&session->device->allocator, KILN_MEMORY_HOST, total, &memory));
    kiln_allocator_give_back(&session->device->allocator, KILN_MEMORY_HOST,
                             machine->private_memory);
    machine->private_memory = memory;
    machine->private_size = total / (size_t)machine->threads;
    return NULL;
}

static void check_workspace(kiln_device *device, const kiln_cpu_job *job) {
    uint64_t needed = kiln_cpu_scratch_size(job);
    if (needed <= device->workspace || atomic_exchange(&device->has_reported_workspace, true))
        return;
    kiln_logf(&device->log, KILN_LOG_NOTICE,
              "the workspace of %s is exceeded: the leanest kernel for node '%s' (%s) needs %s",
              kiln_size_label(device->workspace).text, job->step->node->name,
              job->step->node->op->name, kiln_size_label(needed).text);
}

static kiln_error *select_kernels(kiln_session *session, kiln_plan *plan) {
    KILN_TRY(kiln_cpu_select(&session->machine, plan));
    size_t private_size = 0;
    for (size_t s = 0; s < plan->steps.count; s++) {
        const kiln_cpu_job *job = plan->steps.at[s]->kernel;
        if (private_size < job->private_size) private_size = job->private_size;
        check_workspace(session->device, job);
    }
    if (private_size > SIZE_MAX / 2 / KILN_MAX_THREADS)
        private_size = SIZE_MAX / 2 / KILN_MAX_THREADS;
    plan->session_scratch = private_size * (size_t)session->machine.threads;
    return NULL;
}

static kiln_error *enter(kiln_session *session, kiln_stream_use use, void *stream) {
    (void)use, (void)stream;
    kiln_team_start(session->machine.team);
    return NULL;
}

static kiln_error *run_job(kiln_cpu_job *job, const kiln_bindings *bindings, int64_t sample) {
    kiln_cpu_bind(job, bindings, sample);
    if (!job->chain) return job->op->run(job);
    kiln_cpu_run_chain(job->chain);
    return NULL;
}

static kiln_error *time_step(kiln_step *step, const kiln_bindings *bindings, int64_t sample) {
    kiln_nvtx_begin(step->node->name);
    double start = kiln_seconds();
    kiln_error *error = run_job(step->kernel, bindings, sample);
    step->seconds = (sample ? step->seconds : 0) + (kiln_seconds() - start);
    kiln_nvtx_end();
    return error;
}

static kiln_error *execute(kiln_session *session, kiln_plan *plan, const kiln_bindings *bindings) {
    KILN_TRY(grow_private_memory(session, plan->session_scratch));
    int64_t sample = 0;
    for (size_t s = 0; s < plan->steps.count;) {
        kiln_step *step = plan->steps.at[s++];
        if (step->merged_into) continue;
        KILN_TRY_NOTE(bindings->is_timed ? time_step(step, bindings, sample)
                                         : run_job(step->kernel, bindings, sample),
                      "node '%s' (%s)", step->node->name, step->node->op->name);
        if (step != step->loop_last) continue;
        sample = (sample + 1) % ((const kiln_cpu_job *)step->kernel)->samples;
        if (sample) s = (size_t)step->loop_first->index;
    }
    return NULL;
}

const kiln_backend kiln_cpu_backend = {
    .name = "cpu",
    .packing = kiln_cpu_wanted_packing,
    .open = open_device,
    .close = close_device,
    .target_name = target_name,
    .create_session = create_session,
    .destroy_session = destroy_session,
    .enter = enter,
    .select = select_kernels,
    .execute = execute,
};
