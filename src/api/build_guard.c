#include "api/build_guard.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "api/build_samples.h"
#include "ir/builder.h"
#include "ir/infer.h"
#include "passes/passes.h"
#include "quant/search.h"

enum { MOST_SAMPLES = 64, MOST_SAMPLE_BYTES = 128 << 20, RANKING_SAMPLES = 4 };

/* The tuned kernels of the real engine add in another order than those of a trial. */
static const double gpu_margin = 0.95;

typedef struct kiln_kept_sample {
    kiln_tensor *inputs;
    size_t input_count;
    kiln_view *outputs;
    double harm; /* Its greatest share of an output's squared error, when it was last run. */
} kept_sample;

static size_t output_count(const kiln_guard *guard) {
    return kiln_engine_output_count(guard->engine);
}

kiln_error *kiln_start_trial(kiln_graph *graph, kiln_device_choice device,
                             const kiln_precisions *precisions, const kiln_build_options *options,
                             kiln_engine **out_engine) {
    kiln_engine *engine = *out_engine = kiln_engine_create((kiln_log){0});
    if (!engine) {
        kiln_graph_destroy(graph);
        return kiln_out_of_memory();
    }
    engine->contents.graph = graph;
    engine->contents.precision = precisions->base;
    engine->effort = KILN_EFFORT_NONE;
    engine->weights_are_checked = true;
    kiln_target target = kiln_target_of(device.backend);
    KILN_TRY(kiln_specialize(graph, &target, precisions));
    KILN_TRY(kiln_graph_refresh(graph));
    return kiln_engine_start(engine, device, options->threads, NULL, false);
}

/* ---- Samples. ---- */

bool kiln_guard_has_room(const kiln_guard *guard) {
    return guard->samples.count < MOST_SAMPLES && guard->sample_bytes < MOST_SAMPLE_BYTES;
}

static kiln_error *copy_tensor(kiln_guard *guard, const kiln_tensor *tensor, kiln_view *out) {
    *out = kiln_tensor_view(tensor);
    guard->sample_bytes += kiln_view_size(out);
    out->data = kiln_arena_copy(guard->arena, tensor->data, kiln_view_size(out));
    return out->data ? NULL : kiln_out_of_memory();
}

kiln_error *kiln_guard_keep(kiln_guard *guard, const kiln_tensor *inputs, size_t count,
                            const kiln_context *reference) {
    kiln_view *views = KILN_NEW(guard->arena, kiln_view, count + output_count(guard));
    kiln_tensor *copies = KILN_NEW(guard->arena, kiln_tensor, count);
    if (!views || !copies) return kiln_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        KILN_TRY(copy_tensor(guard, &inputs[i], &views[i]));
        copies[i] = (kiln_tensor){NULL, views[i].data, views[i].shape.dims, inputs[i].rank,
                                  inputs[i].dtype};
        if (!inputs[i].name) continue;
        copies[i].name = kiln_arena_printf(guard->arena, "%s", inputs[i].name);
        if (!copies[i].name) return kiln_out_of_memory();
    }
    for (size_t i = 0; i < output_count(guard); i++) {
        KILN_TRY(copy_tensor(guard, kiln_context_output(reference, i), &views[count + i]));
    }
    KILN_TRY_PUSH(guard->arena, &guard->samples, (kept_sample){copies, count, views + count});
    return NULL;
}

/* ---- Errors. ---- */

/* Of one output, over all samples. For floats these are sums of squares; for other types, counts.
 */
typedef struct deviation {
    double difference, size;
    bool is_float;
} deviation;

static double error_of(const deviation *d) {
    if (d->difference == 0) return 0;
    return d->is_float ? sqrt(d->difference / d->size) : d->difference / d->size;
}

static double size_of(const kiln_view *wanted) {
    int64_t count = kiln_shape_count(&wanted->shape);
    if (!kiln_is_float(wanted->dtype)) return (double)count;
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = kiln_load_float(wanted->dtype, wanted->data, i);
        if (isfinite(value)) sum += value * value;
    }
    return sum;
}

/* An output of another shape, such as one detection more, counts as wholly wrong. */
static double difference_of(const kiln_view *got, const kiln_view *wanted) {
    if (!kiln_shape_equal(&got->shape, &wanted->shape)) return fmax(size_of(got), size_of(wanted));
    double sum = 0;
    for (int64_t i = kiln_shape_count(&got->shape); i-- > 0;) {
        double a = kiln_load_float(got->dtype, got->data, i);
        double b = kiln_load_float(got->dtype, wanted->data, i);
        if (a == b || (isnan(a) && isnan(b))) continue;
        sum += kiln_is_float(got->dtype) ? (a - b) * (a - b) : 1;
    }
    return isnan(sum) ? INFINITY : sum;
}

