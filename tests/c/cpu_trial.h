/* Runs a graph with every CPU kernel family that this processor has, against the reference one. */
#ifndef KILN_TESTS_CPU_TRIAL_H
#define KILN_TESTS_CPU_TRIAL_H

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cpu_features.h"
#include "base/integer.h"
#include "check.h"
#include "cpu/cpu.h"
#include "cpu/job.h"
#include "ir/print.h"
#include "ops/emit.h"
#include "runtime/executor.h"

enum { MOST_TRIAL_INPUTS = 24, MOST_TRIAL_OUTPUTS = 4 };

static uint64_t random_state = 1;
static kiln_text kernels_seen;

/* From `low` to `high`, both included. */
static inline int64_t between(int64_t low, int64_t high) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((random_state >> 24) % (uint64_t)(high - low + 1));
}

static inline bool one_in(int chances) {
    return between(1, chances) == 1;
}

#define ONE_OF(...)                                                                                \
    ((const int64_t[]){__VA_ARGS__})[between(0, KILN_COUNT_OF(((int64_t[]){__VA_ARGS__})) - 1)]
#define SHAPE(...) ((kiln_shape){KILN_COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* Mostly 1 to `most`, and now and then 0. */
static inline int64_t size_or_empty(int64_t most) {
    return one_in(30) ? 0 : between(1, most);
}

static inline size_t guarded_length(const kiln_view *view) {
    return kiln_round_up(kiln_view_size(view), (size_t)sysconf(_SC_PAGESIZE));
}

/* Memory that ends at a page which cannot be touched: sanitizers do not see masked accesses. */
static inline kiln_view guarded_view(kiln_dtype dtype, kiln_shape shape) {
    kiln_view view = {dtype, shape};
    size_t length = guarded_length(&view);
    char *base = mmap(NULL, length + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(base != MAP_FAILED && mprotect(base + length, 1, PROT_NONE) == 0);
    view.data = base + length - kiln_view_size(&view);
    return view;
}

static inline void free_guarded(const kiln_view *view) {
    size_t length = guarded_length(view);
    munmap((char *)view->data + kiln_view_size(view) - length, length + 1);
}

static inline void fill_randomly(const kiln_view *view, double low, double high) {
    for (int64_t i = 0, count = kiln_shape_count(&view->shape); i < count; i++) {
        double value = kiln_is_float(view->dtype)
                           ? low + (high - low) * (double)between(0, 99999) / 99999
                       : view->dtype == KILN_BOOL ? (double)between(0, 1)
                                                  : (double)between((int64_t)low, (int64_t)high);
        kiln_store_float(view->dtype, view->data, i, value);
    }
}

/* Clears all but about `kept` in a hundred, in runs of `run` elements. */
static inline void clear_most(const kiln_view *view, int64_t kept, int64_t run) {
    bool is_kept = false;
    for (int64_t i = 0, count = kiln_shape_count(&view->shape); i < count; i++) {
        if (i % run == 0) is_kept = between(1, 100) <= kept;
        if (!is_kept) kiln_store_float(view->dtype, view->data, i, 0);
    }
}

typedef struct trial {
    kiln_builder b;
    kiln_argument inputs[MOST_TRIAL_INPUTS];
    int input_count;
    double tolerance; /* As a share of the expected value's size, plus 1. */
    int integer_tolerance;
    int threads; /* 0: a random count for each run. */
    uint64_t workspace;
    bool allows_bf16, has_bytes; /* Else the families with extensions repeat others. */
} trial;

static inline trial begin_trial(double tolerance) {
    kiln_graph *graph;
    CHECK_OK(kiln_graph_create(&graph));
    return (trial){.b = kiln_builder_at_end(graph->main), .tolerance = tolerance};
}

static inline kiln_value *input_in(trial *t, kiln_dtype dtype, kiln_shape shape, double low,
                                   double high) {
    const kiln_type type = kiln_type_of(dtype, &shape);
    const char name[] = {(char)('a' + t->input_count), '\0'};
    kiln_value *value;
    CHECK(t->input_count < MOST_TRIAL_INPUTS);
    CHECK_OK(kiln_graph_add_input(t->b.graph, name, &type, NULL, &value));
    t->inputs[t->input_count].view = guarded_view(dtype, shape);
    fill_randomly(&t->inputs[t->input_count++].view, low, high);
    return value;
}

static inline kiln_value *input(trial *t, kiln_shape shape) {
    return input_in(t, KILN_F32, shape, -2, 2);
}

/* Scaled so that sums over all axes but the first are about 1. */
static inline kiln_value *weights(trial *t, kiln_dtype dtype, kiln_shape shape,
                                  kiln_packing packing) {
    const double limit = 1.5 / sqrt((double)kiln_max(kiln_shape_product(&shape, 1, shape.rank), 1));
    const kiln_view plain = guarded_view(dtype, shape);
    fill_randomly(&plain, dtype == KILN_I8 ? INT8_MIN : -limit,
                  dtype == KILN_I8 ? INT8_MAX : limit);
    const kiln_view packed = {dtype, shape,
                              kiln_aligned_alloc(kiln_packed_size(packing, dtype, &shape))};
    kiln_pack(packing, &plain, packed.data);
    free_guarded(&plain);
    kiln_value *value;
    CHECK_OK(kiln_graph_constant(t->b.graph, &packed, packing, KILN_TAKE, &value));
    return value;
}

/* In any of the forms that weights come in. */
static inline kiln_value *any_weights(trial *t, kiln_shape shape) {
    if (one_in(8)) return input_in(t, KILN_F32, shape, -0.2, 0.2);
    return weights(t, (kiln_dtype)ONE_OF(KILN_F32, KILN_F32, KILN_F16, KILN_BF16), shape,
                   one_in(6) ? KILN_PACKING_PLAIN : KILN_PACKING_PANEL16);
}

static inline kiln_shape shape_of(const kiln_value *value) {
    kiln_shape shape;
    CHECK(kiln_type_is_static(&value->type, &shape));
    return shape;
}

/* A shape that broadcasts to `shape`. */
static inline kiln_shape thinned(kiln_shape shape) {
    kiln_shape thin = {(int)between(0, shape.rank)};
    for (int i = 0; i < thin.rank; i++)
        thin.dims[i] = one_in(3) ? 1 : shape.dims[shape.rank - thin.rank + i];
    return thin;
}

/* An input that is, half of the time, some channels of a wider one: kernels then see a pitch. */
static inline kiln_value *pitched_input_of(trial *t, kiln_dtype dtype, kiln_shape shape) {
    const double low = dtype == KILN_I8 ? INT8_MIN : dtype == KILN_U8 ? 0 : -2;
    const double high = kiln_is_byte(dtype) ? low + UINT8_MAX : 2;
    if (!shape.rank || one_in(2)) return input_in(t, dtype, shape, low, high);
    const int64_t start = between(0, 5), end = start + shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 1] = end + between(0, 5);
    return kiln_emit_slice(&t->b, input_in(t, dtype, shape, low, high), -1, kiln_dim_of(start),
                           kiln_dim_of(end));
}

