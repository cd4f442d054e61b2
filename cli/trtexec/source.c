#include "trtexec/source.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "api/engine.h"
#include "base/allowance.h"
#include "base/clock.h"
#include "base/file.h"
#include "trtexec/log.h"

/* What trtexec takes every tensor's range to be when nothing calibrates INT8. */
static const double timing_range = 4;

static const char *device_of(trt_arguments *arguments) {
    const char *device = trt_value(arguments, "device");
    if (!device || !strcmp(device, "0")) return "auto";
    bool is_number = !device[strspn(device, "0123456789")];
    return is_number ? kiln_arena_printf(&arguments->arena, "cuda:%s", device) : device;
}

/* On a CPU the contexts share the cores. */
static int32_t threads_of(trt_arguments *arguments) {
    int contexts = (int)trt_number(arguments, "infStreams", 1);
    if (contexts == 1) return 0;
    kiln_device_choice device;
    kiln_error *error =
        kiln_choose_device(device_of(arguments), NULL, false, &(kiln_log){0}, &device);
    kiln_error_free(error);
    if (error || device.backend->has_device_memory) return 0;
    int cores = kiln_available_threads();
    return cores > contexts ? cores / contexts : 1;
}

static kiln_error *set_workspace(trt_arguments *arguments, kiln_build_options *options) {
    const char *size = trt_value(arguments, "workspace");
    if (size) KILN_TRY_NOTE(trt_parse_size(size, &options->workspace), "--workspace");
    trt_entries pools = {0};
    KILN_TRY(trt_entries_of(arguments, "memPoolSize", &pools));
    for (size_t i = 0; i < pools.count; i++) {
        const trt_entry *pool = &pools.at[i];
        if (!strcmp(pool->name, "workspace")) {
            KILN_TRY_NOTE(trt_parse_size(pool->value, &options->workspace), "--memPoolSize");
        } else if (!strncmp(pool->name, "dla", 3) || !strcmp(pool->name, "tacticSharedMem")) {
            trt_log('W', "--memPoolSize=%s has no effect in Kiln", pool->name);
        } else {
            return CLI_MISTAKE("--memPoolSize: there is no pool '%s'; did you mean workspace:%s?",
                               pool->name, pool->value);
        }
    }
    return NULL;
}

static kiln_error *set_effort(const trt_arguments *arguments, kiln_build_options *options) {
    static const kiln_effort efforts[] = {KILN_EFFORT_NONE,    KILN_EFFORT_LOW,  KILN_EFFORT_LOW,
                                          KILN_EFFORT_DEFAULT, KILN_EFFORT_HIGH, KILN_EFFORT_HIGH};
    size_t level = (size_t)trt_number(arguments, "builderOptimizationLevel", 3);
    if (level >= KILN_COUNT_OF(efforts)) return CLI_MISTAKE("--builderOptimizationLevel is 0 to 5");
    options->effort = efforts[level];
    return NULL;
}

static kiln_error *set_ranges(trt_arguments *arguments, kiln_build_options *options) {
    const char *path = trt_value(arguments, "calib");
    if (options->precision != KILN_PRECISION_INT8) return NULL;
    if (!path) {
        options->default_range = timing_range;
        return NULL;
    }
    kiln_bytes file;
    KILN_TRY_NOTE(kiln_file_map(path, &file), "--calib");
    options->calibration_cache =
        kiln_arena_string(&arguments->arena, file.size ? (const char *)file.data : "", file.size);
    kiln_file_unmap(file);
    return options->calibration_cache ? NULL : kiln_out_of_memory();
}

static kiln_error *set_precision(trt_arguments *arguments, kiln_build_options *options) {
    options->precision = trt_value(arguments, "int8")   ? KILN_PRECISION_INT8
                         : trt_value(arguments, "fp16") ? KILN_PRECISION_FP16
                         : trt_value(arguments, "bf16") ? KILN_PRECISION_BF16
                                                        : KILN_PRECISION_FP32;
    trt_entries layers = {0};
    cli_words rules = {0};
    KILN_TRY(trt_entries_of(arguments, "layerPrecisions", &layers));
    for (size_t i = 0; i < layers.count; i++) {
        const char *type = layers.at[i].value; /* --layerOutputTypes has one for each output. */
        const char *rule = kiln_arena_printf(&arguments->arena, "%s=%.*s", layers.at[i].name,
                                             (int)strcspn(type, "+"), type);
        if (!rule) return kiln_out_of_memory();
        KILN_TRY_PUSH(&arguments->arena, &rules, rule);
    }
    options->layer_precisions = cli_strings(&rules);
    return set_ranges(arguments, options);
}

