/* The CUDA back end's entry points. */
#include "cuda/cache.h"
#include "cuda/cuda.h"
#include "cuda/in_place.h"
#include "cuda/run.h"
#include "cuda/select.h"
#include "cuda/tuner.h"

/* Branches can only overlap while they do not reuse each other's memory. That is worth the larger
 * arena when kernels are too small to fill the GPU. */
enum { BRANCH_REUSE_DELAY = 16, SMALL_SLOT_BYTES = 8 << 20 };

static kiln_error *allocate(kiln_session *session, size_t size, void **out_memory) {
    kiln_cuda_address address = 0;
    kiln_error *error = kiln_cuda_allocate(&session->memory, session->stream, size, &address);
    *out_memory = kiln_cuda_pointer_to(address);
    return error;
}

static void release(kiln_session *session, void *memory) {
    kiln_cuda_release(&session->memory, kiln_cuda_address_of(memory));
}

static kiln_error *trim(kiln_session *session) {
    return session->is_in_capture ? NULL : kiln_cuda_free_idle(&session->memory, session->stream);
}

static kiln_error *constant_address(kiln_session *session, const kiln_value *constant,
                                    void **out_address) {
    kiln_cuda_address address = 0;
    pthread_mutex_lock(&session->device->lock);
    kiln_error *error = kiln_cuda_constant_address(session->device, constant->weight, &address);
    pthread_mutex_unlock(&session->device->lock);
    *out_address = kiln_cuda_pointer_to(address);
    return error;
}

static int reuse_delay(const kiln_plan *plan) {
    for (size_t i = 0; i < plan->slots.count; i++) {
        const kiln_slot *slot = plan->slots.at[i];
        if (slot->storage == KILN_STORAGE_ARENA && slot->size > SMALL_SLOT_BYTES) return 0;
    }
    return BRANCH_REUSE_DELAY;
}

static kiln_error *select_locked(kiln_session *session, kiln_plan *plan) {
    kiln_device *device = session->device;
    KILN_TRY(kiln_cuda_embed_slots(device, plan));
    if (plan->is_tuning && device->target.effort) KILN_TRY(kiln_cuda_tune(session, plan));
    return kiln_cuda_select(device, plan);
}

kiln_error *kiln_cuda_select_kernels(kiln_session *session, kiln_plan *plan) {
    size_t external_count = (size_t)plan->external_count;
    kiln_cuda_run *run = KILN_NEW(&plan->memory, kiln_cuda_run, 1);
    if (!run) return kiln_out_of_memory();
    run->externals = KILN_NEW(&plan->memory, kiln_cuda_external, external_count);
    run->bases =
        KILN_NEW(&plan->memory, kiln_cuda_address, KILN_CUDA_BASE_EXTERNAL + external_count);
    if (!run->externals || !run->bases) return kiln_out_of_memory();
    plan->state = run;
    plan->reuse_delay = reuse_delay(plan);

    pthread_mutex_lock(&session->device->lock);
    kiln_error *error = select_locked(session, plan);
    pthread_mutex_unlock(&session->device->lock);
    return error;
}

const kiln_backend kiln_cuda_backend = {
    .name = "cuda",
    .has_device_memory = true,
    .probe = kiln_cuda_probe,
    .open = kiln_cuda_open,
    .close = kiln_cuda_close,
    .save_cache = kiln_cuda_save_cache,
    .target_name = kiln_cuda_target_name,
    .runs_on_host = kiln_cuda_runs_on_host,
    .create_session = kiln_cuda_create_session,
    .destroy_session = kiln_cuda_destroy_session,
    .check_memory = kiln_cuda_check_memory,
    .enter = kiln_cuda_enter,
    .leave = kiln_cuda_leave,
    .wait = kiln_cuda_wait,
    .allocate = allocate,
    .release = release,
    .trim = trim,
    .copy = kiln_cuda_copy,
    .constant_address = constant_address,
    .select = kiln_cuda_select_kernels,
    .execute = kiln_cuda_execute,
    .release_plan = kiln_cuda_release_plan,
};
