/* Building an engine from a trained model. */
#ifndef KILN_BUILDER_H
#define KILN_BUILDER_H

#include "kiln/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Stored in engine files: never renumbered or reused. */
typedef enum kiln_precision {
    KILN_PRECISION_FP32 = 0,
    KILN_PRECISION_FP16 = 1, /* On a CPU this halves the stored weights and computes in FP32. */
    KILN_PRECISION_BF16 = 2, /* Likewise. */
    KILN_PRECISION_INT8 = 3  /* Needs samples, a calibration cache or a quantised model. */
} kiln_precision;

/* How long a build for a GPU searches for the fastest kernels: --effort 0 to 3. */
typedef enum kiln_effort {
    KILN_EFFORT_DEFAULT = 0, /* As KILN_EFFORT_NORMAL. */
    KILN_EFFORT_NONE = 1,    /* Times nothing: estimates choose. */
    KILN_EFFORT_LOW = 2,
    KILN_EFFORT_NORMAL = 3,
    KILN_EFFORT_HIGH = 4
} kiln_effort;

/* How the values that a tensor took on the samples become its INT8 range. */
typedef enum kiln_calibration_method {
    KILN_CALIBRATE_PERCENTILE = 0, /* Covers `percentile` of the magnitudes. */
    KILN_CALIBRATE_MINMAX = 1,     /* Covers them all. */
    KILN_CALIBRATE_ENTROPY = 2 /* Loses the least information, by Kullback-Leibler divergence. */
} kiln_calibration_method;

typedef enum kiln_sample_status {
    KILN_SAMPLE_GIVEN = 0,
    KILN_SAMPLE_END = 1,
    KILN_SAMPLE_FAILED = 2 /* The build fails with KILN_CANCELLED. */
} kiln_sample_status;

/* Gives the next sample: tensors in host memory, as kiln_context_run() takes them, which stay valid
 * until the next call or the end of the build. `inputs` are the model's. Each sample is asked for
 * once, on the thread that builds, and a build that has enough stops asking. */
typedef kiln_sample_status kiln_sample_fn(void *user, const kiln_port *const *inputs,
                                          size_t input_count, const kiln_tensor **out_tensors,
                                          size_t *out_count);

typedef struct kiln_strings {
    const char *const *at;
    size_t count;
} kiln_strings;

/* Start from {sizeof(kiln_build_options)}: zero is every field's default. */
typedef struct kiln_build_options {
    size_t struct_size;
    /* "cpu", "cuda", "cuda:N", or "auto" (the default): a usable GPU if there is one. */
    const char *device;
    const char *kernels; /* As in kiln_engine_options. */
    kiln_log_fn *log;    /* Must stay callable for as long as the engine lives. */
    void *log_user;
    kiln_strings outputs;   /* The tensors to compute. None: the model's own outputs. */
    kiln_strings shapes;    /* "NAME=SPEC", such as "input=1..32x299x299x3". */
    kiln_strings constants; /* "NAME=VALUE": fixes an input, such as "is_training=false". */
    kiln_strings cuts;      /* Inner tensors that become inputs. */
    /* "PRESET,KEY=VALUE,...", such as "imagenet,frame=1920x1080": a picture input takes uint8
     * frames of any size, and the engine resizes and normalises them. See docs/preprocessing.md. */
    kiln_strings preprocess;
    const char *signature; /* A SavedModel's signature key. */
    const char *tags;      /* A SavedModel's tags, joined by commas. */
    uint64_t workspace;    /* Caps scratch memory plus derived weights, in bytes. 0: no cap. */
    kiln_precision precision;
    kiln_effort effort;
    int32_t threads;  /* As in kiln_engine_options. */
    bool unoptimized; /* Keeps the graph as imported. For finding faults; slow. */
    /* Real inputs. They calibrate INT8, and the engine's error against FP32 is measured on them. */
    kiln_sample_fn *next_sample;
    void *sample_user;
    /* INT8 ranges in TensorRT's text format, which take the place of calibration. */
    const char *calibration_cache;
    kiln_calibration_method calibration_method;
    double percentile; /* Above 50 and up to 100. 0: 99.999. */
    /* For timing only: tensors with no other range span plus or minus this. */
    double default_range;
    /* The most relative error that any output may have on the samples. Layers move to a higher
     * precision until that holds. 0: errors are only reported. */
    double tolerance;
    /* "PATTERN=TYPE", such as "head*=fp32", for the names of source nodes. Later ones win. */
    kiln_strings layer_precisions;
    uint64_t max_folded; /* Caps the bytes that constants and functions expand to. 0: 4 GiB. */
    int32_t max_nodes;   /* Caps the model's nodes, with its functions inlined. 0: 4,194,304. */
    int32_t max_nesting; /* Caps how deep branches, loops and functions nest. 0: 64. At most 256. */
    bool refittable;     /* For kiln/refit.h. The engine also holds an ONNX model's own weights. */
    /* Further sets of shapes to tune for, each like `shapes`, which is profile 0. */
    const kiln_strings *more_profiles;
    size_t more_profile_count;
} kiln_build_options;

/* Builds an engine, ready to run or save, from the model at `path`, whose format is recognised by
 * content. NULL `options` means the defaults. The caller releases *out_engine, which is NULL on
 * failure. Thread-safe. */
KILN_API KILN_MUST_USE kiln_error *kiln_build(const char *path, const kiln_build_options *options,
                                              kiln_engine **out_engine);

/* As kiln_build(), from a model that is one file's bytes. They are borrowed until it returns. */
KILN_API KILN_MUST_USE kiln_error *kiln_build_memory(const void *data, size_t size,
                                                     const kiln_build_options *options,
                                                     kiln_engine **out_engine);

/* The INT8 ranges that the build used, in TensorRT's text format, owned by the engine. NULL if it
 * used none, and for an engine that was opened instead of built. */
KILN_API const char *kiln_engine_calibration_cache(const kiln_engine *engine);

#ifdef __cplusplus
}
#endif
#endif
