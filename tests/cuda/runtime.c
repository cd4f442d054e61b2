/* The CUDA back end's host side: cuda_runtime emulated|gpu */
#include <math.h>
#include <pthread.h>

#include "cuda/cuda.h"
#include "cuda/session.h"
#include "sample.h"
#include "stand_in/stand_in.h"

enum { COUNT = 1000, BYTES = COUNT * sizeof(float), LONG_CHAIN = 300 };

static test_mode mode;

static long calls(const char *prefix) {
    return mode == MODE_GPU ? 0 : STAND_IN(stand_in_calls)(prefix);
}

static kiln_value *plus(sample *s, kiln_value *a, kiln_value *b) {
    return kiln_emit_binary(s->b, KILN_FN_ADD, a, b);
}

/* y = 8x + 1, by way of two branches. */
static void case_branches(sample *s) {
    float ones[COUNT];
    for (int i = 0; i < COUNT; i++) ones[i] = 1;
    kiln_value *x = input_in(s, KILN_F32, SHAPE(-1 - COUNT), 0, 1), *twice = plus(s, x, x);
    kiln_value *weight =
        kiln_emit_constant(s->b, &(kiln_view){KILN_F32, {1, {COUNT}}, ones}, KILN_COPY);
    kiln_value *left = plus(s, plus(s, twice, twice), twice);
    expect(s, plus(s, left, plus(s, twice, weight)));
}

static void check_branches_result(const float *x, const float *y) {
    for (int i = 0; i < COUNT; i++) CHECK(fabsf(y[i] - (8 * x[i] + 1)) < 1e-5f);
}

typedef struct fixture {
    sample source;
    log_record log;
    kiln_engine *engine;
    kiln_context *context;
} fixture;

static kiln_error *try_start(fixture *f, test_case source, kiln_build_options options) {
    *f = (fixture){0};
    make_sample(&source, 0, 0, &f->source);
    if (!options.device) options.device = "cuda";
    options.log = record_log;
    options.log_user = &f->log;
    if (!options.kernels && mode != MODE_GPU) options.kernels = "simt";
    kiln_graph *graph = f->source.graph;
    f->source.graph = NULL;
    KILN_TRY(engine_of(graph, options, &f->engine));
    return kiln_context_create(f->engine, &f->context);
}
#define START(f, name) CHECK_OK(try_start((f), (test_case)CASE(name), (kiln_build_options){0}))

/* Tuned kernels would do all of it in one launch. */
static void start_unmerged_branches(fixture *f) {
    CHECK_OK(try_start(f, (test_case)CASE(branches), (kiln_build_options){.kernels = "generic"}));
}

static void stop(fixture *f) {
    kiln_context_destroy(f->context);
    kiln_engine_release(f->engine);
    free_sample(&f->source);
}

static kiln_error *run_on_host(const fixture *f, kiln_context *context) {
    return kiln_context_run(context, NULL, f->source.inputs, f->source.input_count);
}

static const float *result_of(const kiln_context *context) {
    return kiln_context_output(context, 0)->data;
}

static void check_branches_run(const fixture *f, kiln_context *context) {
    CHECK_OK(run_on_host(f, context));
    check_branches_result(f->source.inputs->data, result_of(context));
}

/* The caller's own memory and streams. */
typedef struct caller {
    kiln_cuda_address memory;
    void *streams[2];
} caller;

static caller start_caller(const fixture *f) {
    caller c;
    CHECK_OK(KILN_CU(cuCtxPushCurrent, f->engine->device->context));
    CHECK_OK(KILN_CU(cuMemAlloc, &c.memory, 16 * BYTES));
    for (int i = 0; i < 2; i++) {
        CHECK_OK(KILN_CU(cuStreamCreate, &c.streams[i], KILN_CU_STREAM_NON_BLOCKING));
    }
    return c;
}

static void stop_caller(const caller *c) {
    for (int i = 0; i < 2; i++) CHECK_OK(KILN_CU(cuStreamDestroy, c->streams[i]));
    CHECK_OK(KILN_CU(cuMemFree, c->memory));
    kiln_cuda_pop_context();
}

