#include "cuda/timer.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "cuda/disk.h"
#include "cuda/embedded.h"
#include "cuda/launch.h"

/* A recipe runs several times in a row, as in a model, each time on another copy of its weights. */
enum { MAX_REPEATS = 8, MIN_REPEATS = 2, BYTES_PER_TIMING = 512 << 20 };
enum { NOISE_COUNT = 1 << 15, SMALL_WEIGHT = 16 << 10, MAX_OPERANDS = 64 };
enum { BASE_NONE, BASE_OPERANDS, BASE_WEIGHTS, BASE_OWN, BASE_COUNT };

typedef struct stored_time {
    uint64_t key;
    double seconds;
} stored_time;

/* Where one recipe's buffers lie. */
typedef struct trial {
    const kiln_cuda_recipe *recipe;
    kiln_arena arena;
    kiln_cuda_command *commands;
    const kiln_slot *roots[MAX_OPERANDS];
    kiln_cuda_place root_places[MAX_OPERANDS];
    int root_count, repeats;
    size_t sizes[BASE_COUNT];
    kiln_text own; /* Counters, then planned inputs. */
    kiln_cuda_address own_address;
    void *graph, *executable;
} trial;

static kiln_error *remember(kiln_cuda_timer *timer, stored_time time) {
    stored_time *kept = kiln_arena_copy(&timer->arena, &time, sizeof time);
    if (!kept) return kiln_out_of_memory();
    kiln_text_append(&timer->log, &time, sizeof time);
    return kiln_map_put(&timer->arena, &timer->times, &time.key, sizeof time.key, kept);
}

/* Adds the stored timings that the timer lacks. */
static kiln_error *read_stored_times(kiln_cuda_timer *timer) {
    kiln_text stored = {0};
    kiln_error *error = NULL;
    kiln_cuda_disk_read("timings", timer->disk_key, &stored);
    for (size_t at = 0; !error && at + sizeof(stored_time) <= stored.size;
         at += sizeof(stored_time)) {
        stored_time time;
        memcpy(&time, stored.data + at, sizeof time);
        if (!kiln_map_get(&timer->times, &time.key, sizeof time.key)) error = remember(timer, time);
    }
    kiln_text_free(&stored);
    return error;
}

kiln_error *kiln_cuda_timer_start(kiln_cuda_timer *timer, kiln_session *session) {
    const kiln_device *device = session->device;
    size_t weight_bytes = 0;
    for (const kiln_weight *w = device->setup.graph->weights; w; w = w->next) {
        weight_bytes += w->size;
    }
    uint64_t key = kiln_hash(device->name.text, strlen(device->name.text),
                             (uint64_t)device->library.nvrtc.version);
    *timer = (kiln_cuda_timer){
        .session = session,
        .weights_are_cold = weight_bytes > (size_t)device->target.l2_bytes / 2,
        .disk_key = kiln_hash(kiln_cuda_files_digest, strlen(kiln_cuda_files_digest), key)};
    kiln_error *error = read_stored_times(timer);
    timer->stored_size = timer->log.size;
    KILN_TRY(error);
    for (int round = 0; round < KILN_CUDA_TIMER_ROUNDS; round++) {
        KILN_TRY(KILN_CU(cuEventCreate, &timer->events[round][0], 0));
        KILN_TRY(KILN_CU(cuEventCreate, &timer->events[round][1], 0));
    }
    return NULL;
}

void kiln_cuda_timer_stop(kiln_cuda_timer *timer) {
    if (timer->log.size > timer->stored_size) {
        kiln_error_free(read_stored_times(timer)); /* Another build may have added some. */
        kiln_cuda_disk_write("timings", timer->disk_key, &timer->log);
    }
    for (int round = 0; round < KILN_CUDA_TIMER_ROUNDS; round++) {
        for (int i = 0; i < 2; i++) {
            if (timer->events[round][i]) kiln_cu.cuEventDestroy(timer->events[round][i]);
        }
    }
    kiln_cu.cuStreamSynchronize(timer->session->stream);
    if (timer->operands.address) kiln_cu.cuMemFree(timer->operands.address);
    if (timer->weights.address) kiln_cu.cuMemFree(timer->weights.address);
    if (timer->flush) kiln_cu.cuMemFree(timer->flush);
    if (timer->has_turn) kiln_cuda_disk_unlock(timer->turn);
    kiln_text_free(&timer->log);
    kiln_arena_free(&timer->arena);
}