typedef struct measurement {
    size_t sample_count;
    double enough;      /* It stops once the error is above this. */
    deviation *outputs; /* From start_deviations(). */
    double error;       /* The result: the worst output's. */
} measurement;

/* NULL if memory ran out. */
static deviation *start_deviations(const kiln_guard *guard) {
    deviation *outputs = KILN_NEW(guard->arena, deviation, output_count(guard));
    for (size_t i = 0; outputs && i < output_count(guard); i++) {
        outputs[i].is_float = kiln_is_float(guard->samples.at[0].outputs[i].dtype);
        for (size_t s = 0; s < guard->samples.count; s++) {
            outputs[i].size += size_of(&guard->samples.at[s].outputs[i]);
        }
    }
    return outputs;
}

static kiln_error *measure_sample(const kiln_guard *guard, kiln_context *context,
                                  kept_sample *sample, measurement *m) {
    kiln_error *error = kiln_context_run(context, NULL, sample->inputs, sample->input_count);
    /* FP32 ran on this sample, so the precision has spoilt an index or a size. */
    if (error && kiln_error_status(error) != KILN_INVALID_ARGUMENT) return error;
    sample->harm = 0;
    for (size_t i = 0; i < output_count(guard); i++) {
        double difference = INFINITY;
        if (!error) {
            kiln_view got = kiln_tensor_view(kiln_context_output(context, i));
            difference = difference_of(&got, &sample->outputs[i]);
        }
        m->outputs[i].difference += difference;
        m->error = fmax(m->error, error_of(&m->outputs[i]));
        sample->harm = fmax(sample->harm, difference / m->outputs[i].size);
    }
    kiln_error_free(error);
    return NULL;
}

static kiln_error *measure(const kiln_guard *guard, kiln_engine *engine, measurement *m) {
    kiln_context *context;
    KILN_TRY(kiln_context_create(engine, &context));
    for (size_t i = 0; i < output_count(guard); i++) m->outputs[i].difference = 0;
    kiln_error *error = NULL;
    for (size_t s = 0; !error && s < m->sample_count && m->error <= m->enough; s++) {
        error = measure_sample(guard, context, &guard->samples.at[s], m);
    }
    kiln_context_destroy(context);
    return error;
}

kiln_error *kiln_guard_report(kiln_guard *guard) {
    if (!guard->samples.count) return NULL;
    measurement m = {guard->samples.count, INFINITY, start_deviations(guard)};
    if (!m.outputs) return kiln_out_of_memory();
    KILN_TRY(measure(guard, guard->engine, &m));
    double tolerance = guard->options->tolerance;
    if (tolerance > 0 && m.error > tolerance) {
        return kiln_errorf(KILN_LIMIT_EXCEEDED,
                           "with its tuned kernels the engine's error is %.3g, just above the "
                           "--tolerance; ask for a slightly different one",
                           m.error);
    }
    kiln_text text = {0};
    kiln_text_printf(&text, "error against FP32 on %zu sample%s", m.sample_count,
                     m.sample_count == 1 ? "" : "s");
    for (size_t i = 0; i < output_count(guard); i++) {
        const char *name = guard->engine->outputs[i].name;
        kiln_text_printf(&text, "\n%s  %.3g", name, error_of(&m.outputs[i]));
        if (!isinf(m.outputs[i].difference)) continue;
        kiln_logf(&guard->engine->log, KILN_LOG_NOTICE,
                  "output '%s' overflows or is NaN at this precision; --tolerance 0.01 finds the "
                  "layers at fault and keeps them in FP32",
                  name);
    }
    kiln_error *error = text.failed ? kiln_out_of_memory()
                                    : kiln_graph_add_fact(guard->engine->contents.graph, "accuracy",
                                                          "%s", text.data);
    kiln_text_free(&text);
    return error;
}

/* ---- Raising layers. ---- */

typedef struct raiser {
    kiln_guard *guard;
    kiln_precisions *precisions;
    deviation *outputs;
    KILN_VEC(const char *) names;
    kiln_search search;
    int trial_count;
} raiser;

static kiln_error *try_precisions(raiser *r, measurement *m) {
    const kiln_guard *guard = r->guard;
    kiln_logf(&guard->engine->log, KILN_LOG_PROGRESS,
              "finding the layers that need more precision (trial %d)", ++r->trial_count);
    kiln_graph *graph = NULL;
    kiln_engine *trial = NULL;
    kiln_error *error = kiln_graph_clone(guard->engine->contents.graph, &graph);
    if (error) kiln_graph_destroy(graph);
    if (!error)
        error = kiln_start_trial(graph, guard->device, r->precisions, guard->options, &trial);
    if (!error) error = measure(guard, trial, m);
    kiln_engine_release(trial);
    return error;
}