static void enqueue(const fixture *f, kiln_cuda_address x, kiln_cuda_address y, void *stream) {
    kiln_tensor tensor = f->source.inputs[0];
    tensor.data = kiln_cuda_pointer_to(x);
    tensor.memory = KILN_MEMORY_CUDA;
    kiln_output_buffer output = {kiln_cuda_pointer_to(y), BYTES, KILN_MEMORY_CUDA};
    kiln_run_options options = {sizeof options, &output, stream};
    CHECK_OK(kiln_context_run(f->context, &options, &tensor, 1));
}

static void check_device_result(const float *x, kiln_cuda_address y, void *stream) {
    float result[COUNT];
    CHECK_OK(KILN_CU(cuMemcpyDtoHAsync, result, y, BYTES, stream));
    CHECK_OK(KILN_CU(cuStreamSynchronize, stream));
    check_branches_result(x, result);
}

static void test_moving_pointers_need_no_capture_and_no_wait(void) {
    fixture f;
    start_unmerged_branches(&f);
    caller c = start_caller(&f);
    float *x = f.source.inputs->data;
    long captures = calls("cuGraphInstantiate");
    for (int run = 0; run < 12; run++) {
        /* From the second run on, most of these are aligned to a float only. */
        kiln_cuda_address in = c.memory + (size_t)(run % 4) * (BYTES + 4), out = in + 8 * BYTES;
        void *stream = c.streams[run / 3 % 2];
        x[run] = (float)run;
        CHECK_OK(KILN_CU(cuMemcpyHtoDAsync, in, x, BYTES, stream));
        long waits = calls("cuStreamSynchronize") + calls("cuEventSynchronize");
        long allocations = calls("cuMemAlloc"), launches = calls("cuLaunchKernel");
        enqueue(&f, in, out, stream);
        CHECK(run < 2 ||
              (waits == calls("cuStreamSynchronize") + calls("cuEventSynchronize") &&
               allocations == calls("cuMemAlloc") && launches == calls("cuLaunchKernel")));
        check_device_result(x, out, stream);
    }
    CHECK(mode == MODE_GPU ||
          (calls("cuGraphInstantiate") == captures + 1 && STAND_IN(stand_in_widest_fork)() == 2));
    stop_caller(&c);
    stop(&f);
}

static void test_a_run_can_be_captured_by_the_caller(void) {
    fixture f;
    START(&f, branches);
    caller c = start_caller(&f);
    void *stream = c.streams[0], *graph, *executable;
    for (int run = 0; run < 2; run++) enqueue(&f, c.memory, c.memory + BYTES, stream);
    CHECK_OK(KILN_CU(cuStreamBeginCapture, stream, KILN_CU_CAPTURE_RELAXED));
    enqueue(&f, c.memory, c.memory + 2 * BYTES, stream);
    CHECK_OK(KILN_CU(cuStreamEndCapture, stream, &graph));
    CHECK_OK(KILN_CU(cuGraphInstantiateWithFlags, &executable, graph, 0));
    CHECK_OK(KILN_CU(cuMemcpyHtoDAsync, c.memory, f.source.inputs->data, BYTES, stream));
    CHECK_OK(KILN_CU(cuGraphLaunch, executable, stream));
    check_device_result(f.source.inputs->data, c.memory + 2 * BYTES, stream);
    CHECK_OK(KILN_CU(cuGraphExecDestroy, executable));
    CHECK_OK(KILN_CU(cuGraphDestroy, graph));
    stop_caller(&c);
    stop(&f);
}

static void test_memory_on_the_wrong_side_is_refused(void) {
    fixture f;
    START(&f, branches);
    caller c = start_caller(&f);
    kiln_tensor x = f.source.inputs[0];
    x.memory = KILN_MEMORY_CUDA;
    CHECK_FAILS(kiln_context_run(f.context, NULL, &x, 1),
                "input 'x0': its memory is not on the GPU");
    kiln_output_buffer y = {kiln_cuda_pointer_to(c.memory), BYTES, KILN_MEMORY_HOST};
    kiln_run_options options = {sizeof options, &y};
    CHECK_FAILS(kiln_context_run(f.context, &options, f.source.inputs, 1),
                "output 'y0': its memory is on the GPU");
    check_branches_run(&f, f.context);
    stop_caller(&c);
    stop(&f);
}