static uint64_t argument_key(const kiln_cuda_argument *argument, uint64_t key) {
    if (argument->value.data) return kiln_hash(argument->value.data, argument->value.size, key);
    const kiln_cuda_tensor_map *map = argument->map;
    if (map) key = kiln_hash(map, sizeof *map, key);
    const kiln_slot *slot = argument->buffer.slot;
    uint64_t facts[] = {argument->buffer.kind, slot ? slot->size : 0};
    return kiln_hash(facts, sizeof facts, key);
}

static uint64_t recipe_key(const kiln_cuda_timer *timer, const kiln_cuda_recipe *recipe) {
    uint64_t key = timer->weights_are_cold;
    for (size_t i = 0; i < recipe->launches.count; i++) {
        const kiln_cuda_launch *launch = &recipe->launches.at[i];
        key = kiln_hash(&launch->geometry, sizeof launch->geometry, key ^ launch->source_hash);
        for (size_t a = 0; a < launch->arguments.count; a++) {
            key = argument_key(&launch->arguments.at[a], key);
        }
    }
    return key;
}

bool kiln_cuda_timer_knows(const kiln_cuda_timer *timer, const kiln_cuda_recipe *recipe) {
    uint64_t key = recipe_key(timer, recipe);
    return kiln_map_get(&timer->times, &key, sizeof key) != NULL;
}

static kiln_error *place_root(kiln_cuda_timer *timer, trial *t, const kiln_slot *root,
                              kiln_cuda_place *out) {
    bool rotates = root->constant && timer->weights_are_cold && root->size > SMALL_WEIGHT &&
                   kiln_is_float(root->view.dtype);
    if (root->constant && !rotates) {
        return kiln_cuda_constant_address(timer->session->device, root->constant->weight,
                                          &out->offset);
    }
    if (root->storage == KILN_STORAGE_PLANNED) {
        *out = (kiln_cuda_place){BASE_OWN,
                                 kiln_cuda_append_aligned(&t->own, root->view.data, root->size)};
        return NULL;
    }
    int i = 0;
    while (i < t->root_count && t->roots[i] != root) i++;
    if (i == MAX_OPERANDS)
        return kiln_errorf(KILN_INTERNAL_ERROR, "a recipe has too many operands");
    if (i == t->root_count) {
        size_t base = rotates ? BASE_WEIGHTS : BASE_OPERANDS;
        t->roots[t->root_count++] = root;
        t->root_places[i] = (kiln_cuda_place){base, t->sizes[base]};
        t->sizes[base] += kiln_round_up(root->size, 256);
    }
    *out = t->root_places[i];
    return NULL;
}

static kiln_error *place_buffer(kiln_cuda_timer *timer, trial *t, const kiln_cuda_buffer *buffer,
                                kiln_cuda_place *out) {
    size_t offset = 0;
    switch (buffer->kind) {
    case KILN_CUDA_BUFFER_NONE: return NULL;
    case KILN_CUDA_BUFFER_SLOT:
        KILN_TRY(place_root(timer, t, kiln_slot_root(buffer->slot, &offset), out));
        break;
    case KILN_CUDA_BUFFER_SCRATCH: out->base = BASE_OPERANDS; break;
    case KILN_CUDA_BUFFER_COUNTERS: out->base = BASE_OWN; break;
    case KILN_CUDA_BUFFER_DERIVED:
        KILN_TRY(kiln_cuda_derived_address(timer->session->device, buffer->derived, &out->offset));
        break;
    case KILN_CUDA_BUFFER_STATUS: out->offset = timer->session->status_address; break;
    }
    out->offset += offset + (uint64_t)buffer->offset;
    return NULL;
}

