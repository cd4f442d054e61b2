/* The shape flags, checked against a model's or an engine's inputs. */
#ifndef KILN_CLI_TRTEXEC_SHAPES_H
#define KILN_CLI_TRTEXEC_SHAPES_H

#include "trtexec/arguments.h"

enum { TRT_MIN, TRT_OPT, TRT_MAX, TRT_POINTS };

/* What a flag says of one input. */
typedef struct trt_dims {
    bool is_given;
    bool are_values; /* The input is a shape tensor, and these are its elements. */
    kiln_shape numbers;
} trt_dims;

typedef struct trt_inputs {
    const kiln_port *at;
    size_t count;
} trt_inputs;

/* One profile: for each input, its least, usual and greatest sizes, all given or none. */
typedef trt_dims (*trt_profile)[TRT_POINTS];
typedef KILN_VEC(trt_profile) trt_profiles;

/* Gives at least one profile. Reports all mistakes together, each with its correction. */
KILN_MUST_USE kiln_error *trt_read_profiles(trt_arguments *arguments, trt_inputs inputs,
                                            trt_profiles *out);
/* A profile as kiln_build_options takes it. */
KILN_MUST_USE kiln_error *trt_profile_specs(kiln_arena *arena, trt_profile profile,
                                            trt_inputs inputs, kiln_strings *out);
/* For each of the engine's inputs, what to run. `built` is empty for an engine that was loaded. */
KILN_MUST_USE kiln_error *trt_choose_shapes(trt_arguments *arguments, const kiln_engine *engine,
                                            const trt_profiles *built, trt_dims *out);

#endif
