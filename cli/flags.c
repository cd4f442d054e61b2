#include "flags.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "passes/layer_precision.h"

kiln_error *cli_append_word(cli_options *options, const char *text, void *field) {
    KILN_TRY_PUSH(&options->arena, (cli_words *)field, text);
    return NULL;
}

static kiln_error *store_text(cli_options *options, const char *text, void *field) {
    (void)options;
    *(const char **)field = text;
    return NULL;
}

static bool is_digits(const char *text) {
    return *text && !text[strspn(text, "0123456789")];
}

static kiln_error *store_device(cli_options *options, const char *text, void *field) {
    bool is_numbered =
        !strncmp(text, "cuda:", 5) && is_digits(text + (strncmp(text, "cuda:sm_", 8) ? 5 : 8));
    if (is_numbered || !strcmp(text, "auto") || !strcmp(text, "cpu") || !strcmp(text, "cuda")) {
        return store_text(options, text, field);
    }
    return CLI_MISTAKE("'%s' is no device: use auto, cpu, %s", text,
                       strncasecmp(text, "gpu", 3) ? "cuda or cuda:N" : "or cuda[:N] for a GPU");
}

static kiln_error *store_precision(cli_options *options, const char *text, void *field) {
    (void)options;
    return kiln_parse_precision(text, field);
}

static kiln_error *store_method(cli_options *options, const char *text, void *field) {
    (void)options;
    static const char *const names[] = {[KILN_CALIBRATE_PERCENTILE] = "percentile",
                                        [KILN_CALIBRATE_MINMAX] = "minmax",
                                        [KILN_CALIBRATE_ENTROPY] = "entropy"};
    for (size_t method = 0; method < KILN_COUNT_OF(names); method++) {
        if (strcasecmp(text, names[method]) != 0) continue;
        *(kiln_calibration_method *)field = (kiln_calibration_method)method;
        return NULL;
    }
    return CLI_MISTAKE("'%s' is no method: use percentile, minmax or entropy", text);
}

static kiln_error *store_effort(cli_options *options, const char *text, void *field) {
    (void)options;
    if (text[0] < '0' || text[0] > '3' || text[1]) {
        return CLI_MISTAKE("'%s' is no effort: use 0, 1, 2 or 3", text);
    }
    *(kiln_effort *)field = (kiln_effort)(KILN_EFFORT_NONE + text[0] - '0');
    return NULL;
}

static kiln_error *store_count(cli_options *options, const char *text, void *field) {
    (void)options;
    long long count = is_digits(text) ? strtoll(text, NULL, 10) : 0;
    if (count < 1 || count > INT32_MAX) {
        return CLI_MISTAKE("'%s' is not a whole number from 1 to %d", text, INT32_MAX);
    }
    *(int32_t *)field = (int32_t)count;
    return NULL;
}

static kiln_error *store_positive(cli_options *options, const char *text, void *field) {
    (void)options;
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value > 0) || isinf(value)) {
        return CLI_MISTAKE("'%s' is not a positive number, such as 2 or 0.5", text);
    }
    *(double *)field = value;
    return NULL;
}

/* K, M, G and T are powers of 1024, with or without "B" or "iB" after them. */
static kiln_error *store_size(cli_options *options, const char *text, void *field) {
    (void)options;
    static const char prefixes[] = "KMGT";
    char *unit;
    double bytes = strtod(text, &unit);
    unit += *unit == ' ';
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        bytes = ldexp(bytes, 10 * (int)(prefix - prefixes + 1));
        unit += 1 + (unit[1] == 'i');
    }
    if ((*unit && strcasecmp(unit, "B") != 0) || !(bytes >= 1 && bytes < 0x1p62)) {
        return CLI_MISTAKE("'%s' is not a size, such as 512K, 16M or 1.5G", text);
    }
    *(uint64_t *)field = (uint64_t)bytes;
    return NULL;
}

#define FIELD(name) offsetof(cli_options, name)