/* Zeroes would flatter the tensor cores. These bits are small numbers in every float type. */
static kiln_error *grow_pool(kiln_cuda_timer *timer, kiln_cuda_noise *pool, size_t size) {
    void *stream = timer->session->stream;
    if (size <= pool->size) return NULL;
    if (pool->address) kiln_cu.cuMemFree(pool->address);
    *pool = (kiln_cuda_noise){0};
    uint16_t *noise = KILN_NEW(&timer->arena, uint16_t, NOISE_COUNT);
    if (!noise) return kiln_out_of_memory();
    for (int i = 0; i < NOISE_COUNT; i++) noise[i] = (kiln_hash(&i, sizeof i, 0) & 0x8fff) | 0x2000;
    size_t filled = NOISE_COUNT * sizeof *noise;
    size = kiln_round_up(size + size / 4 + 1, filled);
    KILN_TRY(KILN_CU(cuMemAlloc, &pool->address, size));
    KILN_TRY(KILN_CU(cuMemcpyHtoDAsync, pool->address, noise, filled, stream));
    for (; filled < size; filled *= 2) {
        size_t part = size - filled < filled ? size - filled : filled;
        KILN_TRY(KILN_CU(cuMemcpyDtoDAsync, pool->address + filled, pool->address, part, stream));
    }
    pool->size = size;
    return NULL;
}

static kiln_error *prepare_trial(kiln_cuda_timer *timer, trial *t) {
    kiln_session *session = timer->session;
    const kiln_cuda_recipe *recipe = t->recipe;
    t->sizes[BASE_OPERANDS] = recipe->scratch_size;
    kiln_cuda_append_aligned(&t->own, NULL, recipe->counter_count * sizeof(uint32_t));
    t->commands = KILN_NEW(&t->arena, kiln_cuda_command, recipe->launches.count);
    if (!t->commands) return kiln_out_of_memory();
    for (size_t i = 0; i < recipe->launches.count; i++) {
        const kiln_cuda_launch *launch = &recipe->launches.at[i];
        kiln_cuda_command *command = &t->commands[i];
        KILN_TRY(kiln_cuda_command_create(&t->arena, &session->device->library, launch, command));
        for (size_t a = 0; a < launch->arguments.count; a++) {
            KILN_TRY(place_buffer(timer, t, &launch->arguments.at[a].buffer, &command->places[a]));
        }
    }
    size_t bytes = t->sizes[BASE_OPERANDS] + t->sizes[BASE_WEIGHTS] + 1;
    t->repeats =
        (int)kiln_max(MIN_REPEATS, kiln_min(MAX_REPEATS, (int64_t)(BYTES_PER_TIMING / bytes)));
    KILN_TRY(grow_pool(timer, &timer->operands, t->sizes[BASE_OPERANDS]));
    KILN_TRY(grow_pool(timer, &timer->weights, (size_t)t->repeats * t->sizes[BASE_WEIGHTS]));
    if (!timer->flush) {
        KILN_TRY(KILN_CU(cuMemAlloc, &timer->flush, (size_t)session->device->target.l2_bytes));
    }
    if (t->own.failed) return kiln_out_of_memory();
    KILN_TRY(kiln_cuda_allocate(&session->memory, session->stream, t->own.size, &t->own_address));
    return kiln_cuda_copy(session, KILN_COPY_TO_DEVICE, kiln_cuda_pointer_to(t->own_address),
                          t->own.data, t->own.size);
}

static kiln_error *enqueue_repeats(const kiln_cuda_timer *timer, const trial *t, void *stream) {
    kiln_cuda_address bases[BASE_COUNT] = {[BASE_OPERANDS] = timer->operands.address,
                                           [BASE_WEIGHTS] = timer->weights.address,
                                           [BASE_OWN] = t->own_address};
    for (int repeat = 0; repeat < t->repeats; repeat++) {
        for (size_t i = 0; i < t->recipe->launches.count; i++) {
            bool changed = false;
            KILN_TRY(kiln_cuda_command_bind(&t->commands[i], bases, &changed));
            KILN_TRY(kiln_cuda_command_launch(&t->commands[i], stream, repeat || i));
        }
        bases[BASE_WEIGHTS] += t->sizes[BASE_WEIGHTS];
    }
    return NULL;
}