static void *run_in_own_context(void *shared) {
    const fixture *f = shared;
    kiln_context *context;
    CHECK_OK(kiln_context_create(f->engine, &context));
    for (int run = 0; run < 5; run++) check_branches_run(f, context);
    kiln_context_destroy(context);
    return NULL;
}

static void test_threads_share_weights_and_kernels(void) {
    enum { THREADS = 4 };
    fixture f;
    start_unmerged_branches(&f);
    long uploads = calls("cuMemcpyHtoD"), modules = calls("cuModuleLoad");
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, run_in_own_context, &f));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    CHECK(mode == MODE_GPU || (calls("cuMemcpyHtoD") == uploads + 5 * THREADS + 1 &&
                               calls("cuModuleLoad") == modules + 1));
    stop(&f);
}

static void case_lookup(sample *s) {
    kiln_value *table = input(s, KILN_F32, SHAPE(5, 4));
    expect(s, kiln_emit_gather(s->b, table, input_in(s, KILN_I64, SHAPE(3), 0, 4), 0));
}

static void test_a_bad_index_fails_only_its_own_run(void) {
    fixture f;
    START(&f, lookup);
    int64_t *indices = f.source.inputs[1].data;
    indices[1] = -6;
    CHECK_FAILS(run_on_host(&f, f.context),
                "node 'lookup' (Gather): index -6 is out of range for an axis of size 5");
    indices[1] = -5;
    CHECK_OK(run_on_host(&f, f.context));
    CHECK(result_of(f.context)[4] == *(float *)f.source.inputs->data);
    stop(&f);
}

static void case_noise(sample *s) {
    kiln_value *noise =
        KILN_EMIT(s->b, &kiln_op_random, NULL, kiln_emit_ints(s->b, (int64_t[]){COUNT}, 1));
    expect(s, plus(s, noise, input_in(s, KILN_F32, SHAPE(COUNT), 0, 0)));
}

static void test_random_numbers_change_with_each_replay(void) {
    fixture f;
    START(&f, noise);
    float last_sum = 0;
    for (int run = 0; run < 4; run++) {
        CHECK_OK(run_on_host(&f, f.context));
        float sum = 0;
        for (const float *y = result_of(f.context); y < result_of(f.context) + COUNT; y++) {
            sum += *y;
            CHECK(*y >= 0 && *y < 1);
        }
        CHECK(fabsf(sum / COUNT - 0.5f) < 0.06f && sum != last_sum);
        last_sum = sum;
    }
    stop(&f);
}

/* Two chains side by side, longer than one group of launches. */
static void case_long_chains(sample *s) {
    kiln_value *x = input_in(s, KILN_F32, SHAPE(COUNT), 1, 1), *left = x, *right = x;
    for (int i = 0; i < LONG_CHAIN; i++) {
        left = plus(s, left, x);
        right = plus(s, x, right);
    }
    expect(s, plus(s, left, right));
}

static void test_a_long_graph_keeps_its_order(void) {
    fixture f;
    START(&f, long_chains);
    for (int run = 1; run <= 2; run++) {
        *(float *)f.source.inputs->data = (float)run;
        CHECK_OK(run_on_host(&f, f.context));
        CHECK(*result_of(f.context) == (float)(run * (2 * LONG_CHAIN + 2)));
    }
    stop(&f);
}

static void case_product(sample *s) {
    kiln_value *x = input(s, KILN_F32, SHAPE(2, 16));
    kiln_value *y = kiln_emit_matmul(s->b, x, weights(s, KILN_F32, SHAPE(16, 8)));
    EXPECT(s, softmax, &(kiln_softmax_attrs){0}, y);
}

