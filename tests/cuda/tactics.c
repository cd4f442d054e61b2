/* Runs every tactic that is listed for each step of a model, against the generic kernels.
 *
 *   cuda_tactics emulated|compiled|gpu MODEL fp32|fp16 FAMILY EFFORT [NAME=SIZES]...
 *
 * Prints a line for each tactic, with its error and, on a GPU, its time. */
#include "base/integer.h"
#include "cuda/run.h"
#include "cuda/select.h"
#include "cuda/timer.h"
#include "support.h"

typedef struct examiner {
    test_mode mode;
    kiln_cuda_family family;
    int effort;
    kiln_session *session;
    const kiln_plan *plan;
    const kiln_bindings *bindings;
    kiln_cuda_timer timer;
    kiln_arena arena;
    kiln_map seen;
    int tried, failed;
} examiner;

/* The bytes from a slot's first element to its last, and whatever lies between its rows. */
static kiln_view span_of(const kiln_slot *slot) {
    const kiln_shape *shape = &slot->view.shape;
    int64_t count = kiln_shape_count(shape), width = shape->rank ? shape->dims[shape->rank - 1] : 1;
    kiln_view span = {slot->view.dtype, {1, {(count / width - 1) * kiln_cuda_pitch(slot) + width}}};
    span.data = malloc(kiln_view_size(&span));
    CHECK(span.data);
    return span;
}

static void transfer(const examiner *e, const kiln_slot *slot, kiln_view *span, bool to_host) {
    void *address = kiln_slot_address(slot, e->bindings);
    CHECK_OK(kiln_cuda_copy(e->session, to_host ? KILN_COPY_TO_HOST : KILN_COPY_TO_DEVICE,
                            to_host ? span->data : address, to_host ? address : span->data,
                            kiln_view_size(span)));
}

static void spoil(const kiln_slot *slot, kiln_view *span) {
    const kiln_shape *shape = &slot->view.shape;
    size_t element = kiln_dtype_size(span->dtype), pitch = (size_t)kiln_cuda_pitch(slot) * element;
    for (size_t at = 0; at < kiln_view_size(span); at += pitch) {
        memset((char *)span->data + at, 0xff, (size_t)shape->dims[shape->rank - 1] * element);
    }
}

static void run_alone(const examiner *e, kiln_step *step, kiln_cuda_choice *choice) {
    kiln_session *session = e->session;
    size_t externals = (size_t)e->plan->external_count;
    kiln_cuda_address scratch;
    CHECK_OK(kiln_cuda_allocate(&session->memory, NULL, choice->recipe.scratch_size, &scratch));
    kiln_step saved = *step;
    step->kernel = choice;
    step->scratch_offset = scratch - kiln_cuda_address_of(e->bindings->arena);
    kiln_cuda_run run = {0};
    kiln_plan plan = {.steps = {&step, 1}, .external_count = (int)externals, .state = &run};
    run.externals = KILN_NEW(&plan.memory, kiln_cuda_external, externals);
    run.bases = KILN_NEW(&plan.memory, kiln_cuda_address, KILN_CUDA_BASE_EXTERNAL + externals);
    /* Twice, since a kernel must leave its counters as it found them. */
    for (int i = 0; i < 2; i++) CHECK_OK(kiln_cuda_execute(session, &plan, e->bindings));
    CHECK_OK(kiln_cuda_wait(session));
    kiln_cuda_release_plan(session, &plan);
    kiln_cuda_release(&session->memory, scratch);
    kiln_arena_free(&plan.memory);
    *step = saved;
}

/* In codes. Scaling a sum may round the other way at a half, which gives 1. */
static double worst_byte_error(const kiln_view *got, const kiln_view *wanted,
                               int64_t *out_position) {
    int64_t worst = 0;
    for (int64_t i = kiln_shape_count(&got->shape); i-- > 0;) {
        int64_t error = llabs(kiln_load_int(got->dtype, got->data, i) -
                              kiln_load_int(got->dtype, wanted->data, i));
        if (error <= worst) continue;
        worst = error;
        *out_position = i;
    }
    return (double)worst;
}

static void examine(examiner *e, kiln_step *step, kiln_cuda_choice *choice) {
    const kiln_slot *output = step->outputs[0];
    printf("%-14s %-18s %-18s %-16s %10llx ", step->node->op->name,
           kiln_shape_label(&step->inputs[0]->view.shape).text,
           kiln_shape_label(&output->view.shape).text, choice->recipe.launches.at->entry,
           (unsigned long long)choice->tactic);
    fflush(stdout);
    kiln_view wanted = span_of(output), got = span_of(output);
    transfer(e, output, &wanted, true);
    memcpy(got.data, wanted.data, kiln_view_size(&got));
    spoil(output, &got);
    transfer(e, output, &got, false);
    run_alone(e, step, choice);
    transfer(e, output, &got, true);
    transfer(e, output, &wanted, false);

    int64_t at = 0;
    double error = e->mode == MODE_COMPILED  ? 0
                   : kiln_is_byte(got.dtype) ? worst_byte_error(&got, &wanted, &at)
                                             : worst_error(&got, &wanted, &at);
    /* Merged steps round their intermediate results differently. */
    double tolerance = tolerance_of(step->inputs[0]->view.dtype) + tolerance_of(got.dtype);
    if (kiln_is_byte(got.dtype)) tolerance = 1;
    bool is_right = error <= tolerance * (double)(1 + choice->recipe.merged.count);
    float seconds = 0;
    if (e->mode == MODE_GPU) CHECK_OK(kiln_cuda_time(&e->timer, &choice->recipe, &seconds));
    printf("merges %zu %8.2f us  error %.1e at %lld %s\n", choice->recipe.merged.count,
           (double)seconds * 1e6, error, (long long)at, is_right ? "ok" : "FAILED");
    e->tried++;
    e->failed += !is_right;
    free(got.data);
    free(wanted.data);
}

