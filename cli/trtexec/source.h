/* The engine that trtexec works on: built from a model or loaded, then refitted and saved. */
#ifndef KILN_CLI_TRTEXEC_SOURCE_H
#define KILN_CLI_TRTEXEC_SOURCE_H

#include "trtexec/shapes.h"

/* The caller releases *out_engine, on failure too. `out_profiles` stays empty unless it builds. */
KILN_MUST_USE kiln_error *trt_open_source(trt_arguments *arguments, trt_profiles *out_profiles,
                                          kiln_engine **out_engine);

/* network.c. Parses the model and changes its ports as the flags ask. */
KILN_MUST_USE kiln_error *trt_define_network(trt_arguments *arguments, kiln_network *network,
                                             trt_inputs *out_inputs);
/* Tells tensorkiln.compat.tensorrt which inputs are shape tensors. */
KILN_MUST_USE kiln_error *trt_note_shape_inputs(kiln_network *network, trt_inputs inputs,
                                                const trt_profiles *profiles);

#endif