static kiln_error *set_profiles(trt_arguments *arguments, kiln_network *network,
                                trt_profiles *profiles, kiln_build_options *options) {
    trt_inputs inputs;
    KILN_TRY(trt_define_network(arguments, network, &inputs));
    KILN_TRY(trt_read_profiles(arguments, inputs, profiles));
    kiln_strings *specs = KILN_NEW(&arguments->arena, kiln_strings, profiles->count);
    if (!specs) return kiln_out_of_memory();
    for (size_t p = 0; p < profiles->count; p++) {
        KILN_TRY(trt_profile_specs(&arguments->arena, profiles->at[p], inputs, &specs[p]));
    }
    options->shapes = specs[0];
    options->more_profiles = specs + 1;
    options->more_profile_count = profiles->count - 1;
    return trt_note_shape_inputs(network, inputs, profiles);
}

static kiln_error *build(trt_arguments *arguments, trt_profiles *profiles,
                         kiln_engine **out_engine) {
    double start = kiln_seconds();
    kiln_build_options options = {.struct_size = sizeof options,
                                  .device = device_of(arguments),
                                  .log = trt_log_library,
                                  .threads = threads_of(arguments),
                                  .refittable = trt_value(arguments, "refit") ||
                                                trt_value(arguments, "refitFromOnnx")};
    kiln_network *network;
    KILN_TRY(kiln_network_create(&network));
    kiln_error *error = set_workspace(arguments, &options);
    error = kiln_error_join(error, set_effort(arguments, &options));
    error = kiln_error_join(error, set_precision(arguments, &options));
    error = kiln_error_join(error, set_profiles(arguments, network, profiles, &options));
    if (!error) error = kiln_network_build(network, &options, out_engine);
    kiln_network_destroy(network);
    size_t size = 0;
    if (!error) error = kiln_engine_serialize(*out_engine, NULL, 0, &size);
    if (error) return error;
    trt_log('I', "Engine built in %g sec.", kiln_seconds() - start);
    trt_log('I', "Created engine with size: %g MiB", ldexp((double)size, -20));
    return NULL;
}

static kiln_error *load(trt_arguments *arguments, const char *path, kiln_engine **out_engine) {
    kiln_engine_options options = {.struct_size = sizeof options,
                                   .device = device_of(arguments),
                                   .log = trt_log_library,
                                   .threads = threads_of(arguments)};
    double start = kiln_seconds();
    KILN_TRY(kiln_engine_open(path, &options, out_engine));
    double seconds = kiln_seconds() - start;
    uint64_t size;
    KILN_TRY(kiln_engine_file_size(*out_engine, &size));
    trt_log('I', "Loaded engine size: %" PRIu64 " MiB", size >> 20);
    trt_log('I', "Engine deserialized in %g sec.", seconds);
    return NULL;
}

static kiln_error *refit(const char *path, kiln_engine **engine) {
    double start = kiln_seconds();
    kiln_engine *refitted;
    KILN_TRY(kiln_engine_refit_model(*engine, path, &refitted));
    kiln_engine_release(*engine);
    *engine = refitted;
    trt_log('I', "Engine refitted in %g sec.", kiln_seconds() - start);
    return NULL;
}

kiln_error *trt_open_source(trt_arguments *arguments, trt_profiles *out_profiles,
                            kiln_engine **out_engine) {
    for (size_t i = 0; i < arguments->given.count; i++) {
        const trt_argument *given = &arguments->given.at[i];
        if (!strcmp(given->name, "plugins")) KILN_TRY(kiln_plugin_load(given->value));
    }
    const char *path = trt_value(arguments, "loadEngine");
    KILN_TRY(path ? load(arguments, path, out_engine) : build(arguments, out_profiles, out_engine));
    path = trt_value(arguments, "refitFromOnnx");
    if (path) KILN_TRY(refit(path, out_engine));
    path = trt_value(arguments, "saveEngine");
    return path ? kiln_engine_save(*out_engine, path) : NULL;
}
