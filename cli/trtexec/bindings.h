/* The data that trtexec runs on, and what it does with the results. */
#ifndef KILN_CLI_TRTEXEC_BINDINGS_H
#define KILN_CLI_TRTEXEC_BINDINGS_H

#include "trtexec/shapes.h"

/* In host memory, from the arguments' arena. */
typedef struct trt_bindings {
    kiln_tensor *inputs, *outputs;
    size_t input_count, output_count;
} trt_bindings;

/* Reads or invents the inputs, and runs once for the outputs. */
KILN_MUST_USE kiln_error *trt_bind(trt_arguments *arguments, kiln_engine *engine,
                                   const trt_profiles *built, trt_bindings *out);
kiln_view trt_view(const kiln_tensor *tensor);
/* For each entry of a NAME:FILE flag, the tensors that it names. Fails if it names none. */
typedef kiln_error *trt_file_fn(const trt_arguments *arguments, const kiln_tensor *tensor,
                                const char *path);
KILN_MUST_USE kiln_error *trt_each_file(trt_arguments *arguments, const char *flag,
                                        const kiln_tensor *tensors, size_t count, trt_file_fn *act);
/* Maps a file that must hold exactly the tensor's bytes. */
KILN_MUST_USE kiln_error *trt_map_raw(const kiln_tensor *tensor, const char *path, kiln_bytes *out);

/* outputs.c. Prints, writes and compares them as the flags ask. */
KILN_MUST_USE kiln_error *trt_report_outputs(trt_arguments *arguments,
                                             const trt_bindings *bindings);

#endif
