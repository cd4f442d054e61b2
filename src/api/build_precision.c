#include "api/build_precision.h"

#include <math.h>
#include <string.h>

#include "api/build_samples.h"
#include "cpu/cpu.h"
#include "passes/int8/int8.h"
#include "passes/int8/sites.h"
#include "quant/cache.h"
#include "quant/calibrator.h"

static const double usual_percentile = 99.999;

static kiln_error *unless(bool is_right, kiln_error *mistakes, const char *message) {
    if (is_right) return mistakes;
    return kiln_error_join(mistakes, kiln_errorf(KILN_INVALID_ARGUMENT, "%s", message));
}

static kiln_error *read_options(kiln_arena *arena, const kiln_build_options *o,
                                kiln_precisions *out) {
    *out = (kiln_precisions){.base = o->precision, .default_range = o->default_range};
    kiln_error *mistakes = kiln_parse_precision_rules(arena, o->layer_precisions, out);
    mistakes = unless((unsigned)o->precision <= KILN_PRECISION_INT8, mistakes,
                      "the precision is no kiln_precision");
    mistakes = unless((unsigned)o->calibration_method <= KILN_CALIBRATE_ENTROPY, mistakes,
                      "the calibration method is no kiln_calibration_method");
    mistakes = unless(o->percentile == 0 || (o->percentile > 50 && o->percentile <= 100), mistakes,
                      "--percentile must be above 50 and at most 100, such as 99.99");
    mistakes =
        unless(o->percentile == 0 || o->calibration_method == KILN_CALIBRATE_PERCENTILE, mistakes,
               "--percentile belongs to --calibration-method percentile; drop one of the two");
    mistakes = unless(o->default_range >= 0 && isfinite(o->default_range), mistakes,
                      "the default range must be a positive number");
    mistakes = unless(o->tolerance >= 0 && isfinite(o->tolerance), mistakes,
                      "--tolerance must be a positive number, such as 0.01");
    mistakes = unless(!(o->tolerance > 0) || o->next_sample, mistakes,
                      "--tolerance needs samples to measure the error on: add --calibration DIR");
    mistakes =
        unless(!(o->tolerance > 0) || !o->refittable, mistakes,
               "a refit has no samples with which to keep a --tolerance; name the layers that "
               "it moves with --layer-precision instead");
    mistakes = unless(
        !o->unoptimized || !(o->precision || o->layer_precisions.count || o->next_sample), mistakes,
        "an unoptimized engine keeps the model's own precision; drop one of the two");
    return unless(kiln_asks_for(out, KILN_PRECISION_INT8) ||
                      !(o->calibration_cache || o->calibration_method || o->percentile > 0),
                  mistakes,
                  "only INT8 is calibrated: add --precision int8, or leave out the calibration's "
                  "cache and method");
}

kiln_error *kiln_check_precision_options(const kiln_build_options *options) {
    kiln_arena arena = {0};
    kiln_precisions ignored;
    kiln_error *mistakes = read_options(&arena, options, &ignored);
    kiln_arena_free(&arena);
    return mistakes;
}

/* ---- Running the samples in FP32. ---- */

typedef struct sampler {
    kiln_guard *guard;
    bool calibrates;
    kiln_calibrator calibrator;
    kiln_engine *reference;
    kiln_context *context;
    kiln_sample_reader reader;
    size_t count;
} sampler;

/* The CPU, so that ranges do not depend on the device; but a plugin may have GPU code only. */
static kiln_device_choice reference_device(const kiln_guard *guard) {
    const kiln_node *node = guard->engine->contents.graph->main->first;
    while (node && node->op->id != KILN_OP_PLUGIN) node = kiln_graph_walk_next(node);
    return node && !guard->device.is_absent ? guard->device
                                            : (kiln_device_choice){&kiln_cpu_backend};
}

static kiln_error *start_reference(sampler *s) {
    const kiln_guard *guard = s->guard;
    kiln_graph *graph = NULL;
    kiln_error *error = kiln_graph_clone(guard->engine->contents.graph, &graph);
    if (!error && s->calibrates)
        error = kiln_calibrator_attach(guard->arena, graph, &s->calibrator);
    if (error) {
        kiln_graph_destroy(graph);
        return error;
    }
    KILN_TRY(kiln_start_trial(graph, reference_device(guard), &(kiln_precisions){0}, guard->options,
                              &s->reference));
    s->reader =
        (kiln_sample_reader){guard->options, s->reference, kiln_engine_output_count(guard->engine)};
    return kiln_context_create(s->reference, &s->context);
}

static bool keeps_samples(const kiln_guard *guard) {
    return !guard->device.is_absent && kiln_guard_has_room(guard);
}

static kiln_error *run_samples(sampler *s) {
    kiln_guard *guard = s->guard;
    for (kiln_sample_reader *r = &s->reader; s->calibrates || keeps_samples(guard); s->count++) {
        KILN_TRY(kiln_read_sample(r));
        if (!r->tensors) break;
        kiln_logf(&guard->engine->log, KILN_LOG_PROGRESS, "running sample %zu in FP32",
                  s->count + 1);
        KILN_TRY(kiln_context_run(s->context, NULL, r->tensors, r->count));
        KILN_TRY(kiln_calibrator_add(&s->calibrator, s->context));
        if (keeps_samples(guard))
            KILN_TRY(kiln_guard_keep(guard, r->tensors, r->count, s->context));
    }
    return NULL;
}