const cli_flag cli_flags[] = {
    {"--engine", "ENGINE", CLI_BUILD_FLAGS, FIELD(engine_path), store_text, "The file to write.",
     "-o"},
    {"--input", "NAME=FILE.npy", CLI_RUN_FLAGS | CLI_BENCH_FLAGS, FIELD(inputs), cli_append_word,
     "An input's data. With one input, the file alone will do."},
    {"--save", "DIR", CLI_RUN_FLAGS, FIELD(save), store_text, "Write each output to DIR/NAME.npy."},
    {"--save-layers", "DIR", CLI_RUN_FLAGS, FIELD(save_layers), store_text,
     "Write each layer's results to DIR, listed in layers.json. Inputs without a file get seeded "
     "data."},
    {"--time-limit", "SECONDS", CLI_RUN_FLAGS | CLI_BENCH_FLAGS, FIELD(time_limit), store_positive,
     "Stop a model whose loops run for longer."},
    {"--max-memory", "SIZE", CLI_RUN_FLAGS | CLI_BENCH_FLAGS, FIELD(max_memory), store_size,
     "Cap the memory for tensors. Default: the machine's."},
    {"--duration", "SECONDS", CLI_BENCH_FLAGS, FIELD(duration), store_positive,
     "How long to measure. Default: 1, and at least 10 runs."},
    {"--runs", "N", CLI_BENCH_FLAGS, FIELD(runs), store_count, "Measure exactly N runs instead."},
    {"--profile", NULL, CLI_BENCH_FLAGS, FIELD(profile), NULL,
     "Time each layer, with its kernel, rate and source nodes."},
    {"--trace", "FILE.json", CLI_BENCH_FLAGS, FIELD(trace), store_text,
     "Write the layers' times as a Chrome trace."},
    {"--sweep", "NAME=MIN..MAX", CLI_BENCH_FLAGS, FIELD(sweep), store_text,
     "Measure latency and throughput as the batch doubles."},
    {"--latency-budget", "MS", CLI_BENCH_FLAGS, FIELD(latency_budget), store_positive,
     "Name the batch with the best throughput whose p99 fits."},
    {"--graph", NULL, CLI_INSPECT_FLAGS, FIELD(graph), NULL, "Print one line for each node."},
    {"--all", NULL, CLI_DIFF_FLAGS, FIELD(all), NULL, "List every change, however many."},
    {"--json", NULL, CLI_BENCH_FLAGS | CLI_INSPECT_FLAGS | CLI_DIFF_FLAGS, FIELD(json), NULL,
     "Print one JSON object."},

    {"--output", "NAME", CLI_IMPORT_FLAGS | CLI_SELECT_FLAGS, FIELD(outputs), cli_append_word,
     "A tensor to compute. Default: the model's own outputs."},
    {"--shape", "NAME=SPEC", CLI_IMPORT_FLAGS, FIELD(shapes), cli_append_word,
     "An input's sizes, such as input=1..32x3x224x224. Each is 8, a range 1..32, a range with the "
     "size to tune for 1..8..32, or ?. Open sizes stay open. A range on a fixed batch of 1 lets "
     "the engine take any batch."},
    {"--const", "NAME=VALUE", CLI_IMPORT_FLAGS, FIELD(constants), cli_append_word,
     "Fix an input, such as is_training=false."},
    {"--cut", "NAME", CLI_IMPORT_FLAGS, FIELD(cuts), cli_append_word,
     "Make an inner tensor an input, and drop what led to it."},
    {"--signature", "KEY", CLI_IMPORT_FLAGS | CLI_SELECT_FLAGS, FIELD(signature), store_text,
     "A SavedModel's signature."},
    {"--tags", "TAG,TAG", CLI_IMPORT_FLAGS | CLI_SELECT_FLAGS, FIELD(tags), store_text,
     "A SavedModel's tags."},
    {"--max-nodes", "N", CLI_IMPORT_FLAGS | CLI_SELECT_FLAGS, FIELD(max_nodes), store_count,
     "Cap the model's nodes, with its functions inlined. Default: 4194304."},
    {"--max-nesting", "N", CLI_IMPORT_FLAGS | CLI_SELECT_FLAGS, FIELD(max_nesting), store_count,
     "Cap how deep branches, loops and functions nest. Default: 64."},
    {"--max-folded", "SIZE", CLI_IMPORT_FLAGS | CLI_SELECT_FLAGS, FIELD(max_folded), store_size,
     "Cap what generated constants and inlined functions expand to. Default: 4G."},

    {"--precision", "TYPE", CLI_OPTIMIZE_FLAGS, FIELD(precision), store_precision,
     "fp32 (the default), fp16, bf16 or int8. Inputs and outputs keep the model's types. On a CPU, "
     "fp16 halves the weights and computes in fp32."},
    {"--calibration", "DIR", CLI_OPTIMIZE_FLAGS, FIELD(calibration), store_text,
     "Real inputs: .npy files, or a subfolder of them for each input. They calibrate int8, and "
     "show each output's error against fp32."},
    {"--calibration-cache", "FILE", CLI_OPTIMIZE_FLAGS, FIELD(calibration_cache), store_text,
     "The int8 ranges, in TensorRT's format. Read if it exists, and else written."},
    {"--calibration-method", "NAME", CLI_OPTIMIZE_FLAGS, FIELD(calibration_method), store_method,
     "percentile (the default), minmax or entropy."},
    {"--percentile", "P", CLI_OPTIMIZE_FLAGS, FIELD(percentile), store_positive,
     "The share of a tensor's values that its range covers. Default: 99.999."},
    {"--tolerance", "E", CLI_OPTIMIZE_FLAGS, FIELD(tolerance), store_positive,
     "Raise the precision of the most harmful layers until no output's relative error on the "
     "samples is above E, such as 0.01."},
    {"--layer-precision", "PATTERN=TYPE", CLI_OPTIMIZE_FLAGS, FIELD(layer_precisions),
     cli_append_word,
     "The precision of the nodes whose names match, such as 'head*=fp32'. Later ones win."},
    {"--preprocess", "RECIPE", CLI_OPTIMIZE_FLAGS, FIELD(preprocess), cli_append_word,
     "Take uint8 frames of any size, and resize and normalise them in the engine. A preset "
     "(imagenet, inception, caffe, segmentation, yolo, unit or raw) and any KEY=VALUE, as in "
     "yolo,frame=1920x1080,frame_order=bgr. Other keys: fit, crop, fill, antialias, size, range, "
     "mean, std, model_order, input."},
    {"--workspace", "SIZE", CLI_OPTIMIZE_FLAGS, FIELD(workspace), store_size,
     "Cap scratch memory plus derived weights, such as 16M."},
    {"--effort", "0..3", CLI_OPTIMIZE_FLAGS, FIELD(effort), store_effort,
     "How many GPU kernels are timed for each layer. 0 times none. Default: 2."},
    {"--refittable", NULL, CLI_OPTIMIZE_FLAGS, FIELD(refittable), NULL,
     "Let the engine take new weights with `kiln refit`. It then also holds an ONNX model's own."},
    {"--unoptimized", NULL, CLI_OPTIMIZE_FLAGS, FIELD(unoptimized), NULL,
     "Keep the graph as imported. Slow; for finding faults."},

    {"--device", "auto|cpu|cuda[:N]", CLI_DEVICE_FLAGS, FIELD(device), store_device,
     "auto, the default, builds for a GPU if there is one, and runs an engine where it was built "
     "to run. cuda never falls back to the CPU. cuda:sm_87 builds for a GPU that is not here."},
    {"--threads", "N", CLI_DEVICE_FLAGS, FIELD(threads), store_count,
     "Default: as many as affinity and cgroup limits allow."},
    {"--kernels", "FAMILY", CLI_DEVICE_FLAGS, FIELD(kernels), store_text,
     "Force a kernel family, such as avx2 or scalar."},

    {"--skip-weight-check", NULL, CLI_OPEN_FLAGS, FIELD(skip_weight_check), NULL,
     "Leave out the weights' checksum."},
    {"--drop-gpu-code", NULL, CLI_OPEN_FLAGS, FIELD(drop_gpu_code), NULL,
     "Ignore the file's GPU code and compile it again."},
    {"--private-copy", NULL, CLI_OPEN_FLAGS, FIELD(private_copy), NULL,
     "Read the file into memory, so that it may be overwritten meanwhile."},

    {"--plugin", "LIBRARY.so", CLI_COMMON_FLAGS, FIELD(plugins), cli_append_word,
     "Load custom operators, which a model or an engine needs."},
    {"--quiet", NULL, CLI_COMMON_FLAGS, FIELD(quiet), NULL,
     "Leave out progress and remarks. Notices still show.", "-q"},
    {"--help", NULL, CLI_COMMON_FLAGS, FIELD(help), NULL, "Print this help.", "-h"},
};

const size_t cli_flag_count = KILN_COUNT_OF(cli_flags);
_Static_assert(KILN_COUNT_OF(cli_flags) <= 64, "cli_options.given has a bit for each flag");
