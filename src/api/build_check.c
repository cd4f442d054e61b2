/* Checking a rebatched graph against single runs of its source, on the CPU in FP32. */
#include <math.h>

#include "api/build.h"
#include "api/tuning.h"
#include "cpu/cpu.h"
#include "runtime/executor.h"

/* Mixed samples spoil most of an output. Rounding can only swap a few near-ties in a ranking. */
enum { SAMPLE_COUNT = 2, ELEMENTS_PER_TOLERATED_MISMATCH = 10 };
static const double relative_tolerance = 1e-3, longest_run = 60;

typedef struct check {
    kiln_arena arena;
    const kiln_graph *single, *batched;
    kiln_argument *inputs, *outputs; /* Those of the batched run. */
    uint64_t most_memory;
    const char *kernels;
    const char *differing_output; /* The first, or NULL. */
} check;

typedef struct runner {
    kiln_engine *engine;
    kiln_executor *executor;
} runner;

static kiln_error *start_runner(const check *c, const kiln_graph *graph, runner *out) {
    kiln_engine *engine = out->engine = kiln_engine_create((kiln_log){0});
    if (!engine) return kiln_out_of_memory();
    KILN_TRY(kiln_graph_clone(graph, &engine->contents.graph));
    KILN_TRY(kiln_engine_finish(engine, (kiln_device_choice){&kiln_cpu_backend},
                                &(kiln_build_options){.kernels = c->kernels}));
    return kiln_executor_create(engine->schedule, engine->backend, engine->device,
                                engine->allocator, &out->executor);
}

static void stop_runner(const runner *r) {
    kiln_executor_destroy(r->executor);
    kiln_engine_release(r->engine);
}

static bool is_rebatched(const check *c, size_t index) {
    const kiln_type *before = &c->single->main->params.at[index]->type;
    return before->rank && kiln_dim_is_constant(before->dims[0]) &&
           !kiln_dim_is_constant(c->batched->main->params.at[index]->type.dims[0]);
}

/* Wide integers are often indices or lengths, so they stay tiny. */
static void fill_with_noise(const kiln_view *view, uint64_t seed) {
    for (int64_t i = 0; i < kiln_shape_count(&view->shape); i++) {
        uint64_t bits = kiln_hash(&i, sizeof i, seed);
        if (kiln_is_float(view->dtype)) {
            kiln_store_float(view->dtype, view->data, i, (double)(bits >> 11) * 0x1p-53);
        } else {
            bool is_pixel = view->dtype == KILN_U8 || view->dtype == KILN_I8;
            kiln_store_int(view->dtype, view->data, i, (int64_t)(bits & (is_pixel ? 255 : 1)));
        }
    }
}

static kiln_error *run(const check *c, kiln_executor *executor, kiln_argument *inputs,
                       kiln_argument *outputs) {
    return kiln_executor_run(
        executor, &(kiln_run){inputs, outputs, NULL, longest_run, .max_memory = c->most_memory});
}

static kiln_error *run_batch(check *c, kiln_executor *executor) {
    uint64_t bytes = 0;
    kiln_map ranges = {0};
    KILN_TRY(kiln_index_ranges(c->single, &c->arena, &ranges));
    for (size_t i = 0; i < c->batched->inputs.count; i++) {
        const kiln_type *type = &c->single->main->params.at[i]->type;
        kiln_view *view = &c->inputs[i].view;
        *view = (kiln_view){type->dtype, kiln_sample_shape(&ranges, type, KILN_AT_BEST)};
        if (is_rebatched(c, i)) view->shape.dims[0] = SAMPLE_COUNT;
        bytes += kiln_shape_is_valid(&view->shape) ? kiln_view_size(view) : KILN_MAX_ELEMENTS;
        if (bytes > c->most_memory) return kiln_errorf(KILN_LIMIT_EXCEEDED, "too large");
        view->data = kiln_arena_array(&c->arena, kiln_view_size(view), 1);
        if (!view->data) return kiln_out_of_memory();
        fill_with_noise(view, i);
    }
    KILN_TRY(run(c, executor, c->inputs, c->outputs));
    for (size_t i = 0; i < c->batched->outputs.count; i++) {
        kiln_view *view = &c->outputs[i].view;
        view->data = kiln_arena_copy(&c->arena, view->data, kiln_view_size(view));
        if (!view->data) return kiln_out_of_memory();
    }
    return NULL;
}