static kiln_error *use_samples(kiln_guard *guard, bool calibrates) {
    const kiln_build_options *options = guard->options;
    sampler s = {guard, calibrates};
    kiln_error *error = start_reference(&s);
    if (!error) {
        error = run_samples(&s);
        error = kiln_error_note(error, "calibration sample %zu", s.reader.given_count);
    }
    if (!error && !s.count)
        error = kiln_errorf(KILN_INVALID_ARGUMENT, "the calibration has no samples");
    if (!error && calibrates) {
        kiln_calibrator_write_cache(&s.calibrator, options->calibration_method,
                                    options->percentile > 0 ? options->percentile
                                                            : usual_percentile,
                                    &guard->engine->calibration_cache);
    }
    kiln_arena_free(&s.reader.arena);
    kiln_context_destroy(s.context);
    kiln_engine_release(s.reference);
    return error;
}

/* ---- Ranges. ---- */

static kiln_error *check_coverage(const kiln_guard *guard, const kiln_precisions *precisions) {
    kiln_sites sites;
    KILN_TRY(kiln_find_sites(guard->arena, guard->engine->contents.graph, &sites));
    size_t needed = 0, missing = 0;
    const char *example = NULL;
    for (size_t n = 0; n < sites.count; n++) {
        const kiln_site *site = &sites.at[n];
        if (!site->is_layer_input) continue;
        needed++;
        if (kiln_map_get(&precisions->ranges, site->name, strlen(site->name))) continue;
        if (!missing++) example = site->name;
    }
    if (!missing) return NULL;
    if (precisions->default_range > 0) {
        kiln_graph *graph = guard->engine->contents.graph;
        KILN_TRY(kiln_graph_add_fact(graph, "invented_ranges",
                                     "%zu of %zu INT8 ranges are invented, so this engine is for "
                                     "timing only; calibrate it to get right results",
                                     missing, needed));
        kiln_logf(&guard->engine->log, KILN_LOG_NOTICE, "%s",
                  kiln_graph_fact(graph, "invented_ranges"));
        return NULL;
    }
    if (missing == needed) {
        return kiln_errorf(
            KILN_INVALID_ARGUMENT,
            "%s has no range for any of the model's tensors, such as '%s'; %s",
            guard->options->calibration_cache ? "the calibration cache" : "calibration", example,
            guard->options->calibration_cache ? "is it another model's?"
                                              : "are the samples all zero?");
    }
    kiln_logf(&guard->engine->log, KILN_LOG_NOTICE,
              "%zu of %zu tensors have no INT8 range, such as '%s', so the layers that read them "
              "stay in floats",
              missing, needed, example);
    return NULL;
}

static kiln_error *read_ranges(const kiln_guard *guard, kiln_precisions *precisions) {
    kiln_text *cache = &guard->engine->calibration_cache;
    if (guard->options->calibration_cache) kiln_text_puts(cache, guard->options->calibration_cache);
    if (cache->failed) return kiln_out_of_memory();
    if (cache->size || guard->options->calibration_cache) {
        KILN_TRY_NOTE(kiln_cache_read(guard->arena, kiln_text_string(cache), &precisions->ranges),
                      "the calibration cache");
    } else if (precisions->default_range == 0) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "INT8 needs to know the ranges of the model's tensors: give real inputs "
                           "with --calibration DIR, or a --calibration-cache");
    }
    return check_coverage(guard, precisions);
}

kiln_error *kiln_settle_precisions(kiln_guard *guard, kiln_precisions *out) {
    const kiln_build_options *options = guard->options;
    const kiln_log *log = &guard->engine->log;
    KILN_TRY(read_options(guard->arena, options, out));
    KILN_TRY(kiln_check_precision_rules(out, guard->engine->contents.graph));
    if (options->tolerance > 0 && guard->device.is_absent) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "--tolerance needs the GPU itself, to run the engine on");
    }
    bool needs_ranges = kiln_asks_for(out, KILN_PRECISION_INT8) &&
                        !kiln_is_quantised(guard->engine->contents.graph);
    bool calibrates = needs_ranges && options->next_sample && !options->calibration_cache;
    if (options->calibration_cache && !needs_ranges) {
        kiln_logf(log, KILN_LOG_NOTICE,
                  "the model is quantised already, so the calibration cache has no effect");
    } else if (!calibrates && (options->calibration_method || options->percentile > 0)) {
        kiln_logf(log, KILN_LOG_NOTICE,
                  "the ranges are known already, so the calibration method has no effect");
    }
    if (options->next_sample && guard->device.is_absent) {
        kiln_logf(log, KILN_LOG_NOTICE, "without the GPU the engine's error cannot be measured");
    }
    if (options->next_sample && (calibrates || keeps_samples(guard)))
        KILN_TRY(use_samples(guard, calibrates));
    if (needs_ranges) KILN_TRY(read_ranges(guard, out));
    return options->tolerance > 0 ? kiln_guard_raise_layers(guard, out) : NULL;
}