static kiln_error *run_trial(void *user, bool only_ranks, double *out_error) {
    raiser *r = user;
    measurement m = {r->guard->samples.count, only_ranks ? INFINITY : r->search.tolerance,
                     r->outputs};
    if (only_ranks && m.sample_count > RANKING_SAMPLES) m.sample_count = RANKING_SAMPLES;
    KILN_TRY(try_precisions(r, &m));
    *out_error = m.error;
    return NULL;
}

static kiln_error *name_layer(raiser *r, const char *name, kiln_precision *layer) {
    void **entry = kiln_map_entry(r->guard->arena, &r->precisions->raised, name, strlen(name));
    if (entry && !*entry) *entry = layer;
    return entry ? NULL : kiln_out_of_memory();
}

static kiln_precision *layer_named(const raiser *r, const char *name) {
    return kiln_map_get(&r->precisions->raised, name, strlen(name));
}

/* A layer answers to its other source names too, since fusion varies with the precisions. */
static kiln_error *list_layers_of(raiser *r, const kiln_graph *fused) {
    kiln_arena *arena = r->guard->arena;
    kiln_precision *layers = r->search.layers = KILN_NEW(arena, kiln_precision, fused->node_count);
    if (!layers) return kiln_out_of_memory();
    for (const kiln_node *node = fused->main->first; node; node = kiln_graph_walk_next(node)) {
        if (!kiln_chooses_precision(node) || kiln_rule_for(r->precisions, node) ||
            layer_named(r, node->name))
            continue;
        const char *name = kiln_arena_printf(arena, "%s", node->name);
        if (!name) return kiln_out_of_memory();
        KILN_TRY(name_layer(r, name, &layers[r->names.count]));
        KILN_TRY_PUSH(arena, &r->names, name);
    }
    for (const kiln_node *node = fused->main->first; node; node = kiln_graph_walk_next(node)) {
        kiln_precision *layer = kiln_chooses_precision(node) ? layer_named(r, node->name) : NULL;
        for (const kiln_source *source = node->merged; layer && source; source = source->next) {
            KILN_TRY(name_layer(r, source->name, layer));
        }
    }
    r->search.count = r->names.count;
    return NULL;
}

/* Leaves them all in FP32. */
static kiln_error *list_layers(raiser *r) {
    kiln_graph *fused = NULL;
    kiln_error *error = kiln_graph_clone(r->guard->engine->contents.graph, &fused);
    if (!error)
        error =
            kiln_specialize(fused, &(kiln_target){.computes_fp16 = true}, &(kiln_precisions){0});
    if (!error) error = list_layers_of(r, fused);
    kiln_graph_destroy(fused);
    return error;
}

static kiln_error *record_raised(const raiser *r) {
    kiln_text text = {0};
    for (size_t i = 0; i < r->names.count; i++) {
        if (r->search.layers[i] == r->search.low) continue;
        kiln_text_printf(&text, "%s%s=%s", text.size ? "\n" : "", r->names.at[i],
                         kiln_precision_name(r->search.layers[i]));
    }
    kiln_error *error = text.failed ? kiln_out_of_memory()
                                    : kiln_graph_add_fact(r->guard->engine->contents.graph,
                                                          "raised", "%s", kiln_text_string(&text));
    kiln_text_free(&text);
    return error;
}

static int compare_harm(const void *a, const void *b) {
    double first = ((const kept_sample *)a)->harm, second = ((const kept_sample *)b)->harm;
    return (first < second) - (first > second);
}

kiln_error *kiln_guard_raise_layers(kiln_guard *guard, kiln_precisions *precisions) {
    const bool is_gpu = guard->device.backend->has_device_memory;
    raiser r = {guard, precisions, start_deviations(guard)};
    if (!r.outputs) return kiln_out_of_memory();
    r.search = (kiln_search){
        .low = precisions->base,
        .middle = kiln_precision_beside_int8(is_gpu && precisions->base == KILN_PRECISION_INT8),
        .tolerance = guard->options->tolerance * (is_gpu ? gpu_margin : 1),
        .trial = run_trial,
        .user = &r};
    measurement as_asked = {guard->samples.count, INFINITY, r.outputs}, at_best = as_asked;
    KILN_TRY(try_precisions(&r, &as_asked));
    if (as_asked.error <= r.search.tolerance) return NULL;
    /* The worst samples rank the layers, and end a failing trial soonest. */
    qsort(guard->samples.at, guard->samples.count, sizeof(kept_sample), compare_harm);

    KILN_TRY(list_layers(&r));
    KILN_TRY(try_precisions(&r, &at_best));
    if (at_best.error > r.search.tolerance) {
        return kiln_errorf(KILN_LIMIT_EXCEEDED,
                           "--tolerance %g cannot be met: with every layer in FP32%s the error is "
                           "still %.3g; allow more",
                           guard->options->tolerance,
                           precisions->rules.count ? " that --layer-precision leaves free," : "",
                           at_best.error);
    }
    KILN_TRY(kiln_search_precisions(&r.search));
    return record_raised(&r);
}