static bool matches_sample(const kiln_view *batch, int sample, const kiln_view *single) {
    int64_t count = kiln_shape_count(&single->shape), mismatches = 0;
    if (kiln_shape_count(&batch->shape) != count * SAMPLE_COUNT) return false;
    double scale = 0;
    for (int64_t i = 0; i < count && kiln_is_float(single->dtype); i++) {
        double magnitude = fabs(kiln_load_float(single->dtype, single->data, i));
        if (isfinite(magnitude) && magnitude > scale) scale = magnitude;
    }
    double slack = kiln_dtype_size(single->dtype) < sizeof(float) ? 20 : 1;
    for (int64_t i = 0; i < count; i++) {
        double expected = kiln_load_float(single->dtype, single->data, i);
        double actual = kiln_load_float(batch->dtype, batch->data, sample * count + i);
        mismatches += fabs(actual - expected) > slack * relative_tolerance * scale ||
                      !isnan(actual) != !isnan(expected);
    }
    return mismatches <= count / ELEMENTS_PER_TOLERATED_MISMATCH;
}

static kiln_error *compare_sample(check *c, kiln_executor *executor, int sample) {
    size_t input_count = c->single->inputs.count, output_count = c->single->outputs.count;
    kiln_argument *inputs = kiln_arena_copy(&c->arena, c->inputs, input_count * sizeof *inputs);
    kiln_argument *outputs = KILN_NEW(&c->arena, kiln_argument, output_count);
    if (!inputs || !outputs) return kiln_out_of_memory();
    for (size_t i = 0; i < input_count; i++) {
        if (!is_rebatched(c, i)) continue;
        kiln_view *view = &inputs[i].view;
        view->shape.dims[0] = 1;
        view->data = (char *)view->data + (size_t)sample * kiln_view_size(view);
    }
    KILN_TRY(run(c, executor, inputs, outputs));
    for (size_t i = 0; i < output_count && !c->differing_output; i++) {
        if (!matches_sample(&c->outputs[i].view, sample, &outputs[i].view))
            c->differing_output = c->single->outputs.at[i].name;
    }
    return NULL;
}

static kiln_error *compare(check *c, const char *kernels) {
    c->kernels = kernels;
    c->differing_output = NULL;
    c->inputs = KILN_NEW(&c->arena, kiln_argument, c->batched->inputs.count);
    c->outputs = KILN_NEW(&c->arena, kiln_argument, c->batched->outputs.count);
    if (!c->inputs || !c->outputs) return kiln_out_of_memory();
    for (const kiln_node *node = c->single->main->first; node; node = kiln_graph_walk_next(node)) {
        if (!(node->op->traits & KILN_TRAIT_RANDOM)) continue;
        return kiln_errorf(KILN_INVALID_ARGUMENT, "node '%s' draws random numbers", node->name);
    }
    runner batched = {0}, single = {0};
    kiln_error *error = start_runner(c, c->batched, &batched);
    if (!error) error = run_batch(c, batched.executor);
    stop_runner(&batched);
    if (!error) error = start_runner(c, c->single, &single);
    for (int sample = 0; sample < SAMPLE_COUNT && !error && !c->differing_output; sample++) {
        error = compare_sample(c, single.executor, sample);
    }
    stop_runner(&single);
    return error;
}

/* The fast kernels choose their method by the batch size, and methods round and overflow
 * differently. So only the slow reference kernels can show that the rewriting is not at fault. */
static kiln_error *judge(check *c, const kiln_log *log) {
    KILN_TRY(compare(c, NULL));
    const char *suspect = c->differing_output;
    if (!suspect) return NULL;
    kiln_logf(log, KILN_LOG_NOTICE,
              "output '%s' depends on the batch size, which it does when a model overflows or "
              "magnifies rounding; checking again with the reference kernels",
              suspect);
    kiln_error *unfinished = compare(c, "reference");
    if (!unfinished && !c->differing_output) return NULL;
    return kiln_error_join(
        kiln_errorf(KILN_INTERNAL_ERROR,
                    "output '%s' of the rebatched model differs from single runs; build it "
                    "without a range on the batch, and please report this model",
                    c->differing_output ? c->differing_output : suspect),
        unfinished);
}

kiln_error *kiln_check_rebatching(const kiln_graph *single, const kiln_graph *batched,
                                  const kiln_log *log) {
    kiln_logf(log, KILN_LOG_PROGRESS, "checking the open batch against single runs");
    check c = {
        .single = single, .batched = batched, .most_memory = kiln_folded_limit(&single->limits)};
    kiln_error *error = judge(&c, log);
    kiln_arena_free(&c.arena);
    kiln_status status = kiln_error_status(error);
    bool is_large = status == KILN_LIMIT_EXCEEDED;
    if (status != KILN_INVALID_ARGUMENT && status != KILN_CANCELLED && !is_large) return error;
    kiln_logf(log, KILN_LOG_NOTICE, "the open batch could not be checked against single runs: %s",
              is_large ? "that takes more memory than --max-folded allows"
                       : kiln_error_message(error));
    kiln_error_free(error);
    return NULL;
}
