/* The table of trtexec's flags, which drives parsing and help. */
#include "trtexec/arguments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/spelling.h"
#include "trtexec/log.h"

typedef struct flag {
    const char *name;
    const char *value; /* NULL for a switch. "N" is a whole number from 1, and "X" any from 0. */
    const char *help;
    const char *other_names; /* Between spaces, as are all lists of names here. */
} flag;

static const flag flags[] = {
    {"onnx", "FILE", "The ONNX model to build."},
    {"uff", "FILE", "The UFF model to build."},
    {"uffInput", "NAME,C,H,W", "A UFF input, without its batch. May repeat."},
    {"uffNHWC", NULL, "UFF inputs are H,W,C."},
    {"output", "NAME,...", "The tensors to compute. May repeat."},
    {"loadEngine", "FILE", "Run this engine instead of building one."},
    {"saveEngine", "FILE", "Save the engine."},
    {"minShapes", "NAME:DIMS,...", "The least sizes to tune for. Any other size runs too."},
    {"optShapes", "NAME:DIMS,...", "The usual sizes."},
    {"maxShapes", "NAME:DIMS,...", "The greatest sizes."},
    {"profile", "X", "Start the shapes of this profile."},
    {"maxBatch", "N", "Tune the first axis of every input for 1 to N."},
    {"fp16", NULL, "Build in FP16."},
    {"bf16", NULL, "Build in BF16."},
    {"int8", NULL, "Build in INT8. Without --calib or Q/DQ nodes, only for timing.", "best"},
    {"calib", "FILE", "A calibration cache."},
    {"layerPrecisions", "LAYER:TYPE,...", "Keep layers at a precision.", "layerOutputTypes"},
    {"inputIOFormats", "TYPE:chw,...", "The inputs' types."},
    {"outputIOFormats", "TYPE:chw,...", "The outputs' types."},
    {"markDebug", "NAME,...", "Make inner tensors outputs too."},
    {"workspace", "MiB", "Cap scratch memory plus derived weights."},
    {"memPoolSize", "workspace:SIZE", "The same."},
    {"builderOptimizationLevel", "X", "0 to 5: how many GPU kernels are timed. Default: 3."},
    {"refit", NULL, "Build an engine that can take new weights."},
    {"refitFromOnnx", "FILE", "Take the weights of this retrained model."},
    {"plugins", "FILE", "Load a library of Kiln plugins. May repeat.",
     "staticPlugins dynamicPlugins plugin"},
    {"device", "DEVICE", "A GPU's number, or cpu. 0, the default, is the CPU if there is no GPU."},
    {"skipInference", NULL, "Only build.", "buildOnly"},
    {"shapes", "NAME:DIMS,...", "The sizes to run."},
    {"batch", "N", "The size of every input's first axis."},
    {"useProfile", "X", "Run at this profile's usual sizes."},
    {"loadInputs", "NAME:FILE,...", "Raw input data. Default: seeded numbers."},
    {"loadRefOutputs", "NAME:FILE,...", "Fail unless the outputs are close to these."},
    {"atol", "X", "For that: the absolute tolerance. Default: 1e-5."},
    {"rtol", "X", "For that: the relative tolerance. Default: 1e-5."},
    {"iterations", "X", "Run at least this often. Default: 10."},
    {"duration", "SECONDS", "Run at least this long; -1 is for ever. Default: 3."},
    {"warmUp", "X", "Milliseconds before timing starts. Default: 200."},
    {"sleepTime", "X", "Milliseconds before the first run."},
    {"idleTime", "X", "Milliseconds between runs."},
    {"infStreams", "N", "Run this many contexts at once, each on a thread.", "streams"},
    {"exposeDMA", NULL, "Do not overlap transfers with computing."},
    {"noDataTransfers", NULL, "Leave out the copies to and from the GPU."},
    {"avgRuns", "N", "Runs for each line of averages. Default: 10."},
    {"percentile", "P,...", "Default: 90,95,99."},
    {"verbose", NULL, "Say more."},
    {"dumpOutput", NULL, "Print the outputs."},
    {"dumpRawBindingsToFile", NULL, "Write the inputs and outputs to files."},
    {"saveDebugTensors", "NAME:FILE,...", "Write these outputs to files."},
    {"dumpProfile", NULL, "Print each layer's time."},
    {"dumpLayerInfo", NULL, "Print the engine's layers."},
    {"dumpRefit", NULL, "Print the weights that a refit can replace."},
    {"exportOutput", "FILE", "Write the outputs as JSON."},
    {"exportTimes", "FILE", "Write each run's times as JSON."},
    {"exportProfile", "FILE", "Write each layer's time as JSON."},
    {"exportLayerInfo", "FILE", "Write the engine's layers as JSON."},
    {"help", NULL, "Print this help."},
};

typedef struct group {
    const char *names, *reason;
    bool is_refused;
} group;

