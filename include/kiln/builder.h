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
    KILN_PRECISION_FP16 = 1 /* On a CPU this halves the stored weights and computes in FP32. */
} kiln_precision;

/* How long a build for a GPU searches for the fastest kernels: --effort 0 to 3. */
typedef enum kiln_effort {
    KILN_EFFORT_DEFAULT = 0, /* As KILN_EFFORT_NORMAL. */
    KILN_EFFORT_NONE = 1,    /* Times nothing: estimates choose. */
    KILN_EFFORT_LOW = 2,
    KILN_EFFORT_NORMAL = 3,
    KILN_EFFORT_HIGH = 4
} kiln_effort;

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

#ifdef __cplusplus
}
#endif
#endif