static kiln_error *capture_trial(const kiln_cuda_timer *timer, trial *t) {
    void *stream = timer->session->graph_stream;
    KILN_TRY(KILN_CU(cuStreamBeginCapture, stream, KILN_CU_CAPTURE_RELAXED));
    kiln_error *error = enqueue_repeats(timer, t, stream);
    int result = kiln_cu.cuStreamEndCapture(stream, &t->graph);
    KILN_TRY(error);
    KILN_TRY(kiln_cuda_check(result, "cuStreamEndCapture"));
    return KILN_CU(cuGraphInstantiateWithFlags, &t->executable, t->graph, 0);
}

/* Emptying the L2 cache also keeps the GPU busy while the host launches what is timed. */
static kiln_error *enqueue_rounds(kiln_cuda_timer *timer, trial *t) {
    void *stream = timer->session->stream;
    size_t flush_words = (size_t)timer->session->device->target.l2_bytes / sizeof(uint32_t);
    if (kiln_cu.has_graphs) KILN_TRY(capture_trial(timer, t));
    for (int round = 0; round < KILN_CUDA_TIMER_ROUNDS; round++) {
        KILN_TRY(KILN_CU(cuMemsetD32Async, timer->flush, 0, flush_words, stream));
        KILN_TRY(KILN_CU(cuEventRecord, timer->events[round][0], stream));
        KILN_TRY(t->executable ? KILN_CU(cuGraphLaunch, t->executable, stream)
                               : enqueue_repeats(timer, t, stream));
        KILN_TRY(KILN_CU(cuEventRecord, timer->events[round][1], stream));
    }
    return NULL;
}

static kiln_error *run_trial(kiln_cuda_timer *timer, trial *t, float *out_seconds) {
    kiln_session *session = timer->session;
    *out_seconds = INFINITY;
    KILN_TRY(prepare_trial(timer, t));
    kiln_error *refusal = enqueue_rounds(timer, t);
    kiln_error *fault = KILN_CU(cuStreamSynchronize, session->stream);
    session->status->faulty_node = 0;
    if (refusal && !fault) {
        kiln_logf(&session->device->setup.log, KILN_LOG_NOTICE, "a GPU kernel (%s) is left out: %s",
                  t->recipe->launches.at[0].entry, kiln_error_message(refusal));
    }
    bool was_timed = !refusal && !fault;
    kiln_error_free(refusal);
    for (int round = 0; was_timed && round < KILN_CUDA_TIMER_ROUNDS; round++) {
        float milliseconds = 0;
        KILN_TRY(KILN_CU(cuEventElapsedTime, &milliseconds, timer->events[round][0],
                         timer->events[round][1]));
        *out_seconds = fminf(*out_seconds, milliseconds / 1000 / (float)t->repeats);
    }
    return fault;
}

static kiln_error *await_turn(kiln_cuda_timer *timer) {
    timer->turn = kiln_cuda_disk_lock(KILN_CUDA_TIMING_LOCK);
    timer->has_turn = true;
    return read_stored_times(timer);
}

kiln_error *kiln_cuda_time(kiln_cuda_timer *timer, const kiln_cuda_recipe *recipe,
                           float *out_seconds) {
    uint64_t key = recipe_key(timer, recipe);
    if (!timer->has_turn && !kiln_cuda_timer_knows(timer, recipe)) KILN_TRY(await_turn(timer));
    const stored_time *known = kiln_map_get(&timer->times, &key, sizeof key);
    if (known || !recipe->launches.count) {
        *out_seconds = known ? (float)known->seconds : 0;
        return NULL;
    }
    trial t = {.recipe = recipe};
    kiln_error *error = run_trial(timer, &t, out_seconds);
    if (t.executable) kiln_cu.cuGraphExecDestroy(t.executable);
    if (t.graph) kiln_cu.cuGraphDestroy(t.graph);
    kiln_cuda_release(&timer->session->memory, t.own_address);
    kiln_text_free(&t.own);
    kiln_arena_free(&t.arena);
    KILN_TRY(error);
    return isinf(*out_seconds) ? NULL : remember(timer, (stored_time){key, *out_seconds});
}