static const group groups[] = {
    {"explicitBatch explicitPrecision stronglyTyped noTF32 precisionConstraints directIO threads "
     "useCudaGraph separateProfileRun includeDataTransfers profilingVerbosity versionCompatible vc "
     "hardwareCompatibilityLevel strictTypes",
     "it always works that way"},
    {"timeDeserialize timeRefit", "loading and refitting are always timed"},
    {"timingCacheFile noBuilderCache noCompilationCache errorOnTimingCacheMiss",
     "it keeps timings and kernels on disk by itself"},
    {"avgTiming minTiming heuristic tacticSources maxTactics tilingOptimizationLevel "
     "l2LimitForTiling tuneBuildRoutes",
     "only --builderOptimizationLevel steers its tuning"},
    {"minShapesCalib optShapesCalib maxShapesCalib calibProfile", "--calib reads a finished cache"},
    {"useDLACore allowGPUFallback", "it does not use a DLA"},
    {"fp8 int4 sparsity weightless stripWeights allowWeightStreaming weightStreamingBudget preview "
     "nvtxMode useSpinWait noSpinWait noCudaGraph useManagedMemory persistentCacheRatio "
     "maxAuxStreams excludeLeanRuntime useRuntime allocationStrategy "
     "stripAllWeights pluginInstanceNorm pi leanDLLPath tempdir tempfileControls asyncFileReader "
     "monitorMemory dumpOptimizationProfile setPluginsToSerialize ignoreParsedPluginLibs",
     "it has no such choice"},
    {"deploy model", "Kiln does not read Caffe models; convert it to ONNX", true},
    {"layerDeviceTypes buildDLAStandalone", "Kiln does not use a DLA", true},
    {"runtimePlatform", "Kiln runs on Linux only", true},
    {"safe consistency restricted", "Kiln has no safety-certified runtime", true},
    {"getPlanVersionOnly", "`kiln inspect ENGINE` describes an engine", true},
    {"accuracyThreshold", "use --atol and --rtol, or `kiln verify`", true},
};

/* Flags that have no effect beside one of the `others`, or without any. */
static const struct {
    const char *names, *others;
    bool needs_one;
} dependencies[] = {
    {"onnx uff minShapes optShapes maxShapes profile maxBatch fp16 bf16 int8 calib output "
     "markDebug "
     "refit layerPrecisions inputIOFormats outputIOFormats workspace memPoolSize "
     "builderOptimizationLevel",
     "loadEngine"},
    {"useProfile loadInputs loadRefOutputs iterations duration warmUp sleepTime idleTime "
     "infStreams "
     "exposeDMA noDataTransfers avgRuns percentile dumpOutput dumpRawBindingsToFile "
     "saveDebugTensors dumpProfile exportOutput exportTimes exportProfile",
     "skipInference"},
    {"batch", "shapes"},
    {"maxBatch", "minShapes optShapes maxShapes shapes"},
    {"uffInput uffNHWC", "uff", true},
    {"calib", "int8", true},
    {"atol rtol", "loadRefOutputs", true},
};

static bool lists(const char *names, const char *name) {
    for (size_t length; names && *names; names += length + (names[length] == ' ')) {
        length = strcspn(names, " ");
        if (length == strlen(name) && !strncmp(names, name, length)) return true;
    }
    return false;
}

const char *trt_value(const trt_arguments *arguments, const char *name) {
    for (size_t i = arguments->given.count; i-- > 0;) {
        if (!strcmp(arguments->given.at[i].name, name)) return arguments->given.at[i].value;
    }
    return NULL;
}

double trt_number(const trt_arguments *arguments, const char *name, double absent) {
    const char *value = trt_value(arguments, name);
    return value ? strtod(value, NULL) : absent;
}

static const char *first_given(const trt_arguments *arguments, const char *names) {
    for (size_t i = 0; i < arguments->given.count; i++) {
        if (lists(names, arguments->given.at[i].name)) return arguments->given.at[i].name;
    }
    return NULL;
}

static void drop(trt_arguments *arguments, const char *name) {
    size_t kept = 0;
    for (size_t i = 0; i < arguments->given.count; i++) {
        trt_argument given = arguments->given.at[i];
        if (strcmp(given.name, name) != 0) arguments->given.at[kept++] = given;
    }
    arguments->given.count = kept;
}

void trt_drop_idle_flags(trt_arguments *arguments) {
    for (const flag *f = flags; f < flags + KILN_COUNT_OF(flags); f++) {
        for (size_t i = 0; trt_value(arguments, f->name) && i < KILN_COUNT_OF(dependencies); i++) {
            const char *other = first_given(arguments, dependencies[i].others);
            if (!lists(dependencies[i].names, f->name) || !other != dependencies[i].needs_one)
                continue;
            trt_log('W', "--%s has no effect %s --%s", f->name, other ? "beside" : "without",
                    other ? other : dependencies[i].others);
            drop(arguments, f->name);
        }
    }
}