/* False for a launch that an earlier step had too, on the same shapes. */
static bool is_new(examiner *e, const kiln_step *step, const kiln_cuda_choice *choice) {
    uint64_t key[] = {choice->tactic, choice->recipe.launches.at->source_hash,
                      kiln_cuda_step_size(step), step->outputs[0]->size};
    if (kiln_map_get(&e->seen, key, sizeof key)) return false;
    CHECK_OK(kiln_map_put(&e->arena, &e->seen, key, sizeof key, e));
    return true;
}

typedef struct entrant {
    kiln_step *step;
    kiln_cuda_choice choice;
} entrant;

static kiln_error *examine_plan(void *user, kiln_session *session, const kiln_plan *plan,
                                const kiln_bindings *bindings) {
    examiner *e = user;
    kiln_device *device = session->device;
    e->session = session;
    e->plan = plan;
    e->bindings = bindings;
    device->target.family = e->family;
    device->target.effort = e->effort;
    KILN_VEC(entrant) entrants = {0};
    for (size_t s = 0; s < plan->steps.count; s++) {
        kiln_step *step = plan->steps.at[s];
        kiln_cuda_tactic tactics[KILN_CUDA_MAX_TACTICS];
        for (int i = 0, count = kiln_cuda_list_tactics(device, step, tactics); i < count; i++) {
            entrant next = {step, {KILN_CUDA_FROM_PROVIDER, tactics[i]}};
            const kiln_cuda_recipe *recipe = &next.choice.recipe;
            KILN_TRY(kiln_cuda_describe(device, step, &e->arena, &next.choice));
            if (recipe->is_declined || !is_new(e, step, &next.choice)) continue;
            KILN_TRY(kiln_cuda_library_request(&device->library, recipe, step->node,
                                               KILN_CUDA_NATIVE, true));
            KILN_TRY_PUSH(&e->arena, &entrants, next);
        }
    }
    KILN_TRY(kiln_cuda_library_compile(&device->library));
    CHECK_OK(kiln_cuda_timer_start(&e->timer, session));
    for (size_t i = 0; i < entrants.count; i++) {
        examine(e, entrants.at[i].step, &entrants.at[i].choice);
    }
    kiln_cuda_timer_stop(&e->timer);
    device->target.family = KILN_CUDA_GENERIC;
    return NULL;
}

/* Floats are in -1..1, and integers 0 or 1. */
static kiln_tensor random_input(kiln_arena *arena, const kiln_port *port) {
    int64_t *dims = KILN_NEW(arena, int64_t, (size_t)port->rank), count = 1;
    for (int i = 0; i < port->rank; i++) {
        dims[i] = port->shape[i] >= 0 ? port->shape[i] : kiln_max(1, port->tuned_shape[i]);
        count *= dims[i];
    }
    void *data = kiln_arena_array(arena, (size_t)count, kiln_dtype_size(port->dtype));
    CHECK(data);
    for (int64_t i = 0; i < count; i++) {
        double value = (double)(kiln_hash(&i, sizeof i, 0) % 2000) / 1000;
        kiln_store_float(port->dtype, data, i, value - kiln_is_float(port->dtype));
    }
    return (kiln_tensor){NULL, data, dims, port->rank, port->dtype};
}

int main(int count, char **words) {
    CHECK(count >= 6 && words[5][0] >= '0' && words[5][0] <= '3');
    examiner e = {.mode = start_mode(words[1]), .effort = words[5][0] - '0'};
    e.family = !strcmp(words[4], "wgmma") ? KILN_CUDA_WGMMA
               : !strcmp(words[4], "mma") ? KILN_CUDA_MMA
                                          : KILN_CUDA_SIMT;
    log_record log = {0};
    kiln_build_options options = {
        sizeof options,   "cuda",
        "generic",        record_log,
        .log_user = &log, .shapes = {(const char *const *)words + 6, (size_t)count - 6}};
    options.precision = strcmp(words[3], "fp16") ? KILN_PRECISION_FP32 : KILN_PRECISION_FP16;
    kiln_engine *engine;
    kiln_context *context;
    CHECK_OK(kiln_build(words[2], &options, &engine));
    CHECK_OK(kiln_context_create(engine, &context));
    kiln_executor_observe(
        kiln_context_executor(context),
        &(kiln_observer){.keeps_results = true, .after_plan = examine_plan, .user = &e});
    size_t input_count = kiln_engine_input_count(engine);
    kiln_tensor *inputs = KILN_NEW(&e.arena, kiln_tensor, input_count);
    for (size_t i = 0; i < input_count; i++) {
        inputs[i] = random_input(&e.arena, kiln_engine_input(engine, i));
    }
    CHECK_OK(kiln_context_run(context, NULL, inputs, input_count));
    printf("%d of %d tactics passed; %d spill. %s\n", e.tried - e.failed, e.tried, log.spills,
           log.last_notice);
    kiln_context_destroy(context);
    kiln_engine_release(engine);
    kiln_arena_free(&e.arena);
    return e.failed || (log.spills && e.mode == MODE_COMPILED) || log.notices || !e.tried;
}