static void test_bad_options_are_named(void) {
    fixture f;
    CHECK_FAILS(try_start(&f, (test_case)CASE(product), (kiln_build_options){.kernels = "avx2"}),
                "use wgmma, mma, simt or generic");
    stop(&f);
    CHECK_FAILS(try_start(&f, (test_case)CASE(product), (kiln_build_options){.workspace = 16}),
                "needs a workspace of");
    stop(&f);
    CHECK_FAILS(kiln_cuda_backend.probe(99, false), "there is no cuda:99");
    int version = kiln_cu.version;
    kiln_cu.version = 9000;
    CHECK_FAILS(kiln_cuda_backend.probe(0, true), "is newer than the driver)");
    CHECK_OK(kiln_cuda_backend.probe(0, false));
    kiln_cu.version = version;
}

static void test_a_truncated_cache_is_refused_or_replaced(void) {
    fixture f;
    START(&f, product);
    kiln_device_setup setup = f.engine->device->setup;
    setup.is_building = false;
    int refusals = 0;
    kiln_bytes whole = f.engine->contents.cache;
    for (size_t size = 0; size < whole.size; size += size < 100 ? 1 : (whole.size - size) / 4 + 1) {
        kiln_device *device;
        setup.cache = (kiln_bytes){whole.data, size};
        kiln_error *error = kiln_cuda_backend.open(&setup, &device);
        if (error) CHECK_FAILS(error, "GPU code is damaged");
        if (!error) kiln_cuda_backend.close(device);
        refusals += error != NULL;
    }
    CHECK(refusals > 20 && f.log.notices > 20);
    stop(&f);
}

static void check_reopened(fixture *f, const char *notice) {
    kiln_engine *engine;
    kiln_context *context;
    CHECK_OK(
        reopen(f->engine, (kiln_engine_options){.log = record_log, .log_user = &f->log}, &engine));
    CHECK_OK(kiln_context_create(engine, &context));
    check_branches_run(f, context);
    CHECK(strstr(f->log.last_notice, notice));
    kiln_context_destroy(context);
    kiln_engine_release(engine);
}

static void test_an_engine_moves_to_another_card(void) {
    fixture f;
    START(&f, branches);
    setenv("STAND_IN_ARCHITECTURE", "61", 1);
    check_reopened(&f, "built for sm_90 and this GPU is sm_61, so untuned kernels are compiled");
    setenv("KILN_NVRTC", "/no/libnvrtc.so", 1);
    check_reopened(&f, "running slow, generic kernels");
    setenv("KILN_NVRTC", STAND_IN_NVRTC, 1);
    unsetenv("STAND_IN_ARCHITECTURE");
    stop(&f);
}

static void test_an_old_driver_is_named(void) {
    fixture f;
    START(&f, branches);
    int version = kiln_cu.version;
    kiln_cu.version = 12020;
    kiln_engine *engine;
    CHECK_FAILS(reopen(f.engine, (kiln_engine_options){.device = "cuda"}, &engine),
                "the engine's GPU code needs a driver for CUDA 13, not 12");
    check_reopened(&f, "built for cuda, and is being converted for cpu");
    kiln_cu.version = version;
    stop(&f);
}

static void test_an_engine_for_an_absent_gpu_runs_there_without_nvrtc(void) {
    fixture f;
    long driver_calls = calls("cu");
    CHECK_FAILS(
        try_start(&f, (test_case)CASE(branches), (kiln_build_options){.device = "cuda:sm_90"}),
        "the device cuda:sm_90 only builds engines");
    CHECK(calls("cu") == driver_calls);
    f.log = (log_record){0};
    check_reopened(&f, "");
    CHECK(!f.log.compilations && !f.log.notices);
    stop(&f);
    CHECK_FAILS(
        try_start(&f, (test_case)CASE(branches), (kiln_build_options){.device = "cuda:sm_88"}),
        "sm_88 is no architecture that Kiln knows; use 50, 52");
    stop(&f);
}

static void test_each_driver_call_may_fail(void) {
    for (long left = -1, position = 0; left < 0; position++) {
        fixture f;
        STAND_IN(stand_in_fail_after)(position);
        kiln_error *error = try_start(&f, (test_case)CASE(product),
                                      (kiln_build_options){.effort = KILN_EFFORT_NONE});
        for (int run = 0; !error && run < 3; run++) error = run_on_host(&f, f.context);
        left = STAND_IN(stand_in_fail_after)(-1);
        if (error) CHECK_FAILS(error, "an injected failure");
        for (int run = 0; f.context && run < 2; run++) {
            CHECK_OK(run_on_host(&f, f.context));
            CHECK(fabsf(result_of(f.context)[7] + result_of(f.context)[15] - 1) < 1e-5f);
        }
        stop(&f);
        CHECK(!STAND_IN(stand_in_live_objects)());
    }
}

