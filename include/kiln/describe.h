/* What is inside an engine or a model, for people and for programs. */
#ifndef KILN_DESCRIBE_H
#define KILN_DESCRIBE_H

#include "kiln/builder.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Only the JSON form is stable: later versions may add members to it, and reword the others. */
typedef enum kiln_description {
    KILN_DESCRIBE_SUMMARY = 0, /* A few lines: inputs, outputs, operators and size. */
    KILN_DESCRIBE_DETAILS = 1, /* The summary, with weights, arithmetic and layers. */
    KILN_DESCRIBE_JSON = 2,    /* The details as one object. docs/cli.md lists its members. */
    KILN_DESCRIBE_GRAPH = 3    /* One line for each node. */
} kiln_description;

/* Each of these gives UTF-8 text that the caller frees with kiln_description_free(), or NULL on
 * failure. Thread-safe. */
KILN_API KILN_MUST_USE kiln_error *kiln_engine_describe(const kiln_engine *engine,
                                                        kiln_description form, char **out_text);

/* Describes an engine as it was built. Needs none of the devices that it was built for. */
KILN_API KILN_MUST_USE kiln_error *
kiln_describe_engine_file(const char *path, kiln_description form, char **out_text);

/* Describes a model as it is imported with `options`, which may be NULL. A model that Kiln cannot
 * build, such as one with unsupported operators, is described as far as it could be read. */
KILN_API KILN_MUST_USE kiln_error *kiln_describe_model(const char *path,
                                                       const kiln_build_options *options,
                                                       kiln_description form, char **out_text);

/* The TensorFlow operators that Kiln imports, in no order. NULL past the last. */
KILN_API const char *kiln_tensorflow_operator(size_t index);

/* Accepts NULL. */
KILN_API void kiln_description_free(char *text);

#ifdef __cplusplus
}
#endif
#endif
