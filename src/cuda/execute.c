/* Enqueuing a plan: launch by launch the first time, and as a CUDA graph from then on. */
#include "base/nvtx.h"
#include "cuda/run.h"
#include "ir/infer.h"

enum { VECTOR_BYTES = 16, MIN_GRAPH_LAUNCHES = 3 };

static void set_base(kiln_cuda_run *run, size_t base, kiln_cuda_address address) {
    if (run->bases[base] != address) run->is_bound = false;
    run->bases[base] = address;
}

static bool needs_staging(const kiln_cuda_external *external, const void *memory) {
    return external->size && kiln_cuda_address_of(memory) % VECTOR_BYTES;
}

static kiln_error *set_external(kiln_session *session, kiln_cuda_run *run, int index,
                                const void *memory) {
    kiln_cuda_external *external = &run->externals[index];
    size_t base = KILN_CUDA_BASE_EXTERNAL + (size_t)index;
    if (!needs_staging(external, memory)) {
        set_base(run, base, kiln_cuda_address_of(memory));
        return NULL;
    }
    if (!external->staging) {
        KILN_TRY(kiln_cuda_allocate(&session->memory, session->stream, external->size,
                                    &external->staging));
    }
    set_base(run, base, external->staging);
    if (external->is_written) return NULL;
    return kiln_cuda_copy(session, KILN_COPY_ON_DEVICE, kiln_cuda_pointer_to(external->staging),
                          memory, external->size);
}

static kiln_error *deliver_staged(kiln_session *session, const kiln_cuda_external *external,
                                  void *memory) {
    if (!external->is_written || !needs_staging(external, memory)) return NULL;
    return kiln_cuda_copy(session, KILN_COPY_ON_DEVICE, memory,
                          kiln_cuda_pointer_to(external->staging), external->size);
}

static kiln_error *bind_entries(kiln_cuda_run *run) {
    for (size_t i = 0; i < run->entries.count; i++) {
        kiln_cuda_entry *entry = &run->entries.at[i];
        if (!entry->command.launch) continue;
        bool changed = false;
        kiln_error *error = kiln_cuda_command_bind(&entry->command, run->bases, &changed);
        if (!error && changed && run->executable) {
            error = kiln_cuda_command_update(&entry->command, run->executable);
        }
        if (!error) continue;
        kiln_cuda_drop_graph(run);
        return kiln_error_at_node(error, entry->step->node);
    }
    run->is_bound = true;
    return NULL;
}

static kiln_error *launch(kiln_session *session, const kiln_cuda_run *run,
                          const kiln_cuda_entry *entry, bool may_overlap) {
    if (!entry->command.launch) return kiln_cuda_run_plugin(session, run, entry);
    return kiln_cuda_command_launch(&entry->command, session->stream,
                                    may_overlap && !run->has_plugins);
}

static kiln_error *launch_entries(kiln_session *session, const kiln_cuda_run *run) {
    for (size_t i = 0; i < run->entries.count; i++) {
        const kiln_cuda_entry *entry = &run->entries.at[i];
        KILN_TRY(kiln_error_at_node(launch(session, run, entry, i), entry->step->node));
    }
    return NULL;
}

static kiln_error *time_entry(kiln_session *session, const kiln_cuda_run *run,
                              const kiln_cuda_entry *entry, void *const *events) {
    float milliseconds = 0;
    KILN_TRY(KILN_CU(cuEventRecord, events[0], session->stream));
    KILN_TRY(launch(session, run, entry, false));
    KILN_TRY(KILN_CU(cuEventRecord, events[1], session->stream));
    KILN_TRY(KILN_CU(cuEventSynchronize, events[1]));
    KILN_TRY(KILN_CU(cuEventElapsedTime, &milliseconds, events[0], events[1]));
    entry->step->seconds += (double)milliseconds / 1000;
    return NULL;
}

static kiln_error *time_entries(kiln_session *session, const kiln_cuda_run *run) {
    void *events[2] = {NULL, NULL};
    kiln_error *error = KILN_CU(cuEventCreate, &events[0], 0);
    if (!error) error = KILN_CU(cuEventCreate, &events[1], 0);
    for (size_t i = 0; i < run->entries.count; i++) run->entries.at[i].step->seconds = 0;
    for (size_t i = 0; !error && i < run->entries.count; i++) {
        const kiln_cuda_entry *entry = &run->entries.at[i];
        kiln_nvtx_begin(entry->step->node->name);
        error = kiln_error_at_node(time_entry(session, run, entry, events), entry->step->node);
        kiln_nvtx_end();
    }
    for (int i = 0; i < 2; i++) {
        if (events[i]) kiln_cu.cuEventDestroy(events[i]);
    }
    return error;
}

static kiln_error *enqueue(kiln_session *session, kiln_cuda_run *run) {
    bool replays = run->has_run && !run->has_plugins && kiln_cu.has_graphs &&
                   !session->is_in_capture && run->entries.count >= MIN_GRAPH_LAUNCHES;
    run->has_run = true;
    if (!replays) return launch_entries(session, run);
    if (!run->executable) KILN_TRY(kiln_cuda_capture_run(session, run));
    return KILN_CU(cuGraphLaunch, run->executable, session->stream);
}

kiln_error *kiln_cuda_execute(kiln_session *session, kiln_plan *plan,
                              const kiln_bindings *bindings) {
    kiln_cuda_run *run = plan->state;
    if (!run->is_prepared) {
        pthread_mutex_lock(&session->device->lock);
        kiln_error *error = kiln_cuda_prepare_run(session, plan, run);
        pthread_mutex_unlock(&session->device->lock);
        KILN_TRY(error);
    }
    set_base(run, KILN_CUDA_BASE_ARENA, kiln_cuda_address_of(bindings->arena));
    for (int i = 0; i < plan->external_count; i++) {
        KILN_TRY(set_external(session, run, i, bindings->externals[i]));
    }
    if (!run->is_bound) KILN_TRY(bind_entries(run));
    KILN_TRY(bindings->is_timed ? time_entries(session, run) : enqueue(session, run));
    for (int i = 0; i < plan->external_count; i++) {
        KILN_TRY(deliver_staged(session, &run->externals[i], bindings->externals[i]));
    }
    return NULL;
}

void kiln_cuda_release_plan(kiln_session *session, kiln_plan *plan) {
    kiln_cuda_run *run = plan->state;
    if (!run) return;
    kiln_cuda_drop_graph(run);
    kiln_cuda_release(&session->memory, run->bases[KILN_CUDA_BASE_OWN]);
    for (int i = 0; i < plan->external_count; i++) {
        kiln_cuda_release(&session->memory, run->externals[i].staging);
    }
    plan->state = NULL;
}