static void case_wide_product(sample *s) {
    kiln_value *x = input(s, KILN_F32, SHAPE(-2, 64));
    kiln_value *y = kiln_emit_matmul(s->b, x, weights(s, KILN_F32, SHAPE(64, 64)));
    EXPECT(s, softmax, &(kiln_softmax_attrs){1}, y);
}

/* Whichever allocation is the one too many, the run's memory goes back, and a smaller run works. */
static void test_memory_may_run_out(void) {
    enum { WIDTH = 64, MANY_ROWS = 32, WEIGHT_BYTES = WIDTH * WIDTH * sizeof(float) };
    static float x[MANY_ROWS * WIDTH];
    int failures = 0;
    for (int capacity = WEIGHT_BYTES + 2048;; capacity += 4096) {
        fixture f;
        CHECK_OK(try_start(&f, (test_case)CASE(wide_product),
                           (kiln_build_options){.effort = KILN_EFFORT_NONE}));
        kiln_label text = {{0}};
        kiln_label_printf(&text, "%d", capacity);
        setenv("STAND_IN_MEMORY", text.text, 1);
        int64_t shape[] = {MANY_ROWS, WIDTH};
        kiln_tensor input = {NULL, x, shape, 2, KILN_F32};
        kiln_error *error = kiln_context_run(f.context, NULL, &input, 1);
        bool has_fitted = !error;
        CHECK(has_fitted || kiln_error_status(error) == KILN_OUT_OF_MEMORY);
        if (error) CHECK_FAILS(error, "the GPU is out of memory");
        shape[0] = 1;
        CHECK_OK(kiln_context_run(f.context, NULL, &input, 1));
        CHECK(fabsf(result_of(f.context)[WIDTH - 1] - 1.0f / WIDTH) < 1e-6f);
        unsetenv("STAND_IN_MEMORY");
        stop(&f);
        if (has_fitted) break;
        failures++;
    }
    CHECK(failures > 3);
}

/* Longer than the ring, and no multiple of its chunks. */
enum { LARGE = (KILN_CUDA_RING_CHUNKS + 2) * KILN_CUDA_CHUNK_BYTES + 77 };

static kiln_error *copy_there_and_back(kiln_cuda_ring *ring, void *stream, kiln_cuda_address device,
                                       const char *from, char *to) {
    KILN_TRY(kiln_cuda_upload(ring, stream, device, from, LARGE));
    return kiln_cuda_download(ring, stream, to, device, LARGE);
}

static void test_large_copies_pass_through_pinned_chunks(void) {
    fixture f;
    START(&f, branches);
    caller c = start_caller(&f);
    kiln_cuda_address device;
    CHECK_OK(KILN_CU(cuMemAlloc, &device, LARGE));
    char *from = malloc(LARGE), *to = malloc(LARGE);
    CHECK(from && to);
    for (int i = 0; i < LARGE; i++) from[i] = (char)(i % 251);
    for (long left = -1, position = 0; left < 0; position += 3) {
        kiln_cuda_ring ring = {0};
        if (mode != MODE_GPU) STAND_IN(stand_in_fail_after)(position);
        kiln_error *error = copy_there_and_back(&ring, c.streams[0], device, from, to);
        left = mode == MODE_GPU ? 0 : STAND_IN(stand_in_fail_after)(-1);
        if (error) CHECK_FAILS(error, "an injected failure");
        from[LARGE - 1 - position]++;
        CHECK_OK(copy_there_and_back(&ring, c.streams[0], device, from, to));
        CHECK(ring.chunks && !memcmp(from, to, LARGE));
        kiln_cuda_ring_free(&ring);
    }
    free(from);
    free(to);
    CHECK_OK(KILN_CU(cuMemFree, device));
    stop_caller(&c);
    stop(&f);
}

typedef struct lender {
    int budget;                /* How many more blocks it gives. */
    int lent[2], ever_lent[2]; /* By kind. */
} lender;