static inline kiln_value *pitched_input(trial *t, kiln_shape shape) {
    return pitched_input_of(t, KILN_F32, shape);
}

/* `value`, or half of the time its Concat with more channels, which gives its kernel a pitch. */
static inline kiln_value *pitched_output(trial *t, kiln_value *value) {
    CHECK_OK(kiln_builder_take_error(&t->b));
    kiln_shape shape = shape_of(value);
    if (!shape.rank || one_in(2)) return value;
    shape.dims[shape.rank - 1] = between(1, 5);
    kiln_value *other = input_in(t, value->type.dtype, shape, 0, 9);
    return kiln_emit_concat(&t->b, (kiln_value *[]){other, value, other}, (int)between(2, 3), -1);
}

static inline kiln_error *note_kernels(void *user, kiln_session *session, const kiln_plan *plan,
                                       const kiln_bindings *bindings) {
    (void)user, (void)session, (void)bindings;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const kiln_step *step = plan->steps.at[i];
        kiln_text_printf(&kernels_seen, "<%s%s>",
                         step->merged_into                                       ? "merged "
                         : step->loop_first                                      ? "sliced "
                         : ((const kiln_cpu_job *)step->kernel)->has_overwritten ? "overwriting "
                         : step->outputs[0]->pitch                               ? "pitched "
                                                                                 : "",
                         step->kernel_name);
    }
    return NULL;
}

/* So that a test cannot pass by comparing the reference kernel with itself. */
static inline bool has_run(const char *kernel) {
    return kernels_seen.data && strstr(kernels_seen.data, kernel);
}