static kiln_error *add_names(kiln_arena *arena, const char *names, cli_words *out) {
    char *copy = kiln_arena_printf(arena, "%s", names ? names : ""), *rest = NULL;
    if (!copy) return kiln_out_of_memory();
    for (char *name = strtok_r(copy, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        KILN_TRY_PUSH(arena, out, name);
    }
    return NULL;
}

static kiln_error *unknown_flag(kiln_arena *arena, const char *name, const char *value) {
    cli_words known = {0};
    for (size_t i = 0; i < KILN_COUNT_OF(flags); i++) {
        KILN_TRY_PUSH(arena, &known, flags[i].name);
        KILN_TRY(add_names(arena, flags[i].other_names, &known));
    }
    for (size_t i = 0; i < KILN_COUNT_OF(groups); i++) {
        KILN_TRY(add_names(arena, groups[i].names, &known));
    }
    const char *nearest = kiln_nearest_word(name + strspn(name, "-"), known.at, known.count);
    if (!nearest) {
        return CLI_MISTAKE("Unknown option: %s %s; --help lists the options", name, value);
    }
    return CLI_MISTAKE("Unknown option: %s %s; did you mean --%s%s%s?", name, value, nearest,
                       *value ? "=" : "", value);
}

static kiln_error *check_value(const flag *f, const char *name, const char *value) {
    if (!f->value) {
        if (*value) trt_log('W', "%s is a switch, so it is on whatever its value", name);
        return NULL;
    }
    if (!*value) {
        return CLI_MISTAKE("%s needs a value, with no space before it: %s=%s", name, name,
                           f->value);
    }
    bool is_count = !strcmp(f->value, "N"), is_time = !strcmp(f->value, "SECONDS");
    if (!is_count && !is_time && strcmp(f->value, "X") != 0) return NULL;
    char *end;
    double number = strtod(value, &end);
    bool fits = is_count ? number >= 1 && number == floor(number)
                         : number >= 0 || (is_time && number == -1);
    if (!*end && fits && number <= INT32_MAX) return NULL;
    return CLI_MISTAKE("%s=%s: it must be a %s", name, value,
                       is_count ? "whole number from 1 on" : "number from 0 on");
}

static kiln_error *parse_word(const char *word, trt_arguments *out) {
    if (!strcmp(word, "-h")) word = "--help";
    size_t length = strcspn(word, "=");
    const char *name = kiln_arena_string(&out->arena, word, length);
    const char *value = word + length + (word[length] == '=');
    if (!name) return kiln_out_of_memory();
    const char *bare = strncmp(name, "--", 2) != 0 ? "" : name + 2;
    for (const flag *f = flags; f < flags + KILN_COUNT_OF(flags); f++) {
        if (strcmp(f->name, bare) != 0 && !lists(f->other_names, bare)) continue;
        KILN_TRY(check_value(f, name, value));
        KILN_TRY_PUSH(&out->arena, &out->given, (trt_argument){f->name, value});
        return NULL;
    }
    for (const group *g = groups; g < groups + KILN_COUNT_OF(groups); g++) {
        if (!lists(g->names, bare)) continue;
        if (g->is_refused) return CLI_MISTAKE("%s is refused: %s", name, g->reason);
        if (!trt_value(out, bare)) trt_log('W', "%s has no effect in Kiln: %s", name, g->reason);
        KILN_TRY_PUSH(&out->arena, &out->given, (trt_argument){bare, value});
        return NULL;
    }
    return unknown_flag(&out->arena, name, value);
}

kiln_error *trt_parse_arguments(char *const *words, int count, trt_arguments *out) {
    kiln_error *mistakes = NULL;
    for (int i = 0; i < count; i++) mistakes = kiln_error_join(mistakes, parse_word(words[i], out));
    return mistakes;
}

void trt_print_help(void) {
    puts("Builds and times an engine with Kiln, from the flags of NVIDIA's trtexec.\n"
         "\nUsage: kiln trtexec --onnx=FILE | --uff=FILE | --loadEngine=FILE [OPTIONS]\n");
    for (const flag *f = flags; f < flags + KILN_COUNT_OF(flags); f++) {
        int column = printf("  --%s%s%s", f->name, f->value ? "=" : "", f->value ? f->value : "");
        cli_print_wrapped(stdout, column, f->help);
        if (!f->other_names) continue;
        kiln_label others = {"Also named:"};
        kiln_label_printf(&others, " %s", f->other_names);
        cli_print_wrapped(stdout, 0, others.text);
    }
    for (const group *g = groups; g < groups + KILN_COUNT_OF(groups); g++) {
        printf("\n%s: %s.\n", g->is_refused ? "Refused" : "No effect in Kiln", g->reason);
        cli_print_wrapped(stdout, 0, g->names);
    }
}