static void *lend(void *user, kiln_memory kind, size_t size, size_t alignment) {
    lender *l = user;
    if (l->budget <= 0) return NULL;
    l->budget--;
    l->lent[kind]++;
    l->ever_lent[kind]++;
    void *memory = NULL;
    kiln_cuda_address address = 0;
    CHECK(kind == KILN_MEMORY_CUDA ? !kiln_cu.cuMemAlloc(&address, size)
                                   : !posix_memalign(&memory, alignment, size));
    return memory ? memory : kiln_cuda_pointer_to(address);
}

static void take_back(void *user, kiln_memory kind, void *memory) {
    ((lender *)user)->lent[kind]--;
    if (kind == KILN_MEMORY_HOST) free(memory);
    if (kind == KILN_MEMORY_CUDA) CHECK(!kiln_cu.cuMemFree(kiln_cuda_address_of(memory)));
}

static void test_the_callers_allocator_supplies_gpu_memory(void) {
    fixture f;
    start_unmerged_branches(&f);
    lender l = {0};
    kiln_engine_options options = {.device = "cuda",
                                   .kernels = "generic",
                                   .allocate = lend,
                                   .release = take_back,
                                   .allocator_user = &l};
    kiln_engine *engine;
    kiln_context *context;
    CHECK_OK(reopen(f.engine, options, &engine));
    CHECK_OK(kiln_context_create(engine, &context));
    long from_driver = calls("cuMemAlloc");
    int refusals = 0;
    for (kiln_error *error; (error = run_on_host(&f, context)); l.budget = ++refusals) {
        CHECK(kiln_error_status(error) == KILN_OUT_OF_MEMORY && refusals < 10);
        kiln_error_free(error);
    }
    check_branches_run(&f, context);
    CHECK(refusals > 1 && l.lent[KILN_MEMORY_CUDA] > 2);
    CHECK(mode == MODE_GPU || calls("cuMemAlloc") - from_driver == l.ever_lent[KILN_MEMORY_CUDA]);
    kiln_context_destroy(context);
    CHECK(l.lent[KILN_MEMORY_CUDA] == 1); /* The weight. */
    kiln_engine_release(engine);
    CHECK(!l.lent[KILN_MEMORY_CUDA] && !l.lent[KILN_MEMORY_HOST]);
    stop(&f);
}

static void test_the_callers_context_is_used(void) {
    int (*create)(void **, unsigned, int);
    *(void **)&create = driver_function("cuCtxCreate_v2");
    void *own, *current;
    CHECK(!create(&own, 0, 0));
    fixture f;
    START(&f, branches);
    check_branches_run(&f, f.context);
    CHECK_OK(KILN_CU(cuCtxGetCurrent, &current));
    CHECK(f.engine->device->context == own && current == own);
    kiln_cuda_pop_context();
    check_branches_run(&f, f.context);
    stop(&f);
}

int main(int count, char **words) {
    CHECK(count == 2);
    mode = start_mode(words[1]);
    test_moving_pointers_need_no_capture_and_no_wait();
    test_a_run_can_be_captured_by_the_caller();
    test_memory_on_the_wrong_side_is_refused();
    test_threads_share_weights_and_kernels();
    test_a_bad_index_fails_only_its_own_run();
    test_random_numbers_change_with_each_replay();
    test_a_long_graph_keeps_its_order();
    test_bad_options_are_named();
    test_a_truncated_cache_is_refused_or_replaced();
    if (mode != MODE_GPU) test_an_engine_moves_to_another_card();
    if (mode != MODE_GPU) test_an_old_driver_is_named();
    if (mode != MODE_GPU) test_an_engine_for_an_absent_gpu_runs_there_without_nvrtc();
    if (mode != MODE_GPU) test_each_driver_call_may_fail();
    if (mode != MODE_GPU) test_memory_may_run_out();
    test_large_copies_pass_through_pinned_chunks();
    test_the_callers_allocator_supplies_gpu_memory();
    test_the_callers_context_is_used();
    CHECK(mode == MODE_GPU || !STAND_IN(stand_in_live_objects)());
    return 0;
}