static inline void run_trial(const trial *t, const kiln_schedule *schedule, const char *family,
                             const kiln_view *outputs, size_t count) {
    const kiln_device_setup setup = {.graph = t->b.graph,
                                     .threads =
                                         t->threads ? t->threads : (int)ONE_OF(1, 2, 2, 3, 7),
                                     .kernels = family,
                                     .workspace = t->workspace,
                                     .allows_bf16 = t->allows_bf16};
    kiln_argument arguments[MOST_TRIAL_OUTPUTS];
    for (size_t i = 0; i < count; i++) {
        memset(outputs[i].data, 0x7f, kiln_view_size(&outputs[i]));
        arguments[i] = (kiln_argument){outputs[i], KILN_ON_HOST, kiln_view_size(&outputs[i])};
    }
    kiln_device *device;
    kiln_executor *executor;
    CHECK_OK(kiln_cpu_backend.open(&setup, &device));
    CHECK_OK(
        kiln_executor_create(schedule, &kiln_cpu_backend, device, (kiln_allocator){0}, &executor));
    kiln_executor_observe(executor, &(kiln_observer){.after_plan = note_kernels});
    CHECK_OK(kiln_executor_run(executor, &(kiln_run){t->inputs, arguments}));
    kiln_executor_destroy(executor);
    kiln_cpu_backend.close(device);
}

static inline void compare_views(const trial *t, const char *family, const kiln_view *got,
                                 const kiln_view *expected) {
    const double rounding = got->dtype == KILN_F16 ? 1e-3 : got->dtype == KILN_BF16 ? 8e-3 : 0;
    const double tolerance = kiln_is_float(got->dtype) ? t->tolerance + rounding : 0;
    for (int64_t i = 0, count = kiln_shape_count(&got->shape); i < count; i++) {
        double a = kiln_load_float(got->dtype, got->data, i),
               b = kiln_load_float(got->dtype, expected->data, i);
        if (a == b || (isnan(a) && isnan(b)) ||
            (isfinite(b) &&
             fabs(a - b) <=
                 tolerance * (1 + fabs(b)) + (kiln_is_byte(got->dtype) ? t->integer_tolerance : 0)))
            continue;
        kiln_text graph = {0};
        kiln_graph_print(t->b.graph, &graph);
        fprintf(stderr, "%s%s: element %lld is %.9g, not %.9g\n", graph.data, family, (long long)i,
                a, b);
        exit(1);
    }
}

static inline void finish_trial_with(trial *t, kiln_value *const *values, size_t count) {
    static const char *const names[MOST_TRIAL_OUTPUTS] = {"y0", "y1", "y2", "y3"};
    CHECK_OK(kiln_builder_take_error(&t->b));
    CHECK_OK(kiln_graph_set_outputs(t->b.graph, names, values, count));
    kiln_schedule *schedule;
    CHECK_OK(kiln_schedule_create(t->b.graph, &schedule));
    kiln_view expected[MOST_TRIAL_OUTPUTS], got[MOST_TRIAL_OUTPUTS];
    for (size_t i = 0; i < count; i++) {
        expected[i] = guarded_view(values[i]->type.dtype, shape_of(values[i]));
        got[i] = guarded_view(values[i]->type.dtype, shape_of(values[i]));
    }
    run_trial(t, schedule, "reference", expected, count);
    for (const kiln_cpu_family *family = kiln_cpu_families; family->kernels; family++) {
        if (family->needs & ~kiln_cpu_features()) continue;
        if (family->kernels == family[1].kernels && !t->allows_bf16 && !t->has_bytes) continue;
        run_trial(t, schedule, family->name, got, count);
        for (size_t i = 0; i < count; i++) compare_views(t, family->name, &got[i], &expected[i]);
    }
    for (size_t i = 0; i < count; i++) {
        free_guarded(&expected[i]);
        free_guarded(&got[i]);
    }
    for (int i = 0; i < t->input_count; i++) free_guarded(&t->inputs[i].view);
    kiln_schedule_destroy(schedule);
    kiln_graph_destroy(t->b.graph);
}

static inline void finish_trial(trial *t, kiln_value *value) {
    finish_trial_with(t, &value, 1);
}

/* An argument on the command line multiplies the number of trials. */
static inline void repeat(void (*test)(void), int count, char *const *argv) {
    for (long i = count * (argv[1] ? strtol(argv[1], NULL, 10) : 1); i > 0; i--) test();
}

#endif
